"""`cut_scans`."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike

from svpen_core import Array, InputError

from .dark import below_threshold, level_of_dimmed, levels_at
from .etalon import amplitudes, fringe_count
from .record import folded, period_of, scatter, sweep_of, turned

_AVERAGED = 16  # scans from which the axis is found; over more, a laser's drift would blur it
_SHORTEST = 32  # points of a record
_DIM = 0.2  # of the most light; below it, noise and a zero level would pass for deep lines


@dataclass(frozen=True)
class Scans:
    """The scans of a record, on one axis."""

    wavenumber: Array
    """In cm-1."""
    signal: Array
    """The detector's signal less `dark`, with a row for each scan."""
    starts: Array
    """The sample of the record at which each scan starts."""
    period: float
    """In samples."""
    axis_error: float
    """The rms distance of the etalon's fringes from the axis, in cm-1."""
    noise: float
    """The scatter of neighbouring points."""
    dark: Array | None
    """The signal with no light at each scan, if the record shows it."""


def cut_scans(
    signal: ArrayLike,
    etalon: ArrayLike,
    fsr: float,
    line: float,
    *,
    period: float | None = None,
    falling: bool | None = None,
    reverse: bool = False,
) -> Scans:
    """Cut a tunable laser's record into its scans, and find their axis from an etalon's fringes.

    Parameters
    ----------
    signal
        The detector behind the gas, sampled evenly in time. A negative signal is negated.
    etalon
        The detector behind the etalon, from the same point of the sweep. One period will do.
    fsr
        The etalon's free spectral range, in cm-1.
    line
        The wavenumber of the deepest line, in cm-1. A fit's `shift` takes up a small error.
    period
        Samples from one scan to the next. By default it is found.
    falling
        Whether the scan is the part in which the laser's power falls. By default that is so if it
        is clearly the longer part.
    reverse
        The wavenumber rises with the laser's power. That of a diode or cascade laser falls.
    """
    signal, etalon = (np.asarray(trace, dtype=float) for trace in (signal, etalon))
    for name, trace in (("signal", signal), ("etalon", etalon)):
        if trace.ndim != 1 or len(trace) < _SHORTEST or not np.isfinite(trace.sum()):
            raise InputError(f"The {name} must be one column of {_SHORTEST} or more numbers.")
    if not (0 < fsr < line < np.inf and _SHORTEST <= (period or len(signal)) <= len(signal)):
        raise InputError(
            "Give fsr and line in cm-1, above zero, "
            f"and a period of {_SHORTEST} to {len(signal)} samples."
        )
    signal = -signal if signal.mean() < 0 else signal
    period = period or period_of(signal) or len(signal)
    whole, first = int(period), float(period) * np.arange(_AVERAGED, dtype=np.float64)
    if len(etalon) < whole:
        raise InputError(f"The etalon's trace has {len(etalon)} samples, and a period {whole}.")
    scan, fringes = (folded(trace, first, whole).mean(axis=0) for trace in (signal, etalon))
    turn, length = sweep_of(scan, falling)
    inside, number, miss = fringe_count(turned(fringes, turn, period)[:length])
    start = (turn + inside.start) % period
    starts = start + period * np.arange(len(signal) / period)
    if not len(rows := folded(signal, starts, len(number))):
        raise InputError("The record holds no whole sweep. Record from before its start.")
    starts, noise = starts[: len(rows)], scatter(rows[:_AVERAGED])
    source, deepest = _ramp_and_deepest(rows[:: max(len(rows) // _AVERAGED, 1)].mean(axis=0))
    scan, fringes = turned(scan, start, period), amplitudes(turned(fringes, start, period), number)
    rest = below_threshold(scan, _ramp_and_deepest(scan[: len(number)])[0], fringes, noise)
    dark = level_of_dimmed(rows, noise) if rest is None else levels_at(signal, starts, rest)
    if dark is not None:
        rows -= dark[:, None]
    sign = -1 if (source[-1] > source[0]) != reverse else 1
    wavenumber = line + sign * fsr * (number - number[deepest])
    if np.ptp(wavenumber) > line / 2:
        raise InputError(
            f"With a free spectral range of {fsr:g} cm-1, the sweep would span "
            f"{np.ptp(wavenumber):.0f} cm-1. Check the units of fsr and line."
        )
    return Scans(wavenumber, rows, np.round(starts), period, miss * fsr, noise, dark)


def _ramp_and_deepest(scan: Array) -> tuple[Array, int]:
    """The laser's power, as a curve through the upper points, and the place of the deepest line."""
    from scipy.ndimage import gaussian_filter1d

    place, upper = np.arange(len(scan)), np.ones(len(scan), dtype=bool)
    for _ in range(8):
        ramp = Polynomial.fit(place[upper], scan[upper], 2)(place)
        upper = scan - ramp >= np.quantile(scan - ramp, 0.4)
    depth = (ramp - scan) / np.maximum(ramp, _DIM * ramp.max())
    return ramp, int(gaussian_filter1d(depth, len(scan) / 200).argmax())
