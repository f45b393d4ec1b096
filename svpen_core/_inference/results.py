"""Turns a finished search into results: the numbers for the whole group, then each one's words."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from .._base.arrays import Array, Mask
from .._execution.evaluator import Evaluator
from .._spec.result import NOT_ASKED, NOT_FITTED, History, Result
from .._spec.solver import Search
from .uncertainty import Spread, linearise
from .verdict import Standing

ON_BOUND = 1e-9


class Judgement:
    def __init__(self, search: Search, evaluator: Evaluator, uncertainty: bool) -> None:
        self.search, self.evaluator, self.uncertainty = search, evaluator, uncertainty
        objective, space = search.objective, search.space
        ran = search.errors < np.inf
        # Past a model's own requirements its outputs only guide solvers, and are not shown.
        self.real = ran & ~search.impossible
        self.passed = search.passed()
        self.lowest = search.points <= space.lower + ON_BOUND
        self.highest = search.points >= space.upper - ON_BOUND
        self.parts = np.full((len(ran), len(objective.components)), np.nan)
        self.residuals = np.full(objective.observations.values.shape, np.nan)
        self.misfits = search.errors.copy()
        if len(rows := ran.nonzero()[0]):
            points, outputs = search.points[rows], search.outputs[rows]
            self.parts[rows] = objective.parts(points, outputs, rows)
            self.residuals[rows] = objective.weighted(outputs, rows) * -objective.noise(rows)
            if search.criterion.limit and not objective.chi_square:
                self.misfits[rows] = objective.misfit(points, outputs, rows)
        self.spread, self.places = self._linearise()
        """The linearised fits, and the place among them of each observation that has one."""

    def _linearise(self) -> tuple[Spread | None, dict[int, int]]:
        search = self.search
        usable = [row for row in search.slopes if self.real[row]]
        if not usable or not search.objective.fits:
            return None, {}
        slopes = np.array([search.slopes[row] for row in usable])
        sound = np.isfinite(slopes).all(axis=(1, 2))
        rows = np.array(usable)[sound]
        if not len(rows):
            return None, {}
        spread = linearise(search, rows, slopes[sound])
        return spread, {row: place for place, row in enumerate(rows.tolist())}

    def results(self, informed: Mask, interrupted: bool = False) -> Iterator[Result]:
        """`informed` marks the observations that a first guess from earlier knowledge settled."""
        search, problem = self.search, self.search.problem
        objective, space = search.objective, search.space
        observations, layout = objective.observations, objective.layout
        titles = _numbered([component.title() for component in objective.components])
        physical, notes = objective.physical.tolist(), self._shared_notes()
        states = space.states(search.points).tolist()
        rms = np.sqrt(np.vecdot(self.residuals, self.residuals) / max(objective.points, 1)).tolist()
        covariances, deviations = self._error_bars()
        for row, history in enumerate(self._histories()):
            verdict, cause, reason = self._standing(row).judge(interrupted)
            real = self.real[row]
            result = Result(
                verdict=verdict,
                reason=reason,
                state=dict(zip(space.names, states[row], strict=True), **space.given),
                uncertainty=dict.fromkeys([*space.names, *space.given]),
                error=float(search.errors[row]),
                threshold=search.criterion.target,
                calls=int(search.calls[row]),
                mode="inverse" if informed[row] else "optimization",
                problem=problem,
                history=history,
                cause=cause,
                label=observations.labels[row] if observations.labels else "",
                failures=int(search.failures[row]),
                timeouts=int(search.timeouts[row]),
                notes=notes.copy(),
                trace=search.trace,
                observed_names=tuple(observations.slices),
            )
            parts = zip(titles, self.parts[row].tolist(), physical, strict=True)
            result.parts = {name: v for name, v, own in parts if (v > 0 if own else real)}
            if real:
                result.output = layout.unflatten(search.outputs[row])
            if real and objective.points:
                result.observed, result.residual = observations.values[row], self.residuals[row]
                result.rms = rms[row]
            if (place := self.places.get(row)) is not None and self.uncertainty:
                self._add_error_bars(result, row, covariances[place], deviations[place])
            else:
                result.doubts = dict.fromkeys(space.names, self._why_no_bars(row))
            short = not search.converged[row] and search.criterion.threshold is None
            if short and verdict != "rejected":
                result.notes.append("The search ended before the best fit was reached.")
            if result.failures and real:
                why = "failed or passed the model's timeout" if result.timeouts else "failed"
                result.notes.append(f"Some calls {why}. A better state may lie where they did.")
            if real:
                result.notes[:0] = problem.model.remarks(result)
            yield result

    def _shared_notes(self) -> list[str]:
        objective, notes = self.search.objective, [*self.search.problem.model.notes()]
        if objective.fits and objective.freedom < 0:
            notes.append(
                f"There are fewer observed values ({objective.points}) than unknowns "
                f"({objective.space.size + objective.linear}), so other states fit as well."
            )
        return notes

    def _standing(self, row: int) -> Standing:
        passed, place, edges = self.passed[row], self.places.get(row), []
        if not passed:
            on_bound = (self.lowest[row] | self.highest[row]).nonzero()[0]
            edges = [f"{self.search.space.names[i]} is {self._edge(row, i)}" for i in on_bound]
        gain = self.spread.gain[place] if self.spread and place is not None else None
        return Standing(
            self.search,
            self.evaluator,
            row,
            passed,
            self.parts[row],
            self.misfits[row],
            edges,
            gain,
        )

    def _edge(self, row: int, index: int) -> str:
        return f"on its {'lower' if self.lowest[row, index] else 'upper'} bound"

    def _error_bars(self) -> tuple[Array, list[list[float]]]:
        """Covariances and deviations in the parameters' own units; NaN where there is none."""
        if self.spread is None:
            return np.empty(0), []
        rows = np.array(list(self.places))
        stretch = self.search.space.stretch(self.search.points[rows])
        lacking = self.spread.unresolved | self.lowest[rows] | self.highest[rows]
        stretch[lacking | ~self.spread.known[:, None]] = np.nan
        covariances = self.spread.covariance * stretch[:, :, None] * stretch[:, None, :]
        return covariances, np.sqrt(np.abs(covariances.diagonal(0, 1, 2))).tolist()

    def _add_error_bars(
        self, result: Result, row: int, covariance: Array, deviations: list[float]
    ) -> None:
        assert self.spread
        for index, name in enumerate(self.search.space.names):
            if 0 < deviations[index] < np.inf:
                result.uncertainty[name] = deviations[index]
            else:
                result.doubts[name] = self._doubt(self.spread, row, index)
        if len(result.doubts) == len(deviations):
            return
        result.covariance = covariance
        result.noise = "stated" if self.search.objective.noisy else "estimated"
        if self.spread.correlated[self.places[row]]:
            result.notes.append(
                "Neighbouring residuals are alike, as when the model misses something. The error "
                "bars allow for that, but not for a bias that the fit absorbs."
            )
        if result.verdict == "rejected":
            result.notes.append("The error bars assume a model that fits, so do not rely on them.")

    def _doubt(self, spread: Spread, row: int, index: int) -> str:
        place, names = self.places[row], self.search.space.names
        if spread.idle[place, index]:
            return "has no effect that the data can show"
        if self.lowest[row, index] or self.highest[row, index]:
            return self._edge(row, index)
        if spread.unresolved[place, index]:
            coupling = spread.coupling[place]
            ties = np.abs(coupling[index]) / np.sqrt(coupling.diagonal()) * ~spread.idle[place]
            ties[index] = 0
            partners = [names[i] for i in np.flatnonzero(ties > 0.3 * ties.max())]
            return f"fixed only in combination with {', '.join(partners) or 'the linear terms'}"
        return "the fit leaves no residual to estimate the noise from; state the noise"

    def _why_no_bars(self, row: int) -> str:
        if not self.uncertainty:
            return NOT_ASKED
        if not self.search.objective.fits:
            return NOT_FITTED
        if not self.real[row]:
            return "no usable state was found"
        if self.search.calls[row] >= self.search.budget:
            return "no calls were left for error bars"
        return "the slopes could not be measured here"

    def _histories(self) -> Iterator[History]:
        runs = self.search.scored()
        order = runs.rows.argsort(kind="stable")
        calls, errors = runs.calls[order], runs.errors[order]
        states = self.search.space.states(runs.points[order])
        ends = runs.rows[order].searchsorted(np.arange(len(self.real) + 1)).tolist()
        for start, stop in pairwise(ends):
            yield History(calls[start:stop], states[start:stop], errors[start:stop])


def _numbered(titles: list[str]) -> list[str]:
    """Titles made distinct."""
    return [
        f"{title} {titles[: i + 1].count(title)}" if titles.count(title) > 1 else title
        for i, title in enumerate(titles)
    ]
