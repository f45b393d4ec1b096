"""The calls that one search knows of, scored for its observation, and the surrogate on them."""

from dataclasses import dataclass, field

import numpy as np

from svpen_core import (
    Array,
    Ask,
    FiniteDifferences,
    Indices,
    Jacobian,
    Mask,
    Sample,
    Search,
    Shape,
    Steps,
    fit,
)

from .digest import Digest, View
from .goals import General, Local, Squares

# A search looks back over no more calls, and numbers, than this, so a stream never slows down.
MAX_CALLS = 1500
MAX_NUMBERS = 300_000
# Longer residuals are digested.
LONG = 512
# A sum of squares this many times that of the data is of no use to a smooth model.
EXPLODED = 1e8


@dataclass
class Memory:
    """What the searches of one `Inverter` share, besides the archive."""

    shape: Shape
    units: Array
    """Below 1 for an unknown whose start was given, and near which the output is sharp."""
    step: float
    """That of finite differences."""
    hub: Array | None = None
    """The point that the first stencil is around."""
    axes: list[int] = field(default_factory=list)
    """Those of the first stencil that no search has taken yet."""
    blur: float | None = None
    """The simulator's own scatter, as the move that changes its output as much; once measured."""
    digest: Digest | None = None


class Known:
    """Every array has a row for each call. Failed calls have infinite errors."""

    def __init__(self, search: Search, memory: Memory, output: Array) -> None:
        self.search, self.memory, self.space = search, memory, search.space
        objective, size = search.objective, search.space.size
        self.squares = objective.least_squares and bool(objective.effective)
        self.goal = Squares(objective, output) if self.squares else General(objective, output)
        here, empty = self.goal.features(
            np.tile(self.space.start, (2, 1)), np.array([output, 0 * output])
        )
        self.signal = float(np.nan_to_num(np.linalg.norm(empty if empty.any() else here), posinf=0))
        """The size of the data, in the unit of the features."""
        self.rounding = (4e-16 * self.signal) ** 2
        self.differences = FiniteDifferences(search)
        self.jacobians: dict[int, Jacobian] = {}
        """For the report: the one at the best state, once it is known."""
        self.scatter = 0.0
        """The variance of the simulator's own noise, summed over the features."""
        self.least = np.full(size, 0.1)
        """The natural move of an unbounded unknown near zero."""

        self.points, self.features = np.empty((0, size)), np.empty((0, 0))
        self.violations, self.errors, self._lost = np.empty((3, 0))
        self.spent: Mask = np.empty(0, dtype=bool)
        """Calls that are no use as the start of a descent."""
        self._neighbours = min(40 + 16 * size, max(220, 2 * size + 40))
        most = min(MAX_CALLS, max(MAX_NUMBERS // len(output), self._neighbours))
        self._added = max(search.archive.added - most, 0)
        self._view = self._digested(output) if self.squares and len(output) > LONG else None
        self._learned: int | None = None
        self.refresh()

    def _digested(self, output: Array) -> View:
        memory, features = self.memory, self.goal.features
        reference = memory.digest.reference(features) if memory.digest else None
        if memory.digest is None or reference is None:
            memory.digest = Digest(self.search.archive, features, self.space.start, output)
            reference = features(self.space.start[None], output[None])[0]
        return View(memory.digest, reference, MAX_CALLS)

    def refresh(self) -> None:
        """Take in the calls that were made since, by this search or by another."""
        archive = self.search.archive
        if archive.added > self._added:
            self._take(*archive.since(archive.added if self._view else self._added))
            self._added = archive.added

    def _take(self, points: Array, outputs: Array) -> None:
        if self._view:
            self._view.digest.add(points, outputs)
            self.points, self.features, self._lost = self._view.rows()
            self.violations, self.errors = self.goal.scores(self.points, self.features)
            self.errors += self._lost
        else:
            features = self.goal.features(points, outputs)
            violations, errors = self.goal.scores(points, features)
            errors[np.isnan(outputs[:, 0])] = np.inf
            count, total = len(self.errors), len(self.errors) + len(points)
            if not count:
                self._store = features
            elif len(self._store) < total:
                spare = np.empty((32, features.shape[1]))
                self._store = np.concatenate([self.features, features, spare])
            else:
                self._store[count:total] = features
            self.features, self._lost = self._store[:total], np.zeros(total)
            self.points = np.concatenate([self.points, points])
            self.violations = np.concatenate([self.violations, violations])
            self.errors = np.concatenate([self.errors, errors])
        unsound = ~(np.abs(self.errors) < 1e200)
        self.errors[unsound] = self.violations[unsound] = np.inf
        self.spent = np.concatenate([self.spent, unsound[len(self.spent) :]])

    def ask(self, points: Array, scored: bool = True) -> Steps[Indices]:
        """Run these points, and return their rows."""
        tell = yield Ask(points, scored=scored)
        self.refresh()
        found = zip(tell.points, tell.outputs, strict=True)
        rows = np.array([self.row(point, output) for point, output in found], dtype=np.intp)
        self.spent[rows] = True
        return rows

    def row(self, point: Array, output: Array) -> int:
        """That of a call, which is added if it lies further back than this search looks."""
        if len(same := (self.points == point).all(axis=1).nonzero()[0]):
            return int(same[-1])
        self._take(point[None], output[None])
        return int((self.points == point).all(axis=1).argmax())

    def order(self, rows: Indices | None = None) -> Indices:
        """These rows, or all, best first."""
        if rows is None:
            return np.lexsort((self.errors, self.violations))
        return rows[np.lexsort((self.errors[rows], self.violations[rows]))]

    def reach(self, point: Array) -> Array:
        """The natural size of a move: the range, or without bounds the size of the value."""
        size = np.where(self.space.relative, np.maximum(np.abs(point), self.least), 1.0)
        return size * self.memory.units

    def relearn(self) -> None:
        self._learned = 0

    def around(self, anchor: int, learn: bool = True) -> Local | None:
        """The surrogate through the calls nearest to this one; None if there is no other."""
        point, memory = self.points[anchor], self.memory
        reach, metric = self.reach(point), memory.shape.metric
        moves = (self.points - point) / reach
        places, plain = moves @ metric, np.vecdot(moves, moves)
        share = len(point) / np.vdot(metric, metric)
        distances = np.sqrt(share * np.vecdot(places, places) + 0.1 * plain)
        # A call where the output explodes would drown all others.
        most = EXPLODED * max(self.errors[anchor], self.signal**2) if self.squares else 0
        usable = ((plain > 0) & (self.errors < (most or np.inf))).nonzero()[0]
        if not len(usable):
            return None
        rows = usable[np.argsort(distances[usable], kind="stable")]
        # Seen from afar, the probes of a finite difference are all one call.
        pairs = (np.diff(distances[rows]) < 1e-5 * distances[rows[1:]]).nonzero()[0]
        if len(pairs):
            gaps = np.abs(moves[rows[pairs]] - moves[rows[pairs + 1]]).max(axis=1)
            rows = np.delete(rows, pairs[gaps < 1e-5 * distances[rows[pairs]]] + 1)
        rows = rows[: self._neighbours]
        changes = self.features[rows] - self.features[anchor]
        # So would one that is far steeper than most.
        if (wild := self.errors[rows] > 100 * abs(self.errors[anchor])).any():
            sizes = np.vecdot(changes, changes)
            for size in (sizes, sizes / distances[rows] ** 2):
                wild &= size > 1e3 * np.partition(size, len(rows) // 2)[len(rows) // 2]
            rows, changes = rows[~wild], changes[~wild]

        base, changes, scale = self.goal.reduced(self.features[anchor], changes)
        every = np.append(anchor, rows)
        noise = self._lost[every] + (self.rounding + self.scatter) / np.mean(scale) ** 2
        offset = np.where(self.space.bounded & (memory.units == 1), point - 0.5, 0)
        sample = Sample(point, reach, offset, moves[rows], changes, noise)
        effort = self._effort(len(rows), len(usable)) if learn else 0
        return Local(fit(memory.shape, sample, effort), every, base, scale)

    def _effort(self, neighbours: int, calls: int) -> int:
        """Steps of the shape's fit: many while each call is news, few once calls are plenty."""
        before, self._learned = self._learned, len(self.errors)
        if neighbours <= self.space.size or before == self._learned:
            return 0
        if calls >= 2 * neighbours:
            return int(before is not None and (neighbours < 150 or self._learned % 2 == 0))
        return 6 if neighbours < 60 else 2
