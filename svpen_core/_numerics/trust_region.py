"""Gauss-Newton steps inside a trust region and bounds, for many least-squares problems at once.

A step minimises |r + J'p|^2 over |p / x_scale| <= radius. The damping that meets the radius comes
from Newton's method on 1/|p| (Moré, 1978). A coordinate that reaches a bound is held there, and
the step of the others is solved again. The radius follows the ratio of the actual to the predicted
decrease. Every Jacobian has the shape (problems, unknowns, residuals).
"""

import math
from collections.abc import Callable

import numpy as np

from . import Array, Indices, Mask

# Ratios of actual to predicted decrease: above the first the radius grows, below the second it
# shrinks.
GOOD_RATIO, POOR_RATIO = 0.75, 0.25
# Below this, a step that fails is lost in the function's rounding.
ROUNDING = 1e-8
SMALLEST_STEP = 1e-12
# A step that fails with less than this many tolerances to gain is not tried again.
LAST_TRY = 10
# Steps fail mostly through the most sensitive coordinate. Once the radius has shrunk by the first
# factor, the others keep more room: the shrinkage to this power, up to this factor.
ANISOTROPY_FROM, ANISOTROPY_POWER, MAX_ANISOTROPY = 5, 0.7, 100
# The step may exceed the radius by this share.
RADIUS_SLACK = 0.25
MAX_DAMPING_ITERATIONS = 12

Bounds = tuple[Array, Array]


class TrustRegions:
    """The state of many descents. It calls nothing: its owner supplies residuals and Jacobians.

    In each iteration call `linearise` for those that moved, then `propose`, then `judge`.

    Parameters
    ----------
    starts
        Shape (problems, unknowns).
    radius
        The first radius, in units of `x_scale`.
    bounds
        The lowest and the highest point, if there are any.
    x_scale
        Gives the natural size of a move along each coordinate, at some points. By default, 1.
    """

    def __init__(
        self,
        starts: Array,
        radius: float,
        bounds: Bounds | None = None,
        x_scale: Callable[[Array], Array] = np.ones_like,
    ) -> None:
        count, size = starts.shape
        self.points = starts.copy()
        self.squares = np.full(count, np.inf)
        self.converged: Mask = np.zeros(count, dtype=bool)
        self._bounds, self._x_scale = bounds, x_scale
        self._hessian, self._gradient = np.zeros((count, size, size)), np.zeros((count, size))
        self.radii, self._first_radius = np.full(count, radius), radius

    def linearise(self, which: Indices, residuals: Array, jacobian: Array) -> None:
        """Take the residuals and their Jacobian at the present points of these problems."""
        self.squares[which] = np.vecdot(residuals, residuals)
        self._hessian[which] = jacobian @ jacobian.mT
        self._gradient[which] = np.matvec(jacobian, residuals)

    def sensitivities(self, which: Indices) -> Array:
        """The length of the residuals' derivative along each coordinate."""
        return np.sqrt(self._hessian[which].diagonal(0, 1, 2))

    def propose(
        self, which: Indices, tolerance: Array, scale: Array | None = None
    ) -> tuple[Indices, Array]:
        """Those whose squares could still fall by more than their `tolerance`, and where to try.

        A `scale` takes the place of `x_scale` for this step.
        """
        here, radii = self.points[which], self.radii[which]
        scale = self._x_scale(here) if scale is None else scale
        if np.count_nonzero(radii < self._first_radius / ANISOTROPY_FROM):
            sensitivity = self.sensitivities(which) * scale + 1e-300
            room = np.clip((self._first_radius / radii) ** ANISOTROPY_POWER, 1, MAX_ANISOTROPY)
            weakness = sensitivity.max(axis=1, keepdims=True) / sensitivity
            scale = scale * np.minimum(weakness, room[:, None])
        hessian = self._hessian[which] * (scale[:, :, None] * scale[:, None])
        gradient = self._gradient[which] * scale
        if not math.isfinite(hessian.sum()):  # the squares of a huge output have overflowed
            hessian, gradient = (np.nan_to_num(a, posinf=0, neginf=0) for a in (hessian, gradient))
        if self._bounds:
            down, up = ((bound - here) / scale for bound in self._bounds)
            steps, attainable = _bounded_steps(hessian, gradient, down, up, radii)
        else:
            steps, attainable = _steps(hessian, gradient, radii)
        lengths = np.sqrt(np.vecdot(steps, steps))
        going = (attainable > tolerance) & (np.where(lengths, lengths, radii) > SMALLEST_STEP)
        self.converged[which] = ~going
        if not np.count_nonzero(going):
            return which[:0], here[:0]
        predicted = -np.vecdot(steps, 2 * gradient + np.matvec(hessian, steps))
        last = (attainable < LAST_TRY * tolerance) | ((lengths < ROUNDING) & (predicted > 0))
        self._tried = lengths[going], predicted[going], last[going]
        return which[going], (here + steps * scale)[going]

    def fall_short(self, which: Indices, residuals: Array) -> Mask:
        """Before `judge`: the proposed points that gain too little for the radius to grow."""
        return self.squares[which] - np.vecdot(residuals, residuals) < GOOD_RATIO * self._tried[1]

    def judge(self, which: Indices, points: Array, residuals: Array) -> Mask:
        """Move to the proposed points that are better, and say which those are."""
        lengths, predicted, last = self._tried
        decrease, radii = self.squares[which] - np.vecdot(residuals, residuals), self.radii[which]
        better = decrease > 0
        grown, good = np.maximum(radii, 2 * lengths), better & (decrease > GOOD_RATIO * predicted)
        if np.count_nonzero(good) == len(which):
            self.radii[which], self.points[which] = grown, points
            return better
        kept = np.where(good, grown, radii)
        shrunk = np.where(lengths, lengths, radii) / np.where(better, 2, 4)
        self.radii[which] = np.where(better & (decrease > POOR_RATIO * predicted), kept, shrunk)
        self.converged[which] = last & ~better
        self.points[which[better]] = points[better]
        return better


