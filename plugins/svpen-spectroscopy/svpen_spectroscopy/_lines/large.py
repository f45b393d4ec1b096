"""Lists as HITEMP distributes them: compressed, and too long to hold or to read for every fit."""

import bz2
import gzip
import hashlib
import io
import itertools
import lzma
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from svpen_core import InputError, open_text

from .._molecules import C2, T_REF
from .superlines import groups, merged
from .table import REACH, Lines

Read = tuple[Lines, tuple[float, float]]

_UNPACKERS: dict[str, Any] = {".bz2": bz2.open, ".gz": gzip.open, ".xz": lzma.open}
_LARGE = 10**8  # bytes of plain text
_LONGEST_RECORD = 4096  # characters; a packed file without line ends must not fill the memory
_CACHE_FORMAT = 1

# Past this many lines, the weak ones are merged.
_MOST_LINES = 1_000_000
# A line is kept if, at any of these temperatures, it has this share of its batch's strongest.
_KELVINS, _STRONG = (296.0, 700.0, 1500.0, 3000.0), 1e-4
# Others are merged within these steps of position and energy, in cm-1, exactly at this temperature.
_POSITION_STEP, _ENERGY_STEP, _EXACT_AT = 0.02, 400.0, 1500.0
# Beyond this many cm-1 from the data, the step of position grows by one for each further cm-1.
_MARGIN = 5.0


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("SVPEN_CACHE") or user_cache_path("svpen")) / name


def is_large(path: Path) -> bool:
    packed = path.suffix.lower() in (*_UNPACKERS, ".zip")
    return path.is_file() and (packed or path.stat().st_size > _LARGE)


def is_sorted(path: Path) -> bool:
    """Whether it has the name of one of HITEMP's own files, whose positions ascend."""
    return bool(re.fullmatch(r"(?i)\d\d_([\d-]+_)?hitemp\d+(\.par)?\.bz2", path.name))


@contextmanager
def text_of(path: Path) -> Iterator[Iterable[str]]:
    """The lines of a file, or of all files in an archive, unpacked as they are read."""
    suffix = path.suffix.lower()
    try:
        with ExitStack() as stack:
            if suffix == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(path))
                names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
                names = [name for name in names if name.lower().endswith(".par")] or names
                yield itertools.chain.from_iterable(_records(archive.open(name)) for name in names)
            elif suffix in _UNPACKERS:
                yield _records(stack.enter_context(_UNPACKERS[suffix](path)))
            else:
                yield stack.enter_context(open_text(path))
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path} cannot be read ({error}). Download or copy it again.") from None


def _records(packed: Any) -> Iterator[str]:
    with io.TextIOWrapper(packed, "utf-8-sig", "replace") as text:
        yield from iter(lambda: text.readline(_LONGEST_RECORD), "")


class Condenser:
    """Gathers lines in memory that grows with the window, and not with the length of the list."""

    def __init__(self, low: float, high: float) -> None:
        self.near = low + REACH - _MARGIN, high - REACH + _MARGIN
        self.parts: list[Lines] = []
        self.condensed: list[Lines] = []

    def add(self, lines: Lines) -> None:
        self.parts.append(lines)
        if self.condensed or sum(map(len, self.parts)) > _MOST_LINES:
            self.condensed += map(self._condensed, self.parts)
            self.parts = []

    def lines(self) -> Lines:
        return Lines.join(self.condensed + self.parts)

    def _condensed(self, lines: Lines) -> Lines:
        if not len(lines):
            return lines
        cooling = C2 * (1 / np.array(_KELVINS)[:, None] - 1 / T_REF)
        sizes = np.log(lines.strength + 1e-300) - cooling * lines.energy
        kept = (sizes > sizes.max(axis=1, keepdims=True) + np.log(_STRONG)).any(axis=0)
        weak = lines[~kept & (lines.air_width > 0) & (lines.self_width > 0)]
        kept |= (lines.air_width == 0) | (lines.self_width == 0)
        if not len(weak):
            return lines
        nearest = np.clip(weak.position, *self.near)
        beyond = weak.position - nearest
        place = (nearest + np.sign(beyond) * np.log1p(abs(beyond))) / _POSITION_STEP
        kind = 16 * weak.molecule + weak.isotopologue
        group = groups(kind, place, weak.energy / _ENERGY_STEP)
        return Lines.join([lines[kept], merged(weak, group, np.ones(len(weak)), _EXACT_AT)])


def cached(read: Callable[[], Read], key: object) -> Read:
    """What `read` gives, kept on disk under a key that names the file's version and the window."""
    digest = hashlib.sha256(repr((_CACHE_FORMAT, key)).encode()).hexdigest()[:32]
    path = cache_folder("lines") / f"{digest}.npz"
    with (
        suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
        np.load(path) as held,
    ):
        columns = dict(held)
        low, high = columns.pop("span")
        extras = {k.removeprefix("+"): columns.pop(k) for k in list(columns) if k.startswith("+")}
        return Lines(**columns, extras=extras), (low, high)
    lines, span = read()
    columns = {name: value for name, value in vars(lines).items() if isinstance(value, np.ndarray)}
    columns |= {f"+{name}": value for name, value in lines.extras.items()}
    with suppress(OSError):  # without a cache, the next fit only takes as long as this one
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            np.savez(whole := Path(scratch, path.name), span=span, **columns)
            whole.replace(path)
    return lines, span
