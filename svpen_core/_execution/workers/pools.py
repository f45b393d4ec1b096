"""Where calls run in parallel: in processes of our own, or on any `Executor`."""

import atexit
import gc
import multiprocessing
import os
import re
import signal
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from functools import partial
from queue import SimpleQueue
from threading import Lock, Timer
from typing import Any, TypeVar

import loky

from ..._base.exceptions import InputError
from ..._spec.problem import Problem
from ..batch import CallFailed
from ..processes.reaper import end_marked
from ..processes.watchdog import Watchdog, programs
from ..sources import modules_edited
from ..timeouts import finishes_within, timed_out
from .payload import ProblemPayload

T = TypeVar("T")
Task = Callable[[Problem], T]

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# The ends of a worker that its call has brought about.
_OWN_FAULTS = ("SIGSEGV", "SIGABRT", "SIGFPE", "SIGBUS", "SIGILL", "EXIT")
# An idle worker gets this long to flush its files and exit.
SECONDS_TO_LEAVE = 3
POLL_SECONDS = 2


class Workers:
    """Runs `width` tasks at once. A task that hangs or ends its worker raises `CallFailed`."""

    def __init__(self, problem: Problem, width: int) -> None:
        self.width = width
        self.absent = False
        """There is no worker at present, and the user has been told."""
        self._payload = ProblemPayload(problem)
        self._threads = ThreadPoolExecutor(width, "svpen")

    def submit(self, task: Task[T], timeout: float | None = None) -> Future[T]:
        return self._threads.submit(self._run, task, timeout)

    def refresh(self) -> None:
        """Have the workers run the model as it is now."""
        self._payload.refresh()

    def can_load(self) -> bool:
        try:
            self.submit(_nothing).result()
        except (InputError, CallFailed):
            return False
        return True

    def close(self) -> None:
        """End whatever still runs."""
        self._threads.shutdown(cancel_futures=True)
        self._payload.close()

    def _run(self, task: Task[T], timeout: float | None) -> T:
        raise NotImplementedError


