"""Table 1 of the SVPEN paper, on the examples as they ship."""

import json
from importlib.resources import files
from statistics import median

import numpy as np
import pytest

from svpen_core import Inverter, Problem, solve, train

COLD, HOT = {"temperature": 300, "mole_fraction": 0.03}, {"temperature": 3000, "mole_fraction": 0.3}
# The true state, the threshold and the paper's iterations.
CASES = {
    "cold": (COLD, 0.15, 588),
    "hot": (HOT, 0.1, 111),
    "shifted": (COLD, 0.15, 245),
    "expanded": (COLD, 0.15, 441),
    "emission": (HOT, 0.15, 602),
}


def example(case, changes=None):
    path = files("svpen_spectroscopy") / f"examples/paper-{case}/problem.toml"
    return Problem.from_file(str(path), changes)


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    domain = {"parameters.temperature": [600, 2000], "parameters.mole_fraction": [0.05, 0.07]}
    return train(example("cold", domain), tmp_path_factory.mktemp("paper") / "g1.safetensors")


@pytest.mark.parametrize("case", CASES)
def test_algorithm_1_needs_under_half_the_papers_iterations(case):
    problem, (_, threshold, iterations) = example(case), CASES[case]
    results = [solve(problem, solver="svpen", seed=seed) for seed in range(5)]
    assert all(result.verdict == "accepted" and result.error <= threshold for result in results)
    assert median(result.iterations or 0 for result in results) <= iterations / 2


@pytest.mark.parametrize("case", CASES)
def test_the_default_solver_recovers_the_state(case):
    state = solve(example(case, {"threshold": None})).state
    assert {name: state[name] for name in COLD} == pytest.approx(CASES[case][0], rel=1e-3)


@pytest.mark.parametrize("options", [[], ["--solver", "svpen"]], ids=["default", "svpen"])
def test_the_mismatch_is_blamed_on_the_model(svpen, options):
    run = svpen("solve", "--example", "paper-mismatch", "--json", *options)
    result = json.loads(run.out)
    assert (run.status, result["verdict"]) == (1, "rejected")
    assert result["reason"].startswith("The model cannot explain the data")
    # The paper ends at 1370.4 K and 0.044, with an error of 0.578.
    found = [result["state"]["temperature"], result["state"]["mole_fraction"], result["error"]]
    assert found == pytest.approx([1370.4, 0.044, 0.578], rel=0.05)


def test_the_estimator_is_within_a_kelvin_and_its_guesses_pass(training):
    assert training.sizes == (7000, 1500, 1500)
    assert training.errors["temperature"]["median"] < 1
    states = np.random.default_rng(1).uniform([600, 0.05], [2000, 0.07], (200, 2))
    spectra = [training.problem.simulate(temperature=t, mole_fraction=x) for t, x in states]
    inverter = Inverter(training.problem, estimator=training.path, uncertainty=False)
    results = inverter.solve_many(spectra, threshold=0.02)
    assert sum(r.verdict == "accepted" and r.calls == 1 for r in results) >= 198


@pytest.mark.parametrize("case", CASES)
def test_that_estimator_serves_every_other_band_length_and_model(training, case):
    result = solve(example(case), solver="svpen", estimator=training.path)
    assert (result.verdict, result.mode) == ("accepted", "optimization")
