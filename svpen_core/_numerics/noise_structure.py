"""How much a fit's noise matters when it is not white, estimated from its residual.

The points, or the coefficients of their cosine transform, are taken to be independent, with a
variance that depends on their bin. Each candidate for those variances gets its restricted
likelihood (REML), which allows for the part of the noise that the fit has absorbed. If together
they beat a constant variance, the posterior mean gives the middle J C J' of a sandwich estimator.
"""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.fft import dct, dctn
from scipy.special import expit

from . import Array, Indices, Mask
from .covariance import gram, orthonormal_rows

MIN_POINTS = 16
# The cheap tests pass a series on to the likelihood from this many standard deviations.
CORRELATION_SCREEN, VARIANCE_SCREEN = 1.8, 2.0
# Structure is believed from this Bayes factor, which white noise reaches about once in forty.
BAYES_FACTOR = 2.0
# Before the residual is seen, a constant variance is this many times as likely as all others.
PRIOR_ODDS = 3.0
# The upper edge of each bin of frequencies is this many times its lower.
BIN_GROWTH = 1.4
VARIANCE_BINS = 20
# Candidate spectra: white noise, and these shares of noise that falls off above one of so many
# knees, with these powers of the frequency. 1 is flicker, and 2 a first-order autoregression.
COLOURED_SHARES = (0.03, 0.06, 0.12, 0.25, 0.45, 0.7, 0.9, 0.97, 0.999)
KNEES = 10
# As a share of the lowest frequency that the points can show.
LOWEST_KNEE = 0.6
POWERS = (1, 2, 4)
# Candidate variances: a constant, and these shares that grow with the signal or along the points.
VARYING_SHARES = (0.4, 0.7, 0.9, 0.97, 0.99, 0.999, 0.9999)
# Rows that the design does not need are zero, and get this pivot under every candidate.
LEAST_PIVOT = 1e-10
# Up to this length, a cosine transform is quickest as a matrix product.
SHORT = 256
# Up to so many products of points, taking all at once is quicker than going from bin to bin.
FEW_PRODUCTS = 2**15


class Structure(NamedTuple):
    """Every array has a row for each fit."""

    found: Mask
    middle: Array
    """J C J', of shape (fits, unknowns, unknowns). Like the rest, it is of use where `found`."""
    white: Array
    """The variance that the residual has at the highest frequencies."""
    dof: Array
    """The number of independent points that the noise above that level is worth."""
    evidence: Array
    """The logarithm of the Bayes factor against white noise."""


