"""A valley that folds back has a second minimum, which may pass too."""

import numpy as np
import pytest

from svpen_core import Inverter, Problem, solve

AXIS, NOISE = np.linspace(-1, 1, 300), 0.005
BOX = {"heat": (0.3, 3), "amount": (0, 3)}


def line(heat, amount, side=0.0):
    """Its width is least at a heat of 1. Only a weak neighbour tells hot from cold."""
    width = 0.05 * (heat + 1 / heat)
    neighbour = (0.012 * heat + side) * np.exp(-(((AXIS - 0.6) / 0.1) ** 2))
    return amount * (np.exp(-((AXIS / width) ** 2)) + neighbour)


def noisy(clean, seed):
    return clean + np.random.default_rng(seed).normal(0, NOISE, np.shape(clean))


def of_truth(measured, clean):
    return np.sum((measured - clean) ** 2, axis=-1) / NOISE**2


@pytest.mark.parametrize("solver", ["surrogate", "gauss-newton"])
@pytest.mark.parametrize("heat", [0.65, 0.75, 0.8, 1.3])
@pytest.mark.parametrize("parameters", [BOX, {"heat": {"start": 2}, "amount": {"start": 0.5}}])
def test_the_better_end_of_a_fold_is_found(solver, heat, parameters):
    measured = noisy(clean := line(heat, 1), 0)
    result = solve(Problem(line, parameters, NOISE), measured, solver=solver)
    assert result.verdict == "accepted"
    assert result.error <= of_truth(measured, clean)


def test_every_row_of_a_batch_gets_the_better_end():
    clean = np.array([line(heat, 1) for heat in np.linspace(0.5, 2, 14)])
    measured = noisy(clean, 1)
    results = Inverter(Problem(line, BOX, NOISE), solver="gauss-newton").solve_many(measured)
    assert (np.array([result.error for result in results]) <= of_truth(measured, clean) + 0.1).all()


def test_a_stream_with_no_fold_is_probed_only_once():
    def decay(rate, amount):
        return amount * np.exp(-rate * (AXIS + 1))

    def calls(restarts):
        problem = Problem(decay, {"rate": (0, 5), "amount": (0, 3)}, NOISE)
        inverter = Inverter(problem, solver={"use": "gauss-newton", "restarts": restarts})
        return [inverter.solve(noisy(decay(2, 1), seed)).calls for seed in range(4)]

    assert np.subtract(calls(12), calls(0)).tolist() == [2, 0, 0, 0]


@pytest.mark.parametrize("solver", ["surrogate", "gauss-newton"])
def test_the_interval_spans_an_end_that_a_nuisance_parameter_would_favour(solver):
    measured = noisy(line(1.35, 1, side=-0.007), 2)

    def interval(sd):
        problem = Problem(line, BOX | {"side": {"value": 0, "sd": sd}}, NOISE)
        result = solve(problem, measured, solver=solver)
        assert result.verdict == "accepted"
        assert result.state["heat"] == pytest.approx(1 / 1.35, abs=0.02)
        return result.intervals["heat"]

    assert interval(0)[1] < 0.8
    assert 1.35 < interval(0.01)[1] < 1.4
