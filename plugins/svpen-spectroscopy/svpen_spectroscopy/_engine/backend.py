"""The few array operations that NumPy and torch spell differently.

The sum is written once for both. The device "cpu" uses NumPy, which starts a second sooner and
spends less on each small operation; any other device ("cuda", "mps", "cpu:0") uses torch.
"""

from typing import Any

import numpy as np

Tensor = Any
"""An array of either library."""


class NumpyBackend:
    capacity = 2**17
    """Elements in one operation: few enough to stay in the processor's cache."""

    def __init__(self, precision: str = "float64") -> None:
        # Single precision's rounding moves a fit by a tenth of its error bar at ordinary noise.
        self.precision = precision

    @property
    def xp(self) -> Any:
        return np

    def put(self, array: np.ndarray) -> Tensor:
        return np.ascontiguousarray(array, self.precision if array.dtype.kind == "f" else None)

    def get(self, tensor: Tensor) -> np.ndarray:
        return tensor

    def zeros(self, *shape: int) -> Tensor:
        return np.zeros(shape, self.precision)

    def take(self, tensor: Tensor, indices: Tensor) -> Tensor:
        return tensor.take(indices, -1)

    def runs(self, starts: np.ndarray, length: int) -> Any:
        """What `sum_runs` needs to know of runs that begin at `starts`."""
        return starts

    def sum_runs(self, tensor: Tensor, runs: Any) -> Tensor:
        """The sum of each run along the last axis."""
        return np.add.reduceat(tensor, runs, -1)


class TorchBackend(NumpyBackend):
    def __init__(self, device: str) -> None:
        from svpen_core import torch_device  # it imports torch

        super().__init__(
            "float32" if device.startswith("mps") else "float64"
        )  # Apple has no doubles
        self.device = device
        if torch_device(device).type != "cpu":
            self.capacity = 2**26

    @property
    def xp(self) -> Any:
        import torch

        return torch

    def put(self, array: np.ndarray) -> Tensor:
        return self.xp.tensor(super().put(array), device=self.device)

    def get(self, tensor: Tensor) -> np.ndarray:
        return tensor.cpu().numpy()

    def zeros(self, *shape: int) -> Tensor:
        return self.xp.zeros(shape, dtype=getattr(self.xp, self.precision), device=self.device)

    def take(self, tensor: Tensor, indices: Tensor) -> Tensor:
        return tensor.index_select(-1, indices)

    def runs(self, starts: np.ndarray, length: int) -> Any:
        lengths = np.diff(starts, append=length)
        return len(starts), self.put(np.repeat(np.arange(len(starts)), lengths))

    def sum_runs(self, tensor: Tensor, runs: Any) -> Tensor:
        count, labels = runs
        return self.zeros(*tensor.shape[:-1], count).index_add_(-1, labels, tensor)


def backend_for(device: str) -> NumpyBackend:
    return NumpyBackend() if device == "cpu" else TorchBackend(device)
