"""A Gaussian process of the simulator's whole output, wherever one observation's data allow.

It learns the principal components of the change from the best state, in units of the noise, from
every remembered call. Exact symmetries of the model fold all calls into one mode.
"""

from collections.abc import Generator
from contextlib import AbstractContextManager, closing
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from .._base.arrays import Array, Indices, Mask
from .._inference.convergence import trust_regions
from .._numerics.classifier import Classifier
from .._numerics.finite_differences import finite_difference_jacobian
from .._numerics.gaussian_process import GaussianProcess, Hyperparameters
from .._numerics.trust_region import least_squares
from .._spec.solver import Ask, Steps, Tell
from .exchanges import Exchange, Run
from .misfit import Misfit

T = TypeVar("T")

# The most calls that are kept at hand, and the numbers that their outputs may hold.
MAX_CALLS, MAX_NUMBERS = 2000, 2**24
# The process goes through this many calls and so many more for each unknown, up to a limit.
TRAINING, TRAINING_EACH, MAX_TRAINING = 100, 12, 320
# Seen from the best state, calls that are closer together than this share are one call.
DISTINCT = 1e-5
# A call whose output is this many times further off than most, and than the data, drowns the rest.
WILD = 10.0
# Components below this share of the first are rounding error.
NEGLIGIBLE = 1e-7
# The variances that are tried for the simulator's own roughness, in units of the noise.
NUGGETS = np.array([1e-18, 1e-12, 1e-9, 1e-6, 1e-4, 1e-2, 0.3])
# Steps on the hyperparameters: at first, and after further calls.
FIRST_FIT, REFIT = 40, 12
# A positive parameter is expected to act partly through its logarithm.
WARPING = -1.5
# Where calls fail is taken to change over this many deviations.
FAILURE_LENGTH = 8.0
# A descent on the process ends when it promises less than this many variances.
ARRIVED, DESCENT_STEPS = 0.01, 25
# Of the differences that stand in for a model's own derivatives.
TANGENT_STEP = 1e-7


