"""The change of the output for one deviation of each nuisance parameter, at each best state.

It takes one call for each. In a batch, a state whose output is a mixture of those of some probed
states gets the same mixture of their changes (empirical interpolation; Barrault et al., 2004). The
states that are the least like any mixture are probed next, each parameter until its changes come as
predicted.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._base.arrays import Array, Indices, Mask, pick
from ..._numerics.covariance import pseudo_inverse
from ..._spec.solver import Ask, Search, Steps

# Changes are shared in a batch of this many states, from at most this many that are probed.
LEAST_BATCH, MOST_PROBED = 24, 300
# Each round probes this share of those so far, and at least this many.
GROWTH, LEAST_GROWTH = 0.2, 3
# Where its parameter is likely to go, a predicted change may miss by this many deviations of the
# noise, over all points together.
MAX_MISS = 0.15
# What a mixture leaves of a state is lost in rounding below this share of the greatest.
ROUNDING = 1e-7


@dataclass
class Changes:
    """Indexed by states, it gives the shape (states, parameters, outputs).

    Mixtures are made on request: those of a whole batch take longer to store than to compute.
    """

    probed: Array
    """NaN where the simulator fails."""
    weights: Array | None = None
    """Of the probed states in each state, unless all were probed."""

    def __getitem__(self, places: Any) -> Array:
        if self.weights is None:
            return np.asarray(self.probed[places])
        return np.tensordot(self.weights[places], self.probed, 1)

    @property
    def failed(self) -> Mask:
        if self.weights is None:
            return np.asarray(np.isnan(self.probed[..., 0]).any(axis=1))
        return np.zeros(len(self.weights), dtype=bool)


def probes(search: Search, rows: Indices, jacobians: Mapping[int, Array]) -> Steps[Changes]:
    width, doubtful = search.outputs.shape[1], np.ones(len(search.space.nuisance), dtype=bool)
    # Only a smooth model can be interpolated, and only observed outputs have a noise to judge by.
    suitable = search.problem.model.differentiable and search.objective.n_observed == width
    if not suitable or len(rows) < LEAST_BATCH:
        return Changes((yield from _measure(search, rows, doubtful)))
    mixtures, lacking = _Mixtures(search.outputs[rows], search.points[rows]), np.arange(len(rows))
    probed: dict[int, Array] = {}
    while len(lacking) and len(probed) < MOST_PROBED:
        known = len(mixtures.chosen)
        new = mixtures.extend(lacking, max(int(GROWTH * len(probed)), LEAST_GROWTH))
        lacking = np.setdiff1d(lacking, new, assume_unique=True)
        found = yield from _measure(search, rows[new], doubtful)
        if known:
            predicted = mixtures.predict(probed, new, known)[:]
            found[:, ~doubtful] = predicted[:, ~doubtful]
        probed.update(zip(new.tolist(), found, strict=True))
        if not np.isfinite(found).all():
            break
        if known:
            doubtful &= ~_are_harmless(search, rows[new], jacobians, found, predicted - found)
        if not doubtful.any():
            return mixtures.predict(probed, slice(None), len(mixtures.chosen))
        if len(mixtures.chosen) == known:  # the outputs have nothing more to tell
            break
    found = yield from _measure(search, rows[lacking], np.ones_like(doubtful))
    probed.update(zip(lacking.tolist(), found, strict=True))
    return Changes(np.array([probed[place] for place in range(len(rows))]))


def _measure(search: Search, rows: Indices, wanted: Mask) -> Steps[Array]:
    """NaN for the parameters that are not `wanted`."""
    space, indices = search.space, wanted.nonzero()[0]
    changes = np.full((len(rows), len(wanted), search.outputs.shape[1]), np.nan)
    probed, sds = np.array([*space.nuisance.values()]).T
    values = np.array([space.fixed[name] for name in space.nuisance])
    # All go in one round, but for a joint fit, which runs only the data sets that each one reaches.
    for together in indices[:, None] if search.problem.sparsity else [indices]:
        which, places = together.repeat(len(rows)), np.tile(np.arange(len(rows)), len(together))
        for tried in (probed, 2 * values - probed):  # the other side, where the first fails
            if not len(owners := rows[places]):
                break
            each = [{name: x} for name, x in zip(space.nuisance, tried.tolist(), strict=True)]
            tell = yield Ask(search.points[owners], owners, scored=False, fixed=pick(each, which))
            factors = (sds / (tried - values))[which, None]
            changes[places, which] = (tell.outputs - search.outputs[owners]) * factors
            failed = np.isnan(tell.outputs[:, 0])
            which, places = which[failed], places[failed]
    return changes


class _Mixtures:
    """Each state as a mixture of the `chosen` ones, by Gram-Schmidt with pivoting."""

    def __init__(self, outputs: Array, points: Array) -> None:
        # The points tell apart states of like output, and the ones make the weights add up to 1.
        parts = [part - part.mean(axis=0) for part in (outputs, points)]
        parts = [part / (np.linalg.norm(part) / len(part) ** 0.5 + 1e-300) for part in parts]
        self.features = np.hstack([*parts, np.ones((len(points), 1))])
        self.left = np.vecdot(self.features, self.features)
        """The square of what the best mixture leaves of each."""
        self.floor = ROUNDING**2 * self.left.max()
        self.chosen: list[int] = []
        self.directions = self.features[:0]
        self.coordinates: list[Array] = []

    def extend(self, open_: Indices, count: int) -> Indices:
        """So many of the `open_` states, each the worst matched in its turn."""
        new = []
        for _ in range(min(count, len(open_))):
            new.append(worst := int(open_[self.left[open_].argmax()]))
            open_, direction = open_[open_ != worst], self.features[worst]
            for _ in range(2):  # once leaves rounding errors
                direction = direction - self.directions @ direction @ self.directions
            if (square := direction @ direction) > self.floor:
                self.directions = np.vstack([self.directions, direction / square**0.5])
                self.coordinates.append(self.features @ self.directions[-1])
                self.left -= self.coordinates[-1] ** 2
                self.chosen.append(worst)
        return np.array(new)

    def predict(self, changes: dict[int, Array], places: Indices | slice, count: int) -> Changes:
        """The `changes` at these places, from those of the first so many chosen states."""
        chosen, coordinates = self.chosen[:count], np.array(self.coordinates)[:count]
        weights: Any = np.linalg.solve(coordinates[:, chosen], coordinates[:, places])
        return Changes(np.array([changes[place] for place in chosen]), weights.T)


def _are_harmless(
    search: Search, rows: Indices, jacobians: Mapping[int, Array], changes: Array, misses: Array
) -> Mask:
    """By parameter. A miss counts for as far as it may go, which is less if the data fix it."""
    objective, size, count = search.objective, search.space.size, changes.shape[1]
    residuals = objective.weighted(search.outputs[rows], rows)
    noise = np.sqrt(objective.variance(np.vecdot(residuals, residuals)))[:, None, None]
    stacked = np.concatenate([[jacobians[row] for row in rows.tolist()], changes, misses], axis=1)
    design, misses = np.split(objective.weighted_jacobian(stacked, rows) / noise, [-count], axis=1)
    information = design @ design.mT + np.diag([0] * size + [1] * count)
    if not np.isfinite(information).all():
        return np.zeros(count, dtype=bool)
    covariance = pseudo_inverse(information)
    steps = np.matvec(covariance, np.matvec(design, residuals / noise[:, 0]))
    reach = (steps**2 + covariance.diagonal(0, 1, 2))[:, size:]
    return np.all(np.vecdot(misses, misses) * reach < MAX_MISS**2, axis=0)
