"""The tables and values in a listing: what a program prints for people to read.

A row is a line that is mostly numbers. Rows of one width form a table, which goes on past page
breaks, repeated headings and remarks for as long as its first column keeps its order.
"""

import math
import re
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from svpen_core import Table

# Fortran writes D or Q for E, and leaves the letter out when the exponent has three digits. Old
# compilers write a blank for the exponent's plus.
_REAL = (
    r"[-+]?(?:\d+\.\d*|\.\d+)(?:[-+]\d{3}|[ed] \d\d)(?![\d.])"
    r"|[-+]?(?:\d+\.?\d*|\.\d+)(?:[edq][-+]?\d+)?"
)
# Stars fill a field that is too narrow for its number, and 1.#IND is Microsoft's NaN.
NUMBER = rf"(?:[-+]?1\.#[\w+]+|{_REAL}|[-+]?(?:nan|inf(?:inity)?)\b|\*{{3,}})"
# In fixed columns the sign of the next number may be all that ends this one.
_ALONE = rf"{NUMBER}(?=[\s,;|*]|$|(?<=\D\d\d)[-+][\d.]|[-+]\d*\.\d)"
_CELL = re.compile(rf"(?P<real>{_ALONE})|[^\s,;|]+", re.IGNORECASE)
_CELL_OR_PAIR = re.compile(
    rf"\(? *(?P<re>{NUMBER}),\s*(?P<im>{NUMBER})\)?(?!\S)|{_CELL.pattern}", re.IGNORECASE
)
_PARTED_BY_BLANKS = re.compile(r"[^\s,]\s+[^\s,]")
_EXPONENT = re.compile(r"[dDqQeE] ?|(?<=[\d.])(?=[-+])")
_RULE = re.compile(r"[-=_+*|.:\s]*|[01]\s*")  # the digits are Fortran's carriage control
_PAGE = re.compile(r"\f|\bpage\b", re.IGNORECASE)
_DATA = re.compile(r"[\w.]|\s*[-+]?\.?\d")  # what follows the last column, if it is no remark
_SUMMARY = re.compile(r"\s*(totals?|sums?|mean|average|min(imum)?|max(imum)?)\b", re.IGNORECASE)
_NAME_WITH_UNIT = re.compile(r"\S+(?: [(\[][^)\]]*[)\]]+)?")
# The names and the units stand within this many lines above a table, besides rules.
HEADING_LINES = 3

Row = list[complex]


def to_number(text: str) -> float:
    """The value of a number in any of Fortran's forms, or NaN."""
    try:
        return float(text)
    except ValueError:
        is_real = re.fullmatch(_REAL, text := text.strip(), re.IGNORECASE)
        return float(_EXPONENT.sub("e", text, count=1)) if is_real else math.nan


@dataclass
class Block:
    """One table of a listing."""

    first: int
    last: int
    """The lines of its first and its last row, from 0."""
    headings: list[list[str]]
    """The lines above it that have a cell for each column, the nearest first."""
    rows: list[Row] = field(default_factory=list)

    def tables(self, source: str) -> list[Table]:
        """The table under each line that may hold its names."""
        columns = [np.array(column) for column in zip(*self.rows, strict=True)]
        positions = [*map(str, range(len(columns)))]
        distinct = [names for names in self.headings if len(set(names)) == len(names)]
        return [
            Table(dict(zip(names, columns, strict=True)), source=source)
            for names in distinct or [positions]
        ]

    def goes_on_in(self, later: "Block", between: list[str]) -> bool:
        """Whether `later` is the rest of this table."""
        if len(later.rows[0]) != len(self.rows[0]):
            return False
        repeated = bool(self.headings) and later.headings[:1] == self.headings[:1]
        new_page = any(_PAGE.search(line) or line[:1] == "1" for line in between)
        if not repeated and later.headings and not _PAGE.search(" ".join(later.headings[0])):
            return False
        steps = np.diff([row[0].real for row in [*self.rows[-3:], *later.rows[:3]]])
        if (steps >= 0).all() or (steps <= 0).all():
            return True
        own = np.diff([row[0].real for row in self.rows])
        starts_again = len(own) > 1 and ((own > 0).all() or (own < 0).all())
        blank = all(map(_RULE.fullmatch, between))
        return not starts_again and (repeated or new_page or blank)


