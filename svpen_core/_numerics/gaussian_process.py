"""A Gaussian process for all outputs at once, anchored at one call.

It models the change from that call, with a Cauchy kernel written free of cancellation. Calls a
millionth of the range away then act as derivatives, and one model serves from the first step to
the last digit. A move from the anchor is `warped` along each axis, and then multiplied by a
`metric` into `latent` coordinates z. docs/methods/surrogate.md has the formulas.
"""

from copy import copy
from typing import Self

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from . import Array

# Hyperpriors, as (centre, width), of the logarithms of: an inverse length scale, the weight of the
# linear kernel, and the weight of the nugget that grows with the distance from the anchor.
INVERSE_LENGTH, LINEAR_WEIGHT, FAR_NUGGET = (-0.8, 0.7), (0, 2), (-14, 5)
# The prior width of the shear in one column of the metric.
SHEAR_WIDTH = 0.8
# Beyond this many unknowns there are never enough calls to learn the shear, and length scales are
# expected to grow as distances in the box do (Hvarfner, Hellsten and Nardi, 2024).
MANY = 20
JITTER = 1e-14
# The likelihood counts for this many times the effective number of outputs, up to a limit.
LIKELIHOOD_WEIGHT, MAX_EFFECTIVE_OUTPUTS = 1.5, 4
# L-BFGS keeps this many pairs, and stops when the log posterior promises to rise by less.
LBFGS_MEMORY, LBFGS_FTOL = 6, 0.05


class Hyperparameters:
    """Those of a `GaussianProcess`, with their prior. Each fit starts from the last one's.

    `values` holds the log inverse length scale of each unknown, the input warping of each axis,
    the log weights of the linear kernel and of the far nugget, and the shear of the metric.

    Parameters
    ----------
    input_warping
        What is expected for each axis: 0 if it is straight, and below 0 if it is like a logarithm.
    """

    def __init__(self, input_warping: Array) -> None:
        size = self.size = len(input_warping)
        inverse_length = INVERSE_LENGTH[0] - np.log(max(size / MANY, 1)) / 2, INVERSE_LENGTH[1]
        priors = [inverse_length] * size + [(rate, 1) for rate in input_warping]
        priors += [LINEAR_WEIGHT, FAR_NUGGET]
        if size <= MANY:
            priors += [(0, width) for width in SHEAR_WIDTH / size**0.5 * (1 - np.eye(size)).ravel()]
        self.centres, self.widths = np.array(priors).T
        self.metric = np.exp(self.centres[0]) * np.eye(size)
        """Maps warped moves to coordinates in which every length scale is 1."""
        self.reset()

    def reset(self) -> None:
        """Go back to the centre of the prior."""
        self.values, self.amplitude = self.centres, 0.0
        self.history: list[tuple[Array, Array]] = []
        """The latest steps of L-BFGS, each with the change of the gradient."""
        self.step_length = 1.0
        """The share of a full step to try next, so that a fit that gained nothing can recover."""

    def neg_log_prior(self, values: Array) -> tuple[float, Array]:
        """With its gradient in units of `widths`.

        The prior has heavy tails, but for the mean of the log length scales, which is Gaussian.
        """
        size = self.size
        offsets = (values - self.centres) / np.maximum(self.widths, 1e-9)
        mean = offsets[:size].mean()
        offsets[:size] -= mean
        root = np.sqrt(1 + offsets**2 / 4)
        gradient = offsets / root
        gradient[:size] += (mean / 2 - gradient[:size].sum()) / size
        return 4 * float(root.sum()) + mean**2 / 4, gradient


