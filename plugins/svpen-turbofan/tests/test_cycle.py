"""The model against published values, a textbook cycle, and the laws of conservation."""

import math
import subprocess
import sys

import numpy as np
import pytest
from turbofan_cases import DESIGNS, correct_problem

from svpen_core import InputError, Problem

BOX = correct_problem("limit")
MODEL, DEFAULTS = BOX.model, BOX.space.fixed
TABLE_2 = DESIGNS["table 2"]
MARGINS = [band.of for band in MODEL.requirements()]
FLIGHT = {
    "air_flow": (50, 1500),
    "altitude": (0, 15000),
    "mach": (0, 0.9),
    "temperature_offset": (-20, 30),
    "inlet_pressure_ratio": (0.95, 1),
    "burner_pressure_ratio": (0.93, 1),
    "core_nozzle_efficiency": (0.95, 1),
    "bypass_nozzle_efficiency": (0.95, 1),
    "shaft_efficiency": (0.97, 1),
    "fuel_heating_value": (40, 50),
}


def run(**design):
    return MODEL.simulate(**DEFAULTS | design)


def runs(outputs):
    return all(outputs[name] >= 0 for name in MARGINS)


def designs(ranges, count):
    rng = np.random.default_rng(0)
    return [{name: rng.uniform(*pair) for name, pair in ranges.items()} for _ in range(count)]


def ambient(d):
    if d["altitude"] < 11000:
        t = 288.15 - 0.0065 * d["altitude"]
        return t + d["temperature_offset"], 101325 * (t / 288.15) ** 5.25587981
    p = 22632.0401 * math.exp((11000 - d["altitude"]) / 6341.61557)
    return 216.65 + d["temperature_offset"], p


def textbook(d):
    """The cycle for each kilogram of core air, or None if it cannot run."""
    t0, p0 = ambient(d)
    flight = d["mach"] * math.sqrt(1.4 * 287 * t0)
    t = {"2": t0 + flight**2 / (2 * 1004.5)}
    p = {"2": p0 * (t["2"] / t0) ** 3.5 * d["inlet_pressure_ratio"]}
    for part, before, after in (("fan", "2", "13"), ("lpc", "13", "25"), ("hpc", "25", "3")):
        ratio = d[f"{part}_pressure_ratio"]
        t[after] = t[before] * (1 + (ratio ** (1 / 3.5) - 1) / d[f"{part}_efficiency"])
        p[after] = p[before] * ratio
    t["4"], p["4"] = d["burner_temperature"], p["3"] * d["burner_pressure_ratio"]
    if t["4"] <= t["3"]:
        return None
    h3, h4 = 1004.5 * (t["3"] - 298.15), 1148 * (t["4"] - 298.15)
    far = (h4 - h3) / (d["burner_efficiency"] * d["fuel_heating_value"] * 1e6 - h4)
    low = d["bypass_ratio"] * (t["13"] - t["2"]) + t["25"] - t["2"]
    for part, rise, before, after in (
        ("hpt", t["3"] - t["25"], "4", "45"),
        ("lpt", low, "45", "5"),
    ):
        drop = 1004.5 * rise / (d["shaft_efficiency"] * (1 + far) * 1148)
        ideal = t[before] - drop / d[f"{part}_efficiency"]
        if ideal <= 0:
            return None
        t[after], p[after] = t[before] - drop, p[before] * (ideal / t[before]) ** 4
    if min(p["5"], p["13"]) <= p0:
        return None

    def jet(station, cp, k, eta):
        sonic = p[station] * (1 - (k - 1) / (k + 1) / eta) ** (k / (k - 1))
        if sonic <= p0:
            return math.sqrt(2 * cp * eta * t[station] * (1 - (p0 / p[station]) ** (1 - 1 / k)))
        throat = 2 * t[station] / (k + 1)
        speed = math.sqrt(k * 287 * throat)
        return speed + (sonic - p0) / (sonic / (287 * throat) * speed)

    core_jet = jet("5", 1148, 4 / 3, d["core_nozzle_efficiency"])
    bypass_jet = jet("13", 1004.5, 1.4, d["bypass_nozzle_efficiency"])
    core = d["air_flow"] / (1 + d["bypass_ratio"])
    thrust = core * ((1 + far) * core_jet + d["bypass_ratio"] * bypass_jet) - d["air_flow"] * flight
    if thrust <= 0:
        return None
    return {
        "thrust": thrust / 1e3,
        "tsfc": 1e6 * far * core / thrust,
        "fuel_flow": far * core,
        "core_jet_speed": core_jet,
        "bypass_jet_speed": bypass_jet,
        **{f"T{number}": value for number, value in t.items()},
        **{f"P{number}": value / 1e3 for number, value in p.items()},
    }


@pytest.mark.parametrize(
    ("changes", "thrust", "tsfc"),
    [
        ({}, 127.320, 11.431),
        ({"burner_efficiency": 0.995}, 126.894, 9.736),
        ({"mach": 0.8, "altitude": 10668, "air_flow": 140}, 29.172, 22.243),
    ],
)
def test_table_2(changes, thrust, tsfc):
    outputs = run(**TABLE_2 | changes)
    assert (outputs["thrust"], outputs["tsfc"]) == pytest.approx((thrust, tsfc), abs=6e-4)


