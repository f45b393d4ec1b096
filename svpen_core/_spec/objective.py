"""The error E for a group of observations. It is exact and cheap, so solvers may call it freely."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .._base.arrays import Array, Indices, lock_arrays
from .._base.exceptions import InputError, unknown_name
from .._base.layout import Layout
from .._base.projection import LinearFit, Whitening
from .conversion import slope
from .error import Candidates, ErrorComponent
from .likelihood import Rows
from .observations import Observations

if TYPE_CHECKING:
    from .problem import Problem

# The search has arrived when a further step would move the state by this many standard deviations.
ARRIVED = 0.03
# Under noise that is not Gaussian, linear terms are fitted by this many steps of Fisher scoring.
SCORING_STEPS = 8
# Of the differences that give the derivative of a deviance, in units of the noise.
SCORE_STEP = 1e-4
# An error is robust if doubling a residual of this many deviations does not triple it.
FAR = 20.0


class Objective:
    """Scores scaled points (states, unknowns) with their outputs (states, outputs).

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
        self.problem, self.space, self.units = problem, problem.space, problem.units
        self.observations, self._output_layout = observations, output_layout
        self.n_observed, likelihood = observations.layout.size, observations.likelihood
        self.noise_stated = likelihood is not None and likelihood.stated
        self.gaussian = likelihood is None or likelihood.gaussian
        """`weighted` is linear in the output."""
        self.components: Sequence[ErrorComponent] = components or problem.components
        self.weights = np.array([component.weight for component in self.components])
        self.required = np.array([component.required for component in self.components])
        own = problem.requirements
        self.physical = np.array([any(c is r for r in own) for c in self.components])
        """Which components are the model's own requirements."""
        self.constrained = any(self.required)
        self.fits = any(component.fits for component in self.components)
        basis = problem.linear_basis
        if self.fits and not self.n_observed:
            raise InputError(
                "There is no observation to fit. Give data, or choose errors that need none."
            )
        if (
            self.space.priors
            and not components
            and (not likelihood or likelihood.one_unknown_level)
        ):
            raise InputError("A prior must be weighed against the data: state their noise too.")
        if basis is not None and self.n_observed not in (0, basis.shape[1]):
            raise InputError(
                f"The observation has {self.n_observed} values and the axis {basis.shape[1]}. "
                f"{type(problem.model).__name__}.linear_terms() needs the shape (terms, values)."
            )
        self.linear = 0 if basis is None else len(basis)
        fitted = self.space.size + self.linear + len(problem.model.profiled())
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

    @property
    def layout(self) -> Layout:
        """How the simulator's output is laid out."""
        return self._output_layout() or self.observations.layout

    @property
    def observed(self) -> Indices | slice:
        """The places in the output that the observation is compared with."""
        return self._observed if self._output_layout() else slice(0, self.n_observed)

    @cached_property
    def _observed(self) -> Indices | slice:
        wanted, offered = self.observations.slices, self.layout.slices
        if offered and not wanted:
            wanted = {head: slice(i, i + 1) for i, head in enumerate(self.observations.heads)}
        if not wanted:
            return slice(0, self.n_observed)
        places = []
        for name, place in wanted.items():
            if name not in offered:
                raise unknown_name("output", name, offered)
            places.append(np.arange(offered[name].start, offered[name].stop))
            if len(places[-1]) != place.stop - place.start:
                raise InputError(
                    f"The simulator returns {len(places[-1])} values of '{name}', "
                    f"but {place.stop - place.start} were observed."
                )
        return np.concatenate(places)

    @cached_property
    def whitening(self) -> Whitening:
        problem, data = self.problem, self.observations
        return Whitening(data.noise, data.correlation, problem.linear_basis, problem.linear_terms)

    def weigh(self, changes: Array, rows: Rows = 0) -> Array:
        """Changes of the observed values over their noise, less what the linear terms absorb.

        The shape is (states, points) or (states, any, points).
        """
        return self.whitening.apply(changes, rows)

    def weighted(self, outputs: Array, rows: Rows = 0) -> Array:
        """The residuals in units of the noise; if that is not Gaussian, the deviance residuals."""
        if self.gaussian:
            left = self.weigh(outputs[:, self.observed] - self.observations.values[rows], rows)
            return self.whitening.refit_robustly(left, rows) if self._robust_terms else left
        return self._deviance_residuals(
            self.observations.values[rows] + self.misfit(outputs, rows), rows
        )

    def weighted_jacobian(self, jacobian: Array, rows: Rows = 0) -> Array:
        """`weigh` on the observed part of a Jacobian of shape (states, unknowns, outputs)."""
        return self.weigh(jacobian[..., self.observed], rows)

    def misfit(self, outputs: Array, rows: Rows = 0) -> Array:
        """Output less observation, with the model's linear terms fitted; 0 at the gaps."""
        if self.gaussian and self._robust_terms:
            return self.whitening.undo(self.weighted(outputs, rows), rows)
        values = self.observations.values[rows]
        if self.linear and not self.gaussian:
            return self._most_likely_misfit(outputs[:, self.observed] - values, rows)
        return self.whitening.remove_terms(outputs[:, self.observed] - values, rows)

    def _most_likely_misfit(self, misfit: Array, rows: Rows) -> Array:
        values, noise = self.observations.values[rows], self._noise_of_data[rows]
        terms = self.problem.linear_terms
        misfit = misfit - LinearFit(terms, np.atleast_2d(noise)).fitted(misfit / noise**2)
        for _ in range(SCORING_STEPS):
            gradient, at_fit = self._score(values + misfit, rows)
            # The greatest of three weights keeps the step short where the fit or the data are
            # black, and where the deviance is so steep that a point would overshoot its value.
            secant = np.sqrt((2 * np.abs(misfit) + SCORE_STEP * noise) / np.abs(gradient))
            sd = np.fmin(np.fmin(noise, at_fit), secant)
            if self._robust_terms:
                left = self._deviance_residuals(values + misfit, rows)
                share = np.fmin(self.whitening.huber_corner(left, rows) / np.abs(left), 1)
                gradient, sd = gradient * share, sd / np.sqrt(share)
            misfit -= LinearFit(terms, sd).fitted(gradient)
        return np.where(noise < np.inf, misfit, 0)

    @cached_property
    def _noise_of_data(self) -> Array:
        data = self.observations
        assert data.likelihood
        noise = data.likelihood.first_sd() / np.abs(slope(self.problem.model, data.values))
        return np.broadcast_to(np.asarray(data.likelihood.with_gaps(noise)), data.values.shape)

    def is_robust(self, point: Array, output: Array, row: int) -> bool:
        """Whether the error lets a wild point count little, and so leaves it unexplained."""
        misfits = self.misfits
        if self.chi_square or not misfits or any(c.form() == "largest" for c in misfits):
            return False
        outputs, sd = output.repeat(2, axis=0), self.whitening.sd(row)
        signs = 1 - 2 * (np.arange(self.n_observed) % 2)
        far = np.outer([FAR, 2 * FAR], signs * sd)
        outputs[:, self.observed] = self.observations.values[row] + far
        terms = self.terms(point.repeat(2, axis=0), outputs, row, misfits)
        folds = [c.fold(found) for c, found in zip(misfits, terms, strict=True)]
        return all(far < 3 * near for near, far in folds)

    @cached_property
    def _robust_terms(self) -> bool:
        """Whether there are linear terms, and the error would not have outliers pull them."""
        if self.chi_square or not (self.linear and self.n_observed):
            return False
        plain = copy(self)
        plain._robust_terms = False
        output = np.ones((1, self.layout.size))
        return plain.is_robust(self.space.start[None], output, 0)

    def predicted(self, outputs: Array, rows: Rows = 0) -> Array:
        """The same fit, as it would be measured."""
        fit = self.observations.values[rows] + self.misfit(outputs, rows)
        return self.problem.model.to_measured(fit)

    def working_residuals(self, outputs: Array, rows: Rows = 0) -> Array:
        """With `weighted_jacobian`, they give the gradient of half the deviance."""
        if self.gaussian:
            return self.weighted(outputs, rows)
        fit = self.observations.values[rows] + self.misfit(outputs, rows)
        return self._score(fit, rows)[0] * self.whitening.sd(rows)

    def _deviance_residuals(self, fit: Array, rows: Rows) -> Array:
        assert self.observations.likelihood
        predicted = self.problem.model.to_measured(fit)
        return self.observations.likelihood.pointwise("residuals", predicted, rows)

    def _score(self, fit: Array, rows: Rows) -> tuple[Array, Array]:
        """The derivative of half the deviance by each point of the fit, and the noise there."""
        likelihood = self.observations.likelihood
        assert likelihood
        predicted, gain = self.problem.model.to_measured(fit), slope(self.problem.model, fit)
        sd = likelihood.part(np.atleast_1d(rows)).sd(predicted)
        step = SCORE_STEP * sd + 1e-300
        up, down = (likelihood.pointwise("residuals", predicted + s, rows) for s in (step, -step))
        noise = np.where(self._noise_of_data[rows] < np.inf, sd / np.abs(gain), np.inf)
        return (up**2 - down**2) / (4 * step) * gain, noise

    def terms(
        self,
        points: Array,
        outputs: Array,
        rows: Rows = 0,
        components: Sequence[ErrorComponent] | None = None,
    ) -> list[Array]:
        """The terms (states, terms) of each component, by default of the `effective` ones."""
        candidates = Candidates(self, points, outputs, rows)
        chosen = self.effective if components is None else components
        return [c._checked_terms(candidates) for c in chosen]

    def parts(self, points: Array, outputs: Array, rows: Rows = 0) -> Array:
        """Every component before its weight: shape (states, components)."""
        parts = np.empty((len(points), len(self.components)))
        for column, terms in enumerate(self.terms(points, outputs, rows, self.components)):
            parts[:, column] = self.components[column].value(terms)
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
