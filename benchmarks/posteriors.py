"""Posteriors beside PyVBMC and emcee, and the coverage of the default intervals.

python benchmarks/posteriors.py [peers|coverage|honesty|stream] [PROBLEM ...] [--cases N]

References and the peers' runs are kept in `--cache`. A peer that is not installed is left out.
"""

import argparse
import contextlib
import io
import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from markdown_table import heading, row
from posterior_problems import HELD_OUT, TUNING, distance, log_likelihood, observed, reference
from problems import PROBLEMS, BlackBox, Case, Vector
from trust import as_problem

from svpen_core import Inverter, Result, solve

SEEDS = 3
# emcee is given this many steps of each walker, and the first third are dropped.
EMCEE_WALKERS, EMCEE_STEPS = 40, 1000
# Widths are compared on this many cases, with so many draws of the reference; or, from eight
# unknowns on, so many.
WIDTH_CASES, WIDTH_DRAWS = 5, (1500, 500)


class Run(NamedTuple):
    draws: Vector
    log_evidence: float
    calls: int
    seconds: float


def cached(options: argparse.Namespace, name: str, compute: Callable[[], tuple]) -> list:
    if not (file := options.cache / f"{name}.npz").exists():
        options.cache.mkdir(parents=True, exist_ok=True)
        np.savez(file, *compute())
    return [value[()] for value in np.load(file).values()]


def draws_of(result: Result) -> Vector:
    return np.column_stack([result.samples[name] for name in result.state])


def run_pyvbmc(box: BlackBox, case: Case) -> Run:
    from pyvbmc import VBMC

    lower, upper = np.array([box.lower], float), np.array([box.upper], float)
    log_prior, margin = -np.log(upper - lower).sum(), (upper - lower) / 10
    np.random.seed(0)
    began = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        fit, found = VBMC(
            lambda x: log_likelihood(box, case, np.atleast_2d(x))[0] + log_prior,
            (lower + upper) / 2, lower, upper, lower + margin, upper - margin,
            options={"display": "off"},
        ).optimize()  # fmt: skip
    return Run(fit.sample(4000)[0], found["elbo"], found["func_count"], time.process_time() - began)


