"""What the models that call other spectroscopy codes share."""

from collections.abc import Mapping, Sequence

import numpy as np

from svpen_core import Array

from ._engine.bounds import Box
from ._engine.plan import Plan
from ._gas import Section
from ._lines.table import Lines
from ._molecules import T_REF
from ._spectrum import Spectrum


class PeerSection:
    """Another code's cross-section, one state at a time and without slopes."""

    def __init__(self, lines: Lines, points: Array, box: Box) -> None:
        self.lines, self.points = lines, points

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
    def _peer(self) -> type[PeerSection]:
        raise NotImplementedError

    def _section(self, lines: Lines, points: Array, box: Box) -> Section:
        # These codes pay for every line, so they get those that can matter.
        needed = Plan(lines, points, box, self._saturates).lines
        return self._peer()(needed[np.argsort(needed.position)], points, box)
