"""How the solution of an equation depends on everything that is unknown about it.

The equation is linearised about a field, and one sweep through time gives the response to
each mode of the initial state, the boundary values and the source, and to each coefficient.
"""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
from numpy.polynomial.hermite import hermvander

from .._data.samples import Samples
from .._equations.structure import (
    FREE,
    RANK_ONE,
    STATIC,
    Conditions,
    Structure,
    bump,
    needed_conditions,
)
from .._equations.terms import Array, Derivative, Term, U
from .._spectral.mesh import STAGES, Field, Mesh, legendre, sweep
from .evidence import Block

_MAX_PROFILE = 20  # polynomials in a source's profile
_PULSE_SHAPES = 6


@dataclass(frozen=True)
class Setup:
    """Scaled data with what is known about them, on one mesh."""

    samples: Samples
    level: float
    conditions: Conditions
    mesh: Mesh
    loose_ends: bool = False  # the ends are known only to within the gap between samples

    @cached_property
    def _readers(self) -> list[Array]:
        """For each step, the matrix that takes its amplitudes to its samples."""
        step, weights = self.mesh.locate(self.samples.t)
        rows = weights[:, :, None] * legendre(self.samples.x, self.mesh.modes)[:, None, :]
        cuts = np.searchsorted(step, np.arange(1, len(self.mesh.sizes)))
        return np.split(rows.reshape(len(step), -1), cuts)

    def read(self, solution: Array) -> Array:
        """The columns of a sweep at the samples."""
        flat = solution.reshape(len(solution), -1, solution.shape[-1])
        return np.vstack([rows @ part for rows, part in zip(self._readers, flat, strict=True)])


@dataclass(frozen=True)
class State:
    """The point about which an equation is linearised."""

    structure: Structure
    values: Array  # the coefficient of each term
    solution: Field
    profile: Array = field(default_factory=lambda: np.ones(1))  # amplitudes, or centre and width
    signal: Array | None = None  # amplitudes; None until they have been fitted once
    hyper: dict[str, Array] = field(default_factory=dict)
    noise: float = 0.1

    def source_profile(self, x: Array) -> Array:
        if self.structure.source.profile == "bump":
            return bump(x, *self.profile)
        return legendre(x, len(self.profile)) @ self.profile

    def source_signal(self, t: Array) -> Array:
        signal = np.zeros(1) if self.signal is None else self.signal
        return legendre(t, len(signal)) @ signal


def linearise(
    mesh: Mesh, structure: Structure, values: Array, about: Field, level: float
) -> tuple[list[Array], Array]:
    """The operators on u, u_t, ... and the forcing of the equation linearised about a field."""
    derivative = about.derivatives(level)
    forcing = np.zeros((len(mesh.sizes), STAGES, len(mesh.x)))
    weights: dict[Derivative, Array] = {}
    for term, value in zip(structure.terms, values, strict=True):
        forcing += value * term.value(derivative)
        for factor, rest in term.partials():
            slope = value * rest.value(derivative)
            weights[factor] = weights.get(factor, 0.0) + slope
            forcing -= slope * (derivative(factor) - level * (factor == U))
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


@lru_cache(maxsize=8)
def _pulses(mesh: Mesh) -> tuple[Array, Array, Array]:
    """Centres, widths, and the normalised amplitudes of those bumps without their means."""
    widths = np.geomspace(1.2 / mesh.modes, 0.22, 14)
    centres, widths = (a.ravel() for a in np.meshgrid(np.linspace(0, 1, 101), widths))
    shapes = (bump(mesh.x, centres[:, None], widths[:, None]) @ mesh.project)[:, 1:]
    return centres, widths, shapes / np.linalg.norm(shapes, axis=1, keepdims=True)


def _pulse_shapes(mesh: Mesh, start: Array) -> Array | None:
    """Hermite functions around the pulse in an initial state, if it is mostly one.

    Polynomials describe a pulse so wastefully that a brief localised source would win instead.
    """
    centres, widths, shapes = _pulses(mesh)
    likeness = abs(shapes @ start[1:])
    best = likeness.argmax()
    if likeness[best] <= 0.75 * np.linalg.norm(start[1:]):
        return None
    distance = (mesh.x - centres[best]) / widths[best]
    functions = hermvander(2**0.5 * distance, _PULSE_SHAPES - 1) * np.exp(-(distance**2))[:, None]
    norms = np.sqrt(np.cumprod(np.r_[1, 2 * np.arange(1, _PULSE_SHAPES)]) * widths[best])
    return np.asarray(mesh.project.T @ functions / norms)


