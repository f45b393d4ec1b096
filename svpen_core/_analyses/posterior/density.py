"""The posterior density of one observation, as its noise model and its priors give it.

A *draw* holds the unknowns in scaled coordinates, then the nuisance parameters in deviations from
their values, and then the logarithm of each fitted noise parameter over its estimate.
"""

import math

import numpy as np

from ..._base.arrays import Array, Indices, Mask
from ..goodness_of_fit import Residuals
from ..intervals.misfit import Misfit
from ..uncertainty.nuisance import NuisanceEffects
from .credible import central

# A fitted noise parameter is log-uniform within this factor of its estimate, besides any prior of
# its noise model.
NOISE_RANGE = math.log(100)
# Of the differences that give its first deviation, and the limits of that.
NOISE_STEP, NOISE_DEVIATIONS = 0.05, (1e-3, 1.0)
# An interval has reached the horizon within this share of the draws' span.
AT_HORIZON = 0.2


class Density:
    """For the only fit of a search."""

    def __init__(self, misfit: Misfit) -> None:
        self.misfit, self.objective, self.space = misfit, misfit.objective, misfit.search.space
        likelihood, residuals = (
            self.objective.observations.likelihood,
            misfit.context.finding(Residuals),
        )
        assert likelihood and residuals
        self.likelihood, self.output = likelihood, misfit.search.outputs[0].copy()
        self.estimates = {name: float(values[0]) for name, values in residuals.parameters.items()}
        """Of the noise's parameters, in the order of the segments."""
        nuisance = misfit.context.finding(NuisanceEffects)
        self.changes = nuisance.changes[0] if nuisance else np.empty((0, len(self.output)))
        """Of the output, for one deviation of each nuisance parameter."""
        self.physical = self.space.size + len(self.changes)
        """How many coordinates of a draw the output depends on."""
        self.size = self.physical + len(self.estimates)
        self.quadratic = all(
            s.model.gaussian and s.model.constant and s.model.fitted in ((), ("sd",))
            for s in likelihood.segments
        )
        """The log-likelihood follows from each segment's sum of squares."""
        self.equalities = misfit.equalities(0) if misfit.fits.equalities else None
        # With neither bounds nor a prior, the posterior may have no finite mass.
        self._lower = np.where(self.space.proper, self.space.lower, misfit.fits.lower[0])
        self._upper = np.where(self.space.proper, self.space.upper, misfit.fits.upper[0])
        self._best = np.pad(misfit.fits.points, [(0, 0), (0, self.size - self.space.size)])
        self._at_best = float(self._pointwise(self._best, self.output[None])[0])
        (self._residuals,) = self.objective.weighted(self.output[None])

    def inside(self, draws: Array) -> Mask:
        points, noise = draws[:, : self.space.size], draws[:, self.physical :]
        within = (points >= self._lower) & (points <= self._upper)
        return np.asarray(within.all(axis=1) & (np.abs(noise) <= NOISE_RANGE).all(axis=1))

    def endless(self, samples: dict[str, Array]) -> list[str]:
        """The parameters whose draws reach the horizon that stands in for a bound."""
        space = self.space
        points = space.points(np.column_stack([samples[name] for name in space.names]))
        (low, high), near = central(points), AT_HORIZON * np.ptp(points, axis=0)
        below = (self._lower > space.lower) & (low < self._lower + near)
        above = (self._upper < space.upper) & (high > self._upper - near)
        return [space.names[index] for index in np.flatnonzero(below | above)]

    def log_prior(self, draws: Array) -> Array:
        shifts = draws[:, self.space.size : self.physical]
        nuisance = np.sum(shifts**2 + math.log(math.tau), axis=1) / 2
        noise = len(self.estimates) * math.log(2 * NOISE_RANGE)
        return self.space.log_prior(draws[:, : self.space.size]) - nuisance - noise

    def deviations(self) -> Array:
        """A first guess, for the coordinates after the unknowns."""
        steps = NOISE_STEP * np.eye(self.size)[self.physical :]
        outputs = np.tile(self.output, (len(steps), 1))
        sides = [self._pointwise(self._best + side * steps, outputs) for side in (-1, 1)]
        curvature = (2 * self._at_best - sides[0] - sides[1]) / NOISE_STEP**2
        noise = np.clip(np.fmax(curvature, 1e-9) ** -0.5, *NOISE_DEVIATIONS)
        return np.append(np.ones(len(self.changes)), noise)

    def shifted(self, draws: Array, outputs: Array) -> Array:
        """The simulator's outputs, with the linear effect of the draws' nuisance parameters."""
        return outputs + draws[:, self.space.size : self.physical] @ self.changes

    def log_allowed(self, draws: Array, outputs: Array) -> Array:
        """Zero where every requirement is met, and else minus infinity.

        No sampler could follow the thin sheet of an equality, so that counts as a narrow Gaussian.
        """
        places: Indices = np.zeros(len(draws), dtype=np.intp)
        violations = self.misfit.of_requirements(draws[:, : self.space.size], outputs, places)
        penalties = np.where(violations == 0, 0, np.inf)
        if self.equalities:
            penalties[:, self.equalities[0]] = violations[:, self.equalities[0]] ** 2 / 2
        return -penalties.sum(axis=1)

    def onto_equalities(self, draws: Array, outputs: Array) -> Array:
        """The draws, after one Newton step towards them."""
        assert self.equalities
        (equal, steps), points = self.equalities, draws[:, : self.space.size]
        terms = self.misfit.violations(points, outputs, np.zeros(len(draws), dtype=np.intp))
        moved = self.space.clip(points + np.nan_to_num(terms[:, equal]) @ steps)
        return np.hstack([moved, draws[:, self.space.size :]])

    def log_likelihood(self, draws: Array, outputs: Array) -> Array:
        """From the simulator's outputs at the draws' unknowns; NaN where it has failed."""
        outputs = self.shifted(draws, outputs)
        if not self.quadratic:
            return self._pointwise(draws, outputs)
        squares = self.objective.weighted(outputs) ** 2
        return self.of_squares(
            draws, [squares[:, s.place].sum(1) for s in self.likelihood.segments]
        )

    def tempered(self, draws: Array, log_likelihoods: Array, power: float) -> Array:
        """With their fall from the best state times `power`. The noise is known as well as ever."""
        if power == 1:
            return log_likelihoods
        if self.quadratic:
            squares = self._residuals**2
            best = self.of_squares(
                draws, [squares[s.place].sum() for s in self.likelihood.segments]
            )
        else:
            best = self._pointwise(
                draws, np.broadcast_to(self.output, (len(draws), len(self.output)))
            )
        return best + power * (log_likelihoods - best)

    def designs(self, basis: Array) -> list[Array]:
        """If it is `quadratic`: a small matrix for each segment that gives its sum of squares.

        It multiplies components along this `basis` of the residuals, the nuisance shifts and 1.
        """
        (effects,) = (
            self.objective.weighted_jacobian(self.changes[None])
            if len(self.changes)
            else [basis[:0]]
        )
        rows = np.vstack([basis, effects, self._residuals])
        parts = [rows[:, segment.place] for segment in self.likelihood.segments]
        return [np.transpose(np.linalg.qr(part.T, mode="r")) for part in parts]

    def of_squares(self, draws: Array, sums: list[Array]) -> Array:
        """The log-likelihood, from each segment's sum of squared residuals."""
        total, levels = np.full(len(draws), self._at_best), iter(draws.T[self.physical :])
        present = self.likelihood.present[0]
        for segment, squares in zip(self.likelihood.segments, sums, strict=True):
            best = np.sum(self._residuals[segment.place] ** 2)
            if not segment.estimated:
                total -= (squares - best) / 2
                continue
            count, level = np.count_nonzero(present[segment.place]), next(levels)
            # Integrating out the model's linear terms costs as many degrees of freedom.
            dof = count * (1 - self.objective.linear / np.count_nonzero(present))
            total -= dof * level + count * (squares / (best + 1e-300) * np.exp(-2 * level) - 1) / 2
        return total

    def noise_parameters(self, draws: Array) -> Array:
        """The fitted ones, in their own units: shape (draws, parameters)."""
        return np.exp(draws[:, self.physical :]) * np.array([*self.estimates.values()])

    def _parameters(self, draws: Array) -> list[dict[str, Array]]:
        """Those of each segment's noise model."""
        fitted = iter(self.noise_parameters(draws).T[:, :, None])
        return [
            segment.parameters
            | {k: next(fitted) for k in segment.model.fitted if segment.estimated}
            for segment in self.likelihood.segments
        ]

    def _pointwise(self, draws: Array, outputs: Array) -> Array:
        total = np.zeros(len(draws))
        if not len(draws):
            return total
        predicted, present = self.objective.predicted(outputs), self.likelihood.present[0]
        measured = np.broadcast_to(self.likelihood.measured, predicted.shape)
        for s, parameters in zip(self.likelihood.segments, self._parameters(draws), strict=True):
            densities = s.model.log_density(*s.compared(measured, predicted), **parameters)
            total += densities[:, present[s.place]].sum(axis=1)
            if s.estimated:
                total += np.ravel(s.model.log_prior(**parameters))
        return total

    def measurements(self, draws: Array, fits: Array, rng: np.random.Generator) -> Array:
        """These predictions, each with a draw of the noise."""
        noisy = fits.copy()
        for s, parameters in zip(self.likelihood.segments, self._parameters(draws), strict=True):
            size = s.size_of(fits)
            noisy[:, s.place] += s.model.draw(size, rng, **parameters) - size
        return noisy
