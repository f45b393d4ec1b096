"""Draws of a posterior in the form that ArviZ takes."""

from collections.abc import Mapping
from typing import Any

from .arrays import Array
from .exceptions import InputError


def inference_data(samples: Mapping[str, Array], observed: Array | None) -> Any:
    """With the draws as one chain."""
    try:
        import arviz
    except ImportError:
        raise InputError("This needs ArviZ: pip install arviz.") from None
    chains = {name: values[None] for name, values in samples.items()}
    groups: dict[str, Any] = {"posterior": chains, "observed_data": {"observed": observed}}
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups)
    return arviz.from_dict(groups)
