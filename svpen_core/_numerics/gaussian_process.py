"""A Gaussian process for all outputs at once, anchored at one call.

It models the change from that call, with a Cauchy kernel written free of cancellation. Calls a
millionth of the range away then act as slopes, and one model serves from the first step to the
last digit.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from . import Array

# Beyond this many unknowns there are never enough calls to learn oblique directions.
MAX_TURNED = 20
JITTER = 1e-14


class Shape:
    """What has been learned about the form of F, apart from its values.

    `values` holds the log inverse length of each unknown; the bend of each axis; the log weights
    of a linear trend and of a distrust of far calls; and the shear that finds oblique ridges.
    """

    def __init__(self, bends: Array) -> None:
        size = self.size = len(bends)
        shear = 0.8 / size**0.5 * (1 - np.eye(size)).ravel()[: size**2 * (size <= MAX_TURNED)]
        self.expected = np.concatenate([np.full(size, -0.8), bends, [0, -14], 0 * shear])
        self.spreads = np.concatenate([np.full(size, 0.7), np.ones(size), [2, 5], shear])
        self.values = self.expected.copy()
        self.metric = np.exp(self.values[0]) * np.eye(size)
        self.amplitude = 0.0
        self.history: list[tuple[Array, Array]] = []
        """The latest steps of the fit, each with the change of its gradient."""

    def forget(self) -> None:
        self.values, self.amplitude, self.history = self.expected, 0.0, []

    def penalty(self, values: Array) -> tuple[float, Array]:
        """Minus the log of a heavy-tailed prior, and its slopes in units of `spreads`."""
        size = self.size
        gaps = (values - self.expected) / np.maximum(self.spreads, 1e-9)
        common = gaps[:size].mean()
        gaps[:size] -= common
        root = np.sqrt(1 + gaps**2 / 4)
        slopes = gaps / root
        slopes[:size] += (common / 2 - slopes[:size].sum()) / size
        return 4 * float(root.sum()) + common**2 / 4, slopes


@dataclass
class Sample:
    """The calls that a process is fitted to, relative to its anchor."""

    anchor: Array
    reach: Array
    """The natural size of a move along each axis."""
    offset: Array
    """The anchor's place on the axes that bend."""
    moves: Array
    """Shape (calls, unknowns), in units of `reach`."""
    changes: Array
    """Shape (calls, outputs)."""
    noise: Array
    """The variance of the anchor and then of each call, summed over the outputs."""


