"""Error bars from the slopes of the output at the best state, for many observations at once."""

from dataclasses import dataclass

import numpy as np

from .._base.arrays import Array, Indices, Mask
from .._spec.solver import Search

# Slopes are good to about seven digits, so weaker directions cannot be told from no effect.
UNRESOLVED = 1e-13


@dataclass
class Spread:
    """The linearised fit around some states, in scaled coordinates; a row for each."""

    covariance: Array
    unresolved: Mask
    """Parameters that the data do not fix."""
    idle: Mask
    """Those of them that have no effect even with all others held."""
    coupling: Array
    """A covariance that includes the unresolved directions, to name a combination by."""
    gain: Array
    """The share of the misfit that would go if there were no bounds."""
    correlated: Mask
    """The residuals are alike from point to point, and the covariance allows for it."""
    known: Mask
    """There is a noise level: stated, or estimated from a residual that is not zero."""


def linearise(search: Search, rows: Indices, slopes: Array) -> Spread:
    objective, space, points = search.objective, search.space, search.points[rows]
    converged, correlated = search.converged[rows], search.problem.correlated
    residuals = objective.weighted(search.outputs[rows], rows)
    slopes = objective.weighted_slopes(slopes, rows)
    information, gradient = slopes @ slopes.mT, np.matvec(slopes, residuals)
    prior_information = np.zeros(information.shape)
    for name, (mean, sd) in space.priors.items():
        i = space.names.index(name)
        slope = space.stretch(points)[:, i] / sd
        prior_information[:, i, i] = slope**2
        gradient[:, i] += slope * (space.values(points)[:, i] - mean) / sd
    information += prior_information

    strength = np.sqrt(information.diagonal(0, 1, 2))
    scale = 1 / np.where(strength > 0, strength, 1)
    outer = scale[:, :, None] * scale[:, None, :]
    sizes, directions = np.linalg.eigh(information * outer)
    weak = sizes < UNRESOLVED * space.size
    inverse = (directions / np.where(weak, np.inf, sizes)[:, None]) @ directions.mT * outer
    coupling = (directions / np.maximum(sizes, UNRESOLVED)[:, None]) @ directions.mT

    step = -np.matvec(inverse, gradient)
    squares = np.vecdot(residuals, residuals)
    gain = np.minimum(-np.vecdot(step, gradient) / np.maximum(squares, 1e-300), 1)
    # A search that stopped early is a step away from the best fit, and its bars must reach it.
    step = np.where(converged[:, None], 0, space.clip(points + step) - points)
    residuals = residuals + np.vecmat(step, slopes)
    freedom = objective.freedom + weak.sum(axis=1)
    estimate = np.vecdot(residuals, residuals) / np.maximum(freedom, 1)
    variance = np.ones(len(rows)) if objective.noisy else estimate
    known = objective.noisy | ((freedom > 0) & (estimate > 0))
    covariance = inverse * variance[:, None, None]

    alike = _alike(residuals) if correlated else np.zeros(len(rows), dtype=bool)
    if correlated and alike.any():
        middle = _coloured(residuals[alike], slopes[alike], variance[alike], estimate[alike])
        wider = inverse[alike] @ (middle + prior_information[alike]) @ inverse[alike]
        covariance[alike] = _at_least(wider, covariance[alike])
    covariance += step[:, :, None] * step[:, None, :]

    loose = np.matvec(directions**2, weak.astype(float)) > 1e-6
    wide = space.bounded & (covariance.diagonal(0, 1, 2) > 1) & known[:, None]
    faint = space.bounded & (strength**2 < variance[:, None]) & known[:, None]
    idle = (strength == 0) | faint
    return Spread(covariance, loose | wide | idle, idle, coupling, gain, alike, known)


def _alike(residuals: Array) -> Mask:
    """Whether neighbours agree more than white noise would let them, at up to eight lags."""
    count = residuals.shape[1]
    lags = min(8, count // 16)
    squares = np.vecdot(residuals, residuals)
    products = [np.vecdot(residuals[:, lag:], residuals[:, :-lag]) for lag in range(1, lags + 1)]
    if not products:
        return np.zeros(len(residuals), dtype=bool)
    strongest = np.maximum(products[0], sum(products) / np.sqrt(lags))
    return strongest > 3.5 * squares / np.sqrt(count)


def _coloured(residuals: Array, slopes: Array, variance: Array, estimate: Array) -> Array:
    """J' C J, with the noise covariance C taken from the residuals' own autocorrelation."""
    count = residuals.shape[1]
    length = 2 * count
    power = np.abs(np.fft.rfft(residuals, length)) ** 2
    echo = np.fft.irfft(power, length)
    echo /= echo[:, :1]
    # The taper reaches several times as far as the correlation itself, and keeps C positive.
    reach = np.clip(8 * np.argmax(echo[:, :count] < 0.05, axis=1), 8, count // 2)
    lag = np.minimum(np.arange(length), length - np.arange(length))
    spectrum = np.fft.rfft(echo * np.maximum(1 - lag / reach[:, None], 0)).real
    # Whatever part of the stated noise the residuals do not show is taken to be white.
    spectrum = estimate[:, None] * spectrum + np.maximum(variance - estimate, 0)[:, None]
    filtered = np.fft.irfft(np.fft.rfft(slopes, length) * spectrum[:, None], length)
    return filtered[..., :count] @ slopes.mT


def _at_least(covariance: Array, floor: Array) -> Array:
    """`covariance`, with its diagonal raised to that of `floor` where it is lower."""
    lacking = np.maximum((floor - covariance).diagonal(0, 1, 2), 0)
    return covariance + lacking[:, :, None] * np.eye(floor.shape[1])
