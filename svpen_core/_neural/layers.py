"""Torch pieces that the networks share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from .._exceptions import InputError


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Inside, torch draws on the CPU from this seed. Its global generator is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def torch_device(name: str) -> torch.device:
    """The device of this name, or an `InputError` if this machine cannot use it."""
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


class SideBySide(nn.Module):
    """An error estimator whose members each see the observation and the state as one vector."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, observations: Tensor, states: Tensor) -> Tensor:
        both = torch.cat([observations.expand(len(states), -1), states], dim=1)
        return torch.stack([member(both)[:, 0] for member in self.members])
