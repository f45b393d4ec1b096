"""Descents on the simulator itself, to the nearest minimum of a least-squares error."""

import math

import numpy as np

from svpen_core import (
    Array,
    Ask,
    FiniteDifferences,
    Indices,
    Jacobian,
    Steps,
    residual_jacobian,
    trust_regions,
)

MAX_ITERATIONS = 2000
# The first trust-region radius: half the range if any unknown has one, and else its whole size.
BOUNDED_RADIUS, UNBOUNDED_RADIUS = 0.5, 1.0


def descend(
    differences: FiniteDifferences, rows: Indices, starts: Array
) -> Steps[tuple[Array, dict[int, Jacobian]]]:
    """Take each start to its nearest minimum by trust-region Gauss-Newton steps.

    Parameters
    ----------
    differences
        Holds the search, and measures Jacobians for a model that declares none.
    rows
        The observation of each start.
    starts
        Scaled points.

    Returns
    -------
    tuple
        Where each descent ended, and by observation the Jacobians of those that ended at its best
        state.
    """
    search = differences.search
    objective, exact = search.objective, search.problem.model.differentiable
    tell = yield Ask(starts, rows, jacobian=exact)
    radius = BOUNDED_RADIUS if search.space.bounded.any() else UNBOUNDED_RADIUS
    regions = trust_regions(search.space, tell.points, radius)
    jacobians = np.empty((*starts.shape, tell.outputs.shape[1]))
    better = tell.errors < np.inf
    going = moved = better.nonzero()[0]
    if not len(going):
        return regions.points, {}
    residuals = objective.residuals(tell.points, tell.outputs, rows)

    for _ in range(MAX_ITERATIONS):
        if len(moved):
            here, outputs, owners = tell.points[better], tell.outputs[better], rows[moved]
            if tell.jacobian is None:
                found = yield from differences.jacobian(owners, here, outputs)
            else:
                found = tell.jacobian[better]
            jacobians[moved] = found
            jacobian = residual_jacobian(objective, here, outputs, found, owners)
            # Where the simulator fails on both sides, that parameter sits this step out.
            if math.isnan(np.vdot(jacobian, jacobian)):
                jacobian = np.nan_to_num(jacobian)
            regions.linearise(moved, residuals[better], jacobian)
        going = going[search.active[rows[going]] & ~regions.converged[going]]
        going, trials = regions.propose(going, objective.tolerance(regions.squares[going]))
        if not len(going):
            break
        tell = yield Ask(trials, rows[going], jacobian=exact)
        residuals = objective.residuals(tell.points, tell.outputs, rows[going])
        better = regions.judge(going, tell.points, residuals)
        moved = going[better]

    best = (regions.points == search.points[rows]).all(axis=1).nonzero()[0].tolist()
    found_at_best = {int(rows[i]): Jacobian(regions.points[i], jacobians[i]) for i in best}
    return regions.points, found_at_best
