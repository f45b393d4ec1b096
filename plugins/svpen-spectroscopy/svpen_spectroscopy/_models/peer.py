"""What the models that call other spectroscopy codes share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from svpen_core import Array, InputError

from .._engine.bounds import Box
from .._engine.plan import Plan
from .._gas.gas import Section
from .._instrument.axis import at_rest
from .._lines.table import Lines
from .._molecules import T_REF
from .spectrum import Spectrum


class PeerSection:
    """Another code's cross-section, one state at a time and without slopes."""

    def __init__(self, lines: Lines, points: Array, box: Box) -> None:
        self.lines, self.points, self.pivot = lines, points, box["pivot"][0]

    def true_points(self, state: Mapping[str, float]) -> Array:
        errors = np.array([[state["shift"]], [state.get("stretch", 0.0)]])
        return at_rest(self.points, self.pivot, *errors)[0]

    def compute(self, state: Mapping[str, float]) -> Array:
        raise NotImplementedError

    def widths(self, state: Mapping[str, float]) -> tuple[Array, Array]:
        """Air and self widths at 296 K and 1 atm, altered to give this state's own."""
        lines, ratio = self.lines, state["temperature"] / T_REF
        added, scale = state["added_width"] / (state["pressure"] or 1), state["width_scale"]
        return (
            lines.air_width * scale + added * ratio**lines.air_exponent,
            lines.self_width * scale + added * ratio**lines.self_exponent,
        )

    def __call__(self, states: Mapping[str, Array], names: Sequence[str]) -> Array:
        rows = zip(*(values.tolist() for values in states.values()), strict=True)
        return np.array([[self.compute(dict(zip(states, row, strict=True))) for row in rows]])


class Peer(Spectrum):
    beyond_voigt = False

    def _peer(self) -> type[PeerSection]:
        raise NotImplementedError

    def _section(self, lines: Lines, points: Array, box: Box) -> Section:
        if lines.vibration:
            raise InputError('A vibrational temperature needs use = "absorption" or "emission".')
        # These codes pay for every line, so they get those that can matter.
        needed = Plan(replace(lines, extras={}), points, box, self._saturates).lines
        return self._peer()(needed[np.argsort(needed.position)], points, box)
