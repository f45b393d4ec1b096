"""Nothing is paid for twice, and nothing stale is used."""

import errno
import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from svpen_core import ForwardModel, InputError, InputFile, Inverter, Problem, solve
from svpen_core._execution import journal
from svpen_core._execution.identity import model_identity

TIMES = np.linspace(0, 4, 30)
BOX = {"rate": (0.1, 3.1), "amplitude": (1, 5)}
SOLVERS = ["surrogate", "gauss-newton"]

SIMULATOR = """
import os, numpy as np

def simulate(t, rate, amplitude):
    with open("calls.log", "a") as log:
        print(rate, amplitude, file=log)
    if len(open("calls.log").readlines()) == int(os.environ.get("STOP_AT", 0)):
        os.kill(os.getpid(), int(os.environ["SIGNAL"]))
    if rate > 2.2:
        raise RuntimeError("diverged")
    return amplitude * np.exp(-rate * t)
"""


def measure(rate=1.3, seed=0):
    return 2.5 * np.exp(-rate * TIMES) + np.random.default_rng(seed).normal(0, 0.01, len(TIMES))


class World:
    """What the simulator depends on, out of the journal's sight."""

    __module__ = "builtins"

    def __init__(self):
        self.calls, self.stop_at, self.gain, self.licensed, self.wall = [], None, 1.0, True, 9.0

    def __reduce_ex__(self, protocol):
        return "world"

    def __call__(self, rate, amplitude):
        if len(self.calls) == self.stop_at:
            self.stop_at = None
            raise KeyboardInterrupt
        self.calls.append((rate, amplitude))
        if not self.licensed or rate > self.wall:
            raise RuntimeError("no licence" if not self.licensed else "diverged")
        return self.gain * amplitude * np.exp(-rate * TIMES)


@pytest.fixture
def world():
    return World()


@pytest.fixture
def run(world, tmp_path):
    def run(measured=None, box=BOX, errors=None, out=tmp_path / "out", **options):
        measured = measure() if measured is None else measured
        return solve(Problem(world, box, 0.01, errors), measured, out=out, **options).to_dict()

    return run


@pytest.fixture
def command(tmp_path):
    """Runs `svpen solve` in a process of its own."""
    (tmp_path / "sim.py").write_text(SIMULATOR)
    np.savetxt(tmp_path / "data.csv", np.c_[TIMES, measure()], delimiter=",")
    (tmp_path / "problem.toml").write_text(
        'model = {use = "function", target = "sim.py:simulate", axis = "t"}\n'
        "parameters = {rate = {bounds = [0.1, 3.1], start = 2.5}, amplitude = [1, 5]}\n"
        'data = {file = "data.csv", noise = 0.01}'
    )

    def start(*options, **variables):
        return subprocess.Popen(
            [sys.executable, "-m", "svpen_core", "solve", "problem.toml", "--json", *options],
            cwd=tmp_path, env=os.environ | {name: str(value) for name, value in variables.items()},
            stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
        )  # fmt: skip

    return start


def interrupt(run, world, after, **options):
    world.stop_at = len(world.calls) + after
    with pytest.raises(KeyboardInterrupt):
        run(**options)


def test_a_killed_command_resumes_to_the_unbroken_result(command, tmp_path):
    log = tmp_path / "calls.log"
    unbroken = json.loads(command().communicate()[0])
    log.unlink()
    for call in (4, 8):
        killed = command("--out", "out", STOP_AT=call, SIGNAL=int(signal.SIGKILL))
        assert killed.communicate()[0] == ""
    out, err = command("--out", "out", STOP_AT=10, SIGNAL=int(signal.SIGINT)).communicate()
    assert json.loads(out)["cause"] == "interrupted" and "resume" in err
    assert json.loads(out)["state"]["rate"] is not None
    assert json.loads(command("--out", "out").communicate()[0]) == unbroken
    # Three calls were broken off, and the last run may check the journal with one more.
    assert len(log.read_text().splitlines()) - unbroken["calls"] in (3, 4)


