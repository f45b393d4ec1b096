"""Lets a model reject an answer whose error bars are smaller than its own numerical error."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._spec.result import Result


def hear_objection(result: Result, slices: Mapping[str, slice]) -> None:
    """`slices` has the place of each named output in the observation."""
    residual, standardised = result.residual, result.standardised
    if residual is None or standardised is None or not any(result.uncertainty.values()):
        return

    def size(change: Any) -> float:
        if slices:
            parts = [(at, change[name]) for name, at in slices.items() if name in change]
        else:
            parts = [(slice(None), [*change.values()] if isinstance(change, Mapping) else change)]
        squares = 0.0
        for at, part in parts:
            seen = ~np.isnan(residual[at])
            if misfit := np.sum(residual[at][seen] ** 2):
                weight = np.sum(standardised[at][seen] ** 2) / misfit
                squares += weight * np.sum(np.ravel(part)[seen] ** 2)
        return float(np.sqrt(squares))

    if objection := result.problem.model.objection(result.state, size):
        result.reason = f"{objection} {result.reason}" if result.cause else objection
        result.verdict, result.cause = "rejected", result.cause or "model"
