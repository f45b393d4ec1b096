"""Notices when a file that every call reads afresh has changed."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from .._base.exceptions import InputError
from .identity import file_digest


class InputFiles:
    def __init__(self, files: Iterable[Path]) -> None:
        self.files = {file: current_digest(file) for file in files}

    def changed(self) -> Path | None:
        """A file that no longer holds what it held at first."""
        return next((f for f, digest in self.files.items() if current_digest(f) != digest), None)

    def require_unchanged(self) -> None:
        if file := self.changed():
            raise InputError(
                f"{file} was changed during the run, so new calls would not match the earlier "
                "ones. Start again. With an output folder, the earlier calls serve again if the "
                "file is changed back."
            )


def current_digest(file: Path) -> str:
    """As `file_digest`, but a file is read again only once its time or size has changed."""
    try:
        files = sorted(file.rglob("*")) if file.is_dir() else [file]
        return _digest(file, *((stat.st_mtime_ns, stat.st_size) for stat in map(Path.stat, files)))
    except OSError:
        return file_digest(file)


@cache
def _digest(file: Path, *stamps: tuple[int, int]) -> str:
    return file_digest(file)
