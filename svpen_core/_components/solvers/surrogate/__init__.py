"""The default solver for black boxes."""

from .strategy import Surrogate

__all__ = ["Surrogate"]
