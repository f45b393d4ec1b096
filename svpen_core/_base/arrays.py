"""Names for the array types used throughout, and small helpers."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
"""An array of floats."""
Indices = NDArray[np.intp]
"""An array of positions."""
Mask = NDArray[np.bool_]
"""An array of booleans."""
T = TypeVar("T")


def latin_hypercube(count: int, size: int, rng: np.random.Generator) -> Array:
    """Points in the unit cube, one in each of `count` equal slices of every coordinate.

    Parameters
    ----------
    count
        How many points.
    size
        How many coordinates.
    rng
        The source of chance.
    """
    # scipy.stats.qmc does the same, but takes half a second to import.
    strata = rng.permuted(np.tile(np.arange(count), (size, 1)), axis=1).T
    return (strata + rng.uniform(size=strata.shape)) / count


def for_each(rows: Indices | int, count: int) -> Indices:
    """The observation of each of so many states, from one for all or one for each."""
    rows = np.asarray(rows)
    return rows if rows.shape == (count,) else rows.repeat(count)


def pick(items: Sequence[T], rows: Any) -> list[T]:
    """What `items[rows]` would be for an array."""
    return [items[row] for row in np.arange(len(items))[rows].tolist()]


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.setflags(write=False)
    return view


def lock_arrays(owner: object) -> None:
    """Put a read-only view in the place of each array among its attributes."""
    held = vars(owner)
    held.update({name: read_only(a) for name, a in held.items() if isinstance(a, np.ndarray)})
