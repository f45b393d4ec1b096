"""Where descents begin: the first stencil, and new places once a descent has stalled."""

import numpy as np

from svpen_core import Array, Ask, Search, Space, Steps

from .goals import Aim, Local, Region
from .known import Known, Memory
from .walk import Walk


def first_calls(search: Search, memory: Memory) -> Steps[Array]:
    """Run the start and a step along each axis, unless that is done. Returns some good output.

    Searches that run side by side share out the steps.
    """
    space, archive = search.space, search.archive
    while not (ran := ~np.isnan(archive.outputs[:, :1].ravel())).any():
        if archive.recall(space.start.tobytes()) is None:
            steps = _steps(space, space.start)[: search.width - 1]
            yield Ask(np.vstack([space.start, space.start + steps]))
        else:
            yield Ask(unexplored(search, archive.points))
    if memory.hub is None:
        guessed = search.errors[0] < np.inf and search.estimator is not None
        memory.hub = hub = (search.points[0] if guessed else archive.points[ran.argmax()]).copy()
        missing = [archive.recall(point.tobytes()) is None for point in hub + _steps(space, hub)]
        axes = np.flatnonzero((missing | space.started) & (ran.sum() <= space.size + 1))
        memory.axes = axes[: _needed(search)].tolist()
    hub, output = memory.hub, archive.recall(memory.hub.tobytes())
    output = (archive.outputs[ran.argmax()] if output is None else output).copy()

    while memory.axes:
        taken, memory.axes = memory.axes[: search.width], memory.axes[search.width :]
        steps = _steps(space, hub)
        # Workers that would be idle step the other way, which shows the curvature.
        tell = yield Ask(hub + np.vstack([steps[taken], -steps])[: search.width])
        if (failed := np.isnan(tell.outputs[: len(taken), 0])).any():
            yield Ask(hub - steps[taken][failed])
        for axis, found in zip(taken, tell.outputs, strict=False):
            if space.started[axis]:
                memory.units[axis] = yield from _unit(search, hub, steps[axis], output, found)
    return output


def _unit(search: Search, hub: Array, step: Array, output: Array, found: Array) -> Steps[float]:
    """A step that changes the output beyond recognition has jumped over a narrow feature."""
    unit, size, change = 1.0, np.linalg.norm(output), np.linalg.norm(found - output)
    while change > size / 2 > 0:
        if unit < 1e-5:
            return 1.0  # The output is nothing but scatter.
        (found,) = (yield Ask(hub + step[None] * unit / 30)).outputs
        # If the change shrinks in proportion, the output was just small to begin with.
        if not 25 * (smaller := np.linalg.norm(found - output)) > change:
            break
        unit, change = unit / 30, smaller
    return unit


def _steps(space: Space, hub: Array) -> Array:
    """Wide ones where only bounds are known, and short ones from a start that the user chose."""
    steps = np.where(space.bounded, np.where(space.started, 0.02, 0.15), 0.01)
    steps = steps * space.x_scale(hub, 0.1)
    return np.diag(np.where(hub + steps > space.upper, -steps, steps))


def _needed(search: Search) -> int | None:
    """How many axes to try before the first step: a few observed values need only as many."""
    objective = search.objective
    if search.criterion.threshold is None or search.waiting > 1 or search.width > 1:
        return None
    if objective.least_squares:
        return objective.n_observed or None
    # Penalties pull along every axis, so the risk of leaving some out pays only with very many.
    return objective.n_observed + 2 if 0 < 10 * objective.n_observed < search.space.size else None


def _gaps(points: Array, others: Array) -> Array:
    """Squared distances, shape (points, others)."""
    return np.vecdot(points, points)[:, None] + np.vecdot(others, others) - 2 * points @ others.T


def _apart(candidates: Array, others: Array, count: int) -> list[int]:
    """The candidates that are furthest from the others, and from each other."""
    gaps, chosen = _gaps(candidates, others).min(axis=1), []
    for _ in range(min(count, len(candidates))):
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, _gaps(candidates, candidates[chosen[-1:]])[:, 0])
    return chosen


def unexplored(search: Search, points: Array) -> Array:
    """A round of points far from these."""
    candidates = search.space.sample(32 * search.width, search.rng)
    return candidates[_apart(candidates, points, search.width)]


def restart(best: Walk, descents: int) -> Steps[int]:
    """The call from which to descend next."""
    known, search = best.known, best.search
    typical = np.median(known.errors[known.errors < np.inf])
    # A minimum that is nearly right is most likely wrong only where the data are weak.
    if descents % 2 and best.gap < 0.1 * typical and (local := known.around(best.centre)):
        points = _promising(known, local, _hops(best, local), np.eye(search.space.size))
        row = int(known.order((yield from known.ask(points)))[0])
        if known.errors[row] < np.inf:
            return row

    fresh: list[int] = []
    inherited = len(known.errors) > 2 * search.calls[0]
    for _ in range(0 if inherited and descents < 3 else -(-3 // search.width)):
        # Now and then the surrogate is not asked, in case it is what misleads.
        if descents % 5 and (local := known.around(best.centre)):
            candidates = search.space.sample(200, search.rng)
            points = _promising(known, local, candidates, known.memory.shape.metric)
        else:
            points = unexplored(search, known.points)
        fresh += (yield from known.ask(points)).tolist()
    known.spent[fresh] = known.errors[fresh] == np.inf

    metric = known.memory.shape.metric
    places, order = known.points @ metric, known.order()
    apart = min(0.5, 0.15 * float(np.linalg.norm(metric))) ** 2
    # The best call that no descent has used, and that has no better call close by.
    for rank in np.flatnonzero(~known.spent[order]):
        known.spent[row := int(order[rank])] = True
        if row in fresh or not (_gaps(places[[row]], places[order[:rank]]) < apart).any():
            return row
    return best.centre


def _hops(best: Walk, local: Local) -> Array:
    """Points far from the best along its weak directions, and near it along the others."""
    space, rng = best.space, best.search.rng
    slopes = local.process.at(best.point)[0][1:]
    sizes, axes = np.linalg.eigh(slopes @ slopes.T)
    sizes = np.sqrt(np.maximum(sizes, 1e-12 * sizes[-1]) + 1e-300)
    spread = np.minimum(1, sizes[rng.integers(max(space.size // 2, 1) + (space.size > 2))] / sizes)
    moves = space.sample(200, rng) - best.point
    return space.clip(best.point + (moves @ axes * spread) @ axes.T)


def _promising(known: Known, local: Local, candidates: Array, metric: Array) -> Array:
    """Of the candidates furthest from all calls, those of which the surrogate hopes most."""
    space, width, places = known.space, known.search.width, known.points @ metric
    gaps = _gaps(candidates @ metric, places)
    failing = known.errors[gaps.argmin(axis=1)] == np.inf
    kept = candidates[np.argsort(-gaps.min(axis=1) * np.where(failing, 0.3, 1))[: max(40, width)]]
    if width > 1:
        return kept[_apart(kept @ metric, places, width)]
    if known.squares:
        changes, variances = local.process.means(kept)
        hopes = np.linalg.norm(changes + local.base, axis=1) - np.sqrt(variances)
    else:
        # Penalties are known exactly, so no call is spent on learning them.
        kept = kept[:2]
        for point in kept:
            lower, upper = space.clip(point + np.outer([-0.2, 0.2], known.reach(point)))
            point[:] = known.goal.propose(local, point, Region(lower, upper), Aim()).point
        hopes = np.sum(known.goal.scores(kept, local.features(kept)), axis=0)
    return kept[[hopes.argmin()]]
