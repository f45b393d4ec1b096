"""Lets a model reject an answer whose error bars are smaller than its own numerical error."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..._base.arrays import Array
from ..._inference.analysis import Context, Finding
from ..._spec.model import ForwardModel
from ..._spec.result import Cause

UNHEARD = "The run was interrupted before the model had checked its own numerical error."


@dataclass
class Objections(Finding):
    """The `reason` and the `cause`, for each observation whose answer the model objects to."""

    raised: dict[int, dict[str, Any]]

    def passes(self, row: int) -> bool | None:
        return False if row in self.raised else None

    def fields(self, row: int) -> dict[str, Any]:
        return self.raised.get(row, {})


def with_veto(earlier: Mapping[str, Any], reason: str, cause: Cause) -> dict[str, Any]:
    """The `reason` and `cause` of a result. If it was rejected anyway, that still stands."""
    if earlier["cause"]:
        return {"reason": f"{reason} {earlier['reason']}", "cause": earlier["cause"]}
    return {"reason": reason, "cause": cause}


def hear_objections(context: Context) -> Objections | None:
    search, problem, raised = context.search, context.search.problem, {}
    parts = problem.data_sets.values() or [problem]
    if all(type(part.model).objection is ForwardModel.objection for part in parts):
        return None
    space, slices = search.space, search.objective.observations.slices
    for row in context.possible.nonzero()[0].tolist():
        found = context.fields(row)
        if context.interrupted and search.wants_jacobian and not found["cause"]:
            raised[row] = with_veto(found, UNHEARD, "interrupted")
        if context.interrupted or "residual" not in found or not any(found["uncertainty"].values()):
            continue
        state = space.named(space.states(search.points[row]).tolist())
        size = partial(_size, slices, found["residual"], found["standardised"])
        if objection := problem.model.objection(state, size):
            raised[row] = with_veto(found, objection, "model")
    return Objections(raised)


def _size(slices: Mapping[str, slice], residual: Array, standardised: Array, change: Any) -> float:
    """Of a change of the output, in units of the noise. `slices` places each named output."""
    if slices:
        parts = [(at, change[name]) for name, at in slices.items() if name in change]
    else:
        parts = [(slice(None), [*change.values()] if isinstance(change, Mapping) else change)]
    squares = 0.0
    for at, part in parts:
        seen = ~np.isnan(residual[at])
        if misfit := np.sum(residual[at][seen] ** 2):
            weight = np.sum(standardised[at][seen] ** 2) / misfit
            squares += weight * np.sum(np.ravel(part)[seen] ** 2)
    return float(np.sqrt(squares))
