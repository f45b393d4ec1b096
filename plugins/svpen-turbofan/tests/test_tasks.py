"""Designing, calibrating and diagnosing, as the examples set them up."""

import pytest
from turbofan_cases import CASES, DESIGNS, EXAMPLES, TARGETS, correct_problem
from turbofan_engines import calibration, diagnoses, real_engines
from turbofan_faults import blames_a_component

from svpen_core import InputError, Problem, solve

PARTS = [f"{part}_efficiency" for part in ("fan", "lpc", "hpc", "hpt", "lpt")]


@pytest.mark.parametrize("case", CASES)
def test_each_case_reaches_its_target_with_an_engine_that_runs(case):
    result = solve(correct_problem(case), threshold=TARGETS[case])
    assert result.verdict == "accepted"
    assert result.output["P5"] > 101.325
    assert result.output["T4"] == pytest.approx(result.state["burner_temperature"])
    assert result.output["thrust"] >= 121
    assert result.output["tsfc"] <= (0.8 if case == "fuel" else 1) * 10.63 + 1e-9


def test_a_band_limits_the_compressor_exit_temperature():
    errors = correct_problem("limit").source.file.table["errors"]
    limit = {"use": "band", "of": "T3", "max": "600 degC", "scale": 100, "required": True}
    result = solve(correct_problem("limit", errors=[*errors, limit]), budget=150)
    assert result.verdict == "accepted"
    assert 865 < result.output["T3"] <= 873.15


def test_a_result_shows_its_stations_and_its_diagram():
    parameters = DESIGNS["table 2"] | {"air_flow": (300, 400)}
    result = solve(Problem("huracan", parameters, noise={"thrust": 0.01}), {"thrust": "127320 N"})
    assert result.state["air_flow"] == pytest.approx(361, abs=0.01)
    tables = {table.title: table.rows for table in result.problem.model.details(result)}
    temperatures = {row[0]: row[3] for row in tables["Stations"]}
    assert [temperatures[number] for number in ("3", "4", "5")] == [925.9, 1624, 847.6]
    assert [row[2] for row in tables["Nozzle exits"]] == ["yes", "no"]
    assert "burner exit" in str(result)

    for line in result.plot()["T-s diagram"].axes[0].lines:
        if line.get_label() in ("core", "bypass"):
            entropy = line.get_xdata()
            assert (entropy[1:] >= entropy[:-1]).all()
            assert line.get_label() != "core" or max(line.get_ydata()) == pytest.approx(1624)


def test_a_design_that_cannot_run_is_rejected_with_its_cause_and_no_thrust():
    parameters = DESIGNS["benchmark"] | {"air_flow": (300, 400)}
    problem = Problem("huracan", parameters, noise={"thrust": 1})
    result = solve(problem, {"thrust": 77.7}, budget=30)
    assert result.verdict == "rejected"
    assert "core nozzle" in result.reason
    assert result.to_dict()["outputs"] == {}
    assert "Stations" not in str(result)
    assert "T-s diagram" not in result.plot()
    with pytest.raises(InputError, match="core nozzle"):
        problem.simulate()


def test_ten_real_engines_calibrate_within_one_per_cent(data_dir):
    engines = real_engines(data_dir)
    assert len(engines) == 10
    for name, engine in engines.items():
        result = solve(calibration(engine, alternatives=0))
        assert result.verdict == "accepted", name
        for output in ("thrust", "tsfc"):
            assert result.output[output] == pytest.approx(engine[output], rel=0.01), name
        assert 1.15 < result.output["P5"] / 101.325 < 1.8, name


def test_calibration_reports_all_that_the_figures_leave_open():
    figures_alone = {"errors": ["chi-square"]}
    result = solve(Problem.from_file(EXAMPLES / "calibrate/problem.toml", figures_alone))
    # The ends that scipy's SLSQP finds, run on the model itself.
    assert result.ranges["burner_temperature"] == pytest.approx((1464.7, 1557.5), abs=4)
    assert result.ranges["hpc_pressure_ratio"] == pytest.approx((6, 16.09), abs=0.2)
    assert result.ranges["fan_pressure_ratio"][0] == pytest.approx(1.436, abs=0.01)
    for name in PARTS:
        assert result.ranges[name] == pytest.approx(result.problem.space.ranges[name], abs=1e-3)
    for state in result.alternatives:
        outputs = result.problem.simulate(**state)
        assert (outputs["thrust"], outputs["tsfc"]) == pytest.approx((116.99, 10.44), rel=0.01)


