"""A Chebyshev series in several of a gas's parameters, with its slopes."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebvander

from svpen_core import Array

from .._interpolation import chebyshev_nodes
from .bounds import Box


class ChebyshevGrid:
    """So many nodes over the range of each parameter; for the temperature, in its logarithm."""

    def __init__(self, box: Box, counts: dict[str, int]) -> None:
        self.counts, self.log = counts, np.array([[role == "temperature"] for role in counts])
        low, high = self._warped([box[role] for role in counts]).T[..., None]
        self.middle, self.radius = (high + low) / 2, (high - low) / 2
        self.degrees = np.arange(max(counts.values()), dtype=float)
        slopes = np.pad(chebder(np.eye(len(self.degrees))), [(0, 1), (0, 0)])
        self.derivatives = slopes / self.radius[..., None]
        """What turns the polynomials into their slopes along each parameter, or its logarithm."""

    def _warped(self, rows: Sequence) -> Array:
        values = np.array(rows, dtype=float)
        return np.log(values, out=values, where=self.log)

    def nodes(self) -> dict[str, Array]:
        unit = np.meshgrid(*map(chebyshev_nodes, self.counts.values()), indexing="ij")
        values = self.middle + self.radius * np.reshape(unit, (len(unit), -1))
        return dict(zip(self.counts, np.exp(values, out=values, where=self.log), strict=True))

    def coefficients(self, at_nodes: Array) -> Array:
        """Of the series through these values. Both have the shape (terms, points)."""
        each = (np.linalg.inv(chebvander(chebyshev_nodes(n), n - 1)) for n in self.counts.values())
        return reduce(np.kron, each) @ at_nodes

    def tails(self, coefficients: Array) -> dict[str, float]:
        """The largest of the last two terms along each parameter."""
        sizes = abs(coefficients).max(axis=1).reshape(*self.counts.values())
        return {role: sizes.take([-2, -1], axis).max() for axis, role in enumerate(self.counts)}

    def terms(self, state: Mapping[str, Array], names: Sequence[str]) -> Array:
        """Their values, then their slopes along each name: shape (1 + names, states, terms)."""
        unit = (self._warped([state[role] for role in self.counts]) - self.middle) / self.radius
        angles = np.arccos(np.minimum(np.maximum(unit, -1), 1))  # rounding may pass an end
        polynomials = np.cos(angles[..., None] * self.degrees)
        factors, roles = polynomials[None].repeat(1 + len(names), axis=0), [*self.counts]
        for row, name in enumerate(names, 1):
            axis = roles.index(name)
            factors[row, axis] = polynomials[axis] @ self.derivatives[axis]
            if name == "temperature":
                factors[row, axis] /= state[name][:, None]
        found, *others = (factors[:, axis, :, :n] for axis, n in enumerate(self.counts.values()))
        for own in others:
            found = (found[..., None] * own[:, :, None]).reshape(*own.shape[:2], -1)
        return found
