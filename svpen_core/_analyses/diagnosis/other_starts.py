"""The evidence that blaming the model takes, for a solver that has not sought it."""

from dataclasses import dataclass

import numpy as np

from ..._base.arrays import Indices
from ..._base.settings import build
from ..._inference.analysis import Context, Finding
from ..._inference.driver import Requests, steps_of
from ..._spec.solver import Ask, Report, Search, Steps
from ..goodness_of_fit import Residuals
from .causes import Standing, cause_of

# The most calls, for each unknown and one more.
CALLS_EACH = 150
# Two errors are those of one minimum if they differ by a variance, and at most by this share.
SAME_SHARE = 0.01


@dataclass
class Restarted(Finding):
    """Stands in for the tally of a solver that keeps none."""

    found_again: set[int]
    lower: dict[int, float]
    """By observation, the error of a better state than the solver's."""

    def notes(self, row: int) -> list[str]:
        if row not in self.lower:
            return []
        return [f"Another start reached an error of {self.lower[row]:.4g}. Try another solver."]


def other_starts(context: Context) -> Requests[Restarted | None]:
    """Have `gauss-newton` restart where only that stands between a rejection and the model."""
    search, objective = context.search, context.search.objective
    if context.found_again is not None or not len(rows := _unconfirmed(context)):
        return None
    solver = build("solvers", {"use": "gauss-newton", "table": False}, "solver")
    if len(search.calls) > 1 and not solver.together(search.problem):
        return None

    def steps(apart: Search) -> Steps[Report | None]:
        yield Ask(search.points[rows], rows)
        return (yield from steps_of(solver, apart))

    calls = CALLS_EACH * (search.space.size + 1)
    apart, report = yield from context.search_apart(steps, rows, calls)
    share = min(1 / max(objective.dof, 1), SAME_SHARE) if objective.fits else SAME_SHARE
    margins = share * np.abs(search.errors)
    lower = (apart.violations == 0) & (apart.errors < search.errors - margins)
    lower |= apart.passed() & (apart.errors < search.errors)
    confirmed = (report or Report()).found_again or ()
    return Restarted(
        {row for row in confirmed if not lower[row]},
        {row: float(apart.errors[row]) for row in lower.nonzero()[0].tolist()},
    )


def _unconfirmed(context: Context) -> Indices:
    """The observations whose cause would be the model, if their minimum were found again."""
    test = context.finding(Residuals)
    assert test
    rows = [
        row
        for row in np.flatnonzero(~test.passed & context.possible).tolist()
        if cause_of(Standing(context, test, row, found_again=False))
        != cause_of(Standing(context, test, row, found_again=True))
    ]
    return np.array(rows, dtype=np.intp)
