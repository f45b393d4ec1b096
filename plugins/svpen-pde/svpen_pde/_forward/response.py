"""How the solution of an equation depends on everything that is unknown about it.

The equation is linearised about a field, and one sweep through time gives the response to
each mode of the initial state, the boundary values and the source, and to each coefficient.
"""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
from numpy.polynomial.hermite import hermvander

from .._data.samples import Samples
from .._equations.boundary import Conditions, needed_conditions
from .._equations.structure import FREE, NONE, RANK_ONE, STATIC, Structure, bump
from .._equations.terms import Array, Term
from .._spectral.galerkin import constrain, linearise
from .._spectral.mesh import Mesh, MeshField, legendre, sweep
from .evidence import Block

_MAX_PROFILE = 20  # polynomials in a source's profile
_FREE_SOURCE = (7, 40)  # polynomials in x, and at most in t, of a source that is free in both
_PULSE_SHAPES = 6  # Hermite functions that describe a pulse in the initial state
_PULSE_CORRELATION = 0.75  # an initial state this much like a Gaussian bump is a pulse
_SAMPLE_WORK = 9  # what one sample adds to a regression, in the units of a sweep


@dataclass
class Work:
    """A count that follows the time spent on fits, but is the same on every machine."""

    done: float = 0.0

    def add_step(self, mesh: Mesh, samples: int) -> None:
        self.done += mesh.degree * mesh.modes**2 + _SAMPLE_WORK * samples


@dataclass(frozen=True)
class FitSetup:
    """Scaled data with what is known about them, on one mesh."""

    samples: Samples
    level: float
    conditions: Conditions
    mesh: Mesh
    loose_ends: bool = False  # the ends are known only to within the gap between samples
    tolerances: dict[str, float] = field(default_factory=dict)  # of positions, gains and offsets
    work: Work = field(default_factory=Work)  # shared with every copy of the setup

    @cached_property
    def _observation_matrices(self) -> list[Array]:
        """For each step, the matrix that takes its amplitudes to its samples."""
        step, weights = self.mesh.locate(self.samples.t)
        rows = weights[:, :, None] * legendre(self.samples.x, self.mesh.modes)[:, None, :]
        cuts = np.searchsorted(step, np.arange(1, len(self.mesh.sizes)))
        return np.split(rows.reshape(len(step), -1), cuts)

    def with_slopes(self, about: MeshField) -> Array:
        """A field and its slope in x at the samples, as two columns."""
        slopes = about.amplitudes @ (self.mesh.basis[1].T @ self.mesh.project)
        return self.at_samples(np.stack([about.amplitudes, slopes], axis=-1))

    def at_samples(self, solution: Array) -> Array:
        """The columns of a sweep at the samples."""
        flat = solution.reshape(len(solution), -1, solution.shape[-1])
        steps = zip(self._observation_matrices, flat, strict=True)
        return np.vstack([rows @ part for rows, part in steps])


@dataclass(frozen=True)
class FitState:
    """The point about which an equation is linearised."""

    structure: Structure
    values: Array  # the coefficient of each term
    solution: MeshField
    profile: Array = field(default_factory=lambda: np.ones(1))  # amplitudes, or centre and width
    signal: Array | None = None  # amplitudes; None until they have been fitted once
    hyper: dict[str, Array] = field(default_factory=dict)  # of each block, by name
    noise: float = 0.1

    def source_profile(self, x: Array) -> Array:
        if self.structure.source.profile == "bump":
            return bump(x, *self.profile)
        return legendre(x, len(self.profile)) @ self.profile

    def source_signal(self, t: Array) -> Array:
        signal = np.zeros(1) if self.signal is None else self.signal
        return legendre(t, len(signal)) @ signal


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
    if likeness[best] <= _PULSE_CORRELATION * np.linalg.norm(start[1:]):
        return None
    distance = (mesh.x - centres[best]) / widths[best]
    functions = hermvander(2**0.5 * distance, _PULSE_SHAPES - 1) * np.exp(-(distance**2))[:, None]
    norms = np.sqrt(np.cumprod(np.r_[1, 2 * np.arange(1, _PULSE_SHAPES)]) * widths[best])
    return np.asarray(mesh.project.T @ functions / norms)


@dataclass(frozen=True)
class Response:
    """Solutions by column: that of the known inputs, then the Jacobian, ordered as `blocks`."""

    solutions: Array
    blocks: list[Block]
    parameters: int  # the last columns: changes of the coefficients, then of a bump's shape


# Blocks of unknowns, each with its forcing by step, stage, row of the equation and column.
Forcings = list[tuple[Block, Array]]