def run_emcee(box: BlackBox, case: Case) -> Run:
    from emcee import EnsembleSampler

    np.random.seed(0)
    began, size = time.process_time(), len(box.lower)
    sampler = EnsembleSampler(
        EMCEE_WALKERS, size, lambda x: log_likelihood(box, case, x), vectorize=True
    )
    sampler.run_mcmc(np.random.uniform(box.lower, box.upper, (EMCEE_WALKERS, size)), EMCEE_STEPS)
    draws = sampler.get_chain(discard=EMCEE_STEPS // 3, thin=5, flat=True)
    return Run(draws, np.nan, EMCEE_WALKERS * EMCEE_STEPS, time.process_time() - began)


def peer(options: argparse.Namespace, name: str, box: BlackBox, case: Case) -> Run | None:
    key, run = f"{name}-{box.name}", {"pyvbmc": run_pyvbmc, "emcee": run_emcee}[name]
    wanted = name not in options.without and find_spec(name)
    if wanted or (options.cache / f"{key}.npz").exists():
        return Run(*cached(options, key, lambda: run(box, case)))
    return None


def chosen(options: argparse.Namespace, posed: tuple) -> list:
    return [pair for pair in posed if pair[0].name in (options.problems or [pair[0].name])]


def peers(options: argparse.Namespace) -> None:
    heading(
        f"Medians of {options.cases or SEEDS} seeds, and one run of each peer",
        "problem", "unknowns", "calls",
        "distance", "worst", "confirmed", "log evidence off by", "CPU s", "PyVBMC: calls",
        "distance", "CPU s", "emcee: calls", "distance",
    )  # fmt: skip
    for box, truth in chosen(options, TUNING + HELD_OUT):
        case, runs = observed(box, truth), []
        exact, evidence = cached(options, box.name, lambda b=box, c=case: reference(b, c))
        for seed in range(options.cases or SEEDS):
            began = time.process_time()
            result = solve(as_problem(box), case.observation, posterior=True, seed=seed)
            seconds, apart = time.process_time() - began, distance(draws_of(result), exact)
            missed = abs(result.log_evidence - evidence)
            runs.append([result.calls, apart, missed, seconds, result.posterior.confirmed])
        (calls, apart, _, seconds, _), worst = np.median(runs, axis=0), np.max(runs, axis=0)
        cells = [f"{calls:.0f}", f"{apart:.3f}", f"{worst[1]:.3f}"]
        cells += [f"{np.sum(runs, axis=0)[4]:.0f} of {len(runs)}", f"{worst[2]:.2f}"]
        cells.append(f"{seconds:.1f}")
        for name, columns in (("pyvbmc", 3), ("emcee", 2)):
            if run := peer(options, name, box, case):
                found = [run.calls, f"{distance(run.draws, exact):.3f}", f"{run.seconds:.0f}"]
            cells += found[:columns] if run else ["-"] * columns
        row(box.name, len(truth), *cells)


def reference_of(options: argparse.Namespace, box: BlackBox, cases: list[Case], at: int) -> Vector:
    name, count = f"{box.name}-case-{at}", WIDTH_DRAWS[0 if len(box.lower) < 8 else 1]
    return cached(options, name, lambda: reference(box, cases[at], count))[0]


def coverage(options: argparse.Namespace) -> None:
    heading(
        "Truths drawn from the bounds, each solved from nothing", "problem", "covered, %",
        "by 2 sd, %", "width over the reference's", "not confirmed, %", "calls", "CPU s",
    )  # fmt: skip
    film = next(box for box in PROBLEMS if box.name == "film")
    for box, _ in chosen(options, (*TUNING, (film, None), *HELD_OUT)):
        cases, began = box.cases(options.cases or 40, seed=11), time.process_time()
        results = [solve(as_problem(box), case.observation) for case in cases]
        seconds, truths = time.process_time() - began, np.array([case.truth for case in cases])
        low, high = np.array([[*r.intervals.values()] for r in results]).transpose(2, 0, 1)
        values = np.array([[*r.state.values()] for r in results])
        bars = np.array([[*r.uncertainty.values()] for r in results], float)
        ratios = [
            (high[at] - low[at]) / np.ptp(np.quantile(draws, [0.025, 0.975], axis=0), axis=0)
            for at in range(min(WIDTH_CASES, len(cases)))
            for draws in [reference_of(options, box, cases, at)]
        ]
        row(
            box.name,
            f"{100 * np.mean((low <= truths) & (truths <= high)):.1f}",
            f"{100 * np.mean(np.abs(values - truths) <= 2 * bars):.0f}",
            f"{np.median(ratios):.2f}",
            f"{100 * np.mean(['not confirmed' in ' '.join(r.notes) for r in results]):.0f}",
            f"{np.mean([result.calls for result in results]):.0f}",
            f"{seconds / len(cases):.2f}",
        )


def honesty(options: argparse.Namespace) -> None:
    heading(
        "Posteriors of truths drawn from the bounds, each from nothing", "problem", "confirmed",
        "of those beyond 0.15", "distances", "calls",
    )  # fmt: skip
    for box, _ in chosen(options, TUNING + HELD_OUT):
        cases = box.cases(options.cases or WIDTH_CASES, seed=11)
        results = [solve(as_problem(box), case.observation, posterior=True) for case in cases]
        confirmed = np.array([result.posterior.confirmed for result in results])
        apart = distances(options, box, cases, results)
        row(
            box.name, f"{confirmed.sum()} of {len(cases)}", np.sum(confirmed & (apart > 0.15)),
            " ".join(f"{each:.2f}" for each in apart), f"{np.mean([r.calls for r in results]):.0f}",
        )  # fmt: skip


def distances(options: argparse.Namespace, box: BlackBox, cases: list, results: list) -> Vector:
    references = (reference_of(options, box, cases, at) for at in range(len(results)))
    return np.array([*map(distance, map(draws_of, results), references)])


def stream(options: argparse.Namespace) -> None:
    heading(
        f"Truths drawn from the bounds, through one Inverter; distances of the first {WIDTH_CASES}",
        "problem", "calls: first", "mean", "last ten", "confirmed, %", "median distance",
        "confirmed beyond 0.15", "CPU s",
    )  # fmt: skip
    for box, _ in chosen(options, TUNING + HELD_OUT):
        cases, began = box.cases(options.cases or 50, seed=11), time.process_time()
        results = Inverter(as_problem(box), posterior=True).solve_many(c.observation for c in cases)
        seconds, calls = time.process_time() - began, [result.calls for result in results]
        confirmed = np.array([result.posterior.confirmed for result in results])
        apart = distances(options, box, cases, results[:WIDTH_CASES])
        row(
            box.name, calls[0], f"{np.mean(calls):.1f}", f"{np.mean(calls[-10:]):.1f}",
            f"{100 * confirmed.mean():.0f}", f"{np.median(apart):.3f}",
            np.count_nonzero((apart > 0.15) & confirmed[: len(apart)]),
            f"{seconds / len(cases):.1f}",
        )  # fmt: skip


if __name__ == "__main__":
    parts = {"peers": peers, "coverage": coverage, "honesty": honesty, "stream": stream}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts, nargs="?", default="peers")
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--cases", type=int)
    parser.add_argument("--without", nargs="*", default=[], help="peers that are not to be run")
    parser.add_argument("--cache", type=Path, default=Path("build/posteriors"))
    warnings.simplefilter("ignore")
    arguments = parser.parse_intermixed_args()
    parts[arguments.part](arguments)
