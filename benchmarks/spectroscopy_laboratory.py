"""Raw laser scans and speed-dependent fits, against truths from HAPI.

    SVPEN_TEST_DATA=FOLDER python benchmarks/spectroscopy_laboratory.py [TABLE ...]

Times are CPU seconds. HAPI's scans are kept in the folder for temporary files.
"""

import argparse
import csv
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares
from spectroscopy import LINES, seconds
from svpen_spectroscopy._molecules import C2, DENSITY, DOPPLER, hapi
from svpen_spectroscopy._quiet import quiet

from svpen_core import Inverter, Problem

WATER, CARBON = "H2O_7170-7190_hitran.par", "CO_3iso_2000-2300_hitran.par"
NOISE = 0.002
# Lines, window, pressure in atm, path in cm, and the ranges of temperature and mole fraction.
CELLS = {
    "H2O, 1 atm": (WATER, (7184.7, 7186.5), 1.0, 30, (600, 1500), (0.05, 0.2)),
    "H2O, 0.2 atm": (WATER, (7180.9, 7183.2), 0.2, 20, (400, 1200), (0.02, 0.1)),
    "CO, 0.5 atm": (CARBON, (2059.2, 2061.0), 0.5, 10, (900, 2000), (0.005, 0.03)),
}
# HAPI's fields, each as a product of those of MATS.
HAPI_FIELDS = {
    "gamma_HT_0_{}_296": ["gamma0"],
    "n_HT_{}_296": ["n_gamma0"],
    "gamma_HT_2_{}_296": ["gamma0", "SD_gamma"],
    "n_gamma_HT_2_{}_296": ["n_gamma2"],
    "delta_HT_0_{}_296": ["delta0"],
    "deltap_HT_{}_296": ["n_delta0"],
    "delta_HT_2_{}_296": ["delta0", "SD_delta"],
    "nu_HT_{}": ["nuVC"],
    "kappa_HT_{}": ["n_nuVC"],
    "Y_HT_{}_296": ["y"],
    "n_Y_HT_{}_296": ["n_y"],
}


@cache
def hapi_table(file):
    with tempfile.TemporaryDirectory() as folder, quiet():
        shutil.copy(LINES / file, f"{folder}/{file[:3]}.par")
        hapi.db_begin(folder)
    return file[:3]


def hapi_depth(file, wavenumber, kelvin, pressure, fraction, length):
    with quiet():
        return length * fraction * hapi.absorptionCoefficient_Voigt(
            SourceTables=hapi_table(file), WavenumberGrid=wavenumber, WavenumberWing=25,
            Environment={"T": kelvin, "p": pressure}, HITRAN_units=False,
            Diluent={"air": 1 - fraction, "self": fraction}, partitionFunction=cache(hapi.PYTIPS),
        )[1]  # fmt: skip


def faulty_scans(name, count):
    """The axis, scans with all four faults, and their temperatures and mole fractions."""
    file, window, pressure, length, *ranges = CELLS[name]
    axis, place = np.linspace(*window, 1000), np.linspace(-1, 1, 1000)
    rng = np.random.default_rng(list(CELLS).index(name))
    truths = rng.uniform(*np.transpose(ranges), (count, 2))
    stretches, pivots = rng.uniform(-0.03, 0.03, count), rng.uniform(*window, count)
    kept = Path(tempfile.gettempdir(), f"svpen-hapi-scans {name} {count}.npy")
    if not kept.exists():
        grids = pivots[:, None] + (axis - pivots[:, None]) * (1 + stretches[:, None])
        pairs = zip(grids, truths, strict=True)
        np.save(kept, [hapi_depth(file, at, t, pressure, x, length) for at, (t, x) in pairs])
    slope, bend, zero, size, cycles, phase = rng.uniform(
        (-0.6, -0.05, -0.05, 0.0005, 1.5, 0), (0.6, 0.05, 0.05, 0.005, 40, 2 * np.pi), (count, 6)
    ).T[..., None]
    source = (1 + slope * place + bend * place**2) * (
        1 + size * np.sin(np.pi * cycles * place + phase)
    )
    return axis, rng.normal(source * np.exp(-np.load(kept)) + zero, NOISE), truths


