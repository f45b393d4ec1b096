"""Fits the noise to the residual, and has the search go on under the weights that result.

The noise's parameters and the state are improved in turn, so that together they reach the greatest
likelihood. Fitting the noise costs no simulator call.
"""

import numpy as np

from .._base.arrays import Array, Indices, Mask
from .._numerics.covariance import leverage, pseudo_inverse
from .._spec.likelihood import Likelihood
from .._spec.objective import ARRIVED, Objective
from .._spec.solver import Report, Search, Solver
from .driver import Driver, Requests
from .jacobian import Jacobians, jacobians_at_best, residual_jacobian

MAX_ROUNDS = 12
# The noises of many data sets settle slowly, so these first rounds of a joint fit look ahead.
LOOKS_AHEAD = 3
# Weights that change by less than this share are not worth a Jacobian to find that out.
SLIGHT = 0.05
# An output keeps its noise if the fit leaves it fewer degrees of freedom than this.
MIN_DOF = 2


def is_reweighted(likelihood: Likelihood | None, chi_square: bool, threshold: float | None) -> bool:
    """Whether the weights follow the fit. An error that the user has fixed must stay as it is."""
    if likelihood is None or likelihood.one_unknown_level:
        return False
    if not likelihood.gaussian:
        return threshold is None or likelihood.stated
    fixed = likelihood.stated and all(segment.model.constant for segment in likelihood.segments)
    return chi_square and threshold is None and not fixed


def settle_noise(
    driver: Driver, solver: Solver, report: Report, jacobians: Jacobians
) -> Requests[Jacobians]:
    """Gives the driver a new `search` for each new noise. Returns the Jacobians at its end."""
    old, threshold = driver.search.objective, driver.search.criterion.threshold
    if not is_reweighted(old.observations.likelihood, old.chi_square, threshold):
        return jacobians
    for turn in range(MAX_ROUNDS):
        if driver.outdated or not len(rows := (driver.search.errors < np.inf).nonzero()[0]):
            break
        old = driver.search.objective
        predicted = predictions(old, rows, old.misfit(driver.search.outputs[rows], rows))
        likelihood = fit_noise(old, rows, predicted, jacobians)
        driver.reweight(old.problem.weighted_by(old.observations, likelihood, predicted))
        search = driver.search
        if threshold is not None or (likelihood.stated and not likelihood.gaussian):
            return Jacobians(search.objective, jacobians)  # the error itself is the same
        wanted = _weights_differ(old, search.objective) | (not likelihood.gaussian)
        jacobians = yield from jacobians_at_best(driver, report, jacobians, wanted)
        if not (moved := _moved(old, search, jacobians)).any():
            break
        single = len(search.calls) == 1 and likelihood.gaussian
        if search.problem.sparsity and single and turn < LOOKS_AHEAD:
            _look_ahead(driver, jacobians)
        before = search.points.copy()
        report = (yield from driver.resume(solver, moved)) or Report()
        kept = {row: j for row, j in jacobians.items() if (before[row] == search.points[row]).all()}
        jacobians = yield from jacobians_at_best(driver, report, kept)
    return jacobians


def _look_ahead(driver: Driver, jacobians: Jacobians) -> None:
    """Take the next rounds on the linearised simulator, where they cost no call."""
    for _ in range(MAX_ROUNDS):
        search, objective, rows = driver.search, driver.search.objective, jacobians.rows
        jacobians, points = Jacobians(objective, jacobians), search.points[rows]
        outputs = search.outputs[rows]
        jacobian = residual_jacobian(objective, points, outputs, jacobians.stacked, rows)
        gradient = np.matvec(jacobian, objective.residuals(points, outputs, rows))
        step = -np.matvec(pseudo_inverse(jacobian @ jacobian.mT), gradient)
        if (search.space.clip(points + step) != points + step).any():
            return
        outputs = outputs + np.vecmat(step, jacobians.stacked)
        predicted = predictions(objective, rows, objective.misfit(outputs, rows))
        likelihood = fit_noise(objective, rows, predicted, jacobians)
        driver.reweight(search.problem.weighted_by(objective.observations, likelihood, predicted))


def predictions(objective: Objective, rows: Indices, misfit: Array) -> Array:
    """For all observations, as they would be measured. Only `rows` have a fit, with this misfit."""
    fits = objective.observations.values.copy()
    fits[rows] += misfit
    return objective.problem.model.to_measured(fits)


def fit_noise(
    objective: Objective, rows: Indices, predicted: Array, jacobians: Jacobians | None
) -> Likelihood:
    """The likelihood with the most likely parameters for these observations."""
    likelihood = objective.observations.likelihood
    assert likelihood
    if likelihood.stated:
        return likelihood
    left = np.zeros(predicted.shape)
    left[rows] = likelihood.present[rows]
    if len(likelihood.segments) > 1 and jacobians:
        left[jacobians.rows] -= leverage(jacobians.weighted)
    able = [left[:, segment.place].sum(axis=1) >= MIN_DOF for segment in likelihood.segments]
    return likelihood.refitted(predicted, np.array(able))


def _weights_differ(old: Objective, new: Objective) -> Mask:
    rows = np.arange(len(old.observations))
    ratios = np.log(new.whitening.sd(rows) / old.whitening.sd(rows))
    ratios = np.broadcast_to(ratios, old.observations.values.shape)
    known = np.isfinite(ratios)
    # A factor common to all weights matters only against a prior.
    common = np.mean(ratios, axis=1, where=known) if new.space.priors else 0
    return np.hypot(np.std(ratios, axis=1, where=known), common) > SLIGHT


def _moved(old: Objective, search: Search, jacobians: Jacobians) -> Mask:
    """Whose Gauss-Newton step differs between the old weights and the new."""
    moved, steps = np.zeros(len(search.errors), dtype=bool), []
    if not jacobians:
        return moved
    rows, matrices = jacobians.rows, jacobians.stacked
    priors, pull = search.space.prior_terms(search.points[rows])
    for objective in (old, search.objective):
        jacobian = objective.weighted_jacobian(matrices, rows)
        gradient = np.matvec(jacobian, objective.working_residuals(search.outputs[rows], rows))
        covariance = pseudo_inverse(jacobian @ jacobian.mT + priors)
        steps.append(np.matvec(covariance, gradient + pull))
    change = np.vecmat(steps[1] - steps[0], jacobian)
    moved[rows] = np.vecdot(change, change) > ARRIVED**2
    return moved
