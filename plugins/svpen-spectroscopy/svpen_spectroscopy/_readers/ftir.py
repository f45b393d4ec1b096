"""The files of Fourier-transform spectrometers: Bruker's OPUS, Galactic's SPC and Omnic's."""

import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from svpen_core import Array, InputError, Table

from .._instrument.apodisation import RESOLUTION
from .._instrument.slit import Slit
from .._quiet import quiet

_OPUS_MAGIC = b"\n\n\xfe\xfe"
# Its header places a directory, whose entries give each block's length in words and its start.
_OPUS_HEADER, _OPUS_ENTRY = struct.Struct("<12xI4xI"), struct.Struct("<4xII")
_OPUS_SPECTRA = {"a": "absorbance", "t": "transmittance", "sm": "sample", "rf": "reference"}
_OPUS_AXES = {"WN": "cm-1", "MI": "um"}
_APODISATIONS = {
    "BX": "boxcar",
    "TR": "triangular",
    "HG": "happ-genzel",
    "B3": "blackman-harris-3",
    "B4": "blackman-harris-4",
    "NBW": "norton-beer-weak",
    "NBM": "norton-beer-medium",
    "NBS": "norton-beer-strong",
}
_SPC_AXES = {1: "cm-1", 2: "um", 3: "nm", 6: "Hz", 7: "kHz", 8: "MHz", 26: "GHz"}
_SPC_VALUES = {2: "AU", 11: "%"}
_OLD_SPC, _OLD_HEADER, _SUBHEADER = 0x4D, 224, 32
# An Omnic file lists its blocks, and that of the acquisition holds the resolution. Omnic's 1 cm-1
# is a path difference of 2^14 wavelengths of its laser, and so is finer than Bruker's.
_OMNIC_COUNT, _OMNIC_BLOCKS, _OMNIC_ENTRY = 294, 304, struct.Struct("<HI10x")
_OMNIC_ACQUISITION, _OMNIC_RESOLUTION, _OMNIC_PATH = 106, 44, 2**14 / 15798


def _opus(path: Path) -> Any:
    from brukeropus import read_opus

    data = path.read_bytes()
    if not data.startswith(_OPUS_MAGIC):
        raise InputError(f"{path.name} is neither text nor a Bruker OPUS file.")
    if len(data) < _opus_length(data):
        raise _cut_short(path)
    with quiet():
        return read_opus(path)


def _opus_length(data: bytes) -> int:
    """The bytes that its directory accounts for."""
    if len(data) < _OPUS_HEADER.size:
        return _OPUS_HEADER.size
    start, count = _OPUS_HEADER.unpack_from(data)
    if len(data) < (end := start + count * _OPUS_ENTRY.size):
        return int(end)
    return max(
        (at + 4 * words for words, at in _OPUS_ENTRY.iter_unpack(data[start:end])), default=0
    )


def _cut_short(path: Path) -> InputError:
    return InputError(f"{path.name} is cut short. Copy or save it again.")


def read_opus(path: Path) -> Table:
    """`x`, and whichever of `absorbance`, `transmittance`, `sample` and `reference` it has."""
    opus = _opus(path)
    blocks = {
        name: getattr(opus, key) for key, name in _OPUS_SPECTRA.items() if key in opus.all_data_keys
    }
    if not blocks:
        raise InputError(f"{path.name} holds no spectrum. Transform its interferogram in OPUS.")
    first = next(iter(blocks.values()))
    arrays, step = {"x": first.x}, abs(first.x[1] - first.x[0])
    for name, block in blocks.items():  # the reference reaches a few points further
        start = int(abs(block.x - first.x[0]).argmin())
        own = slice(start, start + len(first.x))
        if len(block.x[own]) == len(first.x) and abs(block.x[own] - first.x).max() < 1e-3 * step:
            arrays[name] = block.y[..., own]
    return Table(
        arrays, {"x": _OPUS_AXES.get(first.params.dxu, first.params.dxu), "absorbance": "AU"}
    )


def read_spc(path: Path) -> Table:
    """`x` and `y`, which has a row for each spectrum of a multifile."""
    from spcfile import SPCFile

    with path.open("rb") as file:
        start = file.read(32)
    if start[1] == _OLD_SPC:
        x, y = _old_spc(path)
        x_type, y_type = start[16:18]
    else:
        spc = SPCFile(path)
        x, y, (x_type, y_type) = spc[0].x, np.array([sub.y for sub in spc]), start[28:30]
        if any(not np.array_equal(sub.x, x) for sub in spc):
            raise InputError(f"The spectra in {path.name} have different axes. Save each alone.")
    units = {"x": _SPC_AXES.get(x_type, "not a wavenumber"), "y": _SPC_VALUES.get(y_type, "")}
    return Table({"x": x, "y": y}, units)


