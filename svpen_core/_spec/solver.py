"""What passes between the loop and a solver."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from .._base.arrays import Array, Indices, Mask
from .._base.settings import Settings
from .._execution.archive import Archive
from .criterion import Criterion
from .objective import Objective

if TYPE_CHECKING:
    from .problem import Problem


@dataclass
class Ask:
    """Points at which a solver wants the simulator run."""

    points: Array
    """Scaled, shape (points, unknowns). They are moved inside the bounds."""
    rows: Indices | None = None
    """The observation that each is for, if the search has several."""
    slopes: bool = False
    """Also get the derivatives of a model that declares them."""
    scored: bool = True
    """False for points that only probe the model, and need not be compared with the data."""


@dataclass
class Tell:
    """The answer. A point that failed, or whose observation is finished, has NaN outputs."""

    points: Array
    outputs: Array
    slopes: Array | None
    errors: Array
    """Infinite for those points, and for any that were not scored."""
    violations: Array
    """The sum of the required components; likewise."""


class Scored(NamedTuple):
    """Runs that were compared with an observation, and the calls that it had spent by then."""

    rows: Indices
    calls: Indices
    points: Array
    errors: Array
    violations: Array


T = TypeVar("T")
Steps = Generator[Ask, Tell, T]


class Search:
    """One solver's work on a group of observations. Every array has a row for each of them.

    The loop keeps the best states, the counts and `active`. A solver reads them, and sets
    `converged`, and `slopes` and `trace` if it has them.
    """

    def __init__(
        self,
        problem: "Problem",
        objective: Objective,
        criterion: Criterion,
        archive: Archive,
        budget: int,
        seed: tuple[int, ...],
    ) -> None:
        count = len(objective.observations)
        self.problem = problem
        self.space = problem.space
        self.objective = objective
        self.criterion = criterion
        self.archive = archive
        self.budget = budget
        self.seed = seed
        self.width = 1
        """How many points can run at once, at no cost in time."""
        self.waiting = count
        """How many observations are still to come, these included."""
        self.estimator: Any = None
        """The trained state estimator, if there is one. Its guess has already been run."""
        self.origin: Array | None = None
        """If set, the point from which to find the nearest minimum, and no other."""
        self.bars = False
        """Error bars are wanted, so `slopes` are of use."""

        self.active: Mask = np.ones(count, dtype=bool)
        self.active[list(objective.observations.faults)] = False
        self.calls: Indices = np.zeros(count, dtype=np.intp)
        self.failures: Indices = np.zeros(count, dtype=np.intp)
        self.timeouts: Indices = np.zeros(count, dtype=np.intp)
        self.fresh_calls = 0
        """Those that have run since the search began, as opposed to coming from a journal."""
        self.ages = np.zeros(count, dtype=np.int8)
        """The `Age` of the best run."""
        self.points: Array = np.full((count, self.space.size), np.nan)
        self.outputs: Array = np.empty((count, 0))
        self.errors: Array = np.full(count, np.inf)
        self.violations: Array = np.full(count, np.inf)
        self.impossible: Mask = np.ones(count, dtype=bool)
        """The best state violates the model's own requirements, or there is none yet."""

        self.converged: Mask = np.zeros(count, dtype=bool)
        """The best state is a minimum, to well within its error bars."""
        self.slopes: dict[int, Array] = {}
        """The output's slopes at the best state, (unknowns, outputs). They save calls."""
        self.step = 0.0
        """The step of finite differences, once the simulator has shown what it needs."""
        self.trace: dict[str, list[float]] = {}
        """Series to plot, with an entry for each iteration."""
        none = self.calls[:0]
        self._log = [Scored(none, none, self.points[:0], self.errors[:0], self.errors[:0])]

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def passed(self) -> Mask:
        """Whose best state meets the criterion. With no criterion, any that ran does."""
        return self.criterion.met(self.points, self.outputs, self.errors, self.violations)

    def scored(self) -> Scored:
        """Every scored run so far, in order."""
        self._log = [Scored(*map(np.concatenate, zip(*self._log, strict=True)))]
        return self._log[0]

    def restarted(self, archive: Archive) -> "Search":
        """The same search from nothing, with what is left of the budget."""
        new = Search(self.problem, self.objective, self.criterion, archive, self.budget, self.seed)
        new.calls, new.failures, new.timeouts = self.calls, self.failures, self.timeouts
        new.width, new.waiting = self.width, self.waiting
        new.estimator, new.bars = self.estimator, self.bars
        return new

    def drop_best(self, rows: Indices) -> None:
        self.points[rows], self.impossible[rows], self.ages[rows] = np.nan, True, 0
        self.errors[rows] = self.violations[rows] = np.inf

    def record(self, rows: Indices, tell: Tell, impossible: Mask, ages: Any) -> None:
        """Keep each observation's best run: a possible one, of least violation, then error."""
        if self.outputs.shape[1] != tell.outputs.shape[1]:
            self.outputs = np.full((len(self.errors), tell.outputs.shape[1]), np.nan)
        # Outputs are left out of the log, which would otherwise grow with their size.
        self._log.append(Scored(rows, self.calls[rows], tell.points, tell.errors, tell.violations))
        ranks = zip(
            impossible.tolist(), tell.violations.tolist(), tell.errors.tolist(), strict=True
        )
        for index, (row, rank) in enumerate(zip(rows.tolist(), ranks, strict=True)):
            if rank < (self.impossible[row], self.violations[row], self.errors[row]):
                self.impossible[row], self.violations[row], self.errors[row] = rank
                self.points[row], self.outputs[row] = tell.points[index], tell.outputs[index]
                self.ages[row] = ages[index]
                self.slopes.pop(row, None)
                if tell.slopes is not None:
                    self.slopes[row] = tell.slopes[index]


class Solver(Settings):
    """Proposes states. One instance serves every observation of an `Inverter`, and may learn."""

    def search(self, search: Search) -> Steps[None]:
        """Yield an `Ask`, receive a `Tell`, and return when nothing more is worth a call.

        The loop ends the search at the threshold or the budget.
        """
        raise NotImplementedError

    def budget(self, unknowns: int) -> int:
        """The calls for each observation, unless the user says otherwise."""
        return max(1000, 50 * unknowns)

    def together(self, problem: "Problem") -> bool:
        """Whether one search may hold many observations."""
        return False
