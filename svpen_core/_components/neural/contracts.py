"""The contracts of a network and of a buffer of training points. Neither imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from svpen_core import Array, Indices, Settings

if TYPE_CHECKING:
    from torch.nn import Module


class Network(Settings):
    """An architecture. Its fields are its settings; only `module` has to be written."""

    any_length: ClassVar[bool] = False
    """Its modules take inputs of any length. Otherwise observations are resampled to fit."""
    learning_rate: ClassVar[float] = 1e-2
    """The highest rate at which Adam trains it well."""

    def module(self, inputs: int, outputs: int) -> "Module":
        """A fresh module from shape (batch, inputs) to (batch, outputs).

        As the state estimator G1, it maps a scaled observation to a scaled state.
        """
        raise NotImplementedError

    def error_module(self, inputs: int, unknowns: int, members: int) -> "Module":
        """A fresh error estimator G2: `members` networks, before their bounded output.

        It is called with observations, (1 or batch, inputs), and states, (batch, unknowns), and
        returns (members, batch). By default each member is a `module` on both, side by side.
        """
        from .layers import SideBySide

        return SideBySide([self.module(inputs + unknowns, 1) for _ in range(members)])

    def apply(self, weights: Mapping[str, Array], inputs: Array) -> Array | None:
        """`module` with this `state_dict`, in NumPy. If written, guesses need not import torch."""
        return None


@dataclass(frozen=True)
class Region:
    """Where a buffer may put points."""

    low: Array
    """The lower corner of the box."""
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
