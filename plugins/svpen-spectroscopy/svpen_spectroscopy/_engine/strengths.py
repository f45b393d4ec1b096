"""Each line's area, widths and pressure shift at a batch of states, with their slopes."""

from collections.abc import Mapping, Sequence

import numpy as np

from svpen_core import Array

from .._gas.vibration import ROLES, Populations
from .._interpolation import chebyshev_nodes
from .._lines.collisions import shapes_of
from .._lines.table import Lines
from .._molecules import C2, DOPPLER, T_REF, log_partition_ratio, mass
from .backend import NumpyBackend, Tensor
from .shapes import STAND_INS, Shapes, stands_in

AREA_UNIT = 1e-22
"""Areas are counted in this many cm/molecule, which keeps them within single precision."""
_DEGREES = np.arange(20)

Slopes = dict[str, Tensor]
"""Factors of the terms that `profiles.Evaluator` returns; their sum is one slope."""


class Partition:
    """ln Q(296)/Q(T) of each isotopologue, as a smooth series over a range of temperatures."""

    def __init__(self, lines: Lines, low: float, high: float) -> None:
        self.present = np.flatnonzero(np.bincount(lines.isotopologue))
        self.middle, self.radius = np.log(low * high) / 2, max(np.log(high / low) / 2, 1e-3)
        nodes = chebyshev_nodes(2 * len(_DEGREES))
        temperatures = np.exp(self.middle + self.radius * nodes)
        molecule = int(lines.molecule[0])
        ratios = [log_partition_ratio(molecule, int(i), temperatures) for i in self.present]
        self.series = self._basis(nodes).T @ np.transpose(ratios) / len(_DEGREES)
        self.series[0] /= 2
        self.slope = np.polynomial.chebyshev.chebder(self.series) / self.radius
        self.masses = np.array([mass(molecule, int(i)) for i in self.present])

    @staticmethod
    def _basis(scaled: Array) -> Array:
        return np.cos(np.arccos(scaled)[:, None] * _DEGREES)

    def basis(self, log_temperature: Array) -> Array:
        return self._basis((log_temperature - self.middle) / (self.radius * (1 + 1e-12)))


