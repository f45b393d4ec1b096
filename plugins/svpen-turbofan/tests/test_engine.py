"""Calibration, prediction, diagnosis and trends of one engine, from Python and from files."""

import json

import numpy as np
import pytest
from svpen_turbofan import Engine
from turbofan_cases import EXAMPLES
from turbofan_faults import (
    DESIGN,
    FAULTS,
    SENSORS,
    blames_a_component,
    known_engine,
    names,
    readings,
    series,
    unknown_engine,
)
from turbofan_fleet import calibrated, fleet, misses, published

from svpen_core import InputError
from svpen_core._cli import main

ENGINE, FILES = known_engine(), EXAMPLES / "engine"
FEW = ("N1", "N2", "fuel_flow", "T45")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def example():
    return Engine.from_file(FILES / "engine.toml")


def test_take_off_alone_predicts_ten_real_engines(data_dir):
    rows, found, held = [row for row in fleet(data_dir) if row["air_flow"]], [], []
    assert len(rows) == 10
    for row in rows:
        engine = calibrated(row)
        assert engine.calibration.verdict == "accepted"
        assert 1.25 < engine.run(thrust="100 %")["P5"] / 101.325 < 1.6
        found.append(misses(engine, row))
        for point, flow in list(published(row).values())[:2]:
            _, low, high = engine.predict(["fuel_flow"], **point)["fuel_flow"]
            held.append(low < flow < high < 1.3 * low)
    for mode, limit in (("climb", 0.008), ("approach", 0.04), ("cruise", 0.05)):
        assert np.median([abs(each[mode]) for each in found if mode in each]) < limit
    assert sum(held) >= 18


def test_more_points_correct_and_narrow_a_prediction():
    true = Engine(DESIGN | {"fan_loss_rise": 0.4, "flight_drag": 0.04})
    cruise = {"altitude": 10668, "mach": 0.8}
    points = [{"thrust": "85 %"}, {"thrust": "30 %"}, {"thrust": 24, **cruise}]
    rows = [point | {"tsfc": true.run(**point)["tsfc"]} for point in points]
    design = {n: true.run(N1=100)[n] for n in ("thrust", "fuel_flow", "overall_pressure_ratio")}
    alone, fitted = (Engine({"bypass_ratio": 5.1}, design, healthy) for healthy in (None, rows))
    for point in ({"thrust": "40 %"}, {"thrust": 20, **cruise}):
        wide, narrow = (each.predict(["tsfc"], **point)["tsfc"] for each in (alone, fitted))
        assert narrow[1] < true.run(**point)["tsfc"] < narrow[2]
        assert narrow[2] - narrow[1] < 0.5 * (wide[2] - wide[1])


def test_figures_that_no_engine_has_predict_nothing():
    engine = Engine({"bypass_ratio": 5, "air_flow": 355}, {"thrust": 117, "fuel_flow": 0.6})
    with pytest.raises(InputError, match="rejected"):
        engine.predict(thrust="50 %")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_two_per_cent_loss_is_named_first(fault, rng):
    first = ENGINE.diagnose(readings(ENGINE, rng, **{f"{fault}_change": -2})).suspects[0]
    assert first.name == fault and abs(first.amount + 2) < 4 * first.deviation < 1.2


@pytest.mark.parametrize("thrusts", [(100,), (100, 85, 30)])
def test_no_sensor_or_wrong_day_is_blamed_on_a_component(thrusts, rng):
    shifts = {f"{name}_bias": rng.choice([-1, -0.7, 0.7, 1]) for name in SENSORS}
    for name, size in (shifts | {"ambient_temperature_error": 2, "T3_bias": 12}).items():
        diagnosis = ENGINE.diagnose(readings(ENGINE, rng, thrusts, **{name: size}))
        assert not blames_a_component(diagnosis)
        assert len(thrusts) == 1 or [name] in map(names, diagnosis.explanations)


