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
    def __init__(self, lines: Lines, backend: NumpyBackend) -> None:
        self.backend, self.listed = backend, shapes_of(lines)
        widths = np.array([lines.air_width, lines.self_width])
        usual = {"speed_width": (widths, np.array([lines.air_exponent, lines.self_exponent]))}
        self.laws = {}
        """Values, values for a unit of the stand-in, and exponents: (partners, 1, lines) each."""
        for shape in SHAPES:
            values, exponents = (
                np.array([lines.extra(f"{partner}_{shape}{part}", 0) for partner in _PARTNERS])
                for part in ("", "_exponent")
            )
            unit, exponent = usual.get(shape, (1.0, 1.0))
            parts = (
                values,
                np.where(values == 0, unit, 0),
                np.where(values == 0, exponent, exponents),
            )
            self.laws[shape] = [backend.put(part[:, None]) for part in parts]

    def wanted(self, state: Mapping[str, Array], names: Sequence[str]) -> list[str]:
        """The shapes to compute: perhaps mixing, and of the others all or none."""
        speed = stands_in(state, names) or any(shape != "mixing" for shape in self.listed)
        return [shape for shape in SHAPES if (shape in self.listed if shape == "mixing" else speed)]

    def __call__(
        self, shape: str, state: Mapping[str, Array], names: Sequence[str]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Its values (states, lines), and its slope along each of `names` that it depends on."""

        def column(values: Array) -> Tensor:
            return self.backend.put(values[:, None])

        kelvin, pressure = column(state["temperature"]), column(state["pressure"])
        fraction = column(state["mole_fraction"])
        values, unit, exponents = self.laws[shape]
        cooling = self.backend.xp.exp(-exponents * self.backend.xp.log(kelvin / T_REF))
        role = next((role for role in STAND_INS if STAND_INS[role] == shape), "")
        if role in state:
            values = values + unit * column(state[role])
        scale = column(state["width_scale"]) if shape == "speed_width" else 1.0
        per_atm = values * cooling

        def mixed(of_each: Tensor) -> Tensor:
            return of_each[0] * (1 - fraction) + of_each[1] * fraction

        # As for the Lorentz width, the Doppler slope holds half of each width's own growth.
        growth = -exponents if shape == "mixing" else -exponents - 0.5
        slopes = {
            "temperature": lambda: mixed(per_atm * growth) * pressure * scale / kelvin,
            "pressure": lambda: mixed(per_atm) * scale,
            "mole_fraction": lambda: (per_atm[1] - per_atm[0]) * pressure * scale,
            role: lambda: mixed(unit * cooling) * pressure * scale,
        }
        if shape == "speed_width":
            slopes["width_scale"] = lambda: mixed(per_atm) * pressure
        found = mixed(per_atm) * pressure * scale
        return found, {name: slopes[name]() for name in names if name in slopes}
