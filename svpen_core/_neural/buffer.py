"""What a buffer is, and the two of the paper."""

from dataclasses import dataclass

import numpy as np

from .._arrays import Array, Indices
from .._component import Settings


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
    progress: float = 0.0
    """From 0 at the start of a cycle of the learning rate to 1 at its end."""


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
