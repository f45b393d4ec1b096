"""Notice a sensor that drifts, jumps or sticks, and tell which one it is."""

from typing import NamedTuple

import numpy as np

from .._data.cleaning import BULK, spikes
from .._equations.terms import Array

RECENT = 20  # readings over which residuals are averaged
_FIRST_BASELINE = 32  # readings
OPENING = _FIRST_BASELINE + 4  # readings, of which the last only show whether a jump returned
_DEVIATIONS = 6.0  # of a residual's earlier scatter, from which it has drifted
_ISOLATED = 0.9  # the share of the residuals' change that one sensor's fault must explain
# The prior deviations of a residual's slopes on the level, the difference and the bend.
_SLOPE_SD = np.array([0.03, 0.05, 0.3])
_EXACT = 1e-3  # of the readings' extent: no residual is taken to be steadier
_JUMP = 6.0  # times the largest step so far
_APART = 0.1  # of the readings' range: a false first reading is this far from all later ones
_PAUSE = 6  # times the longest run of equal readings so far
_NOISY = 0.25  # the share of readings that reverse the last step. White noise gives 2/3.


class _Baseline(NamedTuple):
    """A Bayesian regression of each residual on what healthy sensors' errors grow with."""

    mean: Array  # of each row: the regressors, then the residual
    slopes: Array
    covariance: Array  # of the slopes
    variance: Array  # of what they leave
    extent: float  # of the readings until then

    @classmethod
    def of(cls, sums: Array, extent: float) -> "_Baseline":
        """From the sums of products of rows that start with 1."""
        count = sums[0, 0, 0]
        mean = sums[:, 0, 1:] / count
        moments = sums[:, 1:, 1:] / count - mean[:, :, None] * mean[:, None]
        floor = (_EXACT * extent) ** 2
        variance = abs(moments[:, -1, -1]) + floor
        for _ in range(3):  # the slopes and the variance depend on each other
            weight = (count / RECENT / variance)[:, None, None]  # neighbours share their errors
            covariance = np.linalg.inv(weight * moments[:, :-1, :-1] + np.diag(_SLOPE_SD**-2))
            slopes = (covariance @ (weight * moments[:, :-1, -1:]))[..., 0]
            miss = np.column_stack([-slopes, np.ones(len(slopes))])
            variance = abs(np.einsum("ni,nij,nj->n", miss, moments, miss)) + floor
        return cls(mean, slopes, covariance, variance, extent)

    def change(self, rows: Array, extent: float) -> tuple[Array, Array]:
        """Each residual's departure from the baseline, and the deviation that it may have."""
        offsets, residuals = np.split(rows - self.mean, [-1], axis=1)
        unsure = np.einsum("ni,nij,nj->n", offsets, self.covariance, offsets)
        # What the regression leaves of a model's error grows with the signal as well.
        variance = self.variance * (extent / self.extent) ** 2 + unsure
        return residuals[:, 0] - np.vecdot(self.slopes, offsets), np.sqrt(variance)


