"""The required components near a fit, as linear constraints; and the equalities among them."""

from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array, Indices
from ..._numerics.covariance import Inverse, invert_information
from ..._numerics.finite_differences import finite_difference_jacobian
from ..._spec.objective import Objective
from ..._spec.solver import Search

# Of the differences of their terms, which are exact, as a share of each parameter's scale.
STEP, LEAST_SCALE = 1e-6, 1e-3
# Two sides make an equality if both are within this share of a deviation of the fit, or within
# this distance of it in scaled coordinates.
NARROW, TOUCHING = 0.1, 1e-5
# Directions count as one from this cosine.
PARALLEL = 1 - 1e-6
# A parameter is pinned if the equalities leave it less than this share of its variance.
PINNED = 1e-8


class Constraints(NamedTuple):
    """Of one fit, in scaled coordinates: `normals @ step <= room`, with normals of length 1."""

    normals: Array
    room: Array

    def equalities(self, covariance: Array) -> Array:
        """Orthonormal rows along which the state cannot move."""
        spread = np.sqrt(np.abs(np.vecdot(self.normals @ covariance, self.normals)))
        near = self.normals[np.abs(self.room) < NARROW * spread + TOUCHING]
        paired = near[(near @ near.T < -PARALLEL).any(axis=1)]
        _, values, rows = np.linalg.svd(paired, full_matrices=False)
        return rows[values**2 > 1 - PARALLEL]


def violations(objective: Objective, points: Array, outputs: Array, rows: Indices) -> Array:
    """Smooth terms that are positive where a requirement is violated."""
    required, sides = [c for c in objective.effective if c.required], []
    for c, own in zip(required, objective.terms(points, outputs, rows, required), strict=True):
        sides += [own] if c.form() in ("excess", "sum") else [own, -own]
    return np.hstack(sides)


def constraints(search: Search, rows: Indices, jacobian: Array) -> list[Constraints]:
    """At the best states of these observations, from the Jacobian of their outputs."""
    objective, points, outputs = search.objective, search.points[rows], search.outputs[rows]
    if not any(c.required for c in objective.effective):
        return []

    def on_tangent(probes: Array) -> Array:
        moves = probes.reshape(len(rows), -1, points.shape[1]) - points[:, None]
        predicted = (outputs[:, None] + moves @ jacobian).reshape(len(probes), -1)
        return violations(objective, probes, predicted, rows.repeat(moves.shape[1]))

    steps = STEP * search.space.x_scale(points, LEAST_SCALE)
    terms, slopes = finite_difference_jacobian(on_tangent, points, steps)
    found = []
    for own, gradients, lengths in zip(
        terms, slopes.mT, np.linalg.norm(slopes, axis=1), strict=True
    ):
        kept = lengths > 0
        found.append(Constraints(gradients[kept] / lengths[kept, None], -own[kept] / lengths[kept]))
    return found


def stiffness(information: Array, equalities: Array) -> Array:
    """Information along the equalities that is about as great as that of the data."""
    strength = information.diagonal()
    strength = np.maximum(strength, PINNED * strength.max() or 1.0)
    return equalities.T @ np.linalg.solve((equalities / strength) @ equalities.T, equalities)


def invert_within(information: Array, equalities: Array) -> Inverse:
    """As `invert_information`, for steps that keep the equalities. They may fix a combination."""
    found = invert_information(information + stiffness(information, equalities))
    along = equalities @ found.covariance
    covariance = found.covariance - along.T @ np.linalg.solve(along @ equalities.T, along)
    free = covariance.diagonal() > PINNED * found.covariance.diagonal()
    return found._replace(covariance=covariance * np.outer(free, free))
