"""Descents from other starts, for a best fit that is in doubt.

The error at a random point says little: a peak in the right place may have the wrong height. So
points are also ranked by the share of the best fit's residual that their output could explain if
its size were free, as in matching pursuit. The less the best fit explains, the more are tried.
"""

import math

import numpy as np

from svpen_core import (
    Array,
    Ask,
    FiniteDifferences,
    Indices,
    Jacobian,
    Mask,
    Report,
    Search,
    Steps,
)

from .descent import Descents, Effort
from .matching_pursuit import gains, new_directions
from .nonsmooth import descend_nonsmooth
from .scatter import scan, scatter
from .structure import is_exact, unexplained

# The points of the first round, for each unknown and at most. Later rounds double, up to a limit.
FIRST_POINTS, MAX_FIRST_POINTS, MAX_POINTS = 8, 32, 128
# A fit that explains nothing is worth this many points, and others the unexplained share of them
# to a power: the first on a bound or without bounds, and else the second.
POINTS, POINTS_POWERS = 500, (1, 1.5)
# One that fails, and leaves any structure, is worth at least this many.
REJECTION_POINTS = 200
# Outputs are ranked in parts of at most this many numbers.
PART_NUMBERS = 2**20
# A fit explains little if it leaves more than this share of the data's structure.
LITTLE = 0.3
# A passing fit that leaves less than this share need be found again only once.
SLIGHT = 0.01
# No descent begins once this share of the budget is spent.
BUDGET_SHARE = 0.85
# A point is promising if it could explain this many variances.
PROMISING = 10
# Descents have found one minimum if their errors are within this many variances or, with no data,
# this share; and one state if they end within this share of its scale.
SAME_VARIANCES, SAME_SHARE, SAME_STATE = 1.0, 0.01, 0.05
# A minimum must be found again so often, and once more for every two descents that end elsewhere.
REPEATS = 2
# Before a rejection, this often if the states differ: a peak or a wave may have missed each time.
SCATTERED_REPEATS = 5
# The most descents for a fit that passes and explains much.
FEW_DESCENTS = 4
# The output is linear in an unknown if a move of this share of its scale is predicted this well.
LINEAR_MOVE, LINEAR_MISS = 0.3, 1e-3
# A range may be a period if the errors at its ends agree to this share. So many are tried.
PERIODIC, MAX_WRAPPED = 0.01, 4
# Unknowns near zero are measured by this share of their start or range.
LEAST_SCALE = 0.1


