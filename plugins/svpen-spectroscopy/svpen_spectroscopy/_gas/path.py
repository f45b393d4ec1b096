"""The layers of gas between source and detector, and the light that leaves them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from svpen_core import Array, InputError

from .._engine.bounds import Box, line_widths
from .._instrument.quantities import radiate, radiate_from
from .._lines.collisions import in_bath
from .._lines.sources import LineList
from .._lines.table import Lines
from .._molecules import C2, T_REF
from .gas import Gas, Section
from .own_line import OwnLine, find_line
from .vibration import Vibration, with_vibration

if TYPE_CHECKING:
    from .._models.settings import SpectrumSettings

_PIVOT_KELVIN = 700.0  # between a cell and a flame, so that the pivot does not depend on the bounds


def pivot_of(lists: Sequence[LineList], window: tuple[float, float]) -> float:
    """About which the axis is stretched: the strongest line in view, which then stays in place."""
    lines = Lines.join([found.lines.between(*window) for found in lists])
    cooling = C2 * (1 / _PIVOT_KELVIN - 1 / T_REF)
    sizes = np.log(lines.strength + 1e-300) - cooling * lines.energy
    return float(lines.position[sizes.argmax()] if len(lines) else np.mean(window))


class Path:
    """`layers` has each layer's molecules whole. `parts` has them as they are computed."""

    def __init__(
        self,
        settings: "SpectrumSettings",
        lists: Sequence[LineList],
        ranges: Box,
        axis: Mapping[str, str],
        pivot: float,
        make: Callable[[Lines, Array, Box], Section],
    ) -> None:
        """`axis` names the parameters that move the lines, unless an instrument sees to those."""
        self.settings, self.ranges, self.pivot, self.make = settings, ranges, pivot, make
        self.own = {k: find_line(lists, k, at) for k, at in settings.free_lines.items()}
        if len(set(self.own.values())) < len(self.own):
            raise InputError("Two of free_lines are the same line. Remove one.")
        self.layers = {
            layer: [self._gas(layer, source, axis) for source in lists]
            for layer in ["", *settings.layers]
        }
        for gases in self.layers.values():
            names = [gas.names["mole_fraction"] for gas in gases]
            if sum(ranges[name][0] for name in names) > 1 + 1e-9:
                raise InputError(f"{' and '.join(names)} add up to more than 1. Lower them.")
        self.gases = [gas for gases in self.layers.values() for gas in gases]
        self.parts = {layer: list(self._parts(gases)) for layer, gases in self.layers.items()}
        self.emitters: list[Gas | OwnLine] = []
        if settings.vibration and settings.quantity == "radiance":
            self.emitters = list(self._parts(self.layers[""], Vibration(settings.vibration, True)))

    def _gas(self, layer: str, source: LineList, axis: Mapping[str, str]) -> Gas:
        names = {**self.settings.names_in(layer, source.name), **axis}
        if "bending_temperature" in names and "bending_temperature" not in self.ranges:
            names["bending_temperature"] = names["vibrational_temperature"]
        # A parameter that stays at zero costs nothing.
        idle = "stretch", "speed_dependence", "narrowing"
        names = {k: v for k, v in names.items() if k not in idle or any(self.ranges.get(v, ()))}
        low, high = self.ranges[names["temperature"]]
        kelvin = np.sqrt(low * high) if np.isfinite(high) else T_REF
        bath = {"air": 1.0} if layer else self.settings.bath
        lines = in_bath(source.lines, bath, kelvin, source.name)
        if self.settings.vibration and not layer:
            lines = with_vibration(lines, Vibration(self.settings.vibration), source.name)
        return Gas(replace(source, lines=lines), names, self.ranges, self.make, self.pivot)

    def _parts(
        self, gases: list[Gas], vibration: Vibration | None = None
    ) -> Iterator[Gas | OwnLine]:
        """Each isotopologue with an abundance of its own, and each free line, is a part."""
        for number, gas in enumerate(gases):
            lines = replace(gas.source.lines, vibration=vibration or gas.source.lines.vibration)
            own = {label: at for label, (source, at) in self.own.items() if source == number}
            shares = self.settings.abundance_names(gas.source.name)
            kinds = np.where(np.isin(lines.isotopologue, list(shares)), lines.isotopologue, 0)
            if missing := [kind for kind in shares if kind not in kinds]:
                raise InputError(
                    f"The lines near the data have no isotopologue {missing[0]} of "
                    f"{gas.source.name}. Take it from abundances, or use a list that has it."
                )
            for kind in (0, *shares):
                names = {**gas.names, "abundance": shares[kind]} if kind else gas.names
                chosen = kinds == kind
                for label in [label for label, at in own.items() if chosen[at]]:
                    chosen[own[label]] = False
                    source = replace(gas.source, lines=lines[np.array([own[label]])])
                    yield OwnLine(label, source, names, self.ranges, self.pivot)
                if chosen.any():
                    source = replace(gas.source, lines=lines if chosen.all() else lines[chosen])
                    yield Gas(source, names, self.ranges, self.make, self.pivot)

    def prepare(self, points: Array) -> None:
        self.points = points
        for part in [*self.emitters, *(part for parts in self.parts.values() for part in parts)]:
            part.prepare(points)

    def line_widths(self, window: tuple[float, float]) -> Array:
        """Half widths of the lines that show, across the allowed states."""
        return np.hstack([line_widths(g.source.lines, g.likely_box(), window) for g in self.gases])

    def _depth(
        self, parts: Sequence[Gas | OwnLine], state: Mapping[str, Array], names: Sequence[str]
    ) -> Array:
        total = np.zeros((1 + len(names), len(state["temperature"]), len(self.points)))
        for part in parts:
            part.add_depth(total, state, names)
        return total

    def depth(self, state: Mapping[str, Array], names: Sequence[str]) -> Array:
        """The optical depth of all layers: shape (1 + names, states, points)."""
        return self._depth([part for parts in self.parts.values() for part in parts], state, names)

    def radiance(self, state: Mapping[str, Array], names: Sequence[str]) -> Array:
        """What leaves the last layer, in mW/(cm2 sr cm-1)."""
        total = self._depth([], state, names)
        for layer, parts in self.parts.items():
            depth = self._depth(parts, state, names)
            if self.emitters and not layer:
                total = radiate_from(self._depth(self.emitters, state, names), depth, self.points)
                continue
            name = self.layers[layer][0].names["temperature"]
            row = 1 + names.index(name) if name in names else None
            total = radiate(total, depth, self.points, state[name], row)
        return total

    def depths(self, state: Mapping[str, Array]) -> dict[str, Array]:
        """At one state, that of each molecule in each layer."""
        return {
            f"{layer} {name}".strip(): self._depth(
                [part for part in parts if part.source.name == name], state, ()
            )[0, 0]
            for layer, parts in self.parts.items()
            for name in self.settings.molecule
        }
