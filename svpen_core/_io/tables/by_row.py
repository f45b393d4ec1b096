"""A table with one observation a row."""

import numpy as np

from ..._base.arrays import Array
from ..._base.exceptions import InputError
from ..._base.numbers import to_number
from .choices import Axis, Value, among, positions
from .measurements import Measurements, faults_in
from .sheet import Sheet
from .trends import is_counter, is_monotonic, repeats


def lies_in_rows(sheet: Sheet, axis: Axis, value: Value, free: list[int]) -> bool:
    if axis.row is not None or value.rows is not None:
        return True
    height, width = sheet.shape(0)[0], len(free)
    if axis.column is not None or value.column is not None or width < 2:
        return False
    if height == 1 and value.columns is None and not (sheet.named and width == 2):
        return True
    if not axis.complete:
        return not axis.stated and 2 < width == len(_numbers_in_header(sheet, free))
    points = axis.points()
    assert points is not None
    if height != len(points):
        return width - len(points) in (0, 1) or _axis_in_header(sheet, free, points)
    if width != height or value.columns or repeats(sheet.block(free[:1])[:, 0], points):
        return _axis_in_header(sheet, free, points)
    raise InputError(
        f"{sheet.source} has {height} rows and {width} columns, so either may hold the "
        'observations. Set value = { rows = "all" } or value = { columns = "all" }.'
    )


def from_rows(
    sheet: Sheet, axis: Axis, value: Value, free: list[int], conditions: set[int]
) -> Measurements:
    """The first column before the values that is none of the `conditions` gives the labels."""
    if axis.column is not None:
        raise InputError("With one observation a row, the axis is a row too: axis = { row = 0 }.")
    header = _numbers_in_header(sheet, free)
    if axis.row == "header" and sheet.named and not header:
        raise InputError(f"The names in the header of {sheet.source} are not numbers.")
    headed = axis.row == "header" or len(header) >= max(2, len(free) - 1)
    columns = positions(sheet, value.chosen, list(header) if headed and header else free)
    stated = axis.points(len(columns))
    spare = stated is not None and len(columns) == len(stated) + 1 and value.chosen is None
    if spare and is_monotonic(sheet.block(columns[:1])[:, 0]):
        columns = columns[1:]  # a count or a time stands before each observation
    block = sheet.block(columns)

    points, axis_name, axis_row = None, "", _axis_row(sheet, axis, block, stated)
    if axis_row is not None:
        points, axis_name = block[axis_row].copy(), sheet.place(axis_row)
        if np.isnan(points).any():
            raise InputError(sheet.fault(axis_row, columns[int(np.isnan(points).argmax())]))
    elif header.keys() >= set(columns):
        points, axis_name = np.array([header[at] for at in columns]), "the header"
        if axis.row is None and is_counter(points):
            points = None
        elif stated is not None and not repeats(points, stated):
            raise InputError(
                f"The header of {sheet.source} holds other points than the axis that is given. "
                'To use them, set axis = { row = "header" }.'
            )

    leading = [at for at in range(columns[0]) if at not in conditions]
    names = sheet.text(leading[0]) if leading else [""] * len(block)
    labels = [name or sheet.place(row) for row, name in enumerate(names)]
    rows = [row for row in among(labels, value.rows, sheet.source) if row != axis_row]
    if not rows:
        raise InputError(f"{sheet.source} has no row of numbers beside the axis.")
    alone = len(block) == (1 if axis_row is None else 2) and not names[-1]
    values = block if rows == list(range(len(block))) else block[rows]
    return Measurements(
        values,
        [""] if alone else [labels[row] for row in rows],
        axis=points,
        axis_name=axis_name,
        faults=faults_in(values, lambda row, point: sheet.damage(rows[row], columns[point])),
        source="one observation a row",
        rows=rows,
        height=len(block),
    )


def _axis_row(sheet: Sheet, axis: Axis, block: Array, stated: Array | None) -> int | None:
    if isinstance(axis.row, int):
        if axis.row >= len(block):
            raise InputError(f"{sheet.source} has no row {axis.row}: it has {len(block)}, from 0.")
        return axis.row
    if axis.row == "header":  # a header of nothing but numbers is read as the first row
        return None if sheet.named else 0
    return 0 if stated is not None and len(block) > 1 and repeats(block[0], stated) else None


def _numbers_in_header(sheet: Sheet, free: list[int]) -> dict[int, float]:
    names = {at: sheet.headers[at] for at in free}
    found = {at: to_number(name, "," if "," in name else ".") for at, name in names.items()}
    return {at: number for at, number in found.items() if number is not None}


def _axis_in_header(sheet: Sheet, free: list[int], points: Array) -> bool:
    named = np.array(list(_numbers_in_header(sheet, free).values()))
    return repeats(named, points) and not is_counter(named)