class ProcessPool(Workers):
    """Local workers. Each has an executor of its own, so that its death harms no other call."""

    def __init__(self, problem: Problem, width: int) -> None:
        super().__init__(problem, width)
        threads = max(loky.cpu_count() // width, 1)
        self._all = [_Process(self._payload, threads) for _ in range(width)]
        self._free: SimpleQueue[_Process] = SimpleQueue()
        for process in self._all:
            self._free.put(process)
        self._cold, self._environment = True, dict(os.environ)

    def refresh(self) -> None:
        """Workers are replaced after any change, since they may have cached what it affects."""
        changed = self._payload.refresh() or self._environment != os.environ
        if changed or any(process.has_edited_modules() for process in self._all):
            self._stop_all()
            self._cold, self._environment = True, dict(os.environ)

    def _run(self, task: Task[T], timeout: float | None) -> T:
        process = self._free.get()
        try:
            if self._cold:
                process.run(_nothing, None)
            if self._cold:  # the first that is up starts those that this round leaves idle
                self._cold = False
                for _ in range(self._free.qsize()):
                    self.submit(_nothing)
            return process.run(task, timeout)
        finally:
            self._free.put(process)

    def close(self) -> None:
        for process in self._all:
            process.closed = True
        self._stop_all()
        super().close()

    def _stop_all(self) -> None:
        with ThreadPoolExecutor(self.width) as threads:
            list(threads.map(_Process.stop, self._all))


class _Process:
    """One worker, started when it is needed and again after its death."""

    def __init__(self, payload: ProblemPayload, threads: int) -> None:
        self._payload, self._threads = payload, str(threads)
        self._live: tuple[Any, Watchdog] | None = None
        self._lock = Lock()
        self.closed = self._busy = False

    def has_edited_modules(self) -> bool:
        """A call may have imported a module that the client has never loaded."""
        return bool(self._live) and self.run(lambda _: modules_edited(), None)

    def run(self, task: Task[T], timeout: float | None, again: bool = True) -> T:
        self._busy = True
        try:
            if not self._live:
                # Starting and loading must not count against the time limit.
                self._payload.deliver(partial(self._send, None), _nothing)
            return self._payload.deliver(partial(self._send, timeout), task)
        except CallFailed:
            self.stop()
            raise
        except BrokenExecutor as error:
            self.stop()
            cause = ", ".join(re.findall(r"[A-Z]{4,}\(-?\d+\)", str(error).rpartition("{")[2]))
            # Someone else may have killed it, through no fault of this state.
            if again and not cause.startswith(_OWN_FAULTS):
                return self.run(task, timeout, again=False)
            message = f"it ended its process: {cause or 'cause unknown'}."
            raise CallFailed(message, "crash") from None
        finally:
            self._busy = False

    def _send(self, timeout: float | None, *call: Any) -> Any:
        with self._lock:
            if self.closed:
                raise CallFailed("it was interrupted.", "transient")
            if not self._live:
                watchdog = Watchdog()
                limits = {name: os.environ.get(name, self._threads) for name in THREAD_VARIABLES}
                variables = limits | watchdog.variables
                executor = loky.ProcessPoolExecutor(1, initializer=gc.disable, env=variables)
                self._live = executor, watchdog
                executor.submit(_initialize_worker)
            future = self._live[0].submit(*call)
        if timeout and not finishes_within(timeout, lambda tick: wait([future], tick).done):
            raise timed_out(timeout)
        return future.result()

    def stop(self) -> None:
        with self._lock:
            if self._live:
                (executor, watchdog), self._live = self._live, None
                timer = Timer(0 if self._busy else SECONDS_TO_LEAVE, watchdog.end)
                timer.start()
                executor.shutdown()
                timer.cancel()
                timer.join()
                watchdog.close()


def _nothing(problem: Problem) -> None:
    """The task that only has a worker started and the problem loaded."""


def _initialize_worker() -> None:
    """In a new worker: leave Ctrl-C to the parent, and standard output to its results."""
    if hasattr(os, "setsid"):
        os.setsid()
    else:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(OSError):
        os.dup2(2, 1)
    # Collecting among the imports, as they load and again at exit, would only delay the run.
    gc.freeze()
    gc.enable()
    for_life = ExitStack()
    for_life.enter_context(programs.held())
    atexit.register(for_life.close)


class ExternalExecutor(Workers):
    """The workers of someone else's executor, which is left running."""

    def __init__(self, problem: Problem, executor: Executor, width: int | None) -> None:
        super().__init__(problem, width or getattr(executor, "_max_workers", 0) or loky.cpu_count())
        self._executor = executor
        self._closed: Future[None] = Future()

    def _run(self, task: Task[T], timeout: float | None) -> T:
        limited = partial(_run_with_timeout, timeout, task) if timeout else task
        return self._payload.deliver(self._send, limited)

    def _send(self, *call: Any) -> Any:
        try:
            future = self._executor.submit(*call)
        except RuntimeError as error:
            raise _stopped(error) from error
        while not wait([future, self._closed], POLL_SECONDS, "FIRST_COMPLETED").done:
            self._require_workers()
        if not future.done():
            future.cancel()
            raise CallFailed("it was interrupted.", "transient")
        try:
            return future.result()
        except BrokenExecutor as error:
            raise _stopped(error) from error

    def _require_workers(self) -> None:
        """Raise if a waiting task can never run. A standard executor does so by itself."""

    def close(self) -> None:
        self._closed.set_result(None)
        super().close()
        # An executor cannot stop a running task, but on this machine its programs can be found.
        end_marked(self._payload.mark)


def _stopped(error: Exception) -> InputError:
    return InputError(
        f"The executor no longer runs calls ({error}). With workers=N alone, SVPEN starts its own "
        "workers and replaces any that die."
    )


def _run_with_timeout(timeout: float, task: Task[T], problem: Problem) -> T:
    """A worker that is not ours cannot be ended at a time limit, so it starts one that can."""
    multiprocessing.current_process().daemon = False
    with closing(ProcessPool(problem, 1)) as own:
        return own.submit(task, timeout).result()


def start_workers(problem: Problem, width: int | None, scheduler: Any, executor: Any) -> Workers:
    client = executor if hasattr(executor, "get_executor") else getattr(executor, "_client", None)
    if scheduler or hasattr(client, "get_executor"):
        from .cluster import Cluster

        return Cluster(problem, scheduler or client, width)
    if executor:
        return ExternalExecutor(problem, executor, width)
    return ProcessPool(problem, width or 1)
