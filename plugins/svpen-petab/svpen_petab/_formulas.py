"""Observable and noise formulas, as functions of one vector of values.

A formula's text is never run. PEtab's grammar parses it, and NumPy code is generated from the tree.
"""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import sympy

from svpen_core import Array, Indices, InputError, Mask


def parse(written: Any, where: str) -> sympy.Expr:
    from petab.v1.math import sympify_petab

    try:
        expression = sympify_petab(written)
        _compiled(expression, symbols_of(expression))
    except Exception as error:
        raise InputError(f"The {where}, '{written}', is not supported: {error}") from None
    return expression


def symbols_of(expression: sympy.Expr) -> tuple[sympy.Symbol, ...]:
    return tuple(sorted(expression.free_symbols, key=str))


def in_terms_of(
    noise: sympy.Expr, observable: sympy.Expr, name: str, simulated: Container[str]
) -> sympy.Expr:
    """A noise formula with the observable's name where it repeats that formula, if it can be."""

    def states(expression: sympy.Expr) -> list[sympy.Symbol]:
        return [symbol for symbol in symbols_of(expression) if symbol.name in simulated]

    if not states(noise):
        return noise
    own = sympy.Symbol(name, real=True)
    if not states(short := noise.subs(observable, own)):
        return short
    # SymPy has multiplied 0.1 * (A + B) out, so solve the observable for A and see B cancel.
    observable, state = sympy.nsimplify(observable, rational=True), states(noise)[0]
    if (slope := observable.diff(state)) != 0 and not slope.has(state):
        solved = (own - observable.subs(state, 0)) / slope
        short = sympy.nsimplify(noise, rational=True).subs(state, solved).expand()
    return noise if states(short) else short


@dataclass(frozen=True)
class Formula:
    """That of one observable."""

    expression: sympy.Expr
    symbols: tuple[sympy.Symbol, ...]
    rows: slice
    """The observable's measurements."""
    places: Indices
    """Where each symbol's value is for each of them, with the shape (symbols, measurements)."""


@dataclass(frozen=True)
class Formulas:
    """Those of all observables, in the order of their rows."""

    parts: tuple[Formula, ...]

    def __iter__(self) -> Iterator[Formula]:
        return iter(self.parts)

    @property
    def places(self) -> set[int]:
        """All that are read."""
        return {place for part in self for place in np.unique(part.places).tolist()}

    def __call__(self, values: Array) -> Array:
        """From (..., values) to (..., measurements)."""
        found = np.empty((*values.shape[:-1], self.parts[-1].rows.stop))
        for part in self:
            arguments = (values[..., places] for places in part.places)
            found[..., part.rows] = _compiled(part.expression, part.symbols)(*arguments)
        return found

    def derivatives(self, values: Array, tangents: Array, moving: Mask) -> Array:
        """By the chain rule, from the derivatives (values, directions) of the `moving` values."""
        found = np.zeros((self.parts[-1].rows.stop, tangents.shape[1]))
        for part in self:
            for index in np.flatnonzero(moving[part.places].any(axis=1)).tolist():
                partial = _compiled(part.expression, part.symbols, index)(*values[part.places])
                found[part.rows] += np.reshape(partial, (-1, 1)) * tangents[part.places[index]]
        # A derivative such as that of x^n by n has no value at x = 0, where it tends to zero.
        return np.nan_to_num(found, posinf=0.0, neginf=0.0)


@lru_cache(maxsize=4096)
def _compiled(
    expression: sympy.Expr, symbols: tuple[sympy.Symbol, ...], by: int | None = None
) -> Callable[..., Any]:
    """The expression or its derivative. It is kept apart from a `Formula`, which must pickle."""
    if by is not None:
        expression = expression.diff(symbols[by]).replace(sympy.DiracDelta, lambda *_: 0)
    # With dummy names, no ID can hide a function of NumPy's, or be a word of Python's.
    return sympy.lambdify(symbols, expression, "numpy", dummify=True, docstring_limit=0)
