"""What one cell holds: a number as people write it, a date, or a mark for a missing value."""

import re
import unicodedata

_GROUPED = r"[1-9]\d{0,2}(?:(?:,\d\d)*(?:,\d{3})+(?:\.\d*)?|(?:\.\d{3})+(?:,\d+)?)"
_SPACED = r"[1-9]\d{0,2}(?:[ '’]\d{3})+(?:[.,]\d+)?"
# Fortran writes D for E, and leaves the letter out when the exponent has three digits.
_EXPONENT = (
    r"(?:[eEdD][-+]?\d+|(?:(?<=\d{4})|(?<=\.\d{3}))[-+]\d{3}| ?[x×*·] ?10(?:\^|\*\*)[-+]?\d+)"
)
NUMBER = re.compile(
    rf"(?P<digits>[-+]?(?:(?:{_GROUPED}|{_SPACED})(?![\d.,])|\d+,\d+|\d+(?:\.\d*)?|\.\d+))"
    rf"(?P<exponent>{_EXPONENT})?"
)
UNIT = re.compile(
    r"-|%[TRA]?|pp[mb]v?|a\.u\.|arb.*|counts?|(°|[Dd]eg ?)[CFK]?|[KC]|[Tt]orr|atm|psi|min|sec|h|rpm"
    r"|[pnuμmckhMGT]?(m|s|g|V|A|W|N|J|Hz|Pa|bar|mol|eV|rad)(\^?-?\d)?"
    r"|[\w^.-]{1,5}(/[\w^. -]{1,5}|/\([\w^. -]+\))+"
)
"""The look of a unit where a name could stand too. It is no list of the units that convert."""
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_POWER_OF_TEN = re.compile(r"[-+]?\d+$")
_SUPERSCRIPT = re.compile("[⁺⁻]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_MINUS = str.maketrans("−–‐", "---")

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


def tidy(text: str) -> str:
    """Plain forms of typographic spaces, minus signs, digits and powers."""
    if not text.isascii():
        text = _SUPERSCRIPT.sub(r"^\g<0>", text)
        text = unicodedata.normalize("NFKC", text).translate(_MINUS).replace("\u200b", "")
    return text.strip()


def is_value(cell: str) -> bool:
    """Whether a tidy cell is a number, a date or a time."""
    return bool(NUMBER.fullmatch(cell) or STAMP.fullmatch(cell))


def amount(cell: str) -> tuple[str, str] | None:
    """The number and the unit of a cell such as `21.5 °C`."""
    number = NUMBER.match(cell)
    unit = cell[number.end() :].lstrip() if number else ""
    known = number and not re.match(r"[-/\d]", unit) and UNIT.fullmatch(unit)
    return (number[0], unit) if number and known else None


def decimal_mark(number: str) -> str:
    """The decimal mark that this number proves: none for `12`, and none for `1,234`."""
    marks = [character for character in number if character in ".,"]
    if not marks or _EITHER.fullmatch(number):
        return ""
    if len(marks) > 1 and len(set(marks)) == 1:
        return "." if marks[0] == "," else ","
    return marks[-1]


def to_number(text: str, decimal: str = "") -> float | None:
    """The value of a tidy text. None if it is no number, or is like `1,234` with no `decimal`."""
    match = NUMBER.fullmatch(text)
    if not match:
        return None
    mark = decimal_mark(text) or decimal
    if not mark and "," in text:
        return None
    digits = re.sub("[ '’.]" if mark == "," else "[ '’,]", "", match["digits"]).replace(",", ".")
    power = _POWER_OF_TEN.search(match["exponent"] or "")
    return float(f"{digits}e{power[0] if power else 0}")
