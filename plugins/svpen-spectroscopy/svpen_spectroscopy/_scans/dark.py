"""The detector's signal with no light, where a record shows it.

Weak lines cannot tell a zero level from less gas, so it is best measured: while the laser is below
its threshold, or while the beam is blocked or dimmed.
"""

import numpy as np
from numpy.polynomial import Polynomial

from svpen_core import Array, InputError, Mask

from .sweep import Sweep

_BRIGHTEST = 16  # scans whose mean stands for the full beam
_DIMMED = 0.3  # a dimmed scan has less than this share of the full beam
# It is a copy of the full scan, to this share of its own ramp and this many times the noise.
_OTHER_GAS, _NOISES = 0.3, 1.5
# The laser rests for at least this share of a period, and this many samples.
_REST, _LEAST_REST = 0.04, 16
# The signal rests within this many deviations of the noise, or this share of the ramp. A threshold
# is rounded and a detector settles, so it may still have this share of the ramp's slope.
_LEVEL, _BAND, _SLOPE = 4.0, 0.005, 0.2
# It is dark then if the etalon's fringes would vanish at that level, to this share of the ramp.
_FADING = 0.025
_UNSURE = 0.25  # a line and a parabola may disagree on that level by this share
_DEEP = 0.25  # of the light: a line whose wings may bend the whole ramp
_ALLOWED_FOR = 0.08  # of the light: the offset that the error bars of a fit allow for


def below_threshold(scan: Array, ramp: Array, fringes: Array, noise: float) -> Mask | None:
    """The samples without light in a period that begins with the sweep.

    `ramp` is the signal between the lines in that sweep, and `fringes` the etalon's amplitude. They
    tell a laser that is dark from one that rests above its threshold.
    """
    from scipy.ndimage import binary_erosion, label, uniform_filter1d

    least = max(int(_REST * len(scan)), _LEAST_REST)
    level = uniform_filter1d(scan, least, mode="wrap").min()
    height = ramp.max() - level
    smooth = uniform_filter1d(scan, least // 4, mode="wrap")
    resting = abs(smooth - level) < max(_LEVEL * noise / np.sqrt(least // 4), _BAND * height)
    resting[: len(ramp)] = False  # a black line would do too, but the fit sees to that
    runs = label(binary_erosion(resting, iterations=least // 4))[0]
    if not runs.any() or (rest := runs == np.bincount(runs)[1:].argmax() + 1).sum() < least // 2:
        return None
    if abs(np.polyfit(np.flatnonzero(rest), scan[rest], 1)[0]) > _SLOPE * height / len(ramp):
        return None  # the foot of a slow ramp
    # A slow detector damps the fringes more where the laser tunes faster, which bends their line.
    low, high = sorted(Polynomial.fit(fringes, ramp, degree)(0) for degree in (1, 2))
    near = low - _FADING * height < level < high + _FADING * height
    return rest if near and high - low < _UNSURE * height else None


def levels_at(signal: Array, starts: Array, rest: Mask, rising: bool) -> tuple[Mask, Array]:
    """Which scans have their own rest in the record, and its mean for each of those.

    A scan's own rest is at its dim end, with no flyback between. `rest` marks the one after it.
    """
    own = -len(rest) if rising else 0
    for offset in own, -len(rest) - own:  # a lone scan makes do with the other
        places = np.round(starts[:, None] + offset).astype(np.intp) + np.flatnonzero(rest)
        recorded = (places >= 0) & (places < len(signal))
        if (kept := np.asarray(recorded.any(axis=1))).any():
            break
    return kept, signal.take(places[kept], mode="clip").mean(axis=1, where=recorded[kept])


def level_of_dimmed(rows: Array, noise: float) -> Array | None:
    """For each scan, the level that dim ones would reach with no light at all, if there are any."""
    means = rows.mean(axis=1)
    full = rows[np.argsort(means)[-min(_BRIGHTEST, len(rows) // 4 + 1) :]].mean(axis=0)
    ramp = full - full.mean()
    # Whatever the offset, the mean light is no less than the spread of the ramp.
    dim = rows[means < full.mean() - (1 - _DIMMED) * ramp.std()]
    gains, means = dim @ ramp / (ramp @ ramp + 1e-300), dim.mean(axis=1)
    left = (dim - gains[:, None] * ramp).std(axis=1)
    dimmed = (abs(gains) < _DIMMED) & (left < _OTHER_GAS * gains * ramp.std() + _NOISES * noise)
    if not dimmed.any():
        return None
    levels = (means - gains * full.mean())[dimmed] / (1 - gains[dimmed])
    return np.full(len(rows), np.median(levels))


def check_no_offset(sweep: Sweep, polarity: int) -> None:
    """Refuse a signal that would still be far from zero where the etalon's fringes vanish.

    That level is too unsure to be subtracted. Deep lines hide it, and show it to a fit instead.
    """
    if sweep.fringes_vote() <= 0 or sweep.depths.max() > _DEEP:
        return
    levels = np.array([Polynomial.fit(power, sweep.ramp, 1)(0) for power in sweep.powers()])
    allowed = _ALLOWED_FOR * abs(sweep.ramp.mean())
    if levels.min() > allowed or levels.max() < -allowed:
        likeliest = polarity * Polynomial.fit(sweep.fringes, sweep.ramp, 1)(0)
        raise InputError(
            f"The etalon's fringes would vanish at a signal of about {likeliest:.2g}, so the "
            "detector seems to have an offset, which would make the amount of gas wrong. Measure "
            "the signal with the beam blocked and give it with --dark, even if it is 0."
        )
