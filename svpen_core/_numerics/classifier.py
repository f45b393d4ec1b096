"""Kernel logistic regression, to tell where a simulator fails."""

import numpy as np
from scipy.special import expit

from . import Array, Mask

# The prior variance of the log odds. It is large, so that a clean boundary comes out sharp.
VARIANCE = 1e4
NEWTON_STEPS = 25


class Classifier:
    """The log odds that a point is marked, under a Cauchy kernel with these length scales."""

    def __init__(self, points: Array, marked: Mask, lengths: Array) -> None:
        self._centre, self._lengths = points[0], lengths
        self._points = (points - self._centre) / lengths
        kernel, odds = self._kernel(points), np.zeros(len(points))
        for _ in range(NEWTON_STEPS):
            chances = expit(odds)
            weights = np.maximum(chances * (1 - chances), 1e-9)
            targets = odds + (np.where(marked, 1, 0) - chances) / weights
            self._weights = np.linalg.solve(kernel + np.diag(1 / weights), targets)
            # Half steps, since whole ones overshoot where a few points contradict the rest.
            odds = (odds + kernel @ self._weights) / 2

    def _kernel(self, points: Array) -> Array:
        own, others = (points - self._centre) / self._lengths, self._points
        squares = np.vecdot(own, own)[:, None] + np.vecdot(others, others) - 2 * own @ others.T
        return VARIANCE / (1 + squares)

    def log_odds(self, points: Array) -> Array:
        return self._kernel(points) @ self._weights