class Kriging:
    """The process for one `Sample`. Variances are summed over the outputs."""

    def __init__(self, shape: Shape, sample: Sample, values: Array | None = None) -> None:
        self.shape, self.sample = shape, sample
        self.values = values = shape.values if values is None else values
        size, moves = shape.size, sample.moves
        self.scales = np.exp(values[:size])
        bends = values[size : 2 * size]
        self.bends = np.copysign(np.maximum(np.abs(bends), 1e-4), bends)
        self.lean = np.exp(self.bends * sample.offset)
        self.linear, distrust = np.exp(values[2 * size : 2 * size + 2])
        shear = values[2 * size + 2 :].reshape(size, size) if size <= MAX_TURNED else 0
        self.metric = (np.eye(size) + shear) * self.scales

        self.bent, self.stretch = self._bend(moves)
        self.places = self.bent @ self.metric
        self.squares = np.vecdot(self.places, self.places)
        amplitude = shape.amplitude or float(np.vdot(sample.changes, sample.changes)) or 1.0
        noise = sample.noise / amplitude
        self.floor = noise[0]
        self._apart, self._alike, self._plain = self._factors(
            self.bent, self.places, self.squares, right=True
        )
        covariance, self.near = self._kernel(self.bent, self.places, self.squares)
        self.distant = distrust * np.vecdot(moves, moves) ** 2
        prior, jitter = covariance.diagonal().copy(), JITTER * len(moves) ** 0.5
        for _ in range(10):
            np.fill_diagonal(covariance, prior * (1 + jitter) + self.distant + noise[1:] + 1e-200)
            root, failed = dpotrf(covariance, lower=1)
            if not failed:
                break
            jitter *= 100
        self.whiten = dtrtri(root, lower=1)[0]
        self.white = self.whiten @ sample.changes
        self.amplitude = max(float(np.vdot(self.white, self.white)) / len(moves), 1e-300)
        self.surprise = len(moves) / 2 * np.log(self.amplitude) + np.log(root.diagonal()).sum()
        """Minus the log likelihood, for one output."""

    def _bend(self, moves: Array) -> tuple[Array, Array]:
        """Coordinates on the bent axes, and their slopes."""
        grown = np.expm1(np.minimum(self.bends * moves, 10))
        return grown * (self.lean / self.bends), (grown + 1) * self.lean

    def _factors(
        self, bent: Array, places: Array, squares: Array, right: bool
    ) -> tuple[Array, Array, Array]:
        """Either side of the matrix products in the kernel, `alike / apart + plain`."""
        size = self.shape.size
        table = np.empty((3, len(bent), size + 2))
        apart, alike, plain = table
        inverse = 1 / (1 + squares)
        apart[:, :size] = -2 * places if right else places
        apart[:, size], apart[:, size + 1] = (1, squares) if right else (1 + squares, 1)
        alike[:, :size] = places * (2**0.5 * inverse)[:, None]
        plain[:, :size] = bent * self.linear**0.5
        table[1:, :, size] = squares * inverse
        alike[:, size + 1], plain[:, size + 1] = 0, self.floor**0.5
        return apart, alike, plain

    def _kernel(self, bent: Array, places: Array, squares: Array) -> tuple[Array, Array]:
        """The covariance with each call, and 1 / (1 + squared distance) to it."""
        apart, alike, plain = self._factors(bent, places, squares, right=False)
        near = 1 / np.maximum(apart @ self._apart.T, 1)
        return near * (alike @ self._alike.T) + plain @ self._plain.T, near

    def slopes_of_surprise(self) -> Array:
        """Along the shape's values."""
        sample, size = self.sample, self.shape.size
        weights = self.whiten.T @ self.white
        pull = self.whiten.T @ self.whiten - weights @ (weights.T / self.amplitude)
        mixed = pull * self.near * self.near
        own = pull.sum(axis=1) / (1 + self.squares) ** 2 - mixed.sum(axis=1)
        by_place = 2 * (own[:, None] * self.places + mixed @ self.places)
        by_trend = pull @ self.bent * self.linear
        by_bent = by_place @ self.metric.T + by_trend
        bending = (
            self.bent * (sample.offset - 1 / self.bends) + sample.moves * self.stretch / self.bends
        )
        return np.concatenate(
            [
                np.vecdot(by_place.T, self.places.T),
                np.vecdot(by_bent.T, bending.T),
                [np.vdot(by_trend, self.bent) / 2, pull.diagonal() @ self.distant / 2],
                (self.bent.T @ by_place * self.scales).ravel() if size <= MAX_TURNED else [],
            ]
        )

    def means(self, points: Array) -> tuple[Array, Array]:
        """The change of the outputs at many points, and its variance."""
        bent = self._bend((points - self.sample.anchor) / self.sample.reach)[0]
        places = bent @ self.metric
        squares = np.vecdot(places, places)
        seen = self._kernel(bent, places, squares)[0] @ self.whiten.T
        prior = 2 * squares / (1 + squares) + self.linear * np.vecdot(bent, bent) + self.floor
        return seen @ self.white, self.amplitude * np.maximum(prior - np.vecdot(seen, seen), 0)

    def seen(self, point: Array) -> tuple[Array, Array]:
        """For the change at `point` and its slopes: what multiplies `white`; their covariance."""
        size = len(point)
        bent, stretch = self._bend((point - self.sample.anchor) / self.sample.reach)
        place = bent @ self.metric
        square = place @ place
        own, dots = 1 / (1 + square), 2 * (self.places @ place)
        near = 1 / np.maximum(1 + square + self.squares - dots, 1)
        fading = self._plain[:, size]
        rows = np.empty((size + 1, len(near)))
        rows[0] = near * own * (dots / (1 + self.squares) + square * fading)
        rows[0] += square * own * fading + self.bent @ (self.linear * bent) + self.floor
        chain = stretch / self.sample.reach
        turned, near = 2 * chain[:, None] * self.metric, near * near
        rows[1:] = turned @ (place[:, None] * (own**2 - near) + self.places.T * near)
        rows[1:] += (self.linear * chain * self.bent).T
        seen = rows @ self.whiten.T
        prior = np.empty((size + 1, size + 1))
        prior[0, 0] = 2 * square * own + self.linear * (bent @ bent) + self.floor
        prior[0, 1:] = prior[1:, 0] = own**2 * (turned @ place) + self.linear * chain * bent
        prior[1:, 1:] = turned @ turned.T / 2 + np.diag(self.linear * chain**2)
        return seen, self.amplitude * (prior - seen @ seen.T)

    def at(self, point: Array) -> tuple[Array, Array]:
        """The change at `point` and then its slopes, (1 + unknowns, outputs); their covariance."""
        seen, covariance = self.seen(point)
        return seen @ self.white, covariance


def fit(shape: Shape, sample: Sample, effort: int) -> Kriging:
    """The process, after at most `effort` L-BFGS steps towards the shape that is most likely."""
    best = Kriging(shape, sample)
    if effort:
        white = best.white if len(best.white) < best.white.shape[1] else best.white.T
        gram = white @ white.T
        # Outputs that vary independently are each a witness to the shape.
        gram = gram / max(np.trace(gram), 1e-300)
        witnesses = 1.5 / max(float(np.vdot(gram, gram)), 0.25)

        def cost(model: Kriging) -> float:
            return witnesses * model.surprise + shape.penalty(model.values)[0]

        def slopes(model: Kriging) -> Array:
            return (
                witnesses * model.slopes_of_surprise() * shape.spreads
                + shape.penalty(model.values)[1]
            )

        level, gradient, share = cost(best), slopes(best), 1.0
        for left in range(effort - 1, -1, -1):
            step = -_inverse_curvature(shape.history, gradient)
            step *= share / max(np.abs(step).max(), 1)
            if not -step @ gradient > 0.05:
                break
            trial = Kriging(shape, sample, best.values + step * shape.spreads)
            if not (lower := cost(trial)) < level:
                share /= 4
                if share < 0.1 or not left:
                    shape.history.clear()
                continue
            best, level, share = trial, lower, 1.0
            change = (steeper := slopes(best)) - gradient
            if change @ step > 1e-3 * (step @ step):
                shape.history[:] = [*shape.history[-5:], (step, change)]
            gradient = steeper
    shape.values, shape.metric, shape.amplitude = best.values, best.metric, best.amplitude
    return best


def _inverse_curvature(history: list[tuple[Array, Array]], gradient: Array) -> Array:
    """The two-loop recursion (Nocedal, 1980). The history outlives a fit, so each starts warm."""
    if not history:
        return gradient / max(2 * np.linalg.norm(gradient), 3)
    shares = []
    for step, change in reversed(history):
        shares.append(step @ gradient / (step @ change))
        gradient = gradient - shares[-1] * change
    step, change = history[-1]
    gradient = gradient * (step @ change / (change @ change))
    for (step, change), share in zip(history, reversed(shares), strict=True):
        gradient = gradient + step * (share - change @ gradient / (step @ change))
    return gradient
