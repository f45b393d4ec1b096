"""What the surrogate learns for an error, and how the error is minimised on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dposv

from svpen_core import STEP, Array, ErrorComponent, Indices, Kriging, Mask, Objective, minimise

# The share of the surrogate's variance that counts against a step.
CAUTION = 0.12


@dataclass
class Local:
    """The surrogate around one call."""

    process: Kriging
    rows: Indices
    """The anchor, and then the other calls that it passes through."""
    base: Array
    """The features at the anchor, in the process's own coordinates."""
    scale: Array | float
    """What the features were divided by."""

    def features(self, points: Array) -> Array:
        return (self.process.means(points)[0] + self.base) * self.scale


@dataclass
class Region:
    """Where a step may go."""

    lower: Array
    upper: Array
    radius: float = np.inf
    """About the longest step, in natural moves."""
    wall: Array | None = None
    """`wall[0] + wall[1:] @ point` is positive where the simulator is expected to fail."""


@dataclass
class Aim:
    """What a step is for."""

    floor: float = 0.0
    """The error that would be enough."""
    tolerance: float = np.inf
    """The precision wanted, if that is more than a small share of the way."""
    violated: bool = False
    """The step starts where a requirement is not met."""


@dataclass
class Proposal:
    point: Array
    gain: float
    """The fall in sight: of the violation if there is one, and else of the error."""
    hope: float = -np.inf
    """The lowest error that the surrogate finds credible there."""
    held: bool = False
    """The radius kept it from going further."""


class Squares:
    """A least-squares error. Residuals that need the output are learned; the others are exact."""

    def __init__(self, objective: Objective, output: Array) -> None:
        self.objective, self._blank = objective, output
        self.learned, self.exact = objective.effective, []
        if len(objective.effective) > 1:
            blind = objective.terms(objective.space.start[None], np.full((1, len(output)), np.nan))
            if any(needs := [bool(np.isnan(terms).any()) for terms in blind]):
                self.learned = [
                    c for c, need in zip(objective.effective, needs, strict=True) if need
                ]
                self.exact = [
                    c for c, need in zip(objective.effective, needs, strict=True) if not need
                ]

    def _residuals(self, points: Array, outputs: Array, chosen: Sequence[ErrorComponent]) -> Array:
        terms = self.objective.terms(points, outputs, 0, chosen)
        if len(self.objective.effective) == 1:
            return terms[0]
        return np.hstack([c.weight**0.5 * t for c, t in zip(chosen, terms, strict=True)])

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
        component, *others = self.objective.effective
        if others or self.objective.chi_square:
            return error
        count = self.features(self.objective.space.start[None], self._blank[None]).shape[1]
        squares = np.logspace(-300, 300, 601)
        for _ in range(4):
            above = int(np.searchsorted(component.weight * component.outer(squares, count), error))
            low, high = squares[np.clip([above - 1, above], 0, 600)]
            squares = np.linspace(low, high, 601)
        return float(squares[0])

    def reduced(self, base: Array, changes: Array) -> tuple[Array, Array, Array | float]:
        """The same lengths and angles in no more dimensions than there are calls."""
        if changes.shape[1] <= 4 * len(changes):
            return base, changes, 1.0
        table = np.transpose(np.linalg.qr(np.vstack([base, changes]).T, mode="r"))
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

    def propose(self, local: Local, start: Array, region: Region, aim: Aim) -> Proposal:
        """Levenberg-Marquardt on the sum of squares, with part of its variance."""
        reach, point, damping = local.process.sample.reach, start, 1e-14
        gram, covariance = self.products(local, point)
        table, before = gram + CAUTION * covariance, gram[0, 0]
        # A pull towards the start keeps weak directions out of the corners of the box.
        pull = _pull(table, reach, start, region) / reach**2
        stiffness = np.diag(np.append(0, pull))
        table += stiffness
        for _ in range(20):
            diagonal = table.diagonal()[1:]
            sizes = (np.max(diagonal * reach**2) + 1e-300) / reach**2
            curvature = table[1:, 1:] + np.diag(damping * sizes + 1e-14 * diagonal)
            if (step := _within(curvature, table[0, 1:], point, region)) is None:
                damping *= 1e3
                continue
            foreseen = -step @ (2 * table[0, 1:] + table[1:, 1:] @ step)
            fine = min(3e-3 * (table[0, 0] - aim.floor), 0.1 * aim.tolerance)
            fine *= point is not start or not pull.any()
            if not foreseen > max(fine, 1e-14 * table[0, 0]):
                break
            found, move = self.products(local, point + step), point + step - start
            trial = found[0] + CAUTION * found[1] + stiffness
            trial[0] += np.append(pull @ move**2, pull * move)
            if (fall := table[0, 0] - trial[0, 0]) > 0:
                damping *= 0.2 if fall > foreseen / 2 else 1.5
                point, table, (gram, covariance) = point + step, trial, found
            else:
                damping = max(5 * damping, float(step @ curvature @ step / (step**2 @ sizes)))
        point = np.minimum(np.maximum(point, region.lower), region.upper)
        hope = max(gram[0, 0] ** 0.5 - 3 * abs(covariance[0, 0]) ** 0.5, 0) ** 2
        return Proposal(point, before - gram[0, 0], hope, bool(pull.any()))


