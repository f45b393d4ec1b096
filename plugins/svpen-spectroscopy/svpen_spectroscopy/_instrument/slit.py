"""The instrument's slit function: the gas is computed on a fine grid, smoothed, and sampled."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Literal, get_args

import numpy as np
from pydantic import BeforeValidator, PositiveFloat, model_validator

from svpen_core import Array, InputError, InputFile, Settings, convert, read_table

from .._interpolation import spline_weights
from .._lines.table import REACH
from .apodisation import RESOLUTION, Apodisation, line_shape
from .axis import MAX_POINTS, add_axis_slopes, at_rest, convert_interval, extremes, is_wavelength

Shape = Callable[[Array], Array]
ANY_CASE = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)

# Each shape, of the offset in full widths at half maximum, and how far it reaches.
_SHAPES: dict[str, tuple[Shape, float]] = {
    "gaussian": (lambda offset: np.exp(-4 * np.log(2) * offset**2), 2.6),
    "triangular": (lambda offset: np.maximum(1 - abs(offset), 0), 1.0),
    "sinc": (lambda offset: np.sinc(1.206709 * offset), 1700.0),
}
# Tails that never end are followed over this many points of the grid, or else this many widths.
_TAIL_POINTS, _LEAST_TAIL = 2**15, 200


class Slit(Settings):
    """The instrument's response to a narrow line, with `slit_width` as its full width."""

    shape: Annotated[Literal["gaussian", "triangular", "sinc"] | None, ANY_CASE] = None
    """A standard shape."""
    file: InputFile | None = None
    """A measured shape instead: a table of position and response. It is centred on its centroid."""
    apodisation: Annotated[Apodisation | None, ANY_CASE] = None
    """That of a Fourier-transform spectrometer instead. By default, the data file's own."""
    resolution: PositiveFloat | None = None
    """Its nominal resolution in cm-1, which is 0.9 over the largest optical path difference. It
    gives `slit_width` its default. By default, the data file's own."""
    unit: str = ""
    """Of `slit_width` and the file: cm-1, or nm for a width that is constant in wavelength."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, table: object) -> object:
        if not isinstance(table, str):
            return table
        known = table.strip().lower() in set(get_args(Apodisation)) - _SHAPES.keys()
        return {"apodisation" if known else "shape": table}

    @model_validator(mode="after")
    def _one_kind(self) -> "Slit":
        fourier = self.apodisation or self.resolution
        if [self.shape, self.file, fourier].count(None) != 2:
            raise InputError(
                "Give either shape (gaussian, triangular or sinc), or file, or apodisation."
            )
        if fourier and self.unit not in ("", "cm-1"):
            raise InputError("An apodisation's width is constant in cm-1. Leave its unit out.")
        return self

    @property
    def width(self) -> float | None:
        """The full width at half maximum, if these settings say."""
        if self.apodisation and self.resolution:
            return line_shape(self.apodisation)[2] * self.resolution / RESOLUTION
        return self.measured[2] if self.file else None

    @property
    def rings(self) -> bool:
        """Whether its tails never end."""
        return self.shape == "sinc" or self.apodisation is not None

    @cached_property
    def measured(self) -> tuple[Array, Array, float]:
        """The file's offsets in full widths, its response, and that width."""
        table = read_table(str(self.file))
        columns = table.numeric()
        if len(columns) != 2:
            raise InputError(f"The slit {self.file} must have two columns: position and response.")
        position, response = (table.array(column) for column in columns)
        if stated := table.unit(columns[0]):
            position = convert_interval(position, stated, self.unit or "cm-1")
        order = np.argsort(position)
        position, response = position[order], response[order]
        above = np.flatnonzero(response >= response.max() / 2)
        if not len(above) or above[0] == 0 or above[-1] == len(order) - 1 or response.sum() <= 0:
            raise InputError(f"The slit {self.file} must fall to below half its peak on each side.")
        rising, falling = (
            np.interp(response.max() / 2, response[pair], position[pair])
            for pair in ([above[0] - 1, above[0]], [above[-1] + 1, above[-1]])
        )
        centroid = np.trapezoid(position * response, position) / np.trapezoid(response, position)
        width = float(falling - rising)
        return (position - centroid) / width, response, width

    def form(self) -> tuple[Shape, float]:
        if self.shape:
            return _SHAPES[self.shape]
        if self.apodisation:
            return line_shape(self.apodisation)[:2]
        offsets, response, _ = self.measured
        return lambda offset: np.interp(offset, offsets, response, 0, 0), abs(offsets).max()


