"""Make logs fit to be analysed: drop spikes, and condense records that are too long to resolve."""

import numpy as np
from scipy import ndimage

from .._equations.terms import Array
from .._spectral.mesh import MAX_SIGNALS, legendre
from .runs import unbroken_runs
from .samples import FOURTH_DIFFERENCE, Grid, Samples
from .smoother import Smoother
from .stuck import stuck_readings

BULK = (0.02, 0.98)  # the quantiles that give the range of the readings without their spikes
_DENSE = 24  # positions and times from which a table counts as a field
_SPIKE_STEPS = 6  # a spike leaves the running median by this many usual steps,
_SPIKE_RANGE = 0.0125  # plus this fraction of the range of all sensors
_OUTLIER_MEDIANS = 9  # an outlier lies this many median residuals from the smoother
_MAX_OUTLIERS = 0.04  # a larger fraction of the samples is a feature of the field
_MAX_PLAIN_TIMES = 130  # a longer record may be condensed
_CYCLES = 14  # of the fastest strong oscillation, in the stretch that is analysed
_PASSED_CYCLES = 17  # cycles in that stretch that pass the low-pass filter
_FILTERED_TIMES = 44  # times in that stretch at which the filter's output is kept


def is_dense(samples: Samples) -> bool:
    return samples.grid is not None and min(samples.grid.u.shape) >= _DENSE


def _jumps(u: Array, extent: float) -> Array:
    """Where a series leaves its running median by far more than it usually moves nearby."""
    if len(u) < 12:
        return np.zeros(len(u), bool)
    steps = abs(np.diff(u, prepend=u[1]))
    least = np.median(steps[steps > 0]) if steps.any() else 0  # a logger's resolution, at least
    # The livelier side counts: a peak may lie just before the logger samples more often.
    usual = ndimage.maximum_filter1d(ndimage.median_filter(steps, 11, mode="mirror"), 5)
    usual = np.maximum(usual, least)
    distance = abs(u - ndimage.median_filter(u, 7, mode="nearest"))
    return np.asarray(distance > _SPIKE_STEPS * usual + _SPIKE_RANGE * extent)


def _bursts(u: Array, low: float, high: float) -> Array:
    """Runs of readings far outside the range of all sensors, entered and left in one step."""
    margin = (high - low) / 2
    far = (u < low - margin) | (u > high + margin)
    for (run,) in ndimage.find_objects(ndimage.label(far)[0]):
        edges = [i for i in (run.start, run.stop) if 0 < i < len(u)]
        far[run] = len(edges) == 2 and all(abs(u[i] - u[i - 1]) > margin for i in edges)
    return np.asarray(far)


def spikes(u: Array, low: float, high: float) -> Array:
    """Where one sensor's readings leap away from their neighbours. Most lie from low to high."""
    return np.asarray(_jumps(u, high - low) | _bursts(u, low, high))


