"""Which files Python code opens, as Python's own audit events tell."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any, Literal

Opened = dict[str, Literal["read", "fresh", "written", "appended", "opaque"]]
"""By path; see `watch_files`."""

# The clock that stamps files lags by up to this much.
LAG_SECONDS = 0.02
# Shared memory under /dev/shm holds ordinary files.
_SYSTEM = re.compile(r"/(proc|sys|etc|dev(?!/shm))/")
_OPAQUE = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "sqlite3.connect"}

_opened: ContextVar[Opened | None] = ContextVar("opened", default=None)


@contextmanager
def watch_files() -> Iterator[Opened]:
    """Note the files that this thread opens, and the modules that it imports.

    Yields
    ------
    dict
        Complete when the block ends: for each path, "read", "written", "appended", or "fresh"
        for one that was read after another process had written it meanwhile. The name of an
        event whose effect cannot be seen, such as starting a child process, has "opaque".
    """
    _install_hook()
    opened: Opened = {}
    began, token = time.time() - LAG_SECONDS, _opened.set(opened)
    try:
        yield opened
    finally:
        _opened.reset(token)
        for name, use in list(opened.items()):
            if os.path.isdir(name):  # noqa: PTH112 (it takes any text without raising)
                del opened[name]  # `tempfile` reports its folder as written
            elif use == "read" and not os.path.isfile(name):  # noqa: PTH113
                del opened[name]
            elif use == "read" and not name.endswith(".py") and _modified(name) >= began:
                opened[name] = "fresh"


def _modified(name: str) -> float:
    try:
        return Path(name).stat().st_mtime
    except OSError:  # someone has just removed it
        return time.time()


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_audit_event)


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if (event != "open" and event not in _OPAQUE) or (opened := _opened.get()) is None:
        return
    if event in _OPAQUE:
        opened[event] = "opaque"
        return
    path, _, flags = arguments
    with suppress(TypeError, ValueError, OSError):  # a descriptor, or a half-written bytecode file
        name = str(Path(os.fsdecode(path)).absolute())
        if "__pycache__" in name:
            opened.setdefault(source_from_cache(name), "read")
        elif _SYSTEM.match(name) or flags & os.O_EXCL:
            pass  # a file that this call alone can have made is no one's concern
        elif flags & os.O_APPEND and opened.get(name) != "written":
            opened[name] = "appended"
        elif flags & (os.O_WRONLY | os.O_RDWR):
            opened[name] = "written"
        elif opened.setdefault(name, "read") == "appended":
            opened["log.read"] = "opaque"  # its last line may be another call's
