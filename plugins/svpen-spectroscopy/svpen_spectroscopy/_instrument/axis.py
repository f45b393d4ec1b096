"""The data's axis as vacuum wavenumbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from svpen_core import Array, InputError, convert

MAX_POINTS = 4_000_000
# Loading the unit library takes longer than most fits, so the usual units do without it.
_NANOMETRES = {"nm": 1.0, "um": 1e3, "µm": 1e3, "μm": 1e3}
_HERTZ = {"Hz": 1.0, "kHz": 1e3, "MHz": 1e6, "GHz": 1e9, "THz": 1e12}
LIGHT = 2.99792458e10  # cm/s
STATE_IT = 'To overrule a header, state the unit in [data], as in { column = 1, unit = "..." }.'


def _converted(values: Array, unit: str) -> Array:
    if unit in _NANOMETRES:
        return 1e7 / (values * _NANOMETRES[unit])
    if unit in _HERTZ:
        return values * _HERTZ[unit] / LIGHT
    try:
        return convert(values, unit or "cm-1", "cm-1", spectral=True)
    except InputError:
        raise InputError(
            f"'{unit}' is not a unit of a spectral axis. Use cm-1, nm, um, Hz, MHz, GHz or THz. "
            f"{STATE_IT}"
        ) from None


def is_wavelength(unit: str) -> bool:
    first, second = _converted(np.array([1.0, 2.0]), unit)
    return bool(first > second)


def convert_interval(values: Any, source: str, target: str, *, difference: bool = False) -> Any:
    """A width or a shift in another unit. A frequency will do for a wavenumber, unlike a length."""
    proportional = source.lower().endswith("hz") and not is_wavelength(target)
    return convert(values, source, target, difference=difference, spectral=proportional)


def air_index(wavenumber: Array) -> Array:
    """Of standard dry air (15 degC, 1 atm), by Edlén, Metrologia 2, 71 (1966)."""
    squared = (wavenumber * 1e-4) ** 2
    return 1 + 1e-8 * (8342.13 + 2406030 / (130 - squared) + 15997 / (38.9 - squared))


def wavenumbers(axis: Array | None, unit: str, in_air: bool) -> Array:
    if axis is None:
        raise InputError(
            'A spectrum needs an axis. In [data], set axis = { column = "NAME", unit = "cm-1" }, '
            "or give its start and step."
        )
    if len(axis) > MAX_POINTS:
        raise InputError(f"A spectrum may have {MAX_POINTS:,} points. Fit narrower [data] windows.")
    if not (np.isfinite(axis) & (axis > 0)).all():
        raise InputError(
            f"The axis reaches {axis.min():g} {unit}. It must hold absolute positions, all above "
            "zero, and not a detuning or a time."
        )
    found = _converted(np.asarray(axis, dtype=float), unit)
    if not in_air:
        return found
    if not is_wavelength(unit) or found.max() > 50_000:
        raise InputError('medium = "air" is for an axis of wavelengths above 200 nm.')
    return found / air_index(found / air_index(found))


def at_rest(wavenumber: Array, pivot: float, shift: Array, stretch: Array) -> Array:
    """The true wavenumbers (states, points) of a shifted axis, stretched about a pivot."""
    return pivot + (wavenumber - pivot - shift[:, None]) / (1 + stretch[:, None])


def extremes(wavenumber: Array, pivot: float, ranges: Mapping[str, tuple[float, float]]) -> Array:
    """The lowest and the highest that `at_rest` can give for each point: shape (2, points)."""
    shift, stretch = np.meshgrid(ranges["shift"], ranges.get("stretch", (0.0, 0.0)))
    corners = at_rest(wavenumber, pivot, shift.ravel(), stretch.ravel())
    return np.array([corners.min(axis=0), corners.max(axis=0)])


def add_axis_slopes(
    stack: Array,
    along: Array,
    true: Array,
    pivot: float,
    state: Mapping[str, Array],
    names: Sequence[str],
) -> None:
    """Fill in the slopes of shift and stretch from that `along` the `true` wavenumbers."""
    of_shift = -along / (1 + state.get("stretch", np.zeros(1))[:, None])
    for name, slope in (("shift", of_shift), ("stretch", of_shift * (true - pivot))):
        if name in names:
            stack[1 + names.index(name)] = slope
