"""Simulations that fits of PEtab's benchmark problems need from random starts, against scipy.

    SVPEN_TEST_DATA=FOLDER python benchmarks/petab_fits.py [PROBLEM ...] [--methods NAME ...]

All methods get the same starts, the same logarithmic scales and the same simulator, which fits the
observable parameters to each simulation. The noise parameters are fitted for them too. A run ends
at the first simulation whose log-likelihood is within 1 of that at the nominal values.
"""

import argparse
import json
import os
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import svpen_petab
from markdown_table import heading, row
from scipy.optimize import approx_fprime, least_squares, minimize
from svpen_petab._model import Petab

from svpen_core import CallFailed, Problem, solve

MARGIN = 1.0
# Of the peers' finite differences, in the logarithm of a parameter: the root of the tolerance.
STEP = 1e-4
FAILED = 1e30


class Ended(BaseException):
    """The target is reached, or the budget is spent."""


class Run:
    """Counts and scores the simulations of one run."""

    def __init__(self, file, seed, budget):
        run, self.calls, self.best, self.budget = self, 0, -np.inf, budget
        self.target = svpen_petab.simulate(file).log_likelihood - MARGIN

        class Watched(Petab):
            def simulate(self, /, **state):
                if run.calls == budget:
                    raise Ended
                run.calls += 1
                run.score(output := super().simulate(**state))
                return output

        plain = svpen_petab.load(file, random_start=seed)
        self.study, self.noise = plain.model.study, plain.noise
        model = Watched(file=file, random_start=seed)
        self.problem = Problem(model, plain.parameters, plain.noise, correlated=False)
        self.levels = plain.noise.start(self.study.measured[None], "")

    def score(self, output):
        """Sets the log-likelihood, and residuals whose sum of squares falls as that rises."""
        measured, noise = self.study.measured[None], self.noise
        predicted = np.hstack([output[name] for name in self.study.rows])[None]
        self.log_likelihood, self.residuals = -FAILED, np.full(measured.size, np.nan)
        if not np.isfinite(predicted).all():
            return
        if noise.fitted:
            self.levels = noise.fit(measured, predicted, np.isfinite(measured), **self.levels)
        levels = self.levels
        self.residuals = noise.residuals(measured, predicted, **levels)[0]
        if noise.fitted:  # Box and Cox's scaling by the geometric mean of the noise
            self.residuals *= np.exp(np.log(noise.deviation(measured, **levels)).mean())
        self.log_likelihood = np.fmax(
            noise.log_density(measured, predicted, **levels).sum(), -FAILED
        )
        self.best = max(self.best, self.log_likelihood)
        if self.best >= self.target:
            raise Ended


def by_svpen(run):
    measured = {name: run.study.measured[at] for name, at in run.study.rows.items()}
    solve(run.problem, measured, budget=run.budget)


def for_scipy(run):
    """A function of the logarithms of the parameters, their start and their bounds."""
    space = run.problem.space
    low, high, start = np.log([(u.low, u.high, u.start) for u in space.unknowns.values()]).T

    @lru_cache(maxsize=256)
    def evaluate(logs):
        try:
            run.problem.model.simulate(**dict(zip(space.names, np.exp(logs), strict=True)))
        except CallFailed:
            return FAILED, np.full(len(run.study.measured), np.nan)
        return -run.log_likelihood, run.residuals

    return lambda logs: evaluate(tuple(logs)), start, (low, high)


def by_least_squares(run):
    evaluate, start, bounds = for_scipy(run)

    def residuals(logs):
        return evaluate(logs)[1]

    def jacobian(logs):
        return np.nan_to_num(approx_fprime(logs, residuals, STEP))

    if np.isfinite(residuals(start)).all():
        least_squares(residuals, start, jacobian, bounds)


def by_lbfgsb(run):
    evaluate, start, bounds = for_scipy(run)
    limits, options = np.transpose(bounds), {"eps": STEP}
    minimize(
        lambda logs: evaluate(logs)[0], start, method="L-BFGS-B", bounds=limits, options=options
    )


METHODS = {"SVPEN": by_svpen, "least_squares": by_least_squares, "L-BFGS-B": by_lbfgsb}


def measure(file, method, seed, budget, cache):
    """The simulations, the shortfall in log-likelihood and the CPU seconds of one run."""
    kept = cache and cache / f"{file.stem}-{method}-{seed}-{budget}.json"
    if kept and kept.exists():
        return json.loads(kept.read_text())
    run = Run(file, seed, budget)
    began = time.process_time()
    with suppress(Ended), np.errstate(all="ignore"):
        METHODS[method](run)
    found = run.calls, float(run.target + MARGIN - run.best), time.process_time() - began
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(found))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=[""], help="how their names begin")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--starts", type=int, default=10)
    parser.add_argument("--budget", type=int, default=1000, help="simulations for each start")
    parser.add_argument("--cache", type=Path, help="a folder in which finished runs are kept")
    given = parser.parse_args()
    folder = Path(os.environ["SVPEN_TEST_DATA"], "petab", "benchmarks")
    columns = "starts that reach it", "their median simulations", "all simulations per success"
    heading("Fits", "problem", "method", *columns, "least shortfall", "CPU s")
    for file in (f for name in given.problems for f in sorted(folder.glob(f"{name}*/*.yaml"))):
        for method in given.methods:
            runs = [
                measure(file, method, s, given.budget, given.cache) for s in range(given.starts)
            ]
            calls, shortfall, seconds = np.transpose(runs)
            good = calls[shortfall <= MARGIN]
            costs = [np.median(good), calls.sum() / len(good)] if len(good) else []
            cells = [f"{cost:.0f}" for cost in costs] or ["-", "-"]
            least = "-" if len(good) else f"{shortfall.min():.1f}"
            row(
                file.stem.partition("_")[0],
                method,
                len(good),
                *cells,
                least,
                f"{seconds.sum():.0f}",
            )


if __name__ == "__main__":
    main()
