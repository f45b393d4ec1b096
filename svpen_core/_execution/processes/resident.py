"""Compiled code in a process of its own, so that a crash or a hang costs only one call."""

import os
import pickle
import subprocess
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import IO, Any

from ..._base.exceptions import InputError
from ..batch import CallFailed
from ..timeouts import timed_out
from .program import ended_with, last_words, time_limit
from .watchdog import ProcessTree, Watchdog

SERVER = Path(__file__).with_name("server.py")
LOG = "printed.txt"


class Resident:
    """A function that stays loaded in a child process. It is for one thread at a time.

    The child starts with the first call, and again after a crash, a hang or an exception other than
    `CallFailed`. It ends when this object is dropped or closed, or when this process ends in any
    way. A model that uses one is `isolated`.

    Parameters
    ----------
    load
        Is pickled, and called in each new child to give the function. It gets the child's working
        folder, whose files last from one child to the next.
    """

    def __init__(self, load: Callable[[Path], Callable[..., Any]]) -> None:
        self._child = _Child(load)
        self._finalizer = weakref.finalize(self, self._child.close)

    def call(self, *arguments: Any, timeout: float | None = None) -> Any:
        """What the function returns. If it fails, `CallFailed` quotes what it printed last.

        Parameters
        ----------
        *arguments
            They are pickled, as the result is.
        timeout
            The seconds after which the child is ended. Loading does not count.
        """
        return self._child.call(arguments, timeout)

    def close(self) -> None:
        """End the child, and remove its folder."""
        self._finalizer()


class _Child:
    def __init__(self, load: Callable[[Path], Any]) -> None:
        self._load, self._owner, self._lock = load, os.getpid(), Lock()
        self._watchdog: Watchdog | None = None
        self._live: tuple[subprocess.Popen[bytes], ProcessTree] | None = None

    def call(self, arguments: tuple[Any, ...], timeout: float | None) -> Any:
        if self._live and self._live[0].poll() is not None:  # someone has ended it while idle
            self._stop()
        if not self._live:
            self._start()
        return self._ask(arguments, timeout)

    def _start(self) -> None:
        self._watchdog = self._watchdog or Watchdog(scratch=True)
        tree, folder = ProcessTree(self._watchdog), self._watchdog.scratch
        assert folder
        with (folder / LOG).open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", SERVER],
                cwd=folder,
                env=os.environ | tree.variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        self._live = process, tree
        paths = [str(Path(path).absolute()) for path in sys.path]
        self._ask((paths, pickle.dumps(self._load), folder), None)

    def _ask(self, request: Any, timeout: float | None) -> Any:
        assert self._live and self._watchdog and self._watchdog.scratch
        process, log = self._live[0], self._watchdog.scratch / LOG
        assert process.stdin and process.stdout
        try:
            with time_limit(timeout, self._kill) as late:
                answer, error, over = _exchange(request, process.stdin, process.stdout)
        except BaseException:  # such as Ctrl-C, after which the answer would go to the next call
            self._stop()
            raise
        if over or late.is_set():
            self._stop()
        if over and error is None:
            error = timed_out(timeout or 0) if late.is_set() else ended_with(process.returncode)
        if isinstance(error, CallFailed):
            words = last_words(log)
            raise CallFailed(f"{error} It said: {words}" if words else str(error), error.kind)
        if isinstance(error, InputError):
            raise error
        return answer

    def _kill(self) -> None:
        with self._lock:
            if self._live:
                process, tree = self._live
                tree.kill(process)

    def _stop(self) -> None:
        if self._live:
            self._kill()
            with self._lock:
                process, self._live = self._live[0], None
            with suppress(OSError), process:
                pass  # leaving the block closes the pipes, and waits

    def close(self) -> None:
        if os.getpid() == self._owner:  # and not a fork of it
            self._stop()
            if self._watchdog:
                self._watchdog.close()


def _exchange(request: Any, to_child: IO[bytes], from_child: IO[bytes]) -> tuple[Any, Any, bool]:
    """The answer, the error, and whether the child is over."""
    try:
        pickle.dump(request, to_child)
        to_child.flush()
        return pickle.load(from_child)
    except (OSError, EOFError, pickle.UnpicklingError):
        return None, None, True
