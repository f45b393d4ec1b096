"""The one loop: a first guess, then a solver, then error bars, for any number of observations."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._base.exceptions import InputError
from .._base.settings import build, validate
from .._execution.evaluator import Evaluator, Runs
from .._spec.criterion import Criterion
from .._spec.objective import Objective
from .._spec.observations import Observations
from .._spec.options import Options
from .._spec.problem import Problem
from .._spec.result import Result
from .._spec.solver import Ask, Search, Solver, Steps
from .alternatives import find_alternatives, list_alternatives
from .confirmation import Confirmation
from .driver import Repeat, Requests, keeps_failing, referee
from .jacobian import measure_slopes
from .results import Judgement
from .scheduling import Job, costly, run_round

if TYPE_CHECKING:
    from concurrent.futures import Executor

# Numbers that the slopes of one group of observations may take up.
GROUP_NUMBERS = 2**21
# Results of a group come all at once, which must not take for ever with a slow simulator.
MOST_UNBATCHED = 256
# Workers solve whole shares of a batch if this many observations are left, and calls this quick.
SHARED_FROM = 256
SHARED_BELOW_SECONDS = 0.01


class Inverter:
    """Solves one problem for many observations, and learns from every call as it goes.

    `options` are `threshold`, `budget`, `seed`, `uncertainty`, `alternatives` and `estimator`.
    They, and `solver`, override those of the problem.

    With `out`, a folder, every call is journalled there, and the same run started again resumes.
    Calls run on `workers` processes, on the Dask cluster at `scheduler`, or on any `executor`;
    with those two, `workers` is how many run at once. Workers are stopped after each solve,
    unless the inverter is used in a `with` block, which keeps them until its end.
    """

    def __init__(
        self,
        problem: Problem,
        solver: Any = None,
        *,
        out: str | Path | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        executor: "Executor | None" = None,
        **options: Any,
    ) -> None:
        if not isinstance(problem, Problem):
            raise InputError(
                "Give a Problem: Problem(model, parameters) or Problem.from_file(path)."
            )
        if not problem.space.size:
            raise InputError("Every parameter is fixed. Give bounds or a start for at least one.")
        self.problem = problem
        self.options = problem.options_with(options)
        self.blank_solver: Solver = build("solvers", problem.solver_table(solver), "solver")
        self.solver = self.blank_solver.model_copy()
        self.evaluator = Evaluator(problem, out, workers, scheduler, executor)
        self.progress: Callable[[Search], None] | None = None
        """Called before every round of simulator calls."""
        self.estimator = None
        if self.options.estimator:
            from .._components.neural import load_estimator

            self.estimator = load_estimator(self.options.estimator, problem)
        self._solver_archive = self.evaluator.archive
        self._searches = 0
        self._jobs: deque[Job] = deque()

    def __enter__(self) -> Self:
        self.evaluator.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.evaluator.__exit__()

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

    def stream(
        self, rows: Any = None, threshold: float | None = None
    ) -> Generator[Result, None, None]:
        """The same, giving each result as soon as it and those before it are ready."""
        observations = rows if isinstance(rows, Observations) else self.problem.observe(rows)
        if threshold is None:
            threshold = self.options.threshold
        else:
            threshold = validate(Options, {"threshold": threshold}, "The options").threshold
        if not len(observations):
            return
        evaluator, rejected = self.evaluator, False
        with evaluator:
            evaluator.begin(
                observations, threshold, self.options, self.blank_solver, self.problem.components
            )
            if observations.layout.size:
                evaluator.expect(observations.layout)
            for result in self._solve(observations, threshold, sharing=evaluator.width > 1):
                rejected |= result.verdict == "rejected"
                yield result
            if rejected or evaluator.failures_in_a_row > 1:
                evaluator.forget_failures()

    def _solve(
        self, observations: Observations, threshold: float | None, sharing: bool = False
    ) -> Iterator[Result]:
        evaluator, count = self.evaluator, len(observations)
        size, start = self._group_size(observations), 0
        jobs = self._jobs = deque()
        running: list[Job] = []
        while start < count or jobs:
            shared = sharing and count - start >= SHARED_FROM and self._quick()
            if shared and not jobs:
                from .sharding import solve_in_shares

                here = partial(self._solve, threshold=threshold)
                yield from solve_in_shares(self, observations.part(start, count), threshold, here)
                return
            with np.errstate(all="ignore"):
                while start < count and not shared and self._has_room(running):
                    # A small first group shows how quick the calls are.
                    probe = sharing and not start and count >= 2 * SHARED_FROM
                    stop = start + (min(size, 8) if probe else size)
                    jobs.append(job := self._job(observations, start, stop, threshold))
                    running.append(job)
                    self._share_width(running, -(-max(count - stop, 0) // size))
                    job.start(self._conduct(job))
                    start = stop
                if running := [job for job in running if job.ask]:
                    self._share_width(running, -(-max(count - start, 0) // size))
                    if self.progress:
                        self.progress(running[0].search)
                    run_round(evaluator, running)
                    running = [job for job in running if job.ask]
            while jobs and jobs[0].ask is None:
                evaluator.require_form()
                results = self._results(jobs[0])
                jobs.popleft()
                yield from results
                evaluator.age_calls()

    def _has_room(self, running: list[Job]) -> bool:
        """Whether another search is needed to keep the workers busy."""
        width, asks = self.evaluator.width, [job.ask for job in running if job.ask]
        # Until something is known, all searches would ask for the same.
        if not running or not len(self.evaluator.archive):
            return not running
        return len(running) < width and len(costly(self.evaluator, asks)) < width

    def _share_width(self, running: list[Job], unstarted: int) -> None:
        sharers = len(running) + (unstarted if len(self.evaluator.archive) else 0)
        for job in running:
            job.search.width = max(self.evaluator.width // sharers, 1)

    def _quick(self) -> bool:
        """Calls take less time than sending them would, and need not be journalled."""
        dispatcher, journal = self.evaluator.dispatcher, self.evaluator.journal
        quick = dispatcher.seconds_a_call < SHARED_BELOW_SECONDS
        plain = not (dispatcher.timeout or dispatcher.scratch.shared)
        return quick and plain and (journal is None or journal.selective)

    def unfinished(self) -> list[Result]:
        """The best states so far of the searches that an interruption cut short."""
        results = []
        for job in self._jobs:
            interrupted = not job.done
            with np.errstate(all="ignore"):
                job.salvage(self.evaluator)
            results += self._results(job, interrupted)
        return results

    def _group_size(self, observations: Observations) -> int:
        problem = self.problem
        if not self.solver.together(problem) or self._alternatives(observations):
            return 1
        terms = 0 if problem.linear_basis is None else len(problem.linear_basis)
        numbers = max(observations.layout.size, 256) * (problem.space.size + 1) + terms**2
        size = max(GROUP_NUMBERS // numbers, 1)
        return size if problem.model.batched else min(size, MOST_UNBATCHED)

    def _job(
        self, observations: Observations, start: int, stop: int, threshold: float | None
    ) -> Job:
        problem = self.problem
        objective = Objective(self.evaluator, observations.part(start, stop))
        criterion = Criterion(objective, threshold, problem.demands)
        budget = self.options.budget or self.solver.budget(problem.space.size)
        self._searches += 1
        seed = (self.options.seed, self._searches)
        search = Search(problem, objective, criterion, self.evaluator.archive, budget, seed)
        search.estimator = self.estimator
        search.bars = self.options.uncertainty and objective.fits
        search.waiting = len(observations) - start
        return Job(search, np.zeros(len(search.active), dtype=bool))

    def _alternatives(self, observations: Observations) -> int:
        if self.options.alternatives is not None:
            return self.options.alternatives
        problem = self.problem
        only_fits = all(c.fits or c.required or c.inert() for c in problem.components)
        too_few = 0 < observations.layout.size < problem.space.size
        return 3 if self.options.uncertainty and problem.fits and only_fits and too_few else 0

    def _conduct(self, job: Job) -> Requests:
        evaluator = self.evaluator
        while (yield from self._attempt(job)):
            job.search = job.search.restarted(evaluator.archive)
        search = job.search
        if tries := self._alternatives(search.objective.observations):
            asked = self.options.alternatives is not None
            yield from find_alternatives(search, self.solver, evaluator, tries, job.others, asked)

    def _attempt(self, job: Job) -> Generator[Ask, Runs, bool]:
        """Search, measure slopes and confirm. Returns whether all that must be done again."""
        search, evaluator = job.search, self.evaluator
        if self._solver_archive is not evaluator.archive:
            self.solver, self._solver_archive = self.blank_solver.model_copy(), evaluator.archive
        taught = self.estimator is not None or len(evaluator.archive) > 0
        confirmation, threshold = Confirmation(search, evaluator), search.criterion.threshold
        steps = self._propose(search)
        yield from referee(steps, search, evaluator, threshold, confirmation.while_searching)
        job.informed = taught & (search.calls <= 1) & search.passed()
        if search.bars and not keeps_failing(evaluator) and search.archive is evaluator.archive:
            search.active = search.errors < np.inf
            yield from referee(_measure(search), search, evaluator, None)
        if search.archive is evaluator.archive:
            yield from confirmation.at_the_end()
        if search.bars and confirmation.blurred.any() and not self.problem.model.differentiable:
            search.active = confirmation.blurred
            for row in np.flatnonzero(confirmation.blurred).tolist():
                search.slopes.pop(row, None)
            yield from referee(_measure(search), search, evaluator, None, request=Repeat)
        return confirmation.again or search.archive is not evaluator.archive

    def _propose(self, search: Search) -> Steps[None]:
        rows = np.flatnonzero(search.active)
        if self.estimator is not None and search.objective.points:
            observations = search.objective.observations
            guesses = self.estimator.guess(observations.values[rows], observations.slices)
            slopes = self.options.uncertainty and self.problem.model.differentiable
            yield Ask(guesses, rows, slopes=slopes)
        elif search.objective.points and len(rows):
            yield from _first_guess(search, rows)
        # Solvers need the form of the output, which only a plain observation gives in advance.
        point = search.space.start[None]
        plain = search.objective.points and not search.objective.observations.slices
        while not plain and self.evaluator.layout is None:
            yield Ask(point, np.flatnonzero(search.active)[:1])
            point = search.space.sample(1, search.rng)
        yield from self.solver.search(search)

    def _results(self, job: Job, interrupted: bool = False) -> list[Result]:
        with np.errstate(all="ignore"):
            judgement = Judgement(job.search, self.evaluator, self.options.uncertainty)
            results = list(judgement.results(job.informed, interrupted))
            list_alternatives(results, judgement, job.others)
        return results


def _first_guess(search: Search, rows: np.ndarray) -> Steps[None]:
    """Try the start, with whatever the model can tell from the data alone."""
    space, observations = search.space, search.objective.observations
    if guess := search.problem.model.first_guess(observations.values, observations.noise):
        values = np.tile(space.values(space.start), (len(rows), 1))
        for name, column in guess.items():
            values[:, space.names.index(name)] = column[rows]
        yield Ask(space.clip(space.points(values)), rows)


def _measure(search: Search) -> Steps[None]:
    """Get the slopes that error bars need, wherever the solver left none."""
    rows = np.array([row for row in np.flatnonzero(search.active) if row not in search.slopes])
    if len(rows):
        slopes = yield from measure_slopes(search, rows, search.points[rows], search.outputs[rows])
        search.slopes.update(zip(rows.tolist(), slopes, strict=True))


def solve(problem: Problem, measured: Any = None, **options: Any) -> Result:
    """Solve one observation from nothing. The options are those of `Inverter`."""
    return Inverter(problem, **options).solve(measured)
