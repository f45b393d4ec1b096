"""The engine, wired from Huracan's thermodynamic processes. Everything here is in SI units.

Huracan's streams are not used. Wired as one system, they split the air before the fan has worked
on it, and raise the fuel flow until its heat covers the turbines' work.

Where a design cannot run, its margins are negative and the other values are a continuation for
solvers to follow: they describe no engine.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

from huracan.thermo import processes

from ._air import AIR, HOT_GAS, Ambient, Medium, R, standard_atmosphere

FUEL_TEMPERATURE = 298.15  # at which the heating value is stated


def _quick(process: FunctionType) -> Callable[..., Any]:
    """A copy of one of Huracan's processes that stores its results directly.

    The original first compares their names with those of every loaded module, which takes nine
    tenths of its time.
    """

    def store(record: Any, results: dict[str, Any]) -> None:
        vars(record).update(results, p=None)  # `p` is the record itself

    scope = process.__globals__ | {"setattr_namespace": store}
    return FunctionType(process.__code__, scope, None, process.__defaults__)


_compression, _expansion = _quick(processes.compression), _quick(processes.expansion)
_heat_exchange = _quick(processes.heat_exchange)


class Station(NamedTuple):
    """Mass flow, total temperature and total pressure."""

    flow: float
    temperature: float
    pressure: float


class Jet(NamedTuple):
    """A nozzle's exit plane, with static temperature and pressure."""

    margin: float
    """The share by which the gas would be hotter than after an ideal expansion to ambient."""
    temperature: float
    pressure: float
    speed: float
    effective_speed: float
    """Gross thrust over mass flow. It exceeds `speed` where the nozzle is choked."""
    choked: bool = False


@dataclass(frozen=True)
class Cycle:
    ambient: Ambient
    stations: dict[str, Station]
    """By their numbers in SAE ARP755."""
    fuel_flow: float
    burner_margin: float
    core: Jet
    bypass: Jet

    @property
    def thrust(self) -> float:
        return (
            self.stations["5"].flow * self.core.effective_speed
            + self.stations["13"].flow * self.bypass.effective_speed
            - self.stations["2"].flow * self.ambient.speed
        )


def design_ambient(design: Mapping[str, float]) -> Ambient:
    standard, pressure = standard_atmosphere(design["altitude"])
    return Ambient(standard + design["temperature_offset"], pressure, design["mach"])


def run_cycle(design: Mapping[str, float], ambient: Ambient | None = None) -> Cycle:
    """The cycle of a design that gives every parameter in the model's units, by default in its
    own ambient air."""
    ambient = ambient or design_ambient(design)
    temperature, pressure = ambient.total
    face = Station(design["air_flow"], temperature, pressure * design["inlet_pressure_ratio"])
    fanned, fan_power = _compress(face, design["fan_efficiency"], design["fan_pressure_ratio"])
    share = design["bypass_ratio"] / (1 + design["bypass_ratio"])
    bypass = Station(face.flow * share, fanned.temperature, fanned.pressure)
    core = Station(face.flow * (1 - share), fanned.temperature, fanned.pressure)
    lpc, lpc_power = _compress(core, design["lpc_efficiency"], design["lpc_pressure_ratio"])
    hpc, hpc_power = _compress(lpc, design["hpc_efficiency"], design["hpc_pressure_ratio"])
    burner, burner_margin = _burn(hpc, design)

    shaft, head = design["shaft_efficiency"], HOT_GAS.heating(burner.pressure / ambient.pressure)
    hpt, head = _drive(burner, design["hpt_efficiency"], hpc_power / shaft, head)
    lpt, head = _drive(hpt, design["lpt_efficiency"], (fan_power + lpc_power) / shaft, head)
    cold_head = AIR.heating(bypass.pressure / ambient.pressure)
    return Cycle(
        ambient,
        {
            "2": face,
            "13": bypass,
            "21": core,
            "25": lpc,
            "3": hpc,
            "4": burner,
            "45": hpt,
            "5": lpt,
        },
        fuel_flow=burner.flow - hpc.flow,
        burner_margin=burner_margin,
        core=_exhaust(lpt, HOT_GAS, design["core_nozzle_efficiency"], head, ambient),
        bypass=_exhaust(bypass, AIR, design["bypass_nozzle_efficiency"], cold_head, ambient),
    )


