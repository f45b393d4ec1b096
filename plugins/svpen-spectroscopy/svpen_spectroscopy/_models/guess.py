"""Starts for the search, where the middle of the bounds would leave a descent stranded."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from svpen_core import Array, Mask, Setup

from .._engine.bounds import Box, line_widths, patterns, summed_depth
from .._gas.gas import Gas
from .._instrument.axis import extremes

_MOST_CELLS = 2**20
_REACHED = 8  # half widths that a descent is sure to cross
_MOST_STRETCHES = 31
_TEMPERATURES, _AMOUNTS = 7, (1.0, 0.3, 0.1, 0.02, 0.002)  # of templates; shares of the upper bound
_THIN = 0.1  # of an amount's upper bound; random starts seldom fall below it
_AMOUNT_ROLES = "mole_fraction", "path_length", "pressure"
_BLACK = 20  # a mean optical depth at which no parameter shows any more


def thin_start(gases: Sequence[Gas], window: tuple[float, float]) -> dict[str, float]:
    """Less of each gas that would make the whole spectrum black."""
    start = {}
    for gas in gases:
        free = [role for role in _AMOUNT_ROLES if 0 < np.ptp(gas.box[role]) < np.inf]
        near = gas.source.lines.between(window[0] - 1, window[1] + 1)
        if free and len(near):
            depth = summed_depth(near, gas.likely_box()) / (window[1] - window[0] + 2)
            if depth > _BLACK:
                start[gas.names[free[0]]] = float(np.mean(gas.box[free[0]])) / depth
    return start


def vanishing_amounts(setup: Setup, gases: Sequence[Gas]) -> list[str]:
    """The free parameters whose lower bounds all but remove a gas: at most one for each."""
    found = []
    for gas in gases:
        free = [gas.names[role] for role in _AMOUNT_ROLES if gas.names[role] in setup.free]
        found += [k for k in free if setup.ranges[k][0] < _THIN * setup.ranges[k][1]][:1]
    return list(dict.fromkeys(found))


class Templates:
    """The temperature and the amount of gas of the likest of a few spectra's dips."""

    def __init__(
        self,
        dips: Callable[[Mapping[str, Array]], Array],
        setup: Setup,
        names: Mapping[str, str],
        wavenumber: Array,
        pivot: float,
    ) -> None:
        """`names` are those of the first gas."""
        ranges, self.pivot, self.order = setup.ranges, pivot, np.argsort(wavenumber)
        self.axis = wavenumber[self.order]
        state: dict[str, Any] = {
            k: np.mean(ends) if k in setup.free else ends[0] for k, ends in ranges.items()
        }
        self.errors = state["shift"], state["stretch"]
        amounts = [names[role] for role in _AMOUNT_ROLES]
        self.amount = next((name for name in amounts if name in setup.free), amounts[0])
        low, high = ranges["temperature"]
        kelvins = low * (high / low) ** ((np.arange(_TEMPERATURES) + 0.5) / _TEMPERATURES)
        sizes = np.clip(np.multiply(_AMOUNTS, ranges[self.amount][1]), *ranges[self.amount])
        self.kelvins, self.sizes = (
            g.ravel() for g in np.meshgrid(np.unique(kelvins), np.unique(sizes))
        )
        state |= {"temperature": self.kelvins, self.amount: self.sizes}
        self.dips = np.nan_to_num(dips(state)[:, self.order])

    def __call__(self, dips: Array, guess: Mapping[str, Array]) -> dict[str, Array]:
        """`guess` may hold each spectrum's shift and stretch."""
        dips, (own_shift, own_stretch) = dips[:, self.order], self.errors
        if "shift" in guess:
            lever = (self.axis - self.pivot - own_shift) / (1 + own_stretch)
            seen = self.pivot + guess["shift"][:, None] + np.outer(1 + guess["stretch"], lever)
            dips = np.array(
                [np.interp(at, self.axis, row) for at, row in zip(seen, dips, strict=True)]
            )
        overlaps, squares = dips @ self.dips.T, np.vecdot(self.dips, self.dips) + 1e-300
        # A template is scaled only as far as its neighbours.
        factors = np.clip(overlaps / squares, 0.4, 2.5)
        best = (factors * (2 * overlaps - factors * squares)).argmax(axis=1)
        factor = factors[np.arange(len(dips)), best]
        return {"temperature": self.kelvins[best], self.amount: self.sizes[best] * factor}


