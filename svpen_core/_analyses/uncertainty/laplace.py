"""The Laplace approximation: a covariance from the Jacobian at the best state.

With J the Jacobian in units of the noise, the covariance is the sandwich A^-1 (J C J') A^-1, where
A = J J' with the priors. C is the covariance of the residuals: 1 for a stated noise, unless they
show otherwise. Under equality constraints, the inverse is taken over the steps that keep them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._base.arrays import Array, Indices, Mask
from ..._inference.analysis import Context, Finding
from ..._inference.jacobian import Jacobians
from ..._numerics.covariance import UNRESOLVED_SHARE, gram, invert_information, leverage
from ..._spec.solver import Search
from .custom_errors import covariance_of, is_least_squares
from .requirements import Constraints, constraints, invert_within
from .residual_noise import Correlation, ResidualNoise, scaled_like

# A step to the best fit that the solver has left untaken counts from this many deviations.
NEGLIGIBLE_STEP = 0.5


@dataclass
class LaplaceFit(Finding):
    """The fit, linearised at the best states, in scaled coordinates; a row for each."""

    places: dict[int, int]
    """The row of each observation that has one."""
    jacobian: Array
    residuals: Array
    """Both in units of the noise."""
    covariance: Array
    unresolved: Mask
    """Parameters that the data do not fix."""
    idle: Mask
    """Those of them that have no effect even with all others held."""
    coupling: Array
    """A covariance that includes the unresolved directions, to name a combination by."""
    decrease: Array
    """By how much chi-square would fall in a least-squares fit with no bounds."""
    inefficiency: Array
    """The chi-square by which the minimum of another error exceeds that fit's, on average."""
    known: Mask
    """There is a noise level: stated, or estimated from a residual that is not zero."""
    correlation: Correlation
    varying: Mask
    """The noise grows with the signal or along the points, and the covariance allows for it."""
    information: Array
    """A, with its pseudo-inverse and the gradient of half the squares."""
    inverse: Array
    gradient: Array
    scatter: Array
    """The covariance before it is widened by a step that the solver has left untaken."""
    firm: Array
    """The same without a correlation that the residuals only hint at."""
    inflation: Array
    """The most by which that exceeds a variance under white noise, as a factor."""
    dof: Array
    """With which each parameter's variance is known: infinite under a stated noise."""
    constraints: list[Constraints]
    """The linearised requirements of each fit, if the problem has any."""
    equalities: dict[int, Array]
    """By place, for those that have any: the directions in which they hold the state."""

    @cached_property
    def pinned(self) -> Mask:
        """The parameters that equalities alone decide."""
        held = np.zeros((len(self.inverse), 1), dtype=bool)
        held[[*self.equalities]] = True
        return held & (self.inverse.diagonal(0, 1, 2) == 0) & ~self.unresolved

    def structured(self, row: int) -> float | None:
        """If the residual is correlated: the share of its variance that is not white."""
        if (place := self.places.get(row)) is None or not self.correlation.found[place]:
            return None
        return float(self.correlation.share[place])


def widened(covariance: Array, offset: Array) -> Array:
    """The one way to widen error bars: add the square of a distance that they must reach."""
    return covariance + offset[..., :, None] * offset[..., None, :]


