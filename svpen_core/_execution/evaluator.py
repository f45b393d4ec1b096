"""The only place that has a simulator run: it counts, remembers and survives failed calls."""

import logging
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from .._base.arrays import Array, Mask
from .._base.exceptions import InputError
from .._spec.archive import MAX_CALLS, Archive
from .._spec.layout import Layout
from .._spec.progress import Age
from .batch import Batch, Failure, mismatch
from .dispatcher import Dispatcher

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from .._spec.problem import Problem
    from .inputs import InputFiles
    from .journal import Journal, Place

# This many rounds with outputs of the wrong form, and none of the right one, are no accident.
MAX_MISSHAPEN = 6
# With two more for each unknown, so that a whole Jacobian may fail.
MAX_FAILURES = 20

log = logging.getLogger("svpen")


@dataclass(slots=True)
class Runs:
    """What the simulator gave at some points. Every array has a row for each."""

    outputs: Array
    """Shape (points, outputs). The row of a failed call is all NaN."""
    jacobian: Array | None
    """Shape (points, unknowns, outputs), along scaled coordinates, if they were asked for."""
    paid: Mask
    """Which points cost this run a call, be it before an interruption; the others were known."""
    ages: NDArray[np.int8]
    failures: NDArray[np.str_]
    """The kind of failure of each paid call, or ""."""

    @classmethod
    def blank(cls, count: int, width: int) -> "Runs":
        """Fresh, unpaid and without outputs."""
        paid, ages, kinds = (np.zeros(count, dtype) for dtype in (bool, np.int8, "U9"))
        return cls(np.full((count, width), np.nan), None, paid, ages, kinds)

    @classmethod
    def joined(cls, parts: list["Runs"]) -> "Runs":
        # Parts from before the first success are all NaN, but may have another length.
        size = parts[-1].outputs.shape[1]

        def stacked(arrays: list[Any]) -> Array:
            fitting = (
                a if a.shape[-1] == size else np.full((*a.shape[:-1], size), np.nan) for a in arrays
            )
            return np.concatenate([*fitting])

        jacobian = None if parts[0].jacobian is None else stacked([part.jacobian for part in parts])
        rest = zip(*((part.paid, part.ages, part.failures) for part in parts), strict=True)
        return cls(stacked([part.outputs for part in parts]), jacobian, *map(np.concatenate, rest))

    @property
    def fresh_calls(self) -> int:
        """How many were paid for, and not replayed."""
        return int(np.count_nonzero(self.paid) - np.count_nonzero(self.ages[self.paid]))

    def __getitem__(self, rows: Any) -> "Runs":
        jacobian = None if self.jacobian is None else self.jacobian[rows]
        return Runs(
            self.outputs[rows], jacobian, self.paid[rows], self.ages[rows], self.failures[rows]
        )