def test_two_runs_at_once_share_a_folder(command):
    both = [command("--out", "out"), command("--out", "out", "--seed", "1")]
    first = [json.loads(run.communicate()[0]) for run in both]
    assert [result["verdict"] for result in first] == ["accepted"] * 2
    assert json.loads(command("--out", "out").communicate()[0]) == first[0]


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_run_resumes_alike_after_every_call(run, world, solver):
    world.wall = 1.5
    unbroken = run(out=None, solver=solver)
    assert unbroken["failures"] and unbroken["verdict"] == "accepted"
    world.calls.clear()
    interrupt(run, world, 1, solver=solver)
    for _ in range(unbroken["calls"] - 2):
        interrupt(run, world, 1, solver=solver)
    assert run(solver=solver) == unbroken
    # The answer is run once more, unless it was the last call.
    assert len(world.calls) - unbroken["calls"] in (0, 1)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "change",
    [
        {"measured": measure(1.35, 1)},
        {"errors": [{"use": "norm"}]},
        {"box": {"amplitude": (0.7, 6.1), "rate": {"bounds": (0.3, 2.9), "log": True}}},
    ],
    ids=["observation", "error", "bounds"],
)
def test_earlier_calls_serve_a_new_run_which_resumes_alike(run, world, tmp_path, solver, change):
    alone = run(out=None, solver=solver, **change)
    for folder in ("whole", "out"):
        run(out=tmp_path / folder, solver=solver)
    before = len(world.calls)
    unbroken = run(out=tmp_path / "whole", solver=solver, **change)
    assert len(world.calls) - before == unbroken["calls"]
    assert unbroken["calls"] < alone["calls"]
    assert unbroken["state"] == pytest.approx(alone["state"], abs=2e-3)
    if unbroken["calls"] > 1:
        interrupt(run, world, 1, solver=solver, **change)
    assert run(solver=solver, **change) == unbroken


def test_derivative_calls_of_a_batched_model_are_journalled(tmp_path):
    calls = []

    class Decay(ForwardModel):
        batched = differentiable = True

        def simulate(self, rate, amplitude):
            calls.extend(rate)
            return amplitude[:, None] * np.exp(-rate[:, None] * TIMES)

        def derivatives(self, names, rate, amplitude):
            output = self.simulate(rate, amplitude)
            slopes = {"rate": -TIMES * output, "amplitude": output / amplitude[:, None]}
            return output, np.stack([slopes[name] for name in names], axis=1)

    def results(box, **options):
        inverter = Inverter(Problem(Decay(), box, 0.01), out=tmp_path, **options)
        return inverter.solve_many([measure(0.5 + 0.3 * seed, seed) for seed in range(5)])

    first, paid = results(BOX), len(calls)
    assert [r.to_dict() for r in results(BOX)] == [r.to_dict() for r in first]
    assert len(calls) == paid + len(first)
    for old, new in zip(first, results(dict(reversed(BOX.items()))), strict=True):
        assert new.uncertainty == pytest.approx(old.uncertainty, rel=1e-2)


@pytest.mark.parametrize("damage", [lambda b: b[:-80], lambda b: b[:-300] + b"A" + b[-299:]])
def test_a_torn_or_damaged_line_costs_only_its_own_call(run, world, tmp_path, damage):
    unbroken = run()
    (file,) = tmp_path.glob("out/journal/*/*")
    file.write_bytes(damage(file.read_bytes()))
    assert run() == run() == unbroken
    assert len(set(world.calls)) == unbroken["calls"] and len(world.calls) <= unbroken["calls"] + 3


@pytest.mark.parametrize("free", [0, 3000, 5500, 6500])
def test_a_full_disk_loses_no_finished_call(run, world, monkeypatch, free):
    unbroken, files = run(out=None), {}
    world.calls.clear()

    def write(file, content):
        used = sum(size for f, size in files.items() if not (f.closed and isinstance(f.name, int)))
        files[file] = files.get(file, 0) + file.write(content[: free - used])
        if used + len(content) > free:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(journal, "_write_all", write)
        with pytest.raises(InputError, match=r"No space left on device. Make room"):
            run()
    assert bool(world.calls) == (free > 5000)
    assert run() == unbroken
    assert len(set(world.calls)) == unbroken["calls"] >= len(world.calls) - 1


def test_a_simulator_that_changed_out_of_sight_sets_the_journal_aside(run, world, tmp_path):
    run()
    (file,) = tmp_path.glob("out/journal/*/*")
    kept = file.read_bytes()
    world.gain = 1.001
    assert run()["state"] == run(out=None)["state"]
    assert [f.read_bytes() for f in tmp_path.glob("out/journal/*-stale-1/*")] == [kept]


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_missing_licence_poisons_no_later_run(run, world, solver):
    unbroken = run(out=None, solver=solver)
    world.licensed = False
    assert "no licence" in run(solver=solver)["reason"]
    interrupt(run, world, 3, solver=solver)
    world.licensed = True
    interrupt(run, world, 6, solver=solver)
    world.licensed = False
    assert "no licence" in run(solver=solver)["reason"]
    world.licensed = True
    assert run(solver=solver) == unbroken


def test_a_licence_that_ran_out_in_mid_run_poisons_no_later_run(world, tmp_path):
    def run(expiry, out=tmp_path):
        inverter = Inverter(Problem(world, BOX, 0.01), out=out)
        inverter.progress = lambda _: setattr(world, "licensed", inverter.calls < expiry)
        world.licensed = True
        return inverter.solve(measure()).to_dict()

    assert run(3)["verdict"] == "rejected"
    assert run(1000) == run(1000, out=None)


