"""A slow fringe that is too faint to be fitted, and still moves the answer.

A fringe of a few cycles resembles the wings of the lines. The gas takes up part of it, and the rest
passes for noise. So the linearised fit is solved again with one more wave, at each of some
frequencies just beyond the baseline's reach. If one helps, the intervals reach that fit.
"""

from typing import Any

import numpy as np

from svpen_core import Array, Context, Indices

from .amendments import DEVIATIONS, Amendments, intervals_of

_HINT = 8.0  # the fall in chi-square that counts; noise gives it in about one spectrum of ten
_MOVES = 0.5  # deviations, by which the wave must move some parameter
_RIDGE = 1e-9  # of the greatest information; keeps out waves that are already fitted
_CHUNK = 2**17  # numbers in the waves that are worked on at a time

NOTE = "The residual hints at a slow fringe, and the error bars are widened to allow for it."


def faint_fringe(context: Context) -> Amendments:
    search, found, space = context.search, Amendments(), context.search.space
    fit: Any = context.findings.get("laplace")
    if not fit:
        return found
    waves = search.problem.model.slow_waves  # type: ignore[attr-defined]
    rows, step = [*fit.places], max(_CHUNK // waves.size, 1)
    for first in range(0, len(rows), step):
        own = np.array(rows[first : first + step])
        falls, moves, variances = _with_best_wave(context, own, waves)
        for place in np.flatnonzero(falls > _HINT).tolist():
            if not (intervals := intervals_of(context, row := int(own[place]))):
                continue
            ends = np.array([intervals[name] for name in space.names]).T
            scale = space.dvalue_dx(search.points[row])
            move, half = moves[place] * scale, (ends[1] - ends[0]) / 2
            if (DEVIATIONS * abs(move) > _MOVES * half).any():
                growth = np.sqrt(half**2 + DEVIATIONS**2 * variances[place] * scale**2) - half
                ends += move + np.nan_to_num([-growth, growth])
                limits = np.array([space.ranges[name] for name in space.names]).T
                found.widen(context, row, dict(zip(space.names, ends.clip(*limits).T, strict=True)))
                found.remarks[row] = NOTE
    return found


def _with_best_wave(context: Context, rows: Indices, waves: Array) -> tuple[Array, Array, Array]:
    """The fall in chi-square, and the unknowns' moves and added variances (a Schur complement)."""
    search, objective = context.search, context.search.objective
    fit: Any = context.findings["laplace"]
    places, outputs = [fit.places[row] for row in rows.tolist()], search.outputs[rows]
    carrier = outputs if search.problem.model.multiplies else np.ones_like(outputs)  # type: ignore[attr-defined]
    weighted = objective.weigh(carrier[:, None] * waves, rows, outputs)
    weighted = weighted.reshape(len(rows), -1, 2, waves.shape[1])
    residuals = fit.residuals[places]
    coupling = weighted @ fit.jacobian[places, None].mT
    follow = -coupling @ fit.inverse[places, None]
    information = weighted @ weighted.mT
    ridge = _RIDGE * information.max(axis=(1, 2, 3), keepdims=True) + 1e-100
    inverse = np.linalg.inv(information + follow @ coupling.mT + ridge * np.eye(2))
    gradient = np.matvec(weighted, residuals[:, None])
    gradient += np.matvec(follow, fit.gradient[places, None])
    amplitudes = -np.matvec(inverse, gradient)
    falls = -np.vecdot(amplitudes, gradient)
    best = np.arange(len(rows)), falls.argmax(axis=1)
    noise = objective.variance(np.vecdot(residuals, residuals)) + 1e-300
    variances = np.sum(follow[best] * (inverse[best] @ follow[best]), axis=1) * noise[:, None]
    return falls[best] / noise, np.vecmat(amplitudes[best], follow[best]), variances
