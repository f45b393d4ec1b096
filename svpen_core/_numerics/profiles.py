"""The ends of profile-likelihood intervals, many at once.

An end is the point furthest along a direction whose sum of squares is within some rise of the
least. On linearised residuals it is the tip of an ellipsoid, cut by the bounds (Venzon and
Moolgavkar, 1988). Where the residuals bend, that step is a predictor within a trust region, and
steps that keep its advance correct it back into the valley. Every Jacobian has the shape (ends,
unknowns, residuals).
"""

import numpy as np

from . import Array, Indices, Mask

# Keeps a singular Hessian invertible, as a share of its diagonal.
RIDGE = 1e-13
# The first trust radius, in units of `scale`.
FIRST_RADIUS = 10.0
# A point counts as inside up to this share of the rise.
INSIDE = 1.03
MAX_CORRECTIONS = 4
# A correction is worth another if it has left less than this share of the squares.
PROGRESS = 0.8
# An end is reached when a step would add less than this share of the way so far.
TOLERANCE = 0.01
# The trust region holds a step back once its damping takes this share of the rise.
DAMPED = 0.1
# Changes of the bounds that are held, in one step of a profile.
PASSES = 6


def furthest(
    gradient: Array,
    hessian: Array,
    room: Array,
    direction: Array,
    bounds: tuple[Array, Array],
    passes: int,
    correcting: Mask | None = None,
) -> Array:
    """The steps d within `bounds` that go furthest along `direction`, if 2 g'd + d'Hd <= `room`.

    Where no step is that low, the lowest is returned. One that is `correcting` goes no further
    than is needed to hold its place. This is a primal active-set method of at most `passes`.
    """
    steps, (down, up), eye = np.zeros(gradient.shape), bounds, np.eye(gradient.shape[1])
    held, at = (down >= 0) | (up <= 0), np.arange(len(steps))
    hessian = hessian * (1 + RIDGE * eye)
    for _ in range(passes):
        slope, curvature, along = gradient[at], hessian[at], direction[at]
        step, fixed = steps[at], held[at]
        lowest = np.where(fixed, step, 0)
        sides = np.stack([-slope - np.matvec(curvature, lowest), along], axis=2)
        reduced = np.where(fixed[:, :, None] | fixed[:, None], eye, curvature)
        solved = np.linalg.solve(reduced, np.where(fixed[:, :, None], 0, sides))
        lowest, axis = lowest + solved[..., 0], solved[..., 1]
        left = room[at] - np.vecdot(lowest, 2 * slope + np.matvec(curvature, lowest))
        gain = np.maximum(np.vecdot(along, axis), 1e-200)
        pull = np.sqrt(np.maximum(left, 0) / gain)
        if correcting is not None:
            holding = np.maximum(-np.vecdot(along, lowest), 0) / gain
            pull = np.where(correcting[at], np.minimum(pull, holding), pull)

        move = lowest + pull[:, None] * axis - step
        space = np.where(move > 0, up[at], down[at]) - step
        shares = np.divide(space, move, out=np.full(move.shape, np.inf), where=move != 0)
        first = shares.min(axis=1, keepdims=True)
        blocking = (shares == first) & (first < 1)
        step = np.where(blocking, step + space, step + np.clip(first, 0, 1) * move)
        # A bound is let go if the Lagrangian falls away from it.
        force = slope + np.matvec(curvature, step) - pull[:, None] * along
        inwards = np.where(step - down[at] < up[at] - step, -force, force)
        inwards = np.where(fixed & (first >= 1), inwards, 0)
        released = (inwards > 0) & (inwards == inwards.max(axis=1, keepdims=True))
        steps[at], held[at] = step, (fixed | blocking) & ~released
        if not len(at := at[(blocking | released).any(axis=1)]):
            break
    return steps


class Profiles:
    """The state of many profiles. It calls nothing: its owner linearises at `trials`, and tells.

    Parameters
    ----------
    starts
        Points that are inside, shape (ends, unknowns).
    directions
        For each, plus or minus one along the coordinate that is pushed.
    floors, rises
        The least sum of squares, and how far above it a point is still inside.
    bounds
        The lowest and the highest points.
    scale
        About one standard deviation of each coordinate.
    """

    def __init__(
        self,
        starts: Array,
        directions: Array,
        floors: Array,
        rises: Array,
        bounds: tuple[Array, Array],
        scale: Array,
    ) -> None:
        count, size = starts.shape
        self.points = starts.copy()
        """The furthest that were found inside."""
        self.open: Indices = np.arange(count)
        """The ends that have not been reached."""
        self.trials = starts.copy()
        """The next point of each of those."""
        self._starts, self._directions, self._floors = starts, directions, floors
        self._lower, self._upper, self._scale = np.broadcast_arrays(*bounds, scale, starts)[:3]
        self._rises, self._radii = rises, np.full(count, FIRST_RADIUS)
        self._corrections, self._lengths = np.zeros(count, dtype=int), np.zeros(count)
        self._last, self._squares = np.full((2, count), np.inf)
        self._gradient, self._hessian = np.zeros((count, size)), np.zeros((count, size, size))

    def tell(self, residuals: Array, jacobian: Array) -> None:
        """Take the residuals and their Jacobian at `trials`; NaN where there are none."""
        at, trials = self.open, self.trials
        rises, scale, directions = self._rises[at], self._scale[at], self._directions[at]
        jacobian = jacobian * scale[:, :, None]
        squares = (np.vecdot(residuals, residuals) - self._floors[at]) / rises
        gradient = np.matvec(jacobian, residuals) / rises[:, None]
        hessian = jacobian @ jacobian.mT / rises[:, None, None]
        usable = np.isfinite(squares + hessian.sum(axis=(1, 2)))
        further = np.vecdot(trials - self.points[at], directions) > 0
        taken = usable & (((squares <= INSIDE) & further) | (self._squares[at] == np.inf))
        correcting = usable & ~taken & (squares > INSIDE) & (squares < PROGRESS * self._last[at])
        correcting &= self._corrections[at] < MAX_CORRECTIONS
        back = ~(taken | correcting)

        kept = at[taken]
        self.points[kept], self._squares[kept] = trials[taken], squares[taken]
        self._gradient[kept], self._hessian[kept] = gradient[taken], hessian[taken]
        self._radii[at[taken & (self._corrections[at] <= 1)]] *= 2
        self._radii[at[back]] = np.minimum(self._radii, self._lengths)[at[back]] / 3
        self._corrections[at] = np.where(correcting, self._corrections[at] + 1, 0)
        self._last[at] = np.where(correcting, squares, np.inf)

        again = at[back]
        trials[back], squares[back] = self.points[again], self._squares[again]
        gradient[back], hessian[back] = self._gradient[again], self._hessian[again]
        damping = 1 / np.maximum(self._radii[at], 1e-9) ** 2
        hessian += damping[:, None, None] * np.eye(trials.shape[1])
        box = (self._lower[at] - trials) / scale, (self._upper[at] - trials) / scale
        steps = furthest(gradient, hessian, 1 - squares, directions, box, PASSES, correcting)
        lengths = np.linalg.norm(steps, axis=1)
        self._lengths[at[~correcting]] = lengths[~correcting]

        way = np.maximum(np.vecdot((trials - self._starts[at]) / scale, directions), 1)
        tolerance = np.where(damping * lengths**2 > DAMPED, TOLERANCE / 10, TOLERANCE)
        going = (correcting | (np.vecdot(steps, directions) > tolerance * way)) & (squares < np.inf)
        self.open = at[going]
        self.trials = np.clip(trials + steps * scale, self._lower[at], self._upper[at])[going]
