"""Points for new starts, which trust neither the size of a start nor the width of the bounds."""

import numpy as np

from svpen_core import Array, Ask, Search, Steps

# Between bounds, this share of values is spread over magnitudes: down to this share of the largest,
# or to this value if that is less.
BY_MAGNITUDE, LEAST_SHARE, LEAST_VALUE = 0.3, 1e-3, 1e-2
# Without bounds, the logarithm of a value over the start's or the best's is logistic, with a
# scale between these.
SPREADS = (0.3, 1.5)
# This share of such values changes sign.
FLIPPED = 0.15
# Of an unknown whose bounds stand for no limit, this share of values is spread between them.
BETWEEN_LIMITS = 0.2
# Many unknowns are places on the data's axis, lengths along it or rates. These are the odds of each
# such range against all of the above, and those of one that holds a given start.
ODDS, ODDS_WITH_START = 0.3, 1.5
# This share of the points keeps each value of the best point with an even chance.
CROSSED = 1 / 3
# The powers of ten by which an unknown on a plateau is multiplied and divided.
DECADES = np.array([1, 2, 4, 8, 16, 32])
MAX_SCANNED = 4


def scatter(search: Search, best: Array, count: int, crossed: float = CROSSED) -> Array:
    """A Latin hypercube of scaled points, of which the share `crossed` keep values of `best`."""
    space, rng, shape = search.space, search.rng, (count, search.space.size)
    ranks = rng.permuted(np.tile(np.arange(count)[:, None], space.size), axis=0)
    unit, chance = (ranks + rng.uniform(size=shape)) / count, rng.uniform(size=shape)
    evenly = space.lower + unit * (space.upper - space.lower)

    low, high = space.values(np.array([space.lower, space.upper]))
    negative = rng.uniform(size=shape) < np.where(space.start == 0, 0.5, FLIPPED)
    largest, nearest = np.maximum(-low, high), np.abs(np.clip(0, low, high))
    least = np.maximum(np.minimum(LEAST_SHARE * largest, LEAST_VALUE), nearest)
    signs = np.where(rng.uniform(low.clip(-1, 0), high.clip(0, 1), shape) < 0, -1, 1)
    magnitudes = space.points(signs * least * (largest / least) ** unit)
    bounded = np.where(space.log | (chance > BY_MAGNITUDE), evenly, magnitudes)

    logarithms = rng.uniform(*SPREADS, (count, 1)) * np.log(unit / (1 - unit))
    centres = np.where(rng.uniform(size=shape) < 0.5, space.start, best)
    around = np.where(centres, centres, 1) * np.exp(logarithms) * np.where(negative, -1, 1)
    around = np.where(space.log, centres + logarithms, around)
    around = np.where(np.isfinite(evenly) & (chance < BETWEEN_LIMITS), evenly, around)

    points = np.where(space.bounded, bounded, around)
    suggested = space.points(_from_axis(search, unit))
    points = np.where(np.isnan(suggested), points, suggested)
    kept = (np.arange(count)[:, None] < crossed * count) & (rng.uniform(size=shape) < 0.5)
    return space.clip(np.where(kept, best, points))


def _from_axis(search: Search, unit: Array) -> Array:
    """For some values a place on the data's axis, a length along it or a rate; and else NaN."""
    space, axis = search.space, search.problem.axis
    if axis is None or len(places := np.unique(axis)) < 3:
        return np.full(unit.shape, np.nan)
    span, spacing = np.ptp(places), np.diff(places).min()
    kinds = np.array([places[[0, -1]], [spacing, span], [1 / span, np.pi / spacing]])
    lower, upper, start = space.values(np.array([space.lower, space.upper, space.start]))
    low, high = np.maximum(kinds[:, :1], lower), np.minimum(kinds[:, 1:], upper)
    values = low[:, None] * (high / low)[:, None] ** unit
    values[0] = low[0] + unit * (high[0] - low[0])
    holds_start = space.started & (low < start) & (start < high)
    odds = (low < high) * np.where(holds_start, ODDS_WITH_START, ODDS)
    draws = search.rng.uniform(0, 1 + odds.sum(axis=0), unit.shape)
    return np.choose(np.sum(draws > odds.cumsum(axis=0)[:, None], axis=0), [*values, np.nan])


def scan(search: Search, row: int, jacobian: Array) -> Steps[list[Array]]:
    """The best point with an idle unknown changed, by as many decades as take it off a plateau."""
    space, objective = search.space, search.objective
    best, residual = search.points[row].copy(), objective.weighted(search.outputs[[row]], row)[0]
    variance = objective.variance(residual @ residual)
    weighted = objective.weighted_jacobian(jacobian[None], row)[0]
    idle = ~(np.vecdot(weighted, weighted) * space.natural_scale(best, 0.0) ** 2 > variance)
    found = []
    for axis in np.diag(idle)[idle][:MAX_SCANNED]:
        for factors in 10.0 ** np.outer([-1, 1], DECADES):
            values = space.values(best) * factors[:, None]
            for point in space.clip(np.where(axis, space.points(values), best)):
                outputs = (yield Ask(point[None], np.array([row]), scored=False)).outputs
                change = objective.weighted(outputs, row)[0] - residual
                if not change @ change <= variance:
                    found.append(point)
                    break
    return found
