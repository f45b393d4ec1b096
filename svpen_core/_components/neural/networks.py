"""The core's own networks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field
from scipy.special import expit

from svpen_core import Array, Network

if TYPE_CHECKING:
    from torch.nn import Module


class Small(Network):
    """Dense layers with SiLU, quick on a CPU. Its guesses need no import of torch."""

    width: int = Field(default=64, ge=1, le=4096)
    """Neurons in each hidden layer."""
    depth: int = Field(default=2, ge=1, le=32)
    """Hidden layers."""

    def module(self, inputs: int, outputs: int) -> "Module":
        from .layers import nn, perceptron

        return perceptron([inputs, *[self.width] * self.depth, outputs], nn.SiLU)

    def error_module(self, inputs: int, unknowns: int, members: int) -> "Module":
        from .layers import SmallErrors

        return SmallErrors(inputs, unknowns, members, self.width, self.depth)

    def apply(self, weights: Mapping[str, Array], inputs: Array) -> Array:
        values = inputs
        for layer in range(self.depth + 1):
            values = values * expit(values) if layer else values
            values = values @ weights[f"{2 * layer}.weight"].T + weights[f"{2 * layer}.bias"]
        return values


class Mlp(Network):
    """The pair of perceptrons in section 3.2.1 of the SVPEN paper.

    The state estimator has hidden layers of `2 * width` and `width` neurons. The error estimator
    encodes observation and state in `width` neurons each, and joins them in `width` more.
    """

    width: int = Field(default=22, ge=1, le=4096)
    """The paper has 22, for its eleven unknowns."""

    def module(self, inputs: int, outputs: int) -> "Module":
        from .layers import nn, perceptron

        return perceptron([inputs, 2 * self.width, self.width, outputs], nn.ReLU)

    def error_module(self, inputs: int, unknowns: int, members: int) -> "Module":
        from .layers import MlpErrors

        return MlpErrors(inputs, unknowns, members, self.width)


class Vgg13(Network):
    """The pair in section 3.1.1 of the SVPEN paper, for spectra of any length. Slow on a CPU.

    The state estimator is VGG-13 in one dimension, without batch normalisation, and with adaptive
    average pooling. The error estimator merges the same convolutions with a branch for the state.
    """

    width: int = Field(default=64, ge=1, le=256)
    """Channels of the first convolution. The last has eight times as many."""

    any_length: ClassVar[bool] = True
    learning_rate: ClassVar[float] = 3e-4

    def module(self, inputs: int, outputs: int) -> "Module":
        from .layers import nn, perceptron, vgg_features

        size = 8 * self.width
        head = perceptron([size, size, size // 2, outputs], nn.ReLU)
        return nn.Sequential(vgg_features(self.width), head)

    def error_module(self, inputs: int, unknowns: int, members: int) -> "Module":
        from .layers import BranchMerge, Ensemble

        return Ensemble(BranchMerge(unknowns, self.width) for _ in range(members))
