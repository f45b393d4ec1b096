"""No process that SVPEN starts outlives it, however it ends."""

import atexit
import ctypes
import faulthandler
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from secrets import token_hex
from tempfile import gettempdir
from threading import Lock, local
from typing import Any

import psutil

from . import reaper

# A shell waits at a fiftieth of the cost of starting Python, which is needed only after a crash.
_WAIT = ["/bin/sh", "-c", 'read line; exec "$@"', "sh"]
_CRASH_ADVICE = (
    "Error: The run was killed, or compiled code in the simulator crashed Python or called exit "
    "(as a Fortran STOP does). With --workers 1 that costs only its own call. With --out DIR, the "
    "same command resumes and gets past it.\n"
)

# On Windows Ctrl-C reaches all on the console. It must reach programs, since it ends no wait for
# one, but it must spare the watcher.
_APART: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
    _APART = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    # Children inherit this: a crash ends them, and opens no dialog that waits for a click.
    _NO_CRASH_DIALOGS = 0x0001 | 0x0002  # SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX
    _kernel = ctypes.windll.kernel32
    _kernel.SetErrorMode(_kernel.GetErrorMode() | _NO_CRASH_DIALOGS)

thread = local()
"""Its attributes are further marks for all that this thread starts, to cancel it by."""


def new_mark() -> str:
    return token_hex(8)


class ProcessTree:
    """The processes started with `variables` in their environment, and all their descendants.

    They are known by a mark that children inherit, even those that leave their session.
    """

    def __init__(self, within: "ProcessTree | None" = None) -> None:
        self.mark, self._older = new_mark(), psutil.pids()
        outer = [os.environ.get(reaper.VARIABLE, ""), within.mark if within else ""]
        self.variables = {reaper.VARIABLE: " ".join([*outer, *vars(thread).values(), self.mark])}

    def end(self) -> None:
        reaper.end_marked(self.mark, self._older)

    def kill(self, root: subprocess.Popen[bytes]) -> None:
        """End the tree, and also its first process and that one's group, marked or not."""
        self.end()
        reaper.end_group(root.pid)
        root.kill()


class Watchdog(ProcessTree):
    """A tree that ends, and whose `scratch` folder goes, when it is closed or this process dies.

    For the second, a watcher holds a pipe from this process. When that breaks, it prints
    `message` and acts.
    """

    def __init__(self, scratch: bool = False, message: str = "") -> None:
        super().__init__()
        self.scratch = Path(gettempdir(), f"svpen-calls-{self.mark}") if scratch else None
        script = [sys.executable, "-P", reaper.__file__, self.mark]
        if self.scratch:
            script.append(str(self.scratch))
        self._watcher = subprocess.Popen(
            [*_WAIT, *script] if os.name == "posix" else script,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=None if message else subprocess.DEVNULL,
            env=os.environ | {reaper.VARIABLE: reaper.SPARED, reaper.MESSAGE: message},
            **_APART,
        )
        if self.scratch:
            self.scratch.mkdir(mode=0o700)  # only now is it sure to be removed

    def close(self) -> None:
        self.end()
        if self.scratch:
            shutil.rmtree(self.scratch, ignore_errors=True)
        with self._watcher:
            self._watcher.kill()


class SharedWatchdog:
    """One watchdog for all of this process's programs: made when needed, and kept while held."""

    def __init__(self) -> None:
        self._lock, self._holders = Lock(), 0
        self._watchdog: Watchdog | None = None

    def get(self) -> Watchdog:
        with self._lock:
            self._watchdog = self._watchdog or Watchdog(scratch=True)
            return self._watchdog

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if self._watchdog and not self._holders:
                    watchdog, self._watchdog = self._watchdog, None
                    watchdog.close()


programs = SharedWatchdog()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=programs.__init__)  # type: ignore[misc]


@cache
def watch_this_process() -> None:
    """End, when this process does, whatever a simulator that runs inside it may start.

    If that simulator crashes it or calls `exit`, the place is printed and the status is not 0.
    """
    watchdog = Watchdog(message=_CRASH_ADVICE)
    os.environ.update(watchdog.variables)
    atexit.register(watchdog.close)
    faulthandler.enable(2, all_threads=False)
    if os.name == "posix":
        # C's exit() skips Python's exit handlers, so only then is this signal not ignored.
        # A Python callback could wait for ever for the GIL, so both handlers are C's own.
        libc = ctypes.CDLL(None)
        libc.__cxa_atexit(libc["raise"], signal.SIGABRT, None)
        libc.__cxa_atexit(libc.fflush, None, None)
        atexit.register(signal.signal, signal.SIGABRT, signal.SIG_IGN)
        atexit.register(faulthandler.disable)
