"""Priors: how users write them, and what the error, the error bars and the verdict need of them.

A prior with the density p is a distribution of the value, or of its logarithm. It enters the error
as the deviance residual sign(x - mode) sqrt(2 log(p(mode) / p(x))), so that least squares finds the
most probable state. For a normal prior that is (x - mean) / sd, and so is the normal score
ndtri(cdf(x)). For others the deviance can be steep at a cusp, or large wherever the mass lies, and
the normal score is infinite at the end of a support. So error bars and the verdict take the lesser.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import ndtr, ndtri

from ..arrays import Array
from ..exceptions import InputError, match_case, unknown_name
from ..settings import Settings

Number = int | float | str
Scale = Literal["value", "log", "log10"]

# The natural logarithm of the base of each logarithmic scale.
LOG_BASES = {"log": 1.0, "log10": math.log(10)}
# The mode is sought among the quantiles of these normal scores, and then on ever finer grids.
SCORES = np.linspace(-6, 6, 49)
REFINEMENTS = 8
# Of the differences that give the slope of a log density, as a share of the nearest length scale.
STEP = 1e-5
# A prior is as informative at the very end of its support as at this quantile.
OUTERMOST = 1e-6
# Densities are taken this far inside the support, at whose ends they may be zero or infinite.
INSIDE = 1e-100


class PriorTable(Settings):
    use: str = "normal"
    """"normal", "log-normal", or a continuous distribution of `scipy.stats`, such as "gamma". Its
    shape parameters, such as `a`, are further keys."""
    mean: Number | None = None
    """Of "normal": the value that you expect."""
    sd: Number | None = None
    """Of "normal": its standard deviation."""
    median: Number | None = None
    """Of "log-normal": the value that you expect."""
    sigma: float | None = None
    """Of "log-normal": the standard deviation of the natural logarithm."""
    loc: Number | None = None
    """Of scipy's distributions: their shift."""
    scale: Number | None = None
    """Of scipy's distributions: their stretch."""
    of: Scale = "value"
    """What has this distribution: the value, or the logarithm of the value in the model's unit."""

    model_config = Settings.model_config | {"extra": "allow"}


def as_prior_table(written: Any) -> Any:
    """The table that a pair `(mean, sd)` or a distribution object stands for."""
    if isinstance(written, list | tuple) and len(written) == 2:
        return {"mean": written[0], "sd": written[1]}
    if hasattr(written, "cdf"):
        written = {"use": written}
    if isinstance(written, Mapping) and hasattr(written.get("use"), "cdf"):
        return {**written, "use": "object", "object": written["use"]}
    return written


@dataclass(frozen=True)
class Normal:
    """What is needed of `scipy.stats.norm`, which takes half a second to import."""

    mean: float
    sd: float

    def support(self) -> tuple[float, float]:
        return -math.inf, math.inf

    def logpdf(self, x: Array) -> Array:
        return -0.5 * ((x - self.mean) / self.sd) ** 2 - math.log(self.sd * math.tau**0.5)

    def cdf(self, x: Array) -> Array:
        return ndtr((x - self.mean) / self.sd)

    def sf(self, x: Array) -> Array:
        return ndtr((self.mean - x) / self.sd)

    def ppf(self, share: Array) -> Array:
        return self.mean + self.sd * ndtri(share)

    def isf(self, share: Array) -> Array:
        return self.mean - self.sd * ndtri(share)


class _Renamed:
    """One of scipy's newer distributions, such as `Logistic()`, under the older method names."""

    def __init__(self, new: Any) -> None:
        self.support, self.logpdf, self.cdf = new.support, new.logpdf, new.cdf
        self.sf, self.ppf, self.isf = new.ccdf, new.icdf, new.iccdf


