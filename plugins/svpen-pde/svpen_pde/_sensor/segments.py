"""A diffusion equation between two sensors, as modes that those sensors drive."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import exprel

from .._equations.boundary import ENDS
from .._equations.equation import GEOMETRIES, End, Equation
from .._equations.structure import Structure, bump
from .._equations.terms import ONE, Array, Term, of_constant
from .._spectral.elements import MAX_PECLET, Body, Material, Modes, narrowest

_LEAST = 0.02  # of the coefficient of u_xx: a diffusivity that varies with u is kept above this


def linearised(equation: Equation, level: float) -> tuple[Structure, Array]:
    """The linear equation that holds for small departures from a flat u."""
    flat = partial(of_constant, level)
    structure, terms = equation.structure(), defaultdict[Term, float](float)
    for term, value in zip(structure.terms, equation.values(), strict=True):
        terms[ONE] += value * term.value(flat) * (1 - len(term.factors))
        for factor, rest in term.partials():
            terms[Term((factor,))] += value * rest.value(flat)
    structure = Structure(structure.order, tuple(term for term in terms if terms[term]))
    return structure, np.array([terms[term] for term in structure.terms])


def sources(equation: Equation) -> list[str]:
    """The measured inputs that act inside the body. A sensor shows what one does at an end."""
    return [name for name, one in equation.inputs.items() if one.place not in ENDS]


def weights(rates: Array, step: float) -> tuple[Array, Array, Array]:
    """What multiplies a mode, its last drive and its new one, if drives are linear in between."""
    decay = np.where(abs(rates * step) < 1e-6, 1e-6, rates * step)
    whole = step * exprel(-decay)
    new = (step - whole) / decay
    return np.exp(-decay), whole - new, new


@dataclass(frozen=True)
class Segment:
    """z_t = `-rates * z + loads @ drives`. The drives are each sensor, 1, and each source."""

    modes: Modes
    loads: Array
    held: Array
    start: Array  # takes the sensors' first readings to z

    @classmethod
    def of(
        cls, equation: Equation, level: float, sensors: Array, ends: tuple[int | End, int | End]
    ) -> "Segment":
        """Each end is the index of a sensor, or is closed."""
        structure, values = linearised(equation, level)
        terms = defaultdict(float, zip(map(str, structure.terms), values, strict=True))
        material = Material.uniform(max(terms["u_xx"], _LEAST * abs(equation.terms["u_xx"])))
        if medium := equation.medium:
            capacity = medium.capacity or [1.0] * len(medium.diffusivity)
            arrays = np.array(medium.diffusivity), np.array(capacity), np.array(medium.x)
            material = Material(*arrays, medium.kind == "graded")
        left, right = (end.x if isinstance(end, End) else sensors[end] for end in ends)
        transfer = [end.transfer if isinstance(end, End) else np.inf for end in ends]
        curvature = GEOMETRIES.index(equation.geometry)
        fastest = MAX_PECLET * material.diffusivity.min() / (right - left)
        fastest *= narrowest(left, right, equation.centre, curvature)
        body = Body(
            (left, right),
            (transfer[0], transfer[1]),
            material,
            np.clip(terms["u_x"], -fastest, fastest),
            max(-terms["u"], 0),  # growth would run away; the corrections stand in for it
            curvature,
            equation.centre,
        )
        modes, count = Modes(body), len(sensors)
        heaters = [equation.inputs[name] for name in sources(equation)]
        shapes = [np.full(len(modes.nodes), terms["1"] + max(terms["u"], 0) * level)]
        for one in heaters:
            width = one.width if one.place == "localised" else np.inf
            shapes.append(one.gain * bump(modes.nodes, one.centre, width))
        loads = np.hstack(
            [np.zeros((len(modes.rates), count)), modes.project @ np.transpose(shapes)]
        )
        held = np.zeros((len(modes.nodes), loads.shape[1]))
        for side, end in enumerate(ends):
            if isinstance(end, End):
                loads[:, count] += modes.loads[:, side] * end.transfer * end.ambient
            else:
                loads[:, end], held[:, end] = modes.loads[:, side], modes.held[:, side]
        spline = CubicSpline(sensors, np.eye(count), bc_type="natural")
        return cls(modes, loads, held, modes.project @ spline(modes.nodes.clip(*sensors[[0, -1]])))

    def outputs(self, x: Array) -> tuple[Array, Array]:
        """The matrices that take z and the drives to u at `x`. Beyond an end, u is held."""
        rows = self.modes.interpolation(x.clip(*self.modes.nodes[[0, -1]]))
        return rows @ self.modes.shapes, rows @ self.held


def outer_ends(equation: Equation, sensors: Array, x: Array) -> tuple[int | End, int | End]:
    """The outermost sensors, or a closed end where a wanted position lies beyond them."""
    ends: list[int | End] = [0, len(sensors) - 1]
    for side, (name, outward) in enumerate(zip(ENDS, (-1, 1), strict=True)):
        end = next((end for key, end in equation.ends.items() if key == name), None)
        if equation.domain and (stated := getattr(equation, name)) in ({"u_x": 0},):
            end = End(x=equation.domain[side], transfer=stated["u_x"])
        beyond = (outward * (x - sensors[-side]) > 0).any()
        if end is not None and beyond and outward * (end.x - sensors[-side]) > 0:
            ends[side] = end
    return ends[0], ends[1]


def nearest_ends(equation: Equation, sensors: Array, x: float) -> tuple[int | End, int | End]:
    """The sensors on either side of a position; beyond them, as `outer_ends`."""
    gap = int(np.clip(np.searchsorted(sensors, x) - 1, 0, len(sensors) - 2))
    left, right = outer_ends(equation, sensors, np.array([x]))
    if isinstance(left, End):
        return left, 0
    return (len(sensors) - 1, right) if isinstance(right, End) else (gap, gap + 1)
