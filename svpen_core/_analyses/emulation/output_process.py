"""A Gaussian process of the principal components of one data set's output.

It learns their change from the best state, in units of the noise, over the unknowns that the set
depends on. A fit that is not joint has one such set.
"""

from typing import TYPE_CHECKING

import numpy as np

from ..._base.arrays import Array, Indices, Mask
from ..._numerics.gaussian_process import GaussianProcess, Hyperparameters

if TYPE_CHECKING:
    from .emulator import Emulator

# The process goes through this many calls and so many more for each unknown, up to a limit.
TRAINING, TRAINING_EACH, MAX_TRAINING = 100, 12, 320
# Seen from the best state, calls that are closer together than this share are one call.
DISTINCT = 1e-5
# A call whose output is this many times further off than most, and than the data, drowns the rest.
WILD = 10.0
# Components below this share of the first are rounding error.
NEGLIGIBLE = 1e-7
# The variances that are tried for the simulator's own roughness, in units of the noise.
NUGGETS = np.array([1e-18, 1e-12, 1e-9, 1e-6, 1e-4, 1e-2, 0.3])
# Steps on the hyperparameters: at first, and after further calls.
FIRST_FIT, REFIT = 40, 12
# A positive parameter is expected to act partly through its logarithm.
WARPING = -1.5


class OutputProcess:
    """The masks tell the set's unknowns, its values of the output, and its residuals."""

    def __init__(self, emulator: "Emulator", uses: Mask, outputs: Mask, data: Mask) -> None:
        space, self._uses, self._outputs, self._data = emulator.space, uses, outputs, data
        self._anchor, self._x_scale = emulator.anchor[uses], emulator.x_scale[uses]
        self._offset = np.where(space.bounded[uses], self._anchor - 0.5, 0)
        low, high = space.values(np.array([space.lower, space.upper]))
        positive = space.bounded & ~space.log & (low > 0)
        warping = np.where(positive, WARPING * (high - low) / (high + low), 0)
        self._hyperparameters, self._nugget = Hyperparameters(warping[uses]), -1
        self._data_size = np.linalg.norm(emulator.weigh(emulator.output[None])[:, data])
        self._unobserved = outputs.copy()
        self._unobserved[emulator.search.objective.observed] = False

    def fit(self, points: Array, changes: Array, weighted: Array, squares: Array) -> None:
        """To calls that ran: the changes of the whole output and of all residuals, and a misfit."""
        moves = (points[:, self._uses] - self._anchor) / self._x_scale
        chosen = self._training_set(moves, weighted[:, self._data], squares)
        self._condition(moves[chosen], self._reduce(changes[chosen], weighted[chosen]))

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The components, and the sum of their variances."""
        return self._process.predict(points[:, self._uses])

    def _training_set(self, moves: Array, weighted: Array, squares: Array) -> Indices:
        """Calls that are far from each other, the more of them the better they fit."""
        sizes, lengths = np.linalg.norm(weighted, axis=1), np.linalg.norm(moves, axis=1)
        usual = max(np.median(sizes[lengths > 0]), self._data_size)
        usable = np.flatnonzero((lengths > 0) & (sizes <= WILD * usual))
        most = min(TRAINING + TRAINING_EACH * len(self._anchor), MAX_TRAINING)
        moves, gaps, least = moves[usable], lengths[usable], DISTINCT * lengths[usable]
        weights = 1 / (np.sqrt(squares[usable] - squares.min()) + len(self._anchor))
        chosen: list[int] = []
        while len(chosen) < most and (wanted := gaps > least).any():
            chosen.append(int(np.argmax(np.where(wanted, gaps * weights, -1))))
            apart = moves - moves[chosen[-1]]
            gaps = np.minimum(gaps, np.sqrt(np.vecdot(apart, apart)))
        return usable[chosen]

    def _reduce(self, changes: Array, weighted: Array) -> Array:
        """Outputs that were not observed count as much together as one deviation of the noise."""
        others, observed = changes[:, self._unobserved], weighted[:, self._data]
        spread = np.sqrt(np.mean(others**2, axis=0) * others.shape[1]) + 1e-300
        features = np.hstack([observed, others / spread])
        # Each call counts alike, be it a finite difference or far away.
        sizes = np.linalg.norm(features, axis=1, keepdims=True) + 1e-150
        left, values, right = np.linalg.svd(features / sizes, full_matrices=False)
        count = max(int(np.count_nonzero(values > NEGLIGIBLE * values[0])), 1)
        self.basis = np.zeros((count, len(self._data)))
        """What each component adds to the residuals of a Gaussian noise."""
        self.basis[:, self._data] = right[:count, : observed.shape[1]]
        shares = np.where(self._outputs, changes / sizes, 0)
        self.loadings = (left[:, :count] / (values[:count] + 1e-150)).T @ shares
        """And to the output."""
        return np.asarray(features @ right[:count].T)

    def _condition(self, moves: Array, components: Array) -> None:
        def process(nugget: int) -> GaussianProcess:
            noise = np.full(len(moves) + 1, NUGGETS[nugget])
            return GaussianProcess(
                self._hyperparameters, self._anchor, moves, components, noise, self._x_scale,
                self._offset,
            )  # fmt: skip

        if first := self._nugget < 0:
            process(0).fit(0)  # the noise is weighed against the amplitude
        tried = [i for i in range(len(NUGGETS)) if first or abs(i - self._nugget) <= 1]
        options = {nugget: process(nugget) for nugget in tried}
        self._nugget = min(tried, key=lambda nugget: options[nugget].neg_log_likelihood)
        self._process = options[self._nugget].fit(FIRST_FIT if first else REFIT)
