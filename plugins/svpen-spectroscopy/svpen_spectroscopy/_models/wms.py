"""The `wms` model."""

from dataclasses import replace
from typing import Literal

from svpen_core import Input, InputError

from .._instrument.axis import convert_interval
from .._instrument.modulation import Modulation
from .nuisance import SCALE_OF_2F_OVER_1F
from .spectrum import Absorption

_POSITIVE = (0.0, float("inf"))


class Wms(Absorption):
    """Wavelength modulation spectroscopy: 2f over 1f, against the laser's mean wavenumber.

    Its parameters are those of `absorption`, with modulation_depth (cm-1), intensity_modulation
    and intensity_phase (degrees); then, if wanted, second_modulation and second_phase.
    """

    quantity: Literal["2f/1f"] = "2f/1f"  # type: ignore[assignment]
    """The magnitude of the second harmonic over that of the first."""
    subtracted: bool = True
    """The data have had the laser's own 2f/1f, with no gas, subtracted as a vector."""

    def _instrument_inputs(self) -> dict[str, Input]:
        if self.slit:
            raise InputError("A modulated laser has no slit. For its own width, free added_width.")
        summary = "The amplitude of the wavenumber"
        usual = super()._instrument_inputs()
        return usual | {
            "scale": replace(usual["scale"], sd=self.doubt("scale", SCALE_OF_2F_OVER_1F)),
            "modulation_depth": Input("cm-1", None, _POSITIVE, summary, convert=convert_interval),
            "intensity_modulation": Input("", None, (0.0, 2.0), "Its amplitude over the mean"),
            "intensity_phase": Input("degree", None, summary="Its lead on the wavenumber"),
            "second_modulation": Input("", 0.0, (0.0, 1.0), "The intensity's own amplitude at 2f"),
            "second_phase": Input("degree", 0.0, summary="Its phase"),
        }

    def _make_instrument(self) -> Modulation:
        return Modulation(self._wavenumber, self._pivot, self._setup.ranges, self.subtracted)
