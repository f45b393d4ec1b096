"""Turns a finished search and its findings into results."""

from itertools import pairwise
from typing import Any

import numpy as np

from .._base.formatting import numbered
from .._spec.progress import Progress
from .._spec.result import History, Result
from .analysis import Context, Outcome


class ResultBuilder:
    """The numbers are worked out for the whole group, and then dealt to each observation."""

    def __init__(self, context: Context, best: Progress, outcome: Outcome) -> None:
        self.context, self.search, self.best, self.outcome = context, context.search, best, outcome
        objective = self.search.objective
        self.titles = numbered([component.title() for component in objective.components])
        self.parts = np.full((len(best.errors), len(objective.components)), np.nan)
        if objective.plain_chi_square and len(objective.components) == 1:
            self.parts[:, 0] = best.errors
        elif len(rows := (best.errors < np.inf).nonzero()[0]):
            self.parts[rows] = objective.parts(best.points[rows], best.outputs[rows], rows)
        self.states = self.search.space.states(best.points).tolist()

    def results(self) -> list[Result]:
        context, model = self.context, self.search.problem.model
        results, model_notes = [], [*self.search.space.notes, *model.notes()]
        for row, history in enumerate(self._histories()):
            fields = self._fields(row) | context.fields(row)
            notes = [*model_notes, *context.notes(row)]
            result = Result(context.verdict(row), history=history, notes=notes, **fields)
            if result.output is not None:
                notes[:0] = model.remarks(result)
            results.append(result)
        return results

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

    def _histories(self) -> list[History]:
        runs = self.best.scored()
        order = runs.rows.argsort(kind="stable")
        calls, errors = runs.calls[order], runs.errors[order]
        states = self.search.space.states(runs.points[order])
        ends = runs.rows[order].searchsorted(np.arange(len(self.parts) + 1)).tolist()
        return [History(calls[a:b], states[a:b], errors[a:b]) for a, b in pairwise(ends)]
