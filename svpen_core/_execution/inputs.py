"""Notices when a file that every call reads afresh has changed."""

from collections.abc import Iterable
from pathlib import Path

from .identity import file_digest


class InputFiles:
    def __init__(self, files: Iterable[Path]) -> None:
        self._known = {file: (_stamp(file), file_digest(file)) for file in files}

    def changed(self) -> Path | None:
        """A file that no longer holds what it held at first."""
        for file, (stamp, digest) in self._known.items():
            if (now := _stamp(file)) != stamp:
                if file_digest(file) != digest:
                    return file
                self._known[file] = now, digest
        return None


def _stamp(file: Path) -> list[tuple[int, int]] | None:
    try:
        files = sorted(file.rglob("*")) if file.is_dir() else [file]
        return [(status.st_mtime_ns, status.st_size) for status in map(Path.stat, files)]
    except OSError:
        return None
