"""Bayesian linear regression, with hyperparameters that maximise the evidence (empirical Bayes).

    y = A w + e,    e ~ N(0, noise^2 I),    w_j ~ N(0, v_j)

The unknowns w come in blocks, such as the polynomials of one boundary value. Each block has two
hyperparameters, a log amplitude a and a log bandwidth b, which give its column of degree d

    v = exp(2 a) (1 + (d / exp(b))^2 / p)^-p,    p = _TAIL_POWER.

Both have Gaussian priors, and are integrated out by Laplace's approximation.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from .._data.samples import NOISE_FLOOR
from .._equations.terms import Array

CLEAR_GAIN = 8.0  # a fall of minus twice the log evidence that counts: a Bayes factor of 55
LOG_BANDWIDTH = 1.1  # the prior mean of b, whose prior standard deviation is 1
_TAIL_POWER = 6.0
_MAX_STEP = (2.0, 0.6)  # of a and b in one round
_TOLERANCE = 0.3  # the expected fall of minus twice the log evidence at which the rounds stop


@dataclass(frozen=True)
class Block:
    """Columns that share hyperparameters."""

    name: str
    count: int
    log_amplitude: float = -1.0  # the prior mean of a
    log_amplitude_std: float = 3.0
    degrees: Array | None = None  # of each column, if they do not simply count up
    relative: bool = True  # the amplitude is that of the effect on the data


@dataclass(frozen=True)
class Posterior:
    mean: Array
    covariance: Array
    prior_variances: Array
    noise: float
    minus_2_log_evidence: float  # without n log(2 pi)
    dof: dict[str, float]  # the effective number of fitted values in each block
    hyper: dict[str, Array]  # a and b of each block


def invert(matrix: Array) -> tuple[Array, float]:
    """The inverse and the log determinant of a positive definite matrix."""
    factor, failed = lapack.dpotrf(matrix, lower=True)
    if failed or not np.isfinite(factor.diagonal()).all():
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    root = lapack.dtrtri(factor, lower=True)[0]
    return root.T @ root, 2 * float(np.log(factor.diagonal()).sum())


def regress(
    design: Array,
    target: Array,
    blocks: list[Block],
    hyper: dict[str, Array],
    noise: float,
    rounds: int = 5,
) -> Posterior:
    """Maximise the evidence over the noise and each block's prior, starting from `hyper`."""
    (n, width), names = design.shape, [block.name for block in blocks]
    gram, moment = design.T @ design, design.T @ target
    owner = np.repeat(np.arange(len(blocks)), [block.count for block in blocks])
    degree = np.hstack([np.arange(b.count) if b.degrees is None else b.degrees for b in blocks])
    energy = np.split(gram.diagonal() / n, np.flatnonzero(np.diff(owner)) + 1)
    unit = np.array(
        [e[:3].mean() + 1e-200 if b.relative else 1.0 for b, e in zip(blocks, energy, strict=True)]
    )
    centre = np.array([(block.log_amplitude, LOG_BANDWIDTH) for block in blocks])
    precision = np.array([(block.log_amplitude_std**-2, 1.0) for block in blocks])
    point = np.array([hyper.get(b.name, c) for b, c in zip(blocks, centre, strict=True)])
    # The Jacobian of each log variance with respect to each block's a and b.
    rows, jacobian = np.arange(width), np.zeros((width, len(blocks), 2))
    jacobian[rows, owner, 0] = 2.0
    best, best_point, best_value = None, point, np.inf
    for _ in range(rounds):
        ratio = (degree / np.exp(point[owner, 1])) ** 2 / _TAIL_POWER
        variances = np.exp(2 * point[owner, 0]) * (1 + ratio) ** -_TAIL_POWER / unit[owner]
        scale = np.sqrt(variances) / noise
        matrix = gram * np.outer(scale, scale)
        matrix.flat[:: width + 1] = matrix.diagonal() * (1 + 1e-13) + 1
        inverse, log_determinant = invert(matrix)
        whitened = inverse @ (scale * moment) / noise
        mean = whitened * scale * noise
        misfit = float(np.sum((target - design @ mean) ** 2))
        value = misfit / noise**2 + whitened @ whitened + log_determinant + 2 * n * np.log(noise)
        value += np.sum(precision * (point - centre) ** 2)
        if best is not None and not value < best_value:  # go halfway back
            point, noise = (point + best_point) / 2, float(np.sqrt(noise * best.noise))
            continue

        resolution = np.eye(width) - inverse
        dof = resolution.diagonal()
        jacobian[rows, owner, 1] = 2 * _TAIL_POWER * ratio / (1 + ratio)
        flat = jacobian.reshape(width, -1)
        fisher = flat.T @ resolution**2 @ flat / 2
        prior = np.diag(precision.ravel())
        occam_penalty = np.linalg.slogdet(fisher + prior)[1] - np.log(precision).sum()
        best_point, best_value = point, value
        best = Posterior(
            mean,
            inverse * np.outer(scale, scale) * noise**2,
            variances,
            noise,
            float(value + occam_penalty),
            dict(zip(names, np.bincount(owner, dof), strict=True)),
            dict(zip(names, point, strict=True)),
        )

        # Fisher scoring, with each block's curvature set so that one step reaches the optimum
        # of a block that the data determine well.
        gradient = flat.T @ (whitened**2 - dof) / 2 - (precision * (point - centre)).ravel()
        excess = (np.bincount(owner, whitened**2) + 1e-3) / (np.bincount(owner, dof) + 1e-3)
        excess = np.where(abs(excess - 1) < 1e-6, 1 + 1e-6, abs(excess))
        rescale = np.repeat(np.sqrt((excess - 1) / np.log(excess)), 2)
        step = np.linalg.solve(fisher * np.outer(rescale, rescale) + prior, gradient)
        estimate = max(np.sqrt(misfit / max(n - dof.sum(), 0.05 * n)), NOISE_FLOOR)
        if gradient @ step + 2 * n * np.log(estimate / noise) ** 2 < _TOLERANCE:
            break
        step = step.reshape(-1, 2)
        point = point + step / np.maximum(1, (abs(step) / _MAX_STEP).max(axis=1, keepdims=True))
        noise = estimate
    assert best is not None
    return best
