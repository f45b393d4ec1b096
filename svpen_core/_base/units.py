"""Numbers with units. pint does the physics, and is imported only when two units really differ."""

import math
import re
from datetime import UTC, date, datetime, timedelta
from functools import cache
from itertools import islice, product
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .arrays import Array
from .exceptions import InputError
from .numbers import NUMBER, tidy, to_number

if TYPE_CHECKING:
    import pint

Values = TypeVar("Values", float, Array)

_FRACTIONS = {"%": 1e-2, "percent": 1e-2, "‰": 1e-3, "ppm": 1e-6, "ppb": 1e-9}
_FRACTIONS |= {f"{name}v": _FRACTIONS[name] for name in ("ppm", "ppb")}
# Absorbance and optical density, and per cent of transmittance, reflectance or absorptance.
_FRACTIONS |= {"od": 1.0, "mod": 1e-3, "mau": 1e-3, "%t": 1e-2, "%r": 1e-2, "%a": 1e-2}
_NO_UNIT = re.compile(
    r"|1|-+|a\.? ?u\.|a\.u|(?-i:AU)|arb.*|none|dimensionless|unitless|fraction|counts?|mol/mol",
    re.I,
)
# A leading factor, as in 1e-6/cm or 1000 lbf. Other numbers, as in "300 K", are remarks.
_SCALE = re.compile(
    r"(?:[x×*] ?|(?=10\^|[\d.]+[eE][-+]?\d|(?:1|1000+|0\.00+1)(?![\d.])))"
    r"(?:10\^(?P<power>[-+]?\d+)|(?P<factor>[\d.]+(?:[eE][-+]?\d+)?))"
)
_SPELLINGS = [
    ("μ", "u"),
    (r"(?<=[A-Za-z\d])-(?=[A-Za-z])", " "),
    (r"(?i)(?:°|\bdeg(?:rees?)?[ ._]?) ?(?:c|celsius)\b|\bcelsius\b|^oC$", "degC"),
    (r"(?i)(?:°|\bdeg(?:rees?)?[ ._]?) ?(?:f|fahrenheit)\b|\bfahrenheit\b", "degF"),
    (r"(?i)(?:°|\bdeg ?)K\b|\bkelvins?\b", "K"),
    (r"(?i)(?:°|\bdeg ?)R\b", "degR"),
    (r"(?<![A-Za-z])(m?)Torr\b", r"\1torr"),
    (r"(?i)(psi|bar)a\b", r"\1"),  # absolute pressure
    (r"(?i)\blbm\b", "lb"),
    (r"\bmicrons?\b", "um"),
    (r"(?i)^wavenumbers?$", "cm^-1"),
    (r"(?<=m)[_, ]+(?:in )?(?i:air|vac\.?|vacuum)$", ""),  # a spectral model reads the medium
    (r"\*\*", "^"),
    (r"\^[({]([-+]?[\d.]+)[)}]", r"^\1"),
    (r"(?<=[A-Za-z])(?<!\de)(-?\d)(?![\w.])", r"^\1"),
    (r"(?<=[A-Za-z\d])[.·⋅](?=[A-Za-z])", " "),
    (r"^1? ?/ ?([A-Za-z]+)$", r"\1^-1"),
    (r"^/", "1/"),
    (r"/ *([\w^.-]+(?: +[\w^.-]+)+)", r"/(\1)"),  # W/m2 K is per kelvin
]
# The symbols that are recognised in the wrong letter case, alone or after a prefix.
_SYMBOLS = [
    prefix + symbol
    for prefix in ["", *"numchkMGT"]
    for symbol in ["m", "g", "s", "Hz", "Pa", "bar", "torr", "N", "V", "W", "J", "eV", "mol"]
] + ["K", "h", "hr", "sr", "lb", "ft", "in", "mmHg", "inHg"]
_GAUGE = re.compile(r"(?i)(psi|bar|pa)[ _]?\(?g(auge)?\)?$")
_MOST_READINGS = 256  # of one unit's letter case; six words have at most this many
# Everyday units as (SI unit, factor, offset). Loading pint takes a small `svpen solve` from 0.85 s
# to 1.23 s. Its cache would not help enough, since the import alone is half of that.
_PREFIXES = {"": 0, "p": -12, "n": -9, "u": -6, "m": -3, "c": -2, "h": 2, "k": 3, "M": 6, "G": 9}
_BASES = {si: (si, 1.0) for si in ("m", "s", "Hz", "Pa", "N", "V", "W")} | {"bar": ("Pa", 1e5)}
_EVERYDAY = {
    prefix + name: (si, factor * 10.0**power, 0.0)
    for name, (si, factor) in _BASES.items()
    for prefix, power in _PREFIXES.items()
    if prefix + name != "hbar"
} | {
    "K": ("K", 1.0, 0.0),
    "degC": ("K", 1.0, 273.15),
    "atm": ("Pa", 101325.0, 0.0),
    "torr": ("Pa", 101325 / 760, 0.0),
    "cm^-1": ("m^-1", 100.0, 0.0),
}
# What a lone letter means where pint's reading (coulomb, farad, ...) is of the wrong kind.
_LETTERS = {"S": "s", "C": "degC", "F": "degF", "R": "degR"}


