"""What the three ways of laying out observations have in common."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from ..._base.arrays import Array
from ..._base.exceptions import InputError
from ..._base.units import convert, is_unit
from .choices import Several, Span
from .table import Table

# As in wavelength_nm. Shorter units, such as the m in x_m, could be anything.
_AXIS_UNIT = re.compile(r"(?<=[_ ])(?:[nuµ]m|cm-1|[kMGT]?Hz)$")
# What tells columns apart or describes the noise, and cannot be a unit: 300 K, run 2, one sigma.
_REMARK = re.compile(r"(?i)[-\d.]+ \D+|\D+ #?\d+|(one|1)?[ -]?(sigma|σ|sd|std)")


@dataclass
class Picked:
    values: Array
    """Shape (observations, points), with NaN where `fault` has something to say."""
    labels: list[str]
    """A single empty label stands for the file as a whole."""
    fault: Callable[[int, int], str]
    """What is wrong with a point of an observation."""
    described: str
    unit: str = ""
    axis: Array | None = None
    axis_name: str = ""
    axis_unit: str = ""
    titles: tuple[str, str] = ("", "")

    def along(self, table: Table, at: int | None) -> Self:
        """Take the axis from this column, if there is one."""
        if at is not None:
            suffix = _AXIS_UNIT.search(table.names[at])
            self.axis = table.column(at)
            self.axis_unit = table.units[at] or (suffix[0] if suffix else "")
            self.axis_name = name_of(table, at)
            self.titles = title_of(table, at), self.titles[1]
        return self


def unit_of(stated: str | None, in_file: str) -> str:
    """The user's word, unless the file contradicts it.

    What a header has in brackets may be a remark. It is kept all the same: that does no harm
    until the numbers must be converted, and then it is refused by name.
    """
    in_file = "" if in_file == "au" else in_file  # arbitrary units, not astronomical ones
    if stated is None:
        return in_file
    if stated and in_file and _contradicts(in_file, stated):
        raise InputError(
            f"The data file says '{in_file}' where the problem says '{stated}'. "
            "Remove or correct the one that is wrong."
        )
    return stated


def understood(unit: str) -> str:
    """The unit, or nothing if it is only a remark."""
    return unit if is_unit(unit) else ""


def refuse_unlike(units: Iterable[str], source: str) -> None:
    """Columns that must share a unit cannot have two different ones that are not understood."""
    unknown = sorted({unit for unit in units if not (is_unit(unit) or _REMARK.fullmatch(unit))})
    if len(unknown) > 1:
        raise InputError(
            f"In {source}, '{unknown[0]}' and '{unknown[1]}' may be different units, and neither "
            'is known. Correct the header, or state the units, as in { column = 1, unit = "mV" }. '
            'If they are only remarks, state unit = "".'
        )


def _contradicts(in_file: str, stated: str) -> bool:
    """Both could be the unit of this column, and they differ."""
    try:
        return abs(convert(2.0, in_file, stated, spectral=True) - 2) > 1e-6
    except InputError:
        return False


def name_of(table: Table, at: int) -> str:
    return f"column {at}" if table.names[at] == str(at) else f"'{table.names[at]}'"


def title_of(table: Table, at: int) -> str:
    return "" if table.names[at] == str(at) else table.names[at]


def listing(table: Table, chosen: Sequence[int]) -> str:
    return ", ".join(table.names[at] for at in chosen[:12]) + ", ..." * (len(chosen) > 12)


def positions(table: Table, chosen: Several | None, otherwise: Sequence[int] = ()) -> list[int]:
    """The columns that are chosen one by one or as a range; for "all" or no choice, `otherwise`."""
    if isinstance(chosen, list):
        return [table.position(key) for key in chosen]
    if not isinstance(chosen, Span):
        return list(otherwise)
    first, last = table.position(chosen.first), table.position(chosen.last)
    if first > last:
        raise InputError(f"In {table.source}, '{chosen.first}' comes after '{chosen.last}'.")
    return list(range(first, last + 1))


def among(labels: list[str], chosen: Several | None, source: str) -> list[int]:
    """The same choice among observations, which go by their labels or their positions."""
    observations = Table({}, source=source)
    observations.names, observations.units = labels, [""] * len(labels)
    observations.noun = "observation"
    return positions(observations, chosen, range(len(labels)))
