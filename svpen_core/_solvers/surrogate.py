"""The default solver for black boxes: where to start, when to start again and when to stop."""

from functools import cache
from contextlib import closing

import numpy as np
from pydantic import PrivateAttr
from threadpoolctl import ThreadpoolController

from .._arrays import Array
from .._search import Ask, Search, Solver, Steps
from .._space import Space
from .goals import Squares, Region
from .known import Known, Memory
from .kriging import Shape
from .walk import Walk


class Surrogate(Solver):
    """Learns the simulator's output from its calls, and minimises the exact error on that."""

    _memory: Memory | None = PrivateAttr(None)

    def search(self, search: Search) -> Steps[None]:
        if self._memory is None:
            self._memory = Memory(
                Shape(_bends(search.space)),
                np.ones(search.space.size),
                1e-7 if search.space.relative.any() else 1e-5,
            )
        with closing(_strategy(search, self._memory)) as steps:
            tell = None
            while True:
                # Threads slow small matrices down, and would make the result depend on their number.
                with _libraries().limit(limits=1):
                    try:
                        ask = steps.send(tell)
                    except StopIteration:
                        return
                tell = yield ask


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _bends(space: Space) -> Array:
    """A positive parameter is expected to act partly through its logarithm."""
    low, high = space.values(np.array([space.lower, space.upper]))
    return np.where(
        space.bounded & ~space.log & (low > 0), -2 * 0.75 * (high - low) / (high + low), 0
    )


def _strategy(search: Search, memory: Memory) -> Steps[None]:
    output = yield from _first_calls(search, memory)
    known = Known(search, memory, output)
    goal, criterion = known.goal, search.criterion
    target = None if criterion.target is None else goal.level(criterion.target)
    start = search.origin
    for _ in range(60):
        if start is None and known.errors.min() < np.inf:
            start = known.points[known.order()[0]]
        rows = yield from known.ask(_unexplored(known, 1) if start is None else start[None])
        if len(rows) and known.errors[rows[0]] < np.inf:
            break
        start = None if search.origin is None else (start + known.points[known.order()[0]]) / 2
    else:
        return
    best = walk = Walk(known, int(rows[0]), target, shared=search.origin is None)
    known.spent[walk.centre] = True
    if search.origin is not None:
        yield from walk.descend(1e-3)
        yield from walk.settle()
        return

    minima: list[int] = []
    descents, polished = 0, None
    while True:
        rival = np.inf if walk is best else 0.9 * best.level + 0.1 * best.floor
        yield from walk.descend(0.02 if isinstance(goal, Squares) else 1e-3, rival)
        walk.shared = False
        descents += 1
        if best.beats(walk.centre):
            best = walk
        if not any(_same(known, walk, row) for row in minima):
            minima.append(walk.centre)
        if _satisfied(search, best):
            break
        close = best.floor > 0 and best.level < 2 * best.floor + 20
        if (descents % 3 == 0 or close) and (polished is None or not _same(known, best, polished)):
            best.probes = 0
            yield from best.descend(1e-4)
            polished = best.centre
            if _satisfied(search, best):
                break
        if _exhausted(search, descents, len(minima)):
            break
        walk = Walk(known, (yield from _restart(known, best, descents)), target)
    if best.beats(lowest := int(known.order()[0])):
        yield from best.run(known.points[[lowest]])
    yield from best.settle()


def _first_calls(search: Search, memory: Memory) -> Steps[Array]:
    """Run the start and a step along each axis, unless that is done. Returns any good output."""
    space, archive = search.space, search.archive
    start = space.start
    while not (ran := ~np.isnan(archive.outputs[:, :1].ravel())).any():
        if len(archive) and archive.recall(start.tobytes()) is not None:
            yield Ask(
                _apart(space.sample(32 * search.width, search.rng), archive.points, search.width)
            )
        else:
            yield Ask(np.vstack([start, _stencil(space, start)[: search.width - 1]]))
    if memory.hub is None:
        memory.hub = (
            search.points[0].copy()
            if search.errors[0] < np.inf and search.estimator
            else archive.points[ran.argmax()].copy()
        )
        memory.axes = list(range(space.size)) if ran.sum() <= space.size + 1 else []
        stencil = _stencil(space, memory.hub)
        memory.axes = [
            i
            for i in memory.axes
            if space.started[i] or archive.recall(stencil[i].tobytes()) is None
        ]
    output = archive.recall(memory.hub.tobytes())
    output = (archive.outputs[ran.argmax()] if output is None else output).copy()
    while memory.axes:
        axes, memory.axes = memory.axes[: search.width], memory.axes[search.width :]
        points = _stencil(space, memory.hub)[axes]
        tell = yield Ask(points)
        if (failed := np.isnan(tell.outputs[:, 0])).any():
            yield Ask(2 * memory.hub - points[failed])
        for axis, found in zip(axes, tell.outputs, strict=True):
            # A step that changes the output beyond recognition has jumped over a narrow feature.
            while (
                space.started[axis]
                and memory.units[axis] > 1e-5
                and np.linalg.norm(found - output) > 0.5 * np.linalg.norm(output) > 0
            ):
                memory.units[axis] /= 30
                found = (
                    yield Ask(
                        memory.hub
                        + (_stencil(space, memory.hub)[[axis]] - memory.hub) * memory.units
                    )
                ).outputs[0]
    return output


