"""From outputs to residuals: linear terms and backgrounds are fitted, and noise is divided out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from .._base.arrays import Array, Indices, Mask, for_each
from .._base.background import Backgrounds, Fits
from .._base.exceptions import InputError, unknown_name
from .._base.layout import Layout
from .._base.projection import LinearFit, Whitening
from .conversion import gain_of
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
# Under such noise or a robust error, a background is refitted with new weights at most this often.
REWEIGHTINGS = 8


class Comparison(ABC):
    """The part of an `Objective` that knows nothing of the error's components.

    Parameters
    ----------
    problem, observations, output_layout
        As for `Objective`.
    """

    def __init__(
        self,
        problem: "Problem",
        observations: Observations,
        output_layout: Callable[[], Layout | None],
    ) -> None:
        self.problem, self.space, basis = problem, problem.space, problem.linear_basis
        self.observations, self._output_layout = observations, output_layout
        self.n_observed, likelihood = observations.layout.size, observations.likelihood
        self.gaussian = likelihood is None or likelihood.gaussian
        """`weighted` is linear in the output."""
        if basis is not None and self.n_observed not in (0, basis.shape[1]):
            raise InputError(
                f"The observation has {self.n_observed} values and the axis {basis.shape[1]}. "
                f"{type(problem.model).__name__}.linear_terms() needs the shape (terms, values)."
            )
        self.linear = 0 if basis is None else len(basis)
        self.backgrounds = _backgrounds(problem, observations) if self.n_observed else None
        """The model's, if it has any. The misfit is then not linear in the output."""

    @cached_property
    @abstractmethod
    def _robust_terms(self) -> bool:
        """Whether outliers must not pull the linear terms and the backgrounds."""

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

    def weigh(self, changes: Array, rows: Rows = 0, outputs: Array | None = None) -> Array:
        """Changes of the observed values over their noise, less what the linear terms absorb.

        The shape is (states, points) or (states, any, points). With a background they are changes
        from `outputs`, by default from the best of each observation so far.
        """
        if self.backgrounds and outputs is None:
            outputs = self.backgrounds.best(np.asarray(rows).ravel(), self.layout.size)
        if self.backgrounds and outputs is not None:
            fits, places = self._fitted_backgrounds(outputs, rows)
            stacked = changes.reshape(len(outputs), -1, changes.shape[-1])
            changes = fits.changes(stacked, places).reshape(changes.shape)
        return self.whitening.apply(changes, rows)

    def _differences(self, outputs: Array, rows: Rows) -> Array:
        """Output less observation, with the model's background but without its linear terms."""
        if not self.backgrounds:
            return outputs[:, self.observed] - self.observations.values[rows]
        rows = for_each(rows, len(outputs))
        origins, rows = self.backgrounds.origins(outputs, rows, self.space.size, self._robust_terms)
        fits, places = self._fitted_backgrounds(origins, rows)
        differences = fits.values[places] - self.observations.values[rows]
        if origins is outputs:
            return differences
        changes = outputs.reshape(len(origins), -1, outputs.shape[1]) - origins[:, None]
        changes = differences[:, None] + fits.changes(changes[..., self.observed], places)
        return changes.reshape(len(outputs), -1)

    def as_gaussian(self) -> Self:
        """With a Gaussian noise of the same size, in which residuals can be made up at will."""
        plain = copy(self)
        plain.gaussian = True
        return plain

    def near(self, output: Array) -> Self:
        """For many outputs close to this one: a background then follows them to first order."""
        near = copy(self)
        near.backgrounds = self.backgrounds and self.backgrounds.near(output)
        return near

    def _fitted_backgrounds(self, outputs: Array, rows: Rows) -> tuple[Fits, Indices]:
        """A fit that holds these outputs, and their places in it."""
        assert self.backgrounds
        outputs, rows = outputs[:, self.observed], for_each(rows, len(outputs))
        if recalled := self.backgrounds.recall(outputs, rows):
            return recalled
        values, noise = self.observations.values[rows], self.observations.noise
        if self.gaussian:
            noise = np.ones((1, 1)) if noise is None else noise if len(noise) == 1 else noise[rows]
            fits = self.backgrounds.fit(outputs, values, noise, rows)
        else:  # equal weights first: a point that is next to black would outweigh all others
            noise = self._noise_of_data[rows]
            level = np.max(noise, axis=1, where=noise < np.inf, initial=0, keepdims=True)
            fits = self.backgrounds.fit(outputs, values, np.maximum(noise, level), rows)
        for _ in range(REWEIGHTINGS if self._robust_terms or not self.gaussian else 0):
            gradient, sd = self._scoring((before := fits.values) - values, noise, rows)
            working = np.where(sd < np.inf, before - gradient * sd**2, values)
            fits = self.backgrounds.fit(outputs, working, sd, rows)
            if not (np.sum(((fits.values - before) / sd) ** 2, axis=1) > ARRIVED**2).any():
                break
        self.backgrounds.keep(outputs, rows, fits)
        return fits, np.arange(len(rows))

    def withholds(self, outputs: Array, rows: Rows = 0) -> Mask:
        """Whether a doubtful term shows that a `SeekingBackground` may not yet fit."""
        fits, places = self._fitted_backgrounds(outputs, rows)
        return fits.withheld[places]

    def missing_by(self, residuals: Array, output: Array, row: int) -> Array:
        """Observed values of outputs near this one that would leave these weighted residuals."""
        misses = self.whitening.undo(residuals, row)
        if not self.backgrounds:
            return self.observations.values[row] + misses
        fits, places = self._fitted_backgrounds(output[None], row)
        change = (misses - self.misfit(output[None], row)) / fits.gain[places]
        return output[self.observed] + change

    def weighted(self, outputs: Array, rows: Rows = 0) -> Array:
        """The residuals in units of the noise; if that is not Gaussian, the deviance residuals."""
        if self.gaussian:
            left = self.whitening.apply(self._differences(outputs, rows), rows)
            robust = self._robust_terms and self.linear
            return self.whitening.refit_robustly(left, rows) if robust else left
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
        if self.linear and not self.gaussian:
            return self._most_likely_misfit(self._differences(outputs, rows), rows)
        return self.whitening.remove_terms(self._differences(outputs, rows), rows)

    def _most_likely_misfit(self, misfit: Array, rows: Rows) -> Array:
        terms, noise = self.problem.linear_terms, self._noise_of_data[rows]
        misfit = misfit - LinearFit(terms, np.atleast_2d(noise)).fitted(misfit / noise**2)
        for _ in range(SCORING_STEPS):
            gradient, sd = self._scoring(misfit, noise, rows)
            misfit -= LinearFit(terms, sd).fitted(gradient)
        return np.where(noise < np.inf, misfit, 0)

    def _scoring(self, misfit: Array, noise: Array, rows: Rows) -> tuple[Array, Array]:
        """For a step of reweighted least squares: the gradient and the noise at each point."""
        fit = self.observations.values[rows] + misfit
        if self.gaussian:
            gradient, sd = misfit / noise**2, noise
        else:
            gradient, at_fit = self._score(fit, rows)
            # The greatest of three weights keeps the step short where the fit or the data are
            # black, and where the deviance is so steep that a point would overshoot its value.
            secant = np.sqrt((2 * np.abs(misfit) + SCORE_STEP * noise) / np.abs(gradient))
            sd = np.fmin(np.fmin(noise, at_fit), secant)
        if self._robust_terms:
            left = misfit / noise if self.gaussian else self._deviance_residuals(fit, rows)
            share = np.fmin(self.whitening.huber_corner(left, rows) / np.abs(left), 1)
            gradient, sd = gradient * share, sd / np.sqrt(share)
        return gradient, sd

    @cached_property
    def _noise_of_data(self) -> Array:
        data = self.observations
        assert data.likelihood
        noise = data.likelihood.first_sd() / np.abs(gain_of(self.problem.model, data.values))
        return np.broadcast_to(np.asarray(data.likelihood.with_gaps(noise)), data.values.shape)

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
        predicted, gain = self.problem.model.to_measured(fit), gain_of(self.problem.model, fit)
        sd = likelihood.part(np.atleast_1d(rows)).sd(predicted)
        step = SCORE_STEP * sd + 1e-300
        up, down = (likelihood.pointwise("residuals", predicted + s, rows) for s in (step, -step))
        noise = np.where(self._noise_of_data[rows] < np.inf, sd / np.abs(gain), np.inf)
        return (up**2 - down**2) / (4 * step) * gain, noise


def _backgrounds(problem: "Problem", observations: Observations) -> Backgrounds | None:
    """Of the problem's model, or of each data set of a joint problem."""
    parts = []
    for label, part in (problem.data_sets or {"": problem}).items():
        if (background := part.model.background()) is not None:
            place = observations.slices.get(label, slice(0, observations.layout.size))
            if part.axis is not None and (count := place.stop - place.start) != part.axis.size:
                raise InputError(
                    f"The observation has {count} values and the axis {part.axis.size}."
                )
            parts.append((place, background))
    return Backgrounds(parts) if parts else None
