"""A Chebyshev series in several of a gas's parameters, with its slopes."""

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce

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
        values, *others = (polynomials[i, :, :n] for i, n in enumerate(self.counts.values()))
        for own in others:
            values = (values[:, :, None] * own[:, None]).reshape(len(own), -1)
        found = np.array([values, *(values @ self._derivatives[name] for name in names)])
        if "temperature" in names:
            found[1 + names.index("temperature")] /= state["temperature"][:, None]
        return found

    @cached_property
    def _derivatives(self) -> dict[str, Array]:
        """What turns the terms into their slopes along each parameter, or along its logarithm."""
        found, units = {}, [np.eye(count) for count in self.counts.values()]
        for axis, role in enumerate(self.counts):
            own = np.pad(chebder(units[axis]), [(0, 1), (0, 0)]) / self.radius[axis]
            found[role] = reduce(np.kron, [*units[:axis], own, *units[axis + 1 :]])
        return found
