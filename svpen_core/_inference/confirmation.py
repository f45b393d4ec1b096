"""The rule behind every result: its state was run by the simulator as it is now.

Remembered calls, be they the archive's or the journal's, only propose. A best state that comes
from them is run again. If the new output differs by a share of the noise that matters, the memory
is set aside and the search starts over. One remembered call is also run again if a search that
had them goes badly, since they may be what misleads it.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from .._base.arrays import Array, Indices, Mask
from .._execution.runs import Request, Runs
from .._spec.progress import Age
from .._spec.solver import Search
from .driver import Driver, Requests

# A change of the whole output this long, in units of the noise, can move the best fit by as many
# standard deviations.
MATTERS = 0.1
# Data without noise are taken to be known to this share of their variation.
EXACT_DATA = 1e-7
# Whatever the outputs that are not observed do, a component may change by this share.
ERROR_SHARE = 0.01
# A shift of the output by this share of its derivative spoils the finest difference by 1 %.
HARMLESS_SHIFT = 1e-9
# A simulator that fails now and then gets this many chances to show that it still runs.
ATTEMPTS = 3
# With remembered calls, a search seldom needs more than this and two calls for each unknown.
USUAL_CALLS = 8
# Nor does it try more states than this and one for each unknown, on its way to a best fit.
USUAL_STEPS = 4
# A random simulator has changed if its two runs differ this many times more, for each degree of
# freedom, in ways that move the best fit than in others.
SYSTEMATIC = 10


class Confirmation:
    """For one attempt at a search."""

    def __init__(self, driver: Driver) -> None:
        self.driver, self.evaluator = driver, driver.evaluator
        # A resumed search must count the same calls as an unbroken one, though it repeats others.
        self._check_to_count = len(self.evaluator.archive) > 0
        self._check_to_run = self._check_to_count or self.evaluator.memory.journal is not None

    @property
    def search(self) -> Search:
        return self.driver.search

    def while_searching(self) -> Requests[None]:
        """Check the memory once, if the search is long and has nothing to show for it."""
        if not (self._check_to_count or self._check_to_run):
            return
        search, progress = self.search, self.driver.progress
        if (long := progress.calls >= USUAL_CALLS + 2 * search.space.size).any():
            settled = search.passed() & (progress.ages != Age.EARLIER)
            yield from self._check_memory(long & ~settled, now=progress.fresh_calls > 0)

    def at_the_end(
        self, jacobians: Mapping[int, Array], converged: Mapping[int, bool]
    ) -> Requests[bool]:
        """Whether the best states hold. If not, the search must be taken up again."""
        driver, progress = self.driver, self.driver.progress
        if not driver.outdated and len(rows := progress.ages.nonzero()[0]):
            driver.charge(earlier := rows[progress.ages[rows] == Age.EARLIER])
            self._check_to_count &= not len(earlier)
            self._check_to_run = False
            if not (yield from self._confirm(rows, jacobians)):
                return False
        if not driver.outdated and (self._check_to_count or self._check_to_run):
            doubtful = driver.usable & ~self.search.passed()
            if self.search.criterion.threshold is None:
                doubtful[[row for row, minimum in converged.items() if not minimum]] = True
                log = progress.scored()
                paid = np.unique(log.calls * len(doubtful) + log.rows) % len(doubtful)
                steps = np.bincount(paid, minlength=len(doubtful))
                doubtful |= steps > USUAL_STEPS + self.search.space.size
            yield from self._check_memory(doubtful, now=True)
        return not driver.outdated

    def _confirm(self, rows: Indices, jacobians: Mapping[int, Array]) -> Requests[bool]:
        search = self.search
        held, passed = search.outputs[rows], search.passed()[rows]
        if (runs := (yield from self._run_again(search.points[rows], held, rows))) is None:
            return False
        if any(map(partial(self._moves_the_fit, jacobians), rows.tolist(), runs.outputs - held)):
            self.evaluator.set_aside(for_good=True)
            return False
        if self._spoils_differences(rows, runs.outputs - held, jacobians):
            self.evaluator.set_aside(for_good=False)
            return False
        self.driver.replace_best(rows, runs)
        # A random simulator's best run may have been a lucky one.
        return not (passed & ~search.passed()[rows]).any()

    def _moves_the_fit(self, jacobians: Mapping[int, Array], row: int, shift: Array) -> bool:
        """Whether a random simulator's change is no chance, and worth a standard deviation."""
        search, objective = self.search, self.search.objective
        if search.problem.model.repeatable or row not in jacobians or objective.dof < 1:
            return False
        changes = objective.weighted_jacobian(np.vstack([shift, jacobians[row]])[None], row)[0]
        along = np.sum((np.linalg.qr(changes[1:].T)[0].T @ changes[0]) ** 2)
        across = (changes[0] @ changes[0] - along) / objective.dof
        residual = objective.weighted(search.outputs[[row]], row)
        variance = objective.variance(np.vecdot(residual, residual))[0]
        return bool(along / search.space.size > max(SYSTEMATIC * across, variance))

    def _spoils_differences(
        self, rows: Indices, shifts: Array, jacobians: Mapping[int, Array]
    ) -> bool:
        """Whether a Jacobian may compare new calls with old ones that are very slightly off."""
        model = self.search.problem.model
        if not self.driver.progress.fresh_calls or model.differentiable or not model.repeatable:
            return False
        return any(
            np.linalg.norm(shift) > HARMLESS_SHIFT * np.linalg.norm(jacobians[row], axis=1).max()
            for row, shift in zip(rows.tolist(), shifts, strict=True)
            if row in jacobians
        )

    def _check_memory(self, doubtful: Mask, now: bool) -> Requests[None]:
        """Run the remembered call that is nearest to the best state of a doubtful observation."""
        search, evaluator = self.search, self.evaluator
        row = np.flatnonzero(doubtful & (search.calls < search.budget))[:1]
        if len(row) and self._check_to_count:
            self._check_to_count = False
            self.driver.charge(row)
        if len(row) and self._check_to_run and now:
            self._check_to_run = False
            if len(points := evaluator.memory.unconfirmed()):
                distances = np.nan_to_num(np.abs(points - search.points[row]).sum(axis=1))
                point = points[[distances.argmin()]]
                held = np.array([evaluator.archive.recall(point.tobytes())])
                runs = yield from self._run_again(point, held, row)
                if runs is None:
                    return
                if self._has_drifted(int(row[0]), point[0], held[0], runs.outputs[0]):
                    evaluator.set_aside(for_good=True)
                elif (point == search.points[row]).all():
                    self.driver.replace_best(row, runs)

    def _has_drifted(self, row: int, point: Array, old: Array, new: Array) -> bool:
        """`_moves_the_fit` before there is a Jacobian: a plane through the calls stands in."""
        search, archive = self.search, self.evaluator.archive
        if search.problem.model.repeatable or search.errors[row] == np.inf:
            return False
        changes = np.nan_to_num(archive.outputs - old)
        plane = np.asarray(np.linalg.lstsq(archive.points - point, changes)[0], dtype=float)
        return self._moves_the_fit({row: plane}, row, new - old)

    def _run_again(self, points: Array, held: Array, rows: Indices) -> Requests[Runs | None]:
        """New runs at these points, or None if the memory has been set aside."""
        runs = yield Request(points, repeat=True)
        for _ in range(ATTEMPTS - 1):
            if len(failed := np.flatnonzero(~np.isin(runs.failures, ["", "misshapen"]))):
                retried = yield Request(points[failed], repeat=True)
                runs.outputs[failed], runs.failures[failed] = retried.outputs, retried.failures
        if self.driver.outdated:  # a search beside this one has found the memory stale
            return None
        if (runs.failures != "").any():
            # A missing licence is no reason to give up a journal.
            self.evaluator.set_aside(for_good="misshapen" in runs.failures)
        elif _differs(self.search, points, held, runs.outputs, rows):
            self.evaluator.set_aside(for_good=True)
        return None if self.driver.outdated else runs


def _differs(search: Search, points: Array, old: Array, new: Array, rows: Indices) -> bool:
    """Whether the change from the `old` outputs to the `new` could change an answer."""
    objective, repeatable = search.objective, search.problem.model.repeatable
    if np.array_equal(old, new):
        return False
    if objective.n_observed:
        residuals, variance = objective.weighted(old, rows), np.ones(len(rows))
        change = objective.weighted(new, rows) - residuals
        if not objective.noise_stated:
            observed = objective.weigh(objective.observations.values[rows], rows)
            floor = EXACT_DATA**2 * observed.var(axis=1)
            variance = np.maximum(np.mean(residuals**2, axis=1), floor)
        # Two runs of a random simulator differ by up to twice the noise at every point.
        allowed = MATTERS**2 if repeatable else 4 * max(objective.n_observed, 4)
        if not (np.vecdot(change, change) <= allowed * variance).all():
            return True
    others = [column for column, c in enumerate(objective.components) if not c.fits]
    before, after = (objective.parts(points, outputs, rows)[:, others] for outputs in (old, new))
    return repeatable and not np.allclose(before, after, rtol=ERROR_SHARE, atol=0)
