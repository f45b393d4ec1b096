"""The spectral models: from a state to what the instrument records."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from svpen_core import Array, Details, InputError, Mask, Setup

from .._engine.bounds import Box
from .._engine.cross_section import CrossSection
from .._engine.lookup import Lookup
from .._gas.gas import Section
from .._gas.path import Path, pivot_of
from .._instrument.axis import is_wavelength, wavenumbers
from .._instrument.background import Background, Window
from .._instrument.baseline import MAX_NUMBERS, Baseline
from .._instrument.modulation import Modulation
from .._instrument.quantities import (
    DEPTHS,
    PER_LENGTH,
    absorbed,
    checked_light,
    light_path,
    loss_of_measured,
    transmitted,
    unit_factor,
    with_zero_level,
)
from .._instrument.slit import Instrument
from .._lines.collisions import shapes_of
from .._lines.sources import load
from .._lines.table import REACH, Lines
from .._molecules import molecule_number
from .._report.words import Words
from .guess import Templates, alignment, thin_start, vanishing_amounts
from .nuisance import SWEEP
from .settings import SpectrumSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from svpen_core import Result

_FEW_PIECES = 6  # of a default spline, up to which a polynomial replaces it
_CHUNK = 2**17  # numbers in the spectra that are worked on at a time


class Spectrum(SpectrumSettings):
    """All but the cross-sections, which each subclass computes in its own way."""

    def _section(self, lines: Lines, points: Array, box: Box) -> Section:
        raise NotImplementedError

    def prepare(self, setup: Setup) -> None:
        self._setup, ranges = setup, setup.ranges
        in_air = "air" in (self.medium or setup.axis_unit.lower())
        self._wavenumber = wavenumbers(setup.axis, setup.axis_unit, in_air)
        by_wavelength, slit = is_wavelength(setup.axis_unit), self.slit
        if slit and by_wavelength and not (slit.unit or slit.apodisation):
            raise InputError(
                'Say in which unit the slit\'s width is constant: slit = { ..., unit = "nm" } for '
                'a grating, or "cm-1" for a Fourier-transform spectrometer.'
            )
        if self.layers and self.quantity in PER_LENGTH:
            raise InputError(f"With layers the data cannot be a {self.quantity}. Use absorbance.")
        window = self._wavenumber.min(), self._wavenumber.max()
        molecules = [molecule_number(name) for name in self.molecule]
        quanta = self.vibration is not None
        lists = load(self.lines, molecules, self.isotopologues, self.cutoff, window, quanta)
        if not self.extra_fields:
            lists = [replace(found, lines=found.lines.standard()) for found in lists]
        self._pivot = pivot_of(lists, window)
        self._instrument = self._make_instrument()
        moving = {} if self._instrument else {"shift": "shift", "stretch": "stretch"}
        self._path = Path(self, lists, ranges, moving, self._pivot, self._section)
        grid = self._wavenumber
        if self._instrument:
            grid = self._instrument.grid(self._path.line_widths(self._instrument.window()).min())
        self._points, order = np.unique(grid, return_inverse=True)
        self._order = None if np.array_equal(self._points, grid) else order
        self._factor = unit_factor(self.quantity, setup.unit, self._points, by_wavelength)
        self._light_path = light_path(setup.unit) if self.quantity == "ringdown" else 0.0
        self._baseline = self._whole_baseline(window)
        self._defaults = {k: v.default for k, v in self.inputs().items() if v.default is not None}
        free = {name: ranges[name] for name in setup.free}
        self._alignment = alignment(
            self._path.layers[""], self._wavenumber, self._blur, free, self._pivot
        )
        self._thin_start = thin_start(self._path.gases, window) if self._saturates else {}
        self._path.prepare(self._points)
        self._words = Words(self, self._path, setup, self._wavenumber)

    def _make_instrument(self) -> Instrument | Modulation | None:
        if not self.slit:
            return None
        return Instrument(self.slit, self._wavenumber, self._pivot, self._setup.ranges)

    @property
    def _saturates(self) -> bool:
        """Whether weak features can matter beside far stronger ones, which turn black."""
        return bool(self.slit) or self.quantity not in DEPTHS

    @property
    def _blur(self) -> float:
        return self._instrument.half_width() if self._instrument else 0.0

    @property
    def _has_fringes(self) -> bool:
        """Whether such data usually have some."""
        return self.multiplies or self.quantity in PER_LENGTH

    def _whole_baseline(self, window: tuple[float, float]) -> Baseline | None:
        """The user's, with the usual smooth part and etalons where it names none."""
        if not self.baseline and self.quantity not in ("intensity", "ringdown"):
            return None
        own = self.baseline or Baseline()
        if own.etalons is None:
            own = own.model_copy(update={"etalons": "auto" if self._has_fringes else []})
        if own.degree is not None or own.spline:
            return own
        if self.quantity != "intensity":
            return own.model_copy(update={"degree": 1})
        # Knots as close as they can be without the spline following the lines themselves.
        span = sum(np.ptp(self._wavenumber[inside]) for inside in self._windows())
        points, width = len(self._wavenumber), np.median(self._path.line_widths(window))
        most = min(200, points / 30, MAX_NUMBERS / 2 / points)
        spacing = max(30 * np.hypot(width, self._blur), span / most)
        # A power that is linear in the current is not even a parabola along a curved tuning. With
        # few terms, a polynomial follows a smooth source far better than a spline of as many.
        pieces = max(round(span / spacing), 1)
        few = pieces == 1 or (pieces <= _FEW_PIECES and len(self._windows()) == 1)
        smooth = {"degree": pieces + 2} if few else {"spline": float(f"{spacing:.2g}")}
        return own.model_copy(update=smooth)

    def linear_terms(self) -> Array | None:
        if not self._baseline or self.multiplies:
            return None
        return self._baseline.terms(self._wavenumber, self._windows())

    def background(self) -> Background | None:
        """A new one each time, so that no solve starts from the fringes of another."""
        windows = self._background_windows
        return Background(windows, self.multiplies) if windows else None

    @cached_property
    def _background_windows(self) -> list[Window]:
        if not (baseline := self._baseline) or not (self.multiplies or baseline.etalons):
            return []
        etalons = baseline.etalons if isinstance(baseline.etalons, list) else []
        seeks = baseline.etalons == "auto" or (bool(etalons) and self._has_fringes)
        zero_level = self.multiplies and bool(self.doubt("zero_level", 1))
        terms, windows = baseline.terms(self._wavenumber, self._windows()), []
        for inside in self._windows():
            own = terms if inside.all() else terms[terms[:, inside].any(axis=1)][:, inside]
            windows.append(
                Window(inside, self._wavenumber[inside], own, etalons, seeks, zero_level)
            )
        return windows

    @cached_property
    def slow_waves(self) -> Array:
        """Of all windows of a sweep: (waves, points). Over many lines, their effects cancel."""
        parts = [np.empty((0, len(self._wavenumber)))]
        for window in self._background_windows if np.ptp(self._wavenumber) <= SWEEP else ():
            own = window.slow_waves()
            parts.append(np.zeros((len(own), len(self._wavenumber))))
            parts[-1][:, window.at] = own
        return np.concatenate(parts)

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
        state = {**self._defaults, **state}
        shape = max(getattr(value, "shape", ()) for value in state.values())
        table = np.empty((len(state), *(shape or (1,))))
        for row, value in enumerate(state.values()):
            table[row] = value
        step = max(self._states_at_once, _CHUNK // ((1 + len(names)) * len(self._points)))
        parts = [
            self._recorded(dict(zip(state, table[:, start : start + step], strict=True)), names)
            for start in range(0, table.shape[1], step)
        ]
        found = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return found if shape else found[:, 0]

    @property
    def _states_at_once(self) -> int:
        return 1 if self._setup.device == "cpu" else 2**24 // len(self._points)

    def _recorded(self, state: dict[str, Array], names: Sequence[str]) -> Array:
        quantity, instrument = self.quantity, self._instrument
        if quantity == "radiance":
            stack = self._path.radiance(state, names) * self._factor
        else:
            stack = self._path.depth(state, names)
        as_depth = quantity in DEPTHS and not instrument
        if not as_depth and quantity != "radiance":
            stack = transmitted(stack)
        if self._order is not None:
            stack = stack.take(self._order, -1)
        if instrument:
            stack = instrument(stack, state, names)
        row = 1 + names.index("zero_level") if "zero_level" in names else None
        if row or np.count_nonzero(state.get("zero_level", ())):
            levels = state["zero_level"]
            if as_depth:  # the other states keep depths that light would be too black to show
                at = slice(None) if row else levels != 0
                stack[:, at] = absorbed(with_zero_level(transmitted(stack[:, at]), levels[at], row))
            else:
                stack = with_zero_level(stack, levels, row)
        if quantity in DEPTHS and instrument:
            stack = absorbed(stack)
        if quantity == "absorptivity":
            np.negative(stack, out=stack)
            stack[0] += 1
        if quantity in PER_LENGTH:
            stack /= state["path_length"][:, None]
            if "path_length" in names:
                stack[1 + names.index("path_length")] -= stack[0] / state["path_length"][:, None]
        factor = 1.0 if quantity == "radiance" else self._factor
        unscaled = stack[0] * factor if "scale" in names else None
        if np.count_nonzero((gain := factor * state["scale"]) != 1):
            stack *= gain[:, None]
        if np.count_nonzero(state["offset"]):
            stack[0] += state["offset"][:, None]
        for name, slope in (("scale", unscaled), ("offset", 1.0)):
            if name in names:
                stack[1 + names.index(name)] = slope
        return stack

    def from_measured(self, values: Array, noise: Array | None) -> tuple[Array, Array | None]:
        if self.multiplies:
            return checked_light(values, noise)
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
        if self._alignment or self._templates:
            values = self._without_source(np.nan_to_num(values))
        if self._alignment:
            dips = self.quantity in ("transmittance", "intensity")
            guess["shift"], guess["stretch"] = self._alignment(-values if dips else values)
        if self._templates:
            guess |= self._templates(self._dips(values), guess)
        return {name: column for name, column in guess.items() if name in self._setup.free}

    def _without_source(self, rows: Array) -> Array:
        return background.removed(rows) if (background := self.background()) else rows

    def _dips(self, rows: Array) -> Array:
        """The lines alone, of spectra without their source."""
        if self.multiplies:
            return 1 - rows
        return rows - rows @ self._smooth_basis @ self._smooth_basis.T

    @cached_property
    def _smooth_basis(self) -> Array:
        """Orthonormal columns that span a baseline that adds, or else a constant."""
        terms = self.linear_terms()
        terms = np.ones((1, len(self._wavenumber))) if terms is None else terms
        return np.linalg.qr(terms.T)[0]

    @cached_property
    def _templates(self) -> Templates | None:
        """Only for a sweep: it takes little to compute, and comes in records of thousands."""
        bounded = np.isfinite([self._setup.ranges[name] for name in self._setup.free]).all()
        sweep = 0 < np.ptp(self._wavenumber) <= SWEEP and not self.slit
        absorbs = self.quantity not in ("radiance", "2f/1f")
        if not (absorbs and sweep and self.differentiable and bounded):
            return None
        # If the bounds allow very little gas, a search may settle on more, but hotter, gas. And
        # fringes are slow to fit far from the answer.
        gas = self._path.layers[""][0]
        thin = "temperature" in self._setup.free and vanishing_amounts(self._setup, [gas])
        if not (self._has_fringes or thin):
            return None
        return Templates(
            lambda state: self._dips(self._without_source(self.simulate(**state))),
            self._setup, gas.names, self._wavenumber, self._pivot,
        )  # fmt: skip

    def to_measured(self, outputs: Array) -> Array:
        return 1 / (self._light_path * outputs) if self._light_path else outputs

    def vanishing_amounts(self) -> list[str]:
        """The free parameters that can remove the gases."""
        return vanishing_amounts(self._setup, self._path.gases)

    def analyses(self) -> list[str]:
        dark = self.multiplies and bool(self.doubt("zero_level", 1))
        roaming = "shift" in self._setup.free and bool(self.vanishing_amounts())
        wanted = {
            "faint-fringe": len(self.slow_waves) > 0,
            "large-zero-level": dark,
            "no-light": dark,
            "detection": roaming,
        }
        return [name for name, applies in wanted.items() if applies]

    def titles(self) -> tuple[str, str]:
        return self._words.titles()

    def notes(self) -> list[str]:
        return [*self._notes]

    @cached_property
    def _notes(self) -> list[str]:
        profiles = [self._profiles(gas.source.lines) for gas in self._path.layers[""]]
        return self._words.notes(profiles, self._baseline)

    def remarks(self, result: "Result") -> list[str]:
        return self._words.remarks(result)

    def details(self, result: "Result") -> list[Details]:
        from .._report.fitted import background_table

        return background_table(self.background(), result)

    def figures(self, result: "Result") -> dict[str, "Figure"]:
        from .._report.figures import spectrum_figures

        values = {name: low for name, (low, _) in self._setup.ranges.items()} | result.state
        state = {name: np.array([value]) for name, value in values.items()}
        depths = self._path.depths(state) if len(self._path.gases) > 1 else {}
        return spectrum_figures(self, result, self._wavenumber, self._points, depths)

    def _profiles(self, lines: Lines) -> str:
        shapes = shapes_of(lines) if self.beyond_voigt else []
        words = {
            "speed_width": "speed dependence",
            "narrowing": "narrowing",
            "mixing": "line mixing",
        }
        own = "".join(f"{words[shape]}, " for shape in shapes if shape in words)
        own = own and f"the list's {own[:-2]} and "
        return f"Voigt profiles with {own}uncut wings, from up to {REACH:g} cm-1 away."


class Absorption(Spectrum):
    """A line-by-line spectrum of a gas, with its instrument and baseline.

    Its parameters are temperature (K), pressure (atm), mole_fraction and path_length (cm); then, if
    wanted, width_scale, added_width (cm-1), speed_dependence, narrowing (cm-1/atm), shift (cm-1),
    stretch, zero_level, scale and offset; and slit_width with a slit.
    """

    batched = True
    differentiable = True

    def _section(self, lines: Lines, points: Array, box: Box) -> Section:
        section = CrossSection(lines, points, box, self._saturates, self._setup.device)
        return Lookup(section, box, self._saturates) if self._setup.device == "cpu" else section

    def derivatives(self, names: Sequence[str], **state: Any) -> tuple[Array, Array]:
        stack = self._stack(state, list(names))
        return stack[0], stack[1:].swapaxes(0, -2)


class Emission(Absorption):
    """The radiance of a gas, line by line, with self-absorption.

    Its parameters are those of `absorption`.
    """

    quantity: Literal["radiance"] = "radiance"
    """In the data's unit; without one, in mW/(cm2 sr cm-1), or per nm on an axis of wavelengths."""
