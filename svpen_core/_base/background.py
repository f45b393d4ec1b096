"""Backgrounds that fixed linear terms cannot express, such as a source that multiplies the output.

They are fitted anew to each output and observation (variable projection). A Jacobian is carried
through that fit to first order, which keeps the gradient of the misfit exact (Kaufman, 1975).
"""

from collections.abc import Sequence
from copy import copy
from typing import Protocol, Self, runtime_checkable

import numpy as np

from .arrays import Array, Indices, Mask, for_each

# A step asks for the same fit several times, with at most one other in between. The latest
# of the most states is kept too, so that it outlasts further searches for a few of them.
KEPT_FITS = 2
# Outputs that differ by less than this share of their range are probes of a finite difference.
ALIKE = 1e-3
# Under a robust error, those within this share of the best follow its background to first order.
NEARBY = 0.2


class BackgroundFit(Protocol):
    """A `Background` fitted to some outputs. Its arrays have the shape (states, points)."""

    values: Array
    """The outputs with their backgrounds: what is compared with the observations."""
    gain: Array
    """The change of `values` for a unit change of the output, while the background is held."""

    def changes(self, changes: Array, states: Indices) -> Array:
        """Of `values`, for small changes (states, any, points) of these outputs, once refitted.

        What the model's `linear_terms` absorb may be left in.
        """
        ...


class Background(Protocol):
    """What lies between a model's output and an observation, and is fitted at no call."""

    unknowns: int
    """How many numbers it takes from the degrees of freedom, besides the `linear_terms`."""

    def fit(self, outputs: Array, observed: Array, noise: Array) -> BackgroundFit:
        """By least squares. All have the shape (states, points); the noise is infinite at gaps."""
        ...

    def removed(self, observed: Array) -> Array:
        """Observations with the background roughly taken out, for an estimator to learn from."""
        ...


@runtime_checkable
class SeekingBackground(Background, Protocol):
    """One that finds terms for itself, some of them doubtful: a wrong state could mimic them."""

    def fit_up_to(
        self, admitted: Indices, outputs: Array, observed: Array, noise: Array
    ) -> tuple[BackgroundFit, Mask]:
        """As `fit`, with at most so many doubtful terms for each state, and where more show."""
        ...


