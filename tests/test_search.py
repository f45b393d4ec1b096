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


@pytest.mark.parametrize("noise", [0.02, None])
@pytest.mark.parametrize("seed", range(3))
def test_the_interval_of_an_edge_spans_the_gap_between_its_samples(solver, noise, seed):
    def step(x, edge, height, slope):
        return slope * x + height * (x > edge)

    box = {"edge": (0, 10), "height": (0, 5), "slope": (-1, 1)}
    measured = noisy(step(X, X[20 + 5 * seed] + 0.1, 2, 0.1), 0.02, seed)
    result = solve(Problem(step, box, noise, axis=X), measured, solver=solver)
    low, high = result.intervals["edge"]
    assert low < X[20 + 5 * seed] + 0.03 < X[21 + 5 * seed] - 0.03 < high
    assert result.verdict != "rejected"
    assert not any("ended before" in note for note in result.notes)


@pytest.mark.parametrize("seed", range(4))
def test_both_edges_of_a_pulse_are_found_from_its_centre_and_width(solver, seed):
    def pulse(t, base, height, centre, width):
        return base + height * (np.abs(t - centre) < width / 2)

    times, truth = np.arange(200.0), (1, 2, 71.3 + 13 * seed, 37.7 + 5 * seed)
    box = {"base": (-5, 5), "height": (0, 5), "centre": (0, 200), "width": (0, 200)}
    measured = noisy(pulse(times, *truth), 0.05, seed)
    result = solve(Problem(pulse, box, 0.05, axis=times), measured, solver=solver)
    assert result.verdict == "accepted"
    assert result.output == pytest.approx(pulse(times, *truth), abs=0.05)


def test_a_sharp_resonance_far_from_zero_is_fitted_from_a_start_beside_it(solver):
    def dip(f, centre, quality, depth):
        return 1 - depth / (1 + 4 * quality**2 * (f / centre - 1) ** 2)

    hertz, first = np.linspace(7e9, 7.002e9, 150), starts(centre=7.00105e9, quality=4e4, depth=0.5)
    measured = noisy(dip(hertz, 7.001e9, 6e4, 0.6), 0.005)
    result = solve(Problem(dip, first, 0.005, axis=hertz), measured, solver=solver)
    assert result.state["centre"] == pytest.approx(7.001e9, abs=1e3)
    assert result.calls < 80


def test_a_value_on_the_axis_is_found_in_bounds_that_are_far_wider(solver):
    def hill(dose, top, half, slope):
        return top / (1 + (half / dose) ** slope)

    doses, box = np.geomspace(1e-11, 1e-5, 20), {"top": (0, 1e3), "half": (0, 1), "slope": (0, 10)}
    measured = noisy(hill(doses, 90, 2e-8, 1.3), 1)
    result = solve(Problem(hill, box, 1, axis=doses), measured, solver=solver)
    assert result.verdict == "accepted"
    assert result.state["half"] == pytest.approx(2e-8, rel=0.1)


def test_the_valley_of_a_prefactor_and_an_exponent_is_followed_over_many_decades():
    def diode(volts, leak, ideality):
        return leak * np.expm1(volts / ideality / 0.026)

    volts = np.linspace(0.4, 0.7, 30)
    problem = Problem(diode, starts(leak=1e-27, ideality=0.6), axis=volts)
    result = solve(problem, diode(volts, 1e-13, 1.8), solver="gauss-newton")
    assert result.state == pytest.approx({"leak": 1e-13, "ideality": 1.8}, rel=1e-4, abs=0)
    assert result.calls < 200


def test_a_better_fit_that_an_analysis_comes_upon_is_taken_up():
    class Nearest(Solver):
        def search(self, search):
            start = search.space.start[None] if search.origin is None else search.origin
            yield from descend(FiniteDifferences(search), np.array([0]), start)

    def peaks(x, round_at, sharp_at):
        return np.exp(-((x - round_at) ** 2)) + 1 / (1 + 1.5 * (x - sharp_at) ** 2)

    box = {
        name: {"bounds": (0, 10), "start": at} for name, at in [("round_at", 7), ("sharp_at", 3)]
    }
    measured = noisy(peaks(X, 3, 7), 0.02)
    result = solve(Problem(peaks, box, axis=X), measured, solver=Nearest())
    assert result.state == pytest.approx({"round_at": 3, "sharp_at": 7}, abs=0.05)


def on_a_circle(size, bounds, noise):
    def wave(u, v, height, level):
        return {"y": height * (u * np.cos(X) + v * np.sin(X)) + level, "norm": u**2 + v**2}

    box = {"u": bounds, "v": bounds, "height": (0, 10), "level": {"start": 0}}
    errors = ["chi-square", {"use": "band", "of": "norm", "min": 1, "max": 1, "required": True}]
    measured = {"y": noisy(wave(-0.6, 0.8, size, 2 * size)["y"], size / 100)}
    return Problem(wave, box, noise and size / 100, errors), measured


@pytest.mark.parametrize("noise", [True, None])
@pytest.mark.parametrize(("size", "bounds"), [(3, (-1, 1)), (3e-6, (-1, 2))])
def test_a_fit_under_an_equality_takes_any_scale_and_a_start_with_no_slope(
    solver, size, bounds, noise
):
    result = solve(*on_a_circle(size, bounds, noise), solver=solver)
    assert result.verdict == "accepted"
    assert (result.state["u"], result.state["v"]) == pytest.approx((-0.6, 0.8), abs=0.01)


def test_a_requirement_alone_does_not_have_an_unfinished_fit_accepted():
    problem = Problem(
        lambda a, b: {"y": a * np.exp(-b * X), "total": a + b},
        {"a": (0, 5), "b": (0, 5)},
        errors=["chi-square", {"use": "band", "of": "total", "max": 9, "required": True}],
    )
    measured = {"y": noisy(2 * np.exp(-0.3 * X), 0.01)}
    assert solve(problem, measured, budget=3).verdict == "unchecked"
    assert solve(problem, measured).verdict == "accepted"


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
