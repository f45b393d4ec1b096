"""Approximate lines of CO and of the 4.3 um band of CO2, computed from molecular constants.

CO's Dunham coefficients are those of Guelachvili et al., J. Mol. Spectrosc. 98, 64 (1983). Every
other coefficient is an effective value fitted to HITRAN lines, and holds only within its set.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from svpen_core import Array

from .._molecules import C2, T_REF
from .table import QUANTA, Lines

# Y[k][l] multiplies (v + 1/2)^k (J (J + 1))^l.
_DUNHAM = np.array(
    [
        [0, 1.931280862, -6.120747566e-6, 5.335386989e-12],
        [2169.813079, -1.750410135e-2, 9.449843093e-10, -1.512462732e-13],
        [-13.28790587, 5.422101371e-7, -1.430768382e-10, 0],
        [1.041444739e-2, 1.311844382e-8, 0, 0],
        [6.921598529e-5, 1.401093703e-9, 0, 0],
        [1.657890319e-7, 0, 0, 0],
    ]
)

# The Hamiltonian misplaces hot bands by about 0.03 cm-1, so the strong ones have their own
# constants. Keys are the lower state's (2 v1 + v2, l, v3, rank, is an e level); values are the
# band's origin, B, 1e3 (B - B'), 1e7 D and 1e7 (D' - D).
_STRONG_BANDS = {
    (0, 0, 0, 1, True): (2349.1428, 0.390216, 3.0777, 1.330, -0.0038),
    (1, 1, 0, 1, True): (2336.6328, 0.390635, 3.0469, 1.349, -0.0061),
    (1, 1, 0, 1, False): (2336.6326, 0.391252, 3.0645, 1.357, -0.0037),
    (2, 0, 0, 2, True): (2327.4326, 0.390460, 2.9788, 1.528, 0.0053),
    (2, 0, 0, 1, True): (2326.5981, 0.390170, 3.1260, 1.113, -0.0073),
    (2, 2, 0, 1, True): (2324.1413, 0.391695, 3.0316, 1.438, -0.0169),
    (2, 2, 0, 1, False): (2324.1411, 0.391664, 3.0311, 1.376, -0.0069),
    (0, 0, 1, 1, True): (2324.1832, 0.387141, 3.0753, 1.328, -0.0033),
    (3, 1, 0, 2, True): (2315.2361, 0.390744, 2.9663, 1.489, -0.0305),
    (3, 1, 0, 2, False): (2315.2357, 0.391683, 2.9861, 1.546, -0.0022),
    (3, 1, 0, 1, True): (2313.7735, 0.390404, 3.0449, 1.244, -0.0173),
    (3, 1, 0, 1, False): (2313.7735, 0.391331, 3.0990, 1.204, -0.0098),
    (3, 3, 0, 1, True): (2311.6683, 0.392384, 3.0027, 1.417, -0.0140),
    (3, 3, 0, 1, False): (2311.6683, 0.392384, 3.0027, 1.417, -0.0140),
    (1, 1, 1, 1, True): (2311.7018, 0.387592, 3.0451, 1.346, -0.0050),
    (1, 1, 1, 1, False): (2311.7018, 0.388190, 3.0618, 1.356, -0.0031),
    (4, 0, 0, 3, True): (2305.2562, 0.391090, 2.9124, 1.752, -0.0001),
}
_TOP_ENERGY = 14000.0
_TOP_J = 220


def _lines(
    molecule: int,
    position: Array,
    energy: Array,
    moment: Array,
    widths: tuple[Array, Array, Array],
    shift: float,
    stretch: Array,
    bend: Array,
) -> Lines:
    """`moment` is the squared dipole times the Hönl-London factor and abundance, over Q(296)."""
    population = np.exp(-C2 * energy / T_REF) * -np.expm1(-C2 * position / T_REF)
    air, own, exponent = widths
    ones, zero = np.ones(len(position), dtype=np.intp), np.zeros(len(position))
    strength = 4.16238e-19 * position * moment * population
    return Lines(
        molecule * ones, ones, position, strength, energy, air, own, exponent, exponent,
        zero + shift, zero, zero, zero,
        dict(zip(QUANTA, (stretch + 1, stretch, bend, bend), strict=True)),
    )  # fmt: skip


@cache
def _carbon_monoxide() -> Lines:
    def level(v: Array, j: Array) -> Array:
        return np.polynomial.polynomial.polyval2d(v + 0.5, j * (j + 1), _DUNHAM)

    v, m = (grid.ravel() for grid in np.meshgrid(np.arange(20.0), np.r_[-120.0:0, 1:122]))
    j = np.where(m > 0, m - 1, -m)
    lower = level(v, j)
    dipole = 0.10768**2 * (v + 1) * (1 - 0.00388 * v) * (1 + 2.77e-4 * m)
    u = np.minimum(abs(m), 60)
    air = 0.04798 + 0.03165 * np.exp(-u / 10.46) - 1.499e-4 * u
    own = -0.12405 + 0.20836 * np.exp(-u / 55.71) + 1.588e-3 * u
    position = level(v + 1, j + np.sign(m)) - lower
    moment = 0.986544 / 107.42 * abs(m) * dipole
    widths = air, own, 0.745 - 0.0021 * u
    return _lines(5, position, lower - lower.min(), moment, widths, -0.003, v, 0 * v)


@cache
def _fermi_levels(polyad: int, ell: int, v3: int) -> Array:
    """Energies (J, rank) of the CO2 states with 2 v1 + v2 = polyad, the highest first."""
    v1 = np.arange((polyad - ell) // 2 + 1.0)
    v2 = polyad - 2 * v1
    j = np.arange(_TOP_J + 2.0)[:, None]
    x = j * (j + 1) - ell**2
    vibration = (
        v1 * (1341.21 - 2.9719 * v1 - 0.038434 * v2 - 19.214 * v3)
        + v2 * (667.229 + 0.22521 * v2 - 12.5423 * v3)
        + v3 * (2361.6203 - 12.4767 * v3 + (0.07821 * v1 + 0.013785 * v2) * v3)
        + v3 * (-0.028744 * v2**2 + 0.03857 * ell**2 + 0.11547 * v1 * v2)
        + 0.34124 * ell**2
    )
    rotation = (
        0.3902189
        - 1.074e-3 * v1
        + v2 * (7.4455e-4 + 2.057e-4 * v1 - 5.2336e-5 * v2)
        + v3 * (-3.0774e-3 + 7.085e-6 * v1 + 2.697e-5 * v2 - 6.126e-7 * v3)
        + 4.5037e-5 * ell**2
    )
    diagonal = vibration + rotation * x - (1.3337e-7 + 3.18e-9 * v2 - 4.0284e-10 * v3) * x**2
    if ell == 1:
        sign = np.where((j + ell + v3) % 2, 1, -1)
        diagonal += sign * (6.2455e-4 - 2.1465e-5 * v3) * (v2 + 1) * j * (j + 1) / 4
    fermi = -52.2521 + 0.14654 * v1 + 0.37392 * (v2 + 2) + 0.59846 * v3 + 7.1496e-5 * x
    coupling = 0.5 * np.sqrt(v1 * ((v2 + 2) ** 2 - ell**2)) * fermi
    matrix = diagonal[..., None] * np.eye(len(v1)) + coupling[..., None] * np.eye(len(v1), k=-1)
    return np.linalg.eigvalsh(matrix)[:, ::-1]


def _asymmetric_stretch(polyad: int, ell: int, v3: int, step: int) -> Array:
    """One branch from v3 to v3 + 1, in rows: position, energy, moment, |m|, v3 and polyad."""
    lower, upper = _fermi_levels(polyad, ell, v3), _fermi_levels(polyad, ell, v3 + 1)
    j = np.arange(ell + (step < 0), _TOP_J + 1)
    j = j if ell else j[(j + v3) % 2 == 0]
    energy = lower[j]
    position = upper[j + step] - energy
    m = {-1: -j, 0: 0 * j, 1: j + 1}[step]
    honl = (m**2 - ell**2) / abs(m) if step else ell**2 * (2 * j + 1) / (j * (j + 1))
    for (*state, rank, e_level), (origin, b, db, d, dd) in _STRONG_BANDS.items():
        if step and state == [polyad, ell, v3]:
            chosen = ((j + ell + v3) % 2 == 0) == e_level
            low, up = (j * (j + 1.0))[chosen], ((j + step) * (j + step + 1.0))[chosen]
            stretch = 1e-7 * ((d + dd) * up**2 - d * low**2)
            position[chosen, rank - 1] = origin + (b - 1e-3 * db) * up - b * low - stretch
    dipole = (0.3218 * (1 - 1.863e-4 * m)) ** 2 * (v3 + 1) * (1 - 0.00834 * polyad - 0.0008 * v3)
    running = abs(m) if step else j
    moment = (honl * dipole)[:, None]
    rows = np.broadcast_arrays(position, energy, moment, running[:, None], v3, polyad)
    return np.array(rows)[:, energy < _TOP_ENERGY]


@cache
def _carbon_dioxide() -> Lines:
    position, energy, moment, u, stretch, bend = np.hstack(
        [
            _asymmetric_stretch(polyad, ell, v3, step)
            for v3 in range(7)
            for polyad in range(int((_TOP_ENERGY - 2250 * v3) / 620) + 1)
            for ell in range(polyad % 2, polyad + 1, 2)
            for step in ((-1, 0, 1) if ell else (-1, 1))
        ]
    )
    capped = np.minimum(u, 120)
    air = 0.0751 + 0.0255 * np.exp(-u / 10.3) - 1.51e-4 * capped
    own = 0.0806 + 0.0382 * np.exp(-u / 40) - 2.39e-4 * capped
    widths = air, own, 0.714 - 3.72e-4 * capped
    return _lines(2, position, energy, 0.984204 / 286.09 * moment, widths, -0.0031, stretch, bend)


@dataclass(frozen=True)
class Builtin:
    """A computed list, and the conditions for which it was checked against real lines."""

    compute: Callable[[], Lines]
    window: tuple[float, float]
    temperatures: tuple[float, float]


BUILTIN = {
    "CO2": Builtin(_carbon_dioxide, window=(2325, 2400), temperatures=(100, 4000)),
    "CO": Builtin(_carbon_monoxide, window=(1950, 2300), temperatures=(100, 9000)),
}
