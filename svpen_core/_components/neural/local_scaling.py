"""The scales in which the networks see states and errors, and how they narrow from cycle to cycle.

A network resolves about a hundredth of what it is shown. Rescaling at each warm restart lets the
same networks and settings work on an error of any size, and to any precision.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from svpen_core import Array

from .buffer import ScoredPoint

# Labels stay this far inside the error estimator's range, where tanh is not yet flat.
USABLE = 0.9
# After a cycle the radius becomes the distance gained, but changes by no more than these factors.
NARROWEST, WIDEST = 0.4, 2.0
# A descent has ended when its radius is below this share of the parameters' scale.
SMALLEST_RADIUS = 1e-8
# The radius grows by this factor if the descent has ended at a state that is no minimum.
WIDEN = 20.0


@dataclass(frozen=True)
class LocalScaling:
    """Linear near `centre` and `floor`, and logarithmic far from them."""

    centre: Array
    radius: Array
    floor: float
    spread: float
    """By how much the error rises over about one radius."""

    def offsets(self, points: Array) -> Array:
        return (points - self.centre) / self.radius

    def labels(self, errors: Array, ceiling: float) -> Array:
        """Errors as the error estimator should give them. An infinite one gets the highest."""
        squashed = np.tanh(np.arcsinh((errors - self.floor) / self.spread) / ceiling)
        return ceiling * np.clip(squashed, -USABLE, USABLE)

    def error(self, label: float, ceiling: float) -> float:
        """The reverse of `labels`."""
        squashed = np.clip(label / ceiling, -USABLE, USABLE)
        return float(self.floor + self.spread * np.sinh(ceiling * np.arctanh(squashed)))


class LocalDescent:
    """Cycles that each start from the best state of the one before."""

    def __init__(
        self,
        start: ScoredPoint,
        scattered: Sequence[ScoredPoint],
        share: float,
        x_scale: Callable[[Array], Array],
    ) -> None:
        """`scattered` are states from all over the domain. The radius is `share` of `x_scale`."""
        self.best = start
        self._x_scale, self._largest = x_scale, share
        self._share = np.full(len(start.point), share)
        self._near: list[float] = []
        self.recent_change = np.inf
        """By how much the error fell, or varied nearby, in the last cycle."""
        errors = [sample.error for sample in (start, *scattered)]
        lowest = min(errors)
        floor = next((error for error in (start.error, lowest) if error < np.inf), 0.0)
        self.global_spread = _median_rise(errors, lowest) or abs(floor) or 1.0
        """By how much the error varies over the domain."""
        radius = share * x_scale(start.point)
        self.scaling = LocalScaling(start.point, radius, floor, self.global_spread)

    def add(self, current: ScoredPoint, others: Sequence[ScoredPoint]) -> None:
        """Take the runs of one iteration. The last buffer's tells how the error varies nearby."""
        self.best = min(self.best, current, *others, key=lambda sample: sample.error)
        self._near.append(others[-1].error)

    def end_cycle(self) -> None:
        """End a cycle: centre on the best state, and narrow in unless it has moved far."""
        best, old = self.best, self.scaling
        near, self._near = self._near, []
        if best.error == np.inf:
            return
        squares = old.offsets(best.point) ** 2
        moved = np.sqrt((squares + squares.mean()) / 2)
        share = np.minimum(self._share * np.clip(moved, NARROWEST, WIDEST), self._largest)
        rise = _median_rise(near, best.error)
        self.recent_change = max(rise, old.floor - best.error) if min(near) < np.inf else np.inf
        if share.max() < SMALLEST_RADIUS:
            self.recent_change = 0.0
        self._zoom(share, rise or old.spread)

    def widen(self) -> None:
        """Look further again: the radius has shrunk around a state that is no minimum."""
        self._zoom(np.minimum(WIDEN * self._share, self._largest), self.scaling.spread)
        self.recent_change = np.inf

    def _zoom(self, share: Array, spread: float) -> None:
        point, spread = self.best.point, spread * float(np.mean(share / self._share))
        self._share = share
        self.scaling = LocalScaling(point, share * self._x_scale(point), self.best.error, spread)


def _median_rise(errors: Sequence[float], floor: float) -> float:
    """The median height of the runs that did not fail above `floor`."""
    heights = [error - floor for error in errors if error < np.inf]
    return float(np.median(heights)) if heights else 0.0
