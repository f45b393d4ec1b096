"""What a network is: settings that build torch modules. Only using one imports torch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from .._base.arrays import Array
from .._base.settings import Settings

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
        from .._components.neural.layers import SideBySide

        return SideBySide([self.module(inputs + unknowns, 1) for _ in range(members)])

    def apply(self, weights: Mapping[str, Array], inputs: Array) -> Array | None:
        """`module` with this `state_dict`, in NumPy. If written, guesses need not import torch."""
        return None
