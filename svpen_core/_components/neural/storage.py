"""The estimator file: safetensors, with a versioned header of JSON. Nothing in it is executed."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from svpen_core import Array, InputError, Problem, fingerprint

KEY = "svpen-estimator"
# Version 1 is the same, but for an identity that cannot be computed any more.
VERSION = 2
LARGEST_EXPONENT = 700  # beyond it, exp overflows


class Output(BaseModel):
    """One output of G1. The parameter, or its logarithm, is `middle + spread * output`."""

    name: str
    unit: str
    log: bool
    middle: float
    spread: float

    def state(self, outputs: Array) -> Array:
        values = self.middle + self.spread * outputs
        return np.exp(np.minimum(values, LARGEST_EXPONENT)) if self.log else values


class Pretraining(BaseModel):
    """What a pretrained G2 was trained for, and the `LocalScaling` that it learnt in."""

    members: int
    ceiling: float
    centre: list[float]
    radius: list[float]
    floor: float
    spread: float


class Header(BaseModel):
    version: int = VERSION
    network: dict[str, Any]
    parameters: list[Output]
    observed: dict[str, int]
    """The length of each named output that G1 takes, in order. A plain array has the name ""."""
    axis_unit: str
    identity: str
    """Of the problem that it was trained on."""
    pretraining: Pretraining | None = None


def identity(problem: Problem) -> str:
    """A fingerprint of the model, the parameters, the axis and the error."""
    return fingerprint(problem, problem.space.unknowns, problem.components, problem.noise)


def check_free(path: Path) -> None:
    """Refuse, before any work is done, a place where the file could not be written."""
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} exists already. Choose another name, or remove it.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(exist_ok=False)
        path.unlink()
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None


def write(path: Path, header: Header, arrays: Mapping[str, Array]) -> None:
    # safetensors writes an array's memory as it lies, whatever its strides.
    packed = {name: np.array(array, order="C") for name, array in arrays.items()}
    text = header.model_dump_json()
    content = save(packed, {KEY: text, "sha256": _checksum(text, packed)})
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        raise InputError(f"{path} appeared during training, and was left as it is.") from None
    except OSError as error:
        path.unlink(missing_ok=True)  # half a file would stand in the way of the next try
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None


def read(path: Path) -> tuple[Header, dict[str, Array]]:
    foreign = f"{path.name} is not an estimator from `svpen train`"
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            if KEY not in metadata:
                raise InputError(f"{foreign}: it holds the weights of another program.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, TypeError):
        raise InputError(f"{foreign}, or it is damaged. Train it again.") from None
    damaged = InputError(f"The estimator {path.name} is damaged. Copy it or train it again.")
    try:
        version = json.loads(metadata[KEY])["version"]
    except (ValueError, KeyError, TypeError):
        raise damaged from None
    if version not in (1, VERSION):
        raise InputError(
            f"The estimator {path.name} has format version {version}, and this SVPEN reads "
            f"up to version {VERSION}. Update SVPEN, or train it again."
        )
    if metadata.get("sha256") != _checksum(metadata[KEY], arrays):
        raise damaged
    try:
        return Header.model_validate_json(metadata[KEY]), arrays
    except ValidationError:
        raise damaged from None


def _checksum(header: str, arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.shape}{array.dtype}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
