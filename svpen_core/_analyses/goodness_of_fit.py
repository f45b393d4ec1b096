"""What the residuals say: whether they pass as noise, which stand out, and how likely they are."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import chdtri, ndtri

from .._base.arrays import Array, Indices, Mask
from .._base.chi_square import FALSE_ALARMS, ChiSquareTest
from .._inference.analysis import Context, Finding
from .._inference.convergence import EXACT
from .._inference.reweighting import fit_noise, predictions
from .._numerics.covariance import leverage
from .._spec.likelihood import MIN_POINTS
from .._spec.solver import Search
from .smooth_misfit import smooth_deviance
from .uncertainty.laplace import LaplaceFit
from .uncertainty.nuisance import NuisanceEffects

# However the residuals are correlated, a misfit of this many times the stated noise is rejected.
MAX_RATIO = 1.5
# A noise has heavy tails from this mean deviance of a point, as Student's t up to about 7 dof.
HEAVY_TAILS = 1.2
# A point is named if noise would go that far in one observation of so many...
NAMED_ONE_IN = 5000
# ...and its observation is rejected from this many deviations of a stated noise.
SPIKE = 10.0
# More of them than this are blamed on the model, and not on the data.
FEW_SPIKES = 5
# The fit follows a wild point, and an estimated noise grows with it, so it looks this much smaller.
SHRINKAGE, SHRINKAGE_IF_ESTIMATED = 0.8, 0.7
# The median absolute value of a standard normal variable.
MEDIAN_SIZE = 0.6745


TOO_SHORT = "'{}' has too few values to estimate its noise, so it counts little. State its noise."
STRUCTURED = (
    "Neighbouring residuals are alike: {:.0%} of their variance is structured. The error bars "
    "allow for that as noise, but a model that misses something looks the same, and can bias the "
    "fit by more."
)


class Residuals(Finding):
    """The finding that the verdict rests on. Every array has a row for each observation."""

    def __init__(self, context: Context) -> None:
        self.objective, self.fit = context.search.objective, context.finding(LaplaceFit)
        shape, self.possible = self.objective.observations.values.shape, context.possible
        self.criterion = context.search.criterion
        self.passed: Mask = context.search.passed()
        self.statistic, self.dof, self.limit = np.full((3, shape[0]), np.nan)
        """Chi-square, if the noise is the criterion; and its degrees of freedom and its limit."""
        self.gain: Array = np.full(shape[0], np.nan)
        """The share of chi-square that a fit with no bounds would shed; NaN if not known."""
        self.outliers: dict[int, list[tuple[int, float]]] = {}
        """By observation: the place and deviations of each point that stands out, worst first."""
        self.spiked: set[int] = set()
        """The observations that only such a point keeps from passing."""
        self.unfit: dict[int, dict[str, float]] = {}
        """By observation: the outputs that fail their own test, and their misfit over the noise."""
        self.smooth: dict[int, float] = {}
        """By observation: the size over the noise of a smooth misfit that rejects it."""
        self.suspects: dict[int, list[str]] = {}
        """By observation: the fixed parameters that would let it pass if they were freed."""
        self.residual: Array = np.full(shape, np.nan)
        """The observation less the simulator's output."""
        self.standardised: Array = np.full(shape, np.nan)
        """The same in units of the noise."""
        self.rms, self.log_likelihood = np.full((2, shape[0]), np.nan)
        self.parameters: dict[str, Array] = {}
        """Those of the noise that were fitted."""

    def passes(self, row: int) -> bool:
        return bool(self.passed[row])

    def fields(self, row: int) -> dict[str, Any]:
        # Where the error is chi-square, each observation has the limit of its own test.
        limit, objective = self.limit.item(row), self.objective
        threshold = limit if limit > 0 and self.criterion.tests_the_error else self.criterion.target
        if not (self.possible[row] and objective.n_observed):
            return {"threshold": threshold}
        observed, residual = objective.observations.values[row], self.residual[row]
        if gaps := self._gaps(row):
            observed = np.where(np.isnan(residual), np.nan, observed)
        log_likelihood = self.log_likelihood.item(row)
        return {
            "threshold": threshold,
            "observed": observed,
            "residual": residual,
            "standardised": self.standardised[row],
            "rms": self.rms.item(row),
            "gaps": gaps,
            "noise_parameters": {k: values.item(row) for k, values in self.parameters.items()},
            "log_likelihood": log_likelihood if math.isfinite(log_likelihood) else None,
            "structured": self.fit.structured(row) if self.fit else None,
        }

    def notes(self, row: int) -> list[str]:
        notes = self._common_notes.copy()
        if (gaps := self._gaps(row)) and self.possible[row]:
            notes.append(f"Gaps in the data are left out: {gaps} of the values.")
        if self.fit and (share := self.fit.structured(row)) is not None:
            notes.append(STRUCTURED.format(share))
        return notes

    @cached_property
    def _common_notes(self) -> list[str]:
        objective, notes = self.objective, []
        if objective.fits and objective.dof < 0:
            notes.append(
                f"There are fewer observed values ({objective.observations.counts.max()}) than "
                f"unknowns ({objective.space.size + objective.linear}), "
                "so other states fit as well."
            )
        if likelihood := objective.observations.likelihood:
            notes += [TOO_SHORT.format(s.name) for s in likelihood.segments if s.too_short]
        return notes

    def _gaps(self, row: int) -> int:
        return self.objective.n_observed - self.objective.observations.counts.item(row)


