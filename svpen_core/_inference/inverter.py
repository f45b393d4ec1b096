"""The one loop: inverse mode, optimization mode, confirmation and analyses."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._base.exceptions import InputError
from .._base.garbage import collector_paused
from .._base.registry import registry
from .._base.settings import build, validate
from .._execution.evaluator import Evaluator
from .._execution.scheduling import Scheduler, Task
from .._execution.sharding import Sharding, largest_group
from .._spec.criterion import Criterion
from .._spec.objective import Objective
from .._spec.observations import Observations
from .._spec.options import Options
from .._spec.problem import Problem
from .._spec.progress import Progress
from .._spec.result import Result
from .._spec.solver import Ask, Estimator, Report, Search, Solver, Steps
from .analysis import Context, Outcome, analysis_names, default_restarts, plugin_analyses, reserve
from .confirmation import Confirmation
from .convergence import convergence
from .driver import Driver, Requests, steps_of
from .jacobian import jacobians_at_best
from .results import results_of
from .reweighting import is_reweighted, settle_noise

if TYPE_CHECKING:
    from concurrent.futures import Executor


class SearchTask(Task):
    """The work on one group of observations."""

    def __init__(self, driver: Driver, flow: Callable[["SearchTask"], Requests[None]]) -> None:
        self.driver, self.progress, self.outcome = driver, driver.progress, Outcome()
        self.findings: dict[str, Any] = {}
        self.running = ""
        """The name of the latest analysis to begin."""
        super().__init__(flow(self))

    def restart(self, origin: np.ndarray | None = None) -> None:
        self.driver, self.findings = self.driver.restarted(origin), {}
        self.progress = self.driver.progress


class Inverter:
    """Solves one problem for many observations, and learns from every call as it goes.

    Workers are stopped after each solve, unless it is used in a `with` block, which keeps them.

    Parameters
    ----------
    problem
        What is to be solved.
    solver
        A `Solver`, or a name or a table with `use`. By default, the problem's.
    out
        A folder in which every call is journalled. The same run, started again, resumes.
    workers
        How many calls run at once: in worker processes, unless one of the next two is given.
    scheduler
        The address of a Dask scheduler.
    executor
        Any `concurrent.futures.Executor`, or a Dask `Client`.
    **options
        `threshold`, `budget`, `seed`, `uncertainty`, `posterior`, `alternatives`, `analyses` and
        `estimator`, as at the top of a problem file. They override the problem's.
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
            advice = problem.space.notes or ["Give bounds or a start for at least one."]
            raise InputError(f"Every parameter is fixed. {advice[0]}")
        self.problem = problem
        self.options = problem.options_with(options)
        self.blank_solver: Solver = build("solvers", problem.solver_table(solver), "solver")
        names = analysis_names(problem, self.options)
        self.analyses = {name: registry().load("analyses", name) for name in names}
        self.evaluator = Evaluator(problem, out, workers, scheduler, executor)
        self.estimator = _load_estimator(self.options.estimator, problem)
        self.progress: Callable[[Search], None] | None = None
        """Called before every round of simulator calls."""
        self._learnt: tuple[Any, Solver, dict[str, Any]] = None, self.blank_solver, {}
        self._scheduler = Scheduler(self.evaluator, self._before_round)
        self._searches = 0

    def __enter__(self) -> Self:
        self.evaluator.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.evaluator.__exit__()

    @property
    def calls(self) -> int:
        """All the simulator calls so far."""
        return self.evaluator.calls

    @property
    def solver(self) -> Solver:
        """The solver, with what it has learnt from the calls that are remembered."""
        return self._knowledge()[0]

    def _knowledge(self) -> tuple[Solver, dict[str, Any]]:
        """The solver and what the analyses share, which last for as long as the archive."""
        if self._learnt[0] is not self.evaluator.archive:
            self._learnt = self.evaluator.archive, self.blank_solver.model_copy(), {}
        return self._learnt[1:]

    def solve(self, measured: Any = None, threshold: float | None = None) -> Result:
        """Solve one observation.

        Parameters
        ----------
        measured
            An array or named values. By default, the problem's own data.
        threshold
            Stop at an error this low, for this solve alone.
        """
        observations = self.problem.observe(None if measured is None else [measured])
        if len(observations) > 1:
            raise InputError(f"The data hold {len(observations)} observations: use solve_many.")
        (result,) = self.stream(observations, threshold)
        return result

    def solve_many(self, rows: Any = None, threshold: float | None = None) -> list[Result]:
        """Solve each row. A row that cannot be used is rejected, and the rest go on.

        Parameters
        ----------
        rows
            An observation in each. By default, the problem's own data.
        threshold
            Stop at an error this low, for these observations alone.
        """
        return list(self.stream(rows, threshold))

    def stream(
        self, rows: Any = None, threshold: float | None = None
    ) -> Generator[Result, None, None]:
        """As `solve_many`, giving each result as soon as it and those before it are ready."""
        observations = rows if isinstance(rows, Observations) else self.problem.observe(rows)
        if threshold is None:
            threshold = self.options.threshold
        else:
            threshold = validate(Options, {"threshold": threshold}, "The options").threshold
        if not len(observations):
            return
        rejected = False
        with self.evaluator as evaluator:
            run = observations, threshold, self.options, self.blank_solver, self.problem.components
            evaluator.begin(*run)
            if observations.layout.size:
                evaluator.expect(observations.layout)
            for result in self._results(observations, threshold, evaluator.width > 1):
                rejected |= result.verdict == "rejected"
                yield result
            if rejected or evaluator.failures_in_a_row > 1:
                evaluator.memory.forget_failures()

    def unfinished(self) -> list[Result]:
        """The best states so far of the searches that an interruption cut short."""
        results, of_plugins = [], plugin_analyses(self.problem, self.options)
        for task in self._scheduler.tasks:
            with np.errstate(all="ignore"):
                searching = task.outcome.jacobians is None
                task.driver.break_off(task.request if searching else None)
                judged = "objection" in task.findings
                task.outcome = replace(task.outcome, interrupted=not judged)
                for name, analysis in self.analyses.items():
                    if name in task.findings or (name == task.running and name in of_plugins):
                        continue
                    try:
                        found = analysis(self._context(task))
                    except self._reviewed(name) as error:
                        found = error
                    if not isinstance(found, Generator):  # it needs no call
                        task.findings[name] = found
            results += self._built(task)
        return results

    def _flow(self, task: SearchTask) -> Requests[None]:
        """All that happens to one group of observations."""
        while not (yield from self._search_and_confirm(task)):
            task.restart()
        for name, analysis in self.analyses.items():
            task.running = name
            try:
                found = analysis(self._context(task))
                task.findings[name] = (yield from found) if isinstance(found, Generator) else found
            except self._reviewed(name) as error:
                task.findings[name] = error
            if (origin := getattr(task.findings[name], "restart_from", None)) is not None:
                task.restart(origin)
                return (yield from self._flow(task))

    def _reviewed(self, name: str) -> tuple[type[Exception], ...]:
        """The exception of a plugin's analysis takes its finding's place, for the review."""
        return (Exception,) if name in plugin_analyses(self.problem, self.options) else ()

    def _context(self, task: SearchTask) -> Context:
        return Context(task.driver, task.outcome, task.findings, self.options, *self._knowledge())

    def _search_and_confirm(self, task: SearchTask) -> Requests[bool]:
        driver, search, task.outcome = task.driver, task.driver.search, Outcome()
        taught = self.estimator is not None or len(search.archive) > 0
        confirmation, threshold = Confirmation(driver), search.criterion.threshold

        def between() -> Requests[None]:
            yield from confirmation.while_searching()
            if kept := reserve(search, self.options):
                driver.keep(kept)

        report = yield from driver.solve(self._proposals(search), threshold, between)
        report = report or Report()
        inverse_mode = (search.calls <= 1) & (taught and search.passed())
        # Before the confirmation, so that a remembered state is compared with remembered probes.
        jacobians = yield from jacobians_at_best(driver, report)
        jacobians = yield from settle_noise(driver, self.solver, report, jacobians)
        converged = convergence(driver.search, jacobians)
        task.outcome = Outcome(report, inverse_mode, jacobians, converged)
        return (yield from confirmation.at_the_end(jacobians, converged))

    def _proposals(self, search: Search) -> Steps[Report | None]:
        """Inverse mode, and then optimization mode."""
        rows, observations = np.flatnonzero(search.active), search.objective.observations
        if not len(rows):
            return None
        if search.objective.n_observed:
            yield from self._first_guess(search, rows)
        # Solvers need the form of the output, which only a plain observation gives in advance.
        point = search.space.start[None]
        plain = search.objective.n_observed and not observations.slices
        while not plain and self.evaluator.memory.layout is None:
            yield Ask(point, np.flatnonzero(search.active)[:1])
            point = search.space.sample(1, search.rng)
        return (yield from steps_of(self.solver, search))

    def _first_guess(self, search: Search, rows: np.ndarray) -> Steps[None]:
        """The estimator's, or else the start with whatever the model can tell from the data."""
        space, observations, model = search.space, search.objective.observations, self.problem.model
        jacobian = search.wants_jacobian and model.differentiable
        if self.estimator is not None:
            guesses = self.estimator.guess(observations.values[rows], observations.slices)
            yield Ask(guesses, rows, jacobian=jacobian)
        elif guess := model.first_guess(observations.values, observations.noise):
            values = np.tile(space.values(space.start), (len(rows), 1))
            for name in guess.keys() - space.tied.keys():
                values[:, space.names.index(name)] = guess[name][rows]
            # A descent begins with the derivatives, but a batch may be solved on a table.
            yield Ask(space.clip(space.points(values)), rows, jacobian and search.waiting == 1)

    def _results(
        self, observations: Observations, threshold: float | None, may_shard: bool = False
    ) -> Iterator[Result]:
        sharding = Sharding(self, len(observations), self._group_size(observations), may_shard)
        self._scheduler, done = Scheduler(self.evaluator, self._before_round), 0

        def begin(group: int) -> SearchTask:
            start, stop = sharding.edges[group : group + 2]
            return self._task(observations.part(start, stop), threshold, len(observations) - start)

        tasks = self._scheduler.run(begin, len(sharding.edges) - 1, sharding.takes_over)
        for results in map(self._built, tasks):  # no task outlives its results
            yield from results
            self.evaluator.memory.ages = {}  # the simulator may change between two results
            done += len(results)
            results.clear()  # or the garbage collector goes through them during the next group
        if done < len(observations):
            rest = observations.part(done, len(observations))
            yield from sharding.solve(rest, threshold, lambda part: self._results(part, threshold))

    def _before_round(self, task: SearchTask) -> None:
        if self.progress:
            self.progress(task.driver.search)

    def _group_size(self, observations: Observations) -> int:
        problem = self.problem
        restarts = default_restarts(problem, self.options, observations.layout.size)
        alone = restarts or self.options.posterior or not self.solver.together(problem)
        return 1 if alone else largest_group(problem, observations)

    def _task(self, group: Observations, threshold: float | None, waiting: int) -> SearchTask:
        problem, evaluator = self.problem, self.evaluator
        likelihood = group.likelihood
        if (
            likelihood
            and likelihood.unit_weights
            and is_reweighted(likelihood, problem.chi_square, threshold)
        ):
            group = problem.weighted_by(group, likelihood)
        objective = Objective(problem, group, evaluator.layout)
        if objective.backgrounds and self.solver.admits_terms():
            objective.backgrounds.withhold(len(group))
        progress = Progress(len(group), problem.space.size)
        self._searches += 1
        search = Search(
            problem,
            objective,
            Criterion(objective, threshold),
            evaluator.archive,
            self.options.budget or self.solver.budget(problem.space.size),
            (self.options.seed, self._searches),
            progress,
            waiting,
            self.estimator,
            wants_jacobian=(self.options.uncertainty or self.options.posterior) and objective.fits,
        )
        return SearchTask(Driver(search, progress, evaluator), self._flow)

    def _built(self, task: SearchTask) -> list[Result]:
        with np.errstate(all="ignore"), collector_paused():
            return results_of(self._context(task), task.progress, task.outcome)


def _load_estimator(path: Path | None, problem: Problem) -> Estimator | None:
    if path is None:
        return None
    known = path.suffix.lower() in registry().claims["estimators"]
    return registry().load("estimators", path.suffix if known else ".safetensors")(path, problem)


def solve(problem: Problem, measured: Any = None, **options: Any) -> Result:
    """Solve one observation from nothing.

    Parameters
    ----------
    problem
        What is to be solved.
    measured
        An array or named values. By default, the problem's own data.
    **options
        Those of `Inverter`, such as `solver`, `budget`, `out` or `workers`.
    """
    return Inverter(problem, **options).solve(measured)
