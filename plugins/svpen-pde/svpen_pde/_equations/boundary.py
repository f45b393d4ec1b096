"""Boundary conditions: those that the user declares, and those that an equation needs."""

import re
from collections.abc import Iterable, Mapping, Sequence

from svpen_core import InputError

from .terms import Array, Term, leading_coefficient, space_order

ENDS = ("left", "right")
Conditions = Mapping[tuple[int, int], float]  # (index into ENDS, order of the derivative) -> value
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
    if order % 2:  # the inflow end, where short waves enter, takes one more
        positive = leading_coefficient(terms, values, order, level) > 0
        inflow = 1 if positive == (order == 1) else 0
        counts[inflow] += 1
    needed = []
    for end, count in enumerate(counts):
        chosen = sorted(dx for side, dx in declared if side == end and dx < order)
        # u with u_xxx, or u_x with u_xx, would let energy in through the end.
        for dx in (0, 2, 1) if order == 4 else (0, 1):
            if dx not in chosen and (order < 4 or 3 - dx not in chosen):
                chosen.append(dx)
        needed += [(end, dx) for dx in chosen[:count]]
    return needed
