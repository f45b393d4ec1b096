"""What workers gain, what the journal and a `command` call cost, and what a kill loses.

python benchmarks/scale.py workers|overhead|kills|batch [--seconds S] [--count N] [--long]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.optimize import least_squares

from svpen_core import Inverter, Problem
from svpen_core._execution.evaluator import Evaluator

WORKERS = 8
TIMES = np.linspace(0, 4, 41)
NOISE = 0.01
DECAY = {"rate": (0.1, 3), "amplitude": (1, 5), "offset": (-1, 1)}
# Five peaks, each with a height and a width.
PEAKS = {
    f"{kind}{i}": bounds for i in range(5) for kind, bounds in [("h", (0.2, 2)), ("w", (0.1, 0.6))]
}


def decay(rate, amplitude, offset):
    return amplitude * np.exp(-rate * TIMES) + offset


def peaks(**x):
    return sum(x[f"h{i}"] / (1 + ((TIMES - 0.4 - 0.8 * i) / x[f"w{i}"]) ** 2) for i in range(5))


def observations(model, bounds, count):
    rng = np.random.default_rng(0)
    truths = [{name: rng.uniform(*pair) for name, pair in bounds.items()} for _ in range(count)]
    return np.array([model(**truth) + rng.normal(0, NOISE, len(TIMES)) for truth in truths])


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def slowed(model, seconds):
    return lambda **state: (time.sleep(seconds), model(**state))[1]


def with_scipy(model, bounds, rows):
    """Threads take an observation each or, for a single one, its finite differences."""
    low, high = np.array(list(bounds.values())).T
    calls = []

    def fit(row, **options):
        def residual(x):
            calls.append(x)
            return (model(**dict(zip(bounds, x, strict=True))) - row) / NOISE

        least_squares(residual, (low + high) / 2, bounds=(low, high), x_scale=high - low, **options)

    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(fit, rows)) if len(rows) > 1 else fit(rows[0], workers=pool.map)
    return len(calls)


def workers(options):
    print(f"The simulator sleeps {options.seconds} s. Times include starting the workers.")
    print("problem          run                calls  seconds  sooner  accepted")
    for title, model, bounds, count in [
        ("64 observations", decay, DECAY, 64),
        ("ten unknowns", peaks, PEAKS, 1),
    ]:
        rows, slow, serial = (
            observations(model, bounds, count),
            slowed(model, options.seconds),
            None,
        )
        for width in (None, WORKERS):
            inverter = Inverter(Problem(slow, bounds, NOISE), options.solver, workers=width)
            results, seconds = timed(inverter.solve_many, rows)
            serial, accepted = serial or seconds, sum(r.verdict == "accepted" for r in results)
            run = f"SVPEN, {width or 1} worker{'s' * bool(width)}"
            figures = f"{inverter.calls:6} {seconds:8.1f} {serial / seconds:7.2f} {accepted:9}"
            print(f"{title:16} {run:17} {figures}", flush=True)
        if count > 1 and not options.long:
            continue
        calls, seconds = timed(with_scipy, slow, bounds, rows)
        print(
            f"{title:16} {'SciPy, 8 threads':17} {calls:6} {seconds:8.1f} {serial / seconds:7.2f}"
        )


def overhead(options):
    points = np.random.default_rng(0).uniform(size=(300, 3))

    def each(run):
        return np.median([timed(run, point)[1] for point in points])

    def through(model, **where):
        with Evaluator(Problem(model, DECAY, NOISE), **where) as evaluator:
            return each(lambda point: evaluator.evaluate(point[None]))

    with TemporaryDirectory() as name:
        folder = Path(name)
        source = Path(__file__).parent.parent / "tests" / "cooler.c"
        subprocess.run(["cc", source, "-o", folder / "cooler", "-lm"], check=True)
        (folder / "in.tpl").write_text("{{rate}} {{amplitude}} fine {{offset}}")
        (folder / "in").write_text("1 2 fine")
        words = [str(folder / "cooler"), "in"]
        command = {"use": "command", "arguments": words, "template": folder / "in.tpl"}
        command |= {"output": "out.txt", "timeout": 60}
        function = each(lambda point: decay(*point))
        program = each(lambda _: subprocess.run(words, cwd=folder, check=True))
        runs = [timed(Evaluator(Problem(decay, DECAY)).evaluate, points) for _ in range(9)]
        many = np.median([seconds for _, seconds in runs]) / len(points)
        print("call                              added ms (median)")
        for title, seconds in [
            ("function, many at a time", many - function),
            ("function", through(decay) - function),
            ("function, journalled", through(decay, out=folder) - function),
            ("function, in a worker", through(decay, workers=1) - function),
            ("command", through(command) - program),
            ("command, journalled", through(command, out=folder) - program),
            (
                "command, journalled, in a worker",
                through(command, out=folder / "w", workers=1) - program,
            ),
        ]:
            print(f"{title:33} {1000 * seconds:8.3f}")


SIMULATOR = """
import time
from scale import peaks

