"""Descent for errors that are not sums of squares: the exact error on a linear model of F."""

from functools import partial

import numpy as np

from svpen_core import Array, Ask, FiniteDifferences, Indices, Jacobian, Steps, minimise

FIRST_RADIUS, SMALLEST_RADIUS = 0.25, 1e-8
# Steps of an unbounded parameter near zero are measured by this share of its start.
LEAST_SCALE = 0.1
# The search has arrived when the error can fall by only this share of itself.
FTOL = 1e-6
# The most second-order corrections of one step. An equality needs several.
CORRECTIONS = 5


def descend_nonsmooth(
    differences: FiniteDifferences, rows: Indices, starts: Array
) -> Steps[tuple[Array, dict[int, Jacobian]]]:
    """Take the start of a search's only observation to its nearest minimum, as `descend`."""
    search = differences.search
    objective, space, radius = search.objective, search.space, FIRST_RADIUS
    here = yield Ask(starts)
    if here.errors[0] == np.inf:
        return starts, {}
    jacobian = None
    while radius > SMALLEST_RADIUS:
        point, output = here.points[0], here.outputs[0]
        if jacobian is None:
            measured = yield from differences.jacobian(rows, here.points, here.outputs)
            jacobian = np.nan_to_num(measured[0])
        scale = space.x_scale(point, LEAST_SCALE)
        box = space.clip(point - radius * scale), space.clip(point + radius * scale)
        model = partial(_linear, point, output, jacobian)
        trial = minimise(objective, model, point, *box)
        predicted = objective.parts(trial[None], model(trial)[0][None])[0]
        merit = here.violations[0] or here.errors[0]
        promised = merit - predicted @ (
            objective.required if here.violations[0] else objective.weights
        )
        fitting = objective.chi_square and not here.violations[0]
        if promised <= (objective.tolerance(merit) if fitting else FTOL * abs(merit)):
            break
        tell = yield Ask(trial[None])
        for _ in range(0 if predicted @ objective.required else CORRECTIONS):
            if not 0 < tell.violations[0] < np.inf:
                break
            # A second-order correction: the constraint curves, so aim again from the step's end.
            end, found = tell.points[0], tell.outputs[0]
            miss, model = np.abs(found - model(end)[0]), partial(_linear, end, found, jacobian)
            tell = yield Ask(minimise(objective, model, end, *box, margin=miss / 4)[None])
        length = np.abs((trial - point) / scale).max()
        if (tell.violations[0], tell.errors[0]) < (here.violations[0], here.errors[0]):
            fall = merit - (tell.violations[0] if here.violations[0] else tell.errors[0])
            radius = max(radius, 2 * length) if fall > promised / 2 else length / 2
            here, jacobian = tell, None
        else:
            radius = length / 4
    at_best = jacobian is not None and (here.points == search.points).all()
    return here.points, {0: Jacobian(here.points[0], measured[0])} if at_best else {}


def _linear(centre: Array, output: Array, jacobian: Array, point: Array) -> tuple[Array, Array]:
    return output + (point - centre) @ jacobian, jacobian
