"""Long residuals as coordinates in the small space that they span, so that length costs little."""

from collections import deque
from collections.abc import Callable

import numpy as np

from svpen_core import Archive, Array, Indices

Residuals = Callable[[Array, Array], Array]
"""Of points and their outputs."""

CAPACITY = 4096
BLOCK = 2048
MAX_BYTES = 2**30  # for the basis, unless it must be larger to hold the latest changes
# A new direction is kept if it is at least this share of the change that brought it.
FAINTEST = 3e-7
# A call this near another probes its Jacobian, and is stored as the difference from it.
PROBING = 1e-4


class ReducedBasis:
    """The latest calls, relative to one reference call. Observations that weigh alike share it."""

    def __init__(self, archive: Archive, residuals: Residuals, point: Array, output: Array) -> None:
        size = len(point)
        self.count = self.rank = 0
        self.rotations = 0
        """How often the basis has been replaced. In between it only grows."""
        self._archive, self._residuals = archive, residuals
        self._taken = max(archive.added - 4 * size - 20, 0)
        self._pair = np.array([point, point]), np.array([output, 2 * output + np.abs(output).max()])
        self._reference, other = residuals(*self._pair)
        self._test_change = other - self._reference
        """It is the same for every observation that is weighed alike."""
        recent = size + 6
        # `_shrink` keeps two thirds of the basis, and the recent changes must fit in those.
        affordable = max(MAX_BYTES // other.nbytes, 3 * recent // 2 + 1)
        self._vectors = np.empty((min(max(size + 40, 2 * size), affordable), len(other)))
        self._points = np.full((CAPACITY, size), np.inf)
        self._coords = np.zeros((CAPACITY, len(self._vectors)))
        self._truncated = np.zeros(CAPACITY)
        self._recent: deque[Array] = deque(maxlen=recent)

    @property
    def vectors(self) -> Array:
        return self._vectors[: self.rank]

    def reference(self, residuals: Residuals) -> Array | None:
        """The reference's residual for another observation; None if that is weighed otherwise."""
        reference, other = residuals(*self._pair)
        if len(other) != len(self._test_change):
            return None
        gap = other - reference - self._test_change
        return reference if gap @ gap <= 1e-20 * (self._test_change @ self._test_change) else None

    def rows(self, numbers: Indices) -> tuple[Array, Array, Array]:
        """Points, coordinates, and the squares that those leave out (infinite if it failed)."""
        rows = numbers % CAPACITY
        return self._points[rows], self._coords[rows, : self.rank], self._truncated[rows]

    def catch_up(self) -> None:
        self.add(*self._archive.since(self._taken))
        self._taken = self._archive.added

    def add(self, points: Array, outputs: Array) -> None:
        for point, output in zip(points, outputs, strict=True):
            if self.rank == len(self._vectors):
                self._shrink()
            row, change = self.count % CAPACITY, self._residuals(point[None], output[None])[0]
            near = int(np.abs(self._points[: self.count + 1] - point).sum(axis=1).argmin())
            distance = np.abs(self._points[near] - point).max()
            probing = distance < PROBING and not self._truncated[near]
            other = self._archive.recall(self._points[near].tobytes()) if probing else None
            if other is not None:
                change -= self._residuals(self._points[[near]], other[None])[0]
                start = self._coords[near].copy()
            else:
                change -= self._reference
                start = np.zeros(len(self._vectors))
            ran = (square := change @ change) < np.inf
            self._coords[row] = start + self._project(change, square) if ran else 0
            self._points[row], self._truncated[row] = point, 0 if ran else np.inf
            self.count += 1

    def _project(self, change: Array, square: float) -> Array:
        """Its coordinates, once the basis has grown to hold it."""
        basis, coords = self.vectors, np.zeros(len(self._vectors))
        coords[: self.rank] = basis @ change
        if square - coords @ coords > FAINTEST**2 * square:
            stray = np.zeros(self.rank)
            # Gram-Schmidt, twice. In blocks that stay in the cache, the basis is read only once.
            for start in range(0, len(change), BLOCK):
                block, part = basis[:, start : start + BLOCK], change[start : start + BLOCK]
                part -= coords[: self.rank] @ block
                stray += block @ part
            if stray @ stray > 1e-22 * (change @ change):
                change -= stray @ basis
            # What is left may be mere rounding, which would not be orthogonal to the basis.
            if (length := np.linalg.norm(change)) > FAINTEST * square**0.5:
                coords[self.rank], self._vectors[self.rank] = length, change / length
                self.rank += 1
        self._recent.append(coords / max(square**0.5, 1e-300))
        return coords

    def _shrink(self) -> None:
        """Keep the latest changes exactly, and of the rest the principal directions."""
        kept, exact = 2 * self.rank // 3, len(self._recent)
        rotation = np.linalg.qr(np.array(self._recent).T, mode="complete")[0]
        latest = self._coords[np.arange(self.count - 8 * kept, self.count) % CAPACITY]
        rest = rotation[:, exact:]
        rest @= np.linalg.svd(latest @ rest, full_matrices=False)[2].T
        for start in range(0, self._vectors.shape[1], BLOCK):
            block = self._vectors[:, start : start + BLOCK]
            block[:kept] = rotation[:, :kept].T @ block
        self._coords = self._coords @ rotation
        cut = np.vecdot(self._coords[:, kept:], self._coords[:, kept:])
        faint = cut <= FAINTEST**2 * np.vecdot(self._coords, self._coords)
        self._truncated += np.where(faint, 0, cut)
        self._coords[:, kept:], rotation[:, kept:], self.rank = 0, 0, kept
        self._recent.extend(np.array(self._recent) @ rotation)
        self.rotations += 1


class ReducedResiduals:
    """A basis's calls as the residuals of one observation."""

    def __init__(self, basis: ReducedBasis, reference: Array, most: int) -> None:
        basis.catch_up()
        self.basis, self._reference = basis, reference
        self._first = max(basis.count - most, 0)
        self._rotations, self._coords = basis.rotations, np.empty(0)

    def rows(self) -> tuple[Array, Array, Array]:
        """Points, residuals with the same lengths and angles, and the squares left out of them."""
        basis, reference = self.basis, self._reference
        basis.catch_up()
        if self._rotations != basis.rotations:
            self._rotations, self._coords = basis.rotations, np.empty(0)
        added = basis.vectors[len(self._coords) :]
        coords = self._coords = np.append(self._coords, added @ reference)
        square = float(reference @ reference)
        if (rest := square - float(coords @ coords)) < 1e-7 * square:
            rest = float(np.sum((reference - coords @ basis.vectors) ** 2))
        points, of_calls, cut = basis.rows(np.arange(self._first, basis.count))
        return points, np.column_stack([of_calls + coords, np.full(len(cut), rest**0.5)]), cut
