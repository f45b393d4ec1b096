"""`svpen new-plugin` and `svpen check`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from .._base.exceptions import InputError
from .._base.registry import registry
from .._base.shell import command_line
from .._components.models.template import Template
from .common import Overrides, long_run

SKELETON = Path(__file__).parent.parent / "_new_plugin"
BROKEN = 1


def new_plugin(
    name: Annotated[str, typer.Argument(help="The model's name, such as my-reactor.")],
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="By default, the name as you gave it.")
    ] = None,
) -> None:
    """Write an installable package with a forward model, an example and a test."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]{0,60}([-_][A-Za-z0-9]{1,60}){0,8}", name):
        raise InputError(
            f"{name!r} cannot name a plugin. Start with a letter, and go on with letters, digits "
            "and single hyphens, such as my-reactor."
        )
    folder, model = folder or Path(name), re.sub("^svpen[-_]", "", name.lower())
    words = re.split("[-_]", model)
    values = {
        "name": model,
        "distribution": "-".join(["svpen", *words]),
        "package": "_".join(["svpen", *words]),
        "model": re.sub(r"^(?=\d|Forward$)", "My", "".join(map(str.title, words))) + "Model",
    }
    claims = registry().claims
    if (
        model in (*claims["models"], *claims["examples"])
        or values["distribution"] in registry().plugins
    ):
        raise InputError(f"The name '{model}' is taken; see `svpen list`. Choose another.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Choose another folder.")
    for source in SKELETON.rglob("*.in"):
        place = str(source.relative_to(SKELETON).with_suffix(""))
        target = folder / place.replace("package", values["package"])
        target.parent.mkdir(parents=True, exist_ok=True)
        text = Template(source.read_text(encoding="utf-8"), ("{{", "}}")).fill(values)
        target.write_text(text, encoding="utf-8")
    # Without a separator, pip would take the folder for a name to look up.
    local = command_line([folder if folder.is_absolute() else f"./{folder}"])
    print(
        f"Wrote {folder}. The model is in {folder / values['package'] / 'model.py'}. Next:\n"
        f"  pip install -e {local}\n  svpen solve --example {model}\n  svpen check {model}"
    )


def check(
    names: Annotated[
        list[str],
        typer.Argument(metavar="NAME ...", help="A model, an example or a problem file."),
    ],
    overrides: Overrides = None,
) -> None:
    """Test that a forward model keeps its promises, in about 20 calls.

    A model is tried on an example from its plugin. The exit status is 1 if a check fails.
    """
    from .._base.formatting import wrapped
    from .._checks import model_checks
    from .._io.problem_file.document import file_of
    from .._io.problem_file.toml import parse_setting

    broken = False
    with long_run() as results:
        for name in names:
            checks = model_checks(name, dict(map(parse_setting, overrides or [])))
            file = file_of(checks[0].trial.problem)
            print(f"{name}, on {file.path}" if file and file.path else name, file=results)
            for promise in checks:
                try:
                    verdict, remark = "ok", promise()
                except (AssertionError, InputError) as error:
                    verdict, remark, broken = "FAILED", str(error), True
                heading = f"  {verdict:<7}{promise.name:<21}"
                print(wrapped(remark, heading) or heading.rstrip(), file=results, flush=True)
    raise typer.Exit(BROKEN if broken else 0)
