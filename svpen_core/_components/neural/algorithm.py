"""Algorithm 1 of the SVPEN paper, for one observation. Comments give its line numbers."""

from contextlib import suppress
from functools import partial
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
from .buffer import Replay, ScoredPoint
from .local_scaling import LocalDescent, LocalScaling
from .pair import make_pair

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
CYCLES_AHEAD, STALLED = 4, 0.02
# For errors other than chi-square, a fall by less than this share is not worth another cycle.
LEAST_SQUARES_FTOL, OTHER_FTOL = 1e-6, 1e-4
# The scale of an unbounded parameter is its own size, but at least this share of its start.
LEAST_SCALE = 0.1


class Algorithm:
    def __init__(self, settings: "Svpen", search: Search) -> None:
        self.settings, self.search, self.space = settings, search, search.space
        self.pair, self._pretrained_scaling = make_pair(settings, search)
        self.replay = Replay(settings.buffers, settings.share, search.rng)
        self._domains = [c for c in search.objective.components if c.inert() and c.weight]
        self._radius = settings.radius * (1.0 if search.origin is None else NEARBY)
        self._x_scale = partial(self.space.x_scale, least=LEAST_SCALE)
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
        descents = [descent := LocalDescent(current, first, self._radius, self._x_scale)]
        scaling = self._pretrained_scaling or descent.scaling
        limit, unseen = settings.limit(search), 0
        for iteration in range(limit):
            phase = iteration % settings.cycle
            if iteration and not phase:
                descent.end_cycle()
                exploring = iteration < EXPLORING * limit and search.origin is None
                leader = min(descents, key=lambda each: each.best.error)
                if self._settled(descent):
                    yield from self._check_minimum(descent)
                    if search.origin is not None or (self._converged and self._fits()):
                        return
                    if descent is leader and not self._converged:
                        descent.widen()
                if not exploring and not self._settled(leader):
                    descent = leader
                elif self._should_restart(descent, leader):
                    # The best random state since the last descent began may lie in another basin.
                    others, unseen = self.replay.stored[0][unseen:], len(self.replay.stored[0])
                    start = min(others, key=lambda sample: sample.error)
                    descent = LocalDescent(start, first, self._radius, self._x_scale)
                    descents.append(descent)
                current, scaling = descent.best, descent.scaling
            if not phase:
                self.pair.restart()
            rate = LOWEST_RATE + (1 - LOWEST_RATE) * cosine(phase / settings.cycle)
            current = yield from self._iterate(current, scaling, rate, descent)
        yield from self._check_minimum(min(descents, key=lambda each: each.best.error))

    def _begin(self) -> Steps[tuple[ScoredPoint, list[ScoredPoint]]]:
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
        radius = self._radius * self._x_scale(point)
        points = np.vstack([point, self.replay.first_points(self._region(point, radius))])
        tell = yield Ask(points)
        ran = tell.errors < np.inf
        if len(violations := tell.violations[ran & (tell.violations > 0)]):
            # A typical violation should cost more than any state gains by it.
            self._penalty = (np.ptp(tell.errors[ran]) or 1.0) / np.median(violations)
        current, *first = self._scored(points, tell)
        self.replay.stored[0] += first
        return current, first

    def _iterate(
        self, current: ScoredPoint, scaling: LocalScaling, rate: float, descent: LocalDescent
    ) -> Steps[ScoredPoint]:
        settings, space = self.settings, self.space
        points, errors = self.replay.batch(current)  # 11
        labels = scaling.labels(errors, settings.ceiling)
        error_loss = self.pair.fit_errors(scaling.offsets(points), labels, rate)  # 12 to 19

        low, high = self._limits(scaling.radius)
        here = current.point
        change, state_loss = self.pair.move(scaling.offsets(here), rate, here <= low, here >= high)
        point = np.clip(here + change * scaling.radius, low, high)  # 20, 21
        estimated = scaling.error(state_loss, settings.ceiling)

        proposed = self.replay.next_points(self._region(point, scaling.radius))  # 22, 23
        points = np.clip(np.vstack([point, proposed]), low, high)
        try:
            tell = yield Ask(points)  # 24
        except SearchEnded:
            if self.search.passed()[0]:  # 26, 27
                best = self.search.points[0], float(self.search.errors[0])
                self._record(*best, estimated, state_loss, error_loss)
            raise
        current, *others = self._scored(points, tell)
        for stored, sample in zip(self.replay.stored, others, strict=True):
            stored.append(sample)
        descent.add(current, others)
        self._record(space.clip(point), float(tell.errors[0]), estimated, state_loss, error_loss)
        return current

    def _limits(self, radius: Array) -> tuple[Array, Array]:
        """With a domain penalty to bring it back, a state may leave the bounds by a little."""
        margin = radius if self._domains else 0.0
        return self.space.lower - margin, self.space.upper + margin

    def _region(self, point: Array, radius: Array) -> Region:
        space, inside = self.space, self.space.clip(point)
        if self.search.origin is None:
            half = np.where(space.bounded, np.inf, self._x_scale(point))
        else:
            half = radius
        low, high = space.clip(inside - half), space.clip(inside + half)
        return Region(low, high, point[None], self.search.rng, radius)

    def _scored(self, points: Array, tell: Tell) -> list[ScoredPoint]:
        errors = tell.errors + self._penalty * tell.violations
        if self._domains and (points != tell.points).any():
            terms = self.search.objective.terms(points, tell.outputs, 0, self._domains)
            for domain, found in zip(self._domains, terms, strict=True):
                errors += domain.weight * domain.value(found)
        errors[~np.isfinite(errors)] = np.inf
        if errors.min() < self._lowest - self._tolerance(self._lowest):
            self._converged = False
        self._lowest = min(self._lowest, errors.min())
        return [ScoredPoint(*sample) for sample in zip(points, errors.tolist(), strict=True)]

    def _tolerance(self, error: float) -> float:
        """The fall in error that is not worth another cycle."""
        objective = self.search.objective
        if objective.chi_square:
            return SLACK * float(objective.tolerance(np.array(error)))
        return (LEAST_SQUARES_FTOL if objective.least_squares else OTHER_FTOL) * abs(error)

    def _settled(self, descent: LocalDescent) -> bool:
        change = descent.recent_change
        return change < np.inf and change <= self._tolerance(descent.best.error)

    def _should_restart(self, descent: LocalDescent, leader: LocalDescent) -> bool:
        """Whether another start promises more than another cycle."""
        error, threshold = descent.best.error, self.search.criterion.threshold
        change = descent.recent_change
        if self._settled(descent) or CYCLES_AHEAD * change < error - leader.best.error:
            return True
        if self.search.objective.least_squares:
            return False
        # An error that is not smooth has many minima, and converges slowly to each of them.
        within_reach = threshold is not None and error - threshold < CYCLES_AHEAD * change
        return change < STALLED * min(abs(error), descent.global_spread) and not within_reach

    def _fits(self) -> bool:
        """Whether the best state fits data whose noise is known, so that no other is needed."""
        return self.search.criterion.limit is not None and bool(self.search.passed()[0])

    def _check_minimum(self, descent: LocalDescent) -> Steps[None]:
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

    def _record(self, point: Array, *figures: float) -> None:
        series = ("error", "estimated error", "state loss", "error loss")
        names = [f"state.{name}" if name in series else name for name in self.space.names]
        values = [*figures, *self.space.states(point).tolist()]
        for key, value in zip([*series, *names], values, strict=True):
            self._trace.setdefault(key, []).append(value)
