"""One run of an external program."""

import errno
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from tempfile import mkdtemp
from threading import Event, Thread

from ..._base.exceptions import InputError
from ..batch import CallFailed
from ..timeouts import finishes_within, timed_out
from .reaper import end_group
from .watchdog import ProcessTree, programs

STDOUT, STDERR = "stdout.txt", "stderr.txt"
# What a person or the system sends, as opposed to what a program brings on itself.
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGXFSZ")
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
    late, over = Event(), Event()

    def end() -> None:
        tree.end()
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
