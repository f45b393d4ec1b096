"""Algorithm 1 of the SVPEN paper, for one observation. Comments give its line numbers."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from svpen_core import (
    Array,
    Ask,
    FiniteDifferences,
    Jacobian,
    Region,
    Report,
    Search,
    SearchEnded,
    Steps,
    Tell,
    residual_jacobian,
    trust_regions,
)

from .adam import cosine
from .focus import Descent, Focus
from .pair import make_pair
from .replay import Replay, Sample

if TYPE_CHECKING:
    from .solver import Svpen

# The learning rates anneal to this share of their highest.
LOWEST_RATE = 0.1
# A state is a minimum if a Gauss-Newton step would gain less than this many tolerances, which is
# about a tenth of a standard deviation, or would be lost in single precision.
SLACK = 25
SHORTEST_STEP = 1e-6
# A search for the nearest minimum takes steps this much shorter, so as to stay in its basin.
NEARBY = 0.08
# After this share of the iterations, the best descent is taken to its end before any other begins.
EXPLORING = 0.7
# A descent gives way if it would not reach its goal in this many cycles like its last, or if that
# cycle changed its error by less than this share.
PATIENCE, STALLED = 4, 0.02


class Algorithm:
    def __init__(self, settings: "Svpen", search: Search) -> None:
        self.settings, self.search, self.space = settings, search, search.space
        self.pair, self._first_focus = make_pair(settings, search)
        self.replay = Replay(settings.buffers, settings.share, search.rng)
        self._domains = [c for c in search.objective.components if c.inert() and c.weight]
        self._radius = settings.radius * (1.0 if search.origin is None else NEARBY)
        self._penalty = 1.0
        self._lowest = np.inf
        self._converged = False
        self._differences = FiniteDifferences(search)
        self._jacobians: dict[int, Jacobian] = {}
        self._trace: dict[str, list[float]] = {}

    def run(self) -> Steps[Report]:
        with suppress(SearchEnded):
            yield from self._cycles()
        return Report(self._jacobians, self._differences.step, self._trace)

    def _cycles(self) -> Steps[None]:
        search, settings = self.search, self.settings
        current, first = yield from self._begin()
        descents = [descent := Descent(current, first, self._radius, self._reach)]
        focus, limit, unseen = self._first_focus or descent.focus, settings.limit(search), 0
        for iteration in range(limit):
            phase = iteration % settings.cycle
            if iteration and not phase:
                descent.refocus()
                exploring = iteration < EXPLORING * limit and search.origin is None
                leader = min(descents, key=lambda each: each.best.error)
                if self._settled(descent):
                    yield from self._confirm(descent)
                    if search.origin is not None or (self._converged and self._fits()):
                        return
                    if descent is leader and not self._converged:
                        descent.widen()
                if not exploring and not self._settled(leader):
                    descent = leader
                elif self._spent(descent, leader):
                    # The best random state since the last descent began may lie in another basin.
                    others, unseen = self.replay.stored[0][unseen:], len(self.replay.stored[0])
                    start = min(others, key=lambda sample: sample.error)
                    descents.append(descent := Descent(start, first, self._radius, self._reach))
                current, focus = descent.best, descent.focus
            if not phase:
                self.pair.restart()
            rate = LOWEST_RATE + (1 - LOWEST_RATE) * cosine(phase / settings.cycle)
            current = yield from self._iterate(current, focus, rate, descent)
        yield from self._confirm(min(descents, key=lambda each: each.best.error))

    def _begin(self) -> Steps[tuple[Sample, list[Sample]]]:
        """The first estimate (lines 2 to 4), and the states that start the buffers (line 9)."""
        search, observations = self.search, self.search.objective.observations
        if search.origin is not None:
            point = search.origin[0]
        elif search.estimator is not None and search.objective.n_observed:
            # The loop has run this guess, so it is remembered and costs no call.
            point = search.estimator.guess(observations.values, observations.slices)[0]
        else:
            point = self.space.start
        point = self.space.clip(point)
        radius = self._radius * self._reach(point)
        points = np.vstack([point, self.replay.first_points(self._region(point, radius))])
        tell = yield Ask(points)
        ran = tell.errors < np.inf
        if len(violations := tell.violations[ran & (tell.violations > 0)]):
            # A typical violation should cost more than any state gains by it.
            self._penalty = (np.ptp(tell.errors[ran]) or 1.0) / np.median(violations)
        current, *first = self._samples(points, tell)
        self.replay.store(0, first)
        return current, first

    def _iterate(
        self, current: Sample, focus: Focus, rate: float, descent: Descent
    ) -> Steps[Sample]:
        settings, space = self.settings, self.space
        points, errors = self.replay.batch(current)  # 11
        labels = focus.labels(errors, settings.ceiling)
        error_loss = self.pair.fit_errors(focus.offsets(points), labels, rate)  # 12 to 19

        low, high = self._walls(focus.radius)
        here = current.point
        change, state_loss = self.pair.move(focus.offsets(here), rate, here <= low, here >= high)
        point = np.clip(here + change * focus.radius, low, high)  # 20, 21
        estimated = focus.error(state_loss, settings.ceiling)

        proposed = self.replay.next_points(self._region(point, focus.radius))  # 22, 23
        points = np.clip(np.vstack([point, proposed]), low, high)
        try:
            tell = yield Ask(points)  # 24
        except SearchEnded:
            if self.search.passed()[0]:  # 26, 27
                best = self.search.points[0], float(self.search.errors[0])
                self._note(*best, estimated, state_loss, error_loss)
            raise
        current, *others = self._samples(points, tell)
        for buffer, sample in enumerate(others):
            self.replay.store(buffer, [sample])
        descent.add(current, others)
        self._note(space.clip(point), float(tell.errors[0]), estimated, state_loss, error_loss)
        return current

    def _reach(self, point: Array) -> Array:
        """The length of each coordinate's range or, where it has none, the value's own size."""
        return np.where(self.space.relative, np.maximum(np.abs(point), 0.1), 1.0)

    def _walls(self, radius: Array) -> tuple[Array, Array]:
        """With a domain penalty to bring it back, a state may leave the bounds by a little."""
        margin = radius if self._domains else 0.0
        return self.space.lower - margin, self.space.upper + margin

    def _region(self, point: Array, radius: Array) -> Region:
        space, inside = self.space, self.space.clip(point)
        if self.search.origin is None:
            half = np.where(space.bounded, np.inf, self._reach(point))
        else:
            half = radius
        low, high = space.clip(inside - half), space.clip(inside + half)
        return Region(low, high, point[None], self.search.rng, radius)

    def _samples(self, points: Array, tell: Tell) -> list[Sample]:
        errors = tell.errors + self._penalty * tell.violations
        if self._domains and (points != tell.points).any():
            terms = self.search.objective.terms(points, tell.outputs, 0, self._domains)
            for domain, found in zip(self._domains, terms, strict=True):
                errors += domain.weight * domain.value(found)
        errors[~np.isfinite(errors)] = np.inf
        if errors.min() < self._lowest - self._tolerance(self._lowest):
            self._converged = False
        self._lowest = min(self._lowest, errors.min())
        return [Sample(*sample) for sample in zip(points, errors.tolist(), strict=True)]

    def _tolerance(self, error: float) -> float:
        """The fall in error that is not worth another cycle."""
        objective = self.search.objective
        if objective.chi_square:
            return SLACK * float(objective.tolerance(np.array(error)))
        return (1e-6 if objective.least_squares else 1e-4) * abs(error)

    def _settled(self, descent: Descent) -> bool:
        return descent.stir < np.inf and descent.stir <= self._tolerance(descent.best.error)

    def _spent(self, descent: Descent, leader: Descent) -> bool:
        """Whether another start promises more than another cycle."""
        error, threshold = descent.best.error, self.search.criterion.threshold
        if self._settled(descent) or PATIENCE * descent.stir < error - leader.best.error:
            return True
        if self.search.objective.least_squares:
            return False
        # Corners and jumps make many minima, and slow the last stretch towards each of them.
        within_reach = threshold is not None and error - threshold < PATIENCE * descent.stir
        return descent.stir < STALLED * min(abs(error), descent.relief) and not within_reach

    def _fits(self) -> bool:
        """Whether the best state fits data whose noise is known, so that no other is needed."""
        return self.search.criterion.limit is not None and bool(self.search.passed()[0])

    def _confirm(self, descent: Descent) -> Steps[None]:
        """Decide whether the best state is a minimum. A narrow valley also stalls a descent."""
        search, objective = self.search, self.search.objective
        if search.errors[0] == np.inf:
            return
        if not objective.least_squares:
            if descent.best.error <= self._lowest + self._tolerance(self._lowest):
                self._converged |= self._settled(descent)
            return
        rows, points, outputs = np.zeros(1, np.intp), search.points.copy(), search.outputs.copy()
        if not self._jacobians or (self._jacobians[0].point != points[0]).any():
            (matrix,) = yield from self._differences.jacobian(rows, points, outputs)
            self._jacobians = {0: Jacobian(points[0], matrix)}
        jacobian = residual_jacobian(
            objective, points, outputs, self._jacobians[0].matrix[None], rows
        )
        regions = trust_regions(self.space, points, 1.0)
        regions.linearise(rows, objective.residuals(points, outputs, rows), np.nan_to_num(jacobian))
        _, trial = regions.propose(rows, SLACK * objective.tolerance(regions.squares))
        self._converged = bool((np.abs(trial - points) < SHORTEST_STEP).all())

    def _note(self, point: Array, *figures: float) -> None:
        series = ("error", "estimated error", "state loss", "error loss")
        names = [f"state.{name}" if name in series else name for name in self.space.names]
        values: Sequence[float] = [*figures, *self.space.states(point).tolist()]
        for key, value in zip([*series, *names], values, strict=True):
            self._trace.setdefault(key, []).append(value)
