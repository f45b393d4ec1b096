"""All the parameters of one problem: which are free, fixed or tied, and what the model gets."""

import math
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from ..arrays import Array, Mask
from ..exceptions import InputError, abridged, match_case, unknown_name
from ..units import in_unit, quantity
from .parameter import Input, Unknown, is_fixed_in_spite_of_search, read_parameter
from .ties import Tie, Ties

MAX_UNKNOWNS = 1000
# A derived parameter whose name is this like one that was left out is taken for a slip.
MISSPELT = 0.85

OVERRULED = (
    "Not fitted: {}. A `value` fixes a parameter, whatever its bounds. To search from there, write "
    "`start` in its place."
)


class ParameterSet:
    """A problem's parameters, in the model's units."""

    def __init__(self, parameters: Mapping[str, Any], inputs: dict[str, Input] | None) -> None:
        declared = inputs or {}
        defaults = {k: d.default for k, d in declared.items() if d.default is not None}
        self.unknowns: dict[str, Unknown] = {}
        self.given: dict[str, float] = {}
        self.units = {name: each.unit or "" for name, each in declared.items()}
        doubts, ties = {name: each.sd for name, each in declared.items()}, {}
        known = {*parameters, *defaults}
        for name, written in parameters.items():
            own = declared.get(name, Input(None))
            read, self.units[name], doubts[name] = read_parameter(name, written, own, known)
            if isinstance(read, Unknown):
                self.unknowns[name] = read
            elif isinstance(read, Tie):
                ties[name] = read
            else:
                self.given[name] = read
        overruled = [k for k, written in parameters.items() if is_fixed_in_spite_of_search(written)]
        self.notes = [OVERRULED.format(abridged(overruled, 6))] if overruled else []
        """What every result should say of them."""
        self.tied = Ties(ties)
        self.helpers = set() if inputs is None else _helpers(parameters, inputs, self.tied)
        """Those that the model does not take."""
        self.fixed = {k: v for k, v in defaults.items() if k not in parameters} | self.given
        self.nuisance: dict[str, tuple[float, float]] = {}
        """For each fixed parameter that may be off: a value to try it at, and its deviation."""
        for name, value in self.fixed.items():
            if sd := doubts.get(name):
                own = declared.get(name, Input())
                step = own.probe * sd
                self.nuisance[name] = value + (step if value + step <= own.limits[1] else -step), sd
        self.names = tuple(self.unknowns)
        self.size = len(self.names)
        if self.size > MAX_UNKNOWNS:
            raise InputError(f"{self.size} unknowns are more than the limit of {MAX_UNKNOWNS}.")
        self.priors = {name: u.prior for name, u in self.unknowns.items() if u.prior}
        following = [name for name in self.tied if self.tied.roots(name) & self.unknowns.keys()]
        self.varying = tuple(k for k in (*self.names, *following) if k not in self.helpers)
        """The parameters of the model that change during a search: free ones, and tied ones."""

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The lowest and the highest value that the model may get, of each of its parameters."""
        ranges = {name: (unknown.low, unknown.high) for name, unknown in self.unknowns.items()}
        for name, value in self.fixed.items():
            tried = self.nuisance[name][0] if name in self.nuisance else value
            ranges[name] = min(value, tried), max(value, tried)
        at_start = self.named([unknown.start for unknown in self.unknowns.values()])
        for name, tie in self.tied.items():
            if self.tied.roots(name) & {*self.names, *self.nuisance}:
                ranges[name] = tie.low, tie.high
            elif fault := self._tie_fault(name, at_start[name]):
                raise InputError(f"At the values given, {fault}")
            else:
                ranges[name] = at_start[name], at_start[name]
        return {name: pair for name, pair in ranges.items() if name not in self.helpers}

    def named(self, values: Sequence[Any]) -> dict[str, Any]:
        """Every parameter that the problem names, from the free ones in the order of `names`."""
        state = dict(zip(self.names, values, strict=True), **self.given)
        if not self.tied:
            return state
        completed = self.tied.completed(self.fixed | state)
        return state | {name: completed[name] for name in self.tied}

    def arguments(self, state: dict[str, Any]) -> dict[str, Any]:
        """What the model gets, from all the free and fixed values: numbers, or arrays of one shape.

        It raises `ValueError` where a tied parameter is outside its range.
        """
        if not self.tied:
            return state
        shape = np.broadcast_shapes(*map(np.shape, state.values()))
        state = self.tied.completed(state)
        for name in self.tied:
            if fault := self._tie_fault(name, state[name]):
                raise ValueError(fault)
            if shape:
                state[name] = np.full(shape, state[name])
        return {name: value for name, value in state.items() if name not in self.helpers}

    def along_unknowns(self, state: Mapping[str, Any], jacobian: Array) -> Array:
        """A Jacobian (..., varying, outputs) at this state as one along the free parameters."""
        if not self.tied:
            return jacobian
        slopes = dict(zip(self.names, np.eye(self.size), strict=True))
        slopes |= self.tied.slopes(state, self.names)
        return np.stack(np.broadcast_arrays(*map(slopes.__getitem__, self.varying)), -1) @ jacobian

    def fixing(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Parameter tables with nothing free: `state`, and else the starts and fixed values."""
        starts = {name: unknown.start for name, unknown in self.unknowns.items()}
        values = {**starts, **self.given, **match_case(state, self.units)}
        tables = {name: {"value": value} for name, value in values.items()}
        tables |= {name: {"expr": tie} for name, tie in self.tied.items()}
        return {k: table | {"unit": self.units.get(k, "")} for k, table in tables.items()}

    def completed(
        self, state: Mapping[str, Any], inputs: dict[str, Input] | None
    ) -> dict[str, float]:
        """The values of those tables in the model's units. A tied one in `state` must agree."""
        fixed = ParameterSet(self.fixing(state), inputs)
        for name, given in match_case(state, fixed.units).items():
            if name in fixed.tied:
                tied, unit = fixed.named([])[name], fixed.units[name]
                stated = quantity(in_unit(given, unit), unit)
                if not np.isclose(stated, tied, rtol=1e-5, atol=0, equal_nan=True):
                    raise InputError(
                        f"'{name}' is tied to {fixed.tied[name].text}, which is {tied:.6g} here. "
                        "Leave it out, and set the parameters that it follows from."
                    )
        return fixed.given

    def ruled_out(self, states: Array) -> Mask:
        """Where (states, unknowns) a tied parameter has no value, or is outside its bounds."""
        state = self.tied.completed(self.fixed | dict(zip(self.names, states.T, strict=True)))
        allowed = np.ones(len(states), bool)
        for name in self.tied:
            allowed &= self._allows(name, state[name])
        return ~allowed

    def _allows(self, name: str, values: Any) -> Any:
        tie = self.tied[name]
        if name in self.helpers and (tie.low, tie.high) == (-math.inf, math.inf):
            return True  # it is only reported, or shows in the parameters that need it
        return np.isfinite(values) & (tie.low <= values) & (values <= tie.high)

    def _tie_fault(self, name: str, values: Any) -> str:
        tie = self.tied[name]
        if np.all(allowed := self._allows(name, values)):
            return ""
        value = np.ravel(values)[np.argmin(allowed)]
        where = f", outside {tie.low:g} to {tie.high:g}" if math.isfinite(value) else ""
        return f"the tied parameter {name} = {tie.text} is {value:g}{where}."


def _helpers(given: Mapping[str, Any], inputs: dict[str, Input], tied: Ties) -> set[str]:
    """The names that serve only in expressions. Any other must match the model's."""
    helpers = [name for name in given if name not in inputs]
    absent = {name: declared for name, declared in inputs.items() if name not in given}
    needed = {name for tie in tied.values() for name in tie.names.values()}
    for name in helpers:
        derived = name in tied and not get_close_matches(name, absent, cutoff=MISSPELT)
        if name not in needed and not derived:
            raise unknown_name("parameter", name, inputs)
    if missing := [name for name, d in absent.items() if d.default is None and not d.optional]:
        raise InputError(
            f"The model needs the parameter {', '.join(map(repr, missing))}. "
            "Give a value to fix it, or bounds to find it."
        )
    return set(helpers)
