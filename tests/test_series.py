"""Data files that hold several named series over one axis."""

from pathlib import Path

import numpy as np
import pytest

from svpen_core import InputError, Problem, solve


def two_series(t, rate):
    return {"T": 300 + 50 * np.exp(-rate * t), "y[1]": rate * t}


def problem(text, **data):
    Path("run.csv").write_text(text)
    data = {"file": "run.csv", "axis": "t", "outputs": ["T", "y[1]"], "noise": 0.1} | data
    model = {"use": "function", "target": two_series, "axis": "t"}
    return Problem.from_file(None, {"model": model, "parameters.rate": [0, 2], "data": data})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_column_is_a_series_with_its_own_gaps():
    text = "t,y[1],T (K)\n0,0,350\n1,,330.33\n2,1,318.39\n3,1.5,999\n"
    result = solve(problem(text, windows=[0, 2]))
    assert result.verdict == "accepted"
    assert result.state["rate"] == pytest.approx(0.5, abs=1e-3)


def test_a_word_in_any_of_them_is_refused_with_its_line():
    with pytest.raises(InputError, match=r"line 3: column 'y\[1\]' holds 'open'"):
        problem("t,T,y[1]\n0,350,0\n1,330,open\n2,318,1\n").observe()


def test_simulated_series_can_be_read_again(svpen):
    Path("sim.py").write_text("def f(t, a): return {'up': a * t, 'down': -a * t}")
    Path("p.toml").write_text(
        'model = {use = "function", target = "sim.py:f", axis = "t"}\nparameters.a = [0, 5]\n'
        'data = {axis = [1, 2, 3], outputs = ["up", "down"], noise = 0.1}'
    )
    assert svpen("simulate", "p.toml", "--state", "a=2", "--out", "made.csv").status == 0
    made = Problem.from_file("p.toml", {"data.axis": 0}, ["made.csv"])
    assert made.observe().values.tolist() == [[2, 4, 6, -2, -4, -6]]
