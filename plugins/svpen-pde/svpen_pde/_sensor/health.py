"""Notice a sensor that drifts, jumps or sticks, and tell which one it is."""

import numpy as np

from .._equations.terms import Array

RECENT = 20  # readings over which residuals are averaged
_FIRST_BASELINE = 32  # readings
_DEVIATIONS = 6.0  # of a residual's earlier scatter, from which it has drifted
_ISOLATED = 0.9  # the share of the residuals' change that one sensor's fault must explain
_JUMP = 6.0  # times the largest step so far
_PAUSE = 6  # times the longest run of equal readings so far
_NOISY = 0.25  # the share of readings that reverse the last step. White noise gives 2/3.


class DriftMonitor:
    """Watches the residual of each inner sensor against the run between its two neighbours.

    A fault in one sensor moves those residuals in a known pattern. The pattern that explains
    their change best names the sensor: a generalised likelihood-ratio test. The baseline is
    always from the earlier half of the readings, so that a slow drift cannot become the norm.
    """

    def __init__(self, x: Array) -> None:
        inner, share = np.arange(len(x) - 2), np.diff(x)[:-1] / (x[2:] - x[:-2])
        self.patterns = np.eye(len(inner), len(x), 1)
        self.patterns[inner, inner], self.patterns[inner, inner + 2] = share - 1, -share
        self.count, self.sums, self.recent = 0, np.zeros((2, len(inner))), np.zeros(len(inner))
        self.low, self.high = np.full(len(x), np.inf), np.full(len(x), -np.inf)
        self.baselines: list[tuple[Array, Array, float]] = []

    def drifting(self, readings: Array, residuals: Array) -> tuple[int, float] | None:
        """The sensor that has drifted, if one clearly has, and by how much."""
        self.count += 1
        self.sums += residuals, residuals**2
        self.recent += (residuals - self.recent) / min(self.count, RECENT)
        self.low, self.high = np.minimum(self.low, readings), np.maximum(self.high, readings)
        extent = float(np.sort(self.high - self.low)[len(readings) // 2]) + 1e-300
        if self.count >= _FIRST_BASELINE and self.count.bit_count() == 1:
            mean, square = self.sums / self.count
            self.baselines = [*self.baselines[-1:], (mean, np.sqrt(abs(square - mean**2)), extent)]
        if len(self.baselines) < 2 or len(residuals) < 2:
            return None
        mean, scatter, earlier = self.baselines[0]
        # The errors of a model, of gains and of positions all grow with the signal.
        scatter = np.maximum(scatter, 1e-3 * earlier) * extent / earlier
        change, patterns = (self.recent - mean) / scatter, self.patterns / scatter[:, None]
        sizes = change @ patterns / np.vecdot(patterns.T, patterns.T)
        explained = sizes * (change @ patterns)
        suspect = int(explained.argmax())
        if explained[suspect] < max(_DEVIATIONS**2, _ISOLATED * change @ change):
            return None
        self.recent = mean.copy()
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
