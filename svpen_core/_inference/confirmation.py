"""The rule behind every result: its state was run by the simulator as it is now.

Remembered calls, be they the archive's or the journal's, only propose. A best state that comes
from them is run again. If the new output differs by a share of the noise that matters, the memory
is set aside and the search starts over. One remembered call is also run again if a search that
had them goes badly, since they may be what misleads it.
"""

from collections.abc import Generator

import numpy as np

from .._base.arrays import Array, Indices, Mask
from .._execution.evaluator import Age, Evaluator, Runs
from .._spec.solver import Ask, Search
from .driver import Recheck, Requests, score

# A change of the whole output this long, in units of the noise, can move the best fit by as many
# standard deviations.
MATTERS = 0.1
# Data without noise are taken to be known to this share of their variation.
EXACT_DATA = 1e-7
# Whatever the outputs that are not observed do, the error may change by this share.
ERROR_SHARE = 0.01
# A shift of the output by this share of its slope spoils the finest difference by 1 %.
HARMLESS_SHIFT = 1e-9
# A simulator that fails now and then gets this many chances to show that it still runs.
ATTEMPTS = 3


class Confirmation:
    """For one search. Its generators ask for the calls that they need."""

    def __init__(self, search: Search, evaluator: Evaluator) -> None:
        self.search, self.evaluator = search, evaluator
        self.again = False
        """The best state has not held, so the search must be taken up again."""
        self.blurred: Mask = np.zeros(len(search.calls), dtype=bool)
        """Its slopes may be differences between new calls and old ones that are a little off."""
        # A resumed search must count the same calls as an unbroken one, though it repeats others.
        self._to_count = len(evaluator.archive) > 0
        self._to_run = self._to_count or evaluator.journal is not None

    def while_searching(self) -> Requests:
        """Check the memory once a search has taken more calls than a cold one usually does."""
        search = self.search
        long = search.calls >= 2 * search.space.size + 8
        if (self._to_count or self._to_run) and long.any():
            settled = search.passed() & (search.ages != Age.EARLIER)
            yield from self._check_memory(long & ~settled, now=search.fresh_calls > 0)

    def at_the_end(self) -> Requests:
        search = self.search
        if not (self._to_count or self._to_run or search.ages.any()):
            return
        if len(rows := np.flatnonzero((search.ages != Age.FRESH) & (search.errors < np.inf))):
            earlier = rows[search.ages[rows] == Age.EARLIER]
            self._count(earlier)
            self._to_count, self._to_run = self._to_count and not len(earlier), False
            yield from self._confirm(rows)
        if not self.again:
            usable = np.ones(len(search.calls), dtype=bool)
            usable[list(search.objective.observations.faults)] = False
            yield from self._check_memory(usable & ~search.passed(), now=True)

    def _confirm(self, rows: Indices) -> Requests:
        search = self.search
        points, held, passed = search.points[rows], search.outputs[rows], search.passed()[rows]
        if (runs := (yield from self._compared(points, held, rows))) is None:
            return
        kept = {row: search.slopes[row] for row in rows.tolist() if row in search.slopes}
        search.drop_best(rows)
        score(search, points, rows, runs, scored=True)
        search.slopes.update(kept)
        if search.fresh_calls and search.problem.model.repeatable:
            shifts = np.linalg.norm(runs.outputs - held, axis=1)
            for row, shift in zip(rows.tolist(), shifts, strict=True):
                weakest = np.linalg.norm(kept[row], axis=1).min() if row in kept else np.inf
                self.blurred[row] = shift > HARMLESS_SHIFT * weakest
        # A random simulator's best run may have been a lucky one.
        self.again = bool((passed & ~search.passed()[rows]).any())

    def _check_memory(self, doubtful: Mask, now: bool) -> Requests:
        """Run the remembered call that is nearest to the best state of a doubtful observation."""
        search, evaluator = self.search, self.evaluator
        row = np.flatnonzero(doubtful & (search.calls < search.budget))[:1]
        if not len(row):
            return
        if self._to_count:
            self._to_count = False
            self._count(row)
        if self._to_run and now:
            self._to_run = False
            if len(points := evaluator.remembered()):
                gaps = np.nan_to_num(np.abs(points - search.points[row]).sum(axis=1))
                point = points[[gaps.argmin()]]
                held = np.array([evaluator.archive.recall(point.tobytes())])
                if (yield from self._compared(point, held, row)) is not None:
                    search.ages[(search.points == point).all(axis=1)] = Age.FRESH

    def _count(self, rows: Indices) -> None:
        self.search.calls[rows] += 1
        self.evaluator.calls += len(rows)

    def _compared(
        self, points: Array, held: Array, rows: Indices
    ) -> Generator[Ask, Runs, Runs | None]:
        """New runs at these points, or None if they have had the memory set aside."""
        runs = yield Recheck(points)
        for _ in range(ATTEMPTS - 1):
            if len(failed := np.flatnonzero(~np.isin(runs.failures, ["", "misshapen"]))):
                retried = yield Recheck(points[failed])
                runs.outputs[failed], runs.failures[failed] = retried.outputs, retried.failures
        if self.search.archive is not self.evaluator.archive:
            self.again = True  # a search beside this one has found the memory stale
        elif (runs.failures != "").any():
            # A missing licence is no reason to give up a journal.
            self.again = True
            self.evaluator.set_aside(for_good="misshapen" in runs.failures)
        elif differs(self.search, points, held, runs.outputs, rows):
            self.again = True
            self.evaluator.set_aside(for_good=True)
        return None if self.again else runs


def differs(search: Search, points: Array, old: Array, new: Array, rows: Indices) -> bool:
    """Whether the change from the `old` outputs to the `new` could change an answer."""
    objective, repeatable = search.objective, search.problem.model.repeatable
    if np.array_equal(old, new):
        return False
    variance = np.ones(len(rows))
    if objective.points:
        residuals = objective.weighted(old, rows)
        change = objective.weighted(new, rows) - residuals
        if not objective.noisy:
            observed = objective.weigh(objective.observations.values[rows], rows)
            floor = EXACT_DATA**2 * observed.var(axis=1)
            variance = np.maximum(np.mean(residuals**2, axis=1), floor)
        # Two runs of a random simulator differ by up to twice the noise at every point.
        allowed = MATTERS**2 if repeatable else 4 * max(objective.points, 4)
        if not (np.vecdot(change, change) <= allowed * variance).all():
            return True
    others = [column for column, c in enumerate(objective.components) if not c.fits]
    before, after = (objective.parts(points, outputs, rows)[:, others] for outputs in (old, new))
    return repeatable and not np.allclose(before, after, rtol=ERROR_SHARE, atol=0)
