"""The two buffers of the paper, and the store of the states that buffers have proposed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from svpen_core import Array, Buffer, Indices, InputError, Region


class RandomWalk(Buffer):
    """States drawn evenly from the whole domain: eq. 14 of the SVPEN paper."""

    def propose(self, count: int, region: Region) -> Array:
        return region.rng.uniform(region.low, region.high, (count, len(region.low)))


class InSitu(Buffer):
    """The current estimate with Gaussian noise added: eq. 11 of the SVPEN paper."""

    noise: PositiveFloat = 0.5
    """Its standard deviation, as a share of the radius that the search is focused on."""
    memory: PositiveInt = 24
    """Batches draw on this many of the latest points."""

    def propose(self, count: int, region: Region) -> Array:
        centres = region.known[region.rng.integers(len(region.known), size=count)]
        return centres + self.noise * region.radius * region.rng.standard_normal(centres.shape)

    def pick(self, count: int, stored: int, rng: np.random.Generator) -> Indices:
        return stored - 1 - super().pick(count, min(stored, max(self.memory, count)), rng)


class ScoredPoint(NamedTuple):
    point: Array
    error: float
    """With the penalties for leaving the bounds and for violations. Infinite if the run failed."""


class Replay:
    """What each buffer has stored."""

    def __init__(self, buffers: Sequence[Buffer], share: int, rng: np.random.Generator) -> None:
        self._buffers, self._share, self._rng = buffers, share, rng
        self.stored: list[list[ScoredPoint]] = [[] for _ in buffers]

    def first_points(self, region: Region) -> Array:
        """Enough from the first buffer for a whole batch."""
        return _proposed(self._buffers[0], self._share * len(self._buffers), region)

    def next_points(self, region: Region) -> Array:
        """One from each buffer."""
        return np.vstack([_proposed(buffer, 1, region) for buffer in self._buffers])

    def batch(self, current: ScoredPoint) -> tuple[Array, Array]:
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
