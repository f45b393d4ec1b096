"""The covariance of a state that minimises any error, by simulation on a linear model.

It is the sandwich H^-1 V H^-1 of an M-estimator (Huber, 1967). V is the covariance of the error's
gradient over draws of the noise, and H the derivative of its mean. Averaging over the noise makes
that mean smooth, even where the error has corners.
"""

from collections.abc import Callable

import numpy as np

from . import Array

# Steps in standard deviations: for the gradient, and for the change of its mean.
GRADIENT_STEP, HESSIAN_STEP = 0.01, 1.5
# The second pass takes its steps from the deviations that the first has found.
PASSES = 2
# A resampled point draws on this many neighbours a side, and on a twentieth of all points...
NEIGHBOURS = 3
# ...and is blurred by this share of another, so that few residuals give a smooth density.
BLUR = 0.4
# A residual below this share of the median has been fitted exactly.
EXACT = 1e-3


def sandwich(error: Callable[[Array, Array], Array], noise: Array, axes: Array, few: int) -> Array:
    """`error(offset, noise)` gives the error under each draw, at an offset from the true state.

    The rows of `axes` are rough standard deviations. H uses only the first `few` draws.
    """

    def gradients(offset: Array, draws: Array) -> Array:
        steps = GRADIENT_STEP * axes
        rises = [error(offset + step, draws) - error(offset - step, draws) for step in steps]
        return np.transpose(rises) / (2 * GRADIENT_STEP)

    for _ in range(PASSES):
        scores, draws = gradients(0 * axes[0], noise), noise[:few]
        rises = [gradients(step, draws) - gradients(-step, draws) for step in HESSIAN_STEP * axes]
        hessian = np.mean(rises, axis=1) / (2 * HESSIAN_STEP)
        inverse = np.linalg.pinv((hessian + hessian.T) / 2, hermitian=True)
        eigenvalues, directions = np.linalg.eigh(
            inverse @ np.atleast_2d(np.cov(scores.T)) @ inverse
        )
        axes = (directions * np.sqrt(np.maximum(eigenvalues, 0))).T @ axes
    return axes.T @ axes


def matched(jacobian: Array, count: int, rng: np.random.Generator) -> Array:
    """Draws of standard normal noise, whose variance is exactly 1 in what least squares feels."""
    basis = np.linalg.qr(jacobian.T)[0].T
    white = rng.standard_normal((count, jacobian.shape[1]))
    felt = white @ basis.T
    if count <= len(basis):
        return white
    exact = np.linalg.qr(felt - felt.mean(axis=0))[0] * np.sqrt(count - 1)
    return white + (exact - felt) @ basis


def resampled(residuals: Array, unknowns: int, count: int, rng: np.random.Generator) -> Array:
    """`count` draws of noise like these residuals. Each point takes the size of a neighbour's."""
    sizes, points = np.abs(residuals), len(residuals)
    if np.sort(sizes)[unknowns - 1] < EXACT * np.median(sizes):
        # A fit of absolute values passes through as many points as it has unknowns.
        sizes[np.argsort(sizes)[:unknowns]] = np.median(sizes)
    reach = NEIGHBOURS + points // 20
    nearest = np.clip(np.arange(points), reach, max(points - 1 - reach, reach))
    own, other = sizes[(nearest + rng.integers(-reach, reach + 1, (2, count, points))) % points]
    signs = rng.choice([-1.0, 1.0], (count, points))
    blurred = signs * own + BLUR * other * rng.standard_normal((count, points))
    return blurred * np.sqrt(points / max(points - unknowns, 1) / (1 + BLUR**2))
