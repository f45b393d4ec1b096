"""Ridge regression on a stream, in constant memory, tuned by cross-validation over time."""

from dataclasses import dataclass

import numpy as np

from .._equations.terms import Array

_BLOCKS = 12  # stretches of the past. When all are full, neighbours merge in pairs.
_SHARPNESS = 8  # choices are averaged, with weights that fall by this power of their errors
_RIDGES = np.r_[np.geomspace(1e-10, 1, 16), 1e6]  # for each row, with the features at unit variance


@dataclass(frozen=True)
class Regression:
    weights: Array  # on a whole row
    error: float  # the RMS on stretches that were held out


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

    def regress(self, target: Array, choices: list[Array]) -> Regression:
        """Predict `row @ target` from choices of features, each a matrix on the row."""
        blocks = self.sums[: -(-self.count // self.size)]
        if len(blocks) < 3:
            return Regression(0 * target, np.inf)
        if len(blocks) >= _BLOCKS // 2:  # in the first, the features have yet to settle
            blocks = blocks[1:]
        found = [_ridge(blocks, target, features) for features in choices]
        errors = np.array([one.error for one in found]) + 1e-300
        shares = (errors.min() / errors) ** _SHARPNESS
        mean = np.average([one.weights for one in found], axis=0, weights=shares)
        return Regression(mean, float(np.average(errors, weights=shares)))


def _ridge(blocks: Array, target: Array, features: Array) -> Regression:
    total = blocks.sum(axis=0)
    count, mean = total[0, 0], total[0] / total[0, 0]
    variances = np.vecdot(features @ total, features) / count - (features @ mean) ** 2
    scaled = features / np.sqrt(np.maximum(variances, 1e-6 * variances.max() + 1e-300))[:, None]
    basis = np.vstack([np.eye(1, len(target)), scaled, target])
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
    return Regression(misses[-1, :-1, best] @ basis[:-1], float(np.sqrt(abs(errors[best]))))
