"""Whether there is a line at all, when the fit was free to look for one along the axis.

With no gas the line's position means nothing, and a fit moves it onto the deepest dip in the noise.
The usual interval of the amount then leaves out zero far too often. The chance that noise alone
gains c in chi-square somewhere is about (the expected Euler characteristic of a Gaussian field)

    P(normal > sqrt(c)) + (L + A sqrt(c / (2 pi))) exp(-c / 2) / (2 pi)

As each other parameter crosses its bounds, the line's signal turns through an angle. L is the sum
of these, and A that of their products in pairs. Unless the chance is small, the intervals hold no
gas too.
"""

import math
from collections.abc import Generator
from typing import Any

import numpy as np

from svpen_core import Array, Ask, Context, Indices, Steps

from .amendments import Amendments, intervals_of, significance

_FALSE_ALARMS = 0.025  # as at one end of any 95 % interval
# A line is beyond doubt if some amount's interval spans less than this ratio: 6 deviations.
_CLEAR = 2.0
_OF_NO_LINE = "scale", "offset", "zero_level"  # parameters that may show without any gas

NOTE = "No line stands out from the dips in the noise, so the intervals allow for no gas."


def detection(context: Context) -> Generator[Any, Any, Amendments]:
    search, found, space = context.search, Amendments(), context.search.space
    vanishing = search.problem.model.vanishing_amounts()  # type: ignore[attr-defined]
    amounts = [name for name in vanishing if name in space.names]  # not those that are tied
    places = [space.names.index(name) for name in amounts]
    doubtful = [row for row in range(len(search.points)) if _is_doubtful(context, row, amounts)]
    if not doubtful:
        return found
    chances = yield from context.run(_chances(context, np.array(doubtful), places))
    everywhere = {name: space.ranges[name] for name in space.names if name not in _OF_NO_LINE}
    downwards = {name: (space.ranges[name][0],) * 2 for name in amounts}
    for place, row in enumerate(doubtful):
        if chances is None or not chances[place] < _FALSE_ALARMS:
            found.widen(context, row, everywhere | downwards)
            found.remarks[row] = NOTE
    return found


def _is_doubtful(context: Context, row: int, amounts: list[str]) -> bool:
    """Whether some interval leaves out no gas, and none does so by far."""
    if not (intervals := intervals_of(context, row)):
        return False
    if any(intervals[name][1] < _CLEAR * intervals[name][0] for name in amounts):
        return False
    return any(intervals[name][0] > context.search.space.ranges[name][0] for name in amounts)


def _chances(context: Context, rows: Indices, amounts: list[int]) -> Steps[Array]:
    """That noise alone would fit as much better than no gas does."""
    search, space, objective = context.search, context.search.space, context.search.objective
    assert context.jacobians
    points, outputs = search.points[rows], search.outputs[rows]
    points[:, amounts] = space.lower[amounts]
    without_gas = (yield Ask(points, rows, scored=False)).outputs
    gains = np.maximum(significance(search, rows, without_gas), 0)

    changes = [[outputs[i] - without_gas[i], *context.jacobians[row]] for i, row in enumerate(rows)]
    weighed = objective.weigh(np.array(changes), rows, outputs)
    weighed /= np.linalg.norm(weighed[:, :1], axis=2, keepdims=True) + 1e-300
    signal, slopes = weighed[:, :1], np.delete(weighed[:, 1:], amounts, axis=1)
    across = np.linalg.norm(slopes - slopes @ signal.mT @ signal, axis=2)
    # A signal cannot turn further than from each point to the next, however wide the bounds are.
    widths = np.delete(space.upper - space.lower, amounts)
    angles = np.minimum((across + 1e-300) * widths, np.pi / 2 * outputs.shape[1])
    length = angles.sum(axis=1)
    area = (length**2 - np.vecdot(angles, angles)) / 2
    in_place = np.array([math.erfc(math.sqrt(gain / 2)) / 2 for gain in gains])
    elsewhere = (length + area * np.sqrt(gains / (2 * np.pi))) * np.exp(-gains / 2) / (2 * np.pi)
    return in_place + elsewhere
