"""Line files: HITRAN and HITEMP records, HAPI tables, and CDSD."""

import itertools
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from svpen_core import Array, InputError, open_text, read_text

from . import radis_cache
from .table import Lines

MAX_BYTES = 20 * 10**9
_BATCH = 50_000  # records parsed at a time

# Columns by HAPI's names.
_HITRAN = {
    "molec_id": (0, 2),
    "local_iso_id": (2, 3),
    "nu": (3, 15),
    "sw": (15, 25),
    "gamma_air": (35, 40),
    "gamma_self": (40, 45),
    "elower": (45, 55),
    "n_air": (55, 59),
    "delta_air": (59, 67),
}
_OPTIONAL = ("n_self", "delta_self", "deltap_air", "deltap_self")
_CDSD_EXPONENT = (67, 72)
_ISOTOPOLOGUES = np.zeros(256, dtype=np.intp)
_ISOTOPOLOGUES[list(b"1234567890ABC")] = range(1, 14)
_RECORD = re.compile(r".{0,3}\d[\d ,]{0,12}\.\d{4}.{0,200}?\d[eE]?[-+]\d")
_BARE_EXPONENT = re.compile(r"(?<=\d)[dD]?(?=[-+]\d)")  # Fortran writes 2.700-164


@dataclass(frozen=True)
class _Layout:
    columns: dict[str, tuple[int, int]]
    extras: dict[str, int] = field(default_factory=dict)
    """Places among the separated fields that follow the fixed columns."""
    separator: str = ","


class _DamagedError(Exception):
    """Holds the index of a record, and what is wrong with it."""


def read_lines(path: Path, low: float, high: float) -> tuple[Lines, tuple[float, float]]:
    """The lines of all molecules between two wavenumbers, and the span of the whole file."""
    if path.suffix.lower() == ".header":
        path = path.with_suffix(".data")
    if not path.is_file():
        raise InputError(f"There is no line file {path}.")
    if path.suffix.lower() in radis_cache.SUFFIXES:
        try:
            lines = _checked(radis_cache.read_columns(path, low, high))
        except _DamagedError as damaged:
            raise InputError(f"{path} is damaged: {damaged.args[1]}.") from None
        return lines.between(low, high), (lines.position.min(), lines.position.max())
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over 20 GB. Cut it down to the wavenumbers that you fit.")
    parts, ends, layout = [], [], None
    with open_text(path) as text:
        body = itertools.dropwhile(lambda row: not _RECORD.match(row[1]), enumerate(text, 1))
        rows = (row for row in body if row[1].lstrip(" \t\x1a\n")[:1] not in "#")
        while batch := list(itertools.islice(rows, _BATCH)):
            layout = layout or _layout(path, batch[0][1])
            try:
                lines = _parse([record.rstrip("\n") for _, record in batch], layout)
            except _DamagedError as damaged:
                index, fault = damaged.args
                raise InputError(
                    f"{path}, line {batch[index][0]}: {fault}. Line records have fixed columns; "
                    "use the file as HITRAN, HAPI or CDSD wrote it."
                ) from None
            parts.append(lines.between(low, high))
            ends += [lines.position.min(), lines.position.max()]
    if not parts:
        raise InputError(f"{path} holds no HITRAN, HAPI or CDSD line records.")
    return Lines.join(parts), (min(ends), max(ends))


def _layout(path: Path, record: str) -> _Layout:
    header_file = path.with_suffix(".header")
    if not header_file.exists():
        cdsd = re.fullmatch(r"[ -]\d\.\d\d", record[slice(*_CDSD_EXPONENT)])
        return _Layout(_HITRAN | ({"n_self": _CDSD_EXPONENT} if cdsd else {}))
    try:
        header = json.loads(read_text(header_file))
        columns, start = {}, 0
        for name in header["order"]:
            end = start + int(re.findall(r"\d+", header["format"][name])[0])
            columns[name.lower()], start = (start, end), end
        # The fixed columns, if there are any, count as the first field.
        extras = {name.lower(): i for i, name in enumerate(header.get("extra", ()), bool(columns))}
        layout = _Layout(columns, extras, header.get("extra_separator", ","))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{header_file} is not a HAPI table header ({error}).") from None
    if missing := [name for name in _HITRAN if name not in columns and name not in extras]:
        raise InputError(f"The table {path} lacks the columns {', '.join(missing)}.")
    return layout