class Restarts:
    """Descents on the simulator itself for one search, with a tally of where they end.

    Parameters
    ----------
    search
        The search whose calls are spent.
    """

    def __init__(self, search: Search) -> None:
        self.search, self.differences = search, FiniteDifferences(search)
        self.jacobians: dict[int, Jacobian] = {}
        """By observation, the latest that was found at a best state."""
        count = len(search.calls)
        self.effects: Array = np.full((count, search.space.size), np.nan)
        """For least squares: the lengths of the residual's derivatives there."""
        # Of the descents: those that ended at the best error, at the best state too, or elsewhere.
        self._repeats, self._same_state, self._others = np.zeros((3, count), dtype=int)
        # Of the best minimum: its descent was cut short; its plateaux and its bounds were tried.
        self._unfinished, self._scanned, self._wrapped = np.zeros((3, count), dtype=bool)
        self._linear: Mask | None = None
        self._drawn = 0

    def report(self) -> Report:
        """The Jacobians, and the observations whose best minimum other starts have confirmed."""
        return Report(self.jacobians, self.differences.step, found_again=self._found_again())

    def descend(
        self, rows: Indices, starts: Array, effort: Effort = "full", held: Mask | None = None
    ) -> Steps[Array]:
        """Take each start to its nearest minimum, and return that.

        A valley may have no end. So with the `effort` "first" or "hasty", a descent that crawls is
        left for `search_on` to finish, and a hasty one also stops short of its minimum.
        Under least squares, the unknowns that are `held` for a start wait until the others fit.
        """
        if self.search.objective.least_squares:
            descents = Descents(self.differences, rows, starts, effort)
            linear = self._linear if effort == "hasty" else None
            points, jacobians = yield from descents.run(linear, held)
            best = (points == self.search.points[rows]).all(axis=1)
            self._unfinished[rows[best]] = descents.unfinished[best]
            if jacobians:
                self.effects[rows[best]] = descents.regions.sensitivities(best.nonzero()[0])
        else:
            points, jacobians = yield from descend_nonsmooth(self.differences, rows, starts)
        self.jacobians |= jacobians
        return points

    def search_on(self, most: int, confirm: bool = True) -> Steps[None]:
        """Make up to `most` descents for each observation whose best state is in doubt.

        They go on while the fit leaves much unexplained and, with `confirm`, until its minimum has
        been found again. The best of them is then taken all the way.
        """
        search = self.search
        rows = search.active.nonzero()[0]
        for made in range(0, most, 2):
            yield from self._wrap(rows)
            count = min(FIRST_POINTS * search.space.size, MAX_FIRST_POINTS) + self._drawn
            count = min(count, MAX_POINTS)
            if not len(rows := rows[self._is_open(rows, made, self._drawn + count // 2, confirm)]):
                break
            first, second = yield from self._screen(rows, count)
            yield from self.try_from(rows, first)
            still = self._is_open(rows, made + 1, self._drawn, confirm)
            if made + 1 < most and still.any():
                yield from self.try_from(rows[still], second[still])
            self._drawn += count
        yield from self.finish()

    def finish(self) -> Steps[None]:
        """Take the best descents all the way: those that were cut short, or held at a bound."""
        yield from self._wrap(self.search.active.nonzero()[0])
        if len(rows := (self.search.active & self._unfinished).nonzero()[0]):
            yield from self.descend(rows, self.search.points[rows])

    def forget(self, rows: Indices) -> None:
        """The error of these observations has changed, so where descents ended no longer counts."""
        self._repeats[rows] = self._same_state[rows] = self._others[rows] = 0
        self._scanned[rows] = self._wrapped[rows] = False

    def measure(self, rows: Indices) -> Steps[None]:
        """Find the Jacobians at the best states of these observations, unless they are known."""
        if len(rows := rows[[not self.is_measured(row) for row in rows]]):
            points, outputs = self.search.points[rows], self.search.outputs[rows]
            found = yield from self.differences.jacobian(rows, points, outputs)
            self.jacobians.update(zip(rows.tolist(), map(Jacobian, points, found), strict=True))

    def is_measured(self, row: int) -> bool:
        """Whether the Jacobian at the best state of this observation is known."""
        found = self.jacobians.get(row)
        return found is not None and np.array_equal(found.point, self.search.points[row])

    def _wrap(self, rows: Indices) -> Steps[None]:
        """An unknown such as a phase may be held at one bound, and go on from the other."""
        search, space = self.search, self.search.space
        if not np.count_nonzero(edges := space.on_bound(search.points[rows]) & space.bounded):
            return
        edges[~search.active[rows] | self._wrapped[rows]] = False
        self._wrapped[rows[edges.any(axis=1)]] = True
        for axis in edges.any(axis=0).nonzero()[0][:MAX_WRAPPED].tolist():
            points = search.points[held := rows[edges[:, axis]]]
            if not (wanted := search.objective.fits & ~is_exact(search, held)).any():
                continue
            held, points, before = held[wanted], points[wanted], search.errors[held[wanted]]
            points[:, axis] = 1 - points[:, axis]
            if (as_low := (yield Ask(points, held)).errors <= before * (1 + PERIODIC)).any():
                yield from self.try_from(held[as_low], points[as_low])

    def _is_open(self, rows: Indices, made: int, drawn: int, confirm: bool) -> Mask:
        """Whether another descent is due, after so many descents and screened points."""
        search = self.search
        passed, left = search.passed()[rows], unexplained(search, rows)
        edge = search.space.on_bound(search.points[rows]).any(axis=1)
        if edge.any():
            edge &= search.objective.fits & ~is_exact(search, rows)
        doubtful = ~passed | edge | (left > np.where(self._same_state[rows] > 0, SLIGHT, 0))
        if not np.count_nonzero(doubtful):
            return doubtful
        confirmed = self._is_confirmed(rows, left)
        alike = (self._same_state[rows] >= REPEATS) & (self._others[rows] == 0)
        unanimous = confirmed & alike & ~edge
        worth = POINTS * left ** np.where(edge | search.space.relative.any(), *POINTS_POWERS)
        # A small feature that was missed leaves a small share, and still fails the fit.
        worth[~passed & (left > 0)] = worth[~passed & (left > 0)].clip(REJECTION_POINTS)
        unscreened = ~unanimous & ((drawn < worth) | (made == 0))
        unconfirmed = ~confirmed & (~passed | (made < FEW_DESCENTS))
        affordable = search.active[rows] & (search.calls[rows] < BUDGET_SHARE * search.budget)
        return doubtful & affordable & (unscreened | (unconfirmed & confirm))

    def _is_confirmed(self, rows: Indices, left: Array) -> Mask:
        """Whether the best minimum, which leaves these shares unexplained, has been found again."""
        ranged = self.search.space.bounded
        covered = (ranged if self._linear is None else ranged | self._linear).all()
        # Descents that find nothing end with one error too: anywhere on a plateau, or along a
        # valley with no end. And without bounds, no starts can stand for all.
        plain = covered & (left <= LITTLE)
        needed, repeats = REPEATS + self._others[rows] // 2, self._repeats[rows]
        enough = self.search.passed()[rows] | (repeats >= SCATTERED_REPEATS)
        confirmed = (plain & enough & (repeats >= needed)) | (self._same_state[rows] >= needed)
        return confirmed & (covered | (left <= LITTLE))

    def _found_again(self) -> set[int]:
        if not len(rows := (self._repeats >= REPEATS).nonzero()[0]):
            return set()
        return set(rows[self._is_confirmed(rows, unexplained(self.search, rows))].tolist())

    def _screen(self, rows: Indices, count: int) -> Steps[Array]:
        """Two starts for each: the most promising point, and the lowest that is independent."""
        search, objective, space = self.search, self.search.objective, self.search.space
        lead = int(search.rng.choice(rows))
        bests, before, outputs = search.points[rows], search.errors[rows], search.outputs[rows]
        best = np.where(np.isnan(search.points[lead]), space.start, search.points[lead])
        points = scatter(search, best, count)
        if objective.fits and lead in self.jacobians and not self._scanned[lead]:
            self._scanned[lead] = True
            points = np.vstack(
                [points, *(yield from scan(search, lead, self.jacobians[lead].matrix))]
            )
        errors = np.full((len(rows), len(points)), np.inf)
        promise, reversible = np.zeros(errors.shape), bool(space.relative.any())
        parts = math.ceil(len(points) * objective.layout.size / PART_NUMBERS)
        for part in np.array_split(np.arange(len(points)), np.clip(parts, 1, len(points))):
            tell = yield Ask(points[part], rows[part % len(rows)])
            part, found = part[ran := ~np.isnan(tell.outputs[:, 0])], tell.outputs[ran]
            for place, row in enumerate(rows.tolist() if len(part) else []):
                errors[place, part] = objective.errors(points[part], found, row)
                if objective.fits and row in self.jacobians:
                    jacobian, changes = self.jacobians[row].matrix, found - outputs[place]
                    new = new_directions(search, row, jacobian, changes)
                    promise[place, part] = gains(search, row, outputs[place], new, reversible)
                    errors[place, part[(found == outputs[place]).all(axis=1)]] = np.inf
        errors, promise = np.nan_to_num(errors, nan=np.inf), np.nan_to_num(promise)
        errors[(points == bests[:, None]).all(axis=2)] = np.inf
        promising = (promise.max(axis=1) > PROMISING) & (errors.min(axis=1) >= before)
        first = np.where(promising, promise.argmax(axis=1), errors.argmin(axis=1))
        errors[(points == bests[:, None]).any(axis=2)] = errors[np.arange(len(rows)), first] = (
            np.inf
        )
        return points[[first, errors.argmin(axis=1)]]

    def _find_linear(self, row: int, start: Array) -> Steps[Mask]:
        """The unknowns that the output is linear in, by a long move along each."""
        space, rows = self.search.space, np.full(len(start) + 1, row)
        moves = LINEAR_MOVE * space.natural_scale(start, LEAST_SCALE)
        moves = np.where(start + moves > space.upper, -moves, moves)
        points = start + np.vstack([0 * start, np.diag(moves)])
        outputs = (yield Ask(points, rows, scored=False)).outputs
        (jacobian,) = yield from self.differences.jacobian(rows[:1], points[:1], outputs[:1])
        changes = outputs[1:] - outputs[0]
        misses = np.linalg.norm(changes - moves[:, None] * jacobian, axis=1)
        return misses < LINEAR_MISS * np.linalg.norm(changes, axis=1)

    def try_from(self, rows: Indices, starts: Array, held: Mask | None = None) -> Steps[Mask]:
        """Descend hastily, and tally where that ends. Returns who has found a better minimum."""
        search, objective = self.search, self.search.objective
        if self._linear is None and objective.least_squares and search.errors[rows[0]] < np.inf:
            self._linear = yield from self._find_linear(int(rows[0]), starts[0])
        best, logged = search.points[rows], len(search.scored().rows)
        before = np.where(search.violations[rows] > 0, search.violations[rows], search.errors[rows])
        ends = yield from self.descend(rows, starts, "hasty", held)

        log, found = search.scored(), np.full(len(search.calls), np.inf)
        merits = np.where(log.violations > 0, log.violations, log.errors)
        at_end = (log.points[logged:] == ends[rows.searchsorted(log.rows[logged:])]).all(axis=1)
        found[log.rows[logged:][at_end]] = merits[logged:][at_end]
        moved = (search.points[rows] != best).any(axis=1)
        share = SAME_SHARE
        if objective.fits:
            share = min(SAME_VARIANCES / max(objective.dof, 1), SAME_SHARE)
        same = (np.abs(found[rows] - before) <= share * np.abs(before)) & (before < np.inf)
        again = same & (starts != best).all(axis=1)
        near = np.abs(ends - best) < SAME_STATE * search.space.natural_scale(best, LEAST_SCALE)
        self._repeats[rows] += again
        self._same_state[rows] += again & near.all(axis=1)
        self._others[rows] += ~same
        beaten = rows[moved & ~same]
        self._others[beaten] += self._repeats[beaten]
        self._repeats[beaten] = self._same_state[beaten] = 0
        self._scanned[beaten] = self._wrapped[beaten] = False
        return moved & ~same
