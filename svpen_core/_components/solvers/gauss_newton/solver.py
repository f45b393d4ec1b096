"""The solver for models that are cheap, batched or have derivatives."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from svpen_core import (
    Array,
    Ask,
    FiniteDifferences,
    Indices,
    Jacobian,
    Report,
    Search,
    SearchEnded,
    Solver,
    Steps,
    descend,
    residual_jacobian,
    trust_regions,
)

from .nonsmooth import descend_nonsmooth
from .sparse_grid import Interpolant, nearest, tabulate

if TYPE_CHECKING:
    from svpen_core import Problem

MAX_TERMS = 600
MAX_TABLE_NUMBERS = 2**24
# A table's slopes are wrong by about this many times the error of its values, per unit of range.
SLOPE_ERROR = 30
REMEMBERED_STARTS = 128
# Descents that end within this share of the ranges have found one minimum.
SAME_MINIMUM = 0.01


class _Descents:
    """Those of one search, with the Jacobians that they leave."""

    def __init__(self, search: Search) -> None:
        self.search, self.differences = search, FiniteDifferences(search)
        self.jacobians: dict[int, Jacobian] = {}

    def run(self, rows: Indices, starts: Array) -> Steps[Array]:
        """Take each start to its nearest minimum, and return that."""
        method = descend if self.search.objective.least_squares else descend_nonsmooth
        descent = yield from method(self.differences, rows, starts)
        self.jacobians |= descent.jacobians
        return descent.points

    def report(self) -> Report:
        return Report(self.jacobians, self.differences.step)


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

    def search(self, search: Search) -> Steps[Report]:
        descents, rows = _Descents(search), search.active.nonzero()[0]
        with suppress(SearchEnded):
            if search.origin is not None:
                yield from descents.run(rows, search.origin[rows])
                return descents.report()
            if table := (yield from self._tabulated(search, rows)):
                starts = table.fit(search, rows)
                left = yield from _confirm(descents, table, rows, starts)
                rows, starts = rows[left], starts[left]
            else:
                starts = _starts(search, rows)
            if len(rows):
                yield from descents.run(rows, starts)
            yield from self._restart(descents)
        return descents.report()

    def _tabulated(self, search: Search, rows: Indices) -> Steps[Interpolant | None]:
        space, waiting = search.space, search.waiting
        if not self.table or waiting < 8 * space.size or not space.bounded.all():
            return self._table
        width = search.objective.layout.size
        calls = min(3 * waiting // 2, MAX_TERMS, MAX_TABLE_NUMBERS // width)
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

    def _restart(self, descents: _Descents) -> Steps[None]:
        """Try other starts, the likeliest first, until the same minimum has come up twice more."""
        search = descents.search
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
            found = yield from descents.run(rows[open_], design[turn[open_]])
            same = np.abs(found - before).max(axis=1) < SAME_MINIMUM
            repeats[open_.nonzero()[0][same]] += 1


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


def _confirm(
    descents: _Descents, table: Interpolant, rows: Indices, points: Array
) -> Steps[Indices]:
    """Run the simulator where the table's slopes may do, and return the places still open."""
    search, objective = descents.search, descents.search.objective
    open_ = np.ones(len(rows), dtype=bool)
    # A few observations go first, to show whether the table is good enough for the rest.
    for part in np.split(np.arange(len(rows)), [8] if len(rows) > 8 else []):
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
        sound = SLOPE_ERROR * np.maximum(miss, np.median(miss)) < 0.02 * weakest
        done = regions.converged & sound & (here == search.points[owners]).all(axis=1)
        open_[part[done]] = False
        found = map(Jacobian, here[done], tabulated[done])
        descents.jacobians.update(zip(owners[done].tolist(), found, strict=True))
        if done.mean() < 0.3:
            break
    return open_.nonzero()[0]
