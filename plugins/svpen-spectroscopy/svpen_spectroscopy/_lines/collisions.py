"""From a list's columns for each bath gas to those of the one mixture that surrounds a molecule."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from svpen_core import Array, InputError

from .._molecules import T_REF
from .table import QUANTA, Lines

SHAPES = ("speed_width", "speed_shift", "narrowing", "mixing")
"""Beyond Voigt's profile. In `extras` each is named like `air_mixing` and `air_mixing_exponent`."""

Law = tuple[Array, Array]
"""A value at 296 K and 1 atm, and its exponent of 296 K / T; for a shift, its change per kelvin."""


def in_bath(lines: Lines, bath: Mapping[str, float], kelvin: float, name: str) -> Lines:
    """The lines with this bath in the place of air, and with their `SHAPES`.

    A mixture's sum of power laws becomes the one that has its value and slope at `kelvin`.
    """
    own = {"gamma_air": lines.air_width, "n_air": lines.air_exponent, "n_self": lines.self_exponent}
    own |= {"gamma_self": lines.self_width, "delta_air": lines.air_shift}
    own |= {"delta_self": lines.self_shift, "deltap_air": lines.air_drift}
    raw = replace(lines, extras={**lines.extras, **own, "deltap_self": lines.self_drift})
    known = [m[1] for key in raw.extras if (m := re.fullmatch(r"gamma_([a-z0-9]+)", key))]
    known = [gas for gas in known if not np.isnan(raw.extras[f"gamma_{gas}"]).all()]
    gases = ["self" if gas.lower() == name.lower() else gas.lower() for gas in bath]
    if unknown := [gas for gas, key in zip(bath, gases, strict=True) if key not in known]:
        raise InputError(
            f"The {name} lines have no widths for the bath gas '{unknown[0]}', only for "
            f"{', '.join(known)}. Use a HAPI or MATS table that has them, or free width_scale."
        )
    laws = [_laws(raw, gas) for gas in gases]
    shares = np.array(list(bath.values())) / sum(bath.values())
    around = {key: _mixed(key, [each[key] for each in laws], shares, kelvin) for key in laws[0]}
    columns, extras = {}, {key: column for key, column in lines.extras.items() if key in QUANTA}
    for partner, law in (("air", around), ("self", _laws(raw, "self"))):
        columns[f"{partner}_width"], columns[f"{partner}_exponent"] = law["width"]
        columns[f"{partner}_shift"], columns[f"{partner}_drift"] = law["shift"]
        for shape in SHAPES:
            if law[shape][0].any():
                extras[f"{partner}_{shape}"], extras[f"{partner}_{shape}_exponent"] = law[shape]
    return replace(lines, **columns, extras=extras)  # type: ignore[arg-type]


def shapes_of(lines: Lines) -> list[str]:
    """Those of `SHAPES` that some line has."""
    return [shape for shape in SHAPES if {f"air_{shape}", f"self_{shape}"} & lines.extras.keys()]


def _laws(lines: Lines, gas: str) -> dict[str, Law]:
    """Hartmann-Tran columns come first, then speed-dependent Voigt ones, then the standard ones."""

    def first(names: str, otherwise: Array | float = 0.0) -> Array:
        found = np.broadcast_to(otherwise, len(lines))
        for name in reversed(names.split()):
            if (key := name.replace("*", gas)) in lines.extras:
                found = lines.extra(key, found)
        return np.array(found)

    width = first("gamma_ht_0_*_296 gamma_sdv_0_*_296 gamma_* gamma_air")
    exponent = first("n_ht_*_296 n_sdv_*_296 n_* n_air")
    shift = first("delta_ht_0_*_296 delta_sdv_0_*_296 delta_*")
    speed_width = first("gamma_ht_2_*_296 gamma_sdv_2_*_296", first("sd_*") * width)
    speed_shift = first("delta_ht_2_*_296 delta_sdv_2_*_296", first("sd_delta_*") * shift)
    # To first order, correlated collisions only lessen the narrowing and the speed dependence.
    eta = first("eta_ht_*")
    narrowing = first("nu_ht_*") - eta * width
    return {
        "width": (width, exponent),
        "shift": (shift, first("deltap_ht_*_296 deltap_sdv_*_296 deltap_*")),
        "speed_width": (speed_width * (1 - eta), first("n_gamma_sdv_2_*_296 n_sd_*", exponent)),
        "speed_shift": (speed_shift * (1 - eta), 0 * width),
        "narrowing": (narrowing, first("kappa_ht_*", 1.0)),
        "mixing": (first("y_ht_*_296 y_sdv_*_296 y_*"), first("n_y_sdv_*_296 n_y_*")),
    }


def _mixed(key: str, laws: list[Law], shares: Array, kelvin: float) -> Law:
    if len(laws) == 1:
        return laws[0]
    values, exponents = np.array(laws).swapaxes(0, 1)
    if key == "shift":
        return shares @ values, shares @ exponents
    there = values * (T_REF / kelvin) ** exponents
    exponent = shares @ (abs(there) * exponents) / np.maximum(shares @ abs(there), 1e-300)
    return shares @ there / (T_REF / kelvin) ** exponent, exponent
