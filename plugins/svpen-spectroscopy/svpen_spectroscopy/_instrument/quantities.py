"""What an instrument records, and how that follows from the optical depth of each layer.

Spectra travel as stacks of shape (1 + slopes, states, points): the values, then their slopes.
"""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from svpen_core import Array, InputError, convert

from .._molecules import C2
from .axis import LIGHT, STATE_IT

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
RATIOS = ("transmittance", "absorptivity", "absorbance", "absorbance10")
"""Those that compare the light with that of the source."""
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


def radiate_from(emission: Array, depth: Array, wavenumber: Array) -> Array:
    """The same for a first layer out of equilibrium, whose `emission` is over 2 h c^2 nu^3."""
    thick = abs(depth[0]) > 1e-5
    safe = np.where(thick, depth[0], 1)
    escaping = np.where(thick, -np.expm1(-safe) / safe, 1 - depth[0] / 2)
    change = np.where(thick, (np.exp(-safe) - escaping) / safe, -0.5)
    found = emission * escaping
    found[1:] += emission[0] * change * depth[1:]
    return found * _PLANCK * wavenumber**3


def with_zero_level(light: Array, level: Array, row: int | None) -> Array:
    """A transmittance as the ratio of two signals that both hold this share of the light too."""
    whole = 1 + level[:, None]
    light[0] += level[:, None]
    light /= whole
    if row is not None:
        light[row] = (1 - light[0]) / whole
    return light


def unit_factor(quantity: str, unit: str, wavenumber: Array, by_wavelength: bool) -> Array:
    """From 1, 1/cm or mW/(cm2 sr cm-1) to the data's unit, at each wavenumber."""
    if quantity == "radiance":
        per_nm = wavenumber**2 * 1e-7
        if _factor("", unit):  # arbitrary units follow the axis
            return per_nm if by_wavelength else np.array(1.0)
        if not re.search("(?i)sr|sterad", unit):  # to pint, a steradian is just a 1
            raise InputError(
                f"The data's unit '{unit}' is not one of radiance, such as W/cm2/sr/nm. {STATE_IT} "
                'For an uncalibrated signal or an irradiance, set its unit to "" and free scale.'
            )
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
    elif quantity == "absorbance" and unit in ("AU", "mAU"):
        raise InputError(
            f"Absorbance in {unit} is -log10 of the transmittance, so set quantity = "
            '"absorbance10". If it really is -ln, set the value\'s unit to "".'
        )
    else:
        choices = [("", 1 / np.log(10) if quantity == "absorbance10" else 1.0)]
    for own, density in choices:
        if factor := _factor(own, unit):
            return np.asarray(factor * density)
    example = choices[0][0] or "% or none"
    raise InputError(
        f"The data's unit '{unit}' does not suit {quantity}, whose unit is like {example}. "
        f"{STATE_IT}"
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


def checked_light(values: Array, noise: Array | None) -> tuple[Array, Array]:
    """Measured light and its noise, for which the scatter of neighbouring points can stand in."""
    if noise is None:
        peak = abs(values).max(1, keepdims=True) + 1e-300
        kinks = np.diff(values, min(2, values.shape[1] - 1)) / np.sqrt(6)
        # Lines that are barely resolved must not pass for noise.
        noise = np.clip(1.48 * np.median(abs(kinks), 1, keepdims=True), 1e-6 * peak, 0.02 * peak)
    dark = (values <= noise).mean(1) > 0.9
    if dark.all():
        raise InputError(
            "Nine tenths of the spectrum are black: below the noise. Check the noise and the "
            "column, and negate the signal if the detector inverts it."
        )
    return np.where(dark[:, None], np.nan, values) if dark.any() else values, noise


def loss_of_measured(times: Array, noise: Array | None, path: float) -> tuple[Array, Array]:
    """The loss per cm from ring-down times, and its noise, which likewise may be only relative."""
    if (times <= 0).any(1).all():
        raise InputError(f"The ring-down times reach {np.nanmin(times):g}. Exclude those points.")
    loss = 1 / (path * np.where(times > 0, times, np.nan))
    if noise is None:
        return loss, (times.max(1, keepdims=True) / times) ** 2
    return loss, noise * loss / times
