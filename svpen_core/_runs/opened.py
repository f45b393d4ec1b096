"""Which files a Python simulator reads, as Python's own audit events tell."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, Literal

Opened = dict[str, Literal["read", "written", "fresh"]]
"""By path. A fresh file was only read, but someone else wrote it during the call."""

# The clock that stamps files lags by up to this much.
LAG_SECONDS = 0.02
_NO_DATA = (".py", ".pyc")
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/")

_seen: ContextVar[Opened | None] = ContextVar("seen", default=None)


@contextmanager
def noting(opened: Opened) -> Iterator[None]:
    """Add the files that this thread opens meanwhile."""
    _listen()
    seen: Opened = {}
    began, token = time.time(), _seen.set(seen)
    try:
        yield
    finally:
        _seen.reset(token)
        for name, use in seen.items():
            with suppress(OSError, ValueError):
                if Path(name).is_file():
                    older = Path(name).stat().st_mtime < began - LAG_SECONDS
                    opened[name] = "fresh" if use == "read" and not older else use


@cache
def _listen() -> None:
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (seen := _seen.get()) is not None:
        path, _, flags = arguments
        with suppress(TypeError, OSError):  # a descriptor in place of a path
            name = str(Path(os.fsdecode(path)).absolute())
            if not name.endswith(_NO_DATA) and not name.startswith(_SYSTEM):
                writes = flags & (os.O_WRONLY | os.O_RDWR)
                seen[name] = "written" if writes else seen.get(name, "read")
