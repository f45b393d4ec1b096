"""Baselines and etalons: shapes whose multiples the core solves for linearly."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field, PositiveFloat, field_validator, model_validator

from svpen_core import Array, InputError, Mask, Settings, parse_quantity

from ._axis import convert_interval
from ._interpolation import spline_weights

MAX_NUMBERS = 100_000_000


class Baseline(Settings):
    """A background that is fitted along with the gas. Each window of the data has its own."""

    degree: int | None = Field(default=None, ge=0, le=30)
    """The degree of a polynomial; 0 is a constant offset."""
    spline: PositiveFloat | None = None
    """The distance between the knots of a cubic spline, in cm-1, instead of a polynomial."""
    etalons: list[PositiveFloat] = []
    """The frequencies of interference fringes, in cycles per cm-1."""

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

    def terms(self, wavenumber: Array, windows: Sequence[Mask]) -> Array | None:
        """Shape (terms, points)."""
        counts = [self._count(wavenumber[inside]) for inside in windows]
        for inside, count in zip(windows, counts, strict=True):
            if count >= inside.sum() or sum(counts) * len(wavenumber) > MAX_NUMBERS:
                raise InputError(
                    f"A baseline of {count:,} terms is too many for {inside.sum():,} points. "
                    "Lower its degree, or set its spline's knots further apart."
                )
        terms = np.zeros((sum(counts), len(wavenumber)))
        for inside, count, end in zip(windows, counts, np.cumsum(counts), strict=True):
            self._fill(terms[end - count : end], wavenumber[inside], np.flatnonzero(inside))
        reached = terms.any(1)  # an excluded range may hold whole spans of a spline
        return (terms if reached.all() else terms[reached]) if reached.any() else None

    def _count(self, wavenumber: Array) -> int:
        smooth = 0 if self.degree is None else self.degree + 1
        if self.spline:
            smooth = max(1, round(np.ptp(wavenumber) / self.spline)) + 3
        return smooth + 2 * len(self.etalons)

    def _fill(self, terms: Array, wavenumber: Array, columns: np.ndarray) -> None:
        offset = wavenumber - wavenumber.min()
        place = offset / (offset.max() or 1)
        smooth = len(terms) - 2 * len(self.etalons)
        if self.spline:
            first, weights, _ = spline_weights(place * (smooth - 3) * (1 - 1e-12))
            terms[first + np.arange(4)[:, None], columns] = weights
        elif smooth:
            terms[:smooth, columns] = np.polynomial.legendre.legvander(2 * place - 1, smooth - 1).T
        phase = 2 * np.pi * np.outer(self.etalons, offset)
        terms[smooth:, columns] = np.vstack([np.cos(phase), np.sin(phase)])
