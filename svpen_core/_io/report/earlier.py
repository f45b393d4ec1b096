"""No result is overwritten: it moves to a numbered folder first."""

from collections.abc import Iterable
from itertools import count
from pathlib import Path


def set_aside(paths: Iterable[Path]) -> Path | None:
    """Move those of these files that exist to `earlier/N` beside them, and return that folder."""
    present = [path for path in paths if path.is_file()]
    if not present:
        return None
    for number in count(1):
        folder = present[0].parent / "earlier" / str(number)
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    for path in present:
        path.rename(folder / path.name)
    return folder
