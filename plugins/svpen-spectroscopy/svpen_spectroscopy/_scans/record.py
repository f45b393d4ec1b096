"""The period of a record, and the part of each period in which the laser sweeps."""

import numpy as np

from svpen_core import Array, InputError

_SAMPLE = 2**20  # points from which the period is first found
_SHORTEST = 32  # points in a period
_ALIKE = 0.8  # a lag is a period if the record resembles itself this well there, of at best 1
_GROWTH = 4  # the period is refined over this many times more of them in each step
_SMOOTHING = 200  # the ramp is judged by its mean over one part in this many of a period
_LONGER = 0.6  # a falling sweep is the scan if it takes more than this share of the period
_WILD = 5  # deviations


def period_of(signal: Array) -> float | None:
    """In samples, to a fraction of one over the whole record; None if it is a single scan."""
    from scipy.signal import correlate, find_peaks

    start = signal[:_SAMPLE] - signal[:_SAMPLE].mean()
    lags = np.arange(int(0.55 * len(start)))
    energy = np.cumsum(start**2)
    overlap = correlate(start, start)[len(start) - 1 :][lags]
    likeness = 2 * overlap / (energy[::-1][lags] + energy[-1] - np.r_[0, energy][lags] + 1e-300)
    peaks = find_peaks(likeness, height=_ALIKE / 2, prominence=_ALIKE / 2)[0]
    if not len(peaks := peaks[peaks >= _SHORTEST]):
        return None
    period = float(peaks[likeness[peaks] > _ALIKE * likeness[peaks].max()][0])
    # The flyback is the sharpest mark of a period, and does not move with the gas.
    length, count = int(period), 1
    template = _edges(signal[: 2 * length], length)
    while (most := min(_GROWTH * count, int(len(signal) / period) - 2)) > count or count == 1:
        reach = max(length // 50, 2 * _GROWTH)
        first = round(max(most, 1) * period) - reach
        later = _edges(signal[first : first + 2 * length + 2 * reach], length)
        if most < 1 or len(later) <= 2 * reach + length:
            break
        match = correlate(later, template[: len(later) - 2 * reach], "valid")
        best = int(match[1:-1].argmax()) + 1
        period = (first + best + float(vertex(*match[best - 1 : best + 2]))) / most
        count = max(most, 2)
    return period


def vertex(before: Array, at: Array, after: Array) -> Array:
    """Where the parabola through three evenly spaced values turns, in steps from the middle one."""
    return np.clip((after - before) / (2 * (2 * at - before - after) + 1e-300), -1, 1)


def scatter(signal: Array) -> float:
    """The deviation of white noise. A median would give none for a coarse digitiser."""
    kinks = np.diff(signal, 2).ravel() / np.sqrt(6)
    for _ in range(3):  # lines and flybacks are no noise
        kinks = kinks[abs(kinks) <= _WILD * kinks.std() + abs(kinks.mean())]
    return float(kinks.std())


def _edges(signal: Array, period: int) -> Array:
    """Its slope, smoothed against the noise."""
    width = max(period // _SMOOTHING, 1)
    sums = np.cumsum(signal - signal.mean())
    slope = sums[2 * width :] - 2 * sums[width:-width] + sums[: -2 * width]
    return slope - slope.mean()


def folded(signal: Array, starts: Array, length: int) -> Array:
    """A row of this length from each start, for as many as are whole."""
    first = np.round(starts).astype(np.intp)
    first = first[(first >= 0) & (first + length <= len(signal))]
    return np.lib.stride_tricks.sliding_window_view(signal, length)[first]


def turned(scan: Array, start: float, period: float) -> Array:
    """One period from this start on. It seldom has a whole number of samples to roll."""
    places = np.arange(len(scan))
    return np.interp(start + places, places, scan, period=period)


def sweep_of(scan: Array, falling: bool | None) -> tuple[int, int]:
    """Where in one period of the detector's signal the sweep starts, and how many points it has.

    The laser's power runs from its peak down to its least and up again. Lines lie below that ramp.
    """
    from scipy.ndimage import uniform_filter1d

    length = len(scan)
    smooth = uniform_filter1d(scan, max(length // _SMOOTHING, 1), mode="wrap")
    if np.ptp(smooth) < 5 * scatter(scan):
        raise InputError("The detector's signal shows no ramp. Check its column.")
    peak = int(smooth.argmax())
    rolled, place = np.roll(smooth, -peak), np.arange(length)
    turns = np.unique(np.linspace(1, length - 2, 2 * _SMOOTHING).astype(np.intp))
    ramps = [np.interp(place, [0, t, length], [rolled[0], rolled[t], rolled[0]]) for t in turns]
    turn = int(turns[abs(rolled - np.array(ramps)).sum(axis=1).argmin()])
    if turn > _LONGER * length if falling is None else falling:
        return peak, turn
    return (peak + turn) % length, length - turn
