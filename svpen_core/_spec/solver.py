"""The contract of a solver: a read-only `Search` in, requests for calls, and a `Report` out."""

from collections.abc import Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

import numpy as np

from .._base.archive import Archive
from .._base.arrays import Array, Indices, Mask, read_only
from .._base.parameters.space import Space
from .._base.settings import Settings
from .criterion import Criterion
from .objective import Objective
from .progress import Progress, Scored

if TYPE_CHECKING:
    from .problem import Problem


@dataclass
class Ask:
    """Points at which a solver or an analysis wants the simulator run."""

    points: Array
    """Scaled, shape (points, unknowns). They are moved inside the bounds."""
    rows: Indices | None = None
    """The observation that each is for, which must be given if the search has several."""
    jacobian: bool = False
    """Also get the derivatives of a model that declares them."""
    scored: bool = True
    """False for points that only probe the model, and need not be compared with the data."""
    fresh: bool = False
    """Run a point again if it is only remembered from another observation or run."""
    fixed: Sequence[Mapping[str, float]] = ()
    """For each point, other values of some nuisance parameters. Such points are not scored."""


@dataclass
class Tell:
    """The answer to an `Ask`. A point that failed, or that did not run, has NaN outputs."""

    points: Array
    """As they were run."""
    outputs: Array
    """Shape (points, outputs)."""
    jacobian: Array | None
    """Shape (points, unknowns, outputs), if it was asked for."""
    errors: Array
    """Infinite where the outputs are NaN, and for points that were not scored."""
    violations: Array
    """The sum of the required components; likewise."""


T = TypeVar("T")
Steps = Generator[Ask, Tell, T]
"""A generator that yields each `Ask`, is sent its `Tell`, and returns a value."""


class SearchEnded(BaseException):
    """Raised at a solver's `yield` when the loop needs no more, as at the threshold or the budget.

    A solver may catch it to return its `Report`. It can ask for nothing further.
    """


class Jacobian(NamedTuple):
    """The derivatives of the simulator's output along the scaled coordinates."""

    point: Array
    """Where they were taken."""
    matrix: Array
    """Shape (unknowns, outputs)."""


@dataclass(frozen=True)
class Report:
    """What a solver may return. None of it is needed.

    A Jacobian is measured anew unless it predicts the nearest remembered calls, to about 30 %.
    Smaller faults are trusted, as are the derivative of an unknown that makes up under 3 % of the
    change to such a call, all of a group's Jacobians if most of three pass, and `step`.
    """

    jacobians: Mapping[int, Jacobian] = field(default_factory=dict)
    """By observation. One at the best state spares the loop the calls of measuring it."""
    step: float | None = None
    """The step of finite differences that the simulator needs, from 1e-10 to 0.1."""
    trace: Mapping[str, list[float]] = field(default_factory=dict)
    """Series to plot, with an entry for each iteration."""
    found_again: Collection[int] | None = None
    """The observations whose best minimum descents from independent starts have reached again.
    Only for them can the cause of a rejection be the model. If None, the loop makes such starts."""


class Estimator(Protocol):
    """A trained state estimator, ready for one problem."""

    def guess(self, values: Array, slices: Mapping[str, slice] | None = None) -> Array:
        """Scaled points for rows of observed values, whose named parts lie at `slices`."""


@dataclass(frozen=True, eq=False)
class Search:
    """All that a solver may read about a group of observations. It can change none of it.

    The arrays have a row for each observation, and follow the search as it goes on.
    """

    problem: "Problem"
    """What is being solved."""
    objective: Objective
    """The error, which costs no simulator call."""
    criterion: Criterion
    """What makes a state good enough."""
    archive: Archive
    """The calls that are remembered, for whichever observation they were made."""
    budget: int
    """The most calls for each observation."""
    seed: tuple[int, ...]
    """Of `rng`."""
    _progress: Progress = field(repr=False)
    waiting: int = 1
    """How many observations are still to come, these included."""
    estimator: Estimator | None = None
    """The trained state estimator, if there is one. Its guess has already been run."""
    origin: Array | None = None
    """If set, a point for each observation, from which to find the nearest minimum and no other."""
    wants_jacobian: bool = False
    """Error bars are wanted, so a Jacobian in the report saves calls."""

    @cached_property
    def rng(self) -> np.random.Generator:
        """The only source of chance that a solver may use."""
        return np.random.default_rng(self.seed)

    @property
    def space(self) -> Space:
        """The scaled coordinates."""
        return self.problem.space

    @property
    def width(self) -> int:
        """How many points can run at once, at no cost in time."""
        return self._progress.width

    @property
    def precision(self) -> float:
        """The output's relative rounding error, as declared or as seen in printed digits."""
        return max(self.problem.model.precision, self._progress.precision)

    @property
    def active(self) -> Mask:
        """The observations that may still have calls."""
        return read_only(self._progress.active)

    @property
    def calls(self) -> Indices:
        """The calls that each has spent."""
        return read_only(self._progress.calls)

    @property
    def failures(self) -> Indices:
        """How many of those failed."""
        return read_only(self._progress.failures)

    @property
    def timeouts(self) -> Indices:
        """How many of those were ended at the model's timeout."""
        return read_only(self._progress.timeouts)

    @property
    def points(self) -> Array:
        """The best point of each; NaN until one has run."""
        return read_only(self._progress.points)

    @property
    def outputs(self) -> Array:
        """The simulator's output there."""
        return read_only(self._progress.outputs)

    @property
    def jacobians(self) -> Mapping[int, Array]:
        """By observation, the model's own derivatives there, if that call gave them."""
        return {row: read_only(matrix) for row, matrix in self._progress.jacobians.items()}

    @property
    def errors(self) -> Array:
        """The error there."""
        return read_only(self._progress.errors)

    @property
    def violations(self) -> Array:
        """The sum of the required components there."""
        return read_only(self._progress.violations)

    def passed(self) -> Mask:
        """Whose best state meets the criterion. With no criterion, any that ran does."""
        best = self._progress
        return self.criterion.met(best.points, best.outputs, best.errors, best.violations)

    def scored(self) -> Scored:
        """The `rows`, `calls`, `points`, `errors` and `violations` of every scored run so far."""
        return Scored(*map(read_only, self._progress.scored()))


class Solver(Settings):
    """Proposes states. One instance serves every observation of an `Inverter`, and may learn."""

    def search(self, search: Search) -> Steps[Report | None]:
        """Yield an `Ask`, receive a `Tell`, and return when nothing more is worth a call.

        The loop keeps the best state, ends the search at the threshold or the budget, and checks
        for itself whether that state is a minimum.
        """
        raise NotImplementedError

    def budget(self, unknowns: int) -> int:
        """The calls for each observation, unless the user says otherwise."""
        return max(1000, 50 * unknowns)

    def together(self, problem: "Problem") -> bool:
        """Whether one search may hold many observations."""
        return False

    def admits_terms(self) -> bool:
        """Whether a `SeekingBackground` starts with no doubtful term, for the solver to admit."""
        return False
