"""Scaled readings as Fourier coefficients, with what they say before any equation is fitted."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import fft, ndimage
from scipy.interpolate import PchipInterpolator

from .._data.cleaning import fastest_cycles
from .._data.runs import MIN_ROWS
from .._data.samples import FOURTH_DIFFERENCE, MEDIAN_SIZE, NOISE_FLOOR, Samples
from .._equations.terms import Array

MAX_ROWS = 40_000
MAX_BINS = 96  # frequencies that are fitted, of all records together
_MIN_BINS = 32  # of each record
_BAND = 0.8  # of the Nyquist frequency; above it, aliasing spoils the coefficients
_LINE = 5.0  # a spectral line has this many times the power of its surroundings
_ROWS_A_CYCLE = 8  # that averaging leaves of the fastest strong oscillation
_JUMP = 4.5  # a fourth difference of this many deviations marks a step or a kink
_SLOWER = 1.5  # a sensor with steps this many times as long sets the rate,
_MIN_SLOW_ROWS = 2 * MIN_ROWS  # if that leaves this many rows
_MAX_GAP_SHAPES = 40
_CLEAR_POWER = 4.0  # times the noise's: from here on, one frequency's own power is believed
# The first three Legendre polynomials on [0, 1], one in each column, by powers of time.
TRENDS = np.array([[1.0, -1, 1], [0, 2, -6], [0, 0, 6]])


@dataclass(frozen=True)
class Table:
    """One unbroken run on even steps. `doubt` is how far off each reading may be, beyond noise."""

    t: Array
    u: Array
    doubt: Array
    measured: Array  # whether a reading lies at that time
    inputs: Array

    @property
    def step(self) -> float:
        return float(self.t[1] - self.t[0])


def table_of(run: Samples, x: Array, names: list[str]) -> Table | None:
    """With a column for each of `x`, whether it was read or not. None if the run is too short."""
    series = [run.take(run.x == position) for position in x]
    clock, times = np.unique(max(series, key=len).t), np.unique(run.t)
    if len(clock) < 2:
        return None
    # Filled in to a quicker rate, a slow sensor would err in most rows, and so look like a source.
    clocks = [own for s in series if len(own := np.unique(s.t)) >= _MIN_SLOW_ROWS]
    slowest = max(clocks, key=_step, default=clock)
    if _step(slowest) > _SLOWER * _step(clock):
        clock = times = slowest
    rows = min(round(np.ptp(times) / _step(clock)) + 1, 4 * len(times))
    if min(rows, len(times)) < MIN_ROWS:
        return None
    t = np.linspace(times[0], times[-1], rows)
    u, doubt, measured = np.stack([_resampled(s, t) for s in series], axis=-1)
    inputs = np.reshape([np.interp(t, *run.inputs[name]) for name in names], (-1, rows))
    return _shortened(Table(t, u, doubt, measured > 0, inputs.T))


def _step(times: Array) -> float:
    return float(np.median(np.diff(times)))


def _resampled(series: Samples, t: Array) -> Array:
    """One sensor's values at the times `t`, the doubt in each, and whether it was measured."""
    times, index = np.unique(series.t, return_inverse=True)
    if len(times) < MIN_ROWS // 2:
        return np.zeros((3, len(t)))
    values = np.bincount(index, series.u) / np.bincount(index)
    u = PchipInterpolator(times, values)(t.clip(times[0], times[-1]))
    after = np.searchsorted(times, t).clip(1, len(times) - 1)
    steps = np.minimum(abs(t - times[after - 1]), abs(t - times[after])) / (t[1] - t[0])
    measured = steps < 0.75
    # The errors in a filled gap are alike, so together they weigh as its length.
    drift = np.minimum(steps * np.diff(values).std(), values.std()) * np.sqrt(steps)
    return np.array([u, np.where(measured, 0, drift), measured])