def test_quick_calls_stop_being_kept_once_the_journal_is_large(run, tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "ALLOWANCE", 2000)
    monkeypatch.setattr(journal, "QUICK_BYTES_A_SECOND", 1)
    monkeypatch.setattr(journal, "QUICK_SECONDS", 10)
    assert run() == run() == run(out=None)
    assert sum(file.stat().st_size for file in tmp_path.glob("out/journal/*/*")) < 3000


def test_a_journal_of_a_later_version_is_refused(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(journal, "VERSION", journal.VERSION + 1)
        run()
    with pytest.raises(InputError, match="later version"):
        run()


def test_many_solves_of_one_inverter_share_a_file(world, tmp_path):
    inverter = Inverter(Problem(world, BOX, 0.01), out=tmp_path)
    for seed in range(3):
        inverter.solve(measure(1 + seed / 3, seed))
    (file,) = tmp_path.glob("journal/*/*")
    lines = [json.loads(line) for line in file.read_text().splitlines()]
    assert sum("states" in line for line in lines) == len(world.calls)


def identity(model, parameters=BOX, **options):
    return model_identity(Problem(model, parameters, **options))


def from_text(text):
    exec(text, namespace := {"__name__": "notebook"})
    return namespace["model"]


@pytest.mark.parametrize(
    "text",
    [
        "model = lambda rate, amplitude: rate * @",
        "GAIN = @\ndef model(rate, amplitude): return [GAIN * rate for _ in range(3)]",
        "def helper(x): return x * @\ndef model(rate, amplitude): return helper(rate)",
        "def make(k):\n return lambda rate, amplitude: k * rate\nmodel = make(@)",
        "import numpy as np\nT = np.arange(5000.); T[2500] = @\nmodel = lambda rate, amplitude: T",
        "def model(rate, amplitude, table=(@,)): return table",
        "class M:\n def __init__(self): self.k = @\n def __call__(self, rate, amplitude): "
        "return self.k\nmodel = M()",
        "from functools import partial\nmodel = partial(lambda k, rate, amplitude: k, @)",
        "from functools import cache\ng = cache(lambda: @)\nmodel = lambda rate, amplitude: g()",
    ],
)
def test_identity_follows_what_a_function_reads(text):
    first, again, changed = (identity(from_text(text.replace("@", n))) for n in "223")
    assert first == again != changed


@pytest.mark.parametrize(
    ("start", "count"),
    [
        ("n = 0", "global n; n += 1"),
        ("n = []", "n.append(rate)"),
        ("n = [0]", "n[0] += 1"),
        ("n = {}", "n[rate] = 1"),
        ("import types; n = types.SimpleNamespace(calls=0)", "n.calls += 1"),
    ],
)
def test_counters_and_caches_are_no_part_of_identity(start, count):
    model = from_text(f"{start}\ndef model(rate, amplitude): {count}; return rate")
    before = identity(model)
    model(1, 2)
    assert identity(model) == before


def test_identity_covers_fixed_values_and_the_axis_but_not_bounds():
    model = lambda rate, amplitude: rate  # noqa: E731
    base = partial(identity, model)
    assert base() == base({"amplitude": (0, 9), "rate": {"start": 1}})
    assert base(BOX | {"rate": 1}) == base(BOX | {"rate": 1.0}) != base(BOX | {"rate": 2})
    assert base(axis=[1, 2]) != base(axis=[1, 3])


@pytest.mark.parametrize("changed", ["sim.py", "table.txt"])
def test_identity_covers_a_script_and_its_files(tmp_path, monkeypatch, changed):
    monkeypatch.chdir(tmp_path)
    Path("sim.py").write_text("def f(rate, amplitude):\n return 1\n")
    for name in ("table.txt", "unrelated.py"):
        Path(name).write_text("k = 1\n")
    model = {"use": "function", "target": "sim.py:f", "files": ["table.txt"]}
    before = identity(model)
    Path("unrelated.py").write_text("")
    assert identity(model) == before
    Path(changed).write_text(Path(changed).read_text() + "k = 2\n")
    assert identity(model) != before


def test_identity_covers_a_models_settings_and_input_files(tmp_path):
    class Tabulated(ForwardModel):
        table: InputFile
        gain: float = 1.0

        def simulate(self, rate, amplitude):
            return rate

    file = tmp_path / "table"
    file.write_text("1")
    before = identity(Tabulated(table=file))
    assert identity(Tabulated(table=file, gain=1.0)) == before
    assert identity(Tabulated(table=file, gain=2)) != before
    file.write_text("2")
    assert identity(Tabulated(table=file)) != before
