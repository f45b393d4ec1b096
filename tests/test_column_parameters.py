"""Fixed parameters that come from a column of the data file."""

import numpy as np
import pytest

from svpen_core import Input, InputError, Inverter, Problem, solve
from svpen_core._components.models.function import FunctionModel

BAR = 760 / 1.01325  # Torr


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sim.py").write_text(
        "def scan(x, gain, pressure):\n    return gain * pressure * x\n"
        "def point(gain, pressure):\n    return {'y': gain * pressure, 'z': gain}\n"
    )
    return tmp_path


def settings(target="scan", pressure=None, **more):
    model = {"use": "function", "target": f"sim.py:{target}"}
    parameters = {"gain": [0, 9], "pressure": pressure or {"column": "P"}}
    return {"model": model, "parameters": parameters, "data": {"noise": 0.01}} | more


def solved(given, *files):
    problems = Problem.each_from_file(None, given, files)
    return [result for problem in problems for result in Inverter(problem).solve_many()]


def scan(folder, name, head, cells, level):
    rows = [f"{x},{2 * level * x},{cell}" for x, cell in zip((1, 2, 3), cells, strict=True)]
    (folder / name).write_text("\n".join([f"x,y,{head}", *rows]))
    return name


def test_each_file_gives_the_mean_of_its_column_in_the_unit_of_the_first(folder):
    a = scan(folder, "a.csv", "P (bar)", (1.49, 1.5, 1.51), 1.5)
    b = scan(folder, "b.csv", "P / Torr", (BAR, "", ""), 1)
    results = solved(settings(), a, b)
    assert [r.state["pressure"] for r in results] == pytest.approx([1.5, 1])
    assert [r.state["gain"] for r in results] == pytest.approx([2, 2], abs=1e-3)
    assert [(r.label, r.units["pressure"]) for r in results] == [(a, "bar"), (b, "bar")]
    with pytest.raises(InputError, match="each_from_file"):
        Problem.from_file(None, settings(), [a, b])


def test_a_model_with_units_needs_that_of_the_column(folder, monkeypatch):
    monkeypatch.setattr(
        FunctionModel, "inputs", lambda _: {"gain": Input(), "pressure": Input("bar")}
    )
    file = scan(folder, "a.csv", "P", [BAR] * 3, 1)
    with pytest.raises(InputError, match="states no unit"):
        Problem.from_file(None, settings(), [file])
    stated = settings(pressure={"column": "P", "unit": "Torr", "sd": BAR / 10})
    space = Problem.from_file(None, stated, [file]).space
    assert (space.fixed["pressure"], space.nuisance["pressure"][1]) == pytest.approx((1, 0.1))
    with pytest.raises(InputError, match="says 'mbar' where the problem says 'Torr'"):
        Problem.from_file(None, stated, [scan(folder, "b.csv", "P (mbar)", [1000] * 3, 1)])


def test_each_row_has_its_own_value_and_one_without_is_rejected(folder):
    (folder / "rows.csv").write_text("run,P,1.5,2,3\na,1,3,4,6\nb,,3,4,6\nc,2,3,4,6\nd,2,6,8,12\n")
    a, b, c, d = solved(settings(), "rows.csv")
    assert [r.state["gain"] for r in (a, c, d)] == pytest.approx([2, 1, 2], abs=1e-3)
    assert (b.label, b.cause, "no value" in b.reason) == ("b", "data", True)
    assert c.problem is d.problem


def test_a_parameter_s_column_is_not_the_label_of_its_row(folder):
    (folder / "bare.csv").write_text("P,1.5,2,3\n1.25,3,4,6\n2.5,3,4,6\n")
    (folder / "named.csv").write_text("P,run,1.5,2,3\n1.25,a,3,4,6\n2.5,b,3,4,6\n")
    assert [r.label for r in solved(settings(), "bare.csv")] == ["line 2", "line 3"]
    headed = settings(data={"noise": 0.01, "header": True})
    assert [r.label for r in solved(headed, "named.csv")] == ["a", "b"]


def test_an_array_gives_a_value_for_each_observation():
    x, pressures = np.arange(1.0, 4), np.array([1.0, 2.0])
    np.savez("runs.npz", x=x, y=2 * np.outer(pressures, x), P=pressures)
    results = solved(settings(), "runs.npz")
    assert [r.state["gain"] for r in results] == pytest.approx([2, 2], abs=1e-3)


def test_rows_of_named_outputs_print_a_line_each(folder, svpen):
    (folder / "log.csv").write_text("P,y,z\n1,2,2\n3,6,2\n")
    (folder / "fit.toml").write_text("""
        model = { use = "function", target = "sim.py:point" }
        parameters = { gain = [0, 9], pressure = { column = "P" } }
        data = { file = "log.csv", outputs = ["y", "z"], noise = 0.01 }
    """)
    lines = svpen("solve", "fit.toml")[1].splitlines()
    assert [line[:36] for line in lines[:2]] == [
        f"log.csv row {row}  accepted  gain = 2.00" for row in (1, 2)
    ]


@pytest.mark.parametrize("tie", ["gain * pressure", "4 * pressure"])
@pytest.mark.parametrize("pressures", [(1, 9, 2), (9, 1, 2), (1, 2, 9), (9, 9, 1, 8)])
def test_a_row_that_leaves_a_tie_no_room_is_rejected_alone(tie, pressures):
    x = np.arange(1.0, 7)
    np.savez("runs.npz", x=x, y=5 * np.outer(pressures, x), P=np.array(pressures, float))
    given = settings()
    given["parameters"] |= {"gain": [4, 9], "load": {"expr": tie, "bounds": [0, 20]}}
    for result, pressure in zip(solved(given, "runs.npz"), pressures, strict=True):
        if pressure > 5:
            assert result.verdict == "rejected" and f"load = {tie}" in result.reason
        else:
            assert result.verdict == "accepted" and result.state["gain"] == pytest.approx(5)
    given["parameters"]["load"]["bounds"] = [0, 1]
    with pytest.raises(InputError, match="load = "):
        solved(given, "runs.npz")


def test_each_data_set_of_a_joint_fit_has_its_own_value(folder):
    sets = {
        name: {"data": {"file": scan(folder, f"{name}.csv", "P", [level] * 3, level)}}
        for name, level in {"a": 1, "b": 3}.items()
    }
    state = solve(Problem.from_file(None, settings(datasets=sets))).state
    assert state == pytest.approx({"gain": 2, "a.pressure": 1, "b.pressure": 3}, abs=1e-3)


@pytest.mark.parametrize(
    ("pressure", "cells", "message"),
    [
        ({"column": "P"}, (1, 2, 3), "runs from 1 to 3"),
        ({"column": "P"}, (1, "1x3", 1), "line 3"),
        ({"column": "Q"}, (1, 1, 1), "Unknown column 'Q'"),
        ({"column": "P", "value": 1}, (1, 1, 1), "leave out value"),
    ],
)
def test_a_column_that_gives_no_value_is_explained(folder, pressure, cells, message):
    with pytest.raises(InputError, match=message):
        solved(settings(pressure=pressure), scan(folder, "a.csv", "P", cells, 1))
