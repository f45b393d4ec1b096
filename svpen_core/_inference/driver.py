"""Stands between a solver and the simulator: budget, scores, best state and when to stop."""

import math
from collections.abc import Callable, Collection, Generator, Mapping, Sized
from contextlib import closing
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from .._base.arrays import Array, Indices, Mask, pick
from .._base.exceptions import InputError
from .._execution.evaluator import Evaluator
from .._execution.runs import Request, Runs
from .._spec.criterion import Criterion
from .._spec.objective import Objective
from .._spec.observations import Observations
from .._spec.progress import Age, Progress, Scored
from .._spec.solver import Ask, Jacobian, Report, Search, SearchEnded, Solver, Steps, Tell

T = TypeVar("T")
Requests = Generator[Request, Runs, T]

# Rounds in a row with no paid call and no gain that end a search: more than the archive can answer.
MAX_IDLE_ROUNDS = 5000
# A reported step outside these would measure rounding or curvature, so the loop finds its own.
LEAST_STEP, MOST_STEP = 1e-10, 0.1


class ContractError(InputError):
    """A solver has yielded or returned something that the loop cannot use."""


def steps_of(solver: Solver, search: Search) -> Steps[Report | None]:
    """The solver's search, with its name on any breach of the contract."""
    try:
        if not isinstance(steps := solver.search(search), Generator):
            raise ContractError("`search` must be a generator, which yields an Ask.")
        if (report := (yield from steps)) is None:
            return None
        if fault := _fault_of(report, len(search.calls)):
            raise ContractError(fault)
        usable = report.step is None or LEAST_STEP <= report.step <= MOST_STEP
        return report if usable else replace(report, step=None)
    except ContractError as error:
        raise InputError(f"The solver {type(solver).__name__}: {error}") from error


def _fault_of(report: Report, count: int) -> str:
    """Why this cannot be used, if it cannot."""
    if not isinstance(report, Report):
        return f"`search` must return a Report or None, not {report!r:.60}."
    jacobians, trace = report.jacobians, report.trace
    if not isinstance(jacobians, Mapping) or not all(
        row in range(count) and isinstance(j, Jacobian) for row, j in jacobians.items()
    ):
        return "Report.jacobians must map rows of the search to a Jacobian each."
    if not isinstance(trace, Mapping) or not all(isinstance(s, Sized) for s in trace.values()):
        return "Report.trace must map names to lists of numbers."
    if not isinstance(report.found_again, Collection | None):
        return "Report.found_again must list rows of the search, such as [0]."
    return ""


