"""Calibration: the problem that fits an engine to its published figures and healthy readings."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.optimize import brentq

from svpen_core import InputError, Problem, Result, Space, solve

from ._cycle import run_cycle
from ._inputs import GENERIC_CURVES
from ._off_design import INPUTS
from ._outputs import SENSORS
from ._points import point_of
from ._readings import Readings, sensor_of

# Weak priors from the practice of civil turbofans: mean, deviation and bounds.
TYPICAL = {
    "bypass_ratio": (6.0, 2.5, (0.2, 25)),
    "fan_pressure_ratio": (1.65, 0.4, (1.05, 5)),
    "lpc_pressure_ratio": (1.8, 0.4, (1, 8)),
    "hpc_pressure_ratio": (10.0, 5.0, (2, 40)),
    "burner_temperature": (1500.0, 200.0, (900, 2300)),
    "fan_efficiency": (0.89, 0.02, (0.7, 1)),
    "lpc_efficiency": (0.88, 0.02, (0.7, 1)),
    "hpc_efficiency": (0.86, 0.02, (0.7, 1)),
    "hpt_efficiency": (0.89, 0.02, (0.7, 1)),
    "lpt_efficiency": (0.90, 0.02, (0.7, 1)),
}
FLIGHT_DRAG = 0.0, 0.03, (-0.3, 0.3)
ASSUMED = {"burner_efficiency": 0.995}
# Designers keep the bypass jet somewhat slower than the core's: mean and deviation of the ratio.
JET_SPEED_RATIO = 0.78, 0.08
# Without an air flow: thrust over air flow at take-off in kN s/kg, and its relative deviation.
SPECIFIC_THRUST = 0.31, 0.25
# How far one engine's losses lie from the generic curves. These, and the deviation of the drag in
# flight, give the scatter of the fleet that the curves were fitted to.
CURVE_DEVIATIONS = {"slope": 2.2, "rise": 0.45}
SPEED_LINE_SLOPE = 2.0, 0.7, (0, 6)
SPEED_DEVIATION = 10.0
# The model follows the figures at the design point to about this share...
DESIGN_ERROR = 0.0025
# ...and other readings to the first of these at which the fit is accepted.
MODEL_ERRORS = 0.01, 0.02, 0.04
# The model's error is alike at neighbouring points, so more than these would only feign precision.
MOST_POINTS = 8
# A fit takes about 100 calls, and one to figures that no engine has should end soon.
SEARCH: dict[str, Any] = {
    "solver": {"use": "gauss-newton", "restarts": 0},
    "alternatives": 0,
    "budget": 600,
}


def is_complete(parameters: Mapping[str, Any]) -> bool:
    """Whether the parameters leave nothing to fit."""
    given = ASSUMED | dict(parameters)
    return given.keys() >= {*TYPICAL, "air_flow"} and not Space(given, INPUTS).size


def calibrate(
    parameters: Mapping[str, Any], design: Mapping[str, float], healthy: Readings | None
) -> Result:
    """Every parameter that is not given is free, under its prior."""
    free = _priors(parameters, design, healthy) | dict(parameters)
    points, readings = (
        _points(healthy, _start(free)["inlet_pressure_ratio"]) if healthy else ({}, {})
    )
    observed = {"jet_speed_ratio": JET_SPEED_RATIO[0], **design, **readings}

    def fit(model_error: float) -> Result:
        noise = {name: DESIGN_ERROR * value for name, value in design.items()}
        noise |= {name: model_error * value for name, value in readings.items()}
        noise["jet_speed_ratio"] = JET_SPEED_RATIO[1]
        model = {"use": "huracan-off-design", "points": points}
        problem = Problem(model, free, noise, correlated=False, **SEARCH)
        return solve(problem, observed)

    for model_error in MODEL_ERRORS if readings else MODEL_ERRORS[:1]:
        if (result := fit(model_error)).verdict != "rejected" or result.output is None:
            break
    if result.output is None:
        raise InputError(
            f"No engine was found for these figures. Check their units. {result.reason}"
        )
    if readings:
        result.notes.append(f"The model is taken to follow each reading to {model_error:.0%}.")
    return result


def _points(healthy: Readings, inlet: float) -> tuple[dict[str, Any], dict[str, float]]:
    """The model's points, and the readings at them by the names of its outputs."""
    points, readings = {}, {}
    for row in _spread(healthy, inlet):
        condition, name = healthy.condition(row, inlet), f"row{row + 1}"
        points[name] = point_of(condition)
        for sensor, value in healthy.row(row).items():
            if sensor in SENSORS and sensor != sensor_of(condition.throttle):
                readings[f"{name}.{sensor}"] = value
    return points, readings


