"""PDE discovery and soft sensing, beside PySINDy and interpolation.

    python benchmarks/pde.py [SECTION ...] [--seeds N]

Sections that need other people's data look for them under SVPEN_TEST_DATA.
"""

import argparse
import os
import sys
import time
import tracemalloc
import warnings
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
from markdown_table import heading, row
from pde_cases import CASES, DENSE, dense_field, measure, paper_samples, real_log
from pde_fields import TRUE, field_error, measured, pysindy_field_error
from pde_live import compare
from pde_nonlinear_rigs import nonlinear_rig
from pde_rigs import DISTURBED, PAIRS, fin, rig
from svpen_pde import Equation, Fields, Samples, discover, discover_fields, predict
from threadpoolctl import threadpool_limits

CLASSES = ("none", "static", "uniform", "localised", "rank-one")
OTHERS = ("wave", "damped wave", "beam", "advection", "fin", "warm ends", "fisher", "burgers")
LAYOUTS = ((6, 101), 400)
LOGS = ("rod 10 s", "rod 25 s", "bar", "streambed", "soil, 6 depths", "soil, 14 depths", "beam")
UNSEEN = 14_000  # from this seed on, no setting was chosen on the rigs
UNSEEN_PAIRS, UNSEEN_DISTURBED = 14_100, 14_200  # nor on the rigs of those sections


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def error(found, true):
    """The mean relative error of the coefficients in percent, or infinity for wrong terms."""
    if found.keys() != true.keys():
        return np.inf
    return 100 * np.mean([abs(found[name] / value - 1) for name, value in true.items()])


def percent(errors):
    return f"{np.median(errors):.2g} %" if np.isfinite(np.median(errors)) else "wrong terms"


def share(flags):
    return f"{sum(flags)}/{len(flags)}"


def sparse(title, names, seeds, known, noises=(0.01, 0.1)):
    columns = "right", "accepted", "accepted with wrong terms", "median error", "within 2 sd"
    heading(title, "case", "noise", *columns, "median s", "slowest s")
    for name, noise in product(names, noises):
        case, runs = CASES[name], []
        ends = {"left": case.left, "right": case.right} if known else {}
        for layout, seed in product(LAYOUTS, range(seeds)):
            found, seconds = timed(
                discover, Samples.of(*measure(name, layout, noise, seed)), **ends
            )
            miss = error(found.terms, case.terms) if found.lhs == case.lhs else np.inf
            runs.append((found, miss, seconds))
        right = [found for found, miss, _ in runs if miss < np.inf]
        covered = [
            abs(found.terms[term] - value) < 2 * found.uncertainty[term]
            for found, (term, value) in product(right, case.terms.items())
        ]
        seconds = [run[2] for run in runs]
        row(
            name,
            f"{noise:.0%}",
            share([miss < np.inf and found.source == case.source for found, miss, _ in runs]),
            sum(found.verdict == "accepted" for found, _, _ in runs),
            sum(found.verdict == "accepted" and miss == np.inf for found, miss, _ in runs),
            percent([run[1] for run in runs]),
            share(covered),
            f"{np.median(seconds):.1f}",
            f"{max(seconds):.1f}",
        )


def hidden(seeds, data):
    sparse("Hidden sources, known boundary conditions", CLASSES, seeds, True)


def unknown(seeds, data):
    sparse("Hidden sources, unknown boundary conditions", CLASSES, seeds, False)


def faint(seeds, data):
    sparse("A localised source in much noise", ["localised"], seeds, True, [0.1])


def others(seeds, data):
    sparse("Other equations, known boundary conditions", (*OTHERS, "moving"), seeds, True)


def paper(seeds, data):
    heading("The paper's heat case", "method", "right and accepted", "median error", "median s")
    for method in ("fast", "cpinn"):
        options = {"terms": "u_x,u_xx,u_xt", "lhs": "u_t", "left": "u=0", "right": "u_x=0"}
        runs = [
            timed(discover, Samples.of(*paper_samples(seed)), method=method, seed=seed, **options)
            for seed in range(seeds)
        ]
        errors = [error(found.terms, {"u_xx": 1}) for found, _ in runs]
        right = [(*f.terms, f.source, f.verdict) == ("u_xx", "static", "accepted") for f, _ in runs]
        row(method, share(right), percent(errors), f"{np.median([s for _, s in runs]):.1f}")


def methods(seeds, data):
    heading("Both methods, all candidates", "source", "method", "equation", "verdict", "s")
    for name, method in product(("static", "uniform"), ("fast", "cpinn")):
        case, samples = CASES[name], Samples.of(*measure(name, (6, 101), 0.01))
        found, seconds = timed(discover, samples, left=case.left, right=case.right, method=method)
        row(name, method, found.equation, found.verdict, f"{seconds:.1f}")


