"""The HDF5 files in which RADIS keeps the HITRAN and HITEMP lines that it has downloaded."""

import pickletools
from pathlib import Path
from typing import Any

import numpy as np

from svpen_core import Array, InputError

SUFFIXES = (".h5", ".hdf5")
# RADIS's names of columns, and HAPI's.
_NAMES = {
    "id": "molec_id",
    "iso": "local_iso_id",
    "wav": "nu",
    "int": "sw",
    "El": "elower",
    "airbrd": "gamma_air",
    "selbrd": "gamma_self",
    "Tdpair": "n_air",
    "Tdpsel": "n_self",
    "Pshft": "delta_air",
}


def read_columns(path: Path, low: float, high: float) -> dict[str, Array]:
    """By HAPI's names: the lines between two wavenumbers, and the first and last of the file."""
    try:
        import h5py
        import hdf5plugin  # noqa: F401  (brings the compression that RADIS uses)
    except ImportError:
        raise InputError("Reading RADIS's cache needs: pip install h5py hdf5plugin") from None
    try:
        with h5py.File(path) as file:
            vaex = "table/columns" in file
            position = file["table/columns/wav/data"][:] if vaex else file["df/table"]["wav"]
            wanted = (position >= low) & (position <= high)
            wanted[[position.argmin(), position.argmax()]] = True
            parts = [
                {name: column[chosen] for name, column in _slab(file, vaex, rows).items()}
                for rows in (slice(at, at + 2**20) for at in range(0, len(wanted), 2**20))
                if (chosen := wanted[rows]).any()
            ]
            return {
                ours: np.concatenate([part[name] for part in parts]).astype(float)
                for name, ours in _NAMES.items()
                if name != "Tdpsel" or name in parts[0]
            }
    except (OSError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not a line list from RADIS's cache ({error}).") from None


def _slab(file: Any, vaex: bool, rows: slice) -> dict[str, np.ndarray]:
    if vaex:
        columns = file["table/columns"]
        return {name: columns[name]["data"][rows] for name in _NAMES if name in columns}
    table = file["df/table"]
    found: dict[str, np.ndarray] = {}
    records = table[rows]
    for block in records.dtype.names[1:]:
        # pandas pickles each block's list of names. It is read here as text, and never run.
        opcodes = pickletools.genops(bytes(table.attrs[f"{block}_kind"]))
        names = [text for _, text, _ in opcodes if isinstance(text, str)]
        found |= dict(zip(names, records[block].reshape(len(records), -1).T, strict=False))
    return {name: found[name] for name in _NAMES if name in found}