@dataclass(frozen=True)
class Response:
    """Solutions by column. Column 0 is what is known; the others follow `blocks`."""

    solutions: Array
    blocks: list[Block]
    shifts: int  # the last columns are changes of the coefficients, then of a bump's shape


def respond(setup: Setup, state: State, terms: tuple[Term, ...]) -> Response:
    """Sweep the linearised equation. `terms` are those whose coefficients may change."""
    mesh, structure, about = setup.mesh, state.structure, state.solution
    needed = needed_conditions(structure.terms, state.values, setup.level, setup.conditions)
    operators, known = linearise(mesh, structure, state.values, about, setup.level)
    operators, test, units = constrain(mesh, operators, needed)
    known = known @ test.T + units @ np.array([setup.conditions.get(c, 0.0) for c in needed])
    to_rows = mesh.project @ test.T

    parts: list[tuple[Block, Array]] = []
    for (end, dx), unit in zip(needed, units.T, strict=True):
        if (end, dx) not in setup.conditions:
            column = unit[:, None] * mesh.signal_basis[:, :, None, :]
            parts.append((Block(f"end {end} {dx}", mesh.signals), column))
        elif setup.loose_ends:
            slope = about.amplitudes[:, 1:] @ mesh.ends[dx + 1][end]
            size = -np.log(len(setup.samples))
            block = Block(f"gap {end} {dx}", 1, size, 0.5, relative=False)
            parts.append((block, (slope[..., None] * unit)[..., None]))

    source, shapes = structure.source, []
    profile = state.source_profile(mesh.x)
    signal = state.source_signal(mesh.times[:, 1:])[..., None]
    count = min(_MAX_PROFILE, mesh.modes - 4)
    if source == FREE:
        across, along = np.divmod(np.arange(7 * min(mesh.signals, 40)), min(mesh.signals, 40))
        block = Block("anywhere", len(along), degrees=np.hypot(across * mesh.signals / 10, along))
        parts.append((block, test[:, across] * mesh.signal_basis[:, :, None, along]))
    elif source == STATIC:
        parts.append((Block("static", count), test[:, :count]))
    elif source.profile != "none":
        signals = mesh.signals if source.varies else 1
        column = (profile @ to_rows)[:, None] * mesh.signal_basis[:, :, None, :signals]
        parts.append((Block("signal", signals), column))
    if state.signal is not None and source.profile == "bump":
        distance = (mesh.x - state.profile[0]) / state.profile[1]
        shapes = [signal * profile * 2 * distance**power / state.profile[1] for power in (1, 2)]
    if state.signal is not None and source == RANK_ONE:
        known = known - signal * (profile @ to_rows)
        block = Block("profile", count, -0.5, 0.5, relative=False)
        parts.append((block, signal[..., None] * test[:, :count]))

    derivative = about.derivatives(setup.level)
    shifts = [term.value(derivative) * np.ones(len(mesh.x)) for term in terms] + shapes
    for index, shift in enumerate(shifts):
        parts.append((Block(f"shift {index}", 1, 4.0, 1e-3), (shift @ to_rows)[..., None]))

    starts = [Block("initial", mesh.modes, relative=False), Block("rate", mesh.modes)]
    starts, initial = starts[: structure.order], np.eye(structure.order * mesh.modes)
    if (pulse := _pulse_shapes(mesh, about.amplitudes[0, 0])) is not None:
        starts.append(Block("pulse", _PULSE_SHAPES, 0.0, 2.0, relative=False))
        initial = np.hstack([initial, initial[:, : mesh.modes] @ pulse])
    first, rest = 1 + initial.shape[1], sum(block.count for block, _ in parts)
    forcing = np.zeros((*known.shape, first + rest))
    forcing[..., 0] = known
    states = np.pad(initial, ((0, 0), (1, rest))).reshape(structure.order, mesh.modes, -1)
    for block, column in parts:
        forcing[..., first : first + block.count] = column
        first += block.count
    solutions = sweep(mesh, operators, forcing, states)
    return Response(solutions, starts + [block for block, _ in parts], len(shifts))
