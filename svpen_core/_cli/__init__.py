"""The `svpen` command. Each sub-command, the core's too, is imported only when it is run."""

import io
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Annotated, Any

import typer

from .._base.exceptions import InputError
from .._base.registry import CORE, registry

PLAIN: dict[str, Any] = {
    "add_completion": False,
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,
}
BAD_INPUT = 2


def main(arguments: Sequence[str] | None = None) -> None:
    # On Windows a pipe or a file has a code page that lacks most of Unicode.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app = typer.Typer(no_args_is_help=True, **PLAIN)
    app.callback()(_root)
    for name, claimants in registry().claims["commands"].items():
        app.command(
            name,
            help=next(iter(claimants.values())).summary + ".",
            add_help_option=False,
            context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
        )(_lazy_command(name))
    for fault in registry().faults:
        print(f"Warning: {fault}", file=sys.stderr)
    try:
        app(args=arguments, prog_name="svpen")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)


def _version(wanted: bool) -> None:
    if wanted:
        print(f"{CORE} {version(CORE)}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", is_eager=True, callback=_version)
    ] = False,
) -> None:
    """Give SVPEN a simulator and a measurement; get a state that the simulator confirms."""


def _lazy_command(name: str) -> Callable[[typer.Context], None]:
    def run(context: typer.Context) -> None:
        command = registry().load("commands", name)
        if not isinstance(command, typer.Typer):
            function, command = command, typer.Typer(**PLAIN)
            command.command()(function)
        command(args=context.args, prog_name=context.command_path)

    return run