@pytest.mark.parametrize("part", PARTS)
def test_a_two_per_cent_loss_is_found(part):
    for result, diagnosis in diagnoses({part: 0.02}, 4, seed=PARTS.index(part)):
        suspect = diagnosis.suspects[0]
        assert suspect.name == part
        assert abs(suspect.percent + 2) < 4 * suspect.deviation < 1.2
        assert any(f"{part} has dropped" in note for note in result.notes)


def test_a_healthy_engine_is_given_no_fault():
    for _, diagnosis in diagnoses({}, 6):
        assert "no change" in str(diagnosis)


@pytest.mark.parametrize(
    ("shift", "name"),
    [
        ({"temperature_offset": 1}, "ambient_temperature_error"),
        ({"temperature_offset": -2}, "ambient_temperature_error"),
        ({"altitude": 80}, "ambient_pressure_error"),
        ({"T25_bias": 0.5}, "T25_bias"),
        ({"P5_bias": -1}, "P5_bias"),
        ({"air_flow": 348}, "air_flow"),
    ],
)
def test_a_wrong_sensor_or_day_is_not_blamed_on_a_component(shift, name):
    for result, diagnosis in diagnoses({}, 4, **shift):
        assert result.notes[0] == str(diagnosis)
        assert not blames_a_component(diagnosis)
        assert not diagnosis.suspects or name in [change.name for change in diagnosis.suspects]


def test_a_sensor_can_be_trusted_and_any_fixed_value_doubted():
    def suspects(settings, **shift):
        (_, diagnosis), *_ = diagnoses({}, 1, settings=settings, **shift)
        return [change.name for change in diagnosis.suspects]

    assert suspects({}, fuel_heating_value=42.2) == ["fuel_flow_bias"]
    settings = {
        "parameters.fuel_flow_bias": {"value": 0, "sd": 0},
        "parameters.fuel_heating_value": {"value": 43, "sd": 0.5},
    }
    assert suspects(settings, fuel_heating_value=42.2) == ["fuel_heating_value"]


def test_a_fit_made_without_healthy_values_can_be_diagnosed():
    from svpen_turbofan.diagnosis import diagnose

    path = EXAMPLES / "diagnose/problem.toml"
    result = solve(Problem.from_file(path, {"model.healthy": None}))
    (suspect,) = diagnose(result, Problem.from_file(path).model.healthy).suspects
    assert (suspect.name, suspect.percent) == ("hpc_efficiency", pytest.approx(-2, abs=0.3))


def test_two_faults_are_not_taken_for_one():
    for _, diagnosis in diagnoses({"fan_efficiency": 0.03, "hpt_efficiency": 0.02}, 3):
        assert not diagnosis.suspects
        assert "fan_efficiency has dropped" in str(diagnosis)
        assert "hpt_efficiency has dropped" in str(diagnosis)


def test_too_few_readings_give_no_diagnosis():
    few = {"data.outputs": ["thrust", "fuel_flow"], "alternatives": 0}
    result = solve(Problem.from_file(EXAMPLES / "diagnose/problem.toml", few))
    assert any(note.startswith("No diagnosis") for note in result.notes)


@pytest.mark.parametrize(
    ("healthy", "words"),
    [
        ({"fan_eficiency": 0.9}, "fan_efficiency"),
        ({"fan_efficiency": 89}, "between"),
        ({"fan_efficiency": 0.89}, "is free"),
    ],
)
def test_unusable_healthy_values_are_refused(healthy, words):
    with pytest.raises(InputError, match=words):
        Problem({"use": "huracan", "healthy": healthy}, DESIGNS["table 2"] | {"mach": (0, 1)})
