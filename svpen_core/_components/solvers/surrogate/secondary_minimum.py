"""Where a valley of the error folds back, so that a second state fits nearly as well."""

import numpy as np

from svpen_core import Array, Steps

from .local_search import LocalSearch
from .subproblems import LocalModel, SquaresScorer
from .tuning import TUNING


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
    training, model, length = best.training, best.model, TUNING.fold_probe
    if model is None or (found := principal_deviations(best)) is None:
        return None
    deviations, squares, directions = found
    kept = deviations < TUNING.fold_deviation
    directions, squares, deviations = directions[kept], squares[kept], deviations[kept]
    for weak, direction in enumerate(directions[: 2 if len(directions) > 2 else 1]):
        if deviations[weak] < deviations[0] / 20:
            break
        ends = best.point + np.outer([length, -length], direction)
        probe = best.space.clip(ends[np.abs(best.space.clip(ends) - ends).sum(axis=1).argmin()])
        # No call is needed if the model's variance there is too small to hide a fold.
        if model.process.predict(probe[None])[1][0] > squares[weak] * (0.3 * length**2) ** 2:
            yield from training.ask(probe[None], scored=False)
            model = training.model_around(model.rows[0], learn=False) or model
        others = np.delete(directions, weak, axis=0)
        point = _other_end(best, model, probe, direction, others, 3 * deviations[weak])
        if point is not None:
            return point
    return None


def _other_end(
    best: LocalSearch, model: LocalModel, probe: Array, along: Array, others: Array, least: float
) -> Array | None:
    """Where the valley comes back to the same output, if that is at least `least` away.

    Along it, the residual that the other directions cannot absorb changes by
    `slope * t + curvature * t**2`. That returns to zero if the two are nearly parallel.
    """
    here, clip = best.point, best.space.clip
    table = model.process.linearise(here)[0]
    slope, absorbing = along @ table[1:], others @ table[1:]
    curvature = model.process.predict(probe[None])[0][0] - table[0] - (probe - here) @ table[1:]
    if not np.isfinite(curvature := curvature / TUNING.fold_probe**2).all():
        return None
    drift = np.linalg.lstsq(absorbing.T, curvature)[0]
    curvature -= drift @ absorbing
    distance = -(slope @ curvature) / max(curvature @ curvature, 1e-300)
    sine = np.linalg.norm(slope + distance * curvature) / np.linalg.norm(slope)
    # Stopping at the bound keeps the point in the valley.
    t = np.linspace(distance, distance / 2, 12)[:, None]
    path = here + t * along - t**2 * (drift @ others)
    outside = np.abs((clip(path) - path) / best.training.x_scale(here)).max(axis=1)
    if least < abs(distance) < 1 and sine < TUNING.fold_sine and outside[0] < abs(distance) / 2:
        return clip(path[outside.argmin()])
    return None
