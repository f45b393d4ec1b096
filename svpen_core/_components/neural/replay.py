"""The states that Algorithm 1 has tried, with their errors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from svpen_core import Array, Buffer, InputError, Region


class Sample(NamedTuple):
    point: Array
    error: float
    """With the penalties for leaving the bounds and for violations. Infinite if the run failed."""


class Replay:
    """What each buffer has stored."""

    def __init__(self, buffers: Sequence[Buffer], share: int, rng: np.random.Generator) -> None:
        self._buffers, self._share, self._rng = buffers, share, rng
        self.stored: list[list[Sample]] = [[] for _ in buffers]

    def first_points(self, region: Region) -> Array:
        """Enough from the first buffer for a whole batch."""
        return _proposed(self._buffers[0], self._share * len(self._buffers), region)

    def next_points(self, region: Region) -> Array:
        """One from each buffer."""
        return np.vstack([_proposed(buffer, 1, region) for buffer in self._buffers])

    def store(self, buffer: int, samples: Sequence[Sample]) -> None:
        self.stored[buffer] += samples

    def batch(self, current: Sample) -> tuple[Array, Array]:
        """Points and errors for G2 to learn: eq. 17, with its ramp."""
        counts = [min(len(stored), self._share) for stored in self.stored]
        counts[0] += self._share * len(counts) - sum(counts)
        samples = [
            stored[index]
            for buffer, stored, count in zip(self._buffers, self.stored, counts, strict=True)
            if count
            for index in buffer.pick(count, len(stored), self._rng)
        ]
        samples.append(current)
        return np.array([s.point for s in samples]), np.array([s.error for s in samples])


def _proposed(buffer: Buffer, count: int, region: Region) -> Array:
    points, shape = np.asarray(buffer.propose(count, region), float), (count, len(region.low))
    if points.shape != shape or not np.isfinite(points).all():
        raise InputError(
            f"The buffer {type(buffer).__name__} must propose finite points of shape {shape}."
        )
    return points
