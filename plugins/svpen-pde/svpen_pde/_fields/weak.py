"""The integrals of candidate terms against windowed Fourier test functions, with their noise.

Every candidate is a derivative of a monomial, so all derivatives move onto the test functions.
A complex field and its conjugate count as two variables.
"""

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from .._data.samples import NOISE_FLOOR
from .._equations.terms import Array
from .._regression.weak_form import Axis
from .grids import Fields

Powers = tuple[int, ...]  # of each variable
_MAX_WAVES = {2: 96, 3: 24}  # along each axis, by the number of axes
_MIN_POWER = (
    6.0  # a test function is used if the fields' power there is this many times the noise's
)
_MAX_TESTS = 4000
_GAIN_POINTS = 30_000  # on which the slopes of the monomials are averaged


class Piece(NamedTuple):
    powers: Powers
    orders: tuple[int, ...]  # of the derivative along t, x and y


class Tests:
    """The axes are scaled to [0, 1], and each field less its zero to an RMS of 1."""

    def __init__(self, fields: Fields, zeros: Sequence[float]) -> None:
        arrays = [array - zero for array, zero in zip(fields.values.values(), zeros, strict=True)]
        self.zeros = zeros
        self.complex, shape = np.iscomplexobj(arrays[0]), arrays[0].shape
        self.sizes = [float(np.sqrt(np.mean(abs(array) ** 2))) for array in arrays]
        self.variables = [array / size for array, size in zip(arrays, self.sizes, strict=True)]
        self.noise = [_noise(array) for array in self.variables]
        covariance = np.diag(np.square(self.noise))
        if self.complex:  # circular noise: E[e e] is 0, and E[e conj(e)] is its variance
            self.variables.append(self.variables[0].conj())
            self.sizes, self.noise = self.sizes * 2, self.noise * 2
            covariance = covariance * (1 - np.eye(2))
        self._covariance, self._floor = covariance, np.maximum(self.noise, NOISE_FLOOR)

        self.axes = [Axis(n, 8, 3) if not at else Axis(n, 12, 4) for at, n in enumerate(shape)]
        for at, axis in enumerate(self.axes):
            highest = min(int(0.3 * axis.size), _MAX_WAVES[len(shape)])
            axis.choose(np.arange(0 if not at and not self.complex else -highest, highest + 1))
        self._spectra, self._tested, self._slopes = map(
            cache, (self._spectrum, self._test, self._slope)
        )
        plain = [self._transform(v, (0,) * len(shape)) for v in self.variables[: len(arrays)]]
        power = np.mean([abs(p / n) ** 2 for p, n in zip(plain, self._floor, strict=False)], axis=0)
        # The neighbours' power counts, so that a test is not chosen for its own noise.
        power = ndimage.uniform_filter(power, 3, mode="nearest")
        strongest = np.argsort(-power, axis=None)[:_MAX_TESTS]
        self.chosen = np.unravel_index(
            strongest[power.ravel()[strongest] > _MIN_POWER], power.shape
        )
        self.power = power[self.chosen]
        self.overlap = float(np.prod([axis.overlap for axis in self.axes]))

        rng, size = np.random.default_rng(0), min(_GAIN_POINTS, arrays[0].size)
        points = [rng.choice(a.size, size, p=a.window**2 / np.sum(a.window**2)) for a in self.axes]
        self._sampled = np.array([variable[*points] for variable in self.variables])

    def _transform(self, values: Array, orders: tuple[int, ...]) -> Array:
        for axis, order in zip(self.axes, orders, strict=True):
            values = np.tensordot(values, axis.tests[order], (0, 1))
        return values

    def _spectrum(self, piece: Piece) -> Array:
        values = np.ones(self.variables[0].shape)
        for variable, power in zip(self.variables, piece.powers, strict=True):
            for _ in range(power):
                values = values * variable
        return np.asarray(self._transform(values, piece.orders)[self.chosen])

    def _test(self, piece: Piece) -> Array:
        """Of Wick's polynomial, which is the monomial less the bias that noise gives it."""
        total, terms = self._spectra(piece), {piece.powers: 1.0}
        for depth in range(1, sum(piece.powers) // 2 + 1):
            lower: dict[Powers, float] = {}
            for (powers, size), (a, b) in product(terms.items(), np.argwhere(self._covariance)):
                factor = powers[a] * (powers[b] - int(a == b)) * self._covariance[a, b]
                if factor:
                    less = _lowered(_lowered(powers, a), b)
                    lower[less] = lower.get(less, 0) - size * factor / (2 * depth)
            terms = lower
            total = total + sum(v * self._spectra(Piece(k, piece.orders)) for k, v in terms.items())
        return np.asarray(total)

    def _slope(self, powers: Powers) -> Array:
        """What a unit of noise in each variable does to a monomial, at the sampled points."""
        slopes = np.zeros(self._sampled.shape, self._sampled.dtype)
        for at in np.flatnonzero(powers).tolist():
            rest = self._sampled ** np.array(_lowered(powers, at))[:, None]
            slopes[at] = powers[at] * self._floor[at] * rest.prod(axis=0)
        return slopes.ravel() / np.sqrt(slopes.shape[1])

    def columns(self, pieces: list[Piece]) -> Array:
        return np.column_stack([self._tested(piece) for piece in pieces])

    def covariance(self, pieces: list[Piece]) -> Array:
        """For each test, E[conj(error of one piece) * error of another]."""
        slopes = np.array([self._slopes(piece.powers) for piece in pieces])
        covariance = (slopes.conj() @ slopes.T)[..., None]
        orders = np.array([piece.orders for piece in pieces]).T
        for axis, own, waves in zip(self.axes, orders, self.chosen, strict=True):
            covariance = covariance * axis.products.conj()[np.ix_(own, own)][..., waves]
        return np.moveaxis(covariance, -1, 0)


def _lowered(powers: Powers, at: int) -> Powers:
    return (*powers[:at], powers[at] - 1, *powers[at + 1 :])


def _noise(values: Array) -> float:
    """From fourth differences along every axis, which multiply a white variance by 70 each."""
    for axis in range(values.ndim):
        values = np.diff(values, 4, axis=axis)
    return float(np.sqrt(np.mean(abs(values) ** 2) / 70**values.ndim))