def least_squares(
    function: Callable[[Array, Indices], tuple[Array, Array]],
    regions: TrustRegions,
    tolerance: Callable[[Array, Indices], Array],
    max_iterations: int = 100,
) -> TrustRegions:
    """Run the descents of a function that costs little, and return `regions` at their ends.

    Parameters
    ----------
    function
        Given points and the problems that they belong to, it returns residuals and Jacobians.
    regions
        The starts, bounds and scales.
    tolerance
        Given the squares of some problems and which they are, it returns the decrease that is
        not worth another step.
    max_iterations
        The most calls of `function`.
    """
    which, trials = np.arange(len(regions.points)), regions.points
    for iteration in range(max_iterations):
        residuals, jacobian = function(trials, which)
        moved = regions.judge(which, trials, residuals) if iteration else slice(None)
        regions.linearise(which[moved], residuals[moved], jacobian[moved])
        which = which[~regions.converged[which]]
        which, trials = regions.propose(which, tolerance(regions.squares[which], which))
        if not len(which):
            break
    return regions


def _bounded_steps(
    hessian: Array, gradient: Array, down: Array, up: Array, radii: Array
) -> tuple[Array, Array]:
    """Steps between `down` and `up`, and how far the squares could fall with no trust region."""
    held = np.where(gradient > 0, down, up) == 0
    steps, attainable = _steps(hessian, gradient, radii, held)
    for _ in range(gradient.shape[1]):
        clipped = np.minimum(np.maximum(steps, down), up)
        if not np.count_nonzero(crossing := clipped != steps):
            return steps, attainable
        # Stop at the first bound in the way, and let the other parameters make up for it.
        share = np.divide(clipped, steps, out=np.full_like(steps, np.inf), where=crossing)
        held |= crossing & (share == share.min(axis=1, keepdims=True))
        base = np.where(held, clipped, 0)
        steps = base + _steps(hessian, gradient + np.matvec(hessian, base), radii, held)[0]
    return np.minimum(np.maximum(steps, down), up), attainable


def _steps(
    hessian: Array, gradient: Array, radii: Array, held: Mask | None = None
) -> tuple[Array, Array]:
    if held is not None and np.count_nonzero(held):
        hessian = np.where(held[:, :, None] | held[:, None, :], 0, hessian)
        steps, attainable = _steps(hessian, np.where(held, 0, gradient), radii)
        return np.where(held, 0, steps), attainable
    eigenvalues, directions = np.linalg.eigh(hessian)
    eigenvalues = np.maximum(eigenvalues, 1e-15 * eigenvalues[:, -1:] + 1e-150)
    along = np.vecmat(-gradient, directions)
    attainable = np.vecdot(along, along / eigenvalues)
    damped = eigenvalues + damping_for(eigenvalues, along, radii, RADIUS_SLACK)[:, None]
    return np.matvec(directions, along / damped), attainable


def damping_for(eigenvalues: Array, gradient: Array, radius: Array | float, slack: float) -> Array:
    """The Levenberg-Marquardt damping at which the step is as long as the radius; 0 if shorter.

    Parameters
    ----------
    eigenvalues
        Of the Hessian, all positive: shape (..., unknowns).
    gradient
        Along its eigenvectors.
    radius
        The longest step.
    slack
        The share by which the step may exceed it.
    """
    damping = np.zeros(eigenvalues.shape[:-1])
    for _ in range(MAX_DAMPING_ITERATIONS):
        step = gradient / eigenvalues
        squares = np.vecdot(step, step)
        excess = np.sqrt(squares) / radius - 1
        if not np.count_nonzero(excess > slack):
            break
        rate = np.maximum(np.vecdot(step, step / eigenvalues), 1e-300)
        more = np.maximum(excess, 0) * squares / rate
        damping, eigenvalues = damping + more, eigenvalues + more[..., None]
    return damping