def scan_problem(name):
    file, _, pressure, length, _, fractions = CELLS[name]
    model = {"use": "absorption", "molecule": file.split("_")[0], "quantity": "intensity"}
    parameters = {"temperature": [300, 2500], "mole_fraction": [0, 3 * fractions[1]]}
    return model | {"lines": str(LINES / file)}, parameters | {
        "pressure": pressure,
        "path_length": length,
    }


def scans():
    print("| cell | scans | accepted | T covered | x covered | median T bar, % | rms T error, % |")
    print("|---" * 7 + "|")
    for name, count in zip(CELLS, (80, 60, 60), strict=True):
        axis, rows, truths = faulty_scans(name, count)
        problem = Problem(*scan_problem(name), NOISE, axis=axis, axis_unit="cm-1")
        found = []
        for result, truth in zip(Inverter(problem).solve_many(rows), truths, strict=True):
            if result.verdict == "accepted":
                ends = [result.intervals[key] for key in ("temperature", "mole_fraction")]
                held = [low <= true <= high for (low, high), true in zip(ends, truth, strict=True)]
                bar, error = (
                    result.uncertainty["temperature"],
                    result.state["temperature"] - truth[0],
                )
                found.append([*held, (bar or np.inf) / truth[0], error / truth[0]])
        kelvin, fraction, bars, errors = np.transpose(found)
        print(
            f"| {name} | {count} | {len(found)} | {kelvin.sum():.0f} | {fraction.sum():.0f} "
            f"| {100 * np.median(bars):.1f} | {100 * np.sqrt(np.mean(errors**2)):.1f} |",
            flush=True,
        )


def write_record(path, count, period=500.3):
    """A sawtooth with a curved tuning and a fringe, in a gas that cools from 1400 to 900 K."""
    name, rng = "H2O, 1 atm", np.random.default_rng(0)
    file, window, pressure, length, *_ = CELLS[name]
    grid, kelvins = np.linspace(window[0] - 0.1, window[1] + 0.1, 4000), np.linspace(1400, 900, 26)
    depths = np.array([hapi_depth(file, grid, kelvin, pressure, 0.1, length) for kelvin in kelvins])
    scan, phase = np.divmod(np.arange(int((count + 1) * period)) / period + 0.3, 1)
    ramp = np.minimum(phase / 0.95, (1 - phase) / 0.05)
    wavenumber = window[1] - np.ptp(window) * (0.8 * ramp + 0.2 * ramp**2)
    from scipy.ndimage import map_coordinates

    where = [scan / scan[-1] * 25, (wavenumber - grid[0]) / (grid[1] - grid[0])]
    power = 0.8 + 1.2 * ramp
    light = (
        power
        * (1 + 0.002 * np.sin(40 * wavenumber))
        * np.exp(-map_coordinates(depths, where, order=1))
    )
    etalon = power * (1 + 0.3 * np.cos(2 * np.pi * wavenumber / 0.05))
    np.savez(path, detector=rng.normal(light + 0.03, NOISE), etalon=rng.normal(etalon, NOISE))
    return 1400 - 500 * np.arange(1, count + 1) / scan[-1]


def record(count=10_000):
    def spent(*arguments):
        """CPU seconds, wall seconds and the output."""
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        command = [sys.executable, "-m", "svpen_core", *arguments]
        output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        busy = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return busy, time.perf_counter() - start, output

    with tempfile.TemporaryDirectory() as folder:
        raw, cut = f"{folder}/record.npz", f"{folder}/scans.npz"
        truths = write_record(raw, count)
        columns = "--signal", "detector", "--etalon", "etalon"
        cutting = spent("scans", raw, *columns, "--fsr=0.05", "--line=7185.597", f"--out={cut}")[0]
        model, parameters = scan_problem("H2O, 1 atm")
        settings = {f"model.{key}": value for key, value in model.items()}
        settings |= {f"parameters.{key}": value for key, value in parameters.items()}
        settings |= {"data.file": cut, "data.noise": NOISE}
        options = [f"--set={key}={value}" for key, value in settings.items()]
        fitting, wall, lines = spent("solve", "--json", *options)
        points = np.load(cut)["scans"].shape[1]
    results = [json.loads(line) for line in lines.splitlines()]
    errors = [r["state"]["temperature"] - true for r, true in zip(results, truths, strict=False)]
    accepted = np.mean([result["verdict"] == "accepted" for result in results])
    low, high = np.transpose([result["intervals"]["temperature"] for result in results])
    covered = np.mean((low <= truths[: len(low)]) & (truths[: len(low)] <= high))
    print(
        "| scans | points | svpen scans, s | svpen solve, s | wall, s | accepted | T covered "
        "| rms T error, K |\n" + "|---" * 8 + "|"
    )
    print(
        f"| {len(results)} | {points} | {cutting:.1f} | {fitting:.1f} | {wall:.1f} "
        f"| {accepted:.2%} | {covered:.1%} | {np.sqrt(np.mean(np.square(errors))):.1f} |"
    )


