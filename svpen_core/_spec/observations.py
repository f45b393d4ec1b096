"""Observations in the form that the error works on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.exceptions import InputError, unknown_name
from .._base.layout import Layout, flatten, numbers
from .._base.units import in_unit, parse_quantity, quantity, split_quantity

MAX_POINTS = 10_000_000


@dataclass(frozen=True)
class Observations:
    """Rows of values with one layout. A problem with no observation has one row of no values."""

    values: Array
    """Shape (observations, points)."""
    layout: Layout
    """The form of one row."""
    noise: Array | None = None
    """Shape (1 or observations, 1 or points)."""
    labels: Sequence[str] = ()
    """A name for each row, if they have names."""
    faults: dict[int, str] = field(default_factory=dict)
    """Why a row cannot be solved."""
    stated: bool = True
    """The noise is the user's. If not, it only weighs the points against each other."""
    heads: tuple[str, ...] = ()
    """The labels that plain values came with, as from pandas. They may name the outputs."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def slices(self) -> dict[str, slice]:
        return self.layout.slices

    def part(self, start: int, stop: int) -> "Observations":
        if start == 0 and stop >= len(self):
            return self
        own_noise = self.noise is not None and len(self.noise) > 1
        return replace(
            self,
            values=self.values[start:stop],
            noise=self.noise[start:stop] if self.noise is not None and own_noise else self.noise,
            labels=self.labels[start:stop],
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
            rows = [numbers(in_unit(row, units[""]), "The observation") for row in rows]
            if odd := next((i for i, row in enumerate(rows) if row.shape != rows[0].shape), None):
                first = flatten(rows[0], "The observation")[1]
                raise InputError(f"Row {odd} has {rows[odd].size} values, and row 0 has {first}.")
        layout = flatten(rows[0], "The observation")[1]
        values = numbers(rows, "The observations").reshape(len(rows), layout.size)
    if not 0 < layout.size <= MAX_POINTS:
        raise InputError(f"An observation needs 1 to {MAX_POINTS:,} values, not {layout.size:,}.")
    return Observations(values, layout, heads=tuple(h for h in heads if isinstance(h, str)))


def screen(observations: Observations) -> Observations:
    """Mark the rows that hold NaN or infinity. If that is the only row, refuse it."""
    faults = dict(observations.faults)
    finite = np.isfinite(observations.values)
    if observations.noise is not None:
        finite &= np.isfinite(observations.noise) & (observations.noise > 0)
    for row in np.flatnonzero(~finite.all(axis=1)):
        faults.setdefault(
            int(row),
            f"The observation is NaN or infinite, or has no positive noise, at position "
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


def noise_sd(noise: Any, values: Array, layout: Layout, units: Mapping[str, str]) -> Array | None:
    """The noise as users give it, in the shape that `Observations` holds."""
    if noise is None:
        return None
    has_unit = isinstance(noise, str) or split_quantity(noise)[1] is not None
    if layout.slices and (has_unit or isinstance(noise, Mapping)):
        by_name = noise if isinstance(noise, Mapping) else dict.fromkeys(layout.slices, noise)
        sd = np.empty_like(values)
        for name, place in layout.slices.items():
            if name not in by_name:
                raise InputError(f"The noise has no entry for '{name}'. Give one for each value.")
            sd[:, place] = _level(by_name[name], values[:, place], units.get(name, ""))
        return sd
    if isinstance(noise, Mapping):
        raise unknown_name("observed value", next(iter(noise), ""), layout.slices)
    if isinstance(noise, str):
        return np.atleast_2d(_level(noise, values, units[""]))
    sd = numbers(_in_unit(noise, values, units[""]), "The noise")
    if sd.size not in (1, layout.size) and sd.shape not in (values.shape, (len(values), 1)):
        raise InputError(
            f"The noise has {sd.size} values and the observation {layout.size}. "
            "Give one number, or one for each point."
        )
    shared = sd.size in (1, layout.size) and sd.shape != (len(values), 1)
    sd = sd.reshape(1 if shared else len(values), -1)
    if len(sd) == 1 and not (np.isfinite(sd) & (sd > 0)).all():
        raise InputError("The noise is a standard deviation, and must be positive and finite.")
    return sd


def _in_unit(noise: Any, values: Array, unit: str) -> Any:
    """A noise that carries a unit, in that of the values. Per cent are of each value."""
    plain, own = split_quantity(noise)
    if own == "%" != unit:
        return np.abs(values) * plain / 100
    return in_unit(noise, unit, difference=True)


def _level(noise: Any, values: Array, unit: str) -> Array | float:
    """One value's noise: a number, an amount with a unit, or a percentage of the value."""
    if not isinstance(noise, str):
        level = np.atleast_2d(numbers(_in_unit(noise, values, unit), "The noise"))
        level = level if level.shape == values.shape else level.ravel()
        if level.shape[-1] not in (1, values.shape[1]):
            raise InputError(
                f"A noise of {level.size} values does not fit {values.shape[1]} points."
            )
        return level
    amount, written = parse_quantity(noise)
    if written == "%" != unit:
        return np.abs(values) * amount / 100
    return quantity(noise, unit, difference=True)
