"""Workers on a Dask cluster."""

import logging
from concurrent.futures import CancelledError
from functools import partial
from threading import Event, Lock, Thread
from time import monotonic
from typing import Any

from ..._base.exceptions import InputError
from ..._spec.problem import Problem
from ..batch import CallFailed
from ..processes import reaper, watchdog
from .pools import POLL_SECONDS, ExternalExecutor

try:
    import distributed
except ImportError:
    raise InputError(
        "A scheduler needs Dask, here and on every worker: pip install distributed"
    ) from None

SECONDS_TO_CONNECT = 10
# A queue may take this long to start a worker...
SECONDS_FOR_A_WORKER = 600
# ...and Dask's own nanny this long to replace one that died.
SECONDS_TO_RESTART = 30
# How often a worker looks whether its task has been cancelled.
CANCEL_POLL_SECONDS = 0.2

log = logging.getLogger("svpen")


class Cluster(ExternalExecutor):
    """Dask runs the task of a lost worker again elsewhere. `where` is an address or a client."""

    def __init__(self, problem: Problem, where: Any, width: int | None) -> None:
        self._own = isinstance(where, str)
        self._client = _connect(where) if self._own else where
        self._poll_lock, self._polled, self._empty_since = Lock(), 0.0, 0.0
        try:
            if not self._client.nthreads():
                log.warning("The scheduler has no worker yet. Waiting for `dask worker ADDRESS`.")
                self._client.wait_for_workers(1, SECONDS_FOR_A_WORKER)
            threads = sum(self._client.nthreads().values())
        except BaseException:
            self._leave()
            raise
        super().__init__(problem, self._client.get_executor(pure=False), width or threads)

    def _send(self, *call: Any) -> Any:
        try:
            return super()._send(partial(_cancellable, *call))
        except distributed.KilledWorker:
            raise CallFailed("it ended every Dask worker that tried it.", "transient") from None
        except ImportError as error:
            raise InputError(f"Every Dask worker needs SVPEN and its plugins: {error}") from None
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise InputError(
                "The connection to the Dask scheduler is lost. With an output folder, the same "
                "command goes on from the calls that have finished."
            ) from None

    def _require_workers(self) -> None:
        with self._poll_lock:  # every waiting call asks, and one poll serves them all
            if monotonic() - self._polled > POLL_SECONDS / 2:
                absent, self._polled = not self._client.nthreads(), monotonic()
                if absent and not self.absent:
                    self._empty_since = monotonic()
                    log.warning("Every Dask worker has died or left. Waiting for a new one.")
                self.absent = absent
        # A client that manages its cluster asks the queue for new workers by itself.
        limit = SECONDS_FOR_A_WORKER if self._client.cluster else SECONDS_TO_RESTART
        if self.absent and monotonic() - self._empty_since > limit:
            raise InputError(
                f"The Dask scheduler has had no worker for {limit} s. Their logs say why they "
                "ended. Start new ones; with an output folder, the same command then goes on "
                "from the calls that have finished."
            )

    def close(self) -> None:
        super().close()
        self._leave()

    def _leave(self) -> None:
        if self._own:
            # A client that has lost its scheduler logs a traceback as it closes.
            with distributed.utils.silence_logging_cmgr(logging.CRITICAL):
                self._client.close()


def _connect(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}: {error}. Start one with `dask scheduler`, "
            "and give the address that it prints."
        ) from None


def _cancellable(function: Any, *arguments: Any) -> Any:
    """Dask lets a task run on after its client has gone; the task's processes must not."""
    worker, done = distributed.get_worker(), Event()
    task = worker.state.tasks[worker.get_current_task()]
    mark = watchdog.thread.task = watchdog.new_mark()

    def watch() -> None:
        while not done.wait(CANCEL_POLL_SECONDS):
            if task.state == "cancelled":
                reaper.end_marked(mark)

    Thread(target=watch, daemon=True).start()
    try:
        return function(*arguments)
    finally:
        done.set()
