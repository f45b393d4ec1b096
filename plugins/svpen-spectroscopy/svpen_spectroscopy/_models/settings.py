"""The settings and parameters that all spectral models share."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
)

from svpen_core import Array, ForwardModel, Input, InputError, InputFile

from .._gas.own_line import PROPERTIES
from .._gas.vibration import ROLES, Distribution, modes_of
from .._instrument.axis import convert_interval, wavenumbers
from .._instrument.baseline import Baseline
from .._instrument.quantities import PER_LENGTH, RATIOS, Quantity
from .._instrument.slit import ANY_CASE, Slit
from .._molecules import NAMES, molecule_number
from .._readers.ftir import slit_of
from . import nuisance
from .nuisance import AxisErrors, Nuisance

_interval = partial(Input, convert=convert_interval)
_POSITIVE = (0.0, float("inf"))
_ROLES = "temperature", "pressure", "mole_fraction", "path_length", "width_scale", "added_width"
_SHAPES = "speed_dependence", "narrowing"
_VIBRATIONAL = (1.0, 30_000.0)
_MOST_STRETCH = 0.2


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


def _as_shares(bath: object) -> object:
    return {bath: 1.0} if isinstance(bath, str) else bath


def _as_names(exact: object) -> object:
    return list(get_args(Nuisance)) if str(exact).lower() == "all" else _listed(exact)


Molecule = Annotated[str, AfterValidator(lambda name: NAMES[molecule_number(name)])]
Layer = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9]*$")]
Source = Annotated[Literal["builtin", "hitran"] | InputFile, Field(union_mode="left_to_right")]
_SOME = BeforeValidator(_listed), AfterValidator(_distinct)


class SpectrumSettings(ForwardModel):
    beyond_voigt: ClassVar[bool] = True
    """It computes speed dependence, narrowing and line mixing."""
    _axis_errors: AxisErrors = AxisErrors()

    molecule: Annotated[list[Molecule], *_SOME] = Field(min_length=1)
    """A formula such as "CO2", or a list of them, each with a parameter like mole_fraction_CO2."""
    lines: Annotated[list[Source], BeforeValidator(_keywords)] = Field(min_length=1)
    """A HITRAN, HITEMP, HAPI, CDSD or MATS file, perhaps compressed; "builtin" (approximate CO
    and CO2 lines); "hitran" (downloaded once); or a list of these."""
    quantity: Annotated[Quantity, ANY_CASE]
    """What the data hold: absorptivity, transmittance, absorbance (-ln), absorbance10 (-log10),
    coefficient, intensity (raw, with the source's spectrum in it), ringdown (times) or radiance."""
    isotopologues: Annotated[list[PositiveInt], *_SOME] = []
    """HITRAN's numbers of those to use, at natural abundance. By default, all in the list."""
    abundances: Annotated[list[PositiveInt], *_SOME] = []
    """Isotopologues of the first molecule that get a parameter such as abundance_2: their amount
    over that at HITRAN's natural abundance."""
    bath: Annotated[dict[str, PositiveFloat], BeforeValidator(_as_shares)] = Field(
        default={"air": 1.0}, min_length=1
    )
    """What surrounds the molecule, by the list's names: "He", or shares like { CO2 = 9, air = 1 }.
    Further layers are in air."""
    vibration: Annotated[Distribution | None, ANY_CASE] = None
    """How the vibrational levels are populated out of equilibrium. `temperature` is then that of
    rotation, beside vibrational_temperature and, for CO2, bending_temperature."""
    free_lines: dict[Layer, PositiveFloat] = {}
    """Lines with parameters of their own, by a name and their position in the list, in cm-1.
    { a = 6359.967 } gives a_position, a_strength, a_width and more."""
    cutoff: NonNegativeFloat = 0.0
    """Leave out lines weaker than this at 296 K, in cm/molecule. It is only for reproducing another
    calculation, and biases hot spectra; lines that cannot matter are left out anyway."""
    extra_fields: bool = True
    """Use a list's speed dependence, narrowing and line mixing, and its further fields for self
    broadening and shifts. False keeps to what a standard HITRAN record holds."""
    layers: Annotated[list[Layer], *_SOME] = []
    """Names of further layers between the gas and the detector. A layer "room" has the parameters
    room_temperature, room_pressure and so on."""
    baseline: Baseline | None = None
    """A polynomial or a spline, and etalons. It multiplies transmittance and intensity, and adds
    to the rest. Intensity gets a spline by default, and ring-down times a straight line."""
    exact: Annotated[list[Nuisance], BeforeValidator(_as_names)] = []
    """Nuisance parameters that are known exactly, or "all". The others are fitted or widen the
    error bars."""
    slit: Slit | None = None
    """The instrument's slit function: a shape's name, or a table. An OPUS file brings its own."""
    medium: Annotated[Literal["vacuum", "air"] | None, ANY_CASE] = None
    """Whether the axis holds wavelengths in vacuum or in standard air. By default vacuum, unless
    its unit is like "nm air"."""

    def for_data(self, axis: Array | None, axis_unit: str, files: Sequence[Path]) -> Self:
        wavenumber = wavenumbers(axis, axis_unit, in_air=False)
        own = self.model_copy(update={"slit": slit_of(files, axis, self.slit)})
        own._axis_errors = AxisErrors.of(wavenumber, bool(own.slit), self.quantity in PER_LENGTH)
        return own

    @property
    def multiplies(self) -> bool:
        """Whether there is a baseline, and it multiplies the light."""
        return self.quantity == "intensity" or (
            self.quantity == "transmittance" and bool(self.baseline)
        )

    def doubt(self, name: str, sd: float) -> float | None:
        """The deviation of a nuisance parameter, unless it is exact."""
        return None if name in self.exact else sd

    def default_parameters(self) -> dict[str, Any]:
        """A raw sweep's axis is too often too far off for a correction to first order."""
        fitted = self._axis_errors.fitted() if self.multiplies else {}
        return {name: table for name, table in fitted.items() if self.doubt(name, 1)}

    def inputs(self) -> dict[str, Input]:
        # One layer's length drops out of a quantity per length, unless a slit mixes its light.
        length = 1.0 if self.quantity in PER_LENGTH and not (self.slit or self.layers) else None
        kinds = {
            "temperature": Input("K", None, (1.0, float("inf")), "Gas temperature"),
            "pressure": Input("atm", None, _POSITIVE, "Total pressure"),
            "mole_fraction": Input("", None, (0.0, 1.0), "The rest of the gas is the bath"),
            "path_length": Input("cm", length, _POSITIVE, "Length of the path through the gas"),
            "width_scale": Input("", 1.0, _POSITIVE, "Multiplies the list's collisional widths"),
            "added_width": _interval(
                "cm-1", 0.0, _POSITIVE, "Adds to every collisional half width"
            ),
            "speed_dependence": Input(
                "", 0.0, (0.0, 0.6), "Over the width, where the list has none"
            ),
            "narrowing": Input("cm-1/atm", 0.0, (0.0, 1.0), "Dicke's, where the list has none"),
            "vibrational_temperature": Input("K", None, _VIBRATIONAL, "For CO2, that of v3"),
            "bending_temperature": Input("K", None, _VIBRATIONAL, "That of v1 and v2", True),
        }
        found = {
            name: kinds[role]
            for layer in ["", *self.layers]
            for molecule in self.molecule
            for role, name in self.names_in(layer, molecule).items()
        }
        for name in self.abundance_names(self.molecule[0]).values():
            found[name] = Input("", 1.0, _POSITIVE, "Over the natural abundance")
        for label in self.free_lines:
            if label in self.layers:
                raise InputError(f"'{label}' names both a line and a layer. Rename one.")
            found |= {f"{label}_{key}": kind for key, kind in PROPERTIES.items()}
        found |= self._instrument_inputs()
        usual = {"width_scale": nuisance.WIDTH_SCALE, "speed_dependence": nuisance.SPEED_DEPENDENCE}
        usual |= {"shift": self._axis_errors.shift, "stretch": self._axis_errors.stretch}
        zero = nuisance.ZERO_OF_A_DETECTOR if self.multiplies else nuisance.ZERO_OF_A_RATIO
        probe = nuisance.PROBE if self.differentiable else 1.0
        for name, sd in (usual | {"zero_level": zero}).items():
            if name in found:
                found[name] = replace(found[name], sd=self.doubt(name, sd), probe=probe)
        return found

    def _instrument_inputs(self) -> dict[str, Input]:
        limits = -_MOST_STRETCH, _MOST_STRETCH
        found = {
            "shift": _interval("cm-1", 0.0, summary="How far the axis reads too high"),
            "stretch": Input("", 0.0, limits, "By what share the axis's intervals read too long"),
            "scale": Input("", 1.0, summary="Multiplies the spectrum"),
            "offset": Input("", 0.0, summary="Adds to the spectrum, in the data's unit"),
        }
        if self.quantity in (*RATIOS, "intensity"):
            summary = "The signal with no light, as a share of the source's"
            found["zero_level"] = Input("", 0.0, (-0.5, float("inf")), summary)
        if slit := self.slit:
            nominal = slit.width if slit.resolution else None
            sd = self.doubt("slit_width", nuisance.SLIT_WIDTH * nominal) if nominal else None
            found["slit_width"] = _interval(
                slit.unit or "cm-1", slit.width, _POSITIVE, "Full width at half maximum", sd=sd
            )
        return found

    def names_in(self, layer: str, molecule: str) -> dict[str, str]:
        """The parameters that describe one molecule in one layer, by their role."""
        roles = [*_ROLES, *(_SHAPES if self.beyond_voigt else ())]
        if self.vibration and not layer:
            roles += [ROLES[mode] for mode in modes_of(molecule)]
        names = {role: f"{layer}_{role}" if layer else role for role in roles}
        if len(self.molecule) > 1:
            names["mole_fraction"] += f"_{molecule.replace('+', 'p')}"
        return names

    def abundance_names(self, molecule: str) -> dict[int, str]:
        """By isotopologue, for those that have a parameter."""
        own = self.abundances if molecule == self.molecule[0] else []
        return {isotopologue: f"abundance_{isotopologue}" for isotopologue in own}
