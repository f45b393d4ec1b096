"""Nonlinear terms of a rig, linearised about the mean profile of the readings.

The linear part acts on the rig's own field, as a feedback. The rest is a known source, evaluated on
a spline through the readings or on an earlier fit. The equation then stays linear in its drives, so
a rig can fit such terms beside steps, long records and imperfect sensors.

The whole term cannot be a known source. Its linear part would repeat the readings and their noise,
and so seem to explain them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.interpolate import CubicSpline

from .._equations.terms import Array, Derivative, Term, U, parse_terms
from .._spectral.elements import Modes
from .._spectral.mesh import legendre, quadrature
from .records import Record

SHAPES = 12  # polynomials in x that hold a term, and the field that it acts on
POINTS, _WEIGHTS = quadrature(2 * SHAPES)
PROJECT = (legendre(POINTS, SHAPES) * _WEIGHTS[:, None]).T  # from values at POINTS to SHAPES
# The mean of each polynomial over the first and the last tenth.
_NEAR_ENDS = [_WEIGHTS @ legendre(near, SHAPES) for near in (POINTS / 10, 1 - POINTS / 10)]
_POINTS_BEYOND = 6  # between a sensor and its end
GROWTH = "+u"  # which, unlike the loss `u`, is offered only beside a nonlinear term
# A diffusivity varies with u through the conductivity, or through the heat capacity.
VARYING = CONDUCTIVITY, CAPACITY = "(u*u_x)_x", "u*u_xx"
# Each is the sum of these terms.
NONLINEAR = {
    GROWTH: parse_terms("u"),
    "u^2": parse_terms("u^2"),
    "u^3": parse_terms("u^3"),
    "u*u_x": parse_terms("u*u_x"),
    CONDUCTIVITY: parse_terms("u*u_xx,u_x^2"),
    CAPACITY: parse_terms("u*u_xx"),
}
# What a shift of u's zero turns each into, besides itself.
_LOWER = {"u^3": "u^2", "u^2": "u", "u*u_x": "u_x", GROWTH: "1"}


class Linearised(NamedTuple):
    slope: Array  # from the field's polynomials to the term's
    rest: Array  # the Fourier coefficients of what that leaves, by frequency and polynomial


def name_of(part: str) -> str:
    """As the user knows it."""
    return " + ".join(map(str, NONLINEAR[part])) if part in NONLINEAR else part


def offered_by(terms: set[Term]) -> set[str]:
    """The parts that these candidate terms can make."""
    return {part for part, own in NONLINEAR.items() if terms.issuperset(own)}


def with_lower_powers(parts: frozenset[str]) -> frozenset[str]:
    """The least set that holds these, whatever zero u is measured from."""
    for part, lower in _LOWER.items():
        if part in parts and not (lower == "u" and GROWTH in parts):
            parts |= {lower}
    return parts


def origin_of(part: str, zero: float | None) -> float:
    """The scaled u about which a part's powers are taken: the true zero, if any, or the mean.

    A varying diffusivity takes the mean, so that its constant part is one that the readings show.
    """
    return 0.0 if zero is None or part in VARYING else zero


def loads_of_shapes(modes: Modes, first: float, last: float) -> Array:
    """By mode and polynomial: the load of a term that is held between these outer sensors.

    Beyond each, it goes on at its mean near that sensor. Its value at the very end would do harm:
    there, a second derivative magnifies every error.
    """
    (left, right), (points, weights) = modes.edges[[0, -1]], quadrature(_POINTS_BEYOND)
    loads = modes.point_loads(first + (last - first) * POINTS) @ PROJECT.T * (last - first)
    for start, end, mean in zip((left, last), (first, right), _NEAR_ENDS, strict=True):
        beyond = modes.point_loads(start + (end - start) * points) @ weights * (end - start)
        loads += np.outer(beyond, mean)
    return np.asarray(loads)


def order_of(part: str) -> int:
    """How many derivatives in x it has."""
    return sum(dx for dx, _ in NONLINEAR[part][0].factors)


def _seen(record: Record, x: Array) -> Array:
    """POINTS, but for those beyond the outermost sensors that this record has."""
    return POINTS.clip(*x[record.present][[0, -1]])


def _field(record: Record, x: Array) -> Array:
    """By time and polynomial: the latest fit's, or else a spline through the readings."""
    if record.fitted is not None:
        return record.fitted
    spline = CubicSpline(x[record.present], np.eye(record.present.sum()))
    return np.asarray(record.table.u[:, record.present] @ (PROJECT @ spline(POINTS)).T)


def with_field(record: Record, x: Array, spectrum: Array) -> Record:
    """With a fit's field, by frequency and polynomial, at the frequencies that it has fitted."""
    whole = fft.rfft(_field(record, x), axis=0, norm="ortho")
    whole[record.bins] = spectrum
    return replace(record, fitted=fft.irfft(whole, record.rows, axis=0, norm="ortho"))


def linearised(record: Record, x: Array, zero: float | None, part: str) -> Linearised:
    seen, amplitudes = _seen(record, x), _field(record, x)
    bases = [legendre(seen, SHAPES, order) for order in range(3)]
    fields = [amplitudes @ basis.T for basis in bases]

    def derivative(factor: Derivative) -> Array:
        return np.asarray(fields[factor[0]] - origin_of(part, zero) * (factor == U))

    rest = np.sum([term.value(derivative) for term in NONLINEAR[part]], axis=0)
    slope = np.zeros((len(POINTS), SHAPES))
    for (order, _), others in (pair for term in NONLINEAR[part] for pair in term.partials()):
        mean = np.mean(others.value(derivative) * np.ones(rest.shape), axis=0)
        rest = rest - mean * (fields[order] - fields[order].mean(axis=0))
        slope += mean[:, None] * bases[order]
    spectrum = fft.rfft(rest @ PROJECT.T, axis=0, norm="ortho")[record.bins]
    return Linearised(PROJECT @ slope, spectrum)


def closed_loop(feedback: Array, *responses: Array) -> list[Array]:
    """Responses by frequency and row, once the field has acted on itself.

    The last SHAPES rows are the field's polynomials, and are left out. `feedback` is what each of
    those adds to each row. It leaves the mean alone, which the known source holds.
    """
    gain = feedback[:, :-SHAPES] @ np.linalg.inv(np.eye(SHAPES) - feedback[:, -SHAPES:])
    gain[0] = 0
    return [part[:, :-SHAPES] + gain @ part[:, -SHAPES:] for part in responses]
