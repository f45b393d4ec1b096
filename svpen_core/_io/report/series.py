"""What the report keeps of a run: a few numbers for every result, and a few results whole."""

import math
from array import array
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..._base.arrays import Array
from ..._spec.given_units import InGivenUnits
from ..._spec.result import Result
from ..result_text import shown_interval

SHOWN_IN_FULL = 4
LISTED = 100


class Series:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.count = self.calls = self.failures = 0
        self.verdicts: Counter[str] = Counter()
        self.first: list[Result] = []
        self.first_rejected: tuple[int, Result] | None = None
        self.listed: list[tuple[str, str, int, list[str]]] = []
        """The label, the verdict, the failed calls and the intervals of the first results."""
        self.rejections: list[tuple[int, str, str]] = []
        """The number from 1, the label and the reason of the first rejections."""
        self.units: dict[str, str] = {}
        """Of the numbers: those that the user gave the parameters in."""
        self._numbers = array("d")

    def add(self, result: Result) -> None:
        rejected, shown = result.verdict == "rejected", InGivenUnits(result)
        self.units = self.units or shown.units
        self._numbers.extend([rejected, result.error, result.calls])
        for name in self.names:
            value, sd = shown.state.get(name, math.nan), shown.uncertainty.get(name)
            self._numbers.extend([value, sd or math.nan])
        if self.count < SHOWN_IN_FULL:
            self.first.append(result)
        if self.count < LISTED:
            intervals = [shown_interval(shown, name) for name in self.names]
            self.listed.append((result.label, result.verdict, result.failures, intervals))
        if rejected and len(self.rejections) < LISTED:
            self.rejections.append((self.count + 1, result.label, result.reason))
        if rejected and not self.first_rejected and result.output is not None:
            self.first_rejected = self.count, result
        self.verdicts[result.verdict] += 1
        self.calls += result.calls
        self.failures += result.failures
        self.count += 1

    def numbers(self) -> dict[str, Array]:
        """`rejected`, `error` and `calls` by result; `states` and `sds` by name too."""
        width = 3 + 2 * len(self.names)
        table = np.array(self._numbers[: self.count * width]).reshape(self.count, width).T
        return {
            "rejected": table[0], "error": table[1], "calls": table[2],
            "states": table[3::2], "sds": table[4::2],
        }  # fmt: skip

    def in_full(self) -> dict[int, Result]:
        """The results that the report shows one by one: all of a few, or else two examples."""
        if self.count <= SHOWN_IN_FULL:
            return dict(enumerate(self.first))
        sound = [(at, r) for at, r in enumerate(self.first) if r.verdict != "rejected"]
        return dict(sorted([*sound[:1], *filter(None, [self.first_rejected])], key=lambda p: p[0]))
