"""Ridge regression on a stream, in constant memory, tuned by cross-validation over time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._equations.terms import Array

_BLOCKS = 12  # stretches of the past. When all are full, neighbours merge in pairs.
_SHARPNESS = 8  # choices are averaged, with weights that fall by this power of their errors
_RIDGES = np.r_[np.geomspace(1e-10, 1, 16), 1e6]  # for each row, at a mean feature variance of 1


class Choice(NamedTuple):
    entries: Array  # of the row: the features
    guess: Array  # weights on a whole row, toward which the ridge shrinks


@dataclass(frozen=True)
class Regression:
    weights: Array  # on a whole row
    error: float  # the RMS on stretches that were held out
    count: int  # the rows that it has seen
    whitening: Array  # takes a row to its offset from those, of length 1 on a held-out stretch
    guess: Array  # of the first choice, less its mean error on those rows
    guess_error: float  # its RMS error there, with that mean

    def predict(self, row: Array, prior_error: float) -> tuple[float, float]:
        """The estimate and its RMS error, which go over to the guess's as the row gets unfamiliar.

        A linear fit's error can grow in proportion to the Mahalanobis distance from its rows.
        More rows do not cure that: at a steady state the slopes are fitted to the sensors' noise,
        precisely and wrongly. So the variance beyond the held-out one is weighed against the
        guess's, as in a Kalman update. `prior_error` is what that was expected to be off by.
        """
        if not np.isfinite(self.error):
            return float(row @ self.guess), prior_error
        offset = self.whitening @ row
        likely = self.error**2 * max(offset @ offset - 1, 0)
        # The error is likely spread over all directions, but may lie wholly along this one.
        excess = np.array([likely, len(offset) * likely])
        variance = max(prior_error, self.guess_error) ** 2
        share, worst = excess / (excess + variance + 1e-300)
        estimate = row @ ((1 - share) * self.weights + share * self.guess)
        return float(estimate), float(np.sqrt(self.error**2 + worst * variance))


class History:
    """The sums of products of rows whose first entry is 1."""

    def __init__(self, width: int) -> None:
        self.sums, self.count, self.size = np.zeros((_BLOCKS, width, width)), 0, 2

    def add(self, row: Array) -> None:
        if self.count == _BLOCKS * self.size:
            self.sums[: _BLOCKS // 2] = self.sums[::2] + self.sums[1::2]
            self.sums[_BLOCKS // 2 :], self.size = 0, 2 * self.size
        self.sums[self.count // self.size] += np.outer(row, row)
        self.count += 1

    def regress(self, target: int, choices: list[Choice]) -> Regression:
        """Predict one entry of the row, by the average of a ridge regression for each choice."""
        blocks, guess = self.sums[: -(-self.count // self.size)], choices[0].guess
        if len(blocks) < 3:
            return Regression(guess, np.inf, self.count, np.zeros((0, len(guess))), guess, np.inf)
        weights, misses = zip(*(_ridge(blocks, target, one) for one in choices), strict=True)
        errors = np.array(misses) + 1e-300
        shares = (errors.min() / errors) ** _SHARPNESS
        mean = np.average(weights, axis=0, weights=shares)
        error, total = float(np.average(errors, weights=shares)), blocks.sum(axis=0)
        unit = np.eye(len(guess))
        miss = unit[target] - guess
        guess_error = float(np.sqrt(abs(miss @ total @ miss) / total[0, 0]))
        whitening = _whitening(blocks, choices[0].entries)
        guess = guess + unit[0] * (miss @ total[0]) / total[0, 0]
        return Regression(mean, error, self.count, whitening, guess, guess_error)


def _whitening(blocks: Array, entries: Array) -> Array:
    """The Mahalanobis transform of some entries, scaled to the median held-out block."""
    basis = np.eye(blocks.shape[1])[np.r_[0, entries]]
    held = basis @ blocks @ basis.T
    means, covariance = _moments(held)
    sizes, axes = np.linalg.eigh(covariance)
    # Round-off must not pass for a direction of its own, as where a feature is a sum of others.
    floor = _RIDGES[0] * (sizes[-1, -1] + means[-1] @ means[-1]) + 1e-200
    scaled = axes.mT / np.sqrt(abs(sizes) + floor)[..., None]
    maps = np.concatenate([-scaled @ means[..., None], scaled], axis=2)
    squares = np.sum(maps[:-1] @ held * maps[:-1], axis=(1, 2)) / held[:, 0, 0]
    return np.asarray(maps[-1] @ basis / np.sqrt(max(np.median(squares), 1)))


def _moments(held: Array) -> tuple[Array, Array]:
    """The means and the covariances without each block in turn, and then with all."""
    kept = np.concatenate([held.sum(axis=0) - held, held.sum(axis=0)[None]])
    means = kept[:, 0, 1:] / kept[:, :1, 0]
    return means, kept[:, 1:, 1:] / kept[:, :1, :1] - means[:, :, None] * means[:, None]


def _ridge(blocks: Array, target: int, choice: Choice) -> tuple[Array, float]:
    """The weights with the penalty that does best on held-out blocks, and its RMS error there."""
    total, unit = blocks.sum(axis=0), np.eye(len(choice.guess))
    variances = (total.diagonal() / total[0, 0] - (total[0] / total[0, 0]) ** 2)[choice.entries]
    # One scale for all, since their noise is alike: a quiet sensor's must not be magnified.
    features = unit[choice.entries] / np.sqrt(abs(variances.mean()) + 1e-300)
    basis = np.vstack([unit[0], features, unit[target] - choice.guess])
    held = basis @ blocks @ basis.T
    means, covariance = _moments(held)
    sizes, axes = np.linalg.eigh(covariance[:, :-1, :-1])
    slopes = axes @ (axes.mT @ covariance[:, :-1, -1:] / (abs(sizes)[..., None] + _RIDGES))
    intercepts = means[:, -1:, None] - means[:, None, :-1] @ slopes
    misses = np.concatenate([intercepts, slopes, -np.ones(intercepts.shape)], axis=1)
    # The first block is learnt from but not scored, since a start-up never recurs.
    errors = np.sum(misses[1:-1] * (held[1:] @ misses[1:-1]), axis=(0, 1)) / held[1:, 0, 0].sum()
    best = int(np.argmin(errors))
    return choice.guess + misses[-1, :-1, best] @ basis[:-1], float(np.sqrt(abs(errors[best])))
