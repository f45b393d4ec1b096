"""Fits, against a plain optimiser on the likelihood over all parameters."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize
from svpen_petab import load, simulate
from svpen_petab._model import Petab
from svpen_petab._simulator import Simulator

from svpen_core import InputError, solve

TIMES = np.linspace(0, 6, 25)
TRUE = 2 * np.exp(-0.5 * TIMES)
NOISE = np.random.default_rng(1).normal(size=TIMES.size)


def rows(values, **columns):
    return [{"time": t, "measurement": m, **columns} for t, m in zip(TIMES, values, strict=True)]


def most_likely(log_density, start):
    """Of a function of named positive values."""

    def cost(logs):
        return -log_density(**dict(zip(start, np.exp(logs), strict=True))).sum()

    options = {"xatol": 1e-6, "fatol": 1e-9, "maxfev": 5000}
    found = minimize(cost, np.log([*start.values()]), method="Nelder-Mead", options=options)
    return dict(zip(start, np.exp(found.x), strict=True)), -found.fun


def decay(k):
    return 2 * np.exp(-k * TIMES)


@pytest.fixture
def simulations(monkeypatch):
    """It gets an entry for every simulation."""
    made, run = [], Simulator.run
    monkeypatch.setattr(Simulator, "run", lambda *given: made.append(1) or run(*given))
    return made


M = 30 * TRUE * (1 + 0.1 * NOISE) + 2
CASES = {
    "normal": ({}, lambda y, sd: stats.norm.logpdf(M, y, sd)),
    "laplace": ({"noiseDistribution": "laplace"}, lambda y, sd: stats.laplace.logpdf(M, y, sd)),
    "log10": (
        {"observableTransformation": "log10"},
        lambda y, sd: stats.lognorm.logpdf(M, sd * np.log(10), scale=y),
    ),
    "log-laplace": (
        {"observableTransformation": "log", "noiseDistribution": "laplace"},
        lambda y, sd: stats.loglaplace.logpdf(M, 1 / sd, scale=y),
    ),
    "by its name": (
        {"noiseFormula": "0.1 + sd * y"},
        lambda y, sd: stats.norm.logpdf(M, y, 0.1 + sd * y),
    ),
    "multiplied out": (
        {"noiseFormula": "sd * (0.1 + 0.3 * (b + s * A))"},
        lambda y, sd: stats.norm.logpdf(M, y, sd * (0.1 + 0.3 * y)),
    ),
    "in time": (
        {"noiseFormula": "sd / (1 + time)"},
        lambda y, sd: stats.norm.logpdf(M, y, sd / (1 + TIMES)),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_fit_has_the_greatest_likelihood(write, case):
    columns, density = CASES[case]
    observable = {"observableFormula": "b + s * A", "noiseFormula": "sd"} | columns
    file = write([observable], rows(M), {"k": 0.2, "s": 1, "b": 1, "sd": 1})
    result = solve(load(file), uncertainty=False)
    found = result.state | result.noise_parameters

    def log_density(k, s, b, sd):
        return density(b + s * decay(k), sd)

    _, best = most_likely(log_density, {"k": 0.5, "s": 30, "b": 2, "sd": 0.3})
    # The search rounds the corner of a Laplace density, and the manual says what that costs.
    assert result.log_likelihood > best - (0.1 if "laplace" in case else 0.02)
    assert result.log_likelihood == pytest.approx(log_density(**found).sum(), abs=1e-5)
    assert result.log_likelihood == pytest.approx(simulate(file, found).log_likelihood, abs=1e-5)


PRIORS = {
    "normal": ("0.45;0.02", stats.norm(0.45, 0.02).logpdf),
    "laplace": ("0.45;0.02", stats.laplace(0.45, 0.02).logpdf),
    "logNormal": ("-0.8;0.05", lambda k: stats.norm.logpdf(np.log(k), -0.8, 0.05) - np.log(k)),
    "logLaplace": ("-0.8;0.05", lambda k: stats.laplace.logpdf(np.log(k), -0.8, 0.05) - np.log(k)),
    "parameterScaleNormal": ("-0.35;0.02", lambda k: stats.norm.logpdf(np.log10(k), -0.35, 0.02)),
    "parameterScaleLaplace": (
        "-0.35;0.02",
        lambda k: stats.laplace.logpdf(np.log10(k), -0.35, 0.02),
    ),
    "parameterScaleUniform": ("-2;-0.5", lambda k: -1e6 * max(k - 10**-0.5, 0)),
    "uniform": ("0.1;0.3", lambda k: -1e6 * max(k - 0.3, 0)),
}


@pytest.mark.parametrize("kind", PRIORS)
def test_a_prior_moves_the_fit(write, kind):
    written, density = PRIORS[kind]
    measured = TRUE + 0.1 * NOISE
    parameters = {
        "k": {"nominalValue": 1, "objectivePriorType": kind, "objectivePriorParameters": written},
        "sd": {"objectivePriorType": "logNormal", "objectivePriorParameters": "-2;0.2"},
    }
    file = write([{"observableFormula": "A", "noiseFormula": "sd"}], rows(measured), parameters)
    result = solve(load(file), uncertainty=False)
    best, _ = most_likely(
        lambda k, sd: (
            stats.norm.logpdf(measured, decay(k), sd).sum()
            + density(k)
            + stats.lognorm.logpdf(sd, 0.2, scale=np.exp(-2))
        ),
        {"k": 0.29 if "niform" in kind else 0.45, "sd": 0.2},
    )
    assert result.state | result.noise_parameters == pytest.approx(best, rel=5e-3)


def test_observable_parameters_cost_nothing_and_get_the_bars_of_a_joint_fit(example, simulations):
    problem = load(example)
    result = solve(problem)
    assert result.calls == len(simulations)
    assert set(problem.space.names) == {"k_activation", "k_uptake", "k_phos", "k_dephos"}
    named = {name: {"bounds": (1, 1e4), "log": True} for name in problem.model.profiled()}
    joint = solve(load(example, parameters=named))
    assert result.state == pytest.approx(joint.state, rel=5e-3)
    assert result.uncertainty == pytest.approx(joint.uncertainty, rel=0.05)
    for name in named:
        assert result.intervals[name] == pytest.approx(joint.intervals[name], rel=0.03)


def test_a_scale_that_trades_with_an_initial_value_has_no_error_bar(write):
    conditions = [{"conditionId": "c", "A": "start"}]
    parameters = {"k": 0.2, "s": 1, "start": 1}
    file = write([{"observableFormula": "s * A"}], rows(30 * TRUE + NOISE), parameters, conditions)
    result = solve(load(file), budget=60)
    assert result.uncertainty["k"] and result.uncertainty["s"] is None


def test_without_a_free_rate_one_simulation_is_enough(write, simulations):
    parameters = {"k": {"nominalValue": 0.5, "estimate": 0}, "s": 1}
    result = solve(load(write([{"observableFormula": "s * A"}], rows(30 * TRUE), parameters)))
    assert result.state == pytest.approx({"s": 30}, rel=1e-3)
    assert result.calls == len(simulations) == 1


@pytest.mark.parametrize(("noise", "name"), [("0.1 * B", "B"), ("0.1 * A", "s"), ("k", "k")])
def test_a_noise_that_a_fit_cannot_take_is_named(write, noise, name):
    observable = {"observableFormula": "s * A + 1", "noiseFormula": noise}
    file = write([observable], rows(M), {"k": 0.5, "s": 30}, species={"A": 2.0, "B": 1.0})
    assert np.isfinite(simulate(file).log_likelihood)
    with pytest.raises(InputError, match=f"noiseFormula of y depends on {name},"):
        load(file)


def test_other_data_are_not_fitted_with_the_scales_of_the_file(example):
    problem = load(example)
    with pytest.raises(InputError, match="scale_receptor is fitted to the measurements"):
        solve(problem, {name: np.ones(21) for name in problem.model.study.rows})


def test_random_starts_follow_the_initialization_prior(write):
    prior = {"initializationPriorType": "uniform", "initializationPriorParameters": "2;3"}
    file = write([{"observableFormula": "s * A"}], rows(M), {"k": prior, "s": 1})
    starts = [Petab(file=file, random_start=seed).starts for seed in range(30)]
    assert stats.kstest([start["k"] for start in starts], stats.uniform(2, 1).cdf).pvalue > 0.01
    assert stats.kstest(np.log10([s["s"] for s in starts]), stats.uniform(-3, 6).cdf).pvalue > 0.01
    assert Petab(file=file).starts == pytest.approx({"k": 2.5, "s": 1})


def test_a_start_on_a_plateau_is_left_in_the_first_descent(example):
    starts = {"k_activation": 100, "k_uptake": 100, "k_phos": 0.001, "k_dephos": 100}
    overrides = {f"parameters.{name}.start": value for name, value in starts.items()}
    result = solve(load(example, **overrides), budget=100, uncertainty=False)
    assert result.log_likelihood == pytest.approx(-152.31, abs=0.1)


def test_the_command_writes_petab_and_resumes(svpen, example, simulations):
    options = "--json", "--out", "out", "--no-uncertainty", "--set", "parameters.k_uptake=0.15"
    first = json.loads(svpen("petab", "solve", example, *options).out)
    assert first["state"]["k_uptake"] == 0.15
    fitted = simulate(example, parameter_file="out/results.parameters.tsv")
    assert fitted.log_likelihood == pytest.approx(first["log_likelihood"])
    written = np.loadtxt("out/results.simulations.tsv", skiprows=1, usecols=4)
    assert written == pytest.approx(fitted.table["simulation"].to_numpy())
    simulations.clear()
    assert json.loads(svpen("petab", "solve", example, *options).out)["state"] == first["state"]
    assert len(simulations) <= 2
    assert Path("out/earlier/1/results.parameters.tsv").exists()


def test_observable_parameters_are_reported_whatever_analyses_are_named(write):
    file = write([{"observableFormula": "scale * A"}], rows(30 * TRUE), {"k": 0.4, "scale": 20})
    assert solve(load(file), analyses=[]).state["scale"] == pytest.approx(30, rel=1e-3)
