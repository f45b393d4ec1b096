"""Notice a sensor that parts from its neighbours, and tell which one it is."""

import numpy as np

from .._equations.terms import Array

RECENT = 20  # readings over which residuals are averaged
_FIRST_BASELINE = 32  # readings
_DEVIATIONS = 6.0  # of a residual's earlier scatter, from which it has drifted
_ISOLATED = 0.9  # the share of the residuals' change that one sensor's fault must explain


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
