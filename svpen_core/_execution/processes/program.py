"""One run of an external program."""

import errno
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from threading import Event, Thread

from ..._base.exceptions import InputError
from ..batch import CallFailed
from ..timeouts import finishes_within, timed_out
from .guard import Family
from .reaper import end_group

STDOUT, STDERR = "stdout.txt", "stderr.txt"
# What a person or the system sends, as opposed to what a program brings on itself.
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGXFSZ")
_UNRUNNABLE = (errno.ENOENT, errno.EACCES, errno.ENOEXEC)


def run_program(
    words: Sequence[str],
    folder: Path,
    stdin: Path | None,
    variables: Mapping[str, str],
    timeout: float | None,
    family: Family,
) -> None:
    """Raise `CallFailed` unless it ends with status 0 within `timeout`.

    Nothing of it is left running.
    """
    with ExitStack() as files:
        try:
            process = subprocess.Popen(
                words,
                cwd=folder,
                env={**os.environ, **variables, **family.variables},
                stdin=files.enter_context(stdin.open("rb")) if stdin else subprocess.DEVNULL,
                stdout=files.enter_context((folder / STDOUT).open("wb")),
                stderr=files.enter_context((folder / STDERR).open("wb")),
                start_new_session=True,
            )
        except OSError as error:
            if error.errno not in _UNRUNNABLE:
                raise
            raise InputError(
                f"{words[0]} cannot be run: {error.strerror}. A script needs a first line such as "
                "#!/bin/sh, and a worker on another machine needs the program under this path."
            ) from None
    late, over = Event(), Event()

    def end() -> None:
        family.end()
        end_group(process.pid)
        process.kill()

    def watch(seconds: float) -> None:
        if not finishes_within(seconds, over.wait):
            late.set()
            end()

    # `wait(timeout)` polls, which would add up to 50 ms to every call.
    try:
        if timeout:
            Thread(target=watch, args=[timeout], daemon=True).start()
        status = process.wait()
    finally:
        over.set()
        end()
        process.wait()
    if timeout and late.is_set() and status:
        raise timed_out(timeout)
    if status < 0:
        name = next((s.name for s in signal.Signals if s == -status), f"signal {-status}")
        raise CallFailed(
            f"it was ended by {name}.", "transient" if name in _FROM_OUTSIDE else "failed"
        )
    if status:
        raise CallFailed(f"it ended with status {status}.")


def last_words(path: Path) -> str:
    """The end of what a program printed, on one line."""
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 400, 0))
        lines = file.read(400).decode(errors="replace").splitlines()
    words = " ".join(" ".join(lines[-4:]).split())
    return words and f'"{words}".'
