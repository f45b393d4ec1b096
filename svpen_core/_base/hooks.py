"""What a plugin can announce. Hooks return light records; nothing is imported until it is used."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import pluggy

hookspec = pluggy.HookspecMarker("svpen")
hookimpl = pluggy.HookimplMarker("svpen")
"""Marks a function of a plugin, such as `svpen_models`, that returns `Entry` records."""


@dataclass(frozen=True)
class Entry:
    """A named thing that a plugin offers."""

    name: str
    """What users write, as in `use = "NAME"`."""
    summary: str
    """One line for `svpen list`."""
    target: str
    """Where it is, as `"package.module:Object"`. It is imported on first use."""


class Hooks(Protocol):
    @hookspec
    def svpen_models(self) -> Iterable[Entry]:
        """Forward models: each target is a `ForwardModel` subclass."""

    @hookspec
    def svpen_errors(self) -> Iterable[Entry]:
        """Error components: each target is an `ErrorComponent` subclass."""

    @hookspec
    def svpen_noise_models(self) -> Iterable[Entry]:
        """Noise models: each target is a `NoiseModel` subclass."""
        return ()

    @hookspec
    def svpen_solvers(self) -> Iterable[Entry]:
        """Solvers: each target is a `Solver` subclass."""

    @hookspec
    def svpen_analyses(self) -> Iterable[Entry]:
        """Steps after the solver: each target is given a `Context`, and returns a `Finding`."""
        return ()

    @hookspec
    def svpen_networks(self) -> Iterable[Entry]:
        """Estimator networks: each target is a `Network` subclass."""

    @hookspec
    def svpen_buffers(self) -> Iterable[Entry]:
        """Buffers of training points: each target is a `Buffer` subclass."""

    @hookspec
    def svpen_estimators(self) -> Iterable[Entry]:
        """Estimator files, named by suffix: each target makes an `Estimator` of (path, problem)."""

    @hookspec
    def svpen_readers(self) -> Iterable[Entry]:
        """File readers, named by suffix (`".jdx"`): each target turns a path into a `Table`."""

    @hookspec
    def svpen_examples(self) -> Iterable[Entry]:
        """Examples: each target is `"package:folder"`, a folder that holds a `problem.toml`."""

    @hookspec
    def svpen_commands(self) -> Iterable[Entry]:
        """Commands under `svpen`: each target is a Typer app or a function that Typer can run."""
