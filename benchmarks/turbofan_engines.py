"""Calibration to real engines, and diagnosis of planted faults, on the plugin's two examples."""

import csv

import numpy as np
from turbofan_cases import EXAMPLES

from svpen_core import Inverter, Problem

READINGS_NOISE = 0.001


def real_engines(data):
    """The published figures of every engine whose air flow is known, by name."""

    def rows(name):
        with (data / "engines" / name).open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    listed = {row["name"]: row for row in rows("engines.csv")}
    return {
        row["name"]: {
            "air_flow": float(row["airflow_kg_s"]),
            "bypass_ratio": float(engine["bpr"]),
            "overall_pressure_ratio": float(engine["pr"]),
            "thrust": float(engine["max_thrust"]) / 1e3,
            "tsfc": 1e6 * float(engine["ff_to"]) / float(engine["max_thrust"]),
        }
        for row in rows("airflow.csv")
        for engine in [listed[row["name"]]]
    }


def calibration(engine, **options):
    """The example `turbofan-calibrate`, with only the published figures changed."""
    fixed = {f"parameters.{name}": engine[name] for name in ("air_flow", "bypass_ratio")}
    observed = {
        f"data.values.{name}": engine[name] for name in ("thrust", "tsfc", "overall_pressure_ratio")
    }
    return Problem.from_file(EXAMPLES / "calibrate/problem.toml", fixed | observed | options)


def diagnoses(losses, count, seed=0, settings=None, **shifts):
    """Fit noisy readings of the example `turbofan-diagnose`, with efficiencies cut by shares and
    other parameters shifted."""
    from svpen_turbofan.diagnosis import diagnose

    problem = Problem.from_file(EXAMPLES / "diagnose/problem.toml", settings)
    healthy, data = problem.model.healthy, problem.source.file.table["data"]
    worn = {name: value * (1 - losses.get(name, 0)) for name, value in healthy.items()}
    clean = problem.simulate(**data["simulate"]["state"] | worn | shifts)
    rng = np.random.default_rng(seed)
    rows = [
        {name: clean[name] * (1 + READINGS_NOISE * rng.normal()) for name in data["outputs"]}
        for _ in range(count)
    ]
    results = Inverter(problem).solve_many(rows)
    return [(result, diagnose(result, healthy)) for result in results]
