"""What a failed program has printed is stored, but the values of its `environment` are not."""

import mmap
import os
from collections.abc import Mapping
from pathlib import Path

# A shorter value is a switch or a count, and would match numbers that the message needs.
SHORTEST_SECRET = 4


def redacted(text: str, variables: Mapping[str, str]) -> str:
    for secret in _secrets(variables):
        text = text.replace(secret, "*" * len(secret))
    return text


def redact_file(path: Path, variables: Mapping[str, str]) -> bool:
    """Whether it held a secret. It is changed in place, since it may be huge or the disk full."""
    if not (variables and path.is_file() and path.stat().st_size):
        return False
    found = False
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        for secret in map(os.fsencode, _secrets(variables)):
            end = 0
            while (start := content.find(secret, end)) >= 0:
                end, found = start + len(secret), True
                content[start:end] = b"*" * len(secret)
    return found


def _secrets(variables: Mapping[str, str]) -> list[str]:
    """The longest first, since one may hold another."""
    values = [value for value in variables.values() if len(value) >= SHORTEST_SECRET]
    return sorted(values, key=len, reverse=True)
