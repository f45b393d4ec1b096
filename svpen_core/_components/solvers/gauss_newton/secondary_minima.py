"""Descents from the other end of each valley that folds back, for many fits at once."""

import numpy as np
from scipy.spatial.distance import cdist

from svpen_core import Array, Ask, Indices, Mask, Restarts, Space, Steps, Valleys, residual_jacobian

from ..restarts import LEAST_SCALE

# A fit with no fold vouches for states within this share of the scales. So many are remembered.
NEAR, REMEMBERED = 0.1, 256
# Of a batch, this many fits are probed first, and then twice as many as in the round before.
PILOTS = 4


class SecondaryMinima:
    """It remembers where valleys do not fold, so a batch or a stream probes few of its fits."""

    def __init__(self) -> None:
        self._plain: list[Array] = []

    def search(self, restarts: Restarts) -> Steps[None]:
        """For the fits that pass. Others have had restarts enough."""
        search, count = restarts.search, PILOTS
        wanted = search.active & search.passed() & (search.objective.dofs >= 0)
        rows = search.rng.permutation(wanted.nonzero()[0])
        while len(rows := rows[~self._is_plain(search.space, search.points[rows])]):
            yield from self._try(restarts, np.sort(rows[:count]))
            rows, count = rows[count:], 2 * count
        yield from restarts.finish()

    def _is_plain(self, space: Space, points: Array) -> Mask:
        if not self._plain:
            return np.zeros(len(points), dtype=bool)
        # Unknowns without bounds are compared by their ratio.
        both = np.vstack([self._plain, points])
        both = np.where(space.relative, np.arcsinh(both / LEAST_SCALE), both)
        distances = cdist(both[len(self._plain) :], both[: len(self._plain)], "chebyshev")
        return np.asarray(distances.min(axis=1) < NEAR)

    def _try(self, restarts: Restarts, rows: Indices) -> Steps[None]:
        yield from restarts.measure(rows)
        search, objective, space = restarts.search, restarts.search.objective, restarts.search.space
        points, outputs = search.points[rows], search.outputs[rows]
        matrices = np.array([restarts.jacobians[row].matrix for row in rows.tolist()])
        jacobian = np.nan_to_num(residual_jacobian(objective, points, outputs, matrices, rows))
        residuals = objective.residuals(points, outputs, rows)
        variances = objective.variance(np.vecdot(residuals, residuals)) + 1e-100

        ends, folds = np.full(points.shape, np.nan), np.zeros(len(rows), dtype=bool)
        scales, information = space.x_scale(points, LEAST_SCALE), jacobian @ jacobian.mT
        for valleys, due in Valleys.weakest(points, scales, information / variances[:, None, None]):
            if not len(at := (due & np.isnan(ends[:, 0])).nonzero()[0]):
                break
            valleys = Valleys(*(part[at] for part in valleys))
            tell = yield Ask(valleys.probes(space), rows[at], scored=False)
            tangent = residuals[at] + np.vecmat(tell.points - points[at], jacobian[at])
            misses = objective.residuals(tell.points, tell.outputs, rows[at]) - tangent
            ends[at], folded = valleys.other_ends(space, jacobian[at], misses)
            folds[at] |= folded
        self._plain = [*self._plain, *points[~folds]][-REMEMBERED:]
        if (found := ~np.isnan(ends[:, 0])).any():
            yield from restarts.try_from(rows[found], ends[found])
