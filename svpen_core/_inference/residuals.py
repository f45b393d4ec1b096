"""What the residuals say: whether they pass as noise, which stand out, and how likely they are."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import chdtri, ndtri

from .._base.arrays import Array, Indices, Mask
from .._numerics.covariance import leverage
from .._spec.criterion import FALSE_ALARMS
from .._spec.solver import Search
from .analysis import Context, Findings
from .reweighting import fit_noise, predictions

# However the residuals are correlated, a misfit of this many times the stated noise is rejected.
MAX_RATIO = 1.5
# A point is named if noise would go that far in one observation of so many...
NAMED_ONE_IN = 5000
# ...and its observation is rejected from this many deviations of a stated noise.
SPIKE = 10.0
# The fit follows a wild point, and an estimated noise grows with it, so it looks this much smaller.
SHRINKAGE, SHRINKAGE_IF_ESTIMATED = 0.8, 0.7
# The median absolute value of a standard normal variable.
MEDIAN_SIZE = 0.6745


@dataclass
class Residuals:
    """Every array has a row for each observation."""

    passed: Mask
    misfit: Array
    """The simulator's output less the observation."""
    standardised: Array
    """The same in units of the noise."""
    statistic: Array
    """Chi-square, if the noise is the criterion; and its degrees of freedom and its limit."""
    dof: Array
    limit: Array
    log_likelihood: Array
    parameters: dict[str, Array] = field(default_factory=dict)
    """Those of the noise that were fitted."""
    outliers: dict[int, list[tuple[int, float]]] = field(default_factory=dict)
    """By observation: the place and the deviations of each point that stands out, worst first."""
    spiked: set[int] = field(default_factory=set)
    """The observations that only such a point keeps from passing."""


def examine_residuals(context: Context, findings: Findings) -> Residuals:
    search, objective = context.search, context.search.objective
    shape, likelihood = objective.observations.values.shape, objective.observations.likelihood
    found = Residuals(
        search.passed(), *np.full((2, *shape), np.nan), *np.full((4, shape[0]), np.nan)
    )
    if likelihood is None or not len(rows := (search.errors < np.inf).nonzero()[0]):
        return found
    outputs = search.outputs[rows]
    weighted = objective.weighted(outputs, rows)
    if objective.gaussian and objective.linear:
        misfit = objective.whitening.undo(weighted, rows)  # the terms are not fitted a second time
    else:
        misfit = objective.misfit(outputs, rows)
    found.misfit[rows], found.standardised[rows] = misfit, weighted
    if not objective.fits:
        return found
    predicted = predictions(objective, rows, misfit)
    likelihood = fit_noise(objective, rows, predicted, findings.jacobians)
    densities = likelihood.pointwise("log_density", predicted, slice(None))
    found.log_likelihood[rows] = densities.sum(axis=1)[rows]
    for segment in likelihood.segments:
        for name in segment.model.fitted:
            key = f"{segment.name}.{name}" if len(likelihood.segments) > 1 else name
            found.parameters[key] = np.broadcast_to(segment.parameters[name][:, 0], shape[0])
        if segment.model.fitted and segment.model.gaussian:
            own = found.standardised[:, segment.place]
            count = np.count_nonzero(own, axis=1)[:, None]
            found.standardised[:, segment.place] = own / np.sqrt(
                np.vecdot(own, own)[:, None] / count
            )
    if search.criterion.limit is not None:
        test = search.criterion.test(search.points[rows], outputs, rows, weighted)
        found.statistic[rows], found.dof[rows], found.limit[rows] = *test, test.limit
        _allow_for_the_fit(search, findings, rows, found)
    _find_outliers(search, findings, rows, found)
    if likelihood.valid is not None:
        found.misfit[~likelihood.valid] = found.standardised[~likelihood.valid] = np.nan
    return found


def _allow_for_the_fit(search: Search, findings: Findings, rows: Indices, found: Residuals) -> None:
    """Two allowances that the criterion's own test cannot make, as they need the Jacobian."""
    if (fit := findings.fit) is None:
        return
    for row in rows[~found.passed[rows] & (search.violations[rows] == 0)].tolist():
        if (place := fit.places.get(row)) is None:
            continue
        robust = search.criterion.is_robust(search.points[[row]], search.outputs[[row]], row)
        if not (search.objective.chi_square or robust) and (findings.converged or {})[row]:
            # Another error leaves more chi-square than least squares, and its bars say so.
            found.statistic[row] -= max(fit.decrease[place], 0)
        if fit.correlation.found[place] and (white := fit.correlation.white[place]) < 1:
            # Only the share of the stated noise that is not seen to be white can be correlated.
            dof = max(fit.correlation.dof[place], 1)
            coloured = (1 - white) * found.dof[row] * chdtri(dof, FALSE_ALARMS) / dof
            allowed = min(white * found.limit[row] + coloured, MAX_RATIO**2 * found.dof[row])
            found.limit[row] = max(found.limit[row], allowed)
        found.passed[row] = found.statistic[row] <= found.limit[row]


def _find_outliers(search: Search, findings: Findings, rows: Indices, found: Residuals) -> None:
    objective, jacobians = search.objective, findings.jacobians
    if objective.dof < 1:
        return
    least = -ndtri(0.5 / NAMED_ONE_IN / objective.n_observed)
    peaks = np.maximum(found.standardised.max(axis=1), -found.standardised.min(axis=1))[rows]
    shrinkage = SHRINKAGE if objective.noise_stated else SHRINKAGE_IF_ESTIMATED
    for row in rows[peaks > least * shrinkage].tolist():
        sizes = np.abs(found.standardised[row])
        robust = search.criterion.is_robust(search.points[[row]], search.outputs[[row]], row)
        if jacobians and row in jacobians and not robust:
            followed = leverage(objective.weighted_jacobian(jacobians[row][None], row))[0]
            sizes = sizes / np.sqrt(np.maximum(1 - followed, 0.1))
        typical = np.median(sizes[sizes > 0]) / MEDIAN_SIZE
        if not objective.noise_stated:
            sizes, typical = sizes / typical, 1.0
        if len(places := np.flatnonzero(sizes > least * max(typical, 1))):
            places = places[np.argsort(-sizes[places])]
            found.outliers[row] = list(zip(places.tolist(), sizes[places].tolist(), strict=True))
            judged = objective.noise_stated and search.criterion.limit and not robust
            if judged and found.passed[row] and sizes[places[0]] >= SPIKE:
                found.passed[row] = False
                found.spiked.add(row)
