"""The calls that an evaluator knows of: its archive, its journal, and how old each is."""

import logging
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .._base.archive import MAX_CALLS, Archive
from .._base.arrays import Array
from .._base.exceptions import InputError, counted
from .._base.layout import Layout
from .._spec.problem import Problem
from .._spec.progress import Age
from .batch import Batch
from .dispatcher import Dispatcher
from .inputs import InputFiles

if TYPE_CHECKING:
    from .journal import Journal, Place

log = logging.getLogger("svpen")


class Memory:
    """`run` makes calls that are neither counted nor remembered, to test a journal by."""

    def __init__(self, problem: Problem, out: Path | None, run: Callable[[Batch], Batch]) -> None:
        self.problem, self.out, self._run = problem, out, run
        self.journal: Journal | None = None
        self.forget()

    def forget(self) -> None:
        """Start a new archive. A search that holds the old one knows by that to start over."""
        self.archive = Archive(self.problem.space.size)
        self.ages: dict[bytes, int] = {}
        """Of the points that this solve has run or replayed. Any other is `EARLIER`."""
        self.layout: Layout | None = None
        """The form of the output, once a call has shown it."""
        self.rounding = np.inf
        """The least relative rounding error of an output that was read from text."""

    def learn(self, batch: Batch) -> None:
        """Take the form and the precision of the output from these calls."""
        self.layout = self.layout or batch.layout
        if len(batch.failures) < len(batch.states):
            self.rounding = min(self.rounding, batch.rounding)

    def open_journal(self, run_key: str, width: int) -> "Journal":
        """A new run is handed the journal's calls: they are in the archive, and cost nothing.

        A known run gets the same as when it first began, and so takes the same path again.
        """
        from .reuse import open_journal

        assert self.out
        self._run_key, self._width = run_key, width
        journal = self.journal = open_journal(self.out, self.problem, width, self._run)
        journal.begin(run_key)
        if count := len(journal):
            verb = "Resuming from" if journal.resumed or journal.migrated else "Drawing on"
            log.info("%s the %s in the journal.", verb, counted(count, "call"))
        self.archive.add(*self.earlier(MAX_CALLS))
        return journal

    def set_aside(self, for_good: bool) -> None:
        """Go on without the calls so far. Unless `for_good`, the next run may use the journal."""
        self.forget()
        if self.journal is not None and for_good:
            log.warning(
                "The simulator no longer gives the output that the journal holds (if that output "
                "is random, say so with noisy = true). The journal is set aside as %s",
                self.journal.set_aside(),
            )
            self.open_journal(self._run_key, self._width)
        elif self.journal is not None:
            self.journal.ignore_calls()

    def retract(self) -> None:
        """Go on without the calls that this process has made. The journal keeps the older ones."""
        self.forget()
        if self.journal is not None:
            self.journal.retract_own_calls()

    def check_journal(self) -> None:
        """For work that no answer confirms: set the journal aside unless its latest call holds."""
        from .reuse import still_holds

        if self.journal and still_holds(self.journal, self.problem, self._run) is False:
            self.set_aside(for_good=True)

    def forget_failures(self) -> None:
        """Let later runs try the failed calls again: the fault may have been the machine's."""
        if self.journal is not None:
            self.journal.forget_failures()

    def unconfirmed(self) -> Array:
        """The points in the archive that gave an output, but not during this solve."""
        points, outputs = self.archive.points, self.archive.outputs
        old = [self.ages.get(point.tobytes()) != Age.FRESH for point in points]
        return points[old & ~np.isnan(outputs[:, :1].ravel())] if old else points

    def earlier(self, most: int | None = None) -> tuple[Array, Array]:
        """The points and outputs that this run began with, or the latest `most`, in the bounds."""
        journal, space = self.journal, self.problem.space
        low, high = space.states(np.array([space.lower, space.upper]))
        calls: list[tuple[Array, Array | float]] = []
        for place in reversed(journal.places()) if journal else ():
            if len(calls) == most or not (journal and journal.is_earlier(place)):
                continue
            held = journal.read(place)
            if ((low <= (state := held.states[place.row])) & (state <= high)).all():
                self.learn(held)
                outputs = held.outputs if held.layout == self.layout else None
                calls.append((state, np.nan if outputs is None else outputs[place.row].copy()))
        states = np.empty((len(calls), space.size))
        table = np.empty((len(calls), self.layout.size if self.layout else 1))
        for row, call in enumerate(reversed(calls)):
            states[row], table[row] = call
        return space.clip(space.points(states)), table

    def fill(
        self, batch: Batch, ages: NDArray[np.int8], dispatcher: Dispatcher, inputs: InputFiles
    ) -> None:
        """From the journal, and by calls that are journalled as they finish."""
        journal, rows = self.journal, self._replay(batch, ages)
        if journal is not None and not self.problem.model.isolated:
            batch.opened = {}

        def fault() -> str:
            return "" if journal is None else journal.fault

        left = len(rows)
        for done, part in dispatcher.run(batch, rows, halted=fault):
            inputs.require_unchanged()
            if journal is not None:
                journal.add(part)
            batch.take(done, part)
            left -= len(done)
        if left:
            raise InputError(fault())

    def _replay(self, batch: Batch, ages: NDArray[np.int8]) -> list[int]:
        """Fill in the calls that the journal holds, and return the rows that are left."""
        if (journal := self.journal) is None:
            return [*range(len(batch.states))]
        places = journal.find(batch.states, batch.with_jacobian)
        lines: dict[tuple[int, int], list[tuple[int, Place]]] = defaultdict(list)
        for row, place in enumerate(places):
            if place:
                lines[place.file, place.offset].append((row, place))
                ages[row] = Age.EARLIER if journal.is_earlier(place) else Age.REPLAYED
        for line in lines.values():
            sources = [place.row for _, place in line]
            batch.take([row for row, _ in line], journal.read(line[0][1]), sources)
        return [row for row, place in enumerate(places) if place is None]
