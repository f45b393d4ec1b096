"""In a joint fit, a data set is not run again at values of its parameters that it has just had."""

from collections.abc import Iterable
from itertools import compress

import numpy as np

from .._base.arrays import Array, Indices, Mask
from .._base.parameters.sparsity import Sparsity
from .._spec.problem import Problem
from .._spec.progress import Age
from .memory import Memory


class DataSetMemory:
    """Finds each set's output among the calls of this solve. Earlier ones may be out of date."""

    def __init__(self, problem: Problem, sparsity: Sparsity) -> None:
        self.sparsity = sparsity
        self._repeatable = [part.model.repeatable for part in problem.data_sets.values()]
        self._calls: dict[tuple[int, bytes], bytes] = {}
        """By data set and the values of its parameters: the archive's key of a call."""
        self._ages: dict[bytes, int] = {}
        self._spared: dict[bytes, Mask] = {}

    def first_wave(self, memory: Memory, points: Array) -> Mask:
        """The points that cannot take a data set's output from an earlier one among them."""
        seen: set[tuple[int, bytes]] = set()
        first = np.ones(len(points), dtype=bool)
        for row, point in enumerate(points):
            new = {key for key in self._keys(point) if self._source(memory, key) is None}
            first[row] = seen.isdisjoint(new)
            seen |= new
        return first

    def recall(
        self, memory: Memory, points: Array, changed: Iterable[str] = ()
    ) -> tuple[Array | None, Mask]:
        """The outputs as far as they are known, else NaN; and where the journal gave a part.

        `changed` are the fixed parameters that these calls give other values.
        """
        replayed, sparsity = np.zeros(len(points), dtype=bool), self.sparsity
        if memory.layout is None:
            return None, replayed
        known = np.full((len(points), memory.layout.size), np.nan)
        owners, reached = sparsity.owners(memory.layout), sparsity.reached_by(changed)
        places = [np.flatnonzero(owners == number) for number in range(len(reached))]
        for row, point in enumerate(points):
            spared = self._spared[point.tobytes()] = np.zeros(len(reached), dtype=bool)
            for key in self._keys(point):
                if not reached[number := key[0]] and (source := self._source(memory, key)):
                    known[row, places[number]] = source[0][places[number]]
                    replayed[row] |= source[1] == Age.REPLAYED
                    spared[number] = True
        return known, replayed

    def add(self, memory: Memory, points: Array, outputs: Array, ages: Iterable[int]) -> None:
        """Note these calls, which the archive has just been given."""
        if memory.ages is not self._ages:  # another solve has begun
            self._ages, self._calls = memory.ages, {}
        for point, output, age in zip(points, outputs, ages, strict=True):
            if age == Age.EARLIER:
                self._spared.pop(point.tobytes(), None)
            elif not np.isnan(output[0]):
                self._calls.update(dict.fromkeys(self._keys(point), point.tobytes()))

    def take_spared(self, points: Array) -> Indices:
        """Which sets did not run in the calls at these points: (points, sets). It tells once."""
        none = np.zeros(len(self._repeatable), dtype=bool)
        return np.array([self._spared.pop(point.tobytes(), none) for point in points], np.intp)

    def _keys(self, point: Array) -> list[tuple[int, bytes]]:
        sets = compress(enumerate(self.sparsity.uses), self._repeatable)
        return [(number, point[uses].tobytes()) for number, uses in sets]

    def _source(self, memory: Memory, key: tuple[int, bytes]) -> tuple[Array, int] | None:
        """The whole output of a call that ran this set at these values, and its age."""
        call = self._calls.get(key, b"")
        age, output = memory.ages.get(call, Age.EARLIER), memory.archive.recall(call)
        return None if age == Age.EARLIER or output is None else (output, age)
