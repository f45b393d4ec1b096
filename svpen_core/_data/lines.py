"""The lines of a text file, in little more memory than the file takes."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from .._arrays import Indices

_BYTES_AT_ONCE = 2**16  # slices of lines are quicker to decode than single lines


class Lines(Sequence[str]):
    """Like a list of strings, but without the 60 bytes that Python spends on each."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._text, ends = bytearray(), array("q", [0])
        for line in lines:
            self._text += line.encode()
            ends.append(len(self._text))
        self._edges = np.frombuffer(ends, np.int64)
        self._numbers: range | Indices = range(1, len(ends))

    def only(self, numbers: Indices) -> Self:
        """A view of the lines with these numbers, counted from 1."""
        view = copy(self)
        view._numbers = numbers
        return view

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[str]:
        count = max(1, _BYTES_AT_ONCE * len(self._edges) // (len(self._text) + len(self._edges)))
        for start in range(0, len(self), count):
            yield from self[start : start + count]

    def __getitem__(self, at: Any) -> Any:
        if not isinstance(at, slice):
            number = self._numbers[at]
            return self._text[self._edges[number - 1] : self._edges[number]].decode()
        numbers = np.asarray(self._numbers[at], dtype=np.intp)
        spans = zip(self._edges[numbers - 1].tolist(), self._edges[numbers].tolist(), strict=True)
        return [self._text[start:stop].decode() for start, stop in spans]
