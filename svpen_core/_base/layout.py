"""How arrays and named values become the flat vectors that the core works with."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .arrays import Array
from .exceptions import InputError


def numbers(values: Any, what: str, complex_ok: bool = False) -> Array:
    """`values` as an array of floats, or an error that says what `what` should have been."""
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c" and not complex_ok:
            raise InputError(f"{what} is complex, and must be real.")
        if values is None or array.dtype.kind in "US":
            raise TypeError
        if array.dtype.hasobject and (pandas := sys.modules.get("pandas")):
            array = np.where(pandas.isna(array), np.nan, array)  # its NA is a gap
        array = array.astype(complex if array.dtype.kind == "c" else float, copy=False)
        # What the user has masked must not be fitted as if it were data.
        return np.where(values.mask, np.nan, array) if hasattr(values, "filled") else array
    except InputError:
        raise
    except (TypeError, ValueError):
        raise InputError(
            f"{what} must be numbers in rows of equal length, not {repr(values)[:60]}."
        ) from None


def side_by_side(array: Array, axis: int = 0) -> Array:
    """A complex array as its real and its imaginary parts along a new axis; any other as it is."""
    if not np.iscomplexobj(array):
        return array
    return np.stack(
        [np.where(np.isnan(array), np.nan, part) for part in (array.real, array.imag)], axis
    )


@dataclass(frozen=True)
class Layout:
    """The shape of a plain array, or the place of each named part in the flat vector."""

    shape: tuple[int, ...]
    """Of a plain array. Named parts count as one flat vector."""
    slices: dict[str, slice] = field(default_factory=dict)
    """Where each named part lies. Empty for a plain array."""
    complex: tuple[str, ...] = ()
    """The parts that hold their real values, then their imaginary ones. A plain array is ""."""
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict, compare=False)
    """How each named part was arranged, if that is known."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def unflatten(self, vector: Array) -> Array | dict[str, Any]:
        if not self.slices:
            array = vector.reshape(self.shape)
            return array[0] + 1j * array[1] if self.complex else array
        parts = {name: vector[at] for name, at in self.slices.items()}
        for name in self.complex:
            real, imaginary = parts[name].reshape(2, -1)
            parts[name] = real + 1j * imaginary
        return {name: part.item() if part.size == 1 else part for name, part in parts.items()}

    def position(self, place: int) -> str:
        """Where this entry of the flat vector is, in words."""
        for name, at in self.slices.items():
            if at.start <= place < at.stop:
                points = (at.stop - at.start) // (2 if name in self.complex else 1)
                point = (place - at.start) % points
                return f"'{name}'" if points == 1 else f"point {point} (from 0) of '{name}'"
        index = [int(i) for i in np.unravel_index(place, self.shape)][len(self.complex) :]
        return f"point {index[0] if len(index) == 1 else tuple(index)} (from 0)"

    def __str__(self) -> str:
        if self.slices:
            sizes = {name: place.stop - place.start for name, place in self.slices.items()}
            return ", ".join(name if n == 1 else f"{name}[{n}]" for name, n in sizes.items())
        if self.complex:
            return " x ".join(map(str, self.shape[1:])) + " complex values"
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
        array = numbers(values, what, complex_ok=True)
        if array.ndim != 1:
            array = np.atleast_1d(array.squeeze())
        real = side_by_side(array)
        return real.ravel(), Layout(real.shape, complex=() if real is array else ("",))
    names = order.slices if order and order.slices.keys() == values.keys() else values
    given = {name: numbers(values[name], f"{what} '{name}'", complex_ok=True) for name in names}
    parts = {name: side_by_side(part.squeeze()) for name, part in given.items()}
    slices, end = {}, 0
    for name, part in parts.items():
        slices[name] = slice(end, end := end + part.size)
    complex_names = tuple(name for name in given if np.iscomplexobj(given[name]))
    layout = Layout((end,), slices, complex_names, {n: part.shape for n, part in parts.items()})
    return np.concatenate([np.empty(0), *parts.values()], axis=None), layout
