"""The solver for models that are cheap, batched or have derivatives."""

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from ...._base.arrays import Array, Indices
from ...._inference.descent import descend
from ...._numerics.trust_region import TrustRegions
from ...._spec.solver import Ask, Search, Solver, Steps
from .sparse_grid import Interpolant, nearest, tabulate

if TYPE_CHECKING:
    from ...._spec.problem import Problem

MOST_TERMS = 600
MOST_TABLE_NUMBERS = 2**24
# A table's slopes are wrong by about this many times the error of its values, per unit of range.
SLOPE_ERROR = 30
REMEMBERED_STARTS = 128


class GaussNewton(Solver):
    """Trust-region Gauss-Newton steps, from the model's derivatives or finite differences.

    It solves many observations at once. For a large batch it first tabulates the model, solves
    on the table, and then needs as little as one call for each observation to confirm it.
    """

    restarts: int = Field(default=6, ge=0)
    """The most other starts to try while the criterion is not met."""
    table: bool = True
    """Tabulate the model when the batch is large enough to pay for it."""

    _table: Interpolant | None = None
    _table_calls: int = 0

    def budget(self, unknowns: int) -> int:
        return 500 * (unknowns + 1)

    def together(self, problem: "Problem") -> bool:
        return problem.least_squares

    def search(self, search: Search) -> Steps[None]:
        rows = search.active.nonzero()[0]
        if search.origin is not None:
            yield from _descend(search, rows, search.origin[None])
            return
        table = yield from self._tabulated(search, rows)
        if table:
            starts = table.fit(search, rows)
            open_ = yield from _confirm(search, table, rows, starts)
            rows, starts = rows[open_], starts[open_]
        else:
            starts = _starts(search, rows)
        if len(rows):
            yield from _descend(search, rows, starts)
        yield from self._restart(search)

    def _tabulated(self, search: Search, rows: Indices) -> Steps[Interpolant | None]:
        space, waiting = search.space, search.waiting
        if not self.table or waiting < 8 * space.size or not space.bounded.all():
            return self._table
        width = search.objective.layout.size
        calls = min(3 * waiting // 2, MOST_TERMS, MOST_TABLE_NUMBERS // width)
        affordable = calls < len(rows) * search.budget // 4
        if (
            affordable
            and search.objective.least_squares
            and search.objective.fits
            and calls > 2 * self._table_calls
        ):
            self._table = yield from tabulate(search, rows, calls)
            self._table_calls = calls
        return self._table

    def _restart(self, search: Search) -> Steps[None]:
        """Try other starts, the likeliest first, until the same minimum has come up twice more."""
        rows = (search.active & ~search.passed()).nonzero()[0]
        if not len(rows) or not self.restarts:
            return
        space = search.space
        design = np.vstack([space.start, space.sample(8 * space.size, search.rng)])
        tell = yield Ask(design, rows[np.arange(len(design)) % len(rows)])
        ran = ~np.isnan(tell.outputs[:, 0])
        design, outputs = design[ran], tell.outputs[ran]
        if not len(design):
            return
        errors = np.array([search.objective.errors(design, outputs, row) for row in rows.tolist()])
        ranks, repeats = errors.argsort(axis=1), np.zeros(len(rows), dtype=int)
        for turn in ranks.T[: self.restarts]:
            open_ = (search.active & ~search.passed())[rows] & (repeats < 2)
            if not open_.any():
                return
            before = search.points[rows[open_]]
            found = yield from _descend(search, rows[open_], design[turn[open_]])
            repeats[open_] += np.abs(found - before).max(axis=1) < 0.01


def _descend(search: Search, rows: Indices, starts: Array) -> Steps[Array]:
    if search.objective.least_squares:
        return (yield from descend(search, rows, starts)).points
    from .nonsmooth import descend_corners

    return (yield from descend_corners(search, rows, starts))


def _starts(search: Search, rows: Indices) -> Array:
    """For each observation: its first guess, else the nearest recent call, else the start."""
    objective, archive = search.objective, search.archive
    starts = search.space.start
    if len(archive) and objective.fits:
        every = -(-len(archive) // REMEMBERED_STARTS)
        points, outputs = archive.points[::every], archive.outputs[::every]
        if (ran := ~np.isnan(outputs[:, 0])).any():
            known = objective.weigh(outputs[ran][:, objective.observed], int(rows[0]))
            measured = objective.weigh(objective.observations.values[rows], int(rows[0]))
            starts = points[ran][nearest(known, measured)]
    return np.where(np.isnan(search.points[rows]), starts, search.points[rows])


def _confirm(search: Search, table: Interpolant, rows: Indices, points: Array) -> Steps[Indices]:
    """Run the simulator where the table's slopes may do, and return the places still open."""
    objective = search.objective
    open_ = np.ones(len(rows), dtype=bool)
    # A few observations go first, to show whether the table is good enough for the rest.
    for part in np.split(np.arange(len(rows)), [8] * (len(rows) > 8)):
        owners = rows[part]
        tell = yield Ask(points[part], owners)
        ran = tell.errors < np.inf
        if not ran.any():
            break
        part, owners, here, outputs = part[ran], owners[ran], tell.points[ran], tell.outputs[ran]
        predicted, slopes = table.predict(here)
        jacobian = objective.residual_slopes(here, outputs, slopes, owners)
        regions, everyone = TrustRegions(search.space, here, 1.0), np.arange(len(part))
        regions.linearise(everyone, objective.residuals(here, outputs, owners), jacobian)
        regions.propose(everyone, objective.tolerance(regions.squares))

        miss = objective.weigh((predicted - outputs)[:, objective.observed], owners)
        miss = np.sqrt(np.vecdot(miss, miss))
        weakest = np.sqrt(np.abs(np.linalg.eigvalsh(jacobian @ jacobian.mT)[:, 0]))
        sound = SLOPE_ERROR * np.maximum(miss, np.median(miss)) < 0.02 * weakest
        done = regions.converged & sound & (here == search.points[owners]).all(axis=1)
        search.converged[owners[done]], open_[part[done]] = True, False
        search.slopes.update(zip(owners[done].tolist(), slopes[done], strict=True))
        if done.mean() < 0.3:
            break
    return open_.nonzero()[0]
