"""Error bars against analytic answers, certified values and known truths."""

import zlib

import nist
import numpy as np
import pytest
from scipy.signal import lfilter

from svpen_core import ForwardModel, Inverter, Problem, solve
from svpen_core._numerics.covariance import pseudo_inverse

X = np.linspace(-1, 1, 200)


def line(slope, level):
    return slope * X + level


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape or X.size)


@pytest.fixture(params=["surrogate", "gauss-newton"])
def solver(request):
    return request.param


@pytest.mark.parametrize("name", nist.MODELS)
def test_nist_certified_values(data_dir, solver, name):
    case = nist.read(data_dir / "nist", name)
    result = solve(case.problem(start=2), case.y, solver=solver)
    values = np.array([*result.state.values()])
    assert case.reproduced(values, np.array([*result.uncertainty.values()], float))


def test_two_deviations_cover_the_truth():
    truths = np.random.default_rng(1).uniform([0.5, 0.2], [2, 0.6], (1000, 2))

    def peak(height, width):
        return height * np.exp(-((X / width) ** 2))

    rows = [peak(*truth) for truth in truths] + 0.02 * noise(2, 1000, X.size)
    problem = Problem(peak, {"height": (0.1, 3), "width": (0.1, 1)}, 0.02)
    results = Inverter(problem, "gauss-newton").solve_many(rows)
    misses = np.array([[*r.state.values()] for r in results]) - truths
    within = np.abs(misses) < 2 * np.array([[*r.uncertainty.values()] for r in results])
    assert 0.94 < within.mean() < 0.97
    assert sum(result.verdict == "rejected" for result in results) <= 2


@pytest.mark.parametrize("stated", [True, False])
@pytest.mark.parametrize("memory", [0.0, 0.5, 0.9])
def test_error_bars_hold_when_residuals_are_correlated(memory, stated):
    x = np.linspace(-1, 1, 1000)
    drift = lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise(3, 400, 1200))[:, 200:]
    shape = np.exp(-((x / 0.1) ** 2))
    problem = Problem(
        lambda height: height * shape, {"height": (0, 2)}, 0.05 if stated else None, correlated=True
    )
    results = Inverter(problem, "gauss-newton").solve_many(shape + 0.05 * drift)
    scores = np.array([(r.state["height"] - 1) / r.uncertainty["height"] for r in results])
    assert 0.85 < scores.std() < 1.2


@pytest.mark.parametrize(
    "spoil",
    [
        np.float32,
        lambda values: values.round(6),
        lambda values: values + 1e-5 * noise(zlib.crc32(values)),
    ],
    ids=["single precision", "six digits", "scatter"],
)
def test_a_rough_simulator_still_gets_right_error_bars(solver, spoil):
    measured = np.exp(line(0.7, 0.2)) + 0.01 * noise(10)
    box = {"slope": (-2, 2), "level": (-1, 1)}
    smooth, rough = (
        solve(
            Problem(lambda s=s, **state: s(np.exp(line(**state))), box, 0.01),
            measured,
            solver=solver,
        )
        for s in (np.asarray, spoil)
    )
    assert rough.state == pytest.approx(smooth.state, abs=2e-4)
    assert rough.uncertainty == pytest.approx(smooth.uncertainty, rel=0.05)


def test_a_prior_gives_the_gaussian_posterior(solver):
    measured = line(0.5, 0.2) + 0.3 * noise(4)
    parameters = {"slope": {"bounds": (-2, 2), "prior": {"mean": 0.3, "sd": 0.05}}, "level": 0.2}
    result = solve(Problem(line, parameters, 0.3), measured, solver=solver)
    precision = X @ X / 0.3**2 + 1 / 0.05**2
    mean = (X @ (measured - 0.2) / 0.3**2 + 0.3 / 0.05**2) / precision
    assert result.state["slope"] == pytest.approx(mean, abs=0.05 * precision**-0.5)
    assert result.uncertainty["slope"] == pytest.approx(precision**-0.5, rel=0.01)


