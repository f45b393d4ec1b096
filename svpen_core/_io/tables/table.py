"""The one way in for users' data files."""

import inspect
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._base.arrays import Array
from ..._base.exceptions import InputError, unknown_name
from ..._base.numbers import tidy
from ..._base.registry import registry
from ..._base.units import split_quantity
from .header_units import split_unit

MAX_BYTES = 2_000_000_000
MAX_NUMBERS = 200_000_000
# Spectral solvers leave a trace of an imaginary part in a real field: up to this share of it.
IMAGINARY_TRACE = 1e-3


def check_size(source: str, numbers: int) -> None:
    if numbers > MAX_NUMBERS:
        raise InputError(
            f"{source} holds {numbers:,} numbers, and the limit is {MAX_NUMBERS:,}. Split the file."
        )


class Table:
    """Named columns or arrays out of one file.

    Wherever a `key` is asked for, give a name (in any letter case, with or without its unit) or a
    position from 0.

    Parameters
    ----------
    arrays
        The columns or arrays by name, as in `{"x": x, "y": y}`. They may carry units.
    units
        By name, as in `{"x": "nm"}`. By default a name such as `T (K)` gives its own.
    source
        The file's name, for messages.
    """

    names: list[str]
    """As in the file. Columns without a name go by their position: "0", "1", ..."""
    units: list[str]
    """For each name, the unit that the file states, or "". Dates and times have "s"."""
    source: str
    """The file's name, for messages."""
    noun = "column"

    def __init__(
        self,
        arrays: Mapping[str, ArrayLike],
        units: Mapping[str, str] | None = None,
        source: str = "",
    ) -> None:
        self.names = list(arrays)
        self.source = source
        self.units, self._arrays = [], []
        for name, array in arrays.items():
            plain, own = split_quantity(array)
            self.units.append(own or (units or {}).get(name) or split_unit(name)[1])
            self._arrays.append(np.asarray(plain))

    def __repr__(self) -> str:
        return f"<Table {self.source}: {', '.join(self.names[:12])}>"

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name))

    def position(self, key: str | int) -> int:
        """Where a column stands in `names`."""
        if isinstance(key, str):
            found = self._matches(key)
            if len(found) == 1:
                return found[0]
            if found:
                choices = ", ".join(f"{at} ('{self.names[at]}')" for at in found[:8])
                raise InputError(
                    f"{self.source} has several {self.noun}s called '{key}': {choices}. "
                    "Give the whole name, or the position."
                )
            if not key.isdecimal():
                raise InputError(f"{self.source}: {self._unknown(key)}")
        count = len(self.names)
        if not -count <= int(key) < count:
            raise InputError(
                f"{self.source} has no {self.noun} {key}: it has {count}, counted from 0."
            )
        return int(key) % count

    def unit(self, key: str | int) -> str:
        """The unit that the file states for a column, or ""."""
        return self.units[self.position(key)]

    def shape(self, key: str | int) -> tuple[int, ...]:
        """The shape of what `array(key)` gives."""
        return np.atleast_1d(self._arrays[self.position(key)].squeeze()).shape

    def numeric(self) -> list[int]:
        """The positions of the columns that hold numbers or dates."""
        return [at for at, array in enumerate(self._arrays) if array.dtype.kind in "biufc"]

    def text(self, key: str | int) -> list[str]:
        """A column as text, such as the names of samples."""
        return [str(cell) for cell in self._arrays[self.position(key)].ravel()]

    def column(self, key: str | int, gaps: bool = False) -> Array:
        """One column as float64. A blank or NaN is refused; with `gaps` it becomes NaN."""
        at = self.position(key)
        values = self.array(at)
        if values.ndim > 1:
            raise InputError(
                f"{self.source}: '{self.names[at]}' has the shape {values.shape}, "
                "where a single column is needed."
            )
        if not gaps and np.isnan(values).any():
            raise InputError(self.fault(int(np.isnan(values).argmax()), at))
        return values

    def array(self, key: str | int, complex_ok: bool = False) -> Array:
        """An array of any shape as float64, without dimensions of length 1. Gaps are NaN.

        A complex one is refused; with `complex_ok` it stays complex.
        """
        at = self.position(key)
        stored, where = np.atleast_1d(self._arrays[at].squeeze()), f"'{self.names[at]}'"
        if at not in self.numeric():
            raise InputError(f"{self.source}: {where} does not hold numbers.")
        imaginary = stored.dtype.kind == "c" and (
            np.nanmax(np.abs(stored.imag)) > IMAGINARY_TRACE * np.nanmax(np.abs(stored.real))
        )
        if imaginary and not complex_ok:
            raise InputError(f"{self.source}: {where} is complex, and must be real.")
        values = stored.astype(complex) if imaginary else stored.real.astype(np.float64)
        values[np.isinf(values)] = np.nan
        return values

    def fault(self, row: int, at: int) -> str:
        """Why this cell has no value, with its place in the file."""
        return (
            f"{self.source}: '{self.names[at]}' is NaN or infinite at index {row}. "
            "Give it a value or remove that point."
        )

    def _unknown(self, name: str) -> str:
        return str(unknown_name(self.noun, name, self.names))

    def _matches(self, name: str) -> list[int]:
        if name in self._exact:
            return self._exact[name]
        if name in self._exact_short:  # so that T finds "T (K)", and not a time called t
            return self._exact_short[name]
        whole, short = self._loose
        if found := whole.get(_fold(name)) or short.get(_fold(name)):
            return found
        # "T (K)" also finds "T [K]", or T over a unit row, but never "T (degC)".
        bare, unit = map(_fold, split_unit(name))
        return [at for at in short.get(bare, []) if _fold(self.units[at]) == unit]

    @cached_property
    def _exact(self) -> dict[str, list[int]]:
        return _index(self.names)

    @cached_property
    def _exact_short(self) -> dict[str, list[int]]:
        return _index([split_unit(name)[0] for name in self.names])

    @cached_property
    def _loose(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        short = [self._short_name(name) for name in self.names]
        return _index([*map(_fold, self.names)]), _index([*map(_fold, short)])

    def _short_name(self, name: str) -> str:
        """A name without its unit and without the structs that hold it."""
        return split_unit(name)[0].rpartition(".")[2]


def name_index(names: list[str], noun: str, source: str) -> Table:
    """A table of names alone, so that sheets and observations are looked up as columns are."""
    index = Table({}, source=source)
    index.names, index.units, index.noun = names, [""] * len(names), noun
    return index


def _fold(name: str) -> str:
    return re.sub(r"[\s_]+", "", tidy(name).casefold())


def _index(names: list[str]) -> dict[str, list[int]]:
    index: dict[str, list[int]] = {}
    for at, name in enumerate(names):
        index.setdefault(name, []).append(at)
    return index


def read_table(path: str | Path, **options: Any) -> Table:
    """Read a text table, a workbook, arrays, or any format that a plugin adds, chosen by suffix.

    Parameters
    ----------
    path
        The file.
    **options
        They only settle what a file leaves ambiguous: `decimal` ("." or ","), `separator`, `skip`
        (lines above the table), `header` (whether its first row holds names), `dates` ("dmy", "mdy"
        or "ymd"), `encoding` and `sheet`. A reader is given those that it has a use for.
    """
    from .text import read_text_table

    path = Path(path)
    if unknown := options.keys() - {*inspect.signature(read_text_table).parameters, "sheet"}:
        raise TypeError(f"read_table has no option {unknown.pop()!r}")
    suffix = path.suffix.lower()
    if suffix[1:].isdecimal() and path.is_file():  # a numbered run, of which ".0" stands for all
        with path.open("rb") as file:
            suffix = ".0" if b"\0\0\0\0" in file.read(256) else ""
    known = suffix in registry().claims["readers"]
    reader = registry().load("readers", suffix) if known else read_text_table
    given = {name: value for name, value in options.items() if value is not None}
    usable = inspect.signature(reader).parameters if given else {}
    try:
        size = path.stat().st_size
        if size > MAX_BYTES:
            raise InputError(
                f"{path.name} has {size / 1e9:.1f} GB, and the limit is {MAX_BYTES / 1e9:.0f} GB. "
                "Split the file."
            )
        if size == 0 and path.is_file():
            raise InputError(f"{path.name} is empty.")
        table = reader(path, **{name: value for name, value in given.items() if name in usable})
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"There is no file {path}.") from None
    except Exception as error:  # each library has its own ways to say that a file is damaged
        kind = f" as a {suffix} file" if known else ""
        raise InputError(f"{path} cannot be read{kind}: {error}") from error
    table.source = table.source or path.name
    return table
