"""Run an equation forward without some of the data, and compare it there with interpolation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import CubicSpline, griddata

from .._data.samples import NOISE_FLOOR, Samples
from .._equations.terms import Array
from .fitting import fit
from .response import FitSetup, FitState

_FOLDS = 5
_INTERPOLATION_FACTOR = 1.1  # a forward run passes within this factor of interpolation's RMSE,
_NOISE_FACTOR = 1.5  # or within this factor of the noise


def interpolation_weights(known: Array, wanted: Array, kind: str) -> Array:
    """The matrix that takes values at `known` to `wanted`; the ends are held beyond them."""
    wanted, unit = np.clip(wanted, known[0], known[-1]), np.eye(len(known))
    if kind == "cubic" and len(known) > 1:
        return np.asarray(CubicSpline(known, unit)(wanted))
    return np.column_stack([np.interp(wanted, known, column) for column in unit])


def rmse(errors: Array) -> float:
    return float(np.sqrt(np.nanmean(errors**2)))


def correlation(a: Array, b: Array) -> float | None:
    known = np.isfinite(a) & np.isfinite(b)
    varies = known.any() and np.ptp(a[known]) > 0 and np.ptp(b[known]) > 0
    return float(np.corrcoef(a[known], b[known])[0, 1]) if varies else None


@dataclass(frozen=True)
class Validation:
    """Held-out readings, and what the equation and interpolation made of them."""

    held: Samples
    predictions: dict[str, Array]  # by "equation", "linear" and "cubic"

    def errors(self) -> dict[str, float]:
        return {name: rmse(values - self.held.u) for name, values in self.predictions.items()}

    def passes(self, noise: float) -> bool:
        """The forward run does as well as interpolation, or nearly as well as the noise allows."""
        errors = self.errors()
        interpolation = _INTERPOLATION_FACTOR * min(errors["linear"], errors["cubic"])
        return errors["equation"] <= max(interpolation, _NOISE_FACTOR * max(noise, 2 * NOISE_FLOOR))

    def without_offsets(self) -> "Validation":
        """Each prediction shifted by its mean error at each sensor, which nothing can foresee."""
        index = np.unique(self.held.x, return_inverse=True)[1]
        shifted = {
            name: values - (np.bincount(index, values - self.held.u) / np.bincount(index))[index]
            for name, values in self.predictions.items()
        }
        return Validation(self.held, shifted)

    @classmethod
    def join(cls, parts: list["Validation"]) -> "Validation":
        x, t, u = (np.concatenate([getattr(p.held, k) for p in parts]) for k in "xtu")
        joined = {
            k: np.concatenate([p.predictions[k] for p in parts]) for k in parts[0].predictions
        }
        return cls(Samples(x, t, u), joined)


def _folds(samples: Samples) -> Iterator[Array]:
    """Masks of held-out readings: whole inner sensors, bands of a field, or scattered points."""
    if samples.sensors is None:
        group = np.arange(len(samples))
    else:
        positions, index = samples.sensors
        band = max(1, len(positions) // 16)
        inner = (index >= band) & (index < len(positions) - band)
        group = np.where(inner, index // band, -1)
    for fold in range(_FOLDS):
        if (held := (group >= 0) & (group % _FOLDS == fold)).any():
            yield held


def _interpolate(known: Samples, wanted: Samples, kind: str) -> Array:
    if known.sensors is None:
        points, targets = np.c_[known.x, known.t], np.c_[wanted.x, wanted.t]
        values = griddata(points, known.u, targets, kind)
        return np.where(np.isnan(values), griddata(points, known.u, targets, "nearest"), values)
    table = known.interpolated(wanted.t)
    return np.asarray(np.sum(table.u * interpolation_weights(table.x, wanted.x, kind), axis=1))


def cross_validate(setup: FitSetup, state: FitState, fixed: bool = False) -> Validation:
    """Refit without each fold in turn, and predict it. `fixed` holds the coefficients."""
    parts = []
    for mask in _folds(setup.samples):
        known, held = setup.samples.take(~mask), setup.samples.take(mask)
        refit = fit(replace(setup, samples=known), state, 4, fixed=fixed)
        run = refit.state.solution.at(held.x, held.t) if refit else np.zeros(len(held))
        plain = {kind: _interpolate(known, held, kind) for kind in ("linear", "cubic")}
        parts.append(Validation(held, {"equation": run, **plain}))
    return Validation.join(parts)
