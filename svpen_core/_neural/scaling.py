"""How observations become the inputs of a trained network."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Array

if TYPE_CHECKING:
    from .._problem import Problem

# Principal components are found from this many rows, at most.
MOST_ROWS = 2000
# Components weaker than this share of the first are not raised to its size: in a real observation,
# they hold mostly noise and the model's own error.
WHITENING = 0.01
# Where the noise is known, that level lies between these multiples of it, and components below the
# third are left out.
NOISE_FLOORS, DROWNED = (10.0, 100.0), 0.3
# Far outside its training data a network says nothing useful, and must not overflow.
LARGEST_INPUT = 100.0


def resample(rows: Array, length: int) -> Array:
    """Rows stretched or squeezed to this length, by linear interpolation."""
    count = rows.shape[1]
    return rows if count == length else at_places(rows, np.linspace(0, count - 1, length))


def at_places(rows: Array, places: Array) -> Array:
    """The rows at fractional positions."""
    before = np.floor(places).astype(np.intp)
    after, share = np.minimum(before + 1, rows.shape[1] - 1), places - before
    return rows[:, before] * (1 - share) + rows[:, after] * share


def without_linear_terms(rows: Array, problem: "Problem") -> Array:
    """The rows less what the model's baseline can explain, which says nothing of the state."""
    basis = problem.linear_basis
    return (
        rows if basis is None or basis.shape[1] != rows.shape[1] else rows - rows @ basis.T @ basis
    )


@dataclass(frozen=True)
class Scaling:
    """`(values - middle) / spread`, and then, if there is a basis, the components along it."""

    middle: Array
    spread: Array
    basis: Array | None = None

    def __call__(self, values: Array) -> Array:
        scaled = np.nan_to_num((values - self.middle) / self.spread, posinf=0, neginf=0)
        scaled = scaled if self.basis is None else scaled @ self.basis
        return np.clip(scaled, -LARGEST_INPUT, LARGEST_INPUT)

    def size(self, length: int) -> int:
        """How many inputs a row of this length becomes."""
        return length if self.basis is None else self.basis.shape[1]


def by_range(rows: Array) -> Scaling:
    """From 0 to 1 over the whole data set, as in the paper. It serves rows of any length."""
    return Scaling(np.array([rows.min()]), np.array([np.ptp(rows) or 1.0]))


def by_components(rows: Array, noise: Array | None, alike: bool, most: int) -> Scaling:
    """At most `most` principal components, of about equal size.

    `alike` says that all points hold one quantity. `noise` is that of each point, if it is known.
    """
    rows = rows[:MOST_ROWS]
    middle, spread = rows.mean(axis=0), rows.std(axis=0)
    # A point that hardly varies, such as a saturated one, must not be blown up.
    least = 0.1 * np.sqrt(np.mean(spread**2)) if alike else 1e-9 * np.abs(middle)
    spread = np.maximum(spread, least) if noise is None else noise
    spread = np.where(spread > 0, spread, 1.0)
    scaled = (rows - middle) / spread / len(rows) ** 0.5
    wide = scaled.shape[1] > len(scaled)
    variances, directions = np.linalg.eigh(scaled @ scaled.T if wide else scaled.T @ scaled)
    variances, directions = (
        np.maximum(variances[::-1][:most], 1e-300),
        directions[:, ::-1][:, :most],
    )
    strong = variances >= min(1e-12 * variances[0] if noise is None else DROWNED**2, variances[0])
    variances, directions = variances[strong], directions[:, strong]
    if wide:
        directions = scaled.T @ directions / np.sqrt(variances)
    floor = WHITENING**2 * variances[0]
    if noise is not None:
        floor = float(np.clip(floor, *np.square(NOISE_FLOORS)))
    return Scaling(middle, spread, directions / np.sqrt(variances + floor + 1e-30))
