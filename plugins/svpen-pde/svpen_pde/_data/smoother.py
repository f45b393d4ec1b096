"""A Gaussian-process smoother that knows no equation: the baseline that equations must beat."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from .._equations.terms import Array
from .._spectral.mesh import Mesh, degrees_needed
from .samples import NOISE_FLOOR, Grid, Samples

_TUNING_SAMPLES = 450  # scattered samples on which the hyperparameters are chosen
_EXACT_SAMPLES = 2500  # and on which the smoother is then fitted


def _kernel(a: Array, b: Array, length: float) -> Array:
    """Rational quadratic: smooth, yet it allows features on several scales."""
    base = 1 + np.subtract.outer(a / (2 * length), b / (2 * length)) ** 2
    return np.asarray(1 / (base * base))


def _evidence_and_noise(quadratic: float, log_determinant: float, n: int) -> tuple[float, float]:
    """Minus twice the log evidence, and the noise that minimises it."""
    noise = max(np.sqrt(quadratic / n), NOISE_FLOOR)
    return quadratic / noise**2 + log_determinant + 2 * n * np.log(noise), noise


def _on_grid(grid: Grid, hyper: Array) -> tuple[Array, float, float]:
    """As `_on_points`, but the kernel matrix of a table is a Kronecker product."""
    (wx, vx), (wt, vt) = (
        np.linalg.eigh(_kernel(axis, axis, length))
        for axis, length in zip((grid.x, grid.t), hyper, strict=False)
    )
    spectrum = 1 + hyper[2] ** 2 * abs(np.outer(wt, wx))
    rotated = vt.T @ grid.u @ vx
    score = _evidence_and_noise(np.sum(rotated**2 / spectrum), np.log(spectrum).sum(), grid.u.size)
    return vt @ (rotated / spectrum) @ vx.T, *score


def _on_points(points: Samples, hyper: Array) -> tuple[Array, float, float]:
    """The weights of the posterior mean, minus twice the log evidence, and the noise."""
    x, t, u = points.x, points.t, points.u
    matrix = _kernel(x, x, hyper[0]) * _kernel(t, t, hyper[1]) * hyper[2] ** 2
    matrix.flat[:: len(u) + 1] += 1
    factor = cho_factor(matrix.T, overwrite_a=True, check_finite=False)
    weights = cho_solve(factor, u, check_finite=False)
    return weights, *_evidence_and_noise(
        u @ weights, 2 * np.log(factor[0].diagonal()).sum(), len(u)
    )


@dataclass(frozen=True)
class Smoother:
    data: Grid | Samples
    hyper: Array  # lengths in x and t, and the ratio of signal to noise
    weights: Array  # also the residuals at the data
    minus_2_log_evidence: float  # on the same scale as an equation's
    noise: float

    @classmethod
    def fit(cls, samples: Samples) -> "Smoother":
        """Choose the lengths and the noise by the evidence. The samples must be scaled."""
        table = samples.grid.filled() if samples.grid else None
        few = samples.thinned(_TUNING_SAMPLES)

        def objective(logs: Array) -> float:
            hyper = np.exp(logs)
            return (_on_grid(table, hyper) if table else _on_points(few, hyper))[1]

        # With a shorter length in x, the field would fall back to its mean between sensors.
        shortest = 1.2 * np.diff(samples.sensors[0]).mean() if samples.sensors else 0.01
        starts = [np.log([shortest + lx, lt, 20]) for lx in (0.04, 0.3) for lt in (0.02, 0.08, 0.3)]
        start = min(starts, key=objective)
        simplex = np.vstack([start, start + np.diag([0.6, 0.6, 1.0])])
        found = minimize(
            objective,
            start,
            method="Nelder-Mead",
            bounds=np.log([(shortest, 10), (0.003, 10), (0.05, 1e4)]),
            options={"initial_simplex": simplex, "xatol": 0.15, "fatol": 1.0, "maxfev": 70},
        )
        hyper, many = np.exp(found.x), samples.thinned(_EXACT_SAMPLES)
        weights, value, noise = _on_grid(table, hyper) if table else _on_points(many, hyper)
        return cls(table or many, hyper, weights, value * len(samples) / weights.size, noise)

    def on_grid(self, x: Array, t: Array) -> Array:
        across = _kernel(self.data.x, x, self.hyper[0]) * self.hyper[2] ** 2
        along = _kernel(t, self.data.t, self.hyper[1])
        if self.weights.ndim == 2:
            return np.asarray(along @ self.weights @ across)
        return np.asarray(along * self.weights @ across)

    def at(self, x: Array, t: Array) -> Array:
        return np.concatenate(
            [self.on_grid(x[i : i + 200], t[i : i + 200]).diagonal() for i in range(0, len(x), 200)]
        )

    def mesh(self) -> Mesh:
        """The coarsest mesh that holds the smoothed field to within the noise, with a margin."""
        modes, signals = degrees_needed(self.on_grid, 0.15 * self.noise)
        most = min(48, 2 * len(self.data.x) + 8)
        return Mesh(max(min(modes + 4, most), 16), max(min(signals + 6, 64), 16))
