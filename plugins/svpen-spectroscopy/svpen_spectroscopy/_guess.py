"""Starts for the search, where the middle of the bounds would leave a descent stranded."""

from collections.abc import Sequence

import numpy as np

from svpen_core import Array, Mask

from ._engine.bounds import line_widths, patterns, summed_depth
from ._gas import Gas

_MOST_CELLS = 2**20
_BLACK = 20  # a mean optical depth at which no parameter shows any more


def thin_start(gases: Sequence[Gas], window: tuple[float, float]) -> dict[str, float]:
    """Less of each gas that would make the whole spectrum black."""
    start = {}
    for gas in gases:
        roles = "mole_fraction", "path_length", "pressure"
        free = [role for role in roles if 0 < np.ptp(gas.box[role]) < np.inf]
        near = gas.source.lines.between(window[0] - 1, window[1] + 1)
        if free and len(near):
            depth = summed_depth(near, gas.likely_box()) / (window[1] - window[0] + 2)
            if depth > _BLACK:
                start[gas.names[free[0]]] = float(np.mean(gas.box[free[0]])) / depth
    return start


def alignment(
    gases: Sequence[Gas], wavenumber: Array, blur: float, shifts: tuple[float, float]
) -> "Alignment | None":
    """What finds the shift, if its bounds are more line widths apart than a descent can cross."""
    low, high = shifts
    if not 0 < high - low < np.inf or len(points := np.unique(wavenumber)) < 16:
        return None
    window = points[0] - high, points[-1] - low
    widths = np.hstack([line_widths(gas.source.lines, gas.likely_box(), window) for gas in gases])
    narrow = np.median(widths[widths <= 3 * widths.min()])
    width = max(np.hypot(narrow, blur), np.median(np.diff(points)) / 2)
    if high - low < 8 * width:
        return None
    near = [(gas.source.lines.between(*window), gas.likely_box()) for gas in gases]
    found = [pattern for lines, box in near if len(lines) for pattern in patterns(lines, box)]
    return Alignment(wavenumber, found, width, shifts) if found else None


class Alignment:
    """Correlates spectra with patterns of lines, both filtered down to features of one width."""

    def __init__(
        self,
        wavenumber: Array,
        patterns: Sequence[tuple[Array, Array]],
        width: float,
        shifts: tuple[float, float],
    ) -> None:
        """Each pattern holds the lines' positions and sizes at one state."""
        self.order = np.argsort(wavenumber)
        self.axis = wavenumber[self.order]
        extent = np.ptp(self.axis) + shifts[1] - shifts[0]
        step = max(width / 2, extent / _MOST_CELLS)
        self.shifts = np.arange(*shifts, step)
        self.length = 2 ** int(np.ceil(np.log2(extent / step + 128)))
        self.borders = self.axis[0] + step * (np.arange(self.length + 1) - 64)
        self.grid = self.borders[:-1] + step / 2
        # A blur of two cells takes out the noise, and one of eight, subtracted, the baseline.
        turns = 4 * np.pi * np.fft.rfftfreq(self.length)
        self.filter = np.exp(-(turns**2) / 2) - np.exp(-((4 * turns) ** 2) / 2)
        gaps = np.diff(self.axis)
        wide = np.flatnonzero(gaps > max(8 * step, 10 * np.median(gaps)))
        edges = np.sort(np.r_[self.axis[[0, -1]], self.axis[wide], self.axis[wide + 1]])
        self.seen: Mask = np.searchsorted(edges, self.grid) % 2 == 1
        self.seen[64] = True  # however short the axis is
        self.patterns = [self._pattern(*pattern, step) for pattern in patterns]

    def _pattern(self, position: Array, size: Array, step: float) -> tuple[np.ndarray, Array]:
        """At the highest shift: its transform, and at each shift the norm of the part in view."""
        cells = np.round((position + self.shifts[-1] - self.grid[0]) / step).astype(np.intp)
        inside = (cells >= 0) & (cells < self.length)
        sticks = np.bincount(cells[inside], size[inside], self.length)
        transform = np.fft.rfft(sticks) * self.filter
        squares = np.fft.rfft(np.fft.irfft(transform) ** 2)
        power = self._correlate(np.fft.rfft(self.seen), squares)
        # One lone line looks like any other, so the middle of the bounds wins a near tie.
        doubt = 1 + 0.1 * abs(np.linspace(-1, 1, len(power)))
        return transform, doubt * np.sqrt(abs(power) + 0.01 * power.max() + 1e-300)

    def _correlate(self, data: np.ndarray, pattern: np.ndarray) -> Array:
        return np.fft.irfft(data.conj() * pattern)[len(self.shifts) - 1 :: -1]

    def __call__(self, spectrum: Array) -> float:
        """The likeliest shift of a spectrum whose lines point upwards."""
        # Averaging over each cell, rather than sampling it, keeps the noise down on a fine axis.
        values = spectrum[self.order] - np.median(spectrum)
        area = np.r_[0, np.cumsum(np.diff(self.axis) * (values[1:] + values[:-1]))]
        even = np.diff(np.interp(self.borders, self.axis, area))[self.seen]
        even = np.interp(self.grid, self.grid[self.seen], even, period=np.ptp(self.borders))
        data = np.fft.rfft(np.fft.irfft(np.fft.rfft(even) * self.filter) * self.seen)
        scores = [self._correlate(data, pattern) / norm for pattern, norm in self.patterns]
        return float(self.shifts[np.max(scores, axis=0).argmax()])
