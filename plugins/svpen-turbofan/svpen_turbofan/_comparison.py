"""Sets rows of readings against the healthy engine at the same operating points."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from svpen_core import Array, InputError, convert, unknown_name

from ._air import SEA_LEVEL_PRESSURE, SEA_LEVEL_TEMPERATURE
from ._diagnosis import causes_of
from ._gas_path import Cause, GasPath, ModelError
from ._inputs import COMPRESSORS
from ._matching import Condition, Geometry
from ._off_design import readings_at
from ._outputs import SENSORS
from ._points import CONDITIONS, amount_and_unit
from ._readings import UNITS, Readings, blamed_on, sensor_of, states_pressure, states_temperature

# The throttle is found from all the readings of its row, so its prior, in %, is next to flat.
THROTTLE_DEVIATION = 20.0
# Air that a row does not state may be that of any day, on any low airfield: in K, and in %.
UNSTATED_TEMPERATURE, UNSTATED_PRESSURE = 15.0, 5.0
# Air that it does state has this relative noise, unless another is given.
AMBIENT_NOISE = 0.001
# The prior deviations of the model's relative error in each reading, term by term. The powers of
# the fan's speed below design each give about 1 % at approach, where that is 0.4.
SPEED_ERRORS = 0.03, 0.03, 0.06, 0.15, 0.4
# Then come Mach number, its product with that speed, and the log of the inlet's pressure...
FLIGHT_ERRORS = 0.02, 0.02, 0.005
# ...and that of its temperature. Specific heats rise with it, which the model leaves out, and that
# shows most from the HPC's exit on.
TEMPERATURE_ERROR = 0.02
HOT_ERRORS = dict.fromkeys(("T3", "T4", "T45", "T5", "fuel_flow"), 0.06)
# The share by which the model misjudges the size of a fault. That of a compressor's flow capacity
# goes with the slope of its speed lines, which the calibration knows only to a third.
SIZE_ERROR, COMPRESSOR_CAPACITY_ERROR = 0.1, 0.35
# A reading that is further than this share from the healthy engine's is a mistake, and no fault.
IMPLAUSIBLE = 0.2

Noise = str | Mapping[str, float | str]


def compare(
    geometry: Geometry,
    state: Mapping[str, float],
    readings: Readings,
    noise: Noise,
    suspects: Mapping[str, float],
    error: ModelError | None,
    exact: bool,
) -> GasPath:
    """`suspects` are the causes, with their deviations. Unless the model is `exact`, it has an
    error: with its prior, or as the healthy engine's readings have shown it."""
    rows = [readings.row(row) for row in range(len(readings))]
    conditions = [readings.condition(at, state["inlet_pressure_ratio"]) for at in range(len(rows))]
    if not any(len(row.keys() & SENSORS) > 1 for row in rows):
        raise InputError(f"A diagnosis needs two sensors or more. Read {readings.description}")

    def run(row: int, shifts: Mapping[str, float]) -> dict[str, float]:
        ambient, throttle, setting = conditions[row]
        moved = {name: state[name] + x for name, x in shifts.items() if name != "throttle"}
        setting *= np.exp(shifts.get("throttle", 0) / 100).item()
        with blamed_on(readings.places[row]):
            return readings_at(geometry, {**state, **moved}, Condition(ambient, throttle, setting))

    blank = np.full(len(rows), np.nan)
    values = np.column_stack([readings.values.get(name, blank) for name in SENSORS])
    shares = np.column_stack(
        [
            relative_noise(noise, n, readings.values[n]) if n in readings.values else blank
            for n in SENSORS
        ]
    )
    temperatures, pressures, machs = np.transpose([each.ambient for each in conditions])
    has_temperature = np.array([states_temperature(row) for row in rows])
    has_pressure = np.array([states_pressure(row) for row in rows])
    unknowns = {
        "throttle": np.full(len(rows), THROTTLE_DEVIATION),
        "ambient_temperature_error": np.where(
            has_temperature,
            temperatures * relative_noise(noise, "ambient_temperature", temperatures),
            UNSTATED_TEMPERATURE,
        ),
        "ambient_pressure_error": np.where(
            has_pressure,
            100 * relative_noise(noise, "ambient_pressure", pressures / 1e3),
            UNSTATED_PRESSURE,
        ),
        "mach_error": np.where(machs > 0, 100 * relative_noise(noise, "mach", machs.clip(0.01)), 0),
    }
    # What no row states cannot have been stated wrongly.
    stated = {
        "mach_error": machs.any(),
        "ambient_temperature_error": has_temperature.any(),
        "ambient_pressure_error": has_pressure.any(),
    }
    possible = {name: sd for name, sd in suspects.items() if stated.get(name, True)}
    causes = causes_of(possible, readings.values)
    free = len(rows) + np.count_nonzero(~has_temperature) + np.count_nonzero(~has_pressure)
    healthy = [run(row, {}) for row in range(len(rows))]
    _refuse_mistakes(readings, healthy, conditions)
    features = None
    if not exact:
        features, error = _features(conditions, healthy, state["design_N1"]), error or _prior()
        causes = [replace(cause, size_error=_size_error(cause)) for cause in causes]
    return GasPath(run, SENSORS, values, shares, causes, unknowns, int(free), features, error)


