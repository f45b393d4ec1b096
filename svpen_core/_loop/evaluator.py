"""The only place that has a simulator run: it counts, remembers and survives failed calls."""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._arrays import Array, Mask
from .._exceptions import InputError
from .._models.function import FunctionModel
from .._problem.layout import Layout
from .._runs.batch import Batch, CallFailed, Failure, fail, mismatch, run_batch
from .._runs.patience import Patience, is_watched
from .archive import MOST_CALLS, Archive

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

    from .._problem.problem import Problem
    from .._runs.inputs import Inputs
    from .._runs.journal import Journal, Place
    from .._runs.workers import Workers

MOST_WORKERS = 4096
# This many rounds with outputs of the wrong form, and none of the right one, are no accident.
MOST_MISSHAPEN = 6
# Quick calls go to a worker in bundles that take about this long.
SECONDS_A_TASK = 0.05

log = logging.getLogger("svpen")


@dataclass(slots=True)
class Runs:
    """What the simulator gave at some points."""

    outputs: Array
    """Shape (points, outputs). The row of a failed call is all NaN."""
    slopes: Array | None
    """Shape (points, unknowns, outputs), along scaled coordinates, if they were asked for."""
    paid: Mask
    """Which points cost this run a call, be it before an interruption; the others were known."""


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
        _check_options(workers, scheduler, executor)
        self.problem = problem
        self.archive = Archive(problem.space.size)
        self.width = workers or 1
        """How many calls can run at once."""
        self.calls = 0
        self.seconds = 0.0
        """The time that the simulator has taken in this process and its workers."""
        self.failures_in_a_row = 0
        self.last_failure = ""
        self.cut_short: set[bytes] = set()
        """The points that had finished when Ctrl-C broke off their round."""
        self.layout: Layout | None = None
        """The form of the output, once a call has shown it."""
        self.out = None if out is None else Path(out).expanduser().resolve()
        self.failed_folder = self.out and self.out / "failed"
        self.journal: Journal | None = None
        self.workers: Workers | None = None
        self.patience = Patience(problem.model)
        models = problem.model._members()
        self._sessions = [m._calls_session for m in models if hasattr(m, "_calls_session")]
        remote = workers or scheduler or executor or self.patience.fixed
        self._where = (workers, scheduler, executor) if remote else None
        self._notes_files = bool(out) and any(isinstance(m, FunctionModel) for m in models)
        self._inputs: Inputs | None = None
        if files := [f for m in models if hasattr(m, "_read_afresh") for f in m._read_afresh()]:
            from .._runs import inputs

            self._inputs = inputs.Inputs(files)
        self._observed: Layout | None = None
        self._misshapen: list[str] = []
        self._rounding = math.inf
        self._timed = self._depth = 0
        self._session = ExitStack()

    def __enter__(self) -> Self:
        if self._where and not self.workers:
            from .._runs.workers import start_workers

            self.workers = start_workers(self.problem, *self._where)
            self.width = self.workers.width
        if not self._depth:
            for session in self._sessions:
                self._session.enter_context(session())
        self._depth += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            workers, self.workers = self.workers, None
            with self._session:
                if self.journal is not None:
                    self.journal.close()
                if workers:
                    workers.close()

    @property
    def seconds_a_call(self) -> float:
        return self.seconds / self._timed if self._timed else math.inf

    def begin(self, *run: Any) -> None:
        """Open the journal, if there is an `out`, for the run that these values tell from others.

        A new run is handed the calls of all before it: they are in the archive, and cost nothing.
        A known run gets the same as when it first began, and so takes the same path again.
        """
        if self.out is None or self.journal is not None:
            return
        from .._runs.identity import digest
        from .._runs.reuse import open_journal

        with self:
            journal = open_journal(self.out, self.problem, self.width, self.try_out)
            self.journal = journal
            journal.begin(digest(run, self.problem.space.unknowns, self.width))
        if count := len(journal):
            verb = "Resuming from" if journal.resumed else "Drawing on"
            log.info("%s the %d call%s in the journal.", verb, count, "s" * (count > 1))
        self.archive.add(*self.earlier(MOST_CALLS))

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
                outputs.append(None if held.outputs is None else held.outputs[place.row].copy())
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
            raise InputError(fault)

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

    def evaluate(self, points: Array, slopes: bool = False) -> Runs:
        """The outputs at `points`, which must lie inside the bounds. No point is paid for twice."""
        keys = [*map(np.ndarray.tobytes, points)]
        known = {key: None if slopes else self.archive.recall(key) for key in keys}
        first = {key: row for row, key in enumerate(k for k, v in known.items() if v is None)}
        if len(first) == len(keys) > 0:
            return self._fresh(points, slopes)
        places = dict(zip(reversed(keys), reversed(range(len(keys))), strict=True))
        new = np.array([places[key] for key in first], dtype=np.intp)
        # What is recalled is copied first, because the archive may overwrite it.
        recalled = {row: out.copy() for row, k in enumerate(keys) if (out := known[k]) is not None}
        fresh = self._fresh(points[new], slopes) if first else None
        outputs, paid = np.full((len(keys), self._size), np.nan), np.zeros(len(keys), dtype=bool)
        for row, output in recalled.items():
            outputs[row] = output if len(output) == self._size else np.nan
        if fresh is None:
            return Runs(
                outputs, np.empty((0, points.shape[1], self._size)) if slopes else None, paid
            )
        rows = [row for row, key in enumerate(keys) if key in first]
        sources = [first[keys[row]] for row in rows]
        outputs[rows], paid[new] = fresh.outputs[sources], fresh.paid
        return Runs(outputs, None if fresh.slopes is None else fresh.slopes[sources], paid)

    @property
    def _size(self) -> int:
        layout = self.layout or self._observed
        return layout.size if layout else 1

    def _fresh(self, points: Array, slopes: bool) -> Runs:
        """Distinct points that the archive does not answer."""
        space, count = self.problem.space, len(points)
        batch = Batch(space.states(points), slopes, self.layout, self._observed, self.failed_folder)
        paid = np.empty(count, dtype=bool)
        paid.fill(True)
        try:
            if self.out or self._where or self._sessions or self._inputs or is_watched():
                with self:
                    self._gather(batch, paid)
            else:
                run_batch(self.problem, batch)
                self._timed += count
        except KeyboardInterrupt:
            self._keep_finished(points, batch)
            raise
        self.seconds += batch.seconds
        self._learn(batch, len(batch.failures) == count)
        self._count(batch, paid)
        outputs, found = batch.outputs, batch.slopes
        if outputs is None:
            outputs = np.full((count, self._size), np.nan)
            found = np.full((count, space.size, self._size), np.nan) if slopes else None
        if found is not None:
            found = found * space.stretch(points)[:, :, None]
            found[list(batch.failures)] = np.nan
        self.archive.add(points, outputs)
        return Runs(outputs, found, paid)

    def _keep_finished(self, points: Array, batch: Batch) -> None:
        if batch.outputs is not None:
            finished = np.isfinite(batch.outputs).all(axis=1)
            self._learn(batch, failed=False)
            self.archive.add(points[finished], batch.outputs[finished])
            self.cut_short = {point.tobytes() for point in points[finished]}

    def _learn(self, batch: Batch, failed: bool) -> None:
        """Take the form and the precision of the output from these calls."""
        if self.layout is None and batch.layout:
            if fault := mismatch(batch.layout, self._observed):
                raise InputError(fault)
            self.layout = batch.layout
        if batch.rounding < self._rounding and not failed:
            self._rounding = vars(self.problem.model)["_read_precision"] = batch.rounding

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
            if len(self._misshapen) >= MOST_MISSHAPEN:
                self.require_form()

    def _gather(self, batch: Batch, paid: Mask) -> None:
        """Fill `batch` from the journal, and by calls that are journalled as they finish."""
        self.begin()
        journal, rows = self.journal, [*range(len(batch.states))]
        if journal is not None:
            lines: dict[tuple[int, int], list[tuple[int, Place]]] = defaultdict(list)
            places = journal.find(batch.states, batch.with_slopes)
            for row, place in enumerate(places):
                if place:
                    lines[place.file, place.offset].append((row, place))
                    paid[row] = not journal.is_earlier(place)
            for line in lines.values():
                sources = [place.row for _, place in line]
                _join(batch, [row for row, _ in line], journal.read(line[0][1]), sources)
            rows = [row for row, place in enumerate(places) if place is None]
        for done, part in self._run(batch, rows):
            self._timed += len(done)
            if self._inputs:
                self._inputs.require_unchanged()
            if journal is not None:
                journal.add(part)
            _join(batch, done, part, slice(None))

    def _run(self, batch: Batch, rows: list[int]) -> Iterator[tuple[list[int], Batch]]:
        """These rows of `batch` in parts, each as soon as it has finished."""
        size = 1
        if self.problem.model.batched:
            size = -(-len(rows) // self.width)
        elif self.workers and not self.patience.fixed:
            size = min(
                int(SECONDS_A_TASK / max(self.seconds_a_call, 1e-6)), len(rows) // self.width
            )
        waiting = deque(rows[at : at + max(size, 1)] for at in range(0, len(rows), max(size, 1)))
        running: dict[Future[Batch], list[int]] = {}
        finished: SimpleQueue[Future[Batch]] = SimpleQueue()
        while waiting or running:
            full = self.journal is not None and self.journal.fault
            if full and not running:
                raise InputError(full)
            if not self.workers:
                part = waiting.popleft()
                with self.patience.waiting():
                    answer = run_batch(self.problem, self._ask(batch, part))
            elif waiting and len(running) < self.width and not full:
                task = partial(run_batch, batch=self._ask(batch, waiting[0]))
                future = self.workers.submit(task, self.patience)
                running[future] = waiting.popleft()
                future.add_done_callback(finished.put)
                continue
            else:
                with self.patience.waiting():
                    part = running.pop(future := finished.get())
                try:
                    answer = future.result()
                except CallFailed as error:
                    if len(part) > 1:
                        waiting.extend([part[::2], part[1::2]])
                        continue
                    fail(self.problem, answer := batch.ask(part), 0, error)
            self.patience.note(answer)
            yield part, answer

    def _ask(self, batch: Batch, rows: list[int]) -> Batch:
        part = batch.ask(rows)
        part.patience, part.opened = self.patience.guess, {} if self._notes_files else None
        return part

    def try_out(self, batch: Batch) -> Batch:
        """Fill `batch` by calls that are neither counted nor remembered."""
        with self, np.errstate(all="ignore"):
            for rows, part in self._run(batch, [*range(len(batch.states))]):
                _join(batch, rows, part, slice(None))
        return batch


def _join(batch: Batch, rows: list[int], part: Batch, source: Any) -> None:
    """Parts that ran side by side had no earlier output to agree with."""
    if part.layout and part.outputs is not None and (fault := batch.misfit(part.layout)):
        batch.failures.update(dict.fromkeys(rows, Failure("misshapen", fault)))
    else:
        batch.take(rows, part, source)


def _check_options(workers: Any, scheduler: Any, executor: Any) -> None:
    whole = isinstance(workers, int | np.integer) and not isinstance(workers, bool)
    if workers is not None and not (whole and 1 <= workers <= MOST_WORKERS):
        raise InputError(f"workers must be a whole number, 1 to {MOST_WORKERS}, not {workers!r}.")
    if scheduler is not None and not (scheduler and isinstance(scheduler, str)):
        raise InputError('scheduler must be an address, such as "tcp://127.0.0.1:8786".')
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"executor must be a concurrent.futures.Executor, not {executor!r}.")
    if scheduler and executor:
        raise InputError("Give a scheduler or an executor, not both.")
