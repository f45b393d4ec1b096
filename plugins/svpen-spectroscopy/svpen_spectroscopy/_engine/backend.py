"""The few array operations that NumPy and torch spell differently.

The sum is written once for both. The device "cpu" uses NumPy, which starts a second sooner and
spends less on each small operation; any other device ("cuda", "mps", "cpu:0") uses torch.
"""

from typing import Any

import numpy as np

Tensor = Any
"""An array of either library."""
_LONG_RUN = 8  # summing a run costs NumPy as much as adding this many values one by one


class NumpyBackend:
    capacity = 2**17
    """Elements in one operation: few enough to stay in the processor's cache."""

    def __init__(self, precision: str = "float64") -> None:
        # Single precision's rounding moves a fit by a tenth of its error bar at ordinary noise.
        self.precision = precision
        self._kinds = {"f": np.dtype(precision), "c": np.result_type(precision, np.complex64)}

    @property
    def xp(self) -> Any:
        return np

    def put(self, array: np.ndarray) -> Tensor:
        return np.ascontiguousarray(array, self._kinds.get(array.dtype.kind))

    def get(self, tensor: Tensor) -> np.ndarray:
        return tensor

    def zeros(self, *shape: int) -> Tensor:
        return np.zeros(shape, self.precision)

    def take(self, tensor: Tensor, indices: Tensor) -> Tensor:
        return tensor.take(indices, -1)

    def runs(self, labels: np.ndarray) -> np.ndarray | None:
        """Where each run of equal labels starts, if `add_at` should sum those first."""
        starts = np.flatnonzero(np.diff(labels, prepend=-1))
        return starts if len(labels) > _LONG_RUN * len(starts) else None

    def add_at(self, total: Tensor, places: Tensor, values: Tensor, runs: Tensor | None) -> None:
        """Add values, or the sums of `runs` along their last axis, at places that may repeat."""
        sums = values if runs is None else np.add.reduceat(values, runs, -1)
        np.add.at(total, places, sums.reshape(-1))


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

    def runs(self, labels: np.ndarray) -> None:
        return None

    def add_at(self, total: Tensor, places: Tensor, values: Tensor, runs: Tensor | None) -> None:
        total.index_add_(0, places, values.reshape(-1))


def backend_for(device: str) -> NumpyBackend:
    return NumpyBackend() if device == "cpu" else TorchBackend(device)