def parse_quantity(text: str) -> tuple[float, str]:
    """The number and the unit in a text.

    Parameters
    ----------
    text
        Such as `"1,5 bar"`. Without a unit, the unit is `""`.
    """
    clean = tidy(text)
    match = NUMBER.match(clean)
    unit = clean[match.end() :].strip() if match else ""
    if not match or (re.match(r"[-+\d.,^]", unit) and not re.match(r"1 ?/|1e-?\d|10\^", unit)):
        raise InputError(f"'{text}' is not a number with a unit. Write it like \"1.5 bar\".")
    number = to_number(match[0])
    if number is None:
        raise InputError(
            f"'{text}' is ambiguous: its comma may mark decimals or thousands. "
            f"Write {match[0].replace(',', '.')} or {match[0].replace(',', '')}."
        )
    if not math.isfinite(number):
        raise InputError(f"'{text}' is too large a number.")
    return number, unit


def quantity(value: float | str, unit: str, *, difference: bool = False) -> float:
    """An amount as a plain number in a given unit.

    Parameters
    ----------
    value
        A text with its own unit, such as `"760 Torr"`, or a number that is in `unit` already.
    unit
        The unit that is wanted.
    difference
        The value is a difference, such as a noise level, to which no offset applies.
    """
    if not isinstance(value, str):
        return float(value)
    number, stated = parse_quantity(value)
    return convert(number, stated, unit, difference=difference) if stated else number


def convert(
    values: Values, source: str, target: str, *, difference: bool = False, spectral: bool = False
) -> Values:
    """Numbers in one unit, expressed in another. The unit `""` is a pure number.

    Parameters
    ----------
    values
        A number, or an array or list of numbers.
    source
        Their unit.
    target
        The unit that is wanted.
    difference
        The values are differences, such as a noise level, to which no offset applies.
    spectral
        Also convert among wavelength (in vacuum), frequency, wavenumber and photon energy.
    """
    numbers: Any = np.asarray(values, dtype=np.float64)
    if "delta_" in source + target:  # pint's mark for a difference of temperatures
        source, target = source.removeprefix("delta_"), target.removeprefix("delta_")
        difference = True
    if source != target:
        (scale, have), (wanted_scale, want) = _normalised(source), _normalised(target)
        if have == want:
            numbers = numbers * (scale / wanted_scale)
        elif have in _EVERYDAY and _EVERYDAY[have][0] == _EVERYDAY.get(want, "?")[0]:
            _, factor, offset = _EVERYDAY[have]
            _, wanted_factor, wanted_offset = _EVERYDAY[want]
            numbers = numbers * (scale * factor / wanted_factor)
            numbers = (numbers + (0 if difference else offset - wanted_offset)) / wanted_scale
        else:
            numbers = _through_pint(numbers * scale, source, target, difference, spectral)
            numbers = numbers / wanted_scale
    return numbers.item() if numbers.ndim == 0 else numbers


