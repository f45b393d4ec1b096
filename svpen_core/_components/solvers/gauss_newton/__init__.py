"""The solver for models that are cheap, batched or have derivatives."""

from .solver import GaussNewton

__all__ = ["GaussNewton"]
