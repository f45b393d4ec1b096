"""A binary tree over the axis, so that a smooth wing is computed at few points.

Every tile has `NODES` nodes. A leaf's nodes are consecutive points of the axis; any other tile's
are Chebyshev nodes, from which its values are interpolated to the nodes of its two halves.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from svpen_core import Array

from .._interpolation import chebyshev_nodes, chebyshev_weights
from .backend import NumpyBackend, Tensor

NODES = 8
_ALIKE = 1e-8  # of a tile's radius: what the rounding of an even axis leaves
_WORTH_A_PRODUCT = 50  # like tiles, from which one matrix product beats one for each
_FEW_TILES = 20  # down to a level of this many, one matrix costs less than a pass for each level


@dataclass(frozen=True)
class Level:
    first: int
    """The number of its first tile. Tiles are numbered from the root down."""
    centre: Array
    radius: Array
    nodes: Array
    """Shape (tiles, NODES)."""

    def __len__(self) -> int:
        return len(self.centre)


def levels_of(points: Array) -> list[Level]:
    """The tree over ascending points, from the root to the leaves."""
    leaves = np.pad(points, (0, -len(points) % NODES), mode="edge").reshape(-1, NODES)
    levels, first = [], 0
    for height in range((len(leaves) - 1).bit_length(), -1, -1):
        starts = np.arange(0, len(leaves), 2**height)
        low, high = leaves[starts, 0], leaves[np.minimum(starts + 2**height, len(leaves)) - 1, -1]
        centre, radius = (high + low) / 2, np.maximum((high - low) / 2, 1e-9)
        nodes = centre[:, None] + radius[:, None] * chebyshev_nodes(NODES) if height else leaves
        levels.append(Level(first, centre, radius, nodes))
        first += len(starts)
    return levels


class Descent:
    """Interpolates from the nodes of one level's tiles to those of their halves."""

    def __init__(self, upper: Level, lower: Level, backend: NumpyBackend) -> None:
        parent = np.arange(len(lower)) // 2
        positions = (lower.nodes - upper.centre[parent, None]) / upper.radius[parent, None]
        first_two = positions[np.arange(len(lower)) % 2]
        alike = abs(positions - first_two).max(axis=1, keepdims=True) < _ALIKE
        even = int(np.append(alike, False).argmin()) // 2
        self.even = even if even > _WORTH_A_PRODUCT else 0
        """So many tiles from the first are split in the same way, as on an even axis."""
        weights = chebyshev_weights(NODES, np.where(alike, first_two, positions))
        self.upper, self.lower, self.count = upper.first, lower.first, len(lower)
        self.both = backend.put(weights[:2].reshape(-1, NODES).T)
        uneven = slice(2 * self.even, None)
        self.weights = backend.put(weights[uneven].mT)
        self.parents = backend.put(upper.first + parent[uneven])

    def __call__(self, nodes: Tensor) -> None:
        """Add to the lower level of `nodes`, whose shape is (any, tiles, NODES)."""
        uneven = self.lower + 2 * self.even
        if self.even:
            halves = nodes[:, self.upper : self.upper + self.even] @ self.both
            nodes[:, self.lower : uneven] += halves.reshape(len(nodes), -1, NODES)
        if len(self.parents):
            rest = nodes.swapaxes(0, 1)[self.parents] @ self.weights
            nodes[:, uneven : self.lower + self.count] += rest.swapaxes(0, 1)


class Leap:
    """The descents from the root to the last of some levels, as one matrix."""

    def __init__(self, levels: list[Level], backend: NumpyBackend) -> None:
        self.lower, self.end = levels[-1].first, levels[-1].first + len(levels[-1])
        units = np.eye(self.lower * NODES, self.end * NODES).reshape(-1, self.end, NODES)
        for upper, lower in itertools.pairwise(levels):
            Descent(upper, lower, NumpyBackend())(units)
        self.weights = backend.put(units[:, self.lower :].reshape(len(units), -1))

    def __call__(self, nodes: Tensor) -> None:
        """As a `Descent`. The levels in between stay as they are."""
        found = nodes[:, : self.lower].reshape(len(nodes), -1) @ self.weights
        nodes[:, self.lower : self.end] += found.reshape(len(nodes), -1, NODES)


def descents_of(levels: list[Level], highest: int, backend: NumpyBackend) -> list[Descent | Leap]:
    """What takes values to the leaves, from the tile with the number `highest` and all below."""
    top = [level for level in levels if len(level) <= _FEW_TILES]
    pairs = itertools.pairwise(levels[len(top) - 1 :])
    rest = [Descent(upper, lower, backend) for upper, lower in pairs if lower.first > highest]
    return [Leap(top, backend), *rest] if top[-1].first > highest else [*rest]
