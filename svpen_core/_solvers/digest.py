"""Long residuals as coordinates in the small space that they span, so that length costs little."""

from collections.abc import Callable

import numpy as np

from .._archive import Archive
from .._arrays import Array, Indices

Residuals = Callable[[Array, Array], Array]
"""Of points and their outputs. The difference between two must not depend on the observation."""

CAPACITY = 4096
# A new direction is kept if it is at least this share of the residual that brought it.
FAINTEST = 3e-7


class Digest:
    """The latest calls, relative to one reference call. It serves any observation that `suits`."""

    def __init__(self, archive: Archive, residuals: Residuals, point: Array, output: Array) -> None:
        size = len(point)
        self.added = max(archive.added - 4 * size - 20, 0)
        """The number of the next call to take from the archive."""
        self.first = self.added
        self.rank = 0
        self._archive, self._residuals = archive, residuals
        self._pair = np.array([point, point]), np.array([output, 2 * output + np.abs(output).max()])
        self._reference, other = residuals(*self._pair)
        self._witness = other - self._reference
        self._basis = np.empty((2 * size + 48, len(other)))
        self._points = np.zeros((CAPACITY, size))
        self._places = np.zeros((CAPACITY, len(self._basis)))
        self._lost = np.zeros(CAPACITY)
        self.version = 0
        """Changes whenever the basis does."""

    def reference(self, residuals: Residuals) -> Array | None:
        """The reference call's residual for another observation; None if it is weighed otherwise."""
        reference, other = residuals(*self._pair)
        gap = other - reference - self._witness
        return reference if gap @ gap <= 1e-20 * (self._witness @ self._witness) else None

    def split(self, residual: Array) -> Array:
        """Its coordinates, and then the length of the rest."""
        basis = self._basis[: self.rank]
        place, whole = basis @ residual, residual @ residual
        rest = whole - place @ place
        if rest < 1e-9 * whole:
            rest = np.sum((residual - place @ basis) ** 2)
        return np.append(place, rest**0.5)

    def rows(self, numbers: Indices) -> tuple[Array, Array, Array]:
        """Points, coordinates (NaN if failed) and the squares that those leave out."""
        rows = numbers % CAPACITY
        return self._points[rows], self._places[rows, : self.rank], self._lost[rows]

    def catch_up(self) -> None:
        self.added = max(self.added, self._archive.added - len(self._archive))
        for point, output in zip(*self._archive.since(self.added), strict=True):
            row = self.added % CAPACITY
            change = self._residuals(point[None], output[None])[0] - self._reference
            self._points[row], self._places[row], self._lost[row] = point, 0, 0
            if (whole := change @ change) < np.inf:
                self._place(row, change, whole)
            else:
                self._lost[row] = np.inf
            self.added += 1

    def _place(self, row: int, change: Array, whole: float) -> None:
        if self.rank == len(self._basis):
            self._shrink()
        basis = self._basis[: self.rank]
        place = self._places[row, : self.rank] = basis @ change
        if whole - place @ place <= FAINTEST**2 * whole:
            self._lost[row] = FAINTEST**2 * whole
            return
        change -= place @ basis
        change -= (basis @ change) @ basis
        self._places[row, self.rank] = length = np.linalg.norm(change)
        self._basis[self.rank] = change / length
        self.rank += 1
        self.version += 1

    def _shrink(self) -> None:
        """Keep the principal directions, and above all those of the latest calls."""
        kept = 2 * self.rank // 3
        latest = self._places[np.arange(self.added - 8 * kept, self.added) % CAPACITY]
        latest[-kept // 2 :] *= 1e4
        directions = np.linalg.svd(latest, full_matrices=False)[2]
        self._basis[:kept] = directions[:kept] @ self._basis
        self._places = self._places @ directions.T
        self._lost += np.vecdot(self._places[:, kept:], self._places[:, kept:])
        self._places[:, kept:], self.rank = 0, kept
        self.version += 1
