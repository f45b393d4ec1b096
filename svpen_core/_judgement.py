"""Turns a finished search into results: verdict, reason, error bars and what else passed."""

from collections.abc import Iterator

import numpy as np

from ._arrays import Array, Mask
from ._errors import violations
from ._evaluator import Evaluator
from ._referee import keeps_failing
from ._result import Cause, History, Result, Verdict
from ._search import Search
from ._uncertainty import Spread, linearise

ON_BOUND = 1e-9


class Judgement:
    """The numbers are worked out for the whole group at once, the words for each observation."""

    def __init__(self, search: Search, evaluator: Evaluator, uncertainty: bool) -> None:
        self.search, self.evaluator, self.uncertainty = search, evaluator, uncertainty
        objective, space = search.objective, search.space
        self.ran = search.errors < np.inf
        self.passed = search.passed()
        self.states = space.states(search.points)
        self.lowest = search.points <= space.lower + ON_BOUND
        self.highest = search.points >= space.upper - ON_BOUND
        self.parts = np.full((len(self.ran), len(objective.components)), np.nan)
        self.residuals = np.full(objective.observations.values.shape, np.nan)
        self.misfits = np.full(len(self.ran), np.nan)
        if len(rows := np.flatnonzero(self.ran)):
            points, outputs = search.points[rows], search.outputs[rows]
            self.parts[rows] = objective.parts(points, outputs, rows)
            self.residuals[rows] = -objective.weighted(outputs, rows) * objective.noise(rows)
            if search.criterion.limit:
                plain = objective.chi_square
                self.misfits[rows] = (
                    search.errors[rows] if plain else objective.misfit(points, outputs, rows)
                )
        self.spread, self.places = self._linearise()

    def _linearise(self) -> tuple[Spread | None, dict[int, int]]:
        search = self.search
        if not search.objective.fits:
            return None, {}
        usable = [row for row, slopes in search.slopes.items() if self.ran[row]]
        if not usable:
            return None, {}
        slopes = np.array([search.slopes[row] for row in usable])
        sound = np.isfinite(slopes).all(axis=(1, 2))
        rows = np.array(usable)[sound]
        if not len(rows):
            return None, {}
        spread = linearise(
            search.objective, rows, search.points[rows], search.outputs[rows], slopes[sound],
            search.converged[rows], search.problem.correlated,
        )  # fmt: skip
        return spread, {row: place for place, row in enumerate(rows.tolist())}

    def results(self, informed: Mask, interrupted: bool = False) -> Iterator[Result]:
        """`informed` marks the observations that a first guess from earlier knowledge settled."""
        search, problem = self.search, self.search.problem
        objective, space = search.objective, search.space
        observations, layout = objective.observations, objective.layout
        titles = _numbered([component.title() for component in objective.components])
        notes = [*problem.model.notes()]
        if objective.fits and objective.freedom < 0:
            notes.append(
                f"There are fewer observed values ({objective.points}) than unknowns "
                f"({space.size + objective.linear}), so other states fit as well as this one."
            )
        rms = np.sqrt(np.vecdot(self.residuals, self.residuals) / max(objective.points, 1)).tolist()
        covariances, deviations = self._error_bars()
        for row, history in enumerate(self._histories()):
            verdict, cause, reason = self._verdict(row, interrupted)
            result = Result(
                verdict=verdict,
                reason=reason,
                state=dict(zip(space.names, self.states[row].tolist(), strict=True), **space.given),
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
                notes=notes.copy(),
                trace=search.trace,
                observed_names=tuple(observations.slices),
            )
            if self.ran[row]:
                result.output = layout.unflatten(search.outputs[row])
                result.parts = dict(zip(titles, self.parts[row].tolist(), strict=True))
                if objective.points:
                    result.observed, result.residual = observations.values[row], self.residuals[row]
                    result.rms = rms[row]
            if (place := self.places.get(row)) is not None and self.uncertainty:
                self._add_error_bars(result, row, covariances[place], deviations[place])
            else:
                result.doubts = dict.fromkeys(space.names, self._why_no_bars(row))
            if (
                verdict != "rejected"
                and not search.converged[row]
                and search.criterion.threshold is None
            ):
                result.notes.append("The search ended before the best fit was reached.")
            yield result

    def _error_bars(self) -> tuple[Array, list[list[float]]]:
        if self.spread is None:
            return np.empty(0), []
        rows = list(self.places)
        stretch = self.search.space.stretch(self.search.points[rows])
        lacking = self.spread.unresolved | self.lowest[rows] | self.highest[rows]
        stretch[lacking | ~self.spread.known[:, None]] = np.nan
        covariances = self.spread.covariance * stretch[:, :, None] * stretch[:, None, :]
        return covariances, np.sqrt(np.abs(np.einsum("nii->ni", covariances))).tolist()

    def _add_error_bars(
        self, result: Result, row: int, covariance: Array, deviations: list[float]
    ) -> None:
        assert self.spread
        for index, (name, deviation) in enumerate(
            zip(self.search.space.names, deviations, strict=True)
        ):
            if 0 < deviation < np.inf:
                result.uncertainty[name] = deviation
            else:
                result.doubts[name] = self._doubt(row, index)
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

    def _doubt(self, row: int, index: int) -> str:
        assert self.spread
        place, names = self.places[row], self.search.space.names
        if self.spread.idle[place, index]:
            return "has no effect that the data can show"
        if self.lowest[row, index] or self.highest[row, index]:
            return f"on its {'lower' if self.lowest[row, index] else 'upper'} bound"
        if self.spread.unresolved[place, index]:
            ties = np.abs(self.spread.coupling[place, index]) * ~self.spread.idle[place]
            ties[index] = 0
            partners = [names[i] for i in np.flatnonzero(ties > 0.3 * ties.max())]
            return f"fixed only in combination with {', '.join(partners) or 'the linear terms'}"
        return "the fit leaves no residual to estimate the noise from; state the noise"

    def _why_no_bars(self, row: int) -> str:
        if not self.uncertainty:
            return "error bars were not asked for"
        if not self.search.objective.fits:
            return "the error holds no misfit to data"
        if self.ran[row] and self.search.calls[row] >= self.search.budget:
            return "no calls were left for error bars"
        return "the slopes could not be measured here"

    def _verdict(self, row: int, interrupted: bool) -> tuple[Verdict, Cause | None, str]:
        search, criterion = self.search, self.search.criterion
        if fault := search.objective.observations.faults.get(row):
            return "rejected", "data", fault
        if self.passed[row] and criterion.given:
            return "accepted", None, f"The simulator confirms this state: {self._standing(row)}."
        if self.passed[row] and (search.converged[row] or not interrupted):
            return (
                "unchecked",
                None,
                "This is the best fit found. State a noise or a threshold to have it checked.",
            )
        cause, advice = self._cause(row, interrupted)
        standing = f" At the best state found, {self._standing(row)}." if self.ran[row] else ""
        return "rejected", cause, advice.replace("{}", standing, 1)

    def _standing(self, row: int) -> str:
        """How the state stands against the criterion."""
        search, criterion = self.search, self.search.criterion
        if search.violations[row] > 0:
            return f"this is violated: {violations(search.objective.components, self.parts[row])}"
        if criterion.threshold is not None:
            side = "within" if self.passed[row] else "above"
            return f"the error {search.errors[row]:.4g} is {side} the threshold {criterion.threshold:.4g}"
        if criterion.limit is None:
            return (
                "every requirement is met"
                if criterion.given
                else f"the error is {search.errors[row]:.4g}"
            )
        ratio = (self.misfits[row] / max(search.objective.freedom, 1)) ** 0.5
        return (
            f"the misfit is {ratio:.3g} times the noise "
            f"(chi-square {self.misfits[row]:.5g}, limit {criterion.limit:.5g})"
        )

    def _cause(self, row: int, interrupted: bool) -> tuple[Cause, str]:
        """Why the state was rejected, with {} where its standing belongs."""
        search = self.search
        calls, failures, converged = search.calls[row], search.failures[row], search.converged[row]
        if interrupted:
            return "interrupted", "The search was interrupted.{}"
        failing = keeps_failing(self.evaluator) or 2 * failures > calls
        if not self.ran[row] and not failures and not failing:
            return "simulator", "The error is not a finite number at any state that was tried.{}"
        if not self.ran[row] or (failing and not converged):
            return "simulator", (
                f"The simulator keeps failing: {failures} of {calls} calls.{{}} Mend it, or narrow "
                f"the bounds to where it runs. {self.evaluator.last_failure}"
            )
        if calls >= search.budget and not converged:
            return "budget", (
                f"The budget of {search.budget} calls is spent.{{}} Raise the budget, or narrow the bounds."
            )
        if search.violations[row] > 0:
            return (
                "requirement",
                "No state was found that meets every requirement.{} Relax it, or widen the bounds.",
            )
        edges = [
            f"{name} is on its {'lower' if low else 'upper'} bound"
            for name, low, high in zip(
                search.space.names, self.lowest[row], self.highest[row], strict=True
            )
            if low or high
        ]
        place = self.places.get(row)
        if edges and (
            place is None or (self.spread and self.spread.gain[place] > self._needed(row))
        ):
            return (
                "bounds",
                f"The optimum lies outside the bounds: {', '.join(edges)}.{{}} Widen the bounds.",
            )
        level = "threshold" if search.criterion.threshold is not None else "noise"
        return "model", (
            "The model cannot explain the data.{} Check the model's settings, the fixed "
            f"parameters and the units, and that the {level} allows for model error."
            + "".join(f" Also, {edge}." for edge in edges[:3])
        )

    def _needed(self, row: int) -> float:
        """The share of the misfit that wider bounds must remove, to be the likely cure."""
        search, target = self.search, self.search.criterion.target
        excess = 1 - target / search.errors[row] if target and search.objective.chi_square else 1
        return 0.5 * excess

    def _histories(self) -> Iterator[History]:
        search = self.search
        log = search.log
        rows = np.concatenate([np.empty(0, np.intp), *(entry[0] for entry in log)])
        order = np.argsort(rows, kind="stable")
        calls = np.concatenate([np.empty(0, np.intp), *(entry[1] for entry in log)])[order]
        points = np.concatenate([search.points[:0], *(entry[2].points for entry in log)])
        errors = np.concatenate([np.empty(0), *(entry[2].errors for entry in log)])[order]
        states = search.space.states(points[order])
        ends = np.searchsorted(rows[order], np.arange(len(self.ran) + 1)).tolist()
        for start, stop in zip(ends, ends[1:], strict=False):  # noqa: RUF007
            yield History(calls[start:stop], states[start:stop], errors[start:stop])


def _numbered(titles: list[str]) -> list[str]:
    """Titles made distinct."""
    return [
        f"{title} {titles[: i + 1].count(title)}" if titles.count(title) > 1 else title
        for i, title in enumerate(titles)
    ]
