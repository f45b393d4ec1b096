"""Finds calls that may have disturbed each other, by writing to one file at the same time."""

import logging
import os
from contextlib import suppress
from itertools import islice
from pathlib import Path
from socket import gethostname
from threading import get_ident
from typing import TYPE_CHECKING

from .batch import Batch, run_batch

if TYPE_CHECKING:
    from .._spec.problem import Problem

# Of a working folder that holds more files than this, the rest are not looked at.
MAX_LISTED = 2000
# Calls may each write a file with a new name, so only this many names are kept.
MAX_REMEMBERED = 10_000

log = logging.getLogger("svpen")


def run_beside_others(problem: "Problem", batch: Batch) -> Batch:
    """In a worker: `run_batch`, which also tells who ran it and which files changed meanwhile."""
    batch.worker = f"{gethostname()} {os.getpid()} {get_ident()}"
    before = _listing()
    run_batch(problem, batch)
    # Compiled code opens files unseen by Python. A file that only grows is a log.
    for name, (modified, size) in _listing().items():
        if name in before and modified != before[name][0] and size <= before[name][1]:
            batch.changed.append(name)
    return batch


def _listing() -> dict[str, tuple[int, int]]:
    """The time and size of each file in the working folder."""
    found = {}
    with suppress(OSError), os.scandir(Path.cwd()) as entries:
        for entry in islice(entries, MAX_LISTED):
            with suppress(OSError):
                if entry.is_file():
                    found[entry.path] = entry.stat().st_mtime_ns, entry.stat().st_size
    return found


class ScratchFiles:
    """The files that more than one worker overwrites."""

    def __init__(self) -> None:
        self.shared: set[str] = set()
        self._writers: dict[str, str] = {}
        self._witnesses: dict[str, str] = {}

    def overwritten(self, part: Batch) -> set[str]:
        """The files that these calls wrote, or may have written."""
        seen = {name for name, use in (part.opened or {}).items() if use in ("written", "fresh")}
        return seen | (set(part.changed) - self._writers.keys())

    def note(self, part: Batch) -> None:
        for name in self.overwritten(part):
            known = self._writers if name in (part.opened or {}) else self._witnesses
            if known.setdefault(name, part.worker) != part.worker:
                self.shared.add(name)
            if len(known) > MAX_REMEMBERED:
                del known[next(iter(known))]

    def warn(self, names: set[str]) -> None:
        log.warning(
            "Calls on different workers write to %s, so they are run one at a time. To run them "
            "side by side, give each call files of its own, as in a tempfile.TemporaryDirectory.",
            min(names),
        )
