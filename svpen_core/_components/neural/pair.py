"""G1 and G2 at work on one observation: everything in Algorithm 1 that needs torch."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from svpen_core import Array, Mask, Network, Search

from .adam import Adam, learning
from .estimator import TrainedEstimator
from .layers import as_tensor, seeded, torch_device
from .local_scaling import LocalScaling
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


def make_pair(settings: "Svpen", search: Search) -> tuple["EstimatorPair", LocalScaling | None]:
    """Fresh copies of both networks and, if G2 is pretrained, the scaling that it learnt in."""
    device, unknowns = torch_device(search.problem.device), search.space.size
    observations = search.objective.observations
    trained = search.estimator if search.objective.n_observed else None
    estimator = trained if isinstance(trained, TrainedEstimator) else None
    network = settings.network or (estimator.network if estimator else Small())
    inputs, scaling = _self_scaled(search, network), None
    with seeded(int(search.rng.integers(2**62))):
        if estimator is None:
            state, pretrained = (network.module(len(inputs), unknowns), inputs), None
        else:
            own_inputs = estimator.inputs(observations.values, observations.slices)[0]
            state = estimator.module(), own_inputs
            pretrained = estimator.pretrained(network, settings.members, settings.ceiling)
        if pretrained:
            error, scaling = (pretrained[0], own_inputs), pretrained[1]
        else:
            error = network.error_module(len(inputs), unknowns, settings.members), inputs
    rate = settings.learning_rate or network.learning_rate
    return EstimatorPair(settings, state, error, rate, device), scaling


def _self_scaled(search: Search, network: Network) -> Array:
    """The observation from 0 to 1. Named values become ones (eq. 33), and no data two ones."""
    observations = search.objective.observations
    values = observations.values
    if observations.slices or not values.size or not np.ptp(values):
        values = np.ones((1, values.size or 2))
    else:
        values = (values - values.min()) / np.ptp(values)
    return resample(values, values.size if network.any_length else min(values.size, MAX_INPUTS))[0]


class EstimatorPair:
    """States come and go as offsets from the centre of the local scaling, in radii."""

    def __init__(
        self,
        settings: "Svpen",
        state: tuple[nn.Module, Array],
        error: tuple[nn.Module, Array],
        rate: float,
        device: torch.device,
    ) -> None:
        """`state` and `error` are each a module with the observation as that module takes it."""
        self._settings, self._rate = settings, rate
        self._tensor = partial(as_tensor, device=device)
        # In evaluation mode, dropout draws no random numbers and a batch of one is allowed.
        self._g1, self._g2 = (m.to(device, torch.float32).eval() for m, _ in (state, error))
        self._y1, self._y2 = (self._tensor(y[None]) for _, y in (state, error))
        self._adam1, self._adam2 = Adam(self._g1, MOMENTUM), Adam(self._g2, MOMENTUM)
        self._first = self._adam1.weights.clone(), self._adam2.weights.clone()
        self._size = len(self._adam1.weights) + len(self._adam2.weights)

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

        `low` and `high` mark the coordinates that stand at a bound, and cannot move past it.
        """
        step = rate * self._settings.step
        with learning(self._size):
            state = self._tensor(offset[None]).requires_grad_()
            loss = self._estimates(state).max()
            by_state = torch.autograd.grad(loss, state)[0][0].cpu().numpy()
            by_state = np.where(np.where(by_state > 0, low, high), 0, by_state)
            gradient = self._adam1.gradient(self._output, self._tensor(by_state))
            self._adam1.step(gradient, step / self._gain)
            before, self._output = self._output.detach(), self._g1(self._y1)[0]
        change = np.nan_to_num((self._output.detach() - before).cpu().numpy().astype(float))
        return np.clip(change, -2 * step, 2 * step), loss.item()
