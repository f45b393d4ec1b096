"""Priors of any distribution: in the fit, the error bars, the verdict and as a density."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

from svpen_core import InputError, Inverter, Problem, Space, fingerprint

X = np.linspace(0, 1, 8)
NOISE = 1.0
LOG10 = np.log(10)


def line(slope):
    return slope * X


def space_of(**table):
    return Space({"a": table}, None)


@pytest.mark.parametrize("solver", ["surrogate", "gauss-newton"])
@pytest.mark.parametrize(
    ("prior", "log_density"),
    [
        ({"use": "log-normal", "median": 2, "sigma": 0.2}, lambda v: -12.5 * np.log(v / 2) ** 2),
        ({"use": "gamma", "a": 20, "scale": 0.1}, stats.gamma(20, scale=0.1).logpdf),
        (stats.beta(8, 8, scale=4), stats.beta(8, 8, scale=4).logpdf),
        (stats.Normal(mu=2, sigma=0.3), stats.norm(2, 0.3).logpdf),
    ],
)
def test_the_answer_is_the_most_probable_state_with_its_curvature(prior, log_density, solver):
    def cost(v):
        return 0.5 * np.sum((line(v) - line(2.6)) ** 2) - log_density(v)

    best = optimize.minimize_scalar(cost, bounds=(1, 3.5)).x
    sd = ((cost(best + 1e-3) - 2 * cost(best) + cost(best - 1e-3)) / 1e-6) ** -0.5
    result = Inverter(Problem(line, {"slope": {"prior": prior}}, NOISE), solver).solve(line(2.6))
    assert result.verdict == "accepted"
    assert result.state["slope"] == pytest.approx(best, abs=0.05 * sd)
    assert result.uncertainty["slope"] == pytest.approx(sd, rel=0.1)


@pytest.mark.parametrize("solver", ["surrogate", "gauss-newton"])
def test_an_answer_on_the_cusp_of_a_laplace_prior_keeps_an_error_bar(solver):
    slope = {"prior": {"use": "laplace", "loc": 2, "scale": 0.3}, "start": 3}
    result = Inverter(Problem(line, {"slope": slope}, NOISE), solver).solve(line(2.3))
    assert result.verdict == "accepted"
    assert result.state["slope"] == pytest.approx(2, abs=0.02)
    assert 0.2 < result.uncertainty["slope"] < 0.4  # the posterior's is 0.3


@pytest.mark.parametrize(
    ("prior", "accepted"),
    [(stats.loguniform(1e-20, 100), True), (stats.gamma(0.3), True), (stats.expon(0, 0.02), False)],
)
def test_only_a_prior_that_the_data_contradict_is_rejected(prior, accepted):
    problem = Problem(line, {"slope": {"prior": prior, "start": 1}}, 0.01)
    assert Inverter(problem).solve(line(2)).verdict == ("accepted" if accepted else "rejected")


@pytest.mark.parametrize(
    ("table", "law"),
    [
        ({"bounds": (1, 100), "log": True}, stats.loguniform(1, 100)),
        ({"bounds": (1, 4), "prior": (2, 1)}, stats.truncnorm(-1, 2, 2, 1)),
        ({"bounds": (12, 13), "prior": (2, 1), "log": True}, stats.truncnorm(10, 11, 2, 1)),
        ({"prior": {"mean": 1, "sd": 0.2, "of": "log10"}}, stats.lognorm(0.2 * LOG10, scale=10)),
        ({"prior": {"use": "laplace", "scale": 0.25, "of": "log"}}, stats.loglaplace(4)),
        ({"prior": stats.beta(2, 3)}, stats.beta(2, 3)),
    ],
)
def test_the_density_and_the_draws_are_those_of_the_prior_cut_to_the_bounds(table, law):
    space = space_of(**table)
    points = space.draw_prior(2000, np.random.default_rng(0))
    assert space.proper.all()
    assert stats.kstest(space.values(points)[:, 0], law.cdf).pvalue > 1e-3
    grid = np.linspace(*space.points(law.ppf([[1e-9], [0.7]]))[:, 0], 2001)
    mass = integrate.simpson(np.exp(space.log_prior(grid[:, None])), x=grid)
    assert mass == pytest.approx(0.7, abs=1e-4)


def test_a_parameter_with_only_a_start_has_no_proper_prior():
    space = Space({"a": {"start": 2, "bounds": (0, np.inf)}, "b": (0, 5)}, None)
    assert space.proper.tolist() == [False, True]
    assert space.log_prior(np.array([[9, 0.5], [-1, 0.5], [1, 2]])).tolist() == [
        0,
        -np.inf,
        -np.inf,
    ]


def test_a_named_prior_takes_units():
    prior = space_of(unit="s", prior={"use": "gamma", "a": 2, "scale": "5 min"}).priors["a"]
    assert prior.median == pytest.approx(stats.gamma(2, scale=300).median())


def test_equal_priors_may_be_shared_and_others_have_another_fingerprint():
    def part(shape):
        return Problem(line, {"slope": {"prior": stats.gamma(shape), "start": 1}}, NOISE)

    assert fingerprint(part(3).space.unknowns) != fingerprint(part(4).space.unknowns)
    with pytest.raises(InputError, match="alike"):
        Problem.joint({"a": part(3), "b": part(4)}, ["slope"])
    joint = Problem.joint({"a": part(3), "b": part(3)}, ["slope"])
    result = Inverter(joint, workers=1).solve({"a": line(2), "b": line(2)})
    assert result.state["slope"] == pytest.approx(2, abs=0.02)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"prior": {"use": "gama", "a": 2}}, "gamma"),
        ({"prior": {"use": "gamma"}}, "needs a"),
        ({"prior": {"use": "gamma", "a": -1}}, "in their range"),
        ({"prior": {"use": "log-normal", "mean": 1, "sd": 2}}, "median"),
        ({"prior": {"mean": 1, "sdev": 2}}, "sdev"),
        ({"prior": stats.poisson(3)}, "continuous"),
        ({"prior": stats.gamma}, "with its parameters"),
        ({"prior": stats.gamma(2), "bounds": (-2, -1)}, "outside the bounds"),
    ],
)
def test_a_faulty_prior_is_explained(table, message):
    with pytest.raises(InputError, match=message):
        space_of(**table)
