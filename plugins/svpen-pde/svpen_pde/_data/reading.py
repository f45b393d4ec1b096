"""Find x, t and u in a file: rows of three columns, a logger's table, or a grid of arrays."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np

from svpen_core import InputError, Table, convert, read_table

from .._equations.terms import Array
from .samples import Samples

Key = str | int | None
_USUAL = {
    "x": ("x", "xx", "xs", "position", "pos", "depth", "distance", "z", "r", "radius"),
    "y": ("y", "yy", "ys"),
    "t": ("time", "t", "tt", "ts", "timestamp", "datetime", "date"),
    "u": ("u", "usol", "uu", "us", "value"),
}
_OTHER_AXES = (*_USUAL["y"], "z", "zz", "theta", "angle")
_COUNTER = re.compile(r"#|n|no\.?|nr\.?|i|id|index|row|line|record|scan|sample|unnamed.*|", re.I)
_NUMBER = r"[-+]?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?"
_POSITION_IN_NAME = re.compile(
    rf"(?:x\s*=\s*({_NUMBER})\s*([a-zµ]*)|(?<![\d.,])((?:(?<![^\s_(])-)?\d+(?:[.,]\d+)?)\s*(um|µm|mm|cm|m|km|in|ft)\b)",
    re.I,
)


def numbers(text: str, what: str) -> list[float]:
    """A list typed as `0.1,0.2`, or as `0,1;0,2` with decimal commas."""
    parts = text.replace(",", ".").split(";") if ";" in text else text.replace(",", " ").split()
    try:
        values = [float(part) for part in parts if part.strip()]
    except ValueError:
        values = []
    if not values or not np.isfinite(values).all():
        raise InputError(f"{what} must be numbers separated by commas, not {text!r}.")
    return values


def find(table: Table, role: str, key: Key, taken: Sequence[int | None] = ()) -> int | None:
    """The column that the user named, or else the one with a usual name for this role."""
    if key is not None:
        return table.position(key)
    usual = (table.position(name) for name in _USUAL[role] if name in table)
    return next((at for at in usual if at not in taken), None)


def _span(key: Key) -> tuple[float, float] | None:
    """The ends of an even axis that is given as `FIRST:LAST` in place of a name."""
    match = re.fullmatch(r"([-+\d.eE]+):([-+\d.eE]+)", key) if isinstance(key, str) else None
    return (numbers(match[1], "FIRST")[0], numbers(match[2], "LAST")[0]) if match else None


def _missing(table: Table, role: str) -> InputError:
    names = ", ".join(table.names[:12]) + (", ..." if len(table.names) > 12 else "")
    return InputError(
        f"{table.source}: which {table.noun} is {role}? It has: {names}. Name it with --{role}. "
        "For one column a sensor, give --positions. For a grid without axes, give --x FIRST:LAST, "
        "--t FIRST:LAST and --rows."
    )


def _counts_rows(table: Table, at: int) -> bool:
    values = table.array(at)
    whole = values.ndim == 1 and (len(values) > 1 or values[0] % 1 == 0)
    return bool(whole and not table.units[at] and (np.diff(values) == 1).all())


def _in_time_units(table: Table, at: int) -> bool:
    try:
        return bool(table.units[at] and convert(1.0, table.units[at], "s"))
    except InputError:
        return False


def time_column(table: Table, key: Key) -> int:
    """The one named, else one with dates or a unit of time, else the first that is no counter.

    The table may be a whole log, or the first row of one that is still being written.
    """
    named, numeric = find(table, "t", key), table.numeric() or [0]
    if named is not None and (key is not None or named in numeric):
        return named
    if timed := [at for at in numeric if _in_time_units(table, at)]:
        return timed[0]
    first, second = (numeric * 2)[:2]
    if not _counts_rows(table, first):
        return first
    values = table.array(second)
    rises = values.ndim == 1 and len(values) > 1 and (np.diff(values) > 0).all()
    if rises or _COUNTER.fullmatch(table.names[first].strip()):
        raise InputError(
            f"{table.source}: the column '{table.names[first]}' may only count the rows. "
            "Name the time with --t."
        )
    return first


def sensor_columns(
    table: Table, keys: Sequence[str | int] | None, time: int, taken: Collection[int]
) -> list[int]:
    """Those named, where `*` matches any text. Else all that are left, but for a row counter."""
    left = [at for at in table.numeric() if at != time and at not in taken]
    if keys is None:
        return [at for at in left if not (at < time and _counts_rows(table, at))]
    columns = []
    for key in keys:
        alike = [at for at in left if fnmatch(table.names[at].lower(), str(key).lower())]
        columns += alike if "*" in str(key) and alike else [table.position(key)]
    return columns


def _logger(
    table: Table,
    t: Key,
    sensors: Sequence[str | int] | None,
    positions: Sequence[float] | None,
    inputs: dict[str, int],
) -> Samples | None:
    """One column a sensor. None if there are no positions, given or in the columns' names."""
    placed = [name for name in table.names if _POSITION_IN_NAME.search(name)]
    if sensors is None and positions is None and len(placed) < 2:
        return None
    time = time_column(table, t)
    columns = sensor_columns(table, sensors, time, inputs.values())
    units = {"t": table.units[time]}
    if positions is None:
        found = {at: _POSITION_IN_NAME.search(table.names[at]) for at in columns}
        stated = {at: (m[1] or m[3], m[2] or m[4] or "") for at, m in found.items() if m}
        if (
            len(stated) < (len(columns) if sensors else 2)
            or len({u for _, u in stated.values()}) > 1
        ):
            if sensors is None:
                return None
            raise InputError("Give --positions: one for each of the sensors, in their order.")
        columns = list(stated)
        kinds = {_POSITION_IN_NAME.sub("", table.names[at]).lower() for at in columns}
        if sensors is None and len(kinds) > 1:
            raise InputError(
                f"{table.source}: columns of several kinds name a position "
                f"({', '.join(table.names[at] for at in columns[:8])}). Choose with --sensors."
            )
        positions = [float(number.replace(",", ".")) for number, _ in stated.values()]
        units["x"] = stated[columns[0]][1]
    if len(columns) != len(positions) or time in columns:
        names = ", ".join(table.names[at] for at in columns[:16])
        raise InputError(
            f"{table.source}: there are {len(positions)} positions for {len(columns)} columns "
            f"({names}), with '{table.names[time]}' as the time. Choose columns with --sensors "
            "and --t."
        )
    u = np.column_stack([table.column(at, gaps=True) for at in columns])
    written = {table.units[at] for at in columns} - {""}
    stated_units = sorted(unit for unit in written if not _POSITION_IN_NAME.fullmatch(unit))
    if len(stated_units) > 1:
        raise InputError(
            f"{table.source}: the sensors' columns are in different units "
            f"({', '.join(stated_units)}). Give them the same unit in the header."
        )
    units["u"] = "".join(stated_units)
    times = table.column(time, gaps=True)
    across, along = np.meshgrid(positions, times)
    series = {k: table.column(at, gaps=True)[:, None] + 0 * across for k, at in inputs.items()}
    samples = Samples.of(across, along, u, series)
    places = (f"{_label(table, at)} at {x:g}" for at, x in zip(columns, positions, strict=True))
    note = f"The time is {_label(table, time)}. Sensors: {', '.join(places)}."
    units = {role: units[role] for role in "xtu" if units.get(role)}
    return replace(samples, units=units, notes=(note, *samples.notes))


