"""The spectroscopy plugin beside RADIS and HAPI, on real line lists.

    SVPEN_TEST_DATA=FOLDER python benchmarks/spectroscopy.py [TABLE ...] [--device cuda]

Times are CPU seconds, so that other work on the machine counts less; with a device, wall seconds.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares
from svpen_spectroscopy._molecules import hapi
from svpen_spectroscopy._quiet import quiet

from svpen_core import Inverter, Problem

LINES = Path(os.environ.get("SVPEN_TEST_DATA", ".")).resolve() / "lines"
PAPER, DENSE = "CO2_626_1800-2500_paper.par", "H2O_7184-7187_hitemp.par"
NOISE = 0.002
clock, device = time.process_time, "cpu"


@dataclass
class Case:
    file: str
    grid: tuple[float, float, int]
    parameters: dict
    step: float = 0.01
    """Of RADIS's grid: as coarse as it takes without an error."""
    quantity: str = "absorptivity"

    def __post_init__(self):
        self.molecule, self.axis = self.file.split("_")[0], np.linspace(*self.grid)
        self.parameters = {"pressure": 1.0, "path_length": 10.0, "shift": 0.0} | self.parameters
        self.free = {name: v for name, v in self.parameters.items() if isinstance(v, list)}
        self.model = {"use": "absorption", "molecule": self.molecule, "quantity": self.quantity}
        self.model |= {"lines": str(LINES / self.file)}

    def problem(self):
        return Problem(
            self.model, self.parameters, NOISE, axis=self.axis, axis_unit="cm-1", device=device
        )

    def state(self, values):
        neutral = {"width_scale": 1.0, "added_width": 0.0, "scale": 1.0, "offset": 0.0}
        return neutral | self.parameters | dict(zip(self.free, values, strict=True))

    def truths(self, count):
        low, high = np.array(list(self.free.values())).T
        return low + (high - low) * np.random.default_rng(0).uniform(0.05, 0.95, (count, len(low)))

    def measured(self, count):
        clean = self.problem().model.simulate(**self.state(self.truths(count).T))
        return clean + np.random.default_rng(1).normal(0, NOISE, clean.shape)

    def radis(self):
        """A warm factory, as a function of the state."""
        text = (LINES / self.file).read_text()
        cdsd = "cdsd" in self.file
        with quiet(), tempfile.TemporaryDirectory() as folder:
            from radis import SpectrumFactory

            copy = Path(folder) / "lines.par"
            rows = [row for row in text.splitlines() if row[:2] == text[:2]]
            copy.write_text("".join(f"{row[:160]}\n" for row in rows))
            factory = SpectrumFactory(
                *self.grid[:2], molecule=self.molecule, wstep=self.step, neighbour_lines=25,
                isotope=",".join(sorted({row[2] for row in rows} & set("123456789"))), verbose=0,
                warnings=False,
            )  # fmt: skip
            kind = "cdsd-hitemp" if cdsd else "hitran"
            factory.load_databank(path=str(copy), format=kind, db_use_cached=False)

        def simulate(temperature, mole_fraction, pressure, path_length, shift, **_):
            with quiet():
                grid, coefficient = factory.eq_spectrum(
                    temperature, mole_fraction, path_length, pressure=pressure * 1.01325
                ).get("abscoeff", wunit="cm-1", Iunit="cm-1")
            depth = np.interp(self.axis - shift, grid, coefficient) * path_length
            return -np.expm1(-depth) if self.quantity == "absorptivity" else depth

        simulate(**self.state(self.truths(1)[0]))
        return simulate

    def least_squares(self, simulate, row):
        low, high = np.array(list(self.free.values())).T
        return least_squares(
            lambda values: (simulate(**self.state(values)) - row) / NOISE,
            (low + high) / 2, bounds=(low, high), x_scale=high - low,
        ).x  # fmt: skip


def gas(kelvin, fraction=(0.05, 0.07), **more):
    return {"temperature": list(kelvin), "mole_fraction": list(fraction), **more}


def seconds(work, patience=0.3):
    """The best of three rounds, for one call."""
    rounds = []
    for _ in range(3):
        start, calls = clock(), 0
        while not calls or clock() - start < patience / 3:
            work()
            calls += 1
        rounds.append((clock() - start) / calls)
    return min(rounds)


