"""The verdict on one observation, with its reason and, for a rejection, what to try."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from .._base.arrays import Array, Indices, Mask
from .._spec.error import violations
from .._spec.result import Cause, Verdict
from .._spec.solver import Search
from .analysis import Context, Finding
from .driver import Driver

# A state from which the linearised fit would shed this share of the misfit is no minimum, however
# far away that fit lies.
NEARLY_ALL = 0.9
# If that fit would shed this share, single points are not what is wrong.
MOST = 0.5
MAX_NAMED = 3


@dataclass
class GoodnessOfFit(Finding):
    """The finding that the verdict rests on. Every array has a row for each observation."""

    passed: Mask
    statistic: Array
    """Chi-square, if the noise is the criterion; and its degrees of freedom and its limit."""
    dof: Array
    limit: Array
    gain: Array
    """The share of chi-square that a fit with no bounds would shed; NaN if that is not known."""
    outliers: dict[int, list[tuple[int, float]]] = field(default_factory=dict)
    """By observation: the place and the deviations of each point that stands out, worst first."""
    spiked: set[int] = field(default_factory=set)
    """The observations that only such a point keeps from passing."""
    unfit: dict[int, dict[str, float]] = field(default_factory=dict)
    """By observation: the outputs that fail their own test, and their misfit over the noise."""
    suspects: dict[int, list[str]] = field(default_factory=dict)
    """By observation: the fixed parameters that would let it pass if they were freed."""


@dataclass
class OtherStarts(Finding):
    """Stands in for the tally of a solver that keeps none."""

    found_again: set[int]


@dataclass
class VerdictInputs:
    """Where the best state of one observation stands."""

    driver: Driver
    row: int
    interrupted: bool
    converged: bool | None
    """Whether it is a minimum; None if there was no Jacobian to tell by."""
    found_again: bool
    """Descents from independent starts have ended there too."""
    parts: Array
    test: GoodnessOfFit

    @property
    def passed(self) -> bool:
        return bool(self.test.passed[self.row])

    @property
    def edges(self) -> list[str]:
        """The parameters that are on a bound, in words."""
        space, point = self.driver.search.space, self.driver.search.points[self.row]
        indices = space.on_bound(point).nonzero()[0].tolist()
        return [f"{space.names[index]} is {space.which_bound(point, index)}" for index in indices]

    @property
    def budget_spent(self) -> bool:
        return bool(self.driver.progress.calls[self.row] >= self.driver.search.budget)

    @property
    def stopped_early(self) -> bool:
        if self.converged is None:
            return self.interrupted or self.budget_spent
        return not self.converged


def judge(state: VerdictInputs) -> tuple[Verdict, Cause | None, str]:
    search = state.driver.search
    if fault := search.objective.observations.faults.get(state.row):
        return "rejected", "data", fault
    outliers = _outliers_in_words(search, state.test.outliers.get(state.row, []))
    if state.passed and search.criterion.given:
        return "accepted", None, f"The simulator confirms this state: {_in_words(state)}.{outliers}"
    if state.passed and (state.converged or not state.interrupted):
        best, criterion = "state", "threshold"
        if search.objective.fits:
            best, criterion = "fit", "noise or a threshold"
        reason = f"This is the best {best} found. State a {criterion} to have it checked.{outliers}"
        if state.stopped_early and search.objective.fits:
            advice = "Raise the budget" if state.budget_spent else "Give a closer start"
            reason = f"The search stopped short of a minimum. {advice}.{outliers}"
        return "unchecked", None, reason
    cause, finding, advice = _cause(state)
    ran = search.errors[state.row] < math.inf
    standing = f"At the best state found, {_in_words(state)}.{outliers}" if ran else ""
    return "rejected", cause, " ".join(filter(None, [finding, standing, advice]))


def unconfirmed(context: Context, test: GoodnessOfFit) -> Indices:
    """The observations whose cause would be the model, if their minimum were found again."""
    rows, no_parts = [], np.empty(0)
    for row in np.flatnonzero(~test.passed & context.possible).tolist():
        minimum = context.converged.get(row)
        once = VerdictInputs(context._driver, row, False, minimum, False, no_parts, test)
        if _cause(once) != _cause(replace(once, found_again=True)):
            rows.append(row)
    return np.array(rows, dtype=np.intp)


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


def _in_words(state: VerdictInputs) -> str:
    search, best, row = state.driver.search, state.driver.progress, state.row
    criterion, components, error = search.criterion, search.objective.components, best.errors[row]
    if best.impossible[row]:
        broken = violations(components, state.parts * search.objective.physical)
        return f"which is physically impossible, {broken}"
    if best.violations[row] > 0:
        return f"this is violated: {violations(components, state.parts)}"
    if criterion.threshold is not None:
        side = "within" if state.passed else "above"
        return f"the error {error:.4g} is {side} the threshold {criterion.threshold:.4g}"
    if criterion.limit is None:
        return "every requirement is met" if criterion.given else f"the error is {error:.4g}"
    statistic, limit = state.test.statistic.item(row), state.test.limit.item(row)
    ratio = (statistic / state.test.dof.item(row)) ** 0.5
    words = (
        f"the misfit is {ratio:.3g} times the noise (chi-square {statistic:.5g}, limit {limit:.5g})"
    )
    for name, own in state.test.unfit.get(row, {}).items():
        words += f", and that of '{name}' is {own:.3g} times"
    return words


def _cause(state: VerdictInputs) -> tuple[Cause, str, str]:
    """The kind of rejection, what was found and what to do."""
    search, evaluator, row = state.driver.search, state.driver.evaluator, state.row
    calls, failures, ran = search.calls[row], search.failures[row], search.errors[row] < math.inf
    failing = evaluator.keeps_failing or 2 * failures > calls
    mend = f"Mend it, or narrow the bounds to where it runs. {evaluator.last_failure}"
    if state.interrupted:
        return "interrupted", "The search was interrupted.", ""
    # Points also stand out where a bound or a requirement holds the fit away from them.
    if row in state.test.spiked and not state.test.gain[row] > MOST:
        advice = 'Leave out what is faulty, or use noise = { use = "student" } for heavy tails.'
        return "data", "The noise cannot explain every point.", advice
    if not ran and not failing and not np.count_nonzero(search.scored().rows == row):
        finding = "The solver had no state compared with the observation."
        return "search", finding, "Raise the budget, or try another solver."
    if not ran and not failing:
        finding = "The error is not a finite number at any state that was tried."
        return "simulator", finding, "Check the simulator's output and the error components."
    if failing and not state.converged:
        return "simulator", f"The simulator keeps failing: {failures} of {calls} calls.", mend
    if state.budget_spent and not state.converged:
        finding = f"The budget of {search.budget} calls is spent."
        return "budget", finding, "Raise the budget, or narrow the bounds."
    if search.violations[row] > 0:
        finding = "No state was found that meets every requirement."
        return "requirement", finding, "Relax a requirement, or change the bounds."
    if failures and not state.converged:
        return "simulator", "The error still falls, towards states where calls fail.", mend
    gain, edges = state.test.gain[row], state.edges
    held = search.objective.constrained or not search.objective.chi_square
    if held and state.converged and not edges and gain > _excess(state) / 2:
        finding = "A requirement, a penalty or the kind of error keeps the state from the best fit."
        return "requirement", finding, "Relax it, or compare with the default error."
    if not state.converged or (not edges and gain > NEARLY_ALL):
        advice = "Give it bounds or a start of the right size, or try another solver."
        return "search", "The solver stopped before it reached a minimum.", advice
    if edges and (math.isnan(gain) or gain > _excess(state) / 2):
        finding = f"The optimum lies outside the bounds: {', '.join(edges)}."
        return "bounds", finding, "Widen the bounds."
    if suspects := state.test.suspects.get(row):
        names = ", ".join(f"`{name}`" for name in suspects)
        return "model", f"A fixed parameter seems to be off: {names}.", "Give it bounds to fit it."
    if not state.found_again:
        finding = "No passing state was found, but other starts did not confirm this minimum."
        advice = (
            "A better one may exist: give a closer start or narrower bounds, or raise the budget. "
            "If the same state keeps coming back, check the model."
        )
        return "search", finding, advice
    if not search.objective.fits:
        return "model", "No state was found with so low an error.", "Raise the threshold."
    level = "noise" if search.criterion.threshold is None else "threshold"
    advice = (
        "Check the model's settings, the fixed parameters and the units, and that the "
        f"{level} allows for model error."
    )
    also = "".join(f" Also, {edge}." for edge in edges[:3])
    return "model", "The model cannot explain the data.", advice + also


def _excess(state: VerdictInputs) -> float:
    """The share of the misfit that would have to go for the state to pass."""
    search, test, row = state.driver.search, state.test, state.row
    if search.criterion.limit:
        return 1 - test.limit[row] / test.statistic[row]
    target = search.criterion.target
    return 1 - target / search.errors[row] if target and search.objective.chi_square else 1
