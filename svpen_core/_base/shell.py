"""Commands that are printed for the user to type."""

import re
import shlex
import sys
from collections.abc import Iterable

_PLAIN_ON_WINDOWS = re.compile(r"[\w+=:./\\-]+")


def command_line(words: Iterable[object]) -> str:
    """A command as it is typed in this system's shell.

    Parameters
    ----------
    words
        The program and its arguments, such as texts or paths.
    """
    quote = _quote_for_windows if sys.platform == "win32" else shlex.quote
    return " ".join(quote(str(word)) for word in words)


def _quote_for_windows(word: str) -> str:
    """Double quotes are all that cmd and PowerShell share. Both read two of them as one."""
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    # Backslashes are doubled where a quote follows them.
    return '"' + re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""') + '"'
