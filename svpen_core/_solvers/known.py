"""The calls that one search knows of, scored for its observation, and the surrogate on them."""

from dataclasses import dataclass, field

import numpy as np

from .._arrays import Array, Indices, Mask
from .._search import Ask, Search, Steps
from .digest import Digest
from .goals import General, Local, Squares
from .kriging import Sample, Shape, fit

# A search looks back over no more calls, and numbers, than this, so a stream never slows down.
MOST_CALLS = 1500
MOST_NUMBERS = 300_000
# Longer residuals are digested.
LONG = 512


@dataclass
class Memory:
    """What the searches of one `Inverter` share, besides the archive."""

    shape: Shape
    units: Array
    """Below 1 for an unknown whose start was given, and near which the output is sharp."""
    step: float
    """That of finite differences."""
    axes: list[int] = field(default_factory=list)
    """Those of the first stencil that no search has taken yet."""
    hub: Array | None = None
    """The point that the first stencil is around."""
    blur: float | None = None
    """The simulator's own scatter, as the move that changes its output as much; once measured."""
    digest: Digest | None = None


class Known:
    """Every array has a row for each call. Failed calls have infinite errors."""

    def __init__(self, search: Search, memory: Memory, output: Array) -> None:
        self.search, self.memory, self.space = search, memory, search.space
        archive, size = search.archive, search.space.size
        self.goal = (Squares if search.objective.least_squares else General)(search, output)
        self.neighbours = min(int(30 + 10 * size), max(200, 2 * size + 40))
        self.rounding = 0.0
        self.scatter = 0.0
        """The variance of the simulator's own noise, summed over the features."""
        self._digest, self._version = None, -1
        most = min(MOST_CALLS, max(MOST_NUMBERS // len(output), self.neighbours))
        if len(output) > LONG and isinstance(self.goal, Squares):
            digest = memory.digest
            reference = digest and digest.reference(self.goal.features)
            if digest is None or reference is None:
                digest = memory.digest = Digest(
                    archive, self.goal.features, self.space.start, output
                )
                reference = digest.reference(self.goal.features)
            self._digest, self._reference = digest, reference
            most = min(MOST_CALLS, archive.added - digest.first)
        self._first = self._added = max(archive.added - most, 0)
        self.points, self.features = np.empty((0, size)), np.empty((0, 0))
        self.violations, self.errors, self.lost = np.empty((3, 0))
        self.spent: Mask = np.empty(0, dtype=bool)
        """Calls that are no use as the start of a descent."""
        self._fitted = 0
        self.refresh()
        here, empty = self.goal.features(
            np.tile(self.space.start, (2, 1)), np.array([output, 0 * output])
        )
        self.signal = float(np.nan_to_num(np.linalg.norm(empty if empty.any() else here), posinf=0))
        """The size of the output, in the unit of the features."""
        self.rounding = (4e-16 * self.signal) ** 2
        self.least = np.full(size, 0.1)
        """The natural move of an unbounded unknown near zero."""

    def refresh(self) -> None:
        """Take in the calls that were made since, by this search or by another."""
        archive = self.search.archive
        if archive.added == self._added:
            return
        if digest := self._digest:
            digest.catch_up()
            if digest.version != self._version:
                self._offset, self._version = digest.split(self._reference), digest.version
            self.points, places, self.lost = digest.rows(np.arange(self._first, archive.added))
            self.features = np.pad(places, ((0, 0), (0, 1))) + self._offset
            self.violations, self.errors = self.goal.scores(self.points, self.features)
            self.errors += self.lost
        else:
            points, outputs = archive.since(self._added)
            features = self.goal.features(points, outputs)
            violations, errors = self.goal.scores(points, features)
            errors[np.isnan(outputs[:, 0])] = np.inf
            self._append(points, features, violations, errors)
        self._added = archive.added
        if not (sound := np.abs(self.errors) < 1e200).all():
            self.errors[~sound] = self.violations[~sound] = np.inf
        self.spent = np.concatenate([self.spent, ~sound[len(self.spent) :]])

    def _append(self, points: Array, features: Array, violations: Array, errors: Array) -> None:
        count = len(self.errors)
        if not count:
            self._store = features
        else:
            if len(self._store) < count + len(points):
                self._store = np.vstack(
                    [self.features, np.empty((len(points) + 32, features.shape[1]))]
                )
            self._store[count : count + len(points)] = features
        self.features = self._store[: count + len(points)]
        self.points = np.concatenate([self.points, points])
        self.violations = np.concatenate([self.violations, violations])
        self.errors = np.concatenate([self.errors, errors])
        self.lost = np.zeros(len(self.errors))

    def ask(self, points: Array, scored: bool = True) -> Steps[Indices]:
        """Run these points, and return their rows."""
        tell = yield Ask(points, scored=scored)
        self.refresh()
        rows = []
        for point, output, error in zip(tell.points, tell.outputs, tell.errors, strict=True):
            if not len(same := (self.points == point).all(axis=1).nonzero()[0]):
                # An old call that was answered from beyond the part of the archive in view.
                continue
            rows.append(same[-1])
        return np.array(rows, dtype=np.intp)

    def order(self, rows: Indices | None = None) -> Indices:
        """These rows, or all, best first."""
        if rows is None:
            return np.lexsort((self.errors, self.violations))
        return rows[np.lexsort((self.errors[rows], self.violations[rows]))]

    def reach(self, point: Array) -> Array:
        """The natural size of a move: the range, or without bounds the size of the value."""
        return (
            np.where(self.space.relative, np.maximum(np.abs(point), self.least), 1.0)
            * self.memory.units
        )

    def around(self, anchor: int, learn: bool = True) -> Local | None:
        """The surrogate through the calls nearest to this one; None if there is no other."""
        point, shape = self.points[anchor], self.memory.shape
        reach = self.reach(point)
        moves = (self.points - point) / reach
        places = moves @ shape.metric
        plain = np.vecdot(moves, moves)
        distances = np.sqrt(
            np.vecdot(places, places) * (len(point) / np.vdot(shape.metric, shape.metric))
            + 0.1 * plain
        )
        usable = ((plain > 0) & (self.errors < np.inf)).nonzero()[0]
        if not len(usable):
            return None
        rows = usable[np.argsort(distances[usable], kind="stable")]
        # Seen from afar, the probes of a finite difference are all one call.
        twins = np.diff(distances[rows]) < 1e-5 * distances[rows[1:]]
        if len(twins := twins.nonzero()[0]):
            gaps = np.abs(moves[rows[twins]] - moves[rows[twins + 1]]).max(axis=1)
            rows = np.delete(rows, twins[gaps < 1e-5 * distances[rows[twins]]] + 1)
        self.rows = rows = rows[: self.neighbours]
        changes = self.features[rows] - self.features[anchor]
        # A call where the output explodes would drown all others.
        sizes = np.vecdot(changes, changes)
        steepness = sizes / distances[rows] ** 2
        middle = len(rows) // 2
        wild = 1e3
        if (
            tame := (steepness <= wild * np.partition(steepness, middle)[middle])
            | (sizes <= wild * np.partition(sizes, middle)[middle])
            | (self.errors[rows] < 100 * abs(self.errors[anchor]))
        ).sum() < len(rows):
            self.rows, changes = rows, _ = rows[tame], changes[tame]
        base, changes, scale = self.goal.reduced(self.features[anchor], changes)
        noise = (
            self.lost[np.append(anchor, rows)]
            + (self.rounding + self.scatter) / np.mean(scale) ** 2
        )
        offset = np.where(self.space.bounded & (self.memory.units == 1), point - 0.5, 0)
        sample = Sample(point, reach, offset, moves[rows], changes, noise)
        effort = 0
        if learn and len(rows) > len(point) and len(self.errors) > self._fitted:
            settled = len(usable) >= 2 * len(rows)
            effort = int(1 if settled else 6 if len(rows) < 60 else 2)
            self._fitted = len(self.errors)
        return Local(fit(shape, sample, effort), base, scale)
