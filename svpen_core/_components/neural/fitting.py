"""The supervised training of G1, and of G2: everything in `svpen train` that needs torch."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from svpen_core import Array, InputError

from .adam import Adam, cosine, learning
from .layers import as_tensor, torch_device

# Input numbers in one pass without gradients. A convolution makes hundreds out of each.
NUMBERS_AT_ONCE = 50_000
WARM_UP = 0.02

Batch = tuple[Sequence[Array], Array]
"""The arguments of a module, and what it should return for them."""


def predict(module: nn.Module, inputs: Array, device: str) -> Array:
    place = torch_device(device)
    module.to(place, torch.float32).eval()
    with torch.no_grad():
        parts = as_tensor(inputs, place).split(max(NUMBERS_AT_ONCE // inputs.shape[1], 1))
        return torch.cat([module(part) for part in parts]).cpu().numpy().astype(float)


def fit(
    module: nn.Module,
    epoch: Callable[[int], Iterator[Batch]],
    validation: Sequence[Batch],
    *,
    epochs: int,
    steps: int,
    rate: float,
    device: str,
    report: Callable[[int, float], None],
    output: Callable[[Tensor], Tensor] = lambda values: values,
) -> dict[str, Array]:
    """Train on `steps` batches in all, and return the weights of the epoch that validates best."""
    place = torch_device(device)
    adam = Adam(module.to(place, torch.float32))

    def loss(batch: Batch) -> Tensor:
        found = output(module(*(as_tensor(argument, place) for argument in batch[0])))
        return nn.functional.mse_loss(found, as_tensor(batch[1], place).expand_as(found))

    best, lowest, step = None, np.inf, 0
    with learning(len(adam.weights)):
        for index in range(epochs):
            module.train()
            for batch in epoch(index):
                step += 1
                share = min(step / (WARM_UP * steps), 1) * cosine(step / (steps + 1))
                adam.step(adam.gradient(loss(batch)), rate * share)
            module.eval()
            with torch.no_grad():
                score = float(np.mean([loss(batch).item() for batch in validation]))
            if score < lowest:
                best, lowest = {k: v.clone() for k, v in module.state_dict().items()}, score
            report(index + 1, lowest**0.5)
    if best is None:
        raise InputError("The training diverged. Lower [training] learning_rate.")
    module.load_state_dict(best)
    return {name: weights.cpu().numpy() for name, weights in best.items()}
