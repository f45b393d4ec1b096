"""Noise models: Gaussian, Student's t, Poisson and log-normal."""

import math
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import PositiveFloat, model_validator
from scipy.special import digamma, gammaln, polygamma, xlogy

from svpen_core import (
    Array,
    InputError,
    Mask,
    NoiseModel,
    convert,
    parse_quantity,
    split_quantity,
)

ESTIMATE = "estimate"
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# An estimate is at least this share of the data, or exact data would be divided by zero.
LEAST_NOISE = 1e-14
# Fewer points than this say nothing of their noise, which is then guessed to be as large as they.
FEW_POINTS = 6


def _estimated(level: Any) -> bool:
    return isinstance(level, str) and level.strip().lower() == ESTIMATE


def _amount(level: Any) -> tuple[Any, str]:
    """The numbers and the unit of a level such as 0.2, "5 mV", a list or a quantity."""
    numbers, unit = parse_quantity(level) if isinstance(level, str) else split_quantity(level)
    return numbers, unit or ""


def _per_point(numbers: Any, observed: Array) -> Array:
    """One number, one for each point, or those for each observation: (1 or rows, 1 or points)."""
    try:
        if np.asarray(numbers).dtype.kind in "bc":
            raise TypeError
        as_array = np.asarray if isinstance(numbers, float) else np.ma.asarray  # a mask is slow
        level: Array = np.ma.filled(as_array(numbers, dtype=float), np.nan)
    except (TypeError, ValueError):
        raise InputError(f"The noise must be real numbers, not {repr(numbers)[:60]}.") from None
    count, points = observed.shape
    if level.shape[:1] == (count,) and level.size in (count, count * points) and level.ndim > 1:
        level = level.reshape(count, -1)
    elif level.size in (1, points):
        level = level.reshape(1, -1)
    else:
        raise InputError(
            f"The noise has {level.size} values and the observation {points}. "
            "Give one number, or one for each point."
        )
    if level.size == 1 and not 0 < level.item() < math.inf:
        raise InputError("The noise is a standard deviation, and must be positive and finite.")
    return level


def _absolute(level: Any, observed: Array, unit: str) -> Array:
    numbers, own = _amount(level)
    if own == "%" != unit:
        raise InputError(f"This noise must be in the unit of the data, so it cannot be {level}.")
    return _per_point(convert(numbers, own, unit, difference=True) if own else numbers, observed)


def _share(level: Any, observed: Array) -> Array:
    numbers, own = _amount(level)
    return _per_point(convert(numbers, own, "") if own else numbers, observed)


def _floor(observed: Array) -> Array:
    return LEAST_NOISE * np.abs(observed).max(axis=1, keepdims=True) + 1e-300


def _spread(observed: Array) -> Array:
    few = observed.shape[1] < FEW_POINTS
    spread = np.abs(observed).max(axis=1) if few else observed.std(axis=1)
    return np.where(spread > 0, spread, 1.0)[:, None]


def _roughness(observed: Array) -> Array:
    """A first guess of the noise, from second differences: they hold little of a smooth signal."""
    guess = _spread(observed)
    if observed.shape[1] >= FEW_POINTS:
        rough = np.abs(np.diff(observed, 2)).mean(axis=1, keepdims=True) / 2
        guess = np.where(rough > 1e-6 * guess, rough, guess)
    return guess


def _rms(differences: Array, valid: Mask) -> Array:
    return np.sqrt(np.mean(differences**2, axis=1, keepdims=True, where=valid))


