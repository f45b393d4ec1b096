"""A distant state that is ruled out only while the nuisance parameters are held.

Its output is nearly that of the best state, so they are taken to have the same effects on it.
Gauss-Newton steps with them freed then need no further probes.
"""

import numpy as np

from ..._base.arrays import Array, Indices
from ..._inference.analysis import Context
from ..._inference.jacobian import FiniteDifferences
from ..._numerics.covariance import pseudo_inverse
from ..._spec.solver import Ask, Steps
from ..uncertainty.laplace import LaplaceFit
from ..uncertainty.nuisance import NuisanceEffects, joint_fit

# A run is a start if its chi-square has risen by less than this share of what the linearised fit
# predicts, as where a valley folds back, and by less than this much. Nuisance parameters would
# have to mimic a greater misfit too exactly.
FOLDED, MIMICKED = 0.5, 400.0
# A descent ends after so many runs, or when a step promises less than this many variances.
MAX_RUNS, ARRIVED = 6, 1.0


def freed_rivals(
    context: Context, rows: Indices, points: Array, errors: Array, margin: float
) -> Steps[dict[int, Array]]:
    """By observation, the far end of such a state's interval, if it fits within `margin` variances.

    Each descent starts from the furthest of these runs that may lead there.
    """
    search, fit = context.search, context.finding(LaplaceFit)
    if not (fit and (nuisance := context.finding(NuisanceEffects))):
        return {}
    rises = errors - search.errors[rows]
    near = np.flatnonzero((rises < MIMICKED) & np.isin(rows, [*nuisance.places]))
    variances = fit.covariance[[fit.places[row] for row in rows[near].tolist()]].diagonal(0, 1, 2)
    predicted = np.fmax.reduce((points[near] - search.points[rows[near]]) ** 2 / variances, axis=1)
    order = np.argsort(-predicted)
    starts = near[order][(np.maximum(rises[near], margin) < FOLDED * predicted)[order]]
    rows, firsts = np.unique(rows[starts], return_index=True)
    differences = FiniteDifferences(search, context.step)
    return (yield from _descend(differences, nuisance, rows, points[starts[firsts]], margin))


def _descend(
    differences: FiniteDifferences,
    nuisance: NuisanceEffects,
    rows: Indices,
    points: Array,
    margin: float,
) -> Steps[dict[int, Array]]:
    search = differences.search
    objective, size, found = search.objective, search.space.size, dict[int, Array]()
    for _ in range(MAX_RUNS):
        if not len(rows):
            break
        places = [nuisance.places[row] for row in rows.tolist()]
        tell = yield Ask(points, rows, jacobian=search.problem.model.differentiable)
        if (jacobian := tell.jacobian) is None:
            jacobian = yield from differences.jacobian(rows, points, tell.outputs)
        run = objective.weighted_jacobian(jacobian, rows), objective.weighted(tell.outputs, rows)
        joint = joint_fit(search, rows, points, *run, nuisance.changes[places])
        information, gradient = map(np.nan_to_num, joint)

        steps, gains = _newton(information, gradient)
        in_place = _newton(information[:, size:, size:], gradient[:, size:])[1]
        at_best = _newton(nuisance.information[places], nuisance.gradient[places])[1]
        going = gains - in_place > ARRIVED
        rival = ~going & (tell.errors - gains <= search.errors[rows] - at_best + margin)
        points = search.space.clip(points + steps[:, :size])
        reach = np.sqrt(margin * np.abs(pseudo_inverse(information).diagonal(0, 1, 2)[:, :size]))
        ends = search.space.clip(points + np.sign(points - search.points[rows]) * reach)
        found.update(zip(rows[rival].tolist(), ends[rival], strict=True))
        rows, points = rows[going], points[going]
    return found


def _newton(information: Array, gradient: Array) -> tuple[Array, Array]:
    """The step to the least chi-square, and by how much that falls."""
    steps = -np.matvec(pseudo_inverse(information), gradient)
    return steps, -np.vecdot(steps, gradient)
