"""The reader of JCAMP-DX spectra, plain or compressed."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from svpen_core import Array, InputError, Table, read_text

# A repeat count can make a few bytes stand for any number of points.
_MOST_POINTS = 10**7
_AXES = {"1/CM": "cm-1", "MICROMETERS": "um", "NANOMETERS": "nm", "HZ": "Hz"}
_EVEN, _PAIRS = "(X++(Y..Y))", "(XY..XY)"
# JCAMP-DX packs a number's sign and first digit into a letter, whose kind says what the number is.
_DIGITS = [*"0123456789", *(f"-{digit}" for digit in range(1, 10))]
_SQUEEZED = dict(zip("@ABCDEFGHIabcdefghi", _DIGITS, strict=True))
_DIFFERENCES = dict(zip("%JKLMNOPQRjklmnopqr", _DIGITS, strict=True))
_REPEATS = "STUVWXYZs"
_TOKEN = re.compile(r"[-+]?[\d.]+(?:[eE][-+]\d+)?|[^\s,;][\d.]*")
_DOS_END_OF_FILE = "\x1a"

Rows = list[tuple[int, str]]
"""Lines, each with its number in the file."""


@dataclass
class _Block:
    """From one ##TITLE to the next: each label's value, and the lines below it."""

    file: str
    values: dict[str, str] = field(default_factory=dict)
    rows: dict[str, Rows] = field(default_factory=dict)

    def number(self, label: str, default: float | None = None) -> float:
        if label not in self.values and default is not None:
            return default
        try:
            return float(self.values[label].replace(",", "."))
        except (KeyError, ValueError):
            raise InputError(f"{self.file} is damaged: it needs a number for ##{label}.") from None


def read_jcamp(path: Path) -> Table:
    """The axis is `x` and the values are `y`, or `y1`, `y2` ... for a file of several blocks."""
    blocks = _blocks(path)
    # A table of peaks beside a spectrum only sums it up.
    found = _tables(blocks, "XYDATA", "XYPOINTS") or _tables(blocks, "PEAKTABLE")
    if not found:
        raise InputError(f"{path.name} holds no JCAMP-DX spectrum (##XYDATA or ##XYPOINTS).")
    arrays: dict[str, Array] = {}
    units: dict[str, str] = {}
    for number, (block, label) in enumerate(found, 1):
        x, y = _spectrum(block, label)
        unit = block.values.get("XUNITS", "")
        unit = _AXES.get(unit.upper(), unit)
        if not np.array_equal(arrays.setdefault("x", x), x) or units.setdefault("x", unit) != unit:
            raise InputError(f"The spectra in {path.name} have different axes. Save each alone.")
        name = f"y{number}" if len(found) > 1 else "y"
        arrays[name] = y
        if block.values.get("YUNITS", "").upper() == "ABSORBANCE":  # the format means -log10
            units[name] = "AU"
    return Table(arrays, units)


def _blocks(path: Path) -> list[_Block]:
    blocks = [_Block(path.name)]
    rows: Rows = []
    text = read_text(path).partition(_DOS_END_OF_FILE)[0]
    for number, line in enumerate(text.split("\n"), 1):
        line = line.partition("$$")[0].strip()
        if line.startswith("##"):
            label, _, value = line.partition("=")
            label = re.sub(r"[-#_/\s]", "", label).upper()
            if label == "TITLE" and label in blocks[-1].values:
                blocks.append(_Block(path.name))
            blocks[-1].values[label] = value.strip()
            rows = blocks[-1].rows.setdefault(label, [])
        elif line:
            rows.append((number, line))
    return blocks


def _tables(blocks: list[_Block], *labels: str) -> list[tuple[_Block, str]]:
    return [(block, label) for block in blocks for label in labels if label in block.values]


def _spectrum(block: _Block, label: str) -> tuple[Array, Array]:
    form = block.values[label].replace(" ", "").upper()
    if form == _EVEN:
        y = np.array(_even_values(block.file, block.rows[label]))
        x = np.linspace(block.number("FIRSTX"), block.number("LASTX"), len(y))
        stated = block.number("NPOINTS")
    elif form == _PAIRS:
        x, y = np.reshape(_paired_values(block.file, block.rows[label]), (-1, 2)).T
        x = x * block.number("XFACTOR", 1)
        stated = block.number("NPOINTS", len(y))
    else:
        raise InputError(f"{block.file} has data of the form {form}. Save {_EVEN} or {_PAIRS}.")
    if len(y) != stated or not len(y):
        raise InputError(
            f"{block.file} is damaged: it announces {stated:.0f} points and holds {len(y)}."
        )
    return x, y * block.number("YFACTOR", 1)


def _paired_values(file: str, rows: Rows) -> list[float]:
    values: list[float] = []
    for number, line in rows:
        try:
            values += map(float, re.findall(r"[^\s,;]+", line))
        except ValueError:
            raise _not_numbers(file, number, line) from None
    if len(values) % 2:
        raise InputError(f"{file} is damaged: a position lacks its value.")
    return values


def _even_values(file: str, rows: Rows) -> list[float]:
    values: list[float] = []
    relative = False
    for number, line in rows:
        repeats_last = relative  # after differences, the next line opens with the last value
        try:
            new, relative = _unpacked(line, _MOST_POINTS + 1 - len(values))
        except (ValueError, IndexError):
            raise _not_numbers(file, number, line) from None
        except OverflowError:
            raise InputError(f"{file} has over {_MOST_POINTS:,} points. Split it.") from None
        if repeats_last and new == [0] and number == rows[-1][0]:
            break  # some programs close the table with a zero in place of the last check
        if repeats_last and (not new or abs(new.pop(0) - values[-1]) > 1e-6 * abs(values[-1])):
            raise InputError(f"{file} is damaged: line {number} fails its own check.")
        values += new
    return values


def _unpacked(line: str, room: int) -> tuple[list[float], bool]:
    """A line's values without its position, and whether the last was given as a difference."""
    values: list[float] = []
    step = None
    for token in _TOKEN.findall(line)[1:]:
        first, rest = token[0], token[1:]
        if first in _REPEATS:
            count = int(f"{_REPEATS.index(first) + 1}{rest}")
            if len(values) + count - 1 > room:
                raise OverflowError
            values += [values[-1] + n * (step or 0) for n in range(1, count)]
        elif first in _DIFFERENCES:
            step = float(_DIFFERENCES[first] + rest)
            values.append(values[-1] + step)
        else:
            step = None
            values.append(float(_SQUEEZED.get(first, first) + rest))
    return values, step is not None


def _not_numbers(file: str, number: int, line: str) -> InputError:
    return InputError(f"{file}, line {number}: '{line[:80]}' is not numbers.")
