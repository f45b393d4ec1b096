"""`svpen solve` under a plugin's own command."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from .solve import solve


def solve_command(model: str, metavar: str = "FILE") -> Callable[..., None]:
    """A command with the options of `svpen solve`, for a model whose `file` holds a whole problem.

    Parameters
    ----------
    model
        The name of a model that has `problem_tables`.
    metavar
        What the help calls the file.
    """

    def command(file: Path, overrides: list[str] | None, **options: Any) -> None:
        path = json.dumps(str(file), ensure_ascii=False)
        solve(overrides=[f"model.use={model}", f"model.file={path}", *(overrides or [])], **options)

    options = dict(inspect.signature(solve).parameters)
    file = options.pop("files").replace(
        name="file",
        default=inspect.Parameter.empty,
        annotation=Annotated[Path, typer.Argument(metavar=metavar, show_default=False)],
    )
    del options["example"]
    vars(command)["__signature__"] = inspect.Signature([file, *options.values()])
    command.__annotations__ = {each.name: each.annotation for each in [file, *options.values()]}
    return command