def test_a_healthy_engine_and_what_its_sensors_cannot_see(rng):
    diagnosis = ENGINE.diagnose(readings(ENGINE, rng, sensors=SENSORS[:-1]))
    assert not diagnosis.changed and "no change" in str(diagnosis)
    assert diagnosis.unseen == ["hpc_flow_capacity"] and "hpc_flow_capacity" in str(diagnosis)


@pytest.mark.parametrize(
    "changes",
    [
        {"hpc_efficiency_change": -10},
        {"hpt_efficiency_change": -2, "hpt_flow_capacity_change": 3},
        {"fan_efficiency_change": -2, "T45_bias": 1},
    ],
)
def test_large_and_double_faults_are_found_as_they_are(changes, rng):
    best = ENGINE.diagnose(readings(ENGINE, rng, **changes)).explanations[0]
    expected = {name.removesuffix("_change"): size for name, size in changes.items()}
    assert {c.name: c.amount for c in best.changes} == pytest.approx(expected, abs=0.3)


def test_the_sensor_that_is_advised_settles_the_tie(rng):
    rows = readings(ENGINE, rng, hpc_efficiency_change=-2)

    def diagnosis(*sensors):
        kept = (*sensors, "ambient_temperature", "ambient_pressure")
        return ENGINE.diagnose([{name: row[name] for name in kept} for row in rows])

    tie = diagnosis(*FEW)
    assert sum(each.probability for each in tie.explanations) == pytest.approx(1, abs=0.011)
    assert len(tie.explanations) > 1 and (advised := next(iter(tie.sensors))) in str(tie)
    assert list(map(names, diagnosis(*FEW, advised).explanations)) == [["hpc_efficiency"]]


def test_a_trusted_sensor_is_no_rival(rng):
    rows = readings(ENGINE, rng, hpc_flow_capacity_change=-2)
    assert list(ENGINE.diagnose(rows).sensors) == ["a second N2"]
    trusting = Engine(DESIGN | {"N2_bias": {"value": 0, "sd": 0}}, noise="0.1 %")
    assert blames_a_component(trusting.diagnose(rows))


def test_an_unstated_day_is_found_from_the_readings(rng):
    for day in ({"temperature_offset": 25, "altitude": 500}, {"temperature_offset": -20}):
        outputs = [ENGINE.run(N1=speed, **day) for speed in (95, 70)]
        rows = [{n: each[n] * (1 + 0.001 * rng.normal()) for n in SENSORS} for each in outputs]
        assert not ENGINE.diagnose(rows).changed


def test_readings_that_nothing_explains_give_no_diagnosis(rng):
    rows = readings(ENGINE, rng)
    rows[1]["T3"] *= 1.03
    assert str(ENGINE.diagnose(rows)).startswith("No diagnosis")


@pytest.fixture(scope="module")
def unknown():
    return unknown_engine(np.random.default_rng(0))


def test_a_real_gas_on_another_day_is_no_fault():
    def rows(theta):
        day = {"ambient_temperature": 288.15 * theta, "ambient_pressure": 101}
        # A specific heat that rises with temperature does this.
        gas = {"T3_bias": -9 * np.log(theta), "fuel_flow_bias": 7 * np.log(theta)}
        runs = [ENGINE.run(thrust=f"{thrust} %", **day, **gas) for thrust in (100, 85, 30)]
        return [day | {name: outputs[name] for name in SENSORS} for outputs in runs]

    engine = Engine(DESIGN, healthy=rows(1), noise="0.1 %")
    for theta in (0.87, 1.1):
        assert not engine.diagnose(rows(theta)).explanations[0].changes


def test_a_speed_that_responds_otherwise_does_not_move_the_blame(unknown, rng):
    true, engine = unknown
    rows = readings(true, rng, hpc_efficiency_change=-2, N2_bias=-0.4)
    assert engine.diagnose(rows).suspects[0].name == "hpc_efficiency"


