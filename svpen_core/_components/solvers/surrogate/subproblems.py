"""What the surrogate learns for an error, and how the error is minimised on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy.linalg.lapack import dposv

from svpen_core import (
    Array,
    ErrorComponent,
    GaussianProcess,
    Indices,
    Mask,
    Objective,
    damping_for,
    finite_difference_jacobian,
    minimise,
)

from .tuning import TUNING


@dataclass
class LocalModel:
    """The surrogate around one call."""

    process: GaussianProcess
    rows: Indices
    """The anchor, and then the other calls that it passes through."""
    base: Array
    """The features at the anchor, in the process's own coordinates."""
    scale: Array | float
    """What the features were divided by."""

    def features(self, points: Array) -> Array:
        return (self.process.predict(points)[0] + self.base) * self.scale

    def sensitivities(self, point: Array) -> Array:
        """The change of the features for a natural move along each axis."""
        jacobian = self.process.linearise(point)[0][1:] * self.scale
        return np.linalg.norm(jacobian, axis=1) * self.process.x_scale


@dataclass
class Subproblem:
    """Where a step may go, and what it is for."""

    start: Array
    lower: Array
    upper: Array
    radius: float = np.inf
    """About the greatest Euclidean length, in units of `x_scale`."""
    boundary: Array | None = None
    """The plane of a `FailureBoundary`."""
    goal: float = 0.0
    """The error that would be enough."""
    tolerance: float = np.inf
    """The fall that matters, if that is less than a small share of the gap."""
    violated: bool = False
    """A requirement is not met at the start."""


@dataclass
class Proposal:
    point: Array
    gain: float
    """The predicted fall: of the violation if there is one, and else of the error."""
    at_radius: bool = False
    """The trust region kept it from going further."""


