"""The matrices of an equation that is linearised about a field, with its boundary conditions."""

import numpy as np

from .._equations.structure import Structure
from .._equations.terms import Array, Derivative, of_constant
from .mesh import STAGES, Mesh, MeshField


def linearise(
    mesh: Mesh, structure: Structure, values: Array, about: MeshField, level: float
) -> tuple[list[Array], Array]:
    """The operators on u, u_t, ... and the forcing of the equation linearised about a field."""
    derivative = about.derivatives(level)
    forcing = np.zeros((len(mesh.sizes), STAGES, len(mesh.x)))
    weights: dict[Derivative, Array] = {}
    for term, value in zip(structure.terms, values, strict=True):
        forcing += value * term.value(derivative)
        for factor, rest in term.partials():
            sensitivity = value * rest.value(derivative)
            weights[factor] = weights.get(factor, 0.0) + sensitivity
            forcing -= sensitivity * (derivative(factor) - of_constant(level, factor))
    identity = np.eye(mesh.modes)
    operators = [0 * identity] * structure.order + [identity]
    for (dx, dt), weight in weights.items():
        matrix = mesh.project.T @ (np.asarray(weight)[..., None] * mesh.basis[dx])
        operators[dt] = operators[dt] - matrix
    return operators, forcing @ mesh.project


def constrain(
    mesh: Mesh, operators: list[Array], conditions: list[tuple[int, int]]
) -> tuple[list[Array], Array, Array]:
    """Galerkin form: test against the modes that vanish in the conditions, then impose those.

    Returns the new operators, the matrix that takes a forcing to their rows, and the
    right-hand side of a unit value of each condition.
    """
    rows = np.reshape([mesh.ends[dx][end] for end, dx in conditions], (-1, mesh.modes))
    norms = np.linalg.norm(rows, axis=1)
    test = np.linalg.qr((rows / norms[:, None]).T, mode="complete")[0].T
    test[: len(rows)] = 0
    units = np.eye(mesh.modes, len(rows)) / norms
    operators = [test @ operator for operator in operators]
    operators[0] = operators[0] + units @ rows
    return operators, test, units
