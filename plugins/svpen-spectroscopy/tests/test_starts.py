"""Fits that are given little help: wide bounds, or no noise level."""

import numpy as np
import pytest

from svpen_core import Inverter, Problem, solve

WIDE = {"temperature": (300, 3000), "mole_fraction": (0, 1)}


@pytest.mark.parametrize("quantity", ["absorbance", "transmittance", "intensity", "radiance"])
@pytest.mark.parametrize("shift", [-2.6, 0.9])
def test_a_shift_of_many_line_widths_is_found(problem, spectrum, quantity, shift):
    axis = np.linspace(2180, 2140, 3000)
    clean = spectrum(axis, {"shift": shift}, quantity=quantity)
    measured = clean + np.random.default_rng(0).normal(0, 0.005 * np.ptp(clean), len(axis))
    result = solve(problem(axis, WIDE | {"shift": (-4, 4)}, quantity=quantity), measured)
    assert result.state["shift"] == pytest.approx(shift, abs=1e-3)
    assert result.state["temperature"] == pytest.approx(800, rel=0.02)


def test_bounds_whose_middle_is_black(problem, spectrum):
    axis, settings = np.linspace(2340, 2350, 500), {"molecule": "CO2", "quantity": "absorptivity"}
    measured = spectrum(axis, {"mole_fraction": 1e-4, "path_length": 500}, **settings)
    result = solve(problem(axis, WIDE | {"path_length": 500}, **settings), measured)
    assert result.state["mole_fraction"] == pytest.approx(1e-4, rel=0.01)


@pytest.mark.parametrize(
    ("settings", "fixed"),
    [
        ({"quantity": "intensity"}, {"path_length": 300}),
        ({"quantity": "ringdown", "unit": "ns"}, {"offset": 0.01}),
    ],
)
def test_error_bars_cover_without_a_stated_noise(problem, spectrum, settings, fixed):
    clean = spectrum(None, fixed, **settings)
    rows = clean + np.random.default_rng(0).normal(0, 0.002 * clean.max(), (80, len(clean)))
    made = problem(None, fixed | {"mole_fraction": (0.001, 0.1)}, exact="all", **settings)
    results = Inverter(made).solve_many(rows)
    scores = [(r.state["mole_fraction"] - 0.01) / r.uncertainty["mole_fraction"] for r in results]
    assert {result.verdict for result in results} == {"unchecked"}
    assert 0.75 < np.sqrt(np.mean(np.square(scores))) < 1.3


def test_plots_name_the_quantity_in_each_data_set(problem, spectrum):
    axis = np.linspace(4600, 4650, 900)
    settings = {"axis_unit": "nm", "quantity": "intensity"}
    part = problem(axis, {"temperature": (300, 3000)}, **settings)
    light = 7 * spectrum(axis, **settings)
    result = solve(Problem.joint({"a": part, "b": part}, ["temperature"]), {"a": light, "b": light})
    upper, lower = result.plot()["Measurement, fit and residual: b"].axes
    assert (lower.get_xlabel(), upper.get_ylabel()) == ("wavelength (nm)", "intensity")
    assert upper.lines[0].get_ydata() == pytest.approx(light)
