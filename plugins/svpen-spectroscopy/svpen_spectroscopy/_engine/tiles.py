"""A binary tree over the axis, so that a smooth wing is computed at few points.

Every tile has `NODES` nodes. A leaf's nodes are consecutive points of the axis; any other tile's
are Chebyshev nodes, from which its values are interpolated to the nodes of its two halves.
"""

from dataclasses import dataclass

import numpy as np

from svpen_core import Array

from .._interpolation import chebyshev_nodes, chebyshev_weights

NODES = 8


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


def descent(upper: Level, lower: Level) -> Array:
    """Matrices (lower tiles, NODES, NODES) from each tile's parent's nodes to its own."""
    parent = np.arange(len(lower)) // 2
    positions = (lower.nodes - upper.centre[parent, None]) / upper.radius[parent, None]
    return chebyshev_weights(NODES, positions)
