"""The one error that users are meant to see, and the matching of names that they typed."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any


class InputError(ValueError):
    """Something the user gave is wrong. The message says what, and what to do."""


def counted(count: int, noun: str) -> str:
    """Such as "1 cell" or "2,000 cells"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def abridged(names: Sequence[str], most: int) -> str:
    """The first of these names, with "..." for any others."""
    return ", ".join(names if len(names) <= most else [*names[:most], "..."])


def unknown_name(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one and the choices.

    Parameters
    ----------
    what
        The kind of thing, such as "column".
    name
        What the user wrote.
    known
        The names that exist.
    """
    names = list(known)
    lowered = {known_name.lower(): known_name for known_name in names}
    close = get_close_matches(str(name).lower(), lowered, n=1)
    hint = f" Did you mean '{lowered[close[0]]}'?" if close else ""
    return InputError(f"Unknown {what} '{name}'.{hint} Known: {abridged(names, 40) or 'none'}.")


def match_case(table: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """`table`, with each key that differs from just one known name in letter case respelt.

    Parameters
    ----------
    table
        As the user wrote it.
    known
        The right spellings.
    """
    matched = {}
    for key, value in table.items():
        alike = [key] if key in known else [n for n in known if n.lower() == str(key).lower()]
        name = alike[0] if len(alike) == 1 else key
        if name in matched:
            raise InputError(f"'{name}' is given twice, in different letter case. Remove one.")
        matched[name] = value
    return matched
