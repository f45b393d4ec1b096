"""Observations as they come out of users' files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from ..._base.arrays import Array
from ..._base.exceptions import abridged
from .header_units import unit_suffix
from .table import Table


class Reading(NamedTuple):
    """One of the conditions of an observation, such as its pressure."""

    value: float
    unit: str


@dataclass
class Measurements:
    """Any number of observations on one axis, in the units that the user stated."""

    values: Array
    """Shape (observations, points). It has no rows if the data give only an axis."""
    labels: list[str]
    """A name for each observation: its file or its column. One empty name stands for the file."""
    noise: Array | float | str | None = None
    """Standard deviations that broadcast against `values`, or a text such as "2 %" or "5 mV"."""
    axis: Array | None = None
    axis_name: str = ""
    """Where in the file the axis is."""
    axis_unit: str = ""
    unit: str = ""
    faults: dict[int, str] = field(default_factory=dict)
    """Why an observation among several cannot be used, by row. Its values are NaN."""
    source: str = ""
    """What was read, in a line for the user: the file, the columns, the number of rows."""
    titles: tuple[str, str] = ("", "")
    """What the file calls the axis and the values, if anything."""
    rows: list[int] | None = None
    """If the file has one observation a row: which rows these are, of `height`."""
    height: int = 0
    conditions: list[dict[str | int, Reading]] = field(default_factory=list)
    """For each observation: the further columns that were asked for."""

    def part(self, start: int, stop: int) -> Self:
        """Some of the observations."""
        noise = self.noise
        if isinstance(noise, np.ndarray) and noise.ndim == 2 and len(noise) > 1:
            noise = noise[start:stop]
        faults = {row - start: self.faults[row] for row in range(start, stop) if row in self.faults}
        values, labels = self.values[start:stop], self.labels[start:stop]
        return replace(self, values=values, labels=labels, noise=noise, faults=faults)

    def along(self, table: Table, at: int | None) -> Self:
        """Take the axis from this column, if there is one."""
        if at is not None:
            self.axis, self.axis_name = table.column(at), name_of(table, at)
            self.axis_unit = table.units[at] or unit_suffix(table.names[at], axis=True)
            self.titles = title_of(table, at), self.titles[1]
        return self


def faults_in(values: Array, explain: Callable[[int, int], str]) -> dict[int, str]:
    """By observation, what is wrong with its first point that is neither a number nor a gap."""
    faults: dict[int, str] = {}
    for row, point in np.argwhere(np.isnan(values)).tolist():
        if row not in faults and (fault := explain(row, point)):
            faults[row] = fault
    return faults


def name_of(table: Table, at: int) -> str:
    return f"column {at}" if table.names[at] == str(at) else f"'{table.names[at]}'"


def title_of(table: Table, at: int) -> str:
    return "" if table.names[at] == str(at) else table.names[at]


def listing(table: Table, chosen: Sequence[int]) -> str:
    return abridged([table.names[at] for at in chosen], 12)