def lines_near(file, axis):
    """The rows of a MATS list within 3 cm-1."""
    with (LINES / file).open() as text:
        rows = csv.DictReader(text)
        return [row for row in rows if axis.min() - 3 < float(row["nu"]) < axis.max() + 3]


def hapi_coefficient(file, axis):
    """HAPI's `pcqsdhc` on the lines of a MATS list, as a function of the state."""
    rows = lines_near(file, axis)

    def coefficient(kelvin, pressure, fraction, shift=0.0):
        total, sums = np.zeros(len(axis)), cache(hapi.PYTIPS)
        for row in rows:

            def mixed(law, row=row):
                air, own = (law(lambda key, g=g: float(row[f"{key}_{g}"])) for g in ("air", "self"))
                return pressure * ((1 - fraction) * air + fraction * own)

            ratio, species = 296 / kelvin, (int(row["molec_id"]), int(row["local_iso_id"]))
            position, energy = float(row["nu"]), float(row["elower"])
            area = float(row["sw"]) * sums(*species, 296.0) / sums(*species, kelvin)
            area *= np.exp(-C2 * energy * (1 / kelvin - 1 / 296))
            area *= np.expm1(-C2 * position / kelvin) / np.expm1(-C2 * position / 296)
            total += area * hapi.pcqsdhc(
                position,
                DOPPLER * position * np.sqrt(np.log(2) * kelvin / hapi.molecularMass(*species)),
                mixed(lambda of, r=ratio: of("gamma0") * r ** of("n_gamma0")),
                mixed(lambda of, r=ratio: of("gamma0") * of("SD_gamma") * r ** of("n_gamma2")),
                mixed(lambda of: of("delta0") + of("n_delta0") * (kelvin - 296)),
                mixed(lambda of: of("delta0") * of("SD_delta")),
                mixed(lambda of, r=ratio: of("nuVC") * r ** of("n_nuVC")),
                0, axis - shift, mixed(lambda of, r=ratio: of("y") * r ** of("n_y")),
            )[0]  # fmt: skip
        return total * DENSITY * pressure * fraction / kelvin

    return coefficient


def hapi_public_coefficient(file, axis):
    """The same from `absorptionCoefficient_HT`, which is what HAPI's manual has a user call."""
    rows, order = lines_near(file, axis), axis.argsort()

    def column(key, kind=float):
        return np.array([kind(row[key]) for row in rows])

    table = {key: column(key) for key in ("nu", "sw", "elower")}
    table |= {key: column(key, int) for key in ("molec_id", "local_iso_id")}
    for gas in ("air", "self"):
        for name, factors in HAPI_FIELDS.items():
            table[name.format(gas)] = np.prod([column(f"{key}_{gas}") for key in factors], axis=0)
    hapi.LOCAL_TABLE_CACHE[file] = {"data": table, "header": {"number_of_rows": len(rows)}}

    def coefficient(kelvin, pressure, fraction, shift=0.0):
        found = np.empty(len(axis))
        with quiet():
            found[order] = hapi.absorptionCoefficient_HT(
                SourceTables=file, WavenumberGrid=axis[order] - shift, WavenumberWing=25,
                Environment={"T": kelvin, "p": pressure}, HITRAN_units=False,
                Diluent={"air": 1 - fraction, "self": fraction}, LineMixingRosen=True,
            )[1]  # fmt: skip
        return fraction * found

    return coefficient