class Gaussian(NoiseModel):
    """Normal noise with the variance sd^2 + (relative * prediction)^2, or a full covariance.

    With no setting, `sd` is estimated.
    """

    sd: Any = None
    """The standard deviation: a number, an amount such as "5 mV", one for each point, or
    "estimate". One in per cent is taken as `relative`."""
    relative: Any = None
    """The deviation as a share of the prediction: 0.02, "2 %" or "estimate"."""
    covariance: Any = None
    """The covariance matrix of all points, in place of the other two."""

    gaussian: ClassVar[bool] = True

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.covariance is not None and not (self.sd is None and self.relative is None):
            raise InputError("give either a covariance, or sd and relative.")
        if self.sd is None and self.relative is None and self.covariance is None:
            self.sd = ESTIMATE
        return self

    @cached_property
    def fitted(self) -> tuple[str, ...]:
        return tuple(name for name in ("sd", "relative") if _estimated(getattr(self, name)))

    @cached_property
    def _per_cent(self) -> bool:
        return self.sd is not None and not _estimated(self.sd) and _amount(self.sd)[1] == "%"

    @property
    def constant(self) -> bool:
        return self.relative is None and not self._per_cent

    @property
    def by_output(self) -> bool:
        levels = [level for level in (self.sd, self.relative) if not isinstance(level, str | None)]
        return self.covariance is None and all(np.size(level) == 1 for level in levels)

    def start(self, observed: Array, unit: str) -> dict[str, Array]:
        if self.covariance is not None:
            return {"sd": _per_point(self._matrix.diagonal() ** 0.5, observed)}
        found, relative = {}, self.relative
        if self._per_cent and unit != "%" and relative is None:
            relative = self.sd
        elif self.sd is not None:
            estimated = "sd" in self.fitted
            found["sd"] = _roughness(observed) if estimated else _absolute(self.sd, observed, unit)
        if _estimated(relative):
            size = np.abs(observed).mean(axis=1, keepdims=True)
            found["relative"] = _roughness(observed) / np.maximum(size, 1e-300)
        elif relative is not None:
            found["relative"] = _share(relative, observed)
        return found

    def deviation(self, predicted: Array, **parameters: Array) -> Array:
        if "relative" not in parameters:
            return parameters["sd"]
        return np.hypot(parameters.get("sd", 0), parameters["relative"] * predicted)

    def residuals(self, observed: Array, predicted: Array, **parameters: Array) -> Array:
        return (predicted - observed) / self.deviation(observed, **parameters)

    def log_density(self, observed: Array, predicted: Array, **parameters: Array) -> Array:
        sd = self.deviation(predicted, **parameters)
        z = (predicted - observed) / sd
        if self.covariance is not None:
            z = self._mixed(z, np.linalg.inv(self._root))
            sd = sd * np.resize(self._root.diagonal(), z.shape[1])
        # In place: for a batch of spectra, new arrays cost more than the arithmetic.
        z *= z
        z *= -0.5
        z -= np.log(sd) + LOG_ROOT_TWO_PI
        return z

    def draw(self, predicted: Array, rng: np.random.Generator, **parameters: Array) -> Array:
        z = rng.standard_normal(predicted.shape)
        z = z if self.covariance is None else self._mixed(z, self._root)
        return predicted + self.deviation(predicted, **parameters) * z

    def fit(
        self, observed: Array, predicted: Array, valid: Mask, **parameters: Array
    ) -> dict[str, Array]:
        if self.relative is not None:
            return super().fit(observed, predicted, valid, **parameters)
        return {"sd": np.maximum(_rms(observed - predicted, valid), _floor(observed))}

    def correlation(self) -> Array | None:
        if self.covariance is None:
            return None
        sd = self._matrix.diagonal() ** 0.5
        return self._matrix / np.outer(sd, sd)

    @staticmethod
    def _mixed(z: Array, root: np.ndarray) -> Array:
        """The real and the imaginary parts of complex data each have the whole covariance."""
        return (z.reshape(-1, len(root)) @ root.T).reshape(z.shape)

    @cached_property
    def _matrix(self) -> Array:
        try:
            matrix = np.array(self.covariance, dtype=float)
            scale = np.abs(np.outer(matrix.diagonal(), matrix.diagonal())) ** 0.5
            if not (np.abs(matrix - matrix.T) <= 1e-6 * scale).all():
                raise ValueError
            np.linalg.cholesky(matrix)
        except (TypeError, ValueError):
            raise InputError(
                "The covariance of the noise must be a symmetric, positive definite matrix of "
                "numbers, written out in rows."
            ) from None
        return matrix

    @cached_property
    def _root(self) -> Array:
        return np.asarray(np.linalg.cholesky(np.asarray(self.correlation())), dtype=float)


