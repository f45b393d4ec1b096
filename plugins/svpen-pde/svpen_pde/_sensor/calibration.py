"""Regress a reading on the past of the sensors near it: to calibrate, or to stand in for one."""

import numpy as np

from .._equations.terms import Array
from .history import Choice, History, Regression

MEMORIES = np.array([1, 1.3, 1.8, 2.5, 5, 10, 27, 80])  # of the running means, in readings
LAGS = (5, 20)  # a calibration also tries so many of each sensor's last readings
_NEAREST = 8  # sensors that a regression may see
_MEANS = ((1, 8), (4, 8), (6, 8), (8, 4), (8, 8))  # it tries so many means, of so many sensors
_SPANS = 100  # a history must be this many memories long, or a slow mean passes for a trend
REFIT_GROWTH = 1.5  # a regression is fitted again when its history has grown by this factor
_GROWTH_IN_A_PAUSE = 1.05  # or by this one, while no reference comes
_SPIKE = 10.0  # held-out errors: a reference this far off counts only if the one before it was too
_SURE = 32  # rows, from which on that error can judge a reference


def is_stale(found: Regression, history: History) -> bool:
    return history.count > REFIT_GROWTH * found.count + 1


def on_means(history: History, means: Array, guess: Array, *further: int) -> list[Choice]:
    """`means` are entries of the row, by memory and by sensor, with the nearest sensor first."""
    usable = max(1, np.count_nonzero(history.count >= MEMORIES * _SPANS))
    sizes = sorted({(min(a, usable), min(b, means.shape[1])) for a, b in _MEANS})
    return [Choice(np.array([*means[:a, :b].flat, *further]), guess) for a, b in sizes]


class Calibration:
    """What a temporary sensor at one position has taught.

    Some regressions correct the equation's run there, from running means. Others are the plain
    ridge regression on lagged readings, which wins where the readings are far more exact than the
    equation. Their errors on held-out stretches weigh them.
    """

    def __init__(self, distances: Array, predictors: int) -> None:
        self._nearest = np.argsort(distances)[:_NEAREST]
        past = np.arange((len(MEMORIES) + LAGS[-1]) * len(self._nearest))
        self._means, self._lags = np.split(
            1 + past.reshape(-1, len(self._nearest)), [len(MEMORIES)]
        )
        self._runs = 1 + past.size + np.arange(predictors)
        self._width = self._runs[-1] + 2
        self._history = History(self._width)
        self._found: Regression | None = None
        self._was_far = False

    def update(
        self, past: Array, runs: Array, uncalibrated: tuple[float, float], reference: float
    ) -> tuple[float, float]:
        """Improve an estimate and its RMS error. Then learn any reference.

        `past` holds the running means and then the lagged readings, with a column for each sensor.
        """
        row, history = np.r_[1, past[:, self._nearest].ravel(), runs, 0], self._history
        if self._found is None or is_stale(self._found, history):
            self._found = history.regress(self._width - 1, self._choices())
        found = self._found
        estimate, error = (
            found.predict(row, uncalibrated[1]) if np.isfinite(found.error) else uncalibrated
        )
        if np.isfinite(reference):
            far = found.count >= _SURE and abs(reference - estimate) > _SPIKE * error
            if self._was_far or not far:
                history.add(np.append(row[:-1], reference))
            self._was_far = far
        elif history.count > _GROWTH_IN_A_PAUSE * found.count:
            self._found = None  # the reference is gone: use all that it gave
        return estimate, error

    def _choices(self) -> list[Choice]:
        first_run = np.eye(1, self._width, self._runs[0])[0]
        lagged = [self._lags[:count].ravel() for count in LAGS]
        return on_means(self._history, self._means, first_run, *self._runs) + [
            Choice(entries, np.zeros(self._width)) for entries in lagged
        ]