@pytest.mark.parametrize("fault", ["hpt_efficiency", "fan_flow_capacity", "hpt_flow_capacity"])
def test_the_size_of_a_fault_allows_for_the_errors_of_the_model(unknown, fault, rng):
    true, engine = unknown
    found = engine.diagnose(readings(true, rng, **{f"{fault}_change": -2})).suspects[0]
    assert found.name == fault and abs(found.amount + 2) < 1.5 * found.deviation < 1.1


def test_healthy_readings_cancel_the_errors_of_the_model(unknown, rng):
    true, engine = unknown
    assert not engine.diagnose(readings(true, rng)).changed
    for fault in ("hpc_efficiency", "lpt_flow_capacity"):
        rows = readings(true, rng, (95, 80, 35), **{f"{fault}_change": -2})
        largest = min(engine.diagnose(rows).explanations[0].changes, key=lambda each: each.amount)
        assert (largest.name, largest.amount) == (fault, pytest.approx(-2, abs=0.6))


def test_a_series_shows_a_drift_a_step_and_an_outlier(rng):
    def changes(test):
        drift = {"hpc_efficiency_change": -(test - 1) / 19, "P3_bias": 2 if test == 6 else 0}
        return drift | {"T45_bias": 0.7 if test >= 13 else 0}

    trend = ENGINE.trend(series(ENGINE, rng, 20, changes, (100, 70)))
    found = {rivals[0].change.name: rivals[0] for rivals in trend.events}
    kinds = {"hpc_efficiency": "drift", "P3_bias": "outlier", "T45_bias": "step"}
    assert {name: course.kind for name, course in found.items()} == kinds
    assert (found["T45_bias"].test, found["P3_bias"].test) == ("test 13", "test 6")
    assert found["hpc_efficiency"].change.amount == pytest.approx(-1, abs=0.15)
    assert len(trend.plot().axes) == 3


def test_general_wear_is_not_pinned_on_a_few_components(rng):
    trend = ENGINE.trend(
        series(ENGINE, rng, 12, lambda k: {f"{f}_change": -k / 8 for f in FAULTS}, (100, 40))
    )
    assert trend.wear.probability > 0.9 and not trend.events
    assert all(abs(each.amount + 11 / 8) < 3 * each.deviation for each in trend.wear.changes)


def test_a_wash_is_a_step_back_in_a_drift(rng):
    rows = series(ENGINE, rng, 20, lambda k: {"hpc_efficiency_change": -((k - 1) % 10) / 6}, (95,))
    (drift, *_), (wash, *_) = ENGINE.trend(rows).events
    assert drift.change.name == wash.change.name == "hpc_efficiency"
    assert (drift.kind, wash.kind, wash.test) == ("drift", "step", "test 11")


def test_noise_that_was_understated_makes_no_events(rng):
    trend = Engine(DESIGN, noise="0.03 %").trend(series(ENGINE, rng, 15, lambda _: {}, (90,)))
    assert not trend.events and trend.noise_factor == pytest.approx(3.3, rel=0.25)