def _shortened(table: Table) -> Table:
    """At most MAX_ROWS: means over blocks, which a linear equation obeys too, then the first."""
    if len(table.t) <= MAX_ROWS:
        return table
    longest = int(len(table.t) / (_ROWS_A_CYCLE * fastest_cycles(table.u) + 1))
    size = max(1, min(len(table.t) // MAX_ROWS + 1, longest))
    rows = min(len(table.t) // size, MAX_ROWS)
    t, u, doubt, measured, inputs = (
        a[: rows * size].reshape(rows, size, *a.shape[1:]).mean(axis=1)
        for a in (table.t, table.u, table.doubt, table.measured, table.inputs)
    )
    return Table(t, u, doubt, measured > 0.5, inputs)


def _jumps(u: Array) -> Array:
    """The doubt in the readings around a step, which could lie anywhere between two of them."""
    fourth = abs(np.diff(u, 4, axis=0))
    usual = np.maximum(ndimage.median_filter(fourth, (21, 1), mode="mirror"), np.median(fourth, 0))
    deviation = np.maximum(usual / MEDIAN_SIZE, FOURTH_DIFFERENCE * NOISE_FLOOR / 4)
    marked = np.pad(np.where(fourth > _JUMP * deviation, fourth, 0), ((2, 2), (0, 0)), "edge")
    return np.asarray(ndimage.maximum_filter1d(marked, 3, axis=0))


def _smoothed(power: Array) -> Array:
    """Averaged with the next frequencies. The mean level, at zero, takes the first one's."""
    smooth = ndimage.convolve1d(power[1:], [0.25, 0.5, 0.25], axis=0, mode="nearest")
    return np.concatenate([smooth[:1], smooth])


def _without_trends(spectra: Array, trends: Array) -> Array:
    """Less the ramp and the parabola that keep each series from joining its own start."""
    rest, weights = spectra.copy(), np.arange(len(spectra))[:, None] ** 2 * np.ones(spectra.shape)
    for _ in range(3):
        for column, weight in enumerate(weights.T):
            weighted = trends.conj().T * weight
            sizes = np.linalg.solve((weighted @ trends).real, (weighted @ spectra[:, column]).real)
            rest[:, column] = spectra[:, column] - trends @ sizes
        rest[0] = 0
        weights = 1 / (_smoothed(abs(rest) ** 2) + NOISE_FLOOR**2)
        weights[0] = 0
    return rest


def _chosen(power: Array, count: int) -> Array:
    """The lowest frequencies, spectral lines, and a spread of others that shows the noise."""
    top = int(_BAND * len(power))
    if top <= count:
        return np.arange(top)
    lowest = count * 5 // 8
    excess = (power / (ndimage.median_filter(power, 41, mode="nearest") + 1e-300))[:top]
    lines = np.flatnonzero(excess > _LINE)
    lines = lines[lines >= lowest]
    lines = lines[np.argsort(-power[lines])[: count // 4]]
    spread = np.geomspace(lowest, top - 1, count - lowest - len(lines)).astype(int)
    return np.unique(np.r_[:lowest, lines, spread])


@dataclass(frozen=True)
class Record:
    """A table's orthonormal Fourier coefficients, with one row for each frequency in `bins`."""

    table: Table
    bins: Array
    u: Array
    power: Array  # of each sensor's signal
    periodic_power: Array  # the same without its trends: the prior variance of an unknown end
    powers_of_time: Array  # 1, t and t^2, with t from 0 to 1
    inputs: Array  # without their trends
    input_trends: Array  # the size of each of TRENDS in each input
    white: float  # a first guess at the variance of the noise
    # The shapes that errors in doubtful readings can take: the sensor, in time, and by frequency.
    gaps: list[tuple[int, Array, Array]] = field(default_factory=list)
    experiment: int = 0
    fitted: Array | None = None  # a fit's field by time and polynomial, for nonlinear terms

    @classmethod
    def of(cls, table: Table) -> "Record":
        rows = len(table.t)
        time = (np.arange(rows)[:, None] / rows) ** np.arange(3)
        u, powers, inputs = (
            fft.rfft(a, axis=0, norm="ortho") for a in (table.u, time, table.inputs)
        )
        trends = powers @ TRENDS[:, 1:]
        periodic = abs(_without_trends(u, trends)) ** 2
        floors = np.median(periodic[len(u) // 2 :, table.measured.any(axis=0)], axis=0) / np.log(2)
        white = max(float(np.quantile(floors, 0.25)), NOISE_FLOOR**2)
        near, wide = _smoothed(periodic), ndimage.uniform_filter1d(periodic, 9, axis=0)
        faint = (wide - white).clip(0.1 * white, _CLEAR_POWER * white)
        periodic = np.where(near > _CLEAR_POWER * white, near, faint)
        periodic[0] = 0  # the trends hold the mean
        power = np.maximum(_smoothed(abs(u) ** 2) - white, 0)
        table = replace(table, doubt=np.maximum(table.doubt, _jumps(table.u)))
        rest = _without_trends(inputs, trends)
        sizes = np.linalg.lstsq(powers @ TRENDS, inputs - rest)[0].real
        return cls(table, np.arange(len(u)), u, power, periodic, powers, rest, sizes, white)

    def thinned(self, count: int) -> "Record":
        """With at most `count` frequencies. They are independent, so any choice is valid."""
        bins = _chosen(np.sum(abs(self.u[:, 1:-1]) ** 2, axis=1), max(count, _MIN_BINS))
        kept = ("u", "power", "periodic_power", "powers_of_time", "inputs")
        few = replace(self, bins=bins, **{name: getattr(self, name)[bins] for name in kept})
        return replace(few, gaps=few._gap_shapes())

    @property
    def rows(self) -> int:
        return len(self.table.t)

    @property
    def duration(self) -> float:
        return self.rows * self.table.step

    @cached_property
    def angles(self) -> Array:
        """The phase that each frequency gains in one step."""
        return 2 * np.pi * self.bins / self.rows

    @cached_property
    def counts(self) -> Array:
        """The real numbers in each coefficient."""
        return np.where(2 * self.bins % self.rows == 0, 1.0, 2.0)

    @cached_property
    def present(self) -> Array:
        return np.asarray(self.table.measured.any(axis=0))

    def _gap_shapes(self) -> list[tuple[int, Array, Array]]:
        shapes = []
        for sensor, doubt in enumerate(self.table.doubt.T):
            if len(rows := np.flatnonzero(doubt)):
                waves = np.exp(-1j * np.outer(self.angles, rows)) * doubt[rows] / self.rows**0.5
                _, sizes, axes = np.linalg.svd(np.r_[waves.real, waves.imag], full_matrices=False)
                clear = axes[sizes**2 > self.white]
                shapes += [
                    (size, sensor, rows, axis, waves @ axis)
                    for size, axis in zip(sizes, clear, strict=False)
                ]
        gaps = []
        for _, sensor, rows, axis, spectrum in sorted(shapes, key=lambda s: -s[0])[
            :_MAX_GAP_SHAPES
        ]:
            series = np.zeros(self.rows)
            series[rows] = axis * self.table.doubt[rows, sensor]
            gaps.append((sensor, series, spectrum))
        return gaps