class GaussianProcess:
    """The change of a function's outputs from an anchor. Variances are summed over the outputs.

    Parameters
    ----------
    hyperparameters
        Those to start from. `fit` updates them.
    anchor
        The point from which moves and changes are measured.
    moves
        To the other calls, in units of `x_scale`: shape (calls, unknowns).
    changes
        Of the outputs there: shape (calls, outputs).
    noise
        The variance of the anchor and then of each call.
    x_scale
        The natural size of a move along each axis.
    offset
        The anchor's distance from where the input warping has slope 1, in units of `x_scale`.
    """

    def __init__(
        self,
        hyperparameters: Hyperparameters,
        anchor: Array,
        moves: Array,
        changes: Array,
        noise: Array,
        x_scale: Array,
        offset: Array,
    ) -> None:
        self.hyperparameters, self.anchor, self.x_scale = hyperparameters, anchor, x_scale
        self._moves, self._changes, self._noise, self._offset = moves, changes, noise, offset
        self._condition(hyperparameters.values)

    def _condition(self, values: Array) -> Self:
        """Factorise the covariance of the calls, for these values of the hyperparameters."""
        size, moves, self._values = len(self.anchor), self._moves, values
        self._inverse_lengths, rates = np.exp(values[:size]), values[size : 2 * size]
        # The warping divides by its rate.
        self._rates = np.copysign(np.maximum(np.abs(rates), 1e-4), rates)
        self._anchor_slope = np.exp(self._rates * self._offset)
        self._linear_weight, far_weight = np.exp(values[2 * size : 2 * size + 2])
        shear = values[2 * size + 2 :].reshape(size, size) if size <= MANY else 0
        self._metric = (np.eye(size) + shear) * self._inverse_lengths
        self._linearised: dict[bytes, tuple[Array, Array]] = {}

        self._warped, self._warp_slope = self._warp(moves)
        self._latent = self._warped @ self._metric
        self._squares = np.vecdot(self._latent, self._latent)
        amplitude = self.hyperparameters.amplitude or np.vdot(self._changes, self._changes) or 1.0
        noise = self._noise / amplitude
        self._anchor_noise = noise[0]
        self._right = self._factors(self._warped, self._latent, self._squares, right=True)
        covariance, self._cauchy = self._kernel(self._warped, self._latent, self._squares)
        self._far_nugget = far_weight * np.vecdot(moves, moves) ** 2
        prior, jitter = covariance.diagonal().copy(), JITTER * len(moves) ** 0.5
        for _ in range(10):
            variances = prior * (1 + jitter) + self._far_nugget + noise[1:] + 1e-200
            np.fill_diagonal(covariance, variances)
            root, failed = dpotrf(covariance, lower=1)
            if not failed:
                break
            jitter *= 100
        self._inverse_root = dtrtri(root, lower=1)[0]
        self.whitened = self._inverse_root @ self._changes
        """The changes, with the covariance between the calls taken out."""
        self.amplitude = max(float(np.vdot(self.whitened, self.whitened)) / len(moves), 1e-300)
        """The most likely factor of the kernel."""
        half_log_determinant = np.log(root.diagonal()).sum()
        self.neg_log_likelihood = len(moves) / 2 * np.log(self.amplitude) + half_log_determinant
        """For one output, and but for a constant."""
        return self

    def _warp(self, moves: Array) -> tuple[Array, Array]:
        """Warped coordinates, and their derivatives."""
        grown = np.expm1(np.minimum(self._rates * moves, 10))
        return grown * (self._anchor_slope / self._rates), (grown + 1) * self._anchor_slope

    def _factors(self, warped: Array, latent: Array, squares: Array, right: bool) -> Array:
        """One side of the three matrix products in `numerator / denominator + separable`."""
        size = len(self.anchor)
        factors = np.empty((3, len(warped), size + 2))
        denominator, numerator, separable = factors
        inverse = 1 / (1 + squares)
        denominator[:, :size] = -2 * latent if right else latent
        denominator[:, size], denominator[:, size + 1] = (1, squares) if right else (1 + squares, 1)
        numerator[:, :size] = latent * (2**0.5 * inverse)[:, None]
        separable[:, :size] = warped * self._linear_weight**0.5
        numerator[:, size] = separable[:, size] = squares * inverse
        numerator[:, size + 1], separable[:, size + 1] = 0, self._anchor_noise**0.5
        return factors

    def _kernel(self, warped: Array, latent: Array, squares: Array) -> tuple[Array, Array]:
        """The covariance with each call, and the plain Cauchy kernel 1 / (1 + |z - z'|²)."""
        left, right = self._factors(warped, latent, squares, right=False), self._right
        cauchy = 1 / np.maximum(left[0] @ right[0].T, 1)
        return cauchy * (left[1] @ right[1].T) + left[2] @ right[2].T, cauchy

    def _likelihood_gradient(self) -> Array:
        """Of `neg_log_likelihood`. Each `by_` is its derivative by something, in reverse mode."""
        warped, latent, rates = self._warped, self._latent, self._rates
        weights = self._inverse_root.T @ self.whitened
        precision = self._inverse_root.T @ self._inverse_root
        by_kernel = precision - weights @ (weights.T / self.amplitude)
        mixed = by_kernel * self._cauchy * self._cauchy
        own = by_kernel.sum(axis=1) / (1 + self._squares) ** 2 - mixed.sum(axis=1)
        by_latent = 2 * (own[:, None] * latent + mixed @ latent)
        by_trend = by_kernel @ warped * self._linear_weight
        by_warped = by_latent @ self._metric.T + by_trend
        dwarped_drate = warped * (self._offset - 1 / rates) + self._moves * self._warp_slope / rates
        gradient = [
            np.vecdot(by_latent.T, latent.T),
            np.vecdot(by_warped.T, dwarped_drate.T),
            np.array([np.vdot(by_trend, warped), by_kernel.diagonal() @ self._far_nugget]) / 2,
        ]
        if len(self.anchor) <= MANY:
            gradient.append((warped.T @ by_latent * self._inverse_lengths).ravel())
        return np.concatenate(gradient)

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The change of the outputs, shape (points, outputs), and its variance at each point."""
        warped = self._warp((points - self.anchor) / self.x_scale)[0]
        latent = warped @ self._metric
        squares = np.vecdot(latent, latent)
        weights = self._kernel(warped, latent, squares)[0] @ self._inverse_root.T
        trend = self._linear_weight * np.vecdot(warped, warped)
        prior = 2 * squares / (1 + squares) + trend + self._anchor_noise
        variances = self.amplitude * np.maximum(prior - np.vecdot(weights, weights), 0)
        return weights @ self.whitened, variances

    def linearise(self, point: Array) -> tuple[Array, Array]:
        """The change at `point` above its Jacobian, (1 + unknowns, outputs); their covariance."""
        # A step, the doubt of it and the error bars all begin at the same point.
        if (key := point.tobytes()) not in self._linearised:
            self._linearised[key] = self._weights(point)
        weights, covariance = self._linearised[key]
        return weights @ self.whitened, covariance

    def jacobian_of(self, changes: Array, point: Array) -> Array:
        """The Jacobian at `point` of other outputs, from their `changes` at the same calls."""
        return self._weights(point)[0][1:] @ self._inverse_root @ changes

    def _weights(self, point: Array) -> tuple[Array, Array]:
        """What multiplies `whitened` in `linearise`, and the covariance."""
        size, linear = len(point), self._linear_weight
        warped, warp_slope = self._warp((point - self.anchor) / self.x_scale)
        latent = warped @ self._metric
        square = latent @ latent
        to_anchor, dots = 1 / (1 + square), 2 * (self._latent @ latent)
        to_calls = 1 / np.maximum(1 + square + self._squares - dots, 1)
        saturation = self._right[2, :, size]  # |z|² / (1 + |z|²) of each call
        dwarped_dx = warp_slope / self.x_scale
        dsquare, squared = 2 * dwarped_dx[:, None] * self._metric, to_calls * to_calls

        cross = np.empty((size + 1, len(to_calls)))
        cross[0] = to_calls * to_anchor * (dots / (1 + self._squares) + square * saturation)
        trend = self._warped @ (linear * warped)
        cross[0] += square * to_anchor * saturation + trend + self._anchor_noise
        cross[1:] = dsquare @ (
            latent[:, None] * (to_anchor**2 - squared) + self._latent.T * squared
        )
        cross[1:] += (linear * dwarped_dx * self._warped).T
        weights = cross @ self._inverse_root.T

        prior = np.empty((size + 1, size + 1))
        prior[0, 0] = 2 * square * to_anchor + linear * (warped @ warped) + self._anchor_noise
        prior[0, 1:] = to_anchor**2 * (dsquare @ latent) + linear * dwarped_dx * warped
        prior[1:, 0] = prior[0, 1:]
        prior[1:, 1:] = dsquare @ dsquare.T / 2 + np.diag(linear * dwarped_dx**2)
        return weights, self.amplitude * (prior - weights @ weights.T)

    def fit(self, max_iterations: int) -> "GaussianProcess":
        """The process after L-BFGS steps towards the most probable hyperparameters.

        Parameters
        ----------
        max_iterations
            The most steps. With 0, only the amplitude is updated.
        """
        best = self._maximise_posterior(max_iterations) if max_iterations else self
        learned = self.hyperparameters
        learned.values, learned.metric = best._values, best._metric
        learned.amplitude = best.amplitude
        return best

    def _maximise_posterior(self, max_iterations: int) -> "GaussianProcess":
        prior, history = self.hyperparameters, self.hyperparameters.history
        weight = LIKELIHOOD_WEIGHT * _effective_outputs(self.whitened)

        def cost(model: GaussianProcess) -> float:
            return weight * model.neg_log_likelihood + prior.neg_log_prior(model._values)[0]

        def gradient_of(model: GaussianProcess) -> Array:
            of_prior = prior.neg_log_prior(model._values)[1]
            return weight * model._likelihood_gradient() * prior.widths + of_prior

        best, lowest, gradient = self, cost(self), gradient_of(self)
        length, prior.step_length = prior.step_length, 1.0
        for left in reversed(range(max_iterations)):
            step = -_inverse_hessian_times(history, gradient)
            step *= length / max(np.abs(step).max(), 1)
            if not -step @ gradient > LBFGS_FTOL:
                break
            trial = copy(self)._condition(best._values + step * prior.widths)
            if not (found := cost(trial)) < lowest:
                length /= 4
                # After two failures in a row, or a last one, the history is what misleads.
                if length < 1 / 4 or not left:
                    history.clear()
                prior.step_length = length if best is self and not left else 1.0
                continue
            best, lowest, length = trial, found, 1.0
            before, gradient = gradient, gradient_of(best)
            if (gradient - before) @ step > 1e-3 * (step @ step):  # the curvature condition
                history[:] = [*history, (step, gradient - before)][-LBFGS_MEMORY:]
        return best


def _effective_outputs(whitened: Array) -> float:
    """How many outputs vary independently: the participation ratio of their Gram matrix."""
    short = whitened if len(whitened) < whitened.shape[1] else whitened.T
    gram = short @ short.T
    gram = gram / max(np.trace(gram), 1e-300)
    return 1 / max(float(np.vdot(gram, gram)), 1 / MAX_EFFECTIVE_OUTPUTS)


def _inverse_hessian_times(history: list[tuple[Array, Array]], gradient: Array) -> Array:
    """The two-loop recursion (Nocedal, 1980). The history outlives a fit, so each starts warm."""
    if not history:
        return gradient / max(2 * np.linalg.norm(gradient), 3)
    alphas = []
    for step, change in reversed(history):
        alphas.append(step @ gradient / (step @ change))
        gradient = gradient - alphas[-1] * change
    step, change = history[-1]
    gradient = gradient * (step @ change / (change @ change))
    for (step, change), alpha in zip(history, reversed(alphas), strict=True):
        gradient = gradient + step * (alpha - change @ gradient / (step @ change))
    return gradient