def examine_residuals(context: Context) -> Residuals:
    """The chi-square test, outliers, the fitted noise and the log-likelihood."""
    search, objective, found = context.search, context.search.objective, Residuals(context)
    likelihood = objective.observations.likelihood
    if likelihood is None or not len(rows := (search.errors < np.inf).nonzero()[0]):
        return found
    outputs, fit = search.outputs[rows], found.fit
    at_hand = fit and objective.gaussian and [*fit.places] == rows.tolist()
    weighted = fit.residuals if fit and at_hand else objective.weighted(outputs, rows)
    if objective.gaussian:
        misfit = objective.whitening.undo(weighted, rows)  # no terms are fitted a second time
    else:
        misfit = objective.misfit(outputs, rows)
    found.residual[rows], found.standardised[rows] = -misfit, -weighted
    counts = np.maximum(objective.observations.counts[rows], 1)
    found.rms[rows] = np.sqrt(np.vecdot(misfit, misfit) / counts)
    if not objective.fits:
        return found
    predicted = predictions(objective, rows, misfit)
    likelihood = fit_noise(objective, rows, predicted, context.jacobians)
    densities = likelihood.pointwise("log_density", predicted, slice(None))
    found.log_likelihood[rows] = densities.sum(axis=1)[rows]
    for segment in [segment for segment in likelihood.segments if segment.estimated]:
        for name in segment.model.fitted:
            key = f"{segment.name}.{name}" if len(likelihood.segments) > 1 else name
            found.parameters[key] = np.broadcast_to(segment.parameters[name][:, 0], len(predicted))
        if segment.model.gaussian:
            own = found.standardised[:, segment.place]
            count = np.count_nonzero(own, axis=1)[:, None]
            found.standardised[:, segment.place] = own / np.sqrt(
                np.vecdot(own, own)[:, None] / count
            )
    if search.criterion.limit is not None:
        test = search.criterion.test(search.points[rows], outputs, rows, weighted)
        found.statistic[rows], found.dof[rows], found.limit[rows] = *test, test.limit
        _allow_for_the_fit(search, rows, found)
        _test_each_output(search, rows, weighted, found)
        _test_for_a_smooth_misfit(search, predicted, found)
    if objective.dof > 0:
        _find_outliers(context, rows, found)
    _find_causes(context, found)
    if likelihood.valid is not None:
        found.residual[~likelihood.valid] = found.standardised[~likelihood.valid] = np.nan
    return found


def _allow_for_the_fit(search: Search, rows: Indices, found: Residuals) -> None:
    """Three reasons to raise the limit that the criterion cannot see, as they need the Jacobian."""
    if (fit := found.fit) is None:
        return
    for row in rows[~found.passed[rows] & (search.violations[rows] == 0)].tolist():
        if (place := fit.places.get(row)) is None:
            continue
        if place in fit.equalities:  # each leaves the fit one unknown fewer
            found.dof[row] += len(fit.equalities[place])
            found.limit[row] = chdtri(found.dof[row], FALSE_ALARMS)
        limit, white = found.limit[row], fit.correlation.white[place]
        if fit.correlation.found[place] and white < 1 and search.objective.gaussian:
            # Only the share of the stated noise that is not seen to be white can be correlated.
            dof = max(fit.correlation.dof[place], 1)
            limit = white * limit + (1 - white) * found.dof[row] * chdtri(dof, FALSE_ALARMS) / dof
        # Another error than least squares leaves more chi-square, and its bars say how much.
        excess = min(fit.decrease[place], chdtri(1, FALSE_ALARMS) * fit.inefficiency[place])
        limit = min(limit + max(excess, 0), MAX_RATIO**2 * found.dof[row])
        found.limit[row] = max(found.limit[row], limit)
        found.passed[row] = found.statistic[row] <= found.limit[row]


