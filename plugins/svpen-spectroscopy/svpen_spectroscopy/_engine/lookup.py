"""Look-up tables in front of a short sum, whose time would go into starting its many small steps.

A table is a Chebyshev series in those of the temperature, the mole fraction and the pressure that
vary. It serves one corner of the box of all other parameters: a fixed one has only one value, and
a nuisance parameter is tried only at the two ends of its range. Which states are looked up follows
from the box alone, so results do not depend on the order of the calls.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from svpen_core import Array

from .._molecules import DENSITY
from .bounds import Box
from .chebyshev_grid import ChebyshevGrid
from .cross_section import CrossSection

# The nodes along each parameter at first, and the factor by which too few are increased.
_FIRST_NODES, _GROWTH = {"temperature": 16, "mole_fraction": 5, "pressure": 7}, 1.4
# For the last terms of a series, in the units of `Bounds`: a tenth of what one line may err by.
_TOLERANCE = 1e-6
# The most nodes times the size of the sum. A table then takes some milliseconds, as the plan does.
_MAX_WORK = 2**18
_NO_EFFECT = "pivot", "path_length", "abundance"  # on a cross-section

Corner = tuple[float, ...]


class Lookup:
    """Called like the `CrossSection`, to which it passes the states that no table serves."""

    def __init__(self, section: CrossSection, box: Box, saturates: bool) -> None:
        self.section, self.box = section, box
        self.axes = [role for role in _FIRST_NODES if box[role][0] < box[role][1]]
        self.low, self.high = np.reshape([box[role] for role in self.axes], (-1, 2)).T[..., None]
        self.held = [role for role in box if role not in (*self.axes, *_NO_EFFECT)]
        self.corners = set(itertools.product(*({*box[role]} for role in self.held)))
        most = math.prod(box[role][1] for role in ("pressure", "mole_fraction", "path_length"))
        column = DENSITY * most / box["temperature"][0]
        self.opaque = 1 / column if saturates and column > 0 else np.inf
        """The least cross-section that can give unit optical depth."""
        self.tables: dict[Corner, Array | None] = {}
        """The coefficients, for the corners that were asked for; None if they do not converge."""

    def __call__(self, state: Mapping[str, Array], names: Sequence[str]) -> Array:
        groups = self._groups(state) if self.axes and {*names} <= {*self.axes} else {}
        if not (any(groups) and self._grid):
            return self.section(state, names)
        terms = self._grid.terms(state, names)
        found = np.empty((*terms.shape[:2], self.section.points))
        for corner, rows in groups.items():
            at = slice(None) if len(groups) == 1 else rows
            if corner is not None and (table := self._table(corner, self._grid)) is not None:
                found[:, at] = terms[:, at] @ table
            else:
                found[:, at] = self.section({role: own[at] for role, own in state.items()}, names)
        return found

    def _groups(self, state: Mapping[str, Array]) -> dict[Corner | None, list[int]]:
        """The states' places by corner, with None for the others; empty if none is at a corner."""
        groups: dict[Corner | None, list[int]] = {}
        corners = [*zip(*[state[role].tolist() for role in self.held], strict=True)]
        if self.corners.isdisjoint(corners):
            return groups
        values = np.array([state[role] for role in self.axes])
        inside = ((values >= self.low) & (values <= self.high)).all(axis=0).tolist()
        for row, corner in enumerate(corners):
            served = inside[row] and corner in self.corners
            groups.setdefault(corner if served else None, []).append(row)
        return groups

    @cached_property
    def _grid(self) -> ChebyshevGrid | None:
        """With enough nodes for the lowest corner, if that many are affordable."""
        counts, corner = {role: _FIRST_NODES[role] for role in self.axes}, min(self.corners)
        while math.prod(counts.values()) * self.section.size <= _MAX_WORK:
            grid = ChebyshevGrid(self.box, counts)
            table, coarse = self._tabulate(corner, grid)
            if not coarse:
                self.tables[corner] = table
                return grid
            counts = counts | {role: round(_GROWTH * counts[role]) for role in coarse}
        return None

    def _table(self, corner: Corner, grid: ChebyshevGrid) -> Array | None:
        if corner not in self.tables:
            table, coarse = self._tabulate(corner, grid)
            self.tables[corner] = None if coarse else table
        return self.tables[corner]

    def _tabulate(self, corner: Corner, grid: ChebyshevGrid) -> tuple[Array, list[str]]:
        """The coefficients, and the parameters along which they have not converged."""
        count = math.prod(grid.counts.values())
        held = {role: np.full(count, value) for role, value in zip(self.held, corner, strict=True)}
        values = self.section(held | grid.nodes(), ())[0]
        table, unit = grid.coefficients(values), min(abs(values).max(axis=1).min(), self.opaque)
        tails = grid.tails(table)
        return table, [role for role, tail in tails.items() if not tail <= _TOLERANCE * unit]