class SquaresScorer:
    """A least-squares error. Residuals that need the output are learned; the others are exact."""

    def __init__(self, objective: Objective, output: Array) -> None:
        self.objective, self._output = objective, output
        self.learned, self.exact = objective.effective, []
        if len(objective.effective) > 1:
            blind = objective.terms(objective.space.start[None], np.full((1, len(output)), np.nan))
            if (needs_output := np.array([np.isnan(terms).any() for terms in blind])).any():
                self.learned = list(compress(objective.effective, needs_output))
                self.exact = list(compress(objective.effective, ~needs_output))

    def _residuals(self, points: Array, outputs: Array, chosen: Sequence[ErrorComponent]) -> Array:
        terms = self.objective.terms(points, outputs, 0, chosen)
        if len(self.objective.effective) == 1:
            return terms[0]
        return np.hstack([c.weight**0.5 * t for c, t in zip(chosen, terms, strict=True)])

    def features(self, points: Array, outputs: Array) -> Array:
        return self._residuals(points, outputs, self.learned)

    def _priors(self, points: Array) -> Array:
        outputs = np.broadcast_to(self._output, (len(points), len(self._output)))
        return self._residuals(points, outputs, self.exact)

    def scores(self, points: Array, features: Array) -> tuple[Array, Array]:
        """The violation, and the sum of squares in span of the error."""
        squares = np.vecdot(features, features)
        if self.exact:
            squares += np.sum(self._priors(points) ** 2, axis=1)
        return np.zeros(len(points)), squares

    def merit(self, error: float) -> float:
        """The sum of squares at which the error has this value."""
        component, *others = self.objective.effective
        if others or self.objective.chi_square:
            return error
        count = self.features(self.objective.space.start[None], self._output[None]).shape[1]
        # `outer` rises but has no inverse, so ever finer grids bracket the value.
        squares = np.logspace(-300, 300, 601)
        for _ in range(4):
            above = int(np.searchsorted(component.weight * component.outer(squares, count), error))
            low, high = squares[np.clip([above - 1, above], 0, 600)]
            squares = np.linspace(low, high, 601)
        return float(squares[0])

    def compress(self, base: Array, changes: Array) -> tuple[Array, Array, Array | float]:
        """The same lengths and angles in no more dimensions than there are calls."""
        if changes.shape[1] <= 4 * len(changes):
            return base, changes, 1.0
        table = np.transpose(np.linalg.qr(np.vstack([base, changes]).T, mode="r"))
        return table[0], table[1:], 1.0

    def gram(self, model: LocalModel, point: Array) -> tuple[Array, Array]:
        """That of the residual r and its Jacobian J, [[r'r, r'J], [J'r, J'J]]; their covariance."""
        table, covariance = model.process.linearise(point)
        table[0] += model.base
        if self.exact:
            table = np.hstack([table, np.vstack(finite_difference_jacobian(self._priors, point))])
        return table @ table.T, covariance

    def solve(self, model: LocalModel, subproblem: Subproblem) -> Proposal:
        """Levenberg-Marquardt on the sum of squares, with part of its variance."""
        x_scale, start = model.process.x_scale, subproblem.start
        point, damping = start, 1e-14
        gram, covariance = self.gram(model, point)
        table, before = gram + TUNING.caution * covariance, gram[0, 0]
        # A penalty on the move keeps weak directions out of the corners of the box.
        ridge = _ridge(table, x_scale, subproblem) / x_scale**2
        penalty = np.diag(np.append(0, ridge))
        table += penalty
        for _ in range(20):
            diagonal = table.diagonal()[1:]
            scales = (np.max(diagonal * x_scale**2) + 1e-300) / x_scale**2
            hessian = table[1:, 1:] + np.diag(damping * scales + 1e-14 * diagonal)
            if (step := _within(hessian, table[0, 1:], point, subproblem)) is None:
                damping *= 1e3
                continue
            predicted = -step @ (2 * table[0, 1:] + table[1:, 1:] @ step)
            ftol = TUNING.subproblem_ftol * (table[0, 0] - subproblem.goal)
            ftol = min(ftol, 0.1 * subproblem.tolerance)
            if point is start and ridge.any():
                ftol = 0  # The gain of a step that the radius holds back says little.
            if not predicted > max(ftol, 1e-14 * table[0, 0]):
                break
            found, move = self.gram(model, point + step), point + step - start
            trial = found[0] + TUNING.caution * found[1] + penalty
            trial[0] += np.append(ridge @ move**2, ridge * move)
            if (fall := table[0, 0] - trial[0, 0]) > 0:
                damping *= 0.2 if fall > predicted / 2 else 1.5
                point, table, gram = point + step, trial, found[0]
            else:
                damping = max(5 * damping, float(step @ hessian @ step / (step**2 @ scales)))
        point = np.minimum(np.maximum(point, subproblem.lower), subproblem.upper)
        return Proposal(point, before - gram[0, 0], bool(ridge.any()))


def _ridge(table: Array, x_scale: Array, subproblem: Subproblem) -> float:
    """The damping at which the Gauss-Newton step is as long as the radius."""
    if subproblem.radius == np.inf or not np.isfinite(table).all():
        return 0.0
    gradient, start = table[0, 1:], subproblem.start
    free = _free(gradient, subproblem.lower - start, subproblem.upper - start)
    x_scale = np.where(free, x_scale, 0)
    eigenvalues, axes = np.linalg.eigh(table[1:, 1:] * np.outer(x_scale, x_scale))
    eigenvalues = np.maximum(eigenvalues, 1e-15 * eigenvalues[-1] + 1e-300)
    return float(damping_for(eigenvalues, (gradient * x_scale) @ axes, subproblem.radius, 0.05))


def _free(gradient: Array, down: Array, up: Array) -> Mask:
    """The unknowns that the gradient does not press against a bound."""
    return ~(((down >= 0) & (gradient > 0)) | ((up <= 0) & (gradient < 0)))


