"""The only place that has a simulator run: it counts, remembers and survives failed calls."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from .._base.archive import Archive
from .._base.arrays import Array, Mask
from .._base.exceptions import InputError
from .._base.layout import Layout
from .._spec.problem import Problem
from .._spec.progress import Age
from .batch import Batch, mismatch
from .data_sets import DataSetMemory
from .dispatcher import Dispatcher
from .identity import fingerprint
from .inputs import InputFiles
from .interference import Disturbed
from .memory import Memory
from .runs import Runs

if TYPE_CHECKING:
    from concurrent.futures import Executor

# This many rounds with outputs of the wrong form, and none of the right one, are no accident.
MAX_MISSHAPEN = 6
# Failures in a row that end a search, with two more for each unknown: a whole Jacobian may fail.
MAX_FAILURES = 20


class Evaluator:
    """Runs a problem's model at scaled points. Workers live for as long as a `with` block does.

    `out`, `workers`, `scheduler` and `executor` are those of `Inverter`.
    """

    def __init__(
        self,
        problem: Problem,
        out: str | Path | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        executor: "Executor | None" = None,
    ) -> None:
        folder = None if out is None else Path(out).expanduser().resolve()
        self.problem, self.failed_folder = problem, folder and folder / "failed"
        self.dispatcher = Dispatcher(problem, workers, scheduler, executor)
        self.memory = Memory(problem, folder, self.try_out)
        self.data_sets = DataSetMemory(problem, problem.sparsity) if problem.sparsity else None
        self.calls = self.failures_in_a_row = 0
        self.max_failures = MAX_FAILURES + 2 * problem.space.size
        self.last_failure = ""
        self.cut_short: set[bytes] = set()
        """The points that had finished when Ctrl-C broke off their round."""
        self._revision = problem.model.refresh()
        self._inputs = InputFiles(problem.model.input_files())
        self._observed: Layout | None = None
        self._misshapen: list[str] = []

    def __enter__(self) -> Self:
        self.dispatcher.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self.dispatcher.depth == 1 and self.memory.journal is not None:
                self.memory.journal.close()
        finally:
            self.dispatcher.__exit__()

    @property
    def archive(self) -> Archive:
        return self.memory.archive

    @property
    def width(self) -> int:
        """How many calls can run at once."""
        return self.dispatcher.width

    @property
    def precision(self) -> float:
        """The relative rounding error of outputs that were read from text."""
        return self.memory.rounding if self.memory.rounding < np.inf else 0.0

    @property
    def keeps_failing(self) -> bool:
        return self.failures_in_a_row >= self.max_failures

    def layout(self) -> Layout | None:
        """The form of the output, once a call has shown it."""
        return self.memory.layout

    def begin(self, *run: Any) -> None:
        """Start a solve, inside a `with` block. These values tell its run from others."""
        memory, dispatcher = self.memory, self.dispatcher
        self.failures_in_a_row, memory.ages = 0, {}
        if (revision := self.problem.model.refresh()) != self._revision or self._inputs.changed():
            self._revision = revision
            self._inputs = InputFiles(self.problem.model.input_files())
            if memory.journal is not None:
                memory.journal.close()
            memory = self.memory = Memory(self.problem, memory.out, self.try_out)
        dispatcher.start_workers()
        if memory.out is not None and memory.journal is None:
            key = fingerprint(run, self.problem.space.unknowns, self.width)
            journal = memory.open_journal(key, self.width)
            dispatcher.may_crash = journal.broken_off
            dispatcher.remote |= journal.crashes and not self.problem.model.isolated

    def set_aside(self, for_good: bool) -> None:
        self.memory.set_aside(for_good)
        self.failures_in_a_row = 0

    def expect(self, layout: Layout) -> None:
        """Insist that the output can be compared with observations of this form."""
        self._observed, known = layout, self.memory.layout
        if known and (fault := mismatch(known, layout)):
            # The output may have had another form when it was remembered.
            states = self.problem.space.states(self.memory.unconfirmed()[-1:])
            if self.try_out(Batch(states)).layout in (None, known):
                raise InputError(fault)
            self.set_aside(for_good=True)

    def require_form(self) -> None:
        """Raise if no output has been of use, and some were of the wrong form."""
        if self._misshapen and self.memory.layout is None:
            fault, self._misshapen = self._misshapen[0], []
            self.memory.forget_failures()
            raise InputError(fault)

    def evaluate(self, points: Array, jacobian: bool = False) -> Runs:
        """The outputs at `points`, which must lie inside the bounds. No point is paid for twice."""
        keys = [*map(np.ndarray.tobytes, points)]
        known = {key: None if jacobian else self.archive.recall(key) for key in keys}
        new = {key: row for row, key in enumerate(k for k, v in known.items() if v is None)}
        if len(new) == len(keys) > 0:
            return self._obtain(points, keys, jacobian)
        firsts = dict(zip(reversed(keys), reversed(range(len(keys))), strict=True))
        payers = np.array([firsts[key] for key in new], dtype=np.intp)
        # What is recalled is copied first, because the archive may overwrite it.
        recalled = {row: out.copy() for row, k in enumerate(keys) if (out := known[k]) is not None}
        fresh = self._obtain(points[payers], list(new), jacobian) if new else None
        runs = Runs.blank(len(keys), self._size)
        runs.ages[:] = [self.memory.ages.get(key, Age.EARLIER) for key in keys]
        for row, output in recalled.items():
            runs.outputs[row] = output if len(output) == self._size else np.nan
        if jacobian:
            runs.jacobian = np.empty((0, points.shape[1], self._size))
        if fresh is not None:
            rows = [row for row, key in enumerate(keys) if key in new]
            copies = fresh[[new[keys[row]] for row in rows]]
            runs.outputs[rows], runs.jacobian = copies.outputs, copies.jacobian
            runs.paid[payers], runs.failures[payers] = fresh.paid, fresh.failures
        return runs

    def repeat(self, points: Array, fixed: Sequence[Mapping[str, float]] = ()) -> Runs:
        """Run these points now, whatever is remembered. The caller counts the calls."""
        (batch := self._batch(points, jacobian=False)).fixed = fixed
        if fixed and self.data_sets:
            batch.known = self.data_sets.recall(self.memory, points, set().union(*fixed))[0]
        self.try_out(batch)
        self._inputs.require_unchanged()
        runs = Runs.of(batch, self.problem.space, points, self._size)
        self._count(batch, runs.paid)
        for point, output in zip(points, runs.outputs, strict=True):
            if not (fixed or np.isnan(output[0])):
                self.archive.replace(key := point.tobytes(), output)
                self.memory.ages[key] = Age.FRESH
        return runs

    def try_out(self, batch: Batch) -> Batch:
        """Fill `batch` by calls that are neither counted nor remembered."""
        try:
            with np.errstate(all="ignore"):
                for rows, part in self.dispatcher.run(batch, [*range(len(batch.states))]):
                    batch.take(rows, part)
        except Disturbed:
            self.memory.retract()
            return self.try_out(batch.unrun(slice(None)))
        return batch

    @property
    def _size(self) -> int:
        layout = self.memory.layout or self._observed
        return layout.size if layout else 1

    def _batch(self, points: Array, jacobian: bool) -> Batch:
        states = self.problem.space.states(points)
        return Batch(states, jacobian, self.memory.layout, self._observed, self.failed_folder)

    def _obtain(self, points: Array, keys: list[bytes], jacobian: bool) -> Runs:
        """Distinct points that the archive does not answer: from the journal, or by calls."""
        sets = None if jacobian else self.data_sets
        if not sets or (first := sets.first_wave(self.memory, points)).all():
            return self._wave(points, keys, jacobian)
        waves = [np.flatnonzero(first), np.flatnonzero(~first)]
        parts = [self._wave(points[rows], [keys[row] for row in rows], False) for rows in waves]
        return Runs.joined(parts)[np.argsort(np.concatenate(waves))]

    def _wave(self, points: Array, keys: list[bytes], jacobian: bool) -> Runs:
        batch, ages = self._batch(points, jacobian), np.zeros(len(points), np.int8)
        if self.data_sets and not jacobian:
            batch.known, replayed = self.data_sets.recall(self.memory, points)
            ages[replayed] = Age.REPLAYED
        try:
            if self.memory.out or self._inputs.files or self.dispatcher.remote:
                self._gather(batch, ages)
            else:
                self.dispatcher.run_here(batch)
        except Disturbed:
            self.memory.retract()
            return self._obtain(points, keys, jacobian)
        except KeyboardInterrupt:
            self._keep_finished(points, batch, ages)
            raise
        self.memory.learn(batch)
        runs = Runs.of(batch, self.problem.space, points, self._size)
        runs.ages, runs.paid = ages, ages != Age.EARLIER.value
        self._count(batch, runs.paid)
        self.archive.add(points, runs.outputs)
        self.memory.ages.update(zip(keys, ages.tolist(), strict=True))
        if self.data_sets:
            self.data_sets.add(self.memory, points, runs.outputs, ages)
        return runs

    def _keep_finished(self, points: Array, batch: Batch, ages: NDArray[np.int8]) -> None:
        if batch.outputs is not None:
            finished = np.isfinite(batch.outputs).all(axis=1)
            self.memory.learn(batch)
            self.archive.add(points[finished], batch.outputs[finished])
            keys = [point.tobytes() for point in points[finished]]
            self.cut_short = set(keys)
            self.memory.ages.update(zip(keys, ages[finished].tolist(), strict=True))

    def _count(self, batch: Batch, paid: Mask) -> None:
        count = int(np.count_nonzero(paid))
        self.calls += count
        failures = [batch.failures[row] for row in sorted(batch.failures) if paid[row]]
        if len(failures) < count:
            self.failures_in_a_row = 0
        else:
            self.failures_in_a_row += count
        if batch.failures:
            self.last_failure = batch.failures[max(batch.failures)].message
            if self.memory.layout is None:
                self._misshapen += [text for kind, text in failures if kind == "misshapen"][:1]
            if len(self._misshapen) >= MAX_MISSHAPEN:
                self.require_form()

    def _gather(self, batch: Batch, ages: NDArray[np.int8]) -> None:
        """Fill `batch`, with the workers started and the journal open."""
        with self:
            if self.memory.out and self.memory.journal is None:
                self.begin()
            self.memory.fill(batch, ages, self.dispatcher, self._inputs)
