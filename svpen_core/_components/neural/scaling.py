"""How observations become the inputs of a trained network."""

from dataclasses import dataclass

import numpy as np

from svpen_core import Array, Problem

# Principal components are found from this many rows, at most.
MAX_ROWS = 2000
# A network that has seen no noise leans on differences so fine that the slightest error throws it
# off. So a noise is assumed: this share of the data's whole variation along any one direction, and
# at most this share of each point's.
ASSUMED_NOISE, MAX_NOISE = 0.0015, 0.03
# In multiples of the noise: components below the first are left out, and those below the second
# are not raised to the size of the others.
NEGLIGIBLE, WEAK = 0.3, 10.0
# Far outside its training data a network says nothing useful, and must not overflow.
LARGEST_INPUT = 100.0
# Variances below this share of the largest are rounding errors.
ROUNDING = 1e-12


def resample(rows: Array, length: int) -> Array:
    """Rows stretched or squeezed to this length, by linear interpolation."""
    count = rows.shape[1]
    return rows if count == length else at_places(rows, np.linspace(0, count - 1, length))


def at_places(rows: Array, places: Array) -> Array:
    """The rows at fractional positions."""
    before = np.floor(places).astype(np.intp)
    after, share = np.minimum(before + 1, rows.shape[1] - 1), places - before
    return rows[:, before] * (1 - share) + rows[:, after] * share


def without_linear_terms(rows: Array, problem: Problem) -> Array:
    """The rows less what the model's baseline can explain, which says nothing of the state."""
    basis, background = problem.linear_basis, problem.model.background()
    rows = background.removed(rows) if background else rows
    if basis is None or basis.shape[1] != rows.shape[1]:
        return rows
    return rows - rows @ basis.T @ basis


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


def assumed_noise(rows: Array, alike: bool) -> Array:
    """For each point. `alike` says that all hold one quantity, so that none is free of noise."""
    spread = rows[:MAX_ROWS].std(axis=0)
    share = min(ASSUMED_NOISE * len(spread) ** 0.5, MAX_NOISE)
    least = np.sqrt(np.mean(spread**2)) if alike else 0.0
    return share * np.maximum(spread, least)


def by_components(rows: Array, noise: Array, most: int) -> Scaling:
    """At most `most` principal components, the strong ones of equal size."""
    rows = rows[:MAX_ROWS]
    middle = rows.mean(axis=0)
    # An input that never varied in training is set to zero, by an infinite spread.
    spread = np.where((noise > 0) & (np.ptp(rows, axis=0) > 0), noise, np.inf)
    scaled = (rows - middle) / spread / len(rows) ** 0.5
    wide = scaled.shape[1] > len(scaled)
    variances, directions = np.linalg.eigh(scaled @ scaled.T if wide else scaled.T @ scaled)
    variances = np.maximum(variances, 1e-300)
    top = variances[-1]
    least = min(max(NEGLIGIBLE**2, ROUNDING * top), top)
    strong = np.flatnonzero(variances >= least)[-most:]
    variances, directions = variances[strong], directions[:, strong]
    if wide:
        directions = scaled.T @ directions / np.sqrt(variances)
    return Scaling(middle, spread, directions / np.sqrt(variances + min(WEAK**2, top + 1)))
