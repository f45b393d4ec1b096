"""The `fmu` model and command, on FMUs that are compiled here."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from fmu_plant import compile_library, pack, response

from svpen_core import InputError, Problem, model_checks, solve

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

TRUTH = {"body.mass": 1.4, "stiffness": 4.2, "damping": 0.6}
TIMES = np.linspace(0, 8, 81)
FORCE = np.sin(0.9 * TIMES) + 0.5
SWITCHED = np.select([TIMES < 1, TIMES < 3.5, TIMES < 6], [0, 2, -1], 0.5)
EXACT = response(TIMES, FORCE, *TRUTH.values())
CO_SIMULATION, MODEL_EXCHANGE = "co-simulation", "model-exchange"
every_kind = pytest.mark.parametrize(
    ("version", "interface"),
    [(v, kind) for v in (2, 3) for kind in (CO_SIMULATION, MODEL_EXCHANGE)],
)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_library(tmp_path_factory.mktemp("d'été 1") / "plant.so")


@pytest.fixture(scope="module")
def fmus(library):
    return {
        version: pack(library.with_name(f"{version}.fmu"), library, version) for version in (2, 3)
    }


def plant(file, parameters=TRUTH, axis=TIMES, force=FORCE, noise=None, **settings):
    model = {"use": "fmu", "file": file, "signals": {"time": TIMES, "force": force}}
    fixed = {} if "brake" in (settings.get("signals") or ()) else {"brake": 0}
    return Problem(model | settings, fixed | parameters, noise, axis=axis)


def write_run(path, force=FORCE, seed=0, first=0):
    """A log in other units than the FMU's, with a gap."""
    exact, rng = response(TIMES, force, *TRUTH.values()), np.random.default_rng(seed)
    columns = [1e3 * (TIMES + first), force / 1e3, rng.normal(1e3 * exact["x"], 10)]
    columns += [rng.normal(exact["a"], 0.05)]
    columns[2][40] = np.nan
    header = "Time (ms),Drive (kN),x (mm),a"
    np.savetxt(path, np.column_stack(columns), delimiter=",", header=header, comments="")
    return path


@every_kind
def test_a_driven_run_matches_the_exact_solution(fmus, version, interface):
    output = plant(fmus[version], interface=interface).simulate()
    for name, exact in EXACT.items():
        assert output[name] == pytest.approx(exact, abs=1e-4)


@every_kind
def test_switched_inputs_are_held(fmus, version, interface):
    brake = (TIMES >= 4.45).astype(float)
    signals = {"time": TIMES, "force": SWITCHED, "brake": brake}
    problem = plant(fmus[version], interface=interface, signals=signals)
    output = problem.simulate()
    for name, exact in response(TIMES, SWITCHED, *TRUTH.values(), brake, held=True).items():
        assert output[name] == pytest.approx(exact, abs=2e-4)
    assert "force, brake were held" in problem.model.notes()[0]


@pytest.mark.parametrize("interface", [CO_SIMULATION, MODEL_EXCHANGE])
def test_the_data_may_be_uneven_repeated_and_in_any_order(fmus, interface):
    places = [57, 3, 3, 80, 21]
    output = plant(fmus[2], axis=TIMES[places], interface=interface).simulate()
    assert output["x"] == pytest.approx(EXACT["x"][places], abs=1e-4)


@pytest.mark.parametrize("interface", [CO_SIMULATION, MODEL_EXCHANGE])
def test_two_samples_at_one_time_make_a_jump(fmus, interface):
    signals = {"time": [0, 1, 1, 8], "force": [0, 0, 2, 2]}
    problem = plant(
        fmus[3], interface=interface, signals=signals, interpolation={"force": "linear"}
    )
    exact = response(TIMES, 2.0 * (TIMES >= 1), *TRUTH.values(), held=True)
    assert problem.simulate()["x"] == pytest.approx(exact["x"], abs=2e-4)


@pytest.mark.parametrize("version", [2, 3])
def test_events_of_state_and_of_time_are_handled(fmus, version):
    free = {"stiffness": 1, "damping": 0.01, "body.mass": 1e9, "kick_time": 1.25, "wall": 2}
    problem = plant(fmus[version], free, force=0 * FORCE, interface=MODEL_EXCHANGE)
    flight = 2 - np.abs(np.maximum(TIMES - 1.25, 0) - 2)
    assert problem.simulate()["x"] == pytest.approx(flight, abs=1e-4)


@pytest.mark.parametrize(
    ("version", "stepping", "step"), [(2, "", 0.1 / 7), (3, 'fixedInternalStepSize="0.005"', 0.01)]
)
def test_an_fmu_with_a_fixed_step_gets_equal_steps(library, tmp_path, version, stepping, step):
    problem = plant(pack(tmp_path / "fixed.fmu", library, version, stepping))
    assert np.diff(problem.model._experiment.schedule.times) == pytest.approx(step)
    assert problem.simulate()["x"] == pytest.approx(EXACT["x"], abs=1e-4)


