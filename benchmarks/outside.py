"""Simulator calls on problems that nobody here wrote: the default solver beside DFO-LS.

    pip install -r benchmarks/requirements.txt
    python benchmarks/outside.py [more-wild] [real] [size] [--only NAME ...] [--plot calls.png]

SVPEN runs on its defaults and is not told the target. Every call counts, up to the first that
reaches the target. `--keep FILE` saves the counts, and takes those that it already holds.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from markdown_table import heading, row
from outside_problems import REAL, Outside, more_wild

from svpen_core import Array, Inverter, Problem

# The residual that a peer is given where the simulator fails, since it has no other way to be told.
FAILED = 1e6


class Finished(Exception):
    """The target is met or the budget is spent."""


class Counted:
    """A simulator that notes the first call to reach the target, and its own processor time."""

    def __init__(self, case: Outside) -> None:
        self.case, self.calls, self.needed, self.seconds = case, 0, np.inf, 0.0

    def __call__(self, x: Array) -> Array:
        began, self.calls = time.process_time(), self.calls + 1
        try:
            output = np.asarray(self.case.forward(x), float)
        finally:
            self.seconds += time.process_time() - began
        if np.sum(self.weighted(output) ** 2) <= self.case.target:
            self.needed = min(self.needed, self.calls)
        return output

    def weighted(self, output: Array) -> Array:
        return (output - self.case.data) / (1 if self.case.noise is None else self.case.noise)

    def stop_if_finished(self, *_: object) -> None:
        if self.needed < np.inf or self.calls >= self.case.budget:
            raise Finished


def svpen(simulator: Counted, start: Array) -> None:
    case = simulator.case
    parameters = {f"x{i}": {"start": value} for i, value in enumerate(start.tolist())}
    if case.bounds is not None:
        for table, bounds in zip(parameters.values(), case.bounds.T.tolist(), strict=True):
            table["bounds"] = bounds
    problem = Problem(
        lambda **x: simulator(np.array([x[name] for name in parameters])), parameters, case.noise
    )
    inverter = Inverter(problem, budget=case.budget)
    inverter.progress = simulator.stop_if_finished
    inverter.solve(case.data)


def dfo_ls(simulator: Counted, start: Array) -> None:
    """On its defaults. Within bounds it searches the unit box, and restarts at random."""
    import dfols

    case, rng = simulator.case, np.random.default_rng(0)

    def residual(x: Array) -> Array:
        simulator.stop_if_finished()
        with suppress(Exception):
            if np.isfinite(weighted := simulator.weighted(simulator(x))).all():
                return weighted
        return np.full(len(case.data), FAILED)

    options = {"maxfun": case.budget, "do_logging": False}
    if case.bounds is None:
        dfols.solve(residual, start, **options)
        return
    options |= {"bounds": tuple(case.bounds), "scaling_within_bounds": True, "rhoend": 1e-4}
    while True:
        dfols.solve(residual, start, **options)
        start = rng.uniform(*case.bounds)


SOLVERS: dict[str, Callable[[Counted, Array], None]] = {"SVPEN": svpen, "DFO-LS": dfo_ls}


def count(solver: str, case: Outside) -> tuple[list[float], float]:
    """The calls from each start, infinite if it failed; and the solver's own ms a call."""
    began, simulators = time.process_time(), [Counted(case) for _ in case.starts]
    for simulator, start in zip(simulators, case.starts, strict=True):
        with suppress(Finished):
            SOLVERS[solver](simulator, start.copy())
    own = time.process_time() - began - sum(s.seconds for s in simulators)
    return [s.needed for s in simulators], 1e3 * own / sum(s.calls for s in simulators)


class Counts(dict[str, dict]):
    """By solver and then by problem."""

    def __init__(self, file: Path | None) -> None:
        kept = json.loads(file.read_text()) if file and file.exists() else {}
        super().__init__({solver: kept.get(solver, {}) for solver in SOLVERS})
        self.file = file

    def of(self, solver: str, case: Outside) -> tuple[Array, float]:
        if case.name not in self[solver]:
            self[solver][case.name] = count(solver, case)
            if self.file:
                self.file.write_text(json.dumps(self))
        calls, milliseconds = self[solver][case.name]
        return np.array(calls), milliseconds


def compare(title: str, cases: Sequence[Outside], counts: Counts) -> None:
    heading(title, "problem", "unknowns", *SOLVERS, "ratio", *(f"{s}: own ms" for s in SOLVERS))
    ratios, solved = [], np.zeros(len(SOLVERS), dtype=int)
    for case in cases:
        calls, times = zip(*(counts.of(solver, case) for solver in SOLVERS), strict=True)
        medians = np.median(np.minimum(calls, case.budget), axis=1)
        solved += (reached := np.isfinite(calls).sum(axis=1))
        ratios.append(medians[1] / medians[0])
        cells = [
            f"{m:g} ({r} of {len(case.starts)})" for m, r in zip(medians, reached, strict=True)
        ]
        row(case.name, case.starts.shape[1], *cells, *np.round([ratios[-1], *times], 2))
    print(
        f"\nSolved: {solved[0]} and {solved[1]}. DFO-LS needs "
        f"{np.exp(np.mean(np.log(ratios))):.2f} times the calls. "
        f"SVPEN needs over 10 % more on {np.sum(np.array(ratios) < 1 / 1.1)}."
    )


def large(size: int = 300) -> list[Outside]:
    """Two problems of our own with many unknowns, from the middle of the bounds."""
    rng = np.random.default_rng(0)
    mix = rng.normal(size=(2 * size, size)) / size**0.5
    paths = rng.uniform(size=(2 * size, size)) * (rng.uniform(size=(2 * size, size)) < 4 / size)
    cases, bounds = [], np.outer([-1.0, 1.0], np.ones(size))
    for name, forward in {
        "dense network": lambda x: np.tanh(mix @ x),
        "absorbing cells": lambda x: np.exp(-paths @ (1 + x) / 2),
    }.items():
        noise = rng.normal(size=2 * size)
        data = forward(rng.uniform(*bounds)) + 3e-3 * noise
        start, sd = np.zeros((1, size)), np.full(2 * size, 3e-3)
        cases.append(Outside(name, forward, data, start, noise @ noise + 1, 3000, bounds, sd))
    return cases


def plot(sets: dict[str, Sequence[Outside]], counts: Counts, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.5 * len(sets), 3.4), layout="constrained")
    panels = figure.subplots(1, len(sets), sharey=True, squeeze=False)[0]
    calls = np.arange(3, 1001)
    for axes, (title, cases) in zip(panels, sets.items(), strict=True):
        for solver in SOLVERS:
            needed = np.concatenate([counts.of(solver, case)[0] for case in cases])
            share = np.mean(needed[:, None] <= calls, axis=0)
            axes.step(calls, 100 * share, where="post", label=solver)
        axes.set(xscale="log", xlabel="simulator calls", title=title, ylim=(0, 101))
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("cases solved (%)")
    panels[0].legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["more-wild", "real"])
    parser.add_argument("--only", nargs="+", choices=REAL, default=REAL, help="of the real ones")
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--plot")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    sets: dict[str, Sequence[Outside]] = {}
    if "more-wild" in options.parts:
        sets["Moré-Wild: 53 problems"] = list(more_wild())
    if "real" in options.parts:
        sets["Real simulators and data"] = [REAL[name]() for name in options.only]
    if "size" in options.parts:
        sets["300 unknowns"] = large()
    counts = Counts(options.keep)
    for title, cases in sets.items():
        compare(title, cases, counts)
    if options.plot:
        plot(sets, counts, options.plot)


if __name__ == "__main__":
    main()
