"""Turns a finished search and its findings into results. It runs and computes nothing new."""

import math
from itertools import pairwise

import numpy as np

from .._base.arrays import Array
from .._spec.result import NOT_ASKED, NOT_FITTED, History, Result
from .alternatives import Answers
from .analysis import Findings
from .driver import Driver
from .uncertainty import LaplaceFit, widened
from .verdict import VerdictInputs, judge

ON_BOUND = 1e-9
# A rival widens the error bars if it is more than this many deviations away.
RIVAL_DEVIATIONS = 2.5
# A parameter is named as part of a combination if its tie is this share of the strongest.
STRONG_TIE = 0.3

STOPPED_EARLY = "The search ended before the best fit was reached."
WIDENED = "A distant state fits nearly as well, and the error bars are widened to reach it."
VARYING = "The noise is not the same at all points. The error bars allow for that."
TOO_SHORT = "'{}' has too few values to estimate its noise, so it counts little. State its noise."
BARS_OF_A_REJECTION = "The error bars assume a model that fits, so do not rely on them."


class ResultBuilder:
    """The numbers are worked out for the whole group, and the words for each observation."""

    def __init__(self, driver: Driver, findings: Findings, interrupted: bool) -> None:
        self.driver, self.findings, self.interrupted = driver, findings, interrupted
        search = self.search = driver.search
        best = self.best = driver.progress
        objective, space = search.objective, search.space
        assert findings.residuals
        self.residuals = findings.residuals
        self.lowest = best.points <= space.lower + ON_BOUND
        self.highest = best.points >= space.upper - ON_BOUND
        self.parts = np.full((len(best.errors), len(objective.components)), np.nan)
        if objective.plain_chi_square and len(objective.components) == 1:
            self.parts[:, 0] = best.errors
        elif len(rows := (best.errors < np.inf).nonzero()[0]):
            self.parts[rows] = objective.parts(best.points[rows], best.outputs[rows], rows)

    def results(self) -> list[Result]:
        search, best, findings = self.search, self.best, self.findings
        problem, objective, space = search.problem, search.objective, search.space
        observations, layout = objective.observations, objective.layout
        titles = _numbered([component.title() for component in objective.components])
        physical, notes = objective.physical.tolist(), self._shared_notes()
        states = space.states(best.points).tolist()
        residual, standardised = -self.residuals.misfit, -self.residuals.standardised
        counts, squares = observations.counts, np.vecdot(residual, residual)
        if any(gaps := (objective.n_observed - counts).tolist()):
            squares = np.nansum(residual**2, axis=1)
        rms = np.sqrt(squares / np.maximum(counts, 1)).tolist()
        covariances, thresholds, results = self._covariances(), self._thresholds(), []
        for row, history in enumerate(self._histories()):
            inputs = self._verdict_inputs(row)
            verdict, cause, reason = judge(inputs)
            inverse = findings.inverse_mode is not None and findings.inverse_mode[row]
            result = Result(
                verdict=verdict,
                reason=reason,
                state=dict(zip(space.names, states[row], strict=True), **space.given),
                uncertainty=dict.fromkeys([*space.names, *space.given]),
                error=float(best.errors[row]),
                threshold=thresholds[row],
                calls=int(best.calls[row]),
                mode="inverse" if inverse else "optimization",
                problem=problem,
                history=history,
                cause=cause,
                label=observations.labels[row] if observations.labels else "",
                failures=int(best.failures[row]),
                timeouts=int(best.timeouts[row]),
                notes=notes.copy(),
                trace=dict(findings.report.trace),
                observed_names=tuple(observations.slices),
            )
            # Past a model's own requirements its outputs only guide solvers, and are not shown.
            shown = not best.impossible[row]
            parts = zip(titles, self.parts[row].tolist(), physical, strict=True)
            result.parts = {name: v for name, v, own in parts if (v > 0 if own else shown)}
            if shown:
                result.output = layout.unflatten(best.outputs[row])
            if shown and objective.n_observed:
                result.observed, result.residual = observations.values[row], residual[row]
                result.rms, result.standardised = rms[row], standardised[row]
                if gaps[row]:
                    result.observed = np.where(np.isnan(residual[row]), np.nan, result.observed)
                    result.gaps = gaps[row]
                self._add_noise(result, row)
            answers = (findings.answers or {}).get(row)
            self._add_error_bars(result, row, covariances, answers)
            self._add_notes(result, inputs)
            if answers and answers.alternatives:
                self._add_alternatives(result, answers)
            results.append(result)
        return results

    def _thresholds(self) -> list[float | None]:
        """Where the error is chi-square, each observation has the limit of its own test."""
        criterion, limits = self.search.criterion, self.residuals.limit.tolist()
        own = criterion.tests_the_error
        return [limit if own and limit > 0 else criterion.target for limit in limits]

    def _add_noise(self, result: Result, row: int) -> None:
        residuals, fit = self.residuals, self.findings.fit
        for name, values in residuals.parameters.items():
            result.noise_parameters[name] = float(values[row])
        if math.isfinite(log_likelihood := float(residuals.log_likelihood[row])):
            result.log_likelihood = log_likelihood
        if result.gaps:
            result.notes.append(f"Gaps in the data are left out: {result.gaps} of the values.")
        if fit and row in fit.places and fit.correlation.found[fit.places[row]]:
            result.structured = float(fit.correlation.share[fit.places[row]])
            result.notes.append(
                f"Neighbouring residuals are alike: {result.structured:.0%} of their variance is "
                "structured. The error bars allow for that as noise, but a model that misses "
                "something looks the same, and can bias the fit by more."
            )
        if nuisance := (self.findings.nuisance or {}).get(row):
            result.nuisance = {effect.name: float(effect.value) for effect in nuisance.effects}
            result.notes += map(str, nuisance.effects)

    def _shared_notes(self) -> list[str]:
        objective, notes = self.search.objective, [*self.search.problem.model.notes()]
        if objective.fits and objective.dof < 0:
            notes.append(
                f"There are fewer observed values ({objective.observations.counts.max()}) than "
                f"unknowns ({objective.space.size + objective.linear}), "
                "so other states fit as well."
            )
        likelihood = objective.observations.likelihood
        for segment in likelihood.segments if likelihood else ():
            if segment.too_short:
                notes.append(TOO_SHORT.format(segment.name))
        return notes

    def _verdict_inputs(self, row: int) -> VerdictInputs:
        fit, passed, edges = self.findings.fit, bool(self.residuals.passed[row]), []
        place = fit.places.get(row) if fit else None
        if not passed:
            on_bound = (self.lowest[row] | self.highest[row]).nonzero()[0]
            edges = [f"{self.search.space.names[i]} is {self._edge(row, i)}" for i in on_bound]
        return VerdictInputs(
            driver=self.driver,
            row=row,
            passed=passed,
            interrupted=self.interrupted,
            converged=(self.findings.converged or {}).get(row),
            parts=self.parts[row],
            residuals=self.residuals,
            edges=edges,
            nuisance=(self.findings.nuisance or {}).get(row),
            decrease=fit.decrease[place] if fit and place is not None else None,
        )

    def _edge(self, row: int, index: int) -> str:
        return f"on its {'lower' if self.lowest[row, index] else 'upper'} bound"

    def _covariances(self) -> Array:
        """In the parameters' own units; NaN where there is no error bar."""
        if (fit := self.findings.fit) is None:
            return np.empty(0)
        rows = np.array(list(fit.places))
        scale = self.search.space.dvalue_dx(self.best.points[rows])
        lacking = fit.unresolved | self.lowest[rows] | self.highest[rows]
        scale[lacking | ~fit.known[:, None]] = np.nan
        covariance = fit.covariance.copy()
        for row, nuisance in (self.findings.nuisance or {}).items():
            covariance[fit.places[row]] += nuisance.covariance
        return covariance * scale[:, :, None] * scale[:, None, :]

    def _add_error_bars(
        self, result: Result, row: int, covariances: Array, answers: Answers | None
    ) -> None:
        fit, space = self.findings.fit, self.search.space
        if fit is None or row not in fit.places or not self.search.wants_jacobian:
            result.doubts = dict.fromkeys(space.names, self._why_no_bars(row))
            return
        covariance = unwidened = covariances[fit.places[row]]
        for rival in answers.rivals if answers else ():
            offset = space.states(rival) - space.states(self.best.points[row])
            if (offset**2 > RIVAL_DEVIATIONS**2 * covariance.diagonal()).any():
                covariance = widened(covariance, offset / 2)
        for index, deviation in enumerate(np.sqrt(np.abs(covariance.diagonal())).tolist()):
            if 0 < deviation < np.inf:
                result.uncertainty[space.names[index]] = deviation
            else:
                result.doubts[space.names[index]] = self._doubt(fit, row, index)
        if len(result.doubts) < space.size:
            result.covariance = covariance
            result.noise = "stated" if self.search.objective.noise_stated else "estimated"
            if fit.varying[fit.places[row]]:
                result.notes.append(VARYING)
            if result.verdict == "rejected":
                result.notes.append(BARS_OF_A_REJECTION)
            if covariance is not unwidened:
                result.notes.append(WIDENED)

    def _add_notes(self, result: Result, inputs: VerdictInputs) -> None:
        unforced = self.search.criterion.threshold is None and result.verdict != "rejected"
        if unforced and inputs.stopped_early:
            result.notes.append(STOPPED_EARLY)
        if result.output is not None:
            if result.failures:
                why = "failed or passed the model's timeout" if result.timeouts else "failed"
                result.notes.append(f"Some calls {why}. A better state may lie where they did.")
            result.notes[:0] = self.search.problem.model.remarks(result)

    def _add_alternatives(self, result: Result, answers: Answers) -> None:
        space, objective = self.search.space, self.search.objective
        for values in space.states(np.array(answers.alternatives)).tolist():
            result.alternatives.append(dict(zip(space.names, values, strict=True), **space.given))
        note = (
            f"The answer is not unique: {len(result.alternatives)} other distinct state(s) also "
            "pass. They are listed as alternatives."
        )
        if answers.ends_reached:
            note += " The ends of the ranges were sought, each with all other parameters free."
        elif answers.ends_reached is not None:
            note += " The ranges may be too narrow: not every end was reached."
            note += " A larger budget may help."
        elif objective.fits and objective.dof < 0:
            note += " They are only a sample: set alternatives = 3 to seek the full ranges."
        result.notes.append(note)

    def _doubt(self, fit: LaplaceFit, row: int, index: int) -> str:
        place, names = fit.places[row], self.search.space.names
        if (nuisance := (self.findings.nuisance or {}).get(row)) and not nuisance.tested:
            return "the nuisance parameters could not be tried; raise the budget, or set sd = 0"
        if fit.idle[place, index]:
            return "has no effect that the data can show"
        if self.lowest[row, index] or self.highest[row, index]:
            return self._edge(row, index)
        if fit.unresolved[place, index]:
            coupling = fit.coupling[place]
            ties = np.abs(coupling[index]) / np.sqrt(coupling.diagonal())
            ties[fit.idle[place]] = ties[index] = 0
            partners = [names[i] for i in np.flatnonzero(ties > STRONG_TIE * ties.max())]
            return f"fixed only in combination with {', '.join(partners) or 'the linear terms'}"
        return "the fit leaves no residual to estimate the noise from; state the noise"

    def _why_no_bars(self, row: int) -> str:
        if not self.search.objective.fits:
            return NOT_FITTED
        if not self.search.wants_jacobian:
            return NOT_ASKED
        if self.best.impossible[row]:
            return "no usable state was found"
        if self.best.calls[row] >= self.search.budget:
            return "no calls were left for error bars"
        return "the derivatives could not be measured here"

    def _histories(self) -> list[History]:
        runs = self.best.scored()
        order = runs.rows.argsort(kind="stable")
        calls, errors = runs.calls[order], runs.errors[order]
        states = self.search.space.states(runs.points[order])
        ends = runs.rows[order].searchsorted(np.arange(len(self.parts) + 1)).tolist()
        return [History(calls[a:b], states[a:b], errors[a:b]) for a, b in pairwise(ends)]


def _numbered(titles: list[str]) -> list[str]:
    """Titles made distinct."""
    return [
        f"{title} {titles[: i + 1].count(title)}" if titles.count(title) > 1 else title
        for i, title in enumerate(titles)
    ]
