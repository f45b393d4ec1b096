"""The solver for models that are cheap, batched or have derivatives."""

import math
from contextlib import suppress
from itertools import compress

import numpy as np
from pydantic import Field, PrivateAttr

from svpen_core import (
    Array,
    Ask,
    FaintParts,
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

from .doubtful_terms import DoubtfulTerms
from .secondary_minima import SecondaryMinima
from .sparse_grid import Interpolant, nearest, tabulate
from .valley_ends import from_valley_ends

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
# With a background, a few of this many observations are solved ahead of the rest. The table then
# covers only their answers, widened on each side by this share, at this many calls for each other.
LIKE_BATCH, LIKE_MARGIN, LIKE_CALLS = 64, 0.4, 0.5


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
    _faint_parts: FaintParts = PrivateAttr(default_factory=FaintParts)
    _secondary_minima: SecondaryMinima = PrivateAttr(default_factory=SecondaryMinima)

    def budget(self, unknowns: int) -> int:
        return 500 * (unknowns + 1)

    def together(self, problem: Problem) -> bool:
        return problem.least_squares

    def admits_terms(self) -> bool:
        return True

    def search(self, search: Search) -> Steps[Report]:
        descents, rows = Restarts(search), search.active.nonzero()[0]
        folds = self.restarts and search.objective.least_squares
        minima = self._secondary_minima if folds else None
        everyone, terms = rows, DoubtfulTerms(descents, minima)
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
                    rows, starts = yield from _after_pilots(
                        descents, terms, rows, starts, self.table
                    )
            if len(rows):
                yield from descents.descend(rows, starts, "first")
            yield from terms.admit(everyone)
            if minima:
                yield from from_valley_ends(descents)
            yield from terms.admit(everyone, if_failing=True)
            yield from descents.search_on(self.restarts)
            if self.restarts:
                yield from self._faint_parts.move(descents)
            if minima:
                yield from minima.search(descents, search.passed().nonzero()[0])
            yield from terms.admit(everyone)
        return descents.report()

    def _tabulated(self, search: Search, rows: Indices) -> Steps[Interpolant | None]:
        space, waiting = search.space, search.waiting
        if not self.table or waiting < TABLE_BATCH * space.size or not space.bounded.all():
            return self._table
        calls = _table_calls(search, rows, TABLE_CALLS * waiting)
        suitable = search.objective.least_squares and search.objective.fits
        suitable &= not search.objective.backgrounds  # `fit` compares it with the data linearly
        if suitable and calls > 2 * self._table_calls:
            self._table = yield from tabulate(search, rows, calls, space.lower, space.upper)
            self._table_calls = calls
        return self._table


def _table_calls(search: Search, rows: Indices, worth: float) -> int:
    """The calls that a table may take; none if these observations cannot afford them."""
    calls = min(int(worth), MAX_TERMS, MAX_TABLE_NUMBERS // search.objective.layout.size)
    return calls if calls < int(TABLE_BUDGET * len(rows) * search.budget) else 0


def _starts(search: Search, rows: Indices) -> Array:
    """For each observation: its first guess, else the nearest recent call, else the start."""
    objective, archive = search.objective, search.archive
    starts, unguessed = search.space.start, np.isnan(search.points[rows])
    if unguessed.any() and len(archive) and objective.fits:
        every = math.ceil(len(archive) / REMEMBERED_STARTS)
        points, outputs = archive.points[::every], archive.outputs[::every]
        if (ran := ~np.isnan(outputs[:, 0])).any():
            known = objective.weigh(outputs[ran][:, objective.observed], int(rows[0]))
            measured = objective.weigh(objective.observations.values[rows], int(rows[0]))
            starts = points[ran][nearest(known, measured)]
    return np.where(unguessed, starts, search.points[rows])


def _after_pilots(
    descents: Restarts, terms: DoubtfulTerms, rows: Indices, starts: Array, with_table: bool
) -> Steps[tuple[Indices, Array]]:
    """Solve a few, and those of the rest that a table can settle. Return what is still open."""
    search, objective = descents.search, descents.search.objective
    # At random, as a fixed stride can fall in step with a cycle in the record.
    ahead = search.rng.permutation(len(rows)) < math.isqrt(len(rows))
    yield from descents.descend(rows[ahead], starts[ahead], "first")
    pilots, rows, starts = rows[ahead], rows[~ahead], starts[~ahead]
    yield from terms.admit(pilots)
    if not len(pilots := pilots[search.passed()[pilots]]):
        return rows, starts
    terms.share(pilots, rows)
    values, answers = np.nan_to_num(objective.observations.values), search.points[pilots]
    likest = nearest(values[pilots], values[rows])
    margin = LIKE_MARGIN * np.ptp(answers, axis=0)
    box = search.space.clip(np.array([answers.min(axis=0) - margin, answers.max(axis=0) + margin]))
    calls = _table_calls(search, rows, LIKE_CALLS * len(rows)) if with_table else 0
    payers = np.r_[pilots, rows]  # terms are weighed under the background of the first
    if calls and margin.all() and (table := (yield from tabulate(search, payers, calls, *box))):
        ends = table.descend(search, rows, _steps_from(search, table, pilots, likest, rows))
        left = yield from _confirm(descents, table, rows, ends)
        best = search.points[rows[left]]
        return rows[left], np.where(np.isnan(best), starts[left], best)
    errors = objective.errors(answers[likest], search.outputs[pilots[likest]], rows)
    return rows, np.where((errors < search.errors[rows])[:, None], answers[likest], starts)


def _steps_from(
    search: Search, table: Interpolant, pilots: Indices, likest: Indices, rows: Indices
) -> Array:
    """Where the likest pilot's answer would move if it had each row's data, to first order."""
    objective, answers = search.objective, search.points[pilots]
    jacobians = residual_jacobian(objective, answers, *table.predict(answers), pilots)
    values = objective.observations.values
    changes = objective.whitening.apply(np.nan_to_num(values[rows] - values[pilots[likest]]), rows)
    inverses = np.linalg.pinv(np.nan_to_num(jacobians).mT)[..., : changes.shape[1]]
    return np.clip(answers[likest] + np.matvec(inverses[likest], changes), table.lower, table.upper)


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

        miss = objective.weigh((predicted - outputs)[:, objective.observed], owners, outputs)
        miss, hessian = np.sqrt(np.vecdot(miss, miss)), jacobian @ jacobian.mT
        hessian *= np.outer(table.widths, table.widths)
        weakest = np.sqrt(np.abs(np.linalg.eigvalsh(hessian)[:, 0]))
        sound = JACOBIAN_ERROR * np.maximum(miss, np.median(miss)) < JACOBIAN_TOLERANCE * weakest
        done = regions.converged & sound & (here == search.points[owners]).all(axis=1)
        open_[part[done]] = False
        descents.effects[owners[done]] = regions.sensitivities(everyone[done])
        found = compress(map(Jacobian, here, tabulated), done)
        descents.jacobians.update(zip(owners[done].tolist(), found, strict=True))
        if done.mean() < PILOT_SUCCESS:
            break
    return open_.nonzero()[0]
