"""Text tables. Once the dialect is known, NumPy's parser does the bulk of the work."""

import math
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..._base.arrays import Indices
from ..._base.exceptions import InputError
from ..._base.text import open_text
from . import dialect
from .cells import is_value
from .layout import Rows, WiderHeader, find_table
from .lines import Lines
from .sheet import Cells, Sheet
from .table import Table, check_size

_CHUNK_CELLS = 20_000
_QUOTED_LINES = 10  # the most that one quoted cell may run over
_LIST = re.compile(r"(?:[-+\[\]\d.,eE\s]|nan|inf)*+")
_CONTROL = re.compile("[\0-\x08\x0e-\x19]")
_NO_BRACKETS = str.maketrans("[]", "  ")
_SWAP_MARKS = str.maketrans(".,", ",.")


def read_text_table(
    path: Path,
    decimal: str = "",
    separator: str = "",
    skip: int = 0,
    header: bool | None = None,
    dates: str = "",
    encoding: str = "",
) -> Table:
    """Finds the separator, the decimal mark, the names and the units by itself."""
    lines = _read_lines(path, encoding, skip)
    filled, doubtful = np.ones(len(lines), bool), lines.without_leading_number()
    filled[doubtful - 1] = [*map(dialect.has_cells, lines.only(doubtful))]
    kept = np.flatnonzero(filled) + 1
    left_out = np.flatnonzero(~filled[skip:]) + skip + 1
    empty = left_out[[not line.strip(dialect.PADDING) for line in lines.only(left_out)]]
    content = lines.only(kept)
    sample = dialect.sample_of(content)
    if not sample:
        raise InputError(f"{path.name} holds no table of numbers.")
    settled = bool(separator or decimal)
    separator = separator or dialect.find_separator(sample, lines, decimal, path.name)
    sampled = [dialect.raw_cells(line, separator) for line in sample]
    leading = [[*map(dialect.clean, cells[:12])] for cells in sampled]
    written = [cell for cells in leading for cell in cells]
    mark, thousands = dialect.find_marks(written, decimal, commas_usual=separator == ";")
    # A row counts by its numbers, so that the many lines of a long title do not set the width.
    widths: Counter[int] = Counter()
    for cells, start in zip(sampled, leading, strict=True):
        values = sum(map(is_value, start))
        widths[len(cells)] += values * (2 if values == len(start) else 1)

    def table(width: int) -> Sheet:
        check_size(path.name, len(content) * width)
        numbers = np.full((len(content), width), np.nan)
        cells = Cells(numbers, kept, thousands=thousands, dates=dates, empty=empty)
        rows = Rows(
            cells,
            _Parser(cells, separator, mark).parse(content),
            lambda line: dialect.split(lines[line - 1], separator),
            lambda line, count: dialect.split_names(lines[line - 1], separator, count),
            aligned=separator != " ",
        )
        return find_table(rows, path.name, header)

    width = max(widths, key=lambda length: (widths[length], length))
    try:
        found = table(width)
    except WiderHeader as wider:
        found = table(wider.args[0])
    if separator == "," and not found.named and not settled:
        dialect.refuse_split_decimals(path.name, content[:8], sample, width)
    return found


def _read_lines(path: Path, encoding: str, skip: int) -> Lines:
    with open_text(path, encoding) as text:
        opening = text.read(4000).rstrip("\0")
        if len(_CONTROL.findall(opening)) > len(opening) / 20:
            raise InputError(f"{path.name} is not a text file. If it is text, save it as UTF-8.")
        if opening.lstrip(" \t").startswith(("{", "[{", "<?xml", "<!DOCTYPE", "<html")):
            raise InputError(f"{path.name} looks like JSON or markup. Save the numbers as a table.")
        text.seek(0)
        lines = _join_quoted(map(_stripped, text))
        return Lines(chain(("" for _ in islice(lines, skip)), lines))


def _stripped(line: str) -> str:
    """Without its line end, and without the square brackets of a printed list of numbers."""
    line = line.rstrip("\n\0")
    if ("[" in line or "]" in line) and _LIST.fullmatch(line) and re.search(r"\d", line):
        return line.translate(_NO_BRACKETS)
    return line


