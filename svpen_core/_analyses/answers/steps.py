"""How far an unknown that acts in steps can move with no effect, such as an edge between samples.

Its derivative is a secant, and the error bar from that says nothing of the width of the step.
"""

import numpy as np

from ..._base.arrays import Array, Indices
from ..._spec.solver import Ask, Search, Steps
from ..uncertainty.laplace import LaplaceFit

# The first move is this many standard deviations. It grows by this factor, so often at most, and
# the last stretch is then halved so often.
FIRST_MOVE, GROWTH, MAX_GROWTHS, HALVINGS = 2.0, 4.0, 12, 4


def ends_of_steps(search: Search, fit: LaplaceFit, rows: Indices) -> Steps[dict[int, list[Array]]]:
    """By observation, the furthest states that were found to have the best state's very output."""
    flat = search.archive.flat_axes(search.points[rows], search.outputs[rows], search.calls.sum())
    found: dict[int, list[Array]] = {}
    for row, axes in zip(rows[flat.any(axis=1)].tolist(), flat[flat.any(axis=1)], strict=True):
        point, place, ends = search.points[row], fit.places[row], found.setdefault(row, [])
        moves = FIRST_MOVE * np.diag(np.abs(fit.covariance[place].diagonal()) ** 0.5)
        moves = moves[axes & ~fit.unresolved[place]]
        # The best state may lie in a corner of its step, so a second pass sets out from the middle.
        for move in np.vstack([moves, moves[:-1]]):
            for side in (move, -move):
                ends.append((yield from _furthest(search, row, point, side)))
            point = (ends[-2] + ends[-1]) / 2
        ends[:] = [end for end in ends if (end != search.points[row]).any()]
    return found


def _furthest(search: Search, row: int, point: Array, move: Array) -> Steps[Array]:
    def is_same(share: float) -> Steps[bool]:
        tell = yield Ask((point + share * move)[None], np.array([row]), scored=False)
        return np.array_equal(tell.outputs[0], search.outputs[row])

    inside, outside = 0.0, 1.0
    while outside < GROWTH**MAX_GROWTHS and (yield from is_same(outside)):
        inside, outside = outside, GROWTH * outside
    for _ in range(HALVINGS if inside else 0):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if (yield from is_same(middle)) else (inside, middle)
    return search.space.clip(point + inside * move)
