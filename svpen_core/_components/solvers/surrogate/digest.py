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
# A call this near another probes its slope, and is stored as the difference from it.
PROBING = 1e-4


class Digest:
    """The latest calls, relative to one reference call. Observations that weigh alike share it."""

    def __init__(self, archive: Archive, residuals: Residuals, point: Array, output: Array) -> None:
        size = len(point)
        self.count = self.rank = 0
        self.turns = 0
        """How often the basis has been replaced. In between it only grows."""
        self._archive, self._residuals = archive, residuals
        self._taken = max(archive.added - 4 * size - 20, 0)
        self._pair = np.array([point, point]), np.array([output, 2 * output + np.abs(output).max()])
        self._reference, other = residuals(*self._pair)
        self._witness = other - self._reference
        recent = size + 6
        # `_shrink` keeps two thirds of the basis, and the recent changes must fit in those.
        affordable = max(MAX_BYTES // other.nbytes, 3 * recent // 2 + 1)
        self._basis = np.empty((min(max(size + 40, 2 * size), affordable), len(other)))
        self._points = np.full((CAPACITY, size), np.inf)
        self._places = np.zeros((CAPACITY, len(self._basis)))
        self._lost = np.zeros(CAPACITY)
        self._recent: deque[Array] = deque(maxlen=recent)

    @property
    def basis(self) -> Array:
        return self._basis[: self.rank]

    def reference(self, residuals: Residuals) -> Array | None:
        """The reference's residual for another observation; None if that is weighed otherwise."""
        reference, other = residuals(*self._pair)
        if len(other) != len(self._witness):
            return None
        gap = other - reference - self._witness
        return reference if gap @ gap <= 1e-20 * (self._witness @ self._witness) else None

    def rows(self, numbers: Indices) -> tuple[Array, Array, Array]:
        """Points, coordinates, and the squares that those leave out (infinite if it failed)."""
        rows = numbers % CAPACITY
        return self._points[rows], self._places[rows, : self.rank], self._lost[rows]

    def catch_up(self) -> None:
        self.add(*self._archive.since(self._taken))
        self._taken = self._archive.added

    def add(self, points: Array, outputs: Array) -> None:
        for point, output in zip(points, outputs, strict=True):
            if self.rank == len(self._basis):
                self._shrink()
            row, change = self.count % CAPACITY, self._residuals(point[None], output[None])[0]
            near = int(np.abs(self._points[: self.count + 1] - point).sum(axis=1).argmin())
            probing = np.abs(self._points[near] - point).max() < PROBING and not self._lost[near]
            if (
                probing
                and (other := self._archive.recall(self._points[near].tobytes())) is not None
            ):
                change -= self._residuals(self._points[[near]], other[None])[0]
                start = self._places[near].copy()
            else:
                change -= self._reference
                start = np.zeros(len(self._basis))
            ran = (whole := change @ change) < np.inf
            self._places[row] = start + self._place(change, whole) if ran else 0
            self._points[row], self._lost[row] = point, 0 if ran else np.inf
            self.count += 1

    def _place(self, change: Array, whole: float) -> Array:
        """Its coordinates, once the basis has grown to hold it."""
        basis, place = self.basis, np.zeros(len(self._basis))
        place[: self.rank] = basis @ change
        if whole - place @ place > FAINTEST**2 * whole:
            stray = np.zeros(self.rank)
            # In blocks that stay in the cache, the basis is read once for both products.
            for start in range(0, len(change), BLOCK):
                block, part = basis[:, start : start + BLOCK], change[start : start + BLOCK]
                part -= place[: self.rank] @ block
                stray += block @ part
            if stray @ stray > 1e-22 * (change @ change):
                change -= stray @ basis
            if length := np.linalg.norm(change):
                place[self.rank], self._basis[self.rank] = length, change / length
                self.rank += 1
        self._recent.append(place / max(whole**0.5, 1e-300))
        return place

    def _shrink(self) -> None:
        """Keep the latest changes exactly, and of the rest the principal directions."""
        kept, exact = 2 * self.rank // 3, len(self._recent)
        turn = np.linalg.qr(np.array(self._recent).T, mode="complete")[0]
        latest = self._places[np.arange(self.count - 8 * kept, self.count) % CAPACITY]
        turn[:, exact:] @= np.linalg.svd(latest @ turn[:, exact:], full_matrices=False)[2].T
        for start in range(0, self._basis.shape[1], BLOCK):
            block = self._basis[:, start : start + BLOCK]
            block[:kept] = turn[:, :kept].T @ block
        self._places = self._places @ turn
        lost = np.vecdot(self._places[:, kept:], self._places[:, kept:])
        self._lost += lost * (lost > FAINTEST**2 * np.vecdot(self._places, self._places))
        self._places[:, kept:], turn[:, kept:], self.rank = 0, 0, kept
        self._recent.extend(np.array(self._recent) @ turn)
        self.turns += 1


class View:
    """A digest's calls as the residuals of one observation."""

    def __init__(self, digest: Digest, reference: Array, most: int) -> None:
        digest.catch_up()
        self.digest, self._reference = digest, reference
        self._first = max(digest.count - most, 0)
        self._turns, self._place = digest.turns, np.empty(0)

    def rows(self) -> tuple[Array, Array, Array]:
        """Points, residuals with the same lengths and angles, and the squares left out of them."""
        digest, reference = self.digest, self._reference
        digest.catch_up()
        if self._turns != digest.turns:
            self._turns, self._place = digest.turns, np.empty(0)
        place = self._place = np.append(self._place, digest.basis[len(self._place) :] @ reference)
        whole = float(reference @ reference)
        if (rest := whole - float(place @ place)) < 1e-7 * whole:
            rest = float(np.sum((reference - place @ digest.basis) ** 2))
        points, places, lost = digest.rows(np.arange(self._first, digest.count))
        return points, np.column_stack([places + place, np.full(len(lost), rest**0.5)]), lost
