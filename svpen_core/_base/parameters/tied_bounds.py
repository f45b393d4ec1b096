"""The bounds of tied parameters, which are constraints on the free ones."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array

if TYPE_CHECKING:
    from .space import Space

# Whether a tied parameter can leave its bounds is tried at so many points. Half of their
# coordinates lie on a bound or, with none, all are within so many times the start.
TRIALS, REACH = 256, 10.0
# In scaled coordinates: the step of differences, and how near to a bound counts as on it.
STEP, ON_BOUND = 1e-7, 1e-5
# A point is brought inside by at most so many of Newton's steps, which aim this far past the bound.
NEWTON_STEPS, MARGIN = 12, 1e-9


class TiedBounds:
    """Those that the free parameters' own bounds do not already keep. It is false if none is."""

    def __init__(self, space: "Space") -> None:
        self._space = space
        self.sides = [
            (name, side, bound)
            for name, tie in space.tied.items()
            for side, bound in (("lower", tie.low), ("upper", tie.high))
            if math.isfinite(bound) and space.tied.roots(name) & space.unknowns.keys()
        ]
        if self.sides:
            shares = np.random.default_rng(0).uniform(-0.5, 1.5, (TRIALS, space.size))
            trials = np.where(space.bounded, shares, space.start + REACH * (shares - 0.5))
            crossed = np.flatnonzero((self.excess(trials) > 0).any(axis=0))
            self.sides = [self.sides[index] for index in crossed]

    def __bool__(self) -> bool:
        return bool(self.sides)

    def excess(self, points: Array) -> Array:
        """By how much each bound is crossed, in its parameter's unit: shape (..., sides)."""
        space = self._space
        free = zip(space.names, np.moveaxis(space.states(points), -1, 0), strict=True)
        state = space.tied.completed(space.fixed | dict(free))
        signs = {"lower": -1, "upper": 1}
        return np.stack([signs[side] * (state[name] - at) for name, side, at in self.sides], -1)

    def reached(self, point: Array) -> dict[str, str]:
        """The tied parameters that lie on a bound, and which in words."""
        if not self:
            return {}
        near = self.excess(point) > -ON_BOUND * np.linalg.norm(self._slopes(point), axis=0)
        pairs = zip(self.sides, near, strict=True)
        return {name: f"on its {side} bound" for (name, side, _), on in pairs if on}

    def projected(self, points: Array) -> Array:
        """With those (..., unknowns) that cross a bound moved onto it, as far as that succeeds."""
        if not self:
            return points
        points = points.copy()
        for point in points.reshape(-1, points.shape[-1]):
            for _ in range(NEWTON_STEPS):
                if not (crossed := (excess := self.excess(point)) > 0).any():
                    break
                slopes = np.nan_to_num(self._slopes(point)[:, crossed].T)
                aims = excess[crossed] + MARGIN * np.linalg.norm(slopes, axis=1)
                point[:] = self._space.clip(point - np.linalg.lstsq(slopes, aims)[0])
        return points

    def _slopes(self, point: Array) -> Array:
        steps = np.where(point + STEP > self._space.upper, -STEP, STEP)
        return (self.excess(point + np.diag(steps)) - self.excess(point)) / steps[:, None]
