"""Where in a program's output a value or a column stands, and how it is read from there."""

import re
from bisect import bisect_right
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, field_validator

from svpen_core import Array, InputError, Settings, Table, read_table, read_text, unknown_name

from .listing import NUMBER, Block, find_blocks, to_number, without_carriage_control
from .suffixes import is_doubtful, written_out

# Between a label and its number. A lone dot before digits is their decimal point.
_UNIT_AND_LEADER = r"(?:\s*[(\[][^)\]]*[)\]])?(?:[\s=:]|\.{2,}|\.(?!\d)|\.(?=\d+\.)|\bis\b)*+"


class Reading(Settings):
    """Where one output of a program is."""

    output: str = ""
    """The file that the program writes; by default, what it prints."""
    column: str | int | None = None
    """The column to read, by name or position from 0, or the label in front of a single value. By
    default the last column, or a single row."""
    axis: str | int | None = None
    """A column of the output that holds the axis. The output is interpolated to the data's."""
    interpolation: Literal["cubic", "linear"] = "cubic"
    """How that is done. Cubic pieces end at corners and jumps."""
    after: str = ""
    """A marker: read what follows this text, in any letter case and spacing."""
    pattern: str = ""
    """A regular expression. Each match is a row, and each of its groups a column."""
    occurrence: int | None = None
    """Which of several such tables, values or matches: from 0, or -1 for the last. By default the
    only table, the last value, and all matches."""
    skip: int | None = Field(default=None, ge=0)
    """Lines of the output above its table, if they cannot be told from it."""
    separator: str | None = None
    """Between the output's columns, if it cannot be told."""
    decimal: Literal[".", ","] | None = None
    """The output's decimal mark, if it cannot be told."""
    suffixes: Literal["spice", "units"] | None = None
    """Whether `12.5m` is 0.0125, as in SPICE, or 12.5 with a unit. By default it is refused."""

    @field_validator("pattern")
    @classmethod
    def _has_a_group(cls, pattern: str) -> str:
        try:
            if pattern and not re.compile(pattern).groups:
                raise InputError(r"put the number in brackets, as in 'drag = (\S+)'.")
        except re.error as error:
            raise InputError(f"this is no regular expression: {error}.") from None
        return pattern

    @property
    def names(self) -> list[str]:
        """The columns that are asked for by name."""
        keys = (self.column, self.axis)
        return [key for key in keys if isinstance(key, str) and not key.isdecimal()]


class Found(NamedTuple):
    values: Array
    axis: Array | None = None

    @property
    def whole(self) -> bool:
        return bool(np.isfinite(self.values).all())

    def equals(self, other: "Found") -> bool:
        pairs = zip(self, other, strict=True)
        return all(a is None or b is None or np.array_equal(a, b, equal_nan=True) for a, b in pairs)


class _Labelled(NamedTuple):
    line: int
    word: str
    """The word directly before the label, if there is one."""
    number: float


