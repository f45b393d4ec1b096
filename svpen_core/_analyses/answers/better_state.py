"""The search for other modes, or for the end of an interval, may come upon a better fit."""

import numpy as np

from ..._base.arrays import Array
from ..._inference.analysis import Context, Finding
from .alternatives import RIVAL, rounding

# The search is taken up again if so many calls are left for each unknown, and one more.
CALLS_EACH = 4
NOT_FOLLOWED = (
    "A later call had a lower error, but no calls were left to follow it. Raise the budget."
)


class BetterState(Finding):
    """Its note is seen only if there are no calls left for a restart."""

    def __init__(self, restart_from: Array | None) -> None:
        self.restart_from = restart_from

    def notes(self, row: int) -> list[str]:
        return [NOT_FOLLOWED]


def better_state(context: Context) -> BetterState | None:
    """For a single observation: a call since its search ended that fits clearly better."""
    search, objective, archive = context.search, context.search.objective, context.search.archive
    if len(search.calls) > 1 or search.criterion.threshold is not None or context.interrupted:
        return None
    if not (objective.chi_square and search.problem.model.repeatable and context.possible[0]):
        return None
    points, outputs = archive.since(archive.added - search.calls[0] + search.scored().calls.max())
    if not len(points):
        return None
    parts = objective.parts(points, outputs)
    errors = np.where(parts @ objective.required == 0, parts @ objective.weights, np.nan)
    errors += RIVAL * objective.variance(errors) + rounding(objective)
    if not (errors < search.errors[0]).any():
        return None
    affordable = search.budget - search.calls[0] >= CALLS_EACH * (search.space.size + 1)
    return BetterState(points[[np.nanargmin(errors)]] if affordable else None)
