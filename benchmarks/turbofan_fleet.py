"""Real engines off design: the fit of the generic curves, and predictions from take-off alone."""

import csv
import os
import re
from pathlib import Path

import numpy as np
from markdown_table import heading, row
from scipy.optimize import least_squares
from svpen_turbofan import Engine

# The families of the ten engines whose air flow is known. The curves are fitted without them.
HELD_OUT = re.compile(r"CFM56|CF34|CF6|GE90|PW20|PW4")
MODES = {"climb": ("85 %", "ff_co"), "approach": ("30 %", "ff_app"), "idle": ("7 %", "ff_idl")}
# How far the fleet scatters about any one set of curves, as a share.
SCATTER = {"climb": 0.01, "approach": 0.04, "idle": 0.15, "cruise": 0.05}
CURVES = [
    f"{part}_loss_{term}" for part in ("fan", "lpc", "hpc", "lpt") for term in ("slope", "rise")
]
# What keeps the fit plausible: the losses are least at design speed, and a quarter more at half.
CURVE_MEANS, CURVE_DEVIATIONS = np.tile([0, 0.25], 4), np.tile([0.3, 0.1], 4)


def data_folder():
    if not (data := os.environ.get("SVPEN_TEST_DATA")):
        print("\nReal engines are skipped: set SVPEN_TEST_DATA.")
    return data and Path(data)


def fleet(data):
    """The separate-flow turbofans with distinct figures, with `air_flow` where it is known."""

    def rows(name):
        with (data / "engines" / name).open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    flows, found = (
        {listed["name"]: float(listed["airflow_kg_s"]) for listed in rows("airflow.csv")},
        {},
    )
    for listed in sorted(rows("engines.csv"), key=lambda listed: listed["name"] not in flows):
        figures = tuple(
            listed[key] for key in ("bpr", "pr", "max_thrust", "ff_to", "ff_co", "ff_app")
        )
        if listed["type"] == "TF" and all(figures):
            found.setdefault(figures[:4], listed | {"air_flow": flows.get(listed["name"])})
    return list(found.values())


def published(listed):
    """The operating point and the fuel flow of each mode that is listed."""
    modes = {
        mode: ({"thrust": share}, float(listed[key]))
        for mode, (share, key) in MODES.items()
        if listed[key]
    }
    if listed["cruise_sfc"]:
        thrust = float(listed["cruise_thrust"]) / 1e3
        point = {"thrust": thrust, "mach": float(listed["cruise_mach"])}
        modes["cruise"] = (
            point | {"altitude": f"{listed['cruise_alt']} ft"},
            thrust * float(listed["cruise_sfc"]),
        )
    return modes


def calibrated(listed, modes=()):
    """The engine as fitted to take-off, and to these other modes where they are given."""
    parameters = {"bypass_ratio": float(listed["bpr"])}
    if listed["air_flow"]:
        parameters["air_flow"] = listed["air_flow"]
    design = {
        "thrust": float(listed["max_thrust"]) / 1e3,
        "fuel_flow": float(listed["ff_to"]),
        "overall_pressure_ratio": float(listed["pr"]),
    }
    rows = [
        at | {"fuel_flow": flow} for mode, (at, flow) in published(listed).items() if mode in modes
    ]
    return Engine(parameters, design, rows or None)


def misses(engine, listed):
    """By mode: the logarithm of the predicted fuel flow over the published one."""
    return {
        mode: np.log(engine.run(**point)["fuel_flow"] / flow)
        for mode, (point, flow) in published(listed).items()
    }


def fit_curves(rows):
    """The curves that suit these engines best. Take-off does not depend on them."""
    states = [calibrated(listed).state for listed in rows]

    def residuals(curves):
        shape = dict(zip(CURVES, curves.tolist(), strict=True))
        found = [misses(Engine(s | shape), listed) for s, listed in zip(states, rows, strict=True)]
        scaled = [miss / SCATTER[mode] for each in found for mode, miss in each.items()]
        return np.append(scaled, (curves - CURVE_MEANS) / CURVE_DEVIATIONS)

    def loss(squares):
        """Robust for the engines, and Gaussian for the priors."""
        root = np.sqrt(1 + squares)
        robust = np.array([2 * (root - 1), 1 / root, -0.5 / root**3])
        plain = np.array([squares, np.ones_like(squares), np.zeros_like(squares)])
        return np.where(np.arange(len(squares)) < len(squares) - len(CURVES), robust, plain)

    fit = least_squares(residuals, CURVE_MEANS + 0.01, diff_step=1e-2, loss=loss, ftol=1e-4)
    return dict(zip(CURVES, fit.x.tolist(), strict=True))


def curves(_):
    if data := data_folder():
        others = [listed for listed in fleet(data) if not HELD_OUT.match(listed["name"])]
        heading(f"The generic curves, from {len(others)} engines", "parameter", "value")
        for name, value in fit_curves(others).items():
            row(name, f"{value:.2f}")


def predictions(_):
    if not (data := data_folder()):
        return
    engines = fleet(data)
    ratios = {
        mode: np.median([float(e[key]) / float(e["ff_to"]) for e in engines if e[key]])
        for mode, (_, key) in MODES.items()
    }
    ten = [listed for listed in engines if listed["air_flow"]]
    relatives = [e for e in engines if HELD_OUT.match(e["name"]) and not e["air_flow"]]
    trials = {
        "the ten, from take-off": (ten, (), SCATTER),
        "their relatives, from take-off": (relatives[::6], (), SCATTER),
        "the ten, with climb and approach": (ten, ("climb", "approach"), SCATTER),
        "the ten, with cruise too": (ten, ("climb", "approach", "cruise"), ["cruise"]),
    }
    columns = "median miss (%)", "plain ratio (%)", "in its interval", "median half-width (%)"
    heading("Fuel flow", "engines", "mode", *columns)
    for title, (group, given, modes) in trials.items():
        fitted = [(listed, calibrated(listed, given)) for listed in group]
        for mode in modes:
            found, plain = [], []
            for listed, engine in fitted:
                if mode in (figures := published(listed)):
                    point, flow = figures[mode]
                    found.append(
                        np.array(engine.predict(["fuel_flow"], **point)["fuel_flow"]) / flow
                    )
                    plain.append(ratios.get(mode, np.nan) * float(listed["ff_to"]) / flow)
            value, low, high = np.transpose(found)
            miss, plain_miss = (100 * np.median(np.abs(np.array(x) - 1)) for x in (value, plain))
            held = f"{np.sum((low < 1) & (high > 1))} of {len(found)}"
            width = 50 * np.median((high - low) / value)
            row(title, mode, f"{miss:.2f}", f"{plain_miss:.2f}", held, f"{width:.1f}")
