"""The fixed geometry against its design point, a textbook, and the laws of conservation."""

import math

import numpy as np
import pytest
from scipy.optimize import fsolve
from svpen_turbofan import Engine
from svpen_turbofan._air import Ambient
from svpen_turbofan._matching import Condition, Geometry
from turbofan_cases import EXAMPLES
from turbofan_faults import DESIGN, PARTS

from svpen_core import InputError, Problem, solve

ENGINE = Engine(DESIGN)
CRUISE = {"altitude": 10668, "mach": 0.8}
RANGES = {
    "bypass_ratio": (3, 6), "fan_pressure_ratio": (1.35, 1.65), "lpc_pressure_ratio": (1, 2.5),
    "hpc_pressure_ratio": (6, 14), "burner_temperature": (1550, 1800), "air_flow": (50, 1400),
    "bypass_nozzle_efficiency": (0.95, 1), "shaft_efficiency": (0.98, 1),
} | {f"{part}_efficiency": (0.86, 0.93) for part in PARTS}  # fmt: skip


def drawn(ranges, rng):
    return {name: rng.uniform(*pair) for name, pair in ranges.items()}


@pytest.mark.parametrize("flight", [{}, CRUISE | {"temperature_offset": 10}])
def test_the_design_point_is_found_again_from_each_throttle(flight):
    rng = np.random.default_rng(0)
    for _ in range(5):
        design = drawn(RANGES, rng) | flight | {"burner_efficiency": 0.99}
        expected, engine = Problem("huracan", design).simulate(), Engine(design)
        throttles = {name: expected[name] for name in ("thrust", "fuel_flow")}
        throttles |= {"N1": 100, "burner_temperature": design["burner_temperature"]}
        for name, setting in throttles.items():
            found = engine.run(**{name: setting}, **flight)
            assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-8)
            assert (found["N1"], found["N2"]) == pytest.approx((100, 100), rel=1e-8)


def textbook(d, t4, t0, p0, mach):
    """The two-spool turbofan of the textbooks: efficiencies are constant, both turbines are choked,
    and the LPC's temperature rise keeps its share of the fan's. There is no inlet loss."""

    def nozzle(t, p, outside, cp, k):
        """Flow and gross thrust for each square metre."""
        exit_pressure = max(outside, p * (1 - (k - 1) / (k + 1) / 0.985) ** (k / (k - 1)))
        drop = 0.985 * t * (1 - (exit_pressure / p) ** (1 - 1 / k))
        speed = math.sqrt(2 * cp * drop)
        flow = exit_pressure / (287 * (t - drop)) * speed
        return flow, flow * speed + exit_pressure - outside

    def cycle(fan_rise, hpc_rise, bypass_ratio, t4, t0, p0, mach):
        t = {"2": t0 * (1 + 0.2 * mach**2)}
        p = {"2": p0 * (t["2"] / t0) ** 3.5}
        rises = fan_rise, fan_rise * share, hpc_rise
        for part, rise, a, b in zip(
            PARTS, rises, ("2", "13", "25"), ("13", "25", "3"), strict=False
        ):
            t[b], p[b] = t[a] + rise, p[a] * (1 + d[f"{part}_efficiency"] * rise / t[a]) ** 3.5
        t["4"], p["4"], hot = t4, 0.99 * p["3"], 1148 * (t4 - 298.15)
        far = (hot - 1004.5 * (t["3"] - 298.15)) / (0.995 * 43e6 - hot)
        low = (1 + bypass_ratio + share) * fan_rise
        for part, rise, a, b in (("hpt", hpc_rise, "4", "45"), ("lpt", low, "45", "5")):
            t[b] = t[a] - 1004.5 * rise / (0.995 * (1 + far) * 1148)
            p[b] = p[a] * (1 - (1 - t[b] / t[a]) / d[f"{part}_efficiency"]) ** 4
        cold, hot = (
            nozzle(t["13"], p["13"], p0, 1004.5, 1.4),
            nozzle(t["5"], p["5"], p0, 1148, 4 / 3),
        )
        # The area that each throat needs for a kilogram of core air.
        vanes = [(1 + far) * math.sqrt(t[n]) / p[n] for n in ("4", "45")]
        areas = np.array([*vanes, (1 + far) / hot[0], bypass_ratio / cold[0]])
        drag = (1 + bypass_ratio) * mach * math.sqrt(1.4 * 287 * t0)
        return areas, t, p, far, areas[2] * hot[1] + areas[3] * cold[1] - drag

    temperatures = [288.15]
    for part in PARTS[:3]:
        ideal = d[f"{part}_pressure_ratio"] ** (1 / 3.5) - 1
        temperatures.append(temperatures[-1] * (1 + ideal / d[f"{part}_efficiency"]))
    fan_rise, lpc_rise, hpc_rise = np.diff(temperatures)
    share, own = lpc_rise / fan_rise, np.array([fan_rise, hpc_rise, d["bypass_ratio"]])
    throats = cycle(*own, d["burner_temperature"], 288.15, 101325, 0)[0]
    throats *= d["air_flow"] / (1 + d["bypass_ratio"])

    def unequal_flows(x):
        return np.diff(np.log(throats / cycle(*x, t4, t0, p0, mach)[0]))

    hotter = t4 / d["burner_temperature"]
    found = fsolve(unequal_flows, own * [hotter**2.5, hotter, 1])
    areas, t, p, far, thrust = cycle(*found, t4, t0, p0, mach)
    core = throats[0] / areas[0]
    return {
        "thrust": core * thrust / 1e3, "fuel_flow": core * far, "air_flow": core * (1 + found[2]),
        **{f"T{n}": t[n] for n in t}, **{f"P{n}": p[n] / 1e3 for n in p},
    }  # fmt: skip


