"""Split a log where a sensor is silent for longer than interpolation can bridge, or where the
logger changes its rate.
"""

import numpy as np
from scipy import ndimage

from .._equations.terms import Array
from .samples import MEDIAN_SIZE, NOISE_FLOOR, Samples

MIN_ROWS = 20
_MAX_RUNS = 4  # each brings its own initial state, and the work grows as their cube
MIN_SENSORS = 3  # of a run: two of them only give its ends
_SHORT = 4.5  # usual steps: a fit takes each reading that a shorter gap lacks as an unknown
_UNRESOLVED = 0.002  # of a log: to the frequencies that are fitted, such a gap is a single reading
_BRIDGED = 4.0  # times the noise: the error with which a straight line may bridge a gap
_NEIGHBOURS = 21  # steps whose median is the usual one, since a logger may change its rate
_SLOWER = 2.0  # most steps on one side of such a change are this many times those on the other


def unbroken_runs(samples: Samples) -> list[Samples]:
    """A few stretches in order of time, each with the sensors that it has throughout.

    A sensor's long gap either cuts the log, or bars that sensor from the whole stretch. The
    sensors with the most gaps are barred, as far as that leaves more readings to test an equation.
    """
    if samples.sensors is None:
        return [samples]
    (positions, index), span = samples.sensors, samples.t[[0, -1]]
    floor = NOISE_FLOOR * samples.u.std()
    gaps = [_long_gaps(samples.take(index == i), span, floor) for i in range(len(positions))]
    if not any(map(len, gaps)):
        return [samples]
    # Sensors with fewer gaps come first, and of those the ones that are silent for less long.
    order = sorted(gaps, key=lambda own: (len(own), np.diff(own).sum()))
    cuts = [np.concatenate([span, *order[:count]], axis=None) for count in range(len(gaps), 0, -1)]
    plans = [_stretches(samples, np.unique(times), gaps) for times in cuts]
    best = max(plans, key=lambda plan: sum(worth for worth, _, _ in plan))
    return [
        samples.take(rows).take(present[index[rows]])
        for _, rows, present in sorted(best, key=lambda stretch: stretch[1][0])
    ]


def _long_gaps(series: Samples, span: Array, floor: float) -> Array:
    """The times between which one sensor is silent for too long, as one row for each gap."""
    times, first = np.unique(series.t, return_index=True)
    if len(times) < MIN_ROWS // 2:
        return np.array([[-np.inf, np.inf]])
    edges = np.r_[span[0], times, span[1]]
    usual = ndimage.median_filter(np.diff(times), _NEIGHBOURS, mode="mirror")
    steps = np.diff(edges) / np.pad(usual, 1, "edge")
    long = steps > max(_SHORT, _UNRESOLVED * len(times))
    steps[[0, -1]] *= 2  # at either end of the log, a gap has readings on one side only
    if long.any():
        long &= steps > _bridgeable(series.u[first], floor)
    edges[[0, -1]] = -np.inf, np.inf
    changes = _rate_changes(times)
    return np.r_[np.column_stack([edges[:-1], edges[1:]])[long], np.c_[changes, changes]]


def _rate_changes(times: Array) -> Array:
    """A run has one rate. Filled in to a much quicker one, its readings would err together."""
    steps = np.diff(times)
    if len(steps) < 2 * MIN_ROWS:
        return times[:0]
    # The quartiles of the steps that follow each time, and so of those before a later one.
    low, high = (
        ndimage.percentile_filter(steps, share, MIN_ROWS, origin=-(MIN_ROWS // 2))[: 1 - MIN_ROWS]
        for share in (25, 75)
    )
    before, after = np.s_[:-MIN_ROWS], np.s_[MIN_ROWS:]
    near = (low[after] > _SLOWER * high[before]) | (low[before] > _SLOWER * high[after])
    jumps = abs(np.diff(np.log(steps)))[MIN_ROWS - 1 :][: len(near)]
    regions = [region for (region,) in ndimage.find_objects(ndimage.label(near)[0])]
    return times[[MIN_ROWS + own.start + np.argmax(jumps[own]) for own in regions]]


def _bridgeable(u: Array, floor: float) -> int:
    """The most steps over which a straight line stays near this sensor's own readings."""

    def misses(half: int) -> Array:
        return np.asarray(u[half:-half] - (u[: -2 * half] + u[2 * half :]) / 2)

    noise, half = max(float(np.median(abs(misses(1)))) / MEDIAN_SIZE, floor), 2
    while 4 * half < len(u) and np.sqrt(np.mean(misses(half) ** 2)) < _BRIDGED * noise:
        half *= 2
    return half


def _stretches(samples: Samples, cuts: Array, gaps: list[Array]) -> list[tuple[int, Array, Array]]:
    """The best stretches between the cuts: their worth, their rows, and the sensors they have."""
    clock, (starts, ends), found = np.unique(samples.t), (cuts[:-1], cuts[1:]), []
    counts = np.searchsorted(clock, ends, "right") - np.searchsorted(clock, starts)
    for start, end, count in zip(starts, ends, counts, strict=True):
        if count >= MIN_ROWS:
            present = np.array(
                [not ((own[:, 0] < end) & (own[:, 1] > start)).any() for own in gaps]
            )
            # The first rows of a run go to its initial state, and two sensors to its ends.
            worth = (count - MIN_ROWS + 1) * (present.sum() - MIN_SENSORS + 1)
            found.append((int(worth), start, end, present))
    best = sorted((one for one in found if one[0] > 0), key=lambda one: -one[0])[:_MAX_RUNS]
    return [
        (worth, np.flatnonzero((samples.t >= start) & (samples.t <= end)), present)
        for worth, start, end, present in best
    ]
