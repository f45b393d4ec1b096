"""Discover the equation behind a few sensors, then be the missing sensor."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .discovery import discover as discover
    from .equation import Equation as Equation
    from .networks import Cpinn as Cpinn
    from .reading import read_samples as read_samples
    from .result import Discovery as Discovery
    from .samples import Samples as Samples
    from .sensor import Prediction as Prediction
    from .sensor import predict as predict

# Imported on first use, because every `svpen` command loads this package's hooks.
_HOMES = {
    "Cpinn": "networks",
    "Discovery": "result",
    "Equation": "equation",
    "Prediction": "sensor",
    "Samples": "samples",
    "discover": "discovery",
    "predict": "sensor",
    "read_samples": "reading",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'svpen_pde' has no attribute '{name}'")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
