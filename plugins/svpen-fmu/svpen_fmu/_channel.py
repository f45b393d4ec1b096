"""Sets or reads a fixed list of an FMU's variables.

FMPy's own methods make their C arrays afresh each time, which costs more than a small FMU's step.
"""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from fmpy import fmi2, fmi3

from ._description import REAL_TYPES, Variable


class _Group(NamedTuple):
    """The variables of one type, which one call of the FMU moves."""

    set: Callable[[], object]
    get: Callable[[], object]
    buffer: Any
    slots: list[tuple[int, int]]
    """For each variable: its place in the channel's list, and its place in the buffer."""
    cast: Callable[[float], float]


class Channel:
    def __init__(self, fmu: Any, version: int, variables: Sequence[Variable]) -> None:
        by_type = defaultdict(list)
        for column, variable in enumerate(variables):
            by_type[variable.whole.type].append((column, variable))
        self._groups = [_group(fmu, version, kind, members) for kind, members in by_type.items()]
        self._count = len(variables)
        self._last: list[float] | None = None

    def set(self, values: list[float]) -> None:
        if values != self._last:
            self._last = values
            for send, _, buffer, slots, cast in self._groups:
                for column, place in slots:
                    buffer[place] = cast(values[column])
                send()

    def forget(self) -> None:
        """Another channel may have set these variables, so the next values must be sent."""
        self._last = None

    def get(self) -> list[float]:
        values = [0.0] * self._count
        for _, fetch, buffer, slots, _ in self._groups:
            fetch()
            for column, place in slots:
                values[column] = buffer[place]
        return values


def _group(fmu: Any, version: int, kind: str, members: list[tuple[int, Variable]]) -> _Group:
    cast: Any = float if kind in REAL_TYPES else round
    if kind == "Enumeration":
        kind = "Integer" if version == 2 else "Int64"
    # An array moves as a whole, so its other elements go along at their start values.
    offsets, starts = {}, list[float]()
    for _, variable in members:
        if (whole := variable.whole) not in offsets:
            offsets[whole], size = len(starts), int(np.prod(whole.shape or ()))
            starts += [cast(Variable("", whole, at).start or 0) for at in range(size)]
    references = (ctypes.c_uint * len(offsets))(*(whole.valueReference for whole in offsets))
    buffer = (getattr(fmi2 if version == 2 else fmi3, f"fmi{version}{kind}") * len(starts))(*starts)
    count = [len(buffer)] if version == 3 else []
    arguments = fmu.component, references, len(references), buffer, *count
    return _Group(
        partial(getattr(fmu, f"fmi{version}Set{kind}"), *arguments),
        partial(getattr(fmu, f"fmi{version}Get{kind}"), *arguments),
        buffer,
        [(column, offsets[variable.whole] + variable.index) for column, variable in members],
        cast,
    )
