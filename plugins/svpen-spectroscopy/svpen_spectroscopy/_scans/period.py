"""The period of a record, which may have scans with a blocked beam anywhere in it."""

from contextlib import suppress

import numpy as np

from svpen_core import Array, InputError

from .record import (
    SHORTEST,
    SMOOTHING,
    centred,
    folded,
    periods,
    repeated,
    sweep_of,
    typical,
    vertex,
)

_SAMPLE = 2**20  # points from which the period is first found
_HALVINGS = 5  # of that stretch, in search of one without blocked scans
_ALIKE = 0.8  # two stretches repeat each other from this likeness, of at best 1
_SHARPNESS = 4  # slopes are taken over one part in this many of the shorter ramp
_GROWTH = 4  # the period is refined over this many times more of them in each step
_PROBES = 33  # periods that are compared with the clearest one, in each step
# A period is refused if more than this share of the scans are out of step, by this share of it.
_STRAYS, _SLIP = 0.2, 0.02


def period_of(signal: Array, given: float | None) -> float:
    """In samples, to a fraction of one over the whole record. A single scan has its own length."""
    if given:
        if not _repeats(signal, given, *_clearest(signal, given)):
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
    # A beam that is blocked at regular times makes a longer period, of a whole number of scans.
    with suppress(InputError):  # what repeats within a scan may have no ramp
        rough = _rough_period(signal[_clearest(signal, period)[0] :][: int(period)])
        inner = rough and _exact_period(signal, rough)
        if inner and abs(period - inner * round(period / inner)) < 1:
            return inner
    return period


def _rough_period(signal: Array) -> int | None:
    """From the longest bright stretch that repeats throughout. A blocked beam hides the ramps."""
    sums, doubtful = np.r_[0, np.cumsum(signal)], None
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
        doubtful = doubtful if halvings else lag
    return doubtful


def _likeness_peaks(stretch: Array) -> tuple[Array, Array]:
    """The lags at which it resembles itself, and how well (the normalised autocorrelation)."""
    from scipy.signal import correlate, find_peaks

    stretch, lags = centred(stretch), np.arange(int(0.55 * len(stretch)))
    energy = np.cumsum(stretch**2)
    overlap = correlate(stretch, stretch)[len(stretch) - 1 :][lags]
    likeness = 2 * overlap / (energy[::-1][lags] + energy[-1] - np.r_[0, energy][lags] + 1e-300)
    peaks = find_peaks(likeness, height=_ALIKE / 2, prominence=_ALIKE / 2)[0]
    peaks = peaks[peaks >= SHORTEST]
    return peaks, likeness[peaks]


def _exact_period(signal: Array, period: float) -> float | None:
    """By how far ever more distant scans are out of step with the clearest. None if no one fits."""
    anchor, width = _clearest(signal, period)
    reach, estimates, weights = 1, np.empty(0), np.empty(0)
    while reach < _GROWTH * len(signal) / period:
        counts, slips, likeness = _slips(signal, anchor, period, reach, width)
        counts, slips = counts[likeness > _ALIKE], slips[likeness > _ALIKE]
        estimates, weights = np.r_[estimates, period + slips / counts], np.r_[weights, counts**2]
        if len(estimates):
            period = float(np.quantile(estimates, 0.5, weights=weights, method="inverted_cdf"))
        reach *= _GROWTH
    return period if _repeats(signal, period, anchor, width) else None


def _repeats(signal: Array, period: float, anchor: int, width: int) -> bool:
    """Whether the next scan resembles the clearest, and all that do so are in step with it."""
    if len(pair := centred(folded(signal, anchor + np.array([0, period]), int(period)))) < 2:
        return True
    _, slips, likeness = _slips(signal, anchor, period, len(signal), width)
    strays = abs(slips[likeness >= _ALIKE * likeness.max(initial=0)]) > _SLIP * period + 1
    alike = 2 * pair[0] @ pair[1] > _ALIKE / 2 * np.sum(pair**2)
    return bool(alike and strays.sum() <= _STRAYS * len(strays))


def _clearest(signal: Array, period: float) -> tuple[int, int]:
    """The start of the period that the next repeats most strongly, and the width of its slopes.

    A flyback is a sharp mark that does not move with the gas. A triangle has none, and wide slopes
    keep its lines, which may drift, from standing in for one.
    """
    place = int(repeated(periods(signal, 0, period)).argmax())
    sweep = sweep_of(typical(signal, 0, period), None)[1]
    width = max(min(sweep, period - sweep) / _SHARPNESS, period / SMOOTHING, 1)
    return round(period * place), int(width)


def _slips(signal: Array, anchor: int, period: float, reach: int, width: int) -> Array:
    """Some periods within `reach` of the anchor's, as three rows.

    These are their counts from it, the samples by which they lag it, and their likeness to it then.
    """
    from scipy.ndimage import uniform_filter1d

    length = int(period)
    before, after = (min(n // period, reach) for n in (anchor, len(signal) - length - anchor))
    counts = np.setdiff1d(np.linspace(-before, after, _PROBES).round(), 0)
    starts = anchor + np.r_[0, counts] * period
    rows = folded(signal, starts, length)
    # With the step to the next sample, as a triggered record has its flybacks between the rows.
    last = signal.take(starts.round().astype(np.intp) + length, mode="clip")[:, None]
    slopes = uniform_filter1d(np.diff(rows, append=last), width, mode="wrap")
    match = _correlations(uniform_filter1d(slopes, width, mode="wrap"))
    best = match.argmax(axis=1)[:, None]
    lags = best[:, 0] + vertex(*np.take_along_axis(match, (best + np.arange(-1, 2)) % length, 1).T)
    slips = (lags + length / 2) % length - length / 2 + (starts.round() - starts)[1:]
    rows = rows - rows[0].mean()  # one level for all, which sets a partly blocked scan apart
    squares = np.vecdot(rows, rows)
    likeness = 2 * _correlations(rows).max(axis=1) / (squares[0] + squares[1:] + 1e-300)
    return np.array([counts, slips, likeness])


def _correlations(rows: Array) -> Array:
    """Of each further row with the first, at every circular lag."""
    spectra = np.fft.rfft(rows)
    return np.fft.irfft(spectra[1:] * spectra[0].conj(), rows.shape[1])
