"""Simulator calls to reach a target: the default solver beside its peers, cold and in a stream.

    python benchmarks/calls.py [cold] [stream] [long] [design] [--set held-out] [--plot FILE]

It needs `pip install DFO-LS cma`. Every call counts, and a failure counts as the whole budget.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import peers
from more_problems import HELD_OUT, TUNING, inverter_problem
from problems import PROBLEMS, BlackBox, Case, Vector
from trust import as_problem

from svpen_core import Inverter, solve

SETS = {"eight": PROBLEMS, "tuning": TUNING, "held-out": HELD_OUT}
SOLVERS = ("surrogate", "dfo-ls", "scipy", "cma-es", "svpen")
# These take hundreds of calls for every case, so by default they get only the first few.
SLOW = {"cma-es": 5, "svpen": 1}


@dataclass
class Count:
    calls: Vector
    seconds: float
    """The solver's own processor time, without the simulator's."""


class Stopwatch:
    """A simulator that adds up its own processor time."""

    def __init__(self, forward: Callable[[Vector], Vector]) -> None:
        self.forward, self.seconds = forward, 0.0

    def __call__(self, state: Vector) -> Vector:
        began = time.process_time()
        output = self.forward(state)
        self.seconds += time.process_time() - began
        return output


def our_calls(inverter: Inverter, case: Case) -> int:
    result = inverter.solve(case.observation, case.target)
    return result.calls if result.verdict == "accepted" else peers.BUDGET


def count(solver: str, box: BlackBox, cases: Sequence[Case], stream: bool) -> Count:
    box = replace(box, forward=(watch := Stopwatch(box.forward)))
    problem, began = as_problem(box), time.process_time()

    def fresh() -> Inverter:
        return Inverter(problem, solver, uncertainty=False, budget=peers.BUDGET)

    if solver in peers.PEERS:
        calls = peers.count(peers.PEERS[solver], box, cases, stream)
    else:
        shared = fresh()
        calls = [our_calls(shared if stream else fresh(), case) for case in cases]
    return Count(np.array(calls, float), time.process_time() - began - watch.seconds)


def compare(options: argparse.Namespace, stream: bool) -> dict[str, list[Count]]:
    solvers = [name for name in options.solvers if not (stream and name in SLOW)]
    counts: dict[str, list[Count]] = {name: [] for name in solvers}
    print(f"\n{'Stream' if stream else 'Cold'}: mean calls (failures)\n")
    print(f"| problem | unknowns | {' | '.join(solvers)} |\n|{'---|' * (len(solvers) + 2)}")
    for box in SETS[options.set]:
        cases = box.cases(peers.STREAM_CASES if stream else peers.COLD_CASES, options.seed)
        cells = []
        for name in solvers:
            found = count(name, box, cases[: None if options.full else SLOW.get(name)], stream)
            counts[name].append(found)
            failures = np.sum(found.calls >= peers.BUDGET)
            cells.append(f"{found.calls.mean():.4g}" + f" ({failures})" * bool(failures))
        print(f"| {box.name} | {len(box.lower)} | {' | '.join(cells)} |", flush=True)

    def typical(name: str, measure: Callable[[Count], float]) -> float:
        return float(np.exp(np.mean([np.log(measure(found)) for found in counts[name]])))

    def mean(name: str) -> float:
        return typical(name, lambda found: found.calls.mean())

    for title, measure in {
        f"calls over {solvers[0]}'s": lambda name: mean(name) / mean(solvers[0]),
        "own ms a call": lambda name: typical(name, lambda c: 1e3 * c.seconds / c.calls.sum()),
        "own ms a case": lambda name: typical(name, lambda c: 1e3 * c.seconds / len(c.calls)),
    }.items():
        print(f"| {title} | | {' | '.join(f'{measure(name):.2f}' for name in solvers)} |")
    return counts


def long_streams() -> None:
    """The default solver's own time, as a stream goes on and as outputs grow."""
    axis = np.linspace(0, 10, 100_000)
    waves = np.cos(np.outer(np.arange(20), axis) / 3) / 3

    def peak(x: Vector) -> Vector:
        return x[0] * np.exp(-(((axis - x[1]) / x[2]) ** 2))

    print("\nOwn ms a call (calls a case), by fifths of a stream\n")
    print(f"| problem | unknowns | outputs | cases | 1 | 2 | 3 | 4 | 5 |\n|{'---|' * 9}")
    for box, total in [
        (TUNING[2], 10_000),
        (HELD_OUT[-1], 1000),
        (BlackBox("peak", peak, (0.5, 4, 0.5), (2, 6, 2), 0.05), 200),
        (BlackBox("waves", lambda x: np.tanh(x @ waves), (-1,) * 20, (1,) * 20, 0.05), 100),
    ]:
        watch, cells = Stopwatch(box.forward), []
        inverter = Inverter(as_problem(replace(box, forward=watch)), uncertainty=False)
        for fifth in range(5):
            cases = box.cases(total // 5, fifth)
            began = time.process_time() - watch.seconds
            calls = sum(our_calls(inverter, case) for case in cases)
            own = time.process_time() - watch.seconds - began
            cells.append(f"{1e3 * own / calls:.1f} ({calls / len(cases):.1f})")
        sizes = f"{len(box.lower)} | {len(cases[0].observation)} | {total}"
        print(f"| {box.name} | {sizes} | {' | '.join(cells)} |", flush=True)


def design() -> None:
    targets = np.random.default_rng(0).uniform([0.31, 0.52], [1.70, 1.09], (30, 2))
    results = [
        solve(inverter_problem(), {"y": target}, threshold=0.075, budget=300) for target in targets
    ]
    calls = [result.calls for result in results]
    failures = sum(result.verdict != "accepted" for result in results)
    print(
        f"\nInverter design, {len(calls)} targets: mean {np.mean(calls):.1f} calls, "
        f"median {np.median(calls):.0f}, most {max(calls)}, {failures} failures"
    )


def plot(counts: dict[str, dict[str, list[Count]]], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.5 * len(counts), 3.4), layout="constrained")
    calls = np.arange(1, peers.BUDGET)
    panels = figure.subplots(1, len(counts), sharey=True, squeeze=False)[0]
    for axes, (mode, solvers) in zip(panels, counts.items(), strict=True):
        for name, found in solvers.items():
            share = np.mean([np.mean(c.calls[:, None] <= calls, axis=0) for c in found], axis=0)
            axes.step(calls, 100 * share, f"C{SOLVERS.index(name)}", where="post", label=name)
        axes.set(xscale="log", xlabel="simulator calls", title=mode, ylim=(0, 101))
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("cases solved (%)")
    panels[0].legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["cold", "stream"])
    parser.add_argument("--set", choices=SETS, default="eight")
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=SOLVERS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--full", action="store_true", help="all cases for cma-es and svpen too")
    parser.add_argument("--plot", help="a file for a picture of the calls")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    modes = [mode for mode in ("cold", "stream") if mode in options.parts]
    if modes:
        # Imports are paid for before any clock runs.
        for name in set(options.solvers) - {"svpen"}:
            count(name, PROBLEMS[0], PROBLEMS[0].cases(1, 0), stream=False)
        calls = {mode: compare(options, mode == "stream") for mode in modes}
        if options.plot:
            plot(calls, options.plot)
    if "long" in options.parts:
        long_streams()
    if "design" in options.parts:
        design()


if __name__ == "__main__":
    main()
