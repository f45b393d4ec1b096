"""Physical constants, and what hitran-api knows of each molecule."""

import numpy as np

from svpen_core import Array, unknown_name

from ._interpolation import local_cubic
from ._quiet import quiet

with quiet():
    import hapi

C2 = 1.438776877  # hc/k in cm K
T_REF = 296.0  # K, the temperature of HITRAN's strengths and widths
DENSITY = 7.33893987e21  # molecules per cm3 at 1 atm and 1 K
DOPPLER = 4.30141566e-7  # 1/e half width over position, at 1 K and 1 dalton

_NUMBERS = {row[hapi.ISO_INDEX["mol_name"]]: number for (number, _), row in hapi.ISO.items()}
NAMES = {number: name for name, number in _NUMBERS.items()}


def molecule_number(name: str) -> int:
    """HITRAN's number for a formula in any letter case."""
    for known, number in _NUMBERS.items():
        if known.lower() == name.strip().lower():
            return number
    raise unknown_name("molecule", name, _NUMBERS)


def isotopologues_of(molecule: int) -> list[int]:
    """Those with both a mass and partition sums."""
    return [i for m, i in hapi.ISO if m == molecule and (m, i) in hapi.TIPS_2025_ISOQ_HASH]


def mass(molecule: int, isotopologue: int) -> float:
    return float(hapi.molecularMass(molecule, isotopologue))


def hottest(molecule: int, isotopologue: int) -> float:
    """The temperature at which the partition sums end."""
    return float(hapi.TIPS_2025_ISOT_HASH[molecule, isotopologue][-1])


def log_partition_ratio(molecule: int, isotopologue: int, temperature: Array) -> Array:
    """ln Q(296 K) / Q(T), from the TIPS-2025 tables."""
    known = np.asarray(hapi.TIPS_2025_ISOT_HASH[molecule, isotopologue], dtype=float)
    sums = np.asarray(hapi.TIPS_2025_ISOQ_HASH[molecule, isotopologue], dtype=float)
    logs = local_cubic(np.log([T_REF, *temperature]), np.log(known), np.log(sums.clip(1e-30)))
    return logs[0] - logs[1:]