def _stencil(space: Space, hub: Array) -> Array:
    """Wide steps where only bounds are known, and short ones from a start that the user chose."""
    steps = np.where(space.bounded, np.where(space.started, 0.02, 0.15), 0.01)
    steps = steps * np.where(space.relative, np.maximum(np.abs(hub), 0.1), 1)
    return hub + np.diag(np.where(hub + steps > space.upper, -steps, steps))


def _gaps(points: Array, others: Array) -> Array:
    """Squared distances, (points, others)."""
    return np.vecdot(points, points)[:, None] + np.vecdot(others, others) - 2 * points @ others.T


def _apart(candidates: Array, others: Array, count: int, metric: Array | float = 1.0) -> Array:
    """The candidates that are furthest from the others, and from each other."""
    places = np.dot(candidates, metric)
    gaps, chosen = _gaps(places, np.dot(others, metric)).min(axis=1), []
    for _ in range(count):
        chosen.append(gaps.argmax())
        gaps = np.minimum(gaps, _gaps(places, places[chosen[-1:]])[:, 0])
    return candidates[chosen]


def _unexplored(known: Known, count: int) -> Array:
    return _apart(known.space.sample(32 * count, known.search.rng), known.points, count)


def _same(known: Known, walk: Walk, row: int) -> bool:
    """Whether a descent has ended at the minimum that this call marks."""
    gap = abs(walk.level - walk.floor)
    if isinstance(known.goal, Squares):
        return bool(np.sum((known.features[walk.centre] - known.features[row]) ** 2) < 0.1 * gap)
    return bool(abs(walk.level - (known.violations[row] or known.errors[row])) <= 0.01 * gap)


def _satisfied(search: Search, best: Walk) -> bool:
    objective = search.objective
    if not search.passed()[0]:
        return False
    if search.criterion.limit is not None:
        return True
    if not objective.fits:
        return False
    residual, observed = objective.weighted(search.outputs)[0], objective.observations.values[0]
    squares = residual @ residual
    white = len(residual) >= 12 and abs(residual[1:] @ residual[:-1]) < 0.4 * squares
    return bool(
        white
        or squares <= 1e-3 * np.sum(((observed - observed.mean()) / objective.noise()) ** 2)
        or squares <= 1e-12 * (observed @ observed)
    )


def _exhausted(search: Search, descents: int, minima: int) -> bool:
    """Boender and Rinnooy Kan's (1987) estimate of the share of the box in unseen basins."""
    unseen = minima * (minima + 1) / max(descents * (descents - 1), 1e-9)
    if search.passed()[0]:
        return unseen < 0.4 or descents >= (12 if search.objective.fits else 6)
    if search.criterion.threshold is not None:
        return unseen < 0.015
    return unseen < 0.05 or search.calls[0] > 0.5 * search.budget


def _restart(known: Known, best: Walk, descents: int) -> Steps[int]:
    """The call from which to descend next."""
    search, space, rng = known.search, known.space, known.search.rng
    fresh: list[int] = []
    inherited = len(known.errors) > 2 * search.calls[0]
    hop = (
        1
        and descents % 2 == 1
        and abs(best.level - best.floor) < 0.1 * np.median(known.errors[known.errors < np.inf])
    )
    for _ in range(
        0 if inherited and descents < 3 and not hop else 1 if search.width > 1 or hop else 2
    ):
        local = known.around(best.centre)
        candidates = space.sample(200, rng)
        metric = known.memory.shape.metric
        if hop and local:
            slopes = local.process.at(best.point)[0][1:]
            sizes, axes = np.linalg.eigh(slopes @ slopes.T)
            sizes = np.sqrt(np.maximum(sizes, 1e-12 * sizes[-1]) + 1e-300)
            spread = np.minimum(
                1, sizes[int(rng.integers(max(space.size // 2, 1) + (space.size > 2)))] / sizes
            )
            candidates = space.clip(
                best.point + ((candidates - best.point) @ axes * spread) @ axes.T
            )
            metric = np.eye(space.size)
        gaps = _gaps(candidates @ metric, known.points @ metric)
        failing = known.errors[gaps.argmin(axis=1)] == np.inf
        kept = candidates[np.argsort(-gaps.min(axis=1) * np.where(failing, 0.3, 1))[:40]]
        if local and isinstance(known.goal, Squares):
            changes, variances = local.process.means(kept)
            hopes = np.linalg.norm(changes + local.base, axis=1) - 1 * np.sqrt(variances)
            kept = kept[np.argsort(hopes)]
        elif local and 1:
            starts = kept[: max(2, search.width)]
            ends = [
                known.goal.propose(
                    local,
                    x,
                    Region(*space.clip(x + np.array([[-1], [1]]) * 0.2 * known.reach(x))),
                    0,
                    0,
                    False,
                ).point
                for x in starts
            ]
            kept = np.array(ends)
            violations, errors = known.goal.scores(
                kept, (local.process.means(kept)[0] + local.base) * local.scale
            )
            kept = kept[np.argsort(errors + violations)]
        points = (
            kept[:1]
            if search.width == 1
            else _apart(kept, known.points, min(search.width, len(kept)), metric)
        )
        fresh += (yield from known.ask(points)).tolist()
    if hop and (ran := [row for row in fresh if known.errors[row] < np.inf]):
        return int(known.order(np.array(ran))[0])
    metric = known.memory.shape.metric
    places, order = known.points @ metric, known.order()
    apart = min(0.5, 0.15 * np.linalg.norm(metric)) ** 2
    for rank, row in enumerate(order):
        if not known.spent[row]:
            known.spent[row] = True
            if row in fresh or not (_gaps(places[[row]], places[order[:rank]]) < apart).any():
                return int(row)
    return best.centre
