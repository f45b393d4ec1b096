"""Finds the table among the rows of a file: titles, names, units, the body and a footer.

Only rows that cannot be data are left out. A doubtful one stays in the body, where it is refused
with its line number as soon as one of its cells is needed.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress, pairwise
from typing import Any

import numpy as np

from ..._base.arrays import Indices, Mask
from ..._base.exceptions import InputError, counted
from ..._base.numbers import NUMBER, to_number
from .cells import MISSING, STAMP, amount, is_value
from .heading import find_heading, trimmed
from .sheet import Cells, Sheet
from .trends import is_tidier

# The names and units stand within this many lines above the table.
_HEADING_LINES = 8
# Up to this many rows of numbers, above a table of at least that many, are its settings.
_MOST_SETTINGS_ROWS, _FEWEST_TABLE_ROWS = 3, 8

_SPOILT = re.compile(r"[-+<>~≈(]*\d+[.,]\d+(?![.,]\d{4}\b)")
_SUMMARY = re.compile(r"(?i)(grand |sub)?(total|sum|mean|average|avg|min|max|std|count|end)\b")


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
    aligned: bool = True
    """False when only spaces part the cells, so that a missing cell shifts the rest."""


class WiderHeader(Exception):
    """Most rows leave out their last cells, and the names show how many columns there are."""


def find_table(rows: Rows, source: str, header: bool | None = None) -> Sheet:
    cells = rows.cells
    valued, worded = _classify(cells)
    # Titles are few and short, so the columns of numbers are those where numbers outweigh words.
    likely = _count(valued) >= max(1, _count(valued).max(initial=0) / 2)
    numeric = valued[likely].sum(axis=0) >= np.maximum(worded[likely].sum(axis=0), 1)
    if not numeric.any():
        raise InputError(f"{source} holds no table of numbers.")
    body = _body(rows, valued[:, numeric], worded[:, numeric], numeric)
    if header is not None:
        body = np.arange(1 if header else 0, body[-1] + 1)
    elif len(body) > 1 and _numbered_header(rows, body, numeric):
        body, header = body[1:], True
    if not len(body):
        raise InputError(f"{source} has no rows of numbers below its names.")

    width, used = len(numeric), np.flatnonzero((valued | worded)[body].any(axis=0))
    top = int(cells.lines[body[0]])
    nearest = () if header is False else range(top - 1, 0, -1)[:_HEADING_LINES]
    above = (rows.headings(line, int(used[-1]) + 1) for line in nearest)
    names, units = find_heading(above, numeric, rows.aligned, numbered=bool(header))
    if len(names) > width and rows.lengths[body].max() > width:
        raise WiderHeader(len(names))
    if names:
        heading = {tuple(rows.split(line)) for line in range(max(1, top - 2), top)}
        wordy = body[~valued[body].any(axis=1)].tolist()
        repeats = [row for row in wordy if tuple(rows.split(cells.lines[row])) in heading]
        body = np.setdiff1d(body, repeats) if repeats else body
        used = np.union1d(used, [at for at, name in enumerate(names[:width]) if name])
    span = slice(int(used[0]), int(used[-1]) + 1)
    kept = _cut(cells, body, span)
    kept.later_heading = _later_heading(cells.lines, valued, worded, int(body[0]))
    kept.broken = _misfits(rows, body, numeric, bool(names))
    kept.numbers[list(kept.broken)] = np.nan
    for texts in kept.texts.values():
        for row in kept.broken.keys() & texts.keys():
            del texts[row]
    return Sheet(kept, names[span], units[span], source, np.flatnonzero(numeric[span]).tolist())


def _later_heading(lines: Indices, valued: Mask, worded: Mask, first: int) -> int:
    """The line of the names over the longest stretch of numbers below the row `first`, or 0."""
    numbers = _count(valued) > 0
    text = np.flatnonzero(~numbers & worded.any(axis=1))
    stretches = np.diff(text, append=len(lines)) - 1
    stretches[text < first] = 0
    if not stretches.any():
        return 0
    row = text[stretches.argmax()]
    return int(lines[row if numbers[row - 1] else row - 1])  # the nearest may hold the units


def _count(mask: Mask) -> Any:
    """How many cells of each row are marked, in the smallest type, since rows may be millions."""
    return mask.sum(axis=1, dtype=np.min_scalar_type(mask.shape[1]))


def _classify(cells: Cells) -> tuple[Mask, Mask]:
    """Which cells hold a number or a date, and which hold words."""
    valued = ~np.isnan(cells.numbers)
    worded = np.zeros_like(valued)
    for at, texts in cells.texts.items():
        found = np.fromiter(map(_kind, texts.values()), "U1", len(texts))
        where = np.fromiter(texts, np.intp, len(texts))
        # A date among numbers belongs to a title.
        if (found == "d").sum() < (found == "n").sum() + valued[:, at].sum():
            found[found == "d"] = "w"
        valued[where, at], worded[where, at] = (found == "n") | (found == "d"), found == "w"
    return valued, worded


@lru_cache(maxsize=4096)
def _kind(text: str) -> str:
    """Number, date, missing or word, by its first letter."""
    if NUMBER.fullmatch(text):
        return "n"
    return "d" if STAMP.fullmatch(text) else "m" if MISSING.fullmatch(text) else "w"


def _is_damaged(cells: list[str]) -> bool:
    """Whether a row that is no data looks more like spoilt numbers than like names."""
    words = " ".join(cells).split()
    if len(cells) < 3 and len(words) == 2 and re.fullmatch(r"[a-z]+|[<>~≈]", words[0]):
        words = words[1:]  # about 1.5
    return bool(words) and all(_SPOILT.match(word) and not amount(word) for word in words)


def _prose(rows: Rows, valued: Mask, worded: Mask, numeric: Mask) -> Mask:
    """The rows that are text rather than data, going by the columns of numbers."""
    lines, width = rows.cells.lines, len(numeric)
    values, words = _count(valued), _count(worded)
    prose = words > values
    for row in np.flatnonzero(worded[:, 0] & ~prose).tolist():
        first = rows.cells.texts[int(numeric.argmax())][row]
        labelled = first.endswith((":", "=")) or (rows.lengths[row] != width and not rows.aligned)
        prose[row] = labelled or bool(_SUMMARY.match(first))
    # Before and after all numbers: a title that lies in a column of labels, or a row of dashes.
    outside = (np.maximum.accumulate(values) == 0) | (
        np.maximum.accumulate(values[::-1])[::-1] == 0
    )
    for row in np.flatnonzero(outside & (words == 0) & (width > 1)).tolist():
        prose[row] = set(compress(rows.split(lines[row]), numeric)) <= {"", "-"}
    for row in np.flatnonzero(prose[:-1] & ~prose[1:]).tolist():
        prose[row] = not _is_damaged(rows.split(lines[row]))
    if not numeric[0] and _SUMMARY.match(rows.split(lines[-1])[0]):
        numbers = rows.cells.numbers[:, numeric]
        totals = np.nansum(numbers[:-1], axis=0)
        prose[-1] |= len(lines) > 4 and np.isclose(numbers[-1], totals, 1e-3, 0).any()
    return prose


def _body(rows: Rows, valued: Mask, worded: Mask, numeric: Mask) -> Indices:
    """The rows from the first to the last that may be data."""
    lines, width = rows.cells.lines, len(numeric)
    prose, values = _prose(rows, valued, worded, numeric), _count(valued)
    sound = ~prose & ~worded.any(axis=1) & ((rows.lengths <= width) | rows.aligned)
    short = rows.lengths <= np.flatnonzero(numeric)[-1]
    whole = sound & ~short
    sound &= values > (np.median(values[whole]) / 2 if whole.any() else 0)
    edges = [-1, *np.flatnonzero(prose).tolist(), len(prose)]
    runs = [(a + 1, b) for a, b in pairwise(edges) if sound[a + 1 : b].any()]
    if not runs:
        return np.flatnonzero(values > 0)
    # A few numbers under names of their own, set apart from a long table, are its settings.
    for (start, stop), (next_start, _) in pairwise(runs.copy()):
        set_apart = lines[next_start] - lines[stop - 1] > 2
        long_table = runs[-1][1] - next_start >= _FEWEST_TABLE_ROWS
        if not (set_apart and long_table and stop - start <= _MOST_SETTINGS_ROWS):
            break
        runs.pop(0)
    start, stop = runs[0][0], runs[-1][1]

    # Short rows, or rows that open with a word, are titles or a footer if a gap sets them apart.
    stray = worded[:, 0] | short
    first, last = start + sound[start:stop].argmax(), stop - 1 - sound[start:stop][::-1].argmax()
    apart = np.flatnonzero(np.diff(lines) > 1) + 1
    for row in apart[(apart > start) & (apart <= first)][-1:]:
        start = row if stray[start:row].all() else start
    if first - start > 1 and worded[start:first, 0].all():
        start = int(first)  # one such row may be damaged data, but several are settings
    for row in apart[(apart > last) & (apart < stop)][:1]:
        stop = row if stray[row:stop].all() else stop
    if width > 1 and rows.split(lines[start]) == [str(stop - start - 1)]:
        start += 1  # the number of rows, as Fortran programs write it first
    if stop < len(lines) and lines[stop] == lines[stop - 1] + 1:
        damaged_number = re.match(r"[-+]?\.?\d\S*$", rows.split(lines[stop])[0])
        stop += 1 if damaged_number else 0
    return np.arange(start, stop)


def _numbered_header(rows: Rows, body: Indices, numeric: Mask) -> bool:
    """Whether the first row names its columns by numbers: `time,5,10,20`, or `,0,1` from pandas."""
    row = body[0]
    if not np.isnan(rows.cells.numbers[row]).any():
        return False
    first = trimmed(rows.split(rows.cells.lines[row]))
    lead = next((at for at, cell in enumerate(first) if NUMBER.fullmatch(cell)), 0)
    labels = np.array(
        [to_number(cell, ",") if "," in cell else to_number(cell) for cell in first[lead:]], float
    )
    above = trimmed(rows.split(rows.cells.lines[row - 1])) if row else []
    if not lead or np.isnan(labels).any() or len(above) >= len(first):
        return False
    corner = first[lead - 1]
    if numeric[lead - 1] and first[lead:] == [*map(str, range(len(labels)))]:
        return True
    if numeric[lead - 1] and corner:
        named = corner[0].isalpha() and not MISSING.fullmatch(corner) and not is_value(corner)
        return named and len(labels) > 1
    return len(labels) > 3 and is_tidier(labels, rows.cells.numbers[body[1:4], lead : len(first)])


def _cut(cells: Cells, body: Indices, span: slice) -> Cells:
    unbroken = body[-1] - body[0] + 1 == len(body)
    rows = slice(body[0], body[-1] + 1) if unbroken else body
    texts: dict[int, dict[int, str]] = defaultdict(dict)
    for at, column in cells.texts.items():
        old = np.fromiter(column, np.intp, len(column))
        new = np.searchsorted(body, old)
        stays = body.take(new, mode="clip") == old
        if stays.any() and span.start <= at < span.stop:
            moved = zip(new.tolist(), column.values(), strict=True)
            texts[at - span.start] = dict(compress(moved, stays))
    return replace(cells, numbers=cells.numbers[rows, span], lines=cells.lines[rows], texts=texts)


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
                f"has {counted(len(cells), 'cell')} where the others have {width}: "
                f"'{' | '.join(cells)[:60]}'. Correct it or remove that row."
            )
    return broken
