"""What an instrument records, and how that follows from the optical depth of each layer.

Spectra travel as stacks of shape (1 + slopes, states, points): the values, then their slopes.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from svpen_core import Array, InputError, convert

from ._axis import LIGHT
from ._molecules import C2

Quantity = Literal[
    "absorptivity",
    "transmittance",
    "absorbance",
    "absorbance10",
    "coefficient",
    "intensity",
    "ringdown",
    "radiance",
]
DEPTHS = ("absorbance", "absorbance10", "coefficient", "ringdown")
"""Those that are proportional to the optical depth."""
PER_LENGTH = ("coefficient", "ringdown")
_PLANCK = 1.191042972e-9  # 2 h c^2, in mW cm2/sr
_BLACK = 1e-30


def transmitted(depth: Array) -> Array:
    """exp(-depth), in place."""
    np.negative(depth, out=depth)
    np.exp(depth[0], out=depth[0])
    depth[1:] *= depth[0]
    return depth


def absorbed(transmittance: Array) -> Array:
    """-ln(transmittance), in place."""
    seen = np.maximum(transmittance[0], _BLACK)
    transmittance[1:] /= -seen
    transmittance[0] = -np.log(seen)
    return transmittance


def radiate(
    behind: Array, depth: Array, wavenumber: Array, kelvin: Array, row: int | None
) -> Array:
    """The radiance that leaves a layer, in mW/(cm2 sr cm-1). `row` is its temperature's slope."""
    quantum = np.minimum(C2 * wavenumber / kelvin[:, None], 700)
    occupation = 1 / np.expm1(quantum)
    planck = _PLANCK * wavenumber**3 * occupation
    emissivity = -np.expm1(-depth[0])
    passed = 1 - emissivity
    depth[1:] *= passed * (planck - behind[0])
    depth[0] = planck * emissivity
    if row is not None:
        depth[row] += depth[0] * (1 + occupation) * quantum / kelvin[:, None]
    return depth + behind * passed


def unit_factor(quantity: Quantity, unit: str, wavenumber: Array, by_wavelength: bool) -> Array:
    """From 1, 1/cm or mW/(cm2 sr cm-1) to the data's unit, at each wavenumber."""
    if quantity == "radiance":
        per_nm = wavenumber**2 * 1e-7
        if _factor("", unit):  # arbitrary units follow the axis
            return per_nm if by_wavelength else np.array(1.0)
        choices: Sequence[tuple[str, Array | float]] = [
            ("mW/cm2/sr/cm-1", 1.0),
            ("mW/cm2/sr/nm", per_nm),
            ("mW/cm2/sr/Hz", 1 / LIGHT),
        ]
    elif quantity == "coefficient":
        choices = [("1/cm", 1.0)]
        unit = unit or "1/cm"
    elif quantity in ("ringdown", "intensity"):
        return np.array(1.0)
    else:
        choices = [("", 1 / np.log(10) if quantity == "absorbance10" else 1.0)]
    for own, density in choices:
        if factor := _factor(own, unit):
            return np.asarray(factor * density)
    example = choices[0][0] or "% or none"
    raise InputError(
        f"The data's unit '{unit}' does not suit {quantity}, whose unit is like {example}."
    )


def _factor(source: str, target: str) -> float | None:
    try:
        return convert(1.0, source, target)
    except InputError:
        return None


def light_path(unit: str) -> float:
    """How many cm light travels in one unit of a ring-down time."""
    seconds = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}.get(unit) or _factor(unit, "s")
    if not seconds:
        raise InputError(f"Ring-down times need a unit of time, such as us, not '{unit}'.")
    return LIGHT * seconds


def log_of_measured(values: Array, noise: Array | None) -> tuple[Array, Array | None]:
    """-ln of measured light. Points lost in the noise get no weight."""
    if noise is None:
        return -np.log(
            positive(values, "Give the noise level, so that black points are skipped")
        ), None
    # Any lower, and noise on a black point would now and then pass for light.
    black = values < 6 * noise
    seen = np.where(black, 6 * noise, values)
    logs = -np.log(seen)
    logs[black.mean(1) > 0.9] = np.nan
    return logs, np.where(black, 1e6, noise / seen)


def positive(values: Array, advice: str) -> Array:
    """Spectra that reach zero become NaN, so that the others go on."""
    spoilt = np.count_nonzero(values <= 0, axis=1) > 0
    if spoilt.all() and len(values):
        raise InputError(
            f"The measured values reach {values.min():g}, but must be above zero. {advice}."
        )
    return np.where(spoilt[:, None], np.nan, values)