class Emulator:
    """For the fit at one place. `points`, `outputs` and `squares` have a row for each call."""

    def __init__(self, misfit: Misfit, place: int, symmetries: list[Exchange]) -> None:
        self.misfit, self.place, self.symmetries = misfit, place, symmetries
        self.search, self.space, fits = misfit.search, misfit.search.space, misfit.fits
        self.row, places = int(fits.rows[place]), np.array([place])
        self.anchor, self.output = fits.points[place], self.search.outputs[self.row].copy()
        self.deviations = np.sqrt(fits.covariance(places)[0].diagonal())
        """The scale of the region that matters. Its user may know better."""
        self._x_scale = np.where(
            self.space.relative, np.maximum(np.abs(self.anchor), self.deviations), 1.0
        )
        low, high = self.space.values(np.array([self.space.lower, self.space.upper]))
        positive = self.space.bounded & ~self.space.log & (low > 0)
        warping = np.where(positive, WARPING * (high - low) / (high + low), 0)
        self._hyperparameters, self._nugget = Hyperparameters(warping), -1
        self.scattered_failures = False
        """Calls fail by chance, and not because of where they are."""
        self._steps = misfit.steps(places)[0]

        self.points, self.outputs = self.anchor[None][:0], self.output[None][:0]
        self.squares: Array = np.empty(0)
        """Of the residuals; infinite where the call failed."""
        self._changes = np.empty((0, self.search.objective.n_observed))
        self._add(self.anchor[None], self.output[None])
        if self.search.problem.model.differentiable:
            moves = np.diag(TANGENT_STEP * self._x_scale)
            self._add(self.anchor + moves, self.output + moves @ misfit.jacobians(places)[0])
        archive = self.search.archive
        most = min(MAX_CALLS, max(MAX_NUMBERS // len(self.output), 4 * self.space.size))
        self._added = archive.added - most
        self.catch_up()
        self.refit()

    def places(self, points: Array) -> Indices:
        return np.full(len(points), self.place)

    def run(self, points: Array) -> Steps[Array]:
        """Call the simulator, and give the outputs. `refit` learns from them."""
        search = self.search
        points = points[: max(search.budget - int(search.calls[self.row]), 1)]
        tell = yield Ask(points, np.full(len(points), self.row), scored=False)
        self._add(tell.points, tell.outputs)
        return tell.outputs

    def _add(self, points: Array, outputs: Array) -> None:
        ran, squares = ~np.isnan(outputs[:, 0]), np.full(len(points), np.inf)
        changes = np.zeros((len(points), self._changes.shape[1]))
        if ran.any():
            residuals = self.misfit.residuals(points[ran], outputs[ran], self.places(points[ran]))
            squares[ran] = np.nan_to_num(np.vecdot(residuals, residuals), nan=1e300, posinf=1e300)
            changes[ran] = self.weigh(outputs[ran] - self.output)
        self.points = np.vstack([self.points, points])
        self.outputs = np.vstack([self.outputs, outputs])
        self.squares = np.append(self.squares, squares)
        self._changes = np.vstack([self._changes, changes])

    def weigh(self, changes: Array) -> Array:
        """Changes of the output (any, outputs) in units of the noise."""
        return self.misfit.weigh(changes[None], np.array([self.place]))[0]

    def refit(self) -> None:
        """Take in the calls that were made since."""
        moves = (self.fold(self.points) - self.anchor) / self._x_scale
        chosen = self._training_set(moves)
        self._reduce(chosen)
        self._condition(moves[chosen])
        self.failures: Classifier | None = None
        """Where calls fail, if any has."""
        if (failed := self.squares == np.inf).any() and not self.scattered_failures:
            lengths = FAILURE_LENGTH * self.deviations
            near = np.argsort(np.linalg.norm((self.points - self.anchor) / lengths, axis=1))
            near = near[:MAX_TRAINING]
            self.failures = Classifier(self.points[near], failed[near], lengths)

    def _training_set(self, moves: Array) -> Indices:
        """Calls that are far from each other, the more of them the better they fit."""
        sizes, ran = np.linalg.norm(self._changes, axis=1), self.squares < 1e300
        lengths = np.linalg.norm(moves, axis=1)
        usual = max(np.median(sizes[ran]), np.linalg.norm(self.weigh(self.output[None])))
        usable = np.flatnonzero(ran & (lengths > 0) & (sizes <= WILD * usual))
        most = min(TRAINING + TRAINING_EACH * self.space.size, MAX_TRAINING)
        moves, gaps, least = moves[usable], lengths[usable], DISTINCT * lengths[usable]
        weights = 1 / (np.sqrt(self.squares[usable] - self.squares.min()) + self.space.size)
        chosen: list[int] = []
        while len(chosen) < most and (wanted := gaps > least).any():
            chosen.append(int(np.argmax(np.where(wanted, gaps * weights, -1))))
            apart = moves - moves[chosen[-1]]
            gaps = np.minimum(gaps, np.sqrt(np.vecdot(apart, apart)))
        return usable[chosen]

    def _reduce(self, chosen: Indices) -> None:
        """Outputs that were not observed count as much together as one deviation of the noise."""
        changes, observed = self.outputs[chosen] - self.output, self._changes[chosen]
        others = np.delete(changes, self.search.objective.observed, axis=1)
        spread = np.sqrt(np.mean(others**2, axis=0) * others.shape[1]) + 1e-300
        features = np.hstack([observed, others / spread])
        # Each call counts alike, be it a finite difference or far away.
        sizes = np.linalg.norm(features, axis=1, keepdims=True) + 1e-150
        left, values, right = np.linalg.svd(features / sizes, full_matrices=False)
        kept = slice(max(np.count_nonzero(values > NEGLIGIBLE * values[0]), 1))
        self._components = features @ right[kept].T
        self.basis = right[kept, : observed.shape[1]]
        """What each component adds to the residuals of a Gaussian noise."""
        self._loadings = (left[:, kept] / (values[kept] + 1e-150)).T @ (changes / sizes)
        at_anchor = self.misfit.of_data(self.output[None], np.array([self.place]))
        self._design = np.transpose(np.linalg.qr(np.vstack([self.basis, at_anchor]).T, mode="r"))

    def _condition(self, moves: Array) -> None:
        offset = np.where(self.space.bounded, self.anchor - 0.5, 0)

        def process(nugget: int) -> GaussianProcess:
            noise = np.full(len(moves) + 1, NUGGETS[nugget])
            return GaussianProcess(
                self._hyperparameters, self.anchor, moves, self._components, noise, self._x_scale,
                offset,
            )  # fmt: skip

        if first := self._nugget < 0:
            process(0).fit(0)  # the noise is weighed against the amplitude
        tried = [i for i in range(len(NUGGETS)) if first or abs(i - self._nugget) <= 1]
        options = {nugget: process(nugget) for nugget in tried}
        self._nugget = min(tried, key=lambda nugget: options[nugget].neg_log_likelihood)
        self.process = options[self._nugget].fit(FIRST_FIT if first else REFIT)

    def fold(self, points: Array) -> Array:
        """Of each point and its images under the symmetries, the nearest to the best state."""
        if not self.symmetries:
            return points
        images = np.array([points, *(each.image(self.space, points) for each in self.symmetries)])
        moves = (images - self.anchor) / self._x_scale
        return images[np.vecdot(moves, moves).argmin(axis=0), np.arange(len(points))]

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The components, and the sum of their variances."""
        return self.process.predict(self.fold(points))

    def outputs_of(self, components: Array) -> Array:
        return self.output + components @ self._loadings

    def outputs_at(self, points: Array) -> Array:
        return self.outputs_of(self.predict(points)[0])

    def residuals(self, points: Array) -> Array:
        """With the sum of squares that `Misfit` would give, and a steep one where calls fail."""
        misfit, places, components = self.misfit, self.places(points), self.predict(points)[0]
        gaussian, parts = self.search.objective.gaussian, [misfit.of_priors(points, places)]
        if misfit.requirements or not gaussian:
            outputs = self.outputs_of(components)
            parts.append(misfit.of_requirements(points, outputs, places))
        if self.failures:
            parts.append(np.maximum(self.failures.log_odds(points), 0)[:, None])
        if gaussian:
            return np.hstack([components @ self._design[:-1] + self._design[-1], *parts])
        return np.hstack([misfit.of_data(outputs, places), *parts])

    def linearise(self, points: Array) -> tuple[Array, Array]:
        """The residuals and their Jacobian."""
        return finite_difference_jacobian(self.residuals, points, self._steps)

    def descend(self, starts: Array, radius: float) -> tuple[Array, Array]:
        """The minima that these starts lead to, and the squares there."""
        regions = least_squares(
            lambda points, _: self.linearise(points),
            trust_regions(self.space, starts, radius),
            lambda squares, _: np.full(len(squares), ARRIVED),
            DESCENT_STEPS,
        )
        return regions.points, regions.squares

    def best(self) -> Run:
        """The call that fits best, with the emulator's Jacobian."""
        point, output = (each[self.squares.argmin()] for each in (self.points, self.outputs))
        slopes = finite_difference_jacobian(lambda at: self.predict(at)[0], point, self._steps)[1]
        return Run(self.place, point, output, slopes @ self._loadings)

    def catch_up(self) -> None:
        """Take in the calls that others have made since."""
        archive = self.search.archive
        self._add(*archive.since(self._added))
        self._added = archive.added

    def within(self, rise: Array | float) -> Mask:
        """The calls whose squares are at most this far above the least."""
        return self.squares <= self.squares.min() + rise


def on_one_thread(steps: Generator[Ask, Tell, T]) -> Steps[T]:
    """Threads slow small matrices down, and results would depend on their number."""
    with closing(steps):
        tell = None
        while True:
            with one_thread():
                try:
                    ask = next(steps) if tell is None else steps.send(tell)
                except StopIteration as end:
                    value: T = end.value
                    return value
            tell = yield ask


def one_thread() -> AbstractContextManager[Any]:
    return _blas().limit(limits=1)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
