"""Where a valley of the error folds back, so that a second state fits nearly as well."""

import numpy as np

from ..._arrays import Array
from ..._search import Steps
from .goals import Squares
from .walk import Walk

PROBE = 0.03
# The sine of the angle between slope and curve, below which the valley may close.
PARALLEL = 0.4


def find_twin(walk: Walk) -> Steps[Array | None]:
    """The other end of a fold along the weakest direction, if it has one inside the bounds.

    Along the valley, the part of the residual that the other directions cannot absorb is
    `slope * t + curve * t**2`. It returns to zero if the two are nearly parallel.
    """
    known, space, local = walk.known, walk.space, walk.local
    if local is None or not isinstance(known.goal, Squares) or walk.search.objective.freedom < 0:
        return None
    here, reach = walk.point, known.reach(walk.point)
    sizes, axes = np.linalg.eigh(
        known.goal.products(local, here)[0][1:, 1:] * np.outer(reach, reach)
    )
    deviations = np.sqrt(walk.variance / np.maximum(sizes, 1e-300))
    if not (resolved := np.flatnonzero(deviations < 0.1)).size:
        return None
    weakest = resolved[0]
    way, strong = axes[:, weakest] * reach, (axes[:, weakest + 1 :] * reach[:, None]).T
    length = PROBE
    ends = here + np.array([length * way, -length * way])
    inside = np.abs(space.clip(ends) - ends).sum(axis=1)
    side = int(inside.argmin())
    probe, length = space.clip(ends[side]), length * (1 - 2 * side)
    doubt = local.process.means(probe[None])[1][0] ** 0.5
    if doubt > 0.3 * sizes[weakest] ** 0.5 * length**2:
        yield from known.ask(probe[None], scored=False)
        local = known.around(local.rows[0], learn=False) or local
    table = local.process.at(here)[0]
    slope, absorbing = way @ table[1:], strong @ table[1:]
    curve = (
        local.process.means(probe[None])[0][0] - table[0] - (probe - here) @ table[1:]
    ) / length**2
    if not np.isfinite(curve).all():
        return None
    drift = np.linalg.lstsq(absorbing.T, curve)[0]
    curve -= drift @ absorbing
    distance = -(slope @ curve) / max(curve @ curve, 1e-300)
    miss = np.linalg.norm(slope + distance * curve) / np.linalg.norm(slope)
    twin = here + distance * way - distance**2 * drift @ strong
    outside = np.abs((space.clip(twin) - twin) / reach).max()
    distinct = 3 * deviations[weakest] < abs(distance) < 1
    if not (distinct and miss < PARALLEL and outside < abs(distance) / 2):
        return None
    # Stopping at the bound keeps the twin in the valley.
    path = np.linspace(distance, distance / 2, 12)[:, None]
    path = here + path * way - path**2 * (drift @ strong)
    return space.clip(path[np.abs(space.clip(path) - path).sum(axis=1).argmin()])
