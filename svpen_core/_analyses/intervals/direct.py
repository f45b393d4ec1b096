"""The residuals and their minima on the simulator itself, where calls cost little."""

import numpy as np

from ..._base.arrays import Array, Indices
from ..._inference.convergence import trust_regions
from ..._inference.jacobian import FiniteDifferences
from ..._spec.solver import Ask, Steps
from .misfit import Misfit

# A descent ends when it promises less than this many variances, or after so many steps.
ARRIVED, DESCENT_STEPS = 0.1, 25


class Simulator:
    """Every point comes with the place of the fit that it is for."""

    def __init__(self, misfit: Misfit) -> None:
        self.misfit, self.search = misfit, misfit.search
        self.differences = FiniteDifferences(misfit.search, misfit.context.step)

    def linearise(self, points: Array, places: Indices) -> Steps[tuple[Array, Array, Array]]:
        """The outputs, the residuals and their Jacobian; NaN where a call fails."""
        # The profiles of one fit all begin at its minimum.
        fresh = np.r_[True, (np.diff(places) != 0) | np.diff(points, axis=0).any(axis=1)]
        if not fresh.all():
            outputs, residuals, slopes = yield from self.linearise(points[fresh], places[fresh])
            each = fresh.cumsum() - 1
            return outputs[each], residuals[each], slopes[each]
        rows = self.misfit.fits.rows[places]
        tell = yield Ask(points, rows, self.search.problem.model.differentiable, scored=False)
        outputs, jacobian = tell.outputs, tell.jacobian
        if jacobian is None:
            jacobian = np.full((*points.shape, outputs.shape[1]), np.nan)
            if (ran := ~np.isnan(outputs[:, 0])).any():
                steps = self.differences.jacobian(rows[ran], points[ran], outputs[ran])
                jacobian[ran] = yield from steps
        return outputs, *self.misfit.linearised(points, outputs, jacobian, places)

    def descend(self, starts: Array, places: Indices, radius: float) -> Steps[tuple[Array, Array]]:
        """The minima that these starts lead to, and the squares there."""
        regions = trust_regions(self.search.space, starts, radius)
        which, trials = np.arange(len(starts)), starts
        for step in range(DESCENT_STEPS):
            _, residuals, jacobian = yield from self.linearise(trials, places[which])
            residuals[~np.isfinite(jacobian.sum(axis=(1, 2)))] = np.inf
            moved = np.isfinite(residuals[:, 0])
            if step:
                moved &= regions.judge(which, trials, residuals)
            regions.linearise(which[moved], residuals[moved], jacobian[moved])
            which = which[~regions.converged[which] & (regions.squares[which] < np.inf)]
            if len(which):
                which, trials = regions.propose(which, np.full(len(which), ARRIVED))
            if not len(which):
                break
        return regions.points, regions.squares
