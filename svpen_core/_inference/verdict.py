"""The verdict on one observation, with its reason and, for a rejection, what to try."""

import math
from dataclasses import dataclass

from .._base.arrays import Array
from .._spec.error import violations
from .._spec.result import Cause, Verdict
from .._spec.solver import Search
from .driver import Driver
from .nuisance import Nuisance
from .residuals import Residuals

# A state from which the linearised fit would shed this share of the misfit is no minimum, however
# far away that fit lies.
NEARLY_ALL = 0.9
MAX_NAMED = 3


@dataclass
class VerdictInputs:
    """Where the best state of one observation stands."""

    driver: Driver
    row: int
    passed: bool
    interrupted: bool
    converged: bool | None
    """Whether it is a minimum; None if there was no Jacobian to tell by."""
    parts: Array
    residuals: Residuals
    edges: list[str]
    """The parameters that are on a bound, in words."""
    nuisance: Nuisance | None
    decrease: float | None
    """By how much chi-square would fall without the bounds, if that is known."""

    @property
    def gain(self) -> float | None:
        """The same, as a share of chi-square."""
        if self.decrease is None:
            return None
        objective = self.driver.search.objective
        weighted = objective.working_residuals(self.driver.search.outputs[[self.row]], self.row)[0]
        return self.decrease / max(weighted @ weighted, 1e-300)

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
    outliers = _outliers_in_words(search, state.residuals.outliers.get(state.row, []))
    if state.passed and search.criterion.given:
        return "accepted", None, f"The simulator confirms this state: {_in_words(state)}.{outliers}"
    if state.passed and (state.converged or not state.interrupted):
        best, criterion = "state", "threshold"
        if search.objective.fits:
            best, criterion = "fit", "noise or a threshold"
        reason = f"This is the best {best} found. State a {criterion} to have it checked.{outliers}"
        return "unchecked", None, reason
    cause, finding, advice = _cause(state)
    ran = search.errors[state.row] < math.inf
    standing = f"At the best state found, {_in_words(state)}.{outliers}" if ran else ""
    return "rejected", cause, " ".join(filter(None, [finding, standing, advice]))


def _outliers_in_words(search: Search, outliers: list[tuple[int, float]]) -> str:
    if not outliers:
        return ""
    layout, axis = search.objective.observations.layout, search.problem.axis
    named = []
    for place, deviations in outliers[:MAX_NAMED]:
        where = layout.position(place)
        if axis is not None and axis.size == layout.size:
            where += f", at {axis.flat[place]:.8g} {search.problem.axis_unit}".rstrip()
        named.append(f"{where}, is {deviations:.0f} deviations off")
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
    statistic, limit = state.residuals.statistic.item(row), state.residuals.limit.item(row)
    ratio = (statistic / state.residuals.dof.item(row)) ** 0.5
    words = (
        f"the misfit is {ratio:.3g} times the noise (chi-square {statistic:.5g}, limit {limit:.5g})"
    )
    for name, own in state.residuals.unfit.get(row, {}).items():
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
    if row in state.residuals.spiked:
        advice = 'Leave out what is faulty, or use noise = { use = "student" } for heavy tails.'
        return "data", "The noise cannot explain every point.", advice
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
    held = search.objective.constrained or not search.objective.chi_square
    if held and state.converged and not state.edges and (state.gain or 0) > _excess(state) / 2:
        finding = "A requirement, a penalty or the kind of error keeps the state from the best fit."
        return "requirement", finding, "Relax it, or compare with the default error."
    if not state.converged or (not state.edges and (state.gain or 0) > NEARLY_ALL):
        advice = "Give it bounds or a start of the right size, or try another solver."
        return "budget", "The solver stopped before it reached a minimum.", advice
    if state.edges and (state.gain is None or state.gain > _excess(state) / 2):
        finding = f"The optimum lies outside the bounds: {', '.join(state.edges)}."
        return "bounds", finding, "Widen the bounds."
    if not search.objective.fits:
        return "model", "No state was found with so low an error.", "Raise the threshold."
    nuisance, excess = state.nuisance, state.residuals.statistic[row] - state.residuals.limit[row]
    if nuisance and nuisance.effects and nuisance.decrease >= excess > 0:
        names = ", ".join(f"`{effect.name}`" for effect in nuisance.effects)
        return "model", f"A fixed parameter seems to be off: {names}.", "Give it bounds to fit it."
    level = "noise" if search.criterion.threshold is None else "threshold"
    advice = (
        "Check the model's settings, the fixed parameters and the units, and that the "
        f"{level} allows for model error."
    )
    also = "".join(f" Also, {edge}." for edge in state.edges[:3])
    return "model", "The model cannot explain the data.", advice + also


def _excess(state: VerdictInputs) -> float:
    """The share of the misfit that would have to go for the state to pass."""
    search, residuals, row = state.driver.search, state.residuals, state.row
    if search.criterion.limit:
        return 1 - residuals.limit[row] / residuals.statistic[row]
    target = search.criterion.target
    return 1 - target / search.errors[row] if target and search.objective.chi_square else 1