def _find_causes(context: Context, found: Residuals) -> None:
    """For those that fail: what it would gain to drop the bounds, or to free a fixed parameter."""
    search, fit, freed = context.search, found.fit, context.finding(NuisanceEffects)
    for row in np.flatnonzero(~found.passed).tolist():
        if fit and row in fit.places:
            weighted = search.objective.working_residuals(search.outputs[[row]], row)[0]
            found.gain[row] = fit.decrease[fit.places[row]] / max(weighted @ weighted, 1e-300)
        excess = found.statistic[row] - found.limit[row]
        if freed and excess > 0:
            names, outwards = list(search.space.nuisance), search.space.outwards(search.points[row])
            found.suspects[row] = [names[at] for at in freed.suspects(row, excess, outwards)]


def _test_each_output(search: Search, rows: Indices, weighted: Array, found: Residuals) -> None:
    """A long output that fits must not hide a short one that does not."""
    slices = search.objective.observations.slices
    curves = {name: at for name, at in slices.items() if at.stop - at.start >= MIN_POINTS}
    if len(slices) < 2 or not curves:
        return
    moments, tested = search.criterion.tested(
        search.points[rows], search.outputs[rows], rows, weighted
    )
    for name, at in curves.items():
        test = ChiSquareTest.matched(weighted[:, at] ** 2, moments[..., at], tested[:, at])
        unfit = test.statistic > np.maximum(test.limit, MAX_RATIO**2 * test.dof)
        for index in np.flatnonzero(unfit).tolist():
            found.passed[rows[index]] = False
            ratio = (test.statistic[index] / test.dof[index]) ** 0.5
            found.unfit.setdefault(int(rows[index]), {})[name] = ratio


def _test_for_a_smooth_misfit(search: Search, predicted: Array, found: Residuals) -> None:
    """It is held to what takes a white Gaussian noise to `MAX_RATIO`."""
    likelihood, axis = search.objective.observations.likelihood, search.problem.axis
    assert likelihood
    most = MAX_RATIO**2 - 1
    for segment in [s for s in likelihood.segments if not (s.model.gaussian or s.model.fitted)]:
        first = np.nan_to_num(predicted[:1, segment.place])
        if segment.model.moments(first, **segment.at([0]))[0].mean() < HEAVY_TAILS:
            continue
        places = np.arange(predicted.shape[1])[segment.place]
        if axis is not None and axis.shape == places.shape:
            places = places[np.argsort(axis, kind="stable")]
        for row in np.flatnonzero(found.passed).tolist():
            own = places[likelihood.present[row, places]]
            if len(own) and np.mean(found.standardised[row, own] ** 2) > most:
                deviance = smooth_deviance(likelihood.part([row]), predicted[[row]], own)
                if deviance > most:
                    found.passed[row], found.smooth[row] = False, deviance**0.5


def _find_outliers(context: Context, rows: Indices, found: Residuals) -> None:
    search, jacobians = context.search, context.jacobians
    objective, criterion = search.objective, search.criterion
    assert objective.observations.likelihood
    least = -ndtri(0.5 / NAMED_ONE_IN / objective.n_observed)
    peaks = np.maximum(found.standardised.max(axis=1), -found.standardised.min(axis=1))[rows]
    shrinkage = SHRINKAGE if objective.noise_stated else SHRINKAGE_IF_ESTIMATED
    for row in rows[peaks > least * shrinkage].tolist():
        if criterion.threshold is not None and not context.converged.get(row):
            continue  # what stands out is the way that is left to go
        sizes = np.abs(found.standardised[row])
        robust = objective.is_robust(search.points[[row]], search.outputs[[row]], row)
        if jacobians and row in jacobians and not robust:
            followed = leverage(objective.weighted_jacobian(jacobians[row][None], row))[0]
            sizes = sizes / np.sqrt(np.maximum(1 - followed, 0.1))
        stated = np.zeros(len(sizes), dtype=bool)
        for segment in objective.observations.likelihood.segments:
            stated[segment.place] = not segment.model.fitted
        typical = np.median(sizes[sizes > 0]) / MEDIAN_SIZE
        sizes = np.where(stated, sizes, sizes / typical)
        rounding = EXACT * np.abs(objective.observations.values[row]).max()
        stands_out = np.where(
            stated,
            sizes > least * max(typical, 1),
            (sizes > least) & (abs(found.residual[row]) > rounding),
        )
        if not len(places := np.flatnonzero(stands_out)):
            continue
        places = places[np.argsort(-sizes[places])]
        found.outliers[row] = list(zip(places.tolist(), sizes[places].tolist(), strict=True))
        spikes = sizes[stands_out & stated & (sizes >= SPIKE)]
        if criterion.limit and len(spikes) and not robust:
            found.passed[row] = False
            if (
                len(spikes) <= FEW_SPIKES
                and found.statistic[row] - spikes @ spikes <= found.limit[row]
            ):
                found.spiked.add(row)
