"""Do the error bars hold for noise as it really is?

python benchmarks/noise.py undeclared|named|errors|white [--cases N] [--solver NAME] [KIND ...]
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import markdown_table
import numpy as np
from scipy.signal import lfilter

from svpen_core import Array, Inverter, Problem

Draw = Callable[[Array, np.random.Generator], Array]


@dataclass
class Curve:
    name: str
    function: Callable[..., Array]
    truth: dict[str, float]
    points: int

    def problem(self, **options: Any) -> Problem:
        axis = np.linspace(0, 1, self.points)
        bounds = {name: (value / 3, value * 2.5) for name, value in self.truth.items()}
        return Problem(lambda **state: self.function(axis, **state), bounds, **options)


def decay(x: Array, a: float, k: float) -> Array:
    return a * np.exp(-k * x)


def peak(x: Array, height: float, centre: float, width: float, floor: float) -> Array:
    return height * np.exp(-(((x - centre) / width) ** 2)) + floor


def saturation(x: Array, top: float, half: float) -> Array:
    return top * (x + 0.02) / (half + x + 0.02)


CURVES = [
    Curve("decay", decay, {"a": 2, "k": 4}, 50),
    Curve("decay", decay, {"a": 2, "k": 5}, 400),
    Curve("peak", peak, {"height": 2, "centre": 0.4, "width": 0.15, "floor": 0.4}, 200),
    Curve("saturation", saturation, {"top": 2, "half": 0.2}, 100),
]


def autoregressive(count: int, memory: float, rng: np.random.Generator) -> Array:
    white = rng.normal(size=count + 2000)
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], white)[2000:]


def smoothed(count: int, width: int, rng: np.random.Generator) -> Array:
    return np.convolve(rng.normal(size=count + width - 1), np.ones(width) / width**0.5, "valid")


def flicker(count: int, rng: np.random.Generator) -> Array:
    spectrum = np.fft.rfft(rng.normal(size=2 * count))
    return np.fft.irfft(spectrum / np.sqrt(np.arange(len(spectrum)) + 1.0))[:count] * 8


def additive(noise: Callable[[int, np.random.Generator], Array]) -> Draw:
    return lambda clean, rng: clean + 0.01 * noise(len(clean), rng)


WHITE = additive(lambda n, rng: rng.normal(size=n))
HEAVY = additive(lambda n, rng: rng.standard_t(3, n))
UNDECLARED: dict[str, Draw] = {
    "white": WHITE,
    "heavy tails": HEAVY,
    "proportional": lambda clean, rng: clean * rng.normal(1, 0.02, len(clean)),
    "autoregressive": additive(lambda n, rng: autoregressive(n, 1 - 40 / max(n, 130), rng)),
    "smoothed": additive(lambda n, rng: smoothed(n, max(n // 25, 4), rng)),
    "drift under white": additive(
        lambda n, rng: rng.normal(size=n) + 0.7 * autoregressive(n, 1 - 15 / n, rng)
    ),
    "flicker": additive(flicker),
}


def counts(clean: Array, rng: np.random.Generator) -> Array:
    return rng.poisson(clean).astype(float)


def correlated(count: int) -> Array:
    return 1e-4 * 0.8 ** np.abs(np.subtract.outer(np.arange(count), np.arange(count)))


# The noise that is named, given the number of points; how it is drawn; the mean signal, if set.
NAMED: dict[str, tuple[Callable[[int], Any], Draw, float | None]] = {
    "gaussian": (lambda n: 0.01, WHITE, None),
    "relative 10 %": (lambda n: "10 %", lambda y, rng: y * rng.normal(1, 0.1, len(y)), None),
    "absolute + relative": (
        lambda n: {"use": "gaussian", "sd": "estimate", "relative": "estimate"},
        lambda y, rng: rng.normal(y, np.hypot(0.01, 0.03 * y)),
        None,
    ),
    "covariance": (
        lambda n: {"use": "gaussian", "covariance": correlated(n)},
        additive(lambda n, rng: autoregressive(n, 0.8, rng)),
        None,
    ),
    "student, stated": (lambda n: {"use": "student", "scale": 0.01, "dof": 3}, HEAVY, None),
    "student": (lambda n: {"use": "student"}, HEAVY, None),
    "log-normal": (
        lambda n: {"use": "log-normal"},
        lambda y, rng: rng.lognormal(np.log(y), 0.2),
        None,
    ),
    "poisson, 20 a bin": (lambda n: {"use": "poisson"}, counts, 20),
    "poisson, 1 a bin": (lambda n: {"use": "poisson"}, counts, 1),
}


def huber(residual: Array) -> Array:
    size = np.abs(residual)
    return np.where(size < 1.345, size**2 / 2, 1.345 * size - 1.345**2 / 2)


def spiked(clean: Array, rng: np.random.Generator) -> Array:
    return WHITE(clean, rng) + np.where(
        rng.random(len(clean)) < 0.05, rng.normal(0, 0.5, len(clean)), 0
    )


# The error, the noise that is stated, and how it is drawn.
ERRORS: dict[str, tuple[Any, float | None, Draw]] = {
    "norm 1, outliers": ({"use": "norm", "order": 1}, 0.01, spiked),
    "norm 1, outliers, no noise": ({"use": "norm", "order": 1}, None, spiked),
    "huber function, outliers": (huber, 0.01, spiked),
    "relative norm, no noise": (
        {"use": "norm", "relative": True},
        None,
        UNDECLARED["proportional"],
    ),
    "max norm": ({"use": "norm", "order": "max"}, 0.01, WHITE),
}


def scores(
    problem: Problem, truth: dict[str, float], observe: Callable[[Any], Any], options: Any
) -> list[str]:
    """Coverage, bias, the median bar over the true scatter, and rejections."""
    rng = np.random.default_rng(options.seed)
    rows = [observe(rng) for _ in range(options.cases)]
    results = Inverter(problem, options.solver).solve_many(rows)
    misses = np.array([[r.state[k] - v for k, v in truth.items()] for r in results])
    bars = np.array([[r.uncertainty[k] or np.nan for k in truth] for r in results])
    covered = np.mean(np.abs(misses) < 2 * bars, where=np.isfinite(bars))
    bias = np.abs(misses.mean(axis=0) / np.nanmedian(bars, axis=0)).max()
    width = np.mean(np.nanmedian(bars, axis=0) / misses.std(axis=0))
    rejected = np.mean([r.verdict == "rejected" for r in results])
    return [f"{100 * covered:.1f}", f"{bias:.2f}", f"{width:.2f}", f"{100 * rejected:.1f}"]


def one_curve(curve: Curve, draw: Draw, options: Any, **declared: Any) -> list[str]:
    problem = curve.problem(**declared)
    clean = np.asarray(problem.simulate(**curve.truth))
    row = scores(problem, curve.truth, lambda rng: draw(clean, rng), options)
    return [f"{curve.name}, {curve.points}", *row]


def scaled(curve: Curve, mean: float | None) -> Curve:
    if mean is None:
        return curve
    gain = mean / curve.function(np.linspace(0, 1, curve.points), **curve.truth).mean()
    return Curve(
        curve.name, lambda x, **s: gain * curve.function(x, **s), curve.truth, curve.points
    )


def several_outputs(options: Any) -> list[str]:
    """Two outputs share both unknowns, and their noise differs a hundredfold."""
    long, short, truth = np.linspace(0, 1, 100), np.linspace(0, 1, 20), {"a": 2, "k": 4}

    def both(a: float, k: float) -> dict[str, Array]:
        return {"V": decay(long, a, k), "T": 300 + 150 * saturation(short, a, 1 / k)}

    def observe(rng: np.random.Generator) -> dict[str, Array]:
        return {
            name: rng.normal(y, sd)
            for (name, y), sd in zip(both(**truth).items(), (0.01, 1), strict=True)
        }

    return [
        "100 and 20",
        *scores(Problem(both, {"a": (1, 5), "k": (1, 9)}), truth, observe, options),
    ]


def price_of_the_tests(options: Any) -> None:
    """On white noise, the default bars against the plain ones of `correlated=False`."""
    columns = "curve, points", "widened (% of cases)", "wider on average (%)"
    markdown_table.heading(f"{options.cases} cases each", *columns)
    for curve in CURVES:
        rng, bars = np.random.default_rng(options.seed), []
        clean = np.asarray(curve.problem().simulate(**curve.truth))
        rows = [WHITE(clean, rng) for _ in range(options.cases)]
        for correlated in (None, False):
            results = Inverter(curve.problem(correlated=correlated), "gauss-newton").solve_many(
                rows
            )
            bars.append([[*result.uncertainty.values()] for result in results])
        ratios = np.divide(*bars)
        widened, wider = 100 * np.mean(ratios.max(axis=1) > 1.001), 100 * (ratios.mean() - 1)
        markdown_table.row(f"{curve.name}, {curve.points}", f"{widened:.1f}", f"{wider:.1f}")


def rows_of(options: Any) -> Any:
    def wanted(kinds: dict[str, Any]) -> list[tuple[str, Any]]:
        return [pair for pair in kinds.items() if not options.kinds or pair[0] in options.kinds]

    if options.part == "undeclared":
        for kind, draw in wanted(UNDECLARED):
            yield from ([kind, *one_curve(curve, draw, options)] for curve in CURVES)
        for kind, run in wanted({"several outputs": several_outputs}):
            yield [kind, *run(options)]
    elif options.part == "named":
        for kind, (noise, draw, mean) in wanted(NAMED):
            for curve in CURVES:
                yield [
                    kind,
                    *one_curve(scaled(curve, mean), draw, options, noise=noise(curve.points)),
                ]
    else:
        for kind, (error, sd, draw) in wanted(ERRORS):
            yield from (
                [kind, *one_curve(c, draw, options, noise=sd, errors=error)] for c in CURVES[::2]
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["undeclared", "named", "errors", "white"])
    parser.add_argument("kinds", nargs="*")
    parser.add_argument("--cases", type=int, default=400)
    parser.add_argument("--solver")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.part == "white":
        price_of_the_tests(options)
        return
    columns = [
        "noise",
        "curve, points",
        "within 2 sd (%)",
        "bias (sd)",
        "bar / scatter",
        "rejected (%)",
    ]
    markdown_table.heading(f"{options.cases} cases each", *columns)
    for cells in rows_of(options):
        markdown_table.row(*cells)


if __name__ == "__main__":
    main()
