"""The SVPEN paper's results, rerun. It needs the spectroscopy plugin.

    SVPEN_TEST_DATA=FOLDER python benchmarks/paper.py [TABLE ...] [--seeds N] [--first-seed N]

With no table named, it runs the quick ones. Each of `table1`, `turbofan` and `vgg13` takes minutes.
Times are CPU seconds, so that other work on the machine counts less; with a device, wall seconds.
"""

import argparse
import os
import tempfile
import time
from functools import cache
from importlib.resources import files
from pathlib import Path
from statistics import median

import numpy as np
from markdown_table import row
from turbofan_cases import TABLE_4_ERRORS, paper_problem

from svpen_core import Inverter, Problem, solve, train

LINES = Path(os.environ.get("SVPEN_TEST_DATA", ".")).resolve() / "lines/CO2_626_1800-2500_paper.par"
RADIS = {"model.use": "radis", "model.lines": str(LINES)}
TRAINING = {"parameters.temperature": [600, 2000], "parameters.mole_fraction": [0.05, 0.07]}
# Table 1: the final temperature, mole fraction and error, and the iterations.
PAPER = {
    "mismatch": (1370.4, 0.044, 0.578, 1000),
    "cold": (296.1, 0.031, 0.141, 588),
    "hot": (3042.4, 0.328, 0.099, 111),
    "shifted": (310.9, 0.033, 0.14, 245),
    "expanded": (283.1, 0.028, 0.1, 441),
    "emission": (2976.7, 0.304, 0.135, 602),
}
SOLVABLE = list(PAPER)[1:]

folder = tempfile.TemporaryDirectory()
clock, device = time.process_time, "cpu"


def example(case, changes=None):
    path = files("svpen_spectroscopy") / f"examples/paper-{case}/problem.toml"
    return Problem.from_file(str(path), {"device": device} | (changes or {}))


def on_radis(case, **changes):
    if case == "emission":
        changes["model.quantity"] = "radiance"
    if case == "mismatch":
        changes["data.simulate.model.use"] = "hapi"
    return example(case, RADIS | changes)


def timed(function, *arguments, **options):
    start = clock()
    return function(*arguments, **options), clock() - start


@cache
def estimator(real=False, error_estimator=False):
    """G1 on the paper's training domain and, for the real list, with the paper's cut."""
    lines = {"model.lines": str(LINES), "model.cutoff": 1e-26} if real else {}
    out = Path(folder.name) / f"{real}-{error_estimator}.safetensors"
    return timed(train, example("cold", TRAINING | lines), out, error_estimator=error_estimator)


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def iterations(problem, seeds, solver="svpen", **options):
    """The iterations of each seed, infinite if it did not pass, and the longest time."""
    runs = [
        timed(solve, problem, solver=solver, seed=seed, uncertainty=False, **options)
        for seed in seeds
    ]
    counts = [(r.iterations or 0) if r.verdict == "accepted" else np.inf for r, _ in runs]
    return counts, max(seconds for _, seconds in runs)


def by_own_estimate(case, seed):
    """As the paper counts: a buffer's state that passes does not end the search."""
    threshold, problem = example(case).options.threshold, example(case, {"threshold": None})
    result = solve(problem, solver={"use": "svpen", "iterations": 110}, seed=seed)
    passing = np.flatnonzero(np.array(result.trace["error"]) <= threshold)
    return passing[0] + 1 if len(passing) else np.inf


def summary(counts):
    passed = sum(np.isfinite(counts))
    return f"{median(counts):g} ({min(counts):g}-{max(counts):g}), {passed}/{len(counts)}"


def optimization(seeds):
    """Iterations on the examples as they ship: median (range), and how many seeds pass."""
    header("case", "paper", "untrained", "own estimate", "trained G1", "G1 frozen", "seconds")
    for case in SOLVABLE:
        problem = example(case)
        counts, seconds = iterations(problem, seeds)
        own = [by_own_estimate(case, seed) for seed in seeds]
        trained = iterations(problem, seeds, estimator=estimator()[0].path)[0]
        frozen = iterations(problem, seeds, {"use": "svpen", "step": 1e-9})[0]
        row(case, PAPER[case][3], *map(summary, (counts, own, trained, frozen)), f"{seconds:.1f}")


