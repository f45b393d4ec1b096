"""Where calls run: in this process, or on workers."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, wait
from contextlib import ExitStack, closing, suppress
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._base.exceptions import InputError
from .batch import Batch, CallFailed
from .calling import fail, run_batch
from .interference import Disturbed, Interference, run_beside_others
from .timeouts import Waiting, next_from

if TYPE_CHECKING:
    from .._spec.problem import Problem
    from .workers.pools import Workers

MAX_WORKERS = 4096
# Quick calls go to a worker in bundles that take about this long.
SECONDS_A_TASK = 0.05
SHORTEST_CALL_SECONDS = 1e-6

log = logging.getLogger("svpen")

Halted = Callable[[], object]
"""Gives a true value once no further call may begin."""
Parts = Iterator[tuple[list[int], Batch]]
"""Rows of a batch with what came of them, in the order in which they finish."""


class Dispatcher:
    """Workers, and the model's session, last for as long as the outermost `with` block."""

    def __init__(
        self,
        problem: "Problem",
        workers: int | None = None,
        scheduler: str | None = None,
        executor: Executor | None = None,
    ) -> None:
        _check_options(workers, scheduler, executor)
        self.problem = problem
        self.width = workers or 1
        """How many calls can run at once."""
        self.workers: Workers | None = None
        self.timeout = None if problem.model.isolated else problem.model.time_limit
        """The model's time limit, if only a worker process can enforce it."""
        self.remote = bool(workers or scheduler or executor or self.timeout)
        self.may_crash = False
        """The next calls may end the process, so they are tried in a worker."""
        self.interference = Interference(problem.model)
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

    def run(self, batch: Batch, rows: list[int], halted: Halted = lambda: False) -> Parts:
        """Run these rows of `batch`.

        If calls turn out to have disturbed each other, it raises `Disturbed`.
        """
        if not rows:
            return
        with self:
            if not self.workers:
                self.start_workers()
            bundles = self._bundles(rows)
            if self.workers:
                yield from self._on_workers(self.workers, batch, bundles, halted)
            elif self.may_crash and not self.problem.model.isolated:
                yield from self._try_in_worker(batch, bundles)
                if self.remote:
                    yield from self.run(batch, [row for rest in bundles for row in rest], halted)
                    return
            while bundles and not halted():
                part = bundles.popleft()
                yield part, self.run_here(batch.unrun(part))

    def _bundles(self, rows: list[int]) -> deque[list[int]]:
        model, size = self.problem.model, 1
        if model.batched:
            size = math.ceil(len(rows) / self.width)
        elif self.workers and not self.timeout:
            quick = int(SECONDS_A_TASK / max(self.seconds_a_call, SHORTEST_CALL_SECONDS))
            size = max(min(quick, len(rows) // self.width), 1)
        return deque(rows[start : start + size] for start in range(0, len(rows), size))

    def _try_in_worker(self, batch: Batch, bundles: deque[list[int]]) -> Parts:
        """If the first of these calls ends its worker, all later ones run in a worker too."""
        from .workers.pools import ProcessPool

        self.may_crash = False
        with closing(ProcessPool(self.problem, 1)) as worker:
            if worker.can_load():
                first = deque([bundles.popleft()])
                for rows, part in self._on_workers(worker, batch, first, lambda: False):
                    self.remote |= any(kind == "crash" for kind, _ in part.failures.values())
                    yield rows, part
        if self.remote:
            log.warning("The simulator crashes Python, so its calls now run in a worker process.")

    def _on_workers(
        self, workers: "Workers", batch: Batch, bundles: deque[list[int]], halted: Halted
    ) -> Parts:
        running: dict[Future[Batch], list[int]] = {}
        finished: SimpleQueue[Future[Batch]] = SimpleQueue()
        interference = self.interference
        if parallel := workers.width > 1 and len(bundles) > 1 and not interference.found:
            interference.begin_round()
        try:
            while running or (bundles and not halted()):
                room = workers.width if parallel and not interference.suspects else 1
                if bundles and len(running) < room and not halted():
                    future = self._submit(workers, batch.unrun(bundles[0]), parallel)
                    running[future] = bundles.popleft()
                    future.add_done_callback(finished.put)
                    continue
                with self._waiting:
                    rows = running.pop(future := next_from(finished))
                try:
                    self._time(part := future.result())
                except CallFailed as error:
                    if len(rows) > 1:  # halving finds the state at fault
                        bundles.extend([rows[::2], rows[1::2]])
                        continue
                    fail(self.problem, part := batch.unrun(rows), 0, error)
                yield rows, part
                if parallel:
                    interference.note(part, workers.width)
                if parallel and not running:
                    interference.test(partial(self._run_alone, workers))
        except Disturbed:
            wait(running)
            raise

    def _run_alone(self, workers: "Workers", part: Batch) -> Batch:
        again = part.unrun(slice(None))
        with self._waiting, suppress(CallFailed):
            return self._submit(workers, again, parallel=False).result()
        return again

    def _submit(self, workers: "Workers", part: Batch, parallel: bool) -> Future[Batch]:
        if parallel and not self.problem.model.isolated:
            part.opened = {}
        run = run_beside_others if parallel else run_batch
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
