"""What one cell holds: a number as people write it, a date, or a mark for a missing value."""

import re

from ..._base.numbers import NUMBER

UNIT = re.compile(
    r"-|%[TRA]?|pp[mb]v?|a\.u\.|arb.*|counts?|(°|[Dd]eg ?)[CFK]?|[KC]|[Tt]orr|atm|psi|min|sec|h|rpm"
    r"|[pnuμmckhMGT]?(m|s|g|V|A|W|N|J|Hz|Pa|bar|mol|eV|rad)(\^-?\d|-\d|[2-9])?"
    r"|[\w^.-]{1,5}(/[\w^. -]{1,5}|/\([\w^. -]+\))+"
)
"""The look of a unit where a name could stand too. It is no list of the units that convert."""

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:"
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?(?:/\d\d?/|-\d\d?-|\. ?\d\d?\. ?)(?:\d{4}|\d\d))"
    rf"|\d\d?(?:st|nd|rd|th|\.)?[-/ ]?{_MONTH},?[-/ ]?(?:\d{{4}}|\d\d)"
    rf"|{_MONTH}[-/ ]+\d\d?(?:st|nd|rd|th)?,?[-/ ]\d{{4}}"
    rf"|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?)"
)
CLOCK = (
    r"(?P<hour>\d+):(?P<minute>\d\d)(?::(?P<second>\d\d))?(?P<fraction>[.,]\d+)?"
    r" ?(?P<half>[ap]\.?m\.?)? ?(?P<zone>z|[a-z]{2,3}[tc])? ?(?P<offset>[-+]\d\d(?::?\d\d)?)?"
)
STAMP = re.compile(rf"(?=.)(?P<day>{DAY})?(?:(?:^|,? +|[t_]){CLOCK})?z?", re.IGNORECASE)

MISSING = re.compile(
    r"|[-+]?(?:nan|inf|infinity|1\.#(?:inf|ind|qnan)0*)|n/?a|n\.a\.|nat|null|none|missing"
    r"|-+|—|\?|\.|\*{2,}|#{2,}|#(?:n/a|nv|getting_data|[a-z/0]+[!?])",
    re.IGNORECASE,
)


def is_value(cell: str) -> bool:
    """Whether a tidy cell is a number, a date or a time."""
    return bool(NUMBER.fullmatch(cell) or STAMP.fullmatch(cell))


def amount(cell: str) -> tuple[str, str] | None:
    """The number and the unit of a cell such as `21.5 °C`."""
    number = NUMBER.match(cell)
    unit = cell[number.end() :].lstrip() if number else ""
    known = number and not re.match(r"[-/\d]", unit) and UNIT.fullmatch(unit)
    return (number[0], unit) if number and known else None