def test_missing_error_bars_say_why(solver):
    problem = Problem(
        lambda a, b, level, idle: line(a * b, level),
        {"a": (0.5, 2), "b": (0.5, 2), "level": (-1, 1), "idle": (0, 1)},
        0.01,
    )
    result = solve(problem, line(1.2, 0.2) + 0.01 * noise(5), solver=solver)
    assert result.verdict == "accepted"
    assert result.doubts["a"].endswith("combination with b")
    assert "no effect" in result.doubts["idle"]
    bar = pytest.approx(0.01 / X.size**0.5, rel=0.02)
    assert result.uncertainty == {"a": None, "b": None, "level": bar, "idle": None}


def test_an_exact_fit_without_noise_has_no_error_bar_of_zero(solver):
    result = solve(Problem(lambda a: [a], {"a": (0, 2)}), [1.0], solver=solver)
    assert result.uncertainty == {"a": None}
    assert "state the noise" in result.doubts["a"]


def test_fewer_observations_than_unknowns_list_other_states(solver):
    problem = Problem(lambda a, b: [a * b], {"a": (0.5, 4), "b": (0.5, 4)}, 0.01)
    result = solve(problem, [3.0], solver=solver)
    assert any("fewer observed values" in note for note in result.notes)
    assert result.alternatives
    assert all(abs(s["a"] * s["b"] - 3) < 0.04 for s in result.alternatives)


def test_a_mirror_image_is_found_on_purpose(solver):
    problem = Problem(lambda slope: line(slope**2, 0), {"slope": (-2, 2.5)}, 0.01)
    result = solve(problem, line(1, 0) + 0.01 * noise(6), solver=solver, alternatives=4)
    assert len(result.alternatives) == 1
    assert result.ranges["slope"] == pytest.approx((-1, 1), abs=0.01)
    assert 2 * result.uncertainty["slope"] == pytest.approx(2, rel=0.01)


def test_a_unique_answer_lists_no_alternative(solver):
    problem = Problem(line, {"slope": (-2, 2), "level": (-1, 1)}, 1.0)
    assert not solve(problem, line(1, 0) + noise(6), solver=solver, alternatives=4).alternatives


def test_a_joint_fit_matches_linear_algebra(solver):
    box = {"slope": (-2, 2), "level": (-1, 1)}
    parts = {"calm": Problem(line, box, 0.01), "rough": Problem(line, box, 0.03)}
    calm, rough = line(0.7, 0.2) + 0.01 * noise(7), line(0.7, -0.4) + 0.03 * noise(8)
    problem = Problem.joint(parts, shared=["slope"])
    result = solve(problem, {"calm": calm, "rough": rough}, solver=solver)
    precision = X @ X * (0.01**-2 + 0.03**-2)
    slope = X @ (calm / 0.01**2 + rough / 0.03**2) / precision
    expected = {"slope": slope, "calm.level": calm.mean(), "rough.level": rough.mean()}
    assert result.state == pytest.approx(expected, abs=1e-4)
    assert result.uncertainty["slope"] == pytest.approx(precision**-0.5, rel=0.01)


class Sloped(ForwardModel):
    differentiable = True

    def simulate(self, slope, level):
        return line(slope, level)

    def derivatives(self, names, **state):
        return line(**state), np.array([X if name == "slope" else X**0 for name in names])


def test_a_joint_fit_uses_the_derivatives_of_its_parts():
    part = Problem(Sloped(), {"level": (-1, 1), "slope": (-2, 2)}, 0.01)
    problem = Problem.joint({"a": part, "b": part}, shared=["slope"])
    result = solve(problem, {"a": line(0.5, 0.2), "b": line(0.5, -0.3)})
    assert result.state == pytest.approx({"a.level": 0.2, "slope": 0.5, "b.level": -0.3})
    assert result.calls <= 3 + 3  # the last three check the intervals


class OnBaseline(ForwardModel):
    def simulate(self, height):
        return height * np.exp(-((X / 0.3) ** 2))

    def linear_terms(self):
        return np.array([X**0, X, 2 * X])


class OnSteps(OnBaseline):
    def linear_terms(self):
        return np.equal.outer(range(6), np.arange(len(X)) % 6).astype(float)


def test_sparse_linear_terms_with_a_noise_for_each_observation():
    rng, model = np.random.default_rng(0), OnSteps()
    design = np.vstack([model.simulate(1), model.linear_terms()]).T
    levels = rng.uniform(0.01, 0.1, (3, len(X)))
    rows = design @ [1.5, 900, -2, 3, 0, 5, 1] + levels * rng.normal(size=levels.shape)
    results = Inverter(Problem(model, {"height": (0, 3)}, levels)).solve_many(rows)
    for result, row, level in zip(results, rows, levels, strict=True):
        values = np.linalg.lstsq(design / level[:, None], row / level)[0]
        assert result.fit == pytest.approx(design @ values, abs=1e-3)


