"""The default solver for black boxes."""

import numpy as np

from .._search import Ask, Search, Solver, Steps
from .gauss_newton import GaussNewton
from .slopes import measure_slopes
from .subproblem import minimise


class Surrogate(Solver):
    """Learns the simulator's output from its calls, and minimises the exact error on that."""

    def search(self, search: Search) -> Steps[None]:
        if search.objective.least_squares:
            yield from GaussNewton().search(search)
            return
        space, rows, radius = search.space, np.zeros(1, dtype=np.intp), 0.3
        tell = yield Ask((space.start if search.origin is None else search.origin)[None])
        while search.errors[0] == np.inf:
            tell = yield Ask(space.sample(1, search.rng))
        while radius > 1e-5:
            here, output = search.points[0].copy(), search.outputs[0].copy()
            slopes = yield from measure_slopes(search, rows, here[None], output[None])
            flat = np.nan_to_num(slopes[0])
            point = minimise(
                search.objective,
                lambda x, here=here, output=output, flat=flat: (output + (x - here) @ flat, flat),
                here,
                space.clip(here - radius),
                space.clip(here + radius),
                doubt=0.3 * radius**2 * np.abs(flat).max(axis=0),
            )
            tell = yield Ask(point[None])
            moved = (tell.points == search.points).all() and (point != here).any()
            radius *= 1 if moved else 0.4
        search.converged[0] = True
