"""Candidate terms, their names, and which combinations make a well-posed equation."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from math import comb
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svpen_core import InputError

Array = NDArray[Any]
Derivative = tuple[int, int]  # orders in x and in t
U: Derivative = (0, 0)
LEFT_SIDES = {"u_t": 1, "u_tt": 2}
MAX_FACTORS = 5


@dataclass(frozen=True, order=True)
class Term:
    """A product of derivatives of u. The empty product is the constant 1."""

    factors: tuple[Derivative, ...]

    @classmethod
    def parse(cls, text: str) -> "Term":
        """Read a name such as `1`, `u^2`, `u_xx` or `u*u_x`."""
        name = text.lower().replace(" ", "").replace("**", "^")
        factors: list[Derivative] = []
        for part in [] if name == "1" else name.split("*"):
            match = re.fullmatch(r"u(?:_(x{1,4}|t|xt|tx))?(?:\^([1-9]))?", part)
            if match:
                letters = match[1] or ""
                factors += [(letters.count("x"), letters.count("t"))] * int(match[2] or 1)
            if not match or len(factors) > MAX_FACTORS:
                raise InputError(
                    f"{text!r} is not a term. Use 1, u, u_x, u_xx, u_xxx, u_xxxx, u_t, u_xt, or "
                    f"a product of up to {MAX_FACTORS} of them, such as u^2 or u*u_x."
                )
        return cls(tuple(sorted(factors)))

    def __str__(self) -> str:
        names = []
        for dx, dt in sorted(set(self.factors)):
            power = self.factors.count((dx, dt))
            name = f"u_{'x' * dx}{'t' * dt}".rstrip("_")
            names.append(name if power == 1 else f"{name}^{power}")
        return "*".join(names) or "1"

    @property
    def linear(self) -> bool:
        return len(self.factors) <= 1

    @property
    def space_order(self) -> int:
        return max((dx for dx, _ in self.factors), default=0)

    @property
    def cost(self) -> float:
        """Minus twice the log of the prior odds of this term: rarer physics costs more."""
        if self in _COMMON_TERM_COSTS:
            return _COMMON_TERM_COSTS[self]
        cost = _TERM_COST + _FACTOR_COST * (len(self.factors) - 1)
        rare = self.space_order > 2 or (1, 1) in self.factors
        return cost + _RARE_DERIVATIVE_COST if rare else cost

    def value(self, derivative: Callable[[Derivative], Any]) -> Any:
        """Evaluate the term, given a function that evaluates one derivative of u."""
        product = 1.0
        for factor in self.factors:
            product = product * derivative(factor)
        return product

    def shifted(self, shift: float) -> dict["Term", float]:
        """The term of u + `shift`, multiplied out into terms of u."""
        power = self.factors.count(U) if shift else 0
        return {Term(self.factors[n:]): comb(power, n) * shift**n for n in range(power + 1)}

    def partials(self) -> list[tuple[Derivative, "Term"]]:
        """Each factor with the product of the others: the pieces of the product rule."""
        factors = self.factors
        return [(f, Term(factors[:i] + factors[i + 1 :])) for i, f in enumerate(factors)]


def parse_terms(names: str | Iterable[str]) -> tuple[Term, ...]:
    """Read terms from a list of names or from one comma-separated string."""
    parts = re.split("[,;]", names) if isinstance(names, str) else names
    return tuple(dict.fromkeys(Term.parse(name) for name in parts if name.strip()))


ONE, U_T, U_XX = parse_terms("1,u_t,u_xx")
LOSS = Term((U,))
DEFAULT_TERMS = parse_terms("1,u,u^2,u^3,u_x,u*u_x,u^2*u_x,u_x^2,u_xx,u*u_xx,u_xxx,u_xxxx,u_xt,u_t")
_COMMON_TERM_COSTS = {ONE: 5.0, U_XX: 6.0}
_TERM_COST = 9.0  # of any other term
_FACTOR_COST = 1.5  # for each factor after the first
_RARE_DERIVATIVE_COST = 2.0  # for u_xxx, u_xxxx or u_xt


def of_constant(level: float, derivative: Derivative) -> float:
    """A derivative of the field that equals `level` everywhere."""
    return level if derivative == U else 0.0


def residual(
    order: int, terms: Sequence[Term], values: Any, derivative: Callable[[Derivative], Any]
) -> Any:
    """The left side less the terms: what is left for the source. For arrays or tensors."""
    right = sum(value * term.value(derivative) for term, value in zip(terms, values, strict=True))
    return derivative((0, order)) - right


def space_order(terms: Iterable[Term]) -> int:
    return max((term.space_order for term in terms), default=0)


def admissible(order: int, terms: Sequence[Term]) -> bool:
    """Whether some coefficients make these terms well posed beside u_t (1) or u_tt (2)."""
    highest = space_order(terms)
    if order == 1 and any((0, 1) in term.factors for term in terms):
        return False
    if order == 2 and highest % 2:
        return False
    return highest >= 2 or not any((1, 1) in term.factors for term in terms)


def leading_coefficient(terms: Sequence[Term], values: Array, dx: int, level: float) -> float:
    """The coefficient of the `dx`-th space derivative where u is flat and equals `level`."""
    return sum(
        float(value * rest.value(partial(of_constant, level)))
        for term, value in zip(terms, values, strict=True)
        for factor, rest in term.partials()
        if factor == (dx, 0)
    )


def stable(terms: Sequence[Term], values: Array, low: float, high: float) -> bool:
    """Whether it is well posed for every u from `low` to `high`, and does not run away.

    A highest power of u that feeds itself takes u to infinity in a finite time.
    """
    pairs = zip(terms, values, strict=True)
    reaction = {len(term.factors): value for term, value in pairs if set(term.factors) == {U}}
    power, side = max(reaction, default=0), np.sign(low + high)
    runaway = power > 1 and reaction[power] * side ** (power - 1) > 0
    return not runaway and all(well_posed(terms, values, u) for u in np.linspace(low, high, 5))


def well_posed(terms: Sequence[Term], values: Array, level: float) -> bool:
    """Whether short waves stay bounded: the highest even derivative must not amplify them."""
    if not np.isfinite(values).all():
        return False
    for dx, sign in ((4, -1), (2, 1)):
        if any(term.space_order == dx for term in terms):
            return sign * leading_coefficient(terms, values, dx, level) > 0
    return True
