"""The report's last part: how to run it again, without the secrets of the run."""

import platform
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from ..._base.registry import registry
from ..._base.shell import command_line
from ..._spec.model import Details
from ..._spec.problem import Problem
from ..problem_file.document import file_of
from ..problem_file.toml import parse_setting
from .page import Block, Styled

HIDDEN = "<hidden>"
# A protocol, a host and a port. Whatever else an address holds may be a password or a token.
_PLAIN_ADDRESS = re.compile(r"(\w+://)?[\w.:\[\]-]+/?")


def rerun_blocks(problem: Problem, command: Sequence[str]) -> Iterator[Block]:
    yield Styled("heading", "To run it again")
    if command:
        typed = command_line(map(_public_word, ["", *command], command))
        change = "pushd" if sys.platform == "win32" else "cd"  # there cd stays on its drive
        yield Styled("code", f"{command_line([change, Path.cwd()])}\n{typed}")
    plugins = dict.fromkeys(name.partition(".")[0] for name in registry().plugins)
    releases = [*map(_release, [*plugins, "numpy", "scipy"]), f"Python {platform.python_version()}"]
    file = file_of(problem)
    facts = {
        "problem file": str(file.path) if file and file.path else "",
        "data": problem.source.description,
        "written": f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S %z}",
        "versions": ", ".join(releases),
        "platform": f"{platform.system()} {platform.machine()}",
    }
    yield Details("This run", ["", ""], [fact for fact in facts.items() if fact[1]])
    if file:
        yield "The problem, with every override. Its paths are relative to the problem file."
        yield Styled("code", tomlkit.dumps(_public(file.table)).strip())


def _public(value: Any, *keys: str) -> Any:
    """What lies under these keys of a problem, in TOML's types, less any model's `environment`."""
    if isinstance(value, Mapping):
        return {key: _public(entry, *keys, key) for key, entry in value.items()}
    steps = [key.lower() for key in keys]
    if value is not None and "model" in steps and "environment" in steps[steps.index("model") :]:
        return HIDDEN
    if isinstance(value, list | tuple | np.ndarray):
        return [_public(entry, *keys) for entry in value]
    return value if isinstance(value, int | float) else str(value)


def _public_word(before: str, word: str) -> str:
    """A word of the command line without its secrets, given the word before it."""
    if before == "--scheduler" and not _PLAIN_ADDRESS.fullmatch(word):
        return HIDDEN
    if before == "--set":
        key, value = parse_setting(word)
        shown = _inline(_public(value, *key.split(".")))
        return f"{key}={shown}" if HIDDEN in shown else word
    if word.startswith(("--scheduler=", "--set=")):
        option, _, argument = word.partition("=")
        return f"{option}={_public_word(option, argument)}"
    return word


def _release(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return package


def _inline(value: Any) -> str:
    """As TOML on one line, which is how an array writes its items."""
    items = tomlkit.array()
    items.append(value)
    return items.as_string()[1:-1]
