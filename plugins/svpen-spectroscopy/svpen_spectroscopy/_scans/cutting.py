"""`cut_scans`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from svpen_core import Array, InputError, Mask

from .dark import below_threshold, check_no_offset, level_of_dimmed, levels_at
from .period import period_of
from .record import SHORTEST, SMOOTHING, folded, repeated, scatter, typical
from .sweep import Sweep, between_lines, upright_sweep

_LIT = 0.25  # a scan has the full beam if it repeats this share of the clearest one's squares
_FOR_NOISE = 16  # scans
_LEAST_SWEEP = 0.15  # of a period that was found; a shorter sweep may be one of many in it
_DIM = 0.2  # of the most light; below it, noise and a zero level would pass for deep lines
_END = 0.01  # of a scan: a line that is deepest this near to an end may have its centre beyond it


@dataclass(frozen=True)
class Scans:
    """The scans of a record, on one axis."""

    wavenumber: Array
    """In cm-1."""
    signal: Array
    """The detector's signal less `dark`, negated if `inverted`, with a row for each scan."""
    starts: Array
    """The sample of the record at which each scan starts."""
    period: float
    """In samples."""
    axis_error: float
    """The rms distance of the etalon's fringes from the axis, in cm-1."""
    noise: float
    """The scatter of neighbouring points."""
    dark: Array | None
    """The signal with no light at each scan, if it was given or the record shows it."""
    inverted: bool
    """Light lowers the detector's signal."""


def cut_scans(
    signal: ArrayLike,
    etalon: ArrayLike,
    fsr: float,
    line: float,
    *,
    period: float | None = None,
    falling: bool | None = None,
    reverse: bool = False,
    inverted: bool | None = None,
    dark: float | None = None,
) -> Scans:
    """Cut a tunable laser's record into its scans, and find their axis from an etalon's fringes.

    Parameters
    ----------
    signal
        The detector behind the gas, sampled evenly in time.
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
    inverted
        Whether light lowers the signal. By default the fringes and the lines tell.
    dark
        The signal with no light. By default it is measured, if the record shows it.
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
    if not np.isfinite(dark or 0):
        raise InputError(f"The dark signal must be a number, not {dark}.")
    given, period = period, period_of(signal, period)
    if len(etalon) < (whole := int(period)):
        raise InputError(f"The etalon's trace has {len(etalon)} samples, and a period {whole}.")
    inverted, sweep = upright_sweep(signal, etalon, period, falling, inverted)
    if not given and len(sweep.number) < _LEAST_SWEEP * period:
        raise InputError(
            f"The fringes are regular over only {len(sweep.number)} samples, in what seems a "
            f"period of {period:.7g}. Give the period, and check the etalon's trace."
        )
    if (span := fsr * np.ptp(sweep.number)) > line / 2:
        raise InputError(
            f"With a free spectral range of {fsr:g} cm-1, the sweep would span "
            f"{span:.0f} cm-1. Check the units of fsr and line."
        )
    polarity, rising = -1 if inverted else 1, sweep.rises(falling)
    signal = polarity * signal
    starts = sweep.start + period * np.arange(len(signal) / period)
    if not len(rows := folded(signal, starts, len(sweep.number))):
        raise InputError("The record holds no whole sweep. Record from before its start.")
    starts, strengths = starts[: len(rows)], repeated(rows)
    lit = np.flatnonzero(strengths >= min(_LIT * strengths.max(), strengths.max()))
    noise, mean = scatter(rows[lit[:_FOR_NOISE]]), rows[lit].mean(axis=0)

    if dark is not None:
        levels: Array | None = np.full(len(rows), polarity * float(dark))
    elif (rest := _rest(signal, period, sweep, rising, noise)) is not None:
        own, levels = levels_at(signal, starts, rest, rising)
        rows, starts = rows[own], starts[own]
    elif (levels := level_of_dimmed(rows, noise)) is None:
        check_no_offset(sweep, polarity)
    if levels is not None:
        rows -= levels[:, None]
        mean -= levels.mean()

    tuning = -fsr if rising != reverse else fsr
    wavenumber = line + tuning * (sweep.number - sweep.number[_deepest(mean, sweep.number)])
    darks = None if levels is None else polarity * levels
    return Scans(
        wavenumber, rows, np.round(starts), period, sweep.miss * fsr, noise, darks, inverted
    )


def _rest(signal: Array, period: float, sweep: Sweep, rising: bool, noise: float) -> Mask | None:
    """The samples of a period, from the sweep's start, at which the laser is dark."""
    # The dark signal may change from ramp to ramp, so this period is cut at the sweep's bright end.
    bright = len(sweep.number) if rising else 0
    scan = np.roll(typical(signal, (sweep.start + bright) % period, period), bright)
    ramp = between_lines(scan[: len(sweep.number)], sweep.number)
    return below_threshold(scan, ramp, sweep.fringes, noise)


def _deepest(scan: Array, number: Array) -> int:
    """The place of the line that takes the greatest share of the light."""
    from scipy.ndimage import gaussian_filter1d

    if (ramp := between_lines(scan, number)).mean() <= 0:
        raise InputError(
            "The signal between the lines is no brighter than the dark signal, which is 0 unless "
            "it is measured or given. Give it with --dark, and say whether light raises or lowers "
            "the signal: --upright or --inverted."
        )
    depth = (ramp - scan) / np.maximum(ramp, _DIM * ramp.max())
    place = int(gaussian_filter1d(depth, len(scan) / SMOOTHING).argmax())
    if min(place, len(scan) - 1 - place) < _END * len(scan):
        raise InputError(
            "The signal is deepest at an end of the stretch with regular fringes, so no line fixes "
            "the axis. Check that one stands out from the noise; sweep further past it, or use an "
            "etalon with a smaller free spectral range."
        )
    return place
