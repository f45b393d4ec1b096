"""Nonlinear terms as known sources: they are evaluated on a spline through the readings.

The equation then stays linear in its unknowns, so a rig can fit such terms beside steps, long
records and imperfect sensors.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.interpolate import CubicSpline

from .._equations.terms import Array
from .._spectral.mesh import legendre, quadrature
from .records import Record

SHAPES = 12  # polynomials in x that hold a term
GROWTH = "+u"  # which, unlike the loss `u`, is offered only beside a nonlinear term


class Power(NamedTuple):
    """The term u^of_u * u_x^of_slope."""

    of_u: int
    of_slope: int = 0


KNOWN_SOURCES = {GROWTH: Power(1), "u^2": Power(2), "u^3": Power(3), "u*u_x": Power(1, 1)}


def name_of(term: str) -> str:
    """As the user knows it."""
    return "u" if term == GROWTH else term


def spectrum(record: Record, x: Array, zero: float, term: str) -> Array:
    """The term's Fourier coefficients, by frequency and polynomial. Powers are about `zero`."""
    points, weights = quadrature(2 * SHAPES)
    present, (of_u, of_slope) = record.present, KNOWN_SOURCES[term]
    spline = CubicSpline(x[present], np.eye(present.sum()))
    seen = points.clip(*x[present][[0, -1]])
    u, slope = (record.table.u[:, present] @ spline(seen, order).T for order in (0, 1))
    amplitudes = (u - zero) ** of_u * slope**of_slope * weights @ legendre(points, SHAPES)
    return np.asarray(fft.rfft(amplitudes, axis=0, norm="ortho")[record.bins])
