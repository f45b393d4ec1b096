"""The notes that go with every result, and the remarks on one."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from svpen_core import Array, Setup

from .._gas.path import Path
from .._instrument.axis import air_index, is_wavelength
from .._instrument.baseline import Baseline
from .._lines.completeness import thin_above

if TYPE_CHECKING:
    from svpen_core import Result

    from .._models.settings import SpectrumSettings

_QUANTITIES = {
    "coefficient": "absorption coefficient",
    "ringdown": "ring-down time",
    "absorbance10": "decadic absorbance",
}
_LIKE_AIR = 0.3  # a shift within this share of the air's is blamed on that


class Words:
    def __init__(
        self, settings: "SpectrumSettings", path: Path, setup: Setup, wavenumber: Array
    ) -> None:
        self.settings, self.path, self.unit = settings, path, setup.axis_unit
        self.fixed = {name: low for name, (low, _) in setup.ranges.items()}
        self.window = float(wavenumber.min()), float(wavenumber.max())
        stated = settings.medium or "air" in self.unit.lower() or "vac" in self.unit.lower()
        self.medium_assumed = is_wavelength(self.unit) and not stated

    def titles(self) -> tuple[str, str]:
        axis = "frequency" if "Hz" in self.unit else "wavenumber"
        quantity = _QUANTITIES.get(self.settings.quantity, self.settings.quantity)
        return "wavelength" if is_wavelength(self.unit) else axis, quantity

    def notes(self, profiles: Sequence[str], baseline: Baseline | None) -> list[str]:
        lists = [gas.source for gas in self.path.layers[""]]
        notes = [
            f"{s.name} lines from {s.origin}. {p}" for s, p in zip(lists, profiles, strict=True)
        ]
        for source in lists:
            first, last = source.lines.position.min(), source.lines.position.max()
            if self.window[0] < first - 5 or self.window[1] > last + 5:
                notes.append(
                    f"The data reach beyond the {source.name} lines, which span {first:.0f}-"
                    f"{last:.0f} cm-1 here. Check that the list was not cut short."
                )
        if not self.unit:
            notes.append("The axis has no unit and was read as cm-1.")
        if self.medium_assumed:
            notes.append(
                'Wavelengths were read as in vacuum. If they are in air, set medium = "air".'
            )
        if baseline and baseline.spline and not getattr(self.settings.baseline, "spline", None):
            notes.append(f"The baseline is a spline with knots {baseline.spline:g} cm-1 apart.")
        if (slit := self.settings.slit) and slit.resolution:
            notes.append(
                f"The slit is that of {slit.apodisation} apodisation at a resolution of "
                f"{slit.resolution:g} cm-1."
            )
        return notes

    @cached_property
    def _thin(self) -> list[tuple[str, float, str]]:
        """Of each list that is too thin when hot: the parameter, its limit and the remark."""
        found = []
        for gas in self.path.gases:
            role = "vibrational_temperature" if gas.source.lines.vibration else "temperature"
            kelvin, cut = thin_above(gas.source.lines, self.window, gas.box[role][1])
            if np.isfinite(kelvin):
                remark = (
                    f"The {gas.source.name} list is too thin for this {gas.names[role]}: it is cut "
                    f"at {cut:.0e} cm/molecule at 296 K, and here the lines below that matter from "
                    f"about {kelvin:.0f} K. The error bars do not allow for them. Use HITEMP."
                )
                found.append((gas.names[role], kelvin, remark))
        return found

    def remarks(self, result: "Result") -> list[str]:
        remarks = [
            remark
            for name, kelvin, remark in self._thin
            if result.state.get(name, self.fixed[name]) >= kelvin
        ]
        if self.medium_assumed:
            middle = np.asarray(np.mean(self.window))
            in_air = middle * (air_index(middle) - 1)
            shift = result.nuisance.get("shift", result.state.get("shift", 0.0))
            if abs(shift - in_air) < _LIKE_AIR * in_air:
                remarks.append('The shift is that of wavelengths in air. Set medium = "air".')
        return remarks
