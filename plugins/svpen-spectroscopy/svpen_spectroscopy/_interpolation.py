"""Polynomial interpolation, shared by the partition sums and the line-by-line sum."""

import numpy as np

from svpen_core import Array


def chebyshev_nodes(count: int) -> Array:
    """Ascending nodes in (-1, 1)."""
    return -np.cos(np.pi * (np.arange(count) + 0.5) / count)


def chebyshev_weights(count: int, positions: Array) -> Array:
    """The weights (..., count) that carry values at the nodes to `positions` in [-1, 1]."""
    vander = np.polynomial.chebyshev.chebvander
    return vander(positions, count - 1) @ np.linalg.inv(vander(chebyshev_nodes(count), count - 1))


def local_cubic(x: Array, known_x: Array, known_y: Array) -> Array:
    """The cubic through the four nearest of the ascending `known_x`, at each `x`."""
    near = np.clip(np.searchsorted(known_x, x) - 2, 0, len(known_x) - 4)[:, None] + np.arange(4)
    offsets, values = (known_x[near] - x[:, None]).T, known_y[near].T
    for gap in (1, 2, 3):  # Neville's scheme
        low, high = offsets[:-gap], offsets[gap:]
        values = (high * values[:-1] - low * values[1:]) / (high - low)
    return values[0]


def spline_weights(position: Array) -> tuple[np.ndarray, Array, Array]:
    """The span that holds each position, and its four cubic B-splines' values and slopes there."""
    span = np.floor(position)
    t = position - span
    s = 1 - t
    values = [s**3, 4 + t * t * (3 * t - 6), 4 + s * s * (3 * s - 6), t**3]
    slopes = [-s * s, t * (3 * t - 4), s * (4 - 3 * s), t * t]
    return span.astype(np.intp), np.array(values) / 6, np.array(slopes) / 2
