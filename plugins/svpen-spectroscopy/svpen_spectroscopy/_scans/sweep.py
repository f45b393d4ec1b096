"""The laser's sweep in a typical period, and whether light raises or lowers the detector's signal.

The signal's own sign cannot tell, as an offset may be larger than the light. Two things can: the
etalon's fringes grow with the light, and absorption lines point away from it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import Polynomial

from svpen_core import Array, InputError

from .etalon import amplitudes, envelope, fringe_count
from .record import corners, leg, scatter, smoothed, typical

# The ramp is a parabola through the upper points: this share of them, chosen in so many rounds.
_UPPER, _ROUNDS = 0.6, 8
# The two beams' ratio may change by this share over a sweep, and by so many times the mean depth of
# the lines, whose wings tilt the ramp.
_TILT, _TILT_OF_LINES = 0.05, 2.0
# Lines point one way if they reach this many times further, and this many deviations of the noise.
_ONE_SIDED, _CLEAR = 2.0, 5.0
_RAMP_LIKE = 0.1  # of their range, by which the fringes' heights may miss a ramp on average
_SHARPER = 1.5  # or if their cores bend this many times as sharply as their shoulders
_EVEN = 0.08  # of a period, by which the legs of a triangle may seem to differ from a half
_MIRRORS, _MIRRORED = 1024, 64  # places that are tried as its corner, and points compared at each
_ENDS = 0.05  # of a sweep, in which a detector may still be settling


@dataclass
class Sweep:
    """The stretch of a period that has regular fringes."""

    start: float
    """The sample at which the first one starts."""
    number: Array
    """The running number of the fringes, at each sample."""
    miss: float
    """Its rms error."""
    fringes: Array
    """Their amplitude."""
    scan: Array
    """The detector's signal."""

    @cached_property
    def ramp(self) -> Array:
        return between_lines(self.scan, self.number)

    @property
    def rising(self) -> bool:
        """Whether the laser's power does. A deep line can tilt the `ramp` the other way."""
        ends = [power[[0, -1]] for power in self._undamped]
        if all(last > (1 + _TILT) * first for first, last in ends):
            return True
        fading = all(first > (1 + _TILT) * last for first, last in ends)
        return not fading and bool(self.ramp[-1] > self.ramp[0])

    @property
    def _undamped(self) -> tuple[Array, Array]:
        """A slow detector damps fringes, at worst in proportion to their rate."""
        return self.fringes, self.fringes * np.gradient(self.number)

    @property
    def depths(self) -> Array:
        """Of the lines, roughly as a share of the light."""
        return (self.ramp - self.scan) / max(np.ptp(self.ramp), abs(self.ramp.mean()))

    def powers(self) -> list[Array]:
        """Extremes of what the fringes allow for the laser's power, each up to a factor."""
        tilt = _TILT + _TILT_OF_LINES * abs(self.depths.mean())
        tilt *= np.linspace(-0.5, 0.5, len(self.scan))
        return [power * np.exp(side * tilt) for power in self._undamped for side in (-1, 1)]

    def fringes_vote(self) -> int:
        """1 if they grow with the signal, -1 if they fade, and 0 if they do not tell."""
        trends = {int(np.sign(np.cov(power, self.ramp)[0, 1])) for power in self.powers()}
        return trends.pop() if len(trends) == 1 else 0

    def lines_vote(self) -> int:
        """1 if they lower the signal, -1 if they raise it, and 0 if they do not tell."""
        place = np.arange(len(self.scan))
        inner = slice(end := int(_ENDS * len(place)) + 1, -end)
        left = (self.scan - Polynomial.fit(place[inner], self.scan[inner], 2)(place))[inner]
        least = _CLEAR * scatter(self.scan)
        return _side(left, _ONE_SIDED, least) or _side(_detail(self.scan), _SHARPER, least)


def _side(changes: Array, ratio: float, least: float) -> int:
    """1 if they reach this many times further down than up, -1 if the reverse, and else 0."""
    down, up = -changes.min(), changes.max()
    return int(down > max(ratio * up, least)) - int(up > max(ratio * down, least))


