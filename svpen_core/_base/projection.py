"""A model's linear terms, such as a baseline, and their least-squares fit."""

from functools import cached_property
from typing import Any

import numpy as np

from .arrays import Array, Indices


class LinearFit:
    """Takes the best multiples of the terms out of residuals that were divided by their noise."""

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

    def remove(self, changes: Array, rows: Indices | int) -> Array:
        """On shape (states, points) or (states, any, points), each state against its row."""
        own = rows if len(self.weights) > 1 else 0
        count, points = self.terms.shape
        stacked = changes.reshape(len(changes), -1, points)
        weights, inverse = self.weights[own][..., None, :], self._inverses[own]
        overlaps = (stacked * weights).reshape(-1, points) @ self.terms.T
        multiples = overlaps.reshape(len(changes), -1, count) @ inverse
        fit = (multiples.reshape(-1, count) @ self.terms).reshape(stacked.shape)
        return changes - (fit * weights).reshape(changes.shape)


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
