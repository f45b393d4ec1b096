"""The Jacobian of the simulator: the model's own, or by finite differences that suit its noise."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial

import numpy as np

from .._base.arrays import Array, Indices, Mask
from .._base.parameters.sparsity import PackedProbes
from .._numerics.adaptive_differences import AdaptiveDifferences, predicts
from .._numerics.finite_differences import finite_difference_jacobian
from .._spec.likelihood import Rows
from .._spec.objective import Objective
from .._spec.solver import Ask, Jacobian, Report, Search, Steps
from .driver import Driver, Requests

# Steps of an unbounded parameter near zero are measured by this share of its start.
LEAST_SCALE = 1e-3
# For terms of the error, which are exact.
TERMS_STEP = 1e-7
# So many reports of a group are checked, against so many of the nearest calls for each unknown.
CHECKED_REPORTS, CHECKED_CALLS = 3, 8


class FiniteDifferences(AdaptiveDifferences):
    """Measures Jacobians for a solver or an analysis, and learns the step that they need.

    Parameters
    ----------
    search
        The search whose calls are spent.
    step
        As a share of each parameter's scale. By default it follows from the model's precision,
        and one further probe checks it against the simulator's noise.
    """

    def __init__(self, search: Search, step: float | None = None) -> None:
        super().__init__(search.space.size, step, search.space.tied_bounds.with_room)
        self.search = search
        self.x_scale: Callable[[Array], Array] = partial(search.space.x_scale, least=LEAST_SCALE)
        """Gives what steps are shares of, at some points. A solver may know better."""

    def moves(self, points: Array, step: float) -> Array:
        """The step along each coordinate: forwards, or backwards at an upper bound."""
        space = self.search.space
        moves = step * self.x_scale(points)
        if space.tied_bounds:
            moves = np.where(space.tied_bounds.blocked(points, moves), -moves, moves)
        return np.where(points + moves > space.upper, -moves, moves) if space.has_limits else moves

    def jacobian(self, rows: Indices, points: Array, outputs: Array) -> Steps[Array]:
        """At these runs of these observations: shape (points, unknowns, outputs).

        It is NaN along a parameter where the simulator fails on both sides.
        """
        search = self.search
        if search.problem.model.differentiable:
            tell = yield Ask(points, rows, jacobian=True, scored=False)
            assert tell.jacobian is not None
            return tell.jacobian
        precision = search.precision if search.problem.model.repeatable else 1.0
        return (yield from self._measure(rows, points, outputs, precision))

    def _sizes(self, rows: Indices, outputs: Array) -> Array:
        """Of the outputs or the data. Without data there is none, as the outputs may pass zero."""
        values = self.search.objective.observations.values[rows]
        data = np.vecdot(values, values)
        squares = np.where(data > 0, np.maximum(data, np.vecdot(outputs, outputs)), np.inf)
        return np.sqrt(squares)[:, None]

    def _run(self, probes: Array, rows: Indices) -> Steps[tuple[Array, Array]]:
        tell = yield Ask(probes, rows, scored=False)
        return tell.points, tell.outputs

    def _run_axes(
        self, probes: Array, rows: Indices, points: Array, outputs: Array
    ) -> Steps[tuple[Array, Array]]:
        """In a joint fit, one call probes a parameter of every data set."""
        search, sparsity = self.search, self.search.problem.sparsity
        if sparsity is None:
            return (yield from self._run(probes, rows))
        packed = PackedProbes(sparsity, probes, rows, points, search.width)
        tell = yield Ask(packed.probes, packed.rows, scored=False)
        found = packed.unpack(tell.outputs, outputs, search.objective.layout)
        return search.space.clip(probes), found


def residual_jacobian(
    objective: Objective, points: Array, outputs: Array, jacobian: Array, rows: Rows = 0
) -> Array:
    """The Jacobian of `objective.residuals`: shape (states, unknowns, residuals).

    Parameters
    ----------
    objective
        A least-squares error.
    points, outputs
        The runs.
    jacobian
        Of their outputs.
    rows
        The observation of each run.
    """
    if objective.chi_square and objective.gaussian:
        return objective.chi_square_jacobian(points, outputs, jacobian, rows)
    count, size = points.shape
    owners = np.repeat(rows, size + 1) if np.ndim(rows) else rows

    def linearised(probes: Array) -> Array:
        moves = probes.reshape(count, size + 1, size) - points[:, None]
        predicted = (outputs[:, None] + moves @ jacobian).reshape(len(probes), -1)
        return objective.residuals(probes, predicted, owners)

    return finite_difference_jacobian(linearised, points, TERMS_STEP)[1]


class Jacobians(dict[int, Array]):
    """Of the output at the best state, by observation. Those that are not finite are left out."""

    def __init__(self, objective: Objective, found: Mapping[int, Array]) -> None:
        rows, stacked = np.array([*found], dtype=np.intp), np.array([*found.values()])
        if found and not (finite := np.isfinite(stacked.sum(axis=(1, 2)))).all():
            rows, stacked = rows[finite], stacked[finite]
        super().__init__(zip(rows.tolist(), stacked, strict=True))
        self._objective, self.rows, self.stacked = objective, rows, stacked

    @cached_property
    def weighted(self) -> Array:
        """The same in units of the noise, which several analyses need."""
        return self._objective.weighted_jacobian(self.stacked, self.rows)


def _credible(search: Search, reported: Mapping[int, Jacobian]) -> dict[int, Array]:
    """The reported matrices at the best states, or none if the remembered calls do not agree."""
    best, shape = search.points.tolist(), (search.space.size, search.outputs.shape[1])
    matrices = {
        row: np.asarray(matrix)
        for row, (point, matrix) in reported.items()
        if np.asarray(point).tolist() == best[row] and np.shape(matrix) == shape
    }
    # The calls of those that finished last are the surest to be remembered still.
    sample = sorted(matrices, key=search.calls.tolist().__getitem__)[-CHECKED_REPORTS:]
    agreed = [row for row in sample if _predicts_calls(search, row, matrices[row])]
    return matrices if 2 * len(agreed) > len(sample) else {}


def _predicts_calls(search: Search, row: int, matrix: Array) -> bool:
    """Whether the calls near the best state bear it out."""
    moves = search.archive.points - search.points[row]
    near = np.argsort(np.vecdot(moves, moves))[: CHECKED_CALLS * len(matrix)]
    if not len(near):
        return False
    moves, changes = moves[near], search.archive.outputs[near] - search.outputs[row]
    return predicts(matrix, moves, changes)


def jacobians_at_best(
    driver: Driver,
    report: Report,
    known: Mapping[int, Array] | None = None,
    needed: Mask | bool = False,
) -> Requests[Jacobians]:
    """Those that are at hand, and any more that error bars or the cause of a rejection need."""
    search = driver.search
    points, found = search.points, {**(known or {}), **driver.progress.jacobians}
    found |= _credible(search, {row: j for row, j in report.jacobians.items() if row not in found})
    wanted = search.errors < np.inf
    if not search.wants_jacobian:
        wanted &= needed | ~search.passed()
    rows = np.array([row for row in wanted.nonzero()[0].tolist() if row not in found])
    if len(rows) and not driver.outdated:
        differences = FiniteDifferences(search, report.step)
        steps = differences.jacobian(rows, points[rows], search.outputs[rows])
        if (measured := (yield from driver.analyse(steps))) is not None:
            found.update(zip(rows.tolist(), measured, strict=True))
    return Jacobians(search.objective, found)
