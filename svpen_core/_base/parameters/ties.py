"""Parameters that follow from others by an expression."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import Any

import numpy as np

from ..arrays import Array
from ..exceptions import InputError, match_case, unknown_name
from ..expressions import CONSTANTS, evaluate, symbols_in

# Its square vanishes beside any value, and its products with slopes do not underflow.
COMPLEX_STEP = 1e-100


@dataclass(frozen=True)
class Tie:
    """How one parameter follows from others, all in their model's units."""

    text: str
    names: dict[str, str]
    """The parameter that each symbol of the text stands for."""
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def read(cls, text: str, known: Collection[str], low: float, high: float) -> "Tie":
        names = {}
        for symbol in symbols_in(text):
            if symbol in known or symbol not in CONSTANTS:
                (names[symbol],) = match_case({symbol: None}, known)
                if names[symbol] not in known:
                    raise unknown_name("name", symbol, known)
        return cls(text, names, low, high)

    def renamed(self, rename: Callable[[str], str]) -> "Tie":
        """The same among parameters that go by other names, as in a joint fit."""
        return replace(self, names={symbol: rename(name) for symbol, name in self.names.items()})


class Ties(dict[str, Tie]):
    """By parameter, each after those that it needs."""

    def __init__(self, ties: Mapping[str, Tie]) -> None:
        needs = {name: tie.names.values() for name, tie in ties.items()}
        try:
            order = [name for name in TopologicalSorter(needs).static_order() if name in ties]
        except CycleError as error:
            raise InputError(
                f"The expressions go round in a circle: {' needs '.join(error.args[1][::-1])}. "
                "Give one of these bounds, a start or a value instead."
            ) from None
        super().__init__((name, ties[name]) for name in order)
        self._roots: dict[str, set[str]] = {}
        for name in order:
            self._roots[name] = set().union(*map(self.roots, needs[name]))
        self.involved = tuple(dict.fromkeys(chain(order, *needs.values())))
        """The tied parameters, and all that they need."""

    def roots(self, name: str) -> set[str]:
        """The free and fixed parameters that decide this one, which may be itself."""
        return self._roots.get(name, {name})

    def completed(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """The free and fixed values, numbers or arrays, and with them the tied ones."""
        state = dict(state)
        for name, tie in self.items():
            value = evaluate(tie.text, {symbol: state[key] for symbol, key in tie.names.items()})
            state[name] = np.array(value) if np.ndim(value) else np.asarray(value).item()
        return state

    def slopes(self, state: Mapping[str, Any], along: Sequence[str]) -> dict[str, Array]:
        """The derivatives of each tied parameter along these others: shape (..., along)."""
        stepped = {name: np.asarray(value, complex)[..., None] for name, value in state.items()}
        for name, step in zip(along, 1j * COMPLEX_STEP * np.eye(len(along)), strict=True):
            stepped[name] = stepped[name] + step
        found, shape = self.completed(stepped), np.shape(stepped[along[0]])
        return {name: np.broadcast_to(np.imag(found[name]) / COMPLEX_STEP, shape) for name in self}
