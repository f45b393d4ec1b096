"""Error bars from the Jacobian at the best state, for many observations at once.

With J the Jacobian in units of the noise, the covariance is the sandwich A^-1 (J C J') A^-1, where
A = J J' with the priors. C is the covariance of the residuals: 1 for a stated noise, unless they
show otherwise.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Array, Indices, Mask
from .._numerics import noise_structure
from .._numerics.covariance import at_least, invert_information, leverage
from .._spec.likelihood import Segment
from .._spec.solver import Search
from .analysis import Context, Findings
from .custom_errors import covariance_of, is_least_squares
from .jacobian import Jacobians

# A step to the best fit that the solver has left untaken counts from this many deviations.
NEGLIGIBLE_STEP = 0.5
# A fit to exact data leaves up to this share of them.
ROUNDING = 1e-7


@dataclass
class Correlation:
    """Of the residuals along their order. Every array has a row for each fit."""

    found: Mask
    share: Array
    """Of the residual's variance, how much is structured and not white."""
    white: Array
    """The rest of it, in units of the noise."""
    dof: Array
    """How many independent points the structured part is worth."""


@dataclass
class LaplaceFit:
    """The fit, linearised at the best states, in scaled coordinates; a row for each."""

    places: dict[int, int]
    """The row of each observation that has one."""
    covariance: Array
    unresolved: Mask
    """Parameters that the data do not fix."""
    idle: Mask
    """Those of them that have no effect even with all others held."""
    coupling: Array
    """A covariance that includes the unresolved directions, to name a combination by."""
    decrease: Array
    """By how much chi-square would fall in a least-squares fit with no bounds."""
    known: Mask
    """There is a noise level: stated, or estimated from a residual that is not zero."""
    correlation: Correlation
    varying: Mask
    """The noise grows with the signal or along the points, and the covariance allows for it."""


def widened(covariance: Array, offset: Array) -> Array:
    """The one way to widen error bars: add the square of a distance that they must reach."""
    return covariance + offset[..., :, None] * offset[..., None, :]


def prior_terms(search: Search, points: Array) -> tuple[Array, Array]:
    """What the priors add to the information matrix and to the gradient."""
    space = search.space
    information, gradient = np.zeros((*points.shape, space.size)), np.zeros(points.shape)
    for name, (mean, sd) in space.priors.items():
        i = space.names.index(name)
        derivative = space.dvalue_dx(points)[:, i] / sd
        information[:, i, i] = derivative**2
        gradient[:, i] = derivative * (space.values(points)[:, i] - mean) / sd
    return information, gradient


def error_bars(context: Context, findings: Findings) -> LaplaceFit | None:
    search, objective, space = context.search, context.search.objective, context.search.space
    jacobians = findings.jacobians
    if jacobians and not context.possible[jacobians.rows].all():
        possible = {row: matrix for row, matrix in jacobians.items() if context.possible[row]}
        jacobians = Jacobians(objective, possible)
    if not jacobians or not objective.fits:
        return None
    rows, jacobian = jacobians.rows, jacobians.weighted
    points, outputs = search.points[rows], search.outputs[rows]
    residuals = objective.working_residuals(outputs, rows)
    priors, gradient = prior_terms(search, points)
    information = jacobian @ jacobian.mT + priors
    gradient += np.matvec(jacobian, residuals)
    inverse, loose, nullity, coupling = invert_information(information)
    step = -np.matvec(inverse, gradient)
    decrease = -np.vecdot(step, gradient)

    # A search that stopped early is a step away from the best fit, and its bars must reach it.
    converged = np.array([(findings.converged or {})[row] for row in jacobians])
    if stopped := search.criterion.threshold is not None:
        converged &= ~search.passed()[rows]
    step = np.where(converged[:, None], 0, space.clip(points + step) - points)
    if not converged.all():
        residuals = residuals + np.vecmat(step, jacobian)
    dof = objective.dofs[rows] + nullity
    noise = _ResidualNoise(search, rows, residuals, jacobian, dof)
    covariance = inverse @ (noise.middle + priors) @ inverse
    for place in np.flatnonzero(~is_least_squares(search, rows) & noise.known).tolist():
        row, white = int(rows[place]), inverse[place] @ noise.white_middle[place] @ inverse[place]
        own = covariance_of(search, row, jacobians[row], white)
        if noise.correlation.found[place]:
            own = _scaled_like(own, covariance[place], white)
        covariance[place] = own
    far: Any = (step**2 > NEGLIGIBLE_STEP**2 * covariance.diagonal(0, 1, 2)).any(axis=1)
    covariance = widened(covariance, np.where(far[:, None] | stopped, step, 0))

    strength, checked = information.diagonal(0, 1, 2), space.bounded & noise.known[:, None]
    idle = (strength == 0) | (checked & (strength**2 < noise.white_middle.diagonal(0, 1, 2)))
    unresolved = loose | idle | (checked & (covariance.diagonal(0, 1, 2) > 1))
    places = {row: place for place, row in enumerate(jacobians)}
    found = noise.known, noise.correlation, noise.varying
    return LaplaceFit(places, covariance, unresolved, idle, coupling, decrease, *found)


