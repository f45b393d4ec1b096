"""The calls of one model on disk: JSON lines, only ever appended, in a file for each session.

No two processes write to one file, so there are no locks, and a network drive is as safe as any.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.exceptions import InputError
from .batch import Batch
from .identity import file_digest
from .journal_lines import JACOBIAN, decode, encode, parse_line, to_line
from .opened import Opened
from .sources import is_installed

# Version 1 has the same lines, but no mark of a clean end, and another name for its folder.
VERSION = 2
# Past this size, calls are left out if running them again is about as quick as reading them.
ALLOWANCE = 32 * 2**20
QUICK_SECONDS = 0.01
QUICK_BYTES_A_SECOND = 2**20
# Disk held back, so that calls that finish as the disk fills can still be written.
LEAST_RESERVE = 2**12
MAX_RESERVE = 2**28
# What a line takes beside its outputs, roughly.
LINE_BYTES = 200
# Calls that took this long are worth waiting for the disk.
SYNC_SECONDS = 0.5


class Place(NamedTuple):
    """Where a call is written."""

    file: int
    offset: int
    row: int
    failed: bool


class Journal:
    """Finds calls by their state. States come and go with their columns in the order of `names`."""

    def __init__(self, folder: Path, names: Sequence[str], width: int = 1) -> None:
        self.folder, self._names, self._width = folder, list(names), width
        self._order = np.argsort(self._names)
        self._places: dict[bool, dict[bytes, Place]] = {False: {}, True: {}}
        self._runs: dict[str, dict[str, int]] = {}
        self._sizes: dict[int, int] = {}
        self._began: dict[int, int] = {}
        self._file: IO[bytes] | None = None
        self._reserve: IO[bytes] | None = None
        self._number = 0
        self._cached: tuple[tuple[int, int], Batch] | None = None
        self.fault = ""
        """Why no further call could be kept, if that is so."""
        # The digest of each file that calls read in its own place, or None if they write to it.
        self._inputs: dict[str, str | None] = {}
        # Files beside the output folder are named from there, so that both can move together.
        self._home = folder.parent.parent.parent
        self._limits = ""
        self.resumed = self.migrated = False
        self.broken_off = False
        """The process that wrote last was killed, or crashed."""
        self.crashes = False
        """Some call has ended the process that it ran in."""
        self.selective = False
        """Quick calls are no longer kept."""
        numbers = [int(file.stem) for file in folder.glob("*.jsonl") if file.stem.isdecimal()]
        for number in sorted(numbers):
            self._index(number)

    def __len__(self) -> int:
        return sum(map(len, self._places.values()))

    def begin(self, run: str) -> None:
        """Start the run with this key or, if it is known, go back to what it began with."""
        self.resumed = run in self._runs
        began = self._runs.setdefault(run, {str(n): size for n, size in self._sizes.items()})
        self._began = {int(number): size for number, size in began.items()}
        if not self.resumed:
            self._write({"run": run, "began_with": began})
            if self.fault:
                raise InputError(self.fault)

    def note_files(self, opened: Opened) -> None:
        """Remember what the inputs hold. A file that a call has written is never one again."""
        news: dict[str, str | None] = {}
        for name, use in opened.items():
            file = Path(name)
            key = str(file.relative_to(self._home)) if file.is_relative_to(self._home) else name
            # A file that is fresh when first seen is the output of a program that the call ran.
            # One that turns fresh later has been edited, which the next start will see.
            if key not in self._inputs and use != "opaque" and not is_installed(name):
                news[key] = file_digest(file) if use == "read" else None
            elif use in ("written", "appended") and self._inputs.get(key):
                news[key] = None
        if news:
            self._write({"inputs": news})

    def changed_inputs(self) -> list[Path]:
        held = {self._home / key: digest for key, digest in self._inputs.items() if digest}
        return [file for file, digest in held.items() if file_digest(file) != digest]

    def is_earlier(self, place: Place) -> bool:
        """The call was there before this run first began."""
        return place.offset < self._began.get(place.file, 0)

    def places(self) -> list[Place]:
        """Every call, the oldest first."""
        return sorted(place for known in self._places.values() for place in known.values())

    def find(self, states: Array, jacobian: bool) -> list[Place | None]:
        return [*map(self._places[jacobian].get, _keys(states[:, self._order]))]

    def read(self, place: Place) -> Batch:
        """The batch that holds this call."""
        if not self._cached or self._cached[0] != place[:2]:
            record = None
            with suppress(OSError), self._path(place.file).open("rb") as file:
                file.seek(place.offset)
                record = parse_line(file.readline())
            if record is None:
                raise InputError(
                    f"{self.folder} was changed during the run. Run the command again."
                )
            self._cached = place[:2], decode(record, np.argsort(self._order))
        return self._cached[1]

    def add(self, batch: Batch) -> None:
        if batch.opened:
            self.note_files(batch.opened)
        size = sum(array.nbytes for array in (batch.outputs, batch.jacobian) if array is not None)
        quick = min(QUICK_SECONDS * len(batch.states), (size + LINE_BYTES) / QUICK_BYTES_A_SECOND)
        if batch.seconds < quick and sum(self._sizes.values()) + size > ALLOWANCE:
            self.selective = True
        else:
            self._write(encode(batch, self._order), sync=batch.seconds > SYNC_SECONDS)

    def forget_failures(self) -> None:
        """Let the next run try every failed call again."""
        if any(place.failed for known in self._places.values() for place in known.values()):
            self._write({"forget": "failures"})

    def retract_own_calls(self) -> None:
        """Let no run use the calls that have been written to the present file."""
        self._write({"retract": True})

    def limit_calls(self, limits: str) -> None:
        """Good calls hold under any time limit, but failed ones only under the same."""
        if limits != self._limits:
            self.forget_failures()
            self._write({"limits": limits})

    def ignore_calls(self) -> None:
        """Offer none of the calls so far to this run, but keep them for the next."""
        self._places = {False: {}, True: {}}

    def set_aside(self) -> Path:
        """Move the whole journal to where no run looks for it."""
        self.close()
        names = (self.folder.with_name(f"{self.folder.name}-stale-{n}") for n in count(1))
        target = next(name for name in names if not name.exists())
        try:
            with suppress(FileNotFoundError):  # another run has just done so
                self.folder.rename(target)
        except PermissionError:  # Windows moves no folder in which a file is open
            raise InputError(
                f"The journal {self.folder} is out of date, and cannot be set aside. End any other "
                "run that uses it, or choose another output folder."
            ) from None
        return target

    def close(self) -> None:
        if self._file:
            with suppress(OSError):
                self._append(to_line({"closed": True}), sync=False)
        self._release()

    def _release(self) -> None:
        for file in (self._file, self._reserve):
            if file:
                file.close()
        self._file, self._reserve, self.fault = None, None, ""

    def _path(self, number: int) -> Path:
        return self.folder / f"{number}.jsonl"

    def _index(self, number: int) -> None:
        self._sizes[number] = 0
        with self._path(number).open("rb") as file:
            offset, marks_its_end = 0, False
            for line in file:
                if record := parse_line(line):
                    if record.get("version", VERSION) > VERSION:
                        raise InputError(
                            f"{self._path(number)} is from a later version of SVPEN. "
                            "Use that version, or another output folder."
                        )
                    marks_its_end = marks_its_end or record.get("version", 1) > 1
                    self.broken_off = marks_its_end and "closed" not in record
                    self._note(record, number, offset)
                    self._sizes[number] = offset + len(line)
                offset += len(line)

    def _note(self, record: dict[str, Any], number: int, offset: int) -> None:
        if "run" in record:
            self._runs.setdefault(record["run"], record["began_with"])
        elif "inputs" in record:
            known_files = record["inputs"].items()
            self._inputs |= {k: digest and self._inputs.get(k, digest) for k, digest in known_files}
        elif "limits" in record:
            self._limits = record["limits"]
        elif "forget" in record:
            self._drop(lambda place: place.failed)
        elif "retract" in record:
            self._drop(lambda place: place.file == number)
        elif "states" in record:
            known, failures = self._places[JACOBIAN in record], record.get("failures", {})
            self.crashes |= any(kind == "crash" for kind, _ in failures.values())
            for row, key in enumerate(_keys(np.array(record["states"], dtype=float))):
                failure = failures.get(str(row))
                wanted = key not in known or (known[key].failed and not failure)
                if wanted and not (failure and failure[0] == "transient"):
                    known[key] = Place(number, offset, row, bool(failure))

    def _drop(self, unwanted: Callable[[Place], bool]) -> None:
        for jacobian, known in self._places.items():
            self._places[jacobian] = {k: place for k, place in known.items() if not unwanted(place)}

    def _write(self, record: dict[str, Any], sync: bool = False) -> None:
        line = to_line(record)
        for _ in range(2):  # the second attempt has the reserve's space
            try:
                offset = self._append(line, sync)
            except OSError as error:
                self._handle_full_disk(error)
            else:
                self._note(record, self._number, offset)
                break
        if not self.fault:
            try:
                self._grow_reserve(min(LEAST_RESERVE + 2 * self._width * len(line), MAX_RESERVE))
            except OSError as error:
                self._handle_full_disk(error)

    def _handle_full_disk(self, error: OSError) -> None:
        """Free the reserve, and leave a file whose last line may be torn."""
        self._release()
        self._number = 0
        self.fault = (
            f"The journal in {self.folder.parent} cannot be written: {error.strerror or error}. "
            "Make room there, then run the same command again: it goes on from the calls that "
            "have finished."
        )

    def _append(self, line: bytes, sync: bool) -> int:
        if self._file is None and self._number:
            self._file = self._path(self._number).open("r+b", buffering=0)
            self._file.seek(0, os.SEEK_END)
        elif self._file is None:
            self.folder.mkdir(parents=True, exist_ok=True)
            # Numbered by the time, so that no file takes the name of one that was set aside.
            for number in count(max([time.time_ns() // 10**6, *self._sizes]) + 1):
                with suppress(FileExistsError):
                    self._file = self._path(number).open("xb", buffering=0)
                    break
            self._number, self._sizes[number] = number, 0
            header = {"format": "svpen-journal", "version": VERSION, "names": sorted(self._names)}
            self._append(to_line(header), sync=False)
        assert self._file
        offset = self._sizes[self._number]
        _write_all(self._file, line)
        if sync:
            os.fsync(self._file.fileno())
        self._sizes[self._number] += len(line)
        return offset

    def _grow_reserve(self, size: int) -> None:
        if self._reserve is None:
            # Having no name, it vanishes with the process.
            self._reserve = TemporaryFile(dir=self.folder, buffering=0)  # noqa: SIM115
        if (lacking := size - self._reserve.tell()) > 0:
            _write_all(self._reserve, os.urandom(lacking))


def _write_all(file: IO[bytes], content: bytes) -> None:
    rest = memoryview(content)
    while rest:
        rest = rest[file.write(rest) :]


def _keys(states: Array) -> Iterator[bytes]:
    return map(np.ndarray.tobytes, states)
