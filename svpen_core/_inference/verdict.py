"""The verdict on one observation, with its reason and, for a rejection, what to try."""

from dataclasses import dataclass

from .._base.arrays import Array
from .._execution.evaluator import Evaluator
from .._spec.error import violations
from .._spec.result import Cause, Verdict
from .._spec.solver import Search
from .driver import keeps_failing


@dataclass
class Standing:
    """Where the best state of one observation stands."""

    search: Search
    evaluator: Evaluator
    row: int
    passed: bool
    parts: Array
    misfit: float
    edges: list[str]
    """The parameters that are on a bound, in words."""
    gain: float | None
    """The share of the misfit that would go without the bounds, if it is known."""

    def judge(self, interrupted: bool) -> tuple[Verdict, Cause | None, str]:
        search, row = self.search, self.row
        if fault := search.objective.observations.faults.get(row):
            return "rejected", "data", fault
        if self.passed and search.criterion.given:
            return "accepted", None, f"The simulator confirms this state: {self._in_words()}."
        if self.passed and (search.converged[row] or not interrupted):
            best, criterion = (
                ("fit", "noise or a threshold") if search.objective.fits else ("state", "threshold")
            )
            return (
                "unchecked",
                None,
                f"This is the best {best} found. State a {criterion} to have it checked.",
            )
        cause, finding, advice = self._cause(interrupted)
        ran = search.errors[row] < float("inf")
        best = f"At the best state found, {self._in_words()}." if ran else ""
        return "rejected", cause, " ".join(filter(None, [finding, best, advice]))

    def _in_words(self) -> str:
        search, criterion, row = self.search, self.search.criterion, self.row
        components, error = search.objective.components, search.errors[row]
        if search.impossible[row]:
            broken = violations(components, self.parts * search.objective.physical)
            return f"which is physically impossible, {broken}"
        if search.violations[row] > 0:
            return f"this is violated: {violations(components, self.parts)}"
        if criterion.threshold is not None:
            side = "within" if self.passed else "above"
            return f"the error {error:.4g} is {side} the threshold {criterion.threshold:.4g}"
        if criterion.limit is None:
            return "every requirement is met" if criterion.given else f"the error is {error:.4g}"
        ratio = (self.misfit / max(search.objective.freedom, 1)) ** 0.5
        return (
            f"the misfit is {ratio:.3g} times the noise "
            f"(chi-square {self.misfit:.5g}, limit {criterion.limit:.5g})"
        )

    def _cause(self, interrupted: bool) -> tuple[Cause, str, str]:
        """The kind of rejection, what was found and what to do."""
        search, row = self.search, self.row
        calls, failures, converged = search.calls[row], search.failures[row], search.converged[row]
        ran = search.errors[row] < float("inf")
        failing = keeps_failing(self.evaluator) or 2 * failures > calls
        if interrupted:
            return "interrupted", "The search was interrupted.", ""
        if not ran and not failing:
            finding = "The error is not a finite number at any state that was tried."
            return "simulator", finding, "Check the simulator's output and the error components."
        if failing and not (ran and converged):
            advice = (
                f"Mend it, or narrow the bounds to where it runs. {self.evaluator.last_failure}"
            )
            return "simulator", f"The simulator keeps failing: {failures} of {calls} calls.", advice
        if calls >= search.budget and not converged:
            finding = f"The budget of {search.budget} calls is spent."
            return "budget", finding, "Raise the budget, or narrow the bounds."
        if search.violations[row] > 0:
            finding = "No state was found that meets every requirement."
            return "requirement", finding, "Relax a requirement, or change the bounds."
        if not converged or (not self.edges and (self.gain or 0) > 0.9):
            finding = "The solver stopped before it reached a minimum."
            return (
                "budget",
                finding,
                "Give it bounds or a start of the right size, or try another solver.",
            )
        if self.edges and (self.gain is None or self.gain > self._excess() / 2):
            finding = f"The optimum lies outside the bounds: {', '.join(self.edges)}."
            return "bounds", finding, "Widen the bounds."
        if not search.objective.fits:
            return "model", "No state was found with so low an error.", "Raise the threshold."
        level = "noise" if search.criterion.threshold is None else "threshold"
        advice = (
            "Check the model's settings, the fixed parameters and the units, and that the "
            f"{level} allows for model error."
        )
        also = "".join(f" Also, {edge}." for edge in self.edges[:3])
        return "model", "The model cannot explain the data.", advice + also

    def _excess(self) -> float:
        """The share of the misfit that would have to go for the state to pass."""
        search, target = self.search, self.search.criterion.target
        return 1 - target / search.errors[self.row] if target and search.objective.chi_square else 1
