"""Notices when a file that every call reads afresh has changed."""

from collections.abc import Iterable
from pathlib import Path

from .._base.exceptions import InputError
from .identity import file_digest


class InputFiles:
    def __init__(self, files: Iterable[Path]) -> None:
        self.files = {file: (_stamp(file), file_digest(file)) for file in files}

    def changed(self) -> Path | None:
        """A file that no longer holds what it held at first."""
        for file, (stamp, digest) in self.files.items():
            if (now := _stamp(file)) != stamp:
                if file_digest(file) != digest:
                    return file
                self.files[file] = now, digest
        return None

    def require_unchanged(self) -> None:
        if file := self.changed():
            raise InputError(
                f"{file} was changed during the run, so new calls would not match the earlier "
                "ones. Start again. With an output folder, the earlier calls serve again if the "
                "file is changed back."
            )


def _stamp(file: Path) -> list[tuple[int, int]] | None:
    try:
        files = sorted(file.rglob("*")) if file.is_dir() else [file]
        return [(status.st_mtime_ns, status.st_size) for status in map(Path.stat, files)]
    except OSError:
        return None