def _within(hessian: Array, gradient: Array, point: Array, subproblem: Subproblem) -> Array | None:
    """The Newton step from `point` that is allowed; None with too little damping."""
    down, up = subproblem.lower - point, subproblem.upper - point
    step = _boxed(hessian, gradient, down, up)
    if step is None or subproblem.boundary is None:
        return step
    normal = subproblem.boundary[1:]
    if (beyond := subproblem.boundary[0] + normal @ point) + normal @ step <= 0:
        return step
    # A stiff quadratic penalty holds the step on the failure boundary.
    stiffness = 1e3 * np.trace(hessian) / (normal @ normal)
    hessian = hessian + stiffness * np.outer(normal, normal)
    return _boxed(hessian, gradient + stiffness * beyond * normal, down, up)


def _boxed(hessian: Array, gradient: Array, down: Array, up: Array) -> Array | None:
    """Newton's step, with each unknown held at the first bound that it meets."""
    free, step = _free(gradient, down, up), np.zeros(len(gradient))
    while len(moving := free.nonzero()[0]):
        remaining = (gradient + hessian @ step)[moving]
        _, back, failed = dposv(hessian.take(moving, 0).take(moving, 1), remaining)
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


class GeneralScorer:
    """Any other error. The outputs that it reads are learned, and it is applied to them exactly."""

    def __init__(self, objective: Objective, output: Array) -> None:
        self.objective, self._output = objective, output
        spans = list(objective.layout.slices.values()) or [slice(0, len(output))]
        marked = np.tile(output, (len(spans), 1))
        for row, span in zip(marked, spans, strict=True):
            row[span] = np.nan
        starts = np.tile(objective.space.start, (len(spans), 1))
        # An output is read if any term changes when it is blanked.
        blanked, plain = (
            np.hstack([starts, *objective.terms(starts, outputs)])
            for outputs in (marked, np.broadcast_to(output, marked.shape))
        )
        read = (blanked != plain).any(axis=1)
        spans = [span for span, wanted in zip(spans, read, strict=True) if wanted] or spans
        self._read = np.zeros(len(output), dtype=bool)
        for span in spans:
            self._read[span] = True
        self._counts = np.array([span.stop - span.start for span in spans])

    def features(self, points: Array, outputs: Array) -> Array:
        return outputs[:, self._read]

    def _outputs(self, features: Array) -> Array:
        if features.shape[1] == len(self._output):
            return features
        outputs = np.tile(self._output, (len(features), 1))
        outputs[:, self._read] = features
        return outputs

    def scores(self, points: Array, features: Array) -> tuple[Array, Array]:
        objective = self.objective
        parts = objective.parts(points, self._outputs(features))
        return parts @ objective.required, parts @ objective.weights

    def merit(self, error: float) -> float:
        return error

    def compress(self, base: Array, changes: Array) -> tuple[Array, Array, Array | float]:
        """Each named output over its own variation, since their units differ."""
        starts = np.cumsum(self._counts) - self._counts
        squares = np.add.reduceat(np.vecdot(changes.T, changes.T), starts)
        scale = np.repeat(np.sqrt(np.where(squares > 0, squares, 1) / len(changes)), self._counts)
        return base / scale, changes / scale, scale

    def solve(self, model: LocalModel, subproblem: Subproblem) -> Proposal:
        process, objective, start = model.process, self.objective, subproblem.start

        def linearise(point: Array) -> tuple[Array, Array]:
            table = process.linearise(point)[0]
            table[0] += model.base
            table = self._outputs(table * model.scale)
            return table[0], table[1:] * self._read

        box, boundary = (subproblem.lower, subproblem.upper), subproblem.boundary
        shares = np.mean(process.whitened**2, axis=0) / process.amplitude
        point, doubt = start, np.zeros(len(self._output))
        # The second pass aims inside required bands by as much as the first answer was in doubt.
        for _ in range(2 if objective.constrained else 1):
            point = minimise(
                objective, linearise, point, *box, margin=doubt, ftol=1e-6, boundary=boundary
            )
            doubt[self._read] = np.sqrt(process.predict(point[None])[1] * shares) * model.scale
        ends = np.array([start, point])
        violations, errors = self.scores(ends, model.features(ends))
        gain = violations[0] - violations[1] + (0 if subproblem.violated else errors[0] - errors[1])
        return Proposal(point, gain)
