"""Bytes to text, for every file that users give."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes

from ._exceptions import InputError

# Left to choose among all code pages, the library takes the degree sign in "°C" for Chinese.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252", "latin_1"]
_SAMPLE_BYTES = 2**18
_CONTROL = re.compile("[\0-\x08\x0e-\x19]")


@contextmanager
def open_text(path: Path, encoding: str = "") -> Iterator[TextIO]:
    """A text file to read line by line, past any byte-order mark, with every line end as `\\n`."""
    with path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
    if len(start) == _SAMPLE_BYTES:
        start = start.rstrip(bytes(range(128, 256)))  # not half a character
    # The library ranks its guesses by how much they look like prose, which a table does not.
    guesses = from_bytes(start, cp_isolation=_ENCODINGS, threshold=math.inf)
    possible = {name for guess in guesses for name in guess.could_be_from_charset}
    found = min(possible, key=_ENCODINGS.index).replace("utf_8", "utf_8_sig")
    opening = start[:4000].decode(encoding or found, "replace").rstrip("\0")
    if len(_CONTROL.findall(opening)) > len(opening) / 20:
        raise InputError(
            f"{path.name} is not a text file in a known encoding. If it is text, save it as UTF-8."
        )
    with path.open(encoding=encoding or found, errors="replace") as text:
        yield text


def read_text(path: Path) -> str:
    """The whole of a text file, in whichever Unicode or Western encoding it was saved."""
    with open_text(path) as text:
        return text.read()
