"""What an error component is. Written once, batched, it serves every solver."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from pydantic import Field

from .._base.arrays import Array, Indices, Mask, read_only
from .._base.exceptions import InputError, unknown_name
from .._base.settings import Settings

if TYPE_CHECKING:
    from .objective import Objective

Form = Literal["squares", "absolute", "excess", "largest", "sum"]
"""How an error component folds its terms: their squares, sizes, positive parts, largest or sum."""

FOLDS: dict[Form, Callable[[Array], Array]] = {
    "squares": lambda terms: np.vecdot(terms, terms),
    "absolute": lambda terms: np.abs(terms).sum(axis=1),
    "excess": lambda terms: np.maximum(terms, 0).sum(axis=1),
    "largest": lambda terms: np.abs(terms).max(axis=1),
    "sum": lambda terms: terms.sum(axis=1),
}


class Candidates:
    """States with their outputs, real or predicted. Every array has a row for each state.

    Parameters
    ----------
    objective
        The error that they are scored for.
    points
        Scaled, shape (states, unknowns).
    outputs
        Flat, shape (states, outputs).
    rows
        Which observation each state is compared with: one for all, or one for each.
    """

    def __init__(
        self, objective: "Objective", points: Array, outputs: Array, rows: Indices | int
    ) -> None:
        self.space = objective.space
        self.points, self.outputs = read_only(points), read_only(outputs)
        self.units = objective.units
        self.output_slices = objective.layout.slices
        self.observed_slices = objective.observations.slices
        self._objective = objective
        self._rows = rows

    @cached_property
    def state(self) -> dict[str, Array]:
        """Every parameter in its own unit."""
        fixed = {name: np.full(len(self.points), v) for name, v in self.space.fixed.items()}
        free = dict(zip(self.space.names, self.space.values(self.points).T, strict=True))
        state = self.space.tied.completed(free | fixed)
        return state | {name: np.full(len(self.points), state[name]) for name in self.space.tied}

    def scaled(self, names: list[str] | None = None) -> Array:
        """Free parameters (all, or these), each running from 0 to 1 between its bounds."""
        for name in names or ():
            if name not in self.space.names:
                raise unknown_name("free parameter", name, self.space.names)
        return self.points[:, [self.space.names.index(name) for name in names or self.space.names]]

    def named(self, name: str) -> Array:
        """An output or a parameter, with shape (states, values)."""
        slices = self.output_slices
        if name in slices:
            return self.outputs[:, slices[name]]
        if name in self.state:
            return self.state[name][:, None]
        raise unknown_name("output or parameter", name, [*slices, *self.state])

    def unit(self, name: str) -> str:
        """The unit of an output or a parameter."""
        return self.units.get(name, "")

    def observed(self, name: str | None = None) -> Array:
        """The observation, or the named part of it. It broadcasts against (states, values).

        At a gap it is the output itself, so that their difference counts for nothing.
        """
        if name is None:
            return self.observations
        if name not in self.observed_slices:
            raise InputError(f"'{name}' has no observed value. Add it to [data] values.")
        return self.observations[:, self.observed_slices[name]]

    @property
    def observations(self) -> Array:
        values = np.atleast_2d(self._objective.observations.values[self._rows])
        if (gaps := self.gaps) is None:
            return values
        return np.where(gaps, self.outputs[:, self._objective.observed], values)

    @property
    def gaps(self) -> Mask | None:
        """Which observed values are missing, or None if none is."""
        likelihood = self._objective.observations.likelihood
        if likelihood is None or likelihood.valid is None:
            return None
        return np.atleast_2d(~likelihood.valid[self._rows])

    @cached_property
    def weighted(self) -> Array:
        """Output less observation, over the noise, after the model's linear terms are fitted."""
        return self._objective.weighted(self.outputs, self._rows)

    @cached_property
    def misfit(self) -> Array:
        """The same, not divided by the noise."""
        return self._objective.misfit(self.outputs, self._rows)


class ErrorComponent(Settings):
    """One term of the error: `weight * outer(fold(terms))`.

    `terms` should be smooth, and `form` names the fold that holds any corner, so that solvers
    can treat the corner exactly: the sum of `squares`, of `absolute` values or of the `excess`
    over zero, the `largest` absolute value, or the plain `sum`.
    """

    weight: float = Field(default=1.0, ge=0)
    """Its factor in the total error."""
    required: bool = False
    """No state is accepted unless this component is zero there."""
    label: str = ""
    """What to call it in results."""

    fits: ClassVar[bool] = False
    """It measures the misfit to the observation, so that error bars mean something."""

    def form(self) -> Form:
        return "sum"

    def terms(self, candidates: Candidates) -> Array:
        """Shape (states, terms), or (states,) for a single term."""
        raise NotImplementedError

    def _checked_terms(self, candidates: Candidates) -> Array:
        """`terms`, always of shape (states, terms)."""
        terms, count = np.asarray(self.terms(candidates)), len(candidates.points)
        if terms.shape[:1] != (count,):
            raise InputError(
                f"{self.title()}.terms() must have a row for each of the {count} states, "
                f"not the shape {terms.shape}."
            )
        return terms.reshape(count, -1)

    def outer(self, folded: Array, count: int) -> Array:
        """An increasing function of the folded terms, of which there are `count`."""
        return folded

    @property
    def has_outer(self) -> bool:
        return type(self).outer is not ErrorComponent.outer

    def inert(self) -> bool:
        """It is zero everywhere inside the bounds, so solvers that stay there may ignore it."""
        return False

    def title(self) -> str:
        return self.label or type(self).__name__

    def fold(self, terms: Array) -> Array:
        if (form := self.form()) not in FOLDS:
            raise InputError(f"{self.title()}.form() must be one of {[*FOLDS]}, not {form!r}.")
        return FOLDS[form](terms)

    def value(self, terms: Array) -> Array:
        """The component before its weight, from terms of shape (states, terms)."""
        return self.outer(self.fold(terms), terms.shape[1])


class ChiSquare(ErrorComponent):
    """The sum of squared misfits over the noise, or for other noise than Gaussian the deviance.

    With one output and no stated noise, it is the plain sum of squares.
    """

    fits: ClassVar[bool] = True

    def form(self) -> Form:
        return "squares"

    def terms(self, candidates: Candidates) -> Array:
        return candidates.weighted


class Priors(ErrorComponent):
    """The deviance of the priors that the parameters carry. A problem adds this by itself."""

    def form(self) -> Form:
        return "squares"

    def terms(self, candidates: Candidates) -> Array:
        priors = candidates.space.priors.items()
        return np.stack([prior.residuals(candidates.state[name]) for name, prior in priors], 1)


class WithinTiedBounds(ErrorComponent):
    """Keeps tied parameters within their bounds. A problem adds this by itself."""

    required: bool = True

    def form(self) -> Form:
        return "excess"

    def terms(self, candidates: Candidates) -> Array:
        return candidates.space.tied_bounds.excess(candidates.points)


def violations(components: Sequence[ErrorComponent], values: Array) -> str:
    """The required components that are not zero, in words."""
    pairs = zip(components, values, strict=True)
    return "; ".join(f"{c.title()} (by {value:.3g})" for c, value in pairs if c.required and value)
