"""Readings that repeat because a channel is stuck or has reached the end of its range."""

import numpy as np

from .._equations.terms import Array

_MIN_REPEATS = 6  # equal readings in a row, and
_UNUSUAL = 3  # this many times as many as nine in ten of that sensor's values last
_CHANCE = 1e-3  # that the noise alone would give such a run, anywhere in the record
_MIN_MOVING = 20  # fourth differences, from which the noise is taken
_ROUGH = 0.6  # the share of them that change sign: 0.8 of white noise, and few of a smooth signal
_QUIETEST = 0.1  # of the usual noise: what may be left of it in a quiet spell
_APPROACH = 3  # steps before a ceiling, each of
_STEEP = 3.0  # this many times the resolution


def stuck_readings(columns: list[Array]) -> list[Array]:
    """For each sensor, in order of position: which of its readings are no measurements.

    A noisy sensor cannot repeat itself for long. Nor can an inner one climb steeply and then stop
    dead, since diffusion rounds every corner. An extreme value at which either happens is a limit
    of the logger, and counts as one wherever else a sensor reaches it and no more.
    """
    inner = range(1, len(columns) - 1)
    stuck = [_stuck(u, at in inner) for at, u in enumerate(columns)]
    for at in inner:
        before, own, after = (np.ptp(u) for u in columns[at - 1 : at + 2])
        stuck[at] |= own == 0 < min(before, after)
    for extreme in (np.min, np.max):
        ends = [extreme(u) for u in columns]
        pairs = zip(columns, stuck, ends, strict=True)
        limits = {end for u, flags, end in pairs if flags[u == end].any()}
        for u, flags, end in zip(columns, stuck, ends, strict=True):
            flags |= (u == end) & (end in limits)
    return stuck


def _stuck(u: Array, inner: bool) -> Array:
    steps = np.diff(u)
    starts = np.r_[0, np.flatnonzero(steps) + 1]
    lengths = np.diff(np.r_[starts, len(u)])
    long = lengths >= max(_MIN_REPEATS, _UNUSUAL * np.quantile(lengths, 0.9))
    long &= (u[starts] != 0) | (u.min() < 0)  # a count or a concentration can truly be nil
    if not long.any() or len(starts) <= _APPROACH:
        return np.zeros(len(u), bool)
    resolution = float(np.diff(np.unique(u)).min())
    chance = _chance_of_a_repeat(u[~np.repeat(long, lengths)], resolution)
    frozen = len(u) * chance ** (lengths - 1.0) < _CHANCE
    before = steps[np.maximum(starts[:, None] - 1 - np.arange(_APPROACH), 0)]
    steep = (abs(before) > _STEEP * resolution).all(axis=1) & (starts >= _APPROACH)
    clipped = inner & steep & np.isin(u[starts], (u.min(), u.max()))
    return np.repeat(long & (frozen | clipped), lengths)


def _chance_of_a_repeat(u: Array, resolution: float) -> float:
    """That noise leaves two readings of a steady value alike; 1 if no noise shows."""
    fourth = np.diff(u, 4)
    if len(fourth) < _MIN_MOVING or np.mean(fourth[1:] * fourth[:-1] < 0) < _ROUGH:
        return 1.0
    noise = np.median(abs(fourth)) / 0.675 / 70**0.5  # a unit white noise gives the variance 70
    usual = max(resolution / (2 * np.pi**0.5 * noise + 1e-300), np.mean(np.diff(u) == 0))
    return float(min(usual / _QUIETEST, 1))
