"""One molecule in one layer of the path: its optical depth."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from svpen_core import Array

from .._engine.bounds import Box
from .._lines.sources import LineList
from .._lines.table import Lines
from .._molecules import DENSITY

Section = Callable[[Mapping[str, Array], Sequence[str]], Array]
"""States and names in; the cross-section and its slopes along those names out."""

# A parameter without bounds is served cell by cell: each cell spans this ratio or, for the shift,
# this many cm-1. A state's cell depends on the state alone, so results do not depend on the order.
_CELLS = {"temperature": 2.0, "pressure": 8.0, "width_scale": 8.0, "path_length": 8.0}
_CELLS |= {"added_width": 8.0, "shift": 0.5}
_LEAST = -6  # the cell that reaches down to zero
_KEPT_SECTIONS = 16
_AMOUNTS = "pressure", "mole_fraction", "path_length", "abundance"  # the depth is in proportion


class Gas:
    def __init__(
        self,
        source: LineList,
        names: Mapping[str, str],
        ranges: Box,
        make: Callable[[Lines, Array, Box], Section],
        pivot: float,
    ) -> None:
        """`names` gives the problem's name for each of the gas's own parameters."""
        self.source, self.names, self.make = source, names, make
        self.box = {role: ranges[name] for role, name in names.items()}
        self.box = {"shift": (0.0, 0.0), "pivot": (pivot, pivot)} | self.box
        source.check(names["temperature"], *self.box["temperature"])
        self.unbounded = [role for role in _CELLS if np.ptp(self.box[role]) == np.inf]
        self.ends = np.array([self.box[role] for role in _CELLS]).T[..., None]
        self.sections: dict[tuple[float, ...], Section] = {}

    def prepare(self, points: Array) -> None:
        self.points = points
        if not self.unbounded:
            self._section((np.inf,) * len(_CELLS))

    def likely_box(self) -> Box:
        """The declared ranges, with stand-ins for open ones that allow for the narrowest lines."""
        usual = {"temperature": (200.0, 300.0), "added_width": (0.0, 0.0), "shift": (0.0, 0.0)}
        return self.box | {role: usual.get(role, (0.0, 1.0)) for role in self.unbounded}

    def add_depth(self, total: Array, state: Mapping[str, Array], names: Sequence[str]) -> None:
        """Add the optical depth and its slopes to `total`: shape (1 + names, states, points)."""
        own = {role: state[name] for role, name in self.names.items()}
        if "shift" not in own:  # an instrument sees to it
            own["shift"] = np.zeros(total.shape[1])
        rows = {role: 1 + names.index(name) for role, name in self.names.items() if name in names}
        shaping = [role for role in rows if role not in ("path_length", "abundance")]
        section = self._cross_section(own, shaping, total.shape[2])
        density, factors = DENSITY / own["temperature"], {k: own[k] for k in _AMOUNTS if k in own}
        column = math.prod(factors.values(), start=density)
        for role in rows.keys() & factors:
            others = math.prod((factors[k] for k in factors if k != role), start=density)
            total[rows[role]] += section[0] * others[:, None]
        section *= column[:, None]
        if "temperature" in rows:
            total[rows["temperature"]] -= section[0] / own["temperature"][:, None]
        for row, part in zip([0, *map(rows.get, shaping)], section, strict=True):
            total[row] += part

    def _cross_section(self, state: dict[str, Array], names: list[str], points: int) -> Array:
        values = np.array([state[role] for role in _CELLS])
        inside = (values >= self.ends[0]) & (values <= self.ends[1])
        if not self.unbounded and inside.all():
            return self._section((np.inf,) * len(_CELLS))(state, names)
        coldest, warmest = self.source.temperatures
        possible = (values[0] >= coldest) & (values[0] <= warmest) & (values[1:-1] >= 0).all(0)
        possible &= np.isfinite(values).all(0)
        cells = np.array([_cell(role, row) for role, row in zip(_CELLS, values, strict=True)])
        cells[inside & np.isfinite(self.ends[1] - self.ends[0])] = np.inf
        found = np.full((1 + len(names), values.shape[1], points), np.nan)
        for key in np.unique(cells[:, possible], axis=1).T:
            rows = possible & (key == cells.T).all(1)
            part = {role: row[rows] for role, row in state.items()}
            found[:, rows] = self._section(tuple(key))(part, names)
        return found

    def _section(self, key: tuple[float, ...]) -> Section:
        """For one cell of each parameter; infinity stands for the declared range."""
        if key not in self.sections:
            box = dict(self.box)
            for (role, size), cell in zip(_CELLS.items(), key, strict=True):
                if cell < np.inf:
                    steps = cell - 0.5, cell + 0.5
                    low, high = (size * n if role == "shift" else size**n for n in steps)
                    box[role] = (0.0 if cell == _LEAST and role != "shift" else low, high)
            low, high = np.clip(box["temperature"], *self.source.temperatures)
            box["temperature"] = low, high
            if len(self.sections) == _KEPT_SECTIONS:
                del self.sections[next(iter(self.sections))]
            self.sections[key] = self.make(self.source.lines, self.points, box)
        return self.sections[key]


def _cell(role: str, values: Array) -> Array:
    if role == "shift":
        return np.round(values / _CELLS[role])
    return np.maximum(np.round(np.log(np.maximum(values, 1e-300)) / np.log(_CELLS[role])), _LEAST)
