"""What the loop does with components that are written or passed in with ordinary mistakes."""

import numpy as np
import pytest

from svpen_core import (
    Ask,
    ChiSquare,
    ErrorComponent,
    ForwardModel,
    InputError,
    Inverter,
    Jacobian,
    NoiseModel,
    Problem,
    Report,
    Solver,
    solve,
)

TIMES, NOISE = np.linspace(0, 4, 40), 0.02
BOUNDS = {"a": (0, 10), "k": (0.1, 5)}
NEAR = np.array([[0.2, 0.245]])


def decay(a, k):
    return a * np.exp(-k * TIMES)


DATA = decay(2, 1.3) + np.random.default_rng(0).normal(0, NOISE, len(TIMES))


def problem(**more):
    return Problem(decay, BOUNDS, NOISE, **more)


def solver_of(function, several=False):
    class Mine(Solver):
        def search(self, search):
            return function(search)

        def together(self, problem):
            return several

    return Mine


def ask_once(search):
    yield Ask(NEAR)


@pytest.mark.parametrize("errors", [ChiSquare, [ChiSquare]])
def test_an_error_may_be_given_as_its_class(errors):
    assert solve(problem(errors=errors), DATA).state == solve(problem(), DATA).state


def test_a_solver_and_a_noise_model_may_be_given_as_classes():
    class Normal(NoiseModel):
        def log_density(self, observed, predicted):
            return -0.5 * ((observed - predicted) / NOISE) ** 2

        def draw(self, predicted, rng):
            return rng.normal(predicted, NOISE)

    result = solve(Problem(decay, BOUNDS, Normal), DATA, solver=solver_of(ask_once))
    assert result.error == pytest.approx(np.sum((decay(**result.state) - DATA) ** 2) / NOISE**2)


@pytest.mark.parametrize(
    "write",
    [
        lambda search: search.objective.observations.values.fill(0),
        lambda search: search.objective.observations.noise.fill(9),
        lambda search: search.objective.weights.fill(0),
        lambda search: search.space.upper.fill(0.5),
        lambda search: search.space.start.fill(0.5),
        lambda search: setattr(search.criterion, "target", 1e9),
    ],
)
def test_a_solver_cannot_write_to_its_search(write):
    def search(search):
        yield Ask(NEAR)
        write(search)

    data, noise = DATA.copy(), np.full(len(DATA), NOISE)
    with pytest.raises((ValueError, AttributeError), match="read-only"):
        solve(Problem(decay, BOUNDS, noise), data, solver=solver_of(search))
    assert data.flags.writeable
    assert noise.flags.writeable


def test_a_solver_may_write_to_what_it_is_told():
    def search(search):
        tell = yield Ask(np.vstack([NEAR, [0.9, 0.9]]))
        tell.errors[:] = 0

    assert not solve(problem(), DATA, solver=solver_of(search)).alternatives
