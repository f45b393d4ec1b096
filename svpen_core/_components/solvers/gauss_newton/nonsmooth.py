"""Descent for errors that are not sums of squares: the exact error on a linear model of F."""

from functools import partial

import numpy as np

from ...._base.arrays import Array, Indices
from ...._inference.jacobian import measure_slopes
from ...._numerics.nonsmooth import minimise
from ...._spec.solver import Ask, Search, Steps

SMALLEST_RADIUS = 1e-8
# The search has arrived when the error can fall by only this share of itself.
ARRIVED = 1e-6


def descend_corners(search: Search, rows: Indices, starts: Array) -> Steps[Array]:
    """Take the start of a search's only observation to its nearest minimum, and return that."""
    objective, space, radius = search.objective, search.space, 0.25
    here = yield Ask(starts)
    if here.errors[0] == np.inf:
        return starts
    slopes = None
    while radius > SMALLEST_RADIUS:
        point, output = here.points[0], here.outputs[0]
        if slopes is None:
            measured = yield from measure_slopes(search, rows, here.points, here.outputs)
            slopes = np.nan_to_num(measured[0])
        reach = space.reach(point, 0.1)
        box = space.clip(point - radius * reach), space.clip(point + radius * reach)
        model = partial(_linear, point, output, slopes)
        trial = minimise(objective, model, point, *box)
        hoped = objective.parts(trial[None], model(trial)[0][None])[0]
        standing = here.violations[0] or here.errors[0]
        fall = standing - hoped @ (objective.required if here.violations[0] else objective.weights)
        fitting = objective.chi_square and not here.violations[0]
        if fall <= (objective.tolerance(standing) if fitting else ARRIVED * abs(standing)):
            break
        tell = yield Ask(trial[None])
        if 0 < tell.violations[0] < np.inf and not hoped @ objective.required:
            # A curved edge lies inside its tangent, so aim again from where the step landed.
            miss = np.abs(tell.outputs[0] - model(trial)[0])
            model = partial(_linear, trial, tell.outputs[0], slopes)
            tell = yield Ask(minimise(objective, model, trial, *box, doubt=miss / 4)[None])
        length = np.abs((trial - point) / reach).max()
        if (tell.violations[0], tell.errors[0]) < (here.violations[0], here.errors[0]):
            fell = standing - (tell.violations[0] if here.violations[0] else tell.errors[0])
            radius = max(radius, 2 * length) if fell > fall / 2 else length / 2
            here, slopes = tell, None
        else:
            radius = length / 4
    if (here.points == search.points).all():
        search.converged[0] = True
    return here.points


def _linear(centre: Array, output: Array, slopes: Array, point: Array) -> tuple[Array, Array]:
    return output + (point - centre) @ slopes, slopes
