"""Spectral lines, in HITRAN's units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING

import numpy as np

from svpen_core import Array, Indices, Mask

if TYPE_CHECKING:
    from .._gas.vibration import Vibration

REACH = 300.0
"""Lines up to this many cm-1 from the data count, with their whole wings."""


@dataclass(frozen=True)
class Lines:
    """One array a property. Widths and shifts are in cm-1/atm at 296 K."""

    molecule: Indices
    isotopologue: Indices
    position: Array
    strength: Array
    """At 296 K, in cm/molecule, with the isotopologue's natural abundance included."""
    energy: Array
    air_width: Array
    self_width: Array
    air_exponent: Array
    self_exponent: Array
    air_shift: Array
    self_shift: Array
    air_drift: Array
    """The change of the shift with each kelvin."""
    self_drift: Array
    extras: Mapping[str, Array] = field(default_factory=dict)
    """Further columns by HAPI's names, and vibrational quanta. NaN where a line has no value."""
    vibration: "Vibration | None" = None
    """How the vibrational levels are populated, if that is not at the gas's temperature."""

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, chosen: Mask | Indices) -> "Lines":
        extras = {name: column[chosen] for name, column in self.extras.items()}
        columns = {name: getattr(self, name)[chosen] for name in _COLUMNS}
        return Lines(**columns, extras=extras, vibration=self.vibration)

    def extra(self, name: str, otherwise: Array | float = np.nan) -> Array:
        """One of `extras`, with `otherwise` for the lines that lack it."""
        column = self.extras.get(name, np.full(len(self), np.nan))
        return np.where(np.isnan(column), otherwise, column)

    def between(self, low: float, high: float) -> "Lines":
        return self[(self.position >= low) & (self.position <= high)]

    def standard(self) -> "Lines":
        """With only what a 160-character HITRAN record holds."""
        zero = np.zeros(len(self))
        quanta = {name: column for name, column in self.extras.items() if name in QUANTA}
        unshifted = replace(self, self_shift=zero, air_drift=zero, self_drift=zero)
        return replace(unshifted, self_exponent=self.air_exponent, extras=quanta)

    @staticmethod
    def join(parts: Sequence["Lines"]) -> "Lines":
        names = dict.fromkeys(name for part in parts for name in part.extras)
        extras = {name: np.concatenate([part.extra(name) for part in parts]) for name in names}
        columns = {name: np.concatenate([getattr(p, name) for p in parts]) for name in _COLUMNS}
        return Lines(**columns, extras=extras, vibration=parts[0].vibration)


_COLUMNS = [column.name for column in fields(Lines) if column.name not in ("extras", "vibration")]
QUANTA = ("upper_stretch", "lower_stretch", "upper_bend", "lower_bend")
"""A diatomic molecule's v is its stretch. For CO2 that is v3, and the bend is 2 v1 + v2."""
