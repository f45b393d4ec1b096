"""The bounds of tied parameters, which are constraints on the free ones."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array, Mask
from ..exceptions import InputError, abridged

if TYPE_CHECKING:
    from .space import Space

# Whether a tied parameter can leave its bounds is tried at so many points. Half of their
# coordinates lie on a bound. With none, they reach from the first to the second power of ten times
# the start, whose size may be far off.
TRIALS, REACH = 256, (0, 12)
# If all of them cross a bound, so many are projected to find a state that does not.
PROJECTED_TRIALS = 16
# In scaled coordinates: the step of differences, and how near to a bound counts as on it.
STEP, ON_BOUND = 1e-7, 1e-5
# A point is brought inside by at most so many of Newton's steps, which aim this far past the bound.
NEWTON_STEPS, MARGIN = 60, 1e-9
# Points are projected together while their probes hold no more numbers than this.
MAX_PROBE_VALUES = 2_000_000
# There is no step if it would be more than the inverse of this times the largest violation.
INFEASIBLE = 1e-4
# Differences in a corner are taken so many of their steps away from the bound.
ROOM = 2.0


class TiedBounds:
    """Those that the free parameters' own bounds do not already keep. It is false if none is."""

    def __init__(self, space: "Space") -> None:
        self._space = space
        self.sides = [
            (name, side, bound)
            for name, tie in space.tied.items()
            for side, bound in (("lower", tie.low), ("upper", tie.high))
            if math.isfinite(bound) and space.tied.roots(name) & space.unknowns.keys()
        ]
        if self.sides:
            trials = self._trials()
            crossed = np.flatnonzero((self.excess(trials) > 0).any(axis=0))
            self.sides = [self.sides[index] for index in crossed]
            if self.crossed(trials).all():
                self._require_a_state(np.vstack([space.start, trials[:PROJECTED_TRIALS]]))

    def _trials(self) -> Array:
        space = self._space
        shares = np.random.default_rng(0).uniform(-0.5, 1.5, (TRIALS, space.size))
        reach = np.logspace(*REACH, TRIALS)[:, None]
        return space.clip(np.where(space.bounded, shares, space.start + reach * (shares - 0.5)))

    def _require_a_state(self, points: Array) -> None:
        if not self.crossed(self.projected(points)).all():
            return
        tied, fixed = self._space.tied, self._space.fixed
        ties = {name: tied[name] for name, _, _ in self.sides}
        listed = [f"{name} = {t.text} within {t.low:g} to {t.high:g}" for name, t in ties.items()]
        roots = set().union(*map(tied.roots, ties))
        values = "".join(f", with {name} = {fixed[name]:g}" for name in fixed if name in roots)
        raise InputError(
            f"No state was found that keeps {abridged(listed, 6)}{values}. Check the bounds and "
            "the fixed values, or give a start that does."
        )

    def __bool__(self) -> bool:
        return bool(self.sides)

    def excess(self, points: Array) -> Array:
        """By how much each bound is crossed, in its parameter's unit: shape (..., sides)."""
        space = self._space
        free = zip(space.names, np.moveaxis(space.states(points), -1, 0), strict=True)
        state = space.tied.completed(space.fixed | dict(free))
        signs = {"lower": -1, "upper": 1}
        return np.stack([signs[side] * (state[name] - at) for name, side, at in self.sides], -1)

    def crossed(self, points: Array) -> Mask:
        """Which points (..., unknowns) lie beyond a bound. The simulator is not run there."""
        if not self:
            return np.zeros(points.shape[:-1], bool)
        return np.asarray((self.excess(points) > 0).any(axis=-1))

    def reached(self, point: Array) -> dict[str, str]:
        """The tied parameters that lie on a bound, and which in words."""
        if not self:
            return {}
        near = self.excess(point) > -ON_BOUND * np.linalg.norm(self._slopes(point), axis=0)
        pairs = zip(self.sides, near, strict=True)
        return {name: f"on its {side} bound" for (name, side, _), on in pairs if on}

    def projected(self, points: Array) -> Array:
        """With those (..., unknowns) that cross a bound moved onto it, where that succeeds."""
        if not self:
            return points
        flat = points.reshape(-1, size := points.shape[-1])
        parts = np.array_split(flat, 1 + flat.size * size // MAX_PROBE_VALUES)
        return np.vstack([self._inside(part, 0.0) for part in parts]).reshape(points.shape)

    def blocked(self, points: Array, moves: Array) -> Mask:
        """Which of these moves, one along each axis, would cross a bound."""
        return self.crossed(_along_axes(points, moves))

    def with_room(self, points: Array, moves: Array) -> Array:
        """With those in a corner, where an axis is blocked both ways, moved just out of it."""
        if not self:
            return points
        ahead, behind = (
            self.blocked(points, way) | (self._space.clip(points + way) != points + way)
            for way in (moves, -moves)
        )
        if not (cornered := (ahead & behind).any(axis=1)).any():
            return points
        effects = np.abs(self._slopes(points[cornered]) * moves[cornered, :, None])
        points = points.copy()
        points[cornered] = self._inside(points[cornered], ROOM * effects.max(axis=1))
        return points

    def _inside(self, starts: Array, room: Array | float) -> Array:
        """Near each start, a point that keeps so far from each bound; or, with none, the start."""
        space, points, stuck = self._space, starts.copy(), np.zeros(len(starts), bool)
        for _ in range(NEWTON_STEPS):
            excess = self.excess(points) + room
            if not len(rows := np.flatnonzero((excess > 0).any(axis=1) & ~stuck)):
                break
            with np.errstate(all="ignore"):
                slopes = self._slopes(points[rows]).mT
                lengths = np.linalg.norm(slopes, axis=2)
                normals, distances = slopes / lengths[..., None], excess[rows] / lengths + MARGIN
            known = np.isfinite(lengths) & np.isfinite(distances)
            for row, own, beyond, kept in zip(rows, normals, distances, known, strict=True):
                limits = space.lower - points[row], space.upper - points[row]
                point = space.clip(points[row] + _shortest_step(own[kept], -beyond[kept], *limits))
                stuck[row], points[row] = (point == points[row]).all(), point
        return np.where((self.excess(points) + room > 0).any(axis=1, keepdims=True), starts, points)

    def _slopes(self, points: Array) -> Array:
        """Of the excess: shape (..., unknowns, sides)."""
        steps = np.where(points + STEP > self._space.upper, -STEP, STEP)
        changes = self.excess(_along_axes(points, steps)) - self.excess(points)[..., None, :]
        return changes / steps[..., None]


def _along_axes(points: Array, moves: Array) -> Array:
    """Each point moved along each axis in turn: shape (..., unknowns, unknowns)."""
    return points[..., None, :] + moves[..., None] * np.eye(points.shape[-1])


def _shortest_step(normals: Array, room: Array, lower: Array, upper: Array) -> Array:
    """With `normals @ step <= room`, by Lawson and Hanson's least-distance programming.

    If there is none within the limits, it is the one that ends the violations by least squares.
    """
    from scipy.optimize import nnls  # scipy's optimisers take 0.3 s to import

    if not (crossed := room < 0).any():
        return np.zeros(len(lower))
    axes, scale = np.eye(len(lower)), -room.min()
    table = np.vstack([np.vstack([normals, axes, -axes]).T, np.r_[room, upper, -lower] / scale])
    table, target = -table[:, np.isfinite(table[-1])], np.r_[np.zeros(len(lower)), 1]
    weights, miss = nnls(table, target)
    if miss < INFEASIBLE:
        return np.linalg.lstsq(normals[crossed], room[crossed])[0].astype(float)
    return scale * (table[:-1] @ weights) / miss**2
