"""Parameters as models declare them and as users write them: tables, units and checks."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from ..exceptions import InputError
from ..settings import Settings, validate
from ..units import convert, parse_quantity, split_quantity
from .priors import Number, Prior, PriorTable, as_prior_table, read_prior
from .ties import Tie

# What users of lmfit write beside a `value`, which there is the start.
LMFIT_KEYS = ("vary", "min", "max")


@dataclass(frozen=True)
class Input:
    """A parameter as its model declares it. Users' values are converted to `unit`.

    A unit of "" is a pure number; None leaves the unit to the user. Without a `default` the
    user must give the parameter, unless it is `optional`.
    """

    unit: str | None = ""
    """The unit in which the model takes it."""
    default: float | None = None
    """Its value if the user gives none."""
    limits: tuple[float, float] = (-math.inf, math.inf)
    """The lowest and the highest value that the model can take."""
    summary: str = ""
    """What it is, for `svpen describe`."""
    optional: bool = False
    """The model also runs without it."""
    sd: float | None = None
    """Makes it a nuisance parameter: while it is fixed, it may be off by about this much."""
    convert: Callable[..., float] | None = None
    """Takes the place of `svpen_core.convert`, for a field that counts two kinds of unit as one."""
    probe: float = 1.0
    """At what share of its `sd` a nuisance parameter is tried. Less suits a smooth model whose work
    grows with its ranges."""


class Parameter(Settings):
    """The table form of a parameter. Any number may be a text with a unit, such as "25 degC"."""

    model_config = Settings.model_config | {"allow_inf_nan": True}

    bounds: tuple[Number | None, Number | None] | None = None
    """The lowest and highest value to try. With a `start`, either may be inf."""
    start: Number | None = None
    """Where the search begins. Without bounds, its size also sets the size of the steps."""
    value: Number | None = None
    """Fixes the parameter."""
    column: str | int | None = None
    """Fixes the parameter at what this column of the data file holds, in the header's unit."""
    expr: str | None = None
    """Ties the parameter to others, such as "2 * a". All are in their model's units."""
    sd: Number | None = None
    """With `value` or `column`: it may be off by about this much, which the error bars then allow
    for. 0 says that a nuisance parameter of the model is exact."""
    log: bool = False
    """Search on a logarithmic scale, for positive values that span decades."""
    unit: str = ""
    """The unit of the plain numbers in this table."""
    prior: Annotated[PriorTable | None, BeforeValidator(as_prior_table)] = None
    """What is known beforehand: a table, the pair `[mean, sd]` or, in Python, a distribution of
    `scipy.stats`. It needs a `noise` to be weighed against."""


@dataclass(frozen=True)
class Unknown:
    """A free parameter, in its model's unit."""

    low: float
    high: float
    start: float
    log: bool
    bounded: bool
    started: bool
    prior: Prior | None


@dataclass(frozen=True)
class GivenUnit:
    """The unit that a user wrote a parameter in, where that is not the model's."""

    name: str
    factor: float
    offset: float

    def of(self, amount: Any) -> Any:
        """An amount in the model's unit, expressed in this one."""
        return amount * self.factor + self.offset


def given_unit(name: str, written: Any, declared: Input) -> GivenUnit | None:
    """That of its value, its start or its first bound that has one, or else of its table."""
    table = _as_table(name, written)
    if declared.unit is None or (isinstance(table, Mapping) and "expr" in table):
        return None
    table = validate(Parameter, table, f"Parameter '{name}'")
    texts = [at for at in (table.value, table.start, *(table.bounds or ())) if isinstance(at, str)]
    unit = next(filter(None, [*(parse_quantity(text)[1] for text in texts), table.unit]), "")
    if unit in ("", declared.unit):
        return None
    one, two, four = (
        (declared.convert or convert)(n, unit, declared.unit) for n in (1.0, 2.0, 4.0)
    )
    if not (one < two and math.isclose(four - two, 2 * (two - one))):
        return None  # such as a wavelength for a wavenumber, which would bend the error bars
    return GivenUnit(unit, 1 / (two - one), 1 - one / (two - one))


