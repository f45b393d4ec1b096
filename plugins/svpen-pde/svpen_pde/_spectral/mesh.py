"""Discretisation of the unit square: Legendre modes in x, Radau collocation steps in t."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial

import numpy as np
from numpy.polynomial import legendre as poly

from .._equations.terms import Array, Derivative, of_constant

MAX_MODES, MAX_DEGREE = 128, 220  # of the finest mesh that a fit moves to
MAX_SIGNALS = 72  # polynomials in each unknown function of time
STAGES = 4  # Radau IIA of order 7: damps stiff modes, and keeps a wave's phase at 3 steps a period
NODES = np.r_[0.0, (1 + poly.legroots([0] * (STAGES - 1) + [-1, 1]).real) / 2]
# On a step of length 1, these take values at the nodes to monomials, and to u_t at the stages.
_MONOMIALS = np.linalg.inv(np.vander(NODES, increasing=True))
_D_DT = (np.vander(NODES, STAGES, increasing=True) * np.arange(1, STAGES + 1)) @ _MONOMIALS[1:]


@lru_cache(maxsize=64)
def _derivative_matrix(count: int, order: int) -> Array:
    scaled = np.diag(np.sqrt(2 * np.arange(count) + 1))
    return np.asarray(poly.legder(scaled, order, scl=2))


def legendre(x: Array, count: int, order: int = 0) -> Array:
    """Derivative `order` of the first `count` orthonormal polynomials on [0, 1]."""
    matrix = _derivative_matrix(count, order)
    return np.asarray(poly.legvander(2 * np.asarray(x) - 1, len(matrix) - 1) @ matrix)


@lru_cache(maxsize=64)
def quadrature(count: int) -> tuple[Array, Array]:
    """Gauss points and weights on [0, 1]."""
    points, weights = poly.leggauss(count)
    return (points + 1) / 2, weights / 2


def degrees_needed(on_grid: Callable[[Array, Array], Array], error: float) -> tuple[int, int]:
    """How many polynomials in x and in t hold a field to within an RMS error (at most 96)."""
    points, weights = quadrature(128)
    project = legendre(points, 96) * weights[:, None]
    energy = (project.T @ on_grid(points, points) @ project) ** 2
    in_x, in_t = (np.count_nonzero(np.cumsum(energy.sum(axis)[::-1]) > error**2) for axis in (0, 1))
    return int(in_x), int(in_t)


class Mesh:
    """`modes` polynomials in x, and steps that resolve a polynomial of `degree` in t."""

    def __init__(self, modes: int, degree: int) -> None:
        self.modes, self.degree = modes, degree
        self.signals = min(degree, MAX_SIGNALS)
        self.x, self.weights = quadrature(3 * modes // 2)
        self.basis = [legendre(self.x, modes, order) for order in range(5)]
        self.project = self.basis[0] * self.weights[:, None]
        self.ends = [legendre(np.array([0.0, 1.0]), modes, order) for order in range(5)]
        steps = max(6, round(0.6 * degree))
        # Short first steps follow the fast transient that a rough initial state sets off.
        self.sizes = np.r_[1 / 8, 2 / 8, 5 / 8, np.ones(steps - 1)] / steps
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.times = self.starts[:, None] + self.sizes[:, None] * NODES

    @cached_property
    def signal_basis(self) -> Array:
        return legendre(self.times[:, 1:], self.signals)

    @cached_property
    def interior(self) -> Array:
        """Quadrature weights by step, stage and x that fade out at the poorly known edges."""
        t = self.times[:, 1:]
        along = np.diff(self.times) * np.clip(t * (1 - t), 0, 0.05) ** 2
        return np.asarray(along[..., None] * self.weights * (self.x * (1 - self.x)) ** 3)

    def locate(self, t: Array) -> tuple[Array, Array]:
        """The step that holds each time, and the weights of that step's nodes."""
        step = np.clip(np.searchsorted(self.starts, t) - 1, 0, None)
        within = (t - self.starts[step]) / self.sizes[step]
        return step, np.vander(within, STAGES + 1, increasing=True) @ _MONOMIALS

    def field(self, on_grid: Callable[[Array, Array], Array]) -> "MeshField":
        """The projection onto this mesh of a function of positions and times."""
        values = on_grid(self.x, self.times.ravel())
        return MeshField(self, (values @ self.project).reshape(*self.times.shape, -1))


