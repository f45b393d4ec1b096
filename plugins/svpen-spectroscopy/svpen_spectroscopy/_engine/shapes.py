"""Each line's speed dependence, narrowing and mixing at a batch of states, with their slopes."""

from collections.abc import Mapping, Sequence

import numpy as np

from svpen_core import Array, Mask

from .._lines.collisions import SHAPES, shapes_of
from .._lines.table import Lines
from .._molecules import T_REF
from .backend import NumpyBackend, Tensor

STAND_INS = {"speed_dependence": "speed_width", "narrowing": "narrowing"}
"""Parameters that give a shape to the lines for which the list has none."""
_PARTNERS = "air", "self"


def stands_in(state: Mapping[str, Array], names: Sequence[str]) -> bool:
    """Whether any of `STAND_INS` counts, in a value or in a slope."""
    return any(role in names or np.count_nonzero(state.get(role, ())) for role in STAND_INS)


def has_own_speed(lines: Lines) -> Mask:
    """The lines to which the list itself gives speed dependence or narrowing."""
    names = [f"{gas}_{shape}" for gas in _PARTNERS for shape in SHAPES if shape != "mixing"]
    return np.any([lines.extra(name, 0) for name in names], axis=0)


class Shapes:
    """Those of `SHAPES` that count: perhaps mixing, and of the others all or none."""

    def __init__(self, lines: Lines, backend: NumpyBackend, stand_in: bool) -> None:
        listed = shapes_of(lines)
        speed = stand_in or any(shape != "mixing" for shape in listed)
        self.names = [s for s in SHAPES if (s in listed if s == "mixing" else speed)]
        self.backend, laws = backend, [_law(lines, shape) for shape in self.names]
        self.values, self.units, self.exponents = (
            backend.put(np.stack(part, axis=1)[:, :, None]) for part in zip(*laws, strict=True)
        )
        """Those of `_law`, with the shape (partners, shapes, 1, lines)."""
        # As for the Lorentz width, the Doppler slope holds half of each width's own growth.
        halves = np.array([0.0 if shape == "mixing" else 0.5 for shape in self.names])
        self.growth = -self.exponents - backend.put(halves[:, None, None])
        self.roles = {role: self.names.index(shape) for role, shape in STAND_INS.items() if speed}

    def __call__(
        self, state: Mapping[str, Array], names: Sequence[str]
    ) -> tuple[dict[str, Tensor], list[dict[str, Tensor]]]:
        """Each one's values (states, lines), and their slopes along each of `names`."""
        put, xp, kelvin = self.backend.put, self.backend.xp, state["temperature"]
        roles = {role: at for role, at in self.roles.items() if role in state}
        stand_ins, scales = np.zeros((2, len(self.names), len(kelvin), 1))
        scales += 1
        for role, at in roles.items():
            stand_ins[at, :, 0] = state[role]
        if scaled := "speed_width" in self.names:  # it comes first
            scales[0, :, 0] = state["width_scale"]
        own = state["pressure"] * state["mole_fraction"]
        pressures = put(np.array([state["pressure"] - own, own])[:, None, :, None])
        cooling = xp.exp(self.exponents * put(np.log(T_REF / kelvin)[:, None]))
        unscaled = (self.values + self.units * put(stand_ins)) * cooling
        per_atm = unscaled * (scale := put(scales))
        of_each = per_atm * pressures

        def summed(of_each: Tensor) -> dict[str, Tensor]:
            return dict(zip(self.names, of_each[0] + of_each[1], strict=True))

        def along(name: str) -> dict[str, Tensor]:
            if name == "temperature":
                return summed(of_each * self.growth / put(kelvin[:, None]))
            if name == "pressure":
                fraction = state["mole_fraction"]
                return summed(per_atm * put(np.array([1 - fraction, fraction])[:, None, :, None]))
            if name == "mole_fraction":
                return summed(per_atm * put(np.outer([-1, 1], state["pressure"])[:, None, :, None]))
            if name == "width_scale" and scaled:
                return {"speed_width": summed(unscaled * pressures)["speed_width"]}
            if name in roles:
                shape = STAND_INS[name]
                return {shape: summed(self.units * cooling * scale * pressures)[shape]}
            return {}

        return summed(of_each), [*map(along, names)]


def _law(lines: Lines, shape: str) -> tuple[Array, Array, Array]:
    """Values, values for a unit of the stand-in, and exponents: (partners, lines) each."""
    values, exponents = (
        np.array([lines.extra(f"{partner}_{shape}{part}", 0) for partner in _PARTNERS])
        for part in ("", "_exponent")
    )
    unit, usual = np.ones((2, *values.shape))
    if shape == "speed_width":
        unit = np.array([lines.air_width, lines.self_width])
        usual = np.array([lines.air_exponent, lines.self_exponent])
    return values, np.where(values == 0, unit, 0), np.where(values == 0, usual, exponents)
