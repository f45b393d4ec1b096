"""What a rig's fit is given: the records of all experiments, and what the user knows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._equations.terms import Array
from .nonlinear import Linearised, linearised
from .records import Record


class StatedEnd(NamedTuple):
    x: float
    order: int  # of the derivative whose value is known
    value: float


@dataclass(frozen=True)
class Log:
    """Scaled so that the outermost sensors lie at 0 and 1. Arrays join the records' frequencies."""

    x: Array
    records: list[Record]
    origin: float = 0.0  # where the user's x is zero
    stated: dict[int, StatedEnd] = field(default_factory=dict)  # by end
    tolerances: dict[str, float] = field(default_factory=dict)  # of positions, gains and offsets
    noise: Array | None = None  # each sensor's stated variance
    zero: float | None = None  # where the user's u is zero, unless that is arbitrary

    def joined(self, name: str) -> Array:
        return np.concatenate([getattr(record, name) for record in self.records])

    def by_frequency(self, values: list[Array] | list[float]) -> Array:
        """One value for each record, repeated for its frequencies."""
        return np.repeat(values, [len(record.bins) for record in self.records], axis=0)

    def linearised(self, part: str) -> list[Linearised]:
        """A nonlinear part, about each record's readings."""
        if part not in self._linearised:
            self._linearised[part] = [linearised(r, self.x, self.zero, part) for r in self.records]
        return self._linearised[part]

    @cached_property
    def _linearised(self) -> dict[str, list[Linearised]]:
        return {}

    @cached_property
    def outermost(self) -> Array:
        """By frequency and end: the outermost sensor that the record has."""
        return self.by_frequency([np.flatnonzero(r.present)[[0, -1]] for r in self.records])

    @cached_property
    def u(self) -> Array:
        return self.joined("u")

    @cached_property
    def counts(self) -> Array:
        return self.joined("counts")

    @cached_property
    def present(self) -> Array:
        return self.by_frequency([record.present for record in self.records])

    @cached_property
    def quiet_end(self) -> int:
        """The end whose sensor varies less."""
        return int(np.argmin(np.take_along_axis(self.power, self.outermost, 1).sum(axis=0)))

    @cached_property
    def power(self) -> Array:
        return self.joined("power")

    @cached_property
    def peak(self) -> float:
        return float(self.power.max()) + 1e-300

    @cached_property
    def log_power(self) -> Array:
        """Against the peak."""
        return np.asarray(np.log(self.power / self.peak + 1e-30))

    @cached_property
    def cosines(self) -> Array:
        return np.asarray(np.cos(self.joined("angles")))

    @cached_property
    def steps(self) -> Array:
        return self.by_frequency([record.table.step for record in self.records])

    @cached_property
    def periodic_power(self) -> Array:
        return np.asarray(self.joined("periodic_power") * self.present)

    @cached_property
    def end_power(self) -> Array:
        """By frequency and end: the periodic power of its outermost sensor."""
        return np.take_along_axis(self.periodic_power, self.outermost, 1)

    @cached_property
    def sensor_errors(self) -> Array:
        """The effect of each sensor's offset, then of each shape in the gaps."""
        sensors = len(self.x)
        columns = np.zeros(
            (*self.u.shape, sensors + sum(len(r.gaps) for r in self.records)), complex
        )
        columns[..., :sensors] = self.joined("powers_of_time")[:, :1, None] * np.eye(sensors)
        row, column = 0, sensors
        for record in self.records:
            for sensor, _, shape in record.gaps:
                columns[row : row + len(shape), sensor, column] = shape
                column += 1
            row += len(record.bins)
        return columns