def _boundary_forcings(
    setup: FitSetup, about: MeshField, needed: list[tuple[int, int]], units: Array
) -> Forcings:
    """Unknown boundary values, and the unknown distance to each end whose value is known."""
    mesh, forcings = setup.mesh, []
    for (end, dx), unit in zip(needed, units.T, strict=True):
        if (end, dx) not in setup.conditions:
            column = unit[:, None] * mesh.signal_basis[:, :, None, :]
            forcings.append((Block(f"end {end} {dx}", mesh.signals), column))
        elif setup.loose_ends:
            gradient = about.amplitudes[:, 1:] @ mesh.ends[dx + 1][end]
            block = Block(f"gap {end} {dx}", 1, -np.log(len(setup.samples)), 0.5, relative=False)
            forcings.append((block, (gradient[..., None] * unit)[..., None]))
    return forcings


def _source_forcings(mesh: Mesh, state: FitState, test: Array) -> Forcings:
    """The amplitudes in which the source is linear, with its other factor held."""
    source, count = state.structure.source, min(_MAX_PROFILE, mesh.modes - 4)
    if source == NONE:
        return []
    if source == STATIC:
        return [(Block("static", count), test[:, :count])]
    if source == FREE:
        signals = min(mesh.signals, _FREE_SOURCE[1])
        in_x, in_t = np.divmod(np.arange(_FREE_SOURCE[0] * signals), signals)
        block = Block("free", len(in_t), degrees=np.hypot(in_x * mesh.signals / 10, in_t))
        return [(block, test[:, in_x] * mesh.signal_basis[:, :, None, in_t])]
    profile = state.source_profile(mesh.x) @ (mesh.project @ test.T)
    basis = mesh.signal_basis[:, :, None, : mesh.signals if source.varies else 1]
    forcings = [(Block("signal", basis.shape[-1]), profile[:, None] * basis)]
    if source == RANK_ONE and state.signal is not None:
        signal = state.source_signal(mesh.times[:, 1:])[..., None, None]
        block = Block("profile", count, -0.5, 0.5, relative=False)
        forcings.append((block, signal * test[:, :count]))
    return forcings


def respond(setup: FitSetup, state: FitState, terms: tuple[Term, ...]) -> Response:
    """Sweep the linearised equation. `terms` are those whose coefficients may change."""
    mesh, structure, about = setup.mesh, state.structure, state.solution
    needed = needed_conditions(structure.terms, state.values, setup.level, setup.conditions)
    operators, known = linearise(mesh, structure, state.values, about, setup.level)
    operators, test, units = constrain(mesh, operators, needed)
    known = known @ test.T + units @ np.array([setup.conditions.get(c, 0.0) for c in needed])
    to_rows = mesh.project @ test.T

    # The derivative of the right side with respect to each parameter.
    derivative = about.derivatives(setup.level)
    partials = [term.value(derivative) * np.ones(len(mesh.x)) for term in terms]
    profile = state.source_profile(mesh.x)
    signal = state.source_signal(mesh.times[:, 1:])[..., None]
    if state.signal is not None and structure.source.profile == "bump":
        centre, width = state.profile
        partials += [
            signal * profile * 2 * ((mesh.x - centre) / width) ** k / width for k in (1, 2)
        ]
    if state.signal is not None and structure.source == RANK_ONE:
        known = known - signal * (profile @ to_rows)  # the blocks of both factors hold it

    forcings = _boundary_forcings(setup, about, needed, units) + _source_forcings(mesh, state, test)
    for index, partial in enumerate(partials):
        flat_prior = Block(f"parameter {index}", 1, log_amplitude=4.0, log_amplitude_std=1e-3)
        forcings.append((flat_prior, (partial @ to_rows)[..., None]))

    starts = [Block("initial", mesh.modes, relative=False), Block("rate", mesh.modes)]
    starts, initial = starts[: structure.order], np.eye(structure.order * mesh.modes)
    if (pulse := _pulse_shapes(mesh, about.amplitudes[0, 0])) is not None:
        starts.append(Block("pulse", _PULSE_SHAPES, 0.0, 2.0, relative=False))
        initial = np.hstack([initial, initial[:, : mesh.modes] @ pulse])
    first, rest = 1 + initial.shape[1], sum(block.count for block, _ in forcings)
    forcing = np.zeros((*known.shape, first + rest))
    forcing[..., 0] = known
    states = np.pad(initial, ((0, 0), (1, rest))).reshape(structure.order, mesh.modes, -1)
    for block, column in forcings:
        forcing[..., first : first + block.count] = column
        first += block.count
    solutions = sweep(mesh, operators, forcing, states)
    return Response(solutions, starts + [block for block, _ in forcings], len(partials))
