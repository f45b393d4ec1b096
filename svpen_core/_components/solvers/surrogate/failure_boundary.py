"""A plane between the calls that failed and those that ran, for steps to stay behind."""

import numpy as np

from svpen_core import Array

from .training_set import TrainingSet
from .tuning import TUNING

# The weight of the equations that make each set of shares add up to 1.
CONVEX = 1e3


class FailureBoundary:
    """Failures may be scattered, so it holds for more steps each time that crossing it fails."""

    def __init__(self) -> None:
        self.failed: list[int] = []
        """Rows of the training set."""
        self._crossings = self._steps_left = 0

    def record_step(self, ran: bool) -> None:
        if self._steps_left > 0:
            if ran:
                self._steps_left -= 1
        elif ran:
            self._crossings, self.failed = 0, []
        else:
            self._steps_left = self._crossings = self._crossings + 1

    def relax(self) -> bool:
        """Let the next step cross, unless too many have failed. Returns whether that is news."""
        if relaxed := self._steps_left > 0 and self._crossings < TUNING.boundary_trials:
            self._steps_left = 0
        return relaxed

    def plane(self, training: TrainingSet, point: Array) -> Array | None:
        """`plane[0] + plane[1:] @ x` is positive where failure is expected, near this point.

        It bisects the nearest points of the two convex hulls. If those overlap, the further half
        of the calls is left out.
        """
        if not self.failed or not self._steps_left:
            return None
        from scipy.optimize import nnls

        count, x_scale = 2 * len(point) + 2, training.x_scale(point)
        moves = (training.points - point) / x_scale
        distances = np.linalg.norm(moves, axis=1)
        bad, good = np.array(self.failed[-count:]), np.flatnonzero(training.errors < np.inf)
        bad, good = (r[np.argsort(distances[r], kind="stable")[: 2 * count]] for r in (bad, good))
        unit = distances[bad[0]]
        while len(bad) and unit:
            sums = CONVEX * np.repeat(np.eye(2), [len(bad), len(good)], axis=1)
            system = np.vstack([np.hstack([moves[bad].T, -moves[good].T]) / unit, sums])
            wanted = np.append(np.zeros(len(point)), [CONVEX, CONVEX])
            shares = nnls(system, wanted, maxiter=1000 * count)[0]
            there, here = shares[: len(bad)] @ moves[bad], shares[len(bad) :] @ moves[good]
            if (apart := np.linalg.norm(there - here)) > unit / CONVEX:
                normal, middle = (there - here) / apart, (there + here) / 2 + point / x_scale
                return np.append(-normal @ middle, normal / x_scale)
            bad, good = bad[: len(bad) // 2], good[: max(len(good) // 2, 1)]
        return None