class Backgrounds:
    """Those of a problem's data sets side by side, each with its place among the points."""

    def __init__(self, parts: Sequence[tuple[slice, Background]]) -> None:
        self.parts = parts
        self.unknowns = sum(background.unknowns for _, background in parts)
        self.admitted: Indices | None = None
        """The most doubtful terms of each observation, if they are limited."""
        self._seeking: list[SeekingBackground | None] = [None] * len(parts)
        self._kept: list[tuple[Indices, Array, Fits]] = []
        self._best: dict[int, tuple[float, Array]] = {}
        self._origin: Array | None = None

    def withhold(self, count: int) -> None:
        """Fit no doubtful term to any of so many observations, until a solver has `admitted` it."""
        self._seeking = [b if isinstance(b, SeekingBackground) else None for _, b in self.parts]
        if any(self._seeking):
            self.admitted = np.zeros(count, dtype=np.intp)

    def _admitted(self, rows: Indices) -> Indices:
        return 0 * rows if self.admitted is None else self.admitted[rows]

    def note_best(self, outputs: Array, errors: Array, rows: Indices | int) -> None:
        owners = for_each(rows, len(outputs)).tolist()
        for row, error, output in zip(owners, errors.tolist(), outputs, strict=True):
            if error < self._best.get(row, (np.inf,))[0]:
                self._best[row] = error, output.copy()

    def best(self, rows: Indices, size: int) -> Array:
        """The best output of each observation so far, or a flat one of this size."""
        best = self._best
        return np.array([best[row][1] if row in best else np.ones(size) for row in rows.tolist()])

    def near(self, output: Array) -> Self:
        """These backgrounds, with this output as the origin of all others."""
        near = copy(self)
        near._origin, near._best = output[None], {}
        return near

    def origins(
        self, outputs: Array, rows: Indices, unknowns: int, robust: bool
    ) -> tuple[Array, Indices]:
        """Those to fit a background to. Probes of a finite difference share that of the first."""
        if self._origin is not None:
            return self._origin, rows[:1]
        # A robust fit takes many rounds, and its solvers try thousands of nearby outputs.
        best = self._best.get(int(rows[0])) if robust and not np.ptp(rows) else None
        if best and np.abs(outputs - best[1]).max() < NEARBY * np.ptp(best[1]):
            return best[1][None], rows[:1]
        run = unknowns + 1
        if len(outputs) % run or np.ptp(rows.reshape(-1, run), axis=1).any():
            return outputs, rows
        first = outputs[::run]
        apart = np.abs(outputs.reshape(len(first), run, -1) - first[:, None]).max(axis=(1, 2))
        if (apart < ALIKE * np.ptp(first, axis=1)).all():
            return first, rows[::run]
        return outputs, rows

    def recall(self, outputs: Array, rows: Indices) -> "tuple[Fits, Indices] | None":
        """A recent fit that holds these outputs of these observations, and their places in it."""
        for age, (kept_rows, kept_outputs, fits) in enumerate(self._kept):
            places = np.arange(len(rows))
            if rows.tobytes() != kept_rows.tobytes():
                order = kept_rows.argsort(kind="stable")
                places = order.take(kept_rows.searchsorted(rows, sorter=order), mode="clip")
                if np.count_nonzero(kept_rows[places] != rows):
                    continue
                kept_outputs = kept_outputs[places]
            outdated = np.count_nonzero(fits.admitted[places] != self._admitted(rows))
            if not (outdated or np.count_nonzero(kept_outputs != outputs)):
                self._kept.insert(0, self._kept.pop(age))
                return fits, places
        return None

    def keep(self, outputs: Array, rows: Indices, fits: "Fits") -> None:
        kept = [(rows.copy(), outputs.copy(), fits), *self._kept]
        widest = max(kept, key=lambda fit: len(fit[0]))
        self._kept[:] = [fit for age, fit in enumerate(kept) if age < KEPT_FITS or fit is widest]

    def fit(self, outputs: Array, observed: Array, noise: Array, rows: Indices) -> "Fits":
        # A failed call or a faulty observation must not stop the algebra of the others.
        sound = np.isfinite(outputs.sum(axis=1) + observed.sum(axis=1))[:, None]
        if not sound.all():
            outputs, observed = (np.where(sound, part, 1.0) for part in (outputs, observed))
        noise = np.full(outputs.shape, np.where(noise > 0, noise, 1.0))
        parts, admitted, withheld = [], self._admitted(rows), np.zeros(len(rows), dtype=bool)
        for (at, background), seeking in zip(self.parts, self._seeking, strict=True):
            arrays = outputs[:, at], observed[:, at], noise[:, at]
            if seeking:
                fit, more = seeking.fit_up_to(admitted, *arrays)
                withheld |= more
            else:
                fit = background.fit(*arrays)
            parts.append((at, fit))
        return Fits(np.where(sound, outputs, np.nan), parts, admitted, withheld)


class Fits:
    """A `BackgroundFit` of all points. Those that have no background keep their output."""

    def __init__(
        self,
        outputs: Array,
        parts: Sequence[tuple[slice, BackgroundFit]],
        admitted: Indices,
        withheld: Mask,
    ) -> None:
        self.parts, self.values, self.admitted, self.withheld = parts, outputs, admitted, withheld
        failed = np.isnan(outputs[:, 0])
        for at, fit in parts:
            self.values[:, at] = fit.values
        self.values[failed] = np.nan

    @property
    def gain(self) -> Array:
        gain = np.ones(self.values.shape)
        for at, fit in self.parts:
            gain[:, at] = fit.gain
        return gain

    def changes(self, changes: Array, states: Indices) -> Array:
        if len(self.parts) == 1 and self.parts[0][1].values.shape == self.values.shape:
            return self.parts[0][1].changes(changes, states)
        found = changes.copy()
        for at, fit in self.parts:
            found[..., at] = fit.changes(changes[..., at], states)
        return found