def relative_noise(noise: Noise, name: str, values: Array) -> Array:
    """The standard deviation of each value, as a share of it."""
    stated = noise if isinstance(noise, Mapping) else {"others": noise}
    known = {each.lower(): each for each in (*SENSORS, *CONDITIONS, "others")}
    if wrong := [key for key in stated if key.lower() not in known]:
        raise unknown_name("sensor", wrong[0], known.values())
    levels = {known[key.lower()]: level for key, level in stated.items()}
    if (level := levels.get(name, levels.get("others"))) is None:
        if name in CONDITIONS:
            return np.full(len(values), AMBIENT_NOISE)
        raise InputError(f'State the noise of {name}, or that of all others: others = "0.2 %".')
    amount, unit = amount_and_unit(level)
    if not amount > 0 or (name not in levels and unit != "%"):
        raise InputError('A noise must be above 0, and one for several sensors a share: "0.1 %".')
    if unit == "%":
        return np.full(len(values), amount / 100)
    return convert(amount, unit or UNITS[name], UNITS[name], difference=True) / values


def _refuse_mistakes(
    readings: Readings, healthy: Sequence[Mapping[str, float]], conditions: Sequence[Condition]
) -> None:
    """A column in the wrong unit must not pass for a fault."""
    for name in filter(readings.values.__contains__, SENSORS):
        ratios = readings.values[name] / [outputs[name] for outputs in healthy]
        if abs(np.nanmedian(ratios) - 1) > IMPLAUSIBLE:
            row = int(np.nanargmax(np.abs(ratios - 1)))
            throttle, unit = sensor_of(conditions[row].throttle), UNITS[name]
            raise InputError(
                f"{readings.places[row]}: {name} is {readings.values[name][row]:.4g} {unit}, where "
                f"the healthy engine has {healthy[row][name]:.4g} {unit} at that {throttle}. Check "
                f"the units of both, as in the header '{name} ({unit})', and the ambient air."
            )


def _features(
    conditions: Sequence[Condition], healthy: Sequence[Mapping[str, float]], design_speed: float
) -> Array:
    theta, delta, speed = np.transpose([(o["T2"], o["P2"], o["N1"]) for o in healthy])
    theta, delta = theta / SEA_LEVEL_TEMPERATURE, 1e3 * delta / SEA_LEVEL_PRESSURE
    below = 1 - speed / np.sqrt(theta) / design_speed
    mach = np.array([condition.ambient.mach for condition in conditions])
    powers = [below**power for power in range(len(SPEED_ERRORS))]
    return np.column_stack([*powers, mach, mach * below, np.log(delta), np.log(theta)])


def _size_error(cause: Cause) -> float:
    if cause.component in COMPRESSORS and "flow_capacity" in cause.name:
        return COMPRESSOR_CAPACITY_ERROR
    return SIZE_ERROR if cause.component else 0.0


def _prior() -> ModelError:
    """For the weights of `_features`."""
    deviations = np.ravel(
        [(*SPEED_ERRORS, *FLIGHT_ERRORS, HOT_ERRORS.get(n, TEMPERATURE_ERROR)) for n in SENSORS]
    )
    return ModelError(np.zeros(len(deviations)), np.diag(deviations))
