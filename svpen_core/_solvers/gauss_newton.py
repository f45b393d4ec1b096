"""The solver for models that are cheap, batched or have derivatives."""

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from .._search import Search, Solver, Steps
from .descent import descend

if TYPE_CHECKING:
    from .._problem import Problem


class GaussNewton(Solver):
    """Trust-region Gauss-Newton steps, from the model's derivatives or finite differences."""

    restarts: int = Field(default=6, ge=0)
    """How many other starts to try while the criterion is not met."""

    def budget(self, unknowns: int) -> int:
        return 500 * (unknowns + 1)

    def together(self, problem: "Problem") -> bool:
        return problem.model.batched

    def search(self, search: Search) -> Steps[None]:
        rows = np.flatnonzero(search.active)
        start = search.space.start if search.origin is None else search.origin
        starts = np.where(np.isnan(search.points[rows]), start, search.points[rows])
        yield from descend(search, rows, starts)
        for _ in range(self.restarts if search.origin is None else 0):
            rows = np.flatnonzero(search.active & ~search.passed())
            if not len(rows):
                return
            yield from descend(search, rows, search.space.sample(len(rows), search.rng))
