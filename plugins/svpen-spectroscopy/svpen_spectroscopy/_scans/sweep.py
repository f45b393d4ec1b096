"""The laser's sweep in a typical period, and whether light raises or lowers the detector's signal.

The signal's own sign cannot tell, as an offset may be larger than the light. Two things can: the
etalon's fringes grow with the light, and absorption lines point away from it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import Polynomial

from svpen_core import Array, InputError

from .etalon import amplitudes, fringe_count
from .record import ramp_of, scatter, typical

# The ramp is a parabola through the upper points: this share of them, chosen in so many rounds.
_UPPER, _ROUNDS = 0.6, 8
# The two beams' ratio may change by this share over a sweep, and by so many times the mean depth of
# the lines, whose wings tilt the ramp.
_TILT, _TILT_OF_LINES = 0.05, 2.0
# Lines point one way if they reach this many times further, and this many deviations of the noise.
_ONE_SIDED, _CLEAR = 2.0, 5.0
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
        return between_lines(self.scan)

    @property
    def rising(self) -> bool:
        return bool(self.ramp[-1] > self.ramp[0])

    def powers(self) -> list[Array]:
        """Extremes of what the fringes allow for the laser's power, each up to a factor.

        A slow detector damps fringes, at worst in proportion to their rate.
        """
        depth = np.mean(self.ramp - self.scan) / max(np.ptp(self.ramp), abs(self.ramp.mean()))
        tilt = (_TILT + _TILT_OF_LINES * abs(depth)) * np.linspace(-0.5, 0.5, len(self.scan))
        undamped = self.fringes, self.fringes * np.gradient(self.number)
        return [power * np.exp(side * tilt) for power in undamped for side in (-1, 1)]

    def fringes_vote(self) -> int:
        """1 if they grow with the signal, -1 if they fade, and 0 if they do not tell."""
        trends = {int(np.sign(np.cov(power, self.ramp)[0, 1])) for power in self.powers()}
        return trends.pop() if len(trends) == 1 else 0

    def lines_vote(self) -> int:
        """1 if they lower the signal, -1 if they raise it, and 0 if they do not tell."""
        place = np.arange(len(self.scan))
        inner = slice(end := int(_ENDS * len(place)) + 1, -end)
        left = (self.scan - Polynomial.fit(place[inner], self.scan[inner], 2)(place))[inner]
        down, up, least = -left.min(), left.max(), _CLEAR * scatter(self.scan)
        return int(down > max(_ONE_SIDED * up, least)) - int(up > max(_ONE_SIDED * down, least))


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


def _sweep(signal: Array, etalon: Array, period: float, falling: bool | None) -> Sweep:
    turn, length = ramp_of(typical(signal, 0, period), falling)
    fringes = typical(etalon, turn, period)
    inside, number, miss = fringe_count(fringes[:length])
    start = (turn + inside.start) % period
    scan = typical(signal, start, period)[: len(number)]
    return Sweep(start, number, miss, amplitudes(fringes[inside], number), scan)


def between_lines(scan: Array) -> Array:
    """The signal that the laser's power alone would give."""
    place, upper = np.arange(len(scan)), np.ones(len(scan), dtype=bool)
    for _ in range(_ROUNDS):
        ramp = Polynomial.fit(place[upper], scan[upper], 2)(place)
        upper = scan - ramp >= np.quantile(scan - ramp, 1 - _UPPER)
    return ramp
