"""The parameter table: bounds, scales, starts and priors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from svpen_core import Array, InputError

# The natural logarithm of the base of each logarithmic scale.
LOG_BASES = {"log": 1.0, "log10": math.log(10)}
# On a logarithmic scale, a lower bound of 0 becomes this share of the upper one.
LEAST_SHARE = 1e-20
DEFAULT_PRIOR = "parameterScaleUniform"


@dataclass(frozen=True)
class Prior:
    """A distribution of `scipy.stats`, of the value or of its logarithm."""

    use: str
    settings: Mapping[str, float]
    of: str = "lin"

    @cached_property
    def distribution(self) -> Any:
        from scipy import stats  # it takes half a second to import

        return getattr(stats, self.use)(**self.settings)

    def table(self) -> dict[str, Any]:
        """As the core takes it."""
        written = {"use": self.use, **self.settings}
        if self.use == "norm":
            written = {"mean": self.settings["loc"], "sd": self.settings["scale"]}
        return written | {"of": "value" if self.of == "lin" else self.of}

    def log_density(self, values: Array) -> Array:
        return self.distribution.logpdf(_scaled(values, self.of))

    def quantile(self, share: float, low: float, high: float) -> float:
        """Of the part that lies between these bounds."""
        first, last = self.distribution.cdf(_scaled(np.array([low, high]), self.of))
        value = _unscaled(self.distribution.ppf(first + share * (last - first)), self.of)
        return min(max(float(value), low), high)


@dataclass(frozen=True)
class Unknown:
    """A parameter that is to be estimated. Its numbers are plain values, whatever its scale."""

    low: float
    high: float
    log: bool
    nominal: float
    """NaN if the table gives none."""
    prior: Prior | None
    """None if it is uniform on the parameter's scale."""
    initialization: Prior | None
    """What random starts are drawn from. None if that would be a uniform without bounds."""

    def start(self, share: float | None) -> float:
        """This quantile of the initialization prior. By default the nominal value, if any."""
        if self.initialization and (share is not None or math.isnan(self.nominal)):
            return self.initialization.quantile(
                0.5 if share is None else share, self.low, self.high
            )
        return min(max(1.0 if math.isnan(self.nominal) else self.nominal, self.low), self.high)

    def table(self, start: float) -> dict[str, Any]:
        """As the core takes it."""
        written = {"bounds": [self.low, self.high], "start": start, "log": self.log}
        return written | {"prior": self.prior.table()} if self.prior else written


def read_unknown(name: str, row: pd.Series) -> Unknown:
    """From the parameter's row of the table."""
    scale, low, high = row["parameterScale"], float(row["lowerBound"]), float(row["upperBound"])
    prior = _prior(name, row, "objective")
    if prior and prior.use == "uniform":
        first, last = _unscaled(np.array(prior.distribution.support()), prior.of).tolist()
        low, high = max(low, first), min(high, last)
        prior = None if prior.of == scale else prior
    if scale != "lin" and low == 0 and high < math.inf:
        low = LEAST_SHARE * high
    if not low <= high:
        raise InputError(f"The parameter {name} has no value within its bounds and its prior.")
    initialization = _prior(name, row, "initialization")
    first, last = _scaled(np.array([low, high]), scale).tolist()
    if initialization is None and 0 < last - first < math.inf:
        initialization = Prior("uniform", {"loc": first, "scale": last - first}, scale)
    nominal = float(row.get("nominalValue", math.nan))
    return Unknown(low, high, scale != "lin", nominal, prior, initialization)


def _prior(name: str, row: pd.Series, purpose: str) -> Prior | None:
    kind, written = row.get(f"{purpose}PriorType"), row.get(f"{purpose}PriorParameters")
    kind = DEFAULT_PRIOR if pd.isna(kind) else kind
    if pd.isna(written):
        if not kind.lower().endswith("uniform"):
            raise InputError(f"The {kind} prior of {name} needs two {purpose}PriorParameters.")
        written = None
    of = row["parameterScale"] if kind.startswith("parameterScale") else "lin"
    if written is None and of == row["parameterScale"]:
        return None
    bounds = row["lowerBound"], row["upperBound"]
    a, b = map(float, bounds if written is None else written.split(";"))
    match kind.removeprefix("parameterScale").lower():
        case "uniform" if a < b:
            return Prior("uniform", {"loc": a, "scale": b - a}, of)
        case "normal" if b > 0:
            return Prior("norm", {"loc": a, "scale": b}, of)
        case "laplace" if b > 0:
            return Prior("laplace", {"loc": a, "scale": b}, of)
        case "lognormal" if b > 0:
            return Prior("lognorm", {"s": b, "scale": math.exp(a)})
        case "loglaplace" if b > 0:
            return Prior("loglaplace", {"c": 1 / b, "scale": math.exp(a)})
    raise InputError(f"The {kind} prior of {name} with '{written}' is not supported.")


def _scaled(values: Array, scale: str) -> Array:
    with np.errstate(divide="ignore"):
        return values if scale == "lin" else np.log(values) / LOG_BASES[scale]


def _unscaled(values: Array, scale: str) -> Array:
    return values if scale == "lin" else np.exp(values * LOG_BASES[scale])
