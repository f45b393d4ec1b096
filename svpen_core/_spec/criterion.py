"""When a state is good enough."""

import numpy as np
from scipy.special import chdtri

from .._base.arrays import Array, Mask
from .objective import Objective

# The share of right answers that are rejected because their noise happened to be large.
FALSE_ALARMS = 1e-4


class Criterion:
    """A threshold on the error, else a misfit consistent with the noise; and no violation.

    Parameters
    ----------
    objective
        The error, with the observations and their noise.
    threshold
        The highest error that is accepted, or None to go by the noise.
    """

    def __init__(self, objective: Objective, threshold: float | None) -> None:
        self.objective = objective
        self.threshold = threshold
        self.limit: float | None = None
        """The highest chi-square that the noise explains, if that is the criterion."""
        if threshold is None and objective.noise_stated and objective.fits:
            self.limit = float(chdtri(max(objective.dof, 1), FALSE_ALARMS))
        has_constraints = any(component.required for component in objective.problem.errors)
        self.given = has_constraints or threshold is not None or self.limit is not None

    @property
    def target(self) -> float | None:
        """The highest error that is accepted, if the criterion can be put that way."""
        return self.limit if self.limit and self.objective.chi_square else self.threshold

    def met(self, points: Array, outputs: Array, errors: Array, violations: Array) -> Mask:
        """Whether each observation's state passes."""
        allowed = (violations == 0) & (errors < np.inf)
        if self.target is not None:
            return allowed & (errors <= self.target)
        if self.limit is None or not allowed.any():
            return allowed
        rows = np.arange(len(points))
        return allowed & (self.objective.misfit(points, outputs, rows) <= self.limit)
