"""Readings from a file or from Python: a row for each operating point, in the model's units."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from svpen_core import (
    Array,
    Indices,
    InputError,
    Settings,
    Table,
    convert,
    read_table,
    unknown_name,
)

from ._air import Ambient
from ._matching import Condition
from ._outputs import OFF_DESIGN_UNITS, SENSORS
from ._points import CONDITIONS, THROTTLES, ambient_of, amount_and_unit

MAX_ROWS = 5000
DAY = 86400
# A column of times in seconds holds dates if its values are beyond this, which is in 1973.
DATES_FROM = 1e8

UNITS = {name: OFF_DESIGN_UNITS[name] for name in (*SENSORS, "tsfc")} | CONDITIONS
# Other names that a column may have. EGT is not among them, as makers put it at T45 or at T5.
ALIASES = {
    "thrust": ("Fn", "net thrust"),
    "fuel_flow": ("Wf", "FF", "fuel"),
    "tsfc": ("sfc",),
    "air_flow": ("W2",),
    "T4": ("burner_temperature",),
    "altitude": ("alt", "pressure altitude"),
    "ambient_pressure": ("Pamb", "P0"),
    "ambient_temperature": ("Tamb", "T0", "OAT", "SAT"),
    "temperature_offset": ("dTamb", "ISA deviation"),
    "mach": ("Mn", "Mach number"),
    "T2": ("TAT",),
    "test": ("flight",),
    "time": ("date", "timestamp", "datetime", "cycles", "cycle", "hours"),
    "engine": ("ESN", "serial"),
}
NAMES = (*UNITS, "test", "time", "engine")


class Column(Settings):
    column: str | int
    """Its name, or its position from 0."""
    unit: str | None = None
    """Its unit, if the file does not state it."""


class Format(Settings):
    """How to read files of readings."""

    columns: dict[str, str | int | Column] = {}
    """The column of each quantity that the file names otherwise, as in `T45 = "EGT"`."""
    rpm: dict[Literal["N1", "N2"], float] = {}
    """For speeds in rpm: those that are 100 %."""
    decimal: str | None = None
    separator: str | None = None
    dates: str | None = None
    skip: int | None = None
    sheet: str | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class Readings:
    values: dict[str, Array]
    """By the names in `UNITS`, with NaN for a gap."""
    places: list[str]
    """What a message calls each row."""
    tests: list[str]
    """The test that each row belongs to: all "" if the file does not say."""
    times: Array
    """NaN if the file has none."""
    description: str
    """What was read, and what was not."""

    def __len__(self) -> int:
        return len(self.places)

    def take(self, rows: Sequence[int] | Indices) -> "Readings":
        values = {name: column[rows] for name, column in self.values.items()}
        places, tests = [self.places[at] for at in rows], [self.tests[at] for at in rows]
        return replace(self, values=values, places=places, tests=tests, times=self.times[rows])

    def by_test(self) -> dict[str, list[int]]:
        """The rows of each test, in the order of time."""
        found: dict[str, list[int]] = {}
        for row in np.argsort(self.times, kind="stable").tolist():
            found.setdefault(self.tests[row], []).append(row)
        return found

    def row(self, at: int) -> dict[str, float]:
        return {
            name: float(x) for name, column in self.values.items() if not np.isnan(x := column[at])
        }

    def condition(self, at: int, inlet_pressure_ratio: float) -> Condition:
        """As a row states it. Where it does not give the ambient air, T2 and P2 stand in."""
        row = self.row(at)
        with blamed_on(self.places[at]):
            ram = Ambient(1, 1, row.get("mach", 0)).total
            if "T2" in row and not states_temperature(row):
                row["ambient_temperature"] = row["T2"] / ram[0]
            if "P2" in row and not states_pressure(row):
                row["ambient_pressure"] = row["P2"] / ram[1] / inlet_pressure_ratio
            for throttle in THROTTLES:
                if (sensor := sensor_of(throttle)) in row:
                    return Condition(ambient_of(row), throttle, row[sensor])
            raise InputError(
                "One of thrust, N1, fuel_flow and T4 must say how hard the engine ran."
            )


def sensor_of(throttle: str) -> str:
    return "T4" if throttle == "burner_temperature" else throttle


def states_temperature(row: Mapping[str, float]) -> bool:
    return "ambient_temperature" in row or "temperature_offset" in row


def states_pressure(row: Mapping[str, float]) -> bool:
    return "ambient_pressure" in row or "altitude" in row


@contextmanager
def blamed_on(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def read(source: Any, form: Format, full: Mapping[str, float]) -> Readings:
    """From a path, rows by name, or columns by name. `full` gives 100 % of thrust and fuel flow."""
    table, strict = _table(source, form, full)
    if not table.names or not (count := table.shape(0)[0]):
        raise InputError(f"{table.source} holds no readings.")
    if count > MAX_ROWS:
        raise InputError(f"{table.source} has {count:,} rows; the limit is {MAX_ROWS:,}. Split it.")
    columns = _columns(table, form)
    taken = {table.position(column.column) for column in columns.values()}
    unused = [name for at, name in enumerate(table.names) if at not in taken]
    if strict and unused:
        raise unknown_name("reading", unused[0], NAMES)
    if "engine" in columns and len(set(table.text(columns["engine"].column))) > 1:
        raise InputError(f"{table.source} is of several engines. Give each a file of its own.")

    places, values = [f"{table.source} row {row + 1}" for row in range(count)], {}
    for name in filter(columns.__contains__, UNITS):
        key, unit = columns[name].column, columns[name].unit
        if len(numbers := table.column(key, gaps=True)) != count:
            raise InputError(f"In {table.source}, the columns are not all of one length.")
        with blamed_on(f"{table.source}, column '{table.names[table.position(key)]}'"):
            numbers = _in_unit(name, numbers, table.unit(key) if unit is None else unit, form, full)
        if name not in CONDITIONS and (wrong := numbers <= 0).any():
            raise InputError(
                f"{places[wrong.argmax()]}: {name} is {numbers[wrong][0]:g} {UNITS[name]}. "
                "State its unit, or leave the cell empty if the sensor was dead."
            )
        if not np.isnan(numbers).all():
            values[name] = numbers
    if (tsfc := values.pop("tsfc", None)) is not None and "thrust" in values:
        known = values.get("fuel_flow", np.full(count, np.nan))
        values["fuel_flow"] = np.where(np.isnan(known), tsfc * values["thrust"] / 1e3, known)
    description = f"{count} rows of {', '.join(values) or 'nothing known'} from {table.source}."
    if unused:
        description += f" Not used: {', '.join(map(repr, unused[:12]))}; see [readings.columns]."
    return Readings(values, places, *_series(table, columns, count), description)


def _table(source: Any, form: Format, full: Mapping[str, float]) -> tuple[Table, bool]:
    """The table, and whether its names were typed, so that an unknown one is a mistake."""
    if isinstance(source, str | PathLike):
        return read_table(Path(source), **form.model_dump(exclude={"columns", "rpm"})), False
    if hasattr(source, "keys"):
        if any(np.ndim(source[name]) for name in source.keys()):  # noqa: SIM118  a data frame
            return Table({str(n): source[n] for n in source.keys()}, source="the readings"), False  # noqa: SIM118
        source = [source]
    if not isinstance(source, Sequence) or not all(isinstance(r, Mapping) for r in source):
        raise InputError('Give the readings as a file, or as rows such as [{"thrust": 117, ...}].')
    arrays: dict[str, Any] = {}
    for key in dict.fromkeys(key for row in source for key in row):
        cells = [row.get(key) for row in source]
        if key in UNITS:
            with blamed_on(f"The reading '{key}'"):
                amounts = [(np.nan, "") if c is None else amount_and_unit(c) for c in cells]
                cells = [_in_unit(key, *amount, form, full) for amount in amounts]
        arrays[key] = cells
    return Table(arrays, source="the readings"), True


def _columns(table: Table, form: Format) -> dict[str, Column]:
    found = {}
    for written, given in form.columns.items():
        if not (name := next((n for n in NAMES if n.lower() == written.lower()), "")):
            raise unknown_name("reading", written, NAMES)
        column = given if isinstance(given, Column) else Column(column=given)
        if isinstance(column.column, int) or column.column in table:  # not every file has each
            found[name] = column
    taken = {table.position(column.column) for column in found.values()}
    for name in NAMES:
        known = (*ALIASES[name], name) if name == "time" else (name, *ALIASES.get(name, ()))
        free = (key for key in known if key in table and table.position(key) not in taken)
        if name not in found and (key := next(free, "")):
            found[name] = Column(column=key)
    return found


def _in_unit(name: str, numbers: Any, unit: str, form: Format, full: Mapping[str, float]) -> Any:
    own = UNITS[name]
    if unit in ("", "-", own):
        return numbers
    if own == "%":
        if unit.lower().replace(" ", "") in ("%rpm", "pct", "percent"):
            return numbers
        if (whole := {**form.rpm}.get(name)) is None:  # type: ignore[call-overload]
            raise InputError(f"Give {name} in %, or set [readings] rpm.{name} to its 100 % in rpm.")
        return 100 * convert(numbers, unit.lower(), "rpm") / whole
    if unit == "%" and name in ("thrust", "fuel_flow"):
        if name not in full:
            raise InputError(f"A share in % needs the {name} at the design point, under [design].")
        return numbers * full[name] / 100
    return convert(numbers, unit, own, difference=name == "temperature_offset")


def _series(table: Table, columns: Mapping[str, Column], count: int) -> tuple[list[str], Array]:
    """The test and the time of each row. Without a column of tests, each date or count is one."""
    tests, times = [""] * count, np.full(count, np.nan)
    if "time" in columns:
        key = columns["time"].column
        times, name = table.column(key), table.names[table.position(key)]
        if table.unit(key) != "s":
            tests = [f"{name} {time:.10g}" for time in times]
        elif times.min() > DATES_FROM:
            tests = (times // DAY).astype(int).astype("datetime64[D]").astype(str).tolist()
    if "test" in columns:
        key = columns["test"].column
        tests = [text.strip() for text in table.text(key)]
        if not tests[0]:
            raise InputError(f"{table.source} row 1 does not say which test it is of.")
        for row in range(1, count):  # people write a test's name only on its first row
            tests[row] = tests[row] or tests[row - 1]
        tests = [f"test {text}" if text.isdecimal() else text for text in tests]
    # A terminal would obey control characters.
    return ["".join(filter(str.isprintable, text)) for text in tests], times
