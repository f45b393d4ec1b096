"""The solver for models that are cheap, batched or have derivatives."""

import math
from contextlib import suppress

import numpy as np
from pydantic import Field

from svpen_core import (
    Array,
    Ask,
    Indices,
    Jacobian,
    Problem,
    Report,
    Restarts,
    Search,
    SearchEnded,
    Solver,
    Steps,
    residual_jacobian,
    trust_regions,
)

from .sparse_grid import Interpolant, nearest, tabulate

# A table needs a batch of this many observations for each unknown. It may take this many calls
# for each of them, within limits of size, and within this share of their budget.
TABLE_BATCH, TABLE_CALLS, TABLE_BUDGET = 8, 1.5, 0.25
MAX_TERMS, MAX_TABLE_NUMBERS = 600, 2**24
# A table's Jacobian is wrong by about this many times the error of its values, per unit of range.
# It will do if that is below this share of its smallest singular value.
JACOBIAN_ERROR, JACOBIAN_TOLERANCE = 30, 0.02
# This many observations try the table first. It serves the rest if it settles this share of them.
PILOTS, PILOT_SUCCESS = 8, 0.3
REMEMBERED_STARTS = 128
# A background rules out a table. From this many observations, a few are solved ahead of the rest.
LIKE_BATCH = 64


class GaussNewton(Solver):
    """Trust-region Gauss-Newton steps, from the model's derivatives or finite differences.

    It solves many observations at once. For a large batch it first tabulates the model, solves
    on the table, and then needs as little as one call for each observation to confirm it.
    """

    restarts: int = Field(default=12, ge=0)
    """The most other starts to try while the fit fails, leaves structure or lies on a bound."""
    table: bool = True
    """Tabulate the model when the batch is large enough to pay for it."""

    _table: Interpolant | None = None
    _table_calls: int = 0

    def budget(self, unknowns: int) -> int:
        return 500 * (unknowns + 1)

    def together(self, problem: Problem) -> bool:
        return problem.least_squares

    def search(self, search: Search) -> Steps[Report]:
        descents, rows = Restarts(search), search.active.nonzero()[0]
        with suppress(SearchEnded):
            if search.origin is not None:
                yield from descents.descend(rows, search.origin[rows])
                return descents.report()
            if table := (yield from self._tabulated(search, rows)):
                starts = table.fit(search, rows)
                left = yield from _confirm(descents, table, rows, starts)
                rows, starts = rows[left], starts[left]
            else:
                starts = _starts(search, rows)
                if search.objective.backgrounds and len(rows) >= LIKE_BATCH:
                    rows, starts = yield from _after_pilots(descents, rows, starts)
            if len(rows):
                yield from descents.descend(rows, starts, "first")
            yield from descents.search_on(self.restarts)
        return descents.report()

    def _tabulated(self, search: Search, rows: Indices) -> Steps[Interpolant | None]:
        space, waiting = search.space, search.waiting
        if not self.table or waiting < TABLE_BATCH * space.size or not space.bounded.all():
            return self._table
        width = search.objective.layout.size
        calls = min(int(TABLE_CALLS * waiting), MAX_TERMS, MAX_TABLE_NUMBERS // width)
        affordable = calls < int(TABLE_BUDGET * len(rows) * search.budget)
        suitable = search.objective.least_squares and search.objective.fits
        suitable &= not search.objective.backgrounds  # a table is compared with the data linearly
        if affordable and suitable and calls > 2 * self._table_calls:
            self._table = yield from tabulate(search, rows, calls)
            self._table_calls = calls
        return self._table


def _starts(search: Search, rows: Indices) -> Array:
    """For each observation: its first guess, else the nearest recent call, else the start."""
    objective, archive = search.objective, search.archive
    starts = search.space.start
    if len(archive) and objective.fits:
        every = math.ceil(len(archive) / REMEMBERED_STARTS)
        points, outputs = archive.points[::every], archive.outputs[::every]
        if (ran := ~np.isnan(outputs[:, 0])).any():
            known = objective.weigh(outputs[ran][:, objective.observed], int(rows[0]))
            measured = objective.weigh(objective.observations.values[rows], int(rows[0]))
            starts = points[ran][nearest(known, measured)]
    return np.where(np.isnan(search.points[rows]), starts, search.points[rows])


def _after_pilots(descents: Restarts, rows: Indices, starts: Array) -> Steps[tuple[Indices, Array]]:
    """Solve a few, and return the rest. They start at the likest one's answer if it is better."""
    search, objective = descents.search, descents.search.objective
    ahead = np.arange(len(rows)) % math.isqrt(len(rows)) == 0
    yield from descents.descend(rows[ahead], starts[ahead], "first")
    pilots, rows, starts = rows[ahead], rows[~ahead], starts[~ahead]
    if len(pilots := pilots[search.errors[pilots] < np.inf]):
        values = np.nan_to_num(objective.observations.values)
        likest = pilots[nearest(values[pilots], values[rows])]
        errors = objective.errors(search.points[likest], search.outputs[likest], rows)
        starts = np.where((errors < search.errors[rows])[:, None], search.points[likest], starts)
    return rows, starts


def _confirm(
    descents: Restarts, table: Interpolant, rows: Indices, points: Array
) -> Steps[Indices]:
    """Run the simulator where the table's Jacobian may do, and return the places still open."""
    search, objective = descents.search, descents.search.objective
    open_ = np.ones(len(rows), dtype=bool)
    for part in np.split(np.arange(len(rows)), [PILOTS] if len(rows) > PILOTS else []):
        owners = rows[part]
        tell = yield Ask(points[part], owners)
        ran = tell.errors < np.inf
        if not ran.any():
            break
        part, owners, here, outputs = part[ran], owners[ran], tell.points[ran], tell.outputs[ran]
        predicted, tabulated = table.predict(here)
        jacobian = residual_jacobian(objective, here, outputs, tabulated, owners)
        regions, everyone = trust_regions(search.space, here, 1.0), np.arange(len(part))
        regions.linearise(everyone, objective.residuals(here, outputs, owners), jacobian)
        regions.propose(everyone, objective.tolerance(regions.squares))

        miss = objective.weigh((predicted - outputs)[:, objective.observed], owners)
        miss = np.sqrt(np.vecdot(miss, miss))
        weakest = np.sqrt(np.abs(np.linalg.eigvalsh(jacobian @ jacobian.mT)[:, 0]))
        sound = JACOBIAN_ERROR * np.maximum(miss, np.median(miss)) < JACOBIAN_TOLERANCE * weakest
        done = regions.converged & sound & (here == search.points[owners]).all(axis=1)
        open_[part[done]] = False
        found = map(Jacobian, here[done], tabulated[done])
        descents.jacobians.update(zip(owners[done].tolist(), found, strict=True))
        if done.mean() < PILOT_SUCCESS:
            break
    return open_.nonzero()[0]
