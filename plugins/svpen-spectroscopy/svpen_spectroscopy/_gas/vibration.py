"""Vibrational levels that are populated at other temperatures than the rotation.

Under Boltzmann's distribution a mode's whole energy counts at its own temperature. Under Treanor's
only the harmonic part does, and the anharmonic part counts at the rotational one (Treanor, Rich and
Rehm, J. Chem. Phys. 48, 1798, 1968); past its minimum the population falls as 1 / v.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import logsumexp

from svpen_core import Array, InputError

from .._lines.table import Lines
from .._molecules import C2, NAMES, hapi

Distribution = Literal["boltzmann", "treanor"]
ROLES = {"stretch": "vibrational_temperature", "bend": "bending_temperature"}
"""The parameter that sets each mode's temperature."""

# Of the main isotopologue, in cm-1: a level's energy is G v - X v (v - 1), up to the last v here.
# CO2's symmetric stretch is in Fermi resonance with its bend, and counts as two quanta of that.
_MODES: dict[str, dict[str, tuple[float, float, int]]] = {
    "CO2": {"stretch": (2349.14, 12.47, 20), "bend": (667.38, 0.0, 60)},
    "CO": {"stretch": (2143.27, 13.24, 41)},
    "NO": {"stretch": (1876.0, 14.05, 26)},
    "OH": {"stretch": (3569.6, 82.9, 13)},
    "HF": {"stretch": (3961.4, 86.0, 19)},
    "HCl": {"stretch": (2886.0, 52.0, 17)},
}


@dataclass(frozen=True)
class Vibration:
    distribution: Distribution
    emitting: bool = False
    """The lines' areas are those of their emission, in units of 2 h c^2 nu^3."""


def modes_of(molecule: str) -> list[str]:
    if molecule not in _MODES:
        raise InputError(f"A vibrational temperature needs one of {', '.join(_MODES)}.")
    return list(_MODES[molecule])


def with_vibration(lines: Lines, vibration: Vibration, name: str) -> Lines:
    if np.isnan(lines.extra("lower_stretch")).all():
        raise InputError(
            f"The {name} lines have no vibrational quanta. Use HITRAN, HITEMP or CDSD records."
        )
    return replace(lines, vibration=vibration)


def _mass_factor(molecule: int, isotopologue: int) -> float:
    """The wavenumbers of the stretch and the bend are in proportion to this."""
    formula = hapi.ISO[molecule, isotopologue][hapi.ISO_INDEX["iso_name"]]
    total = 0.0
    for number, element, count, hydrogen in re.findall(r"\((\d+)(\w+)\)(2?)|([HD])", formula):
        mass = {"H": 1.008, "D": 2.014}.get(hydrogen) or int(number)
        # The carbon of CO2 moves against both oxygens at once.
        weight = 4 if element == "C" and NAMES[molecule] == "CO2" else int(count or 1)
        total += weight / mass
    return total**0.5


class Populations:
    """Of each line's two levels, relative to equilibrium at the rotational temperature."""

    def __init__(self, lines: Lines) -> None:
        assert lines.vibration
        molecule, self.vibration = int(lines.molecule[0]), lines.vibration
        present, self.kind = np.unique(lines.isotopologue, return_inverse=True)
        factors = np.array([_mass_factor(molecule, i) for i in present.tolist()])
        self.scale = factors[:, None] / _mass_factor(molecule, 1)
        self.modes, self.position = _MODES[NAMES[molecule]], lines.position
        self.roles = ["temperature", *(ROLES[mode] for mode in self.modes)]
        # A line with an unassigned level has no excess population, like the ground state.
        self.quanta = {}
        for mode, (_, _, last) in self.modes.items():
            both = np.array([lines.extra(f"{level}_{mode}") for level in ("lower", "upper")])
            self.quanta[mode] = np.nan_to_num(both + 0 * both[::-1]).clip(0, last).astype(np.intp)

    def __call__(self, state: Mapping[str, Array]) -> tuple[Array, Array]:
        """The logarithm of a factor on each area, and the share that stimulated emission leaves."""
        lower, upper = sum(
            self._excess(mode, state["temperature"], state[ROLES[mode]])[:, self.kind, quanta]
            for mode, quanta in self.quanta.items()
        ).swapaxes(0, 1)  # type: ignore[union-attr]
        upper = upper - C2 * self.position / state["temperature"][:, None]
        if self.vibration.emitting:
            return upper, np.ones(upper.shape)
        return lower, -np.expm1(upper - lower)

    def _excess(self, mode: str, rotational: Array, own: Array) -> Array:
        """Logarithms, of shape (states, isotopologues, quanta)."""
        quantum, anharmonicity, last = self.modes[mode]
        v = np.arange(last + 1.0)
        quantum, defect = quantum * self.scale, anharmonicity * self.scale**2
        rotational, own = rotational[:, None, None], own[:, None, None]
        energy = quantum * v - defect * v * (v - 1)
        logs = -C2 * energy / own
        if self.vibration.distribution == "treanor" and anharmonicity:
            least = quantum * rotational / (2 * defect * own) + 0.5
            held = np.minimum(v, least)
            logs = -C2 * (quantum * held / own - defect * held * (held - 1) / rotational)
            logs -= np.log(np.maximum(v / least, 1))
        # 2 v1 + v2 = n has this many states, with v2 + 1 for each v1.
        states = (v // 2 + 1) * ((v + 1) // 2 + 1) if mode == "bend" else np.ones(len(v))
        in_equilibrium = -C2 * energy / rotational
        sums = [logsumexp(part, -1, states, keepdims=True) for part in (logs, in_equilibrium)]
        return logs - sums[0] - (in_equilibrium - sums[1])

    def slope(self, state: Mapping[str, Array], role: str) -> Array:
        """Of the logarithm of both factors together, along a temperature."""
        step = 1e-6 * state[role]
        below, above = (self({**state, role: state[role] + side * step}) for side in (-1, 1))
        change = above[0] - below[0] + 2 * (above[1] - below[1]) / (above[1] + below[1])
        return change / (2 * step[:, None])
