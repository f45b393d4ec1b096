"""The settings and parameters that all spectral models share."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveInt,
    StringConstraints,
)

from svpen_core import ForwardModel, Input, InputError, InputFile

from ._axis import convert_interval
from ._baseline import Baseline
from ._molecules import NAMES, molecule_number
from ._quantities import PER_LENGTH, Quantity
from ._slit import ANY_CASE, Slit

_interval = partial(Input, convert=convert_interval)
_POSITIVE = (0.0, float("inf"))
_ROLES = "temperature", "pressure", "mole_fraction", "path_length", "width_scale", "added_width"


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _distinct(values: list) -> list:
    if len(set(values)) < len(values):
        raise InputError("An entry is given twice. Remove one.")
    return values


def _keywords(sources: object) -> object:
    """`builtin` and `hitran` in any letter case; everything else is a path."""
    found = [
        str(source).lower() if str(source).lower() in ("builtin", "hitran") else Path(str(source))
        for source in _listed(sources)  # type: ignore[attr-defined]
    ]
    if sum(isinstance(source, str) for source in found) > 1:
        raise InputError('Give one of "builtin" and "hitran", not both.')
    return found


Molecule = Annotated[str, AfterValidator(lambda name: NAMES[molecule_number(name)])]
Layer = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9]*$")]
Source = Annotated[Literal["builtin", "hitran"] | InputFile, Field(union_mode="left_to_right")]
_SOME = BeforeValidator(_listed), AfterValidator(_distinct)


class SpectrumSettings(ForwardModel):
    molecule: Annotated[list[Molecule], *_SOME] = Field(min_length=1)
    """A formula such as "CO2", or a list of them, each with a parameter like mole_fraction_CO2."""
    lines: Annotated[list[Source], BeforeValidator(_keywords)] = Field(min_length=1)
    """A HITRAN, HITEMP, HAPI or CDSD file; "builtin" (approximate CO and CO2 lines); "hitran"
    (downloaded once); or a list of these."""
    quantity: Annotated[Quantity, ANY_CASE]
    """What the data hold: absorptivity, transmittance, absorbance (-ln), absorbance10 (-log10),
    coefficient, intensity (raw, with the source's spectrum in it), ringdown (times) or radiance."""
    isotopologues: Annotated[list[PositiveInt], *_SOME] = []
    """HITRAN's numbers of those to use, at natural abundance. By default, all in the list."""
    cutoff: NonNegativeFloat = 0.0
    """Leave out lines weaker than this at 296 K, in cm/molecule. It is only for reproducing another
    calculation, and biases hot spectra; lines that cannot matter are left out anyway."""
    extra_fields: bool = True
    """Use a list's own temperature exponent and shift for self broadening, and the temperature
    dependence of its shifts. False keeps to what a standard HITRAN record holds."""
    layers: Annotated[list[Layer], *_SOME] = []
    """Names of further layers between the gas and the detector. A layer "room" has the parameters
    room_temperature, room_pressure and so on."""
    baseline: Baseline | None = None
    """A polynomial or a spline, and etalons. It multiplies transmittance and intensity, and adds
    to the rest. Intensity gets a spline by default, and ring-down times a straight line."""
    slit: Slit | None = None
    """The instrument's slit function: a shape's name, or a table."""
    medium: Annotated[Literal["vacuum", "air"] | None, ANY_CASE] = None
    """Whether the axis holds wavelengths in vacuum or in standard air. By default vacuum, unless
    its unit is like "nm air"."""

    def inputs(self) -> dict[str, Input]:
        # One layer's length drops out of a quantity per length, unless a slit mixes its light.
        length = 1.0 if self.quantity in PER_LENGTH and not (self.slit or self.layers) else None
        kinds = {
            "temperature": Input("K", None, (1.0, float("inf")), "Gas temperature"),
            "pressure": Input("atm", None, _POSITIVE, "Total pressure"),
            "mole_fraction": Input("", None, (0.0, 1.0), "The rest of the gas broadens like air"),
            "path_length": Input("cm", length, _POSITIVE, "Length of the path through the gas"),
            "width_scale": Input("", 1.0, _POSITIVE, "Multiplies the list's collisional widths"),
            "added_width": _interval(
                "cm-1", 0.0, _POSITIVE, "Adds to every collisional half width"
            ),
        }
        found = {
            name: kinds[role]
            for layer in ["", *self.layers]
            for molecule in self.molecule
            for role, name in self._names(layer, molecule).items()
        }
        found["shift"] = _interval("cm-1", 0.0, summary="How far the axis reads too high")
        found["scale"] = Input("", 1.0, summary="Multiplies the spectrum")
        found["offset"] = Input("", 0.0, summary="Adds to the spectrum, in the data's unit")
        if self.slit:
            width = self.slit.measured[2] if self.slit.file else None
            unit = self.slit.unit or "cm-1"
            found["slit_width"] = _interval(unit, width, _POSITIVE, "Full width at half maximum")
        return found

    def _names(self, layer: str, molecule: str) -> dict[str, str]:
        """The parameters that describe one molecule in one layer, by their role."""
        names = {role: f"{layer}_{role}" if layer else role for role in _ROLES}
        if len(self.molecule) > 1:
            names["mole_fraction"] += f"_{molecule.replace('+', 'p')}"
        return names
