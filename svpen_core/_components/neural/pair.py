"""G1 and G2 at work on one observation: everything in Algorithm 1 that needs torch."""

from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor, nn

from svpen_core import Array, Mask, Network, Search

from .adam import Adam, learning
from .estimator import Estimator
from .focus import Focus
from .layers import as_tensor, seeded, torch_device
from .networks import Small
from .scaling import resample

if TYPE_CHECKING:
    from .solver import Svpen

# Below Adam's usual 0.9, since what both networks chase moves at every iteration.
MOMENTUM = 0.7
# A restart takes the weights this far back to their first values. Left to grow, they saturate G2's
# tanh, and it stops learning.
FORGET = 0.3
# An untrained network of fixed size is shown no more of the observation than this.
MAX_INPUTS = 256


def make_pair(settings: "Svpen", search: Search) -> tuple["Pair", Focus | None]:
    """Fresh copies of both networks and, if G2 is pretrained, the focus that it learnt in."""
    device, unknowns = torch_device(search.problem.device), search.space.size
    observations = search.objective.observations
    usable = isinstance(search.estimator, Estimator) and search.objective.n_observed
    estimator = cast(Estimator, search.estimator) if usable else None
    network = settings.network or (estimator.network if estimator else Small())
    inputs, focus = _self_scaled(search, network), None
    with seeded(int(search.rng.integers(2**62))):
        if estimator is None:
            state = network.module(len(inputs), unknowns), inputs
        else:
            state = (
                estimator.module(),
                estimator.inputs(observations.values, observations.slices)[0],
            )
        if estimator and (
            pretrained := estimator.pretrained(network, settings.members, settings.ceiling)
        ):
            error, focus = (pretrained[0], state[1]), pretrained[1]
        else:
            error = network.error_module(len(inputs), unknowns, settings.members), inputs
    rate = settings.learning_rate or network.learning_rate
    return Pair(settings, state, error, rate, device), focus


def _self_scaled(search: Search, network: Network) -> Array:
    """The observation from 0 to 1. Named values are each 1 (eq. 33), and none are any two."""
    observations = search.objective.observations
    values = observations.values
    if observations.slices or not values.size or not np.ptp(values):
        values = np.ones((1, values.size or 2))
    else:
        values = (values - values.min()) / np.ptp(values)
    return resample(values, values.size if network.any_length else min(values.size, MAX_INPUTS))[0]


class Pair:
    """States come and go as offsets from the focus, in radii."""

    def __init__(
        self,
        settings: "Svpen",
        state: tuple[nn.Module, Array],
        error: tuple[nn.Module, Array],
        rate: float,
        device: torch.device,
    ) -> None:
        """`state` and `error` are each a module with the observation as that module takes it."""
        self._settings, self._rate, self._device = settings, rate, device
        # In evaluation mode, dropout draws no random numbers and a batch of one is allowed.
        self._g1, self._g2 = (m.to(device, torch.float32).eval() for m, _ in (state, error))
        self._y1, self._y2 = (self._tensor(y[None]) for _, y in (state, error))
        self._adam1, self._adam2 = Adam(self._g1, MOMENTUM), Adam(self._g2, MOMENTUM)
        self._first = self._adam1.weights.clone(), self._adam2.weights.clone()
        self._size = len(self._adam1.weights) + len(self._adam2.weights)

    def _tensor(self, values: Array) -> Tensor:
        return as_tensor(values, self._device)

    def _estimates(self, offsets: Tensor) -> Tensor:
        """Each member's estimated error, (members, batch)."""
        return self._settings.ceiling * self._g2(self._y2, offsets.asinh()).tanh()

    def restart(self) -> None:
        """Begin a cycle, and measure how far a step of G1's weights now moves the state."""
        for adam, first in zip((self._adam1, self._adam2), self._first, strict=True):
            adam.weights.lerp_(first, FORGET)
        self._adam1.reset()
        with learning(self._size):
            output = self._g1(self._y1)[0]
            gradient = self._adam1.gradient(output, torch.ones_like(output))
            self._gain = max(gradient.abs().sum().item() / len(output), 1e-6)
            self._output = self._g1(self._y1)[0]

    def fit_errors(self, offsets: Array, labels: Array, rate: float) -> float:
        """Update G2 (lines 12 to 19) at this share of its rate, and return its last loss."""
        settings, states, wanted = self._settings, self._tensor(offsets), self._tensor(labels)
        with learning(self._size):
            for _ in range(settings.delay):
                estimates = self._estimates(states)
                loss = nn.functional.mse_loss(estimates, wanted.expand_as(estimates))
                if (value := loss.item()) < settings.gate:
                    break
                self._adam2.step(self._adam2.gradient(loss), rate * self._rate)
        return value

    def move(self, offset: Array, rate: float, low: Mask, high: Mask) -> tuple[Array, float]:
        """Update G1 (lines 20 and 21). Returns the change of its output, and its loss.

        `low` and `high` mark the coordinates that stand at a wall, and cannot follow the slope.
        """
        step = rate * self._settings.step
        with learning(self._size):
            state = self._tensor(offset[None]).requires_grad_()
            loss = self._estimates(state).max()
            slope = torch.autograd.grad(loss, state)[0][0].cpu().numpy()
            slope = np.where(np.where(slope > 0, low, high), 0, slope)
            gradient = self._adam1.gradient(self._output, self._tensor(slope))
            self._adam1.step(gradient, step / self._gain)
            before, self._output = self._output.detach(), self._g1(self._y1)[0]
        change = np.nan_to_num((self._output.detach() - before).cpu().numpy().astype(float))
        return np.clip(change, -2 * step, 2 * step), loss.item()
