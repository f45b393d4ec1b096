"""The course of a search: descents, until one is good enough or no more are worth their calls."""

from contextlib import closing
from functools import cache

import numpy as np
from pydantic import PrivateAttr
from scipy.special import chdtri
from threadpoolctl import ThreadpoolController

from svpen_core import Report, Search, SearchEnded, Shape, Solver, Space, Steps

from .known import Known, Memory
from .settling import leave_slopes, settle
from .starts import first_calls, restart, unexplored
from .twin import find_twin
from .walk import Walk


class Surrogate(Solver):
    """Learns the simulator's output from its calls, and minimises the exact error on that."""

    _memory: Memory | None = PrivateAttr(None)

    def search(self, search: Search) -> Steps[Report]:
        self._memory = self._memory or _blank_memory(search.space)
        course = _Course(search, self._memory)
        with closing(course.run()) as steps:
            tell = None
            try:
                while True:
                    # Threads slow small matrices down, and results would depend on their number.
                    with _blas().limit(limits=1):
                        ask = next(steps) if tell is None else steps.send(tell)
                    tell = yield ask
            except StopIteration:
                pass
            except SearchEnded:
                if search.wants_jacobian and not search.active[0] and search.passed()[0]:
                    with _blas().limit(limits=1):
                        course.cut_short()
        known = course.best and course.best.known
        return Report(known.jacobians, known.differences.step) if known else Report()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _blank_memory(space: Space) -> Memory:
    # A positive parameter is expected to act partly through its logarithm.
    low, high = space.values(np.array([space.lower, space.upper]))
    bends = np.where(space.bounded & ~space.log & (low > 0), -1.5 * (high - low) / (high + low), 0)
    return Memory(Shape(bends), np.ones(space.size), 1e-7 if space.relative.any() else 1e-6)


class _Course:
    def __init__(self, search: Search, memory: Memory) -> None:
        self.search, self.memory = search, memory
        self.best: Walk | None = None

    def run(self) -> Steps[None]:
        search = self.search
        known = Known(search, self.memory, (yield from first_calls(search, self.memory)))
        if (centre := (yield from self._first_centre(known))) is None:
            return
        target = search.criterion.target
        best = self.best = Walk(known, centre, target and known.goal.level(target))
        if search.origin is not None:
            yield from best.descend(1e-3)
            yield from settle(best)
            return
        best = yield from self._descents(best)
        yield from best.run(np.array([known.points[known.order()[0]], search.points[0]]))
        yield from settle(best)
        if (
            search.passed()[0]
            and search.space.bounded.all()
            and (rival := (yield from _twin_walk(best)))
        ):
            apart = best.distance(rival.point)
            yield from rival.descend(0.02)
            distinct = best.distance(rival.point) > apart / 3
            if rival.level < best.level + 3 * best.variance * distinct:
                yield from settle(rival)

    def cut_short(self) -> None:
        """The threshold is met. If the surrogate knows the slopes there, no call need find them."""
        if best := self.best:
            best.known.refresh()
            best.centre = best.known.row(self.search.points[0], self.search.outputs[0])
            leave_slopes(best)

    def _first_centre(self, known: Known) -> Steps[int | None]:
        """The origin or, if that fails, a point on the way from it to the best known call."""
        start = None if self.search.origin is None else self.search.origin[0]
        for _ in range(60):
            lowest = known.order()[0]
            if known.errors[lowest] == np.inf:
                points = unexplored(self.search, known.points)
            else:
                points = (known.points[lowest] if start is None else start)[None]
                start = start if start is None else (start + known.points[lowest]) / 2
            row = int(known.order((yield from known.ask(points)))[0])
            if known.errors[row] < np.inf:
                return row
        return None

    def _descents(self, best: Walk) -> Steps[Walk]:
        search, known, walk = self.search, best.known, best
        objective = search.objective
        minima: list[int] = []
        descents, polished, twinned = 0, None, None
        # With a target in sight, a descent that promises little of the way is soon given up.
        squares, other = (0.02, 1e-3) if best.target is None else (0.15, 0.01)
        patience = squares if known.squares else other
        walk.shared = True
        while True:
            rival = np.inf if walk is best else 0.9 * best.level + 0.1 * best.floor
            yield from walk.descend(patience, rival)
            walk.shared, descents = False, descents + 1
            best = self.best = walk if best.beats(walk.centre) else best
            if not any(_same(walk, row) for row in minima):
                minima.append(walk.centre)
            if _satisfied(best):
                return best
            close = best.floor and best.gap < best.floor + 20 * (
                objective.noise_stated and objective.chi_square
            )
            # Descents are hasty, so the best is taken up again in case it lies in a slow valley.
            if (descents % 3 == 0 or close) and (polished is None or not _same(best, polished)):
                yield from best.descend(1e-4)
                polished = best.centre
                if _satisfied(best):
                    return best
            if _exhausted(search, descents, len(minima)):
                return best
            twin = None
            if close and twinned != best.centre:
                twin, twinned = (yield from _twin_walk(best)), best.centre
            walk = twin or Walk(known, (yield from restart(best, descents)), best.target)


def _twin_walk(best: Walk) -> Steps[Walk | None]:
    if (twin := (yield from find_twin(best))) is None:
        return None
    (row,) = yield from best.known.ask(twin[None])
    if best.known.errors[row] == np.inf:
        return None
    walk = Walk(best.known, int(row), best.target)
    walk.radius = best.distance(twin) / 3
    return walk


def _same(walk: Walk, row: int) -> bool:
    """Whether a descent has ended at the minimum that this call marks, or at its like."""
    known = walk.known
    if known.squares:
        return bool(
            np.sum((known.features[walk.centre] - known.features[row]) ** 2) < walk.gap / 10
        )
    return bool(abs(walk.level - (known.violations[row] or known.errors[row])) <= walk.gap / 100)


def _satisfied(best: Walk) -> bool:
    """Whether the best state passes, and fits so well that no other basin is likely to beat it."""
    search, objective = best.search, best.search.objective
    if not (search.passed()[0] and objective.fits):
        return False
    if search.criterion.limit is not None:
        misfit = objective.misfit(search.points, search.outputs)[0]
        return bool(misfit < chdtri(max(objective.dof, 1), 0.01))
    if best.level <= max(3 * best.jitter, best.known.squares * (1e-6 * best.known.signal) ** 2):
        return True
    residual, observed = objective.weighted(search.outputs)[0], objective.observations.values[0]
    squares = residual @ residual
    white = len(residual) >= 12 and abs(residual[1:] @ residual[:-1]) < 0.4 * squares
    spread = np.sum((observed - observed.mean()) ** 2) + 1e-4 * (observed @ observed)
    # A user who gave every start means the nearest minimum, unless that is plainly no fit.
    return bool(white or squares <= (0.2 if search.space.started.all() else 1e-3) * spread)


def _exhausted(search: Search, descents: int, minima: int) -> bool:
    """By Boender and Rinnooy Kan's (1987) estimate of the share of the box in unseen basins."""
    unseen = minima * (minima + 1) / max(descents * (descents - 1), 1e-9)
    if search.passed()[0]:
        return unseen < 0.4 or descents >= (12 if search.objective.fits else 6)
    # Descents among remembered calls cost nothing, so the budget alone would not end them.
    if descents >= search.budget:
        return True
    if search.criterion.threshold is not None:
        return unseen < 0.015
    return unseen < 0.04 or search.calls[0] > search.budget / 2
