"""One descent on the surrogate: trust-region steps, and probes where its slopes are in doubt."""

import numpy as np

from svpen_core import Array, Indices, Steps

from .goals import Aim, Local, Proposal, Region, Squares
from .known import EXPLODED, Known
from .scatter import measure_scatter, steepness

# A fall of this many variances is within one standard deviation or so of the minimum.
NEAR = 0.3
VARIANCE_IN_TOLERANCES = 1e3


class Walk:
    """Follows the error downhill from the call `centre`, which it keeps at its best call."""

    def __init__(self, known: Known, centre: int, target: float | None) -> None:
        self.known, self.search, self.space = known, known.search, known.space
        self.centre, self.target = centre, target
        self.shared = False
        """Move to any better call, even one that another search made."""
        self.radius, self.length = 0.5 if known.squares else 0.4, 0.15
        self.misses = 0
        self.local: Local | None = None
        self.measured: int | None = None
        """The last call around which every direction was probed."""
        self.failed: list[int] = []
        self.wary = self.warned = 0
        """For how many more steps to keep behind the wall, and how often ignoring it has failed."""

    @property
    def point(self) -> Array:
        return self.known.points[self.centre]

    @property
    def violated(self) -> bool:
        return bool(self.known.violations[self.centre])

    @property
    def level(self) -> float:
        """What is being lowered: the violation until there is none, and then the error."""
        return float(self.known.violations[self.centre] or self.known.errors[self.centre])

    @property
    def floor(self) -> float:
        """The level that would be enough, if that is still ahead."""
        if self.violated or self.target is None or self.level <= self.target:
            return 0.0
        return self.target

    @property
    def gap(self) -> float:
        return abs(self.level - self.floor)

    @property
    def variance(self) -> float:
        """About the rise of the error that one standard deviation causes."""
        objective = self.search.objective
        if self.known.squares:
            return VARIANCE_IN_TOLERANCES * float(objective.tolerance(np.array(self.level)))
        if objective.fits and not self.violated:
            return abs(self.level) / (2 * max(objective.dof, 5))
        return 1e-3 * abs(self.level)

    @property
    def tolerance(self) -> float:
        """The fall that is too small to be worth a call."""
        known, points = self.known, max(self.search.objective.n_observed, 1)
        blurred = known.squares * (known.rounding + known.scatter) * self.space.size / points
        return self.variance / VARIANCE_IN_TOLERANCES + blurred

    @property
    def jitter(self) -> float:
        """About the standard deviation that the simulator's scatter gives to the error."""
        known, objective = self.known, self.search.objective
        if known.squares:
            return 2 * (self.level * known.scatter / max(objective.n_observed, 1)) ** 0.5
        # Named outputs differ in size, and it is not known whose scatter was seen.
        if not known.scatter or len(objective.layout.slices) > 1:
            return 0.0
        features = known.features[self.centre]
        noise = np.random.default_rng(0).normal(size=(8, len(features)))
        noise *= (known.scatter / len(features)) ** 0.5
        return float(known.goal.scores(np.tile(self.point, (8, 1)), features + noise)[1].std())

    @property
    def shortest(self) -> float:
        """The shortest step worth a call. Data without noise are fitted to seven digits."""
        known = self.known
        exact = known.squares and self.level < (1e-6 * known.signal) ** 2
        if exact and self.search.criterion.threshold is None:
            return 1e-7
        return max(1e-13 if self.floor else 1e-10, 0.03 * (known.memory.blur or 0))

    def distance(self, point: Array) -> float:
        return float(np.abs((point - self.point) / self.known.reach(self.point)).max())

    def beats(self, row: int) -> bool:
        """Whether that call is better than the centre."""
        violations, errors, centre = self.known.violations, self.known.errors, self.centre
        return bool((violations[row], errors[row]) < (violations[centre], errors[centre]))

    def descend(self, patience: float, rival: float = np.inf) -> Steps[None]:
        """Step until less than `patience` of the way is in sight, or nothing that beats `rival`."""
        known, size = self.known, self.space.size
        typical = abs(np.sort(known.errors)[3 * np.count_nonzero(known.errors < np.inf) // 4])
        probes, levels = 0, []
        while self.radius > self.shortest and (local := (yield from self.look())):
            gap = self.gap
            # A descent that is far below the usual errors has earned more patience.
            enough = max(min(patience, max(gap / (typical + 1e-300), 0.02)) * gap, self.tolerance)
            if known.squares and self.target is not None and not self.floor:
                enough = max(enough, NEAR * self.variance)
            proposal = self.propose(local)
            gain, length = proposal.gain, self.distance(proposal.point)
            beaten = proposal.hope > rival and not proposal.held and gain < 0.3 * gap
            stalled = gain <= enough or beaten or length <= self.shortest
            # Without bounds, a step that the radius holds back says nothing of how far it is.
            stalled &= not (proposal.held and self.space.relative.any() and gain > 0 == self.misses)
            stalled |= gain < self.jitter and self.misses > 0
            if stalled and self.dare():
                continue
            if known.memory.blur is None and self.misses >= 2 and self.length < 0.002:
                yield from self.check_scatter(local)
                continue
            if stalled or self.misses >= 2:
                doubts, directions, hidden = self.doubts(local, self.point, 0.1 * gap)
                if hidden > (enough if stalled else 0.3 * gain) and probes < size:
                    count = min(self.search.width, max(int(sum(doubts > 0.1 * doubts[0])), 1))
                    probes, self.misses = probes + count, 0
                    length = 0.3 * self.length
                    yield from self.run(self.beside(local, self.point, directions[:count], length))
                    continue
                if stalled:
                    return
            probes *= (yield from self.step(local, proposal)) <= enough
            if (
                known.squares
                and self.level > max(EXPLODED * known.signal**2, 1e-3 * gap)
                and known.signal
            ):
                yield from self.run(self.slide()[None])
            levels.append(self.level)
            crawl = max(2 * enough, 0.15 * gap if self.floor and patience >= 1e-3 else 0)
            if len(levels) > (span := 6 + size // 2) and 0 <= levels[-span] - self.level < crawl:
                return

    def slide(self) -> Array:
        """A long step down an exponential, on which Newton's steps are all equally short."""
        known, reach = self.known, self.known.reach(self.point)
        moves, rises = (known.points - self.point) / reach, np.log(known.errors / self.level)
        rows = np.flatnonzero(np.isfinite(rises))
        rows = rows[np.argsort(np.abs(moves[rows]).sum(axis=1))[: 2 * self.space.size + 1]]
        slope = np.linalg.lstsq(moves[rows], rises[rows])[0]
        drop = 0.7 * np.log(self.level / known.signal**2)
        return (
            self.point - np.nan_to_num(np.clip(drop * slope / (slope @ slope), -0.9, 0.9)) * reach
        )

    def look(self) -> Steps[Local | None]:
        """The surrogate around the centre; None if nothing near it runs."""
        known = self.known
        known.refresh()
        if self.shared and self.beats(best := known.order()[0]) and not known.spent[best]:
            yield from self.run(known.points[[best]])
        for decade in range(1, 9):
            if local := self.fit():
                break
            moves = self.search.rng.normal(size=(2, self.space.size)) * known.reach(self.point)
            yield from self.run(self.point + 0.1**decade * moves)
        else:
            return None
        if known.memory.blur is None and not self.search.problem.model.repeatable:
            yield from self.check_scatter(local)
            return self.fit()
        if known.memory.blur and not known.scatter:
            known.scatter = float(known.memory.blur * steepness(local, self.point).max()) ** 2
            return self.fit()
        if self.space.relative.any():
            slopes = steepness(local, self.point) / local.process.sample.reach
            known.least = np.clip(0.3 * (known.signal + 1e-300) / slopes, 1e-9, 0.1)
        return local

    def fit(self) -> Local | None:
        # Probes act as slopes only for the call that they are around.
        known, anchor = self.known, self.centre
        if self.measured is not None and self.distance(known.points[self.measured]) < 0.05:
            anchor = self.measured
        learn = self.measured is None or self.misses > 0 or known.scatter > 0
        self.local = known.around(anchor, learn)
        return self.local

    def check_scatter(self, local: Local) -> Steps[None]:
        yield from measure_scatter(self.known, self.centre, local)
        if self.known.scatter:
            self.radius, self.misses = max(self.radius, 0.03), 0

    def propose(self, local: Local, tolerance: float = np.inf) -> Proposal:
        extent = self.radius * self.known.reach(self.point)
        lower, upper = self.space.clip(np.array([self.point - extent, self.point + extent]))
        # From a start that the user chose, the nearest minimum is the one that is meant.
        radius = self.radius if self.space.started.any() else np.inf
        aim = Aim(self.floor if tolerance == np.inf else 0, tolerance, self.violated)
        region = Region(lower, upper, radius, self.wall())
        proposal = self.known.goal.propose(local, self.point, region, aim)
        proposal.held |= self.distance(proposal.point) > 0.99 * self.radius
        if not np.isfinite(proposal.point).all() or np.isnan(proposal.gain):
            return Proposal(self.point, 0.0)
        return proposal

    def run(self, points: Array) -> Steps[Indices]:
        known = self.known
        rows = yield from known.ask(points)
        self.failed += rows[known.errors[rows] == np.inf].tolist()
        if self.beats(best := known.order(rows)[0]):
            self.centre = int(best)
        return rows

    def step(self, local: Local, proposal: Proposal) -> Steps[float]:
        """Run the proposal, with what else fits in the round, and set the radius by the result."""
        known, points = self.known, proposal.point[None]
        self.length = length = self.distance(proposal.point)
        if spare := min(self.search.width - 1, self.space.size + 1):
            directions = self.doubts(local, proposal.point, 0.1 * self.gap)[1]
            beside = self.beside(local, points[0], directions[: spare - (spare > 2)], 0.2 * length)
            points = np.vstack([points, beside, (self.point + points) / 2])[: spare + 1]
        before, violated = self.level, self.violated
        rows = yield from self.run(points)
        fall = before - float(known.violations[self.centre] if violated else self.level)

        if ran := bool(known.errors[rows[0]] < np.inf):
            if self.wary <= 0:
                self.warned, self.failed = 0, []
            self.wary -= 1
        elif self.wary <= 0:
            self.wary = self.warned = self.warned + 1
        if fall > 0:
            self.misses = 0 if fall > 0.1 * proposal.gain else self.misses + 1
            if fall > 0.5 * proposal.gain:
                straight = proposal.held and abs(fall - proposal.gain) < 0.01 * fall
                most = 1e3 if straight and self.space.relative.any() else 1
                grown = 2 * (self.radius if proposal.held else length)
                self.radius = min(max(self.radius, grown), most)
        else:
            self.misses += ran
            self.radius = max(0.7 * min(length, self.radius), (0.3 if ran else 0.7) * self.radius)
        return fall

    def dare(self) -> bool:
        """Drop a wall that bars the way, unless it has proved real. Failures may be scattered."""
        if daring := self.wary > 0 and self.warned < 4:
            self.wary = 0
        return daring

    def wall(self) -> Array | None:
        """The plane midway between this descent's failed calls and the nearest that ran."""
        if not self.failed or self.wary <= 0:
            return None
        from scipy.optimize import nnls

        known, count = self.known, 2 * self.space.size + 2
        reach = known.reach(self.point)
        moves = (known.points - self.point) / reach
        distances = np.linalg.norm(moves, axis=1)
        bad, good = np.array(self.failed[-count:]), np.flatnonzero(known.errors < np.inf)
        bad, good = (r[np.argsort(distances[r], kind="stable")[: 2 * count]] for r in (bad, good))
        unit = distances[bad[0]]
        while len(bad) and unit:
            # The nearest points of the two convex hulls.
            sums = 1e3 * np.repeat(np.eye(2), [len(bad), len(good)], axis=1)
            system = np.vstack([np.hstack([moves[bad].T, -moves[good].T]) / unit, sums])
            shares = nnls(system, np.r_[0 * reach, 1e3, 1e3], maxiter=1000 * count)[0]
            there, here = shares[: len(bad)] @ moves[bad], shares[len(bad) :] @ moves[good]
            if (apart := np.linalg.norm(there - here)) > 1e-3 * unit:
                normal = (there - here) / apart
                return np.append(
                    -normal @ ((there + here) / 2 + self.point / reach), normal / reach
                )
            bad, good = bad[: len(bad) // 2], good[: max(len(good) // 2, 1)]
        return None

    def doubts(self, local: Local, point: Array, negligible: float) -> tuple[Array, Array, float]:
        """The slopes' squared relative errors, largest first, with their directions.

        Also the fall of the error that they may hide. A direction counts less if a natural move
        along it changes the sum of squares by less than `negligible`.
        """
        goal, process, reach = self.known.goal, local.process, local.process.sample.reach
        if isinstance(goal, Squares):
            gram, covariance = goal.products(local, point)
            # The part of the residual that lies where the output has been seen to vary.
            exposed = np.mean((process.white @ local.base) ** 2) / process.amplitude
            exposed += min(0.05 * self.gap, negligible)
        else:
            table, covariance = process.at(point)
            gram, exposed = table @ table.T, self.gap
            negligible = negligible and 0.1 * np.mean(gram.diagonal()[1:] * reach**2)
        doubt = np.nan_to_num(covariance[1:, 1:] * np.outer(reach, reach), posinf=0, neginf=0)
        whole = np.nan_to_num(gram[1:, 1:] * np.outer(reach, reach), posinf=0, neginf=0) + doubt
        sizes, axes = np.linalg.eigh(whole)
        axes /= np.sqrt(np.maximum(sizes, 1e-14 * abs(sizes[-1])) + negligible + 1e-200)
        shares, turned = np.linalg.eigh(axes.T @ doubt @ axes)
        directions, shares = (axes @ turned).T[::-1], np.abs(shares[::-1])
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        return shares, directions, float(shares.sum() * exposed)

    def beside(self, local: Local, point: Array, directions: Array, length: float) -> Array:
        """A probe along each direction, on the side that is open, or else downhill."""
        known = self.known
        length = max(min(length, 0.1), 1e-7, min(30 * (known.memory.blur or 0), 0.1))
        moves = length * directions * local.process.sample.reach
        points = self.space.clip(np.concatenate([point + moves, point - moves]))
        errors = known.goal.scores(points, local.features(points))[1]
        kept = np.linalg.norm(points - point, axis=1) / np.tile(np.linalg.norm(moves, axis=1), 2)
        kept = np.minimum(kept, 0.7)
        if (wall := self.wall()) is not None:
            kept -= wall[0] + points @ wall[1:] > 0
        (ahead, behind), (first, second) = kept.reshape(2, -1), errors.reshape(2, -1)
        back = np.where(ahead == behind, second < first, behind > ahead)
        return points[np.arange(len(moves)) + len(moves) * back]
