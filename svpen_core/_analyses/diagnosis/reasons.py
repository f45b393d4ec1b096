"""The verdict in words."""

import math
from typing import Any

from ..._inference.analysis import Context, Finding
from ..._spec.error import violations
from ..._spec.result import Cause, Verdict
from ..._spec.solver import Search
from ..goodness_of_fit import Residuals
from .causes import Standing, cause_of
from .other_starts import Restarted

MAX_NAMED = 3
STOPPED_EARLY = "The search ended before the best fit was reached."


class Diagnosis(Finding):
    """The `reason` and the `cause` of each result."""

    def __init__(self, context: Context) -> None:
        test, restarted = context.finding(Residuals), context.finding(Restarted)
        assert test
        again = restarted.found_again if restarted else context.found_again or ()
        self._causes: dict[int, Cause | None] = {}
        self._reasons: dict[int, str] = {}
        self._notes: dict[int, list[str]] = {}
        for row in range(len(context.search.calls)):
            standing, verdict = Standing(context, test, row, row in again), context.verdict(row)
            self._causes[row], self._reasons[row] = _explain(standing, verdict)
            if notes := _notes(standing, verdict):
                self._notes[row] = notes

    def fields(self, row: int) -> dict[str, Any]:
        return {"cause": self._causes[row], "reason": self._reasons[row]}

    def notes(self, row: int) -> list[str]:
        return self._notes.get(row, [])


def _explain(standing: Standing, verdict: Verdict) -> tuple[Cause | None, str]:
    search = standing.search
    if fault := search.objective.observations.faults.get(standing.row):
        return "data", fault
    outliers = _outliers_in_words(search, standing.test.outliers.get(standing.row, []))
    if verdict == "accepted":
        return None, f"The simulator confirms this state: {_in_words(standing)}.{outliers}"
    if verdict == "unchecked":
        return None, _unchecked_in_words(standing) + outliers
    cause, finding, advice = cause_of(standing)
    ran = search.errors[standing.row] < math.inf
    best = f"At the best state found, {_in_words(standing)}.{outliers}" if ran else ""
    return cause, " ".join(filter(None, [finding, best, advice]))


def _notes(standing: Standing, verdict: Verdict) -> list[str]:
    context, row, notes = standing.context, standing.row, []
    if (
        standing.search.criterion.threshold is None
        and verdict != "rejected"
        and standing.stopped_early
    ):
        notes.append(STOPPED_EARLY)
    if context.possible[row] and standing.search.failures[row]:
        why = "failed or passed the model's timeout" if standing.search.timeouts[row] else "failed"
        notes.append(f"Some calls {why}. A better state may lie where they did.")
    return notes


def _unchecked_in_words(standing: Standing) -> str:
    if not standing.search.objective.fits:
        return "This is the best state found. State a threshold to have it checked."
    if standing.stopped_early:
        advice = "Raise the budget" if standing.budget_spent else "Give a closer start"
        return f"The search stopped short of a minimum. {advice}."
    return "This is the best fit found. State a noise or a threshold to have it checked."


def _outliers_in_words(search: Search, outliers: list[tuple[int, float]]) -> str:
    if not outliers:
        return ""
    layout, axis = search.objective.observations.layout, search.problem.axis
    named = []
    for place, deviations in outliers[:MAX_NAMED]:
        where = layout.position(place)
        if axis is not None and axis.size == layout.size:
            where += f", at {axis.flat[place]:.8g} {search.problem.axis_unit}".rstrip() + ","
        named.append(f"{where} is {deviations:.0f} deviations off")
    more = f"; and {len(outliers) - MAX_NAMED} more" if len(outliers) > MAX_NAMED else ""
    return f" Outliers: {'; '.join(named)}{more}."


def _in_words(standing: Standing) -> str:
    search, row = standing.search, standing.row
    criterion, objective, error = search.criterion, search.objective, search.errors[row]
    if search.violations[row] > 0:
        parts = objective.parts(search.points[[row]], search.outputs[[row]], row)[0]
        if standing.context.possible[row]:
            return f"this is violated: {violations(objective.components, parts)}"
        broken = violations(objective.components, parts * objective.physical)
        return f"which is physically impossible, {broken}"
    if criterion.threshold is not None:
        side = "within" if standing.test.passed[row] else "above"
        return f"the error {error:.4g} is {side} the threshold {criterion.threshold:.4g}"
    if criterion.limit is None:
        return "every requirement is met" if criterion.given else f"the error is {error:.4g}"
    statistic, limit = standing.test.statistic.item(row), standing.test.limit.item(row)
    ratio = (statistic / standing.test.dof.item(row)) ** 0.5
    words = (
        f"the misfit is {ratio:.3g} times the noise (chi-square {statistic:.5g}, limit {limit:.5g})"
    )
    for name, own in standing.test.unfit.get(row, {}).items():
        words += f", and that of '{name}' is {own:.3g} times"
    if smooth := standing.test.smooth.get(row):
        words += f", but its smooth part alone is {smooth:.3g} times, which chance cannot give"
    return words
