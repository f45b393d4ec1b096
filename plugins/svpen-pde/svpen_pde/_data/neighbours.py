"""Whether a sensor that stands still should have moved, to judge by the sensors beside it."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from .._equations.terms import Array

_REACH = 2  # sensors on either side
_MEMORIES = 5  # running means of each, over 1.5 readings to a quarter of the record
_READINGS_EACH = 5  # that a regression needs for each of its coefficients
_WORSE = 4.0  # times its usual error: by this much a plateau must defy the regression
_ASTIR = 20.0  # times its least error: the range of a neighbour that moves
_EXTRAPOLATED = 0.5  # of the next sensor's variation: more than this reaches no held end


class Series(NamedTuple):
    """One sensor's readings, and which of them lie on a long plateau."""

    x: float
    t: Array
    u: Array
    still: Array


def _regressors(own: Series, others: list[Series]) -> Array:
    """Diffusion makes each sensor a sum of its neighbours' present and delayed readings."""
    u = np.column_stack([np.interp(own.t, other.t, other.u) for other in others])
    u -= u[0]
    kept = np.exp(-1 / np.geomspace(1.5, len(u) / 4, _MEMORIES))
    means = [lfilter([1 - share], [1, -share], u, axis=0) for share in kept]
    fading = kept ** np.arange(len(u))[:, None]  # what the initial state adds
    return np.column_stack([np.ones(len(u)), u, *means, fading])


def _triangle(columns: Array) -> Array:
    """It stands for these rows in a regression, and its last entry is the residuals' norm."""
    return np.asarray(np.linalg.qr(columns, mode="r"))


def defying(sensors: list[Series], at: int, plateaus: list[slice], floor: float) -> list[slice]:
    """The plateaus that no regression on the neighbours fits along with the readings that move.

    `floor` is the least error that the regression is taken to have.
    """
    own, others = sensors[at], sensors[max(at - _REACH, 0) : at] + sensors[at + 1 :][:_REACH]
    columns = np.column_stack([_regressors(own, others), own.u - own.u[0]])
    moving = ~own.still
    if (count := moving.sum()) < _READINGS_EACH * columns.shape[1]:
        return []
    triangle = _triangle(columns[moving])
    usual = max(triangle[-1, -1] ** 2 / count, floor**2)
    found = []
    for rows in plateaus:
        if np.ptp(columns[rows, 1 : 1 + len(others)], axis=0).max() < _ASTIR * floor:
            continue  # the whole body is at rest
        both = _triangle(np.vstack([triangle, columns[rows]]))
        added = both[-1, -1] ** 2 - triangle[-1, -1] ** 2
        if added > _WORSE**2 * usual * min(len(columns[rows]), count):
            found.append(rows)
    return found


def reaches(end: Series, inward: list[Series]) -> bool:
    """Whether the field still varies at an outer sensor, by a line and by a parabola beside it."""
    x = np.array([one.x for one in inward[:3]]) - end.x
    u = np.array([np.interp(inward[0].t, one.t, one.u) for one in inward[:3]])
    ends = [np.polyfit(x[:count] / x[0], u[:count], count - 1)[-1] for count in (2, 3)]
    variance, *shared = np.cov([u[0], *ends])[0]
    return bool(min(shared) > _EXTRAPOLATED * variance)
