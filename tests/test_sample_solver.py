"""The manual's sample solver is judged as the built-in ones are: by the state that it reaches."""

import re
from pathlib import Path

import numpy as np
import pytest

from svpen_core import Problem, solve

MANUAL = Path(__file__).parent.parent / "docs" / "plugins.md"
TIME = np.linspace(0, 4, 50)
BOUNDS = {"size": (0.5, 4), "rate": (0.1, 5)}


def decay(size, rate):
    return size * np.exp(-rate * TIME)


MEASURED = decay(2.5, 1.3) + np.random.default_rng(0).normal(0, 0.01, TIME.size)


@pytest.fixture(scope="module")
def shrinking():
    text = MANUAL.read_text(encoding="utf-8")
    code = re.search(r"# file: tank/svpen_tank/solver.py\n(.*?)```", text, re.DOTALL)[1]
    names = {"__name__": __name__}
    exec(code, names)
    return names["Shrinking"]


@pytest.mark.parametrize(
    ("bounds", "noise", "verdict", "cause"),
    [
        (BOUNDS, 0.01, "accepted", None),
        (BOUNDS, None, "unchecked", None),
        (BOUNDS | {"rate": (0.1, 1.2)}, 0.01, "rejected", "bounds"),
        (BOUNDS, 0.004, "rejected", "model"),
    ],
)
def test_it_gets_the_verdict_and_error_bars_of_gauss_newton(
    shrinking, bounds, noise, verdict, cause
):
    problem = Problem(decay, bounds, noise=noise)
    sample = solve(problem, MEASURED, solver=shrinking(rounds=60))
    built_in = solve(problem, MEASURED, solver="gauss-newton")
    assert sample.state == pytest.approx(built_in.state, rel=1e-4)
    assert (sample.verdict, sample.cause) == (built_in.verdict, built_in.cause) == (verdict, cause)
    assert sample.covariance == pytest.approx(built_in.covariance, rel=1e-3, nan_ok=True)
    assert sample.uncertainty["size"] == pytest.approx(built_in.uncertainty["size"], rel=1e-3)
    assert (sample.doubts, sample.notes) == (built_in.doubts, built_in.notes)


def test_other_starts_stay_within_the_budget(shrinking):
    problem = Problem(decay, BOUNDS, noise=0.004)
    result = solve(problem, MEASURED, solver=shrinking(rounds=60), budget=250)
    assert result.cause == "search" and "did not confirm this minimum" in result.reason
    assert result.calls <= 250


def test_it_is_told_when_it_stops_short_of_the_minimum(shrinking):
    result = solve(Problem(decay, BOUNDS, noise=0.01), MEASURED, solver=shrinking(rounds=2))
    assert result.verdict == "rejected"
    assert "stopped before it reached a minimum" in result.reason


def test_its_report_outlasts_the_end_of_the_budget(shrinking):
    result = solve(Problem(decay, BOUNDS, noise=0.01), MEASURED, solver=shrinking(), budget=20)
    assert result.calls == 20
    assert len(result.trace["least error"]) >= 4
