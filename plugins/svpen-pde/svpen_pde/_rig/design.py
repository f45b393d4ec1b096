"""A candidate rig without its numbers, the priors of those numbers, and the body they describe."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from .._equations.equation import GEOMETRIES
from .._equations.structure import BUMP_WIDTHS, bump
from .._equations.terms import Array
from .._spectral.elements import MAX_PECLET, Body, Material, narrowest
from .._spectral.mesh import legendre
from .log import Log
from .nonlinear import CAPACITY, CONDUCTIVITY, GROWTH, NONLINEAR, VARYING

# The prior odds against each part, beside plain diffusion in a slab.
ODDS = {
    "u": 4,
    "u_x": 10,
    "1": 20,
    "cylinder": 10,
    "sphere": 10,
    "2 layers": 10,
    "3 layers": 50,
    "graded": 15,
    "static": 30,
    "uniform": 20,
    "localised": 30,
    "rank-one": 150,
}
NONLINEAR_ODDS = {GROWTH: 4, "u^2": 30, "u^3": 60, "u*u_x": 60, CONDUCTIVITY: 15, CAPACITY: 30}
_DEPTH_ODDS = 4  # against positions that are depths below a curved surface, and not radii
HIDDEN_SIGNALS = ("uniform", "localised", "rank-one")
CLOSED = ("insulated", "convective")
SIDES, INSIDE = ("left", "right"), ("uniform", "localised")  # where a measured input can act
_PROFILE_DEGREE = 4  # of a rank-one source
_LIKE_CAPACITY = 0.25  # a larger log ratio of two layers' capacities lies in the prior's long tail
_MAX_RATIO = 9.0  # of that logarithm: water against air
_NARROWEST = 0.04  # the elements resolve no narrower source
Values = dict[str, float]


class Prior(NamedTuple):
    """Gaussian. `reach` is the longest step that a fit may take."""

    mean: float
    sd: float
    reach: float = 0.7


@dataclass(frozen=True)
class Design:
    """An end is free (an unknown function of time), stated, insulated, convective or a centre.

    A measured input is unused, heats the left or right end, or is a uniform or localised source.
    """

    terms: frozenset[str] = frozenset()  # beside u_xx. The loss `u` brings its own constant.
    geometry: str = "slab"
    medium: str = "uniform"
    source: str = "none"
    ends: tuple[str, str] = ("free", "free")
    inputs: tuple[str, ...] = ()
    from_rest: bool = False  # the body was uniform shortly before the first reading

    @property
    def parts(self) -> frozenset[str]:
        """What sets the equation apart from plain diffusion."""
        named = {self.geometry, self.source} | {self.medium} - {"uniform"}
        return self.terms | (named & ODDS.keys())

    @property
    def operator(self) -> frozenset[str]:
        """The parts, but for the sources."""
        return self.parts - {"1", self.source}

    @property
    def nonlinear(self) -> list[str]:
        """The parts that are linearised about the readings."""
        return [part for part in NONLINEAR if part in self.terms]

    @property
    def cost(self) -> float:
        """Minus twice the log of the prior odds."""
        odds = [(ODDS | NONLINEAR_ODDS)[part] for part in self.parts]
        return float(2 * np.log([*odds, _DEPTH_ODDS if self.ends[1] == "centre" else 1]).sum())

    @property
    def layers(self) -> int:
        return int(self.medium[0]) if self.medium.endswith("layers") else 1

    def priors(self, log: Log) -> dict[str, Prior]:
        """Of the numbers that the field depends on nonlinearly. Most are logarithms."""
        priors = {"diffusivity": Prior(1, 3)}
        if "u_x" in self.terms:
            priors["peclet"] = Prior(0, 2)  # its inverse hyperbolic sine
        if "u" in self.terms:
            priors["loss"] = Prior(0, 1.5, 1)  # over the rate of diffusion
        for part in self.nonlinear:  # in the unit of sources, which is some ten diffusivities
            priors[part] = Prior(0, 0.03, 0.03) if part in VARYING else Prior(0, 0.3, 0.5)
        for face in range(1, self.layers):
            priors[f"face {face}"] = Prior(0, 1.2, 0.5)  # the logit of its place
            priors[f"contrast {face}"] = Prior(0, 1.2)
            priors[f"capacity {face}"] = Prior(0, 0.3, 0.25)
        if self.medium == "graded":
            priors |= {"slope": Prior(0, 1.2), "bend": Prior(0, 0.2)}
        for end, kind in enumerate(self.ends):
            if kind in CLOSED or (end, kind) == (1, "centre"):
                priors[f"gap {end}"] = Prior(np.log(0.07), 1.5, 1)  # beyond the outermost sensor
            if kind == "convective":
                priors[f"biot {end}"] = Prior(1, 2, 1.5)
        for name, place in (("source", self.source), *enumerate(self.inputs)):
            if place == "localised":
                priors[f"centre {name}"] = Prior(0.5, 0.35, 0.1)
                priors[f"width {name}"] = Prior(0, 1.5, 1)  # the logit of its place in the range
        if self.source == "rank-one":
            priors |= {f"shape {n}": Prior(0, 3 / n) for n in range(1, _PROFILE_DEGREE + 1)}
        if self.from_rest:
            priors["delay"] = Prior(np.log(log.steps.min() / 2), 2, 1)
        return priors

    def material(self, values: Values) -> Material:
        if self.medium == "graded":
            logs = values["slope"] * np.array([-0.5, 0, 0.5]) + values["bend"] * np.array([1, 0, 1])
            return Material(
                np.exp(values["diffusivity"] + logs), np.ones(3), np.r_[0, 0.5, 1], True
            )
        faces, contrasts, capacities = (
            np.array([0, *(values[f"{name} {face}"] for face in range(1, self.layers))])
            for name in ("face", "contrast", "capacity")
        )
        logs = np.cumsum(contrasts)
        x = 1 - np.cumprod(expit(-faces[1:]))  # each face divides what the one before it left
        diffusivity = np.exp(values["diffusivity"] + logs - logs.mean())
        # Solids and liquids hold about as much heat as each other, but a foam holds far less.
        ratios = _LIKE_CAPACITY * np.sinh(capacities / _LIKE_CAPACITY)
        return Material(diffusivity, np.exp(np.cumsum(ratios).clip(-_MAX_RATIO, _MAX_RATIO)), x)

    def one_face(self, values: Values) -> Values:
        """The values for two layers that keep the stronger of three layers' faces."""
        face = max(
            (1, 2), key=lambda n: abs(values[f"contrast {n}"]) + abs(values[f"capacity {n}"])
        )
        kept = {f"{name} 1": values[f"{name} {face}"] for name in ("contrast", "capacity")}
        return values | kept | {"face 1": float(logit(self.material(values).x[face - 1]))}

    def body(self, log: Log, values: Values, sensors: Array) -> Body:
        """A free end lies at the outermost sensor, wherever that truly is."""
        places, transfers = [], []
        for end, kind in enumerate(self.ends):
            place, transfer = sensors[-end], np.inf
            if kind == "stated":
                place, transfer = log.stated[end].x, 0.0 if log.stated[end].order else np.inf
            elif (end, kind) == (0, "centre"):
                place, transfer = log.origin, 0.0
            elif kind != "free":
                place = end + (2 * end - 1) * np.exp(values[f"gap {end}"])
                transfer = np.exp(values.get(f"biot {end}", -np.inf))
            places.append(place)
            transfers.append(transfer)
        if self.geometry != "slab" and self.ends[1] != "centre":
            places[0] = max(places[0], log.origin)
        rate, curvature = np.exp(values["diffusivity"]), GEOMETRIES.index(self.geometry)
        peclet = np.sinh(values.get("peclet", 0)).clip(-MAX_PECLET, MAX_PECLET)
        return Body(
            (places[0], places[1]),
            (transfers[0], transfers[1]),
            self.material(values),
            rate * peclet * narrowest(0, 1, log.origin, curvature),
            rate * np.exp(values.get("loss", -np.inf)),
            curvature,
            places[1] if self.ends[1] == "centre" else log.origin,
        )


def bump_shape(values: Values, name: str | int) -> tuple[float, float]:
    """The centre and the width of a localised source."""
    width = _NARROWEST + (BUMP_WIDTHS[1] - _NARROWEST) * expit(values[f"width {name}"])
    return values[f"centre {name}"], float(width)


def profile(place: str, values: Values, name: str | int, x: Array) -> Array:
    """The shape in x of the hidden source, or of the input with this index."""
    if place == "localised":
        centre, width = bump_shape(values, name)
        return bump(x, centre, width) / (width * np.pi**0.5)
    if place == "rank-one":
        shape = np.array([1, *(values[f"shape {n}"] for n in range(1, _PROFILE_DEGREE + 1))])
        return np.asarray(legendre(x.clip(0, 1), len(shape)) @ shape / np.linalg.norm(shape))
    return np.ones(len(x))
