"""A line whose own parameters are fitted, in place of those that the list has for it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from svpen_core import Array, Input, InputError

from .._engine.backend import NumpyBackend
from .._engine.bounds import Box
from .._engine.speed_dependence import SpeedDependent
from .._engine.strengths import AREA_UNIT, Partition, Strengths
from .._instrument.axis import at_rest, convert_interval
from .._lines.sources import LineList
from .._lines.table import Lines
from .._molecules import DENSITY

_POSITIVE = (0.0, np.inf)
PROPERTIES = {
    "position": Input("cm-1", None, _POSITIVE, "At zero pressure", True, convert=convert_interval),
    "strength": Input("cm", None, _POSITIVE, "Per molecule at 296 K, as HITRAN's", True),
    "width": Input("cm-1/atm", None, _POSITIVE, "Half width in the bath gas at 296 K", True),
    "self_width": Input("cm-1/atm", None, _POSITIVE, "Half width in the pure gas at 296 K", True),
    "exponent": Input("", None, summary="Of 296 K / T, for `width`", optional=True),
    "pressure_shift": Input("cm-1/atm", None, summary="In the bath gas", optional=True),
    "speed_dependence": Input("", None, (0.0, 0.6), "Its share of `width`", True),
    "narrowing": Input("cm-1/atm", None, _POSITIVE, "Rate of velocity-changing collisions", True),
    "mixing": Input("1/atm", None, summary="First-order line mixing", optional=True),
}
"""A line "a" has the parameters a_position, a_strength and so on. Any left out is the list's."""
_COLUMNS = {"position": "position", "strength": "strength", "width": "air_width"}
_COLUMNS |= {"self_width": "self_width", "exponent": "air_exponent", "pressure_shift": "air_shift"}
_MATCH = 0.005  # cm-1; of the lines this close to the stated position, the strongest is meant
# Slopes are central differences, with steps of this share of each value or of these sizes.
_STEP = 1e-5
_SIZES = {"position": 0.1, "shift": 0.1, "stretch": 0.1}
_LEAST_SIZE = 1e-3


def find_line(lists: Sequence[LineList], label: str, position: float) -> tuple[int, int]:
    """The places of the list, and of the line within it."""
    found = [
        (source.lines.strength[place], number, place)
        for number, source in enumerate(lists)
        for place in np.flatnonzero(abs(source.lines.position - position) <= _MATCH).tolist()
    ]
    if not found:
        positions = np.concatenate([source.lines.position for source in lists])
        nearest = positions[abs(positions - position).argmin()]
        raise InputError(
            f"The line '{label}' is not in the list at {position:.4f} cm-1. The nearest one is at "
            f"{nearest:.4f} cm-1."
        )
    return max(found)[1:]


class OwnLine:
    """Adds its optical depth as a `Gas` does, by the exact profile at every point."""

    def __init__(
        self, label: str, source: LineList, names: Mapping[str, str], ranges: Box, pivot: float
    ) -> None:
        """`source` holds just this line, and `names` are those of its gas."""
        self.source, self.pivot, self.backend = source, pivot, NumpyBackend()
        self.own = {key: name for key in PROPERTIES if (name := f"{label}_{key}") in ranges}
        self.names = names
        low, high = np.clip(ranges[names["temperature"]], *source.temperatures)
        self.partition, self.warmest = Partition(source.lines, 0.999 * low, 1.001 * high), high

    def prepare(self, points: Array) -> None:
        self.points = points

    def add_depth(self, total: Array, state: Mapping[str, Array], names: Sequence[str]) -> None:
        used = [*self.names.values(), *self.own.values()]
        varied = [name for name in names if name in used]
        sizes = {name: _SIZES.get(role) for role, name in [*self.names.items(), *self.own.items()]}
        sides = np.vstack([np.zeros(len(varied)), np.eye(len(varied)), -np.eye(len(varied))])
        for row in range(total.shape[1]):
            near = {name: np.full(len(sides), state[name][row]) for name in used}
            steps = [sizes[k] or abs(state[k][row]) or self._least(k) for k in varied]
            for name, step, side in zip(varied, steps, sides.T, strict=True):
                near[name] = near[name] + _STEP * step * side
            value, *others = self._depths(near)
            total[0, row] += value
            for name, step, above, below in zip(
                varied, steps, others, others[len(varied) :], strict=False
            ):
                total[1 + names.index(name), row] += (above - below) / (2 * _STEP * step)

    def _least(self, name: str) -> float:
        strength = name == self.own.get("strength")
        return float(self.source.lines.strength[0]) if strength else _LEAST_SIZE

    def _depths(self, state: Mapping[str, Array]) -> Array:
        """Shape (states, points). Each state has its own version of the line."""
        gas = {role: state[name] for role, name in self.names.items()}
        own = {key: state[name] for key, name in self.own.items()}
        count = len(gas["temperature"])
        if own.keys() & {"width", "self_width"}:  # the scale is the list's error, and not theirs
            gas["width_scale"] = np.ones(count)
        zero, strength = np.zeros(count), own.pop("strength", self.source.lines.strength)
        lines = _altered(self.source.lines[np.zeros(count, np.intp)], own)
        unit = replace(lines, strength=np.full(count, AREA_UNIT))
        found = Strengths(unit, self.partition, self.warmest, self.backend)(gas | {"shift": zero})[
            0
        ]
        line = dict.fromkeys(["speed_width", "speed_shift", "narrowing"], zero[:, None])
        line |= {name: values.diagonal()[:, None] for name, values in found.items()}
        points = at_rest(self.points, self.pivot, gas.get("shift", zero), gas.get("stretch", zero))
        distance = points - lines.position[:, None] - line["centre"]
        column = DENSITY * gas["pressure"] * gas["mole_fraction"] * gas["path_length"]
        column *= strength * gas.get("abundance", 1.0) / gas["temperature"]
        return SpeedDependent(self.backend)(distance, line, ())["area"] * column[:, None]


def _altered(lines: Lines, own: Mapping[str, Array]) -> Lines:
    changed = replace(lines, **{_COLUMNS[key]: own[key] for key in own if key in _COLUMNS})  # type: ignore[arg-type]
    extras = dict(lines.extras)
    if "speed_dependence" in own or "air_speed_width" in extras:
        listed = lines.extra("air_speed_width", 0) / np.maximum(lines.air_width, 1e-300)
        extras["air_speed_width"] = own.get("speed_dependence", listed) * changed.air_width
        exponent = lines.extra("air_speed_width_exponent", lines.air_exponent)
        extras["air_speed_width_exponent"] = own.get("exponent", exponent)
    for shape in own.keys() & {"narrowing", "mixing"}:
        extras[f"air_{shape}"] = own[shape]
        extras[f"air_{shape}_exponent"] = lines.extra(f"air_{shape}_exponent", 1.0)
    return replace(changed, extras=extras)
