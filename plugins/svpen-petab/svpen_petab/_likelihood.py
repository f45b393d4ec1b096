"""PEtab's likelihood: normal or Laplace noise, on a linear or a logarithmic scale.

With T the observable's transformation, a measurement m of the value y has the standardised
residual z = (T(y) - T(m)) / sigma. Its log density is -z^2 / 2 or -|z|, less log(sigma), less a
constant that includes the change of variable from T(m) to m.
"""

import math
from dataclasses import dataclass

import numpy as np

from svpen_core import Array, Mask

# Below this share of the measurement a search sees the logarithm go on as a straight line.
LEAST_RATIO = 1e-6
# It also sees the corner of |z| rounded over this width, since a descent would stall on it.
CORNER = 0.02


@dataclass(frozen=True)
class Distributions:
    """Each array has an entry for every measurement. Arguments may have rows in front of that."""

    log_base: Array
    """The natural logarithm of the transformation's base, or 0 on the linear scale."""
    laplace: Mask

    @property
    def log(self) -> Mask:
        return self.log_base > 0

    @property
    def gaussian(self) -> bool:
        return not (self.log.any() or self.laplace.any())

    def difference(self, measured: Array, predicted: Array, least: float = LEAST_RATIO) -> Array:
        """T(y) - T(m)."""
        difference, log = predicted - measured, self.log
        if log.any():
            ratio = predicted[..., log] / measured[..., log]
            kept = np.maximum(ratio, least)
            beyond = (ratio - kept) / least if least else 0
            difference[..., log] = (np.log(kept) + beyond) / self.log_base[log]
        return difference

    def derivative(self, measured: Array, predicted: Array) -> Array:
        """The derivative of T."""
        inverse = np.maximum(predicted, LEAST_RATIO * measured) * self.log_base
        return 1 / np.where(self.log, inverse, 1.0)

    def moved(self, values: Array, difference: Array) -> Array:
        """The values whose T is greater by this much."""
        return np.where(self.log, values * np.exp(difference * self.log_base), values + difference)

    def deviance(self, z: Array, sigma: Array, corner: float = CORNER) -> Array:
        """Minus twice the log density, without its constant."""
        return np.where(self.laplace, 2 * np.hypot(z, corner), z * z) + 2 * np.log(sigma)

    def log_density(self, measured: Array, predicted: Array, sigma: Array) -> Array:
        z = self.difference(measured, predicted, least=0) / sigma
        constant = np.where(self.laplace, math.log(2), math.log(math.tau) / 2)
        deviance = self.deviance(z, sigma, corner=0)
        return np.log(self.derivative(measured, measured)) - constant - deviance / 2

    def draw(self, predicted: Array, sigma: Array, rng: np.random.Generator) -> Array:
        size = predicted.shape
        z = np.where(self.laplace, rng.laplace(size=size), rng.normal(size=size))
        return self.moved(predicted, sigma * z)
