"""Backgrounds that fixed linear terms cannot express, such as a source that multiplies the output.

They are fitted anew to each output and observation (variable projection). A Jacobian is carried
through that fit to first order, which keeps the gradient of the misfit exact (Kaufman, 1975).
"""

from collections import deque
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from .._base.arrays import Array, Indices

# A step asks for the same fit several times, with at most one other in between.
KEPT_FITS = 2


class BackgroundFit(Protocol):
    """A `Background` fitted to some outputs. Its arrays have the shape (states, points)."""

    values: Array
    """The outputs with their backgrounds: what is compared with the observations."""
    gain: Array
    """The change of `values` for a unit change of the output, while the background is held."""

    def changes(self, changes: Array, states: Indices) -> Array:
        """Of `values`, for small changes (states, any, points) of these outputs, once refitted."""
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


class Backgrounds:
    """Those of a problem's data sets side by side, each with its place among the points."""

    def __init__(self, parts: Sequence[tuple[slice, Background]]) -> None:
        self.parts = parts
        self.unknowns = sum(background.unknowns for _, background in parts)
        self._kept: deque[tuple[Indices, Array, Fits]] = deque(maxlen=KEPT_FITS)

    def recall(self, outputs: Array, rows: Indices) -> "tuple[Fits, Indices] | None":
        """A recent fit that holds these outputs of these observations, and their places in it."""
        for age, (kept_rows, kept_outputs, fits) in enumerate(self._kept):
            places = np.arange(len(rows))
            if not np.array_equal(rows, kept_rows):
                order = kept_rows.argsort(kind="stable")
                places = order.take(kept_rows.searchsorted(rows, sorter=order), mode="clip")
            if (kept_rows[places] == rows).all() and np.array_equal(kept_outputs[places], outputs):
                self._kept.rotate(-age)
                return fits, places
        return None

    def keep(self, outputs: Array, rows: Indices, fits: "Fits") -> None:
        self._kept.appendleft((rows.copy(), outputs.copy(), fits))

    def fit(self, outputs: Array, observed: Array, noise: Array) -> "Fits":
        # A failed call or a faulty observation must not stop the algebra of the others.
        sound = np.isfinite(outputs.sum(axis=1) + observed.sum(axis=1))[:, None]
        if not sound.all():
            outputs, observed = (np.where(sound, part, 1.0) for part in (outputs, observed))
        noise = np.broadcast_to(np.where(noise > 0, noise, 1.0), outputs.shape)
        observed = np.broadcast_to(observed, outputs.shape)
        parts = [
            (at, background.fit(outputs[:, at], observed[:, at], noise[:, at]))
            for at, background in self.parts
        ]
        return Fits(np.where(sound, outputs, np.nan), parts)


class Fits:
    """A `BackgroundFit` of all points. Those that have no background keep their output."""

    def __init__(self, outputs: Array, parts: Sequence[tuple[slice, BackgroundFit]]) -> None:
        self.parts, self.values = parts, outputs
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