@pytest.mark.parametrize("flight", [{}, FLIGHT])
def test_agrees_with_a_textbook_cycle_on_values_and_on_what_can_run(flight):
    verdicts = []
    for design in designs(BOX.space.ranges | flight, 400):
        outputs, expected = run(**design), textbook(design)
        verdicts.append(runs(outputs))
        assert verdicts[-1] == (expected is not None)
        for name, value in (expected or {}).items():
            assert outputs[name] == pytest.approx(value, rel=1e-7 if flight else 1e-11), name
    assert 0.5 < np.mean(verdicts) < 0.95


def test_mass_and_energy_are_conserved_and_the_burner_is_as_hot_as_asked():
    from svpen_turbofan._cycle import run_cycle

    for d in designs(BOX.space.ranges | FLIGHT, 300):
        if not runs(run(**d)):
            continue
        cycle = run_cycle(d)
        at = cycle.stations
        assert at["4"].temperature == pytest.approx(d["burner_temperature"], rel=1e-12)
        assert at["13"].flow / at["21"].flow == pytest.approx(d["bypass_ratio"])
        assert at["13"].flow + at["5"].flow == pytest.approx(d["air_flow"] + cycle.fuel_flow)

        def energy(flow, cp, temperature, speed):
            return flow * (cp * (temperature - 298.15) + speed**2 / 2)

        entering = energy(d["air_flow"], 1004.5, cycle.ambient.temperature, cycle.ambient.speed)
        heat = cycle.fuel_flow * d["burner_efficiency"] * d["fuel_heating_value"] * 1e6
        core = energy(at["5"].flow, 1148, cycle.core.temperature, cycle.core.speed)
        bypass = energy(at["13"].flow, 1004.5, cycle.bypass.temperature, cycle.bypass.speed)
        turbines = at["4"].flow * 1148 * (at["4"].temperature - at["5"].temperature)
        friction = (1 - d["shaft_efficiency"]) * turbines
        assert entering + heat == pytest.approx(core + bypass + friction, rel=1e-10)


@pytest.mark.parametrize("jet", ["core", "bypass"])
def test_thrust_is_continuous_through_choking(jet):
    from svpen_turbofan._cycle import run_cycle

    crossings = 0
    for design in designs(BOX.space.ranges, 40):

        def cycle(ratio, design=design):
            return run_cycle(design | {"fan_pressure_ratio": ratio})

        low, high = 1.3, 2.5
        first = getattr(cycle(low), jet).choked
        if first == getattr(cycle(high), jet).choked:
            continue
        for _ in range(35):
            middle = (low + high) / 2
            same = getattr(cycle(middle), jet).choked == first
            low, high = (middle, high) if same else (low, middle)
        assert cycle(low).thrust == pytest.approx(cycle(high).thrust, rel=1e-8)
        crossings += 1
    assert crossings > 15


def test_every_output_is_finite_over_all_that_the_limits_allow():
    limits = {name: declared.limits for name, declared in MODEL.inputs().items()}
    rng = np.random.default_rng(1)
    corners = [{name: rng.choice(pair) for name, pair in limits.items()} for _ in range(600)]
    for design in designs(limits, 600) + corners:
        outputs = run(**design)
        assert all(map(math.isfinite, outputs.values())), design
        if runs(outputs):
            assert min(outputs["thrust"], outputs["fuel_flow"]) > 0, design


def test_the_margin_falls_steadily_and_thrust_has_no_jump_past_the_edge():
    sweep = [
        run(**DESIGNS["limit"] | {"fan_pressure_ratio": ratio})
        for ratio in np.linspace(1.3, 2.5, 200)
    ]
    margins = np.array([outputs["core_nozzle_margin"] for outputs in sweep])
    assert margins[0] > 0 > margins[-1]
    assert (np.diff(margins) < 0).all()
    assert np.abs(np.diff(margins, 2)).max() < 1e-4
    assert np.abs(np.diff([outputs["thrust"] for outputs in sweep])).max() < 6


@pytest.mark.parametrize(
    ("changes", "margin"),
    [
        ({"burner_temperature": 900}, "burner_margin"),
        ({"bypass_ratio": 30}, "core_nozzle_margin"),
        ({"fan_pressure_ratio": 1.01}, "bypass_nozzle_margin"),
        (
            {"mach": 0.9, "fan_pressure_ratio": 1, "inlet_pressure_ratio": 0.7, "bypass_ratio": 20},
            "thrust_margin",
        ),
    ],
)
def test_each_way_of_not_running_has_its_margin(changes, margin):
    assert run(**TABLE_2 | changes)[margin] < 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("fan_efficiency", 1.3),
        ("hpt_efficiency", (0.9, 1.1)),
        ("burner_temperature", math.nan),
        ("burner_temperature", 300),
        ("air_flow", -361),
        ("fan_pressure_ratio", 0.9),
        ("altitude", "35000 m"),
    ],
)
def test_impossible_inputs_are_refused(name, value):
    with pytest.raises(InputError, match=name):
        Problem("huracan", TABLE_2 | {name: value})


def test_loading_the_model_prints_nothing_and_leaves_matplotlib_alone():
    script = f"""
import sys, svpen_turbofan
assert not {{"huracan", "numpy", "matplotlib"}} & set(sys.modules)
import matplotlib
matplotlib.use("svg")
before = dict(matplotlib.rcParams)
from svpen_core import Problem
Problem("huracan", {TABLE_2}).simulate()
from matplotlib import pyplot
assert dict(matplotlib.rcParams) == before and not pyplot.get_fignums()
assert not {{"PyQt5", "tkinter", "mpl_plotter"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
