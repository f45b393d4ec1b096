"""A file of named arrays, in which one array may hold many observations."""

import numpy as np

from ..._base.arrays import Array
from ..._base.exceptions import InputError
from .choices import Axis, Several, Span, Value, among, positions
from .measurements import Measurements, listing, title_of
from .table import Table
from .trends import is_even, is_ordered


def from_arrays(table: Table, axis: Axis, value: Value, free: list[int]) -> Measurements:
    if axis.row is not None:
        raise InputError(f"{table.source} holds arrays. Give the name of the axis array.")
    free = [at for at in free if table.shape(at) != (1,)] or free
    arrays, within = _named(table, value, free)
    if axis.column is not None:
        along: int | None = table.position(axis.column)
    else:
        along = None if axis.stated and arrays else _find_axis(table, free, arrays)
    arrays = arrays or [at for at in free if at != along]
    if not arrays or (
        len(arrays) > 1
        and (value.chosen is None or within is not None)
        and value.columns not in ("all", "all others")
    ):
        raise InputError(
            f"{table.source} holds {listing(table, free) or 'no numbers'}. Say which array was "
            'measured, as in value = { array = "NAME" }.'
        )

    points = axis.points() if axis.complete else None
    if along is not None:
        points = table.column(along)
    length = None if points is None else len(points)
    blocks = [orient(table, at, length, value, complex_ok=True) for at in arrays]
    if len({block.shape[1] for block in blocks}) > 1:
        raise InputError(f"In {table.source}, {listing(table, arrays)} differ in length.")
    labels = [
        f"{table.names[at]}[{row}]" if len(block) > 1 else table.names[at]
        for at, block in zip(arrays, blocks, strict=True)
        for row in range(len(block))
    ]
    rows = among(labels, within, table.source)
    values = np.concatenate(blocks) if len(blocks) > 1 else blocks[0]
    if rows != list(range(len(labels))):
        values = values[rows]
    return Measurements(
        values,
        [labels[row] for row in rows] if len(labels) > 1 else [""],
        unit=table.units[arrays[0]],
        source=f"'{labels[rows[0]] if len(rows) == 1 else listing(table, arrays)}'",
        titles=("", "" if len(arrays) > 1 else title_of(table, arrays[0])),
        rows=rows if len(labels) > 1 else None,
        height=len(labels),
    ).along(table, along)


def _named(table: Table, value: Value, free: list[int]) -> tuple[list[int], Several | None]:
    """The arrays that `value` points to, and the choice of observations within them."""
    chosen = value.rows or value.chosen
    if value.array is not None:
        return [table.position(value.array)], chosen
    matrices = [at for at in free if len(table.shape(at)) > 1]
    by_name = isinstance(chosen, list) and all(isinstance(key, str) for key in chosen)
    if by_name or (not matrices and isinstance(chosen, list | Span)):
        return positions(table, chosen), None
    return matrices, chosen


def _find_axis(table: Table, free: list[int], arrays: list[int]) -> int | None:
    lines = [at for at in free if at not in arrays and len(table.shape(at)) == 1]
    if arrays:
        lines = [at for at in lines if table.shape(at)[0] in table.shape(arrays[0])]
    elif len(lines) < 2:
        return None
    real = [at for at in lines if np.isrealobj(table.array(at, complex_ok=True))]
    ordered = [at for at in real if is_ordered(table.array(at))]
    if not arrays:  # the observation is among these, and may be in order too
        ordered = [at for at in ordered if is_even(table.array(at))] or ordered
    if len(ordered) > 1:
        raise InputError(
            f"Any of {listing(table, ordered)} in {table.source} may be the axis. "
            f'Say which, as in axis = "{table.names[ordered[0]]}".'
        )
    return ordered[0] if ordered else None


def orient(
    table: Table, at: int, length: int | None, value: Value, complex_ok: bool = False
) -> Array:
    """An array with one observation a row, found by which of its sides is as long as the axis."""
    array = table.array(at, complex_ok)
    sides = [side for side, size in enumerate(array.shape) if length in (None, size)]
    where = f"'{table.names[at]}' in {table.source} has the shape {array.shape}"
    if not sides:
        raise InputError(f"{where}, and the axis has {length} points.")
    by_columns = isinstance(value.column, int) or (value.columns and value.array)
    if len(sides) > 1 and value.rows is None and not by_columns:
        raise InputError(
            f"{where}, so its rows or its columns may be the observations. Set "
            f'value = {{ array = "{table.names[at]}", rows = "all" }}, or columns = "all".'
        )
    side = sides[0] if value.rows is None else sides[-1]
    return np.moveaxis(array, side, -1).reshape(-1, array.shape[side])
