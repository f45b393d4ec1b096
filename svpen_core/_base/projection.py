"""From differences to residuals: the noise is divided out, and linear terms are fitted."""

from functools import cached_property
from typing import Any

import numpy as np

from .arrays import Array, Indices

# A robust fit of the terms minimises Huber's loss, in this many steps. Its corner is at 1.345
# deviations, which is twice the median size of the residuals.
HUBER_STEPS, HUBER_CORNER = 16, 2.0


class Whitening:
    """The linear map, for arrays of shape (states, points) or (states, any, points).

    `noise` has a row for all observations or for each, and is infinite at gaps. A `correlation`
    of the points holds for all. `terms` are the linear terms, and `basis` spans the same.
    """

    def __init__(
        self, noise: Array | None, correlation: Array | None, basis: Array | None, terms: Any
    ) -> None:
        self._noise, self._basis, self._root, self._fit = noise, basis, None, None
        self._finite = noise
        if noise is not None and not np.isfinite(noise.sum()):
            self._finite = np.where(noise < np.inf, noise, 0)
        if noise is not None and correlation is not None:
            kept = np.isfinite(noise[0]) * np.ones(len(correlation))
            root = np.linalg.cholesky(correlation * np.outer(kept, kept) + np.diag(1 - kept))
            self._root = root, np.linalg.inv(root)
            self._basis = None if basis is None else orthonormal(basis / noise[0] @ self._root[1].T)
        elif noise is not None and noise.shape[1] > 1 and basis is not None:
            self._fit = LinearFit(terms, noise)

    def sd(self, rows: Indices | int, place: Indices | slice = slice(None)) -> Array:
        """Of these observations, to multiply by: 0 at the gaps, and 1 if there is no noise."""
        sd = np.ones((1, 1)) if self._finite is None else self._finite
        sd = sd if len(sd) == 1 else np.atleast_2d(sd[rows])
        return sd if sd.shape[1] == 1 else sd[:, place]

    def apply(self, changes: Array, rows: Indices | int) -> Array:
        if self._fit:
            return self._fit.residuals(changes, rows)
        if (noise := self._noise) is not None:
            noise = noise[0] if len(noise) == 1 else noise[rows]
            changes = changes / (noise[:, None] if noise.ndim == 2 < changes.ndim else noise)
        if self._root:
            changes = changes @ self._root[1].T
        if self._basis is None:
            return changes
        flat = changes.reshape(-1, changes.shape[-1])
        return changes - (flat @ self._basis.T @ self._basis).reshape(changes.shape)

    def undo(self, residuals: Array, rows: Indices | int) -> Array:
        """Back in the unit of the data, for shape (states, points)."""
        return (residuals @ self._root[0].T if self._root else residuals) * self.sd(rows)

    def remove_terms(self, changes: Array, rows: Indices | int) -> Array:
        if self._basis is None and self._finite is self._noise:
            return changes
        return self.undo(self.apply(changes, rows), rows)

    def refit_robustly(self, left: Array, rows: Indices | int) -> Array:
        """The residuals of `apply`, with the terms refitted so that outliers do not pull them."""
        corner = np.abs(left).max(axis=1, keepdims=True)
        for _ in range(HUBER_STEPS):
            # No step is longer than the corner, so that comes down only by halves.
            corner = np.maximum(corner / 2, self.huber_corner(left, rows))
            pull = np.clip(left, -corner, corner)
            left = left - pull + self.apply(self.undo(pull, rows), rows)
        return left

    def huber_corner(self, residuals: Array, rows: Indices | int) -> Array:
        valid = np.broadcast_to(self.sd(rows) > 0, residuals.shape)
        sizes = np.sort(np.where(valid, np.abs(residuals), np.inf), axis=1)
        return HUBER_CORNER * np.take_along_axis(sizes, valid.sum(axis=1, keepdims=True) // 2, 1)


class LinearFit:
    """Weighted least squares for the linear terms, where the noise differs from point to point."""

    def __init__(self, terms: Any, noise: Array) -> None:
        """`terms` is dense or sparse, and `noise` has a row for all observations or for each."""
        self.terms, self.weights = terms, 1 / np.where(noise > 0, noise, 1.0)

    @cached_property
    def _inverses(self) -> Array:
        terms, across = self.terms, self.terms.T
        if not isinstance(terms, np.ndarray):
            across = across.tocsr()
        grams = [terms * weights**2 @ across for weights in self.weights]
        gram = np.array([g if isinstance(g, np.ndarray) else g.toarray() for g in grams])
        scale = 1 / np.sqrt(np.maximum(gram.diagonal(0, 1, 2), 1e-300))
        outer = scale[:, :, None] * scale[:, None]
        # Points of next to no weight can leave terms alike, so the matrix gets a small ridge.
        return np.linalg.inv(gram * outer + 1e-12 * np.eye(gram.shape[1])) * outer

    def fitted(self, weighted: Array) -> Array:
        """The terms' fit to changes that are given times their squared weights, a row for each."""
        return np.asarray(np.vecmat(weighted @ self.terms.T, self._inverses) @ self.terms)

    def residuals(self, changes: Array, rows: Indices | int) -> Array:
        """What the terms leave of the changes, over the noise; each state against its row."""
        own = rows if len(self.weights) > 1 else 0
        count, points = self.terms.shape
        weights, inverse = self.weights[own][..., None, :], self._inverses[own]
        left = changes.reshape(len(changes), -1, points) * weights
        overlaps = (left * weights).reshape(-1, points) @ self.terms.T
        multiples = overlaps.reshape(len(changes), -1, count) @ inverse
        fit = (multiples.reshape(-1, count) @ self.terms).reshape(left.shape)
        # In place: for a batch of spectra, new arrays cost more than the arithmetic.
        fit *= weights
        left -= fit
        return left.reshape(changes.shape)


def orthonormal(terms: Array) -> Array:
    """A basis of the terms, free of repeats."""
    terms = terms / np.maximum(np.linalg.norm(terms, axis=1, keepdims=True), 1e-300)
    # Twice through the Gram matrix is as exact as an SVD, and far quicker on long spectra.
    for _ in range(2):
        sizes, directions = np.linalg.eigh(terms @ terms.T)
        strong = sizes > 1e-13 * sizes[-1]
        terms = (directions[:, strong] / np.sqrt(sizes[strong])).T @ terms
    return terms


def sparse_or(terms: Array, basis: Array) -> Any:
    """The terms as a sparse matrix if most of each is zero, as in a spline; else their basis."""
    if np.count_nonzero(terms) > terms.size / 5 or len(basis) < len(terms):
        return basis
    from scipy.sparse import csr_array

    return csr_array(terms)
