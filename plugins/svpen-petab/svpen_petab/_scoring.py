"""The most likely observable and noise parameters for a given simulation, by Fisher scoring.

With a and b the derivatives of T(y) and of sigma, each divided by sigma, a normal measurement adds
z a + (1 - z^2) b to the gradient of minus the log-likelihood, and a a' + 2 b b' to the information.
A Laplace one adds sign(z) a + (1 - |z|) b, and a a' / |z| + b b'. Each step minimises that
quadratic within the bounds, so scales and offsets on a linear scale take one step from anywhere.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from svpen_core import Array, invert_information

from ._likelihood import CORNER
from ._study import Study

MAX_STEPS = 200
MAX_HALVINGS = 30
# A step that promises less than this, in log-likelihood, is the last.
CONVERGED = 1e-11
# On the diagonal of the information, where that is 1: redundant parameters stay where they are.
RIDGE = 1e-12
# Of the differences that give the derivatives of a prior, as a share of the value.
PRIOR_STEP = 1e-4
# It stands for infinity, which an output may not hold.
HUGE = 1e100


class _Trial(NamedTuple):
    values: Array
    z: Array
    sigma: Array
    cost: float


class Scoring:
    """Fits these parameters. Unless `simulated`, the vector ends with given observables."""

    def __init__(self, study: Study, names: Sequence[str], simulated: bool = True) -> None:
        self.study, self.names, self.simulated = study, names, simulated
        self.places = np.array([study.places[name] for name in names], dtype=np.intp)
        self.unknowns = [study.unknowns[name] for name in names]
        self.low, self.high = np.array([(u.low, u.high) for u in self.unknowns]).reshape(-1, 2).T

    def fit(self, values: Array, measured: Array) -> Array:
        """The vector of values at the maximum that is reached from this one."""
        with np.errstate(all="ignore"):
            best = self._trial(values, values[self.places], measured)
            for _ in range(MAX_STEPS):
                gradient, information = self._derivatives(best, measured)
                if not np.isfinite(best.cost + information.sum() + gradient.sum()):
                    break
                now = best.values[self.places]
                step = _bounded_step(gradient, information, self.low - now, self.high - now)
                last = -gradient @ step < CONVERGED
                for halvings in range(MAX_HALVINGS):
                    trial = self._trial(best.values, now + step / 2**halvings, measured)
                    if trial.cost < best.cost or (last and np.isfinite(trial.cost)):
                        break
                else:
                    break
                best = trial
                if last:
                    break
        return best.values

    def deviations(self, values: Array, measured: Array) -> dict[str, float]:
        """Of these parameters, while all others are held. Those that nothing fixes get `HUGE`."""
        trial = self._trial(values, values[self.places], measured)
        # Each residual takes its expected size, which makes the information Fisher's.
        information = self._derivatives(trial._replace(z=np.ones(len(measured))), measured)[1]
        inverse = invert_information(np.nan_to_num(information))
        found = np.where(inverse.unresolved, HUGE, np.sqrt(inverse.covariance.diagonal()))
        return dict(zip(self.names, found.tolist(), strict=True))

    def _trial(self, values: Array, parameters: Array, measured: Array) -> _Trial:
        study, values = self.study, values.copy()
        values[self.places] = np.clip(parameters, self.low, self.high)
        if self.simulated:
            values[study.predicted] = study.observables(values)
        sigma = study.noise(values)
        z = study.distributions.difference(measured, values[study.predicted]) / sigma
        cost = study.distributions.deviance(z, sigma).sum(where=~np.isnan(measured)) / 2
        for unknown, value in zip(self.unknowns, values[self.places], strict=True):
            cost -= unknown.prior.log_density(value) if unknown.prior else 0
        return _Trial(values, z, sigma, float(cost))

    def _derivatives(self, trial: _Trial, measured: Array) -> tuple[Array, Array]:
        study, (values, z, sigma, _) = self.study, trial
        tangents = np.zeros((len(values), len(self.places)))
        tangents[self.places, np.arange(len(self.places))] = 1
        moving = np.zeros(len(values), dtype=bool)
        moving[self.places], moving[study.predicted] = True, self.simulated
        if self.simulated:
            tangents[study.predicted] = study.observables.derivatives(values, tangents, moving)
        derivative = study.distributions.derivative(measured, values[study.predicted])
        a = tangents[study.predicted] * (derivative / sigma)[:, None]
        b = study.noise.derivatives(values, tangents, moving) / sigma[:, None]
        kept = ~np.isnan(measured)
        a, b, z, laplace = a[kept], b[kept], z[kept], study.distributions.laplace[kept]
        weights = np.where(laplace, 1 / np.hypot(z, CORNER), 1.0)
        gradient = (weights * z) @ a + (1 - weights * z * z) @ b
        information = (a.T * weights) @ a + (b.T * np.where(laplace, 1.0, 2.0)) @ b
        for i, (unknown, value) in enumerate(zip(self.unknowns, values[self.places], strict=True)):
            if unknown.prior and unknown.prior.use != "uniform":
                step = PRIOR_STEP * (abs(value) or 1.0)
                down, at, up = unknown.prior.log_density(value + step * np.arange(-1, 2))
                gradient[i] += (down - up) / (2 * step)
                information[i, i] += max(2 * at - down - up, 0) / step**2
        return gradient, information


def _bounded_step(gradient: Array, information: Array, low: Array, high: Array) -> Array:
    """The minimum of a quadratic between these limits."""
    step, free = np.zeros(len(gradient)), (information.diagonal() > 0) & (low < high)
    if free.any():
        scale = information.diagonal()[free] ** -0.5
        matrix = information[np.ix_(free, free)] * np.outer(scale, scale)
        root = np.linalg.cholesky(matrix + RIDGE * np.eye(len(scale)))
        target = -np.linalg.solve(root, gradient[free] * scale)
        limits = low[free] / scale, high[free] / scale
        step[free] = scale * lsq_linear(root.T, target, limits, method="bvls").x
    return step