def pysindy_error(x, t, u, true):
    """PySINDy's weak form with the window and threshold that the truth favours; one fit's time."""
    import pysindy

    grid = np.stack(np.meshgrid(x, t, indexing="ij"), axis=-1)
    names = {"u": "u", "u^2": "u^2", "uu_1": "u*u_x"} | {
        f"u_{'1' * n}": f"u_{'x' * n}" for n in range(1, 5)
    }
    best, seconds = np.inf, []
    for fraction in (0.05, 0.1, 0.2, 0.35):
        np.random.seed(0)  # PySINDy places its windows with the global generator
        start = time.process_time()
        library = pysindy.WeakPDELibrary(
            function_library=pysindy.PolynomialLibrary(2, include_bias=False),
            derivative_order=4,
            spatiotemporal_grid=grid,
            H_xt=[fraction * np.ptp(x), fraction * np.ptp(t)],
            K=400,
        )
        model = pysindy.SINDy(pysindy.STLSQ(0.05, alpha=1e-12), library)
        model.fit(u[..., None], t=t, feature_names=["u"])
        seconds.append(time.process_time() - start)
        features, target = model.optimizer.Theta_, library.convert_u_dot_integral(u[..., None])
        for threshold in np.geomspace(0.003, 0.8, 12):
            values = pysindy.STLSQ(threshold, alpha=1e-12).fit(features, target).coef_[0]
            pairs = zip(model.get_feature_names(), values, strict=True)
            best = min(best, error({names.get(n, n): v for n, v in pairs if v}, true))
    return best, np.median(seconds)


def dense(seeds, data):
    columns = "right", "median error", "s", "PySINDy right", "PySINDy error", "PySINDy s a fit"
    heading("Dense grids", "data", "noise", *columns)
    for name, noise in product(DENSE, (0, 0.1, 0.5)):
        true, ours, theirs = DENSE[name][1], [], []
        for seed in range(seeds if noise else 1):
            x, t, u = dense_field(data, name, noise, seed)
            found, seconds = timed(discover, Samples.of(x, t, u))
            ours.append((error(found.terms, true), seconds))
            with warnings.catch_warnings(action="ignore"):
                theirs.append(pysindy_error(x, t, u, true))
        cells = []
        for errors, seconds in (np.transpose(ours), np.transpose(theirs)):
            cells += [share(errors < np.inf), percent(errors), f"{np.median(seconds):.2f}"]
        row(name, f"{noise:.0%}", *cells)


def nonlinear(seeds, data):
    heading(
        "Burgers from few sensors, 10 % noise", "data", "right", "accepted", "median error", "s"
    )
    for name, sensors, stride in (("Burgers", 10, 1), ("forced Burgers", 20, 2)):
        runs = []
        for seed in range(seeds):
            x, t, u = dense_field(data, name, 0.1, seed)
            kept = np.sort(np.random.default_rng(seed).choice(len(x), sensors, replace=False))
            runs.append(timed(discover, Samples.of(x[kept], t[::stride], u[kept, ::stride])))
        errors = np.array([error(found.terms, DENSE[name][1]) for found, _ in runs])
        accepted = sum(found.verdict == "accepted" for found, _ in runs)
        seconds = f"{np.median([s for _, s in runs]):.1f}"
        row(
            f"{name}, {sensors} sensors", share(errors < np.inf), accepted, percent(errors), seconds
        )


def sensors(seeds, data):
    """Each inner sensor is hidden from the choice of predictor as well as from the prediction."""
    columns = "soft sensor", "linear", "cubic", "inside the interval", "discover s", "predict s"
    heading("Real logs: RMSE at hidden sensors", "data", "equation", "verdict", *columns)
    for name in LOGS:
        samples = real_log(data, name)
        found, seconds = timed(discover, samples)
        cells = []
        for predictor in ("cubic", "linear", "auto"):
            runs = [
                timed(predict, found.equation, samples, [at], predictor=predictor)
                for at in np.unique(samples.x)[1:-1]
            ]
            cells.insert(0, f"{np.sqrt(np.mean([p.checks[0]['rmse'] ** 2 for p, _ in runs])):.3g}")
        outside = np.mean([abs(p.u - p.measured) > p.margin for p, _ in runs])
        times = f"{seconds:.1f}", f"{np.median([s for _, s in runs]):.1f}"
        row(name, found.equation, found.verdict, *cells, f"{1 - outside:.0%}", *times)


def rigs(seeds, data):
    unseen("Unseen rigs", rig, range(UNSEEN, UNSEEN + 100))


def pairs(seeds, data):
    numbers = range(UNSEEN_PAIRS, UNSEEN_PAIRS + seeds * len(PAIRS))
    unseen("Unseen rigs with two features", lambda seed: rig(seed, PAIRS), numbers)


def disturbed(seeds, data):
    numbers = range(UNSEEN_DISTURBED, UNSEEN_DISTURBED + 10 * seeds * len(DISTURBED))
    unseen("Unseen rigs with a disturbance", lambda seed: rig(seed, DISTURBED), numbers)


def reacting(seeds, data):
    unseen("Unseen rigs with a nonlinear term", nonlinear_rig, range(UNSEEN, UNSEEN + 30 * seeds))


def fins(seeds, data):
    unseen("Unseen fins with an exponential end", fin, range(UNSEEN, UNSEEN + 10 * seeds))


