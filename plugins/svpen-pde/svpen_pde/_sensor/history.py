"""Ridge regression on a stream, in constant memory, tuned by cross-validation over time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._equations.terms import Array

_BLOCKS = 12  # stretches of the past. When all are full, neighbours merge in pairs.
_SHARPNESS = 8  # choices are averaged, with weights that fall by this power of their errors
_RIDGES = np.r_[np.geomspace(1e-10, 1, 16), 1e6]  # for each row, with the features at unit variance


class Choice(NamedTuple):
    entries: Array  # of the row: the features
    guess: Array  # weights on a whole row, toward which the ridge shrinks


@dataclass(frozen=True)
class Regression:
    weights: Array  # on a whole row
    error: float  # the RMS on stretches that were held out
    count: int  # the rows that it has seen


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
        blocks = self.sums[: -(-self.count // self.size)]
        if len(blocks) < 3:
            return Regression(choices[0].guess, np.inf, self.count)
        if len(blocks) >= _BLOCKS // 2:  # in the first, the features have yet to settle
            blocks = blocks[1:]
        weights, misses = zip(*(_ridge(blocks, target, one) for one in choices), strict=True)
        errors = np.array(misses) + 1e-300
        shares = (errors.min() / errors) ** _SHARPNESS
        mean = np.average(weights, axis=0, weights=shares)
        return Regression(mean, float(np.average(errors, weights=shares)), self.count)


def _ridge(blocks: Array, target: int, choice: Choice) -> tuple[Array, float]:
    """The weights with the penalty that does best on held-out blocks, and its RMS error there."""
    total, unit = blocks.sum(axis=0), np.eye(len(choice.guess))
    count, mean = total[0, 0], total[0] / total[0, 0]
    variances = (total.diagonal() / count - mean**2)[choice.entries]
    deviations = np.sqrt(np.maximum(variances, 1e-6 * variances.max() + 1e-300))
    features = unit[choice.entries] / deviations[:, None]
    basis = np.vstack([unit[0], features, unit[target] - choice.guess])
    held = basis @ blocks @ basis.T
    kept = np.concatenate([held.sum(axis=0) - held, held.sum(axis=0)[None]])  # each fold, then all
    means = kept[:, 0, 1:] / kept[:, :1, 0]
    covariance = kept[:, 1:, 1:] / kept[:, :1, :1] - means[:, :, None] * means[:, None]
    sizes, axes = np.linalg.eigh(covariance[:, :-1, :-1])
    slopes = axes @ (axes.mT @ covariance[:, :-1, -1:] / (abs(sizes)[..., None] + _RIDGES))
    intercepts = means[:, -1:, None] - means[:, None, :-1] @ slopes
    misses = np.concatenate([intercepts, slopes, -np.ones(intercepts.shape)], axis=1)
    errors = np.sum(misses[:-1] * (held @ misses[:-1]), axis=(0, 1)) / count
    best = int(np.argmin(errors))
    return choice.guess + misses[-1, :-1, best] @ basis[:-1], float(np.sqrt(abs(errors[best])))
