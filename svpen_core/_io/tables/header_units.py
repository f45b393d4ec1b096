"""The units in the names of columns, and how they are told from remarks."""

import re
from collections.abc import Iterable

from ..._base.exceptions import InputError
from ..._base.units import convert, is_unit

_UNIT_IN_NAME = re.compile(
    r"(?P<name>.*?\S)\s*(?:\[(?P<a>[^\[\]]*)\]|\((?P<b>(?:[^()]|\([^()]*\))*)\))"
    r"|(?P<short>[^/]*?[^/\s])\s*/\s*(?P<c>\S+)"
)
_RATIO = re.compile(r"\bI_?[0o]? ?/ ?I_?[0o]?\b")  # I/I0 or -ln(I/I0), which has no unit
# As in wavelength_nm. Shorter units, such as the m in x_m, could be anything.
_AXIS_UNIT = re.compile(r"(?<=[_ ])(?:[nuµ]m|cm-1|[kMGT]?Hz)$")
# As in sd_mV. Most other endings, as in sd_T or sd_mean, are the name of what was measured.
_UNIT_SUFFIX = re.compile(
    r"(?<=_)([pnuµμmkMG]?(V|W|Pa|Hz|bar)|[pnuµμmck][AKJNmsg]|pp[mb])(rms|pp|dc|ac)?$"
)
# What tells columns apart or describes the noise, and cannot be a unit: 300 K, run 2, one sigma.
_REMARK = re.compile(r"(?i)[-\d.]+ \D+|\D+ #?\d+|(one|1)?[ -]?(sigma|σ|sd|std)")


def split_unit(name: str) -> tuple[str, str]:
    """`("T", "K")` for `T (K)`, `T [K]` or `T/K`."""
    match = _UNIT_IN_NAME.fullmatch(name) if len(name) < 200 else None
    if not match or _RATIO.search(name):
        return name, ""
    return match["name"] or match["short"], (match["a"] or match["b"] or match["c"] or "").strip()


def unit_suffix(name: str, axis: bool = False) -> str:
    """The unit that a name ends with, without brackets, or ""."""
    match = (_AXIS_UNIT if axis else _UNIT_SUFFIX).search(name)
    return match[0] if match else ""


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
