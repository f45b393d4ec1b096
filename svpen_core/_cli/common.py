"""The arguments that name a problem, shared by every command that takes one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._exceptions import InputError
from .._registry import registry

if TYPE_CHECKING:
    from .._problem_file import ProblemFile

ProblemPath = Annotated[Path | None, typer.Argument(metavar="[PROBLEM.toml]", show_default=False)]
Example = Annotated[str | None, typer.Option(metavar="NAME", help="Use an example as the problem.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Set any key, such as data.noise=0.01; none removes it."
    ),
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="The same seed gives the same result.")]
Device = Annotated[str | None, typer.Option(metavar="NAME", help="Where torch runs: cpu or cuda.")]


def open_problem(
    path: Path | None, example: str | None, overrides: list[str] | None, **options: Any
) -> "ProblemFile":
    """The problem file, with `--set` and then the options that were given laid over it."""
    from .._problem_file import ProblemFile
    from .._toml import parse_setting

    if example and path:
        raise InputError("Give a problem file or --example, not both.")
    if example:
        path = registry().load("examples", example) / "problem.toml"
    elif path is None and not overrides:
        raise InputError(
            "Give a problem file, or --example NAME. `svpen list examples` names them."
        )
    elif path and path.is_dir():
        path = path / "problem.toml"
    changes = dict(map(parse_setting, overrides or []))
    return ProblemFile(path, changes | {k: v for k, v in options.items() if v is not None})