def read_parameter(
    name: str, written: Any, declared: Input, known: Collection[str]
) -> tuple[Unknown | Tie | float, str, float | None]:
    """What it is, its unit, and how far off it may be. An expression may use the `known` names."""
    if isinstance(written, Mapping) and isinstance(written.get("expr"), Tie):  # read before
        return written["expr"], written["unit"], None
    table = validate(Parameter, _as_table(name, written), f"Parameter '{name}'")
    unit = table.unit if declared.unit is None else declared.unit
    try:
        if table.column is not None:
            raise InputError("a column needs a problem file and a data file. Give a value instead.")
        if table.expr is not None:
            return _tie(table, unit, declared, known), unit, None
        read = _read(table, unit, declared)
        return read, unit, declared.sd if table.sd is None else _doubt(table, unit, declared)
    except InputError as error:
        raise InputError(f"Parameter '{name}': {error}") from None


def is_fixed_in_spite_of_search(written: Any) -> bool:
    """Whether its `value` overrules bounds, a start or a prior."""
    table = vars(written) if isinstance(written, Parameter) else written
    if not isinstance(table, Mapping):
        return False
    keys = {str(key).lower() for key, setting in table.items() if setting is not None}
    return "value" in keys and bool(keys & {"bounds", "start", "prior"})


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
    if isinstance(written, Mapping) and (keys := [k for k in LMFIT_KEYS if k in written]):
        raise InputError(
            f"Parameter '{name}': there is no key '{keys[0]}', and `value` always fixes a "
            "parameter. To search, write { start = 1, bounds = [0, 5] }; to fix it, only the value."
        )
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


def _edges(table: Parameter, unit: str, declared: Input) -> tuple[float, float]:
    edges = zip(table.bounds or (None, None), (-math.inf, math.inf), strict=True)
    low, high = (far if at is None else _number(table, unit, declared, at) for at, far in edges)
    if low > high:
        raise InputError(f"the bounds {low:g} and {high:g} are reversed. Write the lower first.")
    return low, high


def _tie(table: Parameter, unit: str, declared: Input, known: Collection[str]) -> Tie:
    if others := [key for key in ("start", "value", "sd", "prior") if vars(table)[key] is not None]:
        raise InputError(f"its expression decides it, so leave out {' and '.join(others)}.")
    if _number(table, unit, declared, 1.0) != 1:
        raise InputError(f"an expression is in the model's unit, {unit or 1}. Leave `unit` out.")
    (low, high), limits = _edges(table, unit, declared), declared.limits
    if low == high:
        raise InputError(
            f"its bounds are equal. For an equality, solve {table.expr} = {low:g} for one of its "
            "parameters, and give that one the `expr`."
        )
    return Tie.read(table.expr or "", known, max(low, limits[0]), min(high, limits[1]))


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
    low, high = _edges(table, unit, declared)
    if low == high:
        return possible(low)
    bounded = math.isfinite(high - low)
    if table.log and -math.inf < low <= 0 and bounded:
        raise InputError("log = true needs positive bounds.")
    low = possible(low) if math.isfinite(low) else limits[0]
    high = possible(high) if math.isfinite(high) else limits[1]

    prior, log = read_prior(table.prior, number) if table.prior else None, table.log
    if prior:
        low, high = max(low, prior.support[0]), min(high, prior.support[1])
        if low >= high:
            ends = "{:g} to {:g}".format(*prior.support)
            raise InputError(f"the prior allows only {ends}, which is outside the bounds.")
        if "log" not in table.model_fields_set:
            log = prior.of != "value" and (low > 0 or not bounded)
        bounded |= all(map(math.isfinite, prior.support)) and (low > 0 or not log)
    if table.start is not None:
        start = possible(number(table.start))
    elif prior:
        start = min(max(prior.median, low), high)
    elif bounded:
        start = math.sqrt(low) * math.sqrt(high) if log else (low + high) / 2
    else:
        raise InputError("an infinite bound needs a start.")
    if not low <= start <= high:
        limit = "bounds or the prior's range," if prior else "bounds"
        raise InputError(f"the start {start:g} is outside the {limit} {low:g} and {high:g}.")
    if log and start <= 0:
        raise InputError("log = true needs a positive start.")
    return Unknown(low, high, start, log, bounded, table.start is not None, prior)


def inputs_of(function: Any) -> dict[str, Input] | None:
    """A function's arguments as parameters, or None if it takes any keyword.

    Parameters
    ----------
    function
        Any callable. Its numeric defaults become those of the parameters.
    """
    found = {}
    for name, argument in inspect.signature(function).parameters.items():
        if argument.kind is argument.VAR_KEYWORD:
            return None
        if argument.kind is argument.VAR_POSITIONAL:
            continue
        default = argument.default if isinstance(argument.default, int | float) else None
        found[name] = Input(None, default, optional=argument.default is not argument.empty)
    return found
