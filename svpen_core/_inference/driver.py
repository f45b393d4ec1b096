"""Stands between a solver and the simulator: budget, scores, best state and when to stop."""

import math
from collections.abc import Callable, Generator
from contextlib import closing

import numpy as np

from .._base.arrays import Array, Indices
from .._execution.evaluator import Age, Evaluator, Runs
from .._spec.solver import Ask, Search, Steps, Tell

Requests = Generator[Ask, Runs, None]


class Repeat(Ask):
    """Points that the simulator must run now, even if their outputs are remembered."""


class Recheck(Repeat):
    """Likewise, but the asker counts the calls."""


def referee(
    steps: Steps[None],
    search: Search,
    evaluator: Evaluator,
    stop: float | None,
    between: Callable[[], Requests] | None = None,
    request: type[Ask] = Ask,
) -> Requests:
    """Pass on what `steps` asks for, until it ends or no observation is active.

    An observation is finished by an error at or below `stop`, by the budget, or by a simulator
    that keeps failing. All are finished if the memory is set aside.
    `between` runs after each answer.
    """
    singly = stop is not None and len(search.calls) == 1 and not search.problem.model.batched
    with closing(steps):
        ask = next(steps, None) if np.count_nonzero(search.active) else None
        while ask is not None:
            points = search.space.clip(np.asarray(ask.points, dtype=float))
            rows = np.zeros(len(points), dtype=np.intp) if ask.rows is None else ask.rows
            answers: list[tuple[Indices | slice, Tell]] = []
            # With a threshold, any point may be the last one needed.
            turn = search.width if singly else len(points)
            for first in range(0, len(points), max(turn, 1)):
                chosen = _affordable(search, points, rows, slice(first, first + turn))
                if len(part := points[chosen]):
                    runs = yield request(part, slopes=ask.slopes)
                    tell = score(search, part, rows[chosen], runs, ask.scored)
                    answers.append((chosen, tell))
                    _finish(search, evaluator, stop)
            if between:
                yield from between()
            if not np.count_nonzero(search.active) or search.archive is not evaluator.archive:
                return
            try:
                ask = steps.send(_merged(search, points, answers, ask.slopes))
            except StopIteration:
                return


def _affordable(search: Search, points: Array, rows: Indices, turn: slice) -> Indices | slice:
    """The points of this turn that may run. An observation that cannot pay for any is finished."""
    owners, active = rows[turn], search.active
    tight = np.count_nonzero(search.calls >= search.budget - len(owners))
    if (
        not tight
        and np.count_nonzero(active) == len(active)
        and math.isfinite(np.vdot(points, points))
    ):
        return turn
    allowed = search.active[owners] & np.isfinite(points[turn]).all(axis=1)
    if tight:
        order = np.argsort(owners, kind="stable")
        queue = np.empty_like(order)
        queue[order] = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
        # A call is kept in hand to confirm a best state that is only remembered.
        spent = search.calls[owners] + np.where(search.ages[owners] == Age.EARLIER, 1, 0)
        allowed &= spent + queue < search.budget
        search.active[owners[spent >= search.budget]] = False
    return turn if allowed.all() else turn.start + np.flatnonzero(allowed)


def score(search: Search, points: Array, rows: Indices, runs: Runs, scored: bool) -> Tell:
    count, objective = len(search.calls), search.objective
    failed = np.isnan(runs.outputs[:, 0])
    search.calls += np.bincount(rows[runs.paid], minlength=count)
    search.fresh_calls += int(np.count_nonzero(runs.paid & (runs.ages == 0)))
    errors, violations = np.empty(len(points)), np.empty(len(points))
    errors[:] = violations[:] = np.inf
    tell = Tell(points, runs.outputs, runs.slopes, errors, violations)
    good: Indices | slice = slice(None)
    if np.count_nonzero(failed):
        search.failures += np.bincount(rows[runs.paid & failed], minlength=count)
        search.timeouts += np.bincount(
            rows[runs.paid & (runs.failures == "timeout")], minlength=count
        )
        good = np.flatnonzero(~failed)
        scored = scored and len(good) > 0
    if scored:
        parts = objective.parts(points[good], runs.outputs[good], rows[good] if count > 1 else 0)
        errors[good], violations[good], impossible = parts.dot(objective.weights), 0, failed
        if objective.constrained:
            violations[good] = parts @ objective.required
            impossible[good] = parts @ objective.physical > 0
        if np.count_nonzero(sound := errors < np.inf) < len(errors):
            errors[~sound] = violations[~sound] = np.inf
            impossible[~sound] = True
        search.record(rows, tell, impossible, runs.ages)
    return tell


def _finish(search: Search, evaluator: Evaluator, stop: float | None) -> None:
    if stop is not None:
        search.active &= (search.errors > stop) | (search.violations > 0)
    if keeps_failing(evaluator):
        # A simulator that has worked before gets a fair chance with each observation.
        worked = evaluator.calls > evaluator.failures_in_a_row
        search.active &= search.failures < (_patience(evaluator) if worked else 1)


def keeps_failing(evaluator: Evaluator) -> bool:
    return evaluator.failures_in_a_row >= _patience(evaluator)


def _patience(evaluator: Evaluator) -> int:
    return 20 + 2 * evaluator.problem.space.size


def _merged(
    search: Search, points: Array, answers: list[tuple[Indices | slice, Tell]], slopes: bool
) -> Tell:
    """One answer for all the points that were asked, with NaN for those that did not run."""
    if len(answers) == 1 and len(answers[0][1].points) == len(points):
        return answers[0][1]
    count, width = len(points), search.objective.layout.size
    whole = Tell(
        points,
        np.full((count, width), np.nan),
        np.full((count, search.space.size, width), np.nan) if slopes else None,
        np.full(count, np.inf),
        np.full(count, np.inf),
    )
    for chosen, tell in answers:
        whole.outputs[chosen], whole.errors[chosen] = tell.outputs, tell.errors
        whole.violations[chosen] = tell.violations
        if whole.slopes is not None:
            whole.slopes[chosen] = tell.slopes
    return whole