def fuel_air_ratio(cold: float, hot: float, heat: float) -> float:
    """To turn air at `cold` into gas at `hot`, with fuel that releases `heat` in J/kg."""
    enthalpy = HOT_GAS.cp * (hot - FUEL_TEMPERATURE)
    return (enthalpy - AIR.cp * (cold - FUEL_TEMPERATURE)) / (heat - enthalpy)


def heat_released(design: Mapping[str, float]) -> float:
    return 1e6 * design["fuel_heating_value"] * design["burner_efficiency"]


def _compress(inlet: Station, efficiency: float, ratio: float) -> tuple[Station, float]:
    """The exit of a compressor, and its power."""
    flow, temperature, pressure = inlet
    done = _compression(flow, AIR.cp, AIR.k, temperature, pressure, efficiency, ratio)
    return Station(flow, done.t01, done.p01), done.w


def _burn(air: Station, design: Mapping[str, float]) -> tuple[Station, float]:
    """Heat the air to the burner temperature. The margin is negative if it is too hot already."""
    hot, loss = design["burner_temperature"], design["burner_pressure_ratio"]
    heat, cold = heat_released(design), air.temperature
    gain = HOT_GAS.cp * (hot - FUEL_TEMPERATURE) - AIR.cp * (cold - FUEL_TEMPERATURE)
    margin, ratio = min(hot - cold, gain / AIR.cp) / hot, fuel_air_ratio(cold, hot, heat)
    flow = air.flow * max(1 + ratio, 0.5)
    if margin <= 0:
        return Station(flow, hot, air.pressure * loss), margin
    # Huracan knows one specific heat. This one gives the true energy balance.
    mean = ratio * heat / ((1 + ratio) * (hot - cold))
    done = _heat_exchange(flow, mean, cold, air.pressure, air.flow * ratio * heat, 1, loss)
    return Station(flow, done.t01, done.p01), margin


def _drive(inlet: Station, efficiency: float, power: float, head: float) -> tuple[Station, float]:
    """Take a shaft's power from the gas: the turbine's exit, and what is left of `head`.

    The head is the isentropic temperature ratio down to ambient pressure. Unlike the pressure,
    it goes on smoothly through zero when the shaft asks for more than the gas holds.
    """
    flow, temperature, pressure = inlet
    drop = power / (flow * HOT_GAS.cp)
    left = head * (1 - drop / (efficiency * temperature)) if head > 0 else head
    if left <= 0:
        return Station(flow, max(temperature - drop, 0.0), 0.0), left
    cooling = (temperature - drop) / temperature
    done = _expansion(flow, HOT_GAS.cp, HOT_GAS.k, temperature, pressure, efficiency, None, cooling)
    return Station(flow, done.t01, done.p01), left


def _exhaust(
    inlet: Station, medium: Medium, efficiency: float, head: float, ambient: Ambient
) -> Jet:
    (flow, total, pressure), (cp, k) = inlet, medium
    if head <= 1:
        backwards = -math.sqrt(2 * cp * efficiency * max(total, ambient.temperature) * (1 - head))
        return Jet(head - 1, total, ambient.pressure, backwards, backwards)
    critical = (1 - (k - 1) / (k + 1) / efficiency) ** (k / (k - 1))
    choked = critical * pressure > ambient.pressure
    ratio = critical if choked else ambient.pressure / pressure
    # After a nozzle, Huracan's totals are the static values at its exit. Its own thrust takes
    # the speed of sound at the total temperature, and so jumps when the nozzle chokes.
    done = _expansion(flow, cp, k, total, pressure, efficiency, ratio)
    speed = math.sqrt(2 * cp * max(total - done.t01, 0))
    push = (1 - ambient.pressure / done.p01) * R * done.t01 / speed if choked else 0.0
    return Jet(head - 1, done.t01, done.p01, speed, speed + push, choked)
