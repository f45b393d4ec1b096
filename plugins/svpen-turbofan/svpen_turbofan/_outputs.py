"""What a cycle gives, by name, and what sensors make of it."""

from collections.abc import Mapping

from svpen_core import InputError

from ._air import Ambient
from ._cycle import Cycle

STATIONS = {
    number: (f"T{number}", f"P{number}") for number in ("2", "13", "25", "3", "4", "45", "5")
}
TEMPERATURES, PRESSURES = zip(*STATIONS.values(), strict=True)

UNITS = {
    "thrust": "kN",
    "tsfc": "g/(kN s)",
    "fuel_flow": "kg/s",
    **dict.fromkeys(TEMPERATURES, "K"),
    **dict.fromkeys(PRESSURES, "kPa"),
    "core_jet_speed": "m/s",
    "bypass_jet_speed": "m/s",
}
OFF_DESIGN_UNITS = UNITS | {"air_flow": "kg/s", "N1": "%", "N2": "%"}

DESIGN_SENSORS = ("thrust", "fuel_flow", *TEMPERATURES, *PRESSURES)
SENSORS = (*DESIGN_SENSORS, "air_flow", "N1", "N2")
_BIAS_NAMES = {name: f"{name}_bias" for name in SENSORS}

MARGINS = {
    "burner_margin": "the burner exit must be hotter than the compressor exit",
    "core_nozzle_margin": "the turbines must leave the core nozzle more than ambient pressure",
    "bypass_nozzle_margin": "the fan must give the bypass nozzle more than ambient pressure",
    "thrust_margin": "the jets must outweigh the drag of the intake air",
}

# Speeds that are divided by, in m/s, are held above this, so that every output stays finite.
SLOWEST = 0.01
SOUND_SPEED = 340.3  # at sea level: it scales the thrust margin like the others


class CannotRun(InputError):
    """The engine has no such operating point. The message says why."""


def outputs_of(cycle: Cycle, drag: float = 0.0) -> dict[str, float]:
    """`drag` is taken from the thrust for each kg/s of air."""
    stations = cycle.stations
    air_flow = stations["2"].flow
    thrust = cycle.thrust - drag * air_flow
    core, bypass = cycle.core.effective_speed, cycle.bypass.effective_speed
    return {
        "thrust": thrust / 1e3,
        "tsfc": 1e6 * cycle.fuel_flow / max(thrust, SLOWEST * air_flow),
        "fuel_flow": cycle.fuel_flow,
        **{name: stations[number].temperature for number, (name, _) in STATIONS.items()},
        **{name: stations[number].pressure / 1e3 for number, (_, name) in STATIONS.items()},
        "core_jet_speed": core,
        "bypass_jet_speed": bypass,
        "jet_speed_ratio": bypass / max(core, SLOWEST),
        "overall_pressure_ratio": stations["3"].pressure / stations["2"].pressure,
        "burner_margin": cycle.burner_margin,
        "core_nozzle_margin": cycle.core.margin,
        "bypass_nozzle_margin": cycle.bypass.margin,
        "thrust_margin": (thrust / air_flow - SLOWEST) / SOUND_SPEED,
    }


def why_not(outputs: Mapping[str, float]) -> str:
    """The first condition for running that these outputs break, or "" if there is none."""
    return next((label for name, label in MARGINS.items() if outputs[name] < 0), "")


def as_read(outputs: dict[str, float], state: Mapping[str, float]) -> dict[str, float]:
    """The outputs as sensors give them, with those biases that the state has."""
    for name, bias in _BIAS_NAMES.items():
        if state.get(bias):
            outputs[name] *= 1 + state[bias] / 100
    return outputs


def true_ambient(stated: Ambient, state: Mapping[str, float]) -> Ambient:
    """The stated air, with those errors that the state has."""
    return Ambient(
        stated.temperature + state.get("ambient_temperature_error", 0),
        stated.pressure * (1 + state.get("ambient_pressure_error", 0) / 100),
        stated.mach * (1 + state.get("mach_error", 0) / 100),
    )
