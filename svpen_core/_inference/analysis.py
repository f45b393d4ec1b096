"""An analysis is a step after the solver that may ask for calls, and returns a `Finding`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from .._base.arrays import Array, Indices, Mask
from .._base.exceptions import InputError
from .._spec.options import Options
from .._spec.problem import Problem
from .._spec.result import Verdict
from .._spec.solver import Report, Search, Solver, Steps
from .driver import Driver, Requests, steps_of
from .jacobian import Jacobians

# They run in this order, the posterior only on request. Then come those that the user names,
# and a review of what they return.
STANDARD_ANALYSES = (
    "laplace",
    "nuisance",
    "goodness-of-fit",
    "other-starts",
    "other-answers",
    "error-bars",
    "posterior",
    "intervals",
    "better-state",
    "diagnosis",
    "objection",
)
DEFAULT_RESTARTS = 3
# Of a short budget, analyses get this many calls for each unknown and two more, up to this share.
# A posterior gets the last share.
RESERVE_EACH, RESERVE_SHARE, POSTERIOR_SHARE = 5, 1 / 3, 2 / 3


class Finding:
    """The value that an analysis returns, for all observations of a search."""

    restart_from: Array | None = None
    """A better state for each observation, from which the solver and all analyses run again."""

    def passes(self, row: int) -> bool | None:
        """False rejects this observation, and `fields` may then give a `reason` and a `cause`."""
        return None

    def fields(self, row: int) -> Mapping[str, Any]:
        """Values for fields of this observation's `Result`, by name."""
        return {}

    def notes(self, row: int) -> list[str]:
        """Remarks that qualify this observation's result."""
        return []


T = TypeVar("T")
F = TypeVar("F", bound=Finding)


@dataclass(frozen=True)
class Outcome:
    """What is known of a search besides its best states. Without `jacobians` it is not over."""

    report: Report = field(default_factory=Report)
    inverse_mode: Mask | None = None
    """The observations that a first guess from earlier knowledge has settled."""
    jacobians: Jacobians | None = None
    converged: Mapping[int, bool] = field(default_factory=dict)
    """Whether the best state is a minimum, for each observation that has a Jacobian."""
    interrupted: bool = False


