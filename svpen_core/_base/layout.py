"""How arrays and named values become the flat vectors that the core works with."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .arrays import Array
from .exceptions import InputError


def numbers(values: Any, what: str) -> Array:
    """`values` as an array of floats, or an error that says what `what` should have been."""
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise InputError(f"{what} is complex. Give its real and imaginary parts side by side.")
        if values is None or array.dtype.kind in "US":
            raise TypeError
        array = array.astype(float, copy=False)
        # What the user has masked must not be fitted as if it were data.
        return np.where(values.mask, np.nan, array) if hasattr(values, "filled") else array
    except InputError:
        raise
    except (TypeError, ValueError):
        raise InputError(
            f"{what} must be numbers in rows of equal length, not {repr(values)[:60]}."
        ) from None


@dataclass(frozen=True)
class Layout:
    """The shape of a plain array, or the place of each named part in the flat vector."""

    shape: tuple[int, ...]
    """Of a plain array. Named parts count as one flat vector."""
    slices: dict[str, slice] = field(default_factory=dict)
    """Where each named part lies. Empty for a plain array."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def unflatten(self, vector: Array) -> Array | dict[str, Any]:
        if not self.slices:
            return vector.reshape(self.shape)
        parts = {name: vector[place] for name, place in self.slices.items()}
        return {name: part.item() if part.size == 1 else part for name, part in parts.items()}

    def __str__(self) -> str:
        if self.slices:
            sizes = {name: place.stop - place.start for name, place in self.slices.items()}
            return ", ".join(name if n == 1 else f"{name}[{n}]" for name, n in sizes.items())
        return " x ".join(map(str, self.shape)) + (" value" if self.size == 1 else " values")


def flatten(values: Any, what: str, order: Layout | None = None) -> tuple[Array, Layout]:
    """One array, or named values, as a vector and its layout. Names follow `order` if they can.

    Parameters
    ----------
    values
        An array, or arrays and numbers by name.
    what
        How a message names them, such as "The observation".
    order
        A layout whose order of names is kept, if it has the same names.
    """
    if not isinstance(values, Mapping):
        array = numbers(values, what)
        if array.ndim != 1:
            array = np.atleast_1d(array.squeeze())
        return array.ravel(), Layout(array.shape)
    names = order.slices if order and order.slices.keys() == values.keys() else values
    parts = {name: numbers(values[name], f"{what} '{name}'").ravel() for name in names}
    slices, end = {}, 0
    for name, part in parts.items():
        slices[name] = slice(end, end := end + part.size)
    return np.concatenate([np.empty(0), *parts.values()]), Layout((end,), slices)
