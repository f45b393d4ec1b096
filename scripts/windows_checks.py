"""Tests that need Windows. `check_windows.py` builds their programs, and runs them under Wine."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.connection import PipeConnection
from pathlib import Path

import numpy as np
import psutil
import pytest
from fmu_plant import pack, response

from svpen_core import InputError, Problem, command_line, read_results, solve

BUILT = Path(os.environ["SVPEN_BUILT"])
SVPEN = Path(sys.executable).with_name("svpen.exe")
LEVELS = np.exp(-1.3 * 0.2 * np.arange(10))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (place := tmp_path / "mesure d'été & co" / "bin").mkdir(parents=True)
    shutil.copy(BUILT / "sim.exe", place)
    monkeypatch.chdir(place.parent)


@pytest.fixture(autouse=True)
def no_empty_messages(monkeypatch):
    """Wine 8 loses an empty message in a pipe, with which executors wake their own thread."""
    send = PipeConnection.send_bytes
    monkeypatch.setattr(PipeConnection, "send_bytes", lambda pipe, data: send(pipe, data or b"."))


def program(trouble="", arguments=r"bin\sim.exe data\input.txt", **settings):
    Path("in.tpl").write_text("{{rate}} " + trouble)
    files = {"template": "in.tpl", "input": r"data\input.txt"}
    return {"use": "command", "arguments": arguments, "column": "level", **files, **settings}


def run(*arguments):
    return subprocess.run([SVPEN, *arguments], capture_output=True, text=True, errors="replace")


def running():
    """The processes of sim.exe. Wine does not tell psutil their names."""
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError, IndexError):
            if psutil.Process(pid).cmdline()[0].endswith("sim.exe"):
                found.append(pid)
    return found


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_a_suggested_command_can_be_typed():
    suggested = run("init", "decay", "l'essai (1) & 2").stdout.partition("Next: ")[2].strip()
    variables = os.environ | {"PATH": f"{SVPEN.parent};{os.environ['PATH']}"}
    done = subprocess.run(suggested, shell=True, env=variables, capture_output=True, text=True)
    assert done.stdout.startswith("ACCEPTED"), done.stderr


def test_quoted_words_arrive_as_they_were():
    words = ['a={use="x y", b=1}', "C:\\a b\\", "p.k=[0,1]", "it's", "", "x|y>z"]
    echo = [sys.executable, "-c", "import sys, json; print(json.dumps(sys.argv[1:]))"]
    done = subprocess.run(command_line([*echo, *words]), shell=True, capture_output=True)
    assert json.loads(done.stdout) == words


def test_a_rerun_while_the_table_is_open_in_a_spreadsheet(svpen):
    command = ["solve", "--example", "decay", "--out", Path("run").absolute()]
    assert svpen(*command).status == 0
    with Path("run/results.csv").open("a"):
        again = svpen(*command, "--set", "data.simulate.state.rate=2")
    assert again.status == 0 and "ACCEPTED" in again.out
    assert "results.csv is open in another program" in again.err
    assert next(read_results("run"))["state"]["rate"] == pytest.approx(2, abs=0.1)
    assert len(list(Path("run/earlier/1").iterdir())) == 3
    assert Path("run/results.new.csv").is_file() and Path("run/report.html").is_file()
    assert svpen(*command).status == 0
    assert not Path("run/results.new.csv").exists()


def test_two_runs_at_once_keep_their_results_apart():
    from svpen_core._io.report.folder import OutputFolder

    result = solve(problem := Problem(lambda a: [a, 2 * a], {"a": (0, 2)}, 0.1), [1, 2])
    with OutputFolder("run", problem) as first, OutputFolder("run", problem) as second:
        first.add(result)
        second.add(result)
    assert (first.paths[1].name, second.paths[1].name) == ("results.csv", "results-2.csv")


@pytest.mark.parametrize("name", [r"bin\sim.exe", "./bin/sim", r'".\bin\sim"'])
def test_a_program_is_found_as_windows_names_it(name):
    Path("bin/sim").write_text("the build for Linux")
    model = program(arguments=name + r" data\input.txt")
    assert Problem(model, {"rate": 1.3}).simulate() == pytest.approx(LEVELS)


@pytest.mark.parametrize(("trouble", "message"), [("crash", "violation"), ("hang", "time limit")])
def test_a_program_that_crashes_or_hangs_fails_its_call(trouble, message):
    with pytest.raises(InputError, match=f"{message}.*Its files are in"):
        Problem(program(trouble, timeout=10), {"rate": 3}).simulate()
    assert not running()


def test_workers_and_the_journal():
    problem = Problem(program("crash"), {"rate": {"bounds": (0.1, 3), "start": 2.5}}, 0.01)
    first = solve(problem, LEVELS, workers=2, out="run")
    assert first.state["rate"] == pytest.approx(1.3, abs=0.01) and first.failures
    failed = sorted(Path("run/failed").iterdir())
    assert solve(problem, LEVELS, workers=2, out="run").state == first.state
    assert sorted(Path("run/failed").iterdir()) == failed


def test_a_function_that_hangs_or_ends_its_worker():
    def simulator(rate):
        if rate > 2:
            time.sleep(600) if rate > 3 else os._exit(3)
        return rate

    problem = Problem({"use": "function", "target": simulator, "timeout": 5}, {"rate": (0, 4)})
    for rate, message in ((2.5, "ended its process"), (3.5, "time limit")):
        with pytest.raises(InputError, match=message):
            problem.simulate(rate=rate)


def test_a_program_ends_with_a_killed_run():
    script = (
        "import os; from svpen_core import Problem; print(os.getpid(), flush=True); "
        f"Problem({program('hang')}, dict(rate=3)).simulate()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as launcher:
        python = psutil.Process(int(launcher.stdout.readline()))
        try:
            wait_until(running)
        finally:
            python.kill()
    wait_until(lambda: not running())


def test_any_name_can_be_printed_to_a_pipe():
    Path("sim.py").write_text("def f(λ): return λ", "utf-8")
    Path("p.toml").write_text(
        'model = {use="function", target="sim.py:f"}\nparameters."λ"=[0,2]', "utf-8"
    )
    for command in (["solve", "p.toml", "--set", "data.values=[1]"], ["init", "decay", "λ"]):
        done = run(*command)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("version", "interface"), [(2, "co-simulation"), (3, "model-exchange")])
def test_an_fmu_runs_on_after_a_crash_and_a_hang(version, interface):
    times = np.linspace(0, 4, 21)
    fmu = pack(Path("plant.fmu"), BUILT / "plant.dll", version)
    model = {"use": "fmu", "file": fmu, "interface": interface, "timeout": 10}
    problem = Problem(model, {"force": 1, "brake": 0}, axis=times)
    for trouble, message in ((1, "access violation"), (2, "time limit")):
        with pytest.raises(InputError, match=message):
            problem.simulate(stiffness=9, trouble=trouble)
    exact = response(times, np.ones(21), 1, 3, 0.3)
    assert problem.simulate()["x"] == pytest.approx(exact["x"], abs=1e-4)