class DriftMonitor:
    """Watches the residual of each inner sensor against the run between its two neighbours.

    A healthy residual follows the level there (errors of gains), the difference between the
    neighbours (of positions) and the run's departure from a straight line (of the equation). A
    baseline learns how. It is always from the earlier half of the readings, so that a slow drift
    cannot become the norm.

    A fault in one sensor moves the residuals in a known pattern. The pattern that explains their
    departure from the baseline best names the sensor: a generalised likelihood-ratio test.
    """

    def __init__(self, x: Array) -> None:
        inner, share = len(x) - 2, np.diff(x)[:-1, None] / (x[2:] - x[:-2])[:, None]
        left, self._own, right = (np.eye(inner, len(x), shift) for shift in range(3))
        self._line, self._across = (1 - share) * left + share * right, right - left
        self._count, self._sums = 0, np.zeros((inner, 5, 5))
        self._recent = np.zeros((inner, 4))
        self._low, self._high = np.full(len(x), np.inf), np.full(len(x), -np.inf)
        self._baselines: list[_Baseline] = []

    def drifting(self, readings: Array, residuals: Array) -> tuple[int, float] | None:
        """The sensor that has drifted, if one clearly has, and by how much."""
        level = self._line @ readings
        bend = readings[1:-1] - residuals - level
        rows = np.array([np.ones(len(level)), level, self._across @ readings, bend, residuals]).T
        self._count += 1
        self._sums += rows[:, :, None] * rows[:, None]
        self._recent += (rows[:, 1:] - self._recent) / min(self._count, RECENT)
        self._low, self._high = np.minimum(self._low, readings), np.maximum(self._high, readings)
        extent = float(np.sort(self._high - self._low)[len(readings) // 2]) + 1e-100
        if self._count >= _FIRST_BASELINE and self._count.bit_count() == 1:
            self._baselines = [*self._baselines[-1:], _Baseline.of(self._sums, extent)]
        if len(self._baselines) < 2 or len(residuals) < 2:
            return None
        baseline = self._baselines[0]
        change, deviations = baseline.change(self._recent, extent)
        by_level, by_difference = baseline.slopes.T[:2, :, None]
        patterns = self._own - (1 + by_level) * self._line - by_difference * self._across
        change, patterns = change / deviations, patterns / deviations[:, None]
        sizes = change @ patterns / np.vecdot(patterns.T, patterns.T)
        explained = sizes * (change @ patterns)
        suspect = int(explained.argmax())
        if explained[suspect] < max(_DEVIATIONS**2, _ISOLATED * change @ change):
            return None
        self._recent[:, -1] -= change * deviations
        return suspect, float(sizes[suspect])


class JumpMonitor:
    """Notices a reading that jumps while the others do not, before it is used.

    Where u can truly step, as at an end, the next reading confirms it. Any other sensor stays
    aside until half of its jump is gone.
    """

    def __init__(self, may_step: Array) -> None:
        self.may_step, self.count = may_step, 0
        self.last, self.largest = np.full(len(may_step), np.nan), np.zeros(len(may_step))
        self.jumps: dict[int, float] = {}

    def jumping(self, readings: Array, used: Array) -> list[int]:
        """`used` holds the last values that were used, with the stand-ins among them."""
        away = abs(readings - used)
        steps = np.nan_to_num(np.minimum(abs(readings - self.last), away))
        self.last, self.count = readings, self.count + 1
        for sensor, size in list(self.jumps.items()):
            if away[sensor] < size / 2:
                del self.jumps[sensor]
            elif self.may_step[sensor]:
                self.largest[sensor] = self.jumps.pop(sensor)
        second, first = np.argsort(steps)[-2:].tolist()
        usual = max(self.largest[first], steps[second], np.sort(self.largest)[len(steps) // 2])
        if self.count > _FIRST_BASELINE and 0 < _JUMP * usual < steps[first]:
            self.jumps[first] = steps[first]
        else:
            self.largest = np.maximum(self.largest, steps)
        return list(self.jumps)


def opening_spikes(rows: Array) -> Array:
    """With hindsight, the spikes among the first rows, which came too early for `JumpMonitor`."""
    found, known = np.zeros(rows.shape, bool), np.isfinite(rows)
    if not known[1:].any():
        return found
    low, high = np.quantile(rows[known], BULK)
    for sensor in np.flatnonzero(known.any(axis=0)):
        # Mirrored, so that a false first reading has true ones on both sides.
        u = rows[known[:, sensor], sensor]
        found[known[:, sensor], sensor] = spikes(np.r_[u[:0:-1], u], low, high)[-len(u) :]
    # A log may start with a step, but then from a level that some sensor still has.
    later = rows[1:][known[1:]]
    found[0] &= abs(rows[0] - later[:, None]).min(axis=0) > _APART * (high - low)
    return found


class StuckMonitor:
    """Notices a sensor whose noise stops, which shows even while its value is still right.

    A coarse or noiseless sensor may truly repeat itself, so only a noisy one is judged.
    """

    def __init__(self, count: int) -> None:
        self.last, self.is_stuck = np.full(count, np.nan), np.zeros(count, dtype=bool)
        self.direction, self.reversals, self.seen, self.repeats, self.longest = np.zeros((5, count))

    def stuck(self, readings: Array) -> list[int]:
        steps = np.sign(readings - self.last)  # NaN beside a missing reading, which changes nothing
        moved, self.last = abs(steps) > 0, readings
        ended = np.where(moved, self.repeats + 1, 0)
        self.seen += ended
        self.reversals += steps * self.direction < 0
        self.direction = np.where(moved, steps, self.direction)
        self.longest = np.maximum(self.longest, np.where(self.is_stuck, 0, ended))
        self.repeats = np.where(moved, 0, self.repeats + (steps == 0))
        noisy = (self.seen >= _FIRST_BASELINE) & (self.reversals > _NOISY * self.seen)
        self.is_stuck = noisy & (self.repeats > np.maximum(_PAUSE * self.longest, RECENT))
        found: list[int] = np.flatnonzero(self.is_stuck).tolist()
        return found if 2 * len(found) < len(readings) else []  # or else the logger has paused
