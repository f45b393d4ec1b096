"""Posteriors against closed forms and sums over a grid."""

import csv
import json

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter
from scipy.special import logsumexp

from svpen_core import Band, InputError, Inverter, Problem, solve
from svpen_core._analyses.emulation.modes import ModeSearch

X = np.linspace(-1, 1, 12)
TIMES = np.array([1.0, 2, 3, 4, 5, 7])
SATURATION = {"top": (5, 60), "rate": (0.02, 2)}


def saturation(top, rate):
    return np.multiply(top, -np.expm1(-np.multiply.outer(rate, TIMES)).T).T


def noise(seed, size):
    return np.random.default_rng(seed).standard_normal(size)


RISING = saturation(20, 0.3) + 1.5 * noise(0, 6)


def assert_like_grid(result, bounds, log_density, evidence=True):
    """`log_density` takes the parameters in order, and is the likelihood under a flat prior."""
    axes = [np.linspace(*pair, 601)[1::2] for pair in bounds.values()]
    logs = log_density(*np.meshgrid(*axes, indexing="ij"))
    weights = np.exp(logs - logsumexp(logs))
    for index, (name, axis) in enumerate(zip(bounds, axes, strict=True)):
        marginal = np.moveaxis(weights, index, 0).reshape(len(axis), -1).sum(axis=1)
        drawn = np.mean(result.samples[name][:, None] < axis + (axis[1] - axis[0]) / 2, axis=0)
        assert np.abs(drawn - np.cumsum(marginal)).max() < 0.06, name
    assert result.posterior.confirmed
    if evidence:
        assert result.log_evidence == pytest.approx(logsumexp(logs) - np.log(logs.size), abs=0.2)


def rising(top, rate):
    return stats.norm.logpdf(RISING, top[..., None] * -np.expm1(-rate[..., None] * TIMES), 1.5).sum(
        -1
    )


def test_a_curved_posterior_its_evidence_and_its_predictions():
    result = solve(Problem(saturation, SATURATION, 1.5), RISING, posterior=True)
    assert_like_grid(result, SATURATION, rising)
    assert result.calls < 40 and "confirms the posterior" in str(result)
    slopes = np.quantile(result.samples["top"] * result.samples["rate"], [0.025, 0.975])
    assert result.predict(lambda top, rate: top * rate).interval == pytest.approx(slopes)
    low, high = result.posterior.predictive_band
    assert (low < result.posterior.fit_band[0]).all() and ((low < RISING) & (high > RISING)).all()


VECTORISED = {"use": "function", "target": saturation, "vectorized": True}


def test_a_batched_model_is_sampled_directly_if_the_budget_allows():
    result = solve(Problem(VECTORISED, SATURATION, 1.5), RISING, posterior=True, budget=10**6)
    assert result.posterior.direct
    assert_like_grid(result, SATURATION, rising)


def test_the_speed_of_a_model_changes_only_a_posterior_that_is_not_confirmed(monkeypatch):
    monkeypatch.setattr("svpen_core._analyses.posterior.analysis.QUICK", 1.0)
    problem = Problem(VECTORISED, SATURATION, 1.5)
    assert not solve(problem, RISING, posterior=True).posterior.direct
    monkeypatch.setattr("svpen_core._analyses.posterior.refinement.MAX_CALLS_EACH", -99)
    result = solve(problem, RISING, posterior=True)
    assert result.posterior.direct
    assert_like_grid(result, SATURATION, rising)


def test_a_best_fit_on_the_edge_of_failures_has_no_draws_beyond_it():
    def walled(top, rate):
        if top > 16:
            raise RuntimeError("out of range")
        return saturation(top, rate)

    result = solve(Problem(walled, SATURATION, 1.5), RISING, posterior=True)
    assert result.posterior.confirmed and np.mean(result.samples["top"] > 16.05) < 0.01


def test_minima_that_keep_holding_no_mass_are_given_up_with_a_note(monkeypatch):
    descend = ModeSearch.descend

    def never_sure(self, *arguments):
        descend(self, *arguments)
        self.doubtful = self.rng.uniform(0.8, 1, (8, 2))

    monkeypatch.setattr(ModeSearch, "descend", never_sure)
    result = solve(Problem(saturation, SATURATION, 1.5), RISING, posterior=True)
    assert_like_grid(result, SATURATION, rising)
    assert 42 < result.calls < 100 and "could not rule out other modes" in " ".join(result.notes)


def test_a_posterior_that_the_budget_cuts_short_says_so():
    result = solve(Problem(saturation, SATURATION, 1.5), RISING, posterior=True, budget=12)
    assert result.calls == 12 and not result.posterior.confirmed
    assert "does NOT confirm" in str(result) and not result.to_dict()["posterior"]["confirmed"]


def test_modes_that_no_symmetry_gives_are_found_and_weighed():
    def bent(x):
        return np.stack([(x - 1) ** 2 * (1 + 0.3 * x), 0.05 * x], axis=-1)

    result = solve(Problem(bent, {"x": (0, 3)}, 0.06), [0.6, 0.05], posterior=True)
    assert_like_grid(
        result, {"x": (0, 3)}, lambda x: stats.norm.logpdf([0.6, 0.05], bent(x), 0.06).sum(-1)
    )
    assert len(result.posterior.modes) == 2 and "mode of weight" in str(result)