def _parse(records: list[str], layout: _Layout) -> Lines:
    wanted = [*_HITRAN, *_OPTIONAL]
    cells = {}
    if columns := {name: layout.columns[name] for name in wanted if name in layout.columns}:
        width = max(end for _, end in columns.values())
        text = "".join([record[:width].ljust(width, "?") for record in records])
        characters = np.frombuffer(text.encode("ascii", "replace"), "S1").reshape(-1, width)
        for name, (start, end) in columns.items():
            cells[name] = characters[:, start:end].copy().view(f"S{end - start}")[:, 0]
    if extras := {name: layout.extras[name] for name in wanted if name in layout.extras}:
        last = max(extras.values())
        split = [record.split(layout.separator, last + 1) for record in records]
        for name, place in extras.items():
            found = [row[place].strip() if place < len(row) else "?" for row in split]
            cells[name] = np.array([cell.encode("ascii", "replace") for cell in found])
    codes = cells.pop("local_iso_id")
    values = {name: _numbers(name, column) for name, column in cells.items()}
    one_digit = codes.itemsize == 1
    isotopologue = _ISOTOPOLOGUES[codes.view(np.uint8)] if one_digit else _numbers("iso", codes)
    return _checked(values | {"local_iso_id": isotopologue.astype(float)})


def _checked(values: dict[str, Array]) -> Lines:
    isotopologue = values["local_iso_id"]
    sound = (isotopologue > 0) & (values["molec_id"] > 0) & (values["nu"] > 0)
    sound &= (values["sw"] >= 0) & (values["sw"] < 1e-12)
    sound &= (values["gamma_air"] >= 0) & (values["gamma_self"] >= 0)
    if not sound.all():
        raise _DamagedError(sound.argmin(), "these are not the values of a spectral line")
    absent = np.full(len(sound), np.nan)
    own_exponent = values.get("n_self", absent)
    return Lines(
        molecule=values["molec_id"].astype(np.intp),
        isotopologue=isotopologue.astype(np.intp),
        position=values["nu"],
        strength=values["sw"],
        energy=values["elower"],
        air_width=values["gamma_air"],
        self_width=values["gamma_self"],
        air_exponent=values["n_air"],
        self_exponent=np.where(np.isnan(own_exponent), values["n_air"], own_exponent),
        air_shift=values["delta_air"],
        self_shift=np.nan_to_num(values.get("delta_self", absent)),
        air_drift=np.nan_to_num(values.get("deltap_air", absent)),
        self_drift=np.nan_to_num(values.get("deltap_self", absent)),
    )


def _numbers(name: str, cells: np.ndarray) -> Array:
    optional = name in _OPTIONAL
    if optional:
        cells = np.where(np.isin(np.strings.strip(cells), [b"#", b""]), b"nan", cells)
    try:
        values = cells.astype(float)
    except ValueError:
        values = np.array([_fortran(cell.decode()) for cell in cells])
    if (bad := np.isinf(values) if optional else ~np.isfinite(values)).any():
        cell = cells[bad.argmax()].decode()
        fault = "is cut short" if cell.endswith("?") else f"is '{cell.strip()}', not a number"
        raise _DamagedError(bad.argmax(), f"the field {name} {fault}")
    return values


def _fortran(cell: str) -> float:
    try:
        return float(_BARE_EXPONENT.sub("e", cell))
    except ValueError:
        return np.inf
