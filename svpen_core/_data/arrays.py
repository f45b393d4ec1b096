"""MATLAB and NumPy files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._exceptions import InputError
from .table import Table, check_size


def read_matlab(path: Path) -> Table:
    from scipy.io import loadmat, whosmat

    try:
        check_size(path.name, sum(int(np.prod(shape)) for _, shape, _ in whosmat(path)))
        variables = loadmat(path, simplify_cells=True)
    except NotImplementedError:
        raise InputError(
            f"{path.name} is in MATLAB's format 7.3. Save it again with save(..., '-v7')."
        ) from None
    own = {name: value for name, value in variables.items() if not name.startswith("__")}
    return Table(dict(_leaves("", own)))


def read_numpy(path: Path) -> Table:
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
    """Every array inside nested structs and cells, under a dotted name."""
    if isinstance(value, dict):
        parts = list(value.items())
    elif isinstance(value, np.ndarray) and value.dtype.names:
        parts = [(field, value[field]) for field in value.dtype.names]
    elif isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
        parts = list(enumerate(value if isinstance(value, list) else value.ravel()))
    else:
        if np.size(value):
            yield name, value
        return
    for key, part in parts:
        yield from _leaves(f"{name}.{key}" if name else str(key), part)
