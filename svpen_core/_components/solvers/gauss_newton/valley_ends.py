"""Descents from both ends of the weakest valley, for fits that fail and leave structure.

A long valley may hold a broad, poor minimum and a narrow, true one. Random starts then end in the
first again and again, and the model would be blamed.
"""

from itertools import product

import numpy as np

from svpen_core import Array, Indices, Restarts, Space, Steps, Valleys, unexplained

from ..restarts import LEAST_SCALE
from .distances import largest_differences
from .slopes import slopes_at_best

# The starts lie at these places in the ranges of the unknowns that move most along the valley:
# of so many, if they make this share of that move.
ENDS, LEADERS, LEAST_MOVE = (0.1, 0.9), 2, 0.2
# A fit that noise alone would give more often than this is left to the usual restarts.
BY_CHANCE = 1e-5
# States within this share of the ranges count as one.
NEAR = 0.1
# Of a batch, this many fits are tried first, and then twice as many as in the round before.
PILOTS = 4


def from_valley_ends(restarts: Restarts) -> Steps[None]:
    """In a batch, a fit that this leaves where it was spares those near it."""
    search, bounded, count = restarts.search, restarts.search.space.bounded, PILOTS
    if not len(rows := (search.active & ~search.passed()).nonzero()[0]) or not bounded.any():
        return
    rows = rows[unexplained(search, rows) > 0]
    if len(rows) and search.criterion.limit is not None:
        test = search.criterion.test(search.points[rows], search.outputs[rows], rows)
        rows = rows[test.p_value < BY_CHANCE]
    while len(rows):
        some, rows, count = rows[:count], rows[count:], 2 * count
        before = search.points[some][:, bounded]
        yield from _try(restarts, some)
        stayed = np.abs(search.points[some][:, bounded] - before).max(axis=1) < NEAR
        distances = largest_differences(search.points[rows][:, bounded], before[stayed])
        rows = rows[~(distances < NEAR).any(axis=1)]
    yield from restarts.finish()


def _try(restarts: Restarts, rows: Indices) -> Steps[None]:
    search, points = restarts.search, restarts.search.points[rows]
    _, jacobian = yield from slopes_at_best(restarts, rows)
    moves = _moves(search.space, points, jacobian) * search.space.bounded
    for axes, end in product(np.argsort(-moves, axis=1).T[:LEADERS], ENDS):
        held = (np.arange(search.space.size) == axes[:, None]) & (moves > LEAST_MOVE)
        starts = np.where(held, end, points)
        far = np.abs(starts - points).max(axis=1) > NEAR
        if (due := far & search.active[rows] & ~search.passed()[rows]).any():
            yield from restarts.try_from(rows[due], starts[due], held[due])


def _moves(space: Space, points: Array, jacobian: Array) -> Array:
    """Each unknown's share in the weakest direction that data of the stated noise fix."""
    scales = space.x_scale(points, LEAST_SCALE)
    (valleys, _), _ = Valleys.weakest(points, scales, jacobian @ jacobian.mT)
    return np.asarray(np.abs(valleys.along / scales))
