"""The covariance of a least-squares fit, from its information matrix."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from . import Array, Indices, Mask

# Jacobians are good to about seven digits, so weaker directions cannot be told from no effect.
UNRESOLVED = 1e-14
# A parameter is not fixed if more than this share of it lies along such directions.
UNRESOLVED_SHARE = 1e-6
# All is well resolved if no variance exceeds that with the others held by more than this factor.
MAX_INFLATION = 1e8
# For up to this many rows, single dot products are quicker than a product of matrices.
FEW = 7


class Inverse(NamedTuple):
    """What `invert_information` returns. Leading axes are those of its argument."""

    covariance: Array
    """The pseudo-inverse: directions that the data do not resolve are left out."""
    unresolved: Mask
    """The parameters that have a part in such a direction."""
    nullity: Indices
    """How many such directions there are."""
    coupling: Array
    """A scaled covariance in which they are very long, to tell which parameters they tie."""


def gram(rows: Array) -> Array:
    """`rows @ rows.mT`, for shape (fits, any, points)."""
    return np.vecdot(rows[:, :, None], rows[:, None]) if rows.shape[1] <= FEW else rows @ rows.mT


def invert_information(information: Array) -> Inverse:
    """Invert J J' safely, whatever the parameters' units and however singular it is.

    Parameters
    ----------
    information
        Shape (..., unknowns, unknowns), symmetric and not negative.
    """
    outer = _unit_scale(information)
    eigenvalues, directions = np.linalg.eigh(information * outer)
    null = eigenvalues < UNRESOLVED * information.shape[-1]

    def inverse(values: Array) -> Array:
        return (directions / values[..., None, :]) @ directions.mT

    return Inverse(
        covariance=inverse(np.where(null, np.inf, eigenvalues)) * outer,
        unresolved=np.matvec(directions**2, null.astype(float)) > UNRESOLVED_SHARE,
        nullity=null.sum(axis=-1),
        coupling=inverse(np.maximum(eigenvalues, UNRESOLVED)),
    )


def pseudo_inverse(information: Array) -> Array:
    """The `covariance` of `invert_information`, which is far quicker to find if all is resolved."""
    outer = _unit_scale(information)
    with suppress(np.linalg.LinAlgError):
        inflation = (inverse := np.linalg.inv(information * outer)).diagonal(0, -2, -1)
        if ((inflation > 0) & (inflation < MAX_INFLATION)).all():
            return inverse * outer
    return invert_information(information).covariance


def _unit_scale(information: Array) -> Array:
    """The factors that make its diagonal 1."""
    strength = np.sqrt(information.diagonal(0, -2, -1))
    scale = 1 / np.where(strength > 0, strength, 1)
    return scale[..., :, None] * scale[..., None, :]


def at_least(matrices: Array, floor: Array) -> Array:
    """Covariances (fits, n, n), raised to `floor` along each direction in which they are less."""
    strength = np.sqrt(floor.diagonal(0, 1, 2))
    strength = np.where(strength > 0, strength, 1)
    eigenvalues, directions = np.linalg.eigh(floor / strength[:, None] / strength[..., None])
    root = np.sqrt(np.maximum(eigenvalues, UNRESOLVED))[:, None]
    forward, back = directions / root / strength[..., None], directions * root * strength[..., None]
    ratios, axes = np.linalg.eigh(forward.mT @ matrices @ forward)
    axes = back @ axes
    return floor + (axes * np.maximum(ratios - 1, 0)[:, None]) @ axes.mT


def leverage(jacobian: Array) -> Array:
    """The share of each point's own noise that the fit follows: shape (fits, points)."""
    return np.sum(orthonormal_rows(jacobian)[0] ** 2, axis=1)


def orthonormal_rows(design: Array) -> tuple[Array, Mask]:
    """Rows that span the same space; those that are not needed are zero, and marked."""
    design = design / np.sqrt(np.vecdot(design, design) + 1e-300)[..., None]
    eigenvalues, directions = np.linalg.eigh(design @ design.mT)
    null = eigenvalues < 1e-11
    return (directions / np.sqrt(np.where(null, np.inf, eigenvalues))[:, None]).mT @ design, null
