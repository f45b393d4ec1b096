"""The default solver for black boxes."""

from .solver import Surrogate

__all__ = ["Surrogate"]
