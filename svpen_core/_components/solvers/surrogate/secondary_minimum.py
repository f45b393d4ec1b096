"""The other end of a valley that folds back, as the model shows it."""

import numpy as np

from svpen_core import Array, Steps

from ..folds import NEARLY_AS_WEAK, PROBE, WIDEST_DEVIATION, Valleys
from .local_search import LocalSearch
from .subproblems import SquaresScorer


def secondary_search(best: LocalSearch) -> Steps[LocalSearch | None]:
    """A descent from the other end of a fold, if there is one and the simulator runs there."""
    if (point := (yield from _find_fold(best))) is None:
        return None
    (row,) = yield from best.training.ask(point[None])
    if best.training.errors[row] == np.inf:
        return None
    rival = LocalSearch(best.training, int(row), best.target)
    rival.radius = best.distance(point) / 3
    return rival


def principal_deviations(best: LocalSearch) -> tuple[Array, Array, Array] | None:
    """Of a least-squares fit, weakest first: the deviations, the curvatures and the directions."""
    training, model, scorer = best.training, best.model, best.training.scorer
    if model is None or not isinstance(scorer, SquaresScorer) or best.search.objective.dof < 0:
        return None
    x_scale, gram = training.x_scale(best.point), scorer.gram(model, best.point)[0][1:, 1:]
    squares, axes = np.linalg.eigh(gram * np.outer(x_scale, x_scale))
    return np.sqrt(best.variance / np.maximum(squares, 1e-300)), squares, axes.T * x_scale


def _find_fold(best: LocalSearch) -> Steps[Array | None]:
    """Look along the weakest direction, and along the next if that is nearly as weak."""
    training, model, here = best.training, best.model, best.point
    if model is None or (found := principal_deviations(best)) is None:
        return None
    deviations, squares, directions = (part[found[0] < WIDEST_DEVIATION] for part in found)
    for weak, along in enumerate(directions[: 2 if len(directions) > 2 else 1]):
        if deviations[weak] < deviations[0] / NEARLY_AS_WEAK:
            break
        others = np.delete(directions, weak, axis=0)
        parts = here, training.x_scale(here), along, others, deviations[weak]
        valley = Valleys(*(part[None] for part in parts))
        probe = valley.probes(best.space)
        # No call is needed if the model's variance there is too small to hide a fold.
        if model.process.predict(probe)[1][0] > squares[weak] * (0.3 * PROBE**2) ** 2:
            yield from training.ask(probe, scored=False)
            model = training.model_around(model.rows[0], learn=False) or model
        table = model.process.linearise(here)[0]
        misses = model.process.predict(probe)[0] - table[0] - (probe - here) @ table[1:]
        (point,), _ = valley.other_ends(best.space, table[None, 1:], misses)
        if not np.isnan(point[0]):
            return np.asarray(point)
    return None
