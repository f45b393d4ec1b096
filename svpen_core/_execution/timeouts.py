"""Waiting for calls. Only a limit that the user has set ends one: slow is not hung."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from threading import Event, Thread
from time import monotonic
from typing import TypeVar

from .batch import CallFailed

# Time is added up in steps this long, so that a suspension counts as one step at most.
TICK_SECONDS = 0.25
# A wait is reported after this long, and this many times the slowest call so far...
FIRST_REMARK_SECONDS = 20.0
SLOWEST_MULTIPLE = 10
# ...and again each time that it has grown by this factor.
REMARK_GROWTH = 3
POLLS_BEFORE_A_REMARK = 20

T = TypeVar("T")
log = logging.getLogger("svpen")


def finishes_within(seconds: float, wait: Callable[[float], object]) -> bool:
    """Whether `wait(timeout)` gives true in so many seconds, not counting time spent suspended."""
    left = seconds
    while left > 0:
        began, tick = monotonic(), min(left, TICK_SECONDS)
        if wait(tick):
            return True
        left -= min(monotonic() - began, 2 * tick)
    return False


def next_from(queue: SimpleQueue[T]) -> T:
    """As `queue.get()`, which on Windows no Ctrl-C can interrupt."""
    while True:
        with suppress(Empty):
            return queue.get(timeout=TICK_SECONDS)


def timed_out(seconds: float) -> CallFailed:
    return CallFailed(f"it was ended at its time limit, a timeout of {seconds:g} s.", "timeout")


class Waiting:
    """Logs when a call takes far longer than those before it."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._slowest = self._remark_at = 0.0

    def __enter__(self) -> None:
        self._remark_at = max(FIRST_REMARK_SECONDS, SLOWEST_MULTIPLE * self._slowest)
        self._since = monotonic()

    def __exit__(self, *_: object) -> None:
        if self._since is not None:
            self._slowest = max(self._slowest, monotonic() - self._since)
        self._since = None

    @contextmanager
    def reported(self, cause_known: Callable[[], bool]) -> Iterator[None]:
        """Meanwhile a thread logs long waits, unless their cause has been named already."""
        over = Event()

        def watch() -> None:
            while not over.wait(FIRST_REMARK_SECONDS / POLLS_BEFORE_A_REMARK):
                since = self._since
                if since is not None and monotonic() - since >= self._remark_at:
                    self._remark_at *= REMARK_GROWTH
                    if not cause_known():
                        log.info(
                            "Waiting for a simulator call, for %.0f s now. If it hangs, press "
                            "Ctrl-C and add --set model.timeout=SECONDS.",
                            monotonic() - since,
                        )

        Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            over.set()
