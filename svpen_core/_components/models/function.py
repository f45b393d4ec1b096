"""The model that wraps a user's own function."""

import inspect
import pkgutil
from collections.abc import Callable
from functools import cached_property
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
)

from .script import Script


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
    def script(self) -> Script | None:
        source = self.target.rpartition(":")[0] if isinstance(self.target, str) else ""
        return Script(Path(source)) if source.endswith(".py") else None

    @cached_property
    def function(self) -> Callable[..., Any]:
        return _load(self.target, self.script) if isinstance(self.target, str) else self.target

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
        return self.script.files if self.script else []

    def refresh(self) -> object:
        if self.script and self.script.unload_if_outdated():
            script = Script(self.script.path)
            vars(self).update(function=_load(str(self.target), script), script=script)
        return self.script

    def __deepcopy__(self, memo: Any = None) -> Self:
        # Threads share the user's function, as they would anywhere else.
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self.script is None:
            return state
        # Each worker runs the script for itself.
        return state | {"__dict__": {k: v for k, v in vars(self).items() if k != "function"}}

    def identity(self) -> dict[str, Any]:
        name = str(self.target).rpartition(":")[2]
        target = self.function if self.script is None else (name, self.script.text)
        return super().identity() | {"target": target, "timeout": None}


def _load(target: str, script: Script | None) -> Callable[..., Any]:
    source, _, name = target.rpartition(":")
    try:
        module = script.run() if script else pkgutil.resolve_name(source)
    except (Exception, SystemExit) as error:
        raise InputError(f"{source} cannot be imported: {type(error).__name__}: {error}") from error
    functions = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in functions:
        raise unknown_name(f"function in {Path(source).name}:", name, functions)
    return functions[name]
