"""The scales in which the networks see states and errors, and how they narrow from cycle to cycle.

A network resolves about a hundredth of what it is shown. Rescaling at each warm restart lets the
same networks and settings work on an error of any size, and to any precision.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .._arrays import Array
from .replay import Sample

# Labels stay this far inside the error estimator's range, where tanh still has a slope.
USABLE = 0.9
# After a cycle the radius becomes the distance gained, but changes by no more than these factors.
NARROWEST, WIDEST = 0.4, 2.0
SMALLEST_RADIUS = 1e-8


@dataclass(frozen=True)
class Focus:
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


class Descent:
    """Cycles that each start from the best state of the one before."""

    def __init__(
        self,
        start: Sample,
        scattered: Sequence[Sample],
        share: float,
        reach: Callable[[Array], Array],
    ) -> None:
        """`scattered` are states from all over the domain. The radius is `share` of `reach`."""
        self.best = start
        self._reach, self._largest = reach, share
        self._share = np.full(len(start.point), share)
        self._near: list[float] = []
        self._stir = np.inf
        errors = [sample.error for sample in (start, *scattered)]
        lowest = min(errors)
        floor = start.error if start.error < np.inf else lowest if lowest < np.inf else 0.0
        spread = _typical(errors, lowest) or abs(floor) or 1.0
        self.focus = Focus(start.point, share * reach(start.point), floor, spread)

    def add(self, current: Sample, others: Sequence[Sample]) -> None:
        """Take the runs of one iteration. The last buffer's tells how the error varies nearby."""
        self.best = min(self.best, current, *others, key=lambda sample: sample.error)
        self._near.append(others[-1].error)

    def refocus(self) -> None:
        """End a cycle: centre on the best state, and narrow in unless it has moved far."""
        best, old = self.best, self.focus
        near, self._near = self._near, []
        if best.error == np.inf:
            return
        squares = old.offsets(best.point) ** 2
        moved = np.sqrt((squares + squares.mean()) / 2)
        share = np.minimum(self._share * np.clip(moved, NARROWEST, WIDEST), self._largest)
        rise = _typical(near, best.error)
        self._stir = max(rise, old.floor - best.error) if min(near) < np.inf else np.inf
        spread = (rise or old.spread) * np.mean(share / self._share)
        self._share = share
        self.focus = Focus(best.point, share * self._reach(best.point), best.error, spread)

    def settled(self, tolerance: float) -> bool:
        """Whether the error neither fell nor varied by more than `tolerance` in the last cycle."""
        return self._stir <= tolerance or self._share.max() < SMALLEST_RADIUS

    def spent(self, tolerance: float, lowest: float) -> bool:
        """Whether it has settled, or is too slow to catch up with the `lowest` error known."""
        return self._stir < np.inf and self.settled(max(tolerance, (self.best.error - lowest) / 4))


def _typical(errors: Sequence[float], floor: float) -> float:
    """The median height of the runs that did not fail above `floor`."""
    heights = [error - floor for error in errors if error < np.inf]
    return float(np.median(heights)) if heights else 0.0
