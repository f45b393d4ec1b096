"""From one table to its axis, its observations and their noise."""

import re

import numpy as np

from ..._base.arrays import Array
from ..._base.exceptions import InputError
from ..._base.units import convert
from .by_array import from_arrays, orient
from .by_column import from_columns
from .by_row import from_rows, lies_in_rows
from .choices import MAX_POINTS, Axis, Noise, Value
from .measurements import Measurements
from .picked import Picked, name_of, positions, refuse_unlike, understood, unit_of
from .sheet import Sheet
from .table import Table, split_unit
from .trends import is_counter

# As in sd_mV. Most other endings, as in sd_T or sd_mean, are the name of what was measured.
_UNIT_SUFFIX = re.compile(
    r"(?<=_)([pnuµμmkMG]?(V|W|Pa|Hz|bar)|[pnuµμmck][AKJNmsg]|pp[mb])(rms|pp|dc|ac)?$"
)


def select(table: Table, axis: Axis, value: Value, noise: Noise) -> Measurements:
    if not isinstance(table, Sheet):
        table, value = _lone_matrix(table, axis, value)
    noisy = positions(table, noise.chosen)
    picked = _pick(table, axis, value, sorted(set(table.numeric()) - set(noisy)))
    count, length = picked.values.shape
    if length > MAX_POINTS:
        raise InputError(f"{table.source} has {length:,} points; the limit is {MAX_POINTS:,}.")
    points = axis.points(length) if axis.stated else picked.axis
    if points is not None and len(points) != length:
        raise InputError(
            f"The axis has {len(points)} points, and {table.source} has {length} "
            f"({picked.described}). Correct the axis, or say which columns are the value."
        )
    unit, axis_unit = unit_of(value.unit, picked.unit), unit_of(axis.unit, picked.axis_unit)
    levels = _read_noise(table, noise, noisy, picked, unit) if noisy else noise.levels(unit, length)

    values = np.ascontiguousarray(picked.values)
    gaps = np.isnan(values)
    bad = np.flatnonzero(gaps.any(axis=1)).tolist()
    faults = {row: picked.fault(row, int(gaps[row].argmax())) for row in bad}
    values[bad] = np.nan
    source = f"{table.source}: {picked.described}{_in(unit)}"
    if picked.axis is not None:
        source += f" against {picked.axis_name}{_in(axis_unit)}"
    source += f", {length} points" + f", {count} observations" * (count > 1)
    return Measurements(
        values, picked.labels, levels, points, axis_unit, unit, faults, source, picked.titles
    )


def _in(unit: str) -> str:
    return f" in {unit}" if understood(unit) else ""


def _pick(table: Table, axis: Axis, value: Value, free: list[int]) -> Picked:
    if not isinstance(table, Sheet):
        return from_arrays(table, axis, value, free)
    if value.array is not None:
        raise InputError(f"{table.source} has columns, not arrays. Write column, not array.")
    unnamed_first = table.named and not table.headers[0] and len(free) > 1 and free[0] == 0
    if unnamed_first and is_counter(table.block([0])[:, 0]):
        free = free[1:]  # the index that pandas and R write
    way = from_rows if lies_in_rows(table, axis, value, free) else from_columns
    return way(table, axis, value, free)


def _lone_matrix(table: Table, axis: Axis, value: Value) -> tuple[Table, Value]:
    """A file that holds nothing but one matrix is a table like any other."""
    arrays = [at for at in table.numeric() if table.shape(at) != (1,)]
    if len(arrays) != 1 or len(table.shape(arrays[0])) != 2 or isinstance(axis.column, str):
        return table, value
    for key in ("array", "column"):
        if isinstance(name := getattr(value, key), str) and table.position(name) == arrays[0]:
            value = value.model_copy(update={key: None})
    return Sheet.of(table.array(arrays[0]), table.source), value


def _read_noise(table: Table, noise: Noise, columns: list[int], picked: Picked, unit: str) -> Array:
    count, length = picked.values.shape
    if isinstance(table, Sheet):
        levels = np.array([table.column(at) for at in columns])
    elif table.shape(columns[0]) == (1,):
        levels = np.full((1, length), table.column(columns[0]))
    else:
        levels = np.concatenate([orient(table, at, length, Value()) for at in columns])
    where = f"The noise in {name_of(table, columns[0])} of {table.source}"
    if levels.shape[1] != length or len(levels) not in (1, count):
        raise InputError(
            f"{where} has the shape {levels.shape}, and the values have {(count, length)}."
        )
    if not (levels > 0).all():
        point = int((levels > 0).all(axis=0).argmin())
        place = table.place(point) if isinstance(table, Sheet) else f"index {point}"
        raise InputError(f"{where} is not above 0 at {place}. A standard deviation must be.")
    measured = picked.titles[1] or picked.labels[0]
    unit = unit or _unit_suffix(measured)
    in_file, suffix = table.units[columns[0]], _unit_suffix(table.names[columns[0]])
    if unit and not in_file and suffix != split_unit(measured)[0]:
        in_file = suffix
    own = unit_of(noise.unit, in_file) or unit
    refuse_unlike([own, unit], table.source)
    if own == "%" != unit:
        return levels * np.abs(picked.values) / 100
    if not understood(unit):  # nothing to convert to, so a remark on the noise is harmless too
        own, unit = understood(own), ""
    return convert(levels[0] if len(levels) == 1 else levels, own, unit, difference=True)


def _unit_suffix(name: str) -> str:
    return match[0] if (match := _UNIT_SUFFIX.search(name)) else ""
