"""The ends of the ranges, on problems where geometry gives them."""

import numpy as np
import pytest

from svpen_core import Problem, solve


def product(a, b):
    return {"product": a * b}


def test_a_curved_valley_is_followed_to_its_ends():
    problem = Problem(product, {"a": (0.1, 10), "b": (1, 4)}, noise={"product": 0.05})
    result = solve(problem, {"product": 6}, alternatives=1)
    slack = 0.05 * result.threshold**0.5
    assert result.ranges["b"] == pytest.approx((1, 4), abs=0.01)
    assert result.ranges["a"] == pytest.approx(((6 - slack) / 4, 6 + slack), abs=0.05)
    assert all(abs(s["a"] * s["b"] - 6) <= slack for s in result.alternatives)
    assert "were sought" in result.notes[-1]


@pytest.mark.parametrize("seed", range(4))
def test_a_plane_through_a_box(seed):
    slopes = np.random.default_rng(seed).uniform(0.5, 2, 5)
    names = list("abcde")

    def plane(**state):
        return {"sum": slopes @ [state[name] for name in names]}

    problem = Problem(plane, dict.fromkeys(names, (0, 1)), noise={"sum": 0.005})
    result = solve(problem, {"sum": 0.4}, alternatives=1, seed=seed)
    highest = (0.4 + 0.005 * result.threshold**0.5) / slopes
    for name, high in zip(names, highest, strict=True):
        assert result.ranges[name] == pytest.approx((0, high), abs=0.01)


def test_requirements_bound_the_ranges_of_a_design():
    def radius(x, y):
        return {"radius": np.hypot(x - 1, 2 * y)}

    errors = [{"use": "band", "of": "radius", "max": 1, "required": True}]
    result = solve(Problem(radius, {"x": (-1, 4), "y": (-1, 2)}, errors=errors), alternatives=1)
    assert result.ranges["x"] == pytest.approx((0, 2), abs=0.04)
    assert result.ranges["y"] == pytest.approx((-0.5, 0.5), abs=0.03)


def test_ranges_that_were_not_sought_or_not_finished_say_so():
    problem = Problem(product, {"a": (0.1, 10), "b": (1, 4)}, noise={"product": 0.05})
    assert "only a sample" in solve(problem, {"product": 6}).notes[-1]
    full, warned = solve(problem, {"product": 6}, alternatives=1), []
    for budget in range(full.calls - 15, full.calls):
        short = solve(problem, {"product": 6}, alternatives=1, budget=budget)
        assert short.calls <= budget
        warned.append("too narrow" in " ".join(short.notes))
        assert warned[-1] or short.ranges == full.ranges
    assert warned[0]


@pytest.mark.parametrize("seed", [0, 1, 5])
def test_a_state_on_the_slope_of_the_only_minimum_is_no_other_answer(seed):
    t = np.linspace(0, 4, 12)
    measured = 2 * np.exp(-1.3 * t) + np.random.default_rng(seed).normal(0, 0.3, t.size)
    problem = Problem(lambda a, k: a * np.exp(-k * t), {"a": (0.1, 10), "k": (0.1, 20)}, 0.3)
    assert solve(problem, measured).alternatives == []
