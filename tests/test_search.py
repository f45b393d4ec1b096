"""Wrong scales, false minima, steps and equalities; and what it takes to blame the model."""

import numpy as np
import pytest
from scipy.linalg import expm

from svpen_core import (
    Ask,
    FiniteDifferences,
    Inverter,
    Problem,
    Solver,
    descend,
    solve,
    unexplained,
)

X = np.linspace(0, 10, 50)


@pytest.fixture(params=["surrogate", "gauss-newton"])
def solver(request):
    return request.param


def noisy(clean, sd, seed=0):
    return np.random.default_rng(seed).normal(clean, sd)


def starts(**values):
    return {name: {"start": value} for name, value in values.items()}


def decay(size, rate, floor=0.0):
    return size * np.exp(-rate * X) + floor


def test_a_line_against_unix_time(solver):
    time = 1.7e9 + np.linspace(0, 3600, 100)
    measured = noisy(20 + 3 * (time - time[0]) / 3600, 0.05)
    (slope, _), covariance = np.polyfit(time - time.mean(), measured, 1, cov=True)
    result = solve(Problem(lambda a, b: a + b * time, starts(a=1, b=1)), measured, solver=solver)
    assert result.state["b"] == pytest.approx(slope, rel=1e-3)
    assert result.uncertainty["b"] == pytest.approx(covariance[0, 0] ** 0.5, rel=0.3)


@pytest.mark.parametrize(
    ("start", "unit"), [(0, 1e-23), (1e-9, 1e-23), (1, 1e-23), (1e-9, 1), (1, 1e19)]
)
def test_a_start_many_decades_from_the_answer(solver, start, unit):
    measured = noisy(decay(2, 0.7), 0.01)
    plain = solve(Problem(decay, starts(size=2, rate=0.7), 0.01), measured, solver="gauss-newton")
    problem = Problem(lambda size, rate: decay(size, rate / unit), starts(size=1, rate=start), 0.01)
    result = solve(problem, measured, solver=solver)
    assert result.state["rate"] / unit == pytest.approx(plain.state["rate"], abs=1e-3)
    assert result.uncertainty["rate"] / unit == pytest.approx(plain.uncertainty["rate"], rel=0.02)


@pytest.mark.parametrize(
    "table", [{"start": 1, "bounds": (0, 1e10)}, {"start": 1, "bounds": (-1e10, 1e10)}, (0, 1e10)]
)
def test_bounds_that_stand_for_no_limit(solver, table):
    problem = Problem(decay, dict.fromkeys(("size", "rate", "floor"), table))
    result = solve(problem, noisy(decay(2, 0.7, 0.3), 0.01), solver=solver)
    assert result.state == pytest.approx({"size": 2, "rate": 0.7, "floor": 0.3}, abs=0.02)
    assert not result.doubts


def test_a_narrow_peak_with_no_noise_stated(solver):
    axis = np.linspace(4000, 7000, 1501)

    def peak(height, centre, width, floor):
        return height * np.exp(-((axis - centre) ** 2) / 2 / width**2) + floor

    box = {"height": (0, 20), "centre": (4000, 7000), "width": (0.5, 20), "floor": (0, 3)}
    result = solve(Problem(peak, box), noisy(peak(10, 6563, 3, 1), 0.2), solver=solver)
    assert result.state["centre"] == pytest.approx(6563, abs=0.3)


def test_a_frequency_that_starts_far_off(solver):
    problem = Problem(lambda a, b, c: a * np.cos(b * 5 * X + c), starts(a=5, b=0.9, c=2))
    assert solve(problem, noisy(np.cos(2.5 * X), 0.1), solver=solver).error < 0.5


def test_a_trend_does_not_hide_the_wave_that_rides_on_it(solver):
    axis = np.linspace(0, 10, 150)

    def wave(size, rate, phase, slope):
        return size * np.sin(rate * axis + phase) + slope * axis

    box = {"size": (0, 5), "rate": (0.1, 20), "phase": (-np.pi, np.pi), "slope": (-5, 5)}
    result = solve(Problem(wave, box), noisy(wave(0.5, 7, 1, 3), 0.1), solver=solver)
    assert result.state["rate"] == pytest.approx(7, abs=0.05)


def test_a_missed_wave_of_four_points_a_period_is_not_taken_for_noise():
    class AtTruth(Solver):
        def search(self, search):
            yield Ask(search.space.points(np.array([[1.0]])))
            left.append(unexplained(search, np.array([0]))[0])

    left, curve = [], np.exp(-X)
    measured = noisy(curve + 0.1 * np.sin(np.pi / 2 * np.arange(len(X))), 0.01)
    solve(Problem(lambda size: size * curve, {"size": (0, 2)}), measured, solver=AtTruth())
    assert left[0] > 0.05


