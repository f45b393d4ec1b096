"""The scaled coordinates in which solvers work."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import Array, Mask, latin_hypercube, lock_arrays
from .parameter import Input, Unknown
from .parameter_set import ParameterSet
from .tied_bounds import TiedBounds

# Samples of an unbounded parameter span this range of its logarithm.
UNBOUNDED_SPREAD = 2.2
# A scaled coordinate this close to a bound lies on it.
ON_BOUND = 1e-13
# Bounds stand for no limit if they are this many times further apart than the size of a given
# start, or this far apart around a start of zero.
NO_LIMIT, NO_LIMIT_AROUND_ZERO = 1e6, 1e10
# Steps between bounds are measured by at most this many times the size of the value.
SIZES_IN_RANGE = 30
# Of the differences that give the derivative of a prior's residual, in scaled coordinates.
PRIOR_STEP = 1e-7


class Space(ParameterSet):
    """The free parameters. A bounded one runs from 0 to 1; any other is divided by its start.

    It also holds what was read, in the model's units: the `names` and the `size` of the free
    parameters, their `priors`, the `fixed` values, everyone's `ranges` and `units`, and for each
    `nuisance` parameter a value to try it at, with its deviation. `tied` holds those that follow
    from others, and `named(values)` gives all by name from the values of the free ones.

    Parameters
    ----------
    parameters
        As `Problem` takes them.
    inputs
        What the model declares, or None if it takes any name.
    """

    def __init__(self, parameters: Mapping[str, Any], inputs: dict[str, Input] | None) -> None:
        super().__init__(parameters, inputs)
        unknowns = list(self.unknowns.values())
        self.log = np.array([unknown.log for unknown in unknowns], dtype=bool)
        self.bounded = np.array([_has_range(unknown) for unknown in unknowns], dtype=bool)
        """Which have bounds that say how large they may be."""
        self.started = np.array([unknown.started for unknown in unknowns], dtype=bool)
        self.relative = ~(self.bounded | self.log)
        """Which have no range to measure steps by, and so use their own size."""
        self._any_log, self._any_relative = bool(self.log.any()), bool(self.relative.any())
        table_ = np.array([(u.low, u.high, u.start, *_axis(u)) for u in unknowns]).reshape(-1, 5)
        self._low, self._high, _, self._origin, self._scale = table_.T.copy()
        self.lower, self.upper, self.start = self.points(table_.T[:3])
        self.has_limits = any(math.isfinite(u.low) or math.isfinite(u.high) for u in unknowns)
        """Some parameter has a limit."""
        self.proper = np.array([u.bounded or u.prior is not None for u in unknowns], dtype=bool)
        """Which have a prior that can be normalised: a stated one, or else their bounds."""
        self.tied_bounds = TiedBounds(self)
        self.start = self.tied_bounds.projected(self.start)
        lock_arrays(self)

    def values(self, points: Array) -> Array:
        """Scaled points (..., unknowns) in the model's units."""
        values = self._origin + self._scale * points
        if self._any_log:
            values[..., self.log] = np.exp(np.minimum(values[..., self.log], 700))
        return values

    def states(self, points: Array) -> Array:
        """The same, and never outside the bounds, not even by rounding."""
        values = self.values(points)
        return np.minimum(np.maximum(values, self._low), self._high) if self.has_limits else values

    def points(self, values: Array) -> Array:
        """The reverse of `values`."""
        values = np.array(values, dtype=float)
        if self._any_log:
            with np.errstate(divide="ignore"):
                values[..., self.log] = np.log(np.maximum(values[..., self.log], 0))
        return (values - self._origin) / self._scale

    def dvalue_dx(self, points: Array) -> Array:
        """The change of each value for a unit change of its scaled coordinate."""
        return self._scale * np.where(self.log, self.values(points), 1.0)

    def x_scale(self, points: Array, least: float) -> Array:
        """What steps are measured by: the range or, with none, the size but at least `least`."""
        if not self._any_relative:
            return np.ones(points.shape)
        return np.where(self.relative, np.maximum(np.abs(points), least), 1.0)

    def natural_scale(self, points: Array, least: Array | float) -> Array:
        """As `x_scale`, but a value that is tiny beside its range is measured by its size too."""
        sizes = np.maximum(np.abs(points + self._origin / self._scale), least)
        in_range = np.where(self.log, 1.0, np.minimum(SIZES_IN_RANGE * sizes, 1.0))
        return np.where(self.relative, sizes, in_range)

    def clip(self, points: Array) -> Array:
        return np.minimum(np.maximum(points, self.lower), self.upper) if self.has_limits else points

    def on_bound(self, points: Array) -> Mask:
        """Which coordinates lie on a bound."""
        near = ON_BOUND * np.maximum(np.abs(points), 1)
        return (points <= self.lower + near) | (points >= self.upper - near)

    def outwards(self, point: Array) -> Array:
        """1 for a coordinate on its upper bound, -1 on its lower, and 0 elsewhere."""
        return np.where(point - self.lower <= self.upper - point, -1.0, 1.0) * self.on_bound(point)

    def which_bound(self, point: Array, index: int) -> str:
        """For a coordinate that lies on a bound: which, in words."""
        return f"on its {'upper' if self.outwards(point)[index] > 0 else 'lower'} bound"

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """A Latin hypercube over the bounds, or within a factor of about 3 of the start."""
        unit = latin_hypercube(count, self.size, rng)
        spread = UNBOUNDED_SPREAD * (unit - 0.5)
        additive = self.log | (self.start == 0)
        near = np.where(additive, self.start + spread, self.start * np.exp(spread))
        return self.tied_bounds.projected(self.clip(np.where(self.bounded, unit, near)))

    def log_prior(self, points: Array) -> Array:
        """The log density of the prior over scaled points (..., unknowns); -inf outside the bounds.

        Without a stated prior, a coordinate is uniform. Those that are not `proper` count as 0.
        """
        values, slopes = self.states(points), self.dvalue_dx(points)
        terms = np.zeros(np.shape(points))
        for i, unknown in enumerate(self.unknowns.values()):
            if unknown.prior:
                density = unknown.prior.log_density(values[..., i], unknown.low, unknown.high)
                terms[..., i] = density + np.log(np.maximum(slopes[..., i], np.finfo(float).tiny))
            elif unknown.bounded:
                terms[..., i] = -math.log(self.upper[i] - self.lower[i])
        inside = (points >= self.lower) & (points <= self.upper)
        return np.where(inside, terms, -np.inf).sum(axis=-1)

    def prior_chi_square(self, points: Array) -> Array:
        """What the priors add to the statistic of a chi-square test, at each point."""
        total = np.zeros(len(points))
        for name, prior in self.priors.items():
            total += prior.chi_square(self.values(points)[:, self.names.index(name)])
        return total

    def prior_jacobian(self, points: Array) -> Array:
        """Of the priors' residuals: shape (points, unknowns, priors)."""
        jacobian = np.zeros((*points.shape, len(self.priors)))
        below, above = (self.values(points + step) for step in (-PRIOR_STEP, PRIOR_STEP))
        for column, (name, prior) in enumerate(self.priors.items()):
            at = self.names.index(name)
            change = prior.residuals(above[:, at]) - prior.residuals(below[:, at])
            jacobian[:, at, column] = change / (2 * PRIOR_STEP)
        return jacobian

    def prior_terms(self, points: Array) -> tuple[Array, Array]:
        """What the priors add to the information matrix and to the gradient, at each point."""
        information, gradient = np.zeros((*points.shape, self.size)), np.zeros(points.shape)
        for name, prior in self.priors.items():
            i = self.names.index(name)
            slope, curvature = prior.derivatives(self.values(points)[:, i])
            scale = self.dvalue_dx(points)[:, i]
            information[:, i, i], gradient[:, i] = curvature * scale**2, slope * scale
        return information, gradient

    def draw_prior(self, count: int, rng: np.random.Generator) -> Array:
        """Scaled points, drawn independently from the prior; as by `sample` where not `proper`."""
        values, shares = self.values(self.sample(count, rng)), rng.uniform(size=(count, self.size))
        for i, unknown in enumerate(self.unknowns.values()):
            if unknown.prior:
                values[:, i] = unknown.prior.quantiles(shares[:, i], unknown.low, unknown.high)
            elif unknown.bounded:
                shares[:, i] = self.lower[i] + shares[:, i] * (self.upper[i] - self.lower[i])
        uniform = self.proper & [name not in self.priors for name in self.names]
        return self.clip(np.where(uniform, shares, self.points(values)))


def _has_range(unknown: Unknown) -> bool:
    if unknown.log or not unknown.bounded:
        return unknown.bounded
    width = unknown.high - unknown.low
    if unknown.start:
        return not unknown.started or width <= NO_LIMIT * abs(unknown.start)
    return 0 in (unknown.low, unknown.high) or width < NO_LIMIT_AROUND_ZERO


def _axis(unknown: Unknown) -> tuple[float, float]:
    """The origin and the unit length of a scaled coordinate."""
    if _has_range(unknown):
        warp = math.log if unknown.log else float
        return warp(unknown.low), warp(unknown.high) - warp(unknown.low)
    if unknown.log:
        return math.log(unknown.start), 1.0
    return 0.0, abs(unknown.start) or (unknown.prior.spread if unknown.prior else 1.0)
