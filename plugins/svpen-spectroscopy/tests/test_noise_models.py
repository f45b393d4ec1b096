"""Every noise model, on spectra with black points, under a baseline that multiplies or adds."""

import numpy as np
import pytest

from svpen_core import Inverter

AXIS = np.arange(2375, 2395, 0.1)
TRUTH = {"temperature": 1500, "mole_fraction": 0.06}
FREE = {"temperature": (600, 2000), "mole_fraction": (0.01, 0.15)}
BOTH = {"use": "gaussian", "sd": "estimate", "relative": "estimate"}
# The noise, a draw of it, and the deviation that the temperature has under it at most.
NOISES = {
    "counts": ("poisson", lambda rng, y: rng.poisson(400 * y), 40),
    "few counts": ("poisson", lambda rng, y: rng.poisson(8 * y), 300),
    "stated t": (
        {"use": "student", "scale": 0.005},
        lambda rng, y: y + 0.005 * rng.standard_t(4, y.shape),
        8,
    ),
    "t": ("student", lambda rng, y: y + 0.005 * rng.standard_t(4, y.shape), 8),
    "log-normal": ("log-normal", lambda rng, y: y * rng.lognormal(0, 0.01, y.shape), 4),
    "relative": ("2 %", lambda rng, y: rng.normal(y, 0.02 * y), 8),
    "both": (BOTH, lambda rng, y: rng.normal(y, np.hypot(0.003, 0.02 * y)), 15),
}


@pytest.mark.parametrize("baseline", [{"degree": 1}, {"spline": 5.0}])
@pytest.mark.parametrize("name", NOISES)
def test_a_batch_with_a_baseline_gives_the_truth_within_its_bars(problem, name, baseline):
    noise, draw, widest = NOISES[name]
    light = problem(AXIS, TRUTH, molecule="CO2", quantity="transmittance").simulate()
    rows = draw(np.random.default_rng(0), np.tile(light * np.linspace(0.8, 1, 200), (2, 1))) * 1.0
    rows[1, 50:60] = np.nan
    model = {"molecule": "CO2", "quantity": "intensity", "baseline": baseline, "exact": "all"}
    for result in Inverter(problem(AXIS, FREE, options={"noise": noise}, **model)).solve_many(rows):
        bar = result.uncertainty["temperature"]
        assert result.verdict != "rejected"
        assert abs(result.state["temperature"] - 1500) < 3.5 * bar
        assert bar < widest * (3 if "spline" in baseline else 1)


@pytest.mark.parametrize("baseline", [{"degree": 1}, {"spline": 5.0}])
def test_an_added_baseline_may_turn_a_log_normal_prediction_negative_on_the_way(problem, baseline):
    exact = problem(AXIS, TRUTH, molecule="CO2").simulate()
    measured = exact * np.random.default_rng(0).lognormal(0, 0.01, AXIS.size)
    model = {"molecule": "CO2", "baseline": baseline, "exact": "all"}
    result, gaussian = (
        Inverter(problem(AXIS, FREE, options={"noise": noise}, **model)).solve(measured)
        for noise in ("log-normal", "1 %")
    )
    assert result.state["temperature"] == pytest.approx(1500, abs=4)
    for name in FREE:
        assert result.uncertainty[name] == pytest.approx(gaussian.uncertainty[name], rel=0.15)
