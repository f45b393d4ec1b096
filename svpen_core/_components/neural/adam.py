"""Adam on one flat vector of weights.

`torch.optim.Adam` imports torch's compiler on first use. That took 1.4 s of CPU time (torch 2.13),
where a whole `svpen solve --example decay --solver svpen` takes 5 s. Its steps on the default
network were also slower: by 20 % when fused, and by 70 % as it comes.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

# With fewer weights than this, threads spend longer waiting for each other than working.
WORTH_THREADS = 500_000
# In place of Adam's epsilon. It also keeps the squares from becoming denormal numbers, which are
# slow.
LEAST_SQUARE = 1e-20
BETA2 = 0.99


class Adam:
    def __init__(self, module: nn.Module, beta1: float = 0.9) -> None:
        self.parameters = [p for p in module.parameters() if p.requires_grad]
        self.weights = torch.cat([p.detach().reshape(-1) for p in self.parameters])
        pieces = self.weights.split([p.numel() for p in self.parameters])
        for parameter, piece in zip(self.parameters, pieces, strict=True):
            parameter.data = piece.view(parameter.shape)
        self._beta1 = beta1
        self._gradient, self._mean, self._square = self.weights.new_zeros(3, len(self.weights))
        self._steps = 0

    def reset(self) -> None:
        self._mean.zero_()
        self._square.zero_()
        self._steps = 0

    def gradient(self, output: Tensor, along: Tensor | None = None) -> Tensor:
        """Of a loss, or of `output` times `along`. The next call overwrites it."""
        parts = torch.autograd.grad(output, self.parameters, along, materialize_grads=True)
        return torch.cat([part.reshape(-1) for part in parts], out=self._gradient)

    def step(self, gradient: Tensor, rate: float) -> None:
        self._steps += 1
        self._mean.lerp_(gradient, 1 - self._beta1)
        self._square.lerp_(gradient.square_(), 1 - BETA2)
        rate *= math.sqrt(1 - BETA2**self._steps) / (1 - self._beta1**self._steps)
        size = torch.sqrt(self._square.clamp_(min=LEAST_SQUARE), out=gradient)
        self.weights.addcdiv_(self._mean, size, value=-rate)


@contextmanager
def learning(weights: int) -> Iterator[None]:
    """Gradients on, whatever the caller chose, and one thread for a small network."""
    threads = torch.get_num_threads()
    needless = threads > 1 and weights < WORTH_THREADS
    if needless:
        torch.set_num_threads(1)
    try:
        with torch.enable_grad():
            yield
    finally:
        if needless:
            torch.set_num_threads(threads)


def cosine(progress: float) -> float:
    """The share of the full learning rate, from 1 at progress 0 down to 0 at progress 1."""
    return (1 + math.cos(math.pi * progress)) / 2
