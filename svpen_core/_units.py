"""Numbers with units. pint does the physics, and is imported only when two units really differ."""

import math
import re
from functools import cache
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array
from ._data.cells import NUMBER, tidy, to_number
from ._exceptions import InputError

if TYPE_CHECKING:
    import pint

_FRACTIONS = {"%": 1e-2, "percent": 1e-2, "‰": 1e-3, "ppm": 1e-6, "ppb": 1e-9}
_FRACTIONS |= {f"{name}v": _FRACTIONS[name] for name in ("ppm", "ppb")}
# Absorbance and optical density, and per cent of transmittance, reflectance or absorptance.
_FRACTIONS |= {"od": 1.0, "mod": 1e-3, "mau": 1e-3, "%t": 1e-2, "%r": 1e-2, "%a": 1e-2}
_NO_UNIT = re.compile(
    r"|1|-+|a\.? ?u\.|a\.u|(?-i:AU)|arb.*|none|dimensionless|unitless|fraction|counts?|mol/mol",
    re.I,
)
_SCALE = re.compile(r"(?:[x×*] ?)?(?:10\^(?P<power>[-+]?\d+)|(?P<factor>[\d.]+(?:[eE][-+]?\d+)?))")
_SPELLINGS = [
    (r"(?i)(?:°|\bdeg(?:rees?)?[ ._]?) ?(?:c|celsius)\b|\bcelsius\b|^oC$", "degC"),
    (r"(?i)(?:°|\bdeg(?:rees?)?[ ._]?) ?(?:f|fahrenheit)\b|\bfahrenheit\b", "degF"),
    (r"(?i)(?:°|\bdeg ?)K\b|\bkelvins?\b", "K"),
    (r"(?<![A-Za-z])(m?)(?:Torr|TORR)\b", r"\1torr"),
    (r"\b(?:Bar|BAR|Atm|ATM|PSI|CM|NM)\b", lambda match: match[0].lower()),
    (r"\bpsia\b", "psi"),
    (r"\bmicrons?\b", "um"),
    (r"(?i)^wavenumbers?$", "cm^-1"),
    ("μ", "u"),
    (r"(?<=m)[_, ]+(?:in )?(?i:air|vac\.?|vacuum)$", ""),  # a spectral model reads the medium
    (r"\*\*", "^"),
    (r"\^[({]([-+]?[\d.]+)[)}]", r"^\1"),
    (r"(?<=[A-Za-z])(?<!\de)(-?\d)(?![\w.])", r"^\1"),
    (r"(?<=[A-Za-z\d])[.·⋅](?=[A-Za-z])", " "),
    (r"^1? ?/ ?([A-Za-z]+)$", r"\1^-1"),
    (r"^/", "1/"),
]
# Everyday units as (SI unit, factor, offset). They spare most runs the third of a second that pint
# takes to load.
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
# Coulomb and farad are what pint reads, but beside a temperature these can only mean degrees.
_DEGREES = {"C": "degC", "F": "degF"}


def parse_quantity(text: str) -> tuple[float, str]:
    """The number and the unit in a text such as `"1,5 bar"`."""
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
    """`value` in `unit`. A plain number is in `unit` already; a text may have its own."""
    if not isinstance(value, str):
        return float(value)
    number, stated = parse_quantity(value)
    return convert(number, stated, unit, difference=difference) if stated else number


@overload
def convert(
    values: float, source: str, target: str, *, difference: bool = ..., spectral: bool = ...
) -> float: ...
@overload
def convert(
    values: Array | list[float],
    source: str,
    target: str,
    *,
    difference: bool = ...,
    spectral: bool = ...,
) -> Array: ...
def convert(
    values: ArrayLike, source: str, target: str, *, difference: bool = False, spectral: bool = False
) -> float | Array:
    """Numbers in the unit `source`, expressed in `target`. The unit `""` is a pure number.

    `difference` is for a spread such as a noise level, to which no offset applies.
    `spectral` also converts among wavelength (in vacuum), frequency, wavenumber and photon energy.
    """
    numbers = np.asarray(values, dtype=np.float64)
    if source != target:
        (scale, have), (wanted_scale, want) = _spell(source), _spell(target)
        if have == want:
            numbers = numbers * (scale / wanted_scale)
        elif have in _EVERYDAY and _EVERYDAY[have][0] == _EVERYDAY.get(want, "?")[0]:
            (_, factor, offset), (_, wanted_factor, wanted_offset) = (
                _EVERYDAY[have],
                _EVERYDAY[want],
            )
            numbers = numbers * (scale * factor / wanted_factor)
            numbers = (numbers + (0 if difference else offset - wanted_offset)) / wanted_scale
        else:
            # Only spectroscopy counts in cm-1, and there a frequency is the same thing.
            spectral |= want == "cm^-1" and have.endswith("Hz")
            numbers = _through_pint(numbers * scale, source, target, difference, spectral)
            numbers = numbers / wanted_scale
    return float(numbers) if numbers.ndim == 0 else numbers


def is_unit(text: str) -> bool:
    """Whether `text` names a unit. The brackets in a header hold other remarks as well."""
    try:
        return _spell(text)[1] in ("", *_EVERYDAY) or _parse(text) is not None
    except InputError:
        return False


@cache
def _spell(unit: str) -> tuple[float, str]:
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
        text = re.sub(pattern, spelling, text)  # type: ignore[call-overload]
    return scale, text


def _unknown(unit: str) -> InputError:
    return InputError(
        f"Unknown unit '{unit}'. Write units like K, degC, mbar, cm-1, nm, 1e-6/cm or g/(kN s); "
        "letter case matters."
    )


@cache
def _registry() -> "pint.UnitRegistry":
    import pint

    units: pint.UnitRegistry = pint.UnitRegistry(on_redefinition="ignore")
    for name in ("ppb", "ppmv", "ppbv"):
        units.define(f"{name} = {_FRACTIONS[name]}")
    return units


@cache
def _parse(unit: str) -> Any:
    text = _spell(unit)[1]
    # pint evaluates the text as arithmetic, so a tower of powers would never return.
    if len(text) > 80 or re.search(r"\^[^A-Za-z]*\^|[,;#]", text):
        raise _unknown(unit)
    try:
        return _registry().parse_units(text)
    except Exception:  # pint's parser raises a dozen types, from TokenError to AssertionError
        raise _unknown(unit) from None


def _through_pint(
    numbers: Array, source: str, target: str, difference: bool, spectral: bool
) -> Array:
    have, want = _parse(source), _parse(target)
    if "[temperature]" in (str(have.dimensionality), str(want.dimensionality)):
        have, want = (_parse(_DEGREES.get(unit.strip(), unit)) for unit in (source, target))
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
