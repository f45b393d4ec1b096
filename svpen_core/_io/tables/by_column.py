"""A table with one observation a column."""

import re

import numpy as np

from ..._base.exceptions import InputError
from ..._base.units import convert
from .choices import Axis, Value, positions
from .header_units import refuse_unlike, split_unit, understood, unit_of
from .measurements import Measurements, faults_in, listing, name_of, title_of
from .sheet import Sheet
from .trends import is_counter, is_even, is_monotonic, is_ordered, is_tidier, repeats

_NOISE_NAME = re.compile(r"(?i)(?<![a-z])(sigma|σ|sd|std\w*|err(or)?s?|noise|unc\w*)(?![a-z])|err$")
_REAL, _IMAGINARY = (
    re.compile(rf"(?i)(?<![a-z])({part})(?![a-z])") for part in ("re|real", "im|imag|imaginary")
)
_MEANINGLESS = {"", "c", "v", "x", "col", "column", "field", "var"}
# Fewer numbers than this may be in order by chance.
_ENOUGH_FOR_ORDER = 5


def from_columns(sheet: Sheet, axis: Axis, value: Value, free: list[int]) -> Measurements:
    """`free` are the columns of numbers that nothing else has claimed."""
    named = positions(sheet, value.chosen)
    if axis.column is not None:
        along: int | None = sheet.position(axis.column)
    elif named:
        along = None if axis.stated else _axis_beside(sheet, sorted(set(free) - set(named)))
    elif _are_complex(sheet, free):
        along = None
    elif axis.stated:
        along = _repeated_axis(sheet, axis, value, free)
    else:
        along = None if value.columns == "all" else _first_as_axis(sheet, free)
    columns = named or [at for at in free if at != along]
    if not columns:
        raise InputError(f"{sheet.source} has no column of numbers beside the axis.")
    if along is not None and along in columns:
        raise InputError(f"In {sheet.source}, {name_of(sheet, along)} is both axis and value.")
    paired = _are_complex(sheet, columns)
    if value.chosen is None and not paired and not _alike(sheet, columns):
        raise InputError(
            f"{sheet.source} seems to have several kinds of column: {listing(sheet, free)}. Say "
            f'which was measured, as in value = "{sheet.names[columns[0]]}", or set '
            'value = "all others" if each is an observation.'
        )
    if along is None and not _rows_are_numbered(sheet, columns):
        points = axis.points() if axis.complete else None
        sheet.settle_empty_lines(None if points is None else len(points))

    values, unit = sheet.block(columns).T, sheet.units[columns[0]]
    if len({sheet.units[at] for at in columns}) > 1:
        units = [unit_of(value.unit, sheet.units[at]) for at in columns]
        refuse_unlike(units, sheet.source)
        unit = next(filter(None, units), "")
        if known := next(filter(understood, units), ""):
            unit = known
            values = np.array([convert(values[k], u or unit, unit) for k, u in enumerate(units)])
    several = len(columns) > 1 or value.columns is not None
    ends = [columns[0], columns[-1]] if len(columns) > 1 else columns
    faults = faults_in(values, lambda row, point: sheet.damage(point, columns[row]))
    labels = [sheet.headers[at] or f"column {at}" for at in columns] if several else [""]
    if paired:
        values, faults = values[::2] + 1j * values[1::2], {k // 2: v for k, v in faults.items()}
        labels = [_REAL.sub("", label).strip() for label in labels[::2]] if columns[2:] else [""]
    return Measurements(
        values,
        labels,
        unit=unit,
        faults=faults,
        source=" to ".join(name_of(sheet, at) for at in ends),
        titles=("", "" if several else title_of(sheet, columns[0])),
    ).along(sheet, along)


def _are_complex(sheet: Sheet, columns: list[int]) -> bool:
    """Whether the names pair up as real and imaginary parts: `Re Z, Im Z`, or `real, imag`."""
    names = [sheet.headers[at] for at in columns]
    real = [_REAL.subn("", name) for name in names[::2]]
    imaginary = [_IMAGINARY.subn("", name) for name in names[1::2]]
    return real == imaginary and all(found for _, found in real)


def _rows_are_numbered(sheet: Sheet, columns: list[int]) -> bool:
    """Whether an even first column, such as a count or a time, shows that no row is missing."""
    first = sheet.numeric()[0]
    return first not in columns and is_even(sheet.block([first])[:, 0])


def _axis_beside(sheet: Sheet, others: list[int]) -> int | None:
    """The axis among the columns that are not values: the only one, or the first if in order."""
    if len(others) < 2:
        return others[0] if others else None
    first = sheet.block(others[:1])[:, 0]
    return others[0] if is_ordered(first) and not is_counter(first) else None


def _first_as_axis(sheet: Sheet, free: list[int]) -> int | None:
    if len(free) < 2:
        return None
    block = sheet.block(free).T
    first, second = block[:2]
    stems = _stems(sheet, free)
    if len(stems) == 1 and not stems & _MEANINGLESS and not is_tidier(first, block[1:4]):
        return None  # run 1, run 2, ...: all are observations
    long = len(first) >= _ENOUGH_FOR_ORDER
    wide = len(free) >= _ENOUGH_FOR_ORDER
    first_row_ordered = wide and is_tidier(block[:, 0], block[:, 1:4].T)
    if len(free) == 2:
        if long and not is_ordered(first) and is_monotonic(second):
            raise _no_axis(sheet, f"axis = {free[1]} if that is the axis, or else axis = {free[0]}")
    elif long and is_counter(first) and is_tidier(second, block[2:4]) and len(stems) == 1:
        raise _no_axis(sheet, f"axis = {free[1]} and value = {free[2]} if it only counts the rows")
    elif first_row_ordered and not (long and is_even(first)):
        raise _no_axis(sheet, f"axis = {{ row = 0 }} if the first row is, or else axis = {free[0]}")
    elif not is_ordered(first) or (not long and len(free) > 8):
        raise _no_axis(
            sheet,
            f'axis = {free[0]} if it is. If the file has none, set value = {{ rows = "all" }} or '
            '{ columns = "all" }',
        )
    return free[0]


def _no_axis(sheet: Sheet, advice: str) -> InputError:
    return InputError(f"The first column of {sheet.source} may not be the axis. Set {advice}.")


def _repeated_axis(sheet: Sheet, axis: Axis, value: Value, free: list[int]) -> int | None:
    """The column that holds the stated axis once more, and so is no observation."""
    if len(free) < 2:
        return None
    block = sheet.block(free).T
    first, points = block[0], axis.points(block.shape[1])
    assert points is not None
    for place in (0, 1, -1):
        if repeats(block[place], points):
            return free[place]
    if value.columns != "all" and len(first) >= _ENOUGH_FOR_ORDER and is_tidier(first, block[1:4]):
        raise InputError(
            f"The first column of {sheet.source} looks like an axis, from {first[0]:g} to "
            f"{first[-1]:g}, but is not the axis that is given. To use it, set axis = "
            f'{{ column = {free[0]}, unit = "{axis.unit or ""}" }}; or else name the value column.'
        )
    return None


def _stems(sheet: Sheet, columns: list[int]) -> set[str]:
    names = (split_unit(sheet.headers[at])[0] for at in columns)
    return {re.sub(r"[\d\W_]+", "", name).casefold() for name in names}


def _alike(sheet: Sheet, columns: list[int]) -> bool:
    """Whether the columns pass for one quantity, observed several times: `run 1`, `run 2`."""
    if len(columns) == 2 and not sheet.named:
        values, last = sheet.block(columns).T
        return not (last.min() > 0 and last.max() < 0.1 * np.abs(values).max())  # x, y, sigma
    stems = sorted(_stems(sheet, columns))
    if len(stems) == 1:
        return True
    if any(_NOISE_NAME.search(sheet.names[at]) for at in columns):
        return False
    shared = 1 in (len({stem[:3] for stem in stems}), len({stem[-3:] for stem in stems}))
    lettered = set(stems) <= set("abcdefghijklmnopqrstuvwxyz"[: len(stems)])
    return len({sheet.units[at] for at in columns}) == 1 and (shared or lettered)