@pytest.mark.parametrize(
    ("t4", "t0", "p0", "mach"),
    [
        (1600, 288.15, 101325, 0), (1400, 288.15, 101325, 0), (1200, 288.15, 101325, 0),
        (1500, 318, 84000, 0), (1450, 280, 90000, 0.3), (1400, 218.8, 23842, 0.8),
    ],
)  # fmt: skip
def test_agrees_with_a_textbook_under_its_assumptions(t4, t0, p0, mach):
    flat = {f"{part}_loss_{term}": 0 for part in PARTS for term in ("slope", "rise")}
    engine = Engine(DESIGN | flat | {"inlet_pressure_ratio": 1, "speed_line_slope": 0})
    air = {"ambient_temperature": t0, "ambient_pressure": p0 / 1e3, "mach": mach}
    found, expected = engine.run(burner_temperature=t4, **air), textbook(DESIGN, t4, t0, p0, mach)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_mass_and_energy_are_conserved_and_the_throats_keep_their_size():
    rng, choking = np.random.default_rng(1), set()
    wear = {
        f"{p}_{what}_change": (-3, 0) for p in PARTS for what in ("efficiency", "flow_capacity")
    }
    for _ in range(150):
        state = ENGINE.state | drawn(RANGES | wear, rng)
        height, geometry = rng.uniform(), Geometry(state)
        air = Ambient(288 - 70 * height + rng.uniform(-25, 25), 101325 * 0.2**height, 0.85 * height)
        speed = rng.uniform(55 if height > 0.2 else 30, 100)
        cycle, outputs = geometry.run(state, Condition(air, "N1", speed))
        at = cycle.stations
        assert outputs["N1"] == pytest.approx(speed, rel=1e-8)
        assert at["13"].flow + at["5"].flow == pytest.approx(at["2"].flow + cycle.fuel_flow)

        def energy(flow, cp, temperature, speed):
            return flow * (cp * (temperature - 298.15) + speed**2 / 2)

        entering = energy(at["2"].flow, 1004.5, air.temperature, air.speed)
        heat = cycle.fuel_flow * state["burner_efficiency"] * 43e6
        core = energy(at["5"].flow, 1148, cycle.core.temperature, cycle.core.speed)
        bypass = energy(at["13"].flow, 1004.5, cycle.bypass.temperature, cycle.bypass.speed)
        turbines = at["4"].flow * 1148 * (at["4"].temperature - at["5"].temperature)
        friction = (1 - state["shaft_efficiency"]) * turbines
        assert entering + heat == pytest.approx(core + bypass + friction, rel=1e-8)

        def throats(cycle):
            at, sizes = cycle.stations, []
            for inlet, jet in ((at["13"], cycle.bypass), (at["5"], cycle.core)):
                sizes.append(inlet.flow * jet.temperature / jet.pressure / jet.speed)
            for inlet, outlet in ((at["4"], at["45"]), (at["45"], at["5"])):
                ellipse = 1 - (max(outlet.pressure / inlet.pressure - 0.4, 0) / 0.6) ** 2
                sizes.append(inlet.flow * math.sqrt(inlet.temperature / ellipse) / inlet.pressure)
            return np.array(sizes)

        worn = [1 + state[f"{part}_flow_capacity_change"] / 100 for part in ("hpt", "lpt")]
        assert throats(cycle) == pytest.approx(throats(geometry.cycle) * [1, 1, *worn], rel=1e-7)
        choking.add((cycle.bypass.choked, cycle.core.choked, at["5"][2] < 0.4 * at["45"][2]))
    assert all(len(set(states)) == 2 for states in zip(*choking, strict=True))


