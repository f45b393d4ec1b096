"""Feed a live soft sensor from lines of text."""

import csv
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, islice

from svpen_core import InputError, Table

from .._data.reading import sensor_columns, time_column
from .live import SoftSensor
from .segments import sources

_MAX_SPOILT = 100  # rows that are kept while a whole one is awaited


@dataclass(frozen=True)
class Columns:
    """By name or by position. Without `sensors`, they are the `count` columns that are left."""

    time: str | None
    sensors: list[str]
    reference: list[str]
    count: int


class _Clock:
    """Keeps time running on when a logger restarts, or its clock is set back or has misread."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.say, self.offset = say, 0.0
        self.latest = self.previous = -math.inf

    def elapsed(self, t: float) -> float:
        previous, self.previous = self.previous, t
        if previous < t < self.latest:  # two rows agree on the earlier time
            self.say(f"The clock went back from {self.latest:.15g}, and is followed from here.")
            self.offset += self.latest - previous
        elif t <= self.latest:
            raise InputError(f"The time {t} is not later than the last one, {self.latest}.")
        self.latest = t
        return t + self.offset


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _seconds(cell: str) -> float:
    """A number, or an ISO date and time; NaN for anything else."""
    if not math.isnan(number := _number(cell)):
        return number
    try:
        moment = datetime.fromisoformat(cell.strip())
    except ValueError:
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _first_row(names: list[str], rows: Iterator[list[str]]) -> tuple[Table, Iterator[list[str]]]:
    """The first whole row as a table, which shows what each column holds, and all rows again."""
    seen, cells = [], [""] * len(names)
    for row in islice(rows, _MAX_SPOILT):
        seen.append(row)
        if len(row) >= len(names) - 1 and any(math.isfinite(_seconds(cell)) for cell in row):
            cells = [*row, ""][: len(names)]
            break
    values = {name: [_seconds(cell)] for name, cell in zip(names, cells, strict=True)}
    dated = {
        name: "s"
        for name, cell in zip(names, cells, strict=True)
        if math.isnan(_number(cell)) and math.isfinite(_seconds(cell))
    }
    return Table(values, dated, "The input"), chain(seen, rows)


def follow(
    sensor: SoftSensor,
    lines: Iterable[str],
    columns: Columns,
    separator: str,
    say: Callable[[str], None],
) -> Iterator[str]:
    """The lines of CSV to print. A line that cannot be used is reported, and the rest go on."""
    if len(separator := separator.replace("\\t", "\t")) != 1:
        raise InputError("The separator is one character.")
    # Each line is read alone, so that a stray quotation mark cannot swallow the next ones.
    parts = (part for line in lines for part in line.removeprefix("\ufeff").splitlines())
    cleaned = (part for part in parts if part.strip() and not part.startswith("# "))
    rows: Iterator[list[str]] = (
        next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in cleaned
    )
    if (first := next(rows, None)) is None:
        raise InputError("No readings came on standard input.")
    if not first[-1].strip() and len(first) > 1 + columns.count + len(columns.reference):
        first.pop()  # each line ends with a separator
    has_header = all(math.isnan(_seconds(cell)) for cell in first[:2])
    names = [
        cell.strip() if has_header and first.count(cell) == 1 else str(at)
        for at, cell in enumerate(first)
    ]
    header, rows = _first_row(names, rows if has_header else chain([first], rows))
    time, references = time_column(header, columns.time), [*map(header.position, columns.reference)]
    inputs = {name: header.position(name) for name in sources(sensor.equation)}
    taken = {*references, *(header.position(k) for k in sensor.equation.inputs if k in header)}
    sensors = sensor_columns(header, columns.sensors or None, time, taken)
    if len(sensors) != columns.count or len(references) not in (0, len(sensor.at)):
        raise InputError(
            f"There are {columns.count} positions for {len(sensors)} columns, and "
            f"{len(references)} references for {len(sensor.at)} of --at. Check --sensors, "
            "--reference and --separator."
        )
    say(f"The time is column {names[time]}. Sensors: {', '.join(names[at] for at in sensors)}.")
    yield "x,t,u,low,high,faults"
    clock, needed = _Clock(say), 1 + max(time, *sensors, *inputs.values())
    for number, row in enumerate(rows, 1):
        values = [_number(cell) for cell in row] + [math.nan] * len(first)
        try:
            # Where a line was cut short or joined to the next, its numbers cannot be trusted.
            if len(row) < needed or "".join(row[len(first) :]).strip():
                raise InputError(f"It has {len(row)} columns, and the first had {len(first)}.")
            if not math.isfinite(t := _seconds(row[time])):
                raise InputError(f"{row[time]!r} is neither a number nor an ISO date and time.")
            found = sensor.update(
                clock.elapsed(t),
                [values[at] for at in sensors],
                {name: values[at] for name, at in inputs.items()},
                [values[at] for at in references] or None,
            )
        except InputError as error:
            say(f"Row {number} was skipped. {error}")
            continue
        for note in found.notes:
            say(f"At {row[time]}: {note}")
        faults = "; ".join(f"{state} at {x:g}" for x, state in found.faults.items())
        for x, u, low, high in zip(sensor.at, found.u, found.low, found.high, strict=True):
            yield f"{x:.10g},{t:.15g},{u:.10g},{low:.10g},{high:.10g},{faults}"
