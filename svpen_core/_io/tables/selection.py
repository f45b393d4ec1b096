"""From one table to its axis, its observations and their noise."""

from collections.abc import Sequence

import numpy as np

from ..._base.arrays import Array
from ..._base.exceptions import InputError
from ..._base.rows import MAX_POINTS
from ..._base.units import convert
from .by_array import from_arrays, orient
from .by_column import from_columns
from .by_row import from_rows, lies_in_rows
from .choices import Axis, Noise, Value, positions
from .conditions import readings
from .header_units import refuse_unlike, split_unit, understood, unit_of, unit_suffix
from .measurements import Measurements, name_of
from .sheet import Sheet
from .table import Table
from .trends import is_counter


def select(
    table: Table, axis: Axis, value: Value, noise: Noise, conditions: Sequence[str | int] = ()
) -> Measurements:
    """What the file holds, as one of the three layouts finds it, with what the user has stated."""
    if not isinstance(table, Sheet) and not any(isinstance(key, str) for key in conditions):
        table, value = _lone_matrix(table, axis, value)
    noisy = positions(table, noise.chosen)
    taken = {*map(table.position, conditions)}
    found = _arrange(table, axis, value, sorted(set(table.numeric()) - {*noisy, *taken}), taken)
    columns = {key: readings(table, key, found) for key in conditions}
    found.conditions = [
        dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
    ]
    count, length = found.values.shape
    if length > MAX_POINTS:
        raise InputError(f"{table.source} has {length:,} points; the limit is {MAX_POINTS:,}.")
    points = axis.points(length) if axis.stated else found.axis
    if points is not None and len(points) != length:
        raise InputError(
            f"The axis has {len(points)} points, and {table.source} has {length} "
            f"({found.source}). Correct the axis, or say which columns are the value."
        )
    found.unit = unit_of(value.unit, found.unit)
    found.axis_unit = unit_of(axis.unit, found.axis_unit)
    found.noise = _read_noise(table, noise, noisy, found) if noisy else noise.stated(found.unit)
    found.values = np.ascontiguousarray(found.values)
    found.values[list(found.faults)] = np.nan
    found.source = f"{table.source}: {found.source}{_in(found.unit)}"
    if found.axis is not None:
        found.source += f" against {found.axis_name}{_in(found.axis_unit)}"
    found.source += f", {length} points" + (f", {count} observations" if count > 1 else "")
    found.axis = points
    return found


def _in(unit: str) -> str:
    return f" in {unit}" if understood(unit) else ""


def _arrange(
    table: Table, axis: Axis, value: Value, free: list[int], conditions: set[int]
) -> Measurements:
    if not isinstance(table, Sheet):
        return from_arrays(table, axis, value, free)
    if value.array is not None:
        raise InputError(f"{table.source} has columns, not arrays. Write column, not array.")
    unnamed_first = table.named and not table.headers[0] and len(free) > 1 and free[0] == 0
    if unnamed_first and is_counter(table.block([0])[:, 0]):
        free = free[1:]  # the index that pandas and R write
    if lies_in_rows(table, axis, value, free):
        return from_rows(table, axis, value, free, conditions)
    return from_columns(table, axis, value, free)


def _lone_matrix(table: Table, axis: Axis, value: Value) -> tuple[Table, Value]:
    """A file that holds nothing but one matrix is a table like any other."""
    arrays = [at for at in table.numeric() if table.shape(at) != (1,)]
    if len(arrays) != 1 or len(table.shape(arrays[0])) != 2 or isinstance(axis.column, str):
        return table, value
    if np.iscomplexobj(matrix := table.array(arrays[0], complex_ok=True)):
        return table, value
    for key in ("array", "column"):
        if isinstance(name := getattr(value, key), str) and table.position(name) == arrays[0]:
            value = value.model_copy(update={key: None})
    return Sheet.of(matrix, table.source), value


def _read_noise(table: Table, noise: Noise, columns: list[int], found: Measurements) -> Array:
    count, length = found.values.shape
    if isinstance(table, Sheet):
        levels = np.array([table.column(at, gaps=True) for at in columns])
    elif table.shape(columns[0]) == (1,):
        levels = np.full((1, length), table.column(columns[0]))
    else:
        levels = np.concatenate([orient(table, at, length, Value()) for at in columns])
    where = f"The noise in {name_of(table, columns[0])} of {table.source}"
    if levels.shape[1] != length or len(levels) not in (1, count):
        raise InputError(
            f"{where} has the shape {levels.shape}, and the values have {(count, length)}."
        )
    # The root of a count of zero is zero, and a gap needs no noise.
    if (bad := ~(levels > 0) & (np.abs(found.values) > 0)).any():
        point = int(bad.any(axis=0).argmax())
        place = table.place(point) if isinstance(table, Sheet) else f"index {point}"
        raise InputError(f"{where} is not above 0 at {place}. A standard deviation must be.")
    measured = found.titles[1] or found.labels[0]
    unit = found.unit or unit_suffix(measured)
    in_file, suffix = table.units[columns[0]], unit_suffix(table.names[columns[0]])
    if unit and not in_file and suffix != split_unit(measured)[0]:
        in_file = suffix
    own = unit_of(noise.unit, in_file) or unit
    refuse_unlike([own, unit], table.source)
    if own == "%" and unit != "%":  # of each value
        return levels * np.abs(found.values) / 100
    if not understood(unit):  # nothing to convert to, so a remark on the noise is harmless too
        own, unit = understood(own), ""
    return convert(levels[0] if len(levels) == 1 else levels, own, unit, difference=True)
