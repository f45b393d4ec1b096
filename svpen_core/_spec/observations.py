"""Observations in the form that the error works on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._base.arrays import Array, Indices, lock_arrays
from .._base.exceptions import InputError
from .._base.layout import Layout
from .._base.rows import stack_rows
from .likelihood import Likelihood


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
    values, layout, heads = stack_rows(rows, units)
    return Observations(values, layout, heads=heads)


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
