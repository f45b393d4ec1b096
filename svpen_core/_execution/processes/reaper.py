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
from pathlib import Path

import psutil

VARIABLE = "SVPEN_PROCESS_MARK"
SPARED = "watcher"
_LIBRARIES = str(Path(os.__file__).parent)
CRASH_FILE = "crash.txt"


def end_marked(mark: str, spare: Iterable[int] = ()) -> None:
    """Kill every process that has inherited `mark`, and its descendants. `spare` are not read."""
    seen, deadline = set(spare), time.monotonic() + 5
    while time.monotonic() < deadline:
        doomed = []
        for pid in set(psutil.pids()) - seen:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if mark in _mark_of(process) and not _tidies_up(process):
                    # A descendant may have emptied its environment.
                    family = [process, *process.children(recursive=True)]
                    # Told apart now: once its parent is dead, a watcher is busy starting Python.
                    doomed += [member for member in family if not _tidies_up(member)]
        if not doomed:
            return
        # Parents first, or one would take its child's death for a failed call.
        for process in sorted(doomed, key=lambda process: (process.create_time(), process.pid)):
            with suppress(psutil.Error, OSError):
                process.kill()
        time.sleep(0.002)


def _tidies_up(process: psutil.Process) -> bool:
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


def _explain_end(trace: str) -> str:
    """Why the parent is gone, from what Python's fault handler wrote as it went."""
    lines = [line.strip() for line in trace.splitlines()]
    finding = "The run was killed, or compiled code in the simulator ended the process."
    if lines:
        own = [line for line in lines if line.startswith("File") and _LIBRARIES not in line]
        place = own[0] if own else "compiled code"
        cause = lines[0].removeprefix("Fatal Python error: ")
        finding = f"The simulator crashed Python ({cause}) at: {place}."
    return (
        f"Error: {finding}\nWith --workers 1 a crash costs only its own call. With --out DIR, the "
        "same command resumes and gets past it."
    )


if __name__ == "__main__":
    sys.stdin.read()
    end_marked(sys.argv[1])
    for folder in sys.argv[2:]:
        with suppress(OSError):
            print(_explain_end(Path(folder, CRASH_FILE).read_text()), file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
