"""How far an axis, a zero level, the widths and the line shape are usually off."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from svpen_core import Array

Nuisance = Literal[
    "shift", "stretch", "zero_level", "width_scale", "speed_dependence", "slit_width", "scale"
]

# One standard deviation of each.
WIDTH_SCALE = 0.05
SPEED_DEPENDENCE = 0.1  # its usual size, where a list leaves it out
ZERO_OF_A_RATIO = 0.02  # of the light; data that are a ratio have had a dark signal subtracted
ZERO_OF_A_DETECTOR = 0.04
SLIT_WIDTH = 0.03  # of an FTIR's nominal width, which its aperture and alignment add to
SCALE_OF_2F_OVER_1F = 0.03  # from the measured intensity modulation, and the gain at each harmonic
_SHIFT = 0.003  # cm-1, on a calibrated axis
_STRETCH = 0.02  # on an axis from an etalon or a tuning rate
# Such an axis comes from one sweep of a laser, which spans no more than this many cm-1.
SWEEP = 12.0
# Its position is sought within this many cm-1, and this share of its span more.
_DRIFT, _DRIFT_OF_SPAN = 0.05, 0.03
# The sum is planned for every value that may be tried, so they are tried at this share of those.
PROBE = 0.1


@dataclass(frozen=True)
class AxisErrors:
    shift: float = _SHIFT
    stretch: float = 0.0
    sweep: float = 0.0
    """The span in cm-1, if the axis is one sweep of a laser."""

    @classmethod
    def of(cls, wavenumber: Array, slit: bool, cavity: bool) -> "AxisErrors":
        """A spectrometer's axis is good to half a step, and a cavity's modes calibrate its own."""
        span, steps = float(np.ptp(wavenumber)), np.diff(np.unique(wavenumber))
        if not span:
            return cls()
        if span <= SWEEP and not (slit or cavity):
            return cls(_SHIFT, _STRETCH, span)
        shift = max(float(np.median(steps)) / 2, _SHIFT) if slit else _SHIFT
        return cls(shift, min(shift / span, _STRETCH))

    def fitted(self) -> dict[str, Any]:
        """The tables of parameters that follow a laser's sweep."""
        if not self.sweep:
            return {}
        drift = _DRIFT + _DRIFT_OF_SPAN * self.sweep
        return {
            "shift": {"bounds": (-drift, drift), "prior": (0.0, drift / 2)},
            "stretch": {"bounds": (-3 * _STRETCH, 3 * _STRETCH), "prior": (0.0, _STRETCH)},
        }
