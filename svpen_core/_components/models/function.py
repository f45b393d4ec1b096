"""The model that wraps a user's own function."""

import inspect
import pkgutil
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import PositiveFloat, PositiveInt, field_validator

from svpen_core import (
    Array,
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

USUAL_AXIS = re.compile(r"(?i)(x|t|time)_?(s|data|values)?")


class FunctionModel(ForwardModel):
    """Your own Python function: it takes named values and returns an array or named outputs."""

    target: str | Callable[..., Any]
    """`"sim.py:simulate"`, relative to the problem file, or `"package.module:function"`."""
    axis: str = "axis"
    """The argument that gets the data's axis, if the function has one of this name. Otherwise
    its first argument does, unless that is a parameter."""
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

    _implied_axis: str | None = None
    _sampled: dict[str, Array] = {}
    """The axis, under the name of the argument that takes it."""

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

    @property
    def _first(self) -> str | None:
        """The argument that takes the axis as in f(x, a, b), unless it is given as a parameter."""
        arguments = inspect.signature(self.function).parameters
        if not arguments or self.axis in arguments or "axis" in self.model_fields_set:
            return None
        first = next(iter(arguments.values()))
        plain = first.kind is first.POSITIONAL_OR_KEYWORD
        needed = first.default is first.empty and first.name not in self.arguments
        return first.name if plain and needed else None

    def inputs(self) -> dict[str, Input] | None:
        found = inputs_of(self.function)
        if found and (first := self._first):
            found[first] = Input(None, optional=True)
        taken = {self.axis, *self.arguments}
        return found and {name: value for name, value in found.items() if name not in taken}

    def prepare(self, setup: Setup) -> None:
        signature, axis = inspect.signature(self.function), self.axis
        if (first := self._first) and first not in setup.ranges:
            if setup.axis is None:
                raise InputError(
                    f"The model needs the parameter '{first}'. Give a value to fix it, or bounds "
                    "to find it. If it is where the data were sampled, give them an axis."
                )
            axis = self._implied_axis = first
        if axis in signature.parameters and setup.axis is not None:
            self._sampled = {axis: setup.axis}
        try:
            signature.bind(**setup.ranges, **self.arguments | self._sampled)
        except TypeError as error:
            raise InputError(
                f"The function cannot be called with these parameters: {error}. "
                f"An argument named '{self.axis}' needs data with an axis."
            ) from None

    def simulate(self, **state: Any) -> Any:
        # Each call gets its own axis, as the function may change it: x -= centre.
        sampled = {name: axis.copy() for name, axis in self._sampled.items()}
        return self.function(**state, **self.arguments | sampled)

    def notes(self) -> list[str]:
        # It may be a parameter that was forgotten.
        if self._implied_axis is None or USUAL_AXIS.fullmatch(self._implied_axis):
            return []
        return [f"The function's first argument, `{self._implied_axis}`, was given the axis."]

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
