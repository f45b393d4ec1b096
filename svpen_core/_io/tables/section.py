"""The keys of `[data]` that say which files to read and what in them is the observation."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt

from ..._base.exceptions import InputError
from ..._base.settings import InputFile, Settings, locate
from .choices import Axis, Noise, Value
from .header_units import understood
from .measurements import Measurements
from .selection import select
from .table import Table, read_table


def _expand(files: Any) -> Any:
    """One file or several, where `*` stands for any part of a name."""
    found = []
    for file in files if isinstance(files, list | tuple) else [files]:
        matches = []
        if isinstance(file, str) and "*" in file:
            pattern = glob.escape(str(locate(file))).replace("[*]", "*")
            matches = glob.glob(pattern)  # noqa: PTH207
        found += sorted(matches, key=_natural_order) or [file]
    return found


def _natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


class DataFiles(Settings):
    """Where the observations are."""

    file: Annotated[list[InputFile], BeforeValidator(_expand)] = []
    """A data file, a list of them, or a pattern such as "runs/*.csv"."""
    axis: Annotated[Axis | None, BeforeValidator(Axis.shorthand)] = None
    """The points at which values were measured: a column, a list of numbers, or a table."""
    value: Annotated[Value | None, BeforeValidator(Value.shorthand)] = None
    """What was measured: a column or an array, a list of columns, or a table."""
    noise: Annotated[Noise | None, BeforeValidator(Noise.shorthand)] = None
    """The standard deviation of a value: a number, "0.2 K", one number a point, or a column."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for a file that does not show it."""
    separator: str | None = Field(default=None, min_length=1, max_length=1)
    """The character between cells, if it is not a comma, semicolon, tab, bar or space."""
    skip: NonNegativeInt | None = None
    """How many lines at the top to ignore, if they could be taken for data."""
    header: bool | None = None
    """Whether the first row holds names, if they could be taken for data."""
    dates: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year, for dates that do not show it."""
    encoding: str | None = None
    """The encoding of a text file that is neither Unicode nor Western, such as "gbk"."""
    sheet: str | int | None = None
    """The sheet of a workbook that has several tables: its name, or its position from 0."""

    def table(self, path: Path) -> Table:
        """One file, read with the keys that settle what it leaves ambiguous."""
        keys = ("decimal", "separator", "skip", "header", "dates", "encoding", "sheet")
        return read_table(path, **{key: getattr(self, key) for key in keys})

    def load(
        self, paths: Sequence[Path], conditions: Sequence[str | int] = ()
    ) -> Iterator[Measurements]:
        """The observations, for each run of consecutive files that share an axis and a unit.

        A file that cannot be used becomes a faulty row, unless no file can be used. `conditions`
        are further columns, which hold a value for each observation.
        """
        axis, value, noise = self.axis or Axis(), self.value or Value(), self.noise or Noise()
        if not paths:
            points, unit = axis.points(), value.unit or ""
            none = np.empty((0, 0 if points is None else len(points)))
            axis_unit = axis.unit or ""
            yield Measurements(none, [], noise.stated(unit), points, axis_unit=axis_unit, unit=unit)
            return
        distinct = len({path.name for path in paths}) == len(set(paths))
        run: list[Measurements] = []
        first = None
        for path in paths:
            name = path.name if distinct else str(path)
            try:
                part = select(self.table(path), axis, value, noise, conditions)
            except InputError as error:
                part = Measurements(np.empty((1, 0)), [""], faults={0: str(error)}, conditions=[{}])
            if _usable(part):
                if first and not _same_axis(first, part):
                    yield _join(run)
                    run, first = [], None
                first = first or part
            labels = [f"{name}: {label}" for label in part.labels] if paths[1:] else part.labels
            run.append(replace(part, labels=[name] if part.labels == [""] else labels))
        if not first:
            raise InputError(run[0].faults[0])
        yield _join(run)


def _usable(part: Measurements) -> bool:
    return len(part.faults) < len(part.values)


def _same_axis(first: Measurements, other: Measurements) -> bool:
    units = (first.axis_unit, other.axis_unit), (first.unit, other.unit)
    if first.values.dtype != other.values.dtype:  # one is complex
        return False
    if first.values.shape[1] != other.values.shape[1] or any(
        one != two and understood(one) != understood(two) for one, two in units
    ):
        return False
    if first.axis is None or other.axis is None:
        return first.axis is other.axis
    return bool(np.abs(first.axis - other.axis).max() <= 1e-9 * np.ptp(first.axis))


def _join(parts: list[Measurements]) -> Measurements:
    if len(parts) == 1:
        return parts[0]
    usable = [*filter(_usable, parts)]
    first = usable[0]
    labels = [label for part in parts for label in part.labels]
    values = np.full((len(labels), first.values.shape[1]), np.nan, first.values.dtype)
    noise = np.asarray(first.noise)
    shared = noise.ndim < 2 and all(np.array_equal(noise, np.asarray(p.noise)) for p in usable)
    own_noise = None if shared else np.ones(values.shape)
    faults: dict[int, str] = {}
    start = 0
    for part in parts:
        faults |= {start + row: fault for row, fault in part.faults.items()}
        rows = slice(start, start := start + len(part.values))
        if _usable(part):
            values[rows] = part.values
            if own_noise is not None:
                own_noise[rows] = part.noise
    return replace(
        first,
        values=values,
        labels=labels,
        noise=first.noise if own_noise is None else own_noise,
        # A remark in any one file's header may be a unit, and must not get lost.
        axis_unit=max(part.axis_unit for part in usable),
        unit=max(part.unit for part in usable),
        faults=faults,
        conditions=[row for part in parts for row in part.conditions],
        source=f"{len(parts)} files, such as {first.source}",
    )
