"""Intervals from draws."""

from collections.abc import Callable

import numpy as np

from ..._base.arrays import Array
from ..._base.parameters.space import Space
from ..intervals.prediction import LEVEL

TAIL = (1 - LEVEL) / 2
# The draws reach a bound if the last tail lies within this share of the span of the three before
# it. A flat density has a third, and a Gaussian has this when it is cut at 1.6 deviations.
AT_BOUND = 0.5


def central(values: Array) -> Array:
    """Of draws along the first axis: the lower and the upper end."""
    return np.nanquantile(values, [TAIL, 1 - TAIL], axis=0)


def credible(points: Array, best: Array, space: Space) -> Array:
    """The same for scaled points, one-sided at a bound that they reach. It holds the `best`."""
    shares = TAIL * np.array([1, 2, 4])
    low, high = np.quantile(points, [shares, 1 - shares], axis=0)
    at_lower = low[0] - space.lower < AT_BOUND * (low[2] - low[0])
    at_upper = space.upper - high[0] < AT_BOUND * (high[0] - high[2])
    lower = np.where(at_lower, space.lower, np.where(at_upper, low[1], low[0]))
    upper = np.where(at_upper, space.upper, np.where(at_lower, high[1], high[0]))
    return np.array([np.minimum(lower, best), np.maximum(upper, best)])


def spread_over(draws: Array, function: Callable[[Array], Array]) -> Array:
    """The interval of a function of the draws."""
    return central(function(draws))