def test_a_file_in_other_words_and_units_reads_the_same(rng, tmp_path):
    rows = readings(ENGINE, rng, sensors=FEW, lpt_efficiency_change=-3)
    lines = ["Run of 3 June", "Remark;OAT [°F];P0 [psia];n1 [rpm];N2;WF [lb/h];EGT [°C];Oil [bar]"]
    for row in rows:
        cells = (
            row["ambient_temperature"] * 1.8 - 459.67, row["ambient_pressure"] / 6.894757,
            row["N1"] * 51.75, row["N2"], row["fuel_flow"] * 7936.641, row["T45"] - 273.15, 3.5,
        )  # fmt: skip
        lines.append(";".join(["ok", *(f"{cell:.5f}".replace(".", ",") for cell in cells)]))
    (path := tmp_path / "run.csv").write_text("\r\n".join(lines), encoding="cp1252")
    engine = Engine(DESIGN, noise="0.1 %", columns={"T45": "EGT"}, rpm={"N1": 5175})
    assert "'Oil [bar]'" in engine.read(path).description
    assert str(engine.diagnose(path)) == str(ENGINE.diagnose(rows))
    with pytest.raises(InputError, match=r"rpm\.N1"):
        ENGINE.read(path)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("N1,T45,T3\n100,894,830\n", r"T45 is 894 K.*units"),
        ("N1,T45\n100,0\n", "row 1: T45 is 0 K"),
        ("T3,T45\n830,1170\n", "how hard"),
        ("N1,EGT\n100,894\n", "two sensors.*Not used: 'EGT'"),
        ("N1,T45,Tamb\n100,1170,15\n", "row 1: The ambient_temperature"),
        ("N1,T45 (psi)\n100,1170\n", "column 'T45"),
        ("ESN,N1,T45\n1,100,1170\n2,100,1170\n", "several engines"),
        ("test,N1,T45\na,100,1170\nb,100,1170\n", "2 tests"),
        ("N1,T45\n" + "100,1170\n" * 5001, "limit"),
    ],
    ids=lambda value: value[:12],
)
def test_unusable_readings_are_refused(text, words, tmp_path):
    (path := tmp_path / "readings.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        ENGINE.diagnose(path)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"parameters": DESIGN}, "State the noise"),
        ({"parameters": DESIGN, "noise": 0.001}, "noise"),
        ({"parameters": DESIGN, "noise": {"T45": "2 K"}}, "noise of"),
        ({"parameters": {"bypass_ratio": 5}}, "nothing to be fitted to"),
        ({"parameters": {"bypas_ratio": 5}}, "bypass_ratio"),
        ({"parameters": DESIGN | {"T3_bias": (-1, 1)}}, "found by a diagnosis"),
        ({"design": {"trust": 117}}, "thrust"),
        ({"design": {"fuel_flow": 1.2}}, "size"),
        ({"design": {"thrust": 117}, "noise": "0.1 %"}, "when healthy"),
    ],
)
def test_unusable_engines_are_refused(settings, words, rng):
    with pytest.raises(InputError, match=words):
        Engine(**settings).diagnose(readings(ENGINE, rng))


def test_rows_are_grouped_by_day_in_any_order(example, tmp_path):
    head, *lines = (FILES / "log.csv").read_text().splitlines()
    (path := tmp_path / "log.csv").write_text("\n".join([head, *lines[:-7:-1]]))
    diagnoses = example.diagnose_each(path)
    assert list(diagnoses) == ["2025-06-02", "2025-06-09", "2025-06-16"]
    for diagnosis in diagnoses.values():
        assert "hpc_efficiency" in names(diagnosis.explanations[0])


def command(capsys, *words):
    with pytest.raises(SystemExit) as end:
        main(["turbofan", *map(str, words)])
    return end.value.code, [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_the_commands(capsys, tmp_path, example):
    report = tmp_path / "report.html"
    status, (found,) = command(
        capsys, "trend", FILES, FILES / "log.csv", "--json", "--report", report
    )
    assert status == 0 and "T45 sensor" in report.read_text(encoding="utf-8")
    assert [(rivals[0]["change"]["name"], rivals[0]["kind"]) for rivals in found["events"]] == [
        ("hpc_efficiency", "drift"),
        ("T45_bias", "step"),
    ]
    status, (found,) = command(capsys, "diagnose", FILES, FILES / "today.csv", "--json")
    assert status == 0 and "hpt_efficiency has dropped" in found["diagnosis"]
    (points := tmp_path / "points.csv").write_text("Thrust (%),Alt (ft),Mach\n20,35000,0.8\n")
    status, (found,) = command(capsys, "predict", FILES, points, "--outputs", "tsfc", "--json")
    expected = example.run(thrust=0.2 * 116.99, altitude=10668, mach=0.8)["tsfc"]
    assert status == 0 and found["outputs"]["tsfc"][0] == pytest.approx(expected, rel=1e-3)
    assert command(capsys, "predict", FILES) == (2, [])