def speed_dependent():
    """Temperature, mole fraction and shift from NIST's ring-down spectrum at 101 Torr."""
    data = np.loadtxt(LINES.parent / "spectra/crds_CO2_air_101Torr.csv", delimiter=",", skiprows=1)
    axis, loss, pressure = data[:, 0], data[:, 1], 100.72 / 760
    file, etalons = "CO2_R16e_MATS_linelist.csv", [1.168, 29.75, 59.38]
    box = {"temperature": (250, 350), "mole_fraction": (1e-4, 1e-3), "shift": (-0.01, 0.01)}
    offsets = axis - axis.mean()
    waves = np.exp(2j * np.pi * np.outer(etalons, offsets))
    basis = np.linalg.qr(np.vstack([offsets**0, offsets, waves.real, waves.imag]).T)[0]
    low, high = np.array(list(box.values())).T

    def rival(coefficient):
        """Its seconds and its temperature."""

        def residuals(values):
            left = 1e6 * coefficient(values[0], pressure, *values[1:]) - loss
            return (left - basis @ (basis.T @ left)) / 0.0007

        def fit():
            return least_squares(
                residuals, (low + high) / 2, bounds=(low, high), x_scale=high - low
            )

        return seconds(fit), fit().x[0]

    direct, public = (rival(own(file, axis)) for own in (hapi_coefficient, hapi_public_coefficient))
    print("| rival | our settings | its time, s | ours, s | ratio | its T, K | ours |")
    print("|---" * 7 + "|")
    model = {"use": "absorption", "molecule": "CO2", "lines": str(LINES / file)}
    model |= {"quantity": "coefficient", "baseline": {"degree": 1, "etalons": etalons}}
    for function, (theirs, their_kelvin), name, changes in [
        ("pcqsdhc", direct, "typed etalons", {}),
        ("pcqsdhc", direct, "etalons found", {"baseline": {"degree": 1}}),
        ("pcqsdhc", direct, "no nuisance", {"exact": "all"}),
        ("absorptionCoefficient_HT", public, "typed etalons", {}),
    ]:
        options = {"axis": axis, "axis_unit": "cm-1", "unit": "1e-6/cm"}
        problem = Problem(model | changes, box | {"pressure": pressure}, 0.0007, **options)
        ours = seconds(lambda problem=problem: Inverter(problem).solve(loss))
        kelvin = Inverter(problem).solve(loss).state["temperature"]
        print(
            f"| `{function}` | {name} | {theirs:.3f} | {ours:.4f} | {theirs / ours:.0f}x "
            f"| {their_kelvin:.1f} | {kelvin:.1f} |"
        )


def profiles():
    """The absorption coefficient on MATS's lists, from 10 mbar to 10 bar and at 250 and 1000 K."""
    windows = {
        "CO2_R16e_MATS_linelist.csv": (6358, 6362),
        "O2_Aband_MATS_linelist.csv": (12900, 13340),
    }
    print("| lines | worst difference over the peak |\n|---|---|")
    for file, window in windows.items():
        axis, worst = np.linspace(*window, 4001), 0.0
        model = {"use": "absorption", "molecule": file.split("_")[0], "lines": str(LINES / file)}
        for kelvin, pressure in [(250, 0.01), (296, 0.13), (296, 1), (1000, 1), (296, 10)]:
            state = {"temperature": kelvin, "pressure": pressure, "mole_fraction": 0.2}
            problem = Problem(
                model | {"quantity": "coefficient"}, state, axis=axis, axis_unit="cm-1"
            )
            expected = hapi_coefficient(file, axis)(kelvin, pressure, 0.2)
            worst = max(worst, abs(problem.simulate() - expected).max() / expected.max())
        print(f"| {file} | {worst:.1e} |", flush=True)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (scans, record, speed_dependent, profiles)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=", ".join(tables))
    if not LINES.is_dir():
        sys.exit("Skipped: set SVPEN_TEST_DATA to the folder of reference data.")
    for name in parser.parse_args().tables or tables:
        tables[name]()
        print()
