"""Picks the axis, the observations and their noise out of one table."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os.path import commonprefix

import numpy as np

from .._arrays import Array
from .._exceptions import InputError
from .._units import convert, is_unit
from .cells import to_number
from .choices import MAX_POINTS, Axis, Noise, Several, Span, Value
from .layout import is_even, is_monotonic
from .measurements import Measurements
from .sheet import Sheet
from .table import Table, split_unit

_SPREAD = re.compile(r"(?i)(?<![a-z])(sigma|σ|sd|std\w*|err(or)?s?|noise|unc\w*)(?![a-z])|err$")


@dataclass
class Picked:
    values: Array
    labels: list[str]
    """A single empty label stands for the file as a whole."""
    fault: Callable[[int, int], str]
    """What is wrong with a point of an observation."""
    described: str
    unit: str = ""
    axis: Array | None = None
    axis_name: str = ""
    axis_unit: str = ""


def select(table: Table, axis: Axis, value: Value, noise: Noise) -> Measurements:
    table, value = _as_sheet(table, axis, value)
    noisy = _positions(table, noise.chosen, []) if noise.chosen else []
    free = sorted(set(table.numeric()) - set(noisy))
    if not isinstance(table, Sheet):
        picked = _from_arrays(table, axis, value, free)
    elif _lies_in_rows(table, axis, value, free):
        picked = _from_rows(table, axis, value, free)
    else:
        picked = _from_columns(table, axis, value, free)

    count, length = picked.values.shape
    if length > MAX_POINTS:
        raise InputError(f"{table.source} has {length:,} points; the limit is {MAX_POINTS:,}.")
    points = axis.points(length) if axis.stated else picked.axis
    if points is not None and len(points) != length:
        raise InputError(f"The axis has {len(points)} points, and {table.source} has {length}.")
    unit, axis_unit = _unit(value.unit, picked.unit), _unit(axis.unit, picked.axis_unit)
    levels = _read_noise(table, noise, noisy, picked, unit) if noisy else noise.levels(unit, length)

    values, gaps = np.ascontiguousarray(picked.values), np.isnan(picked.values)
    bad = np.flatnonzero(gaps.any(axis=1)).tolist()
    faults = {row: picked.fault(row, int(gaps[row].argmax())) for row in bad}
    values[bad] = np.nan
    source = f"{table.source}: {picked.described}{_in(unit)}"
    if picked.axis is not None:
        source += f" against {picked.axis_name}{_in(axis_unit)}"
    source += f", {length} points" + (f", {count} observations" if count > 1 else "")
    return Measurements(values, picked.labels, levels, points, axis_unit, unit, faults, source)


def _in(unit: str) -> str:
    return f" in {unit}" if unit else ""


def _unit(stated: str | None, found: str) -> str:
    if stated is not None:
        return stated
    return found if found and is_unit(found) else ""


def _name(table: Table, at: int) -> str:
    return f"column {at}" if table.names[at] == str(at) else f"'{table.names[at]}'"


def _listing(table: Table, positions: Sequence[int]) -> str:
    names = [table.names[at] for at in positions[:12]]
    return ", ".join(names) + (", ..." if len(positions) > 12 else "")


def _positions(table: Table, chosen: Several, others: list[int]) -> list[int]:
    if isinstance(chosen, str):
        found = others
    elif isinstance(chosen, Span):
        found = list(range(table.position(chosen.first), table.position(chosen.last) + 1))
    else:
        found = [table.position(key) for key in chosen]
    if not found:
        raise InputError(f"{table.source} has no columns in the range that is asked for.")
    return found


def _among(labels: list[str], chosen: Several | None, source: str) -> list[int]:
    """The observations that are chosen by label or by position."""
    everything = list(range(len(labels)))
    if chosen is None or isinstance(chosen, str):
        return everything
    return _positions(
        Table(dict.fromkeys(labels, ()), source=source)
        if len(set(labels)) == len(labels)
        else Sheet.of(np.empty((0, len(labels))), source),
        chosen,
        everything,
    )


def _as_sheet(table: Table, axis: Axis, value: Value) -> tuple[Table, Value]:
    """A file that holds nothing but one matrix is a table like any other."""
    arrays = [
        at for at in table.numeric() if not isinstance(table, Sheet) and table.shape(at) != (1,)
    ]
    if len(arrays) != 1 or len(table.shape(arrays[0])) != 2 or isinstance(axis.column, str):
        return table, value
    for key in ("array", "column"):
        if isinstance(name := getattr(value, key), str) and table.position(name) == arrays[0]:
            value = value.model_copy(update={key: None})
    return Sheet.of(table.array(arrays[0]), table.source), value


def _numbers_in_header(sheet: Sheet, free: list[int]) -> dict[int, float]:
    """The columns that are named by a number, such as `2375.1` or `650 nm`."""
    if not sheet.named:
        return {}
    names = {at: sheet.names[at] for at in free if at or sheet.names[at] != "0"}
    found = {at: to_number(name, "," if "," in name else ".") for at, name in names.items()}
    return {at: number for at, number in found.items() if number is not None}


def _lies_in_rows(sheet: Sheet, axis: Axis, value: Value, free: list[int]) -> bool:
    if axis.row is not None or value.rows is not None:
        return True
    height, width = sheet.shape(0)[0], len(free)
    if axis.column is not None or value.column is not None or width < 2:
        return False
    if height == 1 and value.columns is None and not (sheet.named and width == 2):
        return True
    if axis.stated and axis.complete:
        points = axis.points()
        assert points is not None
        if height == width == len(points) and value.columns is None:
            if _is_grid(sheet.block(free[:1])[:, 0], points):
                return False
            raise InputError(
                f"{sheet.source} has {height} rows and {width} columns, so either may hold the "
                'observations. Set value = { rows = "all" } or value = { columns = "all" }.'
            )
        return height != len(points) and width in (len(points), len(points) + 1)
    return not axis.stated and len(_numbers_in_header(sheet, free)) == width and width > 2


def _is_grid(column: Array, points: Array) -> bool:
    """Whether a column repeats the stated axis, as far as rounding allows."""
    if len(column) != len(points) or len(points) < 2:
        return False
    return bool(np.allclose(column, points, rtol=0, atol=0.05 * np.abs(np.diff(points)).mean()))


def _from_rows(sheet: Sheet, axis: Axis, value: Value, free: list[int]) -> Picked:
    if axis.column is not None:
        raise InputError("With one observation a row the axis is a row too: axis = { row = 0 }.")
    header = _numbers_in_header(sheet, free)
    in_header = axis.row == "header" or (axis.row is None and len(header) >= max(2, len(free) - 1))
    if axis.row == "header" and not sheet.named:
        axis, in_header = axis.model_copy(update={"row": 0}), False
    if in_header and not header:
        raise InputError(f"The names in the header of {sheet.source} are not numbers.")
    columns = _positions(sheet, value.chosen or "all", list(header) if in_header else free)
    stated = axis.points(len(columns))
    if stated is not None and value.chosen is None and len(columns) == len(stated) + 1:
        if not is_monotonic(sheet.block(columns[:1])[:, 0]):
            raise InputError(
                f"The axis has {len(stated)} points, and the rows of {sheet.source} have "
                f"{len(columns)}. Choose them with value = {{ columns = {{ first = 1 }} }}."
            )
        columns = columns[1:]  # a count or a time stands before each observation
    block = sheet.block(columns)
    rows = list(range(len(block)))
    points, name = None, ""
    if in_header and set(columns) <= header.keys():
        points, name = np.array([header[at] for at in columns]), "the header"
    elif isinstance(axis.row, int) or (
        stated is not None and len(rows) > 1 and _is_grid(block[0], stated)
    ):
        row = axis.row if isinstance(axis.row, int) else 0
        if row >= len(rows) or len(rows) < 2:
            raise InputError(
                f"{sheet.source} has {len(rows)} rows: too few for an axis in row {row}."
            )
        points, name = block[rows.pop(row)].copy(), sheet.place(row)
        if np.isnan(points).any():
            raise InputError(sheet.fault(row, columns[int(np.isnan(points).argmax())]))
    if stated is not None and points is not None and not _is_grid(points, stated):
        if not is_even(points) or points[1] != points[0] + 1 or points[0] not in (0, 1):
            raise InputError(
                f"The header of {sheet.source} holds other points than the axis that is given. "
                'To use them, set axis = { row = "header" }.'
            )
    if (
        name == "the header"
        and axis.row is None
        and (stated is not None or points[0] == 0 and (np.diff(points) == 1).all())
    ):
        points = None  # columns that are merely counted

    names = sheet.text(0) if columns[0] > 0 else [""] * len(block)
    labels = [label or sheet.place(row) for row, label in enumerate(names)]
    if isinstance(value.rows, list | Span):
        rows = _among(labels, value.rows, f"{sheet.source}, by rows,")
    whole = rows == list(range(len(block)))
    return Picked(
        block if whole else block[rows],
        [labels[row] for row in rows]
        if len(block) > 1 + (points is not None) or names[0]
        else [""],
        lambda row, point: sheet.fault(rows[row], columns[point]),
        "one observation a row",
        axis=points,
        axis_name=name,
    )


def _from_columns(sheet: Sheet, axis: Axis, value: Value, free: list[int]) -> Picked:
    if value.array is not None:
        raise InputError(f"{sheet.source} has columns, not arrays. Use column in place of array.")
    named = (
        None
        if value.chosen is None or isinstance(value.chosen, str)
        else _positions(sheet, value.chosen, [])
    )
    if (
        len(free) > 1
        and free[0] == 0
        and sheet.named
        and sheet.names[0] == "0"
        and is_even(sheet.block([0])[:, 0])
        and _is_counter(sheet, 0)
        and len(free) > 2
        and not _numbers_in_header(sheet, free)
    ):
        free = free[1:]  # the unnamed index that pandas writes
    if axis.column is not None:
        along = sheet.position(axis.column)
    elif axis.stated:
        along = None if named else _repeated_axis(sheet, axis, value, free)
    else:
        along = None if value.columns == "all" else _default_axis(sheet, free, named)
    columns = named or [at for at in free if at != along]
    if not columns:
        raise InputError(f"{sheet.source} has no column of numbers beside the axis.")
    if along in columns:
        raise InputError(f"{_name(sheet, along)} of {sheet.source} is both the axis and the value.")
    if value.chosen is None and not _alike(sheet, columns):
        raise InputError(
            f"{sheet.source} has several kinds of column: {_listing(sheet, free)}. Say which was "
            f'measured, as in value = "{sheet.names[columns[0]]}", or set value = "all others" '
            "if each is an observation."
        )
    block, unit = sheet.block(columns), sheet.units[columns[0]]
    if value.unit is None and len({sheet.units[at] for at in columns}) > 1:
        units = [_unit(None, sheet.units[at]) for at in columns]
        unit = next(filter(None, units), "")
        block = np.column_stack(
            [convert(block[:, k], own or unit, unit) for k, own in enumerate(units)]
        )
    several = len(columns) > 1 or value.columns is not None
    picked = Picked(
        block.T,
        [_name(sheet, at).strip("'") for at in columns] if several else [""],
        lambda row, point: sheet.fault(point, columns[row]),
        _name(sheet, columns[0]) + (f" to {_name(sheet, columns[-1])}" if columns[1:] else ""),
        unit,
    )
    return _with_axis(picked, sheet, along)


def _with_axis(picked: Picked, table: Table, along: int | None) -> Picked:
    if along is not None:
        picked.axis, picked.axis_unit = table.column(along), table.units[along]
        picked.axis_name = _name(table, along)
    return picked


def _is_counter(sheet: Sheet, at: int) -> bool:
    column = sheet.block([at])[:, 0]
    return bool(column[0] in (0, 1) and (np.diff(column) == 1).all())


def _is_ordered(values: Array) -> bool:
    """Nearly always rising or falling, as an axis does even when a scan is repeated."""
    steps = np.diff(values[~np.isnan(values)])
    return bool(min((steps > 0).sum(), (steps < 0).sum()) <= 0.1 * len(steps) and steps.any())


def _default_axis(sheet: Sheet, free: list[int], named: list[int] | None) -> int | None:
    others = sorted(set(free) - set(named or ()))
    if named:
        if len(others) < 2:
            return others[0] if others else None
        first = others[0]
        return (
            first
            if _is_ordered(sheet.block([first])[:, 0]) and not _is_counter(sheet, first)
            else None
        )
    if len(free) < 2:
        return None
    block = sheet.block(free)
    if not _is_ordered(block[:, 0]) or len(block) < 4 < len(free):
        if len(free) > 4 and is_monotonic(block[0]):
            advice = "axis = { row = 0 } if the first row is the axis"
        elif len(free) > 2:
            advice = 'axis = 0 if it is, or value = { rows = "all" } or { columns = "all" } if the file has none'
        elif is_monotonic(block[:, 1]) and len(block) > 4:
            advice = (
                "axis = 1 and value = 0 if the columns are the other way round, or else axis = 0"
            )
        else:
            return free[0]
        raise InputError(
            f"The first column of {sheet.source} does not look like an axis. Set {advice}."
        )
    return free[0]


def _repeated_axis(sheet: Sheet, axis: Axis, value: Value, free: list[int]) -> int | None:
    """The column that holds the stated axis once more, and so is no observation."""
    if len(free) < 2:
        return None
    first, last = sheet.block(free[:1])[:, 0], sheet.block(free[-1:])[:, 0]
    points = axis.points(len(first))
    if points is not None and _is_grid(first, points):
        return free[0]
    looks_like_axis = any(test(first) and not test(last) for test in (is_monotonic, is_even))
    if value.columns != "all" and len(first) > 4 and looks_like_axis:
        raise InputError(
            f"The first column of {sheet.source} looks like an axis, from {first[0]:g} to "
            f"{first[-1]:g}, but is not the axis that is given. To use it, set "
            f'axis = {{ column = {free[0]}, unit = "{axis.unit or ""}" }}; or choose the value column.'
        )
    return None


def _alike(table: Table, columns: list[int]) -> bool:
    """Whether names such as `run 1`, `run 2` suggest one quantity, observed several times."""
    stems = {re.sub(r"[\d\W_]+", "", split_unit(table.names[at])[0]).casefold() for at in columns}
    if len(stems) == 1:
        return True
    if (
        any(_SPREAD.search(table.names[at]) for at in columns)
        or len({table.units[at] for at in columns}) > 1
    ):
        return False
    shared = max(len(commonprefix(list(stems))), len(commonprefix([stem[::-1] for stem in stems])))
    return shared >= 3 or max(map(len, stems)) == 1 and not stems & set("xyzstpuvw")


def _from_arrays(table: Table, axis: Axis, value: Value, free: list[int]) -> Picked:
    if axis.row is not None:
        raise InputError(f"{table.source} holds arrays. Give the name of the axis array.")
    free = [at for at in free if table.shape(at) != (1,)] or free
    along = None if axis.column is None else table.position(axis.column)
    key, chosen = value.array, value.rows or value.chosen
    if key is None and isinstance(chosen, list) and all(isinstance(name, str) for name in chosen):
        arrays, chosen = _positions(table, chosen, []), None
    elif key is not None:
        arrays = [table.position(key)]
    else:
        arrays = [at for at in free if len(table.shape(at)) > 1]
        if not arrays and chosen is not None and not isinstance(chosen, str):
            arrays, chosen = _positions(table, chosen, []), None
    if along is None and (not axis.stated or not arrays):
        sizes = set(table.shape(arrays[0])) if arrays else None
        lines = [at for at in free if at not in arrays and len(table.shape(at)) == 1]
        lines = [at for at in lines if sizes is None or table.shape(at)[0] in sizes]
        ordered = [at for at in lines if _is_ordered(table.array(at))]
        if len(ordered) > 1 and not arrays:
            ordered = [at for at in ordered if is_even(table.array(at))] or ordered
        if len(ordered) > 1 and not axis.stated:
            raise InputError(
                f"Any of {_listing(table, ordered)} in {table.source} may be the axis. "
                f'Say which, as in axis = "{table.names[ordered[0]]}".'
            )
        along = ordered[0] if ordered and (arrays or len(lines) > 1) else None
    if not arrays:
        arrays = [at for at in free if at != along]
    if not arrays or (len(arrays) > 1 and value.chosen is None and value.array is None):
        raise InputError(
            f"{table.source} holds {_listing(table, free)}. Say which was measured, as in "
            f'value = "{table.names[(arrays or free or [0])[-1]]}".'
        )
    stated = axis.points() if axis.stated and axis.complete else None
    length = table.shape(along)[0] if along is not None else None if stated is None else len(stated)
    blocks = [_orient(table, at, length, value) for at in arrays]
    if len({block.shape[1] for block in blocks}) > 1:
        raise InputError(f"{_listing(table, arrays)} in {table.source} differ in length.")
    labels = [
        f"{table.names[at]}[{row}]" if len(block) > 1 else table.names[at]
        for at, block in zip(arrays, blocks, strict=True)
        for row in range(len(block))
    ]
    rows = _among(labels, chosen, f"{_listing(table, arrays)} in {table.source}")
    values = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    picked = Picked(
        values if len(rows) == len(labels) and chosen is None else values[rows],
        [labels[row] for row in rows] if len(labels) > 1 else [""],
        lambda row, point: (
            f"{table.source}: {labels[rows[row]]} is NaN or infinite at index {point}."
        ),
        f"'{_listing(table, arrays)}'",
        table.units[arrays[0]],
    )
    return _with_axis(picked, table, along)


def _orient(table: Table, at: int, length: int | None, value: Value) -> Array:
    """An array with one observation a row, found by which of its sides is as long as the axis."""
    array = table.array(at)
    sides = [side for side, size in enumerate(array.shape) if length in (None, size)]
    where = f"'{table.names[at]}' in {table.source} has the shape {array.shape}"
    if not sides:
        raise InputError(f"{where}, and the axis has {length} points.")
    if (
        len(sides) > 1
        and value.rows is None
        and (value.columns is None and not isinstance(value.column, int))
    ):
        raise InputError(
            f"{where}, so its rows or its columns may be the observations. Set "
            f'value = {{ array = "{table.names[at]}", rows = "all" }}, or columns = "all".'
        )
    side = sides[-1] if value.rows is not None else sides[0]
    return np.moveaxis(array, side, -1).reshape(-1, array.shape[side])


def _read_noise(table: Table, noise: Noise, columns: list[int], picked: Picked, unit: str) -> Array:
    count, length = picked.values.shape
    if isinstance(table, Sheet):
        levels = np.array([table.column(at) for at in columns])
    else:
        levels = np.concatenate([_orient(table, at, length, Value()) for at in columns])
    where = f"The noise in {_name(table, columns[0])} of {table.source}"
    if levels.shape[1] != length or len(levels) not in (1, count):
        raise InputError(
            f"{where} has {len(levels)} x {levels.shape[1]} numbers, and the values {count} x {length}."
        )
    if not (levels > 0).all():
        point = int((~(levels > 0)).any(axis=0).argmax())
        place = table.place(point) if isinstance(table, Sheet) else f"index {point}"
        raise InputError(f"{where} is not above 0 at {place}. A standard deviation must be.")
    own = _unit(noise.unit, table.units[columns[0]]) or unit
    return convert(levels[0] if len(levels) == 1 else levels, own, unit, difference=True)
