"""The tables `axis`, `value` and `noise` under `[data]`, and their short forms."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ..._base.arrays import Array
from ..._base.exceptions import InputError
from ..._base.numbers import NUMBER, tidy
from ..._base.rows import MAX_POINTS
from ..._base.settings import Settings
from ..._base.units import quantity, split_quantity
from .table import Table, name_index

ALL = ("all", "all others")


def _plain(given: Any, key: str) -> Any:
    """An array as a list, or as a table with its unit if it carries one."""
    given, unit = split_quantity(given)
    if isinstance(given, np.ndarray | np.generic):
        given = np.asarray(given).tolist()
    return given if unit is None else {key: given, "unit": unit}


class Span(Settings):
    """A range of columns or rows, with both ends included."""

    first: int | str = 0
    """Its first: a name, or a position from 0."""
    last: int | str = -1
    """Its last. The default is the last in the file."""


Several = Literal["all", "all others"] | list[int | str] | Span


class Axis(Settings):
    """A column, a row, a list of values, or an even grid."""

    column: int | str | None = None
    """A column or an array: its name, or its position from 0."""
    row: NonNegativeInt | Literal["header"] | None = None
    """For a file with one observation a row: the row that holds the axis, from 0, or "header"."""
    values: list[float] | None = None
    """The points themselves."""
    start: float | str | None = None
    """The first point of an even grid."""
    step: float | str | None = None
    """The distance between its points."""
    stop: float | str | None = None
    """Its last point. With a data file, start and step are enough."""
    count: PositiveInt | None = None
    """The number of its points."""
    unit: str | None = None
    """The unit of the axis. The default is the one that the file states."""

    @staticmethod
    def shorthand(given: Any) -> Any:
        given = _plain(given, "values")
        if isinstance(given, list | tuple):
            return {"values": given}
        return {"column": given} if isinstance(given, int | str) else given

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        grid = [key for key in ("start", "step", "stop", "count") if getattr(self, key) is not None]
        ways = [key for key in ("column", "row", "values") if getattr(self, key) is not None]
        if len(ways + grid[:1]) > 1:
            raise InputError(
                f"Give the axis in one way, not by both {' and '.join((ways + grid)[:2])}."
            )
        if grid and (self.start is None or (self.step is None and self.stop is None)):
            raise InputError("An even axis needs start, and two of step, stop and count.")
        if self.values == []:
            raise InputError("The list of points is empty.")
        return self

    @property
    def stated(self) -> bool:
        """Whether the points are given here, and not by the data file."""
        return self.values is not None or self.start is not None

    @property
    def complete(self) -> bool:
        """Whether the number of points is given too."""
        return self.values is not None or [self.step, self.stop, self.count].count(None) < 2

    def points(self, found: int | None = None) -> Array | None:
        """The stated points. `found` is how many the data have."""
        if self.start is None:
            return None if self.values is None else np.array(self.values, dtype=np.float64)
        unit, count = self.unit or "", self.count
        start = quantity(self.start, unit)
        stop = None if self.stop is None else quantity(self.stop, unit)
        step = None if self.step is None else quantity(self.step, unit, difference=True)
        if step == 0 or (step is None and stop == start):
            raise InputError("The points of the axis do not move: check start, step and stop.")
        if step is not None and stop is not None:
            if (stop - start) / step < 0:
                raise InputError(
                    f"The axis cannot go from {start:g} to {stop:g} in steps of {step:g}."
                )
            count = math.floor(min((stop - start) / step + 1e-6, 1e18)) + 1
            if self.count not in (None, count):
                raise InputError(
                    f"start, step and stop of the axis give {count} points, not {self.count}."
                )
        count = count or found
        if count is None:
            raise InputError(
                "With no data file, the axis needs start and two of step, stop and count."
            )
        if count > MAX_POINTS:
            raise InputError(f"The axis has {count:,} points, and the limit is {MAX_POINTS:,}.")
        if step is not None:
            return start + step * np.arange(count, dtype=np.float64)
        return np.linspace(start, start if stop is None else stop, count)


class Value(Settings):
    """One column or array, or several columns or rows with one observation each."""

    column: int | str | None = None
    """A column: its name, or its position from 0."""
    columns: Several | None = None
    """Several: a list, { first = 1, last = 9 }, or "all others"."""
    rows: Several | None = None
    """For a file with one observation a row: a list, { first = 0, last = 9 }, or "all"."""
    array: str | None = None
    """An array of a .mat or .npz file. `column` or `columns` then choose among its observations."""
    unit: str | None = None
    """The unit of the values. The default is the one that the file states."""

    @staticmethod
    def shorthand(given: Any) -> Any:
        if isinstance(given, list | tuple) or (isinstance(given, str) and given in ALL):
            return {"columns": given}
        return {"column": given} if isinstance(given, int | str) else given

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        # { column = "spectra", columns = [9] } can only mean an array and a choice within it.
        if isinstance(self.column, str) and self.columns is not None and self.array is None:
            self.array, self.column = self.column, None
        if self.column is not None and self.columns is not None:
            raise InputError("Give column or columns, not both.")
        if [] in (self.columns, self.rows):
            raise InputError("The list is empty.")
        return self

    @property
    def chosen(self) -> Several | None:
        return self.columns if self.column is None else [self.column]


class Noise(Settings):
    """Standard deviations, given here or read from the file."""

    level: PositiveFloat | str | list[PositiveFloat | str] | None = None
    """One for all points, or one a point."""
    column: int | str | None = None
    """The column or array that holds them."""
    columns: list[int | str] | Span | None = None
    """One column for each observation."""
    unit: str | None = None
    """Their unit, if it is not that of the values."""

    @staticmethod
    def shorthand(given: Any) -> Any:
        given = _plain(given, "level")
        if isinstance(given, str) and not NUMBER.match(tidy(given)):
            return {"column": given}
        return {"level": given} if isinstance(given, float | int | str | list | tuple) else given

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if [self.level, self.column, self.columns].count(None) < 2:
            raise InputError("Give only one of level, column and columns.")
        return self

    @property
    def chosen(self) -> Several | None:
        return self.columns if self.column is None else [self.column]

    def stated(self, unit: str) -> Array | float | str | None:
        """The level as `Problem` takes it. A list is converted to the `unit` of the values."""
        if not isinstance(self.level, list):
            return self.level and self._with_unit(self.level)
        return np.array([quantity(self._with_unit(sd), unit, difference=True) for sd in self.level])

    def _with_unit(self, level: float | str) -> float | str:
        return f"{level!r} {self.unit}" if self.unit and not isinstance(level, str) else level


def positions(table: Table, chosen: Several | None, otherwise: Sequence[int] = ()) -> list[int]:
    """The columns that are chosen one by one or as a range; for "all" or no choice, `otherwise`."""
    if isinstance(chosen, list):
        return [table.position(key) for key in chosen]
    if not isinstance(chosen, Span):
        return list(otherwise)
    first, last = table.position(chosen.first), table.position(chosen.last)
    if first > last:
        raise InputError(f"In {table.source}, '{chosen.first}' comes after '{chosen.last}'.")
    return list(range(first, last + 1))


def among(labels: list[str], chosen: Several | None, source: str) -> list[int]:
    """The same choice among observations, which go by their labels or their positions."""
    return positions(name_index(labels, "observation", source), chosen, range(len(labels)))
