import numpy as np
import pytest
from pde_cases import CASES, measure, real_log, solution
from svpen_pde import Cpinn, Equation, Samples, predict

from svpen_core import InputError


def true_equation(name):
    case = CASES[name]
    ends = {"left": case.left, "right": case.right, "domain": (0, case.length)}
    return Equation(lhs=case.lhs, terms=case.terms, source=case.source, **ends)


@pytest.mark.parametrize("name", ["wave", "burgers"])
def test_predicts_a_held_out_sensor(name):
    samples = Samples.of(*measure(name, (8, 101), 0.02))
    at = np.unique(samples.x)[5]
    found = predict(true_equation(name), samples, [at, 1.0])
    noise = 0.02 * samples.u.std()
    assert found.predictor.startswith("pde") and found.checks[0]["rmse"] < 1.4 * noise
    assert found.checks[0]["correlation"] > 0.99
    assert (abs(found.u[:, 1] - solution(name)(1.0, found.t)) < found.margin[1]).mean() > 0.95
    assert found.margin.max() < 6 * noise


def test_a_long_log_with_gaps():
    random = np.random.default_rng(0)
    x, t = np.meshgrid([0, 0.2, 0.35, 0.6, 1.0], np.cumsum(random.uniform(0.04, 0.06, 8000)))
    u = 0 * x
    for omega in random.uniform(0.3, 4, 12):
        k = np.sqrt(omega / 0.2)
        u += np.exp(-k * x) * np.sin(omega * t - k * x + omega)
    u[1000:1100, 3] = np.nan
    found = predict(Equation(terms={"u_xx": 0.1}), Samples.of(x, t, u), 0.2)
    # The state before the log began is unknown, and takes a diffusion time to fade.
    assert abs(found.u - found.measured)[200:].max() < 0.03 * np.nanstd(u)


def test_a_wrong_equation_falls_back_to_interpolation():
    samples = Samples.of(*measure("static", (9, 41), 0))
    found = predict(Equation(lhs="u_tt", terms={"u_xx": 1e-2}), samples, [1.0])
    assert found.rmse <= 1.1 * found.scores["cubic"]["rmse"]


def test_netu_rp_beats_linear_interpolation():
    samples = Samples.of(*measure("paper", (4, 41), 0.002))
    quick = Cpinn(iterations=15, rounds=2, points=100)
    at = [np.pi / 3]
    found = predict(true_equation("paper"), samples, at, predictor="netu-rp", networks=quick)
    linear = predict(true_equation("paper"), samples, at, predictor="linear")
    assert found.predictor == "netu-rp" and found.checks[0]["rmse"] < 0.5 * linear.checks[0]["rmse"]


@pytest.mark.parametrize(
    ("name", "equation", "gain"),
    [
        ("rod 10 s", {"terms": {"u_xx": 6.2e-5}}, 1.0),
        ("soil, 6 depths", {"terms": {"u_xx": 2.3e-3}}, 1.8),
        ("beam", {"lhs": "u_tt", "terms": {"u_xxxx": -4.0}}, 2.0),
    ],
)
def test_real_logs(data_dir, name, equation, gain):
    samples = real_log(data_dir, name)
    found = predict(Equation(**equation), samples, [samples.x.mean()])
    assert gain * found.rmse < min(found.scores[kind]["rmse"] for kind in ("linear", "cubic"))


def test_refusals():
    heat = Equation(terms={"u_xx": 1})
    for layout, at, message in [
        (100, 1.0, "fixed positions"),
        ((5, 20), 30.0, "unit of the positions"),
        ((3, 20), np.pi / 2, "3 sensors"),
    ]:
        with pytest.raises(InputError, match=message):
            predict(heat, Samples.of(*measure("none", layout, 0)), at)


def test_model_files(tmp_path):
    equation, path = true_equation("wave"), tmp_path / "model.json"
    equation.save(path)
    assert Equation.load(tmp_path) == equation
    with pytest.raises(InputError, match="exists"):
        equation.save(path)
    path.write_text(path.read_text().replace('"version": 2', '"version": 1'))
    assert Equation.load(path) == equation
    path.write_text(path.read_text().replace('"version": 1', '"version": 3'))
    with pytest.raises(InputError, match="version"):
        Equation.load(path)
    path.write_text("x,t,u")
    with pytest.raises(InputError, match="not a PDE model"):
        Equation.load(path)
