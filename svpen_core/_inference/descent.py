"""Descents on the simulator itself, to the nearest minimum of a least-squares error."""

import math

import numpy as np

from .._base.arrays import Array, Indices
from .._numerics.trust_region import TrustRegions
from .._spec.solver import Ask, Search, Steps
from .jacobian import measure_slopes

MOST_ITERATIONS = 2000


def descend(
    search: Search, rows: Indices, starts: Array, radius: float = 0.0
) -> Steps[TrustRegions]:
    """Take each start to its nearest minimum; return their `points`, `squares` and `converged`.

    Where that is the best state of its observation, `search` is told, and gets its slopes.
    """
    objective, exact = search.objective, search.problem.model.differentiable
    tell = yield Ask(starts, rows, slopes=exact)
    regions = TrustRegions(
        search.space, tell.points, radius or (0.5 if search.space.bounded.any() else 1.0)
    )
    slopes = np.empty((*starts.shape, tell.outputs.shape[1]))
    better = tell.errors < np.inf
    live = moved = better.nonzero()[0]
    if not len(live):
        return regions
    residuals = objective.residuals(tell.points, tell.outputs, rows)

    for _ in range(MOST_ITERATIONS):
        if len(moved):
            here, outputs, owners = tell.points[better], tell.outputs[better], rows[moved]
            if tell.slopes is None:
                found = yield from measure_slopes(search, owners, here, outputs)
            else:
                found = tell.slopes[better]
            slopes[moved] = found
            jacobian = objective.residual_slopes(here, outputs, found, owners)
            # Where the simulator fails on both sides, that parameter sits this step out.
            if math.isnan(np.vdot(jacobian, jacobian)):
                jacobian[np.isnan(jacobian[..., 0])] = 0
            regions.linearise(moved, residuals[better], jacobian)
        live = live[search.active[rows[live]] & ~regions.converged[live]]
        live, trials = regions.propose(live, objective.tolerance(regions.squares[live]))
        if not len(live):
            break
        tell = yield Ask(trials, rows[live], slopes=exact)
        residuals = objective.residuals(tell.points, tell.outputs, rows[live])
        better = regions.judge(live, tell.points, residuals)
        moved = live[better]

    best = (regions.points == search.points[rows]).all(axis=1).nonzero()[0]
    search.converged[rows[best]] = regions.converged[best]
    search.slopes.update(zip(rows[best].tolist(), slopes[best], strict=True))
    return regions
