"""Random everyday curve fits from careless starts or wide bounds: how many reach the best fit?

    python benchmarks/everyday.py [--cases 200] [--seed 0] [--solver NAME]

The best fit is the minimum nearest to the truth. A result reaches it if its sum of squares is
within one variance of that. A third of the cases state their noise, a third do not, and a third
have none.
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from markdown_table import heading, row
from scipy.optimize import least_squares

from svpen_core import Array, Problem, Result, solve

Draw = Callable[[float, float], float]
# A family gives a function of the axis, the truth, and the bounds that a user would think wide.
Family = tuple[Callable[..., Array], dict[str, float], dict[str, tuple[float, float]]]


def peak(draw: Draw, span: float, size: float) -> Family:
    def gaussian(x, height, centre, width, floor):
        return height * np.exp(-(((x - centre) / width) ** 2) / 2) + floor

    def lorentzian(x, height, centre, width, floor):
        return height / (1 + ((x - centre) / width) ** 2) + floor

    truth = {"height": size, "centre": span * draw(0.1, 0.9), "width": span * 10 ** draw(-2, -1)}
    bounds = {"height": (0, 10 * size), "centre": (0, span), "width": (span / 1000, span)}
    shape = gaussian if draw(0, 1) < 0.5 else lorentzian
    return shape, truth | {"floor": size * draw(0, 1)}, bounds | {"floor": (-5 * size, 5 * size)}


def sine(draw: Draw, span: float, size: float) -> Family:
    def wave(x, height, rate, phase, floor):
        return height * np.sin(rate * x + phase) + floor

    rate = 2 * np.pi * draw(1, 8) / span
    truth = {"height": size, "rate": rate, "phase": draw(-3, 3), "floor": size * draw(-1, 1)}
    bounds = {"height": (0, 10 * size), "rate": (0, 5 * rate), "phase": (-np.pi, np.pi)}
    return wave, truth, bounds | {"floor": (-5 * size, 5 * size)}


def exponential(draw: Draw, span: float, size: float) -> Family:
    def by_rate(x, height, rate, floor):
        return height * np.exp(-rate * x) + floor

    def by_time(x, height, time, floor):
        return height * np.exp(-x / time) + floor

    decays = 10 ** draw(0.2, 1.2)
    shape, own = (by_rate, {"rate": decays / span})
    if draw(0, 1) < 0.5:
        shape, own = by_time, {"time": span / decays}
    truth = {"height": size, **own, "floor": size * draw(0.05, 1)}
    return shape, truth, {name: (v / 1e3, v * 10 ** draw(1, 4)) for name, v in truth.items()}


def logistic(draw: Draw, span: float, size: float) -> Family:
    def growth(x, height, rate, centre):
        return height / (1 + np.exp(-rate * (x - centre)))

    truth = {"height": size, "rate": 10 ** draw(0.8, 1.7) / span, "centre": span * draw(0.2, 0.8)}
    return growth, truth, {name: (0, v * 10 ** draw(0.5, 2)) for name, v in truth.items()}


def power_law(draw: Draw, span: float, size: float) -> Family:
    def power(x, factor, exponent, floor):
        return factor * (x + span / 20) ** exponent + floor

    exponent = draw(0.3, 3) if draw(0, 1) < 0.7 else -draw(0.3, 2)
    factor = size / max(span**exponent, (span / 20) ** exponent)
    truth = {"factor": factor, "exponent": exponent, "floor": size * draw(0.05, 1)}
    bounds = {"factor": (0, factor * 10 ** draw(1, 3)), "exponent": (-5, 5)}
    return power, truth, bounds | {"floor": (-10 * size, 10 * size)}


FAMILIES = (peak, sine, exponential, logistic, power_law)


@dataclass(frozen=True)
class Fit:
    family: str
    problem: Problem
    data: Array
    good_enough: float
    """The sum of squares that counts as the best fit."""

    def is_reached_by(self, result: Result) -> bool:
        ran = result.output is not None
        return bool(ran and np.sum((result.output - self.data) ** 2) <= self.good_enough)


def random_fit(number: int, seed: int) -> Fit:
    rng = np.random.default_rng([seed, number])
    family = FAMILIES[number % len(FAMILIES)]
    span, size = 10 ** rng.uniform(0, 2.5), 10 ** rng.uniform(-2, 3)
    shape, truth, bounds = family(rng.uniform, span, size)
    x = np.linspace(0, span, rng.integers(60, 300))
    noise, style = rng.integers(3), rng.integers(4)
    sd = size * 10 ** rng.uniform(-2.5, -1.2) if noise else 0.0
    data = rng.normal(shape(x, **truth), sd)
    # Half have wide bounds. The rest start at 1, or up to ten times off.
    parameters: dict = dict(bounds)
    if style >= 2:
        parameters = {
            name: {"start": 1.0 if style == 2 else value * 10 ** rng.uniform(-1, 1)}
            for name, value in truth.items()
        }
    best = least_squares(lambda p: shape(x, *p) - data, [*truth.values()], x_scale="jac")
    problem = Problem(lambda **state: shape(x, **state), parameters, sd if noise == 2 else None)
    return Fit(family.__name__, problem, data, 2 * best.cost + max(sd, 1e-4 * size) ** 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--solver")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    calls: dict[str, list[int]] = {}
    misses: dict[str, Counter] = {}
    for number in range(options.cases):
        fit = random_fit(number, options.seed)
        result = solve(fit.problem, fit.data, solver=options.solver)
        calls.setdefault(fit.family, []).append(result.calls)
        missed = [] if fit.is_reached_by(result) else [result.cause or result.verdict]
        misses.setdefault(fit.family, Counter()).update(missed)
    heading("Everyday fits", "family", "reached", "median calls", "mean", "what the rest said")
    for family, spent in calls.items():
        reached = f"{len(spent) - misses[family].total()} of {len(spent)}"
        row(family, reached, np.median(spent), round(np.mean(spent)), dict(misses[family]) or "")


if __name__ == "__main__":
    main()