class Student(NoiseModel):
    """Student's t: noise with heavy tails, in which outliers count little."""

    scale: Any = ESTIMATE
    """Its width: a number, an amount with a unit, one for each point, or "estimate"."""
    dof: PositiveFloat | Literal["estimate"] | None = None
    """Its degrees of freedom. By default 4 with a stated scale, and otherwise estimated."""

    # Few points say little about the tails, so the logarithm of `dof` gets a Gaussian prior.
    USUAL_DOF: ClassVar[float] = 4.0
    DOF_SPREAD: ClassVar[float] = 1.0

    @cached_property
    def fitted(self) -> tuple[str, ...]:
        scale = ("scale",) if _estimated(self.scale) else ()
        return (*scale, "dof") if self.dof == ESTIMATE or (scale and self.dof is None) else scale

    @property
    def by_output(self) -> bool:
        return isinstance(self.scale, str) or np.size(self.scale) == 1

    def start(self, observed: Array, unit: str) -> dict[str, Array]:
        dof = np.array([[self.dof if isinstance(self.dof, float) else self.USUAL_DOF]])
        if "scale" not in self.fitted:
            return {"scale": _absolute(self.scale, observed, unit), "dof": dof}
        # With a scale as wide as the data, the first search is close to least squares.
        return {"scale": _spread(observed), "dof": dof}

    def log_density(self, observed: Array, predicted: Array, **parameters: Array) -> Array:
        scale, dof = parameters["scale"], parameters["dof"]
        constant = gammaln((dof + 1) / 2) - gammaln(dof / 2) - np.log(np.pi * dof) / 2
        return constant - np.log(scale) - self.residuals(observed, predicted, **parameters) ** 2 / 2

    def residuals(self, observed: Array, predicted: Array, **parameters: Array) -> Array:
        z, dof = (predicted - observed) / parameters["scale"], parameters["dof"]
        return np.sign(z) * np.sqrt((dof + 1) * np.log1p(z * z / dof))

    def moments(self, predicted: Array, **parameters: Array) -> tuple[Array, Array]:
        dof = parameters["dof"]
        mean = (dof + 1) * (digamma((dof + 1) / 2) - digamma(dof / 2))
        variance = (dof + 1) ** 2 * (polygamma(1, dof / 2) - polygamma(1, (dof + 1) / 2))
        return np.broadcast_to(mean, predicted.shape), np.broadcast_to(variance, predicted.shape)

    def log_prior(self, **parameters: Array) -> Array:
        return -((np.log(parameters["dof"] / self.USUAL_DOF) / self.DOF_SPREAD) ** 2) / 2

    def deviation(self, predicted: Array, **parameters: Array) -> Array:
        return parameters["scale"] * np.sqrt((parameters["dof"] + 3) / (parameters["dof"] + 1))

    def draw(self, predicted: Array, rng: np.random.Generator, **parameters: Array) -> Array:
        return predicted + parameters["scale"] * rng.standard_t(parameters["dof"], predicted.shape)


