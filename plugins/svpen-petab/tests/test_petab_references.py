"""PEtab's own test suite, and eight problems of its benchmark collection."""

import numpy as np
import pandas as pd
import pytest
import yaml
from svpen_petab import simulate

KEYS = ["observableId", "simulationConditionId", "time"]
# AMICI's, at the nominal values.
LOG_LIKELIHOODS = {"Boehm": -138.222, "Sneyd": 319.792, "Zheng": 278.334}


@pytest.mark.parametrize("case", [f"{number:04}" for number in range(1, 21)])
def test_a_case_of_the_suite(case, data_dir):
    folder = data_dir / "petab" / "test-suite" / case
    answer = yaml.safe_load((folder / f"_{case}_solution.yaml").read_text())
    found = simulate(folder / f"_{case}.yaml")
    assert found.log_likelihood == pytest.approx(answer["llh"], abs=1e-5)
    assert found.chi2 == pytest.approx(answer["chi2"], abs=1e-5)
    expected = pd.read_csv(folder / "_simulations.tsv", sep="\t")
    pd.testing.assert_frame_equal(found.table[KEYS], expected[KEYS], check_dtype=False)
    assert np.allclose(found.table["simulation"], expected["simulation"], atol=1e-6)


def benchmark(data_dir, name):
    (file,) = (data_dir / "petab" / "benchmarks").glob(f"{name}*/*.yaml")
    return file, pd.read_csv(next(file.parent.glob("simulatedData*")), sep="\t")


@pytest.mark.parametrize("name", LOG_LIKELIHOODS)
def test_a_stated_likelihood(name, data_dir):
    found = simulate(benchmark(data_dir, name)[0])
    assert found.log_likelihood == pytest.approx(LOG_LIKELIHOODS[name], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "share"),
    [("Boehm", 1e-5), ("Bruno", 1e-5), ("Crauste", 1e-3), ("Elowitz", 1e-5), ("Fujita", 5e-3)],
)
def test_simulated_data(name, share, data_dir):
    file, expected = benchmark(data_dir, name)
    difference = simulate(file).table["simulation"] - expected["simulation"]
    assert difference.abs().max() < share * expected["simulation"].max()


def test_sneyds_simulated_data_whose_conditions_are_in_another_order(data_dir):
    file, expected = benchmark(data_dir, "Sneyd")
    found = simulate(file).table
    curves = [
        np.array(sorted(group["simulation"].tolist() for _, group in table.groupby(KEYS[1])))
        for table in (found, expected)
    ]
    assert np.allclose(*curves, atol=1e-5)


def test_perelsons_simulated_data_which_are_not_those_of_the_nominal_values(data_dir):
    file, expected = benchmark(data_dir, "Perelson")
    # Least squares on a linear scale gives these.
    found = simulate(file, {"c": 1.863925, "delta": 0.657894})
    assert np.allclose(found.table["simulation"], expected["simulation"], rtol=1e-5)


def test_zhengs_simulated_data_which_are_a_copy_of_the_measurements(data_dir):
    file, expected = benchmark(data_dir, "Zheng")
    z = (simulate(file).table["simulation"] - expected["simulation"]) / expected["noiseParameters"]
    assert z @ z == pytest.approx(len(z), abs=0.01)
