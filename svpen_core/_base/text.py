"""Bytes to text, for every file that users give."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes

# Left to choose among all code pages, the library takes the degree sign in "°C" for Chinese.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252", "latin_1"]
_SAMPLE_BYTES = 2**18


@contextmanager
def open_text(path: Path, encoding: str = "") -> Iterator[TextIO]:
    """A text file to read line by line, past any byte-order mark, with every line end as `\\n`.

    Parameters
    ----------
    path
        The file.
    encoding
        By default, whichever Unicode or Western encoding it was saved in.
    """
    with path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
    if len(start) == _SAMPLE_BYTES:
        start = start.rstrip(bytes(range(128, 256)))  # not half a character
    # A table is not prose. Given one character to judge the style by, the library goes by what
    # decodes; given more, it reads a header such as "°C,°F" in UTF-8 as Windows-1252.
    found = from_bytes(start, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS)
    encoding = encoding or found[0].encoding.replace("utf_8", "utf_8_sig")
    with path.open(encoding=encoding, errors="replace") as text:
        yield text


def read_text(path: Path) -> str:
    """The whole of a text file, in whichever Unicode or Western encoding it was saved.

    Parameters
    ----------
    path
        The file.
    """
    with open_text(path) as text:
        return text.read()
