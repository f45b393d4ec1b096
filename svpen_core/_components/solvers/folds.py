"""Where a valley of the error folds back, so that a second state fits nearly as well.

Along a valley, the residual that the other directions cannot absorb changes by
`slope * t + curvature * t**2`. That returns to zero if the two are nearly parallel.
"""

from typing import NamedTuple

import numpy as np

from svpen_core import Array, Indices, Mask, Space

# The move along a valley that shows its curvature, as a share of the unknowns' scales.
PROBE = 0.03
# Of the angle between slope and curvature, below which the valley may fold back.
SINE = 0.4
# A direction whose deviation is a greater share of the scales is left to the intervals.
WIDEST_DEVIATION = 0.1
# The next weakest direction is tried too, unless it is known this many times better.
NEARLY_AS_WEAK = 20
# The other end is distinct from this many deviations.
DISTINCT = 3
# A valley that would stop only after more than this many scales is taken to go on. So is one that
# would stop after this many deviations: only a symmetry retraces a way so exactly.
FURTHEST_STOP, RETRACED = 2, 1000
# A far point lies this many times as far as the stop that a parabola predicts. On the way, an
# unknown without bounds loses at most this share of its size.
BEYOND, SHRUNK = 4, 0.75
# A valley has turned if the output at its far point has gone less than this share of the way that
# it would if the valley flattened as an exponential does.
TURNED = 0.5
# A bound may lie in the way. So many points are tried, so that the valley need not be left.
STOPS = 12


class Valleys(NamedTuple):
    """A valley through each of some least-squares minima, to look for a second one along it."""

    points: Array
    """The minima, in scaled coordinates."""
    scales: Array
    """The size of each unknown there. Directions have this length."""
    along: Array
    """The direction of each valley."""
    others: Array
    """The directions that adjust on the way: shape (fits, any, unknowns)."""
    deviations: Array
    """Of the fit along the valley."""
    determined: Mask
    """Whether the data fix every direction, so that no weaker one was passed over."""

    @staticmethod
    def weakest(points: Array, scales: Array, information: Array) -> list[tuple["Valleys", Mask]]:
        """Along the weakest direction that the data fix, and the next; each with who should try it.

        Parameters
        ----------
        points, scales
            As the attributes.
        information
            The inverse of each fit's covariance.
        """
        squares, axes = np.linalg.eigh(information * scales[:, None] * scales[..., None])
        deviations, size = np.maximum(squares, 1e-300) ** -0.5, points.shape[1]
        fixed, directions = deviations < WIDEST_DEVIATION, axes.mT * scales[:, None]

        def along(index: Indices) -> Valleys:
            others = directions * (fixed & (np.arange(size) != index[:, None]))[..., None]
            at = np.arange(len(points)), index
            return Valleys(
                points, scales, directions[at], others, deviations[at], fixed.all(axis=1)
            )

        first = along(weakest := fixed.argmax(axis=1))
        second = along(np.minimum(weakest + 1, size - 1))
        as_weak = (fixed.sum(axis=1) > 2) & (NEARLY_AS_WEAK * second.deviations > first.deviations)
        return [(first, fixed.any(axis=1)), (second, as_weak)]

    def probes(self, space: Space) -> Array:
        """A step along each, to the side where the bounds leave more room.

        Parameters
        ----------
        space
            Gives the bounds.
        """
        ends = self.points + np.multiply.outer([PROBE, -PROBE], self.along)
        forwards, backwards = np.abs(space.clip(ends) - ends).sum(axis=2)
        return space.clip(np.where((forwards <= backwards)[:, None], ends[0], ends[1]))

    def other_ends(self, space: Space, jacobian: Array, misses: Array) -> tuple[Array, Mask]:
        """Where each comes back to the same output, or NaN if not far off; and which fold at all.

        Parameters
        ----------
        space
            Gives the bounds.
        jacobian
            Of the residuals at the minima.
        misses
            By how much the residuals at the `probes` differ from the tangent's.
        """
        slope, curvature, drift = self._bend(jacobian, misses)
        distance = -np.vecdot(slope, curvature) / np.maximum(
            np.vecdot(curvature, curvature), 1e-300
        )
        gap = np.linalg.norm(slope + distance[:, None] * curvature, axis=1)
        folds = (np.abs(distance) < 1) & (gap < SINE * np.linalg.norm(slope, axis=1))
        ends, outside = self._follow(space, drift, distance * folds, distance * folds / 2)
        folds &= outside[0] < np.abs(distance) / 2
        ends[~(folds & (np.abs(distance) > DISTINCT * self.deviations))] = np.nan
        return ends, folds

    def far_points(self, space: Space, jacobian: Array, misses: Array) -> tuple[Array, Array]:
        """Well beyond where each slows to a stop, or NaN if it does not; and the way to that stop.

        Far from its fold, a valley that will come back looks like one that only flattens. A call
        here tells them apart.

        Parameters
        ----------
        space, jacobian, misses
            As for `other_ends`.
        """
        slope, curvature, drift = self._bend(jacobian, misses)
        speed, slowing = np.vecdot(slope, slope), -2 * np.vecdot(slope, curvature)
        near = FURTHEST_STOP * np.abs(slowing) > speed
        stops = np.divide(speed, slowing, out=np.zeros(len(speed)), where=near)
        shrinking = space.relative & (self.along * self.points * stops[:, None] < 0)
        longest = SHRUNK / (np.abs(self.along / self.scales * shrinking).max(axis=1) + 1e-300)
        far = np.clip(BEYOND * stops, -longest, longest)
        points, outside = self._follow(space, drift, far, stops / 2)
        apart = np.abs(stops) / self.deviations
        wanted = (outside[-1] == 0) & (apart > DISTINCT) & (apart < RETRACED)
        return np.where(wanted[:, None], points, np.nan), np.where(wanted, stops, np.nan)

    def have_turned(self, jacobian: Array, changes: Array, points: Array, stops: Array) -> Mask:
        """Whether the residuals at the `far_points` are on their way back.

        Parameters
        ----------
        jacobian
            As for `other_ends`.
        changes
            Of the residuals, from the minima to those points.
        points, stops
            As `far_points` gave them.
        """
        slope = np.vecmat(self.along, jacobian)
        ways = np.abs(np.vecdot(points - self.points, self.along / self.scales**2) / stops)
        gone = np.vecdot(changes, slope) / (np.vecdot(slope, slope) * stops)
        return gone < -TURNED * np.expm1(-ways)

    def _bend(self, jacobian: Array, misses: Array) -> tuple[Array, Array, Array]:
        """The slope and the curvature of the residuals, and the move that absorbs the rest."""
        slope, absorbing = np.vecmat(self.along, jacobian), self.others @ jacobian
        curvature = np.where(np.isfinite(misses).all(axis=1, keepdims=True), misses, 0) / PROBE**2
        shares = np.vecmat(curvature, np.linalg.pinv(absorbing))
        return slope, curvature - np.vecmat(shares, absorbing), np.vecmat(shares, self.others)

    def _follow(self, space: Space, drift: Array, far: Array, near: Array) -> tuple[Array, Array]:
        """The furthest stop within the bounds, and how far outside them each stop is."""
        t = np.linspace(far, near, STOPS)[..., None]
        paths = self.points + t * self.along - t**2 * drift
        outside = np.abs((space.clip(paths) - paths) / self.scales).max(axis=2)
        return space.clip(paths[outside.argmin(axis=0), np.arange(len(far))]), outside
