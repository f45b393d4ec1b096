"""An error component that wraps the user's own function."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from svpen_core import Array, Candidates, ErrorComponent, InputError, unknown_name

_OF_THE_DATA = ("residual", "misfit", "observed")
_SHORT_FOR_RESIDUAL = ("r", "res", "resid", "residuals")


class FunctionError(ErrorComponent):
    """Your own Python function of one state. It returns a number, or numbers that are added up.

    Its arguments are filled by name: `residual` or `r` (observation less output, over the noise),
    `misfit` (the same, not divided), `observed`, `output`, and any parameter or named output.
    The first three are masked arrays if the observation has gaps.
    """

    target: Callable[..., Any]
    """The function. It can be given only from Python."""

    @cached_property
    def _names(self) -> list[str]:
        arguments = inspect.signature(self.target).parameters.values()
        names = [a.name for a in arguments if a.default is a.empty and a.kind is not a.VAR_KEYWORD]
        return ["residual" if name in _SHORT_FOR_RESIDUAL else name for name in names]

    def title(self) -> str:
        return self.label or getattr(self.target, "__name__", "function").strip("<>")

    @property
    def fits(self) -> bool:  # type: ignore[override]
        return any(name in _OF_THE_DATA for name in self._names)

    def terms(self, candidates: Candidates) -> Array:
        count = len(candidates.points)
        columns = []
        for name in self._names:
            column = self._column(candidates, name)
            column = np.broadcast_to(column, (count, *column.shape[1:]))
            if name in _OF_THE_DATA and (gaps := candidates.gaps) is not None:
                column = np.ma.array(column, mask=np.broadcast_to(gaps, column.shape))
            columns.append(column)
        try:
            totals = [np.sum(self.target(*row)) for row in zip(*columns, strict=True)]
            return np.array([np.nan if t is np.ma.masked else t for t in totals], dtype=float)
        except Exception as error:
            raise InputError(f"The error '{self.title()}' raised {error!r}.") from error

    def _column(self, candidates: Candidates, name: str) -> Array:
        match name:
            case "residual":
                return -candidates.weighted
            case "misfit":
                return -candidates.misfit
            case "observed":
                return candidates.observed()
            case "output":
                return candidates.outputs
        if name not in candidates.state and name not in candidates.output_slices:
            known = [*_OF_THE_DATA, "output", *candidates.state, *candidates.output_slices]
            raise unknown_name(f"argument of the error '{self.title()}':", name, known)
        values = candidates.named(name)
        return values[:, 0] if values.shape[1] == 1 else values
