"""How long a call is waited for, and what the user is told meanwhile."""

import logging
import math
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import TIMEOUT_MAX, Event, Thread, current_thread, main_thread
from time import monotonic
from typing import TYPE_CHECKING

from .batch import Batch, CallFailed, running

if TYPE_CHECKING:
    from .._models.base import ForwardModel

# With no `timeout`, a call has hung once it takes this many times the slowest good one...
MULTIPLE = 50
# ...and this many seconds, which outlasts a stalled disk or a queue for a licence.
LEAST_SECONDS = 60.0
FIRST_REMARK_SECONDS = 20.0
_ADVICE = "If calls can take longer, set the model's timeout."

log = logging.getLogger("svpen")
_watched: list[set["Patience"]] = []


class Patience:
    """The time limit of one model's calls: its own, or else one that its good calls suggest."""

    def __init__(self, model: "ForwardModel") -> None:
        self.fixed = model.time_limit and min(model.time_limit, TIMEOUT_MAX)
        """The limit of a model that needs a worker to enforce it."""
        # Only a limit that the user can overrule is guessed.
        self._unset = all(getattr(member, "_lacks_timeout", False) for member in model._members())
        self._guesses = self._unset and not model.batched
        self._slowest = 0.0
        self._since = self._remark_at = math.inf
        self._warned = False

    @property
    def guess(self) -> float | None:
        """The seconds after which a call that has no limit of its own is taken to hang."""
        known = self._guesses and self._slowest
        return max(LEAST_SECONDS, MULTIPLE * self._slowest) if known else None

    @property
    def waited(self) -> float:
        return monotonic() - self._since

    def exhausted(self, seconds: float) -> bool:
        """A little after the guess, so that a program's own timer, which keeps its folder, wins."""
        return self.guess is not None and seconds > 1.1 * self.guess

    def note(self, finished: Batch) -> None:
        """Learn from good calls, and warn of the first that a guessed limit has ended."""
        if not finished.failures:
            self._slowest = max(self._slowest, finished.seconds)
        for failure in finished.failures.values():
            if _ADVICE in failure.message and not self._warned:
                self._warned = True
                log.warning("%s", failure.message)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """For a call to finish."""
        self._since, self._remark_at = monotonic(), max(FIRST_REMARK_SECONDS, 10 * self._slowest)
        for waiters in _watched:
            waiters.add(self)
        try:
            yield
        finally:
            for waiters in _watched:
                waiters.discard(self)

    def remark(self) -> None:
        """Speak of a long wait, ever less often."""
        if (seconds := self.waited) >= self._remark_at:
            self._remark_at *= 3
            cure = " If it hangs, press Ctrl-C and add --set model.timeout=SECONDS." * self._unset
            if self.guess:
                cure = f" It will be taken to hang at {self.guess:.0f} s; model.timeout sets that."
            log.info("Waiting for a simulator call, for %.0f s now.%s", seconds, cure)


def lateness(seconds: float, guessed: bool) -> str:
    """Why a call was ended."""
    if guessed:
        return f"it was taken to hang, and ended after {seconds:.0f} s. {_ADVICE}"
    return f"it was ended at its time limit of {seconds:g} s."


def is_watched() -> bool:
    return bool(_watched)


@contextmanager
def watching() -> Iterator[None]:
    """Meanwhile long waits are logged, and a function that hangs in this thread is broken off."""
    waiters: set[Patience] = set()
    over = Event()
    # A signal that nothing else uses, and that is harmless once the handler has gone.
    nudge = getattr(signal, "SIGURG", None) if current_thread() is main_thread() else None

    def watch() -> None:
        while not over.wait(FIRST_REMARK_SECONDS / 20):
            for patience in waiters.copy():
                patience.remark()
                if nudge and patience.exhausted(patience.waited):
                    signal.pthread_kill(main_thread().ident or 0, nudge)

    def break_off(*_: object) -> None:
        for patience in waiters.copy() if running.get(None) else ():
            if patience.exhausted(seconds := patience.waited):
                raise CallFailed(lateness(seconds, guessed=True))

    with ExitStack() as undo:
        if nudge:
            undo.callback(signal.signal, nudge, signal.signal(nudge, break_off))
        Thread(target=watch, daemon=True).start()
        undo.callback(over.set)
        _watched.append(waiters)
        undo.callback(_watched.pop)
        yield
