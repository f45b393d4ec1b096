"""Time and memory of reading data files and of storing results. `--long` adds the largest."""

import argparse
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from svpen_core import Problem, solve
from svpen_core._io.report.folder import OutputFolder
from svpen_core._io.tables.section import DataFiles

AXIS = np.linspace(2375, 2395, 201)


def seconds(work: Callable[[], object]) -> float:
    """The least CPU time of up to 50 runs, within about two seconds."""
    times: list[float] = []
    while len(times) < 50 and sum(times) < 2:
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def megabytes(work: Callable[[], object]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def read(path: Path, **keys: object) -> object:
    return next(DataFiles.model_validate(keys).load([path]))


def reading(folder: Path, counts: list[int]) -> None:
    print("| spectra of 201 points | layout | file, MB | read, ms | numpy.loadtxt, ms | peak, MB |")
    print("|---|---|---|---|---|---|")
    path = folder / "spectra.csv"
    for count in counts:
        rows = np.vstack([AXIS, np.random.default_rng(0).random((count, len(AXIS)))])
        for layout, numbers, axis in (("columns", rows.T, 0), ("rows", rows, {"row": 0})):
            np.savetxt(path, numbers, fmt="%.7g", delimiter=",")
            load = partial(read, path, axis=axis)
            plain = seconds(partial(np.loadtxt, path, delimiter=","))
            print(
                f"| {count:,} | {layout} | {path.stat().st_size / 1e6:.3g} | "
                f"{1e3 * seconds(load):.1f} | {1e3 * plain:.1f} | {megabytes(load):.3g} |"
            )


def long_record(folder: Path, count: int) -> None:
    print("\n| points in two columns | file, MB | read, ms | numpy.loadtxt, ms | peak, MB |")
    print("|---|---|---|---|---|")
    path = folder / "record.csv"
    rows = np.c_[np.linspace(0, 1, count), np.random.default_rng(0).random(count)]
    np.savetxt(path, rows, fmt="%.7g", delimiter=",")
    load = partial(read, path)
    plain = seconds(partial(np.loadtxt, path, delimiter=","))
    print(
        f"| {count:,} | {path.stat().st_size / 1e6:.3g} | {1e3 * seconds(load):.0f} | "
        f"{1e3 * plain:.0f} | {megabytes(load):.3g} |"
    )


def storing(folder: Path, counts: list[int]) -> None:
    problem = Problem(lambda a, b: a + b * (AXIS - 2385), {"a": (0, 2), "b": (-1, 1)}, noise=0.1)
    result = solve(problem, np.random.default_rng(0).normal(1, 0.1, len(AXIS)))

    def store(count: int) -> None:
        with OutputFolder(folder, problem) as results:
            for _ in range(count):
                results.add(result)

    print("\n| results | files and report, s | peak, MB |\n|---|---|---|")
    for count in counts:
        work = partial(store, count)
        print(f"| {count:,} | {seconds(work):.2f} | {megabytes(work):.3g} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", action="store_true")
    sizes = [1, 1000, 10_000, *([100_000] if parser.parse_args().long else [])]
    with tempfile.TemporaryDirectory() as scratch:
        reading(Path(scratch), sizes)
        long_record(Path(scratch), 1_000_000)
        storing(Path(scratch), sizes)