class Poisson(NoiseModel):
    """Counts of independent events. The simulator gives the number that is expected."""

    # Below this expectation the residual goes on as a steep line, which leads a solver back.
    LEAST: ClassVar[float] = 1e-6
    needs: ClassVar[str] = "whole counts. Give them raw, and let the model add gain and background"

    def possible(self, observed: Array) -> Mask:
        return (observed >= 0) & np.isclose(observed, observed.round(), rtol=1e-6, atol=0)

    def log_density(self, observed: Array, predicted: Array, **parameters: Array) -> Array:
        mean = np.maximum(predicted, self.LEAST)
        return xlogy(observed, mean) - mean - gammaln(observed + 1)

    def residuals(self, observed: Array, predicted: Array, **parameters: Array) -> Array:
        mean, counts = np.maximum(predicted, self.LEAST), np.where(observed > 0, observed, 1)
        excess = mean / counts - 1
        half = np.where(observed > 0, counts * (excess - np.log1p(excess)), mean)
        below = (predicted - mean) / self.LEAST**0.5
        return np.sign(mean - observed) * np.sqrt(2 * np.maximum(half, 0)) + below

    def deviation(self, predicted: Array, **parameters: Array) -> Array:
        return np.sqrt(np.maximum(predicted, self.LEAST))

    def moments(self, predicted: Array, **parameters: Array) -> tuple[Array, Array]:
        expected, mean, variance = self._moments
        return np.interp(predicted, expected, mean), np.interp(predicted, expected, variance)

    @cached_property
    def _moments(self) -> tuple[Array, Array, Array]:
        """Summed over the counts. Beyond 100 they are those of Gaussian noise to 0.4 %."""
        expected, counts = np.geomspace(self.LEAST, 100, 100), np.arange(200.0)[:, None]
        chances = np.exp(self.log_density(counts, expected))
        squares = self.residuals(counts, expected) ** 2
        mean = np.sum(chances * squares, axis=0)
        return expected, mean, np.sum(chances * (squares - mean) ** 2, axis=0)

    def draw(self, predicted: Array, rng: np.random.Generator, **parameters: Array) -> Array:
        return rng.poisson(np.clip(np.nan_to_num(predicted), 0, 1e18)).astype(float)


class LogNormal(NoiseModel):
    """Positive values whose logarithm has Gaussian noise. The simulator gives their median."""

    sd: PositiveFloat | str = ESTIMATE
    """The standard deviation of the natural logarithm: 0.1, "10 %" or "estimate"."""

    # Below this share of the observed value the logarithm goes on as a straight line.
    LEAST: ClassVar[float] = 1e-6
    needs: ClassVar[str] = "positive values. Leave that point out, or choose another noise"

    @property
    def fitted(self) -> tuple[str, ...]:
        return ("sd",) if _estimated(self.sd) else ()

    def possible(self, observed: Array) -> Mask:
        return observed > 0

    def start(self, observed: Array, unit: str) -> dict[str, Array]:
        return {"sd": _roughness(np.log(observed)) if self.fitted else _share(self.sd, observed)}

    def residuals(self, observed: Array, predicted: Array, **parameters: Array) -> Array:
        ratio = predicted / observed
        kept = np.maximum(ratio, self.LEAST)
        return (np.log(kept) + (ratio - kept) / self.LEAST) / parameters["sd"]

    def log_density(self, observed: Array, predicted: Array, **parameters: Array) -> Array:
        z = self.residuals(observed, predicted, **parameters)
        return -(z * z) / 2 - np.log(parameters["sd"] * observed) - LOG_ROOT_TWO_PI

    def deviation(self, predicted: Array, **parameters: Array) -> Array:
        return parameters["sd"] * np.abs(predicted)

    def moments(self, predicted: Array, **parameters: Array) -> tuple[Array, Array]:
        return np.ones(predicted.shape), np.full(predicted.shape, 2.0)

    def draw(self, predicted: Array, rng: np.random.Generator, **parameters: Array) -> Array:
        return predicted * np.exp(parameters["sd"] * rng.standard_normal(predicted.shape))

    def fit(
        self, observed: Array, predicted: Array, valid: Mask, **parameters: Array
    ) -> dict[str, Array]:
        logs = self.residuals(observed, predicted, sd=np.ones(1))
        return {"sd": np.maximum(_rms(logs, valid), LEAST_NOISE)}
