"""Line files: HITRAN and HITEMP records, HAPI tables, CDSD and MATS's tables."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from svpen_core import Array, InputError, read_table, read_text

from . import radis_cache
from .large import Condenser, is_large, is_sorted, text_of
from .table import Lines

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
# Those of other bath gases and of line shapes beyond Voigt's.
_EXTRA = re.compile(r"(gamma|n|delta|deltap|sd|y|nu|kappa|eta)_[a-z0-9_]+")
# MATS's names, of which the bath gas follows, and HAPI's.
_MATS = {
    "gamma0_{}": "gamma_{}",
    "n_gamma0_{}": "n_{}",
    "delta0_{}": "delta_{}",
    "n_delta0_{}": "deltap_{}",
    "sd_gamma_{}": "sd_{}",
    "n_gamma2_{}": "n_gamma_sdv_2_{}_296",
    "sd_delta_{}": "sd_delta_{}",
    "nuvc_{}": "nu_ht_{}",
    "n_nuvc_{}": "kappa_ht_{}",
    "eta_{}": "eta_ht_{}",
    "y_{}": "y_{}",
    "n_y_{}": "n_y_{}",
}
_QUANTA_END = {"upper": 82, "lower": 97}  # in HITRAN's and CDSD's records alike
_CO2 = 2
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


def read_lines(
    path: Path, low: float, high: float, quanta: bool = False
) -> tuple[Lines, tuple[float, float]]:
    """The lines of all molecules between two wavenumbers, and the span of what was read."""
    if path.suffix.lower() == ".header":
        path = path.with_suffix(".data")
    if not path.is_file():
        raise InputError(f"There is no line file {path}.")
    if path.suffix.lower() in (*radis_cache.SUFFIXES, ".csv"):
        mats = path.suffix.lower() == ".csv"
        try:
            lines = _checked(_mats(path) if mats else radis_cache.read_columns(path, low, high))
        except _DamagedError as damaged:
            index, fault = damaged.args
            raise InputError(f"{path} is damaged: {fault}, in row {index + 1}.") from None
        return lines.between(low, high), (lines.position.min(), lines.position.max())
    kept = Condenser(low, high)
    ends: list[float] = []
    with text_of(path) as text:
        for lines, span in _batches(path, text, (low, high), quanta):
            kept.add(lines)
            ends += span
    if not ends:
        raise InputError(f"{path} holds no HITRAN, HAPI or CDSD line records.")
    return kept.lines(), (min(ends), max(ends))


def _batches(
    path: Path, text: Iterable[str], window: tuple[float, float], quanta: bool
) -> Iterator[tuple[Lines, tuple[float, float]]]:
    """The lines in the window and the span of all, for so many records at a time."""
    body = itertools.dropwhile(lambda row: not _RECORD.match(row[1]), enumerate(text, 1))
    rows = (row for row in body if row[1].lstrip(" \t\x1a\n")[:1] not in "#")
    layout = None
    while batch := list(itertools.islice(rows, _BATCH)):
        layout = layout or _layout(path, batch[0][1])
        try:
            if is_large(path):  # of a record outside the window, only the position is read
                position = _numbers("nu", _cells([row[1] for row in batch], layout, ["nu"])["nu"])
                wanted = (position >= window[0]) & (position <= window[1])
                wanted[[position.argmin(), position.argmax()]] = True
                batch = list(itertools.compress(batch, wanted))
            lines = _parse([record.rstrip("\n") for _, record in batch], layout, quanta)
        except _DamagedError as damaged:
            index, fault = damaged.args
            raise InputError(
                f"{path}, line {batch[index][0]}: {fault}. Line records have fixed columns; "
                "use the file as HITRAN, HAPI or CDSD wrote it."
            ) from None
        yield lines.between(*window), (lines.position.min(), lines.position.max())
        if is_sorted(path) and lines.position.min() > window[1]:
            return


def _mats(path: Path) -> dict[str, Array]:
    """A table of NIST's MATS, by HAPI's names."""
    table = read_table(path)
    needed = ["molec_id", "local_iso_id", "nu", "sw", "elower", "gamma0_air"]
    if missing := [name for name in needed if name not in table]:
        raise InputError(f"{path} lacks the columns {', '.join(missing)} of a MATS line list.")
    values = {name: table.column(name) for name in needed[:-1]}
    if "sw_scale_factor" in table:
        values["sw"] *= table.column("sw_scale_factor")
    for heading in table.names:
        if width := re.fullmatch(r"gamma0[\W_]*([a-z0-9]+)", heading.strip().lower()):
            for theirs, ours in _MATS.items():
                if (name := theirs.format(width[1])) in table:
                    needs_all = ours.format(width[1]) in _HITRAN
                    values[ours.format(width[1])] = table.column(name, gaps=not needs_all)
    zero = np.zeros(len(values["nu"]))
    return {"gamma_self": values["gamma_air"], "n_air": zero, "delta_air": zero} | values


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


def _cells(records: list[str], layout: _Layout, wanted: list[str]) -> dict[str, np.ndarray]:
    """The text of these fields. An optional one that no record fills is left out."""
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
        fields = list(itertools.zip_longest(*split, fillvalue="?"))
        for name, place in extras.items():
            found = fields[place] if place < len(fields) else ["?"] * len(records)
            if name in _HITRAN or set(found) != {"#"}:
                cells[name] = np.array([cell.strip().encode("ascii", "replace") for cell in found])
    return cells


def _parse(records: list[str], layout: _Layout, quanta: bool) -> Lines:
    offered = [*layout.columns, *layout.extras]
    cells = _cells(records, layout, [*_HITRAN, *filter(_EXTRA.fullmatch, offered)])
    codes = cells.pop("local_iso_id")
    values = {name: _numbers(name, column) for name, column in cells.items()}
    one_digit = codes.itemsize == 1
    isotopologue = _ISOTOPOLOGUES[codes.view(np.uint8)] if one_digit else _numbers("iso", codes)
    if quanta:
        values |= _quanta(records, layout, values["molec_id"] == _CO2)
    return _checked(values | {"local_iso_id": isotopologue.astype(float)})


def _quanta(records: list[str], layout: _Layout, is_co2: np.ndarray) -> dict[str, Array]:
    """A label ends in v, or for CO2 in v1, v2, l, v3 and a rank. NaN if a level is unassigned."""

    def number(start: int) -> Array:
        cells = [record[start : start + 2].strip() for record in records]
        return np.array([int(cell) if cell.isdigit() else np.nan for cell in cells])

    found = {}
    for level, usual in _QUANTA_END.items():
        end = layout.columns.get(f"global_{level}_quanta", (0, usual))[1]
        found[f"{level}_stretch"] = np.where(is_co2, number(end - 3), number(end - 2))
        found[f"{level}_bend"] = np.where(is_co2, 2 * number(end - 9) + number(end - 7), 0)
    return found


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
        extras={k: v for k, v in values.items() if k not in _HITRAN and k not in _OPTIONAL},
    )


def _numbers(name: str, cells: np.ndarray) -> Array:
    optional = name not in (*_HITRAN, "iso")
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
