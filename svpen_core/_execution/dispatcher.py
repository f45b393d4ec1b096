"""Where calls run: in this process, or on workers."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._base.exceptions import InputError
from .batch import Batch, CallFailed, fail, run_batch
from .scratch import ScratchFiles, run_beside_others
from .timeouts import Waiting

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

    from .._spec.problem import Problem
    from .workers.pools import Workers

MAX_WORKERS = 4096
# Quick calls go to a worker in bundles that take about this long.
SECONDS_A_TASK = 0.05

log = logging.getLogger("svpen")

Parts = Iterator[tuple[list[int], Batch]]
"""Rows of a batch with what came of them, in the order in which they finish."""


@dataclass
class _Task:
    rows: list[int]
    beside: set["Future[Batch]"] = field(default_factory=set)
    """The tasks that ran at the same time."""


class Dispatcher:
    """Workers, and the model's session, last for as long as the outermost `with` block."""

    def __init__(
        self,
        problem: "Problem",
        workers: int | None = None,
        scheduler: str | None = None,
        executor: "Executor | None" = None,
    ) -> None:
        _check_options(workers, scheduler, executor)
        self.problem = problem
        self.width = workers or 1
        """How many calls can run at once."""
        self.workers: Workers | None = None
        self.timeout = None if problem.model.isolated else problem.model.time_limit
        """The limit that it takes a worker to enforce."""
        self.remote = bool(workers or scheduler or executor or self.timeout)
        self.may_crash = False
        """The next calls may end the process, so they are tried in a worker."""
        self.scratch = ScratchFiles()
        self.one_at_a_time = False
        """The latest calls wrote to a file that workers share."""
        self._where = workers, scheduler, executor
        self._waiting = Waiting()
        self._seconds, self._timed = 0.0, 0
        self.depth = 0
        self._session = ExitStack()

    def __enter__(self) -> Self:
        if not self.depth:
            with ExitStack() as session:
                session.enter_context(self.problem.model.session())
                if log.isEnabledFor(logging.INFO):
                    session.enter_context(self._waiting.reported(self._workers_absent))
                self._session = session.pop_all()
        self.depth += 1
        return self

    def __exit__(self, *_: object) -> None:
        self.depth -= 1
        if not self.depth:
            self.workers = None
            self._session.close()

    def start_workers(self) -> None:
        """If calls run elsewhere, make sure that there are workers with the model as it is now."""
        if self.workers:
            self.workers.refresh()
        elif self.remote:
            from .workers.pools import start_workers

            workers = start_workers(self.problem, *self._where)
            self.workers, self.width = self._session.enter_context(closing(workers)), workers.width

    @property
    def seconds_a_call(self) -> float:
        return self._seconds / self._timed if self._timed else math.inf

    def run_here(self, batch: Batch) -> Batch:
        with self._waiting:
            run_batch(self.problem, batch)
        self._time(batch)
        return batch

    def run(self, batch: Batch, rows: list[int], halted: Callable[[], object] = bool) -> Parts:
        """Run these rows of `batch`. Once `halted()` is true, no further call is begun."""
        if not rows:
            return
        with self:
            if not self.workers:
                self.start_workers()
            bundles = self._bundles(rows)
            if self.workers:
                yield from self._on_workers(self.workers, batch, bundles, halted)
            elif self.may_crash and not self.problem.model.isolated:
                yield from self._on_trial(batch, bundles)
                if self.remote:
                    yield from self.run(batch, [row for rest in bundles for row in rest], halted)
                    return
            while bundles and not halted():
                part = bundles.popleft()
                yield part, self.run_here(batch.ask(part))

    def _bundles(self, rows: list[int]) -> deque[list[int]]:
        model, size = self.problem.model, 1
        if model.batched:
            size = math.ceil(len(rows) / self.width)
        elif self.workers and not self.timeout:
            quick = int(SECONDS_A_TASK / max(self.seconds_a_call, 1e-6))
            size = max(min(quick, len(rows) // self.width), 1)
        return deque(rows[start : start + size] for start in range(0, len(rows), size))

    def _on_trial(self, batch: Batch, bundles: deque[list[int]]) -> Parts:
        """If the first of these calls ends its worker, all later ones run in a worker too."""
        from .workers.pools import ProcessPool

        self.may_crash = False
        with closing(ProcessPool(self.problem, 1)) as worker:
            if worker.can_load():
                for rows, part in self._on_workers(worker, batch, deque([bundles.popleft()]), bool):
                    self.remote |= any(kind == "crash" for kind, _ in part.failures.values())
                    yield rows, part
        if self.remote:
            log.warning("The simulator crashes Python, so its calls now run in a worker process.")

    def _on_workers(
        self, workers: "Workers", batch: Batch, bundles: deque[list[int]], halted: Any
    ) -> Parts:
        running: dict[Future[Batch], _Task] = {}
        finished: SimpleQueue[Future[Batch]] = SimpleQueue()
        held: list[tuple[_Task, Batch]] = []
        clashed = False
        while running or (bundles and not halted()):
            room = 1 if self.one_at_a_time else workers.width
            if bundles and len(running) < room and not halted():
                future = self._submit(workers, batch.ask(bundles[0]))
                for other in running.values():
                    other.beside.add(future)
                running[future] = _Task(bundles.popleft(), set(running))
                future.add_done_callback(finished.put)
                continue
            with self._waiting:
                task = running.pop(future := finished.get())
            try:
                part = future.result()
            except CallFailed as error:
                if len(task.rows) > 1:  # halving finds the state at fault
                    bundles.extend([task.rows[::2], task.rows[1::2]])
                else:
                    fail(self.problem, part := batch.ask(task.rows), 0, error)
                    held.append((task, part))
            else:
                self._time(part)
                self.scratch.note(part)
                held.append((task, part))
            for task, part in self._released(held, running):
                shared = self.scratch.overwritten(part) & self.scratch.shared
                if shared and not self.one_at_a_time:
                    self.scratch.warn(shared)
                if shared:
                    self.one_at_a_time = clashed = True
                if shared and task.beside:
                    bundles.append(task.rows)
                else:
                    yield task.rows, part
        self.one_at_a_time = clashed

    def _released(
        self, held: list[tuple[_Task, Batch]], running: dict["Future[Batch]", _Task]
    ) -> list[tuple[_Task, Batch]]:
        """Take out of `held` the calls that no running one can turn out to have disturbed."""
        free: list[tuple[_Task, Batch]] = []
        kept: list[tuple[_Task, Batch]] = []
        for task, part in held:
            at_risk = self.scratch.overwritten(part) and task.beside & running.keys()
            (kept if at_risk else free).append((task, part))
        held[:] = kept
        return free

    def _submit(self, workers: "Workers", part: Batch) -> "Future[Batch]":
        model, run = self.problem.model, run_batch
        if workers.width > 1 and not model.isolated:
            run, part.opened = run_beside_others, {}
        return workers.submit(partial(run, batch=part), self.timeout)

    def _time(self, part: Batch) -> None:
        self._seconds += part.seconds
        self._timed += len(part.states)

    def _workers_absent(self) -> bool:
        return bool(self.workers and self.workers.absent)


def _check_options(workers: Any, scheduler: Any, executor: Any) -> None:
    whole = isinstance(workers, int | np.integer) and not isinstance(workers, bool)
    if workers is not None and not (whole and 1 <= workers <= MAX_WORKERS):
        raise InputError(f"workers must be a whole number, 1 to {MAX_WORKERS}, not {workers!r}.")
    if scheduler is not None and not (scheduler and isinstance(scheduler, str)):
        raise InputError('scheduler must be an address, such as "tcp://127.0.0.1:8786".')
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"executor must be a concurrent.futures.Executor, not {executor!r}.")
    if scheduler and executor:
        raise InputError("Give a scheduler or an executor, not both.")
