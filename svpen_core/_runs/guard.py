"""No process that SVPEN starts outlives it, however it ends."""

import atexit
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from secrets import token_hex
from threading import local
from typing import Self

import psutil

from . import reaper

# A shell waits at a fiftieth of the cost of starting Python, which is needed only after a crash.
_WAIT = ["/bin/sh", "-c", 'read line; exec "$@"', "svpen-watcher"] if os.name == "posix" else []

thread = local()
"""Its attributes are further marks for all that this thread starts, to cancel it by."""


def new_mark() -> str:
    return token_hex(8)


class Guard:
    """Processes started with `variables` in their environment end when the guard is closed.

    They pass the mark on to their children, even to those that leave their session. A watcher
    holds a pipe from this process; if that breaks, it ends them all and removes `scratch`.
    """

    def __init__(self, scratch: Path | None = None) -> None:
        self._mark, self._older = new_mark(), psutil.pids()
        marks = [os.environ.get(reaper.VARIABLE, ""), *vars(thread).values(), self._mark]
        self.variables = {reaper.VARIABLE: " ".join(filter(None, marks))}
        script = [sys.executable, "-P", reaper.__file__, self._mark]
        self._watcher = subprocess.Popen(
            [*_WAIT, *script, *([str(scratch)] if scratch else [])],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {reaper.VARIABLE: reaper.SPARED},
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def end_processes(self) -> None:
        reaper.end_marked(self._mark, self._older)

    def close(self) -> None:
        self.end_processes()
        with self._watcher:
            self._watcher.kill()


@cache
def guard_this_process() -> None:
    """End, when this process does, whatever a simulator that runs inside it may start."""
    guard = Guard()
    os.environ.update(guard.variables)
    atexit.register(guard.close)
