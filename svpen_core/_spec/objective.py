"""The error E for a group of observations. It is exact and cheap, so solvers may call it freely."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .._base.arrays import Array, Indices
from .._base.exceptions import InputError, unknown_name
from .._base.layout import Layout
from .._base.projection import LinearFit
from .error import Candidates, ChiSquare, ErrorComponent, Priors
from .observations import Observations

if TYPE_CHECKING:
    from .problem import Problem

Rows = Indices | int
"""Which observation each state is compared with: one for all, or one for each."""

# The search has arrived when a further step would move the state by this many standard deviations.
ARRIVED = 0.03


class Objective:
    """Scores scaled points (states, unknowns) with their outputs (states, outputs).

    Parameters
    ----------
    problem
        It gives the parameters, their units and the error components.
    observations
        What outputs are compared with.
    output_layout
        Returns the form of the model's output, once a call has shown it.
    components
        Error components to use in place of the problem's.
    """

    def __init__(
        self,
        problem: "Problem",
        observations: Observations,
        output_layout: Callable[[], Layout | None] = lambda: None,
        components: Sequence[ErrorComponent] = (),
    ) -> None:
        self.problem, self._output_layout = problem, output_layout
        self._basis = problem.linear_basis
        self.space = problem.space
        self.units = problem.units
        self.observations = observations
        self.n_observed = observations.layout.size
        self.noise_stated = observations.noise is not None and observations.stated
        self.components: Sequence[ErrorComponent] = components or problem.components
        self.weights = np.array([component.weight for component in self.components])
        self.required = np.array([component.required for component in self.components])
        self.physical = np.array(
            [any(c is r for r in problem.requirements) for c in self.components]
        )
        """Which components are the model's own requirements."""
        self.constrained = any(self.required)
        self.fits = any(component.fits for component in self.components)
        if self.fits and not self.n_observed:
            raise InputError(
                "There is no observation to fit. Give data, or choose errors that need none."
            )
        if self.space.priors and not self.noise_stated and not components:
            raise InputError("A prior must be weighed against the data: state their noise too.")
        if self._basis is not None and self.n_observed not in (0, self._basis.shape[1]):
            raise InputError(
                f"The observation has {self.n_observed} values and the axis {self._basis.shape[1]}."
            )
        self.linear = 0 if self._basis is None else len(self._basis)
        self.dof = self.n_observed + len(self.space.priors) - self.linear - self.space.size

        self.effective = problem.effective
        """The components that matter inside the bounds."""
        self.least_squares = problem.least_squares
        """The error rises and falls with the sum of squares of `residuals`."""
        soft_terms = [c for c in self.effective if not c.required]
        self.chi_square = [type(c) for c in soft_terms] in (
            [ChiSquare],
            [ChiSquare, Priors],
        ) and all(c.weight == 1 for c in soft_terms)
        """Where nothing required is violated, the error is chi-square with the priors."""
        self.plain_chi_square = self.chi_square and len(self.effective) == 1

    @property
    def layout(self) -> Layout:
        """How the simulator's output is laid out."""
        return self._output_layout() or self.observations.layout

    @property
    def observed(self) -> Indices | slice:
        """The places in the output that the observation is compared with."""
        return self._observed if self._output_layout() else slice(0, self.n_observed)

    @cached_property
    def _observed(self) -> Indices | slice:
        wanted, offered = self.observations.slices, self.layout.slices
        if offered and not wanted:
            wanted = {head: slice(i, i + 1) for i, head in enumerate(self.observations.heads)}
        if not wanted:
            return slice(0, self.n_observed)
        places = []
        for name, place in wanted.items():
            if name not in offered:
                raise unknown_name("output", name, offered)
            places.append(np.arange(offered[name].start, offered[name].stop))
            if len(places[-1]) != place.stop - place.start:
                raise InputError(
                    f"The simulator returns {len(places[-1])} values of '{name}', "
                    f"but {place.stop - place.start} were observed."
                )
        return np.concatenate(places)

    def noise(self, rows: Rows = 0) -> Array | float:
        """Standard deviations that broadcast against (states, points); 1 if none was stated."""
        noise = self.observations.noise
        return 1.0 if noise is None else noise[0] if len(noise) == 1 else noise[rows]

    def weighted(self, outputs: Array, rows: Rows = 0) -> Array:
        """Output less observation, over the noise, with the model's linear terms fitted."""
        return self.weigh(outputs[:, self.observed] - self.observations.values[rows], rows)

    def weighted_jacobian(self, jacobian: Array, rows: Rows = 0) -> Array:
        """The Jacobian of `weighted`, from that of the output: (states, unknowns, outputs)."""
        return self.weigh(jacobian[..., self.observed], rows)

    def weigh(self, changes: Array, rows: Rows = 0) -> Array:
        """The linear map behind `weighted`, on shape (states, points) or (states, any, points)."""
        if (noise := self.observations.noise) is not None:
            noise = noise[0] if len(noise) == 1 else noise[rows]
            changes = changes / (noise[:, None] if noise.ndim == 2 < changes.ndim else noise)
        if self._basis is None:
            return changes
        if noise is not None and noise.shape[-1] > 1:
            return self._linear_fit.remove(changes, rows)
        flat = changes.reshape(-1, self.n_observed)
        return changes - (flat @ self._basis.T @ self._basis).reshape(changes.shape)

    @cached_property
    def _linear_fit(self) -> LinearFit:
        assert self.observations.noise is not None
        return LinearFit(self.problem.linear_terms, self.observations.noise)

    def terms(
        self,
        points: Array,
        outputs: Array,
        rows: Rows = 0,
        components: Sequence[ErrorComponent] | None = None,
    ) -> list[Array]:
        """The terms (states, terms) of each component, by default of the `effective` ones."""
        candidates = Candidates(self, points, outputs, rows)
        chosen = self.effective if components is None else components
        return [c.terms(candidates).reshape(len(points), -1) for c in chosen]

    def parts(self, points: Array, outputs: Array, rows: Rows = 0) -> Array:
        """Every component before its weight: shape (states, components)."""
        parts = np.empty((len(points), len(self.components)))
        for column, terms in enumerate(self.terms(points, outputs, rows, self.components)):
            parts[:, column] = self.components[column].value(terms)
        return parts

    def errors(self, points: Array, outputs: Array, rows: Rows = 0) -> Array:
        """The total error of each state."""
        return self.parts(points, outputs, rows) @ self.weights

    def residuals(self, points: Array, outputs: Array, rows: Rows = 0) -> Array:
        """For a `least_squares` error, the vector whose length is to be made small."""
        if self.plain_chi_square:
            return self.weighted(outputs, rows)
        terms = self.terms(points, outputs, rows)
        if len(terms) == 1:
            return terms[0]
        return np.hstack([c.weight**0.5 * t for c, t in zip(self.effective, terms, strict=True)])

    def misfit(self, points: Array, outputs: Array, rows: Rows = 0) -> Array:
        """Chi-square, with the priors, whichever error is being minimised."""
        components = [ChiSquare(), *(c for c in self.components if isinstance(c, Priors))]
        return np.sum(np.hstack(self.terms(points, outputs, rows, components)) ** 2, axis=1)

    def variance(self, squares: Array) -> Array:
        """The rise in the sum of squared `residuals` at one standard deviation from its least."""
        estimate = squares / max(self.dof, 1)
        return np.maximum(estimate, 1) if self.noise_stated and self.chi_square else estimate

    def tolerance(self, squares: Array) -> Array:
        """The fall in the sum of squared `residuals` that is too small to be worth a call."""
        variance = squares / max(self.dof, 1)
        if self.noise_stated and self.chi_square:
            # Data cleaner than their stated noise are fitted more closely, within reason.
            return ARRIVED**2 * np.maximum(variance, 1e-4)
        # With no noise to bound them, error bars can be wide enough to change along the way.
        return (ARRIVED / 3) ** 2 * variance
