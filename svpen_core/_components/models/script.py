"""A Python file of the user's that is run as a module, and what running it depended on."""

import hashlib
import os
import pickle
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import cache_from_source, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from svpen_core import InputError, watch_files

# Environment variables that describe the machine, and so rightly differ on a worker.
_OF_THE_MACHINE = re.compile(
    r"(\w*LIBRARY_|PYTHON)?PATH|TE?MP(DIR)?|HOME|PWD|USER|HOSTNAME|SCRATCH"
    r"|(SLURM|PBS|CUDA)_\w+|\w+_NUM_THREADS"
)
_INSTALLED = sys.prefix, sys.base_prefix

# Those that were put on `sys.path` here, each with the modules that had been imported by then.
_script_folders: dict[str, set[str]] = {}


class Script:
    """A worker's copy runs the same text, whatever the file holds by then."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"There is no file {path}. Paths are relative to the problem file.")
        self.path, self.text = path, path.read_bytes()
        self.files: list[Path] = []
        """The script, and the files and modules that it read."""
        self.stamps: dict[Path, tuple[int, int]] = {}
        self.variables: dict[str, str] = {}
        """A digest of each environment variable that it read, since a value may be a secret."""
        self._is_copy = False
        # The modules beside it that it imported, with a hash of each variable as it was then.
        self._neighbours: dict[ModuleType, dict[str, int]] = {}
        self._assigned: dict[str, dict[str, bytes]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Only variables that were set since it ran travel: others may be this process's own."""
        assigned = {
            module.__name__: {k: v for k, v in _values(module).items() if hash(v) != first.get(k)}
            for module, first in self._neighbours.items()
        }
        copy = {"_is_copy": True, "_neighbours": {}, "_assigned": self._assigned | assigned}
        return vars(self) | copy

    def run(self) -> ModuleType:
        spec = spec_from_file_location(f"svpen_user_{self.path.stem}", self.path)
        assert spec
        module = sys.modules[spec.name] = module_from_spec(spec)
        _offer_neighbours(str(self.path.parent))
        with watch_files() as opened, _watch_environment() as names:
            # Compiled afresh: cached bytecode misses an edit within the same second, and litters.
            exec(compile(self.text, self.path, "exec"), vars(module))
        if not self._is_copy:
            read = [name for name, use in opened.items() if use in ("read", "fresh")]
            self._record([name for name in read if not name.startswith(_INSTALLED)], names)
        elif name := self._changed_variable():
            raise InputError(
                f"it reads the environment variable {name} as it loads, and that has another value "
                "on this worker. Start the workers with the same value or, if it is meant to "
                "differ, read it inside the function"
            )
        for name, values in self._assigned.items():
            vars(import_module(name)).update({k: pickle.loads(v) for k, v in values.items()})
        return module

    def _record(self, files: list[str], variables: set[str]) -> None:
        self.files = [self.path, *map(Path, files)]
        self.stamps = self._stamps()
        self.variables = {name: _digest(name) for name in self._named_by_the_user(variables)}
        for name, file in _modules_in(str(self.path.parent)).items():
            if file in self.files:
                values = _values(module := sys.modules[name])
                self._neighbours[module] = {key: hash(value) for key, value in values.items()}

    def unload_if_outdated(self) -> bool:
        """Whether something that it depended on has changed, so that it must be run again."""
        if self._is_copy:
            return False
        changed = {file for file, _ in self.stamps.items() ^ self._stamps().items()}
        if not changed and not self._changed_variable():
            return False
        for name, file in _modules_in(str(self.path.parent)).items():
            if file in changed or file in self.files:
                del sys.modules[name]
                with suppress(OSError):
                    Path(cache_from_source(str(file))).unlink()
        return True

    def _stamps(self) -> dict[Path, tuple[int, int]]:
        """The time and size of its files, and of the modules that a call may yet import."""
        stamps = {}
        for file in [*self.files, *sorted(self.path.parent.glob("*.py"))]:
            with suppress(OSError):
                stamps[file] = file.stat().st_mtime_ns, file.stat().st_size
        return stamps

    def _named_by_the_user(self, names: set[str]) -> list[str]:
        """As opposed to those that a library read, or that were only copied with all the rest."""
        beside = [f for f in self.files if f.parent == self.path.parent and f.suffix == ".py"]
        quoted = re.findall(rb"""["'](\w+)["']""", b"".join(map(Path.read_bytes, beside)))
        named = names & set(map(bytes.decode, quoted))
        return sorted(name for name in named if not _OF_THE_MACHINE.fullmatch(name))

    def _changed_variable(self) -> str:
        return next((name for name, held in self.variables.items() if held != _digest(name)), "")


def _values(module: ModuleType) -> dict[str, bytes]:
    """Its public variables, pickled, less those that cannot be."""
    values = {}
    for name, value in vars(module).items():
        if not name.startswith("_") and not callable(value):
            with suppress(Exception):
                values[name] = pickle.dumps(value)
    return values


def _digest(variable: str) -> str:
    return hashlib.sha256(ascii(os.environ.get(variable)).encode()).hexdigest()


@contextmanager
def _watch_environment() -> Iterator[set[str]]:
    """The names of the environment variables that are read meanwhile, and not changed."""
    names: set[str] = set()
    before, plain = dict(os.environ), type(os.environ)

    def read(environment: object, name: str) -> str:
        names.add(name)
        return plain.__getitem__(os.environ, name)

    # Python has no audit event for this.
    os.environ.__class__ = type("Watched", (plain,), {"__getitem__": read})
    try:
        yield names
    finally:
        os.environ.__class__ = plain
        names -= {name for name in names if os.environ.get(name) != before.get(name)}


def _modules_in(folder: str) -> dict[str, Path]:
    """The loaded modules that were imported from this folder."""
    found = {}
    for name, module in sys.modules.copy().items():
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        if file.startswith(f"{folder}{os.sep}{name.partition('.')[0]}"):
            found[name] = Path(file)
    return found


def _offer_neighbours(folder: str) -> None:
    """Let a script import the modules beside it, as they are now, and not another script's."""
    for known, older in _script_folders.items():
        for name in _modules_in(known).keys() - older:
            del sys.modules[name]
    if folder in _script_folders or folder not in sys.path:
        _script_folders[folder] = _script_folders.pop(folder, set(sys.modules))
        others = [entry for entry in sys.path if entry not in _script_folders]
        sys.path[:] = [*others, *reversed(_script_folders)]