def simulate(**state):
    with open("calls.log", "a") as log:
        log.write(repr(state) + "\\n")
    time.sleep(0.02)
    if int(1e9 * sum(state.values())) % 7 == 0:
        raise RuntimeError("diverged")
    return peaks(**state)
"""


def kills(options):
    rng, count = np.random.default_rng(), options.count or 20
    with TemporaryDirectory() as name:
        folder = Path(name)
        log = folder / "calls.log"
        (folder / "sim.py").write_text(SIMULATOR)
        (folder / "problem.toml").write_text(
            'model = {use = "function", target = "sim.py:simulate"}\n'
            + "data.noise = 0.01\n[parameters]\n"
            + "".join(f"{name} = {list(pair)}\n" for name, pair in PEAKS.items())
        )
        files = [f"{i}.txt" for i in range(8)]
        for file, row in zip(files, observations(peaks, PEAKS, 8), strict=True):
            np.savetxt(folder / file, row)

        def start(out):
            command = [
                sys.executable,
                "-m",
                "svpen_core",
                "solve",
                "problem.toml",
                *files,
                "--json",
            ]
            variables = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
            quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            return subprocess.Popen([*command, "--out", out], cwd=folder, env=variables, **quiet)

        def calls():
            return len(log.read_text().splitlines()) if log.exists() else 0

        unbroken, needed = start("whole").communicate()[0], calls()
        log.unlink()
        repeats, killed = [], 0
        for _ in range(count):
            before, distinct = calls(), len(set(log.read_text().splitlines())) if killed else 0
            run = start("broken")
            while calls() == before and run.poll() is None:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.03 * needed / count))
            killed += run.poll() is None
            run.kill()
            run.communicate()
            repeats.append(calls() - before - (len(set(log.read_text().splitlines())) - distinct))
        resumed = start("broken").communicate()[0]
        failures = sum(json.loads(line)["failures"] for line in unbroken.splitlines())
        print(f"unbroken: {needed} calls, {failures} of them failed")
        print(f"killed {killed} times: {calls()} calls, at most {max(repeats)} repeated a restart")
        print(f"the same results, digit for digit: {resumed == unbroken and bool(unbroken)}")


def batch(options):
    from svpen_core._base.registry import registry

    count = options.count or 20_000
    path = registry().load("examples", "co2") / "problem.toml"
    problem = Problem.from_file(path, {"data.simulate.count": count, "model.exact": "all"})
    rows = problem.observe()
    print(f"{count} spectra: CPU seconds of this process, calls, and the journal's MB")
    with TemporaryDirectory() as name:
        for title, where in [
            ("plain", {}),
            ("journalled", {"out": name}),
            ("2 workers", {"workers": 2}),
        ]:
            inverter = Inverter(problem, **where)
            start = time.process_time()
            assert sum(1 for _ in inverter.stream(rows)) == count
            seconds = time.process_time() - start
            size = sum(f.stat().st_size for f in Path(name).rglob("*.jsonl")) * ("out" in where)
            print(f"{title:18} {seconds:8.2f} {inverter.calls:6} {size / 1e6:13.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {part.__name__: part for part in (workers, overhead, kills, batch)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seconds", type=float, default=0.25, help="how long the simulator sleeps")
    parser.add_argument("--count", type=int, help="of kills, or of spectra")
    parser.add_argument("--long", action="store_true", help="run SciPy on all 64 observations too")
    parser.add_argument("--solver")
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