@dataclass
class Prior:
    """A parameter's prior. Its methods take values in the model's unit, in arrays of any shape."""

    distribution: Any
    """Of x: the value, or its logarithm."""
    of: Scale = "value"

    def __post_init__(self) -> None:
        self.normal = isinstance(self.distribution, Normal)
        """The squared residual follows chi-square."""
        with np.errstate(all="ignore"):
            ends = np.array(self.distribution.support(), dtype=float)
            if ends.shape != (2,) or not ends[0] < ends[1]:
                raise InputError("the prior's settings must be single numbers in their range.")
            # They also tell one distribution from another in a fingerprint.
            self._quantiles = self.distribution.ppf(ndtr(SCORES))
            self._inside = np.nextafter(ends + np.array([INSIDE, -INSIDE]), ends[::-1])
            below, centre, above = self.distribution.ppf(ndtr([-1.0, 0.0, 1.0]))
            self._width = (above - below) / 2
            self._mode = centre if self.normal else self._find_mode()
            self._peak = self._log_density(self._mode)
            self.support: tuple[float, float] = tuple(self._values(ends).tolist())
            self.median = float(self._values(centre))
            self.spread = float(self._values(above) - self._values(below)) / 2
            """Half the width of the central 68 %."""
        if not (math.isfinite(self._peak) and math.isfinite(self.median)):
            raise InputError("the prior has no finite density. Check its settings.")

    def residuals(self, values: Array) -> Array:
        """The deviance residuals."""
        x = self._x(values)
        if self.normal:
            return (x - self.distribution.mean) / self.distribution.sd
        deviance = 2 * np.maximum(self._peak - self._log_density(x), 0)
        return np.copysign(np.sqrt(deviance), x - self._mode)

    def chi_square(self, values: Array) -> Array:
        """What the prior adds to the statistic behind the verdict, with one degree of freedom."""
        x, deviance = self._x(values), self.residuals(values) ** 2
        if self.normal:
            return deviance
        tail = np.minimum(self.distribution.cdf(x), self.distribution.sf(x))
        return np.fmin(deviance, ndtri(tail) ** 2)

    def derivatives(self, values: Array) -> tuple[Array, Array]:
        """Of half the deviance, by the value: the gradient, and Gauss-Newton's curvature."""
        x, residuals, dx_dvalue = self._x(values), self.residuals(values), self._dx_dvalue(values)
        if self.normal:
            slope = dx_dvalue / self.distribution.sd
            return residuals * slope, slope**2
        share = np.clip(self.distribution.cdf(x), OUTERMOST, 1 - OUTERMOST)
        score_slope = np.exp(self._log_density(self.distribution.ppf(share)))
        score_slope /= np.exp(Normal(0.0, 1.0).logpdf(ndtri(share)))
        step = STEP * np.fmin(1 / score_slope, self._width)
        down, up = (np.clip(x + side * step, *self._inside) for side in (-1, 1))
        with np.errstate(all="ignore"):
            gradient = np.nan_to_num(
                (self._log_density(down) - self._log_density(up)) / (up - down)
            )
            # At the mode both vanish, and so does their quotient's precision.
            at_mode = np.abs(x - self._mode) < step
            slope = np.where(at_mode, np.inf, np.abs(gradient / residuals))
        slope = np.where((gradient == 0) & ~at_mode, 0, np.fmin(slope, score_slope))
        return gradient * dx_dvalue, (slope * dx_dvalue) ** 2

    def log_density(self, values: Array, low: float, high: float) -> Array:
        """Of the value, normalised between these bounds."""
        first, last, _ = self._shares(low, high)
        log_mass = math.log(max(abs(last - first), np.finfo(float).tiny))
        return self._log_density(self._x(values)) + np.log(self._dx_dvalue(values)) - log_mass

    def quantiles(self, shares: Array, low: float, high: float) -> Array:
        """Of the value, between these bounds."""
        first, last, inverse = self._shares(low, high)
        return np.clip(self._values(inverse(first + shares * (last - first))), low, high)

    def _shares(self, low: float, high: float) -> tuple[float, float, Callable[[Array], Array]]:
        """The tail probabilities of two bounds, from the side that rounds less; their inverse."""
        ends, law = self._x(np.array([low, high])), self.distribution
        tail, inverse = (law.sf, law.isf) if low > self.median else (law.cdf, law.ppf)
        first, last = tail(ends).tolist()
        return first, last, inverse

    def _x(self, values: Array) -> Array:
        if self.of == "value":
            return values
        return np.log(np.maximum(values, np.finfo(float).tiny)) / LOG_BASES[self.of]

    def _dx_dvalue(self, values: Array) -> Array:
        if self.of == "value":
            return np.ones_like(values)
        return 1 / (np.maximum(values, INSIDE) * LOG_BASES[self.of])

    def _values(self, x: Array) -> Array:
        return x if self.of == "value" else np.exp(x * LOG_BASES[self.of])

    def _log_density(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.distribution.logpdf(np.clip(x, *self._inside))

    def _find_mode(self) -> Array:
        grid = self._quantiles
        for _ in range(REFINEMENTS):
            best = int(np.argmax(np.nan_to_num(self._log_density(grid), nan=-np.inf)))
            mode, near = grid[best], grid[max(best - 1, 0) : best + 2]
            grid = np.union1d(np.linspace(near[0], near[-1], len(SCORES) - 1), mode)
        return mode


def read_prior(table: PriorTable, number: Callable[..., float]) -> Prior:
    """The prior of a table. `number(written, difference=False)` converts to the model's unit."""
    name, given = table.use.lower(), {k: v for k, v in table if v is not None}
    del given["use"], given["of"]

    def amount(key: str) -> float:
        written, is_width = given[key], key in ("sd", "scale")
        if table.of == "value" and key in ("mean", "sd", "median", "loc", "scale"):
            return number(written, difference=is_width)
        if not isinstance(written, int | float):
            raise InputError(f"the prior's {key} must be a plain number, not {written!r}.")
        return written

    def settings(needed: list[str], optional: tuple[str, ...] = ()) -> dict[str, float]:
        for key in match_case(given, needed):
            if key not in (*needed, *optional):
                raise unknown_name(f"key of the {name} prior:", key, [*needed, *optional])
        if missing := [key for key in needed if key not in given]:
            raise InputError(f"the {name} prior needs {' and '.join(missing)}.")
        return {key: amount(key) for key in given}

    if name in ("normal", "gaussian"):
        normal = Normal(**settings(["mean", "sd"]))
        if not (math.isfinite(normal.mean) and 0 < normal.sd < math.inf):
            raise InputError("a prior needs a finite mean and a positive sd.")
        return Prior(normal, table.of)
    if name in ("log-normal", "lognormal"):
        found = settings(["median", "sigma"])
        if table.of != "value" or min(found.values()) <= 0:
            raise InputError(
                "a log-normal prior is of the value, with a positive median and sigma."
            )
        return Prior(Normal(math.log(found["median"]), found["sigma"]), "log")
    if "object" in given:
        if number(0.0) != 0 or number(1.0) != 1:
            raise InputError("a distribution object is in the model's unit, so leave `unit` out.")
        return Prior(_checked(given["object"]), table.of)
    family = _family(name)
    found = settings((family.shapes or "").replace(",", " ").split(), ("loc", "scale"))
    if table.of == "value":
        found = {"loc": number(0.0), "scale": number(1.0, difference=True)} | found
    return Prior(family(**found), table.of)


def _family(name: str) -> Any:
    from scipy import stats

    families = {k: v for k, v in vars(stats).items() if isinstance(v, stats.rv_continuous)}
    if name not in families:
        raise unknown_name("prior", name, ["normal", "log-normal", *families])
    return families[name]


def _checked(distribution: Any) -> Any:
    if not hasattr(distribution, "logpdf") or not hasattr(distribution, "support"):
        raise InputError("a prior must be a continuous distribution of one number.")
    if getattr(distribution, "shapes", None):
        raise InputError("call the prior's distribution with its parameters, as in gamma(2).")
    return distribution if hasattr(distribution, "ppf") else _Renamed(distribution)
