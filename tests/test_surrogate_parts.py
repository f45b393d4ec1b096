"""The surrogate's mathematics, against finite differences and linear programming."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

from svpen_core import Inverter, Problem
from svpen_core._base.archive import MAX_CALLS, Archive
from svpen_core._components.solvers.surrogate.reduced_basis import ReducedBasis, ReducedResiduals
from svpen_core._numerics.gaussian_process import GaussianProcess, Hyperparameters
from svpen_core._numerics.nonsmooth import minimise
from svpen_core._spec.objective import Objective

ANCHOR = np.array([0.3, 0.6, 0.5])


def smooth(x):
    return np.stack([np.sin(3 * x[..., 0] * x[..., 1]), np.exp(x[..., 2] - x[..., 0])], axis=-1)


def process(moves, values=None):
    changes = smooth(ANCHOR + moves) - smooth(ANCHOR)
    prior, noise = Hyperparameters(np.array([0.3, -0.5, 0])), np.zeros(len(moves) + 1)
    if values is not None:
        prior.values = values
    return GaussianProcess(prior, ANCHOR, moves, changes, noise, np.ones(3), ANCHOR - 0.5)


def differences(function, point, step):
    moves = step * np.eye(len(point))
    return np.array([function(point + move) - function(point - move) for move in moves]) / 2 / step


def test_the_process_passes_through_its_calls_and_its_jacobian_is_its_own():
    moves = np.random.default_rng(0).uniform(-0.4, 0.4, (12, 3))
    model, point = process(moves), ANCHOR + 0.1
    changes = smooth(ANCHOR + moves) - smooth(ANCHOR)
    assert model.predict(ANCHOR + moves)[0] == pytest.approx(changes, abs=1e-5)
    table, covariance = model.linearise(point)
    assert covariance[0, 0] == pytest.approx(model.predict(point[None])[1][0])
    jacobian = differences(lambda x: model.predict(x[None])[0][0], point, 1e-5)
    assert table[1:] == pytest.approx(jacobian, abs=1e-6)


def test_probes_a_ten_millionth_apart_act_as_derivatives():
    far = np.random.default_rng(0).uniform(-0.4, 0.4, (6, 3))
    jacobian = process(np.vstack([far, 1e-7 * np.eye(3)])).linearise(ANCHOR)[0][1:]
    assert jacobian == pytest.approx(differences(smooth, ANCHOR, 1e-5), abs=1e-5)


def test_the_likelihoods_gradient():
    rng = np.random.default_rng(1)
    moves = rng.uniform(-0.4, 0.4, (10, 3))
    values = process(moves).hyperparameters.values + 0.3 * rng.standard_normal(17)
    expected = differences(lambda v: process(moves, v).neg_log_likelihood, values, 1e-5)
    assert process(moves, values)._likelihood_gradient() == pytest.approx(expected, abs=1e-4)


def test_fits_of_one_step_each_keep_learning():
    moves = np.random.default_rng(0).uniform(-0.4, 0.4, (80, 3))
    changes, noise = np.sin(moves @ [[20], [1], [0]] + [0, 1]) - np.sin([0, 1]), np.zeros(81)

    def fitted(steps):
        prior = Hyperparameters(np.zeros(3))
        for count in steps:
            model = GaussianProcess(prior, ANCHOR, moves, changes, noise, np.ones(3), 0 * ANCHOR)
            model = model.fit(count)
        return model.neg_log_likelihood

    assert fitted([1] * 100) < fitted([20])


def test_a_full_basis_keeps_the_latest_call_and_owns_up_to_what_it_drops():
    rng, archive = np.random.default_rng(0), Archive(1)
    points, outputs = rng.uniform(size=(130, 1)), rng.normal(size=(130, 600))
    basis = ReducedBasis(archive, lambda _, found: found - 1, points[0], outputs[0])
    view = ReducedResiduals(basis, outputs[0] - 1, 1000)
    archive.add(points, outputs)
    _, residuals, lost = view.rows()
    assert basis.rotations > 0
    assert residuals[-1] @ residuals[-1] == pytest.approx(np.sum((outputs[-1] - 1) ** 2))
    assert lost[-1] == 0 < lost[1]


@pytest.mark.parametrize("seed", range(5))
def test_the_basis_stays_orthonormal_when_calls_add_nothing_but_rounding(seed):
    rng, axis = np.random.default_rng(seed), np.linspace(0, 10, 3000)
    peaks = 1 / (1 + (axis - rng.uniform(4, 6, (12, 1))) ** 2)
    outputs = np.vstack([peaks, rng.normal(size=(200, 12)) @ np.linalg.svd(peaks, False)[2]])
    points = rng.uniform(size=(len(outputs), 3))
    basis = ReducedBasis(Archive(3), lambda _, found: found, points[0], 0 * axis)
    basis.add(points, outputs)
    assert basis.vectors @ basis.vectors.T == pytest.approx(np.eye(basis.rank), abs=1e-9)


def test_the_archive_gives_its_latest_calls_in_order():
    archive, points = Archive(1), np.arange(MAX_CALLS + 10.0)[:, None]
    for part in np.split(points, 2):
        archive.add(part, -part)
    assert np.array_equal(archive.since(0)[0], points[10:])
    assert np.array_equal(archive.since(archive.added - 20)[1], -points[-20:])


@pytest.mark.parametrize("order", [1, "max"])
@pytest.mark.parametrize("count", [20, 1500])
def test_kinks_are_exact(order, count):
    rng = np.random.default_rng(0)
    mix = rng.normal(size=(6, count))
    measured = rng.uniform(size=6) @ mix + 0.1 * rng.normal(size=count)
    problem = Problem(
        lambda **x: [*x.values()] @ mix,
        dict.fromkeys("abcdef", (0, 1)),
        errors={"use": "norm", "order": order},
    )
    objective = Objective(problem, problem.observe([measured]))
    point = minimise(objective, lambda x: (x @ mix, mix), np.full(6, 0.5), np.zeros(6), np.ones(6))
    slack = sparse.eye(count) if order == 1 else sparse.csr_matrix(np.ones((count, 1)))
    exact = linprog(
        np.r_[np.zeros(6), np.ones(slack.shape[1])],
        sparse.bmat([[mix.T, -slack], [-mix.T, -slack]]),
        np.r_[measured, -measured],
        bounds=[(0, 1)] * 6 + [(0, None)] * slack.shape[1],
    )
    assert objective.errors(point[None], (point @ mix)[None]) == pytest.approx(exact.fun, rel=1e-6)


def test_the_basis_of_very_long_outputs_stays_within_its_memory(monkeypatch):
    monkeypatch.setattr("svpen_core._components.solvers.surrogate.reduced_basis.MAX_BYTES", 0)
    t = np.linspace(0, 4, 5000)
    box = {"a": (0.01, 500), "k": (0.01, 60)}
    problem = Problem(lambda a, k: a * np.exp(-k * t) * np.cos(k * t), box, noise=0.01)
    states = np.random.default_rng(0).uniform((1, 0.5), (400, 50), (8, 2))
    inverter = Inverter(problem, budget=200)
    results = inverter.solve_many([problem.simulate(a=a, k=k) for a, k in states])
    assert np.allclose([list(result.state.values()) for result in results], states, rtol=1e-3)
    basis = inverter.solver._shared.basis
    assert basis.rotations > 0 and len(basis._vectors) == 13
