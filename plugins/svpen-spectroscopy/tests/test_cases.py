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
            own = overrides.pop(key, table[section][key].removeprefix("data/"))
            overrides[f"{section}.{key}"] = own if own == "builtin" else str(data_dir / own)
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


def test_a_discharge_needs_its_vibrational_temperatures(solved):
    (result,) = solved("co2-discharge")
    published = {"temperature": 491, "bending_temperature": 517, "vibrational_temperature": 2641}
    assert result.verdict == "accepted"
    assert {name: result.state[name] for name in published} == pytest.approx(published, rel=0.1)
    one = {"model.vibration": None} | {f"parameters.{name}": None for name in published}
    (result,) = solved("co2-discharge", **one | {"parameters.temperature": [300, 3000]})
    assert result.verdict == "rejected"


@pytest.mark.parametrize(("torr", "thermometer"), [(56, 296.28), (101, 296.34)])
def test_a_thermometer_from_the_shape_of_one_line(solved, torr, thermometer):
    (result,) = solved("co2-line-shape", file=f"spectra/crds_CO2_air_{torr}Torr.csv")
    assert result.verdict == "accepted" and result.rms < 0.0006
    assert result.state["temperature"] == pytest.approx(thermometer, abs=2)


@pytest.mark.parametrize(("torr", "pressure"), [(19, "18.912 Torr"), (35, "34.97 Torr")])
def test_the_temperature_of_oxygen(solved, torr, pressure):
    free = {"parameters.temperature": [250, 350], "parameters.pressure": pressure}
    files = {"file": f"spectra/crds_O2_{torr}Torr.csv", "lines": "lines/O2_Aband_MATS_linelist.csv"}
    (result,) = solved("o2-ringdown", **files, **free)
    assert result.verdict == "accepted"
    assert abs(result.state["temperature"] - 297.87) < 3 * result.uncertainty["temperature"] < 15


def test_an_opus_file_brings_its_own_slit(solved):
    (result,) = solved("air-ftir")
    assert result.verdict == "accepted"
    assert abs(result.state["temperature"] - 301) < 3 * result.uncertainty["temperature"] < 25
    assert "blackman-harris-3 apodisation at a resolution of 4 cm-1" in " ".join(result.notes)
