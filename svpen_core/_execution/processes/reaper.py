"""Ends marked processes. Run as a script, it waits until its parent is gone, and then does so.

It imports nothing from SVPEN, so that it starts quickly and works from any folder.
"""

import os
import shutil
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

VARIABLE = "SVPEN_PROCESS_MARK"
SPARED = "watcher"
MESSAGE = "SVPEN_WATCHER_MESSAGE"
# Killing is repeated until no marked process is left, since one may have just started another.
MAX_SECONDS, PAUSE_SECONDS = 5, 0.002


def end_marked(mark: str, spare: Iterable[int] = ()) -> None:
    """Kill every process that has inherited `mark`, and its descendants. `spare` are skipped."""
    seen, deadline = set(spare), time.monotonic() + MAX_SECONDS
    while time.monotonic() < deadline:
        marked = []
        for pid in set(psutil.pids()) - seen:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if mark in _mark_of(process) and not _ends_by_itself(process):
                    # A descendant may have emptied its environment.
                    tree = [process, *process.children(recursive=True)]
                    # Sorted out before any kill, since a watcher that is waking cannot be read.
                    marked += [member for member in tree if not _ends_by_itself(member)]
        if not marked:
            return
        # Parents first, or one would take its child's death for a failed call.
        for process in sorted(marked, key=lambda process: (process.create_time(), process.pid)):
            with suppress(psutil.Error, OSError):
                process.kill()
        time.sleep(PAUSE_SECONDS)


def _ends_by_itself(process: psutil.Process) -> bool:
    """Watchers and Python's resource trackers end by themselves, once their work is done."""
    with suppress(psutil.Error, OSError):
        tracker = any(".resource_tracker import main" in word for word in process.cmdline())
        return tracker or _mark_of(process) == SPARED
    return False


def end_group(pid: int) -> None:
    """Kill the process group that `pid` leads."""
    with suppress(OSError, AttributeError):
        os.killpg(pid, signal.SIGKILL)


def _mark_of(process: psutil.Process) -> str:
    return process.environ().get(VARIABLE, "")


if __name__ == "__main__":
    sys.stdin.read()
    with suppress(OSError):  # no one may be left to read it
        os.write(2, os.environ.get(MESSAGE, "").encode())
    end_marked(sys.argv[1])
    for folder in sys.argv[2:]:
        shutil.rmtree(folder, ignore_errors=True)
