"""`svpen list`, `describe` and `init`: what is on offer."""

import os
import shutil
import stat
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from typing import Annotated

import typer

from .._base.exceptions import InputError, unknown_name
from .._base.registry import KINDS, registry, singular
from .._base.shell import command_line


def list_entries(
    kind: Annotated[
        str | None, typer.Argument(help=f"One of: {', '.join(KINDS)}, plugins.", show_default=False)
    ] = None,
) -> None:
    """List components, examples and plugins."""
    kinds = [*KINDS, "plugins"]
    spellings = {name: (name, singular(name).replace(" ", "_")) for name in kinds}
    chosen = [name for name in kinds if kind is None or kind.lower() in spellings[name]]
    if not chosen:
        raise unknown_name("kind", kind, kinds)
    for name in chosen:
        print(f"{name}:")
        for first, rest in _plugins() if name == "plugins" else _entries(name):
            print(f"  {first:<21} {rest}")


def _entries(kind: str) -> Iterator[tuple[str, str]]:
    for claimants in registry().claims[kind].values():
        for plugin, entry in claimants.items():
            yield entry.name, f"{entry.summary}  [{plugin}]"


def _plugins() -> Iterator[tuple[str, str]]:
    for plugin in registry().plugins:
        yield plugin, next((found.version for found in distributions(name=plugin)), "")


def describe(
    name: Annotated[
        str, typer.Argument(help="A name from `svpen list`, or `problem` for the file's keys.")
    ],
) -> None:
    """Show a component's settings, a model's parameters, or an example's problem file."""
    from .reference import describe_entry, describe_problem_file

    bare = name.rpartition(":")[2]
    kinds = [kind for kind in KINDS if {bare, bare.lower()} & registry().claims[kind].keys()]
    if name == "problem":
        print(describe_problem_file())
    elif not kinds:
        known = {known for kind in KINDS for known in registry().claims[kind]}
        raise unknown_name("name", name, sorted(known))
    for kind in kinds:
        print(describe_entry(kind, name))


def init(
    example: Annotated[str, typer.Argument(help="See `svpen list examples`.")],
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="By default, the example's name.")
    ] = None,
) -> None:
    """Copy an example into a folder, to edit and solve."""
    source = registry().load("examples", example)
    folder = folder or Path(source.name)
    places = [file.relative_to(source) for file in sorted(source.rglob("*"))]
    places = [place for place in places if "__pycache__" not in place.parts]
    if taken := [place for place in places if os.path.lexists(folder / place)]:
        raise InputError(f"{folder / taken[0]} exists already. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for place in places:
        _copy_as_new(source / place, folder / place)
    print(f"Wrote {folder}. Next: {command_line(['svpen', 'solve', folder / 'problem.toml'])}")


def _copy_as_new(source: Path, target: Path) -> None:
    """The copy gets the permissions of anything that the user makes, not the installation's."""
    if source.is_dir():
        target.mkdir()
    else:
        target.touch(0o777 if source.stat().st_mode & stat.S_IXUSR else 0o666, exist_ok=False)
        shutil.copyfile(source, target)
