"""Error components that compare the output with the observation."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from svpen_core import Array, Candidates, ErrorComponent, Form, InputError


class Norm(ErrorComponent):
    """A norm of the misfit, in the unit of the data."""

    order: Literal[1, 2, "max"] = 2
    """1 sums absolute values, 2 is the Euclidean distance, "max" the largest absolute value."""
    mean: bool = False
    """Average over the points: the mean absolute or the root-mean-square misfit."""
    relative: bool = False
    """Divide each misfit by its observed value."""

    fits: ClassVar[bool] = True

    def form(self) -> Form:
        return "absolute" if self.order == 1 else "squares" if self.order == 2 else "largest"

    def terms(self, candidates: Candidates) -> Array:
        misfit, gaps = candidates.misfit, candidates.gaps
        if self.relative:
            observed = candidates.observed()
            observed = observed if gaps is None else np.where(gaps, 1, observed)
            if not observed.all():
                raise InputError("A relative norm needs observed values that are not zero.")
            misfit = misfit / observed
        if self.mean and self.order != "max" and gaps is not None:
            # `outer` averages over the gaps too.
            misfit = misfit / np.mean(~gaps, axis=1, keepdims=True) ** (1 / self.order)
        return misfit

    def outer(self, folded: Array, count: int) -> Array:
        if self.mean and self.order != "max":
            folded = folded / count
        return np.sqrt(folded) if self.order == 2 else folded


class LogDistance(ErrorComponent):
    """ln(1 + the Euclidean distance to the observation): eq. 24 of the SVPEN paper."""

    scale: float = Field(default=1.0, gt=0)
    """The misfit is divided by this first."""
    per_point: bool = False
    """Also divide by the number of points, as the equation is printed."""

    fits: ClassVar[bool] = True

    def form(self) -> Form:
        return "squares"

    def terms(self, candidates: Candidates) -> Array:
        return candidates.misfit / self.scale

    def outer(self, folded: Array, count: int) -> Array:
        return np.log1p(np.sqrt(folded) / (count if self.per_point else 1))
