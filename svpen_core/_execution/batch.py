"""Calls that run together, what came of them, and how two outputs are compared."""

import math
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from .._base.arrays import Array, pick
from .._base.layout import Layout, flatten
from .opened import Opened

if TYPE_CHECKING:
    from .._spec.model import ForwardModel

Kind = Literal["failed", "misshapen", "timeout", "crash", "transient"]
"""A transient failure is the machine's fault and not the state's, so it is never journalled."""

# Sums differ by this much with the number of threads, and single precision with the batch.
ROUNDING, BATCH_ROUNDING = 1e-11, 1e-5


class Failure(NamedTuple):
    kind: Kind
    message: str


class CallFailed(Exception):
    """Raised by a simulator for a failed call whose message is complete as it stands.

    Parameters
    ----------
    message
        What happened, to follow "At rate = 2 ...", such as "it wrote no table."
    kind
        "transient" if the machine is at fault and not the state, so that no journal keeps it.
    """

    def __init__(self, message: str, kind: Kind = "failed") -> None:
        super().__init__(message)
        self.kind = kind


@dataclass(slots=True)
class Batch:
    """Calls that run together: first what is asked, then what came of it."""

    states: Array
    """In the model's units, shape (calls, unknowns)."""
    with_jacobian: bool = False
    layout: Layout | None = None
    """The form that outputs must have, if an earlier one has shown it."""
    observed: Layout | None = None
    failed_folder: Path | None = None
    """Where a failed call may leave its files."""
    opened: Opened | None = None
    """If it is given, the files that the calls open are added."""
    fixed: Sequence[Mapping[str, float]] = ()
    """For each call or for none, other values of some of the fixed parameters."""
    known: Array | None = None
    """In a joint fit: the outputs of the data sets that need not run, and NaN for the others."""

    outputs: Array | None = None
    """None if no call succeeded. The row of a failed call is all NaN."""
    jacobian: Array | None = None
    failures: dict[int, Failure] = field(default_factory=dict)
    rounding: float = math.inf
    """The least relative rounding error of these outputs, if they were read from text."""
    seconds: float = 0.0
    worker: str = ""
    """Who ran these calls, if others ran beside them."""
    began: float = 0.0
    """When, by that worker's clock."""
    model: Any = None
    """While it runs: the model whose output `fault_of` judges, which may hold others."""

    def fault_of(self, layout: Layout) -> str:
        """Why an output of this form cannot be used, or "" if it can."""
        if self.layout and layout != self.layout:
            return (
                f"The simulator returned {layout}, but earlier {self.layout}. "
                "Its output must have the same shape at every state."
            )
        return mismatch(layout, self.observed)

    def allocate(self, layout: Layout) -> Array:
        """The outputs, made on first use."""
        if self.outputs is None:
            self.layout = layout
            self.outputs = np.full((len(self.states), layout.size), np.nan)
            if self.with_jacobian:
                self.jacobian = np.empty((*self.states.shape, layout.size))
        return self.outputs

    def take(self, rows: Any, part: "Batch", source: Any = slice(None)) -> None:
        """Copy the `source` rows of `part` to `rows`."""
        # Parts that ran side by side had no earlier output to agree with.
        if part.layout and part.outputs is not None and (fault := self.fault_of(part.layout)):
            self.failures.update(dict.fromkeys(rows, Failure("misshapen", fault)))
            return
        if part.outputs is not None and part.layout:
            self.allocate(part.layout)[rows] = part.outputs[source]
            if self.jacobian is not None and part.jacobian is not None:
                self.jacobian[rows] = part.jacobian[source]
        if part.failures:
            pairs = zip(np.arange(len(part.states))[source].tolist(), rows, strict=True)
            self.failures.update({to: part.failures[at] for at, to in pairs if at in part.failures})
        self.rounding = min(self.rounding, part.rounding)
        self.seconds += part.seconds

    def unrun(self, rows: Any) -> "Batch":
        """Some of these states, not yet run."""
        opened: Opened | None = None if self.opened is None else {}
        form = self.layout, self.observed
        known = None if self.known is None else self.known[rows]
        fixed = self.fixed and pick(self.fixed, rows)
        shared = self.with_jacobian, *form, self.failed_folder, opened
        return Batch(self.states[rows], *shared, fixed, known)


running: ContextVar[Batch] = ContextVar("running")
"""The batch that the present call belongs to."""


class Call:
    """What a simulator may know of the call that it is in, and tell about it."""

    def __init__(self) -> None:
        self._batch = running.get(Batch(np.empty((0, 0))))

    @property
    def failed_folder(self) -> Path | None:
        """Where a failed call may leave its files, if the run has an output folder."""
        return self._batch.failed_folder

    def check(self, model: "ForwardModel", output: Any) -> None:
        """Raise `CallFailed` now if this output of `model` would be refused once it is returned.

        Parameters
        ----------
        model
            The model that is about to return it.
        output
            An array, or named numbers and arrays.
        """
        vector, layout = flatten(output, "The output")
        if not np.isfinite(vector).all():
            raise CallFailed("its output holds NaN, infinity or text in place of a number.")
        if self._batch.model is model and (fault := self._batch.fault_of(layout)):
            raise CallFailed(fault, "misshapen")

    def rounded_to(self, precision: float) -> None:
        """Say that the output has this relative rounding error, as from the digits of a text.

        Parameters
        ----------
        precision
            The last digit's worth, as a share of the largest value.
        """
        self._batch.rounding = min(self._batch.rounding, precision)


def mismatch(layout: Layout, observed: Layout | None) -> str:
    """Why such an output cannot be compared with such an observation, or "" if it can."""
    if observed is None:
        return ""
    for name, place in observed.slices.items():
        given, wanted = layout.slices.get(name, place), place.stop - place.start
        if (count := given.stop - given.start) != wanted:
            return f"The simulator returns {count} values of '{name}', but {wanted} were observed."
    flat = 1 in (len(layout.shape), len(observed.shape)) and layout.size == observed.size
    if observed.slices or flat or layout.shape == observed.shape:
        return ""
    return (
        f"The simulator returns {layout}, but the observation has {observed}. "
        "Return one value for each observed point."
    )


def rounding_error(model: "ForwardModel") -> float:
    """The `disagreement` of two calls at one state that is no more than rounding."""
    return max(BATCH_ROUNDING if model.batched else ROUNDING, model.precision)


def disagreement(first: Array, second: Array, layout: Layout | None) -> float:
    """The largest difference, as a share of the peak of the named output that it is in."""
    return max(
        np.abs(second[part] - first[part]).max(initial=0) / np.abs(first[part]).max(initial=1e-300)
        for part in (layout and layout.slices.values()) or [slice(None)]
    )
