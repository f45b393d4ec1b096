"""A linear equation's solution between sensors, one frequency at a time, for logs of any length.

At each frequency the solutions are sums of exp(k x), with k the roots of the equation's
symbol. The sensors set their amplitudes.
"""

from typing import Literal

import numpy as np
from scipy import fft, ndimage

from .._data.samples import Grid
from .._equations.structure import Structure
from .._equations.terms import ONE, Array, Term, U, space_order

Drive = Literal["outer", "nearest", "all"]  # which sensors set the amplitudes


class Harmonics:
    """The spectra of evenly timed readings, and the wavenumbers that an equation gives them."""

    def __init__(self, table: Grid, structure: Structure, values: Array) -> None:
        terms = dict(zip(structure.terms, values, strict=True))
        self.x, self.rows = table.x, len(table.t)
        loss = terms.get(Term((U,)), 0.0)
        self.rest = -terms.get(ONE, 0.0) / loss if loss else 0.0

        # The transform makes the record repeat: lead from its end to its start, and wait there.
        size = fft.next_fast_len(3 * self.rows // 2, real=True)
        back = np.clip(np.linspace(0, 2.5, size - self.rows), 0, 1)[:, None]
        bridge = table.u[-1] + (table.u[0] - table.u[-1]) * np.sin(np.pi / 2 * back) ** 2
        self.size, self.spectra = size, fft.rfft(np.vstack([table.u, bridge]) - self.rest, axis=0)

        rates = 2j * np.pi * fft.rfftfreq(size, table.t[1] - table.t[0])
        rates[0] = 1e-3 * abs(rates[1])  # at exactly zero, roots would coincide
        self.order, length = space_order(structure.terms), np.ptp(table.x)
        symbol = np.zeros((len(rates), self.order + 1), complex)
        symbol[:, 0] = -(rates**structure.order)
        for term, value in terms.items():
            for dx, dt in term.factors:
                symbol[:, dx] += value * rates**dt / length**dx
        companion = np.zeros((len(rates), self.order, self.order), complex)
        companion[:, 1:, :-1] = np.eye(self.order - 1)
        companion[:, :, -1] = -symbol[:, :-1] / symbol[:, -1:]
        self.roots = np.linalg.eigvals(companion)[:, None, :] / length

    def _waves(self, x: Array, sensors: Array) -> Array:
        """Each solution at x, scaled to 1 at the sensor where it is largest."""
        anchor = np.where(self.roots.real > 0, sensors[-1], sensors[0])
        exponent = self.roots * (x[:, None] - anchor)
        return np.asarray(np.exp(np.minimum(exponent.real, 1.5) + 1j * exponent.imag))

    def _driven(self, columns: Array, x: Array) -> Array:
        sensors, spectra = self.x[columns], self.spectra[:, columns, None]
        waves = self._waves(sensors, sensors)
        gram, moment = waves.conj().mT @ waves, waves.conj().mT @ spectra
        unit = np.eye(self.order)
        ridge = np.full((len(waves), 1, 1), 1e-6)
        ridge[:3] = 1e-13  # at the lowest frequencies the solutions are nearly alike
        amplitudes = np.linalg.solve(gram + ridge * unit, moment)
        if len(columns) > self.order:
            # A Wiener filter: the ridge is the ratio of residual to signal power at each frequency.
            residual = np.sum(abs(spectra - waves @ amplitudes) ** 2, axis=1)
            residual = ndimage.convolve1d(residual, np.ones(9), 0) / (len(columns) - self.order)
            power = ndimage.convolve1d(np.mean(abs(spectra) ** 2, axis=1), np.ones(9), 0)
            noisy = residual / np.maximum(power - residual, 1e-3 * residual + 1e-300)
            ridge[3:, 0] += np.where(noisy > 0.02, noisy, 0)[3:]
            amplitudes = np.linalg.solve(gram + ridge * unit, moment)
        return np.asarray((self._waves(x, sensors) @ amplitudes)[..., 0])

    def run(self, drive: Drive, columns: Array, x: Array) -> Array:
        """The solution at x, one row for each time, driven by some of the given sensors."""
        half = (self.order + 1) // 2
        if drive == "nearest":
            gaps = np.clip(np.searchsorted(self.x[columns], x) - half, 0, len(columns) - 2 * half)
            spectra = np.empty((len(self.spectra), len(x)), complex)
            for first in np.unique(np.maximum(gaps, 0)):
                inside = np.maximum(gaps, 0) == first
                spectra[:, inside] = self._driven(columns[first : first + 2 * half], x[inside])
        else:
            outer = np.union1d(columns[:half], columns[-half:])
            spectra = self._driven(outer if drive == "outer" else columns, x)
        return np.asarray(fft.irfft(spectra, self.size, axis=0)[: self.rows] + self.rest)
