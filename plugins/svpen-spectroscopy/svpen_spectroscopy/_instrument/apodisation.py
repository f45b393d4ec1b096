"""The line shapes of a Fourier-transform spectrometer: cosine transforms of its apodisations."""

from collections.abc import Callable
from functools import cache
from typing import Literal

import numpy as np

from svpen_core import Array

from .._interpolation import local_cubic

Apodisation = Literal[
    "boxcar",
    "triangular",
    "hann",
    "happ-genzel",
    "blackman-harris-3",
    "blackman-harris-4",
    "norton-beer-weak",
    "norton-beer-medium",
    "norton-beer-strong",
]
RESOLUTION = 0.9
"""The nominal resolution times the largest optical path difference, as Bruker defines it."""

# With u the path difference over its largest: multiples of cos(n pi u), and of (1 - u^2)^n.
_COSINES = {
    "boxcar": (1.0,),
    "hann": (0.5, 0.5),
    "happ-genzel": (0.54, 0.46),
    "blackman-harris-3": (0.42323, 0.49755, 0.07922),
    "blackman-harris-4": (0.35875, 0.48829, 0.14128, 0.01168),
}
_POWERS = {
    "norton-beer-weak": (0.384093, -0.087577, 0.703484),
    "norton-beer-medium": (0.152442, -0.136176, 0.983734),
    "norton-beer-strong": (0.045335, 0.0, 0.554883, 0.0, 0.399782),
}
_FAINT = 2e-5  # a shape is followed until this share of its area is left, or to its table's end
_SAMPLES, _PADDING = 2**12, 64  # of the apodisation, and of the shape for each of its lobes


def _weights(name: str, u: Array) -> Array:
    if name in _COSINES:
        return sum(c * np.cos(n * np.pi * u) for n, c in enumerate(_COSINES[name]))  # type: ignore[return-value]
    if name in _POWERS:
        return np.asarray(np.polynomial.polynomial.polyval(1 - u**2, _POWERS[name]), dtype=float)
    return 1 - u


@cache
def line_shape(name: str) -> tuple[Callable[[Array], Array], float, float]:
    """The shape and its reach, in full widths at half maximum; and that width times the path."""
    from scipy.fft import dct

    weights = _weights(name, (np.arange(_SAMPLES) + 0.5) / _SAMPLES)
    response = dct(weights, n=_SAMPLES * _PADDING)[: _SAMPLES * _PADDING // 2]
    offsets = np.arange(len(response)) / (2 * _PADDING)
    response *= np.sinc(offsets / _SAMPLES) / response[0]  # each sample stands for a step
    areas = (np.cumsum(response) - response / 2 - 0.5) * weights.mean() / _PADDING
    fall = int(np.argmax(response < 0.5))
    width = 2 * float(np.interp(0.5, response[[fall, fall - 1]], offsets[[fall, fall - 1]]))
    offsets /= width
    reach = float(offsets[abs(1 - 2 * areas / _weights(name, np.zeros(1))) > _FAINT].max())

    def shape(offset: Array) -> Array:
        distance = np.minimum(abs(offset), offsets[-1]).ravel()
        return local_cubic(distance, offsets, response).reshape(offset.shape)

    return shape, reach, width
