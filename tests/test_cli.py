"""The command line and problem files, as a user meets them."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from svpen_core._base.registry import KINDS, registry

SOLVE = ["solve", "decay/problem.toml", "--solver", "gauss-newton"]


@pytest.fixture(autouse=True)
def example(svpen):
    svpen("init", "decay")
    return Path("decay/problem.toml")


def answers(run):
    return [json.loads(line) for line in run.out.splitlines()]


def test_the_example_is_solved_by_the_default_solver(svpen):
    run = svpen("solve", "--example", "decay", "--json")
    (answer,) = answers(run)
    assert (run.status, answer["verdict"], answer["mode"]) == (0, "accepted", "optimization")
    assert abs(answer["state"]["rate"] - 1.3) < 3 * answer["uncertainty"]["rate"]
    assert answer["error"] < answer["threshold"]


def test_simulated_files_are_solved_back(svpen):
    simulate = ["simulate", "decay/problem.toml", "--noise", "--state"]
    svpen(*simulate, "rate=0.7", "--count", "2", "--out", "a.csv")
    svpen(*simulate, "rate=2", "--set", "data.axis.step=0.05", "--out", "b.csv")
    run = svpen(*SOLVE, "a.csv", "b.csv", "--set", "data.axis=none", "--json")
    assert [a["state"]["rate"] for a in answers(run)] == pytest.approx([0.7, 0.7, 2], rel=0.02)
    assert "3 accepted" in svpen(*SOLVE, "a.csv", "b.csv", "--set", "data.axis=none").out


def test_a_rejection_exits_1(svpen):
    run = svpen(*SOLVE, "--set", "data.simulate.state.offset=0.5")
    assert run.status == 1
    assert run.out.startswith("REJECTED  The model cannot explain the data")


def test_a_problem_can_be_composed_without_a_file(svpen):
    Path("sim.py").write_text("def f(a):\n    print('noisy simulator')\n    return [a, 2 * a]\n")
    settings = ["model.use=function", "model.target=sim.py:f", "parameters.a=[0, 5]"]
    run = svpen("solve", *(f"--set={s}" for s in [*settings, "data.values=[1.5, 3]"]), "--json")
    assert answers(run)[0]["state"]["a"] == pytest.approx(1.5)


def test_windows_leave_out_spoilt_points(svpen):
    t = np.linspace(4, 0, 41)
    np.savetxt("d.txt", np.c_[t, 2 * np.exp(-t) + 0.1 + 9 * ((t > 3.05) | np.isclose(t, 1))])
    settings = ["data.axis=0", "data.windows=[0, 3]", "data.exclude=[[0.95, 1.05]]"]
    run = svpen(*SOLVE, "d.txt", *(f"--set={s}" for s in settings), "--json")
    assert answers(run)[0]["state"]["rate"] == pytest.approx(1, rel=1e-4)


def test_data_sets_share_parameters(svpen, example):
    example.write_text(
        example.read_text().replace("amplitude = { start = 2.0 }", "")
        + "".join(
            f"[datasets.{name}]\nparameters.amplitude = [0, 9]\n"
            f"data.simulate.state = {{ rate = 2, amplitude = {amplitude} }}\n"
            for name, amplitude in [("low", 1), ("high", 5)]
        )
    )
    expected = {"rate": 2, "low.amplitude": 1, "high.amplitude": 5, "offset": 0.1}
    assert answers(svpen(*SOLVE, "--json"))[0]["state"] == pytest.approx(expected, rel=0.02)


def test_units_are_converted_on_input(svpen):
    table = 'parameters.rate={bounds = ["6 1/min", "0,005 kHz"], unit = "1/s"}'
    (answer,) = answers(svpen(*SOLVE, "--set", table, "--json"))
    assert (answer["units"]["rate"], answer["verdict"]) == ("1/s", "accepted")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_problem_file_as_people_save_it(svpen, example, encoding, newline):
    clean = svpen(*SOLVE).out
    text = "# At 25 °C\n" + example.read_text()
    for word in ["[model]", "use", '"function"', "noise", "offset ="]:
        text = text.replace(word, word.upper())
    example.write_text(text, encoding, newline=newline)
    assert svpen(*SOLVE).out == clean


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*SOLVE, "--set", "model.targt=x"], "Did you mean 'target'"),
        ([*SOLVE, "--set", "model.use=functoin"], "Did you mean 'function'"),
        ([*SOLVE, "--set", "model.target=sim.py:simulat"], "Did you mean 'simulate'"),
        ([*SOLVE, "--set", "model.target=gone.py:f"], "no file"),
        ([*SOLVE, "--set", "data.simulate.stat=1"], "Did you mean 'state'"),
        ([*SOLVE, "--set", "data.budget=5"], "top of the file"),
        ([*SOLVE, "--set", "solver.restarts=-1"], "restarts"),
        ([*SOLVE, "--set", "parameters.rate=[5, 1]"], "reversed"),
        ([*SOLVE, "--set", "parameters.offset=3 kg"], "offset"),
        ([*SOLVE, "--set", "data.windows=[[0, 1], [7, 9]]"], "no point"),
        ([*SOLVE, "--set", "nonsense"], "KEY=VALUE"),
        ([*SOLVE, "--threshold", "low"], "threshold"),
        ([*SOLVE, "--budget", "0"], "budget"),
        ([*SOLVE, "missing.csv"], "missing.csv"),
        (["solve", "missing.toml"], "no problem file"),
        (["solve", "decay/sim.py"], "line 1"),
        (["solve"], "--example"),
        (["solve", "--example", "decai"], "Did you mean 'decay'"),
        (["simulate", "--example", "decay", "--out", "decay/sim.py"], "exists already"),
        (["init", "decay"], "exists already"),
        (["list", "modles"], "Did you mean 'models'"),
        (["describe", "bnad"], "Did you mean 'band'"),
    ],
)
def test_bad_input_exits_2_with_one_message(svpen, arguments, message):
    run = svpen(*arguments)
    assert (run.status, run.out, run.err.count("Error:")) == (2, "", 1)
    assert message in run.err


@pytest.mark.parametrize(
    "line",
    [
        "environment = { KEY = hunter2 }",
        'environment = "KEY=hunter2"',
        "environment.KEY = ['hunter2']",
    ],
)
def test_a_faulty_line_is_placed_but_its_secret_is_not_shown(svpen, tmp_path, line):
    (path := tmp_path / "p.toml").write_text(
        f'[model]\nuse = "command"\narguments = "ls"\n{line}\n'
    )
    run = svpen("simulate", str(path))
    assert run.status == 2
    assert "line 4" in run.err or "environment" in run.err
    assert "hunter2" not in run.err


@pytest.mark.parametrize("command", ["--help", "list"])
def test_looking_around_imports_nothing_heavy(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "svpen_core", command]
    run = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "radis", "numpy"}


@pytest.mark.parametrize("command", [["init", "program"], ["new-plugin", "mine"]])
def test_what_is_written_for_the_user_is_as_private_as_the_user_wants(svpen, command):
    Path("private").mkdir(mode=0o700)
    earlier = os.umask(0o077)
    try:
        assert svpen(*command, "private").status == svpen(*command, "new").status == 0
    finally:
        os.umask(earlier)
    written = [path for name in ("private", "new") for path in (Path(name), *Path(name).rglob("*"))]
    assert {stat.S_IMODE(path.stat().st_mode) for path in written} == {0o700, 0o600}


def test_init_does_not_write_through_a_link(svpen):
    Path("case").mkdir()
    Path("case/sim.py").symlink_to("../elsewhere.py")
    assert "exists already" in svpen("init", "decay", "case").err
    assert not Path("elsewhere.py").exists()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_listed_and_described(svpen, kind):
    name = next(iter(registry().claims[kind]))
    assert f"  {name} " in svpen("list", kind).out
    heading, summary, *details = svpen("describe", name).out.strip().split("\n\n")
    assert heading == f"## {name}" and f"Among the {kind} of" in summary and details
