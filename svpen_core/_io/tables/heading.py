"""The names and the units in the lines above a table."""

import re
from collections.abc import Iterable
from itertools import islice, pairwise

import numpy as np

from ..._base.arrays import Mask
from ..._base.numbers import NUMBER
from .cells import UNIT

_OWN_UNIT = re.compile(r"[nuμ]m|cm\^?-1|1/cm|[kMGT]?Hz|%T")  # a name that is all unit
# In a row of units, as potentiostats write it: "#" for a count, and "V vs. Ref." for volts.
# Campbell's loggers write TS for the timestamp and RN for the record's number.
_COUNT, _VERSUS = re.compile(r"#|bits|TS|RN"), re.compile(r" vs\.? .*")
_BRACKETED = re.compile(r"\[[^][]*\]|\(.*\)")


def find_heading(
    lines: Iterable[list[str]], numeric: Mask, aligned: bool, numbered: bool
) -> tuple[list[str], list[str]]:
    """`lines` are the cells of each line, the nearest first. Either list may come back empty.

    `numbered` says that the nearest line is known to hold names, though they look like numbers.
    """
    width, needed = len(numeric), np.flatnonzero(numeric)[-1] + 1
    worded = (trimmed(cells) for cells in lines if "".join(cells).strip("=_:+ ") and cells != ["-"])
    unruled = (
        cells for cells in worded if not all(cell.startswith("--") for cell in cells if cell)
    )

    def fits(cells: list[str]) -> bool:
        return needed <= len(cells) and (aligned or len(cells) <= width)

    def padded(cells: list[str]) -> list[str]:
        return cells + [""] * (width - len(cells))

    found = [*islice(unruled, 4)]
    # Loggers put a row of remarks, such as "Avg", between the units and the numbers.
    for cells, above in pairwise([] if numbered else found[:3]):
        # Over a single column, a title would pass for a name.
        titled = width == 1 and len(above[0].split()) > 2
        if fits(above) and _are_units(cells) and not titled:
            bare = [cell[1:-1] if _BRACKETED.fullmatch(cell) else cell for cell in cells]
            bare = ["" if _COUNT.fullmatch(unit) else _VERSUS.sub("", unit) for unit in bare]
            return padded(above), padded([unit.strip("-") and unit for unit in bare])
        if fits(cells) and cells[0]:
            break
    for cells in found:
        setting = len(cells) == 2 and NUMBER.fullmatch(cells[1]) and not numbered
        if fits(cells) and not setting:
            joined = _rejoined(cells) if len(cells) > width else cells
            names = padded(joined if fits(joined) else cells)
            return names, [name if _OWN_UNIT.fullmatch(name) else "" for name in names]
        if aligned and not numeric[0] and 1 < len(cells) == width - 1:
            return ["", *cells], []  # R writes no name above its row names
    return [], []


def trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _are_units(cells: list[str]) -> bool:
    stated = [_VERSUS.sub("", cell) for cell in cells if cell and not _COUNT.fullmatch(cell)]
    known = [bool(_BRACKETED.fullmatch(cell) or UNIT.fullmatch(cell)) for cell in stated]
    named = any(re.fullmatch(r"(?i)[xyt]|time|.+ [(\[].*", cell) for cell in stated)
    return cells[:2] == ["TS", "RN"] or (2 * sum(known) >= len(known) and (all(known) or not named))


def _rejoined(cells: list[str]) -> list[str]:
    """Names such as `Wavelength, nm`, which the comma has cut in two."""
    names = cells[:1]
    for cell in cells[1:]:
        if UNIT.fullmatch(cell):
            names[-1] += f" ({cell})"
        else:
            names.append(cell)
    return names