class Instrument:
    """A slit on one axis. Its grid is even in wavelength or wavenumber, as the slit's unit is."""

    def __init__(
        self,
        slit: Slit,
        wavenumber: Array,
        pivot: float,
        ranges: Mapping[str, tuple[float, float]],
    ) -> None:
        if not np.isfinite([*ranges["slit_width"], *ranges["shift"]]).all():
            raise InputError("With a slit, slit_width and shift each need bounds or a fixed value.")
        if ranges["slit_width"][0] <= 0:
            raise InputError("slit_width must stay above zero. Raise its lower bound.")
        self.slit, self.wavenumber, self.widths = slit, wavenumber, ranges["slit_width"]
        self.pivot, unit = pivot, slit.unit or "cm-1"
        self.power = -1 if is_wavelength(unit) else 1
        self.factor = convert(1.0, "cm" if self.power < 0 else "cm-1", unit, spectral=True)
        self.seen = np.sort(self._coordinate(extremes(wavenumber, pivot, ranges).T))
        self._reach_to(0.0)

    def _reach_to(self, affordable: float) -> None:
        """The grid has a piece for each stretch of the data, and skips what no point can see."""
        seen, widest = self.seen, self.widths[1]
        self.reach = self.slit.form()[1] * widest
        if self.slit.rings:  # the lines and the axis do end
            furthest = seen.min() * min(REACH / self.wavenumber.max(), 0.5)
            affordable = max(affordable, _LEAST_TAIL * widest)
            self.reach = max(min(self.reach, furthest, affordable), 8 * widest)
        margin = self.reach + widest / 2
        low, high = np.sort(seen, axis=0).T + np.array([[-margin], [margin]])
        apart = low[1:] > high[:-1]
        self.starts, self.stops = low[np.r_[True, apart]], high[np.r_[apart, True]]
        self.piece = np.searchsorted(self.starts, seen[:, 0]) - 1
        if self.starts[0] <= 0:
            unit = self.slit.unit or "cm-1"
            raise InputError(f"slit_width is wider than the spectrum. Its unit is {unit}.")

    def _coordinate(self, wavenumber: Array) -> Array:
        return self.factor * wavenumber**self.power

    def _wavenumber(self, coordinate: Array) -> Array:
        return (coordinate / self.factor) ** self.power

    def window(self) -> tuple[float, float]:
        """The wavenumbers that the slit lets through."""
        ends = self._wavenumber(np.array([self.starts[0], self.stops[-1]]))
        return ends.min(), ends.max()

    def half_width(self) -> float:
        """The slit's, roughly, in cm-1."""
        middle = np.asarray(np.median(self.wavenumber))
        return float(np.mean(self.widths) / 2 * middle / self._coordinate(middle))

    def grid(self, narrowest: float) -> Array:
        """Lay out the grid, for lines with this half width in cm-1, and return its wavenumbers."""
        from scipy.fft import next_fast_len

        highest = self.window()[1]
        per_wavenumber = float(self._coordinate(np.array(highest))) / highest
        fine = min(narrowest / 2 * per_wavenumber, self.widths[0] / 16)
        self._reach_to(_TAIL_POINTS * fine)
        counts = ((self.stops - self.starts) / fine).astype(np.intp) + 2
        if (count := int(counts.sum())) > MAX_POINTS:
            raise InputError(
                f"Resolving these lines under the slit would take {count:,} points. Fit a narrower "
                "window, or raise the lower bounds of slit_width and pressure."
            )
        # Once smoothed, the spectrum needs only every so many points.
        self.thinning = 2 ** int(np.log2(max(self.widths[0] / 48 / fine, 1)))
        self.step = fine * self.thinning
        self.length = next_fast_len(count // self.thinning + 1, real=True)
        origins = self.starts - fine * (counts.cumsum() - counts)
        self.origin = origins[self.piece]
        return self._wavenumber(np.repeat(origins, counts) + fine * np.arange(count))

    def _transfer(self, widths: Array) -> Array:
        """The slit's spectrum, divided by that of the spline which samples the result."""
        half = int(self.reach / self.step) + 1
        steps = np.arange(-half, half + 1)
        response = self.slit.form()[0](steps * self.step / widths[:, None])
        if self.slit.rings:
            response *= np.sin(np.pi / 2 * np.minimum(4 - 4 * abs(steps) / half, 1)) ** 2
        kernel = np.zeros((len(widths), self.length))
        kernel[:, steps] = response / response.sum(1, keepdims=True)
        spline = (2 + np.cos(2 * np.pi * np.fft.rfftfreq(self.length))) / 3
        return np.fft.rfft(kernel) / spline

    def __call__(self, fine: Array, state: Mapping[str, Array], names: Sequence[str]) -> Array:
        """From values and slopes (1 + names, states, grid) to the same at the data's points."""
        widths = state["slit_width"]
        widths = widths[:1] if (widths == widths[0]).all() else widths
        spectra = np.fft.rfft(fine, self.length * self.thinning)[..., : self.length // 2 + 1]
        spectra /= self.thinning
        smoothed = spectra * self._transfer(widths)
        if "slit_width" in names:
            change = self._transfer(widths * (1 + 1e-6)) - self._transfer(widths * (1 - 1e-6))
            smoothed[1 + names.index("slit_width")] = spectra[0] * change / (2e-6 * widths[:, None])
        stretch = state.get("stretch", np.zeros(1))
        true = at_rest(self.wavenumber, self.pivot, state["shift"], stretch)
        seen = self._coordinate(true)
        span, weights, slopes = spline_weights((seen - self.origin) / self.step)
        span = span.clip(1, self.length - 3) + self.length * np.arange(len(seen))[:, None]
        flat = np.fft.irfft(smoothed, self.length).reshape(len(fine), -1)
        knots = flat.take(span + np.arange(-1, 3)[:, None, None], 1)
        found = (knots * weights).sum(1)
        if "shift" in names or "stretch" in names:
            along = (knots[0] * slopes).sum(0) * self.power * seen / (true * self.step)
            add_axis_slopes(found, along, true, self.pivot, state, names)
        return found