def _pull(table: Array, reach: Array, start: Array, region: Region) -> float:
    """The damping at which the Gauss-Newton step is as long as the radius (Moré, 1978)."""
    if region.radius == np.inf or not np.isfinite(table).all():
        return 0.0
    gradient = table[0, 1:]
    reach = reach * _free(gradient, region.lower - start, region.upper - start)
    sizes, axes = np.linalg.eigh(table[1:, 1:] * np.outer(reach, reach))
    along, sizes = (gradient * reach) @ axes, np.maximum(sizes, 1e-15 * sizes[-1] + 1e-300)
    pull = 0.0
    for _ in range(12):
        step = along / (sizes + pull)
        if not (length := np.linalg.norm(step)) > 1.05 * region.radius:
            break
        pull += (length / region.radius - 1) * length**2 / (step @ (step / (sizes + pull)))
    return pull


def _free(gradient: Array, down: Array, up: Array) -> Mask:
    return ~(((down >= 0) & (gradient > 0)) | ((up <= 0) & (gradient < 0)))


def _within(curvature: Array, gradient: Array, point: Array, region: Region) -> Array | None:
    """The Newton step from `point` that stays in the region; None with too little damping."""
    down, up = region.lower - point, region.upper - point
    step = _boxed(curvature, gradient, down, up)
    if step is None or region.wall is None:
        return step
    normal = region.wall[1:]
    if (beyond := region.wall[0] + normal @ point) + normal @ step <= 0:
        return step
    stiffness = 1e3 * np.trace(curvature) / (normal @ normal)
    curvature = curvature + stiffness * np.outer(normal, normal)
    return _boxed(curvature, gradient + stiffness * beyond * normal, down, up)


def _boxed(curvature: Array, gradient: Array, down: Array, up: Array) -> Array | None:
    """Newton's step, with each unknown held at the first bound that it meets."""
    free, step = _free(gradient, down, up), np.zeros(len(gradient))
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

    def __init__(self, objective: Objective, output: Array) -> None:
        self.objective, self._blank = objective, output
        places = list(objective.layout.slices.values()) or [slice(0, len(output))]
        marked = np.tile(output, (len(places), 1))
        for row, place in zip(marked, places, strict=True):
            row[place] = np.nan
        starts = np.tile(objective.space.start, (len(places), 1))
        # An output is read if any term changes when it is blanked.
        blanked, plain = (
            np.hstack([starts, *objective.terms(starts, outputs)])
            for outputs in (marked, np.broadcast_to(output, marked.shape))
        )
        read = (blanked != plain).any(axis=1)
        places = [place for place, wanted in zip(places, read, strict=True) if wanted] or places
        self._read = np.zeros(len(output), dtype=bool)
        for place in places:
            self._read[place] = True
        self._counts = np.array([place.stop - place.start for place in places])

    def features(self, points: Array, outputs: Array) -> Array:
        return outputs[:, self._read]

    def _outputs(self, features: Array) -> Array:
        if features.shape[1] == len(self._blank):
            return features
        outputs = np.tile(self._blank, (len(features), 1))
        outputs[:, self._read] = features
        return outputs

    def scores(self, points: Array, features: Array) -> tuple[Array, Array]:
        objective = self.objective
        parts = objective.parts(points, self._outputs(features))
        return parts @ objective.required, parts @ objective.weights

    def level(self, error: float) -> float:
        return error

    def reduced(self, base: Array, changes: Array) -> tuple[Array, Array, Array | float]:
        """Each named output over its own spread, since their units differ."""
        starts = np.cumsum(self._counts) - self._counts
        squares = np.add.reduceat(np.vecdot(changes.T, changes.T), starts)
        scale = np.repeat(np.sqrt(np.where(squares > 0, squares, 1) / len(changes)), self._counts)
        return base / scale, changes / scale, scale

    def propose(self, local: Local, start: Array, region: Region, aim: Aim) -> Proposal:
        process, objective = local.process, self.objective

        def model(point: Array) -> tuple[Array, Array]:
            table = process.at(point)[0]
            table[0] += local.base
            table = self._outputs(table * local.scale)
            return table[0], table[1:] * self._read

        shares = np.mean(process.white**2, axis=0) / process.amplitude
        point, doubt = start, np.zeros(len(self._blank))
        # The second pass aims inside required bands by as much as the first answer was in doubt.
        for _ in range(1 + objective.required.any()):
            point = minimise(
                objective, model, point, region.lower, region.upper, 0, doubt, 1e-6, region.wall
            )
            doubt[self._read] = np.sqrt(process.means(point[None])[1] * shares) * local.scale
        ends = np.array([start, point])
        violations, errors = self.scores(ends, local.features(ends))
        gain = violations[0] - violations[1] + (0 if aim.violated else errors[0] - errors[1])
        return Proposal(point, gain)