def test_initial_states_arrays_texts_and_units(fmus):
    at_rest = {"x": "50 cm", "stiffness": "0.02 N/cm", "force": 1}
    settings = {"signals": None, "outputs": ["scaled"]}
    assert plant(fmus[3], at_rest | {"gain[2]": 7}, **settings).simulate()["scaled"] == (
        pytest.approx(2 * 0.5 + 7)
    )
    assert plant(fmus[2], at_rest, strings={"offset": "9"}, **settings).simulate()["scaled"] == (
        pytest.approx(2 * 0.5 + 9)
    )


@pytest.mark.parametrize(("version", "unit", "factor"), [(2, "°C", 1), (3, "°F", 1.8), (3, "K", 1)])
def test_a_difference_of_temperatures_gets_no_offset(fmus, tmp_path, version, unit, factor):
    (file := tmp_path / "rise.csv").write_text(f"t,scaled ({unit})\n1,{6 * factor}\n2,{6 * factor}")
    settings = {
        "model": {"use": "fmu", "file": fmus[version]},
        "parameters": {"x": [0, 1], "stiffness": 2, "force": 1, "brake": 0},
        "data": {"file": file, "axis": "t", "outputs": ["scaled"], "noise": 0.01},
    }
    assert solve(Problem.from_file(None, settings)).observed == pytest.approx([6, 6])


def test_an_answer_that_depends_on_the_step_is_rejected(fmus):
    measured = {"x": np.random.default_rng(0).normal(EXACT["x"], 0.01)}
    unknown = {name: (value / 2, value * 2) for name, value in TRUTH.items()} | {"trouble": 5}

    def problem(**settings):
        return plant(fmus[2], unknown, noise=0.01, outputs=["x"], **settings)

    exact = solve(problem(interface=MODEL_EXCHANGE), measured)

    def off(result):
        return abs(result.state["damping"] - exact.state["damping"]) / exact.uncertainty["damping"]

    unchecked, checked = solve(problem(check_step=False), measured), solve(problem(), measured)
    assert unchecked.verdict == "accepted" and off(unchecked) > 3
    assert (checked.verdict, checked.cause) == ("rejected", "model")
    fine = problem(step=float(re.search(r"step = (\S+)", checked.reason)[1]))
    finer = solve(fine, measured)
    assert finer.verdict == "accepted" and off(finer) < 1
    joint = Problem.joint(
        {"a": problem(step=0.01), "b": problem(interface=MODEL_EXCHANGE)}, unknown
    )
    assert solve(joint, {"a": measured, "b": measured}).reason.startswith("a: The answer depends")


def test_one_unnamed_series_is_given_in_the_unit_of_the_data(fmus, tmp_path):
    data = {"file": write_run(tmp_path / "run.csv"), "axis": "time", "value": "x", "noise": 10}
    settings = {
        "model": {"use": "fmu", "file": fmus[2], "outputs": ["x"]},
        "parameters": TRUTH | {"brake": 0},
        "data": data | {"inputs": {"force": "drive"}, "windows": [2000, 9000]},
        'parameters."body.mass"': [1, 2],
    }
    result = solve(Problem.from_file(None, settings))
    assert result.verdict == "accepted"
    assert result.state["body.mass"] == pytest.approx(1.4, abs=3 * result.uncertainty["body.mass"])


def test_one_command_writes_a_problem_that_is_solved_for_each_run(fmus, svpen):
    write_run("first.csv")
    write_run("dated.csv", 2 * np.cos(2 * TIMES), seed=1, first=1.7e9)
    assert "--column 'force=Drive (kN)'" in svpen("fmu", fmus[3], "first.csv").err
    fit = [word for name in TRUTH for word in ("--fit", name)]
    wrote = svpen("fmu", fmus[3], "first.csv", "--column", "force=drive", *fit, "--out", "a/p.toml")
    assert "holds code" in wrote.out and "'brake' has no column" in wrote.out
    assert tomllib.loads(Path("a/p.toml").read_text())["parameters"] == {
        "body.mass": {"start": 1, "log": True},
        "stiffness": {"start": 3, "bounds": [0.5, 10]},
        "damping": {"start": 0.3, "bounds": [0.01, 5], "log": True},
        "brake": 0,
    }
    assert svpen("fmu", fmus[3], "first.csv", "--out", "a/p.toml").status == 2
    noise = 'data.noise={x="1 cm", a=0.05}'
    run = svpen("solve", "a/p.toml", "first.csv", "dated.csv", "--json", "--set", noise)
    results = [*map(json.loads, run.out.splitlines())]
    assert [result["verdict"] for result in results] == ["accepted"] * 2
    for result, (name, value) in ((r, pair) for r in results for pair in TRUTH.items()):
        assert result["uncertainty"][name] < 0.02 * value
        assert result["state"][name] == pytest.approx(value, abs=3.5 * result["uncertainty"][name])


