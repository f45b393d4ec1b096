"""A descent along unknowns that act in steps, and so have no derivative.

It is Kelley's implicit filtering: a compass search whose probes also give central secants for a
Gauss-Newton step. That step follows a ridge, as when only one edge of a pulse is out of place.
"""

import numpy as np

from svpen_core import Array, Ask, Indices, Mask, Search, Steps

# The first move, as a share of each unknown's scale, and the most rounds of probes.
FIRST_MOVE, MAX_ROUNDS = 0.1, 40
# Moves shrink by the first factor when nothing is better, and by the second if they reach so far
# that the last shrinking made no difference.
SHRINK, SHRINK_FAR = 2, 8


def filter_steps(search: Search, rows: Indices, starts: Array, scales: Array) -> Steps[Array]:
    """The best point that is reached from each start, along the axes whose scale is not zero."""
    ends, going = starts.copy(), np.arange(len(rows))
    moves = FIRST_MOVE * scales[:, None] * np.eye(starts.shape[1])[scales.any(axis=0)]
    residuals = (yield from _run(search, rows, starts[:, None]))[1]
    earlier = np.full((len(rows), 2 * moves.shape[1], residuals.shape[2]), np.nan)
    for _ in range(MAX_ROUNDS):
        here, own = ends[going, None], residuals[going]
        probes = here + np.concatenate([moves[going], -moves[going]], axis=1)
        points, found = yield from _run(search, rows[going], probes)
        found = np.where(np.isfinite(found), found, own)
        felt, far = _by_axis(found != own), ~_by_axis(found != earlier[going])
        earlier[going] = found
        if (felt.sum(axis=1) > 1).any():
            spans, changes = (np.subtract(*np.split(both, 2, axis=1)) for both in (points, found))
            step = -(own @ np.linalg.pinv(changes)).clip(-1, 1) @ spans
            trial, there = yield from _run(search, rows[going], here + step)
            points, found = np.hstack([points, trial]), np.hstack([found, there])
        points, found = np.hstack([here, points]), np.hstack([own, found])
        best = np.nanargmin(np.vecdot(found, found), axis=1)[:, None, None]
        ends[going] = np.take_along_axis(points, best, axis=1)[:, 0]
        residuals[going] = np.take_along_axis(found, best, axis=1)
        moves[going] /= np.where((best == 0) & felt[..., None], SHRINK, 1)
        moves[going] /= np.where((best == 0) & (far & felt)[..., None], SHRINK_FAR / SHRINK, 1)
        if not len(going := going[felt.any(axis=1) & search.active[rows[going]]]):
            break
    return ends


def _by_axis(differs: Mask) -> Mask:
    """Whether any value differs on either side: from (starts, probes, values) to (starts, axes)."""
    return np.logical_or(*np.split(differs.any(axis=2), 2, axis=1))


def _run(search: Search, rows: Indices, points: Array) -> Steps[tuple[Array, Array]]:
    """Points of shape (rows, any, unknowns) as they were run, and their residuals."""
    tell = yield Ask(points.reshape(-1, points.shape[2]), owners := rows.repeat(points.shape[1]))
    residuals = search.objective.residuals(tell.points, tell.outputs, owners)
    return tell.points.reshape(points.shape), residuals.reshape(*points.shape[:2], -1)
