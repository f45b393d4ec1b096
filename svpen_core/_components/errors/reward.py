"""An error component that rewards a high or a low output."""

from typing import Literal

import numpy as np

from svpen_core import (
    Array,
    Candidates,
    ErrorComponent,
    InputError,
    quantity,
)

# Keeps the exponential finite for a state that is absurdly far from its reference.
LARGEST_EXPONENT = 100.0


class Reward(ErrorComponent):
    """An exponential reward for a high or a low value: 1 at the reference, and less if better.

    It is exp(1 - value/reference) or exp(value/reference - 1): eqs. 48 and 49 of the SVPEN paper.
    """

    of: str
    """The name of the output or parameter. One with several values gives their mean reward."""
    prefer: Literal["high", "low"]
    """Which way is better."""
    reference: float | str | None = None
    """The value to compare with; by default the observed one."""

    def title(self) -> str:
        return self.label or f"the reward for {self.prefer} {self.of}"

    def terms(self, candidates: Candidates) -> Array:
        values = candidates.named(self.of)
        if self.reference is None:
            reference = candidates.observed(self.of)
        else:
            reference = np.array(quantity(self.reference, candidates.unit(self.of)))
        if not reference.all():
            raise InputError(f"In {self.title()}, the reference sets the scale and cannot be 0.")
        rise = (values - reference) / np.abs(reference)
        exponent = -rise if self.prefer == "high" else rise
        return np.exp(np.minimum(exponent, LARGEST_EXPONENT)).mean(axis=1)
