"""What the surrogate learns for an error, and how the error is minimised on it."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dposv

from .._arrays import Array, Mask
from .._search import Search
from .kriging import Kriging
from .subproblem import STEP, minimise


@dataclass
class Local:
    """The surrogate around one call."""

    process: Kriging
    base: Array
    """The features at the anchor, in the process's own coordinates."""
    scale: Array | float = 1.0
    """What the features were divided by."""


@dataclass
class Region:
    """Where a step may go."""

    lower: Array
    upper: Array
    radius: float = np.inf
    """The length that a step should have at most, in natural moves."""
    wall: Array | None = None
    """`wall[0] + wall[1:] @ point` is positive where the simulator is expected to fail."""


@dataclass
class Proposal:
    point: Array
    gain: float
    """The fall in sight: of the violation if there is one, and else of the error."""
    hope: float
    """The lowest error that the surrogate finds credible there."""
    held: bool = False
    """The radius kept it from going further."""


class Squares:
    """A least-squares error. Residuals that need the output are learned; the others are exact."""

    def __init__(self, search: Search, output: Array) -> None:
        self.objective = objective = search.objective
        self.learned, self.exact = list(objective.live), []
        if len(objective.live) > 1:
            blind = objective.terms(search.space.start[None], np.full((1, len(output)), np.nan))
            needs = [bool(np.isnan(terms).any()) for terms in blind]
            self.learned = [
                c for c, need in zip(objective.live, needs, strict=True) if need or not any(needs)
            ]
            self.exact = [c for c in objective.live if not any(c is d for d in self.learned)]
        self._blank = output

    def _residuals(self, points: Array, outputs: Array, components: list) -> Array:
        terms = self.objective.terms(points, outputs, 0, components)
        if len(self.objective.live) == 1:
            return terms[0]
        return np.hstack([c.weight**0.5 * t for c, t in zip(components, terms, strict=True)])

    def features(self, points: Array, outputs: Array) -> Array:
        return self._residuals(points, outputs, self.learned)

    def _priors(self, points: Array) -> Array:
        outputs = np.broadcast_to(self._blank, (len(points), len(self._blank)))
        return self._residuals(points, outputs, self.exact)

    def scores(self, points: Array, features: Array) -> tuple[Array, Array]:
        """The violation, and the sum of squares in place of the error."""
        squares = np.vecdot(features, features)
        if self.exact:
            squares += np.sum(self._priors(points) ** 2, axis=1)
        return np.zeros(len(points)), squares

    def level(self, error: float) -> float:
        """The sum of squares at which the error has this value."""
        component, *others = self.objective.live
        if others or self.objective.chi_square:
            return error
        count = self.features(self.objective.space.start[None], self._blank[None]).shape[1]
        squares = np.logspace(-300, 300, 601)
        for _ in range(4):
            above = int(np.searchsorted(component.weight * component.outer(squares, count), error))
            squares = np.linspace(*squares[np.clip([above - 1, above], 0, 600)], 601)
        return float(squares[0])

    def reduced(self, base: Array, changes: Array) -> tuple[Array, Array, Array | float]:
        """The same lengths and angles in no more dimensions than there are calls."""
        if changes.shape[1] <= 4 * len(changes):
            return base, changes, 1.0
        table = np.linalg.qr(np.vstack([base, changes]).T, mode="r").T
        return table[0], table[1:], 1.0

    def products(self, local: Local, point: Array) -> tuple[Array, Array]:
        """The Gram matrix of the residual and its slopes, and their covariance."""
        table, covariance = local.process.at(point)
        table[0] += local.base
        if self.exact:
            priors = self._priors(point + STEP * np.eye(len(point) + 1, len(point), -1))
            priors[1:] = (priors[1:] - priors[0]) / STEP
            table = np.hstack([table, priors])
        return table @ table.T, covariance

    def propose(
        self,
        local: Local,
        start: Array,
        region: Region,
        floor: float,
        enough: float,
        violated: bool,
    ) -> Proposal:
        """Levenberg-Marquardt on the expected sum of squares, with part of the variance in it."""
        caution, reach = 0.2, local.process.sample.reach
        point, damping = start, 1e-14
        gram, covariance = self.products(local, point)
        table, before = gram + caution * covariance, gram[0, 0]
        # A pull towards the start keeps weak directions out of the corners of the box.
        pull = np.diag(np.append(0, _pull(table, reach, start, region) / reach**2))
        table += pull
        for _ in range(20):
            sizes = (np.max(table.diagonal()[1:] * reach**2) + 1e-300) / reach**2
            curvature = table[1:, 1:] + np.diag(damping * sizes + 1e-14 * table.diagonal()[1:])
            step = _within(curvature, table[0, 1:], point, region)
            foreseen = -step @ (2 * table[0, 1:] + table[1:, 1:] @ step) if step is not None else 0
            if step is None:
                damping *= 1e3
                continue
            if foreseen <= max(
                min(3e-3 * (table[0, 0] - floor), 0.1 * enough if enough else np.inf),
                0.01 * enough,
                1e-14 * table[0, 0],
            ):
                break
            found = self.products(local, point + step)
            trial = found[0] + caution * found[1] + pull
            move = point + step - start
            trial[0, 1:] += pull.diagonal()[1:] * move
            trial[0, 0] += pull.diagonal()[1:] @ move**2
            if (fall := table[0, 0] - trial[0, 0]) > 0:
                damping *= 0.2 if fall > foreseen / 2 else 1.5
                point, table, (gram, covariance) = point + step, trial, found
            else:
                damping = max(5 * damping, step @ curvature @ step / (step**2 @ sizes))
        point = np.minimum(np.maximum(point, region.lower), region.upper)
        hope = max(gram[0, 0] ** 0.5 - 3 * abs(covariance[0, 0]) ** 0.5, 0) ** 2
        return Proposal(point, before - gram[0, 0], hope, pull.any())


