"""The times at which a run stops to set the inputs and to read the outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from svpen_core import Array, Indices, InputError, Mask

from ._signals import Signal

# Times closer than this share of the run are one.
SAME_TIME = 1e-9
# A time lies on a fixed grid if it is within this share of a step from it.
ON_GRID = 1e-3
# An input jumps if it changes at one instant by this share of its range.
JUMP = 1e-6
MAX_STEPS = 10_000_000


@dataclass(frozen=True)
class Schedule:
    times: Array
    """The FMU's own times, from its start."""
    read: Mask
    """At which of them the outputs are wanted."""
    at: Array
    """The inputs at each time, after any jump: shape (times, inputs)."""
    midway: Array
    """The inputs halfway from each time to the next, which is also their mean over that step."""

    @classmethod
    def of(cls, times: Array, wanted: Array, signals: Sequence[Signal]) -> "Schedule":
        """A time that is wanted and not among `times` is interpolated between its neighbours."""
        read = np.zeros(len(times), bool)
        below, above = _bracket(times, wanted)
        read[below], read[above] = True, True
        signals = [replace(signal, times=_snapped(signal.times, times)) for signal in signals]

        def sampled(where: Array) -> Array:
            return np.reshape([signal.at(where) for signal in signals], (-1, len(where))).T

        return cls(times, read, sampled(times), sampled((times[:-1] + times[1:]) / 2))

    @property
    def jumps(self) -> Mask:
        """For each step, whether an input jumps at its end."""
        arriving = 2 * self.midway - self.at[:-1]
        least = JUMP * np.ptp(self.at, axis=0) + SAME_TIME * np.abs(self.at[1:])
        return (np.abs(self.at[1:] - arriving) > least).any(axis=1)


def landmarks(start: float, wanted: Array, signals: Sequence[Signal]) -> Array:
    """The start, the times that are wanted, and those at which an input changes its course."""
    turns = [s.times[1:][np.diff(s.values) != 0] if s.held else s.times for s in signals]
    times = np.unique(np.concatenate([[start], wanted, *turns]))
    times = times[(start <= times) & (times <= wanted.max())]
    return times[np.diff(times, prepend=-np.inf) > SAME_TIME * np.ptp(times)]


def subdivided(times: Array, longest: float) -> Array:
    """The same times, with equal steps of at most `longest` between them."""
    parts = np.maximum(np.ceil(np.diff(times) / longest - ON_GRID), 1)
    _limit(parts.sum())
    places = np.concatenate([[0], np.cumsum(parts)])
    return np.interp(np.arange(places[-1] + 1), places, times)


def evenly_spaced(times: Array, step: float, longest: float) -> Array:
    """Equal steps for an FMU that takes no others: a multiple of `step`, if one meets all times."""
    counts = (times - times[0]) / step
    if np.abs(counts - np.round(counts)).max() < ON_GRID:
        common = int(np.gcd.reduce(np.round(counts).astype(np.int64)))
        most = max(min(common, int(longest / step + ON_GRID)), 1)
        step *= next(multiple for multiple in range(most, 0, -1) if common % multiple == 0)
    count = max(np.ceil(np.ptp(times) / step - ON_GRID), 1)
    _limit(count)
    return times[0] + step * np.arange(count + 1)


def _limit(steps: float) -> None:
    if steps > MAX_STEPS:
        raise InputError(
            f"A run would take {steps:,.0f} steps, and the limit is {MAX_STEPS:,}. Check the unit "
            "of the time and `start`, or set a longer `step`."
        )


def _bracket(times: Array, wanted: Array) -> tuple[Indices, Indices]:
    """The places of the times on either side of each that is wanted, or twice its own."""
    wanted, last = _snapped(wanted, times), len(times) - 1
    below, above = np.searchsorted(times, wanted, "right") - 1, np.searchsorted(times, wanted)
    return below.clip(0, last), above.clip(0, last)


def _snapped(some: Array, times: Array) -> Array:
    """Those that differ from one of `times` only by rounding are moved onto it."""
    nearest = times[np.round(np.interp(some, times, np.arange(len(times)))).astype(int)]
    return np.where(np.abs(some - nearest) <= SAME_TIME * np.ptp(times), nearest, some)