@pytest.mark.parametrize(
    ("trouble", "interface", "message"),
    [
        (1, CO_SIMULATION, "ended by SIGSEGV"),
        (2, CO_SIMULATION, "a timeout of 1 s"),
        (3, CO_SIMULATION, "ended with status 7"),
        (4, CO_SIMULATION, r"after t = 0\.9\d+ s: fmi2DoStep failed.*spring broke at 7 N/m"),
        (4, MODEL_EXCHANGE, "solver could not go on.*spring broke"),
    ],
)
def test_trouble_fails_one_call(fmus, trouble, interface, message):
    timeout = 1 if trouble == 2 else 60
    problem = plant(fmus[2], TRUTH | {"trouble": trouble}, interface=interface, timeout=timeout)
    with pytest.raises(InputError, match=message):
        problem.simulate(stiffness=9)
    assert problem.simulate()["x"] == pytest.approx(EXACT["x"], abs=1e-4)


def test_workers_and_the_journal_get_past_a_crash(fmus, tmp_path):
    searched = TRUTH | {"stiffness": {"bounds": (0.5, 10), "start": 7.2}, "trouble": 1}

    def run(force, **options):
        problem = plant(fmus[3], searched, force=force, noise=0.01)
        return solve(problem, EXACT, out=tmp_path, **options)

    result = run(FORCE, workers=2)
    assert (result.verdict, result.failures > 0) == ("accepted", True)
    assert result.state["stiffness"] == pytest.approx(4.2, abs=0.01)
    searched["stiffness"] = (0.5, 7)
    run(FORCE, budget=1)
    assert len(list(tmp_path.glob("journal/*"))) == 1
    run(1.1 * FORCE, budget=1)
    assert len(list(tmp_path.glob("journal/*"))) == 2


def test_it_is_unpacked_once_and_again_when_it_changes(library, tmp_path):
    def unpacked():
        own = [Path(child.cwd(), "fmu") for child in psutil.Process().children()]
        return {folder: folder.stat().st_ctime_ns for folder in own if folder.exists()}

    problem = plant(fmu := pack(tmp_path / "plant.fmu", library, 2))
    problem.simulate()
    first = unpacked()
    problem.simulate(stiffness=2)
    assert unpacked() == first
    pack(fmu, library, 3)
    assert problem.simulate()["x"] == pytest.approx(EXACT["x"], abs=1e-4)
    assert unpacked().keys() - first.keys()


def test_a_hung_fmu_and_its_files_go_with_a_killed_run(fmus, tmp_path):
    script = (
        "import sys; from svpen_core import Problem; Problem({'use': 'fmu', 'file': sys.argv[1]}, "
        "{'force': 1, 'brake': 0, 'stiffness': 9, 'trouble': 2}, axis=[1, 2]).simulate()"
    )

    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    variables = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script, fmus[2]], env=variables) as run:
        try:
            wait_until(lambda: list(tmp_path.glob("*/fmu")))
            children = psutil.Process(run.pid).children()
        finally:
            run.kill()
    wait_until(lambda: not list(tmp_path.iterdir()))
    wait_until(lambda: all(not c.is_running() or c.status() == "zombie" for c in children))


@pytest.mark.parametrize(
    ("parameters", "settings", "message"),
    [
        ({}, {"signals": None}, "Nothing drives the input 'force'"),
        ({"force": 1}, {}, "both a parameter and a signal"),
        ({}, {"signals": {"t": TIMES, "forse": FORCE}}, "Did you mean 'force'"),
        ({}, {"signals": {"t (ms)": TIMES, "force": FORCE}}, "long before the data"),
        ({}, {"outputs": ["z"]}, "Unknown variable 'z'"),
        ({}, {"start": 1}, "must follow its start"),
        ({}, {"step": 1e-9}, "the limit is 10,000,000"),
        ({}, {"axis": None}, "needs the times"),
        ({"stiffness": (0, 20)}, {}, "outside the model's range, 0.5 to 10"),
        ({"trouble": (0, 4)}, {}, "only whole values"),
        ({"a": 1}, {}, "Unknown parameter 'a'"),
    ],
)
def test_mistakes_are_refused_before_any_call(fmus, parameters, settings, message):
    with pytest.raises(InputError, match=message):
        plant(fmus[2], parameters, **settings)


def test_an_fmu_that_cannot_run_here_says_why(library, tmp_path):
    windows = pack(tmp_path / "w.fmu", Path(shutil.copy(library, tmp_path / "plant.dll")), 2)
    with pytest.raises(InputError, match=r"no binary for this platform.*binaries for win64"):
        plant(windows)
    with zipfile.ZipFile(windows, "a") as archive:
        archive.writestr("binaries/linux64/plant.so", "for another processor")
    with pytest.raises(InputError, match=r"w\.fmu cannot be loaded"):
        plant(windows).simulate()
    windows.write_text("half a download")
    with pytest.raises(InputError, match="cannot be read as an FMU"):
        plant(windows)
    with pytest.raises(InputError, match="set compile = true"):
        model_checks("heater", {"model.compile": False})[1]()


def test_the_example_keeps_a_models_promises():
    for check in model_checks("fmu"):
        check()
