"""A descent for unknowns, such as rate constants, that are known only to within many decades.

Over most of such a box a reaction is too slow to matter or too fast to see, so the output does not
depend on its rate, and no one smooth model fits. This descent works on the simulator, and minimises

    n log |r|^2 + pull |x - middle|^2

for the n residuals r. The first term is the deviance under an unknown noise. The second is
Tikhonov's regularisation, and draws each idle unknown to where it may have an effect again. The
pull falls to nothing, as in the iteratively regularised Gauss-Newton method. Steps are Levenberg
and Marquardt's, and between Jacobians Broyden's update saves calls.
"""

import numpy as np
from scipy.optimize import lsq_linear

from svpen_core import Array, Ask, Mask, Search, Steps

from .local_search import LocalSearch
from .tuning import TUNING

# The pull at first, its factor for each Jacobian, and that below which it no longer matters.
FIRST_PULL, DECAY, LEAST_PULL = 500.0, 0.5, 0.3
MAX_JACOBIANS = 25
# As shares of the bounds.
DIFFERENCE, MAX_STEP = 2e-4, 0.25
# Falls of the merit: one that is not worth a call, and one that is worth the next pull.
NEGLIGIBLE, SUBSTANTIAL = 0.02, 1.0
# The steps on one Jacobian: so many, and one more for every two unknowns.
MIN_STEPS = 8
# It is measured again after so many misses.
MISSES = 3
# The factor on the damping, by the least ratio of the true fall to the predicted one.
DAMPING_FACTORS = {0.5: 0.3, 0.1: 1.0, 0.0: 2.0}
AFTER_MISS, LEAST_DAMPING = 4.0, 0.01
# A step that multiplies the squares by more says nothing of the Jacobian.
WILD = 4.0


def leave_plateaux(local: LocalSearch, poor: float) -> Steps[LocalSearch | None]:
    """A search from the best call after a pulled descent, if this one lies on many plateaux.

    Its fit must leave more than the share `poor` of the data's structure.
    """
    search, training = local.search, local.training
    if (yield from _idle_unknowns(local, poor)) is None:
        return None
    # Unknowns may also just be weak. Then the others mend the fit in a few steps.
    yield from local.descend(TUNING.ftol_leader, TUNING.plateau_trials)
    if (idle := (yield from _idle_unknowns(local, poor))) is None:
        return None
    yield from _PulledDescent(search, np.where(idle, 0.5, local.point)).run()
    training.refresh()
    return LocalSearch(training, training.row(search.points[0], search.outputs[0]), local.target)


def _idle_unknowns(local: LocalSearch, poor: float) -> Steps[Mask | None]:
    """Those that do next to nothing where they are; None unless they are many and the fit poor."""
    bounded = local.space.bounded
    least = max(TUNING.least_idle[0], TUNING.least_idle[1] * len(bounded))
    if bounded.sum() < least or not local.training.least_squares:
        return None
    if local.training.unexplained() <= poor or not (model := (yield from local.update_model())):
        return None
    effects = model.sensitivities(local.point) ** 2
    idle = bounded & (effects < TUNING.plateau * local.gap / len(bounded))
    # Finite differences would measure only the simulator's noise.
    return idle if idle.sum() >= least and not local.training.simulator_noise else None


class _PulledDescent:
    def __init__(self, search: Search, start: Array) -> None:
        self.space, self.objective = search.space, search.objective
        self.point, self.residuals = start, np.empty(0)
        self.pull = self.damping = FIRST_PULL

    def run(self) -> Steps[None]:
        (self.residuals,) = yield from self._run(self.point[None])
        if np.isnan(self.residuals).any():
            return
        for _ in range(MAX_JACOBIANS):
            before = self._merit(self.point, self.residuals)
            yield from self._steps((yield from self._jacobian()))
            fall = before - self._merit(self.point, self.residuals)
            if not fall > NEGLIGIBLE and self.pull < LEAST_PULL:
                return
            self.pull *= DECAY if fall > SUBSTANTIAL else DECAY**2

    def _offset(self, point: Array) -> Array:
        return np.where(self.space.bounded, point - 0.5, 0)

    def _merit(self, point: Array, residuals: Array) -> float:
        squares, offset = residuals @ residuals + np.finfo(float).tiny, self._offset(point)
        return float(len(residuals) * np.log(squares) + self.pull * (offset @ offset))

    def _run(self, points: Array) -> Steps[Array]:
        """The residuals, which are NaN where a call fails."""
        tell = yield Ask(points)
        residuals = self.objective.residuals(tell.points, tell.outputs)
        return np.where(tell.errors[:, None] < np.inf, residuals, np.nan)

    def _jacobian(self) -> Steps[Array]:
        steps = np.where(self.point + DIFFERENCE > self.space.upper, -DIFFERENCE, DIFFERENCE)
        probes = yield from self._run(self.point + np.diag(steps))
        return np.nan_to_num((probes - self.residuals).T / steps)

    def _steps(self, jacobian: Array) -> Steps[None]:
        moved, misses = False, 0
        for _ in range(MIN_STEPS + self.space.size // 2):
            point, residuals, step = self.point, self.residuals, self._step(jacobian)
            merit, expected = self._merit(point, residuals), residuals + jacobian @ step
            if not (promise := merit - self._merit(point + step, expected)) > NEGLIGIBLE:
                return
            (found,) = yield from self._run((point + step)[None])
            if found @ found < WILD * (residuals @ residuals):
                # The update goes to the columns that have the most effect on this step.
                weights = step * (np.linalg.norm(jacobian, axis=0) + 1e-9)
                jacobian += np.outer(found - expected, weights) / (weights @ step)
            if (ratio := (merit - self._merit(point + step, found)) / promise) > 0:
                self.point, self.residuals, moved = self.space.clip(point + step), found, True
                self.damping *= next(f for least, f in DAMPING_FACTORS.items() if ratio > least)
                continue
            if moved and (misses := misses + 1) == MISSES:
                self.damping /= AFTER_MISS  # the Jacobian was at fault, and not the length
                return
            self.damping = max(AFTER_MISS * self.damping, LEAST_DAMPING)

    def _step(self, jacobian: Array) -> Array:
        noise = np.sqrt(np.mean(self.residuals**2) + np.finfo(float).tiny)
        pulls, size = np.where(self.space.bounded, self.pull**0.5, 0), self.space.size
        rows = np.vstack([jacobian / noise, np.diag(pulls), self.damping**0.5 * np.eye(size)])
        target = np.hstack([self.residuals / noise, pulls * self._offset(self.point), [0] * size])
        basis, triangle = np.linalg.qr(rows)
        limits = self.space.lower - self.point, self.space.upper - self.point
        step = lsq_linear(triangle, -basis.T @ target, limits, method="bvls").x
        return step * MAX_STEP / max(np.abs(step).max(), MAX_STEP)
