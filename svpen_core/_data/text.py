"""Text tables: finds the separator and the decimal mark, then leaves the bulk to NumPy's parser."""

import csv
import math
import re
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from .._decode import open_text
from .._exceptions import InputError
from .cells import DAY, NUMBER, decimal_mark, is_value, tidy
from .layout import Rows, WiderHeader, find_table
from .sheet import Cells, Sheet
from .table import Table, check_size
from .trends import is_even

SEPARATORS = "\t;| ,"  # in order of preference when two explain the rows equally well
_COMMENT = re.compile(r"\s*\"?(?:#(?!N/A|NV\b|[A-Z/0]+[!?])|%|//|!|```|\x1a)")
_COMMENT_STARTS = frozenset('#%/!`\x1a"')
_RULE = re.compile(r"[-=_+|: \t]*(?:---|===|___)[-=_+|: \t]*")
_WORD = re.compile(
    rf'(?i)"[^"]*"|{DAY},? +\d\d?:\d\d\S*(?: [ap]m\b)?|\d\d?:\d\d\S* [ap]m\b|[^ \t]+'
)
_SWAP_MARKS = str.maketrans(".,", ",.")
_CHUNK_CELLS = 20_000


def read_text(
    path: Path,
    decimal: str = "",
    separator: str = "",
    skip: int = 0,
    header: bool | None = None,
    dates: str = "",
    encoding: str = "",
) -> Table:
    lines = _read_lines(path, encoding)
    kept = [at for at in range(skip, len(lines)) if _has_cells(lines[at])]
    content = [lines[at] for at in kept]
    sample = _sample(content)
    if not sample:
        raise InputError(f"{path.name} holds no table of numbers.")
    separator = separator or _find_separator(sample, lines, content, decimal, path.name)
    sampled = [_split(line[:300], separator) for line in sample]
    mark, thousands = read_marks([c for row in sampled for c in row], decimal, separator == ";")
    # A row counts by its numbers, so that the many lines of a long title do not set the width.
    widths: Counter[int] = Counter()
    for line, cells in zip(sample, sampled, strict=True):
        length = len(cells if len(line) <= 300 else _raw_cells(line, separator))
        values = sum(map(is_value, cells[:8]))
        widths[length] += values * (2 if values == len(cells[:8]) else 1)
    width = max(widths, key=lambda length: (widths[length], length))

    def table(width: int) -> Sheet:
        check_size(path.name, len(content) * width)
        numbers = np.full((len(content), width), np.nan)
        cells = Cells(numbers, np.array(kept) + 1, thousands=thousands, dates=dates)
        rows = Rows(
            cells,
            np.array(_fill(cells, content, separator, mark)),
            lambda line: _split(lines[line - 1], separator),
            lambda line, count: _headings(lines[line - 1], separator, count),
            first_line=skip + 1,
            aligned=separator != " ",
        )
        return find_table(rows, path.name, header)

    try:
        found = table(width)
    except WiderHeader as wider:
        found = table(wider.args[0])
    if separator == "," and not found.named and not decimal:
        _refuse_split_decimals(path.name, content, sample, width)
    return found


def _read_lines(path: Path, encoding: str) -> list[str]:
    with open_text(path, encoding) as text:
        lines = [line.rstrip("\n\0") for line in text]
    for at in [at for at, line in enumerate(lines) if '"' in line and line.count('"') % 2]:
        _join_quoted(lines, at)
    return lines


def _join_quoted(lines: list[str], at: int) -> None:
    """Join a quoted cell that runs over several lines, leaving empty lines to keep the count."""
    if lines[at].count('"') % 2 and re.search(r'(?:^|[,;\t|])"[^"]*$', lines[at]):
        for end in range(at + 1, min(at + 10, len(lines))):
            if lines[end].count('"') % 2 and re.match(r'(?:[^"]|"")*"(?:[,;\t|]|$)', lines[end]):
                lines[at : end + 1] = [" ".join(lines[at : end + 1])] + [""] * (end - at)
                return


def _has_cells(line: str) -> bool:
    if line[:1].isdigit():
        return True
    bare = line.strip(" \t,;|\xa0")
    if bare[:1] in _COMMENT_STARTS:
        return line == '""' or not (_COMMENT.match(bare) or not bare.strip('" \t,;|'))
    return bool(bare) and not (len(bare) > 3 and _RULE.fullmatch(bare))


