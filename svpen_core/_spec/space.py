"""Parameters as users write them, and the scaled coordinates in which solvers work."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from .._base.arrays import Array, Mask, latin_hypercube, lock_arrays
from .._base.exceptions import InputError, unknown_name
from .._base.settings import Settings, validate
from .._base.units import convert, parse_quantity, split_quantity
from .model import Input

MAX_UNKNOWNS = 1000
# Samples of an unbounded parameter span this range of its logarithm.
UNBOUNDED_SPREAD = 2.2
# A scaled coordinate this close to a bound lies on it.
ON_BOUND = 1e-9

Number = int | float | str


class Prior(Settings):
    mean: Number
    """The value that you expect."""
    sd: Number
    """Its standard deviation."""


def _as_prior(written: Any) -> Any:
    pair = isinstance(written, list | tuple) and len(written) == 2
    return {"mean": written[0], "sd": written[1]} if pair else written


class Parameter(Settings):
    """The table form of a parameter. Any number may be a text with a unit, such as "25 degC"."""

    model_config = Settings.model_config | {"allow_inf_nan": True}

    bounds: tuple[Number | None, Number | None] | None = None
    """The lowest and highest value to try. With a `start`, either may be inf."""
    start: Number | None = None
    """Where the search begins. Without bounds, its size also sets the size of the steps."""
    value: Number | None = None
    """Fixes the parameter."""
    sd: Number | None = None
    """With `value`: it may be off by about this much, which the error bars then allow for. 0 says
    that a nuisance parameter of the model is exact."""
    log: bool = False
    """Search on a logarithmic scale, for positive values that span decades."""
    unit: str = ""
    """The unit of the plain numbers in this table."""
    prior: Annotated[Prior | None, BeforeValidator(_as_prior)] = None
    """A Gaussian prior, `{mean, sd}` or that pair. It needs a `noise` to be weighed against."""


@dataclass(frozen=True)
class Unknown:
    """A free parameter, in its model's unit."""

    low: float
    high: float
    start: float
    log: bool
    bounded: bool
    started: bool
    prior: tuple[float, float] | None


