"""The detector's signal with no light, where a record shows it.

Weak lines cannot tell a zero level from less gas, so it is best measured: while the laser is below
its threshold, or while the beam is blocked or dimmed.
"""

import numpy as np

from svpen_core import Array, Mask

from .record import folded

_BRIGHTEST = 16  # scans whose mean stands for the full beam
# A dimmed scan has less than this share of the full beam's ramp, and of its level.
_DIMMED_RAMP, _DIMMED_LEVEL = 0.3, 0.7
# It is a copy of the full scan, to this share of its own ramp and this many times the noise.
_OTHER_GAS, _NOISES = 0.3, 1.5
# The laser rests for at least this share of a period, and this many samples.
_REST, _LEAST_REST = 0.04, 16
_LEVEL = 4.0  # deviations of the noise, within which the signal is level
# It is dark then if the etalon's fringes would vanish at that level, to this share of the ramp.
_FADING = 0.025


def below_threshold(scan: Array, ramp: Array, fringes: Array, noise: float) -> Mask | None:
    """The samples without light in a period that begins with the sweep.

    `ramp` is the signal between the lines in that sweep, and `fringes` the etalon's amplitude. They
    tell a laser that is dark from one that rests above its threshold.
    """
    from scipy.ndimage import binary_erosion, label, uniform_filter1d

    least = max(int(_REST * len(scan)), _LEAST_REST)
    level = uniform_filter1d(scan, least, mode="wrap").min()
    resting = abs(scan - level) < _LEVEL * noise
    resting[: len(ramp)] = False  # a black line would do too, but the fit sees to that
    runs = label(binary_erosion(resting, iterations=least // 4))[0]
    if not runs.any() or (rest := runs == np.bincount(runs)[1:].argmax() + 1).sum() < least // 2:
        return None
    if abs(np.polyfit(np.linspace(0, 1, rest.sum()), scan[rest], 1)[0]) > 2 * noise:
        return None  # the foot of a slow ramp
    vanishing = np.linalg.lstsq(np.vander(fringes, 2), ramp)[0][1]
    return rest if abs(vanishing - level) < _FADING * (ramp.max() - level) else None


def levels_at(signal: Array, starts: Array, rest: Mask) -> Array:
    """The mean of these samples of the period that begins at each of `starts`."""
    firsts, count = starts + int(rest.argmax()), int(rest.sum())
    # The record may end before the last scan's rest, which the one before it then stands in for.
    firsts[np.round(firsts) + count > len(signal)] -= len(rest)
    return folded(signal, firsts.clip(0), count).mean(axis=1)


def level_of_dimmed(rows: Array, noise: float) -> Array | None:
    """For each scan, the level that dim ones would reach with no light at all, if there are any."""
    means = rows.mean(axis=1)
    full = rows[np.argsort(means)[-min(_BRIGHTEST, len(rows) // 4 + 1) :]].mean(axis=0)
    ramp, dim = full - full.mean(), rows[means < _DIMMED_LEVEL * full.mean()]
    gains, means = dim @ ramp / (ramp @ ramp + 1e-300), dim.mean(axis=1)
    left = (dim - gains[:, None] * ramp).std(axis=1)
    dimmed = (abs(gains) < _DIMMED_RAMP) & (
        left < _OTHER_GAS * gains * ramp.std() + _NOISES * noise
    )
    if not dimmed.any():
        return None
    levels = (means - gains * full.mean())[dimmed] / (1 - gains[dimmed])
    return np.full(len(rows), np.median(levels))
