"""Turbofan design against general optimisers, the paper's tables, calibration and diagnosis.

    python benchmarks/turbofan.py [PART ...] [--draws N]

With no part named, all run. `engines`, `fleet` and `curves` need SVPEN_TEST_DATA.
"""

import argparse
import contextlib
import time

import cma
import numpy as np
from markdown_table import heading, row
from peers import Finished
from scipy.optimize import minimize
from turbofan_cases import (
    CASES,
    DESIGNS,
    TABLE_4_ERRORS,
    TARGETS,
    correct_problem,
    paper_engine,
    paper_problem,
)
from turbofan_engines import calibration, diagnoses, real_engines
from turbofan_faults import blames_a_component, faults, speed, trends
from turbofan_fleet import curves, data_folder, predictions

from svpen_core import solve

SEEDS = range(5)
BUDGET = 1000
GROUP_WEIGHTS = np.array([0.99] * 5 + [0.01] * 6)


class Counted:
    """A case as peers see it, in plain NumPy. They need not meet the bands exactly."""

    def __init__(self, case):
        self.case, self.problem, self.seen = case, correct_problem(case), {}

    def __call__(self, levels):
        """The smooth part of the error, and the room inside each limit."""
        levels = np.clip(levels, 0, 1)
        if (key := levels.tobytes()) not in self.seen:
            self.seen[key] = self._run(levels)
            if self.error(levels) <= TARGETS[self.case] or len(self.seen) >= BUDGET:
                raise Finished
        return self.seen[key]

    def error(self, levels):
        smooth, room = self(levels)
        return smooth + np.maximum(-room, 0).sum()

    def _run(self, levels):
        space, case = self.problem.space, self.case
        state = dict(zip(space.names, space.values(levels), strict=True))
        outputs = self.problem.model.simulate(**space.fixed, **state)
        thrust, tsfc = outputs["thrust"] / 121, outputs["tsfc"] / 10.63
        margin = outputs["core_nozzle_margin"]
        if case == "limit":
            return (np.exp(1 - thrust) + np.exp(tsfc - 1)) / 2, np.array([margin])
        top = 0.8 if case == "fuel" else 1.0
        bands = 0.4 * np.array([thrust - 1, 1.05 - thrust, tsfc - top + 0.05, top - tsfc])
        cost = np.mean(levels if case == "benchmark" else levels * GROUP_WEIGHTS)
        mismatch = max(levels.std() - 0.4 * (case in ("matching", "fuel")), 0)
        return 0.1 * (cost + mismatch), np.append(bands, margin)


def peers():
    box = [(0, 1)] * 11

    def penalised(method):
        return lambda case, start, _: minimize(case.error, start, method=method, bounds=box)

    def constrained(case, start, _):
        limits = {"type": "ineq", "fun": lambda levels: case(levels)[1]}
        minimize(lambda levels: case(levels)[0], start, bounds=box, constraints=limits)

    def evolved(case, start, seed):
        cma.fmin2(case.error, start, 0.25, {"bounds": [0, 1], "verbose": -9, "seed": seed + 1})

    return {
        "SLSQP, bands as constraints": constrained,
        "SLSQP": penalised("SLSQP"),
        "COBYQA": penalised("COBYQA"),
        "CMA-ES": evolved,
    }


def run_peer(peer, case, seed):
    counted, rng = Counted(case), np.random.default_rng(seed)
    start = time.process_time()
    with contextlib.suppress(Finished):
        peer(counted, rng.uniform(0.4, 0.6, 11), seed)
        while True:
            peer(counted, rng.uniform(size=11), seed)
    return len(counted.seen), time.process_time() - start


def run_own(case, seed):
    problem, start = correct_problem(case), time.process_time()
    result = solve(problem, threshold=TARGETS[case], budget=BUDGET, seed=seed)
    return result.calls if result.verdict == "accepted" else BUDGET, time.process_time() - start


def design(_):
    def medians(runs):
        calls, seconds = np.median(list(runs), axis=0)
        return f"{calls:.0f} ({seconds:.2f} s)"

    heading(f"Median calls and CPU time to the target; {BUDGET} means never", "solver", *CASES)
    row("target error", *TARGETS.values())
    row("SVPEN", *(medians(run_own(case, seed) for seed in SEEDS) for case in CASES))
    for name, peer in peers().items():
        row(name, *(medians(run_peer(peer, case, seed) for seed in SEEDS) for case in CASES))


