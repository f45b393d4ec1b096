"""The cause of a rejection, with what was found and what to try."""

import math
from dataclasses import dataclass

import numpy as np

from ..._inference.analysis import Context
from ..._spec.result import Cause
from ..._spec.solver import Search
from ..goodness_of_fit import Residuals

# A state from which the linearised fit would shed this share of the misfit is no minimum, however
# far away that fit lies.
NEARLY_ALL = 0.9
# If that fit would shed this share, single points are not what is wrong.
MOST = 0.5


@dataclass
class Standing:
    """Where the best state of one observation stands."""

    context: Context
    test: Residuals
    row: int
    found_again: bool
    """Descents from independent starts have ended there too."""

    @property
    def search(self) -> Search:
        return self.context.search

    @property
    def converged(self) -> bool | None:
        """Whether it is a minimum; None if there was no Jacobian to tell by."""
        return self.context.converged.get(self.row)

    @property
    def edges(self) -> list[str]:
        """The parameters that are on a bound, in words."""
        space, point = self.search.space, self.search.points[self.row]
        indices = space.on_bound(point).nonzero()[0].tolist()
        free = {space.names[index]: space.which_bound(point, index) for index in indices}
        return [f"{name} is {at}" for name, at in (free | space.tied_bounds.reached(point)).items()]

    @property
    def is_stepped(self) -> bool:
        """Whether some unknown acts in steps, so that derivatives cannot tell what it could do."""
        search, rows = self.search, [self.row]
        best = search.points[rows], search.outputs[rows]
        return bool(search.archive.flat_axes(*best, search.calls.sum()).any())

    @property
    def budget_spent(self) -> bool:
        return bool(self.search.calls[self.row] >= self.search.budget)

    @property
    def stopped_early(self) -> bool:
        if self.converged is None:
            return self.context.interrupted or self.budget_spent
        return not self.converged


def cause_of(standing: Standing) -> tuple[Cause, str, str]:
    """The kind of rejection, what was found and what to do."""
    search, context, row = standing.search, standing.context, standing.row
    calls, failures, ran = search.calls[row], search.failures[row], search.errors[row] < math.inf
    # The evaluator also counts states that a tie rules out, which are no fault of the simulator.
    failing = (context.keeps_failing and (failures > 0 or not ran)) or 2 * failures > calls
    repair = f"Mend it, or narrow the bounds to where it runs. {context.last_failure}"
    if context.interrupted:
        return "interrupted", "The search was interrupted.", ""
    # Points also stand out where a bound or a requirement holds the fit away from them, or beside
    # a step that is out of place.
    spiked = row in standing.test.spiked and not standing.test.gain[row] > MOST
    if spiked and (standing.found_again or not standing.is_stepped):
        advice = 'Leave out what is faulty, or use noise = { use = "student" } for heavy tails.'
        return "data", "The noise cannot explain every point.", advice
    if not ran and not failing and not np.count_nonzero(search.scored().rows == row):
        finding = "The solver had no state compared with the observation."
        return "search", finding, "Raise the budget, or try another solver."
    if not ran and not failing:
        finding = "The error is not a finite number at any state that was tried."
        return "simulator", finding, "Check the simulator's output and the error components."
    if failing and not standing.converged:
        return "simulator", f"The simulator keeps failing: {failures} of {calls} calls.", repair
    if standing.budget_spent and not standing.converged:
        finding = f"The budget of {search.budget} calls is spent."
        return "budget", finding, "Raise the budget, or narrow the bounds."
    if search.violations[row] > 0:
        finding = "No state was found that meets every requirement."
        return "requirement", finding, "Relax a requirement, or change the bounds."
    if failures and not standing.converged:
        return "simulator", "The error still falls, towards states where calls fail.", repair
    gain, edges = standing.test.gain[row], standing.edges
    penalised = search.objective.constrained or not search.objective.chi_square
    if penalised and standing.converged and not edges and gain > _excess(standing) / 2:
        finding = "A requirement, a penalty or the kind of error keeps the state from the best fit."
        return "requirement", finding, "Relax it, or compare with the default error."
    far_from_a_minimum = not edges and gain > NEARLY_ALL
    also = "".join(f" Also, {edge}." for edge in edges[:3])
    # A fit that makes up for a wrong fixed parameter often ends on a bound, or stalls.
    if (suspects := standing.test.suspects.get(row)) and not far_from_a_minimum:
        names = ", ".join(f"`{name}`" for name in suspects)
        finding = f"A fixed parameter seems to be off: {names}."
        return "model", finding, f"Give it bounds to fit it.{also}"
    if not standing.converged or far_from_a_minimum:
        advice = "Give it bounds or a start of the right size, or try another solver."
        return "search", "The solver stopped before it reached a minimum.", advice
    if edges and (math.isnan(gain) or gain > _excess(standing) / 2):
        finding = f"The optimum lies outside the bounds: {', '.join(edges)}."
        return "bounds", finding, "Widen the bounds. If they are right, give a closer start."
    if not standing.found_again:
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
    return "model", "The model cannot explain the data.", advice + also


def _excess(standing: Standing) -> float:
    """The share of the misfit that would have to go for the state to pass."""
    search, test, row = standing.search, standing.test, standing.row
    if search.criterion.limit:
        return 1 - test.limit[row] / test.statistic[row]
    target = search.criterion.target
    return 1 - target / search.errors[row] if target and search.objective.chi_square else 1
