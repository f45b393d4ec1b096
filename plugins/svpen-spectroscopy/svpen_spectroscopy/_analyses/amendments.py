"""What these analyses share."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from svpen_core import Array, Context, Finding, Indices, Search

DEVIATIONS = 1.96
"""From a value to either end of its 95 % interval."""


class Amendments(Finding):
    """Fields and notes for the few observations that need some. A `reason` rejects."""

    def __init__(self) -> None:
        self.changed: dict[int, dict[str, Any]] = {}
        self.remarks: dict[int, str] = {}

    def passes(self, row: int) -> bool | None:
        return False if "reason" in self.fields(row) else None

    def fields(self, row: int) -> dict[str, Any]:
        return self.changed.get(row, {})

    def notes(self, row: int) -> list[str]:
        return [self.remarks[row]] if row in self.remarks else []

    def widen(self, context: Context, row: int, reach: Mapping[str, tuple[float, float]]) -> None:
        """Widen the intervals of these free parameters to hold these ends, and their bars too."""
        found, space = context.fields(row), context.search.space
        intervals, uncertainty = dict(found["intervals"]), dict(found["uncertainty"])
        factors = np.ones(space.size)
        for name, (low, high) in reach.items():
            own = intervals[name]
            low, high = intervals[name] = float(min(low, own[0])), float(max(high, own[1]))
            if (bar := uncertainty[name]) and high - low < np.inf:
                uncertainty[name] = max(bar, (high - low) / (2 * DEVIATIONS))
                factors[space.names.index(name)] = uncertainty[name] / bar
        self.changed[row] = {"intervals": intervals, "uncertainty": uncertainty}
        if "covariance" in found:
            self.changed[row]["covariance"] = found["covariance"] * np.outer(factors, factors)


def intervals_of(context: Context, row: int) -> Mapping[str, tuple[float, float]]:
    """Those of the likelihood. A posterior has none, as it integrates over what they leave out."""
    found = context.findings.get("intervals")
    return found.fields(row).get("intervals", {}) if found else {}


def significance(search: Search, rows: Indices, without_gas: Array) -> Array:
    """How much worse than the best outputs these others fit, in chi-square."""
    best, other = (search.objective.weighted(o, rows) for o in (search.outputs[rows], without_gas))
    squares = np.vecdot(best, best)
    return (np.vecdot(other, other) - squares) / (search.objective.variance(squares) + 1e-300)
