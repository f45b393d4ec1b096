"""FMUs: whether the intervals hold, and what a call costs beside FMPy's own. Needs a C compiler."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import fmpy
import numpy as np
import psutil
from fmu_plant import compile_library, pack, response

from svpen_core import Inverter, Problem

TRUTH = {"body.mass": 1.4, "stiffness": 4.2, "damping": 0.6}
SEARCHED = {"body.mass": (0.3, 4), "stiffness": (0.5, 10), "damping": (0.01, 5)}
NOISE = {"x": 0.01, "a": 0.05}
CALL_SECONDS = 0.05
CASES = [(version, kind) for version in (2, 3) for kind in ("co-simulation", "model-exchange")]


def driven(span):
    times = np.linspace(0, span, round(10 * span) + 1)
    return times, np.sin(0.6 * times + 0.07 * times**2 / (1 + times / 40)) + 0.5


def problem_of(fmu, interface, times, force, fixed=None):
    signals = {"time": times, "force": force}
    model = {"use": "fmu", "file": fmu, "interface": interface, "signals": signals}
    return Problem(model, SEARCHED | {"brake": 0} | (fixed or {}), axis=times)


def coverage(fmu, interface, fits, rng):
    """The data come from the exact solution, not from the FMU, and the noise is estimated."""
    times, force = driven(12)
    exact = response(times, force, *TRUTH.values())
    rows = [{k: rng.normal(exact[k], sd) for k, sd in NOISE.items()} for _ in range(fits)]
    results = list(Inverter(problem_of(fmu, interface, times, force)).solve_many(rows))
    inside = [
        r.intervals[k][0] <= v <= r.intervals[k][1] for r in results for k, v in TRUTH.items()
    ]
    scores = [(r.state[k] - v) / r.uncertainty[k] for r in results for k, v in TRUTH.items()]
    bias = np.abs(np.reshape(scores, (fits, -1)).mean(axis=0)).max()
    return f"{sum(inside)} of {len(inside)}", f"{np.std(scores):.2f}", f"{bias:.2f}"


def seconds(work):
    """CPU time, with that of the FMU's own process, so that a busy machine does not count."""
    children = psutil.Process().children()

    def spent():
        # Linux keeps a process's time to the nanosecond only here.
        stats = (Path(f"/proc/{child.pid}/schedstat").read_text() for child in children)
        return sum(int(stat.split()[0]) for stat in stats) / 1e9

    before, began = spent(), time.process_time()
    work()
    return time.process_time() - began + spent() - before


def overhead(fmu, interface, folder):
    """FMPy gets the FMU unpacked and its description read. It stops only at the data's times."""
    unpacked, described = fmpy.extract(fmu, folder), fmpy.read_model_description(fmu, False)
    slow_inside = interface == "co-simulation"
    span, substep = 12.0, 1e-4 if slow_inside else 0.01
    for _ in range(8):  # the FMU's own step, or the length of the run, sets the time of a call
        times, force = driven(span)
        signals = np.rec.fromarrays([times, force, 0 * times > 0], names="time,force,brake")
        own = partial(
            fmpy.simulate_fmu, str(unpacked), stop_time=span, output_interval=0.1, input=signals,
            start_values=TRUTH | {"substep": substep}, relative_tolerance=1e-6, record_events=False,
            fmi_type=interface.title().replace("-", ""), model_description=described,
        )  # fmt: skip
        problem = problem_of(fmu, interface, times, force, {"substep": substep})
        ratio = np.median([seconds(own) for _ in range(3)]) / CALL_SECONDS
        span, substep = (span, substep * ratio) if slow_inside else (round(span / ratio), substep)
    through_svpen = partial(problem.simulate, **TRUTH)
    through_svpen()
    theirs, ours = np.median([(seconds(own), seconds(through_svpen)) for _ in range(30)], axis=0)
    return f"{1e3 * theirs:.1f}", f"{1e3 * ours:.1f}", f"{ours / theirs - 1:+.0%}"


def main(fits):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        library = compile_library(folder / "plant.so")
        fmus = {
            version: pack(folder / f"plant{version}.fmu", library, version) for version in (2, 3)
        }
        print("| FMI | interface | FMPy, ms | SVPEN, ms | overhead |")
        for version, interface in CASES:
            cells = overhead(fmus[version], interface, folder / f"unpacked{version}")
            print("|", " | ".join([str(version), interface, *cells]), "|", flush=True)
        print(
            "\n| FMI | interface | intervals that hold | spread of errors, sd | largest bias, sd |"
        )
        for seed, (version, interface) in enumerate(CASES if fits else ()):
            cells = coverage(fmus[version], interface, fits, np.random.default_rng(seed))
            print("|", " | ".join([str(version), interface, *cells]), "|", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
