"""The default error estimator G2 of a `Network`. It is apart because it imports torch."""

import torch
from torch import Tensor, nn


class SideBySide(nn.ModuleList):
    """An error estimator whose members each see the observation and the state as one vector."""

    def forward(self, observations: Tensor, states: Tensor) -> Tensor:
        both = torch.cat([observations.expand(len(states), -1), states], dim=1)
        return torch.stack([member(both)[:, 0] for member in self])
