"""One run of an external program."""

import errno
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from tempfile import mkdtemp
from threading import Event, Thread

from ..._base.exceptions import InputError
from ..batch import CallFailed
from ..timeouts import finishes_within, timed_out
from .watchdog import ProcessTree, programs

STDOUT, STDERR = "stdout.txt", "stderr.txt"
# What a person or the system sends, as opposed to what a program brings on itself.
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGXFSZ")
# Windows has no signals: these exit statuses say the same.
_WINDOWS_ENDS = {
    0xC0000005: "an access violation",
    0xC00000FD: "a stack overflow",
    0xC0000135: "the lack of a DLL",
    0xC000013A: "SIGINT",
    0xC0000409: "an abort",
}
# How much of what a failed program printed last is quoted.
QUOTED_BYTES, QUOTED_LINES = 400, 4
_UNRUNNABLE = (errno.ENOENT, errno.EACCES, errno.ENOEXEC)


def program_session() -> AbstractContextManager[None]:
    """For `ForwardModel.session`: the calls inside it share one watcher process."""
    return programs.held()


@contextmanager
def call_folder() -> Iterator[Path]:
    """A fresh folder for one call. It is removed afterwards, even if this process is killed."""
    with programs.held():
        folder = Path(mkdtemp(prefix="call-", dir=programs.get().scratch))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def run_program(
    words: Sequence[str],
    folder: Path,
    stdin: Path | None,
    variables: Mapping[str, str],
    timeout: float | None,
) -> None:
    """Run a program with no shell, and leave nothing of it running.

    It raises `CallFailed` unless the status is 0. What the program prints is left in the folder,
    in `stdout.txt` and `stderr.txt`.

    Parameters
    ----------
    words
        The program and its arguments.
    folder
        Its working folder, from `call_folder`.
    stdin
        A file to give it as standard input.
    variables
        Further environment variables.
    timeout
        The seconds after which it is ended.
    """
    tree = ProcessTree(programs.get())
    with ExitStack() as files:
        try:
            process = subprocess.Popen(
                words,
                cwd=folder,
                env={**os.environ, **variables, **tree.variables},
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

    try:
        with time_limit(timeout, lambda: tree.kill(process)) as late:
            status = process.wait()
    finally:
        tree.kill(process)
        process.wait()
    if status:
        raise timed_out(timeout) if timeout and late.is_set() else ended_with(status)


@contextmanager
def time_limit(seconds: float | None, end: Callable[[], None]) -> Iterator[Event]:
    """If the block takes longer than this, the event that it is given is set and `end` is called.

    A thread keeps the time, since `Popen.wait(timeout)` polls and would add 50 ms to a call.
    """
    late, over = Event(), Event()

    def watch(seconds: float) -> None:
        if not finishes_within(seconds, over.wait):
            late.set()
            end()

    try:
        if seconds:
            Thread(target=watch, args=[seconds], daemon=True).start()
        yield late
    finally:
        over.set()


def ended_with(status: int) -> CallFailed:
    """The failure of a call whose process has this exit status."""
    if status < 0:
        name = next((s.name for s in signal.Signals if s == -status), f"signal {-status}")
    elif not (name := _WINDOWS_ENDS.get(status, "")):
        return CallFailed(f"it ended with status {status}.")
    return CallFailed(
        f"it was ended by {name}.", "transient" if name in _FROM_OUTSIDE else "failed"
    )


def last_words(path: Path) -> str:
    """The end of what a program has printed, on one line and in quotes; "" if there is nothing.

    Parameters
    ----------
    path
        The file that it printed to.
    """
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - QUOTED_BYTES, 0))
        lines = file.read(QUOTED_BYTES).decode(errors="replace").splitlines()
    words = " ".join(" ".join(lines[-QUOTED_LINES:]).split())
    return words and f'"{words}".'
