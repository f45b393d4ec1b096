"""No process that SVPEN starts outlives it, however it ends."""

import atexit
import faulthandler
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from secrets import token_hex
from tempfile import gettempdir
from threading import Lock, local

import psutil

from . import reaper

# A shell waits at a fiftieth of the cost of starting Python, which is needed only after a crash.
_WAIT = ["/bin/sh", "-c", 'read line; exec "$@"', "svpen-watcher"] if os.name == "posix" else []

thread = local()
"""Its attributes are further marks for all that this thread starts, to cancel it by."""


def new_mark() -> str:
    return token_hex(8)


class Family:
    """The processes started with `variables` in their environment, and all their descendants.

    They are known by a mark that children inherit, even those that leave their session.
    """

    def __init__(self, within: "Family | None" = None) -> None:
        self.mark, self._older = new_mark(), psutil.pids()
        outer = [os.environ.get(reaper.VARIABLE, ""), within.mark if within else ""]
        self.variables = {reaper.VARIABLE: " ".join([*outer, *vars(thread).values(), self.mark])}

    def end(self) -> None:
        reaper.end_marked(self.mark, self._older)


class Guard(Family):
    """A family that ends, and whose `scratch` folder goes, when it is closed or this process dies.

    For the second, a watcher holds a pipe from this process, and acts when that breaks.
    """

    def __init__(self, scratch: str = "", speaks: bool = False) -> None:
        super().__init__()
        self.scratch = Path(gettempdir(), f"svpen-{scratch}-{self.mark}") if scratch else None
        script = [sys.executable, "-P", reaper.__file__, self.mark]
        self._watcher = subprocess.Popen(
            [*_WAIT, *script, *([str(self.scratch)] if self.scratch else [])],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=None if speaks else subprocess.DEVNULL,
            env=os.environ | {reaper.VARIABLE: reaper.SPARED},
            start_new_session=True,
        )
        if self.scratch:
            self.scratch.mkdir(mode=0o700)  # only now is it sure to be removed

    def close(self) -> None:
        self.end()
        if self.scratch:
            shutil.rmtree(self.scratch, ignore_errors=True)
        with self._watcher:
            self._watcher.kill()


class SharedGuard:
    """One guard for all of this process's programs: made when needed, and kept while held."""

    def __init__(self) -> None:
        self._lock, self._holders = Lock(), 0
        self._guard: Guard | None = None

    def get(self) -> Guard:
        with self._lock:
            self._guard = self._guard or Guard("calls")
            return self._guard

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if self._guard and not self._holders:
                    guard, self._guard = self._guard, None
                    guard.close()


programs = SharedGuard()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=programs.__init__)  # type: ignore[misc]


@cache
def guard_this_process() -> None:
    """End, when this process does, whatever a simulator that runs inside it may start.

    If that simulator crashes it, the watcher says so.
    """
    guard = Guard("run", speaks=True)
    assert guard.scratch
    faulthandler.enable((guard.scratch / reaper.CRASH_FILE).open("w"), all_threads=False)
    os.environ.update(guard.variables)
    atexit.register(guard.close)
