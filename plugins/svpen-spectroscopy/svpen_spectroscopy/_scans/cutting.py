"""`cut_scans`."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike

from svpen_core import Array, InputError

from .dark import below_threshold, level_of_dimmed, levels_at
from .etalon import amplitudes, fringe_count
from .period import period_of
from .record import SHORTEST, folded, repeated, scatter, sweep_of, typical

_LIT = 0.25  # a scan has the full beam if it repeats this share of the clearest one's squares
_FOR_NOISE = 16  # scans
_LEAST_SWEEP = 0.15  # of a period that was found; a shorter sweep may be one of many in it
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
        if trace.ndim != 1 or len(trace) < SHORTEST or not np.isfinite(trace.sum()):
            raise InputError(f"The {name} must be one column of {SHORTEST} or more numbers.")
    if not (0 < fsr < line < np.inf and SHORTEST <= (period or len(signal)) <= len(signal)):
        raise InputError(
            "Give fsr and line in cm-1, above zero, "
            f"and a period of {SHORTEST} to {len(signal)} samples."
        )
    signal = -signal if signal.mean() < 0 else signal
    given, period = period, period_of(signal, period)
    whole = int(period)
    if len(etalon) < whole:
        raise InputError(f"The etalon's trace has {len(etalon)} samples, and a period {whole}.")
    turn, length = sweep_of(typical(signal, 0, period), falling)
    fringes = typical(etalon, turn, period)
    inside, number, miss = fringe_count(fringes[:length])
    if not given and len(number) < _LEAST_SWEEP * period:
        raise InputError(
            f"The fringes are regular over only {len(number)} samples, in what seems a period of "
            f"{period:.7g}. Give the period, and check the etalon's trace."
        )
    start = (turn + inside.start) % period
    starts = start + period * np.arange(len(signal) / period)
    if not len(rows := folded(signal, starts, len(number))):
        raise InputError("The record holds no whole sweep. Record from before its start.")
    starts, strengths = starts[: len(rows)], repeated(rows)
    lit = np.flatnonzero(strengths >= min(_LIT * strengths.max(), strengths.max()))
    noise, (source, deepest) = scatter(rows[lit[:_FOR_NOISE]]), _ramp_and_deepest(rows[lit].mean(0))
    rising = bool(source[-1] > source[0])
    # The dark signal may change from ramp to ramp, so this period is cut at the sweep's bright end.
    bright = len(number) if rising else 0
    scan = np.roll(typical(signal, (start + bright) % period, period), bright)
    ramp = _ramp_and_deepest(scan[: len(number)])[0]
    rest = below_threshold(scan, ramp, amplitudes(fringes[inside], number), noise)
    if rest is None:
        dark = level_of_dimmed(rows, noise)
    else:
        own, dark = levels_at(signal, starts, rest, rising)
        rows, starts = rows[own], starts[own]
    if dark is not None:
        rows -= dark[:, None]
    sign = -1 if rising != reverse else 1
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
