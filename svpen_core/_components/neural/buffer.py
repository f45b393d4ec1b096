"""The two buffers of the paper."""

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from svpen_core import Array, Buffer, Indices, Region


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