class Driver:
    """Runs solvers and analyses on one search. Nothing else writes to its progress."""

    def __init__(self, search: Search, progress: Progress, evaluator: Evaluator) -> None:
        self.search, self.progress, self.evaluator = search, progress, evaluator
        self.usable: Mask = np.ones(len(progress.calls), dtype=bool)
        """The observations that have no fault."""
        self.usable[list(search.objective.observations.faults)] = False
        progress.active, progress.precision = self.usable.copy(), evaluator.precision
        self._searches_apart = 0

    @property
    def outdated(self) -> bool:
        """The calls that this search has drawn on have been set aside."""
        return self.search.archive is not self.evaluator.archive

    def restarted(self, origin: Array | None = None) -> "Driver":
        """The same search from nothing or from `origin`, with what is left of the budget."""
        progress = self.progress.restarted()
        search = replace(self.search, archive=self.evaluator.archive, _progress=progress)
        return Driver(replace(search, origin=origin), progress, self.evaluator)

    def solve(
        self,
        steps: Steps[T],
        threshold: float | None,
        between: Callable[[], Requests[None]] | None = None,
    ) -> Requests[T | None]:
        """Answer a solver, and keep its best runs. `between` follows every answer.

        An observation is finished by an error at or below `threshold`, by the budget, or by a
        simulator that keeps failing.
        """
        return self._drive(steps, threshold, between, keep_best=True)

    def analyse(self, steps: Steps[T]) -> Requests[T | None]:
        """Answer an analysis, within the same budget. The best runs stay as they are."""
        self.progress.active = (self.progress.errors < np.inf) & (not self.evaluator.keeps_failing)
        return self._drive(steps, None, None, keep_best=False)

    def search_apart(
        self, steps: Callable[[Search], Steps[T]], rows: Indices, budget: int, target: float | None
    ) -> Requests[tuple[Search, T | None]]:
        """A further search for these observations, at the expense of this one."""
        own, progress, value = self.progress, Progress(*self.progress.points.shape), None
        progress.width, progress.spared = own.width, own.spared
        self._searches_apart += 1
        search = replace(
            self.search,
            budget=budget,
            seed=(*self.search.seed, self._searches_apart),
            _progress=progress,
            estimator=None,
            wants_jacobian=False,
        )
        if budget > 0:
            driver = Driver(search, progress, self.evaluator)
            progress.active &= np.isin(np.arange(len(own.calls)), rows)
            value = yield from driver.solve(steps(search), target)
        own.calls += progress.calls
        own.failures += progress.failures
        own.timeouts += progress.timeouts
        return search, value

    def resume(self, solver: Any, rows: Mask) -> Requests[Any]:
        """Have the solver take the best states of these observations to the nearest minimum."""
        self.progress.active = rows.copy()
        return self.solve(
            steps_of(solver, replace(self.search, origin=self.progress.points.copy())), None
        )

    def reweight(self, observations: Observations) -> None:
        """Go on with another noise, under which all runs so far are scored again."""
        search, progress = self.search, self.progress
        objective = Objective(search.problem, observations, self.evaluator.layout)
        criterion = Criterion(objective, search.criterion.threshold)
        self.search = replace(search, objective=objective, criterion=criterion)
        rows, log = (progress.errors < np.inf).nonzero()[0], progress.scored()
        progress.errors[rows] = objective.errors(
            progress.points[rows], progress.outputs[rows], rows
        )
        outputs = [search.archive.recall(point.tobytes()) for point in log.points]
        known = [
            i for i, output in enumerate(outputs) if output is not None and log.errors[i] < np.inf
        ]
        log.errors[log.errors < np.inf] = np.nan
        if known:
            runs = np.array([outputs[index] for index in known])
            log.errors[known] = objective.errors(log.points[known], runs, log.rows[known])

    def keep(self, calls: int) -> None:
        """Finish the observations that pass and have no more than this many calls left."""
        if np.count_nonzero(short := self.progress.calls >= self.search.budget - calls):
            self.progress.active &= ~(short & self.search.passed())

    def charge(self, rows: Indices) -> None:
        """Count a repeated call for each of these observations."""
        np.add.at(self.progress.calls, rows, 1)
        self.evaluator.calls += len(rows)

    def break_off(self, request: Request | None) -> None:
        """After an interruption: score those calls of the last request that had finished."""
        evaluator, progress = self.evaluator, self.progress
        if request and len(progress.calls) == 1:
            finished = [point.tobytes() in evaluator.cut_short for point in request.points]
            if len(points := request.points[finished]):
                runs = evaluator.evaluate(points)
                runs.paid[:] = True
                self.score(points, np.zeros(len(points), dtype=np.intp), runs)
        # There is no time to confirm a remembered state.
        progress.drop_best(np.flatnonzero(progress.ages == Age.EARLIER))

    def _drive(
        self,
        steps: Steps[T],
        threshold: float | None,
        between: Callable[[], Requests[None]] | None,
        keep_best: bool,
    ) -> Requests[T | None]:
        with closing(steps):
            try:
                ask, progress, idle, standing = next(steps), self.progress, 0, b""
                while np.count_nonzero(progress.active) and idle < MAX_IDLE_ROUNDS:
                    if fault := self._fault(ask):
                        steps.throw(ContractError(fault))
                    tell = yield from self._answer(ask, threshold, keep_best)
                    if between:
                        yield from between()
                    if self.outdated or not np.count_nonzero(progress.active):
                        break
                    now = progress.calls.tobytes() + progress.errors.tobytes()
                    idle, standing = idle + 1 if now == standing else 0, now
                    ask = steps.send(tell)
                if idle == MAX_IDLE_ROUNDS and not len(progress.scored().rows):
                    steps.throw(ContractError("it keeps asking, but has no finite point scored."))
                steps.throw(SearchEnded())
            except StopIteration as end:
                return end.value
            except SearchEnded:
                pass
        return None

    def _fault(self, ask: Ask) -> str:
        """Why this cannot be answered, if it cannot."""
        if not isinstance(ask, Ask):
            return f"`search` must yield Ask(points), not {type(ask).__name__}."
        problem, count, shape = self.search.problem, len(self.progress.calls), np.shape(ask.points)
        if shape[1:] != (problem.space.size,):
            return f"Ask.points must have the shape (points, {problem.space.size}), not {shape}."
        if ask.rows is not None or count > 1:
            rows = np.asarray(ask.rows)
            if rows.shape != shape[:1] or not all(r in range(count) for r in rows.tolist()):
                return f"Ask.rows must give each point's observation, from 0 to {count - 1}."
        if ask.jacobian and not problem.model.differentiable:
            return "Ask(jacobian=True) needs a differentiable model. Use FiniteDifferences."
        if len(ask.fixed) not in (0, shape[0]) or set().union(*ask.fixed) - {*problem.space.fixed}:
            return "Ask.fixed must have a mapping for each point, which names fixed parameters."
        return ""

    def _answer(self, ask: Ask, threshold: float | None, keep_best: bool) -> Requests[Tell]:
        search, progress = self.search, self.progress
        points = search.space.clip(np.asarray(ask.points, dtype=float))
        rows = np.zeros(len(points), np.intp) if ask.rows is None else np.asarray(ask.rows, np.intp)
        # With a threshold, any point may be the last one needed.
        singly = threshold is not None and len(progress.calls) == 1
        turn = progress.width if singly and not search.problem.model.batched else len(points)
        answers: list[tuple[Indices | slice, Tell]] = []
        for first in range(0, len(points), max(turn, 1)):
            chosen = self._affordable(points, rows, slice(first, first + turn))
            if not len(part := points[chosen]):
                continue
            fixed = ask.fixed and pick(ask.fixed, chosen)
            runs = yield Request(part, ask.jacobian, bool(fixed), fixed)
            if fixed:
                self.charge(rows[chosen])
            if ask.fresh and len(old := np.flatnonzero(runs.ages == Age.EARLIER)):
                self.charge(rows[chosen][old])
                runs.outputs[old] = (yield Request(part[old], repeat=True)).outputs
            answers.append((chosen, self.score(part, rows[chosen], runs, ask.scored, keep_best)))
            self._finish(threshold)
        return self._merged(points, answers, ask.jacobian)

    def _affordable(self, points: Array, rows: Indices, turn: slice) -> Indices | slice:
        """The points of this turn that may run. An observation that cannot pay is finished."""
        progress, budget, owners = self.progress, self.search.budget, rows[turn]
        tight = np.count_nonzero(progress.calls >= budget - len(owners))
        all_active = np.count_nonzero(progress.active) == len(progress.active)
        if not tight and all_active and math.isfinite(np.vdot(points, points)):
            return turn
        allowed = progress.active[owners] & np.isfinite(points[turn]).all(axis=1)
        if tight:
            order = np.argsort(owners, kind="stable")
            queue = np.empty_like(order)
            queue[order] = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
            # A call is kept in hand to confirm a best state that is only remembered.
            spent = progress.calls[owners] + np.where(progress.ages[owners] == Age.EARLIER, 1, 0)
            allowed &= spent + queue < budget
            progress.active[owners[spent >= budget]] = False
        return turn if allowed.all() else turn.start + np.flatnonzero(allowed)

    def score(
        self, points: Array, rows: Indices, runs: Runs, scored: bool = True, keep_best: bool = True
    ) -> Tell:
        """Count these runs, and compare them with their observations."""
        progress, objective, space = self.progress, self.search.objective, self.search.space
        count, failed = len(progress.calls), np.isnan(runs.outputs[:, 0])
        progress.calls += np.bincount(rows[runs.paid], minlength=count)
        progress.fresh_calls += runs.fresh_calls
        if sets := self.evaluator.data_sets:
            for row, spared in zip(rows.tolist(), sets.take_spared(points), strict=True):
                progress.spared[row] = progress.spared.get(row, 0) + spared
        progress.precision = self.evaluator.precision
        errors, violations = np.full((2, len(points)), np.inf)
        good: Indices | slice = slice(None)
        if np.count_nonzero(failed):
            late = runs.failures == "timeout"
            faulty = runs.paid & failed & ~space.ruled_out(space.states(points))
            progress.failures += np.bincount(rows[faulty], minlength=count)
            progress.timeouts += np.bincount(rows[runs.paid & late], minlength=count)
            good = np.flatnonzero(~failed)
            scored = scored and len(good) > 0
        if scored:
            owners = rows[good] if count > 1 else 0
            parts = objective.parts(points[good], runs.outputs[good], owners)
            errors[good], violations[good], impossible = parts.dot(objective.weights), 0, failed
            if objective.constrained:
                violations[good] = parts @ objective.required
                impossible[good] = parts @ objective.physical > 0
            if np.count_nonzero(finite := errors < np.inf) < len(errors):
                errors[~finite] = violations[~finite] = np.inf
                impossible[~finite] = True
            if keep_best:
                log = Scored(rows, progress.calls[rows], points, errors, violations)
                progress.record(log, runs.outputs, runs.jacobian, impossible, runs.ages)
        return Tell(points, runs.outputs, runs.jacobian, errors, violations)

    def replace_best(self, rows: Indices, runs: Runs) -> None:
        """Take these new runs of the best states in place of the remembered ones."""
        points, jacobians = self.progress.points[rows], dict(self.progress.jacobians)
        self.progress.drop_best(rows)
        self.score(points, rows, runs)
        self.progress.jacobians = jacobians

    def _finish(self, threshold: float | None) -> None:
        progress, evaluator = self.progress, self.evaluator
        if threshold is not None:
            progress.active &= (progress.errors > threshold) | (progress.violations > 0)
        if evaluator.keeps_failing:
            # A simulator that has worked before gets a fair chance with each observation.
            worked = evaluator.calls > evaluator.failures_in_a_row
            progress.active &= progress.failures < (evaluator.max_failures if worked else 1)

    def _merged(
        self, points: Array, answers: list[tuple[Indices | slice, Tell]], jacobian: bool
    ) -> Tell:
        """One answer for all the points that were asked, with NaN for those that did not run."""
        if len(answers) == 1 and len(answers[0][1].points) == len(points):
            return answers[0][1]
        (count, size), width = points.shape, self.search.objective.layout.size
        whole = Tell(
            points,
            np.full((count, width), np.nan),
            np.full((count, size, width), np.nan) if jacobian else None,
            np.full(count, np.inf),
            np.full(count, np.inf),
        )
        for chosen, tell in answers:
            whole.outputs[chosen], whole.errors[chosen] = tell.outputs, tell.errors
            whole.violations[chosen] = tell.violations
            if whole.jacobian is not None:
                whole.jacobian[chosen] = tell.jacobian
        return whole
