"""The calls that an evaluator remembers. Outputs are kept, so they serve any observation."""

import numpy as np

from .arrays import Array, Mask, read_only

MAX_CALLS = 4096
MAX_BYTES = 256 * 2**20


class Archive:
    """The latest calls, within a fixed size, so that a long stream does not slow down.

    Parameters
    ----------
    unknowns
        How many coordinates a point has.
    """

    def __init__(self, unknowns: int) -> None:
        self.added = 0
        """How many calls have ever been added; the oldest are overwritten first."""
        self._points = np.empty((0, unknowns))
        self._outputs = np.empty((0, 0))
        self._keys: list[bytes] = []
        self._rows: dict[bytes, int] = {}

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def points(self) -> Array:
        """Scaled points, shape (calls, unknowns)."""
        return read_only(self._points[: len(self)])

    @property
    def outputs(self) -> Array:
        """Shape (calls, outputs). The row of a failed call is all NaN."""
        return read_only(self._outputs[: len(self)])

    def recall(self, key: bytes) -> Array | None:
        """The output at the point whose `tobytes()` is `key`, if it is remembered."""
        row = self._rows.get(key)
        return None if row is None else read_only(self._outputs[row])

    def replace(self, key: bytes, output: Array) -> None:
        """Take a newer output of a call, if that call is still remembered."""
        if key in self._rows:
            self._outputs[self._rows[key]] = output

    def since(self, added: int) -> tuple[Array, Array]:
        """The points and outputs that are left of those after the first `added`, oldest first."""
        rows = np.arange(max(added, self.added - len(self)), self.added) % max(len(self), 1)
        return self._points[rows], self._outputs[rows]

    def flat_axes(self, points: Array, outputs: Array, latest: int) -> Mask:
        """For each run: the axes along which one of the `latest` calls has changed nothing."""
        flat, (called, found) = np.zeros(points.shape, bool), self.since(self.added - latest)
        sums, own = found.sum(axis=1), outputs.sum(axis=1)
        for call in np.flatnonzero(np.isin(sums, own)).tolist():
            for run in np.flatnonzero(own == sums[call]).tolist():
                moved = called[call] != points[run]
                if moved.sum() == 1 and np.array_equal(found[call], outputs[run]):
                    flat[run] |= moved
        return flat

    def add(self, points: Array, outputs: Array) -> None:
        width = outputs.shape[1]
        capacity = min(MAX_CALLS, max(MAX_BYTES // (8 * width), 16))
        if width != self._outputs.shape[1]:
            # Calls before the first success had no output to tell the width by.
            self._outputs = np.full((len(self._points), width), np.nan)
        if len(self._points) < min(len(self) + len(points), capacity):
            # Rows take no memory until they are written, so long ones need never be copied.
            size = min(max(2 * (len(self) + len(points)), 64, width // 8), capacity)
            self._points, self._outputs = _grown(self.points, size), _grown(self.outputs, size)
        for point, output in zip(points[-capacity:], outputs[-capacity:], strict=True):
            key, row = point.tobytes(), self.added % capacity
            if key in self._rows:
                continue
            if row < len(self._keys):
                del self._rows[self._keys[row]]
            self._keys[row : row + 1] = [key]
            self._rows[key], self._points[row], self._outputs[row] = row, point, output
            self.added += 1


def _grown(rows: Array, size: int) -> Array:
    grown = np.empty((size, rows.shape[1]))
    grown[: len(rows)] = rows
    return grown
