"""What the evaluator is asked for, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.arrays import Array, Mask
from .._base.parameters.space import Space
from .batch import Batch

# Text that holds the longest kind of failure.
_KIND = "U9"


class Request(NamedTuple):
    points: Array
    jacobian: bool = False
    repeat: bool = False
    """Run them now, whatever is remembered. The asker counts these calls."""
    fixed: Sequence[Mapping[str, float]] = ()
    """For each point of a repeat, other values of fixed parameters. These are not remembered."""


@dataclass(slots=True)
class Runs:
    """What the simulator gave at some points. Every array has a row for each."""

    outputs: Array
    """Shape (points, outputs). The row of a failed call is all NaN."""
    jacobian: Array | None
    """Shape (points, unknowns, outputs), along scaled coordinates, if they were asked for."""
    paid: Mask
    """Which points cost this run a call, be it before an interruption; the others were known."""
    ages: NDArray[np.int8]
    failures: NDArray[np.str_]
    """The kind of failure of each paid call, or ""."""

    @classmethod
    def blank(cls, count: int, width: int) -> "Runs":
        """Fresh, unpaid and without outputs."""
        paid, ages, kinds = (np.zeros(count, dtype) for dtype in (bool, np.int8, _KIND))
        return cls(np.full((count, width), np.nan), None, paid, ages, kinds)

    @classmethod
    def of(cls, batch: Batch, space: Space, points: Array, width: int) -> "Runs":
        """Fresh and unpaid, from a batch that has run. `width` serves if every call failed."""
        count, outputs, jacobian = len(points), batch.outputs, batch.jacobian
        if outputs is None:
            outputs = np.full((count, width), np.nan)
            jacobian = np.full((count, space.size, width), np.nan) if batch.with_jacobian else None
        if jacobian is not None:
            jacobian = jacobian * space.dvalue_dx(points)[:, :, None]
        kinds = np.zeros(count, _KIND)
        for row, failure in batch.failures.items():
            kinds[row] = failure.kind
            if jacobian is not None:
                jacobian[row] = np.nan
        return cls(outputs, jacobian, np.zeros(count, bool), np.zeros(count, np.int8), kinds)

    @classmethod
    def joined(cls, parts: list["Runs"]) -> "Runs":
        # Parts from before the first success are all NaN, but may have another length.
        size = parts[-1].outputs.shape[1]

        def stacked(arrays: list[Any]) -> Array:
            fitting = (
                a if a.shape[-1] == size else np.full((*a.shape[:-1], size), np.nan) for a in arrays
            )
            return np.concatenate([*fitting])

        jacobian = None if parts[0].jacobian is None else stacked([part.jacobian for part in parts])
        rest = zip(*((part.paid, part.ages, part.failures) for part in parts), strict=True)
        return cls(stacked([part.outputs for part in parts]), jacobian, *map(np.concatenate, rest))

    @property
    def fresh_calls(self) -> int:
        """How many were paid for, and not replayed."""
        return int(np.count_nonzero(self.paid) - np.count_nonzero(self.ages[self.paid]))

    def __getitem__(self, rows: Any) -> "Runs":
        jacobian = None if self.jacobian is None else self.jacobian[rows]
        return Runs(
            self.outputs[rows], jacobian, self.paid[rows], self.ages[rows], self.failures[rows]
        )
