"""A digest of everything that can be seen to decide a model's output."""

import ast
import ctypes
import dis
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from pydantic import BaseModel

from .._component import InputFile
from .._registry import registry

if TYPE_CHECKING:
    from .._problem.problem import Problem

DEEPEST = 60
_PLAIN = (str, bytes, int, float, complex, type(None), range, slice, PurePath, np.generic, np.dtype)
_CHANGING_METHODS = {"append", "appendleft", "add", "extend", "setdefault", "update", "pop", "put"}


def model_identity(problem: "Problem") -> str:
    """The same for two problems only if the calls of one may serve the other."""
    space = problem.space
    fixed = {name: float(value) for name, value in space.fixed.items()}
    return digest(
        problem.model, sorted(space.names), sorted(fixed.items()), problem.axis,
        problem.axis_unit, problem.unit, problem.windows,
    )  # fmt: skip


def digest(*things: Any) -> str:
    """A digest of values, settings and code that is the same in every process."""
    reader = _Reader()
    reader.add(things)
    return reader.hash.hexdigest()[:20]


def file_digest(path: Path) -> str:
    """Of a file's contents, or of all the files in a folder."""
    if path.is_dir():
        files = [file for file in sorted(path.rglob("*")) if "__pycache__" not in file.parts]
        return digest([(str(f.relative_to(path)), file_digest(f)) for f in files if f.is_file()])
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def source_digest(*scripts: Path) -> str:
    """Of Python files, with the modules of the user's that they import, directly or not."""
    found, waiting = {}, list(scripts)
    imported: set[tuple[str, Path]] = set()
    while waiting:
        if (file := waiting.pop()) not in found:
            found[file] = file_digest(file)
            for module in {(name, file.parent) for name in _imports(file)} - imported:
                imported.add(module)
                waiting += _own_files(*module)
    return digest(sorted(found.values()))