def correlation(
    residuals: Array, jacobian: Array, shape: tuple[int, ...], terms: Array | None
) -> Structure:
    """Of residuals (fits, points) that are arranged in `shape`, with their Jacobians.

    `terms` are orthonormal shapes, such as a baseline's, that were projected out of both.
    """
    count, size = jacobian.shape[:2]
    white, dof, best = np.zeros((3, count))
    middle = np.zeros((count, size, size))
    terms = residuals[:0] if terms is None else terms
    series = _cosine_transform(np.concatenate([residuals, jacobian[0], terms]), shape)
    spectra, first, absorbed = series[:count], series[count : count + size], series[count + size :]
    kept = np.maximum(1 - np.vecdot(absorbed.T, absorbed.T), 0)
    typical = orthonormal_rows(first[None])[0][0]
    left = np.maximum(kept - np.vecdot(typical.T, typical.T), 0)
    for order, edges, candidates in _frequency_bins(shape):
        ordered = spectra.take(order, axis=1)
        power = np.add.reduceat(ordered**2, edges[:-1], axis=1)
        if not len(rows := _has_excess(power, np.add.reduceat(left[order], edges[:-1]))):
            continue
        design = first[None] if count == 1 else _cosine_transform(jacobian[rows], shape)
        design = design.take(order, axis=2)
        counts = np.add.reduceat(kept[order], edges[:-1])
        # What a baseline absorbs cannot be seen, so no spectrum is taken to rise further there.
        seen = np.argmax(counts > (edges[1:] - edges[:-1]) / 2)
        spectrum = np.minimum(candidates, candidates[:, [seen]])
        evidence, found, variances = _average(ordered[rows], design, edges, counts, spectrum)
        better = evidence > np.maximum(best[rows], np.log(BAYES_FACTOR))
        rows, variances = rows[better], variances[better]
        best[rows], middle[rows] = evidence[better], found[better]
        white[rows] = np.mean(ordered[rows, len(order) // 2 :] ** 2, axis=1)
        coloured = variances - variances[:, -1:]
        dof[rows] = (coloured @ counts) ** 2 / np.maximum(coloured**2 @ counts, 1e-300)
    return Structure(best > 0, middle, white, dof, best)


def varying_variance(residuals: Array, jacobian: Array, signal: Array) -> tuple[Mask, Array]:
    """Whose noise grows with the signal or along the points, and J C J' for those."""
    (count, points), size = residuals.shape, jacobian.shape[1]
    best, middle = np.full(count, np.log(BAYES_FACTOR)), np.zeros((count, size, size))
    edges = np.unique(np.linspace(0, points, VARIANCE_BINS + 1).astype(np.intp))
    sizes, along = np.sqrt(np.abs(residuals)), np.linspace(0, 1, points)[None]
    sizes -= sizes.mean(axis=1, keepdims=True)
    spread = np.sqrt(np.vecdot(sizes, sizes) / points)
    for keys in (np.abs(signal), along, 1 - along):
        centred = np.sqrt(keys) - np.sqrt(keys).mean(axis=1, keepdims=True)
        scale = spread * np.sqrt(np.vecdot(centred, centred))
        for row in np.flatnonzero(np.vecdot(sizes, centred) > VARIANCE_SCREEN * scale):
            key = keys[row % len(keys)]
            order, counts = np.argsort(key, kind="stable"), np.diff(edges)
            shapes = np.array(
                [np.add.reduceat(key[order] ** n, edges[:-1]) / counts for n in (1, 2)]
            )
            data = residuals[[row]][:, order], jacobian[[row]][..., order]
            candidates = _mixtures(shapes, counts, VARYING_SHARES)
            (evidence,), (found,), _ = _average(*data, edges, counts, candidates)
            if evidence > best[row]:
                best[row], middle[row] = evidence, found
    return best > np.log(BAYES_FACTOR), middle


def _cosine_transform(series: Array, shape: tuple[int, ...]) -> Array:
    if len(shape) == 1 and shape[0] <= SHORT:
        return (series.reshape(-1, *shape) @ _cosines(*shape)).reshape(series.shape)
    if len(shape) == 1:
        return np.asarray(dct(series, norm="ortho"))
    arranged = series.reshape(*series.shape[:-1], *shape)
    return dctn(arranged, norm="ortho", axes=range(-len(shape), 0)).reshape(series.shape)


@lru_cache(maxsize=8)
def _cosines(count: int) -> Array:
    return dctn(np.eye(count), norm="ortho", axes=1)


@lru_cache(maxsize=32)
def _frequency_bins(shape: tuple[int, ...]) -> list[tuple[Indices, Indices, Array]]:
    """For each axis, and for all together: the coefficients in order of their frequency, the
    edges of their bins, and the candidate spectra."""
    grids = np.meshgrid(*(2 * np.sin(np.pi * np.arange(n) / 2 / n) for n in shape), indexing="ij")
    axes = [grid.ravel() for grid, n in zip(grids, shape, strict=True) if n >= MIN_POINTS // 2]
    if len(axes) > 1:
        axes.append(np.sqrt(np.mean(np.square(axes), axis=0)))
    found = []
    for frequency in axes:
        order, points = np.argsort(frequency, kind="stable"), len(frequency)
        steps = BIN_GROWTH ** np.arange(np.log(points / 2) / np.log(BIN_GROWTH))
        edges = np.unique([0, *steps.astype(np.intp), points * 3 // 4, points])
        counts, ordered = np.diff(edges), frequency[order]
        knees = np.geomspace(LOWEST_KNEE * ordered[ordered > 0][0], 2, KNEES)[:, None]
        centres = np.add.reduceat(ordered, edges[:-1]) / counts
        shapes = np.vstack([1 / (1 + (centres / knees) ** power) for power in POWERS])
        found.append((order, edges, _mixtures(shapes, counts, COLOURED_SHARES)))
    return found


def _mixtures(shapes: Array, counts: Array, shares: tuple[float, ...]) -> Array:
    """Variances by bin, each with the mean 1. The first is constant."""
    shapes = shapes * (counts.sum() / (shapes @ counts))[:, None]
    return np.vstack([np.ones(len(counts)), *(1 - share + share * shapes for share in shares)])


def _has_excess(power: Array, dof: Array) -> Indices:
    """The rows whose power below some frequency is suspiciously high."""
    sums, dofs = power.cumsum(axis=1), dof.cumsum()
    low = (dofs > 0.5) & (dofs < 0.8 * dofs[-1])
    below, dof_below = sums[:, low], dofs[low]
    dof_above = dofs[-1] - dof_below
    ratio = below / dof_below / np.maximum((sums[:, -1:] - below) / dof_above, 1e-300)
    # The cube root of such a ratio is close to Gaussian (Wilson and Hilferty).
    variance = 2 / 9 / dof_below + 2 / 9 / dof_above
    return (np.cbrt(ratio) - 1 > CORRELATION_SCREEN * np.sqrt(variance)).any(axis=1).nonzero()[0]


def _average(
    residuals: Array, design: Array, edges: Indices, counts: Array, candidates: Array
) -> tuple[Array, Array, Array]:
    """The log Bayes factor against the first candidate, J C J', and the variance of each bin."""
    basis, null = orthonormal_rows(design)
    size = null.shape[1]
    scale = np.sqrt(np.vecdot(residuals, residuals))[:, None, None] + 1e-300
    columns = np.concatenate([basis, residuals[:, None] / scale], axis=1)
    grams = _binned_grams(columns, edges)
    # The last pivot is the residual of a generalised least-squares fit under that candidate.
    weighted = grams.reshape(-1, len(counts)) @ (1 / candidates.T)
    pivots = _pivots(weighted.reshape(*grams.shape[:3], -1))
    dof = np.maximum(counts.sum() - size + null.sum(axis=1, keepdims=True), 3)
    deviance = np.log(candidates) @ counts + np.log(pivots[:-1]).sum(axis=0)
    deviance += dof * np.log(pivots[-1])
    ratios = (deviance[:, :1] - deviance[:, 1:]) / 2
    weights = np.exp(ratios - ratios.max(axis=1, keepdims=True))
    evidence = ratios.max(axis=1) + np.log(weights.mean(axis=1))
    levels = pivots[-1] * scale[:, 0] ** 2 / (dof - 2)
    weights /= weights.sum(axis=1, keepdims=True)
    variances = (weights * levels[:, 1:]) @ candidates[1:]
    belief = expit(evidence - np.log(PRIOR_ODDS))[:, None]
    variances = belief * variances + (1 - belief) * levels[:, :1]
    spread = variances.repeat(edges[1:] - edges[:-1], axis=1)[:, None]
    return evidence, (design * spread) @ design.mT, variances


def _binned_grams(columns: Array, edges: Indices) -> Array:
    """Of columns (fits, n, points), over the points of each bin: shape (n, n, fits, bins)."""
    if columns.size * columns.shape[1] <= FEW_PRODUCTS:
        own = columns.swapaxes(0, 1)
        return np.add.reduceat(own[:, None] * own, edges[:-1], axis=3)
    parts = (columns[..., first:last] for first, last in pairwise(edges.tolist()))
    return np.array([gram(part) for part in parts]).transpose(2, 3, 1, 0)


def _pivots(matrices: Array) -> Array:
    """Of Gaussian elimination, for shape (n, n, ...). LAPACK is slow on so many small matrices."""
    size = len(matrices)
    for k in range(size):
        matrices[k, k] = np.maximum(matrices[k, k], LEAST_PIVOT)
        for i in range(k + 1, size):
            matrices[i, i:] -= matrices[k, i] / matrices[k, k] * matrices[k, i:]
    return matrices[range(size), range(size)]