def laplace_fit(context: Context) -> LaplaceFit | None:
    """The covariance of the parameters, under the noise that the residuals show."""
    search, objective, space = context.search, context.search.objective, context.search.space
    jacobians = context.jacobians
    if jacobians and not context.possible[jacobians.rows].all():
        possible = {row: matrix for row, matrix in jacobians.items() if context.possible[row]}
        jacobians = Jacobians(objective, possible)
    if not jacobians or not objective.fits:
        return None
    rows, jacobian = jacobians.rows, jacobians.weighted
    points, outputs = search.points[rows], search.outputs[rows]
    residuals = objective.working_residuals(outputs, rows)
    priors, gradient = search.space.prior_terms(points)
    information = gram(jacobian) + priors
    gradient += np.matvec(jacobian, residuals)
    inverse, loose, nullity, coupling = invert_information(information)
    decrease = np.vecdot(np.matvec(inverse, gradient), gradient)
    near, equalities = constraints(search, rows, jacobians.stacked), {}
    for place, own_constraints in enumerate(near):
        if len(held := own_constraints.equalities(inverse[place])):
            within = invert_within(information[place], held)
            inverse[place], loose[place], nullity[place], coupling[place] = within
            nullity[place] += len(held)
            equalities[place] = held
    step = -np.matvec(inverse, gradient)

    # A search that stopped early is a step away from the best fit, and its bars must reach it.
    converged = np.array([context.converged[row] for row in jacobians])
    if stopped := search.criterion.threshold is not None:
        converged &= ~search.passed()[rows]
    step = np.where(converged[:, None], 0, space.clip(points + step) - points)
    left = residuals if converged.all() else residuals + np.vecmat(step, jacobian)
    dof = objective.dofs[rows] + nullity
    noise = ResidualNoise(search, rows, left, jacobian, dof)
    covariance = inverse @ (noise.middle + priors) @ inverse
    firm = inverse @ (noise.middle - noise.doubtful + priors) @ inverse
    plain = (inverse @ (noise.white_middle + priors) @ inverse).diagonal(0, 1, 2)
    inflation = np.max(firm.diagonal(0, 1, 2) / plain, axis=1, where=plain > 0, initial=1)
    inefficiency = np.zeros(len(rows))
    for place in np.flatnonzero(~is_least_squares(search, rows) & noise.known).tolist():
        row, white = int(rows[place]), inverse[place] @ noise.white_middle[place] @ inverse[place]
        own = covariance_of(search, row, jacobians[row], white, len(equalities.get(place, ())))
        if noise.correlation.found[place]:
            own = scaled_like(own, covariance[place], white)
        inefficiency[place] = np.vdot(information[place], own - covariance[place])
        covariance[place] = firm[place] = own
    far = np.any(step**2 > NEGLIGIBLE_STEP**2 * covariance.diagonal(0, 1, 2), 1, keepdims=True)
    scatter, covariance = covariance, widened(covariance, np.where(far | stopped, step, 0))

    strength, checked = information.diagonal(0, 1, 2), space.bounded & noise.known[:, None]
    idle = (strength == 0) | (checked & (strength**2 < noise.white_middle.diagonal(0, 1, 2)))
    for place, held in equalities.items():
        idle[place] &= np.abs(held).max(axis=0) < UNRESOLVED_SHARE
    unresolved = loose | idle | (checked & (covariance.diagonal(0, 1, 2) > 1))
    places = {row: place for place, row in enumerate(jacobians)}
    found = decrease, inefficiency, noise.known, noise.correlation, noise.varying
    variance_dof = _variance_dof(search, rows, jacobian, inverse, dof)
    linear = information, inverse, gradient, scatter, firm, inflation, variance_dof
    return LaplaceFit(
        places, jacobian, residuals, covariance, unresolved, idle, coupling, *found, *linear, near,
        equalities,
    )  # fmt: skip


def _variance_dof(
    search: Search, rows: Indices, jacobian: Array, inverse: Array, dof: Indices
) -> Array:
    """By Welch and Satterthwaite, from the share that each estimated noise has in a variance."""
    likelihood, shape = search.objective.observations.likelihood, inverse.shape[:2]
    assert likelihood
    if not (estimated := [segment for segment in likelihood.segments if segment.estimated]):
        return np.full(shape, np.inf)
    if likelihood.one_unknown_level:
        return np.broadcast_to(np.maximum(dof, 1.0)[:, None], shape)
    spare = likelihood.present[rows] - leverage(jacobian)
    shares = (inverse @ jacobian) ** 2 / (np.abs(inverse.diagonal(0, 1, 2)) + 1e-300)[..., None]
    doubt = sum(
        np.minimum(shares[..., s.place].sum(axis=2), 1) ** 2
        / np.maximum(spare[:, s.place].sum(axis=1, keepdims=True), 1)
        for s in estimated
    )
    return 1 / np.maximum(doubt, 1e-9)
