"""The other end of a valley that folds back, as the model shows it."""

import numpy as np

from svpen_core import Array, Steps, Valleys

from .local_search import LocalSearch
from .subproblems import LocalModel, SquaresScorer
from .tuning import TUNING


def secondary_search(best: LocalSearch, thorough: bool = False) -> Steps[LocalSearch | None]:
    """A descent from the other end of a fold, if there is one and the simulator runs there.

    A `thorough` search also spends a call on a valley that slows down, but shows no fold nearby.
    """
    if (point := (yield from _find_fold(best, thorough))) is None:
        return None
    (row,) = yield from best.training.ask(point[None])
    if best.training.errors[row] == np.inf:
        return None
    rival = LocalSearch(best.training, int(row), best.target)
    rival.radius = best.distance(point) / 3
    return rival


def information(best: LocalSearch) -> Array | None:
    """Of a least-squares fit: the inverse of its covariance."""
    model, scorer = best.model, best.training.scorer
    if model is None or not isinstance(scorer, SquaresScorer) or best.search.objective.dof < 0:
        return None
    return scorer.gram(model, best.point)[0][1:, 1:] / (best.variance + 1e-100)


def _find_fold(best: LocalSearch, thorough: bool) -> Steps[Array | None]:
    training, model, here = best.training, best.model, best.point
    if model is None or (known := information(best)) is None:
        return None
    for valley, due in Valleys.weakest(here[None], training.x_scale(here)[None], known[None]):
        if not due[0]:
            break
        probe = valley.probes(best.space)
        model = yield from _informed(best, model, valley, probe, TUNING.fold_hidden)
        table = model.process.linearise(here)[0]
        misses = model.process.predict(probe)[0] - table[0] - (probe - here) @ table[1:]
        (point,), _ = valley.other_ends(best.space, table[None, 1:], misses)
        if not np.isnan(point[0]):
            return np.asarray(point)
        far, stops = valley.far_points(best.space, table[None, 1:], misses)
        if thorough and not np.isnan(far[0, 0]):
            model = yield from _informed(best, model, valley, far, TUNING.turn_hidden * stops[0])
            table = model.process.linearise(here)[0]
            changes = model.process.predict(far)[0] - table[0]
            if valley.have_turned(table[None, 1:], changes, far, stops)[0]:
                return np.asarray(far[0])
    return None


def _informed(
    best: LocalSearch, model: LocalModel, valley: Valleys, point: Array, move: float
) -> Steps[LocalModel]:
    """Run this point, unless the model knows it to the effect of such a move along the valley."""
    if model.process.predict(point)[1][0] > best.variance * (move / valley.deviations[0]) ** 2:
        yield from best.training.ask(point, scored=False)
        return best.training.model_around(model.rows[0], learn=False) or model
    return model
