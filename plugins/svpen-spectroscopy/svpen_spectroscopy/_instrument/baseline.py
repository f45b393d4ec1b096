"""The settings of a baseline, and its smooth terms."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field, PositiveFloat, field_validator, model_validator

from svpen_core import Array, InputError, Mask, Settings, parse_quantity

from .._interpolation import spline_weights
from .axis import convert_interval
from .background import FRINGE_TERMS

MAX_NUMBERS = 100_000_000


class Baseline(Settings):
    """A background that is fitted along with the gas. Each window of the data has its own."""

    degree: int | None = Field(default=None, ge=0, le=30)
    """The degree of a polynomial; 0 is a constant offset."""
    spline: PositiveFloat | None = None
    """The distance between the knots of a cubic spline, in cm-1, instead of a polynomial."""
    etalons: list[PositiveFloat] | Literal["auto"] | None = None
    """The frequencies of interference fringes in cycles per cm-1, to 5 %; [] for none; or "auto" to
    find them. Under a baseline that multiplies and in ring-down data, any others are found too."""

    @model_validator(mode="before")
    @classmethod
    def _is_table(cls, table: object) -> object:
        if isinstance(table, str | int | float):
            raise InputError("Write it as { degree = 2 }, or { spline = 2.0 } for knots in cm-1.")
        return table

    @field_validator("spline", mode="before")
    @classmethod
    def _in_wavenumbers(cls, spacing: object) -> object:
        if not isinstance(spacing, str):
            return spacing
        amount, unit = parse_quantity(spacing)
        return convert_interval(amount, unit or "cm-1", "cm-1")

    @model_validator(mode="after")
    def _one_kind(self) -> "Baseline":
        if self.degree is not None and self.spline is not None:
            raise InputError("Give either degree or spline, not both.")
        return self

    def terms(self, wavenumber: Array, windows: Sequence[Mask]) -> Array:
        """Shape (terms, points)."""
        counts = [self._count(wavenumber[inside]) for inside in windows]
        for inside, count in zip(windows, counts, strict=True):
            count += FRINGE_TERMS * len(self.etalons) if isinstance(self.etalons, list) else 0
            if count >= inside.sum() or sum(counts) * len(wavenumber) > MAX_NUMBERS:
                raise InputError(
                    f"A baseline of {count:,} terms is too many for {inside.sum():,} points. "
                    "Lower its degree, or set its spline's knots further apart."
                )
        terms = np.zeros((sum(counts), len(wavenumber)))
        for inside, count, end in zip(windows, counts, np.cumsum(counts), strict=True):
            self._fill(terms[end - count : end], wavenumber[inside], np.flatnonzero(inside))
        reached = terms.any(1)  # an excluded range may hold whole spans of a spline
        return terms if reached.all() else terms[reached]

    def _count(self, wavenumber: Array) -> int:
        if self.spline:
            return max(1, round(np.ptp(wavenumber) / self.spline)) + 3
        return (self.degree or 0) + 1

    def _fill(self, terms: Array, wavenumber: Array, columns: np.ndarray) -> None:
        place = (wavenumber - wavenumber.min()) / (np.ptp(wavenumber) or 1)
        if self.spline:
            first, weights, _ = spline_weights(place * (len(terms) - 3) * (1 - 1e-12))
            terms[first + np.arange(4)[:, None], columns] = weights
        else:
            terms[:, columns] = np.polynomial.legendre.legvander(2 * place - 1, len(terms) - 1).T
