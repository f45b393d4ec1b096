"""The arguments that name a problem, shared by every command that takes one."""

import ctypes
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from threading import current_thread, main_thread
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from .._base.exceptions import InputError
from .._base.registry import registry

if TYPE_CHECKING:
    from .._io.problem_file.document import ProblemFile

ProblemPath = Annotated[Path | None, typer.Argument(metavar="[PROBLEM.toml]", show_default=False)]
Example = Annotated[str | None, typer.Option(metavar="NAME", help="Use an example as the problem.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Set any key, such as data.noise=0.01; none removes it."
    ),
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="The same seed gives the same result.")]
Device = Annotated[str | None, typer.Option(metavar="NAME", help="Where torch runs: cpu or cuda.")]
Workers = Annotated[
    int | None, typer.Option(metavar="N", help="Run this many calls at once, in worker processes.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run calls on this Dask cluster.")
]

# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, in bytes; the second is at its highest.
_MALLOC = {-1: 2**28, -3: 2**25}


@contextmanager
def long_run() -> Iterator[TextIO]:
    """For a command that runs a simulator: gives the stream for its results.

    All else that is printed meanwhile goes to standard error, be it by a simulator's C code or by
    the log. SIGTERM acts like Ctrl-C.
    """
    from .._execution.processes.watchdog import watch_this_process

    log, handler, results = logging.getLogger("svpen"), logging.StreamHandler(), sys.stdout
    with ExitStack() as undo:
        log.addHandler(handler)
        undo.callback(log.removeHandler, handler)
        undo.callback(log.setLevel, log.level)
        log.setLevel(logging.INFO)
        if current_thread() is main_thread():
            ending = getattr(signal, "SIGBREAK", signal.SIGTERM)  # Windows sends no SIGTERM
            undo.callback(signal.signal, ending, signal.signal(ending, signal.default_int_handler))
        if sys.stdout is sys.__stdout__:  # the process is ours alone
            results.flush()
            copy = os.fdopen(os.dup(1), "w", encoding=results.encoding, errors="backslashreplace")
            results = undo.enter_context(copy)
            os.dup2(2, 1)
            watch_this_process()
            _keep_freed_memory()
            undo.callback(os.dup2, results.fileno(), 1)
            if os.name == "posix":
                undo.callback(_flush_c_streams)
        undo.enter_context(redirect_stdout(sys.stderr))
        yield results


def _keep_freed_memory() -> None:
    """By default glibc gives large arrays back at once, and a batch pays for each page again."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for setting, size in _MALLOC.items():
            mallopt(setting, size)


def _flush_c_streams() -> None:
    ctypes.CDLL(None).fflush(None)


def open_problem(
    path: Path | None, example: str | None, overrides: list[str] | None, **options: Any
) -> "ProblemFile":
    """The problem file, with `--set` and then the options that were given laid over it."""
    from .._io.problem_file.document import ProblemFile
    from .._io.problem_file.toml import parse_setting

    if example and path:
        raise InputError("Give a problem file or --example, not both.")
    if example:
        path = registry().load("examples", example) / "problem.toml"
    elif path is None and not overrides:
        raise InputError(
            "Give a problem file, or --example NAME. `svpen list examples` names them."
        )
    elif path and path.is_dir():
        path = path / "problem.toml"
    changes = dict(map(parse_setting, overrides or []))
    return ProblemFile(path, changes | {k: v for k, v in options.items() if v is not None})
