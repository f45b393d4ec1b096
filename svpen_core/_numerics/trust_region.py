"""Gauss-Newton steps inside a trust region and the bounds, for many states at once."""

import numpy as np

from .._base.arrays import Array, Indices, Mask
from .._spec.space import Space

# Below this, a step that fails is lost in the simulator's rounding.
ROUNDING = 1e-8
SMALLEST_STEP = 1e-12
MOST_ROOM = 100


class TrustRegions:
    """The state of many descents. It asks for nothing: its owner supplies residuals and slopes."""

    def __init__(self, space: Space, starts: Array, radius: float) -> None:
        count, size = starts.shape
        self.space = space
        self.points = starts.copy()
        self.squares = np.full(count, np.inf)
        self.converged: Mask = np.zeros(count, dtype=bool)
        self._curvature, self._gradient = np.zeros((count, size, size)), np.zeros((count, size))
        self._radii, self._first_radius = np.full(count, radius), radius

    def linearise(self, which: Indices, residuals: Array, jacobian: Array) -> None:
        """Take the residuals and their slopes (states, unknowns, residuals) at these points."""
        self.squares[which] = np.vecdot(residuals, residuals)
        self._curvature[which] = jacobian @ jacobian.mT
        self._gradient[which] = np.matvec(jacobian, residuals)

    def propose(self, live: Indices, tolerance: Array) -> tuple[Indices, Array]:
        """Which of `live` could still fall by more than their `tolerance`, and where to try."""
        here, radii = self.points[live], self._radii[live]
        reach = self.space.reach(here, 0.1)
        if np.count_nonzero(radii < self._first_radius / 5):
            # A step fails mostly through the sharpest parameter, so the others keep more room.
            sharpness = np.sqrt(self._curvature[live].diagonal(0, 1, 2)) * reach + 1e-300
            room = np.clip((self._first_radius / radii) ** 0.7, 1, MOST_ROOM)[:, None]
            reach = reach * np.minimum(sharpness.max(axis=1, keepdims=True) / sharpness, room)
        curvature = self._curvature[live] * (reach[:, :, None] * reach[:, None])
        gradient = self._gradient[live] * reach
        if self.space.walled:
            down, up = (self.space.lower - here) / reach, (self.space.upper - here) / reach
            steps, possible = _bounded_steps(curvature, gradient, down, up, radii)
        else:
            steps, possible = _steps(curvature, gradient, radii)
        lengths = np.sqrt(np.vecdot(steps, steps))
        going = (possible > tolerance) & (np.where(lengths, lengths, radii) > SMALLEST_STEP)
        self.converged[live] = ~going
        if not (count := np.count_nonzero(going)):
            return live[:0], here[:0]
        foreseen = -np.vecdot(steps, 2 * gradient + np.matvec(curvature, steps))
        last = (possible < 10 * tolerance) | ((lengths < ROUNDING) & (foreseen > 0))
        self._tried, trials = (lengths, foreseen, last), here + steps * reach
        if count == len(live):
            return live, trials
        self._tried = lengths[going], foreseen[going], last[going]
        return live[going], trials[going]

    def judge(self, live: Indices, points: Array, residuals: Array) -> Mask:
        """Move to the proposed points that are better, and say which those are."""
        lengths, foreseen, last = self._tried
        fall, radii = self.squares[live] - np.vecdot(residuals, residuals), self._radii[live]
        better = fall > 0
        grown, good = np.maximum(radii, 2 * lengths), better & (fall > 0.75 * foreseen)
        if np.count_nonzero(good) == len(live):
            self._radii[live], self.points[live] = grown, points
            return better
        grown = np.where(good, grown, radii)
        shrunk = np.where(lengths, lengths, radii) / np.where(better, 2, 4)
        self._radii[live] = np.where(better & (fall > 0.25 * foreseen), grown, shrunk)
        self.converged[live] = last & ~better
        self.points[live[better]] = points[better]
        return better


def _bounded_steps(
    curvature: Array, gradient: Array, down: Array, up: Array, radii: Array
) -> tuple[Array, Array]:
    """Steps between `down` and `up`, and how far the squares could fall with no trust region."""
    held = np.where(gradient > 0, down, up) == 0
    steps, possible = _steps(curvature, gradient, radii, held)
    for _ in range(gradient.shape[1]):
        clipped = np.minimum(np.maximum(steps, down), up)
        if not np.count_nonzero(crossing := clipped != steps):
            return steps, possible
        # Stop at the first bound in the way, and let the other parameters make up for it.
        share = np.divide(clipped, steps, out=np.full_like(steps, np.inf), where=crossing)
        held |= crossing & (share == share.min(axis=1, keepdims=True))
        base = np.where(held, clipped, 0)
        steps = base + _steps(curvature, gradient + np.matvec(curvature, base), radii, held)[0]
    return np.minimum(np.maximum(steps, down), up), possible


def _steps(
    curvature: Array, gradient: Array, radii: Array, held: Mask | None = None
) -> tuple[Array, Array]:
    if held is not None and np.count_nonzero(held):
        curvature = curvature * ~(held[:, :, None] | held[:, None, :])
        steps, possible = _steps(curvature, gradient * ~held, radii)
        return steps * ~held, possible
    sizes, directions = np.linalg.eigh(curvature)
    sizes = np.maximum(sizes, 1e-15 * sizes[:, -1:] + 1e-150)
    along = np.vecmat(-gradient, directions)
    steps = along / sizes
    possible = np.vecdot(along, steps)
    # Newton's method on 1/length, which is nearly linear in the damping.
    for _ in range(12):
        squares = np.vecdot(steps, steps)
        excess = np.sqrt(squares) / radii - 1
        if not np.count_nonzero(excess > 0.25):
            break
        rate = np.maximum(np.vecdot(steps, steps / sizes), 1e-300)
        sizes = sizes + (np.maximum(excess, 0) * squares / rate)[:, None]
        steps = along / sizes
    return np.matvec(directions, steps), possible
