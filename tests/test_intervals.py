"""Intervals and predictions, against closed forms and profiles that scipy follows."""

import csv
import json

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq, minimize_scalar
from scipy.signal import lfilter

from svpen_core import Band, InputError, Inverter, Problem, solve

X = np.linspace(-1, 1, 40)
TIMES = np.array([1.0, 2, 3, 4, 5, 7])
LINE = {"slope": (-2, 2), "level": (-1, 1)}
SATURATION = {"top": (5, 60), "rate": (0.02, 2)}
Z = stats.norm.ppf(0.975)


def line(slope, level):
    return slope * X + level


def saturation(top, rate):
    return top * -np.expm1(-rate * TIMES)


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape or X.size)


RISING = saturation(20, 0.3) + 1.5 * noise(0, 6)


def profile_of_top(measured, best):
    def squares(top):
        def misfit(rate):
            return np.sum((saturation(top, rate) - measured) ** 2) / 1.5**2

        return minimize_scalar(misfit, bounds=(0.02, 2)).fun

    level = squares(best) + Z**2
    return [brentq(lambda top: squares(top) - level, best, bound) for bound in (5, 60)]


def test_a_linear_fit_gives_the_normal_interval_at_no_cost():
    problem = Problem(line, LINE, 0.1, correlated=False)
    result = solve(problem, line(0.7, 0.2) + 0.1 * noise(1))
    assert result.intervals["level"] == pytest.approx(
        result.state["level"] + np.array([-Z, Z]) * 0.1 / X.size**0.5, abs=1e-5
    )
    assert "95 %" not in str(result)
    assert result.calls == result.history.calls[-1]


