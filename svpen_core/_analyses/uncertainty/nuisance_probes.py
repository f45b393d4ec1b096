"""The change of the output for one deviation of each nuisance parameter, at each best state.

It takes one call for each. In a large batch a sample of the states is probed first, and a
polynomial through their changes serves the others as far as it predicts those that it is not given.
"""

from itertools import combinations_with_replacement
from math import comb

import numpy as np

from ..._base.arrays import Array, Indices, Mask
from ..._spec.solver import Ask, Search, Steps

# One state in so many is in the sample, which must have so many for each term of the polynomial.
SAMPLED_ONE_IN, STATES_PER_TERM = 16, 3
DEGREES = range(2, 9)
# A predicted change may miss by this many deviations of the noise, over all points together.
MAX_MISS = 0.05
# It gives a direction that no state of the sample spans a great leverage.
RIDGE = 1e-10


def probes(search: Search, rows: Indices) -> Steps[Array]:
    """Shape (rows, parameters, outputs); NaN where the simulator fails."""
    size, width = search.space.size, search.outputs.shape[1]
    changes = np.full((len(rows), len(search.space.nuisance), width), np.nan)
    affordable = len(rows) / SAMPLED_ONE_IN / STATES_PER_TERM
    degrees = [degree for degree in DEGREES if comb(size + degree, size) <= affordable]
    # Only a smooth model can be interpolated, and only observed outputs have a noise to judge by.
    if degrees and search.problem.model.differentiable and search.objective.n_observed == width:
        sample = np.arange(0, len(rows), SAMPLED_ONE_IN)
        yield from _measure(search, rows, changes, sample)
        if np.isfinite(measured := changes[sample]).all():
            terms = _monomials(search.points[rows], degrees[-1])
            weights, trusted = _regression(search, rows[sample], measured, terms[sample], terms)
            changes[trusted] = np.tensordot(weights[trusted], measured, 1)
            changes[sample] = measured
    yield from _measure(search, rows, changes, np.arange(len(rows)))
    return changes


def _measure(search: Search, rows: Indices, changes: Array, places: Indices) -> Steps[None]:
    """Fill in what these places of `changes` lack."""
    for index, (name, (probe, sd)) in enumerate(search.space.nuisance.items()):
        value = search.space.fixed[name]
        for tried in (probe, 2 * value - probe):  # the other side, where the first fails
            if len(open_ := rows[lacking := places[np.isnan(changes[places, index, 0])]]):
                tell = yield Ask(search.points[open_], open_, scored=False, fixed={name: tried})
                change = tell.outputs - search.outputs[open_]
                changes[lacking, index] = change * sd / (tried - value)


def _monomials(points: Array, degree: int) -> Array:
    """Shape (points, terms)."""
    centred = points - points.mean(axis=0)
    factors = np.insert(centred / (np.abs(centred).max(axis=0) + 1e-300), 0, 1, axis=1)
    choices = combinations_with_replacement(range(factors.shape[1]), degree)
    return factors[:, list(choices)].prod(axis=2)


def _regression(
    search: Search, rows: Indices, changes: Array, known: Array, wanted: Array
) -> tuple[Array, Mask]:
    """The weights of the sample's `changes` at the `wanted` terms, and where they can be trusted.

    That is up to the leverage at which a state of the sample is first missed when it is left out.
    """
    objective = search.objective
    inverse = np.linalg.inv(known.T @ known + RIDGE * np.eye(known.shape[1]))
    hat = known @ inverse @ known.T
    spare = np.maximum(1 - hat.diagonal(), RIDGE)
    misses = objective.weighted_jacobian(changes - np.tensordot(hat, changes, 1), rows)
    residuals = objective.weighted(search.outputs[rows], rows)
    noise = np.sqrt(objective.variance(np.vecdot(residuals, residuals)))
    missed = ~(np.linalg.norm(misses, axis=2).max(axis=1) < MAX_MISS * noise * spare)
    leverages = hat.diagonal() / spare
    safe = leverages[leverages < leverages[missed].min(initial=np.inf)]
    limit = safe.max() if 2 * len(safe) > len(rows) else -np.inf
    return wanted @ inverse @ known.T, np.vecdot(wanted @ inverse, wanted) <= limit
