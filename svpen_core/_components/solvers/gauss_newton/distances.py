"""Distances between states. scipy's `cdist` would add 0.1 s to the start of every command."""

import numpy as np

from svpen_core import Array


def largest_differences(points: Array, others: Array) -> Array:
    """The Chebyshev distance of each point from each of the others: shape (points, others)."""
    columns, other_columns = points.T.copy(), others.T.copy()  # a short last axis would be slow
    return np.asarray(np.abs(columns[:, :, None] - other_columns[:, None]).max(axis=0))