def test_a_noise_from_few_points_gives_students_interval():
    measured = 3 + noise(2, 5)
    result = solve(Problem(lambda mean: np.full(5, mean), {"mean": (-20, 20)}), measured)
    expected = stats.t.interval(0.95, 4, measured.mean(), stats.sem(measured))
    assert result.intervals["mean"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("many", [False, True])
def test_a_curved_fit_gives_the_profile_likelihood(many):
    inverter = Inverter(Problem(saturation, SATURATION, 1.5), "gauss-newton" if many else None)
    result = inverter.solve_many([RISING, 0.9 * RISING] if many else [RISING])[0]
    expected = profile_of_top(RISING, result.state["top"])
    assert result.intervals["top"] == pytest.approx(expected, rel=0.02)
    assert "95 % interval" in str(result) and not result.notes
    assert result.calls < (150 if many else 25)


def test_a_gas_that_is_not_detected_has_an_upper_limit():
    shape = np.exp(-((X / 0.2) ** 2))
    problem = Problem(lambda amount: amount * shape, {"amount": (0, 1)}, 0.01, correlated=False)
    result, sd = solve(problem, -0.002 * shape), 0.01 / np.linalg.norm(shape)
    assert result.uncertainty["amount"] is None
    assert result.intervals["amount"] == pytest.approx((0, np.hypot(0.002, Z * sd) - 0.002), 0.01)


def test_a_combination_and_an_idle_parameter_get_what_the_bounds_leave():
    problem = Problem(
        lambda gain, slope, colour: gain * slope * X,
        {"gain": (1, 4), "slope": (1, 4), "colour": (0, 1)},
        0.05,
    )
    result = solve(problem, 6 * X)
    assert result.intervals["gain"] == pytest.approx((1.5, 4), abs=0.2)
    assert result.intervals["colour"] == (0, 1)
    value, (low, high) = result.predict(lambda gain, slope: gain * slope)
    assert (value, (high - low) / 2) == pytest.approx((6, Z * 0.05 / np.linalg.norm(X)), rel=0.3)


def test_an_unbounded_parameter_that_the_data_do_not_limit_has_no_end():
    problem = Problem(lambda rate: np.exp(-rate * TIMES), {"rate": {"start": 2.0}}, 0.05)
    result = solve(problem, np.exp(-3 * TIMES))
    assert result.intervals["rate"] == pytest.approx((1.91, np.inf), rel=0.02)
    assert result.to_dict()["intervals"]["rate"][1] is None


@pytest.mark.parametrize("solver", ["surrogate", "gauss-newton"])
def test_terms_that_trade_places_are_spanned(solver):
    t = np.linspace(0, 5, 30)

    def decays(a, k, b, m):
        return a * np.exp(-k * t) + b * np.exp(-m * t)

    problem = Problem(decays, {"a": (0, 3), "k": (0.1, 5), "b": (0, 3), "m": (0.1, 5)}, 0.002)
    for result in Inverter(problem, solver).solve_many([decays(1, 0.4, 2, 3)] * 2):
        assert result.intervals["k"] == pytest.approx((0.4, 3), rel=0.03)
        assert "trade places" in result.notes[-1]


def test_rates_that_trade_places_at_another_volume_are_spanned():
    def oral(uptake, loss, volume):
        return uptake / volume / (uptake - loss) * (np.exp(-loss * TIMES) - np.exp(-uptake * TIMES))

    problem = Problem(oral, {"uptake": (0.1, 3), "loss": (0.05, 2), "volume": (0.1, 3)}, 0.001)
    result = solve(problem, oral(1.2, 0.3, 2))
    assert result.intervals["volume"] == pytest.approx((0.5, 2), rel=0.06)


def test_few_data_are_searched_for_a_twin():
    def ranges(east, north):
        return np.hypot(east - np.array([-2, 0, 2.5]), north - np.array([-1, 0, 1.25]))

    result = solve(Problem(ranges, {"east": (-4, 4), "north": (-3.5, 4)}, 0.02), ranges(0, 2.5))
    assert result.intervals["north"] == pytest.approx((-1.5, 2.5), abs=0.1)


@pytest.mark.parametrize("solver", ["surrogate", "gauss-newton"])
@pytest.mark.parametrize(
    ("shape", "bounds", "answers"),
    [
        (lambda t, p: (p**3 - 3 * p) * t, (-2.5, 2.5), np.roots([1, 0, -3, -1.125])),
        (lambda t, p: np.sin(6 * t + p), (0, 15), 1 + 2 * np.pi * np.arange(3)),
    ],
)
def test_a_separate_mode_of_many_data_is_spanned_and_named(shape, bounds, answers, solver):
    t = np.linspace(0, 2, 30)
    problem = Problem(lambda p, level: shape(t, p) + level, {"p": bounds, "level": (-1, 1)}, 0.02)
    result = solve(problem, shape(t, answers[0]) + 0.2, solver=solver)
    assert result.intervals["p"] == pytest.approx((min(answers), max(answers)), abs=0.05)
    assert any("separate state" in note or "not unique" in note for note in result.notes)


def test_few_counts_give_an_asymmetric_interval():
    problem = Problem(lambda mean: np.full(4, mean), {"mean": (0, 20)}, "poisson")

    def deviance(mean):
        return 2 * (4 * mean - 3 + 3 * np.log(0.75 / mean)) - Z**2

    expected = brentq(deviance, 0.01, 0.75), brentq(deviance, 0.75, 9)
    assert solve(problem, [1, 0, 2, 0]).intervals["mean"] == pytest.approx(expected, rel=0.05)


def test_a_requirement_cuts_an_interval():
    errors = ["chi-square", Band(of="level", max=0.21, required=True)]
    low, high = solve(Problem(line, LINE, 0.1, errors), line(0.7, 0.2)).intervals["level"]
    assert (low, high) == pytest.approx((0.2 - Z * 0.1 / X.size**0.5, 0.21), abs=2e-3)


def test_states_that_fail_are_left_out():
    def fragile(top, rate):
        return saturation(top, rate) if top < 24 else 1 / 0

    low, high = solve(Problem(fragile, SATURATION, 1.5), RISING).intervals["top"]
    assert (low, high) == pytest.approx((15.76, 24), rel=0.04)


def test_intervals_allow_for_correlated_noise_in_a_batch():
    x = np.linspace(-1, 1, 400)
    drift = lfilter([0.6], [1, -0.8], noise(3, 200, 500))[:, 100:]
    shape = np.exp(-((x / 0.2) ** 2))
    problem = Problem(lambda height: height * shape, {"height": (0, 2)})
    inverter = Inverter(problem, "gauss-newton")
    low, high = np.array([r.intervals["height"] for r in inverter.solve_many(shape + drift / 20)]).T
    assert 0.9 < np.mean((low < 1) & (high > 1)) < 0.99


def test_a_short_budget_keeps_calls_for_intervals_and_says_what_is_not_confirmed():
    problem = Problem(saturation, SATURATION, 1.5)
    result = solve(problem, RISING, budget=10)
    assert result.calls <= 10 and result.verdict == "accepted"
    assert result.intervals["top"][0] < 17 and "not confirmed" in " ".join(result.notes)


def test_predictions_outputs_and_ties_include_a_nuisance_parameter():
    def bar(length, gain):
        return {"reading": np.full(16, gain * length), "area": length**2, "both": gain * length}

    parameters = {"length": (1, 5), "gain": {"value": 1, "sd": 0.01}}
    problem = Problem(bar, parameters | {"half": {"expr": "length / 2"}}, 0.04)
    result = solve(problem, {"reading": np.full(16, 3.0)})
    sides, sd = np.array([-Z, Z]), np.hypot(0.01, 0.03)
    assert result.intervals["length"] == pytest.approx(3 + sides * sd, abs=1e-3)
    assert result.intervals["half"] == pytest.approx(1.5 + sides * sd / 2, abs=1e-3)
    assert result.intervals["area"] == pytest.approx(9 + sides * 6 * sd, abs=0.01)
    # What was measured does not depend on how it is split.
    assert result.intervals["both"] == pytest.approx(3 + sides * 0.01, abs=1e-3)
    value, interval = result.predict(lambda half, gain: 2 * half * gain * np.ones(2))
    assert value == pytest.approx([3, 3], abs=1e-3)
    assert np.array(interval)[:, 1] == pytest.approx(3 + sides * 0.01, abs=1e-3)
    assert "not observed" in str(result)


def test_a_prediction_follows_a_curved_valley():
    result = solve(Problem(saturation, SATURATION, 1.5), RISING)
    top, rate = np.meshgrid(np.linspace(5, 60, 400), np.linspace(0.02, 1, 400))
    squares = np.sum((saturation(top[..., None], rate[..., None]) - RISING) ** 2, -1) / 1.5**2
    for function in (lambda top, rate: top * rate, lambda top, rate: top * -np.expm1(-20 * rate)):
        allowed = function(top, rate)[squares < squares.min() + Z**2]
        expected = allowed.min(), allowed.max()
        assert result.predict(function).interval == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("level", [1.5, 0.15])
def test_an_output_that_bends_follows_its_parameter(level):
    def model(top, rate):
        return {"level": saturation(top, rate), "steep": rate ** (-1.5 / level)}

    result = solve(Problem(model, SATURATION, level), {"level": saturation(20, 0.3)})
    expected = np.array(result.intervals["rate"][::-1]) ** (-1.5 / level)
    assert result.intervals["steep"] == pytest.approx(expected, rel=0.1)


def test_a_prediction_says_what_it_lacks():
    problem = Problem(line, LINE, 0.1)
    with pytest.raises(InputError, match="Did you mean 'slope'"):
        solve(problem, line(1, 0)).predict(lambda slop: slop)
    with pytest.raises(InputError, match="error bars were not asked for"):
        solve(problem, line(1, 0), uncertainty=False).predict(lambda slope: slope)


def test_every_form_of_a_result_has_the_interval(svpen, tmp_path):
    run = svpen(
        "solve", "--example", "decay", "--set", "data.noise=0.8", "--json", "--out", tmp_path / "a"
    )
    low, high = json.loads(run.out)["intervals"]["rate"]
    with (tmp_path / "a/results.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    cells = {name.split(" ")[0]: cell for name, cell in row.items()}
    assert (float(cells["rate_low"]), float(cells["rate_high"])) == (low, high)
    assert "95 % interval" in (tmp_path / "a/report.html").read_text()


@pytest.mark.parametrize("shared", [[], ["rate"]])
def test_the_profiles_of_a_joint_fit_serve_all_data_sets_at_once(shared):
    data = {f"set{i}": saturation(16 + 2 * i, 0.3) + 1.5 * noise(i, 6) for i in range(6)}
    joint = Problem.joint(dict.fromkeys(data, Problem(saturation, SATURATION, 1.5)), shared)
    result, measured = solve(joint, data), np.array([*data.values()])

    def squares(rate, top=None):
        """With the first set's top held, and all others at their best."""
        shape = saturation(1, rate)
        tops = measured @ shape / (shape @ shape)
        tops[0] = top or tops[0]
        return np.sum((tops[:, None] * shape - measured) ** 2) / 1.5**2

    def least(top=None):
        return minimize_scalar(squares, args=(top,), bounds=(0.02, 2)).fun

    if shared:
        rises = [least(end) - least() for end in result.intervals["set0.top"]]
        assert np.sqrt(rises) == pytest.approx([Z, Z], abs=0.06)
    else:
        expected = profile_of_top(measured[0], result.state["set0.top"])
        assert result.intervals["set0.top"] == pytest.approx(expected, rel=0.02)
    assert "confirmed" not in " ".join(result.notes) and max(result.runs.values()) < 45


def test_fits_that_leave_a_parameter_open_do_not_vouch_for_the_rest_of_a_batch():
    def straight_below_zero(top, rate):
        return saturation(top, rate) if top > 0 else top / 50 + rate * TIMES / 100

    problem = Problem(straight_below_zero, SATURATION | {"top": (-300, 60)}, 1.5)
    rows = np.vstack([np.full((8, len(TIMES)), -2.5), RISING])
    shared = Inverter(problem, "gauss-newton").solve_many(rows)[-1]
    alone = solve(Problem(saturation, SATURATION, 1.5), RISING)
    assert shared.intervals["top"] == pytest.approx(alone.intervals["top"], rel=0.05)


def test_an_interval_reaches_an_equally_good_state_however_short_the_budget():
    times = np.linspace(0, 5, 40)
    measured = np.random.default_rng(0).normal(2 * np.exp(-0.81 * times), 0.02)
    box = {"size": (0, 5), "root": (-2, 3)}
    problem = Problem(lambda size, root: size * np.exp(-(root**2) * times), box, 0.02)
    results = [solve(problem, measured, budget=calls, alternatives=4) for calls in range(26, 40, 2)]
    widened = [result for result in results if (result.uncertainty["root"] or 0) > 0.5]
    assert any("no calls were left" in " ".join(result.notes) for result in widened)
    for result in widened:
        assert result.intervals["root"] == pytest.approx((-0.91, 0.91), abs=0.02)
