"""The relative wavenumber of each sample, from the fringes of an etalon."""

import numpy as np
from numpy.polynomial import Polynomial

from svpen_core import Array, InputError

from .record import scatter, vertex

_FEWEST = 6  # maxima and minima
# A fringe stands out by this many deviations of the smoothed noise, so that it is followed towards
# the laser's threshold; but by no less and no more than these shares of the typical one.
_CLEAR, _PROMINENCE = 10, (0.03, 0.3)
_JUMP = 1.3  # from one fringe's length to the next, beyond which the sweep is broken
_HIGHEST_DEGREE = 9
# An envelope spans so many mean fringes, of those that stand out by so many times the noise.
_ENVELOPE, _COUNTED = 2, 6
_HARMONICS = 1, 2  # an etalon's fringes are sharper than a sine
# Within this share of either end, the trace is astray if it misses the fringes by so many times its
# usual miss, and by this share of their amplitude.
_SETTLING, _ASTRAY, _SLIP = 0.05, 5, 0.3
_WORST_MISS = 0.1  # of the curve from the fringes, as an rms in fringes


def fringe_count(trace: Array) -> tuple[slice, Array, float]:
    """The stretch with regular fringes, their running number in it, and its rms error."""
    from scipy.ndimage import gaussian_filter1d
    from scipy.signal import find_peaks, peak_prominences

    if len(trace) < 2 * _FEWEST:
        raise _too_few()
    place = np.arange(len(trace))
    wavy = trace - Polynomial.fit(place, trace, 3)(place)
    spectrum = abs(np.fft.rfft(wavy * np.hanning(len(wavy))))
    typical = len(wavy) / (2 + int(spectrum[2:].argmax()))
    smooth = gaussian_filter1d(wavy, typical / 12, mode="nearest")
    # A Gaussian of this deviation averages white noise over 2 sqrt(pi) times as many points.
    noise, marks = scatter(trace) / np.sqrt(2 * np.sqrt(np.pi) * typical / 12), []
    for side in (smooth, -smooth):
        peaks = find_peaks(side)[0]
        heights = peak_prominences(side, peaks)[0]
        usual = np.sum(heights**2) / (heights.sum() + 1e-300)
        peaks = peaks[heights > np.clip(_CLEAR * noise, *usual * np.array(_PROMINENCE))]
        marks.append(peaks + vertex(side[peaks - 1], side[peaks], side[peaks + 1]))
    run = _regular(np.sort(np.concatenate(marks)))
    # The outermost may be a turning point of the sweep that only looks like a fringe. So it is not
    # counted, and the stretch ends halfway to it.
    if len(at := run[1:-1]) < _FEWEST:
        raise _too_few()
    number = np.arange(len(at)) / 2
    degrees = range(1, min(len(at) // 3, _HIGHEST_DEGREE) + 1)
    curves = [Polynomial.fit(at, number, degree) for degree in degrees]
    # The ramp moves maxima one way and minima the other, so each is judged with its neighbour.
    misses = np.array([np.convolve(c(at) - number, [0.5, 0.5], "valid").std() for c in curves])
    best = int(
        (len(at) / 2 * np.log(misses**2 + 1e-12) + np.log(len(at)) * np.array(degrees)).argmin()
    )
    if misses[best] > _WORST_MISS:
        raise InputError("The etalon's fringes follow no smooth curve. Check for a mode hop.")
    inside = slice(int(np.ceil(run[:2].mean())), int(run[-2:].mean()) + 1)
    kept = place[inside][_followed(trace[inside], curves[best](place[inside]))]
    return slice(kept[0], kept[-1] + 1), curves[best](kept), float(misses[best])


def _followed(trace: Array, number: Array) -> slice:
    """Without the ends in which the fringes leave their running number.

    A laser's tuning lags behind its current, and settles after a turn too fast for the curve.
    """
    terms = np.vander(np.linspace(-1, 1, len(number)), 4)
    waves = np.hstack([terms * np.exp(2j * np.pi * k * number)[:, None] for k in _HARMONICS])
    basis = np.hstack([terms, waves.real, waves.imag])
    inner = slice(end := int(_SETTLING * len(trace)) + 1, -end)
    left = trace - basis @ np.linalg.lstsq(basis[inner], trace[inner])[0]
    astray = abs(left) > max(_ASTRAY * left[inner].std(), _SLIP * amplitudes(trace, number).mean())
    first, last = (np.flatnonzero(way[:end]).max(initial=-1) + 1 for way in (astray, astray[::-1]))
    return slice(first, len(trace) - last)


def _too_few() -> InputError:
    return InputError(
        f"The etalon's trace shows fewer than {_FEWEST // 2} regular fringes in a sweep. Check "
        "its column, that the record holds a whole sweep, and that lines lower the signal."
    )


def amplitudes(trace: Array, number: Array) -> Array:
    """Of the fringes at each sample, from their running number."""
    terms = np.vander(np.linspace(-1, 1, len(number)), 3)
    waves = terms * np.exp(2j * np.pi * number)[:, None]
    multiples = np.linalg.lstsq(np.hstack([terms, waves.real, waves.imag]), trace)[0]
    return np.hypot(terms @ multiples[3:6], terms @ multiples[6:])


def envelope(trace: Array) -> tuple[Array, Array, int]:
    """The fringes' height and their middle over a period, and the samples that blur them."""
    from scipy.ndimage import grey_closing, grey_opening
    from scipy.signal import find_peaks

    count = len(find_peaks(trace, prominence=_COUNTED * scatter(trace))[0])
    reach = _ENVELOPE * len(trace) // max(count, _FEWEST) + 1
    upper, lower = grey_closing(trace, reach, mode="wrap"), grey_opening(trace, reach, mode="wrap")
    return upper - lower, (upper + lower) / 2, reach


def _regular(marks: Array) -> Array:
    """The longest run of maxima and minima whose fringes change their length only slowly."""
    lengths = marks[2:] - marks[:-2]
    steady = abs(np.diff(np.log(lengths))) < np.log(_JUMP)
    breaks = np.r_[-1, np.flatnonzero(~steady), len(steady)]
    longest = int(np.diff(breaks).argmax())
    return marks[breaks[longest] + 1 : breaks[longest + 1] + 3]
