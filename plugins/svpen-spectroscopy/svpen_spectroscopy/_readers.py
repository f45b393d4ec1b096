"""Readers of spectroscopy's own file formats."""

import gzip
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from svpen_core import InputError, Table, read_text

from ._quiet import quiet

_MAX_UNPACKED = 2**30
_JCAMP_AXES = {"1/CM": "cm-1", "MICROMETERS": "um", "NANOMETERS": "nm", "HZ": "Hz"}
# JCAMP-DX packs a number's sign and first digit into a letter, whose kind says what the number is.
_DIGITS = [*"0123456789", *(f"-{digit}" for digit in range(1, 10))]
_SQUEEZED = dict(zip("@ABCDEFGHIabcdefghi", _DIGITS, strict=True))
_DIFFERENCES = dict(zip("%JKLMNOPQRjklmnopqr", _DIGITS, strict=True))
_REPEATS = "STUVWXYZs"
_TOKEN = re.compile(r"[-+]?[\d.]+(?:[eE][-+]\d+)?|[^\s,;][\d.]*")


def read_jcamp(path: Path) -> Table:
    """The axis is `x` and the values are `y`, or `y1`, `y2` ... for a file of several blocks."""
    import jcamp

    with quiet():
        found = jcamp.read(list(_plain_lines(path)))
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
    names = [f"y{n + 1}" for n in range(len(blocks))] if blocks[1:] else ["y"]
    arrays = {name: block["y"] for name, block in zip(names, blocks, strict=True)}
    unit = str(first.get("xunits", "")).strip()
    units = {"x": _JCAMP_AXES.get(unit.upper(), unit)}
    if str(first.get("yunits", "")).strip().upper() == "ABSORBANCE":  # the format means -log10
        units |= dict.fromkeys(names, "AU")
    return Table({"x": first["x"], **arrays}, units)


def _plain_lines(path: Path) -> Iterator[str]:
    """The file in the one form that jcamp always reads rightly: it misreads repeats, for one."""
    packed, check = False, None
    for number, line in enumerate(read_text(path).split("\n"), 1):
        line = line.partition("$$")[0].strip()
        if line.startswith("##"):
            label, _, value = line.partition("=")
            label = re.sub("[-_/ ]", "", label).upper()
            value = value.replace(" ", "").upper() if label.startswith("##XY") else value
            packed, check = value == "(X++(Y..Y))", None
            yield f"{label}={value}"
        elif packed and line:
            try:
                values, relative = _unpacked(line)
            except (ValueError, IndexError):
                raise InputError(
                    f"{path.name}, line {number}: '{line[:80]}' is not numbers."
                ) from None
            # After differences, the next line repeats the last value.
            if check is not None and abs(values.pop(0) - check) > 1e-6 * abs(check):
                raise InputError(f"{path.name} is damaged: line {number} fails its own check.")
            check = values[-1] if relative else None
            yield " ".join(["0", *map(np.format_float_positional, values)])
        else:
            yield line


def _unpacked(line: str) -> tuple[list[float], bool]:
    """A line's values without its position, and whether the last was given as a difference."""
    values: list[float] = []
    step = None
    for token in _TOKEN.findall(line)[1:]:
        first, rest = token[0], token[1:]
        if first in _REPEATS:
            count = int(f"{_REPEATS.index(first) + 1}{rest[:6]}")
            values += [values[-1] + n * (step or 0) for n in range(1, count)]
        elif first in _DIFFERENCES:
            step = float(_DIFFERENCES[first] + rest)
            values.append(values[-1] + step)
        else:
            step = None
            values.append(float(_SQUEEZED.get(first, first) + rest))
    return values, step is not None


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
    axis_unit = conditions.get("waveunit", "")
    axis_unit = {"nm": "nm air", "nm_air": "nm air", "nm_vac": "nm vacuum"}.get(
        axis_unit, axis_unit
    )
    return Table(arrays, stored.get("units", {}) | {"wavespace": axis_unit})


def _array(entry: Any) -> np.ndarray:
    from json_tricks.decoders import json_numpy_obj_hook

    return np.asarray(json_numpy_obj_hook(entry), dtype=float)