def unseen(title, draw, seeds):
    runs = defaultdict(list)
    for seed in seeds:
        true = draw(seed)
        found, seconds = timed(discover, true.experiments)
        right, trusted = true.is_found(found), found.verdict in ("accepted", "approximate")
        covered = [
            abs(found.terms[term] - value) < 1.96 * found.uncertainty[term]
            for term, value in true.terms.items()
            if right
        ]
        miss = 100 * abs(found.terms.get("u_xx", 0) / true.terms["u_xx"] - 1)
        runs[true.kind].append(
            (right, right and trusted, trusted and not right, covered, miss, seconds)
        )
        print(seed, true.kind, found.verdict, found.equation, f"{seconds:.1f} s", file=sys.stderr)
    columns = "right", "right and trusted", "wrong and trusted", "inside the interval"
    heading(title, "rig", *columns, "median error of D", "median s", "slowest s")
    for kind, own in (runs | {"all": [run for some in runs.values() for run in some]}).items():
        right, trusted, wrong, covered, misses, seconds = zip(*own, strict=True)
        inside, times = (
            share([c for one in covered for c in one]),
            (np.median(seconds), max(seconds)),
        )
        row(
            kind,
            share(right),
            sum(trusted),
            sum(wrong),
            inside,
            percent(misses),
            *(f"{s:.1f}" for s in times),
        )


def live(seeds, data):
    """With the published estimates of the diffusivity, and two hidden sensors of each log."""
    columns = "offline", "live", "calibrated", "ridge", "inside the interval", "false alarms"
    heading("Live: RMSE at hidden sensors", "data", *columns, "ms a reading")
    known = zip(LOGS, (6.15e-5, 6.46e-5, 6.6e-5, 9.6e-7, 2.3e-3), strict=False)
    cases = [(name, Equation(terms={"u_xx": value}), real_log(data, name)) for name, value in known]
    for name, equation, samples in cases:
        samples = samples.take(samples.t <= samples.grid.t[:6000][-1])
        samples = (
            samples.take(samples.t < 3100) if name == "bar" else samples
        )  # then a sensor fails
        runs = np.array([compare(equation, samples, at) for at in (1, len(samples.grid.x) // 2)])
        errors, (inside, alarms, seconds) = (
            np.sqrt(np.mean(runs[:, :4] ** 2, 0)),
            runs[:, 4:].mean(0),
        )
        row(
            name,
            *(f"{e:.3g}" for e in errors),
            f"{inside:.0%}",
            f"{alarms:.0%}",
            f"{1e3 * seconds:.2f}",
        )


def fields(seeds, data):
    columns = "accepted and right", "median error", "s", "PySINDy right", "PySINDy error"
    heading("Fields at 5 % noise", "data", *columns, "PySINDy s a fit")
    for name, true in TRUE.items():
        ours, theirs = [], []
        for seed in range(seeds):
            axes, values = measured(name, 0.05, seed)
            found, seconds = timed(discover_fields, Fields.of(values, **axes))
            ours.append(
                (field_error(found.terms, true) if found.verdict == "accepted" else np.inf, seconds)
            )
            with warnings.catch_warnings(action="ignore"):
                theirs.append(pysindy_field_error(name, axes, values))
        cells = []
        for errors, seconds in (np.transpose(ours), np.transpose(theirs)):
            cells += [share(errors < np.inf), percent(errors), f"{np.median(seconds):.1f}"]
        row(name, *cells)


def sizes(seeds, data):
    heading("Time and peak memory", "input", "discover s", "MB", "predict s", "MB")
    for layout in (400, 4000, 40_000, (6, 101), (6, 1010), (6, 101_000), (100, 101), (316, 320)):
        samples, cells = Samples.of(*measure("warm ends", layout, 0.02)), []
        found, seconds = timed(discover, samples)
        jobs = [(seconds, lambda s=samples: discover(s))]
        if not isinstance(layout, int):
            job = lambda s=samples, e=found.equation: predict(e, s, [0.931])  # noqa: E731
            jobs.append((timed(job)[1], job))
        for seconds, job in jobs:
            tracemalloc.start()
            job()
            cells += [f"{seconds:.1f}", f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}"]
            tracemalloc.stop()
        name = f"{layout} scattered" if isinstance(layout, int) else "{} x {}".format(*layout)
        row(name, *[*cells, "-", "-"][:4])


def main():
    sections = {
        f.__name__: f
        for f in (
            paper,
            hidden,
            unknown,
            dense,
            nonlinear,
            sensors,
            live,
            fields,
            rigs,
            pairs,
            disturbed,
            reacting,
            fins,
            faint,
            others,
            methods,
            sizes,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    folder = os.environ.get("SVPEN_TEST_DATA")
    for name in options.sections or list(sections)[:8]:
        if name in ("dense", "nonlinear", "sensors", "live") and not folder:
            print(f"\nSkipping {name}: set SVPEN_TEST_DATA.")
            continue
        with threadpool_limits(1):
            sections[name](options.seeds, Path(folder or "."))


if __name__ == "__main__":
    main()
