"""The loop, its verdicts and its options, on problems whose answers are known."""

import json

import numpy as np
import pytest
from scipy.optimize import curve_fit

from svpen_core import Band, ForwardModel, Input, InputError, Inverter, Problem, solve

T = np.linspace(0, 4, 60)
BOX = {"rate": (0.1, 5), "amplitude": (0.5, 4)}


def decay(rate, amplitude):
    return amplitude * np.exp(-rate * T)


def measure(rate=1.3, amplitude=2.5, seed=0, noise=0.01):
    return decay(rate, amplitude) + noise * np.random.default_rng(seed).standard_normal(T.size)


@pytest.fixture(params=["surrogate", "gauss-newton"])
def solver(request):
    return request.param


class Counted:
    def __init__(self):
        self.states = []

    def __call__(self, rate, amplitude):
        self.states.append({"rate": rate, "amplitude": amplitude})
        return decay(rate, amplitude)


@pytest.mark.parametrize("noise", [0.01, None])
@pytest.mark.parametrize(
    "parameters",
    [
        BOX,
        {"rate": {"start": 3}, "amplitude": {"start": 1}},
        {"rate": {"bounds": (1e-2, 1e2), "log": True}, "amplitude": {"start": 9, "log": True}},
    ],
)
def test_values_and_error_bars_agree_with_scipy(solver, parameters, noise):
    measured = measure()
    values, covariance = curve_fit(
        lambda _, rate, amplitude: decay(rate, amplitude),
        T,
        measured,
        sigma=np.full(T.size, noise or 1),
        absolute_sigma=bool(noise),
    )
    deviations = np.sqrt(np.diag(covariance))
    result = solve(Problem(decay, parameters, noise, correlated=False), measured, solver=solver)
    assert result.verdict == ("accepted" if noise else "unchecked")
    assert result.noise == ("stated" if noise else "estimated")
    assert np.all(np.abs(list(result.state.values()) - values) < 0.1 * deviations)
    assert list(result.uncertainty.values()) == pytest.approx(deviations, rel=0.02)
    expected = covariance[0, 1] / deviations.prod()
    assert result.correlations["rate", "amplitude"] == pytest.approx(expected, abs=0.02)


def test_the_answer_is_a_real_run_and_every_call_is_counted(solver):
    model, measured = Counted(), measure()
    result = solve(Problem(model, BOX, 0.01), measured, solver=solver)
    assert result.state in model.states
    assert result.calls == len(model.states) == len({tuple(s.values()) for s in model.states})
    assert result.error == pytest.approx(np.sum((decay(**result.state) - measured) ** 2) / 1e-4)
    assert all(0.1 <= state["rate"] <= 5 for state in model.states)


def test_a_threshold_stops_at_the_first_state_that_meets_it(solver):
    model, measured = Counted(), measure()
    problem = Problem(model, BOX, 0.01)
    result = solve(problem, measured, solver=solver, threshold=5000, uncertainty=False)
    errors = np.array([np.sum((decay(**s) - measured) ** 2) / 1e-4 for s in model.states])
    assert (result.verdict, result.threshold) == ("accepted", 5000)
    assert errors[-1] <= 5000 < errors[:-1].min()
    assert result.uncertainty == {"rate": None, "amplitude": None}


def test_error_bars_of_an_early_stop_reach_the_truth(solver):
    result = solve(Problem(decay, BOX, 0.01), measure(), solver=solver, threshold=20000)
    assert abs(result.state["rate"] - 1.3) < 3 * result.uncertainty["rate"]


@pytest.mark.parametrize("budget", [1, 2, 4, 5])
def test_the_budget_is_never_exceeded(solver, budget):
    model = Counted()
    result = solve(Problem(model, BOX, 0.01), measure(), solver=solver, budget=budget)
    assert (result.verdict, result.cause) == ("rejected", "budget")
    assert result.calls == len(model.states) == budget


def test_the_same_seed_gives_the_same_result(solver):
    problem, measured = Problem(decay, BOX, 0.001), measure()
    first, second = (solve(problem, measured, solver=solver, seed=3) for _ in range(2))
    assert first.to_dict() == second.to_dict()


def test_a_wrong_model_is_blamed(solver):
    result = solve(Problem(decay, BOX, 0.01), measure() + 0.03 * np.sin(9 * T), solver=solver)
    assert (result.verdict, result.cause) == ("rejected", "model")
    assert "cannot explain the data" in result.reason