def _detail(scan: Array) -> Array:
    """Where it bends most. A parabola follows much of a broad line, but its core bends sharply."""
    from scipy.ndimage import gaussian_filter1d

    blur = _ENDS * len(scan) / 2
    fine, coarse = (gaussian_filter1d(scan, share * blur) for share in (0.5, 1))
    detail = (fine - coarse)[(end := int(4 * blur) + 1) : -end]
    return np.asarray(detail - np.median(detail))


def upright_sweep(
    signal: Array, etalon: Array, period: float, falling: bool | None, inverted: bool | None
) -> tuple[bool, Sweep]:
    """Whether light lowers the signal, and the sweep of the signal once that is undone."""
    if inverted is not None:
        return inverted, _sweep(-signal if inverted else signal, etalon, period, falling)
    sweeps, errors = {}, []
    for negated in (False, True):
        try:
            sweeps[negated] = _sweep(-signal if negated else signal, etalon, period, falling)
        except InputError as error:
            errors.append(error)
    if not sweeps:
        raise errors[0]
    upright = [(k, s) for k, s in sweeps.items() if s.fringes_vote() + s.lines_vote() > 0]
    if len(upright) != 1:
        raise InputError(
            "The etalon's fringes and the lines do not show whether light raises or lowers the "
            "detector's signal. Say which: --upright or --inverted."
        )
    return upright[0]


def _leg(signal: Array, etalon: Array, falling: bool | None) -> tuple[int, int]:
    """The start and the length of the sweep, in one period of each trace.

    A deep line can pass for a corner of the signal's ramp. The height of the fringes has no lines,
    so it is used if it follows a ramp. It is blurred, and so the signal then sharpens its corners.
    """
    smooth, (heights, reach) = smoothed(signal), envelope(etalon)
    bright, dim, distance = corners(heights)
    if distance > _RAMP_LIKE * np.ptp(heights):
        return leg(*corners(smooth)[:2], len(smooth), falling)
    start, length = leg(bright, dim, len(smooth), falling)
    if abs(length / len(smooth) - 0.5) < _EVEN:
        start, end = (_mirror_near([signal, etalon], at, reach) for at in (start, start + length))
    else:
        start, end = (_kink_near(smooth, at, reach) for at in (start, start + length))
    return start % len(smooth), int(np.clip(end - start, 1, len(smooth)))


def _mirror_near(traces: list[Array], place: int, reach: int) -> int:
    """Where a triangle turns, the traces run backwards, often with no break in the fringes."""
    places = place + np.linspace(-2 * reach, 2 * reach, _MIRRORS)[:, None]
    steps, squares = np.linspace(0, 2 * reach, _MIRRORED), np.zeros(_MIRRORS)
    for trace in traces:
        at = np.arange(len(trace))
        after, before = (np.interp(places + s, at, trace, period=len(at)) for s in (steps, -steps))
        squares += np.sum((after - before) ** 2, axis=1) / (scatter(trace) ** 2 + 1e-100)
    return round(places[squares.argmin(), 0])


def _kink_near(smooth: Array, place: int, reach: int) -> int:
    around = smooth.take(np.arange(place - reach, place + reach + 1), mode="wrap")
    chord = np.linspace(around[0], around[-1], len(around))
    return place - reach + int(abs(around - chord).argmax())


def _sweep(signal: Array, etalon: Array, period: float, falling: bool | None) -> Sweep:
    turn, length = _leg(typical(signal, 0, period), typical(etalon, 0, period), falling)
    fringes = typical(etalon, turn, period)
    inside, number, miss = fringe_count(fringes[:length])
    start = (turn + inside.start) % period
    scan = typical(signal, start, period)[: len(number)]
    return Sweep(start, number, miss, amplitudes(fringes[inside], number), scan)


def between_lines(scan: Array, number: Array) -> Array:
    """The signal that the laser's power alone would give: a parabola in time, or in the `number`.

    A sinusoidal sweep needs the second.
    """
    ramps = [_upper_parabola(place, scan) for place in (np.linspace(0, 1, len(scan)), number)]
    return min(ramps, key=lambda ramp: float(np.quantile(abs(scan - ramp), _UPPER)))


def _upper_parabola(place: Array, scan: Array) -> Array:
    upper = np.ones(len(scan), dtype=bool)
    for _ in range(_ROUNDS):
        ramp = Polynomial.fit(place[upper], scan[upper], 2)(place)
        upper = scan - ramp >= np.quantile(scan - ramp, 1 - _UPPER)
    return ramp
