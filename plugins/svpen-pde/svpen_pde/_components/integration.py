"""Integrate a fully stated equation, refining the mesh until the answer stops changing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from svpen_core import InputError

from .._data.samples import Scale
from .._equations.boundary import ENDS, needed_conditions
from .._equations.structure import Structure
from .._equations.terms import Array, Term, well_posed
from .._spectral.galerkin import constrain, linearise
from .._spectral.mesh import STAGES, Mesh, MeshField, sweep

Function = Callable[[Array, Array], Array]
_MESHES = [(16, 2), (24, 4), (36, 8), (54, 16), (80, 32), (120, 64)]  # modes, stretches of time
_NEWTON_ITERATIONS = 12


@dataclass(frozen=True)
class InitialValueProblem:
    """In the user's units. The functions take x and t."""

    terms: tuple[Term, ...]
    values: Array
    initial: list[Function]  # u, and u_t if the left side is u_tt
    source: Function
    conditions: dict[tuple[int, int], Function]
    domain: tuple[float, float]
    start: float


def _march(problem: InitialValueProblem, mesh: Mesh, stretches: int, x: Array, t: Array) -> Array:
    """u at the points, or NaN from the stretch on in which Newton's method fails."""
    order, (low, high) = len(problem.initial), problem.domain
    span = (t.max() - problem.start) / stretches
    scale = Scale(low, high - low, 0, span, 0, 1)
    structure = Structure(order, problem.terms)
    values = problem.values[[problem.terms.index(term) for term in structure.terms]]
    values = values / scale.units(structure)
    nodes = low + scale.length * mesh.x
    starts = [f(nodes, np.array(problem.start)) * span**j for j, f in enumerate(problem.initial)]
    state, level = np.array(starts) @ mesh.project, float(starts[0] @ mesh.weights)
    present = values != 0
    terms = [term for term, kept in zip(structure.terms, present, strict=True) if kept]
    if not well_posed(terms, values[present], level):
        raise ValueError("the equation is ill posed with these coefficients")
    needed = needed_conditions(terms, values[present], level, problem.conditions)
    if missing := [ENDS[end] for end, dx in needed if (end, dx) not in problem.conditions]:
        raise InputError(f"This equation needs another boundary condition at the {missing[0]} end.")

    stretch = np.minimum((t - problem.start) // span, stretches - 1)
    u = np.full(len(t), np.nan)
    for index in range(stretches):
        begin = problem.start + index * span
        times = begin + span * mesh.times[:, 1:, None]
        source = problem.source(nodes, times) * span**order @ mesh.project
        field = MeshField(mesh, np.tile(state[0], (len(mesh.sizes), STAGES + 1, 1)))
        for _ in range(_NEWTON_ITERATIONS):
            operators, forcing = linearise(mesh, structure, values, field, 0.0)
            operators, test, units = constrain(mesh, operators, needed)
            forcing = (forcing + source) @ test.T
            for (end, dx), unit in zip(needed, units.T, strict=True):
                given = problem.conditions[end, dx](np.array(problem.domain[end]), times)
                forcing = forcing + given * scale.length**dx * unit
            new = sweep(mesh, operators, forcing[..., None], state[..., None])[..., 0]
            change, field = abs(new - field.amplitudes).max(), MeshField(mesh, new)
            if structure.linear or change <= 1e-6 * abs(new).max():
                break
        else:
            return u
        inside = stretch == index
        u[inside] = field.at((x[inside] - low) / scale.length, (t[inside] - begin) / span)
        state = np.array([field.at_stages((0, j))[-1, -1] for j in range(order)]) @ mesh.project
    return u


def integrate(problem: InitialValueProblem, x: Array, t: Array, tolerance: float) -> Array:
    """u at the points (x, t), to within `tolerance` of its range in the mean square."""
    last = np.full(len(t), np.nan)
    for modes, stretches in _MESHES:
        with np.errstate(all="ignore"):
            u = _march(problem, Mesh(modes, 10), stretches, x, t)
        if np.sqrt(np.mean((u - last) ** 2)) <= tolerance * np.ptp(u) + 1e-10 * abs(u).max():
            return u
        last = u
    raise ValueError("the solution does not settle on the finest mesh: it is too sharp or blows up")