def _join_quoted(lines: Iterator[str]) -> Iterator[str]:
    """Join a quoted cell that runs over several lines, leaving comment lines to keep the count."""
    ahead: deque[str] = deque()
    while (line := ahead.popleft() if ahead else next(lines, None)) is not None:
        if '"' in line and line.count('"') % 2 and re.search(r'(?:^|[,;\t|])"[^"]*$', line):
            ahead.extend(islice(lines, _QUOTED_LINES - 1 - len(ahead)))
            for count, later in enumerate(ahead, 1):
                if later.count('"') % 2 and re.match(r'(?:[^"]|"")*"(?:[,;\t|]|$)', later):
                    line = " ".join([line, *(ahead.popleft() for _ in range(count))])
                    ahead.extendleft(["#"] * count)
                    break
        yield line


class _Parser:
    """Fills `Cells`: plain numbers into its array, and every other cell into its texts."""

    def __init__(self, cells: Cells, separator: str, mark: str) -> None:
        self.cells, self.width = cells, cells.numbers.shape[1]
        # With the two marks swapped, 1,5 is a plain number and 1.500 is not.
        self.swap: Callable[[str], str] = (
            (lambda text: text.translate(_SWAP_MARKS)) if mark == "," else str
        )
        self.separator = self.swap(separator)

    def parse(self, lines: Sequence[str]) -> Indices:
        """Returns how many cells each line has."""
        # The first lines get a chunk of their own, since names and titles need the slow way.
        edges = [0, *range(4, len(lines), max(4, _CHUNK_CELLS // self.width)), len(lines)]
        lengths = np.full(len(lines), self.width)
        for start, stop in pairwise(edges):
            chunk = [*map(self.swap, lines[start:stop])]
            if not (start and self._parse_chunk(start, chunk)):
                lengths[start:stop] = [
                    self._parse_line(*numbered) for numbered in enumerate(chunk, start)
                ]
        self.cells.numbers[np.isinf(self.cells.numbers)] = np.nan
        return lengths

    def _parse_chunk(self, start: int, chunk: list[str]) -> bool:
        """Succeeds if all the lines have their plain numbers where the last line has them."""
        last = dialect.raw_cells(chunk[-1], self.separator)
        texts: dict[int, list[str]] = {}
        if _all_plain(last) is None:
            texts = {at: [] for at, cell in enumerate(last) if _all_plain([cell]) is None}
        # The cells of the other columns are collected as text, and NumPy is given a 0 for each.
        collectors: Any = {
            at: lambda cell, keep=found.append: keep(cell) or 0 for at, found in texts.items()
        }
        delimiter = None if self.separator == " " else self.separator
        try:
            numbers = np.loadtxt(
                chunk,
                delimiter=delimiter,
                converters=collectors,
                comments=None,
                quotechar='"',
                ndmin=2,
            )
        except ValueError:
            return False
        if len(last) != self.width or numbers.shape != (len(chunk), self.width):
            return False
        for at, found in texts.items():
            numbers[:, at] = [self._store(row, at, cell) for row, cell in enumerate(found, start)]
        self.cells.numbers[start : start + len(chunk)] = numbers
        return True

    def _parse_line(self, row: int, line: str) -> int:
        cells = dialect.raw_cells(line, self.separator)
        inside = cells[: self.width]
        self.cells.numbers[row, : len(inside)] = _all_plain(inside) or [
            self._store(row, at, cell) for at, cell in enumerate(inside)
        ]
        return len(cells)

    def _store(self, row: int, at: int, cell: str) -> float:
        if number := _all_plain([cell]):
            return number[0]
        if text := dialect.clean(self.swap(cell)):
            self.cells.texts[at][row] = text
        return math.nan


def _all_plain(cells: list[str]) -> list[float] | None:
    try:
        return None if "_" in "".join(cells) else [*map(float, cells)]  # float takes 1_0 for 10
    except ValueError:
        return None
