"""CPINN's networks, its collocation buffer and its settings. Only using a network imports torch."""

from itertools import pairwise
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from svpen_core import Buffer, Network, Region, Settings, latin_hypercube, picks

from .._equations.terms import Array

if TYPE_CHECKING:
    from torch.nn import Module

Widths = list[Annotated[int, Field(ge=1, le=1024)]]


class NetU(Network):
    """A tanh network, smooth enough to be differentiated four times. It stands for u(x, t)."""

    hidden: Widths = [30, 30, 30]
    """The width of each hidden layer."""

    def module(self, inputs: int, outputs: int) -> "Module":
        from torch import nn

        layers: list[nn.Module] = []
        for before, after in pairwise([inputs, *self.hidden, outputs]):
            linear = nn.Linear(before, after)
            nn.init.xavier_normal_(linear.weight)
            layers += [linear, nn.Tanh()]
        return nn.Sequential(*layers[:-1])


class NetG(NetU):
    """A tanh network for one factor of the source. It sees x or t, never both."""

    hidden: Widths = [20, 20]
    """The width of each hidden layer."""


class NetURP(NetU):
    """A tanh network on x, t and earlier values of u, whose output is added to NetU's."""

    hidden: Widths = [20, 20]
    """The width of each hidden layer."""
    delays: int = Field(default=2, ge=1, le=16)
    """How many earlier values it is fed, one time step apart."""


class Collocation(Buffer):
    """Where an equation's residual is taken: at the samples, and at points between them."""

    share: float = Field(default=0.5, ge=0, le=1)
    """The largest share of the points that are samples. The paper uses 1."""

    def propose(self, count: int, region: Region) -> Array:
        known = region.rng.permutation(region.known)[: round(self.share * count)]
        if self.share == 1:
            return np.resize(known, (count, len(region.low)))
        between = latin_hypercube(count - len(known), len(region.low), region.rng)
        return np.vstack([known, region.low + between * (region.high - region.low)])


class Cpinn(Settings):
    """The settings of the method `cpinn`, and of the predictor `netu-rp`.

    Parameters
    ----------
    net_u, net_g, net_rp : Network, str or dict
        The networks for the field, for each factor of the source, and for the soft sensor. Any
        registered network will do: an instance, a name, or a table with `use` and its settings.
    buffer : Buffer, str or dict
        What places the collocation points, chosen in the same way.
    points : int
        How many collocation points there are.
    rounds : int
        How often the training alternates between NetG and NetU.
    iterations : int
        L-BFGS iterations in each half of a round.
    """

    net_u: Annotated[Network, picks("networks")] = Field(default_factory=NetU)
    net_g: Annotated[Network, picks("networks")] = Field(default_factory=NetG)
    net_rp: Annotated[Network, picks("networks")] = Field(default_factory=NetURP)
    buffer: Annotated[Buffer, picks("buffers")] = Field(default_factory=Collocation)
    points: int = Field(default=300, ge=20, le=100_000)
    rounds: int = Field(default=4, ge=1, le=1000)
    iterations: int = Field(default=80, ge=1, le=100_000)
