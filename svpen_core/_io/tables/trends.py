"""The shapes by which an axis or a row number differs from measured values."""

import numpy as np

from ..._base.arrays import Array

# An even axis may vary by this share of its step, and rounding may move a point by that share.
STEP_TOLERANCE, POINT_TOLERANCE = 0.02, 0.05
# The share of an ordered axis's steps that may go the other way.
BACKWARD_STEPS = 0.1


def is_monotonic(values: Array) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def is_even(values: Array) -> bool:
    steps = np.diff(values)
    return is_monotonic(values) and bool(np.allclose(steps, steps[:1], rtol=STEP_TOLERANCE, atol=0))


def is_ordered(values: Array) -> bool:
    """Nearly always rising or falling, as an axis does even when a scan is repeated."""
    steps = np.diff(values[~np.isnan(values)])
    backward = min((steps > 0).sum(), (steps < 0).sum())
    return bool(backward <= BACKWARD_STEPS * len(steps) and steps.any())


def is_counter(values: Array) -> bool:
    return bool(values[0] in (0, 1) and (np.diff(values) == 1).all())


def is_tidier(values: Array, others: Array) -> bool:
    """Whether `values` are monotonic or evenly spaced, and none of the rows of `others` is."""
    return any(test(values) and not any(map(test, others)) for test in (is_monotonic, is_even))


def repeats(values: Array, points: Array) -> bool:
    """Whether `values` are these points, as far as rounding in a file allows."""
    if len(values) != len(points) or len(points) < 2:
        return False
    return bool(np.abs(values - points).max() <= POINT_TOLERANCE * np.abs(np.diff(points)).mean())
