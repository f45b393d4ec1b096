"""The default solver, against scipy's answers and known truths."""

import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from more_problems import TUNING, inverter_problem
from problems import PROBLEMS, BlackBox
from scipy.optimize import least_squares
from trust import as_problem, numbers

from svpen_core import Inverter, Problem, solve

BOXES = {box.name: box for box in PROBLEMS + TUNING}
TIME = np.linspace(0, 4, 60)
NOISE = 0.01 * np.random.default_rng(0).standard_normal(60)
BOUNDS = {"size": (0.5, 4), "rate": (0.1, 5)}


def decay(size, rate):
    return size * np.exp(-rate * TIME)


def scipy_fit(box, case, start=None):
    """The minimum nearest to the truth, its chi-square and its standard deviations."""
    fit = least_squares(
        lambda x: (box.forward(x) - case.observation) / box.sigma,
        case.truth if start is None else start,
        jac="3-point",
        bounds=(box.lower, box.upper),
        x_scale="jac",
    )
    return fit.x, 2 * fit.cost, np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))


def assert_like_scipy(result, box, case, within=0.1, share=0.01):
    best, _, deviations = scipy_fit(box, case)
    values, ours = numbers(result)
    assert result.verdict == "accepted"
    assert np.abs((values - best) / deviations).max() < within
    assert ours == pytest.approx(deviations, rel=share)


def calls_to_target(box, cases, stream):
    inverter, calls = None, []
    for case in cases:
        if inverter is None or not stream:
            inverter = Inverter(as_problem(box), uncertainty=False)
        result = inverter.solve(case.observation, case.target)
        assert result.verdict == "accepted"
        calls.append(result.calls)
    return calls


@pytest.mark.parametrize(
    ("name", "dfo_ls"), [("emission", 7.5), ("arm", 16.5), ("film", 416), ("wall", 30.9)]
)
def test_cold_it_needs_fewer_calls_than_dfo_ls(name, dfo_ls):
    assert np.mean(calls_to_target(BOXES[name], BOXES[name].cases(10, 1), False)) < dfo_ls


def test_a_stream_comes_down_to_about_one_call():
    box = BOXES["absorption"]
    assert np.mean(calls_to_target(box, box.cases(60, 1), True)[30:]) < 1.2


@pytest.mark.parametrize("name", ["absorption", "predators", "decays", "network"])
def test_best_fit_and_error_bars_match_scipy_cold_and_in_a_stream(name):
    box, cases = BOXES[name], BOXES[name].cases(6, 2)
    results = Inverter(as_problem(box)).solve_many(case.observation for case in cases)
    for result, case in zip(results, cases, strict=True):
        assert_like_scipy(result, box, case)


def test_slopes_left_at_a_threshold_are_right_and_free():
    box = BOXES["emission"]
    inverter = Inverter(as_problem(box))
    results = [inverter.solve(case.observation, case.target) for case in box.cases(60, 3)]
    assert np.mean([result.calls for result in results[30:]]) < 2
    for result, case in zip(results[-5:], box.cases(60, 3)[-5:], strict=True):
        best, _, deviations = scipy_fit(box, case)
        values, ours = numbers(result)
        # Bars of a search that stopped early also reach to the best fit.
        assert ours == pytest.approx(np.hypot(deviations, values - best), rel=0.02)


def test_the_better_of_twin_minima_is_found():
    box = BOXES["film"]
    cases = [case for case in box.cases(80, 7) if case.truth[1] > 1.85]
    results = Inverter(as_problem(box)).solve_many(case.observation for case in cases)
    worse = [r.error > scipy_fit(box, c)[1] + 1 for r, c in zip(results, cases, strict=True)]
    assert sum(worse) <= len(cases) // 10


@pytest.mark.parametrize("kind", ["f8", "f4"])
def test_data_without_noise_are_recovered_in_few_calls(kind):
    problem = Problem(
        lambda size, rate: decay(size, rate).astype(kind), BOUNDS, errors="log-distance"
    )
    result = solve(problem, decay(2, 1.3))
    assert result.state == pytest.approx({"size": 2, "rate": 1.3}, rel=1e-6)
    assert result.calls <= 20