class Space:
    """The free parameters. A bounded one runs from 0 to 1; any other is divided by its start.

    Parameters
    ----------
    parameters
        As `Problem` takes them.
    inputs
        What the model declares, or None if it takes any name.
    """

    def __init__(self, parameters: Mapping[str, Any], inputs: dict[str, Input] | None) -> None:
        self.unknowns: dict[str, Unknown] = {}
        self.given: dict[str, float] = {}
        self.units = {name: declared.unit or "" for name, declared in (inputs or {}).items()}
        doubts = {name: declared.sd for name, declared in (inputs or {}).items()}
        for name, written in parameters.items():
            if inputs is not None and name not in inputs:
                raise unknown_name("parameter", name, inputs)
            table = validate(Parameter, _as_table(name, written), f"Parameter '{name}'")
            declared = inputs[name] if inputs else Input(None)
            self.units[name] = table.unit if declared.unit is None else declared.unit
            try:
                read = _read(table, self.units[name], declared)
                if table.sd is not None:
                    doubts[name] = _doubt(table, self.units[name], declared)
            except InputError as error:
                raise InputError(f"Parameter '{name}': {error}") from None
            if isinstance(read, Unknown):
                self.unknowns[name] = read
            else:
                self.given[name] = read
        self.fixed = _defaults(inputs or {}, parameters) | self.given
        self.nuisance: dict[str, tuple[float, float]] = {}
        """For each fixed parameter that may be off: a value to try it at, and its deviation."""
        for name, value in self.fixed.items():
            if sd := doubts.get(name):
                highest = inputs[name].limits[1] if inputs else math.inf
                self.nuisance[name] = value + sd if value + sd <= highest else value - sd, sd
        self.names = tuple(self.unknowns)
        self.size = len(self.names)
        if self.size > MAX_UNKNOWNS:
            raise InputError(f"{self.size} unknowns are more than the limit of {MAX_UNKNOWNS}.")

        unknowns = list(self.unknowns.values())
        self.log = np.array([unknown.log for unknown in unknowns], dtype=bool)
        self.bounded = np.array([unknown.bounded for unknown in unknowns], dtype=bool)
        self.started = np.array([unknown.started for unknown in unknowns], dtype=bool)
        self.relative = ~(self.bounded | self.log)
        """Which have no range to measure steps by, and so use their own size."""
        self._any_log, self._any_relative = bool(self.log.any()), bool(self.relative.any())
        table_ = np.array([(u.low, u.high, u.start, *_axis(u)) for u in unknowns]).reshape(-1, 5)
        self._low, self._high, _, self._origin, self._scale = table_.T.copy()
        self.lower, self.upper, self.start = self.points(table_.T[:3])
        self.has_limits = any(math.isfinite(u.low) or math.isfinite(u.high) for u in unknowns)
        """Some parameter has a limit."""
        self.priors = {name: u.prior for name, u in self.unknowns.items() if u.prior}
        lock_arrays(self)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        free = {name: (unknown.low, unknown.high) for name, unknown in self.unknowns.items()}
        tried = self.fixed | {name: probe for name, (probe, _) in self.nuisance.items()}
        ends = {name: (value, tried[name]) for name, value in self.fixed.items()}
        return free | {name: (min(pair), max(pair)) for name, pair in ends.items()}

    def values(self, points: Array) -> Array:
        """Scaled points (..., unknowns) in the model's units."""
        values = self._origin + self._scale * points
        if self._any_log:
            values[..., self.log] = np.exp(np.minimum(values[..., self.log], 700))
        return values

    def states(self, points: Array) -> Array:
        """The same, and never outside the bounds, not even by rounding."""
        values = self.values(points)
        return np.minimum(np.maximum(values, self._low), self._high) if self.has_limits else values

    def points(self, values: Array) -> Array:
        """The reverse of `values`."""
        values = np.array(values, dtype=float)
        if self._any_log:
            with np.errstate(divide="ignore"):
                values[..., self.log] = np.log(np.maximum(values[..., self.log], 0))
        return (values - self._origin) / self._scale

    def dvalue_dx(self, points: Array) -> Array:
        """The change of each value for a unit change of its scaled coordinate."""
        return self._scale * np.where(self.log, self.values(points), 1.0)

    def x_scale(self, points: Array, least: float) -> Array:
        """What steps are measured by: the range or, with none, the size but at least `least`."""
        if not self._any_relative:
            return np.ones(points.shape)
        return np.where(self.relative, np.maximum(np.abs(points), least), 1.0)

    def clip(self, points: Array) -> Array:
        return np.minimum(np.maximum(points, self.lower), self.upper) if self.has_limits else points

    def on_bound(self, points: Array) -> Mask:
        """Which coordinates lie on a bound."""
        return (points <= self.lower + ON_BOUND) | (points >= self.upper - ON_BOUND)

    def which_bound(self, point: Array, index: int) -> str:
        """For a coordinate that lies on a bound: which, in words."""
        return (
            f"on its {'lower' if point[index] <= self.lower[index] + ON_BOUND else 'upper'} bound"
        )

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """A Latin hypercube over the bounds, or within a factor of about 3 of the start."""
        unit = latin_hypercube(count, self.size, rng)
        spread = UNBOUNDED_SPREAD * (unit - 0.5)
        additive = self.log | (self.start == 0)
        near = np.where(additive, self.start + spread, self.start * np.exp(spread))
        return self.clip(np.where(self.bounded, unit, near))


def _as_text(written: Any) -> Any:
    """The same, with each quantity that carries a unit written as a text such as "2.0 mV"."""
    if isinstance(written, Mapping):
        return {key: _as_text(part) for key, part in written.items()}
    if isinstance(written, list | tuple):
        return [_as_text(part) for part in written]
    plain, unit = split_quantity(written)
    if unit is None:
        return written
    texts = [f"{n!r} {unit}" if math.isfinite(n) else n for n in np.ravel(plain).tolist()]
    return texts if np.ndim(plain) else texts[0]


