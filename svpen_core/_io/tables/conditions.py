"""What a file says of the conditions of its observations, such as a column of pressures."""

from contextlib import suppress

import numpy as np

from ..._base.arrays import Array
from ..._base.exceptions import InputError
from ..._base.units import convert
from .header_units import unit_suffix
from .measurements import Measurements, Reading, name_of
from .sheet import Sheet
from .table import Table

# A column that was logged along one observation stands for its mean, if it varies by no more than
# this share of that.
STEADY = 0.05


def readings(table: Table, key: str | int, found: Measurements) -> list[Reading]:
    """The column's value for each observation. It is NaN for a row that has none."""
    at, count = table.position(key), len(found.values)
    values, unit = table.column(at, gaps=True), unit_in(table, at)
    where = f"{name_of(table, at)} in {table.source}"
    along_points = len(values) in (1, found.values.shape[1])
    if found.rows is not None and (isinstance(table, Sheet) or not along_points):
        if len(values) != found.height:
            raise InputError(f"{where} has {len(values)} values for {found.height} observations.")
        return [Reading(value, unit) for value in values[found.rows].tolist()]
    if len(values) == found.height > 1 and np.ptp(values) > 0:
        raise InputError(
            f"{where} may belong to the points or to the observations. Split the file."
        )
    if isinstance(table, Sheet):
        for row in np.flatnonzero(np.isnan(values)).tolist():
            if damage := table.damage(row, at):
                raise InputError(damage)
    if not len(values := values[~np.isnan(values)]):
        raise InputError(f"{where} holds no number.")
    if not _is_steady(values, unit):
        raise InputError(
            f"{where} runs from {values.min():g} to {values.max():g}, so it is no fixed value. "
            "Put each observation in a file of its own, or give the parameter a number."
        )
    return [Reading(float(values[0] + np.mean(values - values[0])), unit)] * count


def unit_in(table: Table, key: str | int) -> str:
    """As in `P (Torr)` or `P_mbar`."""
    return table.unit(key) or unit_suffix(table.names[table.position(key)])


def _is_steady(values: Array, unit: str) -> bool:
    if np.ptp(values) > STEADY * abs(values.mean()):
        with suppress(InputError):  # the zero of a thermometer is arbitrary
            values = convert(values, unit, "K")
    return bool(np.ptp(values) <= STEADY * abs(values.mean()))
