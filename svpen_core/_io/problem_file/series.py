"""Data files that hold several series over one axis: named outputs, and the inputs behind them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..._base.arrays import Array, Mask
from ..._base.exceptions import InputError
from ..._base.layout import flatten
from ..._base.units import convert
from ..._spec.observations import Observations
from ..tables.choices import Value
from ..tables.header_units import split_unit, unit_of
from ..tables.measurements import Measurements, name_of
from ..tables.sheet import Sheet
from ..tables.table import Table
from .data_section import Column, Data, columns_of

Part = tuple[Measurements, list[Path], dict[str, Any]]
"""What one problem gets: the measurements, their files, and further settings for its model."""


def parts_of(data: Data, files: list[Path], conditions: Sequence[str | int]) -> Iterator[Part]:
    """Files that share an axis make one part, unless each holds several series."""
    if not files or not (data.inputs or data.in_series):
        if data.inputs:
            raise InputError("[data] inputs needs a data file.")
        for found in data.load([] if data.columns else files, conditions):
            yield found, files, {}
        return
    if not data.axis or data.axis.column is None:
        raise InputError('[data] inputs needs the column of the axis, as in axis = "time".')
    for file in files:
        table = data.table(file)
        if data.in_series:
            found = _outline(data, table, file, conditions)
        else:
            found = next(data.load([file], conditions))
        settings = {"signals": _signals(data, table, found)} if data.inputs else {}
        yield found, [file], settings


def named_series(
    data: Data, file: Path, kept: Mask | None, units: Mapping[str, str]
) -> Observations:
    """The one observation in a file whose `outputs` run down their columns."""
    table, series = data.table(file), {}
    for name, chosen in data.columns.items():
        values, unit = _read(table, name, chosen)
        values = convert(values, unit, units[name]) if unit and units.get(name) else values
        series[name] = values if kept is None else values[kept]
    vector, layout = flatten(series, "The observation")
    return Observations(vector[None], layout, labels=[file.name])


def _outline(data: Data, table: Table, file: Path, conditions: Sequence[str | int]) -> Measurements:
    """The axis, and the line that says what was read."""
    places = [table.position(chosen.column) for chosen in data.columns.values()]
    found = next(
        data.model_copy(update={"value": Value(column=places[0])}).load([file], conditions)
    )
    names = ", ".join(name_of(table, at) for at in places)
    source = f"{table.source}: {names} against {found.source.rpartition(' against ')[2]}"
    return replace(found, unit="", source=source, titles=(found.titles[0], ""))


def _signals(data: Data, table: Table, found: Measurements) -> Table:
    """The axis, and then each input under the model's name for it. Windows do not cut them."""
    assert found.axis is not None
    arrays, units = {"axis": found.axis}, {"axis": found.axis_unit}
    for name, chosen in columns_of(data.inputs or []).items():
        arrays[name], units[name] = _read(table, name, chosen)
    found.source += f", driven by {', '.join([*arrays][1:])}"
    return Table(arrays, units, table.source)


def _read(table: Table, name: str, chosen: Column) -> tuple[Array, str]:
    """A column with its gaps, and its unit. A word among its numbers is refused."""
    at = table.position(chosen.column)
    values = table.column(at, gaps=True)
    if isinstance(table, Sheet):
        for row in np.flatnonzero(np.isnan(values)).tolist():
            if fault := table.damage(row, at):
                raise InputError(fault)
    # The brackets in a model's own name, as in y[1] or der(x), hold no unit.
    unit = "" if table.unit(at) == split_unit(name)[1] else table.unit(at)
    return values, unit_of(chosen.unit, unit)