def spectra():
    hot, warm, cold = gas((600, 2000)), gas((300, 1000)), gas((250, 350), pressure=0.01)
    cases = [
        Case(PAPER, (2375, 2395, 201), hot),
        Case(PAPER, (2330, 2370, 4001), hot),
        Case(PAPER, (2330, 2370, 40001), cold, step=0.001),
        Case(PAPER, (2000, 2500, 50001), hot),
        Case(DENSE, (7184, 7187, 2000), gas((600, 2500), (0.05, 0.3))),
        Case("H2O_6802-7188_labfit.data", (6820, 7150, 48479), gas((800, 1800), (0.05, 0.3))),
        Case("H2O_7170-7190_hitran.par", (7170, 7190, 2001), warm),
        Case("CO2_cdsd_hitemp_2283.7-2285.1.txt", (2283.7, 2285.1, 1401), hot),
        Case("CO2_6879-7001.data", (6920, 6990, 10490), warm),
        Case("CO2_CO_6200-6500_mixed.data", (6200, 6500, 30001), warm),
        Case("CO_4100-4400_hitemp.par", (4100, 4400, 30001), gas((1000, 4000))),
        Case("CO_all_hitran2012.par", (2000, 2300, 30001), warm),
        Case("O2_Aband_hitran2012.par", (12950, 13170, 22001), warm),
        Case("CH4_6042-6079_hitran.par", (6042, 6079, 3701), warm),
    ]
    print("| lines | cm-1 | points | RADIS, ms | ours, ms | ratio | in a batch |")
    print("|---" * 7 + "|")
    for case in cases:
        model, count = case.problem().model, max(4, 200_000 // len(case.axis))
        one, many = case.state(case.truths(1)[0]), case.state(case.truths(count).T)
        rival, ours, batch = (
            seconds(lambda function=function, state=state: function(**state))
            for function, state in [
                (case.radis(), one),
                (model.simulate, one),
                (model.simulate, many),
            ]
        )
        low, high, points = case.grid
        print(
            f"| {case.file} | {low}-{high} | {points} | {1e3 * rival:.1f} | {1e3 * ours:.2f} "
            f"| {rival / ours:.0f}x | {rival * count / batch:.0f}x |",
            flush=True,
        )


def command_line(arguments):
    """Seconds, peak megabytes and JSON lines of `svpen solve`."""
    command = [Path(sys.executable).with_name("svpen"), "solve", "--json", *arguments]
    with tempfile.TemporaryFile() as results:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=results, stderr=subprocess.DEVNULL)
        usage = os.wait4(child.pid, 0)[2]
        spent = usage.ru_utime + usage.ru_stime if device == "cpu" else clock() - start
        results.seek(0)
        return spent, usage.ru_maxrss / 1024, results.readlines()