def test_a_phase_goes_on_from_the_other_bound(solver):
    box = {"size": (0, 3), "phase": {"bounds": (-np.pi, np.pi), "start": 2.5}}
    problem = Problem(lambda size, phase: size * np.sin(X + phase), box)
    result = solve(problem, noisy(np.sin(X - 3), 0.01), solver=solver)
    assert result.state["phase"] == pytest.approx(-3, abs=0.01)


def test_unknowns_on_plateaux_of_wide_ranges_are_brought_back():
    wide = {"bounds": (1e-8, 1e4), "log": True, "start": 1e-7}
    problem = Problem(decay, dict.fromkeys(("size", "rate", "floor"), wide), 0.01)
    result = solve(problem, noisy(decay(2, 0.7, 0.3), 0.01), uncertainty=False, budget=150)
    assert result.state == pytest.approx({"size": 2, "rate": 0.7, "floor": 0.3}, abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_many_rates_that_start_on_plateaux_are_drawn_back(seed):
    def chain(**rates):
        flows = np.diag([*rates.values()])
        change = np.eye(len(rates), k=-1) @ flows - flows
        return np.ravel([expm(time * change)[:, 0] for time in (0.5, 1, 2, 4, 8, 16)])

    rng = np.random.default_rng(seed)
    truth = {f"k{i}": rng.uniform(0.5, 3) for i in range(16)}
    wide = {"bounds": (1e-6, 1e4), "log": True}
    box = {name: wide | {"start": 10 ** rng.uniform(-6, 4)} for name in truth}
    measured = noisy(chain(**truth), 0.001)
    result = solve(Problem(chain, box, 0.001), measured, uncertainty=False, budget=300)
    assert result.error < np.sum((chain(**truth) - measured) ** 2) / 0.001**2


def test_unknowns_that_are_only_weak_cost_no_further_descent():
    modes = np.cos(np.outer(np.arange(20), X) * 0.3) * 0.5 ** np.arange(20)[:, None]
    problem = Problem(
        lambda **a: [*a.values()] @ modes, {f"a{i}": (-1, 1) for i in range(20)}, 1e-3
    )
    result = solve(problem, noisy(np.full(20, 0.4) @ modes, 1e-3), threshold=80, uncertainty=False)
    assert result.verdict == "accepted" and result.calls < 30


def test_a_step_does_not_stall_the_smooth_unknowns(solver):
    places = np.arange(1000)
    measured = np.random.default_rng(6).random(1000) - 10 * (places < 253)
    box = {"edge": (0, 1000), "left": (-20, 20), "right": (-20, 20)}
    problem = Problem(lambda edge, left, right: np.where(places < edge, left, right), box, 0.29)
    result = solve(problem, measured, solver=solver)
    assert 252 < result.state["edge"] <= 253
    assert result.state["left"] == pytest.approx(measured[:253].mean(), abs=0.002)
    assert result.uncertainty["left"] == pytest.approx(0.29 / 253**0.5, rel=0.1)


@pytest.mark.parametrize("power", [1, 2])
def test_an_equality_is_met(solver, power):
    pure, shares = np.exp(-((X - np.array([[3], [4], [5]])) ** 2)), np.array([0.2, 0.3, 0.5])

    def mix(a, b, c):
        return {"curve": [a, b, c] @ pure, "total": a**power + b**power + c**power}

    total = float(np.sum(shares**power))
    band = {"use": "band", "of": "total", "min": total, "max": total, "required": True}
    problem = Problem(mix, dict.fromkeys("abc", (0, 1)), 0.01, ["chi-square", band])
    result = solve(problem, {"curve": noisy(shares @ pure, 0.01)}, solver=solver, budget=60)
    assert result.verdict == "accepted"
    assert result.output["total"] == pytest.approx(total, rel=1.1e-6)
    assert [*result.state.values()] == pytest.approx(shares, abs=0.015)


def test_an_equality_that_the_data_refute_is_not_blamed_on_single_points(solver):
    x, band = np.linspace(0, 10, 80), {"use": "band", "of": "a", "min": 2.5, "max": 2.5}
    errors, box = ["chi-square", band | {"required": True}], {"a": (0, 5), "k": (0.01, 5)}
    problem = Problem(lambda a, k: a * np.exp(-k * x), box, 0.02, errors)
    assert solve(problem, noisy(2 * np.exp(-0.7 * x), 0.02), solver=solver).cause == "requirement"


def test_a_wrong_model_is_blamed_at_little_cost_in_a_batch():
    rows = [noisy(decay(2, 0.7) + 0.1 * np.sin(3 * X), 0.01, seed) for seed in range(40)]
    problem = Problem(decay, {"size": (0.5, 4), "rate": (0.1, 5)}, 0.01)
    results = Inverter(problem, "gauss-newton").solve_many(rows)
    assert {result.cause for result in results} == {"model"}
    assert np.mean([result.calls for result in results]) < 50


def test_a_minimum_that_was_found_once_does_not_blame_the_model():
    problem = Problem(lambda pitch: np.sin(pitch * X), {"pitch": (1, 12)}, 0.01)
    result = solve(problem, np.sin(11 * X), solver={"use": "gauss-newton", "restarts": 0})
    assert (result.verdict, result.cause) == ("rejected", "search")


@pytest.mark.parametrize(("solver", "seed"), [("gauss-newton", 7), ("surrogate", 3)])
def test_a_wave_that_several_descents_miss_does_not_blame_the_model(solver, seed):
    def wave(x, size, pitch, phase, slope):
        return size * np.sin(pitch * x + phase) + slope * x

    x, rng = np.linspace(0, 10, 80), np.random.default_rng(seed)
    truth = rng.uniform([0.5, 1, -3, 0.8], [1, 9.5, 3, 1.5])
    box = {"size": (0, 3), "pitch": (0.5, 10), "phase": (-np.pi, np.pi), "slope": (-2, 2)}
    measured = rng.normal(wave(x, *truth), 0.1)
    result = solve(Problem(wave, box, 0.1, axis=x), measured, solver=solver, uncertainty=False)
    assert result.state["pitch"] == pytest.approx(truth[1], abs=0.03)


class Nearest(Solver):
    """Descends from the start for all observations, and keeps no tally."""

    def search(self, search):
        rows = search.active.nonzero()[0]
        yield from descend(FiniteDifferences(search), rows, search.space.start[None][0 * rows])

    def together(self, problem):
        return True


def test_the_loop_makes_the_other_starts_that_a_solver_has_not():
    problem = Problem(lambda pitch: np.sin(pitch * X), {"pitch": (1, 4)}, 0.01)
    good, missed = np.sin(2.5 * X), np.sin(3.8 * X)
    results = Inverter(problem, Nearest).solve_many([good, missed, good + 0.1 * np.cos(9 * X)])
    assert [result.cause for result in results] == [None, "search", "model"]
    assert results[1].state["pitch"] < 3.5
    assert any("Another start reached" in note for note in results[1].notes)


class Once(Solver):
    """Runs the start, and no more."""

    scored: bool = True

    def search(self, search):
        yield Ask(search.space.start[None], scored=self.scored)


def test_a_solver_that_scores_nothing_is_no_fault_of_the_simulator():
    problem = Problem(decay, starts(size=1, rate=1), 0.01)
    assert solve(problem, decay(2, 0.7), solver=Once(scored=False)).cause == "search"


def test_an_early_stop_with_no_criterion_has_no_error_bars():
    result = solve(
        Problem(decay, starts(size=1, rate=3)), noisy(decay(2, 0.7), 0.01), solver=Once()
    )
    assert "short of a minimum" in result.reason
    assert result.uncertainty == {"size": None, "rate": None}


def test_with_no_criterion_nothing_is_said_to_pass():
    problem = Problem(lambda slope: slope**2 * X, {"slope": (-2, 3)})
    result = solve(problem, noisy(X, 0.01), alternatives=4)
    assert result.alternatives
    assert not any("pass" in note for note in result.notes)


@pytest.mark.parametrize("seed", range(4))
def test_two_close_lines_do_not_end_merged_into_one_that_just_passes(seed):
    axis = np.linspace(-3, 3, 31)

    def lines(a, left, b, right, width):
        first, second = (np.exp(-0.5 * ((axis - at) / width) ** 2) for at in (left, right))
        return a * first + b * second

    clean = lines(1, -0.5, 0.7, 0.6, 0.6)
    measured = clean + np.random.default_rng(0).normal(0, 0.04, axis.size)
    box = {"a": (0, 2), "left": (-1.5, 1.5), "b": (0, 2), "right": (-1.5, 1.5), "width": (0.3, 1.2)}
    result = solve(Problem(lines, box, 0.05), measured, seed=seed, uncertainty=False)
    assert result.error <= np.sum((measured - clean) ** 2) / 0.05**2


@pytest.mark.parametrize("seed", [1, 2, 6])
def test_a_small_peak_on_a_large_decay_is_found_with_no_noise_stated(seed):
    axis, rng = np.linspace(0, 10, 200), np.random.default_rng(seed)

    def curve(rate, height, centre, width):
        return 50 * np.exp(-rate * axis) + height * np.exp(-(((axis - centre) / width) ** 2))

    clean = curve(*rng.uniform([0.3, 0.3, 1, 0.15], [0.9, 1, 9, 0.4]))
    measured = clean + rng.normal(0, 0.03, axis.size)
    box = {"rate": (0, 1), "height": (0, 5), "centre": (0, 10), "width": (0.1, 0.5)}
    assert solve(Problem(curve, box), measured).error <= np.sum((measured - clean) ** 2)
