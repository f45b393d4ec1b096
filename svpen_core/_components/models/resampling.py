"""A program's output at the points of the data.

Straight lines between coarse points cut every bend on the same side, which biases a fit. A cubic
spline does not, but it rings at a corner or a jump. So the curve is cut there, and each smooth
piece gets a spline of its own.
"""

from itertools import pairwise

import numpy as np

from svpen_core import Array, Indices

# At a corner the slope changes this many times more than it does two and three points away.
CORNER_RATIO = 10
# An adaptive solver changes its step this abruptly only at an event.
STEP_RATIO = 5


def resample(x: Array, y: Array, points: Array, cubic: bool) -> Array:
    """The curve through (x, y) at `points`. At a repeated x it jumps to the later value."""
    order = np.argsort(x, kind="stable")
    x, y, points = x[order], y[order], np.clip(points, x.min(), x.max())
    if not cubic or len(x) < 3 or np.isin(points, x).all():
        return np.interp(points, x, y)
    from scipy.interpolate import CubicSpline

    if x[0] > 0 and _unevenness(np.log(x)) < _unevenness(x) / 10:  # as in a frequency sweep
        x, points = np.log(x), np.log(points)
    values = np.interp(points, x, y)
    for first, last in pairwise([0, *_corners(x, y), len(x) - 1]):
        inside = (x[first] < points) & (points < x[last])
        piece = slice(first, last + 1)
        if last - first > 1 and inside.any() and np.isfinite(y[piece]).all():
            values[inside] = CubicSpline(x[piece], y[piece])(points[inside])
    return values


def _unevenness(x: Array) -> float:
    return float(np.std(np.diff(x)) / np.ptp(x))


def _corners(x: Array, y: Array) -> Indices:
    """The inner points at which a smooth piece ends."""
    steps = np.diff(x)
    slopes = np.diff(y) / np.where(steps > 0, steps, np.inf)
    bends = np.abs(np.diff(slopes))
    padded = np.pad(bends, 3)
    nearby = np.max([padded[shift : shift + len(bends)] for shift in (0, 1, 5, 6)], axis=0)
    # A curve of a few points has no neighbours to compare with.
    sharp = (bends > CORNER_RATIO * nearby) & (len(bends) > 3)
    abrupt = np.maximum(steps[1:], steps[:-1]) >= STEP_RATIO * np.minimum(steps[1:], steps[:-1])
    return np.flatnonzero(sharp | abrupt) + 1
