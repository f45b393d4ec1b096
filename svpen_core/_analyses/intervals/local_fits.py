"""The fits, linearised at their best states, and how far any linear function can move on them.

They are plain arrays in scaled coordinates, so that a result can keep them for its predictions.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ..._base.arrays import Array, Indices, Mask
from ..._base.parameters.space import Space
from ..._numerics.finite_differences import finite_difference_jacobian
from ..._numerics.profiles import furthest
from ..._spec.result import Prediction, Result
from ..._spec.solver import Search
from ..uncertainty.laplace import LaplaceFit
from ..uncertainty.nuisance import NuisanceEffects
from ..uncertainty.requirements import PARALLEL, Constraints, stiffness
from .prediction import LEVEL, predict

# An unbounded parameter is followed to this many times its size, or to this many of its linear
# intervals; on a logarithmic scale no further than this. An interval that gets there has no end.
HORIZON, HORIZON_INTERVALS, LOG_HORIZON = 10.0, 5.0, 15.0
# The bounds are met exactly if the matrices of one fit hold at most this many numbers. So many
# are worked on at once.
MAX_NUMBERS, CHUNK_NUMBERS = 250_000, 2**21
# Of the differences of a predicted function, as a share of the interval; and the least.
STEP, SHORTEST_STEP = 1e-4, 1e-10
# On a curved problem a step may leave the valley. So a function's change counts no further than
# its tangent's, and not at all if it is less than this share of that.
OFF_VALLEY = 1 / 3
# Steps within the bounds keep an equality as if it were known this many times better than the fit.
STIFF = 1e7
# A tied bound cuts the intervals from this many deviations.
NEAR_BOUND = 2.0
SIDES = np.array([[-1.0], [1.0]])


@dataclass
class LocalFits:
    """Every array has a row for each place of the `LaplaceFit`."""

    rows: Indices
    """The observation at each place."""
    points: Array
    lower: Array
    """With `upper`, the bounds or the horizon; once a profile is known, its ends."""
    upper: Array
    units: Array
    """What the residuals are divided by, so that the noise makes them about 1."""
    hessian: Array
    gradient: Array
    """Of half the squares, in coordinates that a bound holds."""
    inverse: Array
    """Of the Hessian: the covariance under white noise."""
    scatter: Array
    """The covariance under the noise as it is."""
    firm: Array
    """The same without a correlation that the residuals only hint at."""
    quantiles: Array
    """Student's t for each parameter."""
    margins: Array
    """The variance that nuisance parameters, and a search that stopped early, add to each."""
    extra: Array
    """The same as a covariance of the parameters, and of the nuisance ones in deviations."""
    free: Mask
    """The data fix every parameter, and no interval meets a bound."""
    constraints: list[Constraints]
    equalities: dict[int, Array]
    """Both as in the `LaplaceFit`."""
    ends: dict[int, Array] = field(default_factory=dict)
    """By place, for those whose profiles were followed: the points at which they end."""

    @classmethod
    def of(cls, search: Search, fit: LaplaceFit, nuisance: NuisanceEffects | None) -> "LocalFits":
        space, rows = search.space, np.array([*fit.places], dtype=np.intp)
        points, variances = search.points[rows], fit.scatter.diagonal(0, 1, 2)
        units = _ratio(fit.firm.diagonal(0, 1, 2), fit.inverse.diagonal(0, 1, 2)).mean(axis=1)[
            :, None
        ]
        quantiles = stdtrit(fit.dof, (1 + LEVEL) / 2)
        reach = quantiles * np.sqrt(np.abs(variances))
        horizon = np.maximum(
            HORIZON * space.x_scale(points, 1.0),
            np.where(fit.unresolved, 0, HORIZON_INTERVALS * reach),
        )
        horizon = np.where(space.log, np.minimum(horizon, LOG_HORIZON), horizon)
        lower = np.where(space.lower > -np.inf, space.lower, points - horizon)
        upper = np.where(space.upper < np.inf, space.upper, points + horizon)
        free = ~fit.unresolved & (points - reach > lower) & (points + reach < upper)
        outwards = np.where(points - lower < upper - points, fit.gradient > 0, fit.gradient < 0)
        gradient = np.where(space.on_bound(points) & outwards, fit.gradient, 0)

        size, untaken = space.size, fit.covariance - fit.scatter
        margins = untaken.diagonal(0, 1, 2).copy()
        extra = np.zeros((len(rows), size + len(space.nuisance), size + len(space.nuisance)))
        if nuisance:
            margins += nuisance.added(fit).diagonal(0, 1, 2)
            extra[nuisance.places_in_fit] = nuisance.extra
            for place in nuisance.places_in_fit.tolist() if space.tied_bounds else ():
                moved = _with_bounds(space, points[place], fit.scatter[place], extra[place])
                margins[place] += moved.diagonal()
                extra[place, :size, :size] += moved
        extra[:, :size, :size] += untaken
        return cls(
            rows, points, lower, upper, np.sqrt(units[:, 0]), fit.information / units[:, None],
            gradient / units, fit.inverse * units[:, None], fit.scatter.copy(), fit.firm, quantiles,
            margins, extra, free.all(axis=1), fit.constraints, fit.equalities,
        )  # fmt: skip

    def covariance(self, places: Indices, hessian: Array | None = None) -> Array:
        """That of white noise, in which the bounds count as a prior of their own variance."""
        prior = 12 / (self.upper[places] - self.lower[places] + 1e-100) ** 2
        hessian = self.hessian[places] if hessian is None else hessian
        information = hessian + prior[:, None] * np.eye(prior.shape[1])
        scale = information.diagonal(0, 1, 2) ** -0.5
        outer = scale[:, :, None] * scale[:, None]
        return np.linalg.inv(information * outer + 1e-13 * np.eye(prior.shape[1])) * outer

    def axes(self, places: Indices) -> Array:
        """The parameters themselves as directions."""
        return np.eye(self.points.shape[1])[None].repeat(len(places), axis=0)

    def quantile(self, places: Indices, directions: Array) -> Array:
        """For directions (places, any, unknowns): the greatest among the parameters in each."""
        own = self.quantiles[places][:, None]
        return np.where(directions != 0, own, own.min(axis=2, keepdims=True)).max(axis=2)

    def rises(self, places: Indices, directions: Array) -> Array:
        """By how much the squares have risen at the end of an interval along each direction."""
        noisy, white = (
            np.vecdot(directions @ each[places], directions)
            for each in (self.scatter, self.inverse)
        )
        return self.quantile(places, directions) ** 2 * _ratio(noisy, white)

    def steps(self, places: Indices, directions: Array) -> Array:
        """To both ends of each interval: shape (places, 2, directions, unknowns)."""
        count, size = directions.shape[1:]
        covariance, cut = self.scatter[places], (~self.free[places]).nonzero()[0]
        if count * size**2 > MAX_NUMBERS:
            covariance[cut], cut = self.covariance(places[cut]), cut[:0]
        along = directions @ covariance
        lengths = np.sqrt(np.maximum(np.vecdot(along, directions), 1e-300))
        along *= (self.quantile(places, directions) / lengths)[..., None]
        steps = SIDES[..., None] * along[:, None]
        chunk = max(CHUNK_NUMBERS // (count * size**2), 1)
        for first in range(0, len(cut), chunk):
            part = cut[first : first + chunk]
            steps[part] = self._steps_in_bounds(places[part], directions[part])
        for index, place in enumerate(places.tolist() if self.constraints else ()):
            steps[index] *= self.share_allowed(place, directions[index], steps[index])[..., None]
        down, up = (end[places] - self.points[places] for end in (self.lower, self.upper))
        return np.minimum(np.maximum(steps, down[:, None, None]), up[:, None, None])

    def share_allowed(self, place: int, directions: Array, steps: Array) -> Array:
        """A step along the very quantity that a requirement limits ends at that limit."""
        normals, room = self.constraints[place]
        lengths = np.linalg.norm(directions, axis=1, keepdims=True)
        same = np.abs(directions @ normals.T) > PARALLEL * lengths
        rises, room = steps @ normals.T, np.maximum(room, 0)
        shares = np.divide(room, rises, out=np.ones(rises.shape), where=same & (rises > room))
        return np.asarray(shares.min(axis=2, initial=1))

    def _steps_in_bounds(self, places: Indices, directions: Array) -> Array:
        count, size = directions.shape[1:]
        each, both = places.repeat(2 * count), np.stack([-directions, directions], axis=1)
        widths = self.upper[each] - self.lower[each] + 1e-100
        # Where the data say nothing, the shortest step is taken.
        hessian = self.hessian[each] + (1e-4 / widths**2)[:, None] * np.eye(size)
        for place in self.equalities.keys() & set(places.tolist()):
            hessian[each == place] += STIFF * stiffness(self.hessian[place], self.equalities[place])
        rises = np.tile(self.rises(places, directions), 2).ravel()
        box = self.lower[each] - self.points[each], self.upper[each] - self.points[each]
        flat = both.reshape(-1, size)
        return furthest(self.gradient[each], hessian, rises, flat, box, 2 * size + 2).reshape(
            both.shape
        )

    def with_extra(self, places: Indices, slopes: Array, reach: Array) -> Array:
        """The way down and up (places, 2, any): their `reach`, with what `extra` adds to it."""
        variances = np.vecdot(slopes @ self.extra[places], slopes)
        quantiles = self.quantile(places, slopes[..., : self.points.shape[1]])
        return SIDES * np.sqrt(reach**2 + (quantiles**2 * np.maximum(variances, 0))[:, None])

    def spread(self, places: Indices, function: Callable[[Array], Array]) -> Array:
        """The intervals of a function of points that end in the nuisance parameters.

        The shape is (places, 2, values).
        """
        points, (count, size) = self.points[places], self.points[places].shape
        nuisance = self.extra.shape[1] - size
        ends = self.steps(places, self.axes(places)).reshape(count, -1, size)
        for index, place in enumerate(places.tolist()):
            if place in self.ends:
                ends[index] = self.ends[place] - points[index]
        down, up = ends.min(axis=1), ends.max(axis=1)
        nudges = STEP * np.where(up > -down, up - down, down - up)
        nudges = np.where(np.abs(nudges) > SHORTEST_STEP, nudges, SHORTEST_STEP)
        padding = [(0, 0), (0, nuisance)]
        values, slopes = finite_difference_jacobian(
            function, np.pad(points, padding), np.pad(nudges, padding, constant_values=1)
        )

        def changes(steps: Array) -> Array:
            moved = (points[:, None] + steps.reshape(count, -1, size)).reshape(-1, size)
            found = function(np.pad(moved, padding)).reshape(count, -1, values.shape[1])
            return found - values[:, None]

        slopes = np.nan_to_num(slopes.mT)
        steps = self.steps(places, slopes[..., :size])
        reach = changes(steps).reshape(count, 2, values.shape[1], -1).diagonal(0, 2, 3)
        tangent = np.vecdot(steps, slopes[:, None, :, :size])
        curved = np.isin(places, [*self.ends])[:, None, None]
        reach = np.where(curved, within_tangent(reach, tangent), reach)
        reach = extent(np.concatenate([reach, changes(ends)], axis=1))
        return values[:, None] + self.with_extra(places, slopes, reach)

    def predict(self, place: int, result: Result, function: Callable[..., Any]) -> Prediction:
        """`Result.predict`, for the fit at this place."""
        return predict(lambda values: self.spread(np.array([place]), values)[0], result, function)


def _with_bounds(space: Space, point: Array, covariance: Array, extra: Array) -> Array:
    """What it adds to the covariance that nuisance parameters move the tied bounds near a fit."""
    size, moved = space.size, np.zeros(covariance.shape)
    state = space.fixed | space.named(space.states(point).tolist())
    slopes = space.tied.slopes(state, [*space.names, *space.nuisance])
    scale = np.r_[space.dvalue_dx(point), [sd for _, sd in space.nuisance.values()]]
    for name, _, bound in space.tied_bounds.sides:
        normal, direct = np.split(slopes[name] * scale, [size])
        own, added = normal @ covariance @ normal, direct @ extra[size:, size:] @ direct
        if own > 0 and (state[name] - bound) ** 2 < NEAR_BOUND**2 * own:
            way = covariance @ normal / own
            moved += added * np.outer(way, way)
    return moved


def within_tangent(changes: Array, tangent: Array) -> Array:
    """A function's changes over steps that may have left a curved valley, as far as they count."""
    ratio = changes / tangent
    return np.where((ratio > OFF_VALLEY) & (ratio < 1), changes, tangent)


def extent(changes: Array) -> Array:
    """How far these changes (..., any, values) go down and up: shape (..., 2, values)."""
    return np.stack([np.fmax.reduce(side * changes, -2, initial=0) for side in (-1, 1)], axis=-2)


def _ratio(above: Array, below: Array) -> Array:
    """Of two variances; 1 where either is missing."""
    return np.divide(above, below, out=np.ones(above.shape), where=(above > 0) & (below > 0))
