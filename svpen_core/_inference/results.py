"""Turns a finished search and its findings into results."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.formatting import numbered
from .._spec.objective import Objective
from .._spec.progress import Progress
from .._spec.result import History, Result
from .._spec.solver import Search
from .analysis import Context, Outcome


def results_of(context: Context, best: Progress, outcome: Outcome) -> list[Result]:
    model, results = context.search.problem.model, []
    model_notes = [*context.search.space.notes, *model.notes()]
    for row, fields in enumerate(_own_fields(context.search, best, outcome)):
        fields.update(context.fields(row), notes=(notes := model_notes + context.notes(row)))
        results.append(result := Result(context.verdict(row), **fields))
        if result.output is not None:
            notes[:0] = model.remarks(result)
    return results


def _own_fields(search: Search, best: Progress, outcome: Outcome) -> Iterator[dict[str, Any]]:
    """Those that the search alone gives. They are worked out for the group, and dealt to each."""
    problem, objective, space = search.problem, search.objective, search.space
    labels, names = objective.observations.labels, tuple(objective.observations.slices)
    titles = numbered([component.title() for component in objective.components])
    states, parts = space.states(best.points), _parts(objective, best)
    layout, physical, inverse = objective.layout, objective.physical.tolist(), outcome.inverse_mode
    for row, history in enumerate(_histories(search, best)):
        # Past a model's own requirements its outputs only guide solvers, and are not shown.
        shown, runs = not best.impossible[row], {}
        if data_sets := problem.data_sets:
            counts = np.full(len(data_sets), best.calls[row]) - best.spared.get(row, 0)
            runs = dict(zip(data_sets, counts.tolist(), strict=True))
        own_parts = zip(titles, parts[row].tolist(), physical, strict=True)
        yield {
            "state": space.named(states[row].tolist()),
            "error": best.errors.item(row),
            "calls": best.calls.item(row),
            "runs": runs,
            "mode": "inverse" if inverse is not None and inverse[row] else "optimization",
            "problem": problem,
            "history": history,
            "label": labels[row] if labels else "",
            "failures": best.failures.item(row),
            "timeouts": best.timeouts.item(row),
            "trace": dict(outcome.report.trace),
            "observed_names": names,
            "parts": {name: v for name, v, own in own_parts if (v > 0 if own else shown)},
            "output": layout.unflatten(best.outputs[row]) if shown else None,
        }


def _parts(objective: Objective, best: Progress) -> Array:
    if objective.plain_chi_square and len(objective.components) == 1:
        return best.errors[:, None]
    parts = np.full((len(best.errors), len(objective.components)), np.nan)
    if len(rows := (best.errors < np.inf).nonzero()[0]):
        parts[rows] = objective.parts(best.points[rows], best.outputs[rows], rows)
    return parts


def _histories(search: Search, best: Progress) -> Iterator[History]:
    runs = best.scored()
    order = runs.rows.argsort(kind="stable")
    calls, errors = runs.calls[order], runs.errors[order]
    states = search.space.states(runs.points[order])
    ends = runs.rows[order].searchsorted(np.arange(len(best.errors) + 1)).tolist()
    return (History(calls[a:b], states[a:b], errors[a:b]) for a, b in pairwise(ends))