def cleaned(samples: Samples) -> tuple[Samples, list[str]]:
    """Without the spikes and the stuck or clipped readings of fixed sensors, and notes on them."""
    if samples.sensors is None:
        return samples, []
    positions, index = samples.sensors
    low, high = np.quantile(samples.u[:: len(samples) // 20_000 + 1], BULK)
    by_sensor = np.split(np.argsort(index, kind="stable"), np.cumsum(np.bincount(index))[:-1])
    spike, stuck = np.zeros((2, len(samples)), bool)
    for rows in by_sensor:
        spike[rows] = spikes(samples.u[rows], low, high)
    if is_dense(samples):  # a passing pulse also shows at the next positions
        padded = np.r_[False, spike, False]
        spike &= ~(padded[2:] | padded[:-2])
    else:
        calm = [rows[~spike[rows]] for rows in by_sensor]
        times, columns = ([values[rows] for rows in calm] for values in (samples.t, samples.u))
        stuck[np.concatenate(calm)] = np.concatenate(stuck_readings(positions, times, columns))
    notes = [f"{spike.sum()} spikes were left out."] if spike.any() else []
    if stuck.any():
        places = ", ".join(f"{x:g}" for x in positions[np.unique(index[stuck])])
        kinds = "repeated, stuck or clipped"
        notes.append(f"{stuck.sum()} {kinds} readings at {places} were taken as gaps.")
    return samples.take(~(spike | stuck)) if notes else samples, notes


def smoothed_without_outliers(samples: Samples) -> tuple[Samples, Smoother]:
    """Fit the smoother, drop the few scattered readings far from it, and fit it again."""
    smoother = Smoother.fit(samples)
    for _ in range(3 if samples.sensors is None else 0):  # a sensor's spikes are gone already
        distance = abs(samples.u - smoother.at(samples.x, samples.t))
        far = distance > max(_OUTLIER_MEDIANS * np.median(distance), 0.45 * distance.max(), 0.03)
        if not 0 < np.count_nonzero(far) <= _MAX_OUTLIERS * len(samples):
            break
        samples = samples.take(~far)
        smoother = Smoother.fit(samples)
    return samples, smoother


def fastest_cycles(u: Array) -> float:
    """The frequency, in cycles a record, below which lies nearly all power above the noise."""
    taper = np.minimum(1, 4 * np.hanning(len(u) + 2)[1:-1, None])
    power = np.mean(abs(np.fft.rfft((u - u.mean(axis=0)) * taper, axis=0)) ** 2, axis=1)
    excess = np.cumsum(np.clip(power - 3 * np.median(power[len(power) // 2 :]), 0, None))
    return float(np.searchsorted(excess, 0.93 * excess[-1]))


def _white_noise(u: Array) -> float:
    return float(np.sqrt(np.mean(np.diff(u, 4, axis=0) ** 2)) / FOURTH_DIFFERENCE)


def _resolvable(grid: Grid) -> bool:
    """Whether the polynomials of the forward fit follow each sensor to within its noise."""
    if len(grid.t) <= 200:
        return True
    stride = len(grid.t) // 4000 + 1
    t, u = grid.t[::stride], grid.u[::stride]
    basis = legendre((t - t[0]) / np.ptp(t), MAX_SIGNALS - 8)
    variance = np.sum((u - basis @ np.linalg.lstsq(basis, u)[0]) ** 2) / u[MAX_SIGNALS - 8 :].size
    return bool(variance <= 1.3 * _white_noise(grid.u) ** 2 + 2e-5 * u.var())


def as_table(samples: Samples) -> Grid | None:
    """Sensors' readings on common, even times, even if each was logged by its own clock."""
    if samples.grid is not None:
        return samples.grid.evenly_timed()
    if samples.sensors is None or len(samples) < 12 * len(samples.sensors[0]):
        return None
    count = np.bincount(samples.sensors[1]).max()
    return samples.interpolated(np.linspace(samples.t[0], samples.t[-1], count))


def condensed(samples: Samples, start: float | None = None) -> tuple[Samples, list[str], float]:
    """The stretch of a long record with most variance, low-pass filtered if need be, and notes.

    A filter in time leaves a linear equation as it is. The last value is the noise that passed
    the filter, or infinite without one. The notes count time from `start`, or the first reading.
    """
    table = as_table(samples)
    if table is None or len(table.t) <= _MAX_PLAIN_TIMES:
        return samples, [], np.inf
    t, u, noise = table.t, table.u, np.inf
    notes: list[str] = []
    span = max(int(len(t) * min(1, _CYCLES / max(fastest_cycles(u), 1))), 100)
    energy = np.cumsum(np.r_[0, np.sum((u - u.mean(axis=0)) ** 2, axis=1)])
    first = int(np.argmax(energy[span:] - energy[:-span]))
    stretch = slice(first, first + span)
    if _resolvable(Grid(table.x, t[stretch], u[stretch])):
        if span == len(t):
            return samples, [], np.inf
        samples = samples.take((samples.t >= t[first]) & (samples.t <= t[first + span - 1]))
    elif start is None and (run := _largest_run(samples)) is not samples:
        # A filter would spread what was filled into a long gap, as if it had been measured.
        run, notes, noise = condensed(run, t[0])
        return run, notes or [_stretch_note(run, t[0])], noise
    else:
        half_width = span // 9
        lags = np.arange(-half_width, half_width + 1)
        kernel = np.sinc(2 * _PASSED_CYCLES * lags / span) * np.kaiser(len(lags), 4)
        limits = max(first, half_width), min(first + span, len(t) - half_width) - 1
        rows = (
            np.linspace(*limits, round(_FILTERED_TIMES * np.ptp(limits) / span)).round().astype(int)
        )
        filtered = np.array([kernel @ u[row + lags] for row in rows]) / kernel.sum()
        samples = Grid(table.x, t[rows], filtered).samples()
        noise = float(1.5 * _white_noise(u) * np.linalg.norm(kernel) / kernel.sum())
        notes.append(
            f"Periods below {span * (t[1] - t[0]) / _PASSED_CYCLES:.3g} were filtered out."
        )
    return samples, [_stretch_note(samples, t[0] if start is None else start), *notes], noise


def _largest_run(samples: Samples) -> Samples:
    return samples if is_dense(samples) else max(unbroken_runs(samples), key=len, default=samples)


def _stretch_note(samples: Samples, start: float) -> str:
    low, high = samples.t[[0, -1]] - start
    return f"The fit used the record from {low:.4g} to {high:.4g} after its start."
