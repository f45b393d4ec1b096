"""Notices when a file that every call reads afresh changes in mid-run."""

from collections.abc import Iterable
from pathlib import Path

from .._exceptions import InputError
from .identity import file_digest


class Inputs:
    def __init__(self, files: Iterable[Path]) -> None:
        self._known = {file: (_stamp(file), file_digest(file)) for file in files}

    def require_unchanged(self) -> None:
        for file, (stamp, digest) in self._known.items():
            if (now := _stamp(file)) != stamp:
                if file_digest(file) != digest:
                    raise InputError(
                        f"{file} was changed during the run, so new calls would not match the "
                        "earlier ones. Start again. With an output folder, the earlier calls "
                        "serve again if the file is changed back."
                    )
                self._known[file] = now, digest


def _stamp(file: Path) -> list[tuple[int, int]] | None:
    try:
        files = sorted(file.rglob("*")) if file.is_dir() else [file]
        return [(status.st_mtime_ns, status.st_size) for status in map(Path.stat, files)]
    except OSError:
        return None
