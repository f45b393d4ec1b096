"""Slopes of the output, from the model if it has them and from finite differences if not."""

import numpy as np

from .._base.arrays import Array, Indices
from .._spec.solver import Ask, Search, Steps

# As shares of a parameter's range, or of its size if it has no bounds.
FINEST_STEP = 1e-7
WIDEST_STEP = 0.02
# Differences are trusted if the simulator's own scatter is below this share of them.
SCATTER = 1e-3


def measure_slopes(search: Search, rows: Indices, points: Array, outputs: Array) -> Steps[Array]:
    """Shape (points, unknowns, outputs). NaN where the simulator fails on both sides."""
    model, space = search.problem.model, search.space
    if model.differentiable:
        tell = yield Ask(points, rows, slopes=True, scored=False)
        assert tell.slopes is not None
        return tell.slopes

    count, size = points.shape
    step = search.step or _step_for(model.precision if model.repeatable else 1.0)
    reach = space.reach(points, 1e-3)
    steps = step * reach
    if space.walled:
        steps[points + steps > space.upper] *= -1
    probes = points.repeat(size, axis=0)
    probes.reshape(count, -1)[:, :: size + 1] += steps
    owners = rows.repeat(size)
    # Once in a search, a probe between the others shows whether the simulator is smooth enough.
    if checking := not search.step and step < WIDEST_STEP:
        probes, owners = (
            np.concatenate([probes, points[:1] + steps[:1] / 2]),
            np.concatenate([owners, rows[:1]]),
        )
    tell = yield Ask(probes, owners, scored=False)
    changes = tell.outputs[: count * size].reshape(count, size, -1) - outputs[:, None]
    if checking:
        surprise = tell.outputs[-1] - outputs[0] - changes[0].sum(axis=0) / 2
        scatter, signal = surprise @ surprise / size, np.vdot(changes[0], changes[0]) / size
        wider = _step_for(np.sqrt(scatter / (outputs[0] @ outputs[0])))
        if scatter > SCATTER**2 * signal and wider > 3 * step:
            search.step = wider
            return (yield from measure_slopes(search, rows, points, outputs))
        if signal > 0 and scatter >= 0:
            search.step = step
    moves = tell.points[: count * size].reshape(count, -1)[:, :: size + 1] - points
    slopes = changes / moves[..., None]

    for _ in range(2):
        # A probe that failed is tried on the other side; one that changed nothing, further away.
        strength = np.vecdot(slopes, slopes)
        if np.count_nonzero(strength > 0) == strength.size:
            break
        flat = (strength == 0) & (np.abs(steps) < WIDEST_STEP * reach)
        state, axis = (flat | np.isnan(strength)).nonzero()
        if not len(state):
            break
        steps = np.where(flat, WIDEST_STEP * reach, -steps)
        steps[flat & (points + steps > space.upper)] *= -1
        probes = points[state] + steps[state] * np.eye(size)[axis]
        tell = yield Ask(probes, rows[state], scored=False)
        moves = (tell.points - points[state])[np.arange(len(state)), axis]
        slopes[state, axis] = (tell.outputs - outputs[state]) / moves[:, None]
    return slopes


def _step_for(precision: float) -> float:
    """The step at which scatter and curvature spoil a difference about equally."""
    return min(max(2 * precision**0.5, FINEST_STEP), WIDEST_STEP)
