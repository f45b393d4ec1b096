"""The example and the problem files of real measurements, against their published values."""

import tomllib
from importlib.resources import files
from pathlib import Path

import pytest

from svpen_core import Inverter, Problem

CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture
def solved(data_dir):
    def solve(name, **overrides):
        path = CASES / f"{name}.toml"
        table = tomllib.loads(path.read_text())
        for section, key in (("model", "lines"), ("data", "file")):
            overrides[f"{section}.{key}"] = table[section][key].replace("data/", f"{data_dir}/", 1)
        return Inverter(Problem.from_file(path, overrides)).solve_many()

    return solve


def test_the_example():
    path = files("svpen_spectroscopy") / "examples" / "co2" / "problem.toml"
    result = Inverter(Problem.from_file(path)).solve()
    assert result.verdict == "accepted"
    assert abs(result.state["temperature"] - 1500) < 3 * result.uncertainty["temperature"] < 15
    assert "approximate" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("co2-ringdown", {"mole_fraction": pytest.approx(425.4e-6, rel=0.005)}),
        ("o2-ringdown", {"mole_fraction": pytest.approx(0.01949, rel=0.01)}),
        (
            "co2-cell",
            {"temperature": pytest.approx(296, abs=5), "pressure": pytest.approx(0.839, rel=0.02)},
        ),
        ("h2o-furnace", {"temperature": pytest.approx(1273, rel=0.02)}),
    ],
)
def test_real_measurements(solved, name, published):
    (result,) = solved(name)
    assert result.verdict == "accepted"
    assert {key: result.state[key] for key in published} == published


def test_an_emission_spectrum_in_air_needs_almost_no_shift(solved):
    (result,) = solved("co2-emission")
    assert result.verdict == "accepted"
    assert abs(result.state["shift"]) < 0.15  # read as vacuum wavelengths, it would be 0.6


def test_the_shock_tube(solved):
    results = solved("co-shock-tube")
    assert len(results) == 37
    assert results[9].verdict == "accepted"
    assert results[9].state["temperature"] == pytest.approx(7515, rel=0.03)


def test_a_gas_out_of_equilibrium_is_rejected(solved):
    assert solved("co2-discharge")[0].verdict == "rejected"
