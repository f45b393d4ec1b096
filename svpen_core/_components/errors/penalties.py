"""Error components that state what is wanted of a state, whatever was observed."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from svpen_core import Array, Candidates, ErrorComponent, Form, InputError, quantity

# No computed value is exact, so a band of no width is given this share of its value either way.
EQUAL = 1e-6


class Domain(ErrorComponent):
    """The scaled distance by which parameters leave a feasible domain: eq. 4 of the paper."""

    bounds: dict[str, tuple[float | str, float | str]] = {}
    """The domain, by parameter. By default the bounds, which only `svpen` proposals cross."""

    def form(self) -> Form:
        return "excess"

    def inert(self) -> bool:
        return not self.bounds

    def terms(self, candidates: Candidates) -> Array:
        space = candidates.space
        if not self.bounds:
            points = candidates.points[:, space.bounded]
            return np.hstack([-points, points - 1])
        points = candidates.scaled(list(self.bounds))
        columns = [space.names.index(name) for name in self.bounds]
        edges = np.tile(space.values(space.start), (2, 1))
        for column, (name, pair) in zip(columns, self.bounds.items(), strict=True):
            edges[:, column] = [quantity(edge, space.units[name]) for edge in pair]
            if edges[0, column] > edges[1, column]:
                raise InputError(f"The domain of '{name}' is reversed. Write the lower first.")
        low, high = space.points(edges)[:, columns]
        return np.hstack([low - points, points - high])


class L1(ErrorComponent):
    """The sum of the parameters' absolute values."""

    parameters: list[str] | None = None
    """Which ones; by default all that are free."""
    centre: float = 0.0
    """The value from which they are measured."""
    scaled: bool = False
    """Measure them from 0 to 1 between their bounds, and not in their own units."""

    def form(self) -> Form:
        return "absolute"

    def terms(self, candidates: Candidates) -> Array:
        if self.scaled:
            return candidates.scaled(self.parameters) - self.centre
        names = self.parameters or candidates.space.names
        return np.hstack([candidates.named(name) for name in names]) - self.centre


class L2(L1):
    """The sum of the parameters' squares."""

    def form(self) -> Form:
        return "squares"


class Band(ErrorComponent):
    """How far an output or a parameter lies outside a band."""

    of: str | None = None
    """The name of the output or parameter; by default the whole output."""
    min: float | str | None = None
    """The lowest value allowed."""
    max: float | str | None = None
    """The highest value allowed. If it equals `min`, the value is held to a millionth of that or,
    if that is 0, of `scale`."""
    relative: bool = False
    """`min` and `max` are multiples of the observed value, and so is the distance."""
    scale: float = Field(default=1.0, gt=0)
    """The distance is divided by this."""

    @model_validator(mode="after")
    def _has_an_edge(self) -> Self:
        if self.min is None and self.max is None:
            raise InputError("a band needs min, max or both.")
        return self

    def form(self) -> Form:
        return "excess"

    def title(self) -> str:
        return self.label or f"the band on {self.of or 'the output'}"

    def terms(self, candidates: Candidates) -> Array:
        values = candidates.named(self.of) if self.of else candidates.outputs
        unit = "" if self.relative else candidates.unit(self.of or "")
        if self.relative:
            values = values / candidates.observed(self.of)
        low, high = (
            edge if edge is None else quantity(edge, unit) for edge in (self.min, self.max)
        )
        if low is not None and high is not None and low > high:
            raise InputError(f"In {self.title()}, min is above max.")
        if low is not None and low == high:
            slack = EQUAL * (abs(low) or self.scale)
            low, high = low - slack, low + slack
        below = [] if low is None else [low - values]
        above = [] if high is None else [values - high]
        return np.hstack(below + above) / self.scale
