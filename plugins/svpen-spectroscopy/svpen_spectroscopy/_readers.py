"""Readers of spectroscopy's own file formats."""

import gzip
import json
from pathlib import Path
from typing import Any

import numpy as np

from svpen_core import InputError, Table, read_text

from ._quiet import quiet

_MAX_UNPACKED = 2**30
_JCAMP_AXES = {"1/CM": "cm-1", "MICROMETERS": "um", "NANOMETERS": "nm", "HZ": "Hz"}


def read_jcamp(path: Path) -> Table:
    """The axis is `x` and the values are `y`, or `y1`, `y2` ... for a file of several blocks."""
    import jcamp

    with quiet() as printed:
        found = jcamp.read(
            [line.partition("$$")[0].strip() for line in read_text(path).split("\n")]
        )
    blocks = [block for block in found.get("children", [found]) if len(block["x"])]
    if not blocks:
        raise InputError(f"{path.name} holds no JCAMP-DX spectrum (##XYDATA or ##XYPOINTS).")
    first = blocks[0]
    for block in blocks:
        stated = block.get("npoints", len(block["x"]))
        if len(block["y"]) != stated:
            raise InputError(
                f"{path.name} is damaged: it announces {stated} points and holds {len(block['y'])}."
            )
        if not np.array_equal(block["x"], first["x"]):
            raise InputError(f"The spectra in {path.name} have different axes. Save each alone.")
    if "Y-Check failed" in printed.getvalue():
        raise InputError(f"{path.name} is damaged: its compressed values fail their own check.")
    names = [f"y{n + 1}" for n in range(len(blocks))] if blocks[1:] else ["y"]
    arrays = {name: block["y"] for name, block in zip(names, blocks, strict=True)}
    unit = str(first.get("xunits", "")).strip()
    return Table({"x": first["x"], **arrays}, {"x": _JCAMP_AXES.get(unit.upper(), unit)})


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
    axis_unit = conditions.get("waveunit", "").removesuffix("_vac").removesuffix("_air")
    return Table(arrays, stored.get("units", {}) | {"wavespace": axis_unit})


def _array(entry: Any) -> np.ndarray:
    from json_tricks.decoders import json_numpy_obj_hook

    return np.asarray(json_numpy_obj_hook(entry), dtype=float)
