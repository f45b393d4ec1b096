"""Measurements as Python gives them: arrays, frames or named values, with units and gaps."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .arrays import Array, Mask
from .exceptions import InputError
from .layout import Layout, flatten, numbers, side_by_side
from .units import in_unit, quantity, split_quantity

MAX_POINTS = 10_000_000
# Fewer values than this may be the roots of their counts by chance.
MIN_COUNTS = 6


def stack_rows(rows: Any, units: Mapping[str, str]) -> tuple[Array, Layout, tuple[str, ...]]:
    """Their values, the form of one, and any labels that came with plain values, as from pandas."""
    heads = getattr(rows, "columns", ())
    if not isinstance(rows, list | tuple):
        rows = in_unit(rows, units[""])
    if hasattr(rows, "to_numpy"):
        rows = rows.to_numpy()
    if isinstance(rows, Mapping | str) or not hasattr(rows, "__iter__"):
        raise InputError("Give one observation a row; `solve` takes a single one.")
    if not isinstance(rows, np.ndarray):
        rows = list(rows)
    if len(rows) == 0:
        return np.empty((0, 0)), Layout((0,)), ()
    if isinstance(rows[0], Mapping):
        values, layout = _named(rows, units)
    else:
        if isinstance(rows, list):
            heads = rows[0].keys() if hasattr(rows[0], "keys") else ()
            rows = [
                numbers(in_unit(row, units[""]), "The observation", complex_ok=True) for row in rows
            ]
            if odd := next((i for i, row in enumerate(rows) if row.shape != rows[0].shape), None):
                first = flatten(rows[0], "The observation")[1]
                raise InputError(f"Row {odd} has {rows[odd].size} values, and row 0 has {first}.")
        rows = numbers(rows, "The observations", complex_ok=True)
        layout = flatten(rows[0], "The observation")[1]
        values = side_by_side(rows, 1).reshape(len(rows), layout.size)
    if not 0 < layout.size <= MAX_POINTS:
        raise InputError(f"An observation needs 1 to {MAX_POINTS:,} values, not {layout.size:,}.")
    return values, layout, tuple(head for head in heads if isinstance(head, str))


def _named(rows: Sequence[Mapping[str, Any]], units: Mapping[str, str]) -> tuple[Array, Layout]:
    vectors, layout = [], None
    for row in rows:
        plain = {
            name: (quantity if isinstance(value, str) else in_unit)(value, units.get(name, ""))
            for name, value in row.items()
        }
        vector, found = flatten(plain, "The observed value", layout)
        if layout not in (None, found):
            raise InputError(f"One observation has {layout} and another {found}. Make them alike.")
        vectors.append(vector)
        layout = found
    return np.array(vectors), found


def fill_gaps(values: Array) -> tuple[Array, Mask | None]:
    """The values with a straight line across each gap, and where they are no gap."""
    if not np.isnan(values.sum()) or (valid := ~np.isnan(values)).all():
        return values, None
    values, places = values.copy(), np.arange(values.shape[1])
    for row in np.flatnonzero(valid.any(axis=1) & ~valid.all(axis=1)):
        values[row] = np.interp(places, places[valid[row]], values[row, valid[row]])
    return values, valid


def is_root_of_counts(noise: Any, values: Array) -> bool:
    """Such a noise stands for Poisson's. Taken as Gaussian, it would favour the low counts."""
    noise = split_quantity(noise)[0]
    if np.size(noise) < MIN_COUNTS:
        return False
    if np.size(noise) != values.size or np.asarray(noise).dtype.kind not in "fiu":
        return False
    known = ~np.isnan(values.ravel())
    counts, variance = values.ravel()[known], np.ravel(noise)[known] ** 2
    if not len(counts) or (counts % 1).any() or counts.min() < 0 or not np.ptp(variance):
        return False
    # People add 1 to every count, or put 1 in place of 0; and files round the root.
    return bool((np.abs(variance - counts - 0.5) <= 0.52 + 0.02 * counts).all())


def checked_axis(axis: Any) -> Array:
    values = numbers(axis, "The axis").copy()
    if not np.isfinite(values).all():
        raise InputError("The axis holds NaN or infinity. Remove those points.")
    return values
