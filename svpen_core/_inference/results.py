"""Turns a finished search and its findings into results. Only a model's objection runs more."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from .._spec.result import History, Result
from .analysis import Finding, Outcome
from .driver import Driver
from .objection import hear_objection
from .verdict import GoodnessOfFit, OtherStarts, VerdictInputs, judge

STOPPED_EARLY = "The search ended before the best fit was reached."


class ResultBuilder:
    """The numbers are worked out for the whole group, and the words for each observation."""

    def __init__(
        self, driver: Driver, outcome: Outcome, findings: Sequence[Finding], interrupted: bool
    ) -> None:
        self.driver, self.outcome, self.findings = driver, outcome, findings
        self.search, self.best, self.interrupted = driver.search, driver.progress, interrupted
        self.test = next(found for found in findings if isinstance(found, GoodnessOfFit))
        tally = next(
            (found for found in findings if isinstance(found, OtherStarts)), outcome.report
        )
        self.found_again = tally.found_again or ()
        objective, best = self.search.objective, self.best
        self.titles = _numbered([component.title() for component in objective.components])
        self.parts = np.full((len(best.errors), len(objective.components)), np.nan)
        if objective.plain_chi_square and len(objective.components) == 1:
            self.parts[:, 0] = best.errors
        elif len(rows := (best.errors < np.inf).nonzero()[0]):
            self.parts[rows] = objective.parts(best.points[rows], best.outputs[rows], rows)
        self.states = self.search.space.states(best.points).tolist()
        self.thresholds, self.model_notes = self._thresholds(), self.search.problem.model.notes()

    def results(self) -> list[Result]:
        return [self._result(row, history) for row, history in enumerate(self._histories())]

    def _result(self, row: int, history: History) -> Result:
        converged, search = self.outcome.converged.get(row), self.search
        found_again = row in self.found_again
        inputs = VerdictInputs(
            self.driver, row, self.interrupted, converged, found_again, self.parts[row], self.test
        )
        verdict, cause, reason = judge(inputs)
        fields, notes = self._fields(row), [*self.model_notes]
        for finding in self.findings:
            fields.update(finding.fields(row))
            notes += finding.notes(row)
        result = Result(verdict, reason, history=history, cause=cause, notes=notes, **fields)
        if search.criterion.threshold is None and verdict != "rejected" and inputs.stopped_early:
            notes.append(STOPPED_EARLY)
        if result.output is not None:
            if result.failures:
                why = "failed or passed the model's timeout" if result.timeouts else "failed"
                notes.append(f"Some calls {why}. A better state may lie where they did.")
            if not self.interrupted:
                hear_objection(result, search.objective.observations.slices)
            notes[:0] = search.problem.model.remarks(result)
        return result

    def _fields(self, row: int) -> dict[str, Any]:
        """Those that the search alone gives."""
        best, objective, space = self.best, self.search.objective, self.search.space
        observations, inverse_mode = objective.observations, self.outcome.inverse_mode
        # Past a model's own requirements its outputs only guide solvers, and are not shown.
        shown = not best.impossible[row]
        parts = zip(self.titles, self.parts[row].tolist(), objective.physical.tolist(), strict=True)
        runs = {}
        if data_sets := self.search.problem.data_sets:
            counts = np.full(len(data_sets), best.calls[row]) - best.spared.get(row, 0)
            runs = dict(zip(data_sets, counts.tolist(), strict=True))
        return {
            "state": space.named(self.states[row]),
            "error": float(best.errors[row]),
            "threshold": self.thresholds[row],
            "calls": int(best.calls[row]),
            "runs": runs,
            "mode": "inverse" if inverse_mode is not None and inverse_mode[row] else "optimization",
            "problem": self.search.problem,
            "label": observations.labels[row] if observations.labels else "",
            "failures": int(best.failures[row]),
            "timeouts": int(best.timeouts[row]),
            "trace": dict(self.outcome.report.trace),
            "observed_names": tuple(observations.slices),
            "parts": {name: value for name, value, own in parts if (value > 0 if own else shown)},
            "output": objective.layout.unflatten(best.outputs[row]) if shown else None,
        }

    def _thresholds(self) -> list[float | None]:
        """Where the error is chi-square, each observation has the limit of its own test."""
        criterion, limits = self.search.criterion, self.test.limit.tolist()
        own = criterion.tests_the_error
        return [limit if own and limit > 0 else criterion.target for limit in limits]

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
