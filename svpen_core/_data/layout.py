"""Finds the table among the rows of a file: titles, names, units, the body and a footer.

Only rows that cannot be data are left out. A doubtful one stays in the body, where it is refused
with its line number as soon as one of its cells is needed.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import numpy as np

from .._arrays import Indices, Mask
from .._exceptions import InputError
from .cells import MISSING, NUMBER, is_value, to_number
from .sheet import Cells, Sheet
from .table import split_unit
from .trends import is_tidier

_SUMMARY = re.compile(r"(?i)(grand |sub)?(total|sum|mean|average|avg|min|max|std|count|end)\b")
_BRACKETED = re.compile(r"\[(.*)\]|\((.*)\)")
_SHORT_UNIT = re.compile(
    r"|-|%|pp[mb]v?|a\.u\.|arb.*|counts?|(°|deg ?)[CFK]?|[KC]|[Tt]orr|atm|psi|min|sec|h|rpm|rad"
    r"|[pnuμmckhMGT]?(m|s|g|V|A|W|N|J|Hz|Pa|bar|mol|eV)(\^?-?\d)?|[\w^.() -]+/[\w^.()/ -]+"
)


@dataclass
class Rows:
    """Every row of a file that is not blank or a comment."""

    cells: Cells
    lengths: Indices
    """How many cells each row has. The part beyond the usual width is not in `cells`."""
    split: Callable[[int], list[str]]
    """The cells on a line of the file, as text."""
    headings: Callable[[int, int], list[str]]
    """The same, for a line that may hold this many names. It also looks inside a comment."""
    first_line: int = 1
    aligned: bool = True
    """False when only spaces part the cells, so that a missing cell shifts the rest."""


class WiderHeader(Exception):
    """Most rows leave out their last cells, and the names show how many columns there are."""


def find_table(rows: Rows, source: str, header: bool | None = None) -> Sheet:
    cells = rows.cells
    valued, worded = _classify(cells)
    # Titles are few and short, so the columns of numbers are those where numbers outweigh words.
    weight = valued.sum(axis=1)
    likely = weight >= max(1, weight.max(initial=0) / 2)
    numeric = valued[likely].sum(axis=0) > worded[likely].sum(axis=0)
    numeric |= valued[likely].any(axis=0) & ~numeric.any()
    if not numeric.any():
        raise InputError(f"{source} holds no table of numbers.")
    body = _body(rows, valued[:, numeric], worded[:, numeric], numeric)
    if header is not None:
        body = np.arange(int(header), body[-1] + 1)
    elif len(body) > 1 and _numbered_header(rows, body, numeric):
        body, header = body[1:], True
    if not len(body):
        raise InputError(f"{source} has no rows of numbers below its names.")

    filled = (valued | worded)[body].any(axis=0)
    used = np.flatnonzero(filled)
    top = int(cells.lines[body[0]])
    names, units = ([], []) if header is False else _heading(rows, top, used, numeric)
    if len(names) > len(filled) and rows.lengths[body].max() > len(filled):
        raise WiderHeader(len(names))
    if names:
        heading = {tuple(rows.split(line)) for line in range(max(rows.first_line, top - 2), top)}
        wordy = body[~valued[body].any(axis=1)].tolist()
        repeats = [row for row in wordy if tuple(rows.split(cells.lines[row])) in heading]
        body = np.setdiff1d(body, repeats) if repeats else body
        used = np.union1d(used, [at for at, name in enumerate(names[: len(filled)]) if name])
    span = slice(int(used[0]), int(used[-1]) + 1)
    kept = _cut(cells, body, span)
    kept.broken = _misfits(rows, body, numeric, bool(names))
    kept.numbers[list(kept.broken)] = np.nan
    for texts in kept.texts.values():
        for row in kept.broken.keys() & texts.keys():
            del texts[row]
    return Sheet(kept, names[span], units[span], source, np.flatnonzero(numeric[span]).tolist())


def _classify(cells: Cells) -> tuple[Mask, Mask]:
    """Which cells hold a number or a date, and which hold words."""
    valued = ~np.isnan(cells.numbers)
    worded = np.zeros_like(valued)
    for at, texts in cells.texts.items():
        kinds = {
            text: 1 if is_value(text) else 0 if MISSING.fullmatch(text) else 2
            for text in set(texts.values())
        }
        found = np.array([kinds[text] for text in texts.values()])
        where = list(texts)
        valued[where, at], worded[where, at] = found == 1, found == 2
    return valued, worded


def _body(rows: Rows, valued: Mask, worded: Mask, numeric: Mask) -> Indices:
    """The rows from the first to the last that may be data."""
    lines, width = rows.cells.lines, len(numeric)
    values, words = valued.sum(axis=1), worded.sum(axis=1)
    prose = words > values
    for row in np.flatnonzero(worded[:, 0] & ~prose).tolist():
        first = rows.cells.texts[int(numeric.argmax())][row]
        labelled = first.endswith((":", "=")) or (rows.lengths[row] != width and not rows.aligned)
        prose[row] = labelled or bool(_SUMMARY.match(first))
    if not numeric[0]:  # beside a column of labels, a title falls wholly outside the numbers
        alone = (values == 0) & (words == 0)
        prose |= alone & ((np.cumsum(values) == 0) | (np.cumsum(values[::-1])[::-1] == 0))
    usual = np.median(values[~prose]) if not prose.all() else 0
    sound = ~prose & (words == 0) & (values > usual / 2) & ((rows.lengths <= width) | rows.aligned)

    edges = [-1, *np.flatnonzero(prose).tolist(), len(prose)]
    runs = [(a + 1, b) for a, b in pairwise(edges) if sound[a + 1 : b].any()]
    if not runs:
        return np.flatnonzero(values > 0)
    # A few numbers under names of their own, set apart from a long table, are its settings.
    while len(runs) > 1 and runs[0][1] - runs[0][0] <= 3 and runs[-1][1] - runs[1][0] >= 8:
        if lines[runs[1][0]] - lines[runs[0][1] - 1] <= 2:
            break
        runs.pop(0)
    start, stop = runs[0][0], runs[-1][1]

    # Rows that open with a word and that an empty line sets apart are titles or a footer.
    first, last = start + sound[start:stop].argmax(), stop - 1 - sound[start:stop][::-1].argmax()
    apart = np.flatnonzero(np.diff(lines) > 1) + 1
    for row in apart[(apart > start) & (apart <= first)][-1:]:
        start = row if worded[start:row, 0].all() else start
    for row in apart[(apart > last) & (apart < stop)][:1]:
        stop = row if worded[row:stop, 0].all() else stop
    if width > 1 and rows.split(lines[start]) == [str(stop - start - 1)]:
        start += 1  # the number of rows, as Fortran programs write it first
    if stop < len(lines) and lines[stop] == lines[stop - 1] + 1:
        stop += bool(re.match(r"[-+]?\.?\d\S*$", rows.split(lines[stop])[0]))  # a damaged number
    return np.arange(start, stop)


def _numbered_header(rows: Rows, body: Indices, numeric: Mask) -> bool:
    """Whether the first row names its columns by numbers: `time,5,10,20`, or `,0,1` from pandas."""
    row = body[0]
    if not np.isnan(rows.cells.numbers[row]).any():
        return False
    first = _trimmed(rows.split(rows.cells.lines[row]))
    lead = next((at for at, cell in enumerate(first) if NUMBER.fullmatch(cell)), 0)
    labels = np.array(
        [to_number(cell, ",") if "," in cell else to_number(cell) for cell in first[lead:]], float
    )
    above = _trimmed(rows.split(rows.cells.lines[row - 1])) if row else []
    if not lead or np.isnan(labels).any() or len(above) >= len(first):
        return False
    corner = first[lead - 1]
    if numeric[lead - 1] and first[lead:] == [*map(str, range(len(labels)))]:
        return True
    if numeric[lead - 1] and corner:
        named = corner[0].isalpha() and not MISSING.fullmatch(corner) and not is_value(corner)
        return named and len(labels) > 1
    return len(labels) > 3 and is_tidier(labels, rows.cells.numbers[body[1:4], lead : len(first)])


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _heading(rows: Rows, top: int, used: Indices, numeric: Mask) -> tuple[list[str], list[str]]:
    """The names and the units in the lines above `top`."""
    width, needed = len(numeric), np.flatnonzero(numeric)[-1] + 1
    nearest = range(top - 1, max(rows.first_line, top - 8) - 1, -1)
    lines = (_trimmed(rows.headings(line, int(used[-1]) + 1)) for line in nearest)
    found = [*islice((cells for cells in lines if "".join(cells).strip("-=_:+ ")), 4), []]

    def fits(cells: list[str]) -> bool:
        return needed <= len(cells) and (rows.aligned or len(cells) <= width)

    def padded(cells: list[str]) -> list[str]:
        return cells + [""] * (width - len(cells))

    for cells, above in pairwise(found):
        # Over a single column, a short title would pass for a name.
        titled = len(used) == 1 and above and len(above[-1].split()) > 2
        if fits(above) and _are_units(cells) and not titled:
            bare = [cell[1:-1] if _BRACKETED.fullmatch(cell) else cell for cell in cells]
            return padded(above), padded(bare)
        if fits(cells):
            return padded(cells), []
        if rows.aligned and not numeric[0] and 1 < len(cells) == width - 1:
            return ["", *cells], []  # R writes no name above its row names
    return [], []


def _are_units(cells: list[str]) -> bool:
    stated = [cell for cell in cells if cell]
    known = [bool(_BRACKETED.fullmatch(cell) or _SHORT_UNIT.fullmatch(cell)) for cell in stated]
    named = any(
        cell.lower() in ("x", "y", "t", "time") or split_unit(cell)[1] and "/" not in cell
        for cell in stated
    )
    return 2 * sum(known) >= len(known) and not named


def _cut(cells: Cells, body: Indices, span: slice) -> Cells:
    unbroken = body[-1] - body[0] + 1 == len(body)
    numbers = cells.numbers[slice(body[0], body[-1] + 1) if unbroken else body, span]
    place = np.full(len(cells.lines), -1)
    place[body] = np.arange(len(body))
    new_row = place.tolist()
    texts: dict[int, dict[int, str]] = defaultdict(dict)
    for at, column in cells.texts.items():
        inside = {new_row[row]: text for row, text in column.items() if new_row[row] >= 0}
        if inside and span.start <= at < span.stop:
            texts[at - span.start] = inside
    return replace(cells, numbers=numbers, lines=cells.lines[body], texts=texts)


def _misfits(rows: Rows, body: Indices, numeric: Mask, named: bool) -> dict[int, str]:
    """Rows with too many or too few cells, in which a number may stand in the wrong column."""
    width, lengths = len(numeric), rows.lengths[body]
    short = lengths <= np.flatnonzero(numeric)[-1]
    if named and rows.aligned and short.mean() > 0.1 and short.sum() > 1:
        short[:] = False  # this file leaves out empty cells at the ends of rows
    broken = {}
    for row in np.flatnonzero(short | (lengths > width)).tolist():
        cells = rows.split(rows.cells.lines[body[row]])
        if short[row] or any(map(is_value, cells[width : width + 1])):
            broken[row] = (
                f"has {len(cells)} cell{'s' * (len(cells) != 1)} where the others have {width}: "
                f"'{' | '.join(cells)[:60]}'. Correct it or remove that row."
            )
    return broken
