"""What is assumed before any number is fitted: terms, source class and boundary conditions."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from svpen_core import InputError

from .terms import ONE, Array, Term, admissible, leading_coefficient, space_order


class Source(NamedTuple):
    """A source g = profile(x) * signal(t), described by the freedom of each factor."""

    name: str
    profile: str  # "none", "flat", "bump", "free" or "any"
    varies: bool  # whether the signal changes in time
    cost: float  # minus twice the log of the prior odds


NONE = Source("none", "none", False, 0.0)
STATIC = Source("static", "free", False, 4.0)
STATIC_BUMP = Source("static", "bump", False, 6.0)
UNIFORM = Source("uniform", "flat", True, 5.0)
LOCALISED = Source("localised", "bump", True, 7.0)
RANK_ONE = Source("rank-one", "free", True, 10.0)
FREE = Source("free", "any", True, 6.0)  # g(x, t) at will: fits any operator, so only a rival
SOURCES = (NONE, STATIC, STATIC_BUMP, UNIFORM, LOCALISED, RANK_ONE)
BUMP_WIDTHS = (0.02, 0.27)  # shares of the domain; anything wider is not localised


def bump(x: Array, centre: float | Array, width: float | Array) -> Array:
    return np.asarray(np.exp(-(((x - centre) / width) ** 2)))


@dataclass(frozen=True)
class Structure:
    """One candidate equation without its numbers. `order` is 1 for u_t and 2 for u_tt."""

    order: int
    terms: tuple[Term, ...]
    source: Source = NONE

    def __post_init__(self) -> None:
        object.__setattr__(self, "terms", tuple(sorted(self.terms)))

    def __str__(self) -> str:
        return f"{self.lhs} ~ {', '.join(map(str, self.terms))} [{self.source.name}]"

    @property
    def lhs(self) -> str:
        return "u_" + "t" * self.order

    @property
    def linear(self) -> bool:
        return all(term.linear for term in self.terms)

    @property
    def cost(self) -> float:
        return 3 * (self.order - 1) + self.source.cost + sum(term.cost for term in self.terms)

    @property
    def admissible(self) -> bool:
        absorbed = ONE in self.terms and self.source in (STATIC, UNIFORM)
        return bool(self.terms) and not absorbed and admissible(self.order, self.terms)

    def same_operator(self, other: "Structure") -> bool:
        """Whether only the source differs. The constant term counts as a source."""
        return self.order == other.order and set(self.terms) ^ set(other.terms) <= {ONE}


@dataclass(frozen=True)
class Library:
    """Everything a search may choose from."""

    orders: tuple[int, ...]
    terms: tuple[Term, ...]
    sources: tuple[Source, ...]

    def offers(self, structure: Structure) -> bool:
        return (
            structure.admissible
            and structure.order in self.orders
            and structure.source in self.sources
            and set(structure.terms) <= set(self.terms)
        )


Conditions = Mapping[tuple[int, int], float]  # (end: 0 left or 1 right, derivative) -> value
Declared = str | Iterable[str] | Mapping[str, float] | None


def parse_conditions(left: Declared, right: Declared) -> dict[tuple[int, int], float]:
    """Read conditions written as `u=0`, `u=0,u_xx=0`, a list of those, or `{"u": 0}`."""
    conditions: dict[tuple[int, int], float] = {}
    for end, given in enumerate((left, right)):
        if isinstance(given, Mapping):
            given = [f"{name}={value}" for name, value in given.items()]
        text = given if isinstance(given, str) else ",".join(given or [])
        for part in filter(None, re.split(r"[,;](?=u|$)", text.lower().replace(" ", ""))):
            match = re.fullmatch(r"u(?:_(x{1,3}))?=([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)", part)
            if not match:
                raise InputError(
                    f"{part!r} is not a boundary condition. Give u, u_x, u_xx or u_xxx and a "
                    "number with a decimal point, such as u=1.5 or u=0,u_xx=0. Leave out an "
                    "end whose value changes in time: it is then fitted."
                )
            key = (end, len(match[1] or ""))
            if key in conditions or sum(side == end for side, _ in conditions) == 2:
                raise InputError(f"{text!r}: an end takes at most two different conditions.")
            conditions[key] = float(match[2])
    return conditions


def needed_conditions(
    terms: Sequence[Term], values: Array, level: float, declared: Iterable[tuple[int, int]]
) -> list[tuple[int, int]]:
    """The (end, derivative) pairs that fix a solution, taking declared ones first."""
    order = space_order(terms)
    counts = [order // 2, order // 2]
    if order % 2:  # the odd one out belongs to the end where short waves come in
        positive = leading_coefficient(terms, values, order, level) > 0
        counts[positive == (order == 1)] += 1
    needed = []
    for end, count in enumerate(counts):
        chosen = sorted(dx for side, dx in declared if side == end and dx < order)
        # u with u_xxx, or u_x with u_xx, would let energy in through the end.
        for dx in (0, 2, 1) if order == 4 else (0, 1):
            if dx not in chosen and (order < 4 or 3 - dx not in chosen):
                chosen.append(dx)
        needed += [(end, dx) for dx in chosen[:count]]
    return needed
