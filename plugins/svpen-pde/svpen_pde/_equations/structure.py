"""What is assumed before any number is fitted: the left side, the terms and the source class."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .terms import ONE, Array, Term, admissible


class SourceClass(NamedTuple):
    """A source g = profile(x) * signal(t), described by the freedom of each factor."""

    name: str
    profile: str  # "none", "flat", "bump", "free" or "any"
    varies: bool  # whether the signal changes in time
    cost: float  # minus twice the log of the prior odds


NONE = SourceClass("none", "none", False, 0.0)
STATIC = SourceClass("static", "free", False, 4.0)
STATIC_BUMP = SourceClass("static", "bump", False, 6.0)
UNIFORM = SourceClass("uniform", "flat", True, 5.0)
LOCALISED = SourceClass("localised", "bump", True, 7.0)
RANK_ONE = SourceClass("rank-one", "free", True, 10.0)
FREE = SourceClass("free", "any", True, 6.0)  # any g(x, t): it fits every operator
SOURCES = (NONE, STATIC, STATIC_BUMP, UNIFORM, LOCALISED, RANK_ONE)
BUMP_WIDTHS = (0.02, 0.27)  # fractions of the domain; anything wider is not localised
_SECOND_ORDER_COST = 3.0  # the prior cost of u_tt over u_t


def bump(x: Array, centre: float | Array, width: float | Array) -> Array:
    return np.asarray(np.exp(-(((x - centre) / width) ** 2)))


@dataclass(frozen=True)
class Structure:
    """One candidate equation without its numbers. `order` is 1 for u_t and 2 for u_tt."""

    order: int
    terms: tuple[Term, ...]
    source: SourceClass = NONE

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
        """Minus twice the log of the prior odds."""
        left = _SECOND_ORDER_COST if self.order == 2 else 0.0
        return left + self.source.cost + sum(term.cost for term in self.terms)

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
    sources: tuple[SourceClass, ...]

    def offers(self, structure: Structure) -> bool:
        return (
            structure.admissible
            and structure.order in self.orders
            and structure.source in self.sources
            and set(structure.terms) <= set(self.terms)
        )
