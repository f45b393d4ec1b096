import json

import numpy as np
import pytest
from pde_cases import solution
from svpen_pde._components.models import Pde, PdeResidual
from svpen_pde._neural.networks import Collocation

from svpen_core import InputError, Problem, Region, Setup, solve

X, T = np.random.default_rng(0).random((2, 50))


def simulate(state=None, x=X, t=T, **settings):
    model = Pde(**{"domain": (0, 1), "x": list(x), "t": list(t)} | settings)
    model.prepare(Setup({}))
    return model.simulate(**state or {})


def test_a_beam():
    pinned = {"u": 0, "u_xx": 0}
    u = simulate(
        lhs="u_tt", coefficients={"u_xxxx": -4}, initial="sin(pi * x)", left=pinned, right=pinned
    )
    np.testing.assert_allclose(u, np.sin(np.pi * X) * np.cos(2 * np.pi**2 * T), atol=1e-4)


def test_boundary_values_that_change_in_time():
    ends = {"left": {"u": "exp(D * t)"}, "right": {"u_x": "exp(x + D * t)"}}
    u = simulate({"D": 0.7}, coefficients={"u_xx": "D"}, initial="exp(x)", **ends)
    np.testing.assert_allclose(u, np.exp(X + 0.7 * T), rtol=1e-5)


def test_burgers_against_finite_differences():
    ends = {"left": {"u": 0}, "right": {"u": 0}, "domain": (0, np.pi)}
    u = simulate(
        None, 3 * X, 4 * T, coefficients={"u_xx": 0.15, "u*u_x": -1}, initial="sin(x)", **ends
    )
    np.testing.assert_allclose(u, solution("burgers")(3 * X, 4 * T), atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"right": {}}, "condition at the right"),
        ({"initial": "open(x)"}, "cannot be evaluated"),
        ({"initial": "sin(x"}, "not an expression"),
        ({"domain": (0, 0.5)}, "hold every x"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        simulate(**{"coefficients": {"u_xx": 1}, "left": {"u": 0}, "right": {"u": 0}} | settings)


def test_the_example_fits_its_coefficient(svpen):
    result = json.loads(svpen("solve", "--example", "heat", "--json").out)
    assert result["verdict"] == "accepted"
    assert result["state"] == pytest.approx({"D": 1, "q": 1}, abs=0.002)


def test_the_residual_pins_what_the_data_leave_open():
    x, t = np.linspace(0, 3, 40), np.linspace(0, 1, 30)

    def field(rate, D):
        return np.exp(-rate * t[:, None]) * np.sin(2 * x)

    physics = PdeResidual(coefficients={"u_xx": "D"}, x=list(x), t=list(t))
    parameters = {"rate": (0.1, 3), "D": (0.01, 2)}
    problem = Problem(
        model=field, parameters=parameters, noise=0.01, errors=["chi-square", physics]
    )
    state = solve(problem, field(1.2, 0).ravel(), solver="gauss-newton").state
    assert state == pytest.approx({"rate": 1.2, "D": 0.3}, rel=0.02)


def test_collocation_points():
    known = np.column_stack([X, T])
    region = Region(np.zeros(2), np.ones(2), known, np.random.default_rng(0))
    points = Collocation().propose(200, region)
    assert points.shape == (200, 2) and np.isin(points[:, 0], X).sum() == 50
    assert np.isin(Collocation(share=1).propose(200, region), known).all()
