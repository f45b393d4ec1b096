"""Descents on the simulator itself, to the nearest minimum of a least-squares error."""

import math
from typing import NamedTuple

import numpy as np

from .._base.arrays import Array, Indices
from .._numerics.trust_region import TrustRegions
from .._spec.solver import Ask, Jacobian, Steps
from .._spec.space import Space
from .jacobian import FiniteDifferences, residual_jacobian

MAX_ITERATIONS = 2000
# Steps of an unbounded parameter near zero are measured by this share of its start.
LEAST_SCALE = 0.1


class Descent(NamedTuple):
    """Where `descend` ended."""

    points: Array
    """One for each start."""
    jacobians: dict[int, Jacobian]
    """By observation, where its descent ended at its best state."""


def trust_regions(space: Space, starts: Array, radius: float) -> TrustRegions:
    """`TrustRegions` with the bounds and the scales of a problem's parameters.

    Parameters
    ----------
    space
        The scaled coordinates.
    starts
        Shape (problems, unknowns).
    radius
        The first radius, as a share of each parameter's scale.
    """
    bounds = (space.lower, space.upper) if space.has_limits else None
    return TrustRegions(starts, radius, bounds, lambda points: space.x_scale(points, LEAST_SCALE))


def descend(differences: FiniteDifferences, rows: Indices, starts: Array) -> Steps[Descent]:
    """Take each start to its nearest minimum by trust-region Gauss-Newton steps.

    Parameters
    ----------
    differences
        Holds the search, and measures Jacobians for a model that declares none.
    rows
        The observation of each start.
    starts
        Scaled points.
    """
    search = differences.search
    objective, exact = search.objective, search.problem.model.differentiable
    tell = yield Ask(starts, rows, jacobian=exact)
    regions = trust_regions(search.space, tell.points, 0.5 if search.space.bounded.any() else 1.0)
    jacobians = np.empty((*starts.shape, tell.outputs.shape[1]))
    better = tell.errors < np.inf
    going = moved = better.nonzero()[0]
    if not len(going):
        return Descent(regions.points, {})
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
    return Descent(regions.points, found_at_best)