def alignment(
    gases: Sequence[Gas], wavenumber: Array, blur: float, free: Box, pivot: float
) -> "Alignment | None":
    """What finds shift and stretch, if their bounds are further apart than a descent reaches."""
    (low, high), stretches = free.get("shift", (0.0, 0.0)), free.get("stretch", (0.0, 0.0))
    if not 0 < high - low < np.inf or len(points := np.unique(wavenumber)) < 16:
        return None
    seen = extremes(points[[0, -1]], pivot, free)
    window = seen.min(), seen.max()
    widths = np.hstack([line_widths(gas.source.lines, gas.likely_box(), window) for gas in gases])
    narrow = np.median(widths[widths <= 3 * widths.min()])
    width = max(np.hypot(narrow, blur), np.median(np.diff(points)) / 2)
    travel = np.ptp(stretches) * abs(points - pivot).max()
    if high - low + travel < _REACHED * width:
        return None
    near = [(gas.source.lines.between(*window), gas.likely_box()) for gas in gases]
    found = [pattern for lines, box in near if len(lines) for pattern in patterns(lines, box)]
    count = min(2 * int(travel / width / 3) + 1, _MOST_STRETCHES)
    tried = stretches[0] + np.ptp(stretches) * (np.arange(count) + 0.5) / count
    stretched = [(at + s * (at - pivot), size) for s in tried for at, size in found]
    return Alignment(wavenumber, stretched, width, (low, high), tried) if found else None


class Alignment:
    """Correlates spectra with patterns of lines, both filtered down to features of one width."""

    def __init__(
        self,
        wavenumber: Array,
        patterns: Sequence[tuple[Array, Array]],
        width: float,
        shifts: tuple[float, float],
        stretches: Array,
    ) -> None:
        """Each pattern holds the lines' positions and sizes: for each stretch, at some states."""
        self.stretches = stretches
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
        return np.fft.irfft(data.conj() * pattern)[..., len(self.shifts) - 1 :: -1]

    def _even(self, spectrum: Array) -> Array:
        # Averaging over each cell, rather than sampling it, keeps the noise down on a fine axis.
        area = np.r_[0, np.cumsum(np.diff(self.axis) * (spectrum[1:] + spectrum[:-1]))]
        even = np.diff(np.interp(self.borders, self.axis, area))[self.seen]
        return np.interp(self.grid, self.grid[self.seen], even, period=np.ptp(self.borders))

    def __call__(self, spectra: Array) -> tuple[Array, Array]:
        """The likeliest shift and stretch of each of some spectra whose lines point upwards."""
        spectra = spectra[:, self.order] - np.median(spectra, axis=1, keepdims=True)
        even = np.array([self._even(spectrum) for spectrum in spectra])
        data = np.fft.rfft(np.fft.irfft(np.fft.rfft(even) * self.filter) * self.seen)
        scores = np.stack(
            [self._correlate(data, pattern) / norm for pattern, norm in self.patterns], 1
        )
        scores = scores.reshape(len(data), len(self.stretches), -1, len(self.shifts)).max(axis=2)
        # A lone line shows no stretch, so the middle of those bounds too wins a near tie.
        scores /= 1 + 0.02 * abs(np.linspace(-1, 1, len(self.stretches)))[:, None]
        stretch, shift = np.divmod(scores.reshape(len(data), -1).argmax(axis=1), len(self.shifts))
        return self.shifts[shift], self.stretches[stretch]
