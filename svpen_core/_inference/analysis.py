"""An analysis is a step after the solver that may ask for calls, and returns a value."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from .._base.arrays import Array, Mask
from .._spec.options import Options
from .._spec.solver import Report, Search, Solver, Steps
from .driver import Driver, Requests
from .jacobian import Jacobians

if TYPE_CHECKING:
    from .alternatives import Answers
    from .nuisance import Nuisance
    from .residuals import Residuals
    from .uncertainty import LaplaceFit

T = TypeVar("T")


@dataclass(frozen=True)
class Findings:
    """What is known of a search besides its best states. None stands for a step not yet taken."""

    report: Report = field(default_factory=Report)
    inverse_mode: Mask | None = None
    """The observations that a first guess from earlier knowledge has settled."""
    jacobians: Jacobians | None = None
    converged: Mapping[int, bool] | None = None
    """Whether the best state is a minimum, for each observation that has a Jacobian."""
    fit: "LaplaceFit | None" = None
    nuisance: "Mapping[int, Nuisance] | None" = None
    residuals: "Residuals | None" = None
    answers: "Mapping[int, Answers] | None" = None


class Context:
    """What an analysis may read, and its two ways to have the simulator run."""

    def __init__(self, driver: Driver, options: Options, solver: Solver) -> None:
        self.search, self.options = driver.search, options
        self.possible: Mask = ~driver.progress.impossible
        """The observations whose best state ran, and meets the model's own requirements."""
        self._driver, self._solver, self._descents = driver, solver, 0

    def run(self, steps: Steps[T]) -> Requests[T | None]:
        """Answer these asks, and return their value; None if the budget ends them first."""
        return self._driver.analyse(steps)

    def descend_from(self, origin: Array, target: float) -> Requests[Search]:
        """Have the solver go from `origin` to the nearest minimum, or to an error of `target`."""
        self._descents += 1
        return self._driver.descend_from(origin, self._solver, target, self._descents)


Analysis = Callable[[Context, Findings], Any]
"""It returns its value or, if it needs calls, is a generator of `Requests` that does."""
