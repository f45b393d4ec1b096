"""The keys of `[data]` that say which files to read and what in them is the observation."""

import glob
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt

from .._component import InputFile, Settings, locate
from .._exceptions import InputError
from .._units import convert
from .choices import Axis, Noise, Value
from .measurements import Measurements
from .selection import select
from .table import read_table


def _expand(files: Any) -> Any:
    """One file or several, where `*` stands for any part of a name."""
    found = []
    for file in files if isinstance(files, list | tuple) else [files]:
        pattern = isinstance(file, str) and "*" in file
        matches = glob.glob(glob.escape(str(locate(file))).replace("[*]", "*")) if pattern else []  # noqa: PTH207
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

    def load(self, files: Sequence[Path] = ()) -> Measurements:
        """The observations in `files`, or else in `file`. All must be on the same axis."""
        axis, value, noise = self.axis or Axis(), self.value or Value(), self.noise or Noise()
        paths = [Path(file) for file in files or self.file]
        if not paths:
            points = axis.points()
            count = 0 if points is None else len(points)
            unit = value.unit or ""
            levels = noise.levels(unit, count or None)
            return Measurements(np.empty((0, count)), [], levels, points, axis.unit or "", unit)
        keys = {"decimal", "separator", "skip", "header", "dates", "encoding", "sheet"}
        options = {key: getattr(self, key) for key in keys}
        parts = [select(read_table(path, **options), axis, value, noise) for path in paths]
        found = _join(parts, paths)
        if len(found.faults) == len(found.values):
            raise InputError(found.faults[min(found.faults)])
        return found


def _join(parts: list[Measurements], paths: list[Path]) -> Measurements:
    first = parts[0]
    distinct = len({path.name for path in paths}) == len(set(paths))
    labels, faults, values, noise = [], {}, [], []
    for part, path in zip(parts, paths, strict=True):
        if not _same_axis(first, part):
            raise InputError(
                f"{path.name} is not on the same axis as {paths[0].name}. Solve them one at a "
                "time, or give them on the command line, where each may have its own axis."
            )
        faults |= {len(labels) + row: fault for row, fault in part.faults.items()}
        name = path.name if distinct else str(path)
        if len(part.labels) == 1 and not part.labels[0]:
            labels.append(name)
        else:
            labels += [f"{name}: {label}" for label in part.labels] if parts[1:] else part.labels
        values.append(convert(part.values, part.unit, first.unit))
        if part.noise is not None:
            noise.append(convert(part.noise, part.unit, first.unit, difference=True))
    if len(parts) == 1:
        return replace(first, labels=labels)
    if not all(
        np.array_equal(levels, noise[0]) and levels.ndim < 2 for levels in map(np.asarray, noise)
    ):
        each = [
            np.broadcast_to(levels, rows.shape) for levels, rows in zip(noise, values, strict=True)
        ]
        first = replace(first, noise=np.concatenate(each))
    source = f"{first.source}; and {len(parts) - 1} more like it"
    return replace(
        first, values=np.concatenate(values), labels=labels, faults=faults, source=source
    )


def _same_axis(first: Measurements, other: Measurements) -> bool:
    if first.values.shape[1] != other.values.shape[1] or first.axis_unit != other.axis_unit:
        return False
    if first.axis is None or other.axis is None:
        return first.axis is other.axis
    return bool(np.allclose(first.axis, other.axis, rtol=0, atol=1e-9 * np.ptp(first.axis)))
