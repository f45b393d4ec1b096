"""Whether a best state is a minimum, by its Jacobian alone, whichever solver found it."""

import numpy as np

from .._base.arrays import Array, Mask
from .._base.parameters.space import Space
from .._numerics.trust_region import TrustRegions
from .._spec.solver import Search
from .jacobian import Jacobians, residual_jacobian

# A state is a minimum if the linearised simulator promises less than this many variances, which
# is half a standard deviation...
VARIANCES = 0.25
# ...or, for an error that is no misfit, less than this share of it...
SHARE = 1e-3
# ...within this share of each parameter's scale, beyond which it cannot be trusted.
RADIUS = 0.05
# A secant across a step in the output may promise this many more: the noise at its edge.
STEP_VARIANCES = 9
# Data without noise are fitted to about this share of the parameters' scale.
EXACT = 1e-6
# Steps of an unbounded parameter near zero are measured by this share of its start.
LEAST_SCALE = 0.1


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


def convergence(search: Search, jacobians: Jacobians) -> dict[int, bool]:
    """Whether the best state is a minimum, for each observation that has a Jacobian."""
    if not (jacobians and search.objective.least_squares):
        return {row: _has_no_descent(search, row, matrix) for row, matrix in jacobians.items()}
    return dict(zip(jacobians, _has_no_step(search, jacobians).tolist(), strict=True))


def _has_no_step(search: Search, jacobians: Jacobians) -> Mask:
    """For least squares: whether a Gauss-Newton step would gain too little."""
    objective, rows = search.objective, jacobians.rows
    points, outputs = search.points[rows], search.outputs[rows]
    residuals = objective.residuals(points, outputs, rows)
    if objective.plain_chi_square and objective.gaussian:
        jacobian = jacobians.weighted
    else:
        jacobian = residual_jacobian(objective, points, outputs, jacobians.stacked, rows)
    regions, everyone = trust_regions(search.space, points, RADIUS), np.arange(len(rows))
    regions.linearise(everyone, residuals, jacobian)
    tolerance = VARIANCES * objective.variance(regions.squares)
    going, trials = regions.propose(everyone, tolerance)
    if not len(going):
        return regions.converged
    flat = search.archive.flat_axes(points[going], outputs[going], search.calls.sum())
    tolerance[going] *= 1 + STEP_VARIANCES / VARIANCES * flat.sum(axis=1) * ~flat.all(axis=1)
    steps = trials - points[going]
    ends = residuals[going] + np.vecmat(steps, jacobian[going])
    slight = regions.squares[going] - np.vecdot(ends, ends) <= tolerance[going]
    short = np.abs(steps / search.space.x_scale(points[going], LEAST_SCALE)).max(axis=1) < EXACT
    regions.converged[going] = slight | short
    return regions.converged


def _has_no_descent(search: Search, row: int, jacobian: Array) -> bool:
    from .._numerics.nonsmooth import minimise  # scipy's optimisers take 0.3 s to import

    objective, space = search.objective, search.space
    point, output = search.points[row], search.outputs[row]

    def linear(trial: Array) -> tuple[Array, Array]:
        return output + (trial - point) @ jacobian, jacobian

    extent = RADIUS * space.x_scale(point, LEAST_SCALE)
    box = space.clip(point - extent), space.clip(point + extent)
    trial = minimise(objective, linear, point, *box, row, ftol=EXACT)
    parts = objective.parts(trial[None], linear(trial)[0][None], row)[0]
    if violation := search.violations[row]:
        return bool(violation - parts @ objective.required <= VARIANCES * violation)
    error = search.errors[row]
    share = max(VARIANCES / max(objective.dof, 1), SHARE) if objective.fits else SHARE
    slight = share * abs(error)
    if objective.chi_square:
        slight = max(slight, VARIANCES * objective.variance(error))
    short = np.abs((trial - point) / extent).max() * RADIUS < EXACT
    return bool(error - parts @ objective.weights <= slight or short)
