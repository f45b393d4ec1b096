"""Where a valley of the error folds back, so that a second state fits nearly as well."""

import numpy as np

from svpen_core import Array, Steps

from .goals import Local, Squares
from .walk import Walk

PROBE = 0.03
# The sine of the angle between slope and curve, below which the valley may close.
PARALLEL = 0.4


def find_twin(walk: Walk) -> Steps[Array | None]:
    """The other end of a fold along one of the two weakest directions, if it is in the bounds."""
    known, local = walk.known, walk.local
    if local is None or not isinstance(known.goal, Squares) or walk.search.objective.dof < 0:
        return None
    reach = known.reach(walk.point)
    gram = known.goal.products(local, walk.point)[0][1:, 1:]
    sizes, axes = np.linalg.eigh(gram * np.outer(reach, reach))
    deviations = np.sqrt(walk.variance / np.maximum(sizes, 1e-300))
    resolved = deviations < 0.1
    ways, sizes, deviations = (axes.T * reach)[resolved], sizes[resolved], deviations[resolved]
    for weak in range(min(1 + (len(ways) > 2), len(ways))):
        if deviations[weak] < deviations[0] / 20:
            break
        ends = walk.point + np.outer([PROBE, -PROBE], ways[weak])
        side = int(np.abs(walk.space.clip(ends) - ends).sum(axis=1).argmin())
        probe = walk.space.clip(ends[side])
        # No call is needed if the surrogate's doubt there is too small to hide a fold.
        if local.process.means(probe[None])[1][0] > sizes[weak] * (0.3 * PROBE**2) ** 2:
            yield from known.ask(probe[None], scored=False)
            local = known.around(local.rows[0], learn=False) or local
        others = np.delete(ways, weak, axis=0)
        twin = _fold(walk, local, probe, ways[weak], others, 3 * deviations[weak])
        if twin is not None:
            return twin
    return None


def _fold(
    walk: Walk, local: Local, probe: Array, way: Array, others: Array, least: float
) -> Array | None:
    """Along the valley, the residual that the other directions cannot absorb changes by
    `slope * t + curve * t**2`. That returns to zero if the two are nearly parallel.
    """
    here, clip = walk.point, walk.space.clip
    table = local.process.at(here)[0]
    slope, absorbing = way @ table[1:], others @ table[1:]
    curve = local.process.means(probe[None])[0][0] - table[0] - (probe - here) @ table[1:]
    if not np.isfinite(curve := curve / PROBE**2).all():
        return None
    drift = np.linalg.lstsq(absorbing.T, curve)[0]
    curve -= drift @ absorbing
    distance = -(slope @ curve) / max(curve @ curve, 1e-300)
    miss = np.linalg.norm(slope + distance * curve) / np.linalg.norm(slope)
    # Stopping at the bound keeps the twin in the valley.
    path = np.linspace(distance, distance / 2, 12)[:, None]
    path = here + path * way - path**2 * (drift @ others)
    outside = np.abs((clip(path) - path) / walk.known.reach(here)).max(axis=1)
    if least < abs(distance) < 1 and miss < PARALLEL and outside[0] < abs(distance) / 2:
        return clip(path[outside.argmin()])
    return None