def _old_spc(path: Path) -> tuple[Array, Array]:
    """The format of before 1996, which the library lacks: fixed-point numbers, high word first."""
    data = path.read_bytes()
    flags, _, exponent, count, first, last = struct.unpack_from("<BBhfff", data)
    words = 1 if flags & 1 else 2
    size = _SUBHEADER + 2 * words * int(count)
    # A multifile does not count its spectra, but it ends with a whole one.
    if (
        count < 1
        or len(data) < _OLD_HEADER + size
        or (flags & 4 and (len(data) - _OLD_HEADER) % size)
    ):
        raise _cut_short(path)
    rows = []
    for start in range(_OLD_HEADER, len(data) - size + 1, size):
        own = struct.unpack_from("b", data, start + 1)[0] if flags & 4 else exponent
        parts = np.frombuffer(data, "<i2", words * int(count), start + _SUBHEADER).reshape(
            -1, words
        )
        low = parts[:, 1].astype("u2") / 2**16 if words == 2 else 0
        rows.append((parts[:, 0] + low) * 2.0 ** (own - 16))
    return np.linspace(first, last, int(count)), np.array(rows)


def read_omnic(path: Path) -> Table:
    """`x` and `y`, which has a row for each spectrum of a group."""
    from spectrochempy_omnic import OMNICReader

    with quiet():
        omnic = OMNICReader(path)
    if omnic.interferogram:
        raise InputError(f"{path.name} holds an interferogram. Transform it in Omnic.")
    values = {"absorbance": "AU", "percent": "%"}.get(omnic.units, "")
    axis = str(omnic.x_units).replace("cm^-1", "cm-1")
    return Table({"x": omnic.x, "y": omnic.data}, {"x": axis, "y": values})


def _omnic_resolution(data: bytes) -> float | None:
    """In cm-1 by Bruker's definition, if the file states one."""
    (count,) = struct.unpack_from("<H", data, _OMNIC_COUNT)
    entries = data[_OMNIC_BLOCKS : _OMNIC_BLOCKS + count * _OMNIC_ENTRY.size]
    if not (start := dict(_OMNIC_ENTRY.iter_unpack(entries)).get(_OMNIC_ACQUISITION)):
        return None
    (stated,) = struct.unpack_from("<f", data, start + _OMNIC_RESOLUTION)
    return stated * RESOLUTION / _OMNIC_PATH if stated > 0 else None


def slit_of(files: Sequence[Path], axis: Array | None, given: Slit | None) -> Slit | None:
    """The user's slit, with what it leaves open taken from the data files that have this axis."""
    if given and (given.shape or given.file or (given.apodisation and given.resolution)):
        return given
    found: set[tuple[Any, ...]] = set()
    for file in files:
        with suppress(Exception):  # the data's own reader reports a damaged file
            points, *stated = _stated(file, file.stat().st_mtime_ns)
            if axis is not None and np.isin(axis[[0, -1]], points).all():
                found.add(tuple(stated))
    if len(found) > 1:
        raise InputError("The data files differ in resolution or apodisation. Fit them apart.")
    resolution, apodisation = found.pop() if found else (None, None)
    if given:
        resolution, apodisation = given.resolution or resolution, given.apodisation or apodisation
    if not resolution and not given:
        return None
    if not apodisation:
        raise InputError(
            "The spectrum has a resolution, and its file names no apodisation that is known here. "
            'State it, as in slit = "happ-genzel".'
        )
    return Slit(apodisation=apodisation, resolution=resolution)


@lru_cache(maxsize=1024)
def _stated(path: Path, version: int) -> tuple[Array, float | None, str | None]:
    """A file's axis, its resolution in cm-1 and its apodisation."""
    if path.suffix[1:].isdecimal():
        opus = _opus(path)
        resolution, code = opus.params.res, opus.params.apf
        return read_opus(path).column("x"), float(resolution), _APODISATIONS.get(code)
    if path.suffix.lower() in (".spa", ".spg"):
        return read_omnic(path).column("x"), _omnic_resolution(path.read_bytes()), None
    if path.suffix.lower() != ".spc" or (table := read_spc(path)).unit("x") != "cm-1":
        return np.empty(0), None, None
    data = path.read_bytes()
    text = (data[24:32] if data[1] == _OLD_SPC else data[36:45]).decode("latin-1")
    number = re.match(r"\s*(\d*\.?\d+)", text)
    logged = re.search(rb"(?im)^(?:APOD\w*|APF)\s*=\s*([\w -]+)", data)
    word = re.sub(r"[^a-z0-9]", "", logged[1].decode().lower()) if logged else ""
    known = [k for code, k in _APODISATIONS.items() if word in (code.lower(), k.replace("-", ""))]
    return table.column("x"), float(number[1]) if number else None, known[0] if known else None