def _sample(content: list[str]) -> list[str]:
    """A dozen lines from all over the file, and fewer of them from a title that is mostly words."""
    picked = content[:: max(1, len(content) // 10)] + content[-3:] * (len(content) >= 20)
    picked = [line for line in picked if re.search(r"\d", line)]
    plain = [line for line in picked if not re.search(r"[^\W\d]{4}", line[:300])]
    return plain if len(plain) > 1 else picked


def _raw_cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        if line.isascii() and '"' not in line and ":" not in line:
            return line.split()
        return [word.strip('"') for word in _WORD.findall(line)]
    if '"' not in line:
        return line.split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _split(line: str, separator: str) -> list[str]:
    return [_clean(cell) for cell in _raw_cells(line, separator)]


def _clean(cell: str) -> str:
    cell = tidy(cell)
    # Spreadsheets keep a number as text by writing '1.5 or ="1.5".
    return cell.strip("='\"") if cell.startswith(("'", '="')) else cell


def _headings(line: str, separator: str, count: int) -> list[str]:
    comment = _COMMENT.match(line)
    if comment and not re.match(r'\s*"|\s*.[,;\t]|%[A-Z]\b', line):
        line = line[comment.end() :].lstrip("#% ")
        # numpy.savetxt writes the header as it is given, whatever the separator of the rows.
        if separator not in line.strip() or separator == " " and line.count(",") == count - 1 > 0:
            separator = next((other for other in ",;\t" if other in line), " ")
    if separator != " ":
        return _split(line, separator)
    line = tidy(line)
    words = re.findall(r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]]+)?', line)
    for cells in (
        words,
        re.split(r"\s{2,}|\t", line),
        line.split(),
        line.split(":", 1)[-1].split(),
    ):
        if len(cells) == count:
            return [cell.strip('"') for cell in cells]
    return [line]


def read_marks(cells: list[str], decimal: str, commas_usual: bool) -> tuple[str, dict[str, str]]:
    """The decimal mark of a file, and the one with which to read `1,234` and `1.234` in it."""
    if decimal:
        return decimal, {",": decimal, ".": decimal}
    proof = Counter(decimal_mark(cell) for cell in cells if NUMBER.fullmatch(cell))
    if proof[","] > proof["."]:
        return ",", {",": ","}
    if commas_usual and not proof["."] and any("," in cell and is_value(cell) for cell in cells):
        return ",", {",": ","}
    return ".", {".": ".", ",": "." if proof["."] and not proof[","] else ""}


def _find_separator(
    sample: list[str], lines: list[str], content: list[str], decimal: str, source: str
) -> str:
    starts = [line[:300] for line in sample]
    present = [mark for mark in SEPARATORS if mark == " " or any(mark in line for line in starts)]
    if len(present) == 1:
        return " "
    if present == [" ", ","]:
        numeric = [tidy(line) for line in content if line.lstrip()[:1] in "+-−0123456789"]
        if numeric and all(NUMBER.fullmatch(line) and " " not in line for line in numeric):
            return _one_column_or_two(numeric, lines, decimal, source)
    return max(present, key=partial(_merit, starts))


def _merit(sample: list[str], separator: str) -> tuple[float, int]:
    """How well a separator turns the digits of each line into numbers, and how evenly."""
    total, widths = 0.0, Counter[int]()
    for line in sample:
        cells = _split(line, separator)
        widths[len(cells)] += 1
        words = [cell for cell in cells if cell and not is_value(cell)]
        lost = sum(map(str.isdigit, "".join(words)))
        if lost:
            total += 1 - lost / max(lost, sum(map(str.isdigit, line)))
        else:
            total += 2 - len(words) / max(1, sum(map(bool, cells)))
    return round(total, 6), max(widths.values())


