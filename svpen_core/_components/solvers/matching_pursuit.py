"""What a change of the output could explain of a residual, if its size were free."""

import numpy as np

from svpen_core import Array, Search

# What is left of a change that the Jacobian spans is only its error, up to this share.
SPANNED = 3e-5
# A change that would have to be undone counts for this share, where that may be possible.
REVERSED = 0.5


def new_directions(search: Search, row: int, jacobian: Array, changes: Array) -> Array:
    """Of each weighted change, the unit vector along what a refit cannot give; or else zero."""
    objective = search.objective
    jacobian = objective.weighted_jacobian(jacobian[None], row)[0]
    changes = objective.weigh(changes[:, objective.observed], row)
    spanned = np.linalg.qr(np.nan_to_num(jacobian[jacobian.any(axis=1)]).T)[0]
    new = changes - changes @ spanned @ spanned.T
    lengths, least = np.linalg.norm(new, axis=1), SPANNED * np.linalg.norm(changes, axis=1)
    return np.nan_to_num(new / np.where(lengths > least, lengths, np.inf)[:, None])


def gains(search: Search, row: int, best: Array, directions: Array, reversible: bool) -> Array:
    """The variances that each of `new_directions` could explain of what the output `best` leaves.

    Undoing a change takes a size of the other sign, which is ruled out unless it is `reversible`.
    """
    residual = search.objective.weighted(best[None], row)[0]
    overlaps = directions @ residual
    shares = np.where(overlaps < 0, 1, REVERSED * reversible)
    return shares * overlaps**2 / search.objective.variance(residual @ residual)
