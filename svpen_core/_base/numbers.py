"""Numbers as people write them, with any decimal mark, grouping or exponent."""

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
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_POWER_OF_TEN = re.compile(r"[-+]?\d+$")
_SUPERSCRIPT = re.compile("[⁺⁻]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_MINUS = str.maketrans("−–‐", "---")


def tidy(text: str) -> str:
    """Plain forms of typographic spaces, minus signs, digits and powers."""
    if not text.isascii():
        text = _SUPERSCRIPT.sub(r"^\g<0>", text)
        text = unicodedata.normalize("NFKC", text).translate(_MINUS).replace("\u200b", "")
    return text.strip()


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
