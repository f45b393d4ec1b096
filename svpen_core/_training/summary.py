"""How well a trained estimator does on samples that it has not seen."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.arrays import Array
from .._spec.result_text import wrapped

if TYPE_CHECKING:
    from .._spec.problem import Problem

# A guess is poor if it misses by more than this share of what a constant guess would.
POOR = 0.5


@dataclass(frozen=True, eq=False)
class Training:
    """What `train` returns."""

    path: Path
    problem: "Problem" = field(repr=False)
    sizes: tuple[int, ...]
    """Of the training, validation and test sets."""
    calls: int
    dropped: dict[str, int]
    """How many samples were left out, by reason."""
    noisy: bool
    """The problem's noise was added to the samples."""
    truths: Array = field(repr=False)
    """The free parameters of the test set, in their own units: (samples, unknowns)."""
    guesses: Array = field(repr=False)

    @property
    def errors(self) -> dict[str, dict[str, float]]:
        """For each parameter, the "median", "95%" and "largest" absolute error on the test set."""
        levels = np.quantile(np.abs(self.guesses - self.truths), [0.5, 0.95, 1], axis=0).T.tolist()
        return {
            name: dict(zip(("median", "95%", "largest"), level, strict=True))
            for name, level in zip(self.problem.space.names, levels, strict=True)
        }

    @property
    def notes(self) -> list[str]:
        notes = [f"Left out {count} sample(s): {reason}." for reason, count in self.dropped.items()]
        blind = np.median(np.abs(self.truths - np.median(self.truths, axis=0)), axis=0)
        pairs = zip(self.errors.items(), blind, strict=True)
        if poor := [name for (name, error), size in pairs if error["median"] > POOR * size]:
            notes.append(
                f"The guesses of {', '.join(poor)} are little better than a constant. Either the "
                "observation does not determine them, or more samples or epochs are needed."
            )
        return notes

    def to_dict(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "samples": dict(zip(("training", "validation", "test"), self.sizes, strict=True)),
            "calls": self.calls,
            "dropped": self.dropped,
            "errors": self.errors,
            "units": {name: self.problem.units[name] for name in self.problem.space.names},
            "notes": self.notes,
        }

    def __str__(self) -> str:
        training, validation, test = self.sizes
        width = max(map(len, [*self.errors, "test error"]))
        lines = [
            f"Trained on {training} samples{' with noise' * self.noisy}, validated on "
            f"{validation} and tested on {test}; {self.calls} simulator calls.",
            "",
            f"  {'test error':<{width}}  {'median':>10}{'95 %':>10}{'largest':>10}",
        ]
        for name, errors in self.errors.items():
            figures = "".join(f"{error:>10.3g}" for error in errors.values())
            lines.append(f"  {name:<{width}}  {figures}  {self.problem.units[name]}".rstrip())
        return "\n".join([*lines, *(f"\n{wrapped(note)}" for note in self.notes)])
