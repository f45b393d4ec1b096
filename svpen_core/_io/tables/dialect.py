"""How a text file writes its cells: comments, separator, quotes and decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from ..._base.exceptions import InputError
from ..._base.numbers import NUMBER, decimal_mark, tidy
from .cells import DAY, amount, is_value
from .trends import is_even, is_monotonic

SEPARATORS = "\t;| ,"  # in order of preference when two explain the rows equally well
SAMPLED = 200  # characters of a line that are enough to show its dialect
_WEIGHED = 100_000  # lines that are enough to tell one column from two
_SHORT_FILE = 400  # lines, of which a title may be the greater part

PADDING = ' \t,;|"\xa0'
_COMMENT = re.compile(r'\s*"?(?:#(?!N/A|NV\b|[A-Z/0]+[!?]|#+"?[,;\t])|%|//|!|```|\x1a)')
_NAME_LIKE_COMMENT = re.compile(r'\s*"|\s*.[,;\t]|%[A-Z]\b')  # such as "#,x,y" or "%T"
_RULE = re.compile(r"[-=_+|: \t]*")
_SPACED_STAMP = rf"(?:{DAY},? +)?\d\d?:\d\d\S*(?: [ap]m\b)?"
_WORD = re.compile(rf'(?i)"[^"]*"|{_SPACED_STAMP}|[^ \t]+')
_NAME_WITH_UNIT = re.compile(r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]]+)?')


def has_cells(line: str) -> bool:
    """False for an empty row, a comment, or a rule such as `---|---`."""
    if line == '""':  # how pandas writes NaN in a lone column
        return True
    bare = line.strip(PADDING)
    ruled = len(bare) > 3 and _RULE.fullmatch(bare) and re.search("---|===|___", bare)
    return bool(bare) and not ruled and not _COMMENT.match(line)


def raw_cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        if line.isascii() and '"' not in line and ":" not in line:
            return line.split()
        return [word.strip('"') for word in _WORD.findall(line)]
    if '"' not in line:
        return line.split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def clean(cell: str) -> str:
    cell = tidy(cell)
    # Spreadsheets keep a number as text by writing '1.5 or ="1.5".
    return cell.strip("='\"") if cell.startswith(("'", '="')) else cell


def split(line: str, separator: str) -> list[str]:
    return [*map(clean, raw_cells(line, separator))]


def split_names(line: str, separator: str, count: int) -> list[str]:
    """The cells of a line that may name `count` columns, even from inside a comment."""
    comment = _COMMENT.match(line)
    if comment and not _NAME_LIKE_COMMENT.match(line):
        line = line[comment.end() :].lstrip("#% ")
        # numpy.savetxt writes the header as it is given, whatever the separator of the rows.
        if separator == " " or separator not in line:
            separator = next((mark for mark in ",;" if line.count(mark) == count - 1 > 0), " ")
    if separator != " ":
        return split(line, separator)
    line = tidy(line)
    line = re.sub(r"^\w+:\s", "", line)
    for cells in (_NAME_WITH_UNIT.findall(line), re.split(r"\s{2,}|\t", line), line.split()):
        if len(cells) == count:
            return [cell.strip('"') for cell in cells]
    return [line]


def sample_of(content: Sequence[str]) -> list[str]:
    """A few lines with digits from all over the file, passing over those of a long title."""
    numbered = (
        content if len(content) > _SHORT_FILE else [*filter(re.compile(r"\d").search, content)]
    )
    picked = list(numbered[:: -max(1, len(numbered) // 6)][:8])
    if len(numbered) > _SHORT_FILE or any(map(_has_words, picked[:1])):
        return picked
    last = list(numbered[-4:])
    return last if len(last) == 4 and not any(map(_has_words, last)) else picked


def _has_words(line: str) -> bool:
    return bool(re.search(r"[^\W\d]{4}", line[:SAMPLED]))


def find_marks(cells: list[str], decimal: str, commas_usual: bool) -> tuple[str, dict[str, str]]:
    """The decimal mark of a file, and the one with which to read `1,234` and `1.234` in it."""
    if decimal:
        return decimal, {",": decimal, ".": decimal}
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    proof = Counter(map(decimal_mark, numbers))
    unproven_commas = not proof["."] and any("," in number for number in numbers)
    if proof[","] > proof["."] or (commas_usual and unproven_commas):
        return ",", {",": ","}
    return ".", {".": ".", ",": "." if proof["."] and not proof[","] else ""}


def find_separator(sample: list[str], lines: Sequence[str], decimal: str, source: str) -> str:
    starts = [line[:SAMPLED] for line in sample]
    joined = "".join(starts)
    present = [mark for mark in SEPARATORS if mark in joined]
    if "," in present and any(map(_is_lone_number, starts)) and _all_lone_numbers(lines):
        return _one_column_or_two([*islice(_numeric(lines), _WEIGHED)], lines, decimal, source)
    if "\t" in present and _tabs_only_align(lines[:2000]):
        return " "
    if len(present) < 2:
        return present[0] if present else " "
    return max(present, key=partial(_score, starts))


def _numeric(lines: Sequence[str]) -> Iterator[str]:
    return filter(re.compile(r"\s*[-+−]?\d").match, lines)


def _all_lone_numbers(lines: Sequence[str]) -> bool:
    """Whether each line of numbers could be a single one, and some have a comma."""
    return all(map(_is_lone_number, _numeric(lines))) and any("," in s for s in _numeric(lines))


def _tabs_only_align(lines: Sequence[str]) -> bool:
    """Whether tabs are doubled to line the columns up, rather than set around empty cells."""
    rows = [line for line in lines if re.match(r"\s*[-+]?\d", line[:20])]
    uneven = len({row.count("\t") for row in rows}) > 1
    return uneven and len({len(row.split()) for row in rows}) == 1


def _is_lone_number(line: str) -> bool:
    return " " not in line.strip() and bool(NUMBER.fullmatch(tidy(line)))


def _score(sample: list[str], separator: str) -> tuple[float, int]:
    """How well a separator turns the digits of each line into numbers, and how evenly."""
    total, widths = 0.0, Counter[int]()
    for line in sample:
        cells = split(line, separator)
        widths[len(cells)] += 1
        words = [cell for cell in cells if cell and not (is_value(cell) or amount(cell))]
        if lost := sum(map(str.isdigit, "".join(words))):
            total += 1 - lost / max(lost, sum(map(str.isdigit, line)))
        else:
            total += 2 - len(words) / max(1, sum(map(bool, cells)))
    return round(total, 6), max(widths.values())


def _one_column_or_two(numeric: list[str], lines: Sequence[str], decimal: str, source: str) -> str:
    """The separator for lines like `1,5` or `1,234.5`, which may be one number or two."""
    top = lines.index(numeric[0])
    above = next((line for line in reversed(lines[:top]) if line.strip()), "").lstrip("#% ")
    rows = [tidy(line).split(",") for line in numeric]
    pointed = any("." in line for line in numeric)
    if decimal == "," and not pointed:
        return " "
    if len(split(above, ",")) == len(rows[-1]) > 1:
        return ","
    if any(len(row) != len(rows[0]) or re.match(r"0\d", row[-1]) or row[0] == "-0" for row in rows):
        return " "
    first = np.array([float(row[0]) for row in rows])
    if len(rows) > 2 and is_even(first):
        return ","
    if above and len(re.sub(r"[(\[].*", "", above).split()) <= 2 and not re.search(r"\d|:", above):
        return " "
    if decimal or ((pointed or len(rows[0]) > 2) and is_monotonic(first)):
        return " " if decimal == "," else ","
    raise InputError(
        f"{source}, line {top + 1}: '{numeric[0]}' may be one number or two. Set "
        'separator = " " and the decimal mark for one, or separator = "," for two; '
        "or add a row of names."
    )


def refuse_split_decimals(source: str, top: list[str], sample: list[str], width: int) -> None:
    """`x,y` over `1,5,2,5`, where commas serve as both the separator and the decimal mark."""
    if any("." in line or '"' in line for line in sample):
        return
    headers = [line.split(",") for line in top if line[:1].isalpha()]
    too_few = any(1 < len(names) < width <= 2 * len(names) for names in headers)
    if too_few or any(re.search(r"\d,0\d", line) for line in sample):
        raise InputError(
            f"{source}: in '{sample[0][:60]}' commas seem both to part the columns and to mark "
            'decimals. Save it with semicolons, or set decimal = "." if these are whole numbers.'
        )
