"""Error bars from the Jacobian at the best state, for many observations at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Array, Indices, Mask
from .._numerics.covariance import invert_information
from .._spec.solver import Search
from .analysis import Context, Findings
from .driver import Requests

# A step to the best fit does not widen the error bars unless it is this many of them long.
NEGLIGIBLE_STEP = 0.5


@dataclass
class LaplaceFit:
    """The fit, linearised at the best states, in scaled coordinates; a row for each."""

    places: dict[int, int]
    """The row of each observation that has one."""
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


def error_bars(context: Context, findings: Findings) -> Requests[LaplaceFit | None]:
    """It needs no call beyond the Jacobians."""
    yield from ()
    jacobians = findings.jacobians or {}
    rows = np.array([row for row in jacobians if context.possible[row]], dtype=np.intp)
    if not len(rows) or not context.search.objective.fits:
        return None
    converged = np.array([(findings.converged or {})[row] for row in rows.tolist()])
    matrices = np.array([jacobians[row] for row in rows.tolist()])
    return _linearise(context.search, rows, matrices, converged)


def widened(covariance: Array, offset: Array) -> Array:
    """The one way to widen error bars: add the square of a distance that they must reach."""
    return covariance + offset[..., :, None] * offset[..., None, :]


def _linearise(search: Search, rows: Indices, jacobians: Array, converged: Mask) -> LaplaceFit:
    objective, space, points = search.objective, search.space, search.points[rows]
    residuals = objective.weighted(search.outputs[rows], rows)
    jacobian = objective.weighted_jacobian(jacobians, rows)
    information, gradient = jacobian @ jacobian.mT, np.matvec(jacobian, residuals)
    prior_information = np.zeros(information.shape)
    for name, (mean, sd) in space.priors.items():
        i = space.names.index(name)
        derivative = space.dvalue_dx(points)[:, i] / sd
        prior_information[:, i, i] = derivative**2
        gradient[:, i] += derivative * (space.values(points)[:, i] - mean) / sd
    information += prior_information
    inverse, loose, nullity, coupling = invert_information(information)

    step = -np.matvec(inverse, gradient)
    squares, decrease = np.vecdot(residuals, residuals), -np.vecdot(step, gradient)
    # A search that stopped early is a step away from the best fit, and its bars must reach it.
    step = np.where(converged[:, None], 0, space.clip(points + step) - points)
    residuals = residuals + np.vecmat(step, jacobian)
    dof = objective.dof + nullity
    estimate = np.vecdot(residuals, residuals) / np.maximum(dof, 1)
    variance = np.ones(len(rows)) if objective.noise_stated else estimate
    known = objective.noise_stated | ((dof > 0) & (estimate > 0))
    covariance = inverse * variance[:, None, None]

    alike = _alike(residuals) if search.problem.correlated else np.zeros(len(rows), dtype=bool)
    if alike.any():
        middle = _coloured(residuals[alike], jacobian[alike], variance[alike], estimate[alike])
        wider = inverse[alike] @ (middle + prior_information[alike]) @ inverse[alike]
        covariance[alike] = _at_least(wider, covariance[alike])
    far: Any = (step**2 > NEGLIGIBLE_STEP**2 * covariance.diagonal(0, 1, 2)).any(axis=1)
    covariance = widened(covariance, np.where(far[:, None], step, 0))

    strength, checked = information.diagonal(0, 1, 2), space.bounded & known[:, None]
    idle = (strength == 0) | (checked & (strength < variance[:, None]))
    wide = checked & (covariance.diagonal(0, 1, 2) > 1)
    gain = np.minimum(decrease / np.maximum(squares, 1e-300), 1)
    places = {row: place for place, row in enumerate(rows.tolist())}
    unresolved = loose | wide | idle
    return LaplaceFit(places, covariance, unresolved, idle, coupling, gain, alike, known)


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


def _coloured(residuals: Array, jacobian: Array, variance: Array, estimate: Array) -> Array:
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
    filtered = np.fft.irfft(np.fft.rfft(jacobian, length) * spectrum[:, None], length)
    return filtered[..., :count] @ jacobian.mT


def _at_least(covariance: Array, floor: Array) -> Array:
    """`covariance`, with its diagonal raised to that of `floor` where it is lower."""
    lacking = np.maximum((floor - covariance).diagonal(0, 1, 2), 0)
    return covariance + lacking[:, :, None] * np.eye(floor.shape[1])
