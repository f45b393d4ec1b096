"""Bayesian linear regression whose blocks of unknowns choose their own size and smoothness."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from .._equations.terms import Array

NOISE_FLOOR = 2e-3  # of the data's spread; below it, terms would be fitted to numerical error
_TAIL = 6.0  # a spectrum is Gaussian at first and falls as a power of twice this


@dataclass(frozen=True)
class Block:
    """Columns that share a prior: variance `exp(2 size)`, falling off beyond `exp(cutoff)`."""

    name: str
    count: int
    size: float = -1.0  # prior mean of the log amplitude
    spread: float = 3.0  # its prior standard deviation
    degrees: Array | None = None  # of each column, if they do not simply count up
    relative: bool = True  # the amplitude is that of the effect on the data


@dataclass(frozen=True)
class Posterior:
    mean: Array
    covariance: Array
    variances: Array  # of the prior
    noise: float
    evidence: float  # minus twice the log of the marginal likelihood, without n log(2 pi)
    used: dict[str, float]  # the effective number of fitted values in each block
    hyper: dict[str, Array]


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
    centre = np.array([(block.size, 1.1) for block in blocks])
    firmness = np.array([(block.spread**-2, 1.0) for block in blocks])
    point = np.array([hyper.get(b.name, c) for b, c in zip(blocks, centre, strict=True)])
    rows, slopes = np.arange(width), np.zeros((width, len(blocks), 2))
    slopes[rows, owner, 0] = 2.0
    best, best_point, best_value = None, point, np.inf
    for _ in range(rounds):
        ratio = (degree / np.exp(point[owner, 1])) ** 2 / _TAIL
        variances = np.exp(2 * point[owner, 0]) * (1 + ratio) ** -_TAIL / unit[owner]
        scale = np.sqrt(variances) / noise
        matrix = gram * np.outer(scale, scale)
        matrix.flat[:: width + 1] = matrix.diagonal() * (1 + 1e-13) + 1
        inverse, log_determinant = invert(matrix)
        white = inverse @ (scale * moment) / noise
        mean = white * scale * noise
        misfit = float(np.sum((target - design @ mean) ** 2))
        value = misfit / noise**2 + white @ white + log_determinant + 2 * n * np.log(noise)
        value += np.sum(firmness * (point - centre) ** 2)
        if best is not None and not value < best_value:
            point, noise = (point + best_point) / 2, float(np.sqrt(noise * best.noise))
            continue

        resolved = np.eye(width) - inverse
        used = resolved.diagonal()
        slopes[rows, owner, 1] = 2 * _TAIL * ratio / (1 + ratio)
        flat = slopes.reshape(width, -1)
        fisher = flat.T @ resolved**2 @ flat / 2
        prior = np.diag(firmness.ravel())
        occam = np.linalg.slogdet(fisher + prior)[1] - np.log(firmness).sum()
        best_point, best_value = point, value
        best = Posterior(
            mean,
            inverse * np.outer(scale, scale) * noise**2,
            variances,
            noise,
            float(value + occam),
            dict(zip(names, np.bincount(owner, used), strict=True)),
            dict(zip(names, point, strict=True)),
        )

        # Fisher scoring, with each block's curvature set so that one step reaches the optimum
        # of a block that the data determine well.
        gradient = flat.T @ (white**2 - used) / 2 - (firmness * (point - centre)).ravel()
        excess = (np.bincount(owner, white**2) + 1e-3) / (np.bincount(owner, used) + 1e-3)
        excess = np.where(abs(excess - 1) < 1e-6, 1 + 1e-6, abs(excess))
        stretch = np.repeat(np.sqrt((excess - 1) / np.log(excess)), 2)
        step = np.linalg.solve(fisher * np.outer(stretch, stretch) + prior, gradient)
        estimate = max(np.sqrt(misfit / max(n - used.sum(), 0.05 * n)), NOISE_FLOOR)
        if gradient @ step + 2 * n * np.log(estimate / noise) ** 2 < 0.3:
            break
        step = step.reshape(-1, 2)
        point = point + step / np.maximum(1, (abs(step) / (2.0, 0.6)).max(axis=1, keepdims=True))
        noise = estimate
    assert best is not None
    return best
