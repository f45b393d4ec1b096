"""The forward model `huracan`."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from pydantic import field_validator

from svpen_core import (
    Band,
    Details,
    ErrorComponent,
    ForwardModel,
    Input,
    InputError,
    Result,
    Setup,
    quantity,
    unknown_name,
)

from ._cycle import Cycle, run_cycle
from ._stations import entropy_diagram, station_tables
from .diagnosis import diagnose

_EFFICIENCY = (0.5, 1.0)

INPUTS = {
    "bypass_ratio": Input("", None, (0, 100), "Bypass air over core air"),
    "fan_pressure_ratio": Input("", None, (1, 10), "The fan works on all the air"),
    "lpc_pressure_ratio": Input("", None, (1, 20), "Low-pressure compressor, after the fan"),
    "hpc_pressure_ratio": Input("", None, (1, 50), "High-pressure compressor"),
    "burner_temperature": Input("K", None, (500, 2400), "Total temperature at the burner exit, T4"),
    "fan_efficiency": Input("", None, _EFFICIENCY, "Isentropic"),
    "lpc_efficiency": Input("", None, _EFFICIENCY, "Isentropic"),
    "hpc_efficiency": Input("", None, _EFFICIENCY, "Isentropic"),
    "burner_efficiency": Input("", None, _EFFICIENCY, "The share of the fuel's heat released"),
    "hpt_efficiency": Input("", None, _EFFICIENCY, "High-pressure turbine, isentropic"),
    "lpt_efficiency": Input("", None, _EFFICIENCY, "Low-pressure turbine, isentropic"),
    "air_flow": Input("kg/s", 361.0, (0.01, 10000), "Core and bypass together"),
    "altitude": Input("m", 0.0, (-2000, 20000), "Pressure altitude in the standard atmosphere"),
    "mach": Input("", 0.0, (0, 3), "Flight Mach number"),
    "temperature_offset": Input("K", 0.0, (-80, 80), "Ambient less standard temperature"),
    "inlet_pressure_ratio": Input("", 0.98, _EFFICIENCY, "Total pressure recovered by the inlet"),
    "burner_pressure_ratio": Input("", 0.99, _EFFICIENCY, "Total pressure kept by the burner"),
    "core_nozzle_efficiency": Input("", 0.985, _EFFICIENCY, "Isentropic"),
    "bypass_nozzle_efficiency": Input("", 0.985, _EFFICIENCY, "Isentropic"),
    "shaft_efficiency": Input("", 0.995, _EFFICIENCY, "Mechanical, of each spool"),
    "fuel_heating_value": Input("MJ/kg", 43.0, (10, 150), "Lower heating value"),
}

STATIONS = ("2", "13", "25", "3", "4", "45", "5")

UNITS = {
    "thrust": "kN",
    "tsfc": "g/(kN s)",
    "fuel_flow": "kg/s",
    **{f"T{number}": "K" for number in STATIONS},
    **{f"P{number}": "kPa" for number in STATIONS},
    "core_jet_speed": "m/s",
    "bypass_jet_speed": "m/s",
}

MARGINS = {
    "burner_margin": "the burner exit must be hotter than the compressor exit",
    "core_nozzle_margin": "the turbines must leave the core nozzle more than ambient pressure",
    "bypass_nozzle_margin": "the fan must give the bypass nozzle more than ambient pressure",
    "thrust_margin": "the jets must outweigh the drag of the intake air",
}

# Speeds that are divided by, in m/s, are held above this, so that every output stays finite.
SLOWEST = 0.01
SOUND_SPEED = 340.3  # at sea level: it scales the thrust margin like the others


class Turbofan(ForwardModel):
    """A two-spool separate-flow turbofan at its design point, built from Huracan's components.

    There are no component maps: another altitude or air flow gives another engine, not the same
    one off design. Air and hot gas each have a constant specific heat, and there is no bleed.

    Outputs: `thrust` (kN), `tsfc` (g/(kN s)) and `fuel_flow` (kg/s); total temperatures (K) and
    pressures (kPa) at the fan face (`T2`, `P2`) and after the fan (`T13`, `P13`), low-pressure
    compressor (`T25`, `P25`), high-pressure compressor (`T3`, `P3`), burner (`T4`, `P4`),
    high-pressure turbine (`T45`, `P45`) and low-pressure turbine (`T5`, `P5`);
    `core_jet_speed` and `bypass_jet_speed` (gross thrust over mass flow, m/s);
    `jet_speed_ratio` (bypass over core) and `overall_pressure_ratio`.

    A design can run only if `burner_margin`, `core_nozzle_margin`, `bypass_nozzle_margin` and
    `thrust_margin` are not negative. No other design is accepted.
    """

    healthy: dict[str, float | str] = {}
    """For diagnosis: the values that some free parameters had in the healthy engine. Results
    then say which of them has changed."""

    _watched: dict[str, float] = {}

    @field_validator("healthy")
    @classmethod
    def _possible(cls, healthy: dict[str, float | str]) -> dict[str, float]:
        values = {}
        for written, amount in healthy.items():
            if (name := written.lower()) not in INPUTS:
                raise unknown_name("parameter", written, INPUTS)
            values[name] = quantity(amount, INPUTS[name].unit or "")
            low, high = INPUTS[name].limits
            if not low <= values[name] <= high or not values[name]:
                raise InputError(f"{name} must lie between {low:g} and {high:g}, and not be 0.")
        return values

    def prepare(self, setup: Setup) -> None:
        self._watched = {n: float(value) for n, value in self.healthy.items() if n in setup.free}
        if self.healthy and setup.free and not self._watched:
            raise InputError(
                "No parameter under [model.healthy] is free, so no change could be found. "
                "Give them bounds under [parameters]."
            )

    def inputs(self) -> dict[str, Input]:
        return dict(INPUTS)

    def output_units(self) -> dict[str, str]:
        return dict(UNITS)

    def requirements(self) -> Sequence[ErrorComponent]:
        return [Band(of=name, min=0, label=label) for name, label in MARGINS.items()]

    def simulate(self, **state: float) -> dict[str, float]:
        return _outputs(run_cycle({name: float(value) for name, value in state.items()}))

    def notes(self) -> Sequence[str]:
        return ["This is a design-point model: it has no component maps and no cooling air."]

    def remarks(self, result: Result) -> Sequence[str]:
        if not self._watched or result.verdict == "rejected":
            return []
        return [str(diagnose(result, self._watched))]

    def details(self, result: Result) -> Sequence[Details]:
        if not (cycle := _running(result)):
            return []
        outputs = _outputs(cycle)
        shown = ("thrust", "tsfc", "fuel_flow", "overall_pressure_ratio", "jet_speed_ratio")
        rows: list[list[str | float]] = [[n, outputs[n], UNITS.get(n, "")] for n in shown]
        tables = [Details("Performance", ["output", "value", "unit"], rows), *station_tables(cycle)]
        if self.remarks(result) and (changes := diagnose(result, self._watched).changes):
            rows = [
                [c.name, self._watched[c.name], round(c.percent, 2), round(c.deviation, 2)]
                for c in changes
            ]
            heads = ["parameter", "healthy", "change (%)", "+/- 1 sd (%)"]
            tables.append(Details("Change from the healthy engine, all free to move", heads, rows))
        return tables

    def figures(self, result: Result) -> Mapping[str, Figure]:
        cycle = _running(result)
        return {"T-s diagram": entropy_diagram(cycle)} if cycle else {}


def _running(result: Result) -> Cycle | None:
    """The result's engine, unless it cannot run."""
    if result.output is None:
        return None
    cycle = run_cycle(result.problem.space.fixed | result.state)
    outputs = _outputs(cycle)
    return cycle if all(outputs[name] >= 0 for name in MARGINS) else None


def _outputs(cycle: Cycle) -> dict[str, float]:
    stations, thrust = cycle.stations, cycle.thrust
    air_flow = stations["2"].flow
    core, bypass = cycle.core.effective_speed, cycle.bypass.effective_speed
    return {
        "thrust": thrust / 1e3,
        "tsfc": 1e6 * cycle.fuel_flow / max(thrust, SLOWEST * air_flow),
        "fuel_flow": cycle.fuel_flow,
        **{f"T{number}": stations[number].temperature for number in STATIONS},
        **{f"P{number}": stations[number].pressure / 1e3 for number in STATIONS},
        "core_jet_speed": core,
        "bypass_jet_speed": bypass,
        "jet_speed_ratio": bypass / max(core, SLOWEST),
        "overall_pressure_ratio": stations["3"].pressure / stations["2"].pressure,
        "burner_margin": cycle.burner_margin,
        "core_nozzle_margin": cycle.core.margin,
        "bypass_nozzle_margin": cycle.bypass.margin,
        "thrust_margin": (thrust / air_flow - SLOWEST) / SOUND_SPEED,
    }
