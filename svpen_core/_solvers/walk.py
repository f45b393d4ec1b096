"""One descent on the surrogate: trust-region steps, and probes where its slopes are in doubt."""

import numpy as np

from .._arrays import Array, Indices
from .._search import Ask, Steps
from .goals import Local, Proposal, Region, Squares
from .known import Known
from .slopes import FINEST_STEP, measure_slopes

SHORTEST_STEP = 1e-10
# The squared relative error of the slopes, in their worst direction, that error bars can bear.
SHARP = 1e-5


class Walk:
    """Follows the error downhill from the call `centre`, which it keeps at its best call."""

    def __init__(
        self, known: Known, centre: int, target: float | None, shared: bool = False
    ) -> None:
        self.known, self.search, self.space = known, known.search, known.space
        self.centre, self.target = centre, target
        self.shared = shared
        """Move to any better call, even one that another search made."""
        self.radius, self.length = 0.4, 0.15
        self.misses = self.probes = 0
        self.failed: list[int] = []
        self.wary = self.warned = 0
        """For how many more steps to keep behind the wall, and how often ignoring it has failed."""
        self.measured: tuple[int, Array] | None = None
        """The last call at which finite differences were taken, and the slopes that they gave."""
        self.local: Local | None = None
        self.end = np.inf

    @property
    def point(self) -> Array:
        return self.known.points[self.centre]

    @property
    def level(self) -> float:
        """What is being lowered: the violation until there is none, and then the error."""
        return float(self.known.violations[self.centre] or self.known.errors[self.centre])

    @property
    def floor(self) -> float:
        """The level that would be enough."""
        if self.known.violations[self.centre] or self.target is None or self.level <= self.target:
            return 0.0
        return self.target

    @property
    def violated(self) -> bool:
        return bool(self.known.violations[self.centre])

    def descend(self, patience: float, rival: float = np.inf) -> Steps[None]:
        """Step until less than `patience` of the way is in sight, or nothing to beat `rival`."""
        known, levels = self.known, []
        while self.radius > self.shortest:
            local = yield from self.look()
            if local is None:
                return
            gap = abs(self.level - self.floor)
            enough = max(patience * gap, self.tolerance())
            if (
                self.floor == 0
                and self.target is not None
                and not known.violations[self.centre]
                and isinstance(known.goal, Squares)
            ):
                enough = max(min(enough, self.level / 4), 300 * self.tolerance())
            proposal = known.goal.propose(
                local, self.point, self.region(), self.floor, 0, self.violated
            )
            gain = proposal.gain
            length = self.distance(proposal.point)
            beaten = (
                proposal.hope > rival
                and length < 0.99 * self.radius
                and not proposal.held
                and gain < 0.3 * gap
            )
            stalled = gain <= enough or beaten or length <= self.shortest
            stalled |= gain < self.jitter() and self.misses > 0
            if stalled and self.wary > 0 and self.warned < 4:
                self.wary = 0
                continue
            if stalled or self.misses >= 2:
                doubts, directions, hidden = self.doubts(local, self.point, 0.1 * gap)
                if known.memory.blur is None and self.misses >= 2 and self.length < 0.002:
                    yield from self.measure_blur(local)
                    continue
                if hidden > (enough if stalled else 0.3 * gain) and self.probes < self.space.size:
                    count = min(
                        self.search.width, max(np.count_nonzero(doubts > 0.1 * doubts[0]), 1)
                    )
                    count = max(count, int(0 * np.count_nonzero(doubts > 0.5)))
                    self.probes, self.misses = self.probes + count, 0
                    yield from self.run(
                        self.beside(local, self.point, directions[:count], 0.3 * self.length)
                    )
                    continue
                if stalled:
                    self.end = self.level - max(gain, 0)
                    return
            fall = yield from self.step(local, proposal, gain)
            self.probes *= fall <= enough
            levels.append(self.level)
            span = int(6 + 0.5 * self.space.size)
            if len(levels) > span and 0 <= levels[-span] - self.level < 2 * enough:
                break
        self.end = self.level

    def settle(self) -> Steps[None]:
        """Go on to the minimum, to well within the error bars, and leave the slopes there."""
        known, search = self.known, self.search
        self.radius, self.misses, slow = max(self.radius, 1e-3), 0, 0
        while self.radius > self.shortest and slow < 12:
            local = yield from self.look()
            if local is None:
                return
            tolerance = self.tolerance()
            proposal = known.goal.propose(
                local, self.point, self.region(), 0.0, tolerance, self.violated
            )
            gain, length = proposal.gain, self.distance(proposal.point)
            arrived = (
                gain <= tolerance
                and (length < 0.99 * self.radius and not proposal.held or self.misses)
            ) or length <= self.shortest
            if arrived and self.wary > 0 and self.warned < 4:
                self.wary = 0
                continue
            near = gain < 300 * tolerance and self.measured is None
            if arrived or near or self.misses >= 2:
                doubts, _, hidden = self.doubts(local, self.point, self.variance())
                fresh = self.measured is None or (
                    self.measured[0] != self.centre and not known.scatter
                )
                sure = (
                    min((0.3 if self.measured else 10) * hidden, abs(self.level)) <= tolerance
                    or 0 < length <= self.shortest
                )
                if fresh and (not sure or self.misses >= 2):
                    yield from self.measure(local)
                    self.misses = 0
                    continue
                if arrived:
                    break
            if known.scatter and gain < 5 * self.jitter():
                # The error of one run is too noisy to judge this step, so the surrogate does.
                if self.measured is None:
                    yield from self.measure(local)
                    continue
                yield from self.outdo(local, proposal.point)
                break
            fall = yield from self.step(local, proposal, gain)
            slow = slow + 1 if fall <= tolerance / 4 else 0
        if (self.point == search.points[0]).all() or self.known.scatter or self.known.lost.any():
            search.converged[0] = True
            if search.objective.fits and search.origin is None:
                yield from self.leave_slopes()

    def jitter(self) -> float:
        """The standard deviation that the simulator's scatter gives to the error."""
        known = self.known
        if not isinstance(known.goal, Squares):
            return 0.0
        return 2 * (self.level * known.scatter / max(self.search.objective.points, 1)) ** 0.5

    def outdo(self, local: Local, point: Array) -> Steps[None]:
        """Run states at the minimum until one replaces a best state that was merely lucky."""
        known = self.known
        for _ in range(12):
            ends = np.array([self.point, point])
            errors = known.goal.scores(
                ends, (local.process.means(ends)[0] + local.base) * local.scale
            )[1]
            if errors[0] - errors[1] < 0.3 * self.variance() or self.distance(point) < 1e-6:
                return
            yield from self.run(
                point
                + 0.01 * (self.point - point) * self.search.rng.uniform(size=(self.search.width, 1))
            )

    @property
    def shortest(self) -> float:
        if (
            self.search.criterion.threshold is None
            and self.level < (1e-6 * self.known.signal) ** 2
            and isinstance(self.known.goal, Squares)
        ):
            return 1e-7
        return max(SHORTEST_STEP, 0.03 * (self.known.memory.blur or 0))

    def variance(self) -> float:
        """The rise of the error that one standard deviation causes."""
        return self.tolerance(False) * 1e3

    def tolerance(self, blurred: bool = True) -> float:
        """The fall that is too small to be worth a call."""
        known, objective = self.known, self.search.objective
        if isinstance(known.goal, Squares):
            noise = known.rounding + blurred * known.scatter
            return (
                float(objective.tolerance(np.array(self.level)))
                + noise / max(objective.points, 1) * self.space.size
            )
        if objective.fits and not known.violations[self.centre]:
            return 5e-4 * abs(self.level) / max(objective.freedom, 5)
        return 1e-6 * abs(self.level)

    def distance(self, point: Array) -> float:
        return float(np.abs((point - self.point) / self.known.reach(self.point)).max())

    def look(self) -> Steps[Local | None]:
        """The surrogate around the centre."""
        known = self.known
        known.refresh()
        if (
            self.shared
            and (best := known.order()[0]) != self.centre
            and not known.spent[best]
            and self.beats(best)
        ):
            yield from self.run(known.points[[best]])
        anchor = self.centre
        if self.measured and self.distance(known.points[self.measured[0]]) < 0.05:
            anchor = self.measured[0]
        self.anchor = anchor
        for shrink in range(4):
            if (
                local := known.around(
                    anchor, learn=self.measured is None or self.misses > 0 or known.scatter > 0
                )
            ) is not None:
                break
            yield from self.run(
                self.point
                + 0.1 ** (shrink + 1)
                * known.reach(self.point)
                * self.search.rng.normal(size=(3, self.space.size))
            )
        self.local = local
        if local and self.space.relative.any():
            slopes = np.sqrt(self.steepness(local)) / known.reach(self.point) * np.mean(local.scale)
            known.least = np.clip(0.3 * (known.signal + 1e-300) / slopes, 1e-9, 0.1)
        if local and known.memory.blur is None and not self.search.problem.model.repeatable:
            yield from self.measure_blur(local)
            self.local = local = known.around(anchor)
        if local and (blur := known.memory.blur) and not known.scatter:
            known.scatter = blur**2 * self.steepness(local).max() * np.mean(local.scale) ** 2
            self.local = local = known.around(anchor)
        return local

    def steepness(self, local: Local) -> Array:
        """The squared change of the features for a natural move along each axis."""
        slopes = local.process.at(self.point)[0][1:] * self.known.reach(self.point)[:, None]
        return np.vecdot(slopes, slopes)

    def region(self) -> Region:
        extent = self.radius * self.known.reach(self.point)
        lower, upper = self.space.clip(np.array([self.point - extent, self.point + extent]))
        return Region(
            lower,
            upper,
            self.radius * (1 if self.space.started.any() else self.space.size**0.5),
            self.wall(),
        )

    def wall(self) -> Array | None:
        """The plane midway between this descent's failed calls and the nearest that ran."""
        if not self.failed or self.wary <= 0:
            return None
        from scipy.optimize import nnls

        known, count = self.known, 2 * self.space.size + 2
        reach = known.reach(self.point)
        moves = (known.points - self.point) / reach
        distances = np.linalg.norm(moves, axis=1)
        bad = np.array(self.failed[-count:])
        good = np.flatnonzero(known.errors < np.inf)
        good = good[np.argsort(distances[good], kind="stable")[: 2 * count]]
        bad = bad[np.argsort(distances[bad], kind="stable")]
        unit = distances[bad[0]]
        while len(bad):
            # The nearest points of the two convex hulls.
            sides = np.repeat(np.eye(2), [len(bad), len(good)], axis=1)
            shares = nnls(
                np.vstack([np.hstack([moves[bad].T, -moves[good].T]) / unit, 1e3 * sides]),
                np.r_[0 * reach, 1e3, 1e3],
                maxiter=100 * count,
            )[0]
            there, here = shares[: len(bad)] @ moves[bad], shares[len(bad) :] @ moves[good]
            if np.linalg.norm(there - here) > 1e-3 * unit:
                normal = (there - here) / np.linalg.norm(there - here)
                return np.append(
                    -normal @ ((there + here) / 2 + self.point / reach), normal / reach
                )
            bad, good = bad[: len(bad) // 2], good[: max(len(good) // 2, 1)]
        return None

    def doubts(self, local: Local, point: Array, negligible: float) -> tuple[Array, Array, float]:
        """The squared relative errors of the slopes, largest first; their directions; and the
        fall of the error that they may hide. Directions that change it `negligible` do not count.
        """
        goal, process, reach = self.known.goal, local.process, local.process.sample.reach
        if isinstance(goal, Squares):
            gram, covariance = goal.products(local, point)
            along = np.sum((process.white @ local.base) ** 2) / (
                len(process.white) * process.amplitude
            )
            exposed = along + 0.05 * min(abs(self.level - self.floor), 20 * negligible)
        else:
            table, covariance = process.at(point)
            gram = table @ table.T
            negligible = 0.1 * np.mean(gram.diagonal()[1:] * reach**2)
            exposed = 1.0 * abs(self.level - self.floor)
        doubt = covariance[1:, 1:] * np.outer(reach, reach)
        sizes, axes = np.linalg.eigh(gram[1:, 1:] * np.outer(reach, reach) + doubt)
        axes /= np.sqrt(np.maximum(sizes, 1e-14 * sizes[-1]) + negligible + 1e-300)
        shares, turned = np.linalg.eigh(axes.T @ doubt @ axes)
        directions = (axes @ turned).T[::-1]
        directions /= np.abs(directions).max(axis=1, keepdims=True)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        shares = np.abs(shares[::-1])
        return shares, directions, float(shares.sum() * exposed)

    def beside(self, local: Local, point: Array, directions: Array, length: float) -> Array:
        """A probe along each direction, on the side that is inside the bounds or else downhill."""
        length = max(min(length, 0.1), 1e-7, 1000 * self.shortest if self.known.memory.blur else 0)
        moves = length * directions * local.process.sample.reach
        points = self.space.clip(np.concatenate([point + moves, point - moves]))
        errors = self.known.goal.scores(
            points, (local.process.means(points)[0] + local.base) * local.scale
        )[1]
        kept = np.linalg.norm(points - point, axis=1) / np.tile(np.linalg.norm(moves, axis=1), 2)
        kept = np.minimum(kept, 0.7)
        if (wall := self.wall()) is not None:
            kept -= wall[0] + points @ wall[1:] > 0
        (ahead, behind), (first, second) = kept.reshape(2, -1), errors.reshape(2, -1)
        back = np.where(ahead == behind, second < first, behind > ahead)
        return points[np.arange(len(moves)) + len(moves) * back]

    def beats(self, row: int) -> bool:
        known = self.known
        return (known.violations[row], known.errors[row]) < (
            known.violations[self.centre],
            known.errors[self.centre],
        )

    def run(self, points: Array) -> Steps[Indices]:
        known = self.known
        rows = yield from known.ask(points)
        known.spent[rows] = True
        self.failed += rows[known.errors[rows] == np.inf].tolist()
        if len(rows) and self.beats(best := known.order(rows)[0]):
            self.centre = int(best)
        return rows

    def step(self, local: Local, proposal: Proposal, gain: float) -> Steps[float]:
        """Run the proposal, with what else fits in the round, and set the radius by the result."""
        known, points = self.known, proposal.point[None]
        self.length = length = self.distance(proposal.point)
        if (spare := min(self.search.width - 1, self.space.size + 1)) > 0:
            short = (self.point + points) / 2
            directions = self.doubts(local, proposal.point, 0.1 * abs(self.level - self.floor))[1]
            beside = self.beside(
                local, proposal.point, directions[: spare - (spare > 2)], 0.2 * length
            )
            points = np.vstack([points, beside, short])[: spare + 1]
        before, violated = self.level, known.violations[self.centre] > 0
        rows = yield from self.run(points)
        fall = before - float(known.violations[self.centre] if violated else self.level)
        ran = len(rows) and known.errors[rows[0]] < np.inf
        if ran and self.wary <= 0 and self.failed:
            self.warned, self.failed = 0, []
        elif ran:
            self.wary -= 1
        elif self.wary <= 0:
            self.warned += 1
            self.wary = self.warned
        if fall > 0:
            self.misses = 0 if fall > 0.1 * gain else self.misses + 1
            if fall > 0.5 * gain:
                self.radius = min(
                    max(self.radius, 2 * (self.radius if proposal.held else length)), 1
                )
        else:
            self.misses += bool(ran)
            self.radius = min(self.radius, max(0.7 * length, (0.3 if ran else 0.7) * self.radius))
        return fall

    def measure_blur(self, local: Local) -> Steps[None]:
        """Find the simulator's own scatter from second differences along the steepest axis."""
        known, memory, model = self.known, self.known.memory, self.search.problem.model
        axis, memory.blur = int(self.steepness(local).argmax()), 0.0
        step = max(memory.step, 10 * model.precision)
        scatter, signal, moved = yield from self.second_difference(axis, step)
        if not scatter > 1e-4 * signal and (signal or not self.steepness(local).any()):
            return
        if model.repeatable and not model.precision and moved and scatter < 0.3 * signal:
            # Curvature fades with the square of the step, and scatter does not.
            finer = yield from self.second_difference(axis, step / 100)
            if finer[0] < scatter / 1000 and finer[1]:
                memory.step = step / 100
                return
        # Rounded outputs show their true scatter only once most of them have changed.
        while not moved and step < 1e-3:
            step *= 30
            scatter, signal, moved = yield from self.second_difference(axis, step)
        if scatter > 0:
            known.scatter = scatter**2
            # So far the scatter was taken for structure.
            memory.shape.values, memory.shape.amplitude = memory.shape.expected, 0.0
            for _ in range(2):
                known._fitted = 0
                local = known.around(self.centre) or local
            memory.blur = min(
                scatter / (self.steepness(local).max() ** 0.5 * np.mean(local.scale)), 0.1
            )
            self.radius, self.misses = max(self.radius, 0.03), 0

    def second_difference(self, axis: int, step: float) -> Steps[tuple[float, float, bool]]:
        """The scatter, the change over the step, and whether most outputs felt a part of it."""
        known, move = self.known, np.zeros(self.space.size)
        move[axis] = step * self.space.reach(self.point, 1e-3)[axis]
        move *= -1 if self.point[axis] + move[axis] > self.space.upper[axis] else 1
        rows = yield from known.ask(self.point + np.array([move, 0.4 * move]), scored=False)
        known.spent[rows] = True
        if len(rows) < 2 or known.errors[rows].max() == np.inf:
            return np.nan, np.nan, True
        whole, part = known.features[rows] - known.features[self.centre]
        moved = np.count_nonzero(part) > max(0.9 * np.count_nonzero(whole), 0)
        return (
            float(np.linalg.norm(part - 0.4 * whole)) / 1.23,
            float(np.linalg.norm(whole)),
            bool(moved),
        )

    def measure(self, local: Local) -> Steps[None]:
        """Probe every direction around the centre."""
        known, search = self.known, self.search
        if known.memory.blur is None:
            yield from self.measure_blur(local)
        count = len(known.errors)
        if blur := known.memory.blur:
            local = known.around(self.centre) or local
            reach = local.process.sample.reach
            slopes = local.process.at(self.point)[0][1:] * reach[:, None]
            sizes, axes = np.linalg.eigh(slopes @ slopes.T)
            # The weaker a direction, the further one must go to see it through the scatter.
            blurs = blur * np.sqrt(sizes[-1] / np.maximum(sizes, 1e-12 * sizes[-1] + 1e-300))
            lengths = np.minimum(np.maximum(blurs**0.5 / 3, 100 * blurs), 0.15)
            moves = (axes * lengths).T * reach
            both = (lengths > 3e-3) | (
                self.space.clip(self.point + moves) != self.point + moves
            ).any(axis=1)
            yield from known.ask(self.point + np.vstack([moves, -moves[both]]), scored=False)
            self.measured = self.centre, np.empty(0)
        else:
            search.step = known.memory.step
            output = (yield from self.output())[None]
            slopes = yield from measure_slopes(
                search, np.zeros(1, dtype=np.intp), self.point[None], output
            )
            for share in (2, -2, 3, -3, 4, -4):
                if not len(axes := np.flatnonzero(np.isnan(slopes[0, :, 0]))):
                    break
                moves = np.diag(share * search.step * known.reach(self.point))[axes]
                tell = yield Ask(self.point + moves, scored=False)
                slopes[0, axes] = (tell.outputs - output) / (tell.points - self.point).sum(axis=1)[
                    :, None
                ]
            known.refresh()
            self.measured = self.centre, slopes[0]
        known.spent[count:] = True

    def output(self) -> Steps[Array]:
        return (yield Ask(self.point[None], scored=False)).outputs[0]

    def leave_slopes(self) -> Steps[None]:
        """Give the search the slopes at its best state, if they are known well enough."""
        known, search = self.known, self.search
        if (known.scatter or search.failures[0]) and self.measured is None and self.local:
            yield from self.measure(self.local)
        if self.measured and self.measured[0] == self.centre and not known.scatter:
            search.slopes[0] = self.measured[1]
            return
        if not known.memory.blur and known.memory.blur is not None:
            search.step = known.memory.step
        local = yield from self.look()
        if local is None:
            return
        if not known.scatter and (
            search.objective.freedom < 0 or self.doubts(local, self.point, 0.0)[0][0] > SHARP
        ):
            return
        outputs = [
            search.archive.recall(point.tobytes())
            for point in known.points[[self.anchor, *known.rows]]
        ]
        if any(output is None for output in outputs):
            return
        changes = np.array(outputs[1:]) - outputs[0]
        slopes = local.process.seen(search.points[0])[0][1:] @ local.process.whiten @ changes
        if self.measured and len(self.measured[1]):
            slopes[:, ~self.measured[1].any(axis=0)] = 0
            slopes[~self.measured[1].any(axis=1)] = 0
        search.slopes[0] = slopes