def table1(seeds):
    """As the paper ran it: the real lines, RADIS embedded, and G1 trained on the cut list."""
    header("case", "paper: state", "error", "iterations", "here: state", "error", "iterations")
    for case, (temperature, fraction, error, count) in PAPER.items():
        problem, options = on_radis(case), {"estimator": estimator(real=True)[0].path}
        results = [
            solve(problem, solver="svpen", seed=seed, uncertainty=False, **options)
            for seed in (seeds[:1] if case == "mismatch" else seeds)
        ]
        results.sort(key=lambda result: result.iterations or 0)
        middle = results[len(results) // 2]
        passed = sum(result.verdict == "accepted" for result in results)
        row(
            case, f"{temperature} K, {fraction}", error, count,
            f"{middle.state['temperature']:.1f} K, {middle.state['mole_fraction']:.3f}",
            f"{middle.error:.3f}", f"{middle.iterations or 0}, {passed}/{len(results)}",
        )  # fmt: skip


def default(seeds):
    """The default solver with the threshold lifted: the most calls and the worst state."""
    header("case", "paper's calls", "built-in: calls", "worst error", "radis: calls", "worst error")
    for case in SOLVABLE:
        cells = []
        for problem in (example(case, {"threshold": None}), on_radis(case, threshold=None)):
            truth = problem.source.file.table["data"]["simulate"]["state"]
            results = [solve(problem, seed=seed) for seed in seeds]
            worst = max(abs(r.state[name] / truth[name] - 1) for r in results for name in truth)
            cells += [max(result.calls for result in results), f"{worst:.0e}"]
        row(case, 17 + 3 * PAPER[case][3], *cells)


def inverse(seeds):
    """The default G1 on 10,000 spectra, and its guesses as the simulator judges them."""
    header("lines", "training (s)", "median error (K)", "largest", "pass 0.02 in one call")
    for real in (False, True) if LINES.exists() else (False,):
        training, seconds = estimator(real=True) if real else estimator()
        problem, errors = training.problem, training.errors["temperature"]
        spectra = problem.model.simulate(
            **{name: np.full(len(training.truths), v) for name, v in problem.space.fixed.items()},
            **dict(zip(problem.space.names, training.truths.T, strict=True)),
        )
        options = {"estimator": training.path, "threshold": 0.02, "uncertainty": False, "budget": 1}
        results = Inverter(problem, **options).solve_many(problem.model.to_measured(spectra))
        passed = sum(result.verdict == "accepted" for result in results)
        row(
            "real" if real else "built-in", f"{seconds:.0f}", f"{errors['median']:.2f}",
            f"{errors['largest']:.2f}", f"{passed} of {len(results)}",
        )  # fmt: skip


def turbofan(seeds):
    """The lowest error in 1000 iterations on the paper's engine arithmetic: median (worst)."""
    header("case", "Table 4", "small", "mlp", "longest run (s)")
    for case, error in TABLE_4_ERRORS.items():
        cells, times = [], []
        for network in ("small", "mlp"):
            solver = {"use": "svpen", "network": network}
            problem = paper_problem(case, device=device)
            runs = [timed(solve, problem, solver=solver, seed=seed) for seed in seeds]
            errors = [result.error for result, _ in runs]
            cells.append(f"{median(errors):.4f} ({max(errors):.4f})")
            times += [seconds for _, seconds in runs]
        row(case, f"{error:.4f}", *cells, f"{max(times):.1f}")


def vgg13(seeds):
    """The paper's VGG-13 pair, untrained, with the first seed."""
    header("case", "paper", "iterations", "seconds")
    for case in SOLVABLE:
        counts, seconds = iterations(example(case), seeds[:1], {"use": "svpen", "network": "vgg13"})
        row(case, PAPER[case][3], counts[0], f"{seconds:.0f}")


TABLES = {t.__name__: t for t in (optimization, inverse, default, table1, turbofan, vgg13)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    if (device := arguments.device) != "cpu":
        clock = time.perf_counter
    for name in arguments.tables or ["optimization", "inverse", "default"]:
        if name not in TABLES:
            parser.error(f"choose among {', '.join(TABLES)}")
        print(f"\n{name}: {TABLES[name].__doc__}")
        if name in ("default", "table1") and not LINES.exists():
            print(f"Skipped: set SVPEN_TEST_DATA to the folder that holds lines/{LINES.name}.")
        else:
            TABLES[name](range(arguments.first_seed, arguments.first_seed + arguments.seeds))
