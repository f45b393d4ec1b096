"""The five turbofan design cases, on the correct model and on the SVPEN paper's arithmetic.

The paper's arithmetic is here only to reproduce its Tables 2 and 4. It is not an engine: see
docs/turbofan-paper.md. Nothing in this file imports Huracan.
"""

import math
import tomllib
from pathlib import Path

from svpen_core import Problem, solve

EXAMPLES = Path(__file__).resolve().parents[1] / "plugins/svpen-turbofan/svpen_turbofan/examples"
CASES = ("benchmark", "components", "matching", "fuel", "limit")

# On the correct model: within 0.001 of the lowest error known (0.002 in the last case).
TARGETS = dict(zip(CASES, (0.0417, 0.0213, 0.0050, 0.0133, 0.8137), strict=True))
# On the paper's arithmetic: the errors of the designs in its Table 4.
TABLE_4_ERRORS = dict(zip(CASES, (0.0295, 0.0288, 0.0127, 0.0075, 0.7316), strict=True))
# The paper's cases are set against its own output for Table 2.
PAPER_REFERENCE = {"thrust": 126.83, "tsfc": 11.22}

NAMES = (
    "bypass_ratio", "fan_pressure_ratio", "lpc_pressure_ratio", "hpc_pressure_ratio",
    "burner_temperature", "fan_efficiency", "lpc_efficiency", "hpc_efficiency",
    "burner_efficiency", "hpt_efficiency", "lpt_efficiency",
)  # fmt: skip
_DESIGNS = {
    "table 2": (5.313, 1.636, 2.84, 9, 1624, 0.864, 0.87, 0.915, 0.85, 0.985, 0.985),
    "benchmark": (5.014, 2.179, 1.2, 8.001, 1325, 0.85, 0.82, 0.84, 0.95, 0.8606, 0.8704),
    "components": (5, 2.183, 1.2, 8.019, 1315.6, 0.851, 0.8259, 0.8425, 0.95, 0.8604, 0.8712),
    "matching": (5.0114, 1.964, 1.3573, 8, 1618.7, 0.853, 0.8839, 0.8415, 0.95, 0.9022, 0.8706),
    "fuel": (5.093, 1.965, 1.21, 8.294, 1300, 0.95, 0.8212, 0.8809, 0.989, 0.9589, 0.9203),
    "limit": (5.972, 2.5, 2, 15, 1301.66, 0.949, 0.92, 0.9398, 0.995, 0.9596, 0.9696),
}
DESIGNS = {name: dict(zip(NAMES, values, strict=True)) for name, values in _DESIGNS.items()}
PRINTED = {
    "table 2": (126.83, 11.22),
    "benchmark": (126.39, 10.7),
    "components": (126.51, 10.76),
    "matching": (130.023, 11.17),
    "fuel": (126.47, 8.55),
    "limit": (180.27, 8.82),
}

R, AMBIENT, HEATING_VALUE, AIR_FLOW, NOZZLE, SHAFT = 287, 101325, 43e6, 361, 0.985, 0.995


def correct_problem(case, **options):
    """The example `turbofan-CASE`. It needs the turbofan plugin."""
    return Problem.from_file(EXAMPLES / case / "problem.toml", options)


def paper_problem(case, **options):
    """The same bounds and errors, as a `function` model with the paper's arithmetic."""
    table = tomllib.loads((EXAMPLES / case / "problem.toml").read_text(encoding="utf-8"))
    for error in table["errors"]:
        if "reference" in error:
            error["reference"] = PAPER_REFERENCE[error["of"]]
    if "data" in table:
        table["data"]["values"] = dict(PAPER_REFERENCE)
    table["model"] = {"use": "function", "target": f"{Path(__file__).resolve()}:paper_engine"}
    return Problem.from_file(None, table | options)


def score(problem, design):
    """The result of one call at this design."""
    tables = {
        name: {"bounds": problem.space.ranges[name], "start": value}
        for name, value in design.items()
    }
    return solve(
        Problem.from_file(None, problem.source.file.table | {"parameters": tables}), budget=1
    )


def paper_engine(
    bypass_ratio, fan_pressure_ratio, lpc_pressure_ratio, hpc_pressure_ratio, burner_temperature,
    fan_efficiency, lpc_efficiency, hpc_efficiency, burner_efficiency, hpt_efficiency,
    lpt_efficiency,
):  # fmt: skip
    """Thrust, TSFC and the temperature that the burner really reaches, with every fault kept."""
    core = AIR_FLOW / (1 + bypass_ratio)
    t13, fan_work = _compress(288.15, fan_pressure_ratio, fan_efficiency)
    t25, lpc_work = _compress(t13, lpc_pressure_ratio, lpc_efficiency)
    t3, hpc_work = _compress(t25, hpc_pressure_ratio, hpc_efficiency)
    high, low = core * hpc_work / SHAFT, (AIR_FLOW * fan_work + core * lpc_work) / SHAFT

    release = burner_efficiency * HEATING_VALUE
    rise = _gas(burner_temperature)[0] * (burner_temperature - t3)
    fuel = max(core * rise / (release - rise), (high + low) / release)  # the hidden floor
    flow = core + fuel
    heat = burner_efficiency * release * fuel / flow  # the efficiency, a second time
    t4 = t3 + heat / _gas(t3 + heat / _gas(t3)[0])[0]

    p13 = AMBIENT * 0.98 * fan_pressure_ratio
    temperature, pressure = t4, p13 * lpc_pressure_ratio * hpc_pressure_ratio * 0.99
    for power, efficiency in ((high, hpt_efficiency), (low, lpt_efficiency)):
        cp, k = _gas(temperature)
        drop = power / (flow * cp)
        pressure *= (1 - drop / (efficiency * temperature)) ** (k / (k - 1))
        temperature -= drop
    thrust = flow * _jet(temperature, pressure) + (AIR_FLOW - core) * _jet(t13, p13)
    return {"thrust": thrust / 1e3, "tsfc": 1e6 * fuel / thrust, "T4": t4}


def _gas(temperature):
    return (1150, 1.33) if temperature > 1000 else (1000, 1.4)


def _compress(temperature, ratio, efficiency):
    cp, k = _gas(temperature)
    rise = temperature * (ratio ** ((k - 1) / k) - 1) / efficiency
    return temperature + rise, cp * rise


def _jet(temperature, pressure):
    """Gross thrust over mass flow."""
    cp, k = _gas(temperature)
    critical = (1 - (k - 1) / ((k + 1) * NOZZLE)) ** (k / (k - 1))
    if AMBIENT / pressure < critical:
        speed = math.sqrt(k * R * temperature)  # at the total temperature, so too fast
        static = 2 * temperature / (k + 1)
        return speed + (1 - AMBIENT / (critical * pressure)) * R * static / speed
    drop = NOZZLE * temperature * (1 - (AMBIENT / pressure) ** ((k - 1) / k))
    return math.sqrt(2 * cp * (drop if drop >= 0 else 1))  # a jet even from below ambient
