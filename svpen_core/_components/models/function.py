"""The model that wraps a user's own function."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from functools import cached_property
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, Self

from pydantic import PositiveFloat, PositiveInt, field_validator

from svpen_core import (
    ForwardModel,
    Input,
    InputError,
    InputFile,
    Setup,
    inputs_of,
    locate,
    unknown_name,
    watch_files,
)

# Those that were put on `sys.path` here, each with the modules that had been imported by then.
_script_folders: dict[str, set[str]] = {}


class FunctionModel(ForwardModel):
    """Your own Python function: it takes named values and returns an array or named outputs."""

    target: str | Callable[..., Any]
    """`"sim.py:simulate"`, relative to the problem file, or `"package.module:function"`."""
    axis: str = "axis"
    """The argument that gets the data's axis, if the function has one of this name."""
    arguments: dict[str, Any] = {}
    """Further keyword arguments, passed as they are."""
    vectorized: bool = False
    """The function takes arrays of states and returns a row for each."""
    noisy: bool = False
    """The same state can give different outputs."""
    digits: PositiveInt | None = None
    """How many digits of the output can be trusted, if fewer than double precision holds."""
    timeout: PositiveFloat | None = None
    """Seconds after which a call is ended and counts as failed. Calls then run in a worker."""
    files: list[InputFile] = []
    """Files that the function reads. If one changes, no earlier call is used."""

    _loaded: list[Path] = []

    @field_validator("target")
    @classmethod
    def _absolute(cls, target: Any) -> Any:
        if not isinstance(target, str):
            return target
        source, _, name = target.rpartition(":")
        if not source or not name:
            raise InputError(f"write the target as \"sim.py:simulate\", not '{target}'.")
        return f"{locate(source)}:{name}" if source.endswith(".py") else target

    @property
    def batched(self) -> bool:  # type: ignore[override]
        return self.vectorized

    @property
    def repeatable(self) -> bool:  # type: ignore[override]
        return not self.noisy

    @property
    def precision(self) -> float:
        return 10.0**-self.digits if self.digits else 0.0

    @property
    def time_limit(self) -> float | None:
        return self.timeout

    @cached_property
    def script(self) -> bytes | None:
        """The text of the target's file. Workers run it, whatever the file holds by then."""
        source = self.target.rpartition(":")[0] if isinstance(self.target, str) else ""
        if not source.endswith(".py"):
            return None
        if not Path(source).is_file():
            raise InputError(f"There is no file {source}. Paths are relative to the problem file.")
        return Path(source).read_bytes()

    @cached_property
    def function(self) -> Callable[..., Any]:
        if not isinstance(self.target, str):
            return self.target
        with watch_files() as opened:
            function = _load(self.target, self.script)
        self._loaded = [Path(name) for name, use in opened.items() if use in ("read", "fresh")]
        return function

    @cached_property
    def constants(self) -> dict[str, Any]:
        return dict(self.arguments)

    def inputs(self) -> dict[str, Input] | None:
        found = inputs_of(self.function)
        taken = {self.axis, *self.arguments}
        return found and {name: value for name, value in found.items() if name not in taken}

    def prepare(self, setup: Setup) -> None:
        signature = inspect.signature(self.function)
        if self.axis in signature.parameters and setup.axis is not None:
            self.constants[self.axis] = setup.axis
        try:
            signature.bind(**setup.ranges, **self.constants)
        except TypeError as error:
            raise InputError(
                f"The function cannot be called with these parameters: {error}. "
                f"An argument named '{self.axis}' needs data with an axis."
            ) from None

    def simulate(self, **state: Any) -> Any:
        return self.function(**state, **self.constants)

    def input_files(self) -> list[Path]:
        return self.files

    def loaded_files(self) -> list[Path]:
        return self._loaded

    def __deepcopy__(self, memo: Any = None) -> Self:
        # Threads share the user's function, as they would anywhere else.
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"__dict__": {k: v for k, v in vars(self).items() if k != "function"}}

    def identity(self) -> dict[str, Any]:
        name = str(self.target).rpartition(":")[2]
        target = self.function if self.script is None else (name, self.script)
        return super().identity() | {"target": target, "timeout": None}


def _load(target: str, script: bytes | None) -> Callable[..., Any]:
    source, _, name = target.rpartition(":")
    path = Path(source)
    try:
        module = pkgutil.resolve_name(source) if script is None else _run(path, script)
    except (Exception, SystemExit) as error:
        raise InputError(f"{source} cannot be imported: {type(error).__name__}: {error}") from error
    functions = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in functions:
        raise unknown_name(f"function in {path.name}:", name, functions)
    return functions[name]


def _run(path: Path, script: bytes) -> Any:
    spec = spec_from_file_location(f"svpen_user_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    _offer_neighbours(str(path.parent))
    # Compiled afresh: cached bytecode misses an edit within the same second, and litters.
    exec(compile(script, path, "exec"), vars(module))
    return module


def _offer_neighbours(folder: str) -> None:
    """Let a script import the modules beside it, as they are now, and not another script's."""
    for known, older in _script_folders.items():
        for name in sys.modules.keys() - older:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
            if file.startswith(str(Path(known, name.partition(".")[0]))):
                del sys.modules[name]
    if folder in _script_folders or folder not in sys.path:
        _script_folders[folder] = _script_folders.pop(folder, set(sys.modules))
        others = [entry for entry in sys.path if entry not in _script_folders]
        sys.path[:] = [*others, *reversed(_script_folders)]
