"""Slow calls and time limits, and files and modules that change under a run."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from svpen_core import InputError, Inverter, Problem, solve
from svpen_core._execution import timeouts
from svpen_core._execution.evaluator import Evaluator

SCRIPT = 'if [ "$1" -gt 6 ]; then sleep 600; fi; echo "$1" 2'
PROGRAM = {"use": "command", "arguments": ["sh", "-c", SCRIPT, "sh", "{{x:.0f}}"]}


def failed(evaluator, *points):
    return np.isnan(evaluator.evaluate(np.array(points)[:, None]).outputs[:, 0]).tolist()


def test_a_slow_call_is_reported_and_waited_for(monkeypatch, caplog):
    def slow(x):
        while x > 6 and "model.timeout=SECONDS" not in caplog.text:
            time.sleep(0.01)
        return [x, 2 * x]

    monkeypatch.setattr(timeouts, "FIRST_REMARK_SECONDS", 0.2)
    with caplog.at_level("INFO", "svpen"):
        result = solve(Problem(slow, {"x": (0, 10)}), [8, 16])
    assert result.state["x"] == pytest.approx(8) and not result.failures


@pytest.mark.skipif(os.name != "posix", reason="needs sh")
def test_calls_that_pass_the_users_timeout_show_in_the_result():
    problem = Problem(PROGRAM | {"timeout": 0.2}, {"x": {"bounds": (0, 10), "start": 6}})
    result = solve(problem, [8, 2], budget=5)
    assert 0 < result.timeouts == result.failures == result.to_dict()["timeouts"]
    assert f"({result.timeouts} timed out)" in " ".join(str(result).split())
    assert any("timeout" in note for note in result.notes)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_time_spent_suspended_does_not_count():
    program = (
        "import threading; from svpen_core._execution.timeouts import finishes_within\n"
        "done, ticks = threading.Event(), iter(range(3))\n"
        "def wait(seconds):\n"
        "    if next(ticks, None) is None: return True\n"
        "    print(flush=True); return done.wait(seconds)\n"
        "assert finishes_within(1.5, wait)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as waiting:
        waiting.stdout.readline()
        waiting.send_signal(signal.SIGSTOP)
        time.sleep(2)
        waiting.send_signal(signal.SIGCONT)
        waiting.stdout.read()
    assert waiting.returncode == 0


@pytest.mark.skipif(os.name != "posix", reason="needs sh")
def test_a_new_timeout_keeps_the_good_calls_and_tries_the_failed_again(tmp_path):
    log = tmp_path / "log"
    script = f'echo "$1" >> "{log}"; [ "$1" -lt 6 ] && echo "$1" 2'
    model = {"use": "command", "arguments": ["sh", "-c", script, "sh", "{{x:.0f}}"]}
    for timeout, calls in [(None, "1 2 9"), (100, "9"), (100, "")]:
        log.write_text("")
        with Evaluator(Problem(model | {"timeout": timeout}, {"x": (0, 10)}), tmp_path) as runs:
            failed(runs, 0.1, 0.2, 0.9)
        assert log.read_text().split() == calls.split()


def test_a_file_that_changes_in_mid_run_stops_it_and_spoils_no_journal(tmp_path):
    gain = tmp_path / "gain"
    gain.write_text("1")
    model = {"use": "function", "target": lambda x: [x * float(gain.read_text())], "files": [gain]}
    problem = Problem(model, {"x": (0, 10)}, 0.01)
    inverter = Inverter(problem, out=tmp_path / "out")
    inverter.solve([3.0])
    os.utime(gain, (0, 0))
    assert inverter.solve([4.0]).state["x"] == pytest.approx(4, abs=0.01)
    inverter.progress = lambda _: gain.write_text("2")
    with pytest.raises(InputError, match="changed during the run"):
        inverter.solve([9.0])
    gain.write_text("1")
    assert solve(problem, [9.0], out=tmp_path / "out").state["x"] == pytest.approx(9, abs=0.01)


@pytest.mark.skipif(os.name != "posix", reason="needs sh")
def test_the_parts_of_a_joint_problem_are_watched_too(tmp_path):
    gain = tmp_path / "gain"
    gain.write_text("1")
    parts = {name: Problem(PROGRAM | {"files": [gain]}, {"x": (0, 10)}) for name in "ab"}
    with Evaluator(Problem.joint(parts, ["x"])) as evaluator:
        assert failed(evaluator, 0.2) == [False]
        gain.write_text("20")
        with pytest.raises(InputError, match="changed during the run"):
            failed(evaluator, 0.3)


TABLE_READER = """
import json, os, pathlib

here = pathlib.Path(__file__).parent
early = json.loads((here / "early.json").read_text())

def simulate(x):
    with open(here / "calls.log", "a") as log:
        print(x, file=log)
    os.system(f"echo {x} > '{here}/scratch'")
    late = json.loads((here / "late.json").read_text())
    return [float((here / "scratch").read_text()) * (early * late if x > 5 else 1)]
"""


@pytest.mark.skipif(os.name != "posix", reason="needs sh")
@pytest.mark.parametrize(("table", "workers"), [("early", None), ("late", None), ("late", 1)])
def test_undeclared_files_that_a_function_reads_count_but_not_its_scratch(tmp_path, table, workers):
    def write(name, text):
        (folder / name).write_text(text)
        os.utime(folder / name, (0, 0))

    def run():
        write("calls.log", "")
        problem = Problem({"use": "function", "target": f"{folder}/sim.py:simulate"}, {"x": (0, 8)})
        with Evaluator(problem, folder / "out", workers) as evaluator:
            outputs = evaluator.evaluate(np.array([[0.75], [0.25]])).outputs
        return outputs[0, 0], len((folder / "calls.log").read_text().split())

    (folder := tmp_path / "first").mkdir()
    for name, text in [("sim.py", TABLE_READER), ("early.json", "1"), ("late.json", "1")]:
        write(name, text)
    assert run() == (6, 2)
    folder = folder.rename(tmp_path / "moved")
    assert run() == (6, 0)
    write(f"{table}.json", "2")
    assert run() == (12, 2)


def test_each_script_gets_its_own_neighbours_as_they_are_now(tmp_path):
    def gain(name, value):
        folder = Path(tmp_path, name)
        folder.mkdir(exist_ok=True)
        (folder / "plant_constants.py").write_text(f"GAIN = {value}")
        (folder / "sim.py").write_text("from plant_constants import GAIN\nf = lambda x: [GAIN * x]")
        model = {"use": "function", "target": f"{folder}/sim.py:f"}
        return Problem(model, {"x": 1}).simulate()[0]

    assert [gain("a", 1), gain("b", 2), gain("a", 30)] == [1, 2, 30]
