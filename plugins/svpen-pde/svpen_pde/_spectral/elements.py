"""The decaying modes of a conducting body, by spectral elements.

    c u_t = r^-m (r^m k u_x)_x + r^-m v u_x - c h u,    k = c D,    r = |x - centre|

m is 0 in a slab, 1 in a cylinder and 2 in a sphere, where a flow slows as it spreads. With the
weight r^m exp(integral of r^-m v / k) the operator is self-adjoint, so its modes are real and none
grows. The flux k u_x is continuous at the face between two layers, where an element ends.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre as poly

from .._equations.terms import Array

MAX_PECLET = 30.0  # beyond it, the modes cancel to rounding error
_DEGREE = 6
# Where the elements of each layer end, by the number of layers. Those at the body's ends are short.
_CUTS: dict[int, list[tuple[float, ...]]] = {
    1: [(0, 0.06, 0.27, 0.5, 0.73, 0.94)],
    2: [(0, 0.12, 0.54), (0, 0.46, 0.88)],
    3: [(0, 0.25), (0, 0.5), (0, 0.75)],
}
_CORE = 1e-3  # of the length: a hole at the centre, so that the node there has a mass
_OVERSHOOT = 0.25  # of its knots' span: how far beyond them a graded medium goes on changing

# Gauss-Lobatto nodes and weights on [0, 1]; the matrices take values at them to other things.
_LAST = poly.Legendre.basis(_DEGREE, domain=(0, 1))
_NODES = np.r_[0, _LAST.deriv().roots().real, 1]
_WEIGHTS = 1 / (_DEGREE * (_DEGREE + 1) * _LAST(_NODES) ** 2)
_POWERS = np.arange(_DEGREE + 1)
_MONOMIALS = np.linalg.inv(_NODES[:, None] ** _POWERS)
_SLOPES = _NODES[:, None] ** _POWERS[:-1] * _POWERS[1:] @ _MONOMIALS[1:]
_INTEGRALS = _NODES[:, None] ** (_POWERS + 1) / (_POWERS + 1) @ _MONOMIALS


@dataclass(frozen=True)
class Material:
    """Layers that meet at `x`, or a graded medium whose ln D is a polynomial through `x`."""

    diffusivity: Array
    capacity: Array
    x: Array
    graded: bool = False

    @classmethod
    def uniform(cls, diffusivity: float) -> "Material":
        return cls(np.array([diffusivity]), np.ones(1), np.zeros(0))

    def at(self, x: Array) -> tuple[Array, Array]:
        """The diffusivity and the capacity."""
        if not self.graded:
            layer = np.searchsorted(self.x, x)
            return self.diffusivity[layer], self.capacity[layer]
        knots, x = ((points - self.x[0]) / np.ptp(self.x) for points in (self.x, x))
        powers = np.linalg.solve(np.vander(knots), np.log(self.diffusivity))
        return np.exp(np.polyval(powers, x.clip(-_OVERSHOOT, 1 + _OVERSHOOT))), np.ones(x.shape)

    def effective(self, left: float, right: float) -> float:
        """The diffusivity of a uniform medium that heat takes as long to cross."""
        if self.graded:
            return float((_WEIGHTS @ self.at(left + (right - left) * _NODES)[0] ** -0.5) ** -2)
        shares = np.diff(np.r_[left, self.x.clip(left, right), right]) / (right - left)
        return float((shares @ self.diffusivity**-0.5) ** -2)


@dataclass(frozen=True)
class Body:
    """At an end, the outward slope is `drive - transfer * u`. With infinity, u is the drive."""

    ends: tuple[float, float]
    transfer: tuple[float, float]
    material: Material
    drift: float = 0.0  # v
    loss: float = 0.0  # h
    curvature: int = 0  # m
    centre: float = 0.0


def narrowest(left: float, right: float, centre: float, curvature: int) -> float:
    """The least r^m from `left` to `right`: a flow is fastest there."""
    return float(max(left - centre, centre - right, _CORE * (right - left)) ** curvature)


class Modes:
    """u at `nodes` is `shapes @ z + held @ drives`, where z_t = `-rates * z + loads @ drives`.

    There is one drive for each end. `project` takes a state or a source at the nodes to z.
    """

    def __init__(self, body: Body) -> None:
        (left, right), material = body.ends, body.material
        faces = [left, *(x for x in material.x if left < x < right and not material.graded), right]
        pieces = zip(faces, np.diff(faces), _CUTS[len(faces) - 1], strict=False)
        self.edges = np.array([*(x + size * c for x, size, cuts in pieces for c in cuts), right])
        self.sizes = np.diff(self.edges)
        sizes = self.sizes[:, None]
        x = self.edges[:-1, None] + sizes * _NODES
        self.nodes = np.append(x[:, :-1], right)
        diffusivity, capacity = material.at(x + 1e-9 * sizes * (0.5 - _NODES))
        conductivity = diffusivity * capacity
        radius = np.maximum(abs(x - body.centre) / (right - left), _CORE)
        area = (radius * (right - left)) ** body.curvature
        exponent = sizes * body.drift / (area * conductivity) @ _INTEGRALS.T
        exponent += (np.cumsum(exponent[:, -1]) - exponent[:, -1])[:, None]
        weight = np.exp(exponent - exponent[-1, -1] / 2) * radius**body.curvature

        count, conductance = len(self.nodes), weight * conductivity
        stiffness, mass = np.zeros((count, count)), np.zeros(count)
        blocks = _SLOPES.T * (conductance * _WEIGHTS / sizes)[:, None] @ _SLOPES
        masses = weight * capacity * _WEIGHTS * sizes
        for element, (block, part) in enumerate(zip(blocks, masses, strict=True)):
            own = slice(element * _DEGREE, (element + 1) * _DEGREE + 1)
            stiffness[own, own] += block
            mass[own] += part

        loads, self.held = np.zeros((2, count, 2))
        for end, node in enumerate((0, -1)):
            if np.isinf(body.transfer[end]):
                loads[:, end], self.held[node, end] = -stiffness[:, node], 1
            else:
                loads[node, end] = conductance[node, node]
                stiffness[node, node] += conductance[node, node] * body.transfer[end]
        free = slice(int(self.held[0, 0]), count - int(self.held[-1, 1]))
        root = np.sqrt(mass[free])
        rates, vectors = np.linalg.eigh(stiffness[free, free] / np.outer(root, root))
        self.rates, self.shapes = rates + body.loss, np.zeros((count, len(rates)))
        self.shapes[free] = vectors / root[:, None]
        self.project, self.loads = self.shapes.T * mass, self.shapes.T @ loads
        density = weight * capacity
        self._density = np.append(density[:, :-1], density[-1, -1])

    def point_loads(self, x: Array) -> Array:
        """By mode and position: the load of a unit source there, in a body of one layer."""
        return np.asarray(self.shapes.T * self._density @ self.interpolation(x).T)

    def interpolation(self, x: Array) -> Array:
        """The matrix from the nodes to `x`. Beyond an end, u goes on in a straight line."""
        element = np.searchsorted(self.edges[1:-1], x)
        local = ((x - self.edges[element]) / self.sizes[element])[:, None]
        inside = local.clip(0, 1)
        weights = inside**_POWERS @ _MONOMIALS
        rows = np.zeros((len(x), len(self.nodes)))
        columns = element[:, None] * _DEGREE + _POWERS
        np.put_along_axis(rows, columns, weights + (local - inside) * weights @ _SLOPES, 1)
        return rows
