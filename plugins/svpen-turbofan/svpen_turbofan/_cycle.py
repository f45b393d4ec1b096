"""The engine, wired from Huracan's components. Everything here is in SI units.

Each stretch runs as a stream of its own. Wired as one system, Huracan splits the air before the
fan has worked on it, and raises the fuel flow until its heat covers the turbines' work.

Where a design cannot run, its margins are negative and the other values are a continuation for
solvers to follow: they describe no engine.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from huracan.components import combustion_chamber, compressor, fan, inlet, nozzle, turbine
from huracan.engine import component, shaft, stream
from huracan.thermo.fluids import fuel, gas

from ._air import AIR, HOT_GAS, Medium, R, standard_atmosphere

FUEL_TEMPERATURE = 298.15  # at which the heating value is stated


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
    ambient_temperature: float
    ambient_pressure: float
    flight_speed: float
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
            - self.stations["2"].flow * self.flight_speed
        )


def run_cycle(design: Mapping[str, float]) -> Cycle:
    """The cycle of a design that gives every parameter, in the model's units."""
    standard, ambient = standard_atmosphere(design["altitude"])
    temperature = standard + design["temperature_offset"]
    front = fan(design["fan_efficiency"], PI=design["fan_pressure_ratio"])
    lpc = compressor(design["lpc_efficiency"], PI=design["lpc_pressure_ratio"])
    hpc = compressor(design["hpc_efficiency"], PI=design["hpc_pressure_ratio"])
    hpt, lpt = turbine(design["hpt_efficiency"]), turbine(design["lpt_efficiency"])
    shaft(front, lpc, lpt, eta=design["shaft_efficiency"])
    shaft(hpc, hpt, eta=design["shaft_efficiency"])

    air = gas(
        design["air_flow"], lambda _: AIR.cp, lambda _: AIR.k, design["mach"], temperature, ambient
    )
    stations = {"2": _through(inlet(PI=design["inlet_pressure_ratio"]), air)}
    _through(front, air)
    core, bypass = air * (design["bypass_ratio"] / (1 + design["bypass_ratio"]))
    stations |= {"13": _station(bypass), "21": _station(core)}
    stations |= {"25": _through(lpc, core), "3": _through(hpc, core)}
    burner_margin = _burn(core, design)
    stations["4"] = _station(core)

    head = HOT_GAS.heating(core.p0 / ambient)
    for number, machine in (("45", hpt), ("5", lpt)):
        head = _drive(machine, core, head)
        stations[number] = _station(core)

    return Cycle(
        temperature,
        ambient,
        air.v_0,
        stations,
        fuel_flow=stations["4"].flow - stations["3"].flow,
        burner_margin=burner_margin,
        core=_exhaust(core, HOT_GAS, design["core_nozzle_efficiency"], head),
        bypass=_exhaust(
            bypass, AIR, design["bypass_nozzle_efficiency"], AIR.heating(bypass.p0 / ambient)
        ),
    )


def _station(flow: gas) -> Station:
    return Station(float(flow.mf), float(flow.t0), float(flow.p0))


def _through(part: component, flow: gas) -> Station:
    (stream(flow) - part).run(log=False)
    return _station(flow)


def _burn(core: gas, design: Mapping[str, float]) -> float:
    """Heat the air to the burner temperature. The margin is negative if it is too hot already."""
    hot, loss = design["burner_temperature"], design["burner_pressure_ratio"]
    heating_value, efficiency = 1e6 * design["fuel_heating_value"], design["burner_efficiency"]
    enthalpy = HOT_GAS.cp * (hot - FUEL_TEMPERATURE)
    gain = enthalpy - AIR.cp * (core.t0 - FUEL_TEMPERATURE)
    fuel_ratio = gain / (efficiency * heating_value - enthalpy)
    margin = min(hot - core.t0, gain / AIR.cp) / hot
    if margin > 0:
        # Huracan's burner knows one specific heat. This one gives the true energy balance.
        mean = fuel_ratio * efficiency * heating_value / ((1 + fuel_ratio) * (hot - core.t0))
        core.cp = lambda _: mean
        _through(combustion_chamber(fuel(heating_value), efficiency, PI=loss, t01=hot), core)
    else:
        core.mf, core.t0, core.p0 = core.mf * max(1 + fuel_ratio, 0.5), hot, core.p0 * loss
    core.cp, core.k = (lambda _: HOT_GAS.cp), (lambda _: HOT_GAS.k)
    return margin


def _drive(machine: turbine, core: gas, head: float) -> float:
    """Take a shaft's power from the gas, and return what is left of `head`.

    The head is the isentropic temperature ratio down to ambient pressure. Unlike the pressure,
    it goes on smoothly through zero when the shaft asks for more than the gas holds.
    """
    drop = float(machine.w_r()) / (core.mf * HOT_GAS.cp)
    left = head * (1 - drop / (machine.eta * float(core.t0))) if head > 0 else head
    if left > 0:
        _through(machine, core)
    else:
        core.t0, core.p0 = max(core.t0 - drop, 0.0), 0.0
    return left


def _exhaust(flow: gas, medium: Medium, efficiency: float, head: float) -> Jet:
    total, ambient = float(flow.t0), flow.p_0
    if head <= 1:
        backwards = -math.sqrt(2 * medium.cp * efficiency * max(total, flow.t_0) * (1 - head))
        return Jet(head - 1, total, ambient, backwards, backwards)
    outlet = nozzle(efficiency)
    # After a nozzle, Huracan's totals are the static values at its exit. Its own thrust takes
    # the speed of sound at the total temperature, and so jumps when the nozzle chokes.
    _, static, pressure = _through(outlet, flow)
    speed = math.sqrt(2 * medium.cp * max(total - static, 0))
    push = (1 - ambient / pressure) * R * static / speed if outlet.choked else 0.0
    return Jet(head - 1, static, pressure, speed, speed + push, outlet.choked)