@pytest.mark.parametrize("level", [0.02, 0.01 + 0.02 * X**2])
def test_linear_terms_are_fitted_and_charged_for(solver, level):
    shape = OnBaseline().simulate(1)
    measured = 1.5 * shape + line(3, 40) + level * noise(9)
    design = (np.array([shape, X**0, X]) / level).T
    covariance = np.linalg.inv(design.T @ design)
    values = covariance @ design.T @ (measured / level)
    result = solve(Problem(OnBaseline(), {"height": (0, 3)}, level), measured, solver=solver)
    assert result.state["height"] == pytest.approx(values[0], abs=2e-4)
    assert result.uncertainty["height"] == pytest.approx(covariance[0, 0] ** 0.5, rel=0.01)
    assert result.fit == pytest.approx(design @ values * level, abs=1e-3)


def parabola(a, b, c):
    x = np.linspace(0, 1, 20)
    return {"y": a + b * x + c * x**2, "total": a + b + c, "middle": a + b / 2 + c / 4}


def fit_parabola(of, error="chi-square", **limits):
    band = {"use": "band", "of": of, "required": True, **limits}
    problem = Problem(parabola, dict.fromkeys("abc", (-5, 5)), 0.1, [error, band])
    noise = 0.1 * np.random.default_rng(0).standard_normal(20)
    return solve(problem, {"y": parabola(1, 2, -1)["y"] + noise})


def test_an_equality_gives_the_bars_and_intervals_of_the_reduced_model():
    x, result = np.linspace(0, 1, 20), fit_parabola("total", min=2, max=2)
    design = np.array([1 - x**2, x - x**2]) / 0.1
    reduced = np.linalg.inv(design @ design.T)
    for name, slopes in {"a": [1, 0], "b": [0, 1], "c": [1, 1], "middle": [0.75, 0.25]}.items():
        sd = (slopes @ reduced @ slopes) ** 0.5
        assert np.ptp(result.intervals[name]) == pytest.approx(3.92 * sd, rel=0.05)
        assert name == "middle" or result.uncertainty[name] == pytest.approx(sd, rel=0.01)
    assert result.intervals["total"] == pytest.approx((2, 2), abs=0.005)


def test_an_equality_narrows_the_bars_of_another_error_too():
    plain = fit_parabola("total", min=2, max=2).uncertainty["c"]
    robust = fit_parabola("total", {"use": "norm", "order": 1}, min=2, max=2).uncertainty["c"]
    assert robust == pytest.approx(plain * (np.pi / 2) ** 0.5, rel=0.12)


def test_a_required_band_sets_a_parameter_and_ends_the_interval_of_its_output():
    result = fit_parabola("b", min=2, max=2)
    assert result.doubts == {"b": "is set by a requirement"}
    assert result.intervals["b"] == pytest.approx((2, 2), abs=1e-5)
    assert fit_parabola("total", max=1.95).intervals["total"][1] == pytest.approx(1.95, abs=0.005)


def test_an_equality_settles_what_the_data_leave_open():
    errors = ["chi-square", {"use": "band", "of": "gap", "min": 1, "max": 1, "required": True}]
    box = dict.fromkeys("ab", (-5, 5))
    problem = Problem(lambda a, b: {"y": np.full(4, a + b), "gap": a - b}, box, 0.2, errors)
    result = solve(problem, {"y": np.full(4, 3.0)})
    assert result.uncertainty == pytest.approx({"a": 0.05, "b": 0.05}, rel=0.01)


@pytest.mark.parametrize("rank", [3, 2])
def test_the_pseudo_inverse_does_not_depend_on_the_units(rank):
    design = np.random.default_rng(0).normal(size=(3, rank))
    design /= np.linalg.norm(design, axis=1, keepdims=True)
    information, units = design @ design.T, np.outer([1e-12, 1, 1e15], [1e-12, 1, 1e15])
    assert pseudo_inverse(information * units) * units == pytest.approx(np.linalg.pinv(information))
