"""The lines of a journal: JSON with a checksum, and arrays as base64 of little-endian doubles."""

import json
import math
import zlib
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.layout import Layout
from .batch import Batch, Failure

# The key that the stored format has for it.
JACOBIAN = "slopes"


def header_of(file: Path) -> dict[str, Any]:
    """The first line of a journal's file; empty if that is damaged."""
    with file.open("rb") as lines:
        return parse_line(lines.readline()) or {}


def to_line(record: dict[str, Any]) -> bytes:
    """The record as JSON that opens with the checksum of the rest."""
    rest = json.dumps(record).encode()[1:]
    return b'{"crc": "%08x", %b\n' % (zlib.crc32(rest), rest)


def parse_line(line: bytes) -> dict[str, Any] | None:
    """The record, or None if the line is torn or damaged."""
    whole = line[9:17] == b"%08x" % zlib.crc32(line[20:].rstrip())
    return json.loads(line) if whole and line.startswith(b'{"crc"') else None


def encode(batch: Batch, order: Any) -> dict[str, Any]:
    def packed(array: Array | None) -> str | None:
        return None if array is None else b64encode(array.astype("<f8").tobytes()).decode()

    record: dict[str, Any] = {"states": batch.states[:, order].tolist()}
    if batch.failures:
        record["failures"] = {str(row): failure for row, failure in batch.failures.items()}
    if batch.rounding < math.inf:
        record["rounding"] = batch.rounding
    if batch.layout and batch.outputs is not None:
        record["shape"] = batch.layout.shape
        record["parts"] = [[name, at.start, at.stop] for name, at in batch.layout.slices.items()]
        if batch.layout.complex:
            record["complex"] = batch.layout.complex
        record["outputs"] = packed(batch.outputs)
    if batch.with_jacobian:
        record[JACOBIAN] = packed(None if batch.jacobian is None else batch.jacobian[:, order])
    return record


def decode(record: dict[str, Any], order: Any) -> Batch:
    def unpacked(key: str, *shape: int) -> Array:
        return np.frombuffer(b64decode(record[key]), "<f8").reshape(*shape, -1)

    batch = Batch(np.array(record["states"], dtype=float)[:, order], JACOBIAN in record)
    batch.failures = {int(row): Failure(*told) for row, told in record.get("failures", {}).items()}
    batch.rounding = record.get("rounding", math.inf)
    if "outputs" in record:
        parts = {name: slice(start, stop) for name, start, stop in record["parts"]}
        batch.layout = Layout(tuple(record["shape"]), parts, tuple(record.get("complex", ())))
        batch.outputs = unpacked("outputs", len(batch.states))
        if batch.with_jacobian:
            batch.jacobian = unpacked(JACOBIAN, *batch.states.shape)[:, order]
    return batch