def through_the_command(case, rows):
    """Seconds and peak megabytes of `svpen solve`, from a .npz file to JSON lines."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/data.npz", axis=case.axis, spectra=rows)
        settings = {f"model.{key}": value for key, value in case.model.items()}
        settings |= {f"parameters.{key}": value for key, value in case.parameters.items()}
        settings |= {"data.axis": '{column = "axis", unit = "cm-1"}', "data.noise": NOISE}
        settings |= {"data.file": f"{folder}/data.npz", "device": device}
        spent, memory, lines = command_line([f"--set={key}={v}" for key, v in settings.items()])
    assert len(lines) == len(rows), "svpen solve failed"
    return spent, memory


def fits():
    paper = gas((600, 2000))
    jobs = {
        "paper's window, T and x": (Case(PAPER, (2375, 2395, 201), paper), 10_000),
        "the same, warm": (Case(PAPER, (2375, 2395, 201), paper), 1),
        "pressure and shift too": (
            Case(
                PAPER, (2375, 2395, 201), paper | {"pressure": [0.8, 1.2], "shift": [-0.01, 0.01]}
            ),
            1000,
        ),
        "dense H2O, 2000 points": (
            Case(DENSE, (7184, 7187, 2000), gas((600, 2500), (0.05, 0.3))),
            100,
        ),
    }
    print("| work | spectra | rival, s | ours, s | ratio | command, s | ratio | accepted | apart |")
    print("|---" * 9 + "|")
    for name, (case, count) in jobs.items():
        rows, simulate = case.measured(max(count, 20)), case.radis()
        start = clock()
        for row in rows[:6]:
            case.least_squares(simulate, row)
        rival = (clock() - start) / 6
        inverter = Inverter(case.problem())
        inverter.solve(rows[-1])
        start = clock()
        if count == 1:
            results = [inverter.solve(row) for row in rows]
        else:
            results = Inverter(case.problem()).solve_many(rows)
        ours = (clock() - start) * count / len(rows)
        command = through_the_command(case, rows)[0] if count > 1 else None
        exact = inverter.problem.model.simulate
        apart = max(
            abs(value - result.state[name]) / result.uncertainty[name]
            for row, result in zip(rows[:20], results, strict=False)
            for name, value in zip(
                case.free,
                case.least_squares(exact, row),
                strict=True,
            )
            if result.uncertainty[name]
        )
        accepted = np.mean([result.verdict == "accepted" for result in results])
        whole = f"{command:.2f} | {rival * count / command:.0f}x" if command else "- | -"
        print(
            f"| {name} | {count} | {rival:.2f} | {ours:.3g} | {rival * count / ours:.0f}x "
            f"| {whole} | {accepted:.1%} | {apart:.3f} |",
            flush=True,
        )


def scale():
    case = Case(PAPER, (2375, 2395, 201), gas((600, 2000)))
    print("| spectra | svpen solve, s | peak memory, MB |\n|---|---|---|")
    for count in (10_000, 100_000):
        spent, memory = through_the_command(case, case.measured(count))
        print(f"| {count} | {spent:.1f} | {memory:.0f} |", flush=True)


def accuracy():
    """Against HAPI with uncut wings, from 10 mbar to 10 bar and from 300 to 3000 K."""
    windows = {
        PAPER: (2375, 2395),
        "CO_3iso_2000-2300_hitran.par": (2100, 2130),
        DENSE: (7184, 7187),
    }
    print("| lines | worst difference over the peak |\n|---|---|")
    for file, window in windows.items():
        worst = 0.0
        with tempfile.TemporaryDirectory() as folder, quiet():
            shutil.copy(LINES / file, f"{folder}/real.par")
            hapi.db_begin(folder)
        for kelvin, bar in [(300, 0.01), (3000, 0.01), (1500, 1), (300, 10), (3000, 10)]:
            state = {"temperature": kelvin, "pressure": bar / 1.01325, "mole_fraction": 0.1}
            case = Case(file, (*window, 1001), state, quantity="coefficient")
            with quiet():
                expected = 0.1 * hapi.absorptionCoefficient_Voigt(
                    SourceTables="real", WavenumberGrid=case.axis, WavenumberWing=1000,
                    Environment={"T": kelvin, "p": state["pressure"]}, HITRAN_units=False,
                    Diluent={"air": 0.9, "self": 0.1}, partitionFunction=cache(hapi.PYTIPS),
                )[1]  # fmt: skip
            worst = max(worst, abs(case.problem().simulate() - expected).max() / expected.max())
        print(f"| {file} | {worst:.1e} |", flush=True)


def measurements():
    """The plugin's problem files, each through the command."""
    cases = Path(__file__).parents[1] / "plugins" / "svpen-spectroscopy" / "cases"
    print("| problem file | verdict | found | svpen solve, s |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data").symlink_to(LINES.parent)
        for path in sorted(cases.glob("*.toml")):
            spent, _, lines = command_line([shutil.copy(path, folder)])
            result = json.loads(lines[9 if len(lines) > 1 else 0])
            found = ", ".join(
                f"{name} {result['state'][name]:.5g} +/- {spread:.2g}"
                for name in ("temperature", "pressure", "mole_fraction")
                if (spread := result["uncertainty"].get(name))
            )
            print(f"| {path.name} | {result['verdict']} | {found} | {spent:.1f} |", flush=True)


if __name__ == "__main__":
    # A child's peak memory starts at its parent's, so `scale` runs before RADIS is loaded.
    tables = {table.__name__: table for table in (scale, spectra, fits, accuracy, measurements)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=", ".join(tables))
    parser.add_argument("--device", default=device)
    arguments = parser.parse_args()
    if not LINES.is_dir():
        sys.exit("Skipped: set SVPEN_TEST_DATA to the folder of reference data.")
    if (device := arguments.device) != "cpu":
        clock = time.perf_counter
    for name in arguments.tables or tables:
        tables[name]()
        print()