def without_carriage_control(lines: list[str]) -> list[str]:
    """If the first column holds only Fortran's marks for the printer, blank it."""
    marked = all(re.match(r"[ \f]|[01+](?![\d.])|\s*$", line) for line in lines)
    if not (marked and any(re.match(r"[01] *[A-Za-z]{3}\S* +[A-Za-z]", line) for line in lines)):
        return lines
    return [("\f" if line[:1] in ("1", "\f") else " ") + line[1:] for line in lines]


def find_blocks(lines: list[str]) -> list[Block]:
    blocks: list[Block] = []
    for run in _runs(lines):
        if blocks and blocks[-1].goes_on_in(run, lines[blocks[-1].last + 1 : run.first]):
            blocks[-1].rows += run.rows
            blocks[-1].last = run.last
        else:
            blocks.append(run)
    return blocks


def _runs(lines: list[str]) -> list[Block]:
    """The stretches of rows of one width that follow each other directly."""
    runs: list[Block] = []
    full = ""  # the latest row with just one cell for each column
    for at, line in enumerate(lines):
        run = runs[-1] if runs and runs[-1].last == at - 1 else None
        row = _row(line)
        if run and _SUMMARY.match(line) and not math.isnan(run.rows[0][0].real):
            continue
        misfit = run and len(row) != len(run.rows[-1])
        if run and misfit and (aligned := _row_like(line, full, len(run.rows[-1]))):
            row = aligned
        elif row:
            full = line
        else:
            continue
        if not run or len(row) != len(run.rows[-1]):
            above = lines[runs[-1].last + 1 if runs else 0 : at]
            runs.append(run := Block(at, at, _headings(above, len(row))))
        run.rows.append(row)
        run.last = at
    return runs


def _row(line: str) -> Row:
    """The numbers of a line, with NaN for its words. Empty if the line is text."""
    if _RULE.fullmatch(line) or _PAGE.search(line.lstrip("\f")):
        return []
    # Among columns that blanks set apart, a comma joins the two parts of a complex number.
    paired = "," in line and _PARTED_BY_BLANKS.search(line)
    cells = list((_CELL_OR_PAIR if paired else _CELL).finditer(line))
    numbers = sum(bool(cell.lastgroup) for cell in cells)
    majority = 2 * numbers > len(cells) or (2 * numbers == len(cells) > 0 and cells[0].lastgroup)
    return [*map(_value, cells)] if majority and re.search(r"\d", line) else []


def _value(cell: re.Match[str]) -> complex:
    if cell.lastgroup == "im":
        return complex(to_number(cell["re"]), to_number(cell["im"]))
    return to_number(cell["real"]) if cell.lastgroup else math.nan


def _row_like(line: str, above: str, width: int) -> Row:
    """A row in the fixed columns of the one above, though its cells are more or fewer.

    Full fields may leave no blank between them, a field may be empty, and a remark may follow.
    """
    if line[:2] in ("0 ", "1 ", "+ ") and above[:1] == " " and len(row := _row(line[1:])) == width:
        return row  # after a mark of carriage control
    ends = [cell.end() for cell in _CELL.finditer(above)]
    fields = [line[start:end].ljust(end - start) for start, end in pairwise([0, *ends])]
    remark = line[ends[-1] :]
    if any(field.strip() and field[-1].isspace() for field in fields) or _DATA.match(remark):
        return []
    row = _row(" ".join(field if field.strip() else "NaN" for field in fields))
    return row if len(row) == width else []


def _headings(above: list[str], width: int) -> list[list[str]]:
    found = []
    for line in [line for line in above if not _RULE.fullmatch(line)][: -HEADING_LINES - 1 : -1]:
        line = re.sub(r"^[01](?= )|^\s*[#%!]", "", line).strip()
        wide = re.split(r"\s*[\t,;|]\s*|\s{2,}", line.strip("|, "))
        ways = (wide, _NAME_WITH_UNIT.findall(line), line.split())
        found += [cells for cells in ways if len(cells) == width][:1]
    return found
