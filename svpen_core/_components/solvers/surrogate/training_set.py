"""The calls that one search knows of, scored for its observation, and the surrogate on them."""

import numpy as np

from svpen_core import (
    Array,
    Ask,
    FaintParts,
    GaussianProcess,
    Hyperparameters,
    Indices,
    Restarts,
    Search,
    Space,
    Steps,
    unexplained,
)

from .reduced_basis import ReducedBasis, ReducedResiduals
from .subproblems import GeneralScorer, LocalModel, SquaresScorer
from .tuning import TUNING

# A search of this solver holds one observation.
FIRST_ROW = np.zeros(1, dtype=np.intp)


def first_min_x_scale(space: Space) -> Array:
    """Until the simulator has shown it: the size of a given start, unless that is zero."""
    sizes = np.abs(space.values(space.start) / space.dvalue_dx(space.start))
    return np.where(space.started & (sizes > 0), sizes, 1.0)


class SharedState:
    """What the searches of one `Inverter` share, besides the archive."""

    def __init__(self, space: Space) -> None:
        # A positive parameter is expected to act partly through its logarithm.
        low, high = space.values(np.array([space.lower, space.upper]))
        positive = space.bounded & ~space.log & (low > 0)
        warping = TUNING.input_warping * (high - low) / (high + low)
        self.hyperparameters = Hyperparameters(np.where(positive, warping, 0))
        self.narrowing = np.ones(space.size)
        """A factor of `x_scale`, below 1 where the output is sharp near a given start."""
        self.step = 1e-7 if space.relative.any() else 1e-6
        """That of finite differences."""
        self.stencil_centre: Array | None = None
        self.axes: list[int] = []
        """Those of the first stencil that no search has taken yet."""
        self.noise_length: float | None = None
        """The move that changes the output as much as the simulator's noise does; once measured."""
        self.basis: ReducedBasis | None = None
        self.faint_parts = FaintParts()


