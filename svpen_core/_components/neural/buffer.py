"""What a buffer is, and the two of the paper."""

from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from ..._base.arrays import Array, Indices
from ..._base.settings import Settings


@dataclass(frozen=True)
class Region:
    """Where a buffer may put points."""

    low: Array
    high: Array
    """With `low`, the corners of a finite box: each of shape (coordinates,)."""
    known: Array
    """Points that matter now, (points, coordinates). For `svpen`, the current estimate alone."""
    rng: np.random.Generator
    """The only source of chance that a buffer may use."""
    radius: Array | float = 1.0
    """How far around `known` the work is now concentrated, along each coordinate."""


class Buffer(Settings):
    """Chooses the points on which a network is trained. Only `propose` has to be written.

    It holds no points itself: its user evaluates and stores them.
    """

    def propose(self, count: int, region: Region) -> Array:
        """`count` new points: shape (count, coordinates)."""
        raise NotImplementedError

    def pick(self, count: int, stored: int, rng: np.random.Generator) -> Indices:
        """Which `count` of the `stored` points, oldest first, join a batch. By default, any."""
        return rng.choice(stored, count, replace=False)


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
