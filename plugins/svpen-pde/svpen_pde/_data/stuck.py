"""Readings that repeat because a channel is stuck or has reached the end of its range."""

import numpy as np

from .._equations.terms import Array
from .frozen import frozen_times
from .neighbours import Series, defying, reaches
from .samples import FOURTH_DIFFERENCE, MEDIAN_SIZE, NOISE_FLOOR

_MIN_REPEATS = 6  # equal readings in a row, and
_UNUSUAL = 3  # this many times as many as nine in ten of that sensor's values last
_MAX_TESTED = 30  # of a sensor's plateaus, the longest first, against its neighbours
_CHANCE = 1e-3  # that the noise alone would give such a run, anywhere in the record
_MIN_MOVING = 20  # fourth differences, from which the noise is taken
_ROUGH = 0.6  # the share of them that change sign: 0.8 of white noise, and few of a smooth signal
_QUIETEST = 0.1  # of the usual noise: what may be left of it in a quiet spell
_STEEP = 3.0  # times the resolution: a large step
_APPROACH = 3  # readings, and
_STRETCH = 8.0  # times the resolution: the least stretch before a plateau that shows a speed
_SLOWING = 2.0  # an exponential approach takes over 3 times as long for it as for the one before
_CORNER = 4  # a turning point's plateau is not this many times as long as that stretch


class _Plateaus:
    """One sensor's runs of equal readings."""

    def __init__(self, u: Array) -> None:
        self.u, self.starts = u, np.r_[0, np.flatnonzero(np.diff(u)) + 1]
        self.lengths = np.diff(np.r_[self.starts, len(u)])
        self.long = self.lengths >= max(_MIN_REPEATS, _UNUSUAL * np.quantile(self.lengths, 0.9))
        self.resolution = float(np.diff(np.unique(u)).min(initial=np.ptp(u)))

    def readings(self, flags: Array) -> Array:
        return np.repeat(flags, self.lengths)

    def longest(self) -> list[slice]:
        order = np.argsort(-self.lengths)[: min(self.long.sum(), _MAX_TESTED)]
        return [slice(self.starts[n], self.starts[n] + self.lengths[n]) for n in order]


def stuck_readings(x: Array, times: list[Array], columns: list[Array]) -> list[Array]:
    """For each sensor, in order of position: which of its readings are no measurements.

    A noisy sensor cannot repeat itself for long. Nor can an inner one climb steeply and then stop
    dead, since diffusion rounds every corner, nor any stand still while its neighbours say that it
    moves. An extreme value at which that happens is a limit of the logger, and counts as one
    wherever else a sensor reaches it and no more.
    """
    plateaus = [_Plateaus(u) for u in columns]
    still = [own.readings(own.long) for own in plateaus]
    sensors = list(map(Series, x, times, columns, still))
    floor = NOISE_FLOOR * np.concatenate(columns).std()
    stuck = []
    for at, own in enumerate(plateaus):
        flags = _abrupt(own, 0 < at < len(x) - 1)
        if own.long.any():
            for rows in defying(sensors, at, own.longest(), max(floor, own.resolution / 12**0.5)):
                flags[rows] = True
        stuck.append(flags)
    for extreme in (np.min, np.max):
        ends = [extreme(u) for u in columns]
        pairs = zip(columns, stuck, ends, strict=True)
        limits = {end for u, flags, end in pairs if flags[u == end].any()}
        for u, flags, end in zip(columns, stuck, ends, strict=True):
            flags |= (u == end) & (end in limits)
    frozen = frozen_times(times, columns, _STEEP * np.array([own.resolution for own in plateaus]))
    return [
        stuck[at] | _held(own) | _dead(sensors, at) | np.isin(times[at], frozen)
        for at, own in enumerate(plateaus)
    ]


def _dead(sensors: list[Series], at: int) -> bool:
    """Whether it never moves although the field does. An end can truly be held, as in ice."""
    if np.ptp(sensors[at].u):
        return False
    if 0 < at < len(sensors) - 1:
        return bool(np.ptp(sensors[at - 1].u) and np.ptp(sensors[at + 1].u))
    inward = sensors[1:] if at == 0 else sensors[-2::-1]
    beside, levels = inward[0].u, len(np.unique(inward[0].u))
    # Exact values come from a simulation, whose field may be too fine for a parabola.
    measured = _noise(beside) > 0 or levels < len(beside) / 2
    return measured and levels > _STRETCH and len(inward) > 2 and reaches(sensors[at], inward)


def _held(plateaus: _Plateaus) -> Array:
    """The repeats of a sensor that is logged more often than it is read: between large steps."""
    (short, long), steps = np.quantile(plateaus.lengths, (0.1, 0.9)), np.diff(plateaus.u)
    repeats = np.r_[False, steps == 0]
    if len(plateaus.starts) < _MIN_MOVING or short < 2 or long > short + 1:
        return np.zeros_like(repeats)
    return np.asarray(repeats & (np.median(abs(steps[steps != 0])) > _STEEP * plateaus.resolution))


def _abrupt(plateaus: _Plateaus, inner: bool) -> Array:
    """The plateaus that are too long for the noise, or that cut off an inner sensor's climb."""
    u, starts, lengths = plateaus.u, plateaus.starts, plateaus.lengths
    # A count or a concentration can truly be nil.
    long = plateaus.long & ((u[starts] != 0) | (u.min() < 0))
    if not long.any() or len(starts) <= _APPROACH:
        return np.zeros(len(u), bool)
    chance = _chance_of_a_repeat(u[~plateaus.readings(long)], plateaus.resolution)
    frozen = len(u) * chance ** (lengths - 1.0) < _CHANCE
    for at in np.flatnonzero(long & ~frozen) if inner else ():
        frozen[at] = _cornered(u[: starts[at] + 1], lengths[at], plateaus.resolution)
    return plateaus.readings(long & frozen)


def _cornered(u: Array, length: int, resolution: float) -> bool:
    """Whether these readings run into a plateau of that length without slowing down."""
    distances = abs(u[::-1][: max(length, _APPROACH + 1)] - u[-1])
    if len(distances) <= _APPROACH:
        return False
    if (np.diff(distances[: _APPROACH + 1]) > _STEEP * resolution).all():
        return True
    stretch = max(_STRETCH * resolution, distances[_APPROACH])
    last, both = np.argmax(distances >= stretch), np.argmax(distances >= 2 * stretch)
    return bool(_APPROACH <= last <= min(_SLOWING * (both - last), length / _CORNER))


def _noise(u: Array) -> float:
    """Its deviation, or 0 if none shows."""
    fourth = np.diff(u, 4)
    if len(fourth) < _MIN_MOVING or np.mean(fourth[1:] * fourth[:-1] < 0) < _ROUGH:
        return 0.0
    return float(np.median(abs(fourth)) / MEDIAN_SIZE / FOURTH_DIFFERENCE)


def _chance_of_a_repeat(u: Array, resolution: float) -> float:
    """That noise leaves two readings of a steady value alike; 1 if no noise shows."""
    if not (noise := _noise(u)):
        return 1.0
    usual = max(resolution / (2 * np.pi**0.5 * noise), np.mean(np.diff(u) == 0))
    return float(min(usual / _QUIETEST, 1))
