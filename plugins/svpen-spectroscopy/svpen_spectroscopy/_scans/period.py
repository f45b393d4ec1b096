"""The period of a record, which may have scans with a blocked beam anywhere in it.

1. The autocorrelation of a stretch without such scans gives the period to a sample.
2. The clearest scan is the anchor. Ever more distant scans that resemble it slip against it by the
   period's error times their distance, which refines the period.
3. The period holds if the scans that resemble the anchor are in step with it, all along the record.

Nothing here depends on the signal's offset or its sign.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from svpen_core import Array, InputError

from .record import (
    SHORTEST,
    SMOOTHING,
    centred,
    corners,
    correlations,
    folded,
    leg,
    periods,
    repeated,
    smoothed,
    typical,
    vertex,
)

_SAMPLE = 2**20  # points from which the period is first found
_HALVINGS = 5  # of that stretch, in search of one without blocked scans
_ALIKE = 0.8  # two stretches repeat each other from this likeness, of at best 1
# A period is compared with up to so many times itself. Its scans may lack this much likeness, and
# so many times what those of the best multiple lack.
_PARTS, _UNLIKE, _MORE_UNLIKE = 3, 0.02, 4
_PEAK = 0.4  # a likeness from which they may do so, and the least prominence of its peak
_LONGEST_LAG = 0.55  # of a stretch, so that one of barely two periods will do
_SHARPNESS = 4  # slopes are taken over one part in this many of the shorter ramp
_GROWTH = 4  # the period is refined over this many times more of them in each step
_PROBES = 33  # periods that are compared with the clearest one, in each step
# A period is refused if more than this share of the scans are out of step, by this share of it.
_STRAYS, _SLIP = 0.2, 0.02


class _Anchor(NamedTuple):
    """The scan that the others are compared with."""

    start: int
    width: int
    """The samples over which slopes are taken."""


class _Slips(NamedTuple):
    """Some other scans beside the anchor."""

    distances: Array
    """In periods."""
    lags: Array
    """The samples by which they come late."""
    likeness: Array
    """At that lag."""


def period_of(signal: Array, given: float | None) -> float:
    """In samples, to a fraction of one over the whole record. A single scan has its own length."""
    if given:
        if not _repeats(signal, given, _anchor(signal, given)):
            raise InputError(
                f"The signal does not repeat every {given:.7g} samples. A period need not be "
                "whole; leave it out to have it found."
            )
        return given
    if (rough := _rough_period(signal)) is None:
        return len(signal)
    if (period := _exact_period(signal, rough)) is None:
        raise InputError(
            f"Part of the signal repeats about every {rough} samples, but no one period fits all "
            "of it. Split the record where it has gaps, or give the period."
        )
    inner = _inner_period(signal, period) or period
    return _whole_period(signal, inner, round(period / inner))


def _whole_period(signal: Array, period: float, known: int) -> float:
    """A deep line on both legs of a triangle makes a part of it nearly repeat.

    So it is compared with its first multiples, and with the one that is `known` to repeat.
    """
    multiples = np.union1d(np.arange(1, _PARTS + 1), known)
    start = max(_anchor(signal, period).start - round(multiples[-1] * period), 0)
    rows = centred(periods(signal[start:][: int((_PROBES + known) * period)], 0, period))
    unlike = np.array([1 - _best_likeness(rows, apart) for apart in multiples])
    parts = int(multiples[np.argmax(unlike <= _UNLIKE + _MORE_UNLIKE * unlike.min())])
    return period if parts == 1 else _exact_period(signal, parts * period) or period


def _inner_period(signal: Array, period: float) -> float | None:
    """A beam that is blocked at regular times makes a longer period, of a whole number of scans."""
    with suppress(InputError):  # what repeats within a scan may have no ramp
        rough = _rough_period(signal[_anchor(signal, period).start :][: int(period)])
        inner = rough and _exact_period(signal, rough)
        if inner and abs(period - inner * round(period / inner)) < 1:
            return inner
    return None


def _best_likeness(rows: Array, apart: int) -> float:
    squares = np.vecdot(rows, rows)
    overlaps = 2 * np.vecdot(rows[apart:], rows[:-apart])
    return float(np.max(overlaps / (squares[apart:] + squares[:-apart] + 1e-300), initial=0))


def _rough_period(signal: Array) -> int | None:
    """From the longest stretch that repeats throughout, or else from the first that is tried.

    Of each length, the one that changes most is tried, as a blocked beam has no ramps.
    """
    changes = abs(signal - np.roll(signal, SHORTEST // 2))
    sums, fallback = np.r_[0, np.cumsum(changes)], None
    for halvings in range(_HALVINGS + 1):
        if (size := min(len(signal), _SAMPLE) >> halvings) < 2 * SHORTEST:
            break
        first = int((sums[size:] - sums[:-size]).argmax())
        lags, likeness = _likeness_peaks(signal[first : first + size])
        if not len(lags):
            continue
        lag = int(lags[likeness > _ALIKE * likeness.max()][0])
        # Fringes on a ramp repeat as well, but only over short lags.
        if (likeness[lags > size / 4] > _ALIKE).any():
            return lag
        if not halvings:
            fallback = lag
    return fallback


def _likeness_peaks(stretch: Array) -> tuple[Array, Array]:
    """The lags at which it resembles itself, and how well (the normalised autocorrelation)."""
    from scipy.signal import correlate, find_peaks

    stretch, lags = centred(stretch), np.arange(int(_LONGEST_LAG * len(stretch)))
    energy = np.cumsum(stretch**2)
    head, tail = energy[::-1][lags], energy[-1] - np.r_[0, energy][lags]
    overlap = correlate(stretch, stretch)[len(stretch) - 1 :][lags]
    likeness = 2 * overlap / (head + tail + 1e-300)
    peaks = find_peaks(likeness, height=_PEAK, prominence=_PEAK)[0]
    peaks = peaks[peaks >= SHORTEST]
    return peaks, likeness[peaks]


def _exact_period(signal: Array, period: float) -> float | None:
    """By how far ever more distant scans are out of step with the anchor. None if no one fits."""
    anchor = _anchor(signal, period)
    reach, estimates, weights = 1, np.empty(0), np.empty(0)
    while reach < _GROWTH * len(signal) / period:
        distances, lags, likeness = _slips(signal, period, anchor, reach)
        distances, lags = distances[likeness > _ALIKE], lags[likeness > _ALIKE]
        estimates = np.r_[estimates, period + lags / distances]
        weights = np.r_[weights, distances**2]
        if len(estimates):  # their weighted median
            period = float(np.quantile(estimates, 0.5, weights=weights, method="inverted_cdf"))
        reach *= _GROWTH
    return period if _repeats(signal, period, anchor) else None


def _repeats(signal: Array, period: float, anchor: _Anchor) -> bool:
    """Whether the next scan resembles the anchor, and all that do so are in step with it."""
    pair = centred(folded(signal, anchor.start + np.array([0, period]), int(period)))
    if len(pair) < 2:
        return True
    _, lags, likeness = _slips(signal, period, anchor, reach=len(signal))
    strays = abs(lags[likeness >= _ALIKE * likeness.max(initial=0)]) > _SLIP * period + 1
    alike = 2 * pair[0] @ pair[1] > _PEAK * np.sum(pair**2)
    return bool(alike and strays.sum() <= _STRAYS * len(strays))


def _anchor(signal: Array, period: float) -> _Anchor:
    """The period that the next repeats most strongly.

    A flyback is a sharp mark that does not move with the gas. A triangle has none, and wide slopes
    keep its lines, which may drift, from standing in for one.
    """
    place = int(repeated(periods(signal, 0, period)).argmax())
    smooth = smoothed(typical(signal, 0, period))
    ramp = leg(*corners(smooth), len(smooth), None)[1]
    width = max(min(ramp, period - ramp) / _SHARPNESS, period / SMOOTHING, 1)
    return _Anchor(round(period * place), int(width))


def _slips(signal: Array, period: float, anchor: _Anchor, reach: int) -> _Slips:
    """Of scans that are spread evenly within `reach` periods of the anchor."""
    length = round(period)
    room = anchor.start, len(signal) - length - anchor.start
    before, after = (min(samples // period, reach) for samples in room)
    distances = np.setdiff1d(np.linspace(-before, after, _PROBES).round(), 0)
    starts = anchor.start + np.r_[0, distances] * period
    rows = folded(signal, starts, length)
    # With the step to the next sample, as a triggered record has its flybacks between the rows.
    # Its last scan is followed by none, and takes the step to its own start.
    ends = starts.round().astype(np.intp) + length
    following = signal[np.where(ends < len(signal), ends, ends - length), None]
    lags = _lags(np.diff(rows, append=following), anchor.width) + (starts.round() - starts)[1:]
    rows = rows - rows[0].mean()  # one level for all, which sets a partly blocked scan apart
    squares = np.vecdot(rows, rows)
    likeness = 2 * correlations(rows).max(axis=1) / (squares[0] + squares[1:] + 1e-300)
    return _Slips(distances, lags, likeness)


def _lags(slopes: Array, width: int) -> Array:
    """Of each further row behind the first, to a fraction of a sample, once they are smoothed."""
    from scipy.ndimage import uniform_filter1d

    for _ in range(2):  # a triangular window
        slopes = uniform_filter1d(slopes, width, mode="wrap")
    match, length = correlations(slopes), slopes.shape[1]
    best = match.argmax(axis=1)
    around = np.take_along_axis(match, (best[:, None] + np.arange(-1, 2)) % length, axis=1)
    return (best + vertex(*around.T) + length / 2) % length - length / 2
