"""A table of rows and columns, which remembers where each cell stood in its file."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..._base.arrays import Array, Indices
from ..._base.exceptions import InputError
from ..._base.numbers import NUMBER, decimal_mark, to_number
from .cells import MISSING, STAMP, amount
from .dates import to_seconds
from .header_units import split_unit
from .table import Table


@dataclass
class Cells:
    """The body of a table, before anyone has asked for a column."""

    numbers: Array
    """Shape (rows, columns); NaN where a cell is not a plain number."""
    lines: Indices
    """The line of the file that each row came from, counted from 1."""
    texts: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    """The cells that are neither plain numbers nor blank, by column and then by row."""
    broken: dict[int, str] = field(default_factory=dict)
    """Rows whose cells cannot be assigned to columns, and why."""
    thousands: dict[str, str] = field(default_factory=dict)
    """For `1,234` and `1.234`, by their mark: the decimal mark to read them with, if known."""
    dates: str = ""
    line_word: str = "line"
    empty: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    """The lines of the file that hold nothing, not even a comment."""
    later_heading: int = 0
    """The line of a heading further down, if there is one: what was read may be its preamble."""


class Sheet(Table):
    """Cells that are not plain numbers are parsed when their column is first asked for."""

    def __init__(
        self,
        cells: Cells,
        names: Sequence[str] = (),
        units: Sequence[str] = (),
        source: str = "",
        numeric: Sequence[int] | None = None,
    ) -> None:
        width = cells.numbers.shape[1]
        self.named = any(names)
        self.headers = list(names) or [""] * width
        self.names = [name or str(at) for at, name in enumerate(self.headers)]
        self.units = [
            unit or split_unit(name)[1]
            for name, unit in zip(self.names, units or [""] * width, strict=True)
        ]
        self.source = source
        self._cells = cells
        self._numeric = list(range(width) if numeric is None else numeric)
        self._pending = set(cells.texts)
        for at in cells.texts:
            if self._first_stamp(at):
                self.units[at] = "s"
            elif at not in self._numeric and (at or width < 5):  # not labels such as 300K
                self._take_unit_from_cells(at)

    @classmethod
    def of(cls, numbers: Array, source: str) -> "Sheet":
        """The columns of a two-dimensional array."""
        return cls(Cells(numbers, np.arange(len(numbers)), line_word="row"), source=source)

    def shape(self, key: str | int) -> tuple[int, ...]:
        return self._cells.lines.shape

    def numeric(self) -> list[int]:
        return self._numeric

    def text(self, key: str | int) -> list[str]:
        at = self.position(key)
        texts = self._cells.texts.get(at, {})
        return [
            texts.get(row, "" if number != number else f"{number:.15g}")
            for row, number in enumerate(self._cells.numbers[:, at].tolist())
        ]

    def array(self, key: str | int, complex_ok: bool = False) -> Array:
        at = self.position(key)
        values = self.block([at])[:, 0].copy()
        texts = self._cells.texts.get(at, {})
        for row in np.flatnonzero(np.isnan(values)).tolist():
            if row in self._cells.broken or not MISSING.fullmatch(texts.get(row, "")):
                raise InputError(self.fault(row, at))
        return values

    def column(self, key: str | int, gaps: bool = False) -> Array:
        at = self.position(key)
        if not gaps and (bad := np.isnan(self.block([at])[:, 0])).any():
            raise InputError(self.fault(int(bad.argmax()), at))
        return self.array(at)

    def block(self, positions: Sequence[int]) -> Array:
        """These columns, with NaN wherever `fault` has something to say. It may be a view."""
        for at in self._pending.intersection(positions):
            self._parse(at)
            self._pending.remove(at)
        side_by_side = list(positions) == list(range(positions[0], positions[-1] + 1))
        chosen = slice(positions[0], positions[-1] + 1) if side_by_side else list(positions)
        return self._cells.numbers[:, chosen]

    def settle_empty_lines(self, length: int | None) -> None:
        """Where a row's place gives its point, an empty line is a gap only if `length` says so."""
        cells = self._cells
        lines, empty = cells.lines, cells.empty
        if len(lines) in (1, length) or not len(empty):
            return
        above = np.setdiff1d(np.arange(lines[0]), empty)[-1]
        spacing = np.gcd.reduce(np.diff(lines))  # 2 in a double-spaced file
        gaps = empty[(above < empty) & (empty < lines[-1]) & ((empty - lines[0]) % spacing == 0)]
        if not len(gaps):
            return
        if len(lines) + len(gaps) != length:
            raise InputError(
                f"{self.source}, {cells.line_word} {gaps[0]} is empty, and may stand for a missing "
                f"value. Write NaN there for a gap, or else delete the {cells.line_word}."
            )
        cells.numbers = np.insert(cells.numbers, np.searchsorted(lines, gaps), np.nan, axis=0)
        cells.lines = np.union1d(lines, gaps)
        moved = np.searchsorted(cells.lines, lines).tolist()
        cells.broken = {moved[row]: fault for row, fault in cells.broken.items()}
        for at, texts in cells.texts.items():
            cells.texts[at] = {moved[row]: text for row, text in texts.items()}

    def place(self, row: int) -> str:
        return f"{self._cells.line_word} {self._cells.lines[row]}"

    def damage(self, row: int, at: int) -> str:
        """The `fault` of a cell without a number, or "" if it is only a gap in the measurement."""
        missing = MISSING.fullmatch(self._cells.texts.get(at, {}).get(row, ""))
        return (
            ""
            if missing and at in self._numeric and row not in self._cells.broken
            else self.fault(row, at)
        )

    def fault(self, row: int, at: int) -> str:
        return self._fault(row, at) + self._skip_advice()

    def _skip_advice(self) -> str:
        if not (line := self._cells.later_heading):
            return ""
        return f" If the table starts at {self._cells.line_word} {line}, set skip = {line - 1}."

    def _fault(self, row: int, at: int) -> str:
        where = f"{self.source}, {self.place(row)}"
        if row in self._cells.broken:
            return f"{where} {self._cells.broken[row]}"
        where += f": column '{self.names[at]}'" if self.named else f": column {at}"
        text = self._cells.texts.get(at, {}).get(row, "")
        if MISSING.fullmatch(text):
            found = f"holds '{text}'" if text else "is blank, NaN or infinite"
            return f"{where} {found}. Give it a value or remove that row."
        if NUMBER.fullmatch(text) and not decimal_mark(text):
            return (
                f"{where} holds '{text}', where the mark may set off decimals or thousands. "
                'Set decimal = "," or "." to say which is the decimal mark.'
            )
        advice = "Correct it or remove that row"
        if at not in self._numeric:
            advice = "Choose a column of numbers"
        elif row == 0 and not self._cells.later_heading:
            advice += f", or set skip = {self._cells.lines[0]} if it stands above the table"
        return f"{where} holds '{text[:60]}', which is not a number. {advice}."

    def _unknown(self, name: str) -> str:
        if self.named:
            return super()._unknown(name) + self._skip_advice()
        return (
            f"There is no column '{name}': no row of names matches the {len(self.names)} columns. "
            "Give the column's position, from 0, or set skip to the count of lines above its name."
        )

    def _short_name(self, name: str) -> str:
        return split_unit(name)[0]

    def _take_unit_from_cells(self, at: int) -> None:
        """A column of cells such as `21.5 °C` holds numbers. Any in another unit stays a fault."""
        texts = self._cells.texts[at]
        if first := amount(next(iter(texts.values()), "")):
            self.units[at], self._numeric = first[1], sorted([*self._numeric, at])
            for row, text in texts.items():
                if (found := amount(text)) and found[1] == first[1]:
                    texts[row] = found[0]

    def _first_stamp(self, at: int) -> re.Match[str] | None:
        texts = self._cells.texts.get(at, {}).values()
        return STAMP.fullmatch(next((text for text in texts if not MISSING.fullmatch(text)), ""))

    def _parse(self, at: int) -> None:
        cells = self._cells
        if self._first_stamp(at):
            self._parse_dates(at)
            return
        texts = {row: text for row, text in cells.texts[at].items() if NUMBER.fullmatch(text)}
        marks = set(map(decimal_mark, texts.values())) - {""}
        own = marks.pop() if len(marks) == 1 else ""
        # Where plain fractions stand beside cells with the other mark, neither settles 1,234.
        mixed = own and own != cells.thousands.get(own) and np.nansum(cells.numbers[:, at] % 1)
        for row, text in texts.items():
            mark = "," if "," in text else "." if "." in text else ""
            decimal = "" if mixed else own or cells.thousands.get(mark, "")
            if decimal or not mark or decimal_mark(text):
                number = to_number(text, decimal)
                cells.numbers[row, at] = number if np.isfinite(number or 0) else np.nan

    def _parse_dates(self, at: int) -> None:
        cells, texts = self._cells, self._cells.texts[at]
        # A date column and the time column after it are one timestamp, whichever is asked for.
        for left in (at - 1, at):
            day, clock = self._first_stamp(left), self._first_stamp(left + 1)
            if day and clock and not day["hour"] and not clock["day"]:
                days, clocks = cells.texts[left], cells.texts[left + 1]
                texts = {row: f"{days[row]} {clocks[row]}" for row in days if row in clocks}
        rows = [row for row, text in texts.items() if STAMP.fullmatch(text)]
        stamps = filter(None, map(STAMP.fullmatch, texts.values()))
        for row in np.flatnonzero(~np.isnan(cells.numbers[:, at])).tolist():
            cells.broken[row] = f"has a bare number among the dates of '{self.names[at]}'."
        cells.numbers[:, at] = np.nan
        try:
            cells.numbers[rows, at] = to_seconds(stamps, cells.dates)
        except InputError as error:
            raise InputError(f"{self.source}: column '{self.names[at]}' {error}") from None