def _one_column_or_two(numeric: list[str], lines: list[str], decimal: str, source: str) -> str:
    """The separator for lines like `1,5`: one number with a decimal comma, or two numbers."""
    if decimal:
        return "," if decimal == "." else " "
    top = next(at for at, line in enumerate(lines) if tidy(line) == numeric[0])
    above = next((line for line in reversed(lines[:top]) if line.strip()), "")
    pairs = [line.split(",") for line in numeric]
    if above and not _COMMENT.match(above) and len(_split(above, ",")) == len(pairs[0]) > 1:
        return ","
    if any(len(pair) == 1 or re.match(r"0\d", pair[1]) or pair[0] == "-0" for pair in pairs):
        return " "
    if any("." in line for line in numeric) or len(pairs[0]) > 2:
        return ","
    if len(pairs) > 2 and is_even(np.array([float(pair[0]) for pair in pairs])):
        return ","
    if above and "," not in above and len(above.split()) <= 2 and not _COMMENT.match(above):
        return " "
    raise InputError(
        f"{source}, line {top + 1}: '{numeric[0]}' may be one number with a decimal comma, or two "
        'numbers. Set decimal = "," for one or decimal = "." for two, or add a row of names.'
    )


def _refuse_split_decimals(source: str, content: list[str], sample: list[str], width: int) -> None:
    """`x,y` over `1,5,2,5`: commas serve as both the separator and the decimal mark."""
    if any("." in line or '"' in line for line in sample):
        return
    named = [
        line
        for line in content[:8]
        if re.match(r"\D.*,", line) and not is_value(line.split(",")[0])
    ]
    padded = any(re.search(r"\d,0\d", line) for line in sample)
    if padded or any(1 < len(names := line.split(",")) < width <= 2 * len(names) for line in named):
        raise InputError(
            f"{source}: in '{sample[-1][:60]}' commas seem to part the columns and to mark decimals "
            'too. Save it with semicolons, or set decimal = "." if these are whole numbers.'
        )


def _fill(cells: Cells, content: list[str], separator: str, mark: str) -> list[int]:
    """Parse the lines into `cells`, and return how many cells each has."""
    width = cells.numbers.shape[1]
    lengths = [width] * len(content)
    # With the two marks swapped, 1,5 is a plain number and 1.500 is not.
    swap = (lambda text: text.translate(_SWAP_MARKS)) if mark == "," else str
    step = max(4, _CHUNK_CELLS // width)
    # The first lines get a chunk of their own, since names and titles need the slow way.
    edges = [0, *range(min(4, len(content)), len(content), step), len(content)]
    for start, stop in zip(edges, edges[1:], strict=False):
        chunk = [swap(line) for line in content[start:stop]]
        if stop - start > 3 and start and _fill_quickly(cells, start, chunk, swap(separator), swap):
            continue
        for row, line in enumerate(chunk, start):
            raw = _raw_cells(line, swap(separator))
            lengths[row], raw = len(raw), raw[:width]
            try:
                cells.numbers[row, : len(raw)] = [*map(float, raw if "_" not in line else "_")]
            except ValueError:
                parsed = [store(cells, row, at, cell, swap) for at, cell in enumerate(raw)]
                cells.numbers[row, : len(raw)] = parsed
    cells.numbers[np.isinf(cells.numbers)] = np.nan
    return lengths


def _fill_quickly(cells: Cells, start: int, chunk: list[str], separator: str, swap) -> bool:
    """NumPy's parser, for a chunk of lines that are all shaped like its last."""
    last = _raw_cells(chunk[-1], separator)
    if len(last) != cells.numbers.shape[1]:
        return False
    odd: dict[int, list[str]] = {}
    try:
        [*map(float, last)]
    except ValueError:
        odd = {at: [] for at, cell in enumerate(last) if _plain(cell) is None}
    try:
        numbers = np.loadtxt(
            chunk,
            delimiter=None if separator == " " else separator,
            converters={
                at: lambda cell, put=found.append: put(cell) or 0 for at, found in odd.items()
            },
            comments=None,
            quotechar='"',
            ndmin=2,
        )
    except ValueError:
        return False
    if numbers.shape != (len(chunk), len(last)):
        return False
    for at, found in odd.items():
        numbers[:, at] = [
            store(cells, row, at, cell, swap) for row, cell in enumerate(found, start)
        ]
    cells.numbers[start : start + len(chunk)] = numbers
    return True


def _plain(cell: str) -> float | None:
    if cell and "_" not in cell:
        with suppress(ValueError):
            return float(cell)
    return None


def store(cells: Cells, row: int, at: int, cell: str, swap) -> float:
    """The value of a plain number. Any other cell is kept as text, and is NaN for now."""
    number = _plain(cell)
    if number is None and (text := _clean(swap(cell))):
        cells.texts[at][row] = text
    return math.nan if number is None else number
