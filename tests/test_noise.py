"""Noise models, and error bars and verdicts for noise as it really is."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

from svpen_core import (
    ErrorComponent,
    ForwardModel,
    Input,
    InputError,
    Inverter,
    NoiseModel,
    Problem,
    solve,
)

TIMES = np.linspace(0, 4, 120)
BOX = {"a": (0.1, 5), "k": (0.1, 5)}
SOLVERS = ["surrogate", "gauss-newton"]


def decay(a, k):
    return a * np.exp(-k * TIMES)


CLEAN = decay(2, 1.3)


def white(seed=0, sd=0.01):
    return np.random.default_rng(seed).normal(0, sd, len(TIMES))


def drifting(seed, memory=0.85):
    draws = np.random.default_rng(seed).normal(0, 0.01, len(TIMES) + 200)
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], draws)[200:]


def many(problem, rows):
    return Inverter(problem, "gauss-newton").solve_many(rows)


def coverage(results, **truth):
    return np.mean(
        [abs(r.state[k] - v) < 2 * r.uncertainty[k] for r in results for k, v in truth.items()]
    )


def most_likely(log_likelihood, start):
    options = {"xatol": 1e-8, "fatol": 1e-8, "maxiter": 5000}
    found = optimize.minimize(
        lambda x: -log_likelihood(*x).sum(), start, method="Nelder-Mead", options=options
    )
    return found.x, -found.fun


class TestNothingDeclared:
    @pytest.mark.parametrize(
        ("noise", "least"),
        [
            (white, 0.92),
            (lambda seed: 0.01 * np.random.default_rng(seed).standard_t(3, len(TIMES)), 0.92),
            (lambda seed: CLEAN * white(seed, 0.02), 0.92),
            (lambda seed: white(seed) * (0.1 + TIMES), 0.92),
            (drifting, 0.92),
            (lambda seed: white(seed + 1000) + drifting(seed, 0.9), 0.88),
        ],
        ids=["white", "heavy", "proportional", "growing", "autoregressive", "drift under white"],
    )
    def test_two_deviations_cover_the_truth(self, noise, least):
        results = many(Problem(decay, BOX), [CLEAN + noise(seed) for seed in range(300)])
        assert least <= coverage(results, a=2, k=1.3) <= 0.99

    def test_white_noise_is_seldom_taken_for_more(self):
        rows = [CLEAN + white(seed) for seed in range(300)]
        tested, plain = (many(Problem(decay, BOX, correlated=c), rows) for c in (None, False))
        ratios = [
            t.uncertainty["k"] / p.uncertainty["k"] for t, p in zip(tested, plain, strict=True)
        ]
        assert np.mean(ratios) < 1.05 and np.median(ratios) == pytest.approx(1)

    @pytest.mark.parametrize("noise", [0.01, None])
    def test_exact_data_have_no_structure(self, noise):
        result = solve(Problem(decay, BOX, noise), CLEAN)
        assert result.structured is None and not result.notes
        plain = solve(Problem(decay, BOX, noise, correlated=False), CLEAN)
        assert result.uncertainty == plain.uncertainty

    def test_structure_is_reported(self):
        result = solve(Problem(decay, BOX), CLEAN + drifting(0))
        assert result.structured > 0.7 and f"{result.structured:.0%}" in str(result)

    @pytest.mark.parametrize("solver", SOLVERS)
    def test_each_output_gets_its_own_noise(self, solver):
        def both(a, k):
            return {"V": decay(a, k), "T": 100 * a / (1 + k * TIMES)}

        clean = both(2, 1.3)
        y = {"V": clean["V"] + white(0), "T": clean["T"] + white(1, 2)}

        def log_likelihood(a, k, first, second):
            sds = {"V": first, "T": second}
            return sum(stats.norm.logpdf(y[n], v, sds[n]) for n, v in both(a, k).items())

        (_, k, *sds), best = most_likely(log_likelihood, [2, 1.3, 0.01, 2])
        result = solve(Problem(both, BOX), y, solver=solver)
        assert abs(result.state["k"] - k) < 0.15 * result.uncertainty["k"]
        assert [*result.noise_parameters.values()] == pytest.approx(sds, rel=0.01)
        assert result.log_likelihood == pytest.approx(best, abs=0.02)

    def test_a_stated_noise_is_tested_beside_an_estimated_one(self):
        problem = Problem(
            lambda a, k: {"V": decay(a, k), "T": a + TIMES}, BOX, {"V": 0.01, "T": "estimate"}
        )
        for sd, verdict in [(0.01, "accepted"), (0.02, "rejected")]:
            result = solve(problem, {"V": CLEAN + white(0, sd), "T": 2 + TIMES + white(1, 3)})
            assert result.verdict == verdict
            assert result.noise_parameters == {"T.sd": pytest.approx(3, rel=0.2)}

    def test_an_image_is_tested_along_both_axes(self):
        x, y = np.meshgrid(np.linspace(-1, 1, 24), np.linspace(-1, 1, 30))
        problem = Problem(lambda a, k: a * np.exp(-k * (x * x + y * y)), BOX)
        draws = np.random.default_rng(0).normal(0, 0.01, (150, 130, 24))
        rows = problem.simulate(a=2, k=1.3) + lfilter([1], [1, -0.8], draws, axis=1)[:, 100:]
        assert coverage(many(problem, rows), a=2, k=1.3) > 0.9


class TestNamedNoise:
    @pytest.mark.parametrize("solver", SOLVERS)
    @pytest.mark.parametrize(
        ("noise", "law"),
        [
            ("poisson", stats.poisson),
            ({"use": "student", "scale": 0.1, "dof": 3}, lambda f: stats.t(3, f, 0.1)),
            ({"use": "log-normal", "sd": "20 %"}, lambda f: stats.lognorm(0.2, scale=f)),
        ],
        ids=["poisson", "student", "log-normal"],
    )
    def test_the_state_is_the_most_likely_one(self, noise, law, solver):
        y = law(3 * CLEAN).rvs(random_state=0).astype(float)

        def log_likelihood(a, k):
            frozen = law(3 * decay(a, k))
            return frozen.logpmf(y) if noise == "poisson" else frozen.logpdf(y)

        (a, _), best = most_likely(log_likelihood, [2, 1.3])
        result = solve(Problem(lambda a, k: 3 * decay(a, k), BOX, noise), y, solver=solver)
        assert result.verdict == "accepted" and result.log_likelihood == pytest.approx(
            best, abs=0.01
        )
        assert abs(result.state["a"] - a) < 0.1 * result.uncertainty["a"]

    def test_one_count_a_bin(self):
        problem = Problem(lambda a, k: 3 * decay(a, k), BOX, {"use": "poisson"})
        results = many(problem, np.random.default_rng(0).poisson(3 * CLEAN, (300, len(TIMES))))
        assert 0.93 <= coverage(results, a=2, k=1.3) <= 0.97
        assert sum(result.verdict == "rejected" for result in results) <= 1
        misses = [(r.state["a"] - 2) / r.uncertainty["a"] for r in results]
        assert abs(np.mean(misses)) < 0.2

    def test_counts_that_scatter_more_than_poissons_are_rejected(self):
        y = 4 * np.random.default_rng(0).poisson(3 * CLEAN)
        assert (
            solve(Problem(lambda a, k: 12 * decay(a, k), BOX, "poisson"), y).verdict == "rejected"
        )

    @pytest.mark.parametrize("form", [np.array, list, pd.Series])
    def test_the_root_of_the_counts_stands_for_poisson_noise(self, form):
        y = np.random.default_rng(0).poisson(3 * CLEAN)
        rooted, named = (
            solve(Problem(lambda a, k: 3 * decay(a, k), BOX, noise), y)
            for noise in (form(np.sqrt(np.maximum(y, 1))), "poisson")
        )
        assert rooted.state == named.state

    def test_a_baseline_is_fitted_under_the_same_likelihood(self):
        class Floored(ForwardModel):
            def simulate(self, a, k):
                return 10 * decay(a, k)

            def linear_terms(self):
                return np.ones((1, len(TIMES)))

        y = np.random.default_rng(0).poisson(10 * CLEAN + 2)
        _, best = most_likely(
            lambda a, k, b: stats.poisson.logpmf(y, 10 * decay(a, k) + b), [2, 1.3, 2]
        )
        assert solve(Problem(Floored(), BOX, "poisson"), y).log_likelihood == pytest.approx(
            best, abs=0.05
        )

    def test_a_relative_noise_is_a_share_of_the_prediction(self):
        rows = [CLEAN * (1 + white(seed, 0.15)) for seed in range(100)]
        results = many(Problem(decay, BOX, "15 %"), rows)
        assert abs(np.mean([(r.state["a"] - 2) / r.uncertainty["a"] for r in results])) < 0.25

    def test_absolute_and_relative_parts_are_estimated(self):
        y = CLEAN + white(0, 1) * np.hypot(0.01, 0.05 * CLEAN)
        noise = {"use": "gaussian", "sd": "estimate", "relative": "estimate"}
        found = solve(Problem(decay, BOX, noise), y).noise_parameters
        assert found == pytest.approx({"sd": 0.01, "relative": 0.05}, rel=0.3)

    @pytest.mark.parametrize("gap", [[], [3, 4, 50]])
    def test_a_full_covariance_gives_generalised_least_squares(self, gap):
        covariance = 1e-4 * 0.85 ** np.abs(np.subtract.outer(*[np.arange(len(TIMES))] * 2))
        y, kept = CLEAN + drifting(0), np.delete(np.arange(len(TIMES)), gap)
        expected, errors = optimize.curve_fit(
            lambda _, a, k: decay(a, k)[kept],
            kept,
            y[kept],
            [2, 1],
            covariance[np.ix_(kept, kept)],
            True,
        )
        y[gap] = np.nan
        result = solve(Problem(decay, BOX, {"use": "gaussian", "covariance": covariance}), y)
        assert [*result.state.values()] == pytest.approx(expected, abs=5e-4)
        assert result.covariance == pytest.approx(errors, rel=0.02)
        assert result.residual[kept] == pytest.approx((y - result.output)[kept])

    def test_a_noise_model_of_ones_own_needs_only_a_density_and_draws(self):
        class Logistic(NoiseModel):
            def log_density(self, observed, predicted):
                return stats.logistic.logpdf(observed, predicted, 0.01)

            def draw(self, predicted, rng):
                return rng.logistic(predicted, 0.01)

        y = Logistic().draw(CLEAN, np.random.default_rng(0))
        result = solve(Problem(decay, BOX, Logistic()), y)
        gaussian = solve(Problem(decay, BOX, 0.01 * 3**0.5), y)  # it has the same information
        assert result.verdict == "accepted"
        assert result.uncertainty == pytest.approx(gaussian.uncertainty, rel=0.1)

    @pytest.mark.parametrize(
        ("noise", "message"),
        [
            ("poisson", "needs whole counts"),
            ("log-normal", "positive values"),
            ({"use": "cauchy"}, "Known: gaussian"),
            ({"use": "gaussian", "covariance": [[1, 2], [2, 1]]}, "positive definite"),
        ],
    )
    def test_what_a_noise_cannot_describe_is_bad_input(self, noise, message):
        with pytest.raises(InputError, match=message):
            solve(Problem(decay, BOX, noise), CLEAN - 0.1)


class TestVerdict:
    @pytest.mark.parametrize("noise", [0, 0.005, 0.01])
    @pytest.mark.parametrize("waves", [2, 5, 20])
    def test_a_misfit_of_twice_the_noise_is_never_accepted(self, noise, waves):
        y = CLEAN + 0.02 * 2**0.5 * np.sin(waves * np.pi * TIMES / 2)
        results = many(Problem(decay, BOX, 0.01), [y + white(seed, noise) for seed in range(10)])
        assert {result.verdict for result in results} == {"rejected"}

    def test_a_stated_noise_may_be_correlated(self):
        results = many(Problem(decay, BOX, 0.01), [CLEAN + drifting(seed) for seed in range(200)])
        assert sum(result.verdict == "rejected" for result in results) <= 2

    def test_a_fit_that_passes_as_correlated_has_its_alternatives(self):
        problem = Problem(lambda root, k: decay(root**2, k), {"root": (-2, 3), "k": (1, 2)}, 0.01)
        noise = drifting(0)
        result = solve(problem, CLEAN + 0.0135 * noise / noise.std(), alternatives=3)
        assert result.verdict == "accepted" and result.error > stats.chi2.isf(1e-4, 118)
        assert result.ranges["root"] == pytest.approx((-(2**0.5), 2**0.5), abs=0.03)

    def test_heavy_tails_do_not_excuse_a_smooth_misfit(self):
        rows = [CLEAN + 0.02 * 2**0.5 * np.sin(9 * TIMES + phase) for phase in range(10)]
        results = many(Problem(decay, BOX, {"use": "student", "scale": 0.01}), rows)
        assert {result.verdict for result in results} == {"rejected"}

    def test_a_spike_that_swells_the_sum_is_still_blamed_on_the_data(self):
        y = CLEAN + white() + 0.3 * (np.arange(len(TIMES)) == 50)
        assert solve(Problem(decay, BOX, 0.01), y).cause == "data"

    @pytest.mark.parametrize("place", [0, 77])
    def test_one_wild_point_is_named(self, place):
        times = np.linspace(0, 4, 2000)
        y = np.random.default_rng(0).normal(2 * np.exp(-1.3 * times), 0.01)
        y[place] = 2 * np.exp(-1.3 * times[place]) + 0.105
        stated, estimated = (
            solve(
                Problem(lambda a, k: a * np.exp(-k * times), BOX, noise, axis=times, axis_unit="s"),
                y,
            )
            for noise in (0.01, None)
        )
        position = f"point {place} (from 0), at {times[place]:.8g} s"
        assert (stated.verdict, stated.cause) == ("rejected", "data") and position in stated.reason
        assert position in estimated.reason


class TestSeveralOutputs:
    LONG = np.linspace(0, 4, 2000)

    def both(self, a, k):
        return {"V": a * np.exp(-k * self.LONG), "T": a * np.sin(k * TIMES[::6])}

    def observed(self):
        rng = np.random.default_rng(0)
        return {name: rng.normal(y, 0.01) for name, y in self.both(2, 1.3).items()}

    def test_a_long_one_does_not_hide_a_short_one_that_misfits(self):
        y = self.observed()
        result = solve(Problem(self.both, BOX, 0.01), y | {"T": y["T"] + 0.03})
        assert result.verdict == "rejected" and "that of 'T' is" in result.reason

    def test_a_spike_rejects_beside_an_estimated_noise(self):
        y = self.observed()
        y["V"][700] += 0.14
        assert solve(Problem(self.both, BOX, {"V": 0.01, "T": "estimate"}), y).cause == "data"

    def test_a_single_value_does_not_take_the_noise_of_a_curve(self):
        problem = Problem(lambda a, k: {"V": decay(a, k), "F": 1e4 * a * k}, BOX)
        result = solve(problem, {"V": CLEAN + white(), "F": 2.7e4})
        alone = solve(Problem(decay, BOX), CLEAN + white())
        assert result.state == pytest.approx(alone.state, abs=1e-3)
        assert result.uncertainty == pytest.approx(alone.uncertainty, rel=0.02)
        assert "'F' has too few values" in " ".join(result.notes)

    def test_a_named_image_keeps_its_form(self):
        def image(a, k):
            return np.tile(decay(a, k)[:40], (30, 1))

        rng = np.random.default_rng(0)
        y = rng.normal(image(2, 1.3) + rng.normal(0, 0.005, 40), 0.01)
        named = solve(Problem(lambda a, k: {"I": image(a, k)}, BOX), {"I": y})
        assert named.uncertainty == pytest.approx(solve(Problem(image, BOX), y).uncertainty, 1e-2)


class TestOtherErrors:
    @pytest.mark.parametrize(
        ("errors", "highest", "cause"),
        [
            ("norm", 1, "bounds"),
            (lambda r: r**2, 1, "bounds"),
            (["chi-square", lambda k: 1e5 * (k - 1) ** 2], 5, "requirement"),
            (lambda output, observed: (1.2 * output - observed) ** 2, 5, "requirement"),
        ],
    )
    def test_what_holds_the_state_back_is_no_excuse(self, errors, highest, cause):
        result = solve(Problem(decay, BOX | {"k": (0.1, highest)}, 0.01, errors), CLEAN + white())
        assert result.cause == cause
        assert f"chi-square {np.sum(result.standardised**2):.5g}" in result.reason

    def test_a_missing_feature_is_not_excused_as_outliers(self):
        y = CLEAN + white() + 0.4 * np.exp(-(((TIMES - 2) / 0.15) ** 2))
        assert solve(Problem(decay, BOX, 0.01, {"use": "norm", "order": 1}), y).cause == "model"

    @pytest.mark.parametrize(
        "errors",
        [
            lambda output, observed: np.mean((output - observed) ** 2),
            {"use": "norm", "mean": True},
            {"use": "norm", "mean": True, "order": 1, "relative": True},
        ],
    )
    def test_gaps_do_not_count(self, errors):
        y, kept = CLEAN * (1 + white()), (TIMES < 0.2) | (TIMES > 2)
        result = solve(Problem(decay, BOX, errors=errors), np.where(kept, y, np.nan))
        cut = solve(Problem(lambda a, k: decay(a, k)[kept], BOX, errors=errors), y[kept])
        assert result.error == pytest.approx(cut.error, rel=1e-2)
        assert result.state == pytest.approx(cut.state, rel=1e-3)

    @staticmethod
    def huber(residual):
        return np.where(
            abs(residual) < 1.345, residual**2 / 2, 1.345 * abs(residual) - 1.345**2 / 2
        )

    @pytest.mark.parametrize(
        ("error", "efficiency"), [({"use": "norm", "order": 1}, 2 / np.pi), (huber.__func__, 0.95)]
    )
    def test_a_robust_error_is_judged_and_given_bars_on_its_own_terms(self, error, efficiency):
        y = CLEAN + white()
        plain = solve(Problem(decay, BOX, 0.01), y)
        y[[3, 17, 90]] += 0.5
        result = solve(Problem(decay, BOX, 0.01, error), y)
        assert result.verdict == "accepted" and "point 17" in result.reason
        assert result.uncertainty["k"] == pytest.approx(
            plain.uncertainty["k"] / efficiency**0.5, rel=0.1
        )
        assert (
            solve(Problem(decay, BOX, 0.01, error), CLEAN + white(0, 0.025)).verdict == "rejected"
        )

    def test_a_third_partys_weights_get_their_own_bars(self):
        weights = np.exp(TIMES)

        class Late(ErrorComponent):
            fits = True

            def form(self):
                return "squares"

            def terms(self, candidates):
                return candidates.misfit * weights

        result = solve(Problem(decay, BOX, 0.01, Late()), CLEAN + white())
        design = np.array([CLEAN / 2, -TIMES * CLEAN]) * weights
        gain = np.linalg.solve(design @ design.T, design * weights)
        expected = 0.01 * np.linalg.norm(gain, axis=1)
        assert result.verdict == "accepted"
        assert [*result.uncertainty.values()] == pytest.approx(expected, rel=0.1)

    def test_a_function_of_the_parameters_is_a_penalty(self):
        problem = Problem(decay, BOX, 0.01, ["chi-square", lambda k: ((k - 1.32) / 1e-3) ** 2])
        assert solve(problem, CLEAN).state["k"] == pytest.approx(1.319, abs=1e-3)
        with pytest.raises(InputError, match="Did you mean 'observed'"):
            solve(Problem(decay, BOX, errors=lambda obsreved: 0), CLEAN)


class TestForms:
    @pytest.mark.parametrize("noise", [white, drifting])
    @pytest.mark.parametrize("kept", [TIMES < 1.5, white(9) > 0])
    def test_gaps_give_the_bars_of_the_points_that_are_left(self, noise, kept):
        rows = np.array([CLEAN + noise(seed) for seed in range(10)])
        gapped = many(Problem(decay, BOX), np.where(kept, rows, np.nan))
        cut = many(Problem(lambda a, k: decay(a, k)[kept], BOX), rows[:, kept])
        for one, other in zip(gapped, cut, strict=True):
            assert one.uncertainty == pytest.approx(other.uncertainty, rel=1e-2)

    def test_correlation_is_sought_along_an_unsorted_axis(self):
        order, y = np.random.default_rng(0).permutation(len(TIMES)), CLEAN + drifting(0)
        shuffled = Problem(lambda a, k: decay(a, k)[order], BOX, axis=TIMES[order])
        expected = solve(Problem(decay, BOX), y).uncertainty
        assert solve(shuffled, y[order]).uncertainty == pytest.approx(expected, rel=0.1)

    def test_a_relative_noise_of_complex_data_is_a_share_of_the_modulus(self):
        exact = 2 / (1 + 1.3j * TIMES)
        y = exact + np.abs(exact) * (white(0) + 1j * white(1))
        noise = {"use": "gaussian", "relative": "estimate"}
        result = solve(Problem(lambda a, k: a / (1 + 1j * k * TIMES), BOX, noise), y)
        assert result.noise_parameters["relative"] == pytest.approx(0.01, rel=0.15)

    def test_a_covariance_serves_both_parts_of_complex_data(self):
        y, variances = 2 / (1 + 1.3j * TIMES) + white(0) + 1j * white(1), 1e-4 * (1 + TIMES)
        full, plain = (
            solve(Problem(lambda a, k: a / (1 + 1j * k * TIMES), BOX, noise), y)
            for noise in ({"use": "gaussian", "covariance": np.diag(variances)}, variances**0.5)
        )
        assert full.log_likelihood == pytest.approx(plain.log_likelihood)

    @pytest.mark.parametrize("wrong", [-1, 2.5])
    def test_a_value_that_is_no_count_rejects_its_own_row(self, wrong):
        rows = np.random.default_rng(0).poisson(CLEAN, (3, len(TIMES))).astype(float)
        rows[1, 7] = wrong
        results = many(Problem(decay, BOX, "poisson"), rows)
        assert [result.cause for result in results] == [None, "data", None]
        assert "point 7" in results[1].reason

    @pytest.mark.parametrize("noise", [0.01, None])
    def test_gaps_are_left_out_and_counted(self, noise):
        y, kept = CLEAN + white(), (TIMES < 1) | (TIMES > 2)
        alone = solve(Problem(lambda a, k: decay(a, k)[kept], BOX, noise), y[kept])
        for given in (np.where(kept, y, np.nan), np.ma.masked_where(~kept, y)):
            result = solve(Problem(decay, BOX, noise), given)
            assert result.gaps == np.sum(~kept) and f"{result.gaps} of the values" in str(result)
            assert result.state == pytest.approx(alone.state, abs=2e-4)
            for name in ("uncertainty", "rms", "log_likelihood", *(["threshold"] if noise else [])):
                assert getattr(result, name) == pytest.approx(getattr(alone, name), rel=1e-2)

    def test_rows_of_a_batch_have_their_own_gaps(self):
        rows = np.array([CLEAN + white(seed) for seed in range(4)])
        rows[1, 20:], rows[2] = np.nan, np.nan
        results = many(Problem(decay, BOX, 0.01), rows)
        assert [(r.verdict, r.gaps) for r in results[:2]] == [("accepted", 0), ("accepted", 100)]
        assert results[1].threshold < 60 and results[2].cause == "data"

    def test_empty_cells_are_gaps_and_a_noise_model_is_named_in_the_file(self, svpen):
        Path("sim.py").write_text(
            "import numpy\ndef f(axis, a, k): return 30 * a * numpy.exp(-k * axis)"
        )
        Path("p.toml").write_text(
            'model = {use = "function", target = "sim.py:f"}\n'
            "parameters = {a = [1, 4], k = [1, 2]}\n"
            'data = {noise = "Poisson", axis = {start = 0, stop = 4, count = 60}}'
        )
        svpen("simulate", "p.toml", "--state", "a=2", "--noise", "--out", "y.csv")
        lines = Path("y.csv").read_text().splitlines()
        assert all(float(line.split(",")[1]).is_integer() for line in lines[1:])
        for row, cell in [(1, ""), (7, "NaN"), (20, "#N/A")]:
            lines[row] = f"{lines[row].split(',')[0]},{cell}"
        Path("y.csv").write_text("\n".join(lines))
        run = svpen("solve", "p.toml", "y.csv", "--set", "data.axis=none", "--json", "--out", "run")
        result = json.loads(run.out)
        assert (result["verdict"], result["gaps"]) == ("accepted", 3)
        assert abs(result["state"]["a"] - 2) < 3 * result["uncertainty"]["a"]
        assert "autocorrelation" in Path("run/report.html").read_text()
        with pytest.raises(InputError, match="neither a level nor a noise model"):
            typo = {"data.noise": "poison", "data.simulate.state": {"a": 2}}
            Problem.from_file("p.toml", typo).observe()

    @pytest.mark.parametrize("form", ["plain", "named", "vectorized"])
    def test_complex_data_are_fitted_as_they_are(self, form, tmp_path):
        def impedance(a, k):
            return np.asarray(a)[..., None] / (1 + 1j * np.multiply.outer(k, TIMES))

        def parts(a, k):
            return np.r_[impedance(a, k).real, impedance(a, k).imag]

        y = impedance(2, 1.3) + white(0) + 1j * white(1)
        expected = solve(Problem(parts, BOX, 0.01), np.r_[y.real, y.imag])
        model = {"use": "function", "target": impedance, "vectorized": form == "vectorized"}
        if form == "named":
            model, y = (lambda a, k: {"Z": impedance(a, k)}), {"Z": y}
        for _ in range(2):
            result = solve(Problem(model, BOX, 0.01), y, out=tmp_path)
            assert result.state == pytest.approx(expected.state, abs=1e-4)
            assert result.uncertainty == pytest.approx(expected.uncertainty, rel=1e-2)
        output = result.output["Z"] if form == "named" else result.output
        assert output == pytest.approx(impedance(**result.state))


class TestNuisance:
    class Detector(ForwardModel):
        def inputs(self):
            return {
                "a": Input(),
                "k": Input(),
                "offset": Input(default=0, sd=0.05),
                "idle": Input(default=1, sd=1),
            }

        def simulate(self, a, k, offset, idle):
            return decay(a, k) + offset

    def test_its_effect_is_named_and_goes_into_the_bars(self):
        y = CLEAN + 0.04 + white()
        result = solve(Problem(self.Detector(), BOX), y)
        freed = solve(Problem(self.Detector(), BOX | {"offset": (-1, 1)}), y)
        assert result.nuisance == {"offset": pytest.approx(freed.state["offset"], rel=0.1)}
        assert "Freeing `offset` moves k by" in " ".join(result.notes)
        assert abs(result.state["k"] - 1.3) < 2 * result.uncertainty["k"]

    def test_the_bars_hold_over_the_offsets_that_were_declared(self):
        offsets = np.random.default_rng(0).normal(0, 0.05, 100)
        rows = [CLEAN + offset + white(seed) for seed, offset in enumerate(offsets)]
        assert coverage(many(Problem(self.Detector(), BOX), rows), a=2, k=1.3) > 0.92

    def test_users_can_declare_one_or_call_it_exact(self):
        y = CLEAN + 0.04 + white()
        declared = BOX | {"offset": {"value": 0, "sd": 0.05}}
        assert (
            "offset"
            in solve(Problem(lambda a, k, offset: decay(a, k) + offset, declared), y).nuisance
        )
        assert not solve(
            Problem(self.Detector(), BOX | {"offset": {"value": 0, "sd": 0}}), y
        ).nuisance

    @pytest.mark.parametrize(("lowest", "has_bars"), [(0, True), (1, False)])
    def test_a_probe_that_fails_is_not_taken_for_no_effect(self, lowest, has_bars):
        def simulate(a, k, gain):
            return gain * decay(a, k) if lowest <= gain <= 1 else 1 / 0

        problem = Problem(simulate, BOX | {"gain": {"value": 1, "sd": 0.1}}, 0.01)
        bar = solve(problem, CLEAN + white()).uncertainty["a"]
        assert bar == (pytest.approx(0.2, rel=0.05) if has_bars else None)

    def test_one_that_explains_a_rejection_is_named(self):
        result = solve(Problem(self.Detector(), BOX, 0.01), CLEAN + 0.06 + white())
        assert result.verdict == "rejected" and "seems to be off: `offset`" in result.reason

    @pytest.mark.parametrize("off", [["b2"], ["b2", "b5"]])
    def test_of_many_only_those_that_are_off_are_named(self, off):
        def sensors(level, **biases):
            return np.array([level + biases[f"b{at}"] for at in range(8)])

        biases = {f"b{at}": {"value": 0, "sd": 1} for at in range(8)}
        problem = Problem(sensors, {"level": (0, 10)} | biases, 0.1)
        result = solve(problem, sensors(5, **dict.fromkeys(biases, 0) | dict.fromkeys(off, 1)))
        assert [name for name in biases if f"`{name}`" in result.reason] == off

    def test_many_share_one_note(self):
        offsets = {f"b{at}": {"value": 0, "sd": 0.01 * at} for at in range(1, 6)}
        problem = Problem(lambda a, k, **b: decay(a, k) + sum(b.values()), BOX | offsets, 0.01)
        result = solve(problem, CLEAN + white())
        (note,) = (note for note in result.notes if "`b" in note)
        assert "5 fixed parameters" in note and "`b5`" in note and len(result.nuisance) == 5

    def test_a_joint_fit_keeps_them(self):
        part = Problem(self.Detector(), BOX)
        y = {"p": CLEAN + 0.04 + white(0), "q": CLEAN + white(1)}
        result = solve(Problem.joint({"p": part, "q": part}, ["k"]), y)
        assert result.nuisance["p.offset"] == pytest.approx(0.04, abs=0.01)


def test_boehms_three_noise_levels(data_dir):
    """STAT5 dimerisation (Boehm et al., 2014), from the PEtab benchmark collection."""

    def table(kind):
        (file,) = data_dir.glob(f"petab/benchmarks/Boehm*/{kind}_*.tsv")
        return list(csv.DictReader(file.read_text().splitlines(), delimiter="\t"))

    measured, times = {}, sorted({float(row["time"]) for row in table("measurementData")})
    for row in table("measurementData"):
        measured.setdefault(row["observableId"], []).append(float(row["measurement"]))
    nominal = {row["parameterId"]: float(row["nominalValue"]) for row in table("parameters")}

    def simulate(**k):
        # Each of the dimers AA, AB and BB forms, enters the nucleus, and returns as monomers.
        monomers = np.array([[2, 1, 0], [0, 1, 2]])
        imports, exports = (
            np.array([k[f"k_{way}_{kind}"] for kind in ("homo", "hetero", "homo")])
            for way in ("imp", "exp")
        )

        def rates(t, y):
            epo = 1.25e-7 * np.exp(-k["Epo_degradation_BaF3"] * t)
            formed = epo * k["k_phos"] * np.array([y[0] ** 2, y[0] * y[1], y[1] ** 2])
            entering, leaving = imports * y[2:5], exports * y[5:]
            return np.r_[
                monomers @ (leaving * 0.45 / 1.4 - formed),
                formed - entering,
                entering * 1.4 / 0.45 - leaving,
            ]

        first = np.r_[207.6 * nominal["ratio"], 207.6 * (1 - nominal["ratio"]), np.zeros(6)]
        a, b, aa, ab, bb = solve_ivp(
            rates, (0, times[-1]), first, "LSODA", times, rtol=1e-8, atol=1e-10
        ).y[:5]
        share = nominal["specC17"]
        bound_a, bound_b = ab + 2 * share * aa, ab + 2 * (1 - share) * bb
        all_a, all_b = bound_a + share * a, bound_b + (1 - share) * b
        return {
            "pSTAT5A_rel": 100 * bound_a / all_a,
            "pSTAT5B_rel": 100 * bound_b / all_b,
            "rSTAT5A_rel": 100 * all_a / (all_a + all_b),
        }

    free = [name for name in nominal if name.startswith(("k_", "Epo"))]
    parameters = {
        name: {"start": nominal[name], "bounds": (1e-5, 1e5), "log": True} for name in free
    }
    result = solve(Problem(simulate, parameters), measured)
    assert result.log_likelihood == pytest.approx(-138.22, abs=0.01)
    published = {f"{name}.sd": nominal[f"sd_{name}"] for name in measured}
    assert result.noise_parameters == pytest.approx(published, rel=0.02)


def test_a_residual_with_no_variance_in_structure_is_white():
    x = np.linspace(-1, 1, 30)
    box = {name: {"start": 0.1} for name in "abcd"}
    problem = Problem(lambda a, b, c, d: a + b * x + c * x**2 + d * x**3, box)
    result = solve(problem, np.random.default_rng(1235).normal(size=30))
    assert result.structured is None and "structured" not in " ".join(result.notes)


@pytest.mark.parametrize("sd", [0.1, 0.5])
def test_a_robust_error_under_log_normal_noise(sd):
    x, rng = np.linspace(0, 4, 60), np.random.default_rng(0)
    measured = 20 * np.exp(-x + sd * rng.standard_normal(60))
    measured[[10, 30, 45]] *= np.exp(15 * sd * np.array([-1, 1, -1]))
    problem = Problem(
        lambda a, k: a * np.exp(-k * x),
        {"a": (1, 100), "k": (0.1, 3)},
        {"use": "log-normal", "sd": sd},
        lambda residual: special.huber(1.345, residual),
    )
    result = solve(problem, measured)
    assert result.verdict == "accepted"
    assert result.uncertainty["k"] == pytest.approx(sd / x.std() / (0.95 * 60) ** 0.5, rel=0.1)


@pytest.mark.parametrize(("wave", "verdict"), [(0, "accepted"), (2.5, "rejected")])
def test_cauchy_noise_does_not_hide_a_smooth_misfit(wave, verdict):
    x, noise = np.linspace(0, 4, 120), {"use": "student", "scale": 0.1, "dof": 1}
    problem = Problem(lambda a, b: a + b * x, {"a": (-5, 5), "b": (-5, 5)}, noise)
    tails = np.random.default_rng(0).standard_cauchy((8, len(x)))
    results = Inverter(problem).solve_many(1 + x + 0.1 * (tails + wave * np.sin(4 * x)))
    assert {result.verdict for result in results} == {verdict}
