"""Fingerprints, which keep the calls of different models apart.

They need not see every change, since no answer is returned before the simulator has confirmed it.
They must stay the same for the same model, or its journal would be lost. So they leave out what a
call may change, and the names of the modules that our own classes live in.
"""

import dis
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, get_args

import numpy as np
from pydantic import BaseModel

from .._base.settings import InputFile
from .._spec.model import ForwardModel
from .._spec.problem import Problem
from .sources import is_library

# Deeper structures are cut off, well short of Python's recursion limit.
MAX_DEPTH = 60
_SCALARS = (str, bytes, int, float, complex, type(None), range, slice, PurePath, np.generic)


def model_identity(problem: Problem) -> str:
    """The same for two problems if the calls of one may serve the other."""
    space = problem.space
    fixed = sorted((name, float(value)) for name, value in space.fixed.items())
    data = problem.axis, problem.axis_unit, problem.unit, problem.windows
    return fingerprint(problem.model, sorted(space.names), fixed, data, *sorted(space.tied.items()))


def fingerprint(*things: Any) -> str:
    """A hash of values, settings and code that is the same in every process.

    Parameters
    ----------
    *things
        Numbers, texts, arrays, settings, functions, or containers of them.
    """
    digest = hashlib.sha256()
    for chunk in _chunks(things, {}, MAX_DEPTH):
        digest.update(chunk)
    return digest.hexdigest()[:20]


def file_digest(path: Path) -> str:
    """Of a file's contents, or of all the files in a folder."""
    if path.is_dir():
        files = [f for f in sorted(path.rglob("*")) if f.is_file() and "__pycache__" not in f.parts]
        return fingerprint([(str(file.relative_to(path)), file_digest(file)) for file in files])
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def _chunks(thing: Any, seen: dict[int, Any], depth: int) -> Iterator[Any]:
    """Bytes that stand for `thing`. `seen` holds what was met, lest another take its id."""
    if isinstance(thing, _SCALARS):
        yield f"{thing!r},".encode(errors="replace")
    elif isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
        yield f"{thing.dtype}{thing.shape}".encode()
        yield np.ascontiguousarray(thing).reshape(-1).view(np.uint8).data
    elif depth and id(thing) not in seen:
        if not isinstance(thing, tuple):
            seen[id(thing)] = thing
        yield b"("
        for part in _parts(thing):
            yield from _chunks(part, seen, depth - 1)
        yield b")"


def _parts(thing: Any) -> Iterable[Any]:
    match thing:
        case list() | tuple():
            return thing
        case Mapping():
            return thing.items()
        case set() | frozenset():
            return sorted(map(fingerprint, thing))
        case Problem():
            return [model_identity(thing)]
        case BaseModel():
            return type(thing), _settings(thing)
        case partial():
            return thing.func, _constants(dict(enumerate(thing.args)) | thing.keywords)
        case MethodType():
            return thing.__func__, thing.__self__
        case CodeType():
            return thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames
        case ModuleType():
            file = None if is_library(thing.__name__) else vars(thing).get("__file__")
            return thing.__name__, file and file_digest(Path(file))
        case FunctionType() | type() if is_library(thing.__module__):
            return thing.__qualname__, getattr(thing, "__wrapped__", None)
        case FunctionType():
            return thing.__code__, _constants(_variables(thing))
        case type():
            return thing.__bases__, _methods(thing)
    return type(thing), _attributes(thing)


def _settings(settings: BaseModel) -> dict[str, Any]:
    """Those that differ from their default, so that a later release can add one."""
    fields = type(settings).model_fields
    values = {name: getattr(settings, name) for name in fields}
    if isinstance(settings, ForwardModel):
        values = settings.identity()
    for name in values.keys() & fields.keys():
        if fingerprint(values[name]) == fingerprint(fields[name].default):
            del values[name]
        elif _names_files([fields[name].annotation, *fields[name].metadata]):
            values[name] = _contents(values[name])
    if isinstance(settings, ForwardModel):
        values["input files"] = [*map(file_digest, settings.input_files())]
    return values


def _names_files(annotations: Iterable[Any]) -> bool:
    marker = get_args(InputFile)[1]
    return any(part is marker or _names_files(get_args(part)) for part in annotations)


def _contents(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _contents(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_contents, value)]
    return (value.name, file_digest(value)) if isinstance(value, Path) else value


def _variables(function: FunctionType) -> dict[Any, Any]:
    """The defaults, globals and closure that a function reads and does not assign to."""
    code = function.__code__
    names = sorted(operands(code, "LOAD_GLOBAL") & function.__globals__.keys())
    found: dict[Any, Any] = {name: function.__globals__[name] for name in names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a cell not yet filled
            found[name] = cell.cell_contents
    for name in operands(code, "STORE_GLOBAL", "STORE_DEREF"):
        found.pop(name, None)
    return found | dict(enumerate(function.__defaults__ or ())) | (function.__kwdefaults__ or {})


def _methods(kind: type) -> dict[str, FunctionType]:
    members = {name: getattr(member, "__func__", member) for name, member in vars(kind).items()}
    return {name: member for name, member in members.items() if isinstance(member, FunctionType)}


def _attributes(thing: Any) -> Any:
    """Of an object of the user's, those that no method assigns to once it is made."""
    attributes = getattr(thing, "__dict__", {})
    if is_library(type(thing).__module__):
        return attributes if is_dataclass(thing) else attributes.get("__wrapped__")
    assigned = {
        attribute
        for kind in type(thing).__mro__
        for name, method in _methods(kind).items()
        if name not in ("__init__", "__post_init__")
        for attribute in operands(method.__code__, "STORE_ATTR")
    }
    return _constants({name: value for name, value in attributes.items() if name not in assigned})


def _constants(variables: dict[Any, Any]) -> dict[Any, Any]:
    """Less the containers, which may be counters or caches."""
    return {k: v for k, v in variables.items() if not isinstance(v, list | Mapping | set)}


def operands(code: CodeType, *operations: str) -> set[str]:
    """The names on which this code, or code inside it, performs these operations."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname in operations}
    inner = (operands(part, *operations) for part in code.co_consts if isinstance(part, CodeType))
    return names.union(*inner)
