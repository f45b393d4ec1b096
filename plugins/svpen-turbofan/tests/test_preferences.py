"""Cost, mismatch and reward, against values worked out by hand and against known optima."""

import math

import numpy as np
import pytest

from svpen_core import InputError, Problem, solve

# The levels are 0.25, 0.5 and 0.9.
START = {
    "a": {"bounds": (0, 4), "start": 1},
    "b": {"bounds": (1, 100), "log": True, "start": 10},
    "c": {"bounds": (-10, 0), "start": -1},
}


def model(a, b, c):
    return {"total": a + b + c, "pair": [a, b]}


def value(error, observed=None, **parameters):
    return solve(Problem(model, START | parameters, errors=[error]), observed, budget=1).error


def test_cost_is_the_mean_level():
    assert value({"use": "cost"}) == pytest.approx(1.65 / 3)
    assert value({"use": "cost", "parameters": ["a", "c"]}) == pytest.approx(1.15 / 2)


def test_groups_weigh_their_levels_and_the_rest_count_once():
    groups = [{"parameters": ["a"], "weight": 2}, {"parameters": ["c"], "weight": 0.1}]
    assert value({"use": "cost", "groups": groups}) == pytest.approx((0.5 + 0.5 + 0.09) / 3)


def test_a_parameter_that_is_fixed_drops_out():
    groups = [{"parameters": ["a", "c"], "weight": 2}]
    assert value({"use": "cost", "groups": groups}, c=-1) == pytest.approx(1 / 2)
    assert value({"use": "cost", "parameters": ["c"]}, c=-1) == 0
    assert value({"use": "mismatch", "parameters": ["c"]}, c=-1) == 0


@pytest.mark.parametrize("dead_zone", [0, 0.1, 0.4])
def test_mismatch_is_the_standard_deviation_beyond_the_dead_zone(dead_zone):
    expected = max(np.std([0.25, 0.5, 0.9]) - dead_zone, 0)
    assert value({"use": "mismatch", "dead_zone": dead_zone}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"of": "total", "prefer": "high", "reference": 8}, math.exp(1 - 10 / 8)),
        ({"of": "total", "prefer": "low", "reference": 8}, math.exp(10 / 8 - 1)),
        ({"of": "total", "prefer": "high"}, math.exp(1 - 10 / 20)),
        ({"of": "c", "prefer": "high", "reference": -2}, math.exp(-0.5)),
        ({"of": "pair", "prefer": "low", "reference": 10}, (math.exp(-0.9) + 1) / 2),
    ],
)
def test_reward(settings, expected):
    assert value({"use": "reward", **settings}, {"total": 20}) == pytest.approx(expected)


def test_cost_spends_on_the_cheap_parameter_first():
    errors = [
        {"use": "band", "of": "total", "min": 1.5, "required": True},
        {"use": "cost", "groups": [{"parameters": ["a"], "weight": 0.1}], "weight": 0.1},
    ]
    result = solve(Problem(model, {"a": (0, 1), "b": (0, 1), "c": 0}, errors=errors), budget=100)
    assert result.verdict == "accepted"
    assert (result.state["a"], result.state["b"]) == pytest.approx((1, 0.5), abs=0.01)


@pytest.mark.parametrize(
    ("error", "parameters", "words"),
    [
        ({"use": "cost", "parameters": ["d"]}, {}, "'d'"),
        ({"use": "cost", "groups": [{"parameters": ["a"], "weight": 1}] * 2}, {}, "two groups"),
        ({"use": "mismatch"}, {"a": {"start": 1}}, "two bounds"),
        ({"use": "mismatch", "dead_zone": 0.6}, {}, "dead_zone"),
        ({"use": "reward", "of": "total", "prefer": "high", "reference": 0}, {}, "cannot be 0"),
        ({"use": "reward", "of": "total", "prefer": "high"}, {}, "no observed value"),
    ],
)
def test_bad_settings_are_refused(error, parameters, words):
    with pytest.raises(InputError, match=words):
        value(error, **parameters)