def _pull(table: Array, reach: Array, start: Array, region: Region) -> float:
    """The damping at which the Gauss-Newton step is as long as the radius (Moré, 1978)."""
    gradient = table[0, 1:] * reach
    reach = reach * ~(
        ((start <= region.lower) & (gradient > 0)) | ((start >= region.upper) & (gradient < 0))
    )
    sizes, axes = np.linalg.eigh(table[1:, 1:] * np.outer(reach, reach))
    along, sizes = (table[0, 1:] * reach) @ axes, np.maximum(sizes, 1e-15 * sizes[-1] + 1e-300)
    pull = 0.0
    for _ in range(12):
        step = along / (sizes + pull)
        if not (length := np.linalg.norm(step)) > 1.05 * region.radius:
            break
        pull += (length / region.radius - 1) * length**2 / (step @ (step / (sizes + pull)))
    return pull


def _within(curvature: Array, gradient: Array, point: Array, region: Region) -> Array | None:
    """The Newton step from `point` that stays in the region; None if there is too little damping."""
    step = _boxed(curvature, gradient, region.lower - point, region.upper - point)
    if step is None or region.wall is None:
        return step
    normal = region.wall[1:]
    if (beyond := region.wall[0] + normal @ point) + normal @ step <= 0:
        return step
    stiffness = 1e3 * np.trace(curvature) / (normal @ normal)
    curvature = curvature + stiffness * np.outer(normal, normal)
    return _within(
        curvature, gradient + stiffness * beyond * normal, point, Region(region.lower, region.upper)
    )


