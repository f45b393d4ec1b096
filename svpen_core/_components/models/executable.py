"""The words of a command line, and the program that the first of them names."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from svpen_core import InputError, locate


def split_words(line: str) -> list[str]:
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""  # there a backslash belongs to a path
    return list(words)


def runnable(file: Path) -> Path | None:
    """The program at this path. On Windows `sim` is `sim.exe`, and only its suffix makes it one."""
    if sys.platform != "win32":
        return file if shutil.which(file) else None
    suffixes = os.environ.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
    names = [Path(f"{file}{suffix}") for suffix in ["", *suffixes]]
    return next(
        (name for name in names if name.suffix.lower() in suffixes and name.is_file()), None
    )


def find_program(name: str) -> Path:
    """Beside the problem file, or else on the PATH. Links stay: a program may go by its name."""
    here = locate(".") / Path(name).expanduser()
    if name.lower().endswith(".py") and here.is_file():
        return here
    if found := runnable(here) or (Path(name).name == name and shutil.which(name)):
        return Path(found).absolute()
    if here.is_file():
        raise InputError(
            f"{here} cannot be run. Make it executable, or name its interpreter first."
        )
    raise InputError(f"There is no program '{name}' in {locate('.')} or on the PATH.")
