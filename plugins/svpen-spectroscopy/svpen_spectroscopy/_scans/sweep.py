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
from .record import corners, fitted_corners, leg, scatter, smoothed, typical

# The ramp is a parabola through the upper points: this share of them, chosen in so many rounds.
_UPPER, _ROUNDS = 0.6, 8
# The two beams' ratio may change by this share over a sweep, and by so many times the mean depth of
# the lines, whose wings tilt the ramp.
_TILT, _TILT_OF_LINES = 0.05, 2.0
# Lines point one way if they reach this many times further, and this many deviations of the noise.
_ONE_SIDED, _CLEAR = 2.0, 5.0
_SHARPER = 1.5  # or if their cores bend this many times as sharply as their shoulders
_STRAIGHT = 15  # times the signal's median distance from a straight ramp: no wing rises so far
_RAMP_LIKE = 0.25  # of their variance, by which the fringes' height or middle may miss a ramp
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

    def rises(self, falling: bool | None) -> bool:
        """Whether the laser's power does. `falling` is what the user has said, if anything.

        A slow detector can tilt the fringes the other way, and a deep line the `ramp`.
        """
        seen, undamped = (_trend(power) for power in self._undamped)
        if seen and seen == undamped:
            return seen > 0
        rise, place = self.ramp[-1] - self.ramp[0], np.linspace(0, 1, len(self.scan))
        bends = np.median(abs(self.scan - self.ramp[0] - rise * place))
        if np.sign(seen + undamped) == np.sign(rise) or abs(rise) > _STRAIGHT * bends:
            return bool(rise > 0)
        if falling is None:
            raise InputError(
                "The etalon's fringes and the signal do not show whether the laser's power rises "
                "or falls during the scan. Say which: --rising or --falling."
            )
        return not falling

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


def _trend(power: Array) -> int:
    """1 if it clearly grows over the sweep, -1 if it clearly fades, and else 0."""
    first, last = power[[0, -1]]
    return int(last > (1 + _TILT) * first) - int(first > (1 + _TILT) * last)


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

    A deep line can pass for a corner of the signal's ramp. The height and the middle of the fringes
    have no lines, so the one that is nearer to a ramp is used, if it is near enough. They are
    blurred, and so the signal then sharpens the bright corner, which bends unlike a line.
    """
    smooth, (heights, middle, reach) = smoothed(signal), envelope(etalon)
    middle *= np.sign(np.cov(heights, middle)[0, 1])  # the etalon's detector may be inverted
    bright, dim, left = min(map(fitted_corners, (heights, middle)), key=lambda found: found[2])
    if left > _RAMP_LIKE:
        return leg(*corners(smooth), len(smooth), falling)
    return leg(_crest_near(smooth, bright, reach), dim, len(smooth), falling)


def _crest_near(smooth: Array, place: int, reach: int) -> int:
    around = smooth.take(np.arange(place - reach, place + reach + 1), mode="wrap")
    chord = np.linspace(around[0], around[-1], len(around))
    return (place - reach + int((around - chord).argmax())) % len(smooth)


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
