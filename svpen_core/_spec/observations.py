"""Observations in the form that the error works on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._base.arrays import Array, Indices, lock_arrays
from .._base.exceptions import InputError
from .._base.layout import Layout, flatten, numbers, side_by_side
from .._base.units import in_unit, quantity
from .likelihood import Likelihood

MAX_POINTS = 10_000_000


@dataclass(frozen=True)
class Observations:
    """Rows of values with one layout. A problem with no observation has one row of no values."""

    values: Array
    """Shape (observations, points)."""
    layout: Layout
    """The form of one row."""
    noise: Array | None = None
    """What the points are weighed by: (1 or observations, 1 or points). Infinite at the gaps."""
    labels: Sequence[str] = ()
    """A name for each row, if they have names."""
    faults: dict[int, str] = field(default_factory=dict)
    """Why a row cannot be solved."""
    likelihood: Likelihood | None = None
    """Their noise models, once a problem has observed them."""
    heads: tuple[str, ...] = ()
    """The labels that plain values came with, as from pandas. They may name the outputs."""

    def __post_init__(self) -> None:
        lock_arrays(self)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def slices(self) -> dict[str, slice]:
        return self.layout.slices

    @cached_property
    def counts(self) -> Indices:
        """How many points of each observation are no gap."""
        if self.likelihood is None or self.likelihood.valid is None:
            return np.full(len(self), self.layout.size)
        return self.likelihood.valid.sum(axis=1)

    @cached_property
    def correlation(self) -> Array | None:
        return self.likelihood.correlation() if self.likelihood else None

    def part(self, start: int, stop: int) -> "Observations":
        if start == 0 and stop >= len(self):
            return self
        own_noise = self.noise is not None and len(self.noise) > 1
        return replace(
            self,
            values=self.values[start:stop],
            noise=self.noise[start:stop] if self.noise is not None and own_noise else self.noise,
            labels=self.labels[start:stop],
            likelihood=self.likelihood and self.likelihood.part(slice(start, stop)),
            faults={i - start: self.faults[i] for i in range(start, stop) if i in self.faults},
        )


NOTHING = Observations(np.empty((1, 0)), Layout((0,)))


def gather(rows: Any, units: Mapping[str, str]) -> Observations:
    """Observations from arrays or from mappings of named values, which may carry units."""
    heads = getattr(rows, "columns", ())
    if not isinstance(rows, list | tuple):
        rows = in_unit(rows, units[""])
    if hasattr(rows, "to_numpy"):
        rows = rows.to_numpy()
    if isinstance(rows, Mapping | str) or not hasattr(rows, "__iter__"):
        raise InputError("Give one observation a row; `solve` takes a single one.")
    if not isinstance(rows, np.ndarray):
        rows = list(rows)
    if len(rows) == 0:
        return Observations(np.empty((0, 0)), Layout((0,)))
    if isinstance(rows[0], Mapping):
        values, layout = _named(rows, units)
    else:
        if isinstance(rows, list):
            heads = rows[0].keys() if hasattr(rows[0], "keys") else ()
            rows = [
                numbers(in_unit(row, units[""]), "The observation", complex_ok=True) for row in rows
            ]
            if odd := next((i for i, row in enumerate(rows) if row.shape != rows[0].shape), None):
                first = flatten(rows[0], "The observation")[1]
                raise InputError(f"Row {odd} has {rows[odd].size} values, and row 0 has {first}.")
        rows = numbers(rows, "The observations", complex_ok=True)
        layout = flatten(rows[0], "The observation")[1]
        values = side_by_side(rows, 1).reshape(len(rows), layout.size)
    if not 0 < layout.size <= MAX_POINTS:
        raise InputError(f"An observation needs 1 to {MAX_POINTS:,} values, not {layout.size:,}.")
    return Observations(values, layout, heads=tuple(h for h in heads if isinstance(h, str)))


def screen(observations: Observations) -> Observations:
    """Mark the rows that hold infinity, or nothing but gaps. If that is the only row, refuse it."""
    faults = dict(observations.faults)
    finite = np.isfinite(observations.values)
    if observations.noise is not None:
        finite &= observations.noise > 0
    for row in np.flatnonzero(observations.counts == 0).tolist():
        faults.setdefault(row, "The observation holds no number: every point is NaN or empty.")
    for row in np.flatnonzero(~finite.all(axis=1)).tolist():
        faults.setdefault(
            row,
            f"The observation is infinite, or has no positive noise, at position "
            f"{finite[row].argmin()} (from 0). Remove or repair that point.",
        )
    if faults and len(observations) == 1:
        raise InputError(faults[0])
    return replace(observations, faults=faults)


def _named(rows: Sequence[Mapping[str, Any]], units: Mapping[str, str]) -> tuple[Array, Layout]:
    vectors, layout = [], None
    for row in rows:
        plain = {
            name: (quantity if isinstance(value, str) else in_unit)(value, units.get(name, ""))
            for name, value in row.items()
        }
        vector, found = flatten(plain, "The observed value", layout)
        if layout not in (None, found):
            raise InputError(f"One observation has {layout} and another {found}. Make them alike.")
        vectors.append(vector)
        layout = found
    return np.array(vectors), found
