"""The measured inputs that drive an FMU."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from svpen_core import Array, InputError, Table, convert

from ._description import Variable


@dataclass(frozen=True)
class Signal:
    """One input over time. Before its first sample and after its last, it keeps their values."""

    times: Array
    """In seconds, ascending. Two samples at one time make a jump."""
    values: Array
    held: bool
    """It keeps each value until the next sample, and does not run straight from one to the next."""

    def at(self, times: Array) -> Array:
        """At a jump, the value after it."""
        if self.held:
            return self.values[np.maximum(np.searchsorted(self.times, times, "right") - 1, 0)]
        return np.interp(times, self.times, self.values)


def in_seconds(times: Array, unit: str) -> Array:
    try:
        return convert(times, unit or "s", "s")
    except InputError as error:
        raise InputError(f"The axis of an FMU is its time. {error}") from None


def read_signal(table: Table, variable: Variable, interpolation: Mapping[str, str]) -> Signal:
    """The variable's column against the table's first, without its gaps."""
    name = variable.name
    times, values = in_seconds(table.column(0), table.unit(0)), table.column(name, gaps=True)
    if values.shape != times.shape or np.isnan(values).all():
        raise InputError(f"The signal '{name}' needs a number for each of the {len(times)} times.")
    unit = table.unit(name)
    if unit and variable.unit and not name.endswith(f"[{unit}]"):  # a subscript is no unit
        values = convert(values, unit, variable.data_unit)
    order = np.argsort(times, kind="stable")
    order = order[~np.isnan(values[order])]
    times, values = times[order], values[order]
    chosen = interpolation.get(name)
    held = _looks_switched(values) if chosen is None else chosen == "hold"
    return Signal(times, values, held or not variable.continuous)


def _looks_switched(values: Array) -> bool:
    """Whether it has two levels, or most of its changes stand alone between level stretches."""
    changes = np.pad(np.diff(values) != 0, 1)
    alone = changes[1:-1] & ~changes[:-2] & ~changes[2:]
    return len(values) > 2 and bool(len(set(values)) <= 2 or 2 * alone.sum() > changes.sum())