class TrainingSet:
    """Every array has a row for each call. Failed calls have infinite errors.

    The `features` are what the model learns: residuals for least squares, and else outputs.
    """

    def __init__(self, search: Search, shared: SharedState, output: Array) -> None:
        self.search, self.shared, self.space = search, shared, search.space
        objective, size = search.objective, search.space.size
        self.least_squares = objective.least_squares and bool(objective.effective)
        self.scorer = (SquaresScorer if self.least_squares else GeneralScorer)(objective, output)
        starts = np.tile(self.space.start, (2, 1))
        here, data = self.scorer.features(starts, np.array([output, 0 * output]))
        self.data_norm = float(
            np.nan_to_num(np.linalg.norm(data if data.any() else here), posinf=0)
        )
        """The size of the data, in the unit of the features."""
        self.rounding, self.simulator_noise = (4e-16 * self.data_norm) ** 2, 0.0
        """Variances, summed over the features."""
        self.min_x_scale = first_min_x_scale(self.space)
        self.restarts = Restarts(search)
        """Descents without the model. They also hold the Jacobian to report, once it is known."""
        self.differences, self.jacobians = self.restarts.differences, self.restarts.jacobians
        self.descents = 0
        """Those on the model that have ended."""

        self.points, self.features = np.empty((0, size)), np.empty((0, 0))
        self.violations, self.errors, self._truncated = np.empty((3, 0))
        self.can_start = np.empty(0, dtype=bool)
        """Calls that ran, and that no descent of this search has made or used."""
        least, each, usual = TUNING.neighbours
        self._neighbours = least + min(each * size, max(usual - least, 2 * size))
        if search.archive.added > search.calls[0]:
            self._neighbours += TUNING.stream_neighbours
        most = min(TUNING.max_calls, max(TUNING.max_numbers // len(output), self._neighbours))
        self._added = max(search.archive.added - most, 0)
        long = self.least_squares and len(output) > TUNING.long_output
        self._reduced = self._reduce(output) if long else None
        self._calls_at_last_fit: int | None = None
        self._models: dict[tuple, LocalModel] = {}
        """Those on the present calls."""
        self.refresh()

    def _reduce(self, output: Array) -> ReducedResiduals:
        shared, features = self.shared, self.scorer.features
        reference = shared.basis.reference(features) if shared.basis else None
        if shared.basis is None or reference is None:
            shared.basis = ReducedBasis(self.search.archive, features, self.space.start, output)
            reference = features(self.space.start[None], output[None])[0]
        return ReducedResiduals(shared.basis, reference, TUNING.max_calls)

    def refresh(self) -> None:
        """Take in the calls that were made since, by this search or by another."""
        archive = self.search.archive
        if archive.added > self._added:
            # A reduced basis reads the archive itself.
            self._take(*archive.since(archive.added if self._reduced else self._added))
            self._added = archive.added

    def _take(self, points: Array, outputs: Array) -> None:
        self._models.clear()
        if self._reduced:
            self._reduced.basis.add(points, outputs)
            self.points, self.features, self._truncated = self._reduced.rows()
            self.violations, self.errors = self.scorer.scores(self.points, self.features)
            self.errors += self._truncated
        else:
            features = self.scorer.features(points, outputs)
            violations, errors = self.scorer.scores(points, features)
            errors[np.isnan(outputs[:, 0])] = np.inf
            self.features = np.vstack([self.features, features]) if len(self.points) else features
            self._truncated = np.zeros(len(self.features))
            self.points = np.concatenate([self.points, points])
            self.violations = np.concatenate([self.violations, violations])
            self.errors = np.concatenate([self.errors, errors])
        sound = np.abs(self.errors) < 1e200
        self.errors[~sound] = self.violations[~sound] = np.inf
        self.can_start = np.concatenate([self.can_start, sound[len(self.can_start) :]])

    def ask(self, points: Array, scored: bool = True) -> Steps[Indices]:
        """Run these points, and return their rows."""
        tell = yield Ask(points, scored=scored)
        self.refresh()
        found = zip(tell.points, tell.outputs, strict=True)
        rows = np.array([self.row(point, output) for point, output in found], dtype=np.intp)
        self.can_start[rows] = False
        return rows

    def row(self, point: Array, output: Array) -> int:
        """That of a call, which is added if it lies further back than this search looks."""
        if len(same := (self.points == point).all(axis=1).nonzero()[0]):
            return int(same[-1])
        self._take(point[None], output[None])
        return int((self.points == point).all(axis=1).argmax())

    def merit(self, row: int) -> float:
        return float(self.violations[row] or self.errors[row])

    def order(self, rows: Indices | None = None) -> Indices:
        """These rows, or all, best first."""
        if rows is None:
            return np.lexsort((self.errors, self.violations))
        return rows[np.lexsort((self.errors[rows], self.violations[rows]))]

    def median_error(self) -> float:
        """That of the calls that ran."""
        return float(np.median(self.errors[self.errors < np.inf]))

    def unexplained(self) -> float:
        """The share of the data's structure that the best call leaves."""
        return float(unexplained(self.search, FIRST_ROW)[0])

    def is_measured(self) -> bool:
        """Whether there is a Jacobian to report at the best state."""
        return self.restarts.is_measured(0)

    def is_scouting(self) -> bool:
        """Whether the fit explains so little that calls are best spent on finding another basin.

        That takes a box with no start to go by, and more data than unknowns to tell a poor fit by.
        """
        bounds_alone = self.space.bounded.all() and not self.space.started.any()
        if not (self.least_squares and bounds_alone and self.search.objective.dof > 0):
            return False
        structure, usual = TUNING.scout_above
        # Where descents get far below the usual error they pay, whatever is left to explain.
        futile = self.errors.min() > usual * self.median_error()
        return self.descents < TUNING.screen_after and futile and self.unexplained() > structure

    def x_scale(self, point: Array) -> Array:
        """The natural size of a move: the range, or without bounds the size of the value."""
        return self.space.natural_scale(point, self.min_x_scale) * self.shared.narrowing

    def model_around(self, anchor: int, learn: bool = True) -> LocalModel | None:
        """The surrogate through the calls nearest to this one; None if there is no other."""
        x_scale = self.x_scale(self.points[anchor])
        key = anchor, learn, self.simulator_noise, x_scale.tobytes()
        if key not in self._models and (model := self._new_model(anchor, x_scale, learn)):
            self._models[key] = model
        return self._models.get(key)

    def _new_model(self, anchor: int, x_scale: Array, learn: bool) -> LocalModel | None:
        point, shared = self.points[anchor], self.shared
        metric = shared.hyperparameters.metric
        moves = (self.points - point) / x_scale
        latent, plain = moves @ metric, np.vecdot(moves, moves)
        learned = len(point) / np.vdot(metric, metric) * np.vecdot(latent, latent)
        distances = np.sqrt(learned + TUNING.isotropy * plain)
        # A call where the output explodes would drown all others.
        most = TUNING.exploded * max(self.errors[anchor], self.data_norm**2)
        most = most if self.least_squares and most else np.inf
        usable = ((plain > 0) & (self.errors < most)).nonzero()[0]
        if not len(usable):
            return None
        rows = _nearest_distinct(usable, moves, distances)[: self._neighbours]
        changes = self.features[rows] - self.features[anchor]
        # So would one that is far steeper than most.
        if (wild := self.errors[rows] > TUNING.outlier[0] * abs(self.errors[anchor])).any():
            squares, middle = np.vecdot(changes, changes), len(rows) // 2
            for size in (squares, squares / distances[rows] ** 2):
                wild &= size > TUNING.outlier[1] * np.partition(size, middle)[middle]
            rows, changes = rows[~wild], changes[~wild]

        base, changes, scale = self.scorer.compress(self.features[anchor], changes)
        every = np.append(anchor, rows)
        noise = (
            self._truncated[every] + (self.rounding + self.simulator_noise) / np.mean(scale) ** 2
        )
        offset = np.where(self.space.bounded & (x_scale == 1), point - 0.5, 0)
        process = GaussianProcess(
            shared.hyperparameters, point, moves[rows], changes, noise, x_scale, offset
        )
        iterations = self._fit_iterations(len(rows), len(usable)) if learn else 0
        return LocalModel(process.fit(iterations), every, base, scale)

    def _fit_iterations(self, neighbours: int, usable: int) -> int:
        """Many while each call is news to the hyperparameters, and few once calls are plenty."""
        before, calls = self._calls_at_last_fit, len(self.errors)
        self._calls_at_last_fit, (small, large) = calls, TUNING.model_sizes
        if neighbours <= self.space.size or before == calls:
            return 0
        if (every := self.space.size // TUNING.unknowns_per_call) > 1:
            return TUNING.fit_iterations[1] if calls % every == 0 else 0
        if usable < 2 * neighbours:
            return TUNING.fit_iterations[0 if neighbours < small else 1]
        return 0 if before is None or (neighbours >= large and calls % 2) else 1


def _nearest_distinct(rows: Indices, moves: Array, distances: Array) -> Indices:
    """These rows by distance. Seen from afar, the probes of a finite difference are one call."""
    rows = rows[np.argsort(distances[rows], kind="stable")]
    pairs = (np.diff(distances[rows]) < 1e-5 * distances[rows[1:]]).nonzero()[0]
    if not len(pairs):
        return rows
    apart = np.abs(moves[rows[pairs]] - moves[rows[pairs + 1]]).max(axis=1)
    return np.delete(rows, pairs[apart < 1e-5 * distances[rows[pairs]]] + 1)