class Strengths:
    def __init__(
        self, lines: Lines, partition: Partition, warmest: float, backend: NumpyBackend
    ) -> None:
        self.partition, self.warmest, self.backend = partition, warmest, backend
        put, kind = backend.put, np.searchsorted(partition.present, lines.isotopologue)
        # Counting from the warmest state keeps the exponents of hot lines small where they matter.
        log_area = (
            np.log(lines.strength / (np.pi * AREA_UNIT))
            - np.log(-np.expm1(-C2 * lines.position / T_REF))
            - C2 * lines.energy * (1 / warmest - 1 / T_REF)
        )
        one_hot = kind == np.arange(len(partition.present))[:, None]
        self.log_area = put(np.vstack([log_area, -C2 * lines.energy, one_hot]))
        self.quantum = put(-C2 * lines.position)
        self.widths = put(np.array([lines.air_width, lines.self_width])[:, None])
        self.exponents = put(-np.array([lines.air_exponent, lines.self_exponent])[:, None])
        shifts = lines.air_shift, lines.self_shift, lines.air_drift, lines.self_drift
        self.shifts = put(np.array([*shifts, np.ones(len(lines))]))
        self.drifts = lines.air_drift.any() or lines.self_drift.any()
        self.doppler = put(DOPPLER * lines.position / np.sqrt(partition.masses[kind]))
        self.lines, self.populations = lines, lines.vibration and Populations(lines)
        self.plain = not shapes_of(lines)
        self.shapes: dict[bool, Shapes] = {}
        """Without and with stand-ins."""

    def __call__(
        self, state: Mapping[str, Array], names: Sequence[str] = ()
    ) -> tuple[dict[str, Tensor], list[Slopes]]:
        """What `profiles.Evaluator` needs of each line, (states, lines), and the slopes by name.

        That is the "area" over pi, the "lorentz" and "doppler" widths, the "centre" less the
        position, and those of `SHAPES` that this state has.
        """
        found, slopes = self._voigt(state, names)
        stand_in = stands_in(state, names)
        if self.plain and not stand_in:
            return found, slopes
        if stand_in not in self.shapes:
            self.shapes[stand_in] = Shapes(self.lines, self.backend, stand_in)
        shapes, changes = self.shapes[stand_in](state, names)
        return found | shapes, [a | b for a, b in zip(slopes, changes, strict=True)]

    def _voigt(
        self, state: Mapping[str, Array], names: Sequence[str]
    ) -> tuple[dict[str, Tensor], list[Slopes]]:
        xp, put = self.backend.xp, self.backend.put
        kelvin, pressure = state["temperature"], state["pressure"]
        fraction, scale = state["mole_fraction"], state["width_scale"]
        log_kelvin = np.log(kelvin)
        basis = self.partition.basis(log_kelvin)
        own = pressure * fraction
        air, warming = pressure - own, kelvin - T_REF
        columns = [1 / kelvin, log_kelvin - np.log(T_REF), np.sqrt(kelvin), air * scale]
        columns += [own * scale, air, own, air * warming, own * warming, state["shift"]]
        columns += [state["added_width"]]
        columns += [
            np.ones(len(kelvin)),
            1 / kelvin - 1 / self.warmest,
            *(basis @ self.partition.series).T,
        ]
        rows = put(np.array(columns))
        inverse, log_ratio, root = rows[:3, :, None]

        log_area, populations = rows[11:].T @ self.log_area, self.populations
        if populations:
            excess, stimulated = map(put, populations(state))
            log_area += excess
        else:
            stimulated = -xp.expm1(self.quantum * inverse)
        area = xp.exp(log_area) * stimulated
        unit_widths = xp.exp(self.exponents * log_ratio)
        unit_widths *= self.widths
        widths = unit_widths * rows[3:5, :, None]
        lorentz = widths[0] + widths[1]
        lorentz += (added := rows[10, :, None])
        centre = rows[5:10].T @ self.shifts
        found = {"area": area, "lorentz": lorentz, "centre": centre, "doppler": root * self.doppler}

        def along_population(role: str) -> Tensor:
            assert populations
            return put(populations.slope(state, role))

        def along_partial_pressures(of_air: Array, of_self: Array, shifting: bool) -> Slopes:
            change = put(np.array([of_air, of_self, of_air * warming, of_self * warming]))
            weighted = unit_widths * change[:2, :, None]
            slope = {"lorentz": weighted[0] + weighted[1]}
            if shifting:
                slope["lorentz"] *= put(scale[:, None])
                slope["centre"] = (2 * change).T @ self.shifts[:4]
            return slope

        def along_temperature() -> Slopes:
            # A profile scales with its widths: the Doppler slope follows from the others.
            growth = (basis[:, :-1] @ self.partition.slope).T
            changes = put(np.array([-0.5 + 0 * kelvin, -1 / kelvin, *growth]) / kelvin)
            of_area = changes[1:].T @ self.log_area[1:] + changes[0, :, None]
            if populations:
                of_area += along_population("temperature")
            else:
                of_area += (1 / stimulated - 1) * self.quantum * inverse**2
            of_widths = widths * (self.exponents - 0.5)
            of_lorentz = (of_widths[0] + of_widths[1] - added / 2) * inverse
            drift = {"centre": (2 * rows[5:7]).T @ self.shifts[2:4]} if self.drifts else {}
            return {"area": of_area, "lorentz": of_lorentz, "doppler": inverse, **drift}

        slopes = {
            "temperature": along_temperature,
            "pressure": lambda: along_partial_pressures(1 - fraction, fraction, True),
            "mole_fraction": lambda: along_partial_pressures(-pressure, pressure, True),
            "width_scale": lambda: along_partial_pressures(air, own, False),
            "added_width": lambda: {"lorentz": 1 + 0 * inverse},
            "shift": lambda: {"centre": 2 + 0 * inverse},
            "vibrational_temperature": lambda: {"area": along_population(ROLES["stretch"])},
            "bending_temperature": lambda: {"area": along_population(ROLES["bend"])},
        }
        return found, [{} if name in STAND_INS else slopes[name]() for name in names]