def is_unit(text: str) -> bool:
    """Whether `text` names a unit. The brackets in a header hold other remarks as well.

    Parameters
    ----------
    text
        Such as `"mbar"` or `"run 2"`.
    """
    try:
        name = _normalised(text)[1]
    except InputError:
        return False
    return name in ("", *_EVERYDAY) or bool(_readings(name))


def split_quantity(values: Any) -> tuple[Any, str | None]:
    """The plain numbers in a pint or astropy quantity, or in a list of them, and their unit.

    Dates and durations give seconds, as in files. Anything else comes back with the unit None.

    Parameters
    ----------
    values
        Anything that may carry a unit.
    """
    if hasattr(type(values), "magnitude"):
        return values.magnitude, f"{values.units:~C}"
    if hasattr(type(values), "unit") and hasattr(values.unit, "physical_type"):
        return values.value, values.unit.to_string()
    if isinstance(values, list | tuple):
        unit = split_quantity(values[0])[1] if values else None
        return (values if unit is None else [in_unit(part, unit) for part in values]), unit
    if isinstance(values, timedelta):
        return values.total_seconds(), "s"
    if isinstance(values, date):
        moment = values if isinstance(values, datetime) else datetime(*values.timetuple()[:3])
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), "s"
    kind = getattr(getattr(values, "dtype", None), "kind", "")
    if kind in ("m", "M"):
        times = np.asarray(values, dtype=getattr(values.dtype, "base", None))
        if np.datetime_data(times.dtype)[0] in "YM":
            times = times.astype(f"{kind}8[s]")
        return (times - np.zeros((), times.dtype)) / np.timedelta64(1, "s"), "s"
    return split_quantity(np.asarray(values).tolist()) if kind == "O" else (values, None)


def in_unit(values: Any, unit: str, *, difference: bool = False) -> Any:
    """`values` in `unit` if they carry a unit of their own, and otherwise as they are."""
    plain, own = split_quantity(values)
    if own is None or own == unit:
        return plain
    if np.ma.isMaskedArray(plain) or hasattr(plain, "unmasked"):
        plain = (1.0 * plain).filled(np.nan)
    return convert(plain, own, unit, difference=difference)


@cache
def _normalised(unit: str) -> tuple[float, str]:
    """A leading factor, and the rest of the unit as pint spells it."""
    text, scale = tidy(unit), 1.0
    if _NO_UNIT.fullmatch(text):
        return scale, ""
    if match := _SCALE.match(text):
        scale = to_number(match["factor"] or f"1e{match['power']}") or math.inf
        text = text[match.end() :].lstrip(" *")
    if not math.isfinite(scale):
        raise _unknown(unit)
    if text.lower() in _FRACTIONS:
        return scale * _FRACTIONS[text.lower()], ""
    for pattern, spelling in _SPELLINGS:
        text = re.sub(pattern, spelling, text)
    return scale, text


def _unknown(unit: str) -> InputError:
    if _GAUGE.search(unit):
        return InputError(
            f"'{unit}' is a gauge pressure. Add the ambient pressure to the numbers, "
            "and give an absolute unit such as psia or bar."
        )
    return InputError(
        f"Unknown unit '{unit}'. Write units like K, degC, mbar, cm-1, nm, 1e-6/cm or g/(kN s). "
        "If it comes from a file's header, correct it there or state the column's unit, as in "
        '{ column = "NAME", unit = "kPa" }.'
    )


@cache
def _registry() -> "pint.UnitRegistry":
    import pint

    units: pint.UnitRegistry = pint.UnitRegistry(on_redefinition="ignore")
    for name in ("ppb", "ppmv", "ppbv"):
        units.define(f"{name} = {_FRACTIONS[name]}")
    return units


