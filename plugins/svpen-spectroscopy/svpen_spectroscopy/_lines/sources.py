"""From the `lines` setting to each molecule's lines near the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from svpen_core import InputError

from .._molecules import NAMES, hottest, isotopologues_of
from .builtin import BUILTIN
from .files import read_lines
from .large import cached, is_large
from .table import REACH, Lines

_NEAR = 10.0  # cm-1; without a line this close, the axis or the list is the wrong one


@dataclass(frozen=True)
class LineList:
    """One molecule's lines, where they came from, and the temperatures that they serve."""

    name: str
    lines: Lines
    origin: str
    temperatures: tuple[float, float]
    limit: str
    """What sets `temperatures`, and what to do about it."""

    def check(self, parameter: str, low: float, high: float) -> None:
        coldest, warmest = self.temperatures
        # Without an upper bound, the search turns back wherever the sums end.
        if low > warmest or (np.isfinite(high) and (low < coldest or high > warmest)):
            reached = high if coldest <= low <= warmest else low
            raise InputError(f"{parameter} reaches {reached:g} K, but {self.limit}")


def load(
    sources: Sequence[str | Path],
    molecules: Sequence[int],
    isotopologues: Sequence[int] | None,
    cutoff: float,
    window: tuple[float, float],
    quanta: bool,
) -> list[LineList]:
    """Files come first; `builtin` or `hitran` supplies the molecules that they lack."""
    reach = window[0] - REACH, window[1] + REACH
    files = {path: _read(path, *reach, quanta) for path in sources if isinstance(path, Path)}
    named = [source for source in sources if isinstance(source, str)]
    lists = []
    for molecule in molecules:
        parts = {path.name: lines[lines.molecule == molecule] for path, (lines, _) in files.items()}
        parts = {name: lines for name, lines in parts.items() if len(lines)}
        if not parts and named == ["builtin"]:
            lists.append(_builtin(NAMES[molecule], isotopologues, window))
            continue
        if not parts and named == ["hitran"]:
            from .download import hitran_file

            path = hitran_file(molecule, *reach)
            parts = {f"HITRAN ({path.name})": _read(path, *reach, quanta)[0]}
        lines = _merged(list(parts.values())) if parts else None
        if lines is not None and isotopologues:
            lines = lines[np.isin(lines.isotopologue, isotopologues)]
        if lines is None or not len(lines.between(window[0] - _NEAR, window[1] + _NEAR)):
            kind = f"{NAMES[molecule]} lines" + " of these isotopologues" * bool(isotopologues)
            held = "".join(_contents(path, *read) for path, read in files.items())
            raise InputError(
                f"There are no {kind} in the window {window[0]:.7g}-{window[1]:.7g} cm-1. "
                f"{held}Check the molecule, the line list and the unit of the axis."
            )
        lists.append(_tabulated(molecule, lines, " and ".join(parts)))
    return [_above(found, cutoff) for found in lists]


def _read(path: Path, low: float, high: float, quanta: bool) -> tuple[Lines, tuple[float, float]]:
    """Scans often differ a little in their axes, and a long list is not read again for each."""
    files = [path.with_suffix(suffix) for suffix in (path.suffix, ".data", ".header")]
    stamps = tuple(
        (file.stat().st_mtime_ns, file.stat().st_size) for file in files if file.exists()
    )
    ends = low // 50 * 50, high // 50 * 50 + 50
    lines, span = _read_once(path.absolute(), stamps, *ends, quanta)
    return lines.between(low, high), span


@lru_cache(maxsize=4)
def _read_once(
    path: Path, stamps: object, low: float, high: float, quanta: bool
) -> tuple[Lines, tuple[float, float]]:
    read = partial(read_lines, path, low, high, quanta)
    return cached(read, (str(path), stamps, low, high, quanta)) if is_large(path) else read()


def _above(found: LineList, cutoff: float) -> LineList:
    strong = found.lines.strength > cutoff
    if not strong.any():
        raise InputError(f"No {found.name} line is stronger than the cutoff of {cutoff:g}.")
    return found if strong.all() else replace(found, lines=found.lines[strong])


def _merged(parts: list[Lines]) -> Lines:
    """A line that two files share counts once."""
    lines = Lines.join(parts)
    if len(parts) == 1:
        return lines
    keys = np.column_stack([lines.position, lines.energy, lines.isotopologue])
    _, first, same = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    file = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    return lines[file == file[first][same]]


def _contents(path: Path, near: Lines, span: tuple[float, float]) -> str:
    names = ", ".join(NAMES.get(number, f"molecule {number}") for number in set(near.molecule))
    return f"{path.name} covers {span[0]:.7g}-{span[1]:.7g} cm-1{names and ' with '}{names}. "


def _tabulated(molecule: int, lines: Lines, origin: str) -> LineList:
    name, present = NAMES[molecule], np.unique(lines.isotopologue).tolist()
    if unknown := sorted(set(present) - set(isotopologues_of(molecule))):
        raise InputError(
            f"hitran-api has no partition sums for isotopologues {unknown} of {name}. "
            "Name the others with the setting isotopologues."
        )
    ends = {isotopologue: hottest(molecule, isotopologue) for isotopologue in present}
    end, furthest = min(ends.values()), max(ends.values())
    limit = f"the partition sums of {name} cover 1-{end:g} K. Narrow its bounds"
    if furthest > end:
        longest = [isotopologue for isotopologue in ends if ends[isotopologue] == furthest]
        limit += f", or set isotopologues = {longest}, which reach {furthest:g} K"
    return LineList(name, lines, origin, (1.0, end), f"{limit}.")


def _builtin(
    name: str, isotopologues: Sequence[int] | None, window: tuple[float, float]
) -> LineList:
    advice = 'Set lines to a HITRAN or HITEMP file, or to "hitran".'
    if name not in BUILTIN or set(isotopologues or [1]) != {1}:
        raise InputError(f"The built-in list has only isotopologue 1 of CO2 and CO. {advice}")
    builtin = BUILTIN[name]
    (low, high), (coldest, warmest) = builtin.window, builtin.temperatures
    if window[0] < low - 1e-6 or window[1] > high + 1e-6:
        raise InputError(
            f"The built-in {name} lines were checked for {low}-{high} cm-1 only, and the "
            f"window is {window[0]:.7g}-{window[1]:.7g} cm-1. {advice}"
        )
    return LineList(
        name,
        builtin.compute().between(window[0] - REACH, window[1] + REACH),
        "the built-in list (approximate: computed from constants, main isotopologue only)",
        builtin.temperatures,
        f"the built-in {name} lines serve {coldest}-{warmest} K only. Narrow its bounds. {advice}",
    )