def test_an_optimum_outside_the_bounds_is_named(solver):
    result = solve(Problem(decay, BOX, 0.01), measure(amplitude=4.5), solver=solver)
    assert (result.verdict, result.cause) == ("rejected", "bounds")
    assert "amplitude is on its upper bound" in result.reason
    assert result.uncertainty["amplitude"] is None


def test_a_simulator_that_always_fails_stops_early_and_is_quoted(solver):
    def broken(rate, amplitude):
        raise RuntimeError("no licence")

    result = solve(Problem(broken, BOX, 0.01), measure(), solver=solver)
    assert (result.verdict, result.cause) == ("rejected", "simulator")
    assert "no licence" in result.reason
    assert result.calls < 50
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize("failure", ["raise", "nan"])
def test_failures_around_the_start_are_survived(solver, failure):
    def fragile(rate, amplitude):
        if 1.6 < rate < 3.6:
            return np.full(T.size, np.nan) if failure == "nan" else 1 / 0
        return decay(rate, amplitude)

    result = solve(Problem(fragile, BOX, 0.01), measure(), solver=solver)
    assert result.verdict == "accepted"
    assert result.failures > 0
    assert result.state["rate"] == pytest.approx(1.3, abs=0.02)


def test_an_observation_in_a_failing_region_does_not_spoil_the_next(solver):
    problem = Problem(lambda **s: decay(**s) if s["rate"] < 3 else 1 / 0, BOX, 0.01)
    inverter = Inverter(problem, solver)
    verdicts = [inverter.solve(measure(rate)).verdict for rate in (1, 4.5, 2, 4, 0.5)]
    assert verdicts == ["accepted", "rejected"] * 2 + ["accepted"]


def test_parameters_of_very_different_sizes(solver):
    problem = Problem(
        lambda tiny, huge: decay(tiny * 1e9, huge * 1e-6),
        {"tiny": {"start": 3e-9}, "huge": (5e5, 4e6)},
        0.01,
    )
    result = solve(problem, measure(), solver=solver)
    assert result.state == pytest.approx({"tiny": 1.3e-9, "huge": 2.5e6}, rel=0.01)


def test_a_bad_row_is_rejected_and_the_rest_go_on(solver):
    rates = np.linspace(0.5, 3, 6)
    rows = np.array([measure(rate, seed=i) for i, rate in enumerate(rates)])
    rows[0, 7] = np.inf
    results = Inverter(Problem(decay, BOX, 0.01), solver).solve_many(rows)
    assert [result.cause for result in results] == ["data", *[None] * 5]
    assert [result.state["rate"] for result in results[1:]] == pytest.approx(rates[1:], rel=0.03)


def test_earlier_calls_answer_a_repeated_observation(solver):
    inverter = Inverter(Problem(decay, BOX, 0.01), solver, threshold=100, uncertainty=False)
    first, second = inverter.solve(measure()), inverter.solve(measure())
    assert (first.mode, second.mode, second.calls) == ("optimization", "inverse", 1)


def test_named_outputs_may_be_observed_in_part(solver):
    problem = Problem(
        lambda width, height: {"area": width * height, "ratio": width / height, "other": 7.0},
        {"width": (1, 10), "height": (1, 10)},
        noise="0.1 %",
    )
    result = solve(problem, {"ratio": 3, "area": 12}, solver=solver)
    assert result.state == pytest.approx({"width": 6, "height": 2}, rel=1e-3)
    assert result.uncertainty["width"] == pytest.approx(6 * 1e-3 / 2**0.5, rel=0.02)
    assert result.output["other"] == 7


def test_labelled_columns_are_matched_to_named_outputs(solver):
    pandas = pytest.importorskip("pandas")
    problem = Problem(lambda a, b: {"sum": a + b, "gap": a - b}, {"a": (0, 3), "b": (0, 3)}, 0.01)
    table = pandas.DataFrame({"gap": [1.0], "sum": [3.0]})
    inverter = Inverter(problem, solver)
    for result in [*inverter.solve_many(table), inverter.solve(table.iloc[0])]:
        assert result.state == pytest.approx({"a": 2, "b": 1}, abs=1e-3)


@pytest.mark.parametrize("size", [1e-9, 1e-3, 1e3, 1e7])
def test_a_start_of_zero_finds_a_value_of_any_size(solver, size):
    problem = Problem(lambda a, b: a / size * T + b, {"a": {"start": 0}, "b": {"start": 0}}, 0.01)
    result = solve(problem, 3 * T + 500, solver=solver)
    assert result.state == pytest.approx({"a": 3 * size, "b": 500}, rel=1e-3)


