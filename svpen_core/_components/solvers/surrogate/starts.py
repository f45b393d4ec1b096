"""Where descents begin: the first stencil, and new places once a descent has stalled."""

import math

import numpy as np

from svpen_core import Array, Ask, Search, Space, Steps

from .local_search import LocalSearch
from .subproblems import LocalModel, Subproblem
from .training_set import SharedState, TrainingSet, first_min_x_scale
from .tuning import TUNING


def first_calls(search: Search, shared: SharedState) -> Steps[Array]:
    """Run the start and a step along each axis, unless that is done. Returns some good output.

    Around a given start the steps are short, and measure derivatives. With bounds alone they are
    long. In a least-squares fit each then sets out from the best call so far, as in Hooke and
    Jeeves's exploratory move. Unknowns next to each other often act alike, so that walk keeps its
    sign while it gains. Searches that run side by side share out the steps.
    """
    space, archive = search.space, search.archive
    walks = search.objective.least_squares and not space.started.any()
    length = TUNING.walk if walks else TUNING.stencil[0]
    while not (ran := ~np.isnan(archive.outputs[:, :1].ravel())).any():
        if archive.recall(space.start.tobytes()) is None:
            steps = _stencil(space, space.start, length)[: search.width - 1]
            yield Ask(np.vstack([space.start, space.start + steps]))
        else:
            yield Ask(_unexplored(search, archive.points))
    if (centre := shared.stencil_centre) is None:
        guessed = search.errors[0] < np.inf and search.estimator is not None
        centre = (search.points[0] if guessed else archive.points[ran.argmax()]).copy()
        points = centre + _stencil(space, centre, length)
        missing = [archive.recall(x.tobytes()) is None for x in points]
        axes = np.flatnonzero((missing | space.started) & (ran.sum() <= space.size + 1))
        shared.stencil_centre, shared.axes = centre, axes[: _axes_needed(search)].tolist()
    output = archive.recall(centre.tobytes())
    output = (archive.outputs[ran.argmax()] if output is None else output).copy()

    while shared.axes:
        taken, shared.axes = shared.axes[: search.width], shared.axes[search.width :]
        steps, best_before = _stencil(space, centre, length), search.points[0].copy()
        # Workers that would be idle step the other way, which shows the curvature.
        tell = yield Ask(centre + np.vstack([steps[taken], -steps])[: search.width])
        if (failed := np.isnan(tell.outputs[: len(taken), 0])).any():
            yield Ask(centre - steps[taken][failed])
        for axis, found in zip(taken, tell.outputs, strict=False):
            if space.started[axis]:
                shared.narrowing[axis] = yield from _narrowing(centre, steps[axis], output, found)
        if not walks:
            continue
        if np.array_equal(best_before, search.points[0]):
            length = -length
        else:
            centre, output = search.points[0].copy(), search.outputs[0].copy()
    return output


def _narrowing(centre: Array, step: Array, output: Array, found: Array) -> Steps[float]:
    """The share of a step that no longer jumps over a narrow feature, such as a spectral line."""
    share, shrink = 1.0, TUNING.stencil_shrink
    measure = np.std if len(output) >= TUNING.curve_points else np.linalg.norm
    size, change = measure(output), measure(found - output)
    while change > size / 2 > 0:
        if share < 1e-5:
            return 1.0  # The output is nothing but noise.
        (found,) = (yield Ask(centre + step[None] * share / shrink)).outputs
        # If the change shrinks about in proportion, the output was just small to begin with.
        if not (smaller := measure(found - output)) * shrink > 1.2 * change:
            break
        share, change = share / shrink, smaller
    return share


def _stencil(space: Space, centre: Array, length: float) -> Array:
    """A step along each axis, in rows; of this signed `length` with bounds alone."""
    started, unbounded = TUNING.stencil[1:]
    steps = np.where(space.bounded, np.where(space.started, started, length), unbounded)
    steps = steps * space.natural_scale(centre, first_min_x_scale(space))
    inside = (space.lower <= centre + steps) & (centre + steps <= space.upper)
    return np.diag(np.where(inside, steps, -steps))


def _axes_needed(search: Search) -> int | None:
    """How many to try before the first step, if not all: a few values need only as many."""
    objective = search.objective
    if search.criterion.threshold is None or search.waiting > 1 or search.width > 1:
        return None
    if objective.least_squares:
        return objective.n_observed or None
    # Penalties pull along every axis, so the risk of leaving some out pays only with very many.
    return objective.n_observed + 2 if 0 < 10 * objective.n_observed < search.space.size else None


def first_centre(training: TrainingSet) -> Steps[int | None]:
    """The best known call; or the origin, which moves towards that call while it fails."""
    search = training.search
    start = None if search.origin is None else search.origin[0]
    for _ in range(60):
        best = training.order()[0]
        if training.errors[best] == np.inf:
            points = _unexplored(search, training.points)
        elif start is None:
            points = training.points[[best]]
        else:
            points, start = start[None], (start + training.points[best]) / 2
        row = int(training.order((yield from training.ask(points)))[0])
        if training.errors[row] < np.inf:
            return row
    return None


