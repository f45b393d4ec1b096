"""The variables of those modules of the user's that a worker imports for itself.

Such a module starts with the values in its file, and this process may have set others since.
"""

import os
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from functools import _lru_cache_wrapper
from importlib import import_module
from pathlib import Path, PurePath
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np

from ..identity import operands
from ..sources import editable_modules, is_library

Variables = dict[str, bytes]
"""The pickled plain variables of each module."""

# Containers are looked into this deep.
MAX_DEPTH = 8

# In a worker: the modules whose variables have been set.
_overridden: set[str] = set()


def imported_names(code: CodeType) -> set[str]:
    """Every word in the import statements of this code."""
    names = operands(code, "IMPORT_NAME", "IMPORT_FROM")
    return {word for name in names for word in name.split(".")}


def collect_variables(words: set[str], loaded: Sequence[Path]) -> Variables:
    """Of the modules that `words` name, and of those that they or the `loaded` files import.

    The `loaded` files themselves belong to a script, which each worker runs for itself.
    """
    own = {name: file for name, file in editable_modules().items() if not is_library(name)}
    unread: set[Path] = set(loaded)
    read: set[Path] = set()
    while True:
        for file in unread:
            if file.suffix == ".py":
                with suppress(OSError, SyntaxError):
                    words = words | imported_names(compile(file.read_bytes(), file, "exec"))
        read |= unread
        reached = [name for name in own if words.issuperset(name.split("."))]
        if not (unread := {own[name] for name in reached} - read):
            return {name: _pickled(name) for name in reached if own[name] not in loaded}


def _pickled(module: str) -> bytes:
    variables = vars(sys.modules[module]).items()
    plain = {k: v for k, v in variables if not k.startswith("__") and _is_plain(v, MAX_DEPTH)}
    return pickle.dumps(plain)


def _is_plain(value: Any, depth: int) -> bool:
    if isinstance(value, SimpleNamespace) or is_dataclass(type(value)):
        value = getattr(value, "__dict__", object())
    if type(value) is dict:
        if "PATH" in value and value["PATH"] == os.environ.get("PATH"):
            return False  # a copy of the environment, which must not leave this machine
        value = [*value, *value.values()]
    if type(value) in (list, tuple, set):
        return depth > 0 and all(_is_plain(part, depth - 1) for part in value)
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    return value is None or isinstance(
        value, str | bytes | complex | float | int | np.generic | PurePath
    )


def set_variables(variables: Variables) -> None:
    """In a worker: import these modules, and give them the client's values."""
    for name in _overridden - variables.keys():  # they hold the values of an earlier run
        sys.modules.pop(name, None)
        _overridden.remove(name)
    for name, pickled in variables.items():
        try:
            namespace = vars(import_module(name))
        except (Exception, SystemExit):  # then so does any call that needs it
            continue
        namespace.update(pickle.loads(pickled))
        _overridden.add(name)
        for value in namespace.values():
            if isinstance(value, _lru_cache_wrapper):
                value.cache_clear()