@dataclass(frozen=True)
class MeshField:
    """A function on the unit square, as the amplitudes of each mode at each step's nodes."""

    mesh: Mesh
    amplitudes: Array  # step, node, mode

    def at_stages(self, derivative: Derivative) -> Array:
        """A derivative at every collocation point: step, stage, x."""
        amplitudes = self.amplitudes
        for _ in range(derivative[1]):
            amplitudes = _D_DT @ amplitudes / self.mesh.sizes[:, None, None]
        return np.asarray(amplitudes[:, 1:] @ self.mesh.basis[derivative[0]].T)

    def derivatives(self, level: float) -> Callable[[Derivative], Array]:
        """What `Term.value` needs, for the field that lies `level` above this one."""
        return cache(lambda wanted: self.at_stages(wanted) + of_constant(level, wanted))

    def _modes_at(self, t: Array) -> Array:
        step, weights = self.mesh.locate(t)
        return np.asarray(np.einsum("ts,tsn->tn", weights, self.amplitudes[step]))

    def at(self, x: Array, t: Array) -> Array:
        return np.asarray(np.sum(self._modes_at(t) * legendre(x, self.mesh.modes), axis=1))

    def on_grid(self, x: Array, t: Array) -> Array:
        """Values with one row for each time and one column for each position."""
        return np.asarray(self._modes_at(t) @ legendre(x, self.mesh.modes).T)

    def on_mesh(self, mesh: Mesh) -> "MeshField":
        return self if mesh is self.mesh else mesh.field(self.on_grid)


@lru_cache(maxsize=64)
def _time_derivatives(size: float, order: int) -> list[Array]:
    """u, u_t, ... at the stages, as matrices on [stage values, initial u, initial u_t]."""
    unit = np.eye(STAGES + order)
    matrices = [unit[:STAGES]]
    for initial in unit[STAGES:]:
        matrices.append(_D_DT[1:] @ np.vstack([initial, matrices[-1]]) / size)
    return matrices


def _solver(matrix: Array, reused: bool) -> Callable[[Array], Array]:
    """An inverse takes several times as long as one solution, and then makes each one quicker."""
    if reused:
        return partial(np.matmul, np.linalg.inv(matrix))
    return partial(np.linalg.solve, matrix)


def sweep(mesh: Mesh, operators: list[Array], forcing: Array, initial: Array) -> Array:
    """Solve sum_j operators[j] d^j c / dt^j = forcing, for many right-hand sides at once.

    Each operator is a matrix, or one matrix for each step and stage. `forcing` has the axes
    step, stage, mode, column; `initial` has order, mode, column. The result has step, node,
    mode, column.
    """
    order, modes, columns = initial.shape
    inner = STAGES * modes
    constant = all(operator.ndim == 2 for operator in operators)
    solution = np.empty((len(mesh.sizes), STAGES + 1, modes, columns))
    state, prepared = initial, None
    for step, size in enumerate(mesh.sizes):
        if not constant or size != prepared:
            derivatives = _time_derivatives(size, order)
            system = np.zeros((STAGES, modes, STAGES + order, modes))
            for matrix, part in zip(derivatives, operators, strict=True):
                now = part if part.ndim == 2 else part[step]
                system += matrix[:, None, :, None] * now[..., None, :]
            rows = system.reshape(inner, -1)
            solve, prepared = _solver(rows[:, :inner], reused=constant), size
        known = rows[:, inner:] @ state.reshape(-1, columns)
        stages = solve(forcing[step].reshape(inner, columns) - known)
        solution[step, 0], solution[step, 1:] = state[0], stages.reshape(STAGES, modes, columns)
        if order == 1:
            state = solution[step, -1:]
        else:
            rate = _D_DT[-1] @ solution[step].reshape(STAGES + 1, -1) / size
            state = np.stack([solution[step, -1], rate.reshape(modes, columns)])
    return solution