def _boxed(curvature: Array, gradient: Array, down: Array, up: Array) -> Array | None:
    """Newton's step, with each unknown held at the first bound that it meets."""
    free: Mask = ~(((down >= 0) & (gradient > 0)) | ((up <= 0) & (gradient < 0)))
    step = np.zeros(len(gradient))
    while len(moving := free.nonzero()[0]):
        pull = (gradient + curvature @ step)[moving]
        _, back, failed = dposv(curvature.take(moving, 0).take(moving, 1), pull)
        if failed or not np.isfinite(back).all():
            return None
        room = np.where(back > 0, down[moving], up[moving]) - step[moving]
        shares = np.abs(room) / np.maximum(np.abs(back), 1e-300)
        share = min(shares.min(), 1)
        step[moving] -= share * back
        if share == 1:
            break
        # With many unknowns, those that are about to arrive are held too.
        free[moving[shares <= share + (1 - share) * len(moving) / 1000]] = False
    return step


class General:
    """Any other error. The outputs that it reads are learned, and it is applied to them exactly."""

    def __init__(self, search: Search, output: Array) -> None:
        self.objective = objective = search.objective
        self._blank = output
        slices = list(objective.layout.slices.values()) or [slice(0, len(output))]
        marked = np.tile(output, (len(slices), 1))
        for row, place in zip(marked, slices, strict=True):
            row[place] = np.nan
        terms = objective.terms(np.tile(search.space.start, (len(slices), 1)), marked)
        read = np.isnan(np.hstack([marked[:, :0], *terms])).any(axis=1)
        chosen = [place for place, wanted in zip(slices, read, strict=True) if wanted] or slices
        self.columns = np.concatenate([np.arange(place.start, place.stop) for place in chosen])
        self.counts = np.array([place.stop - place.start for place in chosen])
        self.weights = np.array([c.weight for c in objective.live])
        self.required = np.array([float(c.required) for c in objective.live])

    def features(self, points: Array, outputs: Array) -> Array:
        return outputs if len(self.columns) == len(self._blank) else outputs[:, self.columns]

    def _outputs(self, features: Array) -> Array:
        if len(self.columns) == len(self._blank):
            return features
        outputs = np.tile(self._blank, (len(features), 1))
        outputs[:, self.columns] = features
        return outputs

    def scores(self, points: Array, features: Array) -> tuple[Array, Array]:
        objective = self.objective
        parts = objective.parts(points, self._outputs(features))
        return parts @ objective.required, parts @ objective.weights

    def level(self, error: float) -> float:
        return error

    def reduced(self, base: Array, changes: Array) -> tuple[Array, Array, Array | float]:
        """Each named output over its own spread, since their units differ."""
        squares = np.add.reduceat(
            np.vecdot(changes, changes, axis=0), np.cumsum(self.counts) - self.counts
        )
        scale = np.repeat(np.sqrt(np.where(squares > 0, squares, 1) / len(changes)), self.counts)
        return base / scale, changes / scale, scale

    def propose(
        self,
        local: Local,
        start: Array,
        region: Region,
        floor: float,
        enough: float,
        violated: bool,
    ) -> Proposal:
        process = local.process

        def model(point: Array) -> tuple[Array, Array]:
            table = process.at(point)[0]
            table[0] += local.base
            table = self._outputs(table * local.scale)
            if len(self.columns) < len(self._blank):
                table[1:] *= read
            return table[0], table[1:]

        read = np.isin(np.arange(len(self._blank)), self.columns)
        shares = np.vecdot(process.white, process.white, axis=0) / (
            len(process.white) * process.amplitude
        )
        point, doubt = start, np.zeros(len(self._blank))
        # The second pass aims inside required bands by as much as the first answer was in doubt.
        for _ in range(1 + self.objective.required.any()):
            point = minimise(
                self.objective,
                model,
                point,
                region.lower,
                region.upper,
                0,
                doubt,
                1e-6,
                region.wall,
            )
            features, variance = process.means(point[None])
            doubt[self.columns] = 1 * np.sqrt(variance[0] * shares) * local.scale
        ends = np.array([start, point])
        violations, errors = self.scores(ends, (process.means(ends)[0] + local.base) * local.scale)
        gain = violations[0] - violations[1] + (0 if violated else errors[0] - errors[1])
        return Proposal(point, gain, -np.inf)