def _label(table: Table, at: int) -> str:
    """A column's name, or its place where the name is long, missing or not its own."""
    name = table.names[at]
    own = len(name) <= 30 and not name.isdecimal() and table.names.count(name) == 1
    return f"'{name}'" if own else f"column {at}"


def read_samples(
    path: str | Path,
    *,
    x: Key = None,
    t: Key = None,
    u: Key = None,
    sensors: Sequence[str | int] | None = None,
    positions: Sequence[float] | None = None,
    rows: str | None = None,
    inputs: Sequence[str | int] = (),
    **options: Any,
) -> Samples:
    """Read samples from any file that `svpen_core.read_table` reads.

    Parameters
    ----------
    path : str or Path
        Rows of x, t and u, a logger's table with one column a sensor, or a grid of values.
    x, t, u : str or int, optional
        The name or index of a column or array, if it has no usual name. An axis of a grid may
        also be `"FIRST:LAST"`.
    sensors : sequence of str or int, optional
        A logger's columns. `*` matches any text.
    positions : sequence of float, optional
        Where those sensors are. Not needed if the columns have names like `T5cm`.
    rows : {"x", "t"}, optional
        What a grid's rows are, if its shape does not show it.
    inputs : sequence of str or int
        Columns that hold measured inputs, such as a heater's power.
    **options
        Passed to `svpen_core.read_table`.
    """
    if rows not in (None, "x", "t"):
        raise InputError(f"rows is x or t, not {rows!r}.")
    table = read_table(path, **options)
    keys, spans = {"x": x, "t": t, "u": u}, {"x": _span(x), "t": _span(t)}
    inputs = [inputs] if isinstance(inputs, str) else inputs
    driving = {table.names[at]: at for at in map(table.position, inputs)}
    wide = sensors is not None or positions is not None
    wide = wide or (x is None and u is None and find(table, "x", None) is None)
    if wide and (samples := _logger(table, t, sensors, positions, driving)) is not None:
        return samples

    at: dict[str, int] = {}
    for role, key in keys.items():
        if (
            not spans.get(role)
            and (column := find(table, role, key, list(at.values()))) is not None
        ):
            at[role] = column
    taken = [*at.values(), *driving.values()]
    others = [i for i in table.numeric() if i not in taken and np.prod(table.shape(i)) > 1]
    grids = [i for i in others if len(table.shape(i)) == 2]
    if "u" not in at and len(grids or others) == 1:
        at["u"] = (grids or others)[0]
    for axis in (table.position(name) for name in _OTHER_AXES if name in table):
        if axis in others and axis not in at.values() and np.ptp(table.array(axis)) > 0:
            raise InputError(
                f"{table.source}: '{table.names[axis]}' is a second space coordinate, and this "
                "reads one. For a dense field use `svpen pde fields`; else keep one line of it."
            )
    for role in keys:
        if role not in at and not spans.get(role):
            raise _missing(table, role)
    if len(set(at.values())) < len(at):
        raise InputError(f"{table.source}: x, t and u must be three different {table.noun}s.")

    arrays = {role: table.array(column) for role, column in at.items()}
    series = {name: table.array(column) for name, column in driving.items()}
    if arrays["u"].ndim == 2 and all(arrays.get(role, np.ones(1)).ndim == 1 for role in "xt"):
        arrays = _on_axes(table.source, arrays, spans, rows)
    elif len(arrays) < 3:
        raise InputError(f"{table.source}: FIRST:LAST makes an axis only for a grid of values.")
    units = {role: table.units[column] for role, column in at.items() if table.units[column]}
    samples = Samples.of(arrays["x"], arrays["t"], arrays["u"], series)
    note = ", ".join(f"{role} is {_label(table, column)}" for role, column in at.items()) + "."
    return replace(samples, units=units, notes=(note, *samples.notes))


def _on_axes(
    source: str,
    arrays: dict[str, Array],
    spans: dict[str, tuple[float, float] | None],
    rows: str | None,
) -> dict[str, Array]:
    """A grid with its two axes, as three arrays of one shape."""
    u = arrays["u"]
    fitting = [
        way
        for way in ("xt", "tx")
        if rows in (None, way[0])
        and all(len(arrays[r]) == n for r, n in zip(way, u.shape, strict=True) if r in arrays)
    ]
    if len(fitting) != 1:
        lengths = " and ".join(f"{len(arrays[r])} values of {r}" for r in "xt" if r in arrays)
        raise InputError(
            f"{source}: u has the shape {u.shape}, which does not show which way it lies. Give "
            "--rows x if each row is a position, or --rows t if each row is a time."
            if fitting
            else f"{source}: u has the shape {u.shape}, which does not match {lengths}."
        )
    axes = [
        np.linspace(*span, size) if (span := spans[role]) else arrays[role]
        for role, size in zip(fitting[0], u.shape, strict=True)
    ]
    return dict(zip(fitting[0], np.meshgrid(*axes, indexing="ij"), strict=True)) | {"u": u}