def _imports(file: Path) -> Iterator[str]:
    with suppress(SyntaxError, ValueError, OSError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", None)
                for name in [module] if module else [alias.name for alias in node.names]:
                    yield name.partition(".")[0]


def is_library(module: str | None) -> bool:
    """It is SVPEN's, Python's or installed, as opposed to the user's own work."""
    top = (module or "builtins").partition(".")[0]
    if top == "svpen_core" or top in _plugin_packages():
        return True
    file = getattr(sys.modules.get(module or top), "__file__", None)
    return is_installed(file) if file else top in sys.stdlib_module_names


@cache
def is_installed(file: str) -> bool:
    homes = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(map(Path(file).is_relative_to, homes))


def _plugin_packages() -> set[str]:
    entries = [entry for named in registry().claims["models"].values() for entry in named.values()]
    return {entry.target.partition(":")[0].partition(".")[0] for entry in entries} - {"svpen_core"}


def _own_files(module: str, beside: Path | None = None) -> list[Path]:
    """The code of a module's whole package, unless it is a library other than a plugin."""
    top, spec = module.partition(".")[0], None
    with suppress(ImportError, ValueError):
        spec = (beside and PathFinder.find_spec(top, [str(beside)])) or find_spec(top)
    if spec is None or top == "svpen_core":
        return []
    folders = list(spec.submodule_search_locations or [])
    places = folders or ([spec.origin] if spec.has_location and spec.origin else [])
    places = [place for place in places if top in _plugin_packages() or not is_installed(place)]
    if not folders:
        return [*map(Path, places)]
    return sorted(
        f for p in places for f in Path(p).rglob("*") if f.suffix in (".py", ".so", ".pyd")
    )


class _Reader:
    """Walks through values, and through the code and variables of the user's own functions."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self._seen: dict[int, Any] = {}
        self._depth = self._count = 0

    def add(self, thing: Any) -> None:
        if isinstance(thing, _PLAIN):
            self.hash.update(f"{thing!r},".encode(errors="replace"))
        elif isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
            self.add((thing.dtype, thing.shape))
            self.hash.update(np.ascontiguousarray(thing).reshape(-1).view(np.uint8).data)
        elif id(thing) in self._seen and not isinstance(thing, tuple):
            self.add(self._seen[id(thing)][0])
        elif self._depth < DEEPEST:
            # The thing is kept, or another could be given its id.
            self._count += 1
            self._seen[id(thing)] = f"see {self._count}", thing
            self._depth += 1
            self.hash.update(b"(")
            for part in _parts(thing):
                self.add(part)
            self.hash.update(b")")
            self._depth -= 1


def _parts(thing: Any) -> Any:
    from .._problem.problem import Problem

    match thing:
        case list() | tuple():
            return thing
        case dict():
            return thing.items()
        case set() | frozenset():
            return sorted(map(digest, thing))
        case CodeType():
            return thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames
        case ModuleType():
            return _module(thing.__name__)
        case FunctionType() | type() if is_library(thing.__module__):
            wrapped = getattr(thing, "__wrapped__", None)
            return thing.__qualname__, _module(thing.__module__), wrapped
        case FunctionType():
            return _function(thing)
        case type():
            return thing.__bases__, _members(thing)
        case MethodType():
            return thing.__func__, thing.__self__
        case property():
            return [thing.fget]
        case Problem():
            return [model_identity(thing)]
        case BaseModel():
            return _settings(thing)
        case ctypes.CDLL():
            return [file_digest(Path(thing._name or ""))] if thing._name else []
    return _object(thing)


def _module(name: str | None) -> list[Any]:
    top = (name or "builtins").partition(".")[0]
    if top in _plugin_packages():
        return [name, *map(file_digest, _own_files(top))]
    if is_library(name):
        return [name, str(getattr(sys.modules.get(top), "__dict__", {}).get("__version__"))]
    return [name, source_digest(*_own_files(top))]


def _function(function: FunctionType) -> list[Any]:
    code = function.__code__
    imported = [step.argval for step in _steps(code) if step.opname == "IMPORT_NAME"]
    neighbours = [file_digest(file) for name in imported for file in _own_files(name)]
    return [code, function.__defaults__, function.__kwdefaults__, variables(function), neighbours]


def variables(function: FunctionType) -> dict[str, Any]:
    """The globals and closure that a function reads, less its counters and caches."""
    code = function.__code__
    read = {step.argval for step in _steps(code) if step.opname == "LOAD_GLOBAL"}
    found = {name: function.__globals__[name] for name in read if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a cell not yet filled
            found[name] = cell.cell_contents
    changed = _changed(code)
    return {name: found[name] for name in sorted(found) if name not in changed}


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _steps(inner)


def _changed(code: CodeType) -> set[str]:
    """The outer variables and the attributes that this code writes to."""
    steps, names = list(_steps(code)), set()
    for at, step in enumerate(steps):
        if step.opname in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"):
            names.add(step.argval)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR"):
            after = steps[at + 1 : at + 4]
            shape = [later.opname for later in after]
            method = shape[0] in ("LOAD_METHOD", "LOAD_ATTR") and after[0].argval
            if (
                method in _CHANGING_METHODS  # calls.append(x)
                or shape[:2] == ["COPY", "LOAD_ATTR"]  # tally.calls += 1
                or shape[1:] == ["COPY", "COPY"]  # tally["calls"] += 1
                or shape[1:2] == ["STORE_SUBSCR"]  # cache[key] = value
            ):
                names.add(step.argval)
    return names


def _changed_by_methods(kind: type) -> set[str]:
    methods = [
        member
        for base in kind.__mro__
        if not is_library(base.__module__)
        for name, member in vars(base).items()
        if isinstance(member, FunctionType) and name not in ("__init__", "__post_init__")
    ]
    return {name for method in methods for name in _changed(method.__code__)}


def _members(kind: type) -> dict[str, Any]:
    hidden = {"_abc_impl", "model_config", *_changed_by_methods(kind)}
    return {
        name: getattr(member, "__func__", member)
        for name, member in vars(kind).items()
        if name not in hidden and (name[:2] != "__" or isinstance(member, FunctionType))
    }


def _settings(settings: BaseModel) -> list[Any]:
    """A model may say what stands for a setting, such as a script's text for its name."""
    values = {
        name: _contents(getattr(settings, name))
        if _names_files([field.annotation, *field.metadata])
        else getattr(settings, name)
        for name, field in type(settings).model_fields.items()
    }
    return [type(settings), values | getattr(settings, "_identity", dict)()]


def _names_files(annotations: Any) -> bool:
    marker = get_args(InputFile)[1]
    return any(part is marker or _names_files(get_args(part)) for part in annotations)


def _contents(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _contents(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_contents, value)]
    return (value.name, file_digest(value)) if isinstance(value, Path) else value


def _object(thing: Any) -> list[Any]:
    kind = type(thing)
    if kind.__module__ == "os":  # the environment differs from one terminal to the next
        return [kind]
    if not is_library(kind.__module__) and hasattr(thing, "__dict__"):
        changed = _changed_by_methods(kind)
        return [kind, {name: value for name, value in vars(thing).items() if name not in changed}]
    # What wraps a function, as a cache or a compiler does, holds state of no consequence.
    if inner := getattr(thing, "__dict__", {}).get("__wrapped__"):
        return [kind, inner]
    # What pickle would save of a library's object. Nothing is pickled.
    try:
        recipe = thing.__reduce_ex__(4)
        return [recipe] if isinstance(recipe, str) else [*recipe[:3], *map(_listed, recipe[3:5])]
    except Exception:
        return [kind]


def _listed(items: Any) -> list[Any]:
    return list(items or ())
