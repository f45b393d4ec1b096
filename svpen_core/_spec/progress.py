"""What a search has achieved so far. The loop writes it, and solvers see it through `Search`."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array, Indices, Mask


class Age(IntEnum):
    """When the simulator gave an output."""

    FRESH = 0
    """During this solve."""
    REPLAYED = 1
    """In this very search, before it was interrupted. The journal kept it."""
    EARLIER = 2
    """For another observation, or in another run."""


class Scored(NamedTuple):
    """Runs that were compared with an observation. Outputs are left out, for their size."""

    rows: Indices
    """The observation of each."""
    calls: Indices
    """The calls that it had spent by then."""
    points: Array
    errors: Array
    violations: Array


class Progress:
    """The counts and the best run. Every array has a row for each observation."""

    def __init__(self, count: int, unknowns: int) -> None:
        self.width = 1
        self.precision = 0.0
        self.active: Mask = np.ones(count, dtype=bool)
        self.calls: Indices = np.zeros(count, dtype=np.intp)
        self.failures: Indices = np.zeros(count, dtype=np.intp)
        self.timeouts: Indices = np.zeros(count, dtype=np.intp)
        self.spared: dict[int, Indices] = {}
        """In a joint fit, by observation: in how many of its calls each data set did not run."""
        self.fresh_calls = 0
        """Of all observations: those that have really run, as opposed to being replayed."""

        self.points: Array = np.full((count, unknowns), np.nan)
        self.outputs: Array = np.empty((count, 0))
        self.errors: Array = np.full(count, np.inf)
        self.violations: Array = np.full(count, np.inf)
        self.impossible: Mask = np.ones(count, dtype=bool)
        """The best run violates the model's own requirements, or there is none yet."""
        self.ages = np.zeros(count, dtype=np.int8)
        self.jacobians: dict[int, Array] = {}
        """Of the output at the best run, where the model gave one with it."""
        none = self.calls[:0]
        self._log = [Scored(none, none, self.points[:0], self.errors[:0], self.errors[:0])]

    def scored(self) -> Scored:
        """Every scored run so far, in order."""
        self._log = [Scored(*map(np.concatenate, zip(*self._log, strict=True)))]
        return self._log[0]

    def record(
        self, runs: Scored, outputs: Array, jacobian: Array | None, impossible: Mask, ages: Any
    ) -> None:
        """Keep each observation's best run: a possible one, of least violation, then error."""
        if self.outputs.shape[1] != outputs.shape[1]:
            self.outputs = np.full((len(self.errors), outputs.shape[1]), np.nan)
        self._log.append(Scored._make(map(np.array, runs)))  # a solver may write to its own
        columns = impossible.tolist(), runs.violations.tolist(), runs.errors.tolist()
        ranks = zip(*columns, strict=True)
        for index, (row, rank) in enumerate(zip(runs.rows.tolist(), ranks, strict=True)):
            if rank < (self.impossible.item(row), self.violations.item(row), self.errors.item(row)):
                self.impossible[row], self.violations[row], self.errors[row] = rank
                self.points[row], self.outputs[row] = runs.points[index], outputs[index]
                self.ages[row] = ages[index]
                self.jacobians.pop(row, None)
                if jacobian is not None:
                    self.jacobians[row] = jacobian[index].copy()

    def drop_best(self, rows: Indices) -> None:
        self.points[rows], self.impossible[rows], self.ages[rows] = np.nan, True, Age.FRESH
        self.errors[rows] = self.violations[rows] = np.inf

    def restarted(self) -> "Progress":
        """The same counts, and no run."""
        new = Progress(*self.points.shape)
        new.calls, new.failures, new.timeouts = self.calls, self.failures, self.timeouts
        new.width, new.spared = self.width, self.spared
        return new