class _ResidualNoise:
    """J C J', summed over the outputs. Each has its own level, and its own test of structure."""

    def __init__(
        self, search: Search, rows: Indices, residuals: Array, jacobian: Array, dof: Indices
    ) -> None:
        objective = self.objective = search.objective
        self.rows = rows
        likelihood, count = objective.observations.likelihood, len(rows)
        assert likelihood
        self.middle, self.white_middle = np.zeros((2, count, search.space.size, search.space.size))
        self.known = np.full(count, likelihood.stated)
        self.correlation = Correlation(np.zeros(count, dtype=bool), *np.zeros((3, count)))
        self.varying = np.zeros(count, dtype=bool)
        valid = (
            np.ones(residuals.shape, bool) if likelihood.valid is None else likelihood.valid[rows]
        )
        left = valid - leverage(jacobian) if len(likelihood.segments) > 1 else None
        for segment in likelihood.segments:
            own, design = residuals[:, segment.place], jacobian[..., segment.place]
            variance = np.ones(count)
            if segment.model.fitted:
                points = valid[:, segment.place].sum(axis=1)
                spare = dof if left is None else left[:, segment.place].sum(axis=1)
                total = np.vecdot(own, own) if segment.model.gaussian else points
                variance = total / np.maximum(spare, 1)
                self.known |= (dof > 0) & (variance > 0)
            white = design @ design.mT * variance[:, None, None]
            self.white_middle += white
            enough = own.shape[1] >= max(noise_structure.MIN_POINTS, 2 * search.space.size)
            tested = search.problem.correlated is not False and segment.shape and enough
            self.middle += self._structured(segment, own, design, white) if tested else white

    def _structured(
        self, segment: Segment, residuals: Array, jacobian: Array, white: Array
    ) -> Array:
        objective, middle = self.objective, white.copy()
        sd, floor = objective.whitening.sd(self.rows, segment.place), np.ones(len(middle))
        if segment.model.fitted and segment.model.gaussian:
            signal = objective.observations.values[self.rows][:, segment.place] + residuals * sd
            floor = ROUNDING**2 * np.vecdot(signal, signal) / np.max(sd, axis=1) ** 2
            varying, found = noise_structure.varying_variance(residuals, jacobian, signal)
            varying &= np.vecdot(residuals, residuals) > floor
            middle[varying] = found[varying]
            self.varying |= varying
        basis = objective.problem.linear_basis
        terms = None if basis is None else basis[:, segment.place]
        structure = noise_structure.correlation(residuals, jacobian, segment.shape, terms)
        # A residual that is rounding error, or one deviation in all, cannot matter.
        if len(rows := np.flatnonzero(structure.found & (np.vecdot(residuals, residuals) > floor))):
            coloured = _scaled_like(structure.middle[rows], middle[rows], white[rows])
            middle[rows] = at_least(coloured, middle[rows])
            share = 1 - structure.white[rows] / np.mean(residuals[rows] ** 2, axis=1)
            # Of several outputs, the most structured one is reported.
            most, worst = self.correlation, share >= self.correlation.share[rows]
            most.found[rows], most.share[rows[worst]] = True, share[worst]
            most.white[rows[worst]] = structure.white[rows[worst]]
            most.dof[rows[worst]] = structure.dof[rows[worst]]
        return middle


def _scaled_like(covariance: Array, wider: Array, plain: Array) -> Array:
    """With each deviation raised by the factor by which that of `wider` exceeds `plain`'s."""
    ratio = wider.diagonal(0, -2, -1) / np.maximum(plain.diagonal(0, -2, -1), 1e-300)
    factor = np.sqrt(np.maximum(ratio, 1))
    return covariance * factor[..., :, None] * factor[..., None, :]
