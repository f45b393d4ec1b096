"""How much of what the data show a fit has left unexplained."""

import numpy as np

from svpen_core import Array, Indices, Mask, Search

# A chi-square that is exceeded more often than this by chance is a good fit.
FIT_PROBABILITY = 0.01
# Neighbours tell the noise from this many points on.
LEAST_POINTS = 12
# A residual looks white if its autocorrelation is within this many deviations, and below this.
WHITE_DEVIATIONS, WHITE_CORRELATION = 3, 0.4
# Under a stated noise, structure counts from this much chi-square.
STRUCTURE = 10
# A fit that explains fewer variances than this, and three for each unknown, may follow mere noise.
SIGNIFICANT = 25
# With no criterion to say otherwise, a smaller share of the structure counts as none.
NEGLIGIBLE = 1e-3
# A fit is exact if it leaves this share of the data's variation, or this chi-square.
EXACT_SHARE, EXACT_CHI_SQUARE = 1e-12, 1e-4


def unexplained(search: Search, rows: Indices) -> Array:
    """The share of the data's structure that each best state leaves: 0 for a good fit, up to 1.

    Structure is the variation beyond the noise. A noise that is not stated is taken from the
    scatter between neighbouring residuals (von Neumann, 1941).

    Parameters
    ----------
    search
        Gives the best states.
    rows
        The observations to judge. One with no state yet, or no data, gets 0.
    """
    shares, ran = np.zeros(len(rows)), search.errors[rows] < np.inf
    if search.objective.fits and ran.any():
        shares[ran] = _shares(search, rows[ran])
    return shares


def is_exact(search: Search, rows: Indices) -> Mask:
    """Whether each best state reproduces the data so closely that no other could do better.

    Parameters
    ----------
    search
        Gives the best states.
    rows
        The observations to judge.
    """
    exact = (search.errors[rows] < np.inf) & search.objective.fits
    if len(rows := rows[exact]):
        residuals = search.objective.weighted(search.outputs[rows], rows)
        least = EXACT_SHARE * _variation(search, rows)
        if search.objective.noise_stated:
            least = np.maximum(least, EXACT_CHI_SQUARE)
        exact[exact] = np.vecdot(residuals, residuals) <= least
    return exact


def _shares(search: Search, rows: Indices) -> Array:
    objective, criterion, outputs = search.objective, search.criterion, search.outputs[rows]
    residuals = objective.weighted(outputs, rows)
    squares, count = np.vecdot(residuals, residuals), residuals.shape[1]
    # A wave with four points to its period shows only at the second lag.
    lagged = [np.abs(np.vecdot(residuals[:, lag:], residuals[:, :-lag])) for lag in (1, 2)]
    correlation = np.maximum(*lagged) / (squares + 1e-300)
    white = correlation < min(WHITE_DEVIATIONS / count**0.5, WHITE_CORRELATION)
    noise = np.where(white, squares, squares * (1 - correlation))
    significant = (SIGNIFICANT + 3 * search.space.size) * squares / max(objective.dof, 1)
    if criterion.limit is not None:
        test = criterion.test(search.points[rows], outputs, rows, residuals)
        noise = np.where(squares - noise > STRUCTURE, noise, squares)
        if (good := (test.p_value > FIT_PROBABILITY) & (noise == squares)).all():
            return np.zeros(len(rows))
        noise = np.fmin(noise, squares * test.dof / test.statistic)
        shares = np.where(good, 0, _share(squares, _variation(search, rows), noise))
        return np.where((shares < NEGLIGIBLE) & (test.p_value > FIT_PROBABILITY), 0, shares)

    # With no test to fail, a trend that any fit explains must not dwarf what rides on it.
    variation = _variation(search, rows)
    detail = np.maximum(_variation(search, rows, detrend=True), NEGLIGIBLE * variation)
    shares = _share(squares, detail, noise if count >= LEAST_POINTS else 0 * noise)
    if count >= LEAST_POINTS:
        # Fast waves and unsorted points look white too, if nothing has been explained.
        shares[variation - squares < np.minimum(significant, squares)] = 1
    return np.where(shares < NEGLIGIBLE, 0, shares)


def _share(squares: Array, variation: Array, noise: Array) -> Array:
    return (squares - noise) / (np.maximum(variation, squares) - noise + 1e-300)


def _variation(search: Search, rows: Indices, detrend: bool = False) -> Array:
    """The squares of the data about each curve's mean or line, or if that is 0 about zero."""
    objective = search.objective
    values = objective.observations.values[rows]
    centred = values.copy()
    for place in objective.observations.slices.values() or [slice(0, objective.n_observed)]:
        if place.stop - place.start >= LEAST_POINTS and np.ptp(values[:, place], axis=1).all():
            centred[:, place] -= values[:, place].mean(axis=1, keepdims=True)
            if detrend:
                ramp = np.linspace(-1, 1, place.stop - place.start)
                centred[:, place] -= np.outer(centred[:, place] @ ramp, ramp) / (ramp @ ramp)
    if not centred.any():
        # Equations to be brought to zero have no size but that of their first misfit.
        outputs = search.archive.outputs
        centred += outputs[np.isnan(outputs[:, 0]).argmin(), objective.observed]
    centred = objective.weigh(centred, rows)
    return np.vecdot(centred, centred)
