"""Measurements (x, t, u), and their scaling to the unit square."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from svpen_core import InputError, split_quantity

from .._equations.boundary import Conditions
from .._equations.structure import Structure
from .._equations.terms import Array, of_constant

MAX_SAMPLES = 20_000_000
NOISE_FLOOR = 2e-3  # of the scaled u; below it, terms would be fitted to numerical error
MEDIAN_SIZE = 0.675  # of a unit Gaussian
FOURTH_DIFFERENCE = 70**0.5  # the deviation of those of a unit white noise
_MIN_SENSOR_READINGS = 4  # at nearly every position, or else the samples count as scattered
_MAX_CELLS_PER_READING = 1.6  # a table with more gaps than this is not treated as one
# What loggers write for a missing reading. With the nines, either sign is used.
_NINES = np.array([99, 99.9, 99.99, 999, 999.9, 999.99, 6999, 7999, 9999, 9999.9, 99999, 999999])
_NO_READING = np.r_[_NINES, -_NINES, -127, -888, -888.88, -32768, -32767, 32767, 65535, 9.9e37]


def placeholders(u: Array, context: Array | None = None) -> Array:
    """Where u holds -999 or its kin, far from all true readings in `context` or else in u."""
    context = u if context is None else context
    suspect, true = np.isin(u, _NO_READING), context[~np.isin(context, _NO_READING)]
    if not suspect.any() or not np.isfinite(true).any():
        return suspect
    low, high = np.nanmin(true), np.nanmax(true)
    return np.asarray(suspect & (abs(u - (low + high) / 2) > high - low))


def even_indices(size: int, count: int) -> Array:
    """At most `count` indices that lie evenly from the first of `size` items to the last."""
    return np.unique(np.linspace(0, size - 1, count).round().astype(int))


@dataclass(frozen=True)
class Grid:
    """Readings with one row for each time and one column for each position; NaN is a gap."""

    x: Array
    t: Array
    u: Array

    def samples(self) -> "Samples":
        row, column = np.nonzero(np.isfinite(self.u))
        return Samples(self.x[column], self.t[row], self.u[row, column])

    def filled(self, t: Array | None = None) -> "Grid":
        """Each column interpolated linearly in time, over its gaps or onto other times."""
        t = self.t if t is None else t
        known = np.isfinite(self.u)
        columns = [np.interp(t, self.t[k], u[k]) for u, k in zip(self.u.T, known.T, strict=True)]
        return Grid(self.x, t, np.column_stack(columns))

    def evenly_timed(self) -> "Grid":
        """The readings on even steps that are as short as the usual step."""
        steps = min(round(np.ptp(self.t) / np.median(np.diff(self.t))), 4 * len(self.t))
        return self.filled(np.linspace(self.t[0], self.t[-1], steps + 1))


@dataclass(frozen=True)
class Samples:
    """Finite readings in order of time. Build them with `Samples.of` or `read_samples`.

    Parameters
    ----------
    x, t, u : ndarray
        The position, the time and the value of each reading.
    units : dict
        The units of "x", "t" and "u", where they are known.
    inputs : dict
        By name, the times and the values of each measured input, such as a heater's power.
    notes : tuple of str
        How the readings were read: which column got which position, and what was left out.
    """

    x: Array
    t: Array
    u: Array
    units: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, tuple[Array, Array]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, x: ArrayLike, t: ArrayLike, u: ArrayLike, inputs: Mapping[str, ArrayLike] | None = None
    ) -> "Samples":
        """From three arrays of one shape, or from two axes and a grid in either orientation.

        Parameters
        ----------
        x, t : array_like
            Positions and times. Quantities keep their units, and dates count in seconds.
        u : array_like
            The readings. NaN marks one that is missing, as do -999 and its kin.
        inputs : dict, optional
            Measured inputs by name, each with a value for every entry of `t`, or for every time.
        """
        given = dict(zip("xtu", map(split_quantity, (x, t, u)), strict=True))
        x, t, u = (_real(name, values) for name, (values, _) in given.items())
        units = {name: unit for name, (_, unit) in given.items() if unit}
        series = {name: _input(name, t, values) for name, values in (inputs or {}).items()}
        if u.size > MAX_SAMPLES:
            raise InputError(f"There are {u.size:,} readings; the limit is {MAX_SAMPLES:,}.")
        if x.ndim == t.ndim == 1 and u.shape in ((x.size, t.size), (t.size, x.size)):
            if x.size == t.size:
                raise InputError("A square grid could lie either way. Give x and t in u's shape.")
            x, t = np.meshgrid(x, t, indexing="ij" if len(u) == x.size else "xy")
        if not x.shape == t.shape == u.shape:
            raise InputError(
                f"x, t and u have the shapes {x.shape}, {t.shape} and {u.shape}. Give one x and "
                "one t for each reading, or the two axes of a grid u."
            )
        missing = placeholders(u)
        marks = ", ".join(f"{value:g}" for value in np.unique(u[missing]))
        notes = (f"{missing.sum()} readings of {marks} were taken as gaps.",) if marks else ()
        kept = np.isfinite(x) & np.isfinite(t) & np.isfinite(u) & ~missing
        if not kept.any():
            raise InputError("No reading has a value for each of x, t and u. Check the columns.")
        x, t, u = x[kept], t[kept], u[kept]
        order = np.lexsort((x, t))
        return cls(x[order], t[order], u[order], units, series, notes)

    def __len__(self) -> int:
        return len(self.u)

    def take(self, index: Array) -> "Samples":
        """The readings that an array of indices or a mask selects."""
        return replace(self, x=self.x[index], t=self.t[index], u=self.u[index])

    def thinned(self, count: int) -> "Samples":
        """At most `count` readings, the same ones on every run. A table stays a table."""
        if len(self) <= count:
            return self
        if self.grid is None:
            return self.take(np.sort(np.random.default_rng(0).permutation(len(self))[:count]))
        x, t, u = self.grid.x, self.grid.t, self.grid.u
        width = min(len(x), max(int(np.sqrt(count / 2)), count // len(t)))
        rows, columns = even_indices(len(t), count // width), even_indices(len(x), width)
        return Grid(x[columns], t[rows], u[np.ix_(rows, columns)]).samples()

    @cached_property
    def sensors(self) -> tuple[Array, Array] | None:
        """The fixed positions and each reading's index into them; None for scattered points."""
        positions, index, counts = np.unique(self.x, return_inverse=True, return_counts=True)
        fixed = len(self) and np.quantile(counts[index], 0.02) >= _MIN_SENSOR_READINGS
        return (positions, index) if fixed else None

    def interpolated(self, t: Array) -> Grid:
        """Each sensor's readings, interpolated linearly onto the given times."""
        assert self.sensors is not None
        positions, index = self.sensors
        series = (self.take(index == i) for i in range(len(positions)))
        return Grid(positions, t, np.column_stack([np.interp(t, s.t, s.u) for s in series]))

    @cached_property
    def grid(self) -> Grid | None:
        """The readings as a table, if most of its cells are filled. Repeats are averaged."""
        if self.sensors is None:
            return None
        (positions, column), (times, row) = self.sensors, np.unique(self.t, return_inverse=True)
        cell, size = row * len(positions) + column, len(times) * len(positions)
        if size > _MAX_CELLS_PER_READING * len(self):
            return None
        with np.errstate(invalid="ignore"):
            means = np.bincount(cell, self.u, size) / np.bincount(cell, minlength=size)
        return Grid(positions, times, means.reshape(len(times), -1))


