"""Descents from the other end of each valley that folds back, for many fits at once."""

import numpy as np

from svpen_core import Array, Ask, Indices, Restarts, Search, Steps, Valleys

from ..folds import PROBE
from ..restarts import LEAST_SCALE
from .distances import largest_differences
from .slopes import slopes_at_best

# A fit with no fold vouches for states within this share of the scales, unless one with a fold is
# nearer. So many fits are remembered.
NEAR, REMEMBERED = 0.25, 256
# A descent that comes back to within this share of its way has found no second minimum. Its fit
# vouches only for states within the second share of the scales, since a fold is close by.
BACK, VERY_NEAR = 0.2, 0.03
# Of a batch, this many fits are probed in a round. The number doubles after a round that has
# settled less than this share of the rest.
PILOTS, SETTLED = 4, 0.2
# One of the latest calls shows a valley to be straight if it misses the tangent by less than this
# share of its change.
LATEST, STRAIGHT = 16, 1e-5


class SecondaryMinima:
    """It remembers where valleys do not fold, so a batch or a stream probes few of its fits."""

    def __init__(self) -> None:
        self._known: list[tuple[Array, float]] = []

    def search(self, restarts: Restarts, rows: Indices) -> Steps[None]:
        """For these observations."""
        search, count = restarts.search, PILOTS
        wanted = search.active & (search.errors < np.inf) & (search.objective.dofs >= 0)
        rows = self._in_doubt(search, search.rng.permutation(rows[wanted[rows]]))
        while before := len(rows):
            yield from self._try(restarts, np.sort(rows[:count]))
            rows = self._in_doubt(search, rows[count:])
            count *= 2 if len(rows) > (1 - SETTLED) * before else 1
        yield from restarts.finish()

    def _in_doubt(self, search: Search, rows: Indices) -> Indices:
        """Those that no remembered fit vouches for."""
        if not (self._known and len(rows)):
            return rows
        space, points = search.space, search.points[rows]
        known, radii = map(np.array, zip(*self._known, strict=True))
        # Unknowns without bounds are compared by their ratio.
        both = (np.where(space.relative, np.arcsinh(x / LEAST_SCALE), x) for x in (points, known))
        distances = largest_differences(*both)
        return rows[distances.min(axis=1) >= radii[distances.argmin(axis=1)]]

    def _try(self, restarts: Restarts, rows: Indices) -> Steps[None]:
        matrices, jacobian = yield from slopes_at_best(restarts, rows)
        search, objective, space = restarts.search, restarts.search.objective, restarts.search.space
        points, outputs = search.points[rows], search.outputs[rows]
        residuals = objective.residuals(points, outputs, rows)
        # The misfit of a fit that fails is no noise: the other end may have none.
        squares = np.vecdot(residuals, residuals) * search.passed()[rows]
        variances = objective.variance(squares)[:, None, None] + 1e-100
        scales, information = space.x_scale(points, LEAST_SCALE), jacobian @ jacobian.mT / variances

        ends, radii = np.full(points.shape, np.nan), np.full(len(rows), NEAR)
        candidates = Valleys.weakest(points, scales, information)
        for valleys, due in candidates:
            if len(search.calls) == 1 and _is_straight(search, valleys, matrices[0]):
                continue
            if not len(at := (due & np.isnan(ends[:, 0])).nonzero()[0]):
                break
            valleys = Valleys(*(part[at] for part in valleys))
            tell = yield Ask(valleys.probes(space), rows[at], scored=False)
            tangent = residuals[at] + np.vecmat(tell.points - points[at], jacobian[at])
            misses = objective.residuals(tell.points, tell.outputs, rows[at]) - tangent
            near, folds = valleys.other_ends(space, jacobian[at], misses)
            far = yield from _beyond_turns(search, rows[at], valleys, jacobian[at], misses)
            ends[at], radii[at[folds]] = np.where(np.isnan(far), near, far), VERY_NEAR
        if len(at := (~np.isnan(ends[:, 0])).nonzero()[0]):
            found = yield from restarts.descend(rows[at], ends[at], "hasty")
            after, before = np.abs(([found, ends[at]] - points[at]) / scales[at]).max(axis=2)
            radii[at] = np.where(after < BACK * before, VERY_NEAR, 0)
        # A blank leaves its weakest valley untried, and says nothing of a signal beside it.
        (weakest, _), _ = candidates
        radii *= weakest.determined
        self._known = [*self._known, *zip(points, radii.tolist(), strict=True)][-REMEMBERED:]


def _beyond_turns(
    search: Search, rows: Indices, valleys: Valleys, jacobian: Array, misses: Array
) -> Steps[Array]:
    """The far point of each valley that has turned by then, and NaN for the others."""
    points, stops = valleys.far_points(search.space, jacobian, misses)
    changes = np.full(misses.shape, np.nan)
    if len(at := (~np.isnan(points[:, 0])).nonzero()[0]):
        rows, residuals = rows[at], search.objective.residuals
        before = residuals(search.points[rows], search.outputs[rows], rows)
        tell = yield Ask(points[at], rows, scored=False)
        changes[at] = residuals(tell.points, tell.outputs, rows) - before
    return np.where(valleys.have_turned(jacobian, changes, points, stops)[:, None], points, np.nan)


def _is_straight(search: Search, valley: Valleys, jacobian: Array) -> bool:
    """For a single fit: whether the output was linear in a call that went a probe's length."""
    archive = search.archive
    points, outputs = archive.since(archive.added - LATEST)
    moves, changes = points - valley.points, outputs - search.outputs
    far = np.abs(np.vecdot(moves, valley.along / valley.scales**2)) > PROBE
    misses = np.linalg.norm(changes - moves @ jacobian, axis=1)
    return bool((far & (misses < STRAIGHT * np.linalg.norm(changes, axis=1))).any())