def _parse(text: str) -> Any:
    """The unit exactly as written, or None."""
    # pint evaluates the text as arithmetic, so a tower of powers would never return.
    if len(text) > 80 or re.search(r"\^[^A-Za-z]*\^|[,;#]", text):
        return None
    try:
        unit = _registry().parse_units(text)
        _registry().get_dimensionality(unit)  # dB/km parses, and fails only here
    except Exception:  # pint's parser raises a dozen types, from TokenError to AssertionError
        return None
    return unit


def _cases(word: str) -> list[str]:
    """What a word may stand for if its letter case is wrong. In Mpa, the M is still meant."""
    known = [symbol for symbol in _SYMBOLS if symbol.lower() == word.lower()]
    if len(known) > 1 and not (word.isupper() or word.islower()):
        known = [symbol for symbol in known if symbol[0] == word[0]]
    return known or [word.lower() if len(word) > 2 and _parse(word) is None else word]


@cache
def _readings(text: str) -> list[Any]:
    """The units that a text may mean: as it is written, and then in other letter cases."""
    spellings = [text, _LETTERS.get(text, text)]
    if len(text) > 1:
        choices = map(_cases, re.split("([A-Za-z]+)", text))
        spellings += map("".join, islice(product(*choices), _MOST_READINGS))
    return [unit for unit in dict.fromkeys(map(_parse, spellings)) if unit is not None]


def _compatible_readings(source: str, target: str, spectral: bool) -> tuple[Any, Any]:
    """The one reading of the two units in which they are of the same kind."""
    texts = _normalised(source)[1], _normalised(target)[1]
    for unit, text in zip((source, target), texts, strict=True):
        if not _readings(text) or _GAUGE.search(text):
            raise _unknown(unit)
    contexts = ["sp"] if spectral else []
    pairs = product(*map(_readings, texts))
    fitting = [(have, want) for have, want in pairs if have.is_compatible_with(want, *contexts)]
    if not fitting:
        raise InputError(_mismatch(source, target))
    for side, (unit, text) in enumerate(zip((source, target), texts, strict=True)):
        fitting = [pair for pair in fitting if str(pair[side]) == str(_parse(text))] or fitting
        if len(meanings := {f"{pair[side]:~C}" for pair in fitting}) > 1:
            raise InputError(
                f"The unit '{unit}' may be {' or '.join(sorted(meanings))}. "
                "Correct its letter case, or state the column's unit."
            )
    return fitting[0]


def _through_pint(
    numbers: Array, source: str, target: str, difference: bool, spectral: bool
) -> Array:
    have, want = _compatible_readings(source, target, spectral)
    units = _registry()
    contexts = ["sp"] if spectral and have.dimensionality != want.dimensionality else []

    def to(magnitude: Any) -> Any:
        return units.Quantity(magnitude, have).to(want, *contexts).magnitude

    try:
        with np.errstate(divide="ignore"):
            converted = numbers * (to(1.0) - to(0.0)) if difference else to(numbers)
    except (TypeError, ValueError, ZeroDivisionError):
        raise InputError(_mismatch(source, target)) from None
    # pint counts a turn as 2 pi, so that 60 rpm would be 6.28 Hz.
    turns = [("revolution" in str(unit), "hertz" in str(unit)) for unit in (have, want)]
    if turns == [(True, False), (False, True)]:
        converted = converted / math.tau
    elif turns == [(False, True), (True, False)]:
        converted = converted * math.tau
    return np.asarray(converted, dtype=np.float64)


def _mismatch(source: str, target: str) -> str:
    if not target:
        return (
            f"A value in {source} is given where a pure number is expected. "
            "Leave the unit out, or declare the unit that is wanted."
        )
    return f"Cannot convert {source or 'a pure number'} to {target}. Use a unit of the same kind."
