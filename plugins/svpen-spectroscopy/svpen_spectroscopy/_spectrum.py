"""The spectral models: from a state to what the instrument records."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from svpen_core import Array, InputError, Mask, Setup

from ._axis import is_wavelength, wavenumbers
from ._baseline import MAX_NUMBERS, Baseline
from ._engine.bounds import Box, line_widths
from ._engine.cross_section import CrossSection
from ._gas import Gas, Section
from ._guess import alignment, thin_start
from ._lines.sources import REACH, load
from ._lines.table import Lines
from ._molecules import molecule_number
from ._quantities import (
    DEPTHS,
    PER_LENGTH,
    absorbed,
    light_path,
    log_of_measured,
    loss_of_measured,
    radiate,
    transmitted,
    unit_factor,
)
from ._settings import SpectrumSettings
from ._slit import Instrument

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from svpen_core import Result

_CHUNK = 2**17  # numbers in the spectra that are worked on at a time


class Spectrum(SpectrumSettings):
    """All but the cross-sections, which each subclass computes in its own way."""

    def _section(self, lines: Lines, points: Array, box: Box) -> Section:
        raise NotImplementedError

    def prepare(self, setup: Setup) -> None:
        self._setup = setup
        in_air = "air" in (self.medium or setup.axis_unit.lower())
        self._wavenumber = wavenumbers(setup.axis, setup.axis_unit, in_air)
        by_wavelength = is_wavelength(setup.axis_unit)
        if self.slit and by_wavelength and not self.slit.unit:
            raise InputError(
                'Say in which unit the slit\'s width is constant: slit = { ..., unit = "nm" } for '
                'a grating, or "cm-1" for a Fourier-transform spectrometer.'
            )
        if self.layers and self.quantity in PER_LENGTH:
            raise InputError(f"With layers the data cannot be a {self.quantity}. Use absorbance.")
        window = self._wavenumber.min(), self._wavenumber.max()
        molecules = [molecule_number(name) for name in self.molecule]
        self._lists = load(self.lines, molecules, self.isotopologues, self.cutoff, window)
        if not self.extra_fields:
            self._lists = [replace(found, lines=found.lines.standard()) for found in self._lists]
        for layer in ["", *self.layers]:
            names = [self._names(layer, molecule)["mole_fraction"] for molecule in self.molecule]
            if sum(setup.ranges[name][0] for name in names) > 1 + 1e-9:
                raise InputError(f"{' and '.join(names)} add up to more than 1. Lower them.")
        shift = {} if self.slit else {"shift": "shift"}
        self._layers = [
            [
                Gas(source, self._names(layer, source.name) | shift, setup.ranges, self._on_grid)
                for source in self._lists
            ]
            for layer in ["", *self.layers]
        ]
        self._instrument = self.slit and Instrument(self.slit, self._wavenumber, setup.ranges)
        grid = self._wavenumber
        if self._instrument:
            grid = self._instrument.grid(self._line_widths(self._instrument.window()).min())
        self._points, order = np.unique(grid, return_inverse=True)
        self._order = None if np.array_equal(self._points, grid) else order
        self._factor = unit_factor(self.quantity, setup.unit, self._points, by_wavelength)
        self._light_path = light_path(setup.unit) if self.quantity == "ringdown" else 0.0
        self._baseline = self.baseline or self._default_baseline(window)
        self._alignment = alignment(
            self._layers[0], self._wavenumber, self._blur, setup.ranges["shift"]
        )
        gases = [gas for layer in self._layers for gas in layer]
        self._thin_start = thin_start(gases, window) if self._saturates else {}
        # A baseline that multiplies the light adds to its logarithm.
        self._logarithmic = bool(self._baseline) and self.quantity in ("intensity", "transmittance")
        for gas in gases:
            gas.prepare()

    @property
    def _saturates(self) -> bool:
        """Whether weak features can matter beside far stronger ones, which turn black."""
        return bool(self.slit) or self.quantity not in DEPTHS

    @property
    def _blur(self) -> float:
        return self._instrument.half_width() if self._instrument else 0.0

    def _on_grid(self, lines: Lines, box: Box) -> Section:
        return self._section(lines, self._points, box)

    def _line_widths(self, window: tuple[float, float]) -> Array:
        """Half widths of the lines that show, across the allowed states."""
        gases = [gas for layer in self._layers for gas in layer]
        return np.hstack([line_widths(gas.source.lines, gas.likely_box(), window) for gas in gases])

    def _default_baseline(self, window: tuple[float, float]) -> Baseline | None:
        if self.quantity != "intensity":
            return Baseline(degree=1) if self.quantity == "ringdown" else None
        # Knots as close as they can be without the spline following the lines themselves.
        span = sum(np.ptp(self._wavenumber[inside]) for inside in self._windows())
        points = len(self._wavenumber)
        most = min(200, points / 30, MAX_NUMBERS / 2 / points)
        spacing = max(30 * np.hypot(np.median(self._line_widths(window)), self._blur), span / most)
        return Baseline(spline=float(f"{spacing:.2g}")) if span > spacing else Baseline(degree=2)

    def linear_terms(self) -> Array | None:
        return self._baseline.terms(self._wavenumber, self._windows()) if self._baseline else None

    def _windows(self) -> list[Mask]:
        """The points of each window; those that overlap count as one."""
        axis = np.asarray(self._setup.axis)
        windows = np.sort(np.reshape(self._setup.windows, (-1, 2)), axis=0)
        starts = windows[1:, 0][windows[1:, 0] > windows[:-1, 1]]
        labels = np.searchsorted(starts, axis, side="right")
        return [labels == label for label in np.unique(labels)]

    def simulate(self, **state: Any) -> Array:
        return self._stack(state, ())[0]

    def _stack(self, state: Mapping[str, Any], names: Sequence[str]) -> Array:
        """The output and its slopes along `names`, for one state or a batch."""
        shape = np.broadcast(*state.values()).shape
        table = np.empty((len(state), *(shape or (1,))))
        for row, value in enumerate(state.values()):
            table[row] = value
        step = max(self._states_at_once, _CHUNK // ((1 + len(names)) * len(self._points)))
        found = np.empty((1 + len(names), table.shape[1], len(self._wavenumber)))
        for start in range(0, table.shape[1], step):
            rows = slice(start, start + step)
            found[:, rows] = self._recorded(dict(zip(state, table[:, rows], strict=True)), names)
        return found if shape else found[:, 0]

    @property
    def _states_at_once(self) -> int:
        return 1 if self._setup.device == "cpu" else 2**24 // len(self._points)

    def _light(self, state: dict[str, Array], names: Sequence[str]) -> Array:
        """On the grid: the radiance that leaves the last layer, or else the optical depth."""
        shape = 1 + len(names), len(state["shift"]), len(self._points)
        total = np.zeros(shape)
        for layer in self._layers:
            depth = np.zeros(shape) if self.quantity == "radiance" else total
            for gas in layer:
                gas.add_depth(depth, state, names)
            if self.quantity == "radiance":
                name = layer[0].names["temperature"]
                row = 1 + names.index(name) if name in names else None
                total = radiate(total, depth, self._points, state[name], row)
        return total * self._factor if self.quantity == "radiance" else total

    def _recorded(self, state: dict[str, Array], names: Sequence[str]) -> Array:
        quantity, instrument = self.quantity, self._instrument
        stack = self._light(state, names)
        through_slit = instrument and quantity in DEPTHS
        if through_slit or quantity not in (*DEPTHS, "radiance"):
            stack = transmitted(stack)
        if self._order is not None:
            stack = stack.take(self._order, -1)
        if instrument:
            stack = instrument(stack, state, names)
        if through_slit:
            stack = absorbed(stack)
        if quantity == "absorptivity":
            stack = -stack
            stack[0] += 1
        if quantity in PER_LENGTH:
            stack /= state["path_length"][:, None]
            if "path_length" in names:
                stack[1 + names.index("path_length")] -= stack[0] / state["path_length"][:, None]
        factor = 1.0 if quantity == "radiance" else self._factor
        unscaled = stack[0] * factor if "scale" in names else None
        stack *= factor * state["scale"][:, None]
        stack[0] += state["offset"][:, None]
        for name, slope in (("scale", unscaled), ("offset", 1.0)):
            if name in names:
                stack[1 + names.index(name)] = slope
        return absorbed(stack) if self._logarithmic else stack

    def from_measured(self, values: Array, noise: Array | None) -> tuple[Array, Array | None]:
        if self._logarithmic:
            return log_of_measured(values, noise)
        if self._light_path:
            return loss_of_measured(values, noise, self._light_path)
        ranges = self._setup.ranges
        plain = not self._baseline and ranges["scale"] == (1, 1) and ranges["offset"] == (0, 0)
        share = self.quantity in ("transmittance", "absorptivity") and self._factor == 1
        if plain and share and (values.mean(1) > 1.5).all():
            raise InputError(
                f"A {self.quantity} cannot exceed 1, and these data reach {values.max():.4g}. If "
                'they are per cent, give the value unit = "%"; if raw, set quantity = "intensity".'
            )
        return values, noise

    def first_guess(self, values: Array, noise: Array | None) -> dict[str, Array]:
        guess = {name: np.full(len(values), value) for name, value in self._thin_start.items()}
        if self._alignment:
            dips = self.quantity in ("transmittance", "intensity")
            rows = np.nan_to_num(-self.to_measured(values) if dips else values)
            guess["shift"] = np.array([self._alignment(row) for row in rows])
        return guess

    def to_measured(self, outputs: Array) -> Array:
        if self._logarithmic:
            return np.exp(-outputs)
        return 1 / (self._light_path * outputs) if self._light_path else outputs

    def titles(self) -> tuple[str, str]:
        unit = self._setup.axis_unit
        axis = (
            "wavelength" if is_wavelength(unit) else "frequency" if "Hz" in unit else "wavenumber"
        )
        names = {"coefficient": "absorption coefficient", "ringdown": "ring-down time"}
        names["absorbance10"] = "decadic absorbance"
        return axis, names.get(self.quantity, self.quantity)

    def notes(self) -> list[str]:
        notes = [
            f"{source.name} lines from {source.origin}. {self._wings()}" for source in self._lists
        ]
        for source in self._lists:
            first, last = source.lines.position.min(), source.lines.position.max()
            if self._wavenumber.min() < first - 5 or self._wavenumber.max() > last + 5:
                notes.append(
                    f"The data reach beyond the {source.name} lines, which span {first:.0f}-"
                    f"{last:.0f} cm-1 here. Check that the list was not cut short."
                )
        if not self._setup.axis_unit:
            notes.append("The axis has no unit and was read as cm-1.")
        unit = self._setup.axis_unit.lower()
        if is_wavelength(self._setup.axis_unit) and not (
            self.medium or "air" in unit or "vac" in unit
        ):
            notes.append(
                'Wavelengths were read as in vacuum. If they are in air, set medium = "air".'
            )
        if self._baseline and self._baseline.spline and not self.baseline:
            notes.append(
                f"The baseline is a spline with knots {self._baseline.spline:g} cm-1 apart."
            )
        return notes

    def figures(self, result: "Result") -> dict[str, "Figure"]:
        from ._figures import depth_figure

        if result.output is None or len(self._layers) * len(self.molecule) == 1:
            return {}
        values = {name: low for name, (low, _) in self._setup.ranges.items()} | result.state
        state, depths = {name: np.array([value]) for name, value in values.items()}, {}
        for name, layer in zip(["", *self.layers], self._layers, strict=True):
            for gas in layer:
                gas.add_depth(depth := np.zeros((1, 1, len(self._points))), state, ())
                depths[f"{name} {gas.source.name}".strip()] = depth[0, 0]
        return {"Optical depth of each gas": depth_figure(self._points, depths)}

    def _wings(self) -> str:
        return f"Voigt profiles with uncut wings, from up to {REACH:g} cm-1 away."


class Absorption(Spectrum):
    """A line-by-line Voigt spectrum of a gas in equilibrium, with its instrument and baseline.

    Its parameters are temperature (K), pressure (atm), mole_fraction and path_length (cm); then, if
    wanted, width_scale, added_width and shift (cm-1), scale and offset; and slit_width with a slit.
    """

    batched = True
    differentiable = True

    def _section(self, lines: Lines, points: Array, box: Box) -> Section:
        return CrossSection(lines, points, box, self._saturates, self._setup.device)

    def derivatives(self, names: Sequence[str], **state: Any) -> tuple[Array, Array]:
        stack = self._stack(state, list(names))
        return stack[0], np.moveaxis(stack[1:], 0, -2)


class Emission(Absorption):
    """The radiance of a gas in equilibrium, line by line, with self-absorption.

    Its parameters are those of `absorption`.
    """

    quantity: Literal["radiance"] = "radiance"
    """In the data's unit; without one, in mW/(cm2 sr cm-1), or per nm on an axis of wavelengths."""
