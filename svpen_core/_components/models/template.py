"""Text with placeholders for parameters, such as the input file of an external program."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple


class Placeholder(NamedTuple):
    name: str
    style: str
    """A format specification of Python's, or "" for every digit."""

    def text(self, value: Any) -> str:
        if isinstance(value, list):
            return "\n".join(map(self.text, value))
        return format(round(value) if self.style.endswith("d") else value, self.style)


class Template:
    """Only a name between the delimiters is replaced; every other character stays as it is."""

    def __init__(self, text: str, delimiters: tuple[str, str]) -> None:
        opening, closing = map(re.escape, delimiters)
        pattern = rf"{opening} *([^\W\d][\w.-]*) *(?::([<>^=+\- #0-9.]*[deEfFgG]?) *)?{closing}"
        pieces = re.split(pattern, text)
        self._between = pieces[::3]
        styles = [(style or "").rstrip() for style in pieces[2::3]]
        self.placeholders = [*map(Placeholder, pieces[1::3], styles)]

    def fill(self, values: Mapping[str, Any]) -> str:
        filled = [*(place.text(values[place.name]) for place in self.placeholders), ""]
        return "".join(text + value for text, value in zip(self._between, filled, strict=True))
