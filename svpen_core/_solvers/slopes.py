"""Slopes of the output, from the model if it has them and from finite differences if not."""

import numpy as np

from .._arrays import Array, Indices
from .._search import Ask, Search, Steps

# As shares of a parameter's range, or of its size if it has no bounds.
FINEST_STEP = 1e-7
WIDEST_STEP = 0.02


def measure_slopes(search: Search, rows: Indices, points: Array, outputs: Array) -> Steps[Array]:
    """Shape (points, unknowns, outputs). NaN where the simulator fails on both sides."""
    model, space = search.problem.model, search.space
    if model.differentiable:
        tell = yield Ask(points, rows, slopes=True, scored=False)
        assert tell.slopes is not None
        return tell.slopes

    count, size = points.shape
    # The step at which rounding and curvature spoil a difference about equally.
    precision = model.precision if model.repeatable else 1.0
    step = min(max(precision**0.5, FINEST_STEP), WIDEST_STEP)
    reach = np.where(space.relative, np.maximum(np.abs(points), 1e-3), 1.0)
    steps = step * reach
    steps[points + steps > space.upper] *= -1
    probes = (points[:, None] + steps[:, None] * np.eye(size)).reshape(-1, size)
    tell = yield Ask(probes, rows.repeat(size), scored=False)
    moves = tell.points.reshape(count, -1)[:, :: size + 1] - points
    slopes = (tell.outputs.reshape(count, size, -1) - outputs[:, None]) / moves[..., None]

    for _ in range(2):
        # A probe that failed is tried on the other side; one that changed nothing, further away.
        strength = np.vecdot(slopes, slopes)
        if np.count_nonzero(strength > 0) == strength.size:
            break
        flat = (strength == 0) & (np.abs(steps) < WIDEST_STEP * reach)
        again = flat | np.isnan(strength)
        state, axis = again.nonzero()
        steps = np.where(flat, WIDEST_STEP * reach, -steps)
        steps[flat & (points + steps > space.upper)] *= -1
        if not len(state):
            break
        probes = points[state] + steps[state] * np.eye(size)[axis]
        tell = yield Ask(probes, rows[state], scored=False)
        moves = (tell.points - points[state])[np.arange(len(state)), axis]
        slopes[state, axis] = (tell.outputs - outputs[state]) / moves[:, None]
    return slopes
