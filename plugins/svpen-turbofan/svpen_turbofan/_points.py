"""An operating point as users write it."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from svpen_core import InputError, Settings, convert, parse_quantity, split_quantity

from ._air import Ambient, standard_atmosphere, standard_temperature
from ._inputs import DESIGN
from ._matching import Condition, Geometry

# In the order of preference, where a row of readings has several.
THROTTLES = {"thrust": "kN", "N1": "%", "fuel_flow": "kg/s", "burner_temperature": "K"}
CONDITIONS = {
    "altitude": "m",
    "ambient_pressure": "kPa",
    "temperature_offset": "K",
    "ambient_temperature": "K",
    "mach": "",
}
LIMITS = {name: DESIGN[name].limits for name in ("altitude", "temperature_offset", "mach")} | {
    "ambient_pressure": (5, 130),
    "ambient_temperature": (150, 350),
}

Amount = float | str | None


class Point(Settings):
    """One throttle setting and the ambient air: by default at rest on a standard day at sea level.

    Any value may be a text with a unit.
    """

    thrust: Amount = None
    """Net thrust in kN, or a share of the design point's, such as "85 %"."""
    N1: Amount = None
    """The speed of the low-pressure spool, in %."""
    fuel_flow: Amount = None
    """In kg/s, or a share of the design point's."""
    burner_temperature: Amount = None
    """In K."""
    altitude: Amount = None
    """Pressure altitude in m."""
    ambient_pressure: Amount = None
    """Static, in kPa. It takes the place of `altitude`."""
    temperature_offset: Amount = None
    """Ambient less standard temperature, in K."""
    ambient_temperature: Amount = None
    """Static, in K. It takes the place of `temperature_offset`."""
    mach: Amount = None
    """Flight Mach number."""

    _condition: Condition
    _share: bool

    @model_validator(mode="after")
    def _understood(self) -> Self:
        given = {name: amount for name, amount in self if amount is not None}
        throttles = [name for name in THROTTLES if name in given]
        if len(throttles) != 1:
            raise InputError(f"Set the power by just one of {', '.join(THROTTLES)}.")
        (throttle,), air = throttles, given.keys() & CONDITIONS
        setting, unit = amount_and_unit(given[throttle])
        self._share = unit == "%" and THROTTLES[throttle] != "%"
        setting = setting / 100 if self._share else in_own_unit(throttle, setting, unit)
        if not setting > 0:
            raise InputError(f"The {throttle} must be above 0.")
        for pair in ("altitude", "ambient_pressure"), ("temperature_offset", "ambient_temperature"):
            if air.issuperset(pair):
                raise InputError(f"Give {pair[0]} or {pair[1]}, not both.")
        ambient = ambient_of({n: in_own_unit(n, *amount_and_unit(given[n])) for n in air})
        self._condition = Condition(ambient, throttle, setting)
        return self

    def condition(self, geometry: Geometry, state: Mapping[str, float]) -> Condition:
        ambient, throttle, setting = self._condition
        if self._share:
            setting *= geometry.design_setting(state, throttle)
        return Condition(ambient, throttle, setting)


def point_of(condition: Condition) -> dict[str, float]:
    """The settings of a `Point` that gives this condition."""
    (temperature, pressure, mach), throttle, setting = condition
    air = {"ambient_temperature": temperature, "ambient_pressure": pressure / 1e3, "mach": mach}
    return {throttle: setting, **air}


def amount_and_unit(written: Any) -> tuple[float, str]:
    """Of a number, a text such as "85 %", or a quantity."""
    if isinstance(written, str):
        return parse_quantity(written)
    amount, unit = split_quantity(written)
    return float(amount), unit or ""


def in_own_unit(name: str, amount: float, unit: str) -> float:
    own = (THROTTLES | CONDITIONS)[name]
    return convert(amount, unit, own, difference=name == "temperature_offset") if unit else amount


def ambient_of(given: Mapping[str, float]) -> Ambient:
    """The air that some of `CONDITIONS` describe. A pressure or a temperature comes first."""
    for name, (low, high) in LIMITS.items():
        if not low <= given.get(name, low) <= high:
            amount = f"{given[name]:g} {CONDITIONS[name]}".strip()
            raise InputError(f"The {name} {amount} is outside {low} to {high}. State its unit.")
    standard, pressure = standard_atmosphere(given.get("altitude", 0))
    if "ambient_pressure" in given:
        pressure = 1e3 * given["ambient_pressure"]
        standard = standard_temperature(pressure)
    temperature = given.get("ambient_temperature", standard + given.get("temperature_offset", 0))
    return Ambient(temperature, pressure, given.get("mach", 0))