@pytest.mark.parametrize(
    "fails",
    [
        lambda u: u[0] > 0.6,
        lambda u: u.sum() > 2.15,
        lambda u: 0.3 < u[1] < 0.7,
        lambda u: zlib.crc32(u.tobytes()) % 10 < 4,
    ],
    ids=["side", "oblique", "centre", "scattered"],
)
def test_it_survives_failures_on_much_of_the_box(fails):
    box = BOXES["predators"]

    def failing(x):
        return fails((x - box.lower) / np.subtract(box.upper, box.lower))

    broken = replace(box, forward=lambda x: 1 / 0 if failing(x) else box.forward(x))
    for case in [case for case in box.cases(12, 3) if not failing(scipy_fit(box, case)[0])][:3]:
        assert_like_scipy(solve(as_problem(broken), case.observation), box, case)


@pytest.mark.parametrize("fault", ["scatter", "five digits"])
def test_undeclared_noise_leaves_honest_error_bars(fault):
    box, rng = BOXES["instrument"], np.random.default_rng(0)

    def rough(x):
        clean = box.forward(x)
        return clean.round(5) if fault == "five digits" else rng.normal(clean, 0.02 * box.sigma)

    for case in box.cases(3, 3):
        result = solve(as_problem(replace(box, forward=rough)), case.observation)
        assert_like_scipy(result, box, case, within=1, share=0.05)


@pytest.mark.parametrize(
    "parameters",
    [
        {"size": (1e8, 4e9), "rate": (1e-7, 5e-6)},
        {"size": {"start": 1e8}, "rate": {"start": 0.5e-5}},
        {"size": {"bounds": (1e3, 1e15), "log": True}, "rate": {"start": 1e-8, "log": True}},
    ],
)
def test_sizes_far_apart_change_nothing(parameters):
    plain = solve(Problem(decay, BOUNDS, 0.01), decay(2, 1.3) + NOISE)
    problem = Problem(lambda size, rate: decay(size / 1e9, rate * 1e6), parameters, 0.01)
    values, deviations = numbers(solve(problem, decay(2, 1.3) + NOISE))
    assert values * [1e-9, 1e6] == pytest.approx(numbers(plain)[0], abs=5e-4)
    assert deviations * [1e-9, 1e6] == pytest.approx(numbers(plain)[1], rel=0.01)


def test_an_idle_unknown_and_an_optimum_on_a_bound():
    bounds = {"size": (0.5, 1.999), "rate": (0.1, 5), "idle": (0, 1)}
    result = solve(Problem(lambda size, rate, idle: decay(size, rate), bounds, 0.01), decay(2, 1.3))
    assert result.verdict == "accepted"
    assert result.state["size"] == 1.999
    assert result.state["rate"] == pytest.approx(1.3, abs=1e-3)
    assert set(result.doubts) == {"size", "idle"}


@pytest.mark.parametrize("bounds", [{}, {"bounds": (0.01, 3000)}])
def test_a_narrow_line_near_the_given_start_is_not_jumped_over(bounds):
    def line(centre, width):
        return np.exp(-(((2378 + TIME - centre) / width) ** 2))

    parameters = {"centre": {"start": 2380.1, **bounds}, "width": {"start": 0.2, **bounds}}
    result = solve(Problem(line, parameters, 0.01), line(2380, 0.3) + NOISE)
    assert result.state == pytest.approx({"centre": 2380, "width": 0.3}, abs=0.005)


@pytest.mark.parametrize("threshold", [None, 60])
def test_a_wrong_model_is_given_up_long_before_the_budget(threshold):
    measured = decay(2, 1.3) + NOISE + 0.1 * np.sin(5 * TIME)
    result = solve(Problem(decay, BOUNDS, 0.01), measured, threshold=threshold)
    assert result.cause == "model"
    assert result.calls < 100


@pytest.mark.parametrize("size", [1, 60])
def test_one_unknown_and_many(size):
    mix = np.random.default_rng(0).normal(size=(2 * size + 10, size)) / size**0.5
    box = BlackBox("", lambda x: np.tanh(mix @ x), (-1,) * size, (1,) * size, 3e-3)
    assert calls_to_target(box, box.cases(1, 1), False)[0] <= size + 10


