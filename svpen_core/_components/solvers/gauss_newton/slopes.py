"""The Jacobians at the best states, from which their valleys are found."""

import numpy as np

from svpen_core import Array, Indices, Restarts, Steps, residual_jacobian


def slopes_at_best(restarts: Restarts, rows: Indices) -> Steps[tuple[Array, Array]]:
    """Of the outputs, and of the residuals with zero for what could not be measured."""
    yield from restarts.measure(rows)
    search = restarts.search
    points, outputs = search.points[rows], search.outputs[rows]
    matrices = np.array([restarts.jacobians[row].matrix for row in rows.tolist()])
    jacobian = residual_jacobian(search.objective, points, outputs, matrices, rows)
    return matrices, np.nan_to_num(jacobian)
