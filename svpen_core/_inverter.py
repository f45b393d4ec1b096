"""The one loop: a first guess, then a solver, then error bars, for any number of observations."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from ._alternatives import find_alternatives, list_alternatives
from ._arrays import Mask
from ._component import build, validate
from ._criterion import Criterion
from ._evaluator import Evaluator, Runs
from ._exceptions import InputError
from ._judgement import Judgement
from ._objective import Objective
from ._observations import Observations
from ._options import Options
from ._problem import Problem
from ._referee import Requests, keeps_failing, referee
from ._result import Result
from ._search import Ask, Search, Solver, Steps
from ._solvers.slopes import measure_slopes

# Numbers that the slopes of one group of observations may take up.
GROUP_NUMBERS = 2**21


@dataclass
class _Job:
    search: Search
    informed: Mask
    others: list[Search]
    requests: Requests | None = None
    ask: Ask | None = None


class Inverter:
    """Solves one problem for many observations, and learns from every call as it goes.

    `options` are `threshold`, `budget`, `seed`, `uncertainty`, `alternatives` and `estimator`.
    They, and `solver`, override those of the problem.
    """

    def __init__(self, problem: Problem, solver: Any = None, **options: Any) -> None:
        if not problem.space.size:
            raise InputError("Every parameter is fixed. Give bounds or a start for at least one.")
        self.problem = problem
        self.options = problem.options_with(options)
        self.solver: Solver = build("solvers", problem.solver_table(solver), "solver").model_copy()
        self.evaluator = Evaluator(problem)
        self.progress: Callable[[Search], None] | None = None
        """Called after every round of simulator calls."""
        self.estimator = None
        if self.options.estimator:
            from ._neural import load_estimator

            self.estimator = load_estimator(self.options.estimator, problem)
        self._searches = 0
        self._jobs: deque[_Job] = deque()

    @property
    def calls(self) -> int:
        """All the simulator calls so far."""
        return self.evaluator.calls

    def solve(self, measured: Any = None, threshold: float | None = None) -> Result:
        """Solve one observation: an array, named values or, by default, the problem's own."""
        observations = self.problem.observe(None if measured is None else [measured])
        if len(observations) > 1:
            raise InputError(f"The data hold {len(observations)} observations: use solve_many.")
        (result,) = self.stream(observations, threshold)
        return result

    def solve_many(self, rows: Any = None, threshold: float | None = None) -> list[Result]:
        """Solve each row. A row that cannot be used is rejected, and the rest go on."""
        return list(self.stream(rows, threshold))

    def stream(self, rows: Any = None, threshold: float | None = None) -> Iterator[Result]:
        """The same, giving each result as soon as it and those before it are ready."""
        observations = rows if isinstance(rows, Observations) else self.problem.observe(rows)
        if threshold is None:
            threshold = self.options.threshold
        else:
            threshold = validate(Options, {"threshold": threshold}, "The options").threshold
        if observations.layout.size and not observations.slices:
            self.evaluator.expect(observations.layout)
        waiting = self._groups(observations, threshold)
        jobs = self._jobs = deque()
        while True:
            room = self.evaluator.width - sum(job.ask is not None for job in jobs)
            fresh = list(islice(waiting, room))
            jobs.extend(fresh)
            if not jobs:
                return
            with np.errstate(all="ignore"):
                self._advance(fresh)
            while jobs and jobs[0].ask is None:
                yield from self._results(jobs[0])
                jobs.popleft()

    def unfinished(self) -> list[Result]:
        """The best states so far of the searches that an interruption cut short."""
        return [result for job in self._jobs for result in self._results(job, interrupted=True)]

    def _groups(self, observations: Observations, threshold: float | None) -> Iterator[_Job]:
        problem, size = self.problem, 1
        if self.solver.together(problem) and not self._alternatives(observations):
            terms = 0 if problem.linear_basis is None else len(problem.linear_basis)
            numbers = max(observations.layout.size, 256) * (problem.space.size + 1 + terms // 8)
            size = max(GROUP_NUMBERS // numbers, 1)
        budget = self.options.budget or self.solver.budget(problem.space.size)
        for start in range(0, len(observations), size):
            objective = Objective(self.evaluator, observations.part(start, start + size))
            criterion = Criterion(objective, threshold, problem.demands)
            self._searches += 1
            seed = (self.options.seed, self._searches)
            search = Search(problem, objective, criterion, self.evaluator.archive, budget, seed)
            search.estimator = self.estimator
            search.waiting = len(observations) - start
            yield _Job(search, np.zeros(len(search.active), dtype=bool), [])

    def _alternatives(self, observations: Observations) -> int:
        if self.options.alternatives is not None:
            return self.options.alternatives
        problem = self.problem
        only_fits = all(c.fits or c.required or c.inert() for c in problem.components)
        too_few = 0 < observations.layout.size < problem.space.size
        fits = any(c.fits for c in problem.components)
        return 3 if self.options.uncertainty and fits and only_fits and too_few else 0

    def _advance(self, fresh: list[_Job]) -> None:
        """Start the fresh jobs, then run what all jobs ask for in one round."""
        running = [job for job in self._jobs if job.ask is not None] + fresh
        for job in running:
            job.search.width = max(self.evaluator.width // len(running), 1)
        for job in fresh:
            job.requests = self._conduct(job)
            job.ask = next(job.requests, None)
        for slopes in (False, True):
            asking = [(job, job.ask) for job in running if job.ask and job.ask.slopes == slopes]
            if not asking:
                continue
            runs = self.evaluator.evaluate(
                np.concatenate([ask.points for _, ask in asking]), slopes
            )
            start = 0
            for job, ask in asking:
                part = slice(start, start := start + len(ask.points))
                found = None if runs.slopes is None else runs.slopes[part]
                assert job.requests
                try:
                    job.ask = job.requests.send(Runs(runs.outputs[part], found, runs.paid[part]))
                except StopIteration:
                    job.ask = None
        if self.progress and running:
            self.progress(running[0].search)

    def _conduct(self, job: _Job) -> Requests:
        search, evaluator = job.search, self.evaluator
        taught = self.estimator is not None or len(evaluator.archive) > 0
        yield from referee(self._propose(search), search, evaluator, search.criterion.threshold)
        job.informed = taught & (search.calls <= 1) & search.passed()
        if self.options.uncertainty and search.objective.fits and not keeps_failing(evaluator):
            search.active = search.errors < np.inf
            yield from referee(_measure(search), search, evaluator, None)
        if tries := self._alternatives(search.objective.observations):
            yield from find_alternatives(search, self.solver, evaluator, tries, job.others)

    def _propose(self, search: Search) -> Steps[None]:
        rows = np.flatnonzero(search.active)
        if self.estimator is not None and search.objective.points:
            guesses = self.estimator.guess(search.objective.observations.values[rows])
            slopes = self.options.uncertainty and self.problem.model.differentiable
            yield Ask(guesses, rows, slopes=slopes)
        # Solvers need the form of the output, which only a plain observation gives in advance.
        point = search.space.start[None]
        plain = search.objective.points and not search.objective.observations.slices
        while not plain and self.evaluator.layout is None:
            yield Ask(point, np.flatnonzero(search.active)[:1])
            point = search.space.sample(1, search.rng)
        yield from self.solver.search(search)

    def _results(self, job: _Job, interrupted: bool = False) -> list[Result]:
        with np.errstate(all="ignore"):
            judgement = Judgement(job.search, self.evaluator, self.options.uncertainty)
            results = list(judgement.results(job.informed, interrupted))
            list_alternatives(results, judgement, job.others)
        return results


def _measure(search: Search) -> Steps[None]:
    """Get the slopes that error bars need, wherever the solver left none."""
    rows = np.array([row for row in np.flatnonzero(search.active) if row not in search.slopes])
    if len(rows):
        slopes = yield from measure_slopes(search, rows, search.points[rows], search.outputs[rows])
        search.slopes.update(zip(rows.tolist(), slopes, strict=True))


def solve(problem: Problem, measured: Any = None, **options: Any) -> Result:
    """Solve one observation from nothing. The options are those of `Inverter`."""
    return Inverter(problem, **options).solve(measured)
