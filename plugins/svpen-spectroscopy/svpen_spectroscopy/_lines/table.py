"""Spectral lines, in HITRAN's units."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from svpen_core import Array, Indices, Mask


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

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, chosen: Mask | Indices) -> "Lines":
        return Lines(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def between(self, low: float, high: float) -> "Lines":
        return self[(self.position >= low) & (self.position <= high)]

    def standard(self) -> "Lines":
        """With only what a 160-character HITRAN record holds."""
        zero = np.zeros(len(self))
        return replace(
            self, self_exponent=self.air_exponent, self_shift=zero, air_drift=zero, self_drift=zero
        )

    @staticmethod
    def join(parts: Sequence["Lines"]) -> "Lines":
        names = [field.name for field in fields(Lines)]
        return Lines(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))
