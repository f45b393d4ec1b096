"""NIST's certified nonlinear regression problems (Statistical Reference Datasets), as functions."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy import cos, exp, pi, sin

from svpen_core import Array, Problem


def _peaks(b: Array, x: Array) -> Array:
    bumps = sum(b[i] * exp(-((x - b[i + 1]) ** 2) / b[i + 2] ** 2) for i in (2, 5))
    return b[0] * exp(-b[1] * x) + bumps


def _cubic_ratio(b: Array, x: Array) -> Array:
    return np.polyval(b[3::-1], x) / (1 + x * np.polyval(b[:3:-1], x))


def _decays(b: Array, x: Array) -> Array:
    return sum(b[i] * exp(-b[i + 1] * x) for i in (0, 2, 4))


def _cycles(b: Array, x: Array) -> Array:
    waves = ((12, b[1], b[2]), b[3:6], b[6:9])
    return b[0] + sum(c * cos(2 * pi * x / t) + s * sin(2 * pi * x / t) for t, c, s in waves)


MODELS: dict[str, Callable[[Array, Array], Array]] = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Chwirut1": lambda b, x: exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": _cycles,
    "Gauss1": _peaks,
    "Gauss2": _peaks,
    "Hahn1": _cubic_ratio,
    "Lanczos1": _decays,
    "Lanczos3": _decays,
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "Misra1a": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x: b[0] - b[1] * x[0] * exp(-b[2] * x[1]),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Thurber": _cubic_ratio,
}


@dataclass(frozen=True)
class Certified:
    name: str
    x: Array
    y: Array
    starts: Array
    values: Array
    deviations: Array

    def forward(self, b: Array) -> Array:
        return MODELS[self.name](b, self.x)

    def problem(self, start: int) -> Problem:
        """From the first or the second start, with no bounds, no noise and independent points."""
        parameters = {f"b{i + 1}": {"start": b} for i, b in enumerate(self.starts[start - 1])}
        return Problem(
            lambda **b: self.forward(np.array([b[k] for k in parameters])),
            parameters,
            correlated=False,
        )

    def misses(self, values: Array, deviations: Array) -> tuple[float, float]:
        """The worst value, in certified deviations, and the worst deviation, as a share."""
        return (
            np.max(np.abs(values - self.values) / self.deviations),
            np.max(np.abs(deviations / self.deviations - 1)),
        )

    def reproduced(self, values: Array, deviations: Array) -> bool:
        if self.name == "Lanczos1":  # its residual is rounding error
            return np.allclose(values, self.values, rtol=1e-6, atol=0)
        value, deviation = self.misses(values, deviations)
        return value <= 0.1 and deviation <= 0.02


def read(folder: Path, name: str) -> Certified:
    lines = (folder / f"{name}.dat").read_text().splitlines()
    table = np.array([line.split()[2:] for line in lines if re.match(r"\s*b\d+ += ", line)], float)
    y, *x = np.loadtxt(lines[60:]).T
    y = np.log(y) if name == "Nelson" else y
    return Certified(name, np.squeeze(x), y, table.T[:2], table[:, 2], table[:, 3])
