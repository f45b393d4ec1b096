"""Bytes to text, for every file that users give."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes

from ._exceptions import InputError

# Left to choose among all code pages, the library takes the degree sign in "°C" for Chinese.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]
_SAMPLE_BYTES = 2**18


@contextmanager
def open_text(path: Path, encoding: str = "") -> Iterator[TextIO]:
    """A text file to read line by line, past any byte-order mark, with every line end as `\\n`."""
    with path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
    if len(start) == _SAMPLE_BYTES:
        start = start.rstrip(bytes(range(128, 256)))  # not half a character
    guess = from_bytes(start, cp_isolation=_ENCODINGS, threshold=math.inf).best()
    if guess is None or "\0" in str(guess).rstrip("\0"):
        raise InputError(f"{path.name} is not a text file.")
    found = guess.encoding.replace("utf_8", "utf_8_sig")
    with path.open(encoding=encoding or found, errors="replace") as text:
        yield text


def read_text(path: Path) -> str:
    """The whole of a text file, in whichever Unicode or Western encoding it was saved."""
    with open_text(path) as text:
        return text.read()
