"""Bytes to text, for every file that users give."""

from pathlib import Path

from charset_normalizer import from_bytes

from ._exceptions import InputError


def read_text(path: Path) -> str:
    guess = from_bytes(
        path.read_bytes(), cp_isolation=["ascii", "utf_8", "utf_16", "cp1252"]
    ).best()
    if guess is None:
        raise InputError(f"{path.name} is not a text file.")
    return str(guess)