def test_swapped_terms_weigh_the_same():
    t = np.linspace(0, 5, 15)

    def decays(a, k, b, m):
        return a * np.exp(-k * t) + b * np.exp(-m * t)

    problem = Problem(decays, {"a": (0, 3), "k": (0.1, 5), "b": (0, 3), "m": (0.1, 5)}, 0.01)
    result = solve(problem, decays(1, 0.4, 2, 3), posterior=True)
    assert [weight for weight, _ in result.posterior.modes] == pytest.approx([0.5, 0.5], abs=0.04)


def test_an_estimated_noise_gives_students_t_and_its_own_draws():
    measured = 3 + noise(2, 8)
    problem = Problem(lambda mean: np.full(8, mean), {"mean": {"start": 1}})
    result = solve(problem, measured, posterior=True)
    mean = stats.t(7, measured.mean(), stats.sem(measured))
    variance = stats.invgamma(3.5, scale=4 * measured.var())
    assert stats.kstest(result.samples["mean"], mean.cdf).statistic < 0.04
    assert stats.kstest(result.samples["sd"] ** 2, variance.cdf).statistic < 0.04
    assert result.log_evidence is None and "no evidence" in result.notes[-1]


@pytest.mark.parametrize(
    ("kind", "density"),
    [
        ("poisson", stats.poisson.logpmf),
        ("30 %", lambda y, mu: stats.norm.logpdf(y, mu, 0.3 * mu)),
        ({"use": "log-normal", "sd": 0.4}, lambda y, mu: stats.lognorm.logpdf(y, 0.4, scale=mu)),
        ({"use": "student", "scale": 1.0}, lambda y, mu: stats.t.logpdf(y, 4, mu)),
    ],
    ids=["poisson", "relative", "log-normal", "student"],
)
def test_every_noise_model(kind, density):
    counts = np.array([2.0, 1, 4, 3, 6, 5])

    def curve(gain):
        return np.multiply.outer(gain, TIMES) ** 0.8

    result = solve(Problem(curve, {"gain": (0.2, 5)}, kind), counts, posterior=True)
    assert_like_grid(result, {"gain": (0.2, 5)}, lambda gain: density(counts, curve(gain)).sum(-1))


def test_the_parameters_of_a_heavy_tailed_noise_are_drawn():
    measured = 0.5 * X + 0.1 * noise(3, 12)
    problem = Problem(lambda slope: slope * X, {"slope": (0, 1)}, {"use": "student", "dof": 3})
    result = solve(problem, measured, posterior=True)
    result.samples["log"] = np.log(result.samples["scale"])

    def density(slope, log):
        return stats.t.logpdf(measured, 3, slope[..., None] * X, np.exp(log[..., None])).sum(-1)

    assert_like_grid(result, {"slope": (0, 1), "log": (-5, 0)}, density, evidence=False)


def test_priors_a_log_scale_and_a_required_band():
    parameters = {
        "top": {"bounds": (5, 60), "prior": stats.gamma(8, scale=2.5)},
        "rate": {"bounds": (0.02, 2), "log": True},
    }
    errors = ["chi-square", Band(of="rate", max=0.35, required=True)]
    result = solve(Problem(saturation, parameters, 1.5, errors), RISING, posterior=True)

    def density(top, rate):
        priors = stats.gamma.logpdf(top, 8, scale=2.5) - np.log(rate * np.log(100))
        return rising(top, rate) + priors + np.log(55 * 0.33)

    assert_like_grid(result, {"top": (5, 60), "rate": (0.02, 0.35)}, density)


@pytest.mark.parametrize("scattered", [False, True])
def test_failing_calls_rule_out_a_region_but_not_chance_points(scattered):
    def fragile(top, rate):
        fails = hash(top) % 5 == 0 if scattered else top > 21
        return 1 / 0 if fails else saturation(top, rate)

    result = solve(Problem(fragile, SATURATION, 1.5), RISING, posterior=True)
    assert result.failures
    assert_like_grid(result, SATURATION | {"top": (5, 60 if scattered else 21)}, rising, False)


@pytest.mark.parametrize("edge", [21, 60])
@pytest.mark.parametrize("share", [0.1, 0.2, 0.3])
def test_chance_failures_are_told_from_a_region_beside_them(share, edge):
    def fragile(top, rate):
        unlucky = np.random.default_rng(hash(top)).random() < share
        return 1 / 0 if unlucky or top > edge else saturation(top, rate)

    result = solve(Problem(fragile, SATURATION, 1.5), RISING, posterior=True)
    assert_like_grid(result, SATURATION | {"top": (5, edge)}, rising, False)


