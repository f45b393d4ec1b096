"""Error bars for an error other than least squares, such as a robust one, on its own terms."""

import numpy as np

from ..._base.arrays import Array, Indices, Mask
from ..._numerics.m_estimator import matched, resampled, sandwich
from ..._spec.error import Priors
from ..._spec.solver import Search

# Draws of the noise, and the numbers that they may hold; of those, some serve the Hessian.
DRAWS, FEWEST_DRAWS, DRAWN_NUMBERS = 1000, 100, 400_000
HESSIAN_NUMBERS = 50_000


def is_least_squares(search: Search, rows: Indices) -> Mask:
    """Whether the misfit has the minimum of chi-square: its terms are a multiple of those."""
    objective, misfits = search.objective, search.objective.misfits
    if objective.chi_square or not misfits:
        return np.ones(len(rows), dtype=bool)
    points, outputs = search.points[rows], search.outputs[rows]
    terms, residuals = (
        objective.terms(points, outputs, rows, misfits)[0],
        objective.weighted(outputs, rows),
    )
    if len(misfits) > 1 or misfits[0].form() != "squares" or terms.shape != residuals.shape:
        return np.zeros(len(rows), dtype=bool)
    lengths = np.vecdot(terms, terms) * np.vecdot(residuals, residuals)
    return np.vecdot(terms, residuals) ** 2 >= (1 - 1e-9) * lengths


def covariance_of(search: Search, row: int, jacobian: Array, rough: Array, held: int) -> Array:
    """Of the state that minimises the misfit with the priors. `rough` is that of least squares.

    Equalities leave it no variance in so many `held` directions.
    """
    if held == len(rough):
        return rough
    objective, rng = search.objective, np.random.default_rng(0)
    point, output = search.points[row], search.outputs[row]
    components = [
        c for c in objective.effective if isinstance(c, Priors) or (c.fits and not c.required)
    ]
    count = int(np.clip(DRAWN_NUMBERS // objective.n_observed, FEWEST_DRAWS, DRAWS))
    if objective.noise_stated:
        white = matched(objective.weighted_jacobian(jacobian[None], row)[0], count, rng)
    else:
        white = resampled(objective.weighted(output[None], row)[0], len(point), count, rng)
    objective = objective.near(output).as_gaussian()
    exact = np.tile(output, (count, 1))
    exact[:, objective.observed] = objective.missing_by(white, output, row)

    def error(offset: Array, draws: Array) -> Array:
        points = np.tile(point + offset, (len(draws), 1))
        terms = objective.terms(points, draws + offset @ jacobian, row, components)
        return np.sum([c.weight * c.value(t) for c, t in zip(components, terms, strict=True)], 0)

    variances, directions = np.linalg.eigh(rough)
    axes = (directions * np.sqrt(np.maximum(variances, 0))).T[held:]
    return sandwich(error, exact, axes, max(HESSIAN_NUMBERS // objective.n_observed, 4))