def test_a_design_needs_no_observation(solver):
    errors = [{"use": "band", "of": "area", "min": 12, "required": True}, {"use": "l2"}]
    problem = Problem(lambda a, b: {"area": a * b}, {"a": (1, 10), "b": (1, 7)}, errors=errors)
    result = solve(problem, solver=solver)
    assert result.verdict == "accepted"
    assert result.output["area"] >= 12
    assert result.error == pytest.approx(24, rel=1e-3)


class Share(ForwardModel):
    def inputs(self):
        return {"share": Input(limits=(0, 1))}

    def simulate(self, share):
        return [share]


def test_a_percentage_becomes_the_pure_number_that_the_model_declares():
    problem = Problem(Share, {"share": {"value": 0.5, "unit": "%"}})
    assert problem.simulate() == pytest.approx([0.005])


class Fragile(ForwardModel):
    def simulate(self, load):
        return {"sag": 2 * load, "margin": 3 - load}

    def requirements(self):
        return [Band(of="margin", min=0, label="the beam breaks")]


def test_an_impossible_state_is_never_accepted(solver):
    problem = Problem(Fragile(), {"load": (3.5, 6)})
    result = solve(problem, {"sag": 8}, solver=solver, threshold=100)
    assert (result.verdict, result.cause) == ("rejected", "requirement")
    assert "the beam breaks" in result.reason
    with pytest.raises(InputError, match="the beam breaks"):
        problem.simulate(load=4)


def test_a_robust_norm_ignores_outliers(solver):
    measured = measure(noise=1e-4)
    measured[[5, 20]] += 3
    problem = Problem(decay, BOX, errors=[{"use": "norm", "order": 1}])
    assert solve(problem, measured, solver=solver).state["rate"] == pytest.approx(1.3, rel=1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Problem(decay, BOX | {"rate": (5, 1)}), "reversed"),
        (lambda: Problem(decay, BOX | {"rat": 1}), "Did you mean 'rate'"),
        (lambda: Problem(decay, {"rate": (0, 1)}), "needs the parameter 'amplitude'"),
        (lambda: Problem(decay, BOX | {"rate": {"bounds": (0, 1), "log": True}}), "positive"),
        (lambda: Problem(decay, BOX | {"rate": {"bounds": (0, 1), "start": 2}}), "outside"),
        (lambda: Problem(decay, BOX | {"rate": (1, 2, 3)}), "low, high"),
        (lambda: Problem(decay, BOX | {"rate": np.nan}), "NaN"),
        (lambda: Problem(decay, BOX | {"rate": {"value": 1, "min": 0}}), "start = 1, bounds"),
        (lambda: Problem(decay, BOX | {"rate": {"value": 1, "vary": True}}), "always fixes"),
        (lambda: solve(Problem(lambda a: a, {"a": {"value": 1, "bounds": (0, 5)}}), 2), "`start`"),
        (lambda: Problem(decay, BOX, errors=["chisquare"]), "chi-square"),
        (lambda: solve(Problem(decay, BOX), measure()[:-1]), "60 values.*59"),
        (lambda: solve(Problem(decay, BOX), measure() * np.nan), "NaN"),
        (lambda: solve(Problem(decay, BOX), np.ma.masked_array(measure(), T > -1)), "no number"),
        (lambda: Inverter(Problem(decay, BOX)).solve_many([T, T[1:]]), "Row 1 has 59"),
        (lambda: solve(decay, measure()), "Give a Problem"),
        (lambda: solve(Problem(decay, BOX), measure() * 1j), "complex"),
        (lambda: solve(Problem(decay, BOX, -1), measure()), "positive"),
        (lambda: solve(Problem(decay, BOX, [1, 2]), measure()), "one for each point"),
        (lambda: solve(Problem(decay, BOX)), "no observation"),
        (lambda: solve(Problem(decay, BOX), measure(), budgt=3), "budget"),
        (lambda: solve(Problem(decay, {"rate": 1, "amplitude": 1}), measure()), "fixed"),
        (
            lambda: solve(Problem(lambda a: np.ones((3, 2)), {"a": (0, 1)}), np.ones((2, 3))),
            "3 x 2",
        ),
    ],
)
def test_bad_input_is_explained(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_value_beside_bounds_fixes_a_parameter_and_the_result_says_so():
    result = solve(Problem(decay, BOX | {"rate": {"value": 1, "bounds": (0, 5)}}), measure())
    assert result.state["rate"] == 1
    assert "Not fitted: rate" in str(result)