def test_a_joint_fit_with_a_nuisance_parameter_a_tie_and_an_output():
    def bar(length, gain):
        return {"reading": np.full(8, gain * length), "area": length**2}

    parameters = {"length": (1, 5), "gain": {"value": 1, "sd": 0.01}}
    tied = Problem(bar, parameters | {"half": {"expr": "length / 2"}}, 0.08)
    result = solve(tied, {"reading": np.full(8, 3.0)}, posterior=True)
    sd = np.hypot(0.03, 0.08 / 8**0.5)
    assert result.samples["half"].std() == pytest.approx(sd / 2, rel=0.07)
    assert result.intervals["area"] == pytest.approx(9 + np.array([-12, 12]) * sd, abs=0.07)

    part = Problem(lambda slope, level: slope * X + level, {"slope": (0, 2), "level": (-1, 1)}, 0.1)
    joint = Problem.joint({"a": part, "b": part}, shared=["slope"])
    result = solve(joint, {"a": X, "b": X + 0.3}, posterior=True)
    assert result.samples["slope"].std() == pytest.approx(0.1 / (2 * X @ X) ** 0.5, rel=0.07)


def test_a_correlated_noise_widens_the_posterior_like_the_error_bars():
    drift = lfilter([0.5], [1, -0.87], noise(4, 400))[100:] / 10
    problem = Problem(lambda level: np.full(300, level), {"level": (-1, 1)})
    result = solve(problem, drift, posterior=True)
    assert result.samples["level"].std() == pytest.approx(result.uncertainty["level"], rel=0.15)


def test_a_run_resumes_alike_and_a_second_observation_gains(tmp_path):
    calls = []

    class Model:
        def __call__(self, top, rate):
            calls.append(top)
            if len(calls) == 15:
                raise KeyboardInterrupt
            return saturation(top, rate)

        def __reduce_ex__(self, protocol):
            return "model"

    inverter = Inverter(Problem(saturation, SATURATION, 1.5), posterior=True)
    whole, second = inverter.solve_many([RISING, 1.05 * RISING])
    assert second.posterior.confirmed and second.calls < 0.6 * whole.calls
    problem = Problem(Model(), SATURATION, 1.5, posterior=True)
    with pytest.raises(KeyboardInterrupt):
        solve(problem, RISING, out=tmp_path)
    resumed = solve(problem, RISING, out=tmp_path)
    assert np.array_equal(resumed.samples["top"], whole.samples["top"])
    assert len(calls) <= whole.calls + 2


def test_the_folder_has_the_draws_and_the_report_the_plots(svpen, tmp_path):
    run = svpen("solve", "--example", "decay", "--posterior", "--json", "--out", "run")
    record = json.loads(run.out)
    with (tmp_path / "run/results.draws.csv").open(encoding="utf-8-sig") as file:
        rates = [float(row["rate"]) for row in csv.DictReader(file)]
    assert np.quantile(rates, [0.025, 0.975]) == pytest.approx(record["intervals"]["rate"])
    report = (tmp_path / "run/report.html").read_text()
    assert "<figcaption>Posterior" in report and "95 % of new data" in report


def test_arviz_gets_the_draws():
    pytest.importorskip("arviz")
    result = solve(Problem(lambda a: a * X, {"a": (0, 2)}, 0.1), X, posterior=True)
    assert np.array_equal(result.to_arviz().posterior["a"].values[0], result.samples["a"])


def test_a_design_has_no_posterior():
    with pytest.raises(InputError, match="needs data"):
        solve(Problem(lambda a: {"b": a}, {"a": (0, 1)}, errors=["l2"]), posterior=True)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("total", [np.add, lambda a, b: a**2 + b**2], ids=["line", "circle"])
def test_draws_keep_an_equality(total, seed):
    errors = ["chi-square", Band(of="sum", min=2, max=2, required=True)]
    box = dict.fromkeys("ab", (-5, 5))
    problem = Problem(lambda a, b: {"y": a + b * X, "sum": total(a, b)}, box, 0.1, errors)
    result = solve(problem, {"y": 1 + X}, posterior=True, seed=seed)
    assert result.posterior.confirmed and result.log_evidence is None
    assert total(result.samples["a"], result.samples["b"]) == pytest.approx(2, abs=1e-4)
    assert result.samples["a"].std() == pytest.approx(0.1 / np.linalg.norm(1 - X), rel=0.15)


@pytest.mark.parametrize("seed", [2, 6])
def test_a_mode_just_beyond_the_edge_of_the_first_is_weighed(seed):
    east, north = np.array([-3, -1, 1, 3.0]), np.array([-0.7, 0.2, 0.9, 1.7])
    measured, bounds = np.array([2.2744, 0.4411, 2.031, 4.2881]), {"x": (-4, 4), "y": (-4, 4)}

    def ranges(x, y):
        return np.hypot(np.subtract.outer(x, east), np.subtract.outer(y, north))

    def log_density(x, y):
        return -np.sum((ranges(x, y) - measured) ** 2, axis=-1) / 2 / 0.1**2

    result = solve(Problem(ranges, bounds, 0.1), measured, posterior=True, seed=seed)
    y = np.linspace(-4, 4, 401)
    weights = np.exp(log_density(*np.meshgrid(y, y))).sum(axis=1)
    upper = weights[y > 0.2].sum() / weights.sum()
    assert np.mean(result.samples["y"] > 0.2) == pytest.approx(upper, abs=0.1)
