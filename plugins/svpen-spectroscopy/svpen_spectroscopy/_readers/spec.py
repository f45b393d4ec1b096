"""The reader of RADIS's `.spec` files."""

import gzip
import json
from pathlib import Path
from typing import Any

import numpy as np

from svpen_core import InputError, Table, read_text

_MAX_UNPACKED = 2**30


def read_spec(path: Path) -> Table:
    """The axis is `wavespace`; each quantity, and each array among the conditions, keeps its name.

    RADIS's own loader imports whatever class a file names, so only its arrays are decoded.
    """
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    if packed:
        with gzip.open(path) as unpacking:
            unpacked = unpacking.read(_MAX_UNPACKED + 1)
        if len(unpacked) > _MAX_UNPACKED:
            raise InputError(f"{path.name} unpacks to over 1 GiB. Save it without its lines.")
    stored = json.loads(unpacked if packed else read_text(path))
    quantities = stored.get("_q") or stored.get("q") or stored.get("_q_conv")
    if not quantities or "wavespace" not in quantities:
        raise InputError(f"{path.name} holds no spectrum. Save it again with a recent RADIS.")
    arrays = {name: _array(quantities[name]) for name in ["wavespace", *quantities]}
    conditions = stored.get("conditions", {})
    for name, entry in conditions.items():
        if isinstance(entry, dict) and entry.get("shape") == list(arrays["wavespace"].shape):
            arrays.setdefault(name, _array(entry))
    return Table(arrays, stored.get("units", {}) | {"wavespace": _axis_unit(path, conditions)})


def _axis_unit(path: Path, conditions: dict[str, Any]) -> str:
    """Old files call the unit `wavespace`, and give the medium of their "nm" apart."""
    unit = conditions.get("waveunit") or conditions.get("wavespace", "")
    if unit != "nm":
        return {"nm_air": "nm air", "nm_vac": "nm vacuum"}.get(unit, unit)
    medium = conditions.get("medium") or "air"
    if medium not in ("air", "vacuum"):
        raise InputError(f"{path.name} has wavelengths in '{medium}', and not in air or vacuum.")
    return f"nm {medium}"


def _array(entry: Any) -> np.ndarray:
    from json_tricks.decoders import json_numpy_obj_hook

    return np.asarray(json_numpy_obj_hook(entry), dtype=float)