class Evaluator:
    """Runs a problem's model at scaled points. Workers live for as long as a `with` block does.

    `out`, `workers`, `scheduler` and `executor` are those of `Inverter`.
    """

    def __init__(
        self,
        problem: "Problem",
        out: str | Path | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        executor: "Executor | None" = None,
    ) -> None:
        self.problem = problem
        self.dispatcher = Dispatcher(problem, workers, scheduler, executor)
        self.archive = Archive(problem.space.size)
        self.calls = 0
        self.failures_in_a_row = 0
        self.last_failure = ""
        self.cut_short: set[bytes] = set()
        """The points that had finished when Ctrl-C broke off their round."""
        self.layout: Layout | None = None
        """The form of the output, once a call has shown it."""
        self.out = None if out is None else Path(out).expanduser().resolve()
        self.failed_folder = self.out and self.out / "failed"
        self.journal: Journal | None = None
        self._inputs = _watched_inputs(problem)
        self._ages: dict[bytes, int] = {}
        """Of the points that this solve has run or replayed."""
        self._run_key = ""
        self._observed: Layout | None = None
        self._misshapen: list[str] = []
        self._rounding = math.inf
        self._depth = 0

    def __enter__(self) -> Self:
        self.dispatcher.__enter__()
        self._depth += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        try:
            if not self._depth and self.journal is not None:
                self.journal.close()
        finally:
            self.dispatcher.__exit__()

    @property
    def width(self) -> int:
        """How many calls can run at once."""
        return self.dispatcher.width

    @property
    def precision(self) -> float:
        """The relative rounding error of outputs that were read from text."""
        return self._rounding if self._rounding < math.inf else 0.0

    @property
    def max_failures(self) -> int:
        """This many failures in a row end a search."""
        return MAX_FAILURES + 2 * self.problem.space.size

    @property
    def keeps_failing(self) -> bool:
        return self.failures_in_a_row >= self.max_failures

    def output_layout(self) -> Layout | None:
        return self.layout

    def begin(self, *run: Any) -> None:
        """Start a solve, inside a `with` block. These values tell its run from others.

        A new run is handed the journal's calls: they are in the archive, and cost nothing.
        A known run gets the same as when it first began, and so takes the same path again.
        """
        self.failures_in_a_row = 0
        self.age_calls()
        if self._inputs and self._inputs.changed():
            self._inputs = _watched_inputs(self.problem)
            self._forget()
            if self.journal is not None:
                self.journal.close()
            self.journal = None
        self.dispatcher.start_workers()
        if self.out is not None and self.journal is None:
            from .identity import fingerprint

            self._run_key = fingerprint(run, self.problem.space.unknowns, self.width)
            self._open_journal(self.out)

    def _open_journal(self, out: Path) -> None:
        from .reuse import open_journal

        journal = self.journal = open_journal(out, self.problem, self.width, self.try_out)
        journal.begin(self._run_key)
        self.dispatcher.may_crash = journal.broken_off
        self.dispatcher.remote |= journal.crashes and not self.problem.model.isolated
        if count := len(journal):
            verb = "Resuming from" if journal.resumed or journal.migrated else "Drawing on"
            log.info("%s the %d call%s in the journal.", verb, count, "s" if count > 1 else "")
        self.archive.add(*self.earlier(MAX_CALLS))

    def age_calls(self) -> None:
        """From now on all calls so far are `EARLIER`: the simulator may change at any time."""
        self._ages = {}

    def remembered(self) -> Array:
        """The points in the archive that gave an output, but not during this solve."""
        points, outputs = self.archive.points, self.archive.outputs
        old = [self._ages.get(point.tobytes()) != Age.FRESH for point in points]
        return points[old & ~np.isnan(outputs[:, :1].ravel())] if old else points

    def set_aside(self, for_good: bool) -> None:
        """Go on without the calls so far. Unless `for_good`, the next run may use the journal."""
        self._forget()
        if self.journal is not None and self.out and for_good:
            log.warning(
                "The simulator no longer gives the output that the journal holds (if that output "
                "is random, say so with noisy = true). The journal is set aside as %s",
                self.journal.set_aside(),
            )
            self._open_journal(self.out)
        elif self.journal is not None:
            self.journal.ignore_calls()

    def check_journal(self) -> None:
        """For work that no answer confirms: set the journal aside unless its latest call holds."""
        from .reuse import still_holds

        if self.journal and still_holds(self.journal, self.problem, self.try_out) is False:
            self.set_aside(for_good=True)

    def _forget(self) -> None:
        self.archive, self.layout, self._ages = Archive(self.problem.space.size), None, {}
        self._rounding, self.failures_in_a_row = math.inf, 0

    def earlier(self, most: int | None = None) -> tuple[Array, Array]:
        """The points and outputs that this run began with, or the latest `most`, in the bounds."""
        journal, space = self.journal, self.problem.space
        places = [p for p in journal.places() if journal.is_earlier(p)] if journal else []
        states, outputs = [], []
        low, high = space.states(np.array([space.lower, space.upper]))
        for place in reversed(places):
            assert journal
            held = journal.read(place)
            state = held.states[place.row]
            if ((low <= state) & (state <= high)).all():
                self._learn(held, place.failed)
                states.append(state)
                usable = held.outputs is not None and held.layout == self.layout
                outputs.append(held.outputs[place.row].copy() if usable else None)  # type: ignore[index]
            if len(states) == most:
                break
        table = np.full((len(states), self._size), np.nan)
        for row, output in enumerate(reversed(outputs)):
            if output is not None:
                table[row] = output
        points = space.points(np.reshape(states[::-1], (len(states), space.size)))
        return space.clip(points), table

    def expect(self, layout: Layout) -> None:
        """Insist that the output can be compared with observations of this form."""
        self._observed = layout
        if self.layout and (fault := mismatch(self.layout, layout)):
            # The output may have had another form when it was remembered.
            states = self.problem.space.states(self.remembered()[-1:])
            if self.try_out(Batch(states)).layout in (None, self.layout):
                raise InputError(fault)
            self.set_aside(for_good=True)

    def require_form(self) -> None:
        """Raise if no output has been of use, and some were of the wrong form."""
        if self._misshapen and self.layout is None:
            fault, self._misshapen = self._misshapen[0], []
            self.forget_failures()
            raise InputError(fault)

    def forget_failures(self) -> None:
        """Let later runs try the failed calls again: the fault may have been the machine's."""
        if self.journal is not None:
            self.journal.forget_failures()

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
        runs.ages[:] = [self._ages.get(key, Age.EARLIER) for key in keys]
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

    def repeat(self, points: Array) -> Runs:
        """Run these points now, whatever is remembered. The caller counts the calls."""
        batch = self.try_out(self._batch(points, jacobian=False))
        self._require_same_inputs()
        runs = self._runs(points, batch)
        self._count(batch, runs.paid)
        for point, output in zip(points, runs.outputs, strict=True):
            if not np.isnan(output[0]):
                self.archive.replace(key := point.tobytes(), output)
                self._ages[key] = Age.FRESH
        return runs

    def try_out(self, batch: Batch) -> Batch:
        """Fill `batch` by calls that are neither counted nor remembered."""
        with np.errstate(all="ignore"):
            for rows, part in self.dispatcher.run(batch, [*range(len(batch.states))]):
                _join(batch, rows, part, slice(None))
        return batch

    @property
    def _size(self) -> int:
        layout = self.layout or self._observed
        return layout.size if layout else 1

    def _batch(self, points: Array, jacobian: bool) -> Batch:
        states = self.problem.space.states(points)
        return Batch(states, jacobian, self.layout, self._observed, self.failed_folder)

    def _obtain(self, points: Array, keys: list[bytes], jacobian: bool) -> Runs:
        """Distinct points that the archive does not answer: from the journal, or by calls."""
        batch, ages = self._batch(points, jacobian), np.zeros(len(points), np.int8)
        try:
            if self.out or self._inputs or self.dispatcher.remote:
                self._gather(batch, ages)
            else:
                self.dispatcher.run_here(batch)
        except KeyboardInterrupt:
            self._keep_finished(points, batch, ages)
            raise
        self._learn(batch, len(batch.failures) == len(points))
        runs = self._runs(points, batch)
        runs.ages, runs.paid = ages, ages != Age.EARLIER.value
        self._count(batch, runs.paid)
        self.archive.add(points, runs.outputs)
        self._ages.update(zip(keys, ages.tolist(), strict=True))
        return runs

    def _runs(self, points: Array, batch: Batch) -> Runs:
        space, count = self.problem.space, len(points)
        outputs, jacobian, kinds = batch.outputs, batch.jacobian, np.zeros(count, "U9")
        if outputs is None:
            outputs = np.full((count, self._size), np.nan)
            jacobian = (
                np.full((count, space.size, self._size), np.nan) if batch.with_jacobian else None
            )
        if jacobian is not None:
            jacobian = jacobian * space.dvalue_dx(points)[:, :, None]
            jacobian[list(batch.failures)] = np.nan
        for row, failure in batch.failures.items():
            kinds[row] = failure.kind
        return Runs(outputs, jacobian, np.zeros(count, bool), np.zeros(count, np.int8), kinds)

    def _keep_finished(self, points: Array, batch: Batch, ages: NDArray[np.int8]) -> None:
        if batch.outputs is not None:
            finished = np.isfinite(batch.outputs).all(axis=1)
            self._learn(batch, failed=False)
            self.archive.add(points[finished], batch.outputs[finished])
            keys = [point.tobytes() for point in points[finished]]
            self.cut_short = set(keys)
            self._ages.update(zip(keys, ages[finished].tolist(), strict=True))

    def _learn(self, batch: Batch, failed: bool) -> None:
        """Take the form and the precision of the output from these calls."""
        self.layout = self.layout or batch.layout
        if batch.rounding < self._rounding and not failed:
            self._rounding = batch.rounding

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
            if self.layout is None:
                self._misshapen += [text for kind, text in failures if kind == "misshapen"][:1]
            if len(self._misshapen) >= MAX_MISSHAPEN:
                self.require_form()

    def _gather(self, batch: Batch, ages: NDArray[np.int8]) -> None:
        """Fill `batch` from the journal, and by calls that are journalled as they finish."""
        with self:
            if self.out and self.journal is None:
                self.begin()
            journal, rows = self.journal, [*range(len(batch.states))]
            if journal is not None:
                rows = _replay(journal, batch, ages)
                batch.opened = None if self.problem.model.isolated else {}
            left = len(rows)
            for done, part in self.dispatcher.run(batch, rows, self._journal_fault):
                self._require_same_inputs()
                if journal is not None:
                    journal.add(part)
                _join(batch, done, part, slice(None))
                left -= len(done)
            if left:
                raise InputError(self._journal_fault())

    def _journal_fault(self) -> str:
        return "" if self.journal is None else self.journal.fault

    def _require_same_inputs(self) -> None:
        if file := self._inputs and self._inputs.changed():
            raise InputError(
                f"{file} was changed during the run, so new calls would not match the earlier "
                "ones. Start again. With an output folder, the earlier calls serve again if the "
                "file is changed back."
            )


def _watched_inputs(problem: "Problem") -> "InputFiles | None":
    if not (files := problem.model.input_files()):
        return None
    from .inputs import InputFiles

    return InputFiles(files)


def _replay(journal: "Journal", batch: Batch, ages: NDArray[np.int8]) -> list[int]:
    """Fill in the calls that the journal holds, and return the rows that are left."""
    places = journal.find(batch.states, batch.with_jacobian)
    lines: dict[tuple[int, int], list[tuple[int, Place]]] = defaultdict(list)
    for row, place in enumerate(places):
        if place:
            lines[place.file, place.offset].append((row, place))
            ages[row] = Age.EARLIER if journal.is_earlier(place) else Age.REPLAYED
    for line in lines.values():
        sources = [place.row for _, place in line]
        _join(batch, [row for row, _ in line], journal.read(line[0][1]), sources)
    return [row for row, place in enumerate(places) if place is None]


def _join(batch: Batch, rows: list[int], part: Batch, source: Any) -> None:
    """Parts that ran side by side had no earlier output to agree with."""
    if part.layout and part.outputs is not None and (fault := batch.misfit(part.layout)):
        batch.failures.update(dict.fromkeys(rows, Failure("misshapen", fault)))
    else:
        batch.take(rows, part, source)
