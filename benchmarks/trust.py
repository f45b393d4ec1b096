"""Are the answers and their error bars right, and what do they cost on default settings?

python benchmarks/trust.py nist|coverage|wrong|calls|time [--solver NAME] [--cases N] [PROBLEM ...]
"""

import argparse
import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import nist
import numpy as np
from problems import PROBLEMS, BlackBox
from scipy.optimize import least_squares

from svpen_core import Array, Inverter, Problem, Result, solve

SPECTRAL = ("absorption", "emission", "instrument")


def as_problem(box: BlackBox) -> Problem:
    bounds = {f"x{i}": pair for i, pair in enumerate(zip(box.lower, box.upper, strict=True))}
    return Problem(lambda **x: box.forward(np.array([x[k] for k in bounds])), bounds, box.sigma)


def numbers(result: Result) -> tuple[Array, Array]:
    """The values and their deviations, NaN where there is none."""
    return np.array([*result.state.values()]), np.array([*result.uncertainty.values()], float)


def scipy_calls(residual: Callable[[Array], Array], start: Array, **options) -> tuple[int, Array]:
    calls = []
    found = least_squares(lambda x: calls.append(1) or residual(x), start, **options)
    return len(calls), found.fun


def certified(options: argparse.Namespace) -> None:
    if "SVPEN_TEST_DATA" not in os.environ:
        print("Skipped: set SVPEN_TEST_DATA to the folder of reference data.")
        return
    print("problem    start  worst value (sd)  worst sd (%)  calls  scipy's")
    for start in (2, 1):
        for name in options.problems or nist.MODELS:
            case = nist.read(Path(os.environ["SVPEN_TEST_DATA"]) / "nist", name)
            result = solve(case.problem(start), case.y, solver=options.solver)
            value, deviation = case.misses(*numbers(result))
            peer, _ = scipy_calls(lambda b, c=case: c.forward(b) - c.y, case.starts[start - 1])
            verdict = "" if case.reproduced(*numbers(result)) else "missed"
            row = f"{value:17.3g} {100 * deviation:13.2f} {result.calls:6} {peer:8}"
            print(f"{name:10} {start:5} {row}  {verdict}", flush=True)


def boxes(options: argparse.Namespace) -> list[BlackBox]:
    return [box for box in PROBLEMS if box.name in (options.problems or [box.name])]


def coverage(options: argparse.Namespace) -> None:
    print("problem     within 2 sd (%)  no bar (%)  rejected (%)  calls")
    for box in boxes(options):
        cases = box.cases(options.cases or 500, seed=7)
        results = Inverter(as_problem(box), options.solver).solve_many(c.observation for c in cases)
        values, deviations = np.array([numbers(result) for result in results]).swapaxes(0, 1)
        distance = np.abs(values - [case.truth for case in cases]) / deviations
        barred = ~np.isnan(distance)
        rejected = np.mean([result.verdict == "rejected" for result in results])
        print(
            f"{box.name:11} {100 * np.mean(distance[barred] <= 2):15.1f} "
            f"{100 * np.mean(~barred):11.1f} {100 * rejected:13.1f} "
            f"{np.mean([result.calls for result in results]):6.1f}",
            flush=True,
        )


def wrong(options: argparse.Namespace) -> None:
    """The data carry a ripple that the model lacks, which brings the misfit to twice the noise."""
    print("problem     accepted  blamed on the model  calls")
    for box in [box for box in boxes(options) if box.name in SPECTRAL]:
        rows = np.array([case.observation for case in box.cases(options.cases or 100, seed=8)])
        rows += 6**0.5 * box.sigma * np.sin(np.arange(rows.shape[1]) / 2.3)
        results = Inverter(as_problem(box), options.solver).solve_many(rows)
        print(
            f"{box.name:11} {sum(r.verdict == 'accepted' for r in results):8} "
            f"{sum(r.cause == 'model' for r in results):13} of {len(rows):3} "
            f"{np.mean([result.calls for result in results]):6.1f}",
            flush=True,
        )


def calls(options: argparse.Namespace) -> None:
    print("problem     our calls  missed  scipy's calls  missed")
    for box in boxes(options):
        counts = []
        for case in box.cases(options.cases or 20, seed=9):
            result = solve(as_problem(box), case.observation, solver=options.solver)
            peer, residual = scipy_calls(
                lambda x, b=box, c=case: (b.forward(x) - c.observation) / b.sigma,
                np.add(box.lower, box.upper) / 2,
                bounds=(box.lower, box.upper),
            )
            counts.append([result.calls, result.error > case.target])
            counts[-1] += [peer, residual @ residual > case.target]
        mean, total = np.mean(counts, axis=0), np.sum(counts, axis=0, dtype=int)
        print(f"{box.name:11} {mean[0]:9.1f} {total[1]:7} {mean[2]:14.1f} {total[3]:7}", flush=True)


def microseconds(options: argparse.Namespace) -> None:
    t, rng = np.linspace(0, 4, 50), np.random.default_rng(0)

    def decay(rate, amplitude):
        return amplitude * np.exp(-rate * t)

    def peak(height, centre, width, floor):
        return height * np.exp(-(((t - centre) / width) ** 2)) + floor

    def line(slope, level):
        return slope * t + level

    print("function  bounds  ours (ms)  scipy (ms)  ratio")
    for function, truth, box in [
        (decay, [1.3, 2.5], {"rate": (0.1, 5), "amplitude": (0.5, 4)}),
        (line, [1.3, 0.4], {"slope": (0, 2), "level": (0, 2)}),
        (
            peak,
            [2, 1.7, 0.6, 0.2],
            {"height": (0, 3), "centre": (1, 3), "width": (0.2, 2), "floor": (0, 1)},
        ),
    ]:
        measured = function(*truth) + 0.01 * rng.standard_normal(len(t))
        edges = np.array([*box.values()], float).T
        for bounded in (True, False):
            parameters = box if bounded else {k: {"start": np.mean(v)} for k, v in box.items()}
            problem, limits = Problem(function, parameters, 0.01), (-np.inf, np.inf)
            best = [np.inf, np.inf]
            for _ in range(200):
                began = time.perf_counter()
                solve(problem, measured, solver="gauss-newton")
                between = time.perf_counter()
                least_squares(
                    lambda x, f=function, y=measured: f(*x) - y,
                    edges.mean(axis=0),
                    bounds=edges if bounded else limits,
                )
                best = np.minimum(best, [between - began, time.perf_counter() - between])
            row = f"{1e3 * best[0]:10.2f} {1e3 * best[1]:11.2f} {best[0] / best[1]:6.2f}"
            print(f"{function.__name__:9} {'yes' if bounded else 'no':6} {row}")


if __name__ == "__main__":
    parts = {
        "nist": certified,
        "coverage": coverage,
        "wrong": wrong,
        "calls": calls,
        "time": microseconds,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--solver")
    parser.add_argument("--cases", type=int)
    warnings.simplefilter("ignore")
    chosen = parser.parse_intermixed_args()
    parts[chosen.part](chosen)