@pytest.mark.parametrize("own_noise", [False, True])
def test_long_outputs_give_the_same_fit(own_noise):
    axis = np.linspace(0, 10, 3000)
    box = BlackBox(
        "", lambda x: x[0] / (1 + ((axis - x[1]) / x[2]) ** 2), (0.5, 3, 0.2), (2, 7, 1), 0.05
    )
    # A relative norm weighs every observation in its own way.
    errors = [{"use": "norm", "relative": True}] if own_noise else None
    problem = Problem(
        lambda a, b, c: 9 + box.forward([a, b, c]),
        dict(zip("abc", zip(box.lower, box.upper, strict=True), strict=True)),
        box.sigma,
        errors,
    )
    cases = box.cases(14, 4)
    results = Inverter(problem).solve_many(9 + case.observation for case in cases)
    for result, case in zip(results, cases, strict=True):
        assert_like_scipy(result, box, case, within=3 if own_noise else 0.1, share=0.02)


def test_a_required_band_is_met_exactly_whatever_its_size():
    def model(size, rate):
        return {"curve": decay(size, rate), "power": 1e9 * size * rate, "unread": 1e30 * size}

    band = {"use": "band", "of": "power", "max": 2.59e9, "required": True}
    measured = decay(2, 1.3) + NOISE
    result = solve(Problem(model, BOUNDS, 0.01, ["chi-square", band]), {"curve": measured})
    edge = least_squares(lambda x: (decay(x[0], 2.59 / x[0]) - measured) / 0.01, [2.0])
    assert result.output["power"] <= 2.59e9
    assert result.error == pytest.approx(2 * edge.cost, abs=0.01)


def test_a_design_with_thirty_ordered_angles():
    problem = inverter_problem()
    angles = {f"a{i}": 1.5 + 3 * i for i in range(30)}
    assert problem.simulate(**angles)["y"] == pytest.approx([3.13683, 10.85742], rel=1e-5)
    result = solve(problem, {"y": [1.2, 0.7]}, threshold=0.075)
    assert result.verdict == "accepted"
    assert result.calls <= 55


def test_a_seed_repeats_every_call():
    box = BOXES["ringing"]
    first, second = (solve(as_problem(box), box.cases(1, 1)[0].observation) for _ in range(2))
    assert np.array_equal(first.history.states, second.history.states)


def test_eight_workers_take_far_fewer_rounds():
    box, rounds = BOXES["network"], []
    measured = box.cases(1, 1)[0].observation
    with ThreadPoolExecutor(1) as pool:
        inverter = Inverter(as_problem(box), executor=pool, workers=8)
        inverter.progress = lambda _: rounds.append(inverter.calls)
        result = inverter.solve(measured)
    waves = np.ceil(np.diff([*rounds, inverter.calls]) / 8).sum()
    assert_like_scipy(result, box, box.cases(1, 1)[0])
    assert solve(as_problem(box), measured).calls >= 3 * waves


def test_a_box_of_many_minima_is_scouted_in_few_calls():
    assert np.median(calls_to_target(BOXES["film"], BOXES["film"].cases(20, 5), False)) < 40


def test_the_first_steps_walk_downhill():
    calls = []

    def shifted(a, b, c):
        calls.append([a, b, c])
        return np.repeat([a, b, c], 2)

    solve(Problem(shifted, dict.fromkeys("abc", (0, 1)), 0.01), np.full(6, 0.9))
    walk = [[0.5, 0.5, 0.5], [0.7, 0.5, 0.5], [0.7, 0.7, 0.5], [0.7, 0.7, 0.7]]
    assert calls[:4] == pytest.approx(np.array(walk))


def test_no_probe_is_repeated_in_a_corner_of_the_box():
    box, calls = BOXES["arm"], []
    watched = replace(box, forward=lambda x: calls.append(x) or box.forward(x))
    calls_to_target(watched, box.cases(30, 12), True)
    moves = np.abs(np.diff(calls, axis=0)).max(axis=1)
    assert not ((moves[1:] < 1e-3) & (moves[:-1] < 1e-3)).any()


def test_ordered_angles_take_few_calls_on_most_targets():
    targets = np.random.default_rng(0).uniform([0.31, 0.52], [1.70, 1.09], (7, 2))
    found = [solve(inverter_problem(), {"y": y}, threshold=0.075, budget=40) for y in targets]
    assert np.median([result.calls for result in found]) < 20