def paper(_):
    heading("The paper's designs", "design", "its arithmetic", "its burner (K)", "correct model")
    engine = correct_problem("limit")
    for name, state in DESIGNS.items():
        its = paper_engine(**state)
        outputs = engine.model.simulate(**engine.space.fixed, **state)
        correct = f"{outputs['thrust']:.2f} / {outputs['tsfc']:.2f}"
        if outputs["core_nozzle_margin"] < 0:
            correct = f"cannot run: {outputs['P5'] / 101.325:.2f}"
        row(name, f"{its['thrust']:.2f} / {its['tsfc']:.2f}", f"{its['T4']:.0f}", correct)

    results = [solve(correct_problem(case)) for case in CASES]
    heading("Designs on the correct model", "", *CASES)
    for name in results[0].state:
        row(name, *(f"{result.state[name]:.4g}" for result in results))
    for name in ("thrust", "tsfc"):
        row(name, *(f"{result.output[name]:.2f}" for result in results))
    row("error", *(f"{result.error:.4f}" for result in results))
    row("calls", *(result.calls for result in results))

    heading("Errors on the paper's arithmetic", "", *CASES)
    row("Table 4", *TABLE_4_ERRORS.values())
    runs = [[solve(paper_problem(c), seed=s) for s in SEEDS] for c in CASES]
    for name, pick in (("median", np.median), ("worst", np.max)):
        row(name, *(f"{pick([r.error for r in each]):.4f}" for each in runs))
    row("median calls", *(f"{np.median([r.calls for r in each]):.0f}" for each in runs))


def engines(_):
    if not (data := data_folder()):
        return
    heading(
        "Calibration", "engine", "larger miss (%)", "calls to fit", "calls with ranges",
        "T4 (K)", "fan pressure ratio",
    )  # fmt: skip
    for name, engine in real_engines(data).items():
        fit, ranged = solve(calibration(engine, alternatives=0)), solve(calibration(engine))
        miss = max(abs(fit.output[key] / engine[key] - 1) for key in ("thrust", "tsfc"))
        hot, fan = ranged.ranges["burner_temperature"], ranged.ranges["fan_pressure_ratio"]
        spans = f"{hot[0]:.0f}-{hot[1]:.0f}", f"{fan[0]:.2f}-{fan[1]:.2f}"
        row(name, f"{100 * miss:.3f}", fit.calls, ranged.calls, *spans)


def diagnosis(arguments):
    heading(
        f"Diagnosis, {arguments.draws} noisy sets of readings each", "2 % loss in", "named first",
        "named alone", "loss found (%)", "stated sd (%)", "mean calls",
    )  # fmt: skip
    for seed, part in enumerate(("fan", "lpc", "hpc", "hpt", "lpt")):
        name = f"{part}_efficiency"
        runs = diagnoses({name: 0.02}, arguments.draws, seed)
        right = [d.suspects for _, d in runs if d.suspects and d.suspects[0].name == name]
        losses = [-suspects[0].percent for suspects in right]
        row(
            part, len(right), sum(len(suspects) == 1 for suspects in right),
            f"{np.mean(losses):.2f} +/- {np.std(losses):.2f}", f"{right[0][0].deviation:.2f}",
            f"{np.mean([result.calls for result, _ in runs]):.1f}",
        )  # fmt: skip
    alarms = sum(d.changed or bool(d.unknown) for _, d in diagnoses({}, arguments.draws, 5))
    print(f"\nHealthy engines not found healthy: {alarms} of {arguments.draws}.")

    heading(
        "A healthy engine at its design point",
        "what is off",
        "a component is blamed",
        "named first",
    )
    sensors = [
        "T13",
        "P13",
        "T25",
        "P25",
        "T3",
        "P3",
        "T45",
        "P45",
        "T5",
        "P5",
        "fuel_flow",
        "thrust",
    ]
    shifts = [(f"{name}_bias", (-1) ** at * (0.5 + at % 3 / 4)) for at, name in enumerate(sensors)]
    for seed, (name, size) in enumerate([*shifts, *(("temperature_offset", k) for k in (1, -2))]):
        found = [d for _, d in diagnoses({}, arguments.draws // 4, seed, **{name: size})]
        cause = name if name.endswith("bias") else "ambient_temperature_error"
        first = sum(cause in [change.name for change in d.suspects[:1]] for d in found)
        row(f"{name} {size:+g}", f"{sum(map(blames_a_component, found))} of {len(found)}", first)


PARTS = {
    "design": design,
    "paper": paper,
    "engines": engines,
    "diagnosis": diagnosis,
    "speed": speed,
    "curves": curves,
    "fleet": predictions,
    "faults": faults,
    "trends": trends,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--draws", type=int, default=100, help="sets of readings for each fault")
    arguments = parser.parse_args()
    for part in arguments.parts or PARTS:
        PARTS[part](arguments)
