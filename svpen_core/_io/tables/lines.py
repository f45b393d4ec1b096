"""The lines of a text file, in little more memory than the file takes."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from io import BytesIO
from itertools import accumulate, chain, repeat
from operator import add
from typing import Any, Self

import numpy as np

from ..._base.arrays import Indices

_BYTES_AT_ONCE = 2**16  # slices of lines are quicker to decode than single lines
_BEFORE_NO_NUMBER = re.compile(rb"\n(?![ \t]*+[-+]?\d|\Z)")


class Lines(Sequence[str]):
    """Like a list of strings, but without the 60 bytes that Python spends on each."""

    def __init__(self, lines: Iterable[str]) -> None:
        # No Python code runs for each line: that would take longer than parsing its numbers.
        text = BytesIO()
        sizes = map(text.write, map(str.encode, map(add, lines, repeat("\n"))))
        self._edges = array("q", accumulate(sizes, initial=text.write(b"\n")))
        self._text = text.getvalue()
        self._numbers: range | Indices = range(1, len(self._edges))

    def only(self, numbers: Indices) -> Self:
        """A view of the lines with these numbers, counted from 1."""
        view = copy(self)
        view._numbers = numbers
        return view

    def without_leading_number(self) -> Indices:
        """The numbers of the lines that do not start with a number. No line is decoded."""
        starts = np.fromiter(map(re.Match.end, _BEFORE_NO_NUMBER.finditer(self._text)), np.intp)
        return np.searchsorted(self._edges, starts) + 1

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[str]:
        count = max(1, _BYTES_AT_ONCE * len(self._edges) // (len(self._text) + len(self._edges)))
        return chain.from_iterable(self[at : at + count] for at in range(0, len(self), count))

    def __getitem__(self, at: Any) -> Any:
        if not isinstance(at, slice):
            number = self._numbers[at]
            return self._span(number, number)
        numbers = self._numbers[at]
        if len(numbers) and numbers[-1] - numbers[0] == len(numbers) - 1:  # all in one piece
            return self._span(numbers[0], numbers[-1]).split("\n")
        return [self._span(number, number) for number in numbers]

    def _span(self, first: int, last: int) -> str:
        return self._text[self._edges[first - 1] : self._edges[last] - 1].decode()