def _as_table(name: str, written: Any) -> Any:
    written = _as_text(written)
    if isinstance(written, np.ndarray | np.generic):
        written = written.tolist()
    if isinstance(written, Mapping | Parameter):
        return written
    if isinstance(written, Real | str):
        return {"value": written}
    if isinstance(written, Sequence) and len(written) == 2:
        return {"bounds": written}
    raise InputError(
        f"Parameter '{name}' is {written!r}. Write a number to fix it, [low, high] to search "
        "between bounds, or a table with bounds or start."
    )


def _defaults(inputs: dict[str, Input], given: Mapping[str, Any]) -> dict[str, float]:
    absent = {name: declared for name, declared in inputs.items() if name not in given}
    if missing := [name for name, d in absent.items() if d.default is None and not d.optional]:
        raise InputError(
            f"The model needs the parameter {', '.join(map(repr, missing))}. "
            "Give a value to fix it, or bounds to find it."
        )
    return {name: d.default for name, d in absent.items() if d.default is not None}


def _number(
    table: Parameter, unit: str, declared: Input, written: Number, difference: bool = False
) -> float:
    amount, own = parse_quantity(written) if isinstance(written, str) else (written, table.unit)
    if math.isnan(amount):
        raise InputError("NaN is not a value.")
    to_unit = declared.convert or convert
    return to_unit(amount, own, unit, difference=difference) if own and own != unit else amount


def _doubt(table: Parameter, unit: str, declared: Input) -> float:
    sd = _number(table, unit, declared, table.sd or 0, difference=True)
    if table.value is None or not 0 <= sd < math.inf:
        raise InputError(
            "sd goes with a fixed value, and cannot be negative. A free one takes a prior."
        )
    return sd


def _read(table: Parameter, unit: str, declared: Input) -> Unknown | float:
    limits, number = declared.limits, partial(_number, table, unit, declared)

    def possible(value: float) -> float:
        if not limits[0] <= value <= limits[1] or math.isinf(value):
            amount = f"{value:g} {unit}".strip()
            raise InputError(
                f"{amount} is outside the model's range, {limits[0]:g} to {limits[1]:g}."
            )
        return value

    if table.value is not None:
        return possible(number(table.value))
    if table.bounds is None and table.start is None and table.prior is None:
        raise InputError("give bounds, a start or a value.")
    edges = zip(table.bounds or (None, None), (-math.inf, math.inf), strict=True)
    low, high = (far if edge is None else number(edge) for edge, far in edges)
    if low > high:
        raise InputError(f"the bounds {low:g} and {high:g} are reversed. Write the lower first.")
    if low == high:
        return possible(low)
    bounded = math.isfinite(high - low)
    if table.log and -math.inf < low <= 0 and bounded:
        raise InputError("log = true needs positive bounds.")
    low = possible(low) if math.isfinite(low) else limits[0]
    high = possible(high) if math.isfinite(high) else limits[1]

    prior = table.prior and (number(table.prior.mean), number(table.prior.sd, difference=True))
    if prior and not (math.isfinite(prior[0]) and 0 < prior[1] < math.inf):
        raise InputError("a prior needs a finite mean and a positive sd.")
    if table.start is not None:
        start = possible(number(table.start))
    elif prior:
        start = min(max(prior[0], low), high)
    elif bounded:
        start = math.sqrt(low) * math.sqrt(high) if table.log else (low + high) / 2
    else:
        raise InputError("an infinite bound needs a start.")
    if not low <= start <= high:
        raise InputError(f"the start {start:g} is outside the bounds {low:g} and {high:g}.")
    if table.log and start <= 0:
        raise InputError("log = true needs a positive start.")
    return Unknown(low, high, start, table.log, bounded, table.start is not None, prior or None)


def _axis(unknown: Unknown) -> tuple[float, float]:
    """The origin and the unit length of a scaled coordinate."""
    if unknown.bounded:
        warp = math.log if unknown.log else float
        return warp(unknown.low), warp(unknown.high) - warp(unknown.low)
    if unknown.log:
        return math.log(unknown.start), 1.0
    return 0.0, abs(unknown.start) or (unknown.prior[1] if unknown.prior else 1.0)