class Output:
    """One file that a call has written. It is parsed once, however much is read from it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._tables: dict[tuple[Any, ...], Table] = {}
        self.copies: list[Path] = []
        """The files that it has written beside itself."""

    def read(self, reading: Reading) -> Found:
        if reading.suffixes == "spice":
            return self._as_spice._read(reading)
        if reading.suffixes or not self._if_scaled:
            return self._read(reading)
        try:
            scaled = self._if_scaled._read(reading)
        except InputError:
            return self._read(reading)
        with suppress(InputError):
            if (found := self._read(reading)).equals(scaled):
                return found
        raise InputError(
            "it has a number like 12.5m, whose letter may be a scale or a unit. "
            'Set suffixes = "spice" to read that as 0.0125, or "units" to read it as 12.5.'
        )

    @cached_property
    def _as_spice(self) -> "Output":
        return self._copy("spice", written_out(self.path.read_bytes()))

    @cached_property
    def _if_scaled(self) -> "Output | None":
        """The other way to read its doubtful numbers, if it has any."""
        text = self.path.read_bytes()
        return self._copy("scaled", written_out(text, True)) if is_doubtful(text) else None

    def _copy(self, tag: str, text: bytes) -> "Output":
        (path := self.path.with_stem(f"{self.path.stem}.{tag}")).write_bytes(text)
        self.copies.append(path)
        return Output(path)

    def _read(self, reading: Reading) -> Found:
        if reading.pattern:
            return _from_table(self._matches(reading), reading)
        if reading.after or reading.occurrence is not None:
            return self._from_listing(reading)
        try:
            found = _from_table(self._table(reading), reading)
        except InputError:
            if not self._is_listing(reading):
                raise
            return self._from_listing(reading)
        # In a plain table the axis does not start again, and no text stands among the numbers.
        plain = found.whole and (found.axis is None or not _starts_again(found.axis))
        return found if plain or not self._is_listing(reading) else self._from_listing(reading)

    @cached_property
    def _lines(self) -> list[str]:
        return read_text(self.path).split("\n")

    @cached_property
    def _blocks(self) -> list[Block]:
        return find_blocks(without_carriage_control(self._lines))

    def _table(self, reading: Reading) -> Table:
        options = reading.model_dump(include={"skip", "separator", "decimal"})
        if (key := tuple(options.values())) not in self._tables:
            self._tables[key] = read_table(self.path, **options)
        return self._tables[key]

    def _is_listing(self, reading: Reading) -> bool:
        """Whether it holds a table with a heading, or the value with the label that is wanted."""
        if reading.separator or reading.decimal == ",":
            return False
        return any(block.headings for block in self._blocks) or bool(self._labelled(reading))

    def _markers(self, reading: Reading) -> list[int]:
        """The lines that hold the marker. Without one, the line before the first to read."""
        skip = reading.skip or 0
        if not reading.after:
            return [skip - 1]
        marker = re.compile(_loosely(reading.after) + _ending(reading.after), re.IGNORECASE)
        found = [at for at, line in enumerate(self._lines) if at >= skip and marker.search(line)]
        if not found:
            raise InputError(f"{self.path.name} has no line with '{reading.after}'.")
        return found

    def _matches(self, reading: Reading) -> Table:
        pattern = re.compile(reading.pattern, re.MULTILINE)
        text = "\n".join(self._lines[max(self._markers(reading)[0], 0) :])
        rows = [[to_number(cell or "") for cell in m.groups()] for m in pattern.finditer(text)]
        if not rows:
            raise InputError(f"nothing in {self.path.name} matches the pattern.")
        if reading.occurrence is not None:
            rows = [_chosen(rows, reading.occurrence, "matches")]
        names = {number - 1: name for name, number in pattern.groupindex.items()}
        columns = {names.get(at, str(at)): column for at, column in enumerate(np.array(rows).T)}
        return Table(columns, source="the pattern")

    def _sections(self, reading: Reading) -> list[range]:
        """The lines from each marker on, up to one that differs from it only in its numbers."""
        markers, count = self._markers(reading), len(self._lines)
        words = map(_loosely, re.split(r"\s*\d[\d.]*\s*", reading.after))
        alike = re.compile(r"\s*\d[\d.]*\s*".join(words), re.IGNORECASE)
        numbered = re.search(r"[^\W\d]", reading.after) and re.search(r"\d", reading.after)
        others = {at for at, line in enumerate(self._lines) if numbered and alike.search(line)}
        ends = [*sorted(others.difference(markers)), count]
        return [range(at, ends[bisect_right(ends, at)]) for at in markers]

    def _labelled(self, reading: Reading) -> list[float]:
        """The numbers that follow the label, or else the marker. After a marker, only the first."""
        label = reading.column if reading.names else reading.after
        if not isinstance(label, str) or not label or reading.axis is not None:
            return []
        value = re.compile(
            rf"(?:\b([^\W\d]+) )??(?<!\w){_loosely(label)}(?!(?<=\w)\w){_UNIT_AND_LEADER}"
            rf"(\d+,\d|{NUMBER})",  # with a comma in it, a number must not be read in part
            re.IGNORECASE,
        )
        found = [
            _Labelled(at, match[1] or "", to_number(match[2]))
            for at, line in enumerate(self._lines)
            for match in value.finditer(line)
        ]
        sections = self._sections(reading)
        if not reading.after:
            return self._own(label, [each for each in found if each.line > sections[0].start])
        starts = {section.start for section in sections}
        found = [each for each in found if not each.word or each.line in starts] or found
        firsts = (next((each for each in found if each.line in part), None) for part in sections)
        return [each.number for each in dict.fromkeys(firsts) if each]

    def _own(self, label: str, found: list[_Labelled]) -> list[float]:
        """Those with just this label. A longer one serves if it is the only one that ends so."""
        found = [each for each in found if not each.word] or found
        if len(words := dict.fromkeys(each.word.lower() for each in found)) > 1:
            labels = " and ".join(f"'{word} {label}'" for word in [*words][:4])
            raise InputError(f"{self.path.name} has {labels}. Give the whole label.")
        return [each.number for each in found]

    def _from_listing(self, reading: Reading) -> Found:
        tables = self._fitting(reading)
        # With no column named, a number directly after the marker is what was meant.
        if (not tables or reading.column is None) and (values := self._labelled(reading)):
            which = -1 if reading.occurrence is None else reading.occurrence
            return Found(np.array([_chosen(values, which, "such values")]))
        if not tables:
            wanted = " and ".join(f"'{name}'" for name in reading.names) or "numbers"
            place = f" after '{reading.after}'" if reading.after else ""
            seen = dict.fromkeys(", ".join(b.headings[0]) for b in self._blocks if b.headings)
            others = f" Its tables have the columns {'; '.join([*seen][:6])}." if seen else ""
            raise InputError(f"{self.path.name} has no table with {wanted}{place}.{others}")
        if len(tables) > 1 and reading.occurrence is None:
            lines = ", ".join(str(first + 1) for first in [*tables][:6])
            raise InputError(
                f"{self.path.name} has {len(tables)} such tables, from the lines {lines}. Name the "
                'column, set after = "TEXT ABOVE IT", or set occurrence = -1 for the last.'
            )
        return _from_table(_chosen([*tables.values()], reading.occurrence or 0, "tables"), reading)

    def _fitting(self, reading: Reading) -> dict[int, Table]:
        """The tables that have the columns, by their first line. After a marker, only the next."""
        fitting = {}
        for block in self._blocks:
            if reading.after or (block.headings and (reading.names or len(block.rows) > 1)):
                for table in reversed(block.tables(self.path.name)):
                    if all(name in table for name in reading.names):
                        fitting[block.first] = table
        sections = self._sections(reading)
        if not reading.after:
            return {first: table for first, table in fitting.items() if first > sections[0].start}
        # A marker inside a table is only the title of its next page.
        opening = [s for s in sections if not any(b.first < s.start < b.last for b in self._blocks)]
        firsts = (next((first for first in fitting if first in part[1:]), None) for part in opening)
        return {first: fitting[first] for first in firsts if first is not None}


def _loosely(text: str) -> str:
    return r"\s+".join(map(re.escape, text.split()))


def _ending(marker: str) -> str:
    """A marker that ends in a number matches no other number: case 1 is not case 10."""
    if re.search(r"\.\d+\s*$", marker):
        return r"0*(?!\d)"
    return r"(?!\d|\.\d*[1-9])" if re.search(r"\d\s*$", marker) else ""


def _starts_again(axis: Array) -> bool:
    return bool((axis[2:] == axis[0]).any() and axis[1] != axis[0])


def _chosen(found: list[Any], which: int, what: str) -> Any:
    if not -len(found) <= which < len(found):
        raise InputError(f"occurrence is {which}, but there are {len(found)} {what}, from 0.")
    return found[which]


def _from_table(table: Table, reading: Reading) -> Found:
    axis = None if reading.axis is None else table.column(reading.axis)
    if isinstance(reading.column, str) and not reading.column.isdecimal():
        return Found(_named(table, reading.column), axis)
    if reading.column is not None:
        return Found(table.array(reading.column, complex_ok=True), axis)
    if not (numeric := table.numeric()):
        raise InputError("it holds no numbers.")
    last = table.array(numeric[-1], complex_ok=True)
    return Found(last if last.size > 1 else np.concatenate([*map(table.array, numeric)]), axis)


def _named(table: Table, name: str) -> Array:
    """A column of this name, or else the number in the row that starts with it."""
    if name not in table and (numeric := table.numeric()) and numeric[0] > 0:
        labels = [label.rstrip(" =:").casefold() for label in table.text(0)]
        if name.casefold() not in labels:
            raise unknown_name("output", name, labels)
        row = max(at for at, label in enumerate(labels) if label == name.casefold())
        cells = [table.text(at)[row] for at in range(len(table.names))]
        before, after = cells[1 : numeric[0]], cells[numeric[0] + 1 :]
        # As in `mass = 0.5E 02`, or `temp at node 12 = 5.5`.
        if any(re.match(NUMBER, cell) for cell in before) or after[:1] == ["="]:
            raise InputError(f"several numbers follow '{name}'. Give the whole label.")
        return table.array(numeric[0])[[row]]
    return table.array(name, complex_ok=True)
