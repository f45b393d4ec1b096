"""The error E for a group of observations. It is exact and cheap, so solvers may call it freely."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .._base.arrays import Array, lock_arrays
from .._base.exceptions import InputError
from .._base.layout import Layout
from .comparison import ARRIVED, Comparison
from .error import Candidates, ErrorComponent
from .likelihood import Rows
from .observations import Observations

if TYPE_CHECKING:
    from .problem import Problem

# An error is robust if doubling a residual of this many deviations does not triple it.
FAR = 20.0


class Objective(Comparison):
    """Scores scaled points (states, unknowns) with their outputs (states, outputs).

    It is a `Comparison`, which gives the residuals.

    Parameters
    ----------
    problem
        Gives the components, the scaled coordinates and the model's linear terms.
    observations
        What outputs are compared with. `rows` picks one for all states, or one for each.
    output_layout
        Gives the form of the simulator's output, once a call has shown it.
    components
        Those to use in place of the problem's own.
    """

    def __init__(
        self,
        problem: "Problem",
        observations: Observations,
        output_layout: Callable[[], Layout | None] = lambda: None,
        components: Sequence[ErrorComponent] = (),
    ) -> None:
        super().__init__(problem, observations, output_layout)
        self.units, likelihood = problem.units, observations.likelihood
        self.noise_stated = likelihood is not None and likelihood.stated
        self.components: Sequence[ErrorComponent] = components or problem.components
        self.weights = np.array([component.weight for component in self.components])
        self.required = np.array([component.required for component in self.components])
        own = problem.requirements
        self.physical = np.array([any(c is r for r in own) for c in self.components])
        """Which components are the model's own requirements."""
        self.constrained = any(self.required)
        self.fits = any(component.fits for component in self.components)
        if self.fits and not self.n_observed:
            raise InputError(
                "There is no observation to fit. Give data, or choose errors that need none."
            )
        users_priors = self.space.priors.keys() - problem.model.default_parameters().keys()
        if users_priors and not components and (not likelihood or likelihood.one_unknown_level):
            raise InputError("A prior must be weighed against the data: state their noise too.")
        fitted = self.space.size + self.linear + len(problem.model.profiled())
        fitted += self.backgrounds.unknowns if self.backgrounds else 0
        self.dofs = observations.counts + (len(self.space.priors) - fitted)
        """The degrees of freedom of each observation."""
        self.dof = int(self.dofs.max())

        self.effective = problem.effective
        """The components that matter inside the bounds."""
        self.misfits = [c for c in self.effective if c.fits and not c.required]
        """Those of them that are minimised to fit the observation."""
        self.least_squares = problem.least_squares
        """The error rises and falls with the sum of squares of `residuals`."""
        self.chi_square = problem.chi_square
        """Where nothing required is violated, the error is the deviance with the priors."""
        self.plain_chi_square = self.chi_square and len(self.effective) == 1
        lock_arrays(self)

    def chi_square_jacobian(
        self, points: Array, outputs: Array, jacobian: Array, rows: Rows = 0
    ) -> Array:
        """That of `residuals`, where they are a Gaussian misfit and perhaps priors."""
        weighted = self.weigh(jacobian[..., self.observed], rows, outputs)
        if not self.space.priors:
            return weighted
        return np.concatenate([weighted, self.space.prior_jacobian(points)], axis=-1)

    def is_robust(self, point: Array, output: Array, row: int) -> bool:
        """Whether the error lets a wild point count little, and so leaves it unexplained."""
        misfits = self.misfits
        if self.chi_square or not misfits or any(c.form() == "largest" for c in misfits):
            return False
        outputs, sd = output.repeat(2, axis=0), self.whitening.sd(row)
        signs = 1 - 2 * (np.arange(self.n_observed) % 2)
        far = np.outer([FAR, 2 * FAR], signs * sd)
        outputs[:, self.observed] = self.observations.values[row] + far
        terms = self.as_gaussian().terms(point.repeat(2, axis=0), outputs, row, misfits)
        folds = [c.fold(found) for c, found in zip(misfits, terms, strict=True)]
        return all(far < 3 * near for near, far in folds)

    @cached_property
    def _robust_terms(self) -> bool:
        """Whether there are linear terms, and the error would not have outliers pull them."""
        if self.chi_square or not (self.n_observed and (self.linear or self.backgrounds)):
            return False
        plain = copy(self)
        plain._robust_terms, plain.backgrounds = False, None
        output = np.ones((1, self.layout.size))
        return plain.is_robust(self.space.start[None], output, 0)

    def terms(
        self,
        points: Array,
        outputs: Array,
        rows: Rows = 0,
        components: Sequence[ErrorComponent] | None = None,
    ) -> list[Array]:
        """The terms (states, terms) of each component, by default of the `effective` ones."""
        chosen = self.effective if components is None else components
        # Each has its own, as it may change their misfit in place.
        return [c._checked_terms(Candidates(self, points, outputs, rows)) for c in chosen]

    def parts(self, points: Array, outputs: Array, rows: Rows = 0) -> Array:
        """Every component before its weight: shape (states, components)."""
        parts = np.empty((len(points), len(self.components)))
        for column, terms in enumerate(self.terms(points, outputs, rows, self.components)):
            parts[:, column] = self.components[column].value(terms)
        if self.backgrounds:
            self.backgrounds.note_best(outputs, parts @ self.weights, rows)
        return parts

    def errors(self, points: Array, outputs: Array, rows: Rows = 0) -> Array:
        """The total error of each state."""
        return self.parts(points, outputs, rows) @ self.weights

    def residuals(self, points: Array, outputs: Array, rows: Rows = 0) -> Array:
        """For a `least_squares` error, the vector whose length is to be made small."""
        if self.plain_chi_square:
            return self.weighted(outputs, rows)
        terms = self.terms(points, outputs, rows)
        if len(terms) == 1:
            return terms[0]
        return np.hstack([c.weight**0.5 * t for c, t in zip(self.effective, terms, strict=True)])

    def variance(self, squares: Array) -> Array:
        """The rise in the sum of squared `residuals` at one standard deviation from its least."""
        estimate = squares / max(self.dof, 1)
        return np.maximum(estimate, 1) if self.noise_stated and self.chi_square else estimate

    def tolerance(self, squares: Array) -> Array:
        """The fall in the sum of squared `residuals` that is too small to be worth a call."""
        variance = squares / max(self.dof, 1)
        if self.noise_stated and self.chi_square:
            # Data cleaner than their stated noise are fitted more closely, within reason.
            return ARRIVED**2 * np.maximum(variance, 1e-4)
        # With no noise to bound them, error bars can be wide enough to change along the way.
        return (ARRIVED / 3) ** 2 * variance