def restart(best: LocalSearch) -> Steps[LocalSearch]:
    """The next descent."""
    training, search, descents = best.training, best.search, best.training.descents
    # A minimum that is nearly right is most likely wrong only where the data are weak.
    nearly_right = best.gap < TUNING.hop_gap * training.median_error()
    if descents % 2 and nearly_right and (model := training.model_around(best.centre)):
        points = _promising(training, model, _hops(best, model), np.eye(search.space.size))
        row = int(training.order((yield from training.ask(points)))[0])
        if training.errors[row] < np.inf:
            return LocalSearch(training, row, best.target, is_hop=True)

    fresh: list[int] = []
    # In a stream, the calls of other observations serve for the first restarts.
    inherited = len(training.errors) > 2 * search.calls[0] and descents < TUNING.new_starts
    scouting = search.width == 1 and training.is_scouting()
    count = TUNING.scouts if scouting else math.ceil(TUNING.new_starts / search.width)
    for _ in range(0 if inherited else count):
        if not (descents % TUNING.blind_every and (model := training.model_around(best.centre))):
            points = _unexplored(search, training.points)
        elif scouting:
            points = _most_likely(training, model)
        else:
            candidates = search.space.sample(TUNING.candidates[0], search.rng)
            points = _promising(training, model, candidates, training.shared.hyperparameters.metric)
        fresh += (yield from training.ask(points)).tolist()
        if any(best.is_beaten_by(row) for row in fresh):
            break  # A call below the best minimum lies in a better basin.
    training.can_start[fresh] = training.errors[fresh] < np.inf
    return LocalSearch(training, _best_start(best, fresh), best.target)


def _best_start(best: LocalSearch, fresh: list[int]) -> int:
    """The best call that no descent has used, and that is fresh or has no better call close by."""
    training, metric = best.training, best.training.shared.hyperparameters.metric
    latent, order = training.points @ metric, training.order()
    close = min(TUNING.basin[0], TUNING.basin[1] * float(np.linalg.norm(metric))) ** 2
    for rank in np.flatnonzero(training.can_start[order]):
        training.can_start[row := int(order[rank])] = False
        to_better = _squared_distances(latent[[row]], latent[order[:rank]])
        if row in fresh or not (to_better < close).any():
            return row
    return best.centre


def _hops(best: LocalSearch, model: LocalModel) -> Array:
    """Points far from the best along its weak directions, and near it along the others."""
    space, rng = best.space, best.search.rng
    jacobian = model.process.linearise(best.point)[0][1:]
    squares, axes = np.linalg.eigh(jacobian @ jacobian.T)
    strengths = np.sqrt(np.maximum(squares, 1e-12 * squares[-1]) + 1e-300)
    last_weak = rng.integers(space.size // 2 + 1 if space.size > 2 else 1)
    shares = np.minimum(1, strengths[last_weak] / strengths)
    moves = space.sample(TUNING.candidates[0], rng) - best.point
    return space.clip(best.point + (moves @ axes * shares) @ axes.T)


def _promising(training: TrainingSet, model: LocalModel, candidates: Array, metric: Array) -> Array:
    """Of the candidates furthest from all calls, that with the lowest confidence bound."""
    scorer, width, calls = training.scorer, training.search.width, training.points @ metric
    squares = _squared_distances(candidates @ metric, calls)
    failing = training.errors[squares.argmin(axis=1)] == np.inf
    remoteness = squares.min(axis=1) * np.where(failing, TUNING.failure_discount, 1)
    kept = candidates[np.argsort(-remoteness)[: max(TUNING.candidates[1], width)]]
    if width > 1:
        return kept[_maximin(kept @ metric, calls, width)]
    if training.least_squares:
        changes, variances = model.process.predict(kept)
        bounds = np.linalg.norm(changes + model.base, axis=1) - np.sqrt(variances)
    else:
        # Penalties are known exactly, so two candidates first descend on the model, at no call.
        kept = kept[:2]
        for point in kept:
            box = training.space.clip(point + np.outer([-0.2, 0.2], training.x_scale(point)))
            point[:] = scorer.solve(model, Subproblem(point, box[0], box[1])).point
        bounds = np.sum(scorer.scores(kept, model.features(kept)), axis=0)
    return kept[[bounds.argmin()]]


def _most_likely(training: TrainingSet, model: LocalModel) -> Array:
    """Of some random points, that at which the model gives the data the highest density.

    This favours the surroundings of any call whose output resembles the data, however large its
    error, and shuns those of a false minimum, where the model is sure of a misfit.
    """
    candidates = training.space.sample(TUNING.scout_candidates, training.search.rng)
    changes, variances = model.process.predict(candidates)
    residuals, variances = changes + model.base, variances + 1e-300
    return candidates[[np.argmin(np.vecdot(residuals, residuals) / variances + np.log(variances))]]


def _unexplored(search: Search, points: Array) -> Array:
    """A round of points far from these."""
    candidates = search.space.sample(32 * search.width, search.rng)
    return candidates[_maximin(candidates, points, search.width)]


def _maximin(candidates: Array, others: Array, count: int) -> list[int]:
    """The candidates that are furthest from the others, and from each other."""
    nearest, chosen = _squared_distances(candidates, others).min(axis=1), []
    for _ in range(min(count, len(candidates))):
        chosen.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, _squared_distances(candidates, candidates[chosen[-1:]])[:, 0])
    return chosen


def _squared_distances(points: Array, others: Array) -> Array:
    """Shape (points, others)."""
    return np.vecdot(points, points)[:, None] + np.vecdot(others, others) - 2 * points @ others.T