Readings = TypeVar("Readings", Samples, Grid)


def _real(name: str, values: ArrayLike) -> Array:
    array = np.squeeze(np.asarray(values))
    if array.dtype.kind == "c":
        if np.nanmax(abs(array.imag)) > 1e-3 * np.nanmax(abs(array.real)):
            raise InputError(f"{name} is complex. Give its real part or its magnitude.")
        array = array.real
    try:
        return np.atleast_1d(array.astype(float))
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers.") from None


def _input(name: str, t: Array, given: ArrayLike) -> tuple[Array, Array]:
    """The times at which an input is known, in order, and its values."""
    values = _real(f"The input {name}", split_quantity(given)[0])
    times = t if values.shape == t.shape else np.unique(t)
    if values.shape != times.shape:
        raise InputError(f"The input {name} has {values.size} values for {times.size} times.")
    known = np.isfinite(times) & np.isfinite(values) & ~placeholders(values)
    if not known.any():
        raise InputError(f"The input {name} has no values.")
    times, first = np.unique(times[known], return_index=True)
    return times, values[known][first]


@dataclass(frozen=True)
class Scale:
    """The map from the user's units to the unit square, where u has mean 0 and variance 1."""

    x0: float
    length: float
    t0: float
    duration: float
    mean: float
    std: float
    centred: bool = False  # terms such as u^2 are taken about the mean, as u's zero is arbitrary

    @classmethod
    def of(
        cls, samples: Samples, domain: tuple[float, float] | None = None, centred: bool = False
    ) -> "Scale":
        low, high = domain or (samples.x.min(), samples.x.max())
        t, u = samples.t, samples.u
        x0, length, t0, duration = map(float, (low, high - low, t[0], t[-1] - t[0]))
        return cls(x0, length, t0, duration, float(u.mean()), float(u.std() or 1), centred)

    @property
    def level(self) -> float:
        """What to add to the centred u before a term is evaluated."""
        return 0.0 if self.centred else self.mean / self.std

    def apply(self, readings: Readings) -> Readings:
        return type(readings)(
            (readings.x - self.x0) / self.length,
            (readings.t - self.t0) / self.duration,
            (readings.u - self.mean) / self.std,
        )

    def restore(self, readings: Readings) -> Readings:
        return type(readings)(
            self.x0 + self.length * readings.x,
            self.t0 + self.duration * readings.t,
            self.mean + self.std * readings.u,
        )

    def conditions(self, conditions: Conditions) -> Conditions:
        return {
            (end, dx): (value - of_constant(self.mean, (dx, 0))) * self.length**dx / self.std
            for (end, dx), value in conditions.items()
        }

    def source_unit(self, order: int) -> float:
        return self.std / self.duration**order

    def units(self, structure: Structure) -> Array:
        """What multiplies each scaled coefficient to give the user's units."""
        sizes = [
            term.value(lambda d: self.std / self.length ** d[0] / self.duration ** d[1])
            for term in structure.terms
        ]
        return self.source_unit(structure.order) / np.array(sizes)
