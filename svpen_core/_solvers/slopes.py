"""Slopes of the output, from the model if it has them and from finite differences if not."""

import numpy as np

from .._arrays import Array, Indices
from .._search import Ask, Search, Steps

FIRST_STEP = 1e-7
WIDEST_STEP = 0.03


def measure_slopes(search: Search, rows: Indices, points: Array, outputs: Array) -> Steps[Array]:
    """Shape (points, unknowns, outputs). NaN where the simulator fails on both sides."""
    if search.problem.model.differentiable:
        tell = yield Ask(points, rows, slopes=True, scored=False)
        assert tell.slopes is not None
        return tell.slopes

    space = search.space
    count, size = points.shape
    step = FIRST_STEP if search.problem.model.repeatable else WIDEST_STEP
    reach = np.where(space.bounded | space.log, 1.0, np.maximum(np.abs(points), 1e-3))
    steps = np.where(points + step * reach > space.upper, -step, step) * reach
    slopes = np.full((count, size, outputs.shape[1]), np.nan)
    state, axis = np.divmod(np.arange(count * size), size)
    for _ in range(4):
        probes = points[state]
        probes[np.arange(len(state)), axis] += steps[state, axis]
        tell = yield Ask(probes, rows[state], scored=False)
        moves = tell.points[np.arange(len(state)), axis] - points[state, axis]
        changes = tell.outputs - outputs[state]
        slopes[state, axis] = changes / np.where(moves == 0, np.nan, moves)[:, None]
        # A failed probe is tried on the other side; one that changed nothing, further away.
        failed, flat = np.isnan(slopes[state, axis, 0]), ~changes.any(axis=1)
        flat &= np.abs(steps[state, axis]) < WIDEST_STEP * reach[state, axis] / 2
        if not (again := failed | flat).any():
            break
        steps[state, axis] *= np.where(failed, -1, WIDEST_STEP / FIRST_STEP)
        outside = space.clip(points + steps) != points + steps
        steps[state[flat], axis[flat]] *= np.where(outside[state[flat], axis[flat]], -1, 1)
        state, axis = state[again], axis[again]
    return slopes