class Context:
    """What an analysis may read, and its ways to have the simulator run. The loop makes it.

    Parameters
    ----------
    driver, outcome
        The search, and how it ended.
    findings
        Of the analyses so far, by name.
    options, solver
        Those of the `Inverter`.
    shared
        What analyses keep from one observation to the next, for as long as the calls are.
    """

    def __init__(
        self,
        driver: Driver,
        outcome: Outcome,
        findings: Mapping[str, Finding | None],
        options: Options,
        solver: Solver,
        shared: dict[str, Any],
    ) -> None:
        self.search: Search = driver.search
        """The finished search."""
        # A copy, or a finding that keeps its context would keep itself and all arrays alive.
        self.findings, self.options, self.shared = dict(findings), options, shared
        self.jacobians: Jacobians | None = outcome.jacobians
        """Of the output at the best state, by observation; None after an interruption."""
        self.converged: Mapping[int, bool] = outcome.converged
        """Whether the best state is a minimum, for each observation that has a Jacobian."""
        self.step: float | None = outcome.report.step
        """The step of finite differences that the solver found the simulator to need."""
        self.found_again: Collection[int] | None = outcome.report.found_again
        """As in the solver's `Report`."""
        self.possible: Mask = ~driver.progress.impossible
        """The observations whose best state ran, and meets the model's own requirements."""
        self.interrupted: bool = outcome.interrupted
        """The user has ended the run. Only analyses that need no call are made then."""
        self._driver, self._solver = driver, solver
        self._found = [found for found in findings.values() if isinstance(found, Finding)]

    @property
    def keeps_failing(self) -> bool:
        """Whether the simulator has failed so often in a row that it is no longer called."""
        return self._driver.evaluator.keeps_failing

    @property
    def last_failure(self) -> str:
        """The message of the latest call that failed."""
        return self._driver.evaluator.last_failure

    @property
    def seconds_a_call(self) -> float:
        """The simulator's mean time for a state so far; infinite if none has run."""
        return self._driver.evaluator.dispatcher.seconds_a_call

    def raise_budget(self, calls: int) -> None:
        """Allow so many more calls, unless the user has set the budget."""
        if self.options.budget is None:
            self.search = self._driver.search = replace(
                self.search, budget=self.search.budget + calls
            )

    def finding(self, kind: type[F]) -> F | None:
        """What an earlier analysis has returned, by its class."""
        for found in self._found:
            if isinstance(found, kind):
                return found
        return None

    def fields(self, row: int) -> dict[str, Any]:
        """Those that the earlier analyses give to an observation's `Result`, to add to."""
        fields: dict[str, Any] = {}
        for found in self._found:
            fields.update(found.fields(row))
        return fields

    def notes(self, row: int) -> list[str]:
        """Their remarks on an observation."""
        return [note for found in self._found for note in found.notes(row)]

    def verdict(self, row: int) -> Verdict:
        """By the findings so far: one of them must pass the state, and none may reject it."""
        votes = {found.passes(row) for found in self._found}
        if False in votes or True not in votes:
            return "rejected"
        search, criterion = self.search, self.search.criterion
        # Requirements alone do not vouch for a fit to data, unless it has reached its minimum.
        untested = search.objective.fits and criterion.threshold is None and not criterion.limit
        arrived = not untested or self.converged.get(row, search.calls[row] < search.budget)
        if criterion.given and arrived:
            return "accepted"
        return "rejected" if self.interrupted and not self.converged.get(row) else "unchecked"

    def run(self, steps: Steps[T]) -> Requests[T | None]:
        """With `yield from`: answer these asks and give their value; None if the budget ends."""
        return self._driver.analyse(steps)

    def descend_from(self, origin: Array, target: float, calls: int = 0) -> Requests[Search]:
        """With `yield from`: go from `origin` to the nearest minimum, or to an error `target`.

        It takes at most what is left of the budget, and at most so many `calls` if they are given.
        """
        left = min(self.search.budget - int(self.search.calls[0]), calls or self.search.budget)

        def steps(apart: Search) -> Steps[Report | None]:
            return steps_of(self._solver, replace(apart, origin=origin[None]))

        first = np.zeros(1, np.intp)
        return (yield from self._driver.search_apart(steps, first, left, target))[0]

    def search_apart(
        self, steps: Callable[[Search], Steps[T]], rows: Indices, calls: int
    ) -> Requests[tuple[Search, T | None]]:
        """With `yield from`: a search with best states of its own, and the value of its `steps`.

        Each of these observations gets so many `calls`, or what is left of a user's budget.
        """
        if self.options.budget is not None:
            calls = min(calls, self.search.budget - int(self.search.calls[rows].max()))
        return self._driver.search_apart(steps, rows, calls, self.search.criterion.threshold)


def plugin_analyses(problem: Problem, options: Options) -> list[str]:
    """Those that the model or the user names."""
    return [*dict.fromkeys([*problem.model.analyses(), *options.analyses])]


def analysis_names(problem: Problem, options: Options) -> tuple[str, ...]:
    if options.posterior and not problem.fits:
        raise InputError("A posterior needs data, and an error that fits them.")
    standard = [name for name in STANDARD_ANALYSES if name != "posterior" or options.posterior]
    named = plugin_analyses(problem, options)
    if taken := sorted({*STANDARD_ANALYSES, "review"}.intersection(named)):
        advice = "Write posterior = true" if "posterior" in taken else "It runs by itself"
        raise InputError(f"`analyses` is for those of plugins, not '{taken[0]}'. {advice}.")
    return (*standard, *named, "review") if named else tuple(standard)


def reserve(search: Search, options: Options) -> int:
    """The calls that are kept from the solver for the analyses, once its state passes."""
    if options.budget is None and not options.posterior:
        return 0  # a solver's own budget is what it needs, such as for a set number of iterations
    wanted = RESERVE_EACH * search.space.size + 2 if search.wants_jacobian else 0
    kept = min(wanted, int(RESERVE_SHARE * search.budget))
    kept = int(POSTERIOR_SHARE * search.budget) if options.posterior else kept
    return kept if kept > search.space.size else 0  # fewer would not even give a Jacobian


def default_restarts(problem: Problem, options: Options, n_observed: int) -> int:
    """How many other starts to search from: as asked, or some if the data are too few."""
    if options.alternatives is not None:
        return options.alternatives
    only_fits = all(c.fits or c.required or c.inert() for c in problem.components)
    too_few = 0 < n_observed < problem.space.size
    return DEFAULT_RESTARTS if too_few and options.uncertainty and problem.fits and only_fits else 0
