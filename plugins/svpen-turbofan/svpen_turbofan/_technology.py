"""Error components that choose among the many states that meet a design's requirements.

A parameter's level runs from 0 at its lower bound to 1 at its upper bound.
"""

import numpy as np
from pydantic import Field

from svpen_core import Array, Candidates, ErrorComponent, Form, InputError, Settings, unknown_name


class Group(Settings):
    parameters: list[str]
    """The parameters in this group."""
    weight: float
    """The factor on their levels. A negative one makes low values the costly ones."""


class _OnLevels(ErrorComponent):
    parameters: list[str] | None = None
    """Which ones; by default all that are free. Any that is fixed is left out."""

    def _levels(self, candidates: Candidates) -> tuple[list[str], Array]:
        space = candidates.space
        names = _free(space.names if self.parameters is None else self.parameters, candidates)
        for name in names:
            if not space.unknowns[name].bounded:
                raise InputError(
                    f"'{name}' needs two bounds to have a level in {self.title()}. "
                    "Give it bounds, or leave it out of that component's parameters."
                )
        return names, candidates.scaled(names) if names else np.zeros((len(candidates.points), 1))


class Cost(_OnLevels):
    """Technology cost: the mean level of the parameters, from 0 to 1 between their bounds.

    These are eqs. 38 and 41 of the SVPEN paper.
    """

    groups: list[Group] = []
    """Tables of `parameters` and `weight`. A parameter that is in no group has the weight 1."""

    def title(self) -> str:
        return self.label or "cost"

    def terms(self, candidates: Candidates) -> Array:
        names, levels = self._levels(candidates)
        weights: dict[str, float] = {}
        for group in self.groups:
            for name in _free(group.parameters, candidates):
                if name in weights:
                    raise InputError(f"'{name}' is in two groups of {self.title()}. Keep one.")
                weights[name] = group.weight
        return np.mean(levels * ([weights.get(name, 1.0) for name in names] or 1.0), axis=1)


class Mismatch(_OnLevels):
    """Technology mismatch: the standard deviation of the levels, from 0 to 1 between the bounds.

    These are eqs. 39 and 43 of the SVPEN paper.
    """

    dead_zone: float = Field(default=0.0, ge=0, lt=0.5)
    """Only the excess over this counts. The standard deviation itself cannot pass 0.5."""

    def title(self) -> str:
        return self.label or "mismatch"

    def form(self) -> Form:
        # The corner is at the edge of the dead zone or, without one, where all levels are equal.
        return "excess" if self.dead_zone else "squares"

    def terms(self, candidates: Candidates) -> Array:
        _, levels = self._levels(candidates)
        if self.dead_zone:
            return levels.std(axis=1) - self.dead_zone
        return levels - levels.mean(axis=1, keepdims=True)

    def outer(self, folded: Array, count: int) -> Array:
        return folded if self.dead_zone else np.sqrt(folded / count)


def _free(names: list[str] | tuple[str, ...], candidates: Candidates) -> list[str]:
    space = candidates.space
    for name in names:
        if name not in space.unknowns and name not in space.fixed:
            raise unknown_name("parameter", name, space.names)
    return [name for name in dict.fromkeys(names) if name in space.unknowns]
