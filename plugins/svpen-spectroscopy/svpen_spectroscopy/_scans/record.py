"""The periods of a record as rows, and the part of each in which the laser sweeps."""

import numpy as np

from svpen_core import Array, InputError

SHORTEST = 32
"""Points in a period."""
SMOOTHING = 200
"""The ramp is judged by its mean over one part in this many of a period."""

_AVERAGED = 16  # periods, at most, in a typical one
_APART = 3  # they differ from the clearest by up to this many times the squares of the likest
_LONGER = 0.6  # a falling sweep is the scan if it takes more than this share of the period
_WILD = 5  # deviations


def vertex(before: Array, at: Array, after: Array) -> Array:
    """Where the parabola through three evenly spaced values turns, in steps from the middle one."""
    return np.clip((after - before) / (2 * (2 * at - before - after) + 1e-300), -1, 1)


def scatter(signal: Array) -> float:
    """The deviation of white noise. A median would give none for a coarse digitiser."""
    kinks = np.diff(signal, 2).ravel() / np.sqrt(6)
    for _ in range(3):  # lines and flybacks are no noise
        kinks = kinks[abs(kinks) <= _WILD * kinks.std() + abs(kinks.mean())]
    return float(kinks.std())


def centred(rows: Array) -> Array:
    return rows - rows.mean(axis=-1, keepdims=True)


def correlations(rows: Array) -> Array:
    """Of each further row with the first, at every circular lag."""
    spectra = np.fft.rfft(rows)
    return np.fft.irfft(spectra[1:] * spectra[0].conj(), rows.shape[1])


def repeated(rows: Array) -> Array:
    """The squares that each row shares with the next: none if either is blocked, even in part."""
    rows = centred(rows)
    squares = np.vecdot(rows, rows)
    return np.vecdot(rows[:-1], rows[1:]) - abs(np.diff(squares)) if len(rows) > 1 else squares


def periods(trace: Array, start: float, period: float) -> Array:
    """As rows, from this point of the first. A trace too short for that is wrapped round."""
    rows = folded(trace, np.arange(start, len(trace), period), int(period))
    return rows if len(rows) else turned(trace[: int(period)], start, period)[None]


def typical(trace: Array, start: float, period: float) -> Array:
    """The mean of the clearest period and those like it, which a laser's drift does not blur."""
    from scipy.ndimage import map_coordinates

    if len(rows := periods(trace, start, period)) == 1:
        return rows[0]
    differences = centred(rows - rows[repeated(rows).argmax()])
    squares = np.vecdot(differences, differences)
    likest = squares.argsort()[:_AVERAGED]
    starts = start + period * likest[squares[likest] <= _APART * squares[likest[:2]].max()]
    places = starts[:, None] + np.arange(int(period))
    return np.mean(map_coordinates(trace, [places], order=1, mode="nearest"), axis=0)


def folded(signal: Array, starts: Array, length: int) -> Array:
    """A row of this length from each start, for as many as are whole."""
    first = np.round(starts).astype(np.intp)
    first = first[(first >= 0) & (first + length <= len(signal))]
    return np.lib.stride_tricks.sliding_window_view(signal, length)[first]


def turned(scan: Array, start: float, period: float) -> Array:
    """One period from this start on. It seldom has a whole number of samples to roll."""
    places = np.arange(len(scan))
    return np.interp(start + places, places, scan, period=period)


def smoothed(scan: Array) -> Array:
    """One period of the detector's signal, as its ramp is judged."""
    from scipy.ndimage import uniform_filter1d

    smooth = uniform_filter1d(scan, max(len(scan) // SMOOTHING, 1), mode="wrap")
    if np.ptp(smooth) < 5 * scatter(scan):
        raise InputError("The detector's signal shows no ramp. Check its column.")
    return np.asarray(smooth)


def corners(power: Array) -> tuple[int, int]:
    """Where one period of a signal with lines is brightest and dimmest.

    The laser's power runs from its peak down to its least and up again. Lines lie below that ramp.
    """
    peak, length = int(power.argmax()), len(power)
    rolled, place = np.roll(power, -peak), np.arange(length)
    turns = np.unique(np.linspace(1, length - 2, 2 * SMOOTHING).astype(np.intp))
    ramps = [np.interp(place, [0, t, length], [rolled[0], rolled[t], rolled[0]]) for t in turns]
    distances = abs(rolled - np.array(ramps)).mean(axis=1)
    return peak, int(peak + turns[distances.argmin()]) % length


def fitted_corners(power: Array) -> tuple[int, int, float]:
    """The same without lines, by least squares, and the share of its variance that is left."""
    length = len(power)
    falls = np.unique(np.linspace(1, length - 1, SMOOTHING).astype(np.intp))
    ramps = [np.interp(np.arange(length), [0, fall, length], [1, 0, 1]) for fall in falls]
    rows = centred(np.array([power, *ramps]))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300
    match = correlations(rows)
    best, lead = np.unravel_index(match.argmax(), match.shape)
    return int(-lead % length), int((falls[best] - lead) % length), float(1 - match.max() ** 2)


def leg(bright: int, dim: int, length: int, falling: bool | None) -> tuple[int, int]:
    """Where the sweep starts in a period with these corners, and how many points it has."""
    fall = (dim - bright) % length
    if fall > _LONGER * length if falling is None else falling:
        return bright, fall
    return dim, length - fall
