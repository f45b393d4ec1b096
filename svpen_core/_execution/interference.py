"""Finds calls that disturb each other when they run side by side, as through a scratch file.

A file that Python opens for writing on two workers is proof enough. What Python cannot see leaves
signs, and on a sign the suspect call is run again alone. A run without signs costs no call.
"""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from operator import attrgetter
from pathlib import Path
from socket import gethostname
from threading import get_ident
from typing import TYPE_CHECKING, Literal

import numpy as np

from .batch import Batch, disagreement, rounding_error
from .calling import run_batch

if TYPE_CHECKING:
    from .._spec.model import ForwardModel
    from .._spec.problem import Problem

Sign = Literal["same output", "opaque", "changed file"]
"""Two states gave one output; a call used something that cannot be watched, such as a child
process; or a file that no call opened was overwritten."""

# Each sign is tested once, or this often if calls are quick...
QUICK_TESTS, QUICK_SECONDS = 8, 0.1
# ...and then in this share of the rounds.
TESTED_SHARE = 0.02
# A random simulator is disturbed if a call differs this many times more than two lone ones do.
SCATTER_MULTIPLE = 100
# Of a folder that holds more files than this, the rest are not looked at.
MAX_LISTED = 2000
# Calls may each write a file with a new name, so only this many names are kept.
MAX_REMEMBERED = 10_000

log = logging.getLogger("svpen")


class Disturbed(Exception):
    """The calls so far cannot be trusted. Later ones run one at a time."""


def run_beside_others(problem: "Problem", batch: Batch) -> Batch:
    """In a worker: `run_batch`, which also tells who ran it and when."""
    batch.worker, batch.began = f"{gethostname()} {os.getpid()} {get_ident()}", time.time()
    return run_batch(problem, batch)


class Interference:
    """Is shown the parts of each parallel round as they finish."""

    def __init__(self, model: "ForwardModel") -> None:
        self.model = model
        self.found = False
        self.suspects: dict[Sign, list[Batch]] = {}
        self._tests: Counter[Sign] = Counter()
        self._rounds = 0.0
        # The worker that first wrote each file.
        self._writers: dict[str, str] = {}
        self._listing: dict[str, tuple[int, int]] | None = None
        # Of the present round: the part and the state that gave each output, by its hash; the part
        # that finished last; and the latest during which another began.
        self._outputs: dict[int, tuple[Batch, bytes]] = {}
        self._latest: Batch | None = None
        self._overlapped: Batch | None = None

    def begin_round(self) -> None:
        self._outputs, self.suspects, self._latest, self._overlapped = {}, {}, None, None
        if self._listing is None:
            self._listing = self._list_files()

    def note(self, part: Batch, width: int) -> None:
        self._rounds += 1 / width
        uses = part.opened or {}
        for name in [name for name, use in uses.items() if use in ("written", "fresh")]:
            if self._writers.setdefault(name, part.worker) != part.worker:
                self._serialise(f"write to {name}")
            if len(self._writers) > MAX_REMEMBERED:
                del self._writers[next(iter(self._writers))]
        if part.outputs is None:
            return
        # The rows of a batched model come from one call, so the first stands for all.
        rows = range(1 if self.model.batched else len(part.states))
        for row in (row for row in rows if row not in part.failures):
            state, output = part.states[row].tobytes(), hash(part.outputs[row].tobytes())
            other, other_state = self._outputs.setdefault(output, (part, state))
            if other is not part and other_state != state:
                self._suspect("same output", other, part)
        if self._latest:
            # Of two calls at once, the first is the one whose file is overwritten.
            first, second = sorted([self._latest, part], key=attrgetter("began"))
            if second.began < first.began + first.seconds:
                self._overlapped = first
                if "opaque" in uses.values():
                    self._suspect("opaque", first)
        self._latest = part

    def test(self, run_alone: Callable[[Batch], Batch]) -> None:
        """Run the suspects again, now that nothing else is running."""
        if (overwritten := self._overwritten()) and self._overlapped:
            self._suspect("changed file", self._overlapped)
        suspects, self.suspects = self.suspects, {}
        self._tests.update(suspects.keys())
        for part in {id(part): part for parts in suspects.values() for part in parts}.values():
            alone = run_alone(part)
            if (gap := _gap(part, alone)) <= rounding_error(self.model):
                continue
            if gap > SCATTER_MULTIPLE * _gap(alone, run_alone(part)):
                overwritten = overwritten or self._overwritten()  # the lone calls may show it
                self._serialise(f"write to {overwritten}" if overwritten else "disturb each other")

    def _suspect(self, sign: Sign, *parts: Batch) -> None:
        at_first = QUICK_TESTS if parts[0].seconds < QUICK_SECONDS else 1
        if self._tests[sign] < at_first + int(TESTED_SHARE * self._rounds):
            self.suspects.setdefault(sign, list(parts))

    def _serialise(self, cause: str) -> None:
        self.found = True
        log.warning(
            "Calls on different workers %s, so they are run one at a time. To run them side by "
            "side, give each call files of its own, as in a tempfile.TemporaryDirectory.",
            cause,
        )
        raise Disturbed

    def _overwritten(self) -> str:
        """A file that has changed unseen since the last look. One that has grown is a log."""
        before, self._listing = self._listing or {}, self._list_files()
        for name in before.keys() & self._listing.keys() - self._writers.keys():
            (time_before, size_before), (modified, size) = before[name], self._listing[name]
            if modified != time_before and size <= size_before:
                return name
        return ""

    def _list_files(self) -> dict[str, tuple[int, int]]:
        """The time and size of the files in the working folder, and beside the model's own."""
        beside = {str(file.parent) for file in self.model.input_files()} - set(os.get_exec_path())
        found = {}
        for folder in beside | {str(Path.cwd())}:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in islice(entries, MAX_LISTED):
                    with suppress(OSError):
                        if entry.is_file():
                            found[entry.path] = entry.stat().st_mtime_ns, entry.stat().st_size
        return found


def _gap(first: Batch, second: Batch) -> float:
    """The disagreement of two runs at the same states, where both gave an output."""
    if first.outputs is None or second.outputs is None or first.layout != second.layout:
        return 0.0
    good = ~np.isnan(first.outputs[:, 0] + second.outputs[:, 0])
    return disagreement(first.outputs[good].T, second.outputs[good].T, first.layout)
