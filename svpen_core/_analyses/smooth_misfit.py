"""A smooth misfit under heavy tails, whose own scatter in chi-square would hide it.

It is found by a likelihood-ratio test of a few cosines that are added to the fit.
"""

import numpy as np
from scipy.special import chdtri

from .._base.arrays import Array, Indices
from .._base.chi_square import FALSE_ALARMS
from .._spec.likelihood import Likelihood

# The numbers of cosines that are tried, as far as there are so many points for each.
TERMS, POINTS_EACH = (3, 7, 15, 31), 8
# Steps of reweighted least squares; and that of its differences, in units of the noise.
STEPS, SCORE_STEP = 20, 1e-4


def smooth_deviance(likelihood: Likelihood, predicted: Array, places: Indices) -> float:
    """The mean deviance of the smooth part of a misfit, or 0 if chance could give that part.

    It is of one observation, whose `places` are taken in this order.
    """
    sd = np.broadcast_to(likelihood.sd(predicted), predicted.shape)[0, places]
    misfit = (likelihood.measured - predicted)[0, places] / sd

    def deviances(shift: Array) -> Array:
        shifted = predicted.copy()
        shifted[0, places] += shift * sd
        return likelihood.pointwise("residuals", shifted, 0)[0, places] ** 2

    angles, found = np.pi * (np.arange(len(places)) + 0.5) / len(places), 0.0
    counts = [count for count in TERMS if count * POINTS_EACH <= len(places)]
    for count in counts:
        cosines, smooth = np.cos(np.outer(np.arange(count), angles)), np.zeros(len(places))
        for _ in range(STEPS):
            pull = (deviances(smooth - SCORE_STEP) - deviances(smooth + SCORE_STEP)) / SCORE_STEP
            weighted = (
                cosines * (np.abs(pull) + SCORE_STEP) / (np.abs(misfit - smooth) + SCORE_STEP)
            )
            smooth += np.linalg.solve(weighted @ cosines.T, cosines @ pull) @ cosines
        fall = deviances(0 * smooth).sum() - deviances(smooth).sum()
        if fall > chdtri(count, FALSE_ALARMS / len(counts)):
            found = max(found, float(deviances(misfit - smooth).mean()))
    return found
