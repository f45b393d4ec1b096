"""The chi-square test, and the outliers that it may pass over."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri

from .arrays import Array, Mask

# The share of right answers that are rejected because their noise happened to be large.
FALSE_ALARMS = 1e-4
# A robust error is tested without the points that are this many deviations off, up to this share.
OUTLIER, MAX_OUTLIERS = 4.0, 0.25
# So many of them in a row are no outliers but a feature that the model lacks, if chance would give
# such a run in fewer than this share of observations.
LONG_RUN, RUN_CHANCE = 6, 1e-3


class ChiSquareTest(NamedTuple):
    """The misfit of some states, scaled so that it follows chi-square if the model is right."""

    statistic: Array
    dof: Array

    @classmethod
    def matched(cls, squares: Array, moments: Array, tested: Mask) -> "ChiSquareTest":
        """A sum of squares, by its first two `moments` (Satterthwaite)."""
        total, mean, variance = (np.sum(a, axis=1, where=tested) for a in (squares, *moments))
        scale = variance / np.maximum(2 * mean, 1e-300) + 1e-300
        return cls(total / scale, np.maximum(mean / scale, 1.0))

    @property
    def limit(self) -> Array:
        return chdtri(self.dof, FALSE_ALARMS)

    @property
    def p_value(self) -> Array:
        return chdtrc(self.dof, self.statistic)


def excused(residuals: Array) -> Mask:
    """The outliers that a robust error may leave unexplained."""
    sizes = np.abs(residuals)
    far = sizes > max(np.quantile(sizes, 1 - MAX_OUTLIERS), OUTLIER)
    # Gaps, whose residual is zero, do not end a run.
    sides = (np.sign(residuals) * (sizes > OUTLIER))[sizes > 0]
    starts = np.flatnonzero(np.diff(sides, prepend=np.nan))
    longest = np.diff(starts, append=len(sides))[sides[starts] != 0].max(initial=0)
    feature = longest >= LONG_RUN and len(sides) * np.mean(sides != 0) ** longest < RUN_CHANCE
    return np.zeros_like(far) if feature else far
