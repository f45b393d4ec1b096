"""MATLAB and NumPy files."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..._base.exceptions import InputError
from .table import Table, check_size


def read_matlab(path: Path) -> Table:
    """A field of a struct, or a column of a table, goes by `run.signal` or just `signal`."""
    from matio import load_from_mat, whosmat

    check_size(path.name, sum(int(np.prod(shape)) for shape, _ in whosmat(path).values()))
    # It warns of display formats and time zones, which do not change the numbers.
    with warnings.catch_warnings(action="ignore"):
        return Table(dict(_leaves("", load_from_mat(path))))


def read_numpy(path: Path) -> Table:
    """Pickled objects are never loaded."""
    try:
        stored = np.load(path, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return Table(dict(_leaves("" if stored.dtype.names else path.stem, stored)))
        with stored:
            check_size(path.name, sum(member.file_size for member in stored.zip.infolist()) // 8)
            return Table(dict(_leaves("", dict(stored))))
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        raise InputError(
            f"{path.name} is not a file of plain arrays. Pickled objects can run code and are "
            "never loaded: save arrays of numbers with numpy.savez."
        ) from None


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Every array inside nested structs, cells and tables, under a dotted name."""
    parts: list[tuple[Any, Any]]
    if isinstance(value, np.ndarray) and value.dtype.hasobject and value.dtype.kind != "T":
        # MATLAB wraps a single struct or cell in a 1 x 1 array.
        items = list(value.ravel(order="F"))
        if len(items) == 1:
            yield from _leaves(name, items[0])
            return
        parts = list(enumerate(items))
    elif fields := getattr(getattr(value, "dtype", None), "names", None):
        parts = [(field, value[field]) for field in fields]
    elif isinstance(value, dict) or hasattr(value, "columns"):
        parts = list(value.items())
        if getattr(getattr(value, "index", None), "name", None):  # the times of a timetable
            parts.insert(0, (value.index.name, value.index))
    else:
        if np.size(value):
            yield name, value
        return
    for key, part in parts:
        yield from _leaves(f"{name}.{key}" if name else str(key), part)
