"""A stand-in for the simulator's whole output, wherever one observation's data allow.

It has a Gaussian process for each data set, which learns from every remembered call. Exact
symmetries of the model fold all calls into one mode.
"""

from collections.abc import Generator
from contextlib import AbstractContextManager, closing
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from ..._base.arrays import Array, Indices, Mask
from ..._inference.convergence import trust_regions
from ..._numerics.finite_differences import finite_difference_jacobian
from ..._numerics.trust_region import least_squares
from ..._spec.solver import Ask, Search, Steps, Tell
from ..intervals.misfit import Misfit
from .exchanges import Exchange, Run
from .failures import Failures
from .output_process import OutputProcess

T = TypeVar("T")

# The most calls that are kept at hand, and the numbers that their outputs may hold.
MAX_CALLS, MAX_NUMBERS = 2000, 2**24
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
        self.x_scale = np.where(
            self.space.relative, np.maximum(np.abs(self.anchor), self.deviations), 1.0
        )
        self._sets = _data_sets(self.search)
        self._processes = [OutputProcess(self, *masks) for masks in self._sets]
        self.failures = Failures(self)
        self._steps = misfit.steps(places)[0]

        self.points, self.outputs = self.anchor[None][:0], self.output[None][:0]
        self.squares: Array = np.empty(0)
        """Of the residuals; infinite where the call failed."""
        self._changes = np.empty((0, self.search.objective.n_observed))
        self._add(self.anchor[None], self.output[None])
        if self.search.problem.model.differentiable:
            moves = np.diag(TANGENT_STEP * self.x_scale)
            self._add(self.anchor + moves, self.output + moves @ misfit.jacobians(places)[0])
        archive = self.search.archive
        most = min(MAX_CALLS, max(MAX_NUMBERS // len(self.output), 4 * self.space.size))
        self._added = archive.added - most
        self.catch_up()
        self.refit()

    def places(self, points: Array) -> Indices:
        return np.full(len(points), self.place)

    def run(self, points: Array) -> Steps[Array]:
        """Call the simulator, and give the outputs. `refit` learns from them.

        A call that fails by chance is replaced by one just beside it.
        """
        first = len(self.points)
        outputs = (yield from self.run_once(points)).copy()
        if len(failed := np.flatnonzero(np.isnan(outputs[:, 0]))):
            outputs[failed] = yield from self.failures.retry(first + failed)
        return outputs

    def run_once(self, points: Array) -> Steps[Array]:
        search = self.search
        points = points[: max(search.budget - int(search.calls[self.row]), 1)]
        points = self.space.tied_bounds.projected(points)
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
        ran, places = self.squares < 1e300, np.array([self.place])
        points, changes = self.fold(self.points[ran]), self.outputs[ran] - self.output
        misfits = self.misfit.of_data(self.outputs[ran], self.places(points)) ** 2
        for process, (_, _, data) in zip(self._processes, self._sets, strict=True):
            own = self.squares[ran] - misfits[:, ~data].sum(axis=1)
            process.fit(points, changes, self._changes[ran], own)
        self.basis = np.vstack([process.basis for process in self._processes])
        """What each component adds to the residuals of a Gaussian noise."""
        self._loadings = np.vstack([process.loadings for process in self._processes])
        at_anchor = self.misfit.of_data(self.output[None], places)
        self._design = np.transpose(np.linalg.qr(np.vstack([self.basis, at_anchor]).T, mode="r"))
        self.failures.refit()

    def fold(self, points: Array) -> Array:
        """Of each point and its images under the symmetries, the nearest to the best state."""
        if not self.symmetries:
            return points
        images = np.array([points, *(each.image(self.space, points) for each in self.symmetries)])
        moves = (images - self.anchor) / self.x_scale
        return images[np.vecdot(moves, moves).argmin(axis=0), np.arange(len(points))]

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The components, and the sum of their variances."""
        folded = self.fold(points)
        components, variances = zip(*(p.predict(folded) for p in self._processes), strict=True)
        return np.hstack(components), np.sum(variances, axis=0)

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
        if region := self.failures.region:
            parts.append(np.maximum(region.log_odds(points), 0)[:, None])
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


def _data_sets(search: Search) -> list[tuple[Mask, Mask, Mask]]:
    """Of each that depends on any unknown: those, its values of the output, and its residuals."""
    objective, sparsity = search.objective, search.problem.sparsity
    if not sparsity:
        sizes = search.space.size, search.outputs.shape[1], objective.n_observed
        uses, outputs, data = (np.ones(size, dtype=bool) for size in sizes)
        return [(uses, outputs, data)]
    owners = sparsity.owners(objective.layout)
    sets = [(uses, owners == number) for number, uses in enumerate(sparsity.uses) if uses.any()]
    return [(uses, outputs, outputs[objective.observed]) for uses, outputs in sets]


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
