"""Gauss-Newton steps inside a trust region and the bounds, for many states at once."""

from dataclasses import dataclass

import numpy as np

from .._arrays import Array, Indices, Mask
from .._search import Ask, Search, Steps
from .slopes import measure_slopes

SMALLEST_STEP = 1e-11
MOST_ITERATIONS = 2000


@dataclass
class Minima:
    """Where each descent ended."""

    points: Array
    squares: Array
    """The sum of squared residuals; infinite if the start failed."""
    converged: Mask


def descend(search: Search, rows: Indices, starts: Array, radius: float = 0.5) -> Steps[Minima]:
    """Take each start to its nearest minimum of a least-squares error.

    Where that is the best state of its observation, `search` is told, and gets its slopes.
    """
    objective, space = search.objective, search.space
    exact = search.problem.model.differentiable
    tell = yield Ask(starts, rows, slopes=exact)
    count, size = starts.shape
    points, outputs = tell.points.copy(), tell.outputs.copy()
    slopes = (
        np.empty((count, size, outputs.shape[1])) if tell.slopes is None else tell.slopes.copy()
    )
    alive = tell.errors < np.inf
    squares, converged = np.full(count, np.inf), np.zeros(count, dtype=bool)
    curvature, gradient = np.zeros((count, size, size)), np.zeros((count, size))
    radii = np.full(count, radius)
    moved = alive.nonzero()[0]
    residuals = objective.residuals(points[moved], outputs[moved], rows[moved]) if len(moved) else 0
    relative = ~(space.bounded | space.log)

    for _ in range(MOST_ITERATIONS):
        if len(moved):
            here, owners, found = points[moved], rows[moved], outputs[moved]
            if not exact:
                # Where the simulator fails on both sides, that parameter sits this step out.
                probed = yield from measure_slopes(search, owners, here, found)
                slopes[moved] = probed
            jacobian = objective.residual_slopes(here, found, slopes[moved], owners)
            jacobian = np.where(np.isfinite(jacobian), jacobian, 0)
            squares[moved] = np.vecdot(residuals, residuals)
            curvature[moved], gradient[moved] = (
                jacobian @ jacobian.mT,
                np.matvec(jacobian, residuals),
            )
        alive &= search.active[rows]
        live = alive.nonzero()[0]
        here = points[live]
        reach = np.where(relative, np.maximum(np.abs(here), 0.1), 1.0)
        steps, possible = trust_steps(
            curvature[live],
            gradient[live],
            space.lower - here,
            space.upper - here,
            reach,
            radii[live],
        )
        lengths = np.sqrt(np.vecdot(steps / reach, steps / reach))
        done = (possible <= objective.tolerance(squares[live])) | (radii[live] < SMALLEST_STEP)
        done |= (lengths < SMALLEST_STEP) & (lengths > 0)
        if done.any():
            converged[live[done]], alive[live[done]] = True, False
            live, steps, lengths = live[~done], steps[~done], lengths[~done]
        if not len(live):
            break

        tell = yield Ask(points[live] + steps, rows[live], slopes=exact)
        trial = objective.residuals(tell.points, tell.outputs, rows[live])
        fall = squares[live] - np.vecdot(trial, trial)
        foreseen = -np.vecdot(steps, 2 * gradient[live] + np.matvec(curvature[live], steps))
        shrunk = np.where(lengths > 0, lengths, radii[live]) / np.where(fall > 0, 2, 4)
        grown = np.where(fall > 0.75 * foreseen, np.maximum(radii[live], 2 * lengths), radii[live])
        radii[live] = np.where((fall > 0.25 * foreseen) & (fall > 0), grown, shrunk)
        better = fall > 0
        moved, residuals = live[better], trial[better]
        points[moved], outputs[moved] = tell.points[better], tell.outputs[better]
        if tell.slopes is not None:
            slopes[moved] = tell.slopes[better]

    best = (converged & (points == search.points[rows]).all(axis=1)).nonzero()[0]
    search.converged[rows[best]] = True
    search.slopes.update(zip(rows[best].tolist(), slopes[best], strict=True))
    return Minima(points, squares, converged)


def trust_steps(
    curvature: Array, gradient: Array, down: Array, up: Array, reach: Array, radii: Array
) -> tuple[Array, Array]:
    """Steps between `down` and `up`, no longer than `radii` in units of `reach`.

    Also returns how far the sum of squares could fall if there were no limit on the length.
    """
    curvature = curvature * reach[:, :, None] * reach[:, None, :]
    gradient, down, up = gradient * reach, down / reach, up / reach
    held = ((down >= 0) & (gradient > 0)) | ((up <= 0) & (gradient < 0))
    steps, possible = _within(curvature, gradient, held, radii)
    for _ in range(gradient.shape[1]):
        clipped = np.minimum(np.maximum(steps, down), up)
        if not (crossing := clipped != steps).any():
            break
        # Stop at the first bound in the way, and let the other parameters make up for it.
        share = np.divide(clipped, steps, out=np.full_like(steps, np.inf), where=crossing)
        held |= crossing & (share == share.min(axis=1, keepdims=True))
        base = np.where(held, clipped, 0)
        steps = base + _within(curvature, gradient + np.matvec(curvature, base), held, radii)[0]
    return np.minimum(np.maximum(steps, down), up) * reach, possible


def _within(curvature: Array, gradient: Array, held: Mask, radii: Array) -> tuple[Array, Array]:
    if held.any():
        curvature = curvature * ~(held[:, :, None] | held[:, None, :])
        gradient = gradient * ~held
    sizes, directions = np.linalg.eigh(curvature)
    sizes = np.maximum(sizes, 1e-15 * sizes[:, -1:] + 1e-150)
    along = np.vecmat(gradient, directions)
    steps = along / sizes
    possible = np.vecdot(along, steps)
    lengths = np.sqrt(np.vecdot(steps, steps))
    # Newton's method on 1/length, which is nearly linear in the damping (Moré, 1978).
    for _ in range(12):
        if not (lengths > 1.1 * radii).any():
            break
        rate = np.maximum(np.vecdot(steps, steps / sizes), 1e-300)
        sizes = sizes + (np.maximum(lengths / radii - 1, 0) * lengths**2 / rate)[:, None]
        steps = along / sizes
        lengths = np.sqrt(np.vecdot(steps, steps))
    return -np.matvec(directions, steps) * ~held, possible
