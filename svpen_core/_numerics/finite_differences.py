"""Finite differences of functions that cost nothing, and the step for those that do."""

from collections.abc import Callable

import numpy as np

from . import Array

# As shares of a coordinate's scale. The first suits a function that is exact in double precision.
FINEST_STEP = 1e-7
WIDEST_STEP = 0.02


def finite_difference_jacobian(
    function: Callable[[Array], Array], points: Array, step: Array | float = FINEST_STEP
) -> tuple[Array, Array]:
    """The value and the forward differences of a vectorised function, from one call of it.

    Parameters
    ----------
    function
        Maps shape (any, unknowns) to (any, outputs). It gets each point, followed by its probes.
    points
        Shape (unknowns,) or (points, unknowns).
    step
        One for all coordinates, or anything that broadcasts against `points`.

    Returns
    -------
    tuple
        Shapes (..., outputs) and (..., unknowns, outputs).
    """
    size = points.shape[-1]
    steps = np.broadcast_to(step, points.shape)
    probes = points[..., None, :] + np.eye(size + 1, size, -1) * steps[..., None, :]
    values = function(probes.reshape(-1, size)).reshape(*probes.shape[:-1], -1)
    return values[..., 0, :], (values[..., 1:, :] - values[..., :1, :]) / steps[..., None]


def step_for(precision: float) -> float:
    """The step at which a relative error of the output and curvature do about equal harm."""
    return min(max(2 * precision**0.5, FINEST_STEP), WIDEST_STEP)