def test_it_is_smooth_while_both_nozzles_and_the_turbine_unchoke():
    geometry, air = Geometry(ENGINE.state), Ambient(260, 60000, 0.4)
    runs = [geometry.run(ENGINE.state, Condition(air, "N1", n)) for n in np.linspace(40, 108, 400)]
    assert [(r.cycle.core.choked, r.cycle.bypass.choked) for r in runs[::399]] == [(0, 0), (1, 1)]
    assert [r.outputs["P5"] < 0.4 * r.outputs["P45"] for r in runs[::399]] == [False, True]
    for name in ("thrust", "fuel_flow", "air_flow", "T4", "P3", "N2"):
        slopes = np.diff([run.outputs[name] for run in runs])
        assert slopes.min() > 0 and np.abs(np.diff(np.log(slopes))).max() < 0.02, name


def test_similar_days_give_the_same_corrected_engine():
    cold = ENGINE.run(N1=80, ambient_temperature=250, ambient_pressure=70)
    hot = ENGINE.run(N1=80 * math.sqrt(1.2), ambient_temperature=300, ambient_pressure=105)
    scales = {"thrust": 1.5, "P3": 1.5, "T45": 1.2, "air_flow": 1.5 / math.sqrt(1.2)}
    for name, scale in scales.items():
        assert hot[name] == pytest.approx(scale * cold[name], rel=0.01), name


def test_units_and_shares():
    plain = ENGINE.run(thrust=22.241108, altitude=10668, mach=0.8, temperature_offset=10)
    typed = {"thrust": "5000 lbf", "Altitude": "35000 ft", "temperature_offset": "18 degF"}
    assert ENGINE.run(**typed, mach=0.8) == pytest.approx(plain)
    assert ENGINE.run(thrust="30 %")["thrust"] == pytest.approx(0.3 * ENGINE.run(N1=100)["thrust"])
    by_pressure = ENGINE.run(N1=90, ambient_pressure="238.4227 hPa")
    assert by_pressure == pytest.approx(ENGINE.run(N1=90, altitude=10668), rel=1e-5)


@pytest.mark.parametrize(
    ("point", "words"),
    [
        ({}, "just one of"),
        ({"thrust": 50, "N1": 80}, "just one of"),
        ({"thrust": -5}, "above 0"),
        ({"thrust": 90000}, "Check its unit|burner would reach"),
        ({"burner_temperature": 300}, "no steady operating point"),
        ({"thrust": 50, "altitude": 35000}, "State its unit"),
        ({"thrust": 50, "ambient_temperature": 15}, "State its unit"),
        ({"thrust": 50, "altitude": 0, "ambient_pressure": 90}, "not both"),
        ({"thrust": 50, "mack": 0.3}, "mach"),
        ({"thrust": "50 K"}, "kN"),
    ],
)
def test_impossible_points_are_refused(point, words):
    with pytest.raises(InputError, match=words):
        ENGINE.run(**point)


def test_a_design_that_cannot_run_has_no_off_design():
    with pytest.raises(InputError, match="core nozzle"):
        Engine(DESIGN | {"bypass_ratio": 30}).run(thrust=50)


def test_the_model_serves_any_problem():
    result = solve(Problem.from_file(EXAMPLES / "engine/problem.toml"))
    assert result.verdict == "accepted"
    assert result.output["cruise.thrust"] == pytest.approx(24.4)
    assert result.output["cruise.tsfc"] == pytest.approx(17.8, rel=0.05)
    assert "Operating points" in str(result)
