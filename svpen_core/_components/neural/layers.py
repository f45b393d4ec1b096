"""Torch pieces that the networks share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from svpen_core import Array, InputError

# Input numbers in one pass without gradients. A convolution makes hundreds out of each.
NUMBERS_AT_ONCE = 50_000


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Inside, torch draws on the CPU from this seed. Its global generator is left as it was.

    Parameters
    ----------
    seed
        Any whole number from 0.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def torch_device(name: str) -> torch.device:
    """The device of this name, or an `InputError` if this machine cannot use it.

    Parameters
    ----------
    name
        Such as "cpu", "cuda" or "cuda:1", in any letter case.
    """
    try:
        device = torch.device(name.strip().lower())
    except RuntimeError:
        raise InputError(f"Unknown device '{name}'. Write cpu, cuda or cuda:N.") from None
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError(
            f"The device '{name}' is not available: torch finds no CUDA GPU. Use --device cpu, "
            "or install a CUDA build of torch on a machine that has one."
        )
    try:
        torch.zeros(1, device=device).item()
    except Exception as error:  # each backend has its own way to say that it is absent
        reason = str(error).partition("\n")[0][:120]
        raise InputError(f"The device '{name}' cannot be used: {reason}") from None
    return device


def as_tensor(values: Array, device: torch.device) -> Tensor:
    return torch.from_numpy(values.astype(np.float32)).to(device)


def predict(module: nn.Module, inputs: Array, device: str) -> Array:
    place = torch_device(device)
    module.to(place, torch.float32).eval()
    with torch.no_grad():
        parts = as_tensor(inputs, place).split(max(NUMBERS_AT_ONCE // inputs.shape[1], 1))
        return torch.cat([module(part) for part in parts]).cpu().numpy().astype(float)


def perceptron(sizes: Sequence[int], activation: type[nn.Module]) -> nn.Sequential:
    """Dense layers of these sizes, with nothing after the last."""
    layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


class Dense(nn.Module):
    """One dense layer of every member of an ensemble, in one product."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        limit = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-limit, limit))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-limit, limit))

    def forward(self, values: Tensor) -> Tensor:
        """From (batch, inputs) or (members, batch, inputs) to (members, batch, outputs)."""
        if values.ndim == 2:
            values = values.expand(len(self.weight), -1, -1)
        return torch.baddbmm(self.bias, values, self.weight)


class SmallErrors(nn.Module):
    """An error estimator in which the observation shifts the first layer of the state's."""

    def __init__(self, inputs: int, unknowns: int, members: int, width: int, depth: int) -> None:
        super().__init__()
        self.observation = Dense(members, inputs, width)
        self.state = Dense(members, unknowns, width)
        self.layers = nn.ModuleList(
            Dense(members, *pair) for pair in pairwise([*[width] * depth, 1])
        )
        self.inputs = inputs

    def forward(self, observations: Tensor, states: Tensor) -> Tensor:
        # Adam moves all weights equally far, so a long observation would outweigh the state.
        values = self.state(states) + self.observation(observations / self.inputs**0.5)
        for layer in self.layers:
            values = layer(nn.functional.silu(values))
        return values.squeeze(2)


class MlpErrors(nn.Module):
    """The error estimator of the paper's figure 20: two dense branches, joined, and one layer."""

    def __init__(self, inputs: int, unknowns: int, members: int, width: int) -> None:
        super().__init__()
        self.observation = Dense(members, inputs, width)
        self.state = Dense(members, unknowns, width)
        self.hidden = Dense(members, 2 * width, width)
        self.output = Dense(members, width, 1)

    def forward(self, observations: Tensor, states: Tensor) -> Tensor:
        encoded = self.observation(observations).expand(-1, len(states), -1)
        both = torch.cat([encoded, self.state(states)], dim=2).relu()
        return self.output(self.hidden(both).relu()).squeeze(2)


def convolutions(channels: Sequence[int]) -> list[nn.Module]:
    """Rectified 1-D convolutions that keep the length."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(channels):
        layer = nn.Conv1d(inputs, outputs, kernel_size=3, padding=1)
        # Without batch normalisation, torch's own scale lets the signal die out in ten layers.
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        layers += [layer, nn.ReLU()]
    return layers


def vgg_features(width: int) -> nn.Sequential:
    """VGG-13's ten convolutions in one dimension, from (batch, any) to (batch, 8 * width)."""
    layers: list[nn.Module] = [nn.Unflatten(1, (1, -1))]
    for before, after in pairwise([1, width, 2 * width, 4 * width, 8 * width, 8 * width]):
        layers += [*convolutions([before, after, after]), nn.MaxPool1d(2, ceil_mode=True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten())


class BranchMerge(nn.Module):
    """One member of the error estimator of the paper's figure 10."""

    def __init__(self, unknowns: int, width: int) -> None:
        super().__init__()
        size = 8 * width
        self.observation = vgg_features(width)
        # A convolution over a single position is a dense layer, and quicker as one.
        self.state = nn.Sequential(perceptron([unknowns, size // 2, size], nn.ReLU), nn.ReLU())
        self.merged = perceptron([2 * size, size, size // 2, 1], nn.ReLU)

    def forward(self, observations: Tensor, states: Tensor) -> Tensor:
        encoded = self.observation(observations).expand(len(states), -1)
        return self.merged(torch.cat([encoded, self.state(states)], dim=1))[:, 0]


class Ensemble(nn.ModuleList):
    """Members that each map observations and states to (batch,)."""

    def forward(self, observations: Tensor, states: Tensor) -> Tensor:
        return torch.stack([member(observations, states) for member in self])


class SideBySide(nn.ModuleList):
    """An error estimator whose members each see the observation and the state as one vector."""

    def forward(self, observations: Tensor, states: Tensor) -> Tensor:
        both = torch.cat([observations.expand(len(states), -1), states], dim=1)
        return torch.stack([member(both)[:, 0] for member in self])
