"""Wavelength modulation: the second harmonic of the detector's signal over the first.

The laser's wavenumber is  centre + depth cos(t), and its intensity is
1 + i1 cos(t + phase1) + i2 cos(2 t + phase2).  The signal is that of Rieker, Jeffries and Hanson,
Applied Optics 48, 5546 (2009): it holds for any optical depth, and needs no lock-in phase.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from svpen_core import Array, InputError

from .._interpolation import spline_weights
from .axis import MAX_POINTS, add_axis_slopes, at_rest, extremes

LASER = ("intensity_modulation", "intensity_phase", "second_modulation", "second_phase")
_HARMONICS = 5  # of the transmittance, from 0: the laser's second reaches two above the signal's
_POINTS_PER_WIDTH = 5
# A period is sampled at this many phases for each half width of the depth, and this many more.
_PHASES_PER_WIDTH, _LEAST_PHASES, _MOST_PHASES = 4, 8, 512
_STEP = 1e-6


class Modulation:
    """Takes the place of a slit: from the transmittance on its grid to the signal on the axis."""

    def __init__(
        self,
        wavenumber: Array,
        pivot: float,
        ranges: Mapping[str, tuple[float, float]],
        subtracted: bool,
    ) -> None:
        if not np.isfinite([*ranges["modulation_depth"], *ranges["shift"]]).all():
            raise InputError("modulation_depth and shift each need bounds or a fixed value.")
        if ranges["intensity_modulation"][0] <= 0:
            raise InputError("intensity_modulation must stay above zero, or there is no 1f signal.")
        self.wavenumber, self.pivot, self.subtracted = wavenumber, pivot, subtracted
        self.depths, seen = ranges["modulation_depth"], extremes(wavenumber, pivot, ranges)
        self.ends = seen.min() - self.depths[1], seen.max() + self.depths[1]

    def window(self) -> tuple[float, float]:
        return self.ends

    def half_width(self) -> float:
        return float(np.mean(self.depths)) / 2

    def grid(self, narrowest: float) -> Array:
        self.step = narrowest / _POINTS_PER_WIDTH
        self.origin = self.ends[0] - 8 * self.step
        if (count := int((self.ends[1] - self.origin) / self.step) + 9) > MAX_POINTS:
            raise InputError(f"These lines would take {count:,} points. Fit a narrower window.")
        phases = min(
            int(_PHASES_PER_WIDTH * self.depths[1] / narrowest) + _LEAST_PHASES, _MOST_PHASES
        )
        angles = np.pi * (np.arange(phases) + 0.5) / phases
        self.cosines = np.cos(np.outer(angles, np.arange(_HARMONICS)))
        return self.origin + self.step * np.arange(count)

    def __call__(self, fine: Array, state: Mapping[str, Array], names: Sequence[str]) -> Array:
        from scipy.ndimage import spline_filter1d

        count = fine.shape[1]
        flat = spline_filter1d(fine).reshape(len(fine), -1)
        stretch = state.get("stretch", np.zeros(count))
        centre = at_rest(self.wavenumber, self.pivot, state["shift"], stretch)
        harmonics = np.zeros((_HARMONICS, len(fine), *centre.shape))
        first = fine.shape[2] * np.arange(count)[:, None] + np.arange(-1, 3)[:, None, None]
        for cosines in self.cosines:
            seen = centre + state["modulation_depth"][:, None] * cosines[1]
            span, weights, slopes = spline_weights((seen - self.origin) / self.step)
            knots = flat.take(span.clip(1, fine.shape[2] - 3) + first, 1)
            light, along = (knots * weights).sum(1), (knots[0] * slopes).sum(0) / self.step
            add_axis_slopes(light, along, centre, self.pivot, state, names)
            if "modulation_depth" in names:
                light[1 + names.index("modulation_depth")] = along * cosines[1]
            harmonics += np.multiply.outer(cosines / len(self.cosines), light)
        laser = np.array([state[name] for name in LASER])[..., None]
        found = np.empty(harmonics.shape[1:])
        found[0] = self._signal(value := harmonics[:, 0], laser)
        for row, name in enumerate(names, 1):
            change, own = harmonics[:, row], np.equal(LASER, name)[:, None, None]
            step = _STEP / (abs(change).max(axis=(0, 2))[:, None] + own.any() + 1e-30)
            below, above = (
                self._signal(value + s * change, laser + s * own) for s in (-step, step)
            )
            found[row] = (above - below) / (2 * step)
        return found

    def _signal(self, harmonics: Array, laser: Array) -> Array:
        """`harmonics` are the means of the transmittance times cos(n t)."""
        first, second = laser[::2] / 2 * np.exp(1j * np.radians(laser[1::2]))
        h0, h1, h2, h3, h4 = harmonics
        at_1f = h1 + first * h0 + first.conj() * h2 + second * h1 + second.conj() * h3
        at_2f = h2 + first * h1 + first.conj() * h3 + second * h0 + second.conj() * h4
        without_gas = second / abs(first) if self.subtracted else 0.0
        return abs(at_2f / (abs(at_1f) + 1e-300) - without_gas)
