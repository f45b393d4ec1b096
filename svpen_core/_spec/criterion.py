"""When a state is good enough."""

import numpy as np
from scipy.special import chdtri

from .._base.arrays import Array, Mask
from .._base.chi_square import FALSE_ALARMS, ChiSquareTest, excused
from .likelihood import Rows
from .objective import Objective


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
        self.objective, self.threshold = objective, threshold
        likelihood = objective.observations.likelihood
        stated = likelihood and any(not s.model.fitted for s in likelihood.segments)
        by_noise = threshold is None and stated and objective.fits
        self.limit = float(chdtri(max(objective.dof, 1), FALSE_ALARMS)) if by_noise else None
        """If the noise is the criterion: the highest chi-square that it explains, with no gaps."""
        has_constraints = any(component.required for component in objective.problem.errors)
        self.given = has_constraints or threshold is not None or self.limit is not None
        normal = objective.gaussian and all(p.normal for p in objective.space.priors.values())
        self.tests_the_error = normal and objective.noise_stated and objective.chi_square
        """The statistic of `test` is the error itself."""
        one_limit = self.limit and self.tests_the_error and objective.dof == objective.dofs.min()
        self.target = self.limit if one_limit else threshold
        """The highest error that is accepted, if the criterion can be put that way."""

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            raise AttributeError(f"The criterion's {name} is read-only.")
        super().__setattr__(name, value)

    def met(self, points: Array, outputs: Array, errors: Array, violations: Array) -> Mask:
        """Whether each observation's state passes."""
        allowed = (violations == 0) & (errors < np.inf)
        if self.target is not None:
            return allowed & (errors <= self.target)
        if self.limit is not None and len(rows := allowed.nonzero()[0]):
            allowed[rows] = self.test(points[rows], outputs[rows], rows).p_value >= FALSE_ALARMS
        return allowed

    def test(
        self, points: Array, outputs: Array, rows: Rows = 0, weighted: Array | None = None
    ) -> ChiSquareTest:
        """Of the points whose noise is stated, with the priors, whichever error is minimised.

        `weighted` are the residuals of `Objective.weighted`, if they are at hand.
        """
        objective, likelihood = self.objective, self.objective.observations.likelihood
        assert likelihood
        weighted = objective.weighted(outputs, rows) if weighted is None else weighted
        priors = objective.space.prior_chi_square(points)
        dofs = np.full(len(points), objective.dofs[rows])
        if self.tests_the_error:
            return ChiSquareTest(np.vecdot(weighted, weighted) + priors, np.maximum(dofs, 1.0))
        moments, tested = self.tested(points, outputs, rows, weighted)
        statistic, dof = ChiSquareTest.matched(weighted**2, moments, tested)
        left = dofs / np.maximum(objective.observations.counts[rows], 1)
        return ChiSquareTest(statistic + priors, np.maximum(left * dof, 1.0))

    def tested(
        self, points: Array, outputs: Array, rows: Rows, weighted: Array
    ) -> tuple[Array, Mask]:
        """The moments of each squared residual, and the points that count in a test."""
        likelihood = self.objective.observations.likelihood
        assert likelihood
        moments = likelihood.moments(self.objective.predicted(outputs, rows), rows)
        tested = moments[0] > 0
        if self.objective.is_robust(points[:1], outputs[:1], np.ravel(rows)[0]):
            tested &= ~np.array([excused(residuals) for residuals in weighted])
        return moments, tested
