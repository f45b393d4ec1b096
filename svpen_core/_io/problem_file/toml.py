"""A problem file as plain tables, and the dotted keys that override it."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._base.exceptions import InputError
from ..._base.text import read_text

MAX_BYTES = 16 * 2**20
# As in TOML, quotes keep a name with dots in one piece: parameters."mass.m".
_STEP = re.compile(r'"[^"]*"|[^.]+')


def read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no problem file {path}. `svpen init decay` writes an example.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is too large for a problem file. Data files go after it.")
    lines = read_text(path).splitlines()
    try:
        return tomllib.loads("\n".join(lines) + "\n")
    except tomllib.TOMLDecodeError as error:
        # The line itself is not shown, since it may hold a secret.
        raise InputError(
            f"{path} is not valid TOML: {error}.\n"
            'Write decimals with a point, texts and amounts in straight quotes ("1.5 bar"), '
            "and paths with forward slashes."
        ) from None


def parse_setting(text: str) -> tuple[str, Any]:
    """`KEY=VALUE` from the command line. The value is TOML, `none`, or else plain text.

    Parameters
    ----------
    text
        What follows `--set`, such as `data.noise=0.01`.
    """
    key, equals, written = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise InputError(f"Write '{text}' as KEY=VALUE, such as data.noise=0.01.")
    if written.lower() == "none":
        return key, None
    try:
        value = tomllib.loads(f"value = {written}")["value"]
    except tomllib.TOMLDecodeError:
        value = written
    if "model.environment." in key.lower() and not isinstance(value, str):
        value = written  # 1.10 is not 1.1 to the program that reads it
    # A path on the command line starts from the working folder, not from the problem file.
    # A program's input and output are names inside the folder of its call.
    inside = re.search(r"model\.(input|(outputs\..*\.)?output)$", key.lower())
    if isinstance(value, str) and re.search(r"[./]", value) and len(value) < 255 and not inside:
        file = value.rpartition(":")[0] if ".py:" in value else value
        if Path(file).is_file():
            value = str(Path(file).resolve()) + value[len(file) :]
    return key, value


def override(table: dict[str, Any], changes: Mapping[str, Any]) -> None:
    """Set each dotted key, or remove it if its value is None. A number indexes a list.

    Parameters
    ----------
    table
        The tables of a problem file. They are changed in place.
    changes
        New values by dotted key, such as `{"data.noise": 0.01}`.
    """
    for dotted, value in changes.items():
        *path, last = [step.strip('"') for step in _STEP.findall(dotted)] or [""]
        place: Any = table
        for step, following in zip(path, [*path, last][1:], strict=True):
            slot = _slot(place, step, dotted)
            held = place.get(slot) if isinstance(place, dict) else place[slot]
            if held is None:
                place[slot] = [] if following.isdigit() else {}
            elif path[0] == "parameters" and not following.isdigit() and not isinstance(held, dict):
                place[slot] = {"bounds": held} if isinstance(held, list) else {}
            elif isinstance(held, str):
                place[slot] = {"use": held}
            place = place[slot]
        slot = _slot(place, last, dotted)
        place[slot] = value
        if value is None:
            del place[slot]


def _slot(place: Any, step: str, dotted: str) -> Any:
    if isinstance(place, dict):
        return next(
            (key for key in (step, *place) if key in place and key.lower() == step.lower()), step
        )
    if isinstance(place, list) and step.isdigit() and int(step) <= len(place):
        if int(step) == len(place):
            place.append(None)
        return int(step)
    raise InputError(f"'{dotted}' cannot be set: there is no place for '{step}' in {place!r}.")
