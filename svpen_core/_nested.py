"""A search within a search, for a solver that hands a smaller problem to another solver."""

from typing import Any

import numpy as np

from ._base.arrays import Array
from ._base.settings import build
from ._execution.evaluator import Evaluator
from ._execution.runs import Runs
from ._execution.scheduling import Task
from ._inference.driver import Driver, Requests, steps_of
from ._spec.criterion import Criterion
from ._spec.objective import Objective
from ._spec.problem import Problem
from ._spec.progress import Progress
from ._spec.solver import Ask, Search, Solver, Steps


class NestedSearch:
    """Runs a problem's own solver, and leaves it to the caller to find the outputs.

    Parameters
    ----------
    problem
        Its model is never called, and must not declare derivatives.
    measured
        One observation, as a plain array.
    known
        Scaled points and their outputs. The search starts from the first.
    budget
        The most points that it may want.
    seed
        Of its random numbers.
    """

    def __init__(
        self,
        problem: Problem,
        measured: Any,
        known: tuple[Array, Array],
        budget: int,
        seed: tuple[int, ...],
    ) -> None:
        evaluator, objective = Evaluator(problem), Objective(problem, problem.observe([measured]))
        evaluator.archive.add(*known)
        progress, criterion = Progress(1, problem.space.size), Criterion(objective, None)
        self.search = Search(
            problem, objective, criterion, evaluator.archive, budget, seed, progress
        )
        """With the best point so far."""
        solver = build("solvers", problem.solver_table(None), "solver")
        driver = Driver(self.search, progress, evaluator)
        self._task = Task(self._requests(driver, solver, known[0][:1]))
        self._task.start()
        self._answer_from_memory()

    @property
    def wanted(self) -> Array | None:
        """The point whose output it waits for, or None once it has ended."""
        return self._task.request.points[0] if self._task.request else None

    def tell(self, output: Array) -> None:
        """Give the output at that point: all NaN if the simulator failed."""
        assert self._task.request
        self.search.archive.add(self._task.request.points[:1], output[None])
        self._answer(output, paid=True)
        self._answer_from_memory()

    def _requests(self, driver: Driver, solver: Solver, start: Array) -> Requests[None]:
        def steps() -> Steps[None]:
            yield Ask(start)
            yield from steps_of(solver, self.search)

        yield from driver.solve(steps(), None)

    def _answer_from_memory(self) -> None:
        while (point := self.wanted) is not None:
            if (output := self.search.archive.recall(point.tobytes())) is None:
                return
            self._answer(output, paid=False)

    def _answer(self, output: Array, paid: bool) -> None:
        runs = Runs.blank(1, len(output))
        runs.outputs[0], runs.paid[0] = output, paid
        with np.errstate(all="ignore"):
            self._task.tell(runs)
