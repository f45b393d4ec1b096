"""The model that wraps a user's own function."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from functools import cached_property
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from pydantic import field_validator

from ._component import locate
from ._exceptions import InputError, unknown_name
from ._model import ForwardModel, Input, Setup, inputs_of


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

    @cached_property
    def function(self) -> Callable[..., Any]:
        return _load(self.target) if isinstance(self.target, str) else self.target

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


def _load(target: str) -> Callable[..., Any]:
    source, _, name = target.rpartition(":")
    path = Path(source)
    if source.endswith(".py") and not path.is_file():
        raise InputError(f"There is no file {path}. Paths are relative to the problem file.")
    try:
        module = _run(path) if source.endswith(".py") else pkgutil.resolve_name(source)
    except (Exception, SystemExit) as error:
        raise InputError(f"{source} cannot be imported: {type(error).__name__}: {error}") from error
    functions = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in functions:
        raise unknown_name(f"function in {path.name}:", name, functions)
    return functions[name]


def _run(path: Path) -> Any:
    spec = spec_from_file_location(f"svpen_user_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    # As when the file is run as a script, it may import its neighbours.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    # Compiled afresh: cached bytecode misses an edit within the same second, and litters.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
