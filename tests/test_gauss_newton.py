"""Batches: the table only proposes, and answers equal those found one at a time."""

import numpy as np
import pytest
from scipy.optimize import least_squares

from svpen_core import ForwardModel, Inverter, Problem, solve

X = np.linspace(-1, 1, 80)
BOX = {"depth": (0.2, 3), "width": (0.1, 0.6)}


def dip(depth, width):
    depth, width = np.expand_dims(depth, -1), np.expand_dims(width, -1)
    return np.exp(-depth / (1 + (X / width) ** 2))


def batch(count, seed=0):
    rng = np.random.default_rng(seed)
    truths = rng.uniform(*np.array([*BOX.values()]).T, (count, 2))
    return dip(*truths.T) + 0.005 * rng.standard_normal((count, X.size))


def vectorized(function, noise=0.005, **options):
    return Problem(
        {"use": "function", "target": function, "vectorized": True}, BOX, noise, **options
    )


@pytest.mark.parametrize("noise", [0.005, None, "1 %"])
@pytest.mark.parametrize("count", [5, 40, 600])
def test_a_batch_gives_the_answers_of_scipy(count, noise):
    rows = batch(count) + 0.005 * (noise == "1 %")
    results = Inverter(vectorized(dip, noise, correlated=False), "gauss-newton").solve_many(rows)
    for row, result in list(zip(rows, results, strict=True))[:: count // 5]:
        level = 0.01 * result.output if noise == "1 %" else 0.005
        peer = least_squares(lambda x, y=row, s=level: (dip(*x) - y) / s, [1, 0.3], xtol=1e-12)
        variance = 1 if noise else 2 * peer.cost / (X.size - 2)
        deviations = np.sqrt(variance * np.diag(np.linalg.inv(peer.jac.T @ peer.jac)))
        assert np.all(np.abs([*result.state.values()] - peer.x) < 0.1 * deviations)
        assert [*result.uncertainty.values()] == pytest.approx(deviations, rel=0.02)
        assert result.output == pytest.approx(dip(**result.state), rel=1e-12)


def test_a_large_batch_needs_little_more_than_one_call_each():
    runs = []
    problem = vectorized(lambda depth, width: runs.append(len(depth)) or dip(depth, width))
    results = Inverter(problem, "gauss-newton").solve_many(batch(2000))
    assert sum(result.calls for result in results) == sum(runs) < 2500


def test_a_model_that_no_table_fits_is_still_solved():
    def stepped(depth, width):
        return dip(depth, width) + 0.1 * np.abs(depth - 1.3)[:, None] * X

    truths = np.random.default_rng(1).uniform([0.3, 0.15], [2.9, 0.55], (200, 2))
    results = Inverter(vectorized(stepped), "gauss-newton").solve_many(stepped(*truths.T))
    assert np.array([[*r.state.values()] for r in results]) == pytest.approx(truths, rel=1e-4)


def test_one_state_that_raises_does_not_fail_its_batch():
    def fragile(depth, width):
        if (depth > 2.95).any():
            raise OverflowError
        return dip(depth, width)

    rows = dip(np.linspace(0.5, 2.5, 30), np.full(30, 0.3))
    results = Inverter(vectorized(fragile), "gauss-newton").solve_many(rows)
    assert {result.verdict for result in results} == {"accepted"}


def test_restarts_leave_a_local_minimum():
    problem = Problem(lambda pitch: np.sin(pitch * X), {"pitch": (1, 30)}, 0.01)
    result = solve(problem, np.sin(27 * X), solver="gauss-newton")
    assert result.state["pitch"] == pytest.approx(27, abs=1e-3)


def test_a_first_guess_is_run_once_with_its_derivatives():
    times, asked = np.linspace(0, 4, 40), []

    class Guessed(ForwardModel):
        differentiable = True

        def simulate(self, k):
            asked.append(k)
            return np.exp(-k * times)

        def derivatives(self, names, k):
            output = self.simulate(k)
            return output, (-times * output)[None]

        def first_guess(self, values, noise):
            return {"k": np.full(len(values), 1.25)}

    result = solve(Problem(Guessed(), {"k": (0.5, 5)}, 0.003), np.exp(-times))
    assert result.state["k"] == pytest.approx(1, abs=1e-4)
    assert asked[0] == pytest.approx(1.25) and asked.count(asked[0]) == 1