def _priors(
    parameters: Mapping[str, Any], design: Mapping[str, float], healthy: Readings | None
) -> dict[str, Any]:
    """Their starts make an engine that runs, and is near the figures."""
    typical = TYPICAL | {"flight_drag": FLIGHT_DRAG}
    if "air_flow" not in parameters:
        thrusts = healthy.values.get("thrust") if healthy else None
        if "thrust" not in design and thrusts is None:
            raise InputError("Give the engine's size: its air_flow, or its thrust under [design].")
        flow = design.get("thrust") or float(np.nanmax(np.asarray(thrusts)))
        flow /= SPECIFIC_THRUST[0]
        typical["air_flow"] = flow, SPECIFIC_THRUST[1] * flow, (flow / 4, min(4 * flow, 1e4))
    for part, values in GENERIC_CURVES.items():
        for (term, sd), mean in zip(CURVE_DEVIATIONS.items(), values, strict=True):
            if part != "hpt":  # its corrected speed hardly changes
                typical[f"{part}_loss_{term}"] = mean, sd, (mean - 8 * sd, mean + 8 * sd)
    if healthy and healthy.values.keys() & {"N1", "T25", "P25"}:
        typical["speed_line_slope"] = SPEED_LINE_SLOPE
    for spool in ("N1", "N2"):
        if healthy and spool in healthy.values:
            typical[f"design_{spool}"] = 100.0, SPEED_DEVIATION, (50, 150)
    priors: dict[str, Any] = {
        name: {"prior": (mean, sd), "bounds": bounds}
        for name, (mean, sd, bounds) in typical.items()
    }
    priors |= ASSUMED
    start = _start(priors | dict(parameters))

    def at(fan: float) -> dict[str, float]:
        overall = design.get("overall_pressure_ratio")
        hpc = (
            overall / fan / start["lpc_pressure_ratio"] if overall else start["hpc_pressure_ratio"]
        )
        ratios = {"fan_pressure_ratio": fan, "hpc_pressure_ratio": hpc}
        return {name: float(np.clip(x, *TYPICAL[name][2])) for name, x in ratios.items()}

    def imbalance(fan: float) -> float:
        cycle = run_cycle(start | at(fan))
        return cycle.bypass.effective_speed - JET_SPEED_RATIO[0] * cycle.core.effective_speed

    low, high = TYPICAL["fan_pressure_ratio"][2]
    if imbalance(low) < 0 < imbalance(high):
        for name, value in at(brentq(imbalance, low, high, xtol=1e-3)).items():
            priors[name]["start"] = value
    return priors


def _start(parameters: Mapping[str, Any]) -> dict[str, float]:
    space = Space(parameters, INPUTS)
    return space.fixed | {name: unknown.start for name, unknown in space.unknowns.items()}


def _spread(healthy: Readings, inlet: float) -> list[int]:
    """Rows that lie far apart in power and in flight."""
    if len(healthy) <= MOST_POINTS:
        return list(range(len(healthy)))
    conditions = [healthy.condition(row, inlet) for row in range(len(healthy))]
    most = {c.throttle: c.setting for c in sorted(conditions, key=lambda c: c.setting)}
    places = np.array(
        [
            (c.setting / most[c.throttle], c.ambient.mach, c.ambient.pressure / 2e5)
            for c in conditions
        ]
    )
    chosen, distances = [int(places[:, 0].argmax())], np.full(len(places), np.inf)
    while len(chosen) < MOST_POINTS:
        distances = np.minimum(distances, np.linalg.norm(places - places[chosen[-1]], axis=1))
        distances[chosen] = -1
        chosen.append(int(distances.argmax()))
    return sorted(chosen)
