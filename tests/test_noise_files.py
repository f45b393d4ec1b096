"""Gaps, noise columns and complex values on their way from files and into reports."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy.io import savemat

from svpen_core import InputError, Inverter, Problem, solve, train
from svpen_core._io.problem_file.document import ProblemFile
from svpen_core._io.report.plots import fit_figures

TIMES = np.arange(40) / 10
BOX = {"rate": (0.1, 5), "size": (1, 200)}
OPEN, COUNTED = {"start": 0, "step": 0.1}, {"start": 0, "step": 0.1, "count": 5}
GAP = np.nan


def decay(rate, size, t=TIMES):
    return size * np.exp(-rate * t)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models.py").write_text(
        "import numpy as np\n"
        "def decay(t, rate, size): return size * np.exp(-rate * t)\n"
        "def lag(t, rate, size): return size / (1 + 1j * rate * t)\n"
    )
    Path("p.toml").write_text(
        'model = { use = "function", target = "models.py:decay", axis = "t" }\n'
        "parameters = { rate = [0.1, 5], size = [1, 200] }\n"
    )


def problem_of(text, **data):
    Path("a.csv").write_text(text)
    return ProblemFile("p.toml", {"data": {"file": "a.csv", **data}}).problem()


def read(text, **data):
    problem = problem_of(text, **data)
    return problem.source.observations(problem).values[0]


@pytest.mark.parametrize(
    ("text", "data", "expected"),
    [
        ("U\n\n7\n\n5\n9\n", {"axis": COUNTED}, [GAP, 7, GAP, 5, 9]),
        ("U\n\n7\n\n\n\n5\n\n9\n\n8\n", {"axis": COUNTED}, [7, GAP, 5, 9, 8]),
        ("U\n\n7\n3\n\n5\n9\n8\n", {"axis": COUNTED}, [7, 3, 5, 9, 8]),
        ("U,sd\n7,1\n,\n5,1\nn/a,\n8,1\n", {"axis": COUNTED, "noise": "sd"}, [7, GAP, 5, GAP, 8]),
        ("U\n\n7\n\n3\n\n5\n\n", {"axis": OPEN}, [7, 3, 5]),
        ("Run 2\n\nU\n7\n# a remark\n3\n5\n\n\n", {"axis": OPEN}, [7, 3, 5]),
        ('"U\n(V)"\n7\n3\n5\n', {"axis": OPEN}, [7, 3, 5]),
        ("U\n\n7\n3\n5\n", {"axis": OPEN, "skip": 2}, [7, 3, 5]),
        ("t,U\n\n0,7\n1,3\n\n2,5\n", {}, [7, 3, 5]),
        ("t,U\n\n0,7\n1,3\n\n2,5\n", {"axis": OPEN, "value": "U"}, [7, 3, 5]),
    ],
)
def test_an_empty_line_is_a_gap_only_if_the_length_says_so(text, data, expected):
    np.testing.assert_array_equal(read(text, **data), expected)


@pytest.mark.parametrize("data", [{}, {"axis": OPEN}, {"axis": COUNTED | {"count": 6}}])
@pytest.mark.parametrize(("text", "line"), [("U\n\n7\n3\n5\n", 2), ("7\n3\n \n5\n", 3)])
def test_an_empty_line_that_may_shift_the_axis_is_refused(text, line, data):
    with pytest.raises(InputError, match=f"line {line} is empty.*Write NaN.*delete"):
        read(text, **data)


def test_an_empty_row_of_a_workbook_is_settled_alike():
    pd.DataFrame({"U": [7, GAP, 5, 9, 8]}).to_excel("a.xlsx", index=False)
    np.testing.assert_array_equal(read("", file="a.xlsx", axis=COUNTED), [7, GAP, 5, 9, 8])
    with pytest.raises(InputError, match="row 3 is empty"):
        read("", file="a.xlsx", axis=OPEN)


@pytest.mark.parametrize(
    ("model", "setting"),
    [({"use": "student"}, "scale"), ({"use": "gaussian", "relative": "2 %"}, "sd")],
)
def test_a_noise_model_takes_a_column(model, setting):
    sd = np.linspace(0.2, 0.6, 40)
    measured = np.random.default_rng(0).normal(decay(1.3, 50), sd)
    measured[7] = sd[7] = GAP
    text = pd.DataFrame({"t": TIMES, "U (V)": measured, "sd (mV)": 1000 * sd}).to_csv(index=False)
    problem = problem_of(text, noise=model | {setting: {"column": "sd"}}, windows=[0, 2.95])
    given = Problem(lambda rate, size: decay(rate, size)[:30], BOX, model | {setting: sd[:30]})
    found, expected = solve(problem), solve(given, measured[:30])
    assert (found.verdict, found.gaps) == ("accepted", 1)
    assert found.uncertainty == pytest.approx(expected.uncertainty, rel=1e-3)
    assert train(problem, out="e.safetensors", samples=100, epochs=1).noisy


def test_a_share_cannot_be_a_column():
    with pytest.raises(InputError, match=r"relative .* cannot be a column"):
        problem_of("t,U,sd\n0,1,2\n", noise={"use": "gaussian", "relative": {"column": "sd"}})


def test_the_na_of_pandas_is_a_gap():
    frame = pd.DataFrame([decay(1.3, 50), decay(2, 30)], dtype="Float64")
    frame.iloc[0, 3] = pd.NA
    problem = Problem(decay, BOX, 0.5)
    assert [result.gaps for result in Inverter(problem).stream(problem.observe(frame))] == [1, 0]
    assert solve(problem, frame.iloc[0]).gaps == solve(problem, frame.iloc[0].tolist()).gaps == 1


def test_a_noise_that_states_nothing_trains_as_no_noise():
    for name, noise in enumerate([None, "student", "estimate"]):
        trained = train(
            Problem(decay, BOX, noise), out=f"{name}.safetensors", samples=100, epochs=1
        )
        assert not trained.noisy
    np.testing.assert_equal(load_file("1.safetensors"), load_file("0.safetensors"))


def lag(rate, size):
    return size / (1 + 1j * rate * TIMES)


LAG = ["p.toml", "--set", "model.target=models.py:lag", "--set", "data.noise=0.1"]


def rates(run):
    assert run.status == 0, run.err
    return [json.loads(line)["state"]["rate"] for line in run.out.splitlines()]


@pytest.mark.parametrize("count", [1, 2])
def test_simulated_complex_values_are_solved_back(svpen, count):
    state = ["--state", "rate=1.3", "--state", "size=50", "--noise", "--count", str(count)]
    svpen(
        "simulate", *LAG, *state, "--set", "data.axis={start=0,stop=4,count=40}", "--out", "z.csv"
    )
    run = svpen("solve", *LAG, "z.csv", "z.csv", "--set", "data.windows=[0,3]", "--json")
    assert rates(run) == pytest.approx([1.3] * 2 * count, rel=0.01)


def test_complex_arrays_are_read(svpen):
    both = np.array([lag(1.3, 50), lag(2, 30)])
    both[0, 3] = GAP
    np.savez("z.npz", t=TIMES, z=both[0])
    savemat("z.mat", {"t": TIMES, "z": both.T})
    np.save("z.npy", both)
    assert rates(svpen("solve", *LAG, "z.npz", "z.mat", "--json")) == pytest.approx(
        [1.3, 1.3, 2], rel=0.01
    )
    run = svpen("solve", *LAG, "z.npy", "--set", "data.axis={start=0,step=0.1,count=40}", "--json")
    assert rates(run) == pytest.approx([1.3, 2], rel=0.01)


def test_each_complex_observation_keeps_its_noise_and_its_faults():
    text = "t,Re a,Im a,Re b,Im b,sa,sb\n0,1,2,3,4,0.1,0.2\n1,5,6,7,8,0.1,0.2\n2,9,,1,x,0.1,0.2\n"
    observed = problem_of(text, axis="t", noise={"columns": ["sa", "sb"]}).observe()
    assert observed.labels == ["a", "b"] and list(observed.faults) == [1]
    assert observed.noise[0].tolist() == [0.1, 0.1, np.inf] * 2
    assert read("Re(Z),Im(Z)\n1,2\n3,4\n", axis=OPEN).tolist() == [1, 3, 2, 4]


def test_the_standardised_residual_is_drawn_on_the_axis_of_the_fit():
    measured = np.random.default_rng(0).normal(decay(1.3, 50), 0.5)
    result = solve(Problem(decay, BOX, 0.5, axis=9 - TIMES, axis_unit="s"), measured)
    fit, noise = fit_figures(result).values()
    plain, scaled = fit.axes[1].lines[-1].get_xydata(), noise.axes[0].lines[0].get_xydata()
    assert scaled == pytest.approx(plain / [1, 0.5])
    assert noise.axes[0].get_xlabel() == fit.axes[1].get_xlabel() == "axis (s)"


def test_an_image_is_drawn_as_images():
    def field(rate, size):
        return decay(rate, size, np.add.outer(TIMES[:10], TIMES[:12]))

    measured = np.random.default_rng(0).normal(field(1.3, 50), 0.5)
    measured[2, 3] = GAP
    result = solve(Problem(field, BOX, 0.5), measured)
    panels = [panel for figure in fit_figures(result).values() for panel in figure.axes]
    drawn = [image.get_array().filled(GAP) for panel in panels for image in panel.images]
    residual = measured - result.output
    np.testing.assert_allclose(drawn, [measured, measured - residual, residual, residual / 0.5])
