"""An equation in the user's units, and its file."""

import json
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from svpen_core import InputError, Settings, read_text, validate

from .boundary import Conditions, parse_conditions
from .structure import NONE, SourceClass, Structure
from .terms import LEFT_SIDES, Array, Term, space_order

FORMAT = "svpen-pde-model"
GEOMETRIES = ("slab", "cylinder", "sphere")  # in order of the power of the radius
TRANSPORT = {"u_xx", "u_x", "u", "1"}
_FLOWS = {"slab": "u_x", "cylinder": "u_x / r", "sphere": "u_x / r^2"}
_MAX_BYTES = 1_000_000  # a larger file is no model, and is not read


def formula(row: dict[str, Any]) -> str:
    """An equation's settings, or a candidate's, as one line of text."""
    if not row["terms"]:
        return "none"
    parts, errors = [], row.get("uncertainty", {})
    for name, value in row["terms"].items():
        size = f"{abs(value):.5g}"
        size = f"({size} +/- {errors[name]:.2g})" if name in errors else size
        term = {"1": "", "u_x": _FLOWS[row.get("geometry", "slab")]}.get(name, name)
        parts.append(f"{'-' if value < 0 else '+'} {size} {term}".rstrip())
    shapes = {"none": "", "static": "g(x)", "uniform": "g(t)", "free": "g(x, t)"}
    if shape := shapes.get(row["source"], "g(x) h(t)"):
        parts.append(f"+ {shape}")
    inputs = row.get("inputs", {}).items()
    parts += [f"+ g(x) {name}" for name, one in inputs if one["place"] not in ("left", "right")]
    text = f"{row['lhs']} = {' '.join(parts).removeprefix('+ ')}"
    if row.get("geometry", "slab") != "slab":
        text += f", in a {row['geometry']}"
    if medium := row.get("medium"):
        layers = f"{len(medium['diffusivity'])} layers"
        text += f", in {layers if medium['kind'] == 'layers' else 'a graded medium'}"
    return text


class Medium(Settings):
    """A diffusivity that varies along x."""

    kind: Literal["layers", "graded"]
    x: list[float]
    """The faces between the layers, or the places of a graded medium's values."""
    diffusivity: list[PositiveFloat] = Field(min_length=2, max_length=3)
    """Of each layer, or at each of `x`, between which its logarithm is a polynomial."""
    uncertainty: list[float] = []
    """One standard deviation of each diffusivity."""
    capacity: list[PositiveFloat] = []
    """Each layer's heat capacity per volume, over the first one's. By default they are alike."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        count = len(self.diffusivity)
        if len(self.x) != (count if self.kind == "graded" else count - 1):
            raise ValueError("give an x between each two layers, or for each graded value.")
        if (np.diff(self.x) <= 0).any() or len(self.capacity) not in (0, count):
            raise ValueError("x must rise, and each diffusivity needs its capacity if one has.")
        return self


class End(Settings):
    """A closed end. The outward slope of u at `x` is `transfer * (ambient - u)`."""

    x: float
    transfer: NonNegativeFloat = 0.0
    """The heat transfer coefficient over the conductivity: 0 if insulated, or at a centre."""
    ambient: float = 0.0


class Heater(Settings):
    """How a measured input acts: on an end's outward slope, or as a source."""

    place: Literal["left", "right", "uniform", "localised"]
    gain: float
    """What one unit of it adds to that slope, or to u_t where the source is strongest."""
    uncertainty: float = 0.0
    centre: float = 0.0
    width: PositiveFloat = 1.0
    """A localised source has the shape exp(-((x - centre) / width)^2)."""


class Equation(Settings):
    """What `discover` found and `predict` needs. It can also be written by hand.

    Parameters
    ----------
    terms : dict
        The coefficient of each term on the right, such as `{"u_xx": 0.1}`.
    lhs : {"u_t", "u_tt"}
        The left side.
    uncertainty : dict
        One standard deviation of each coefficient.
    source : str
        The source class: none, static, uniform, localised, rank-one or free.
    profile : list of float
        The source's shape over `domain`, as amplitudes of orthonormal Legendre polynomials.
    domain : (float, float), optional
        The left and the right end.
    left, right : dict
        Constant boundary values, such as `{"u": 0}`.
    geometry : {"slab", "cylinder", "sphere"}
        In a cylinder or a sphere, `terms["u_xx"]` is the coefficient of the whole Laplacian, and
        `terms["u_x"]` is that of a radial flow: of u_x / r or of u_x / r^2.
    centre : float
        The x of its axis or its centre.
    medium : dict, optional
        Layers, as `{"kind": "layers", "x": [0.4], "diffusivity": [1, 3]}`, or a `"graded"` medium
        with a diffusivity at each `x`. `terms["u_xx"]` is then the uniform diffusivity with which
        heat would take as long to cross the sensors.
    ends : dict
        Insulated or convective ends, as `{"right": {"x": 1.2, "transfer": 3, "ambient": 20}}`.
    inputs : dict
        By name, the `place` and the `gain` of each measured input.
    verdict, method : str, optional
        How `discover` judged the equation, and by which method it was found.
    """

    format: Literal["svpen-pde-model"] = "svpen-pde-model"
    """Marks a model file."""
    version: Literal[2] = 2
    """Of the file's format."""
    lhs: Literal["u_t", "u_tt"] = "u_t"
    terms: dict[str, float]
    uncertainty: dict[str, float] = {}
    source: Literal["none", "static", "uniform", "localised", "rank-one", "free"] = "none"
    profile: list[float] = Field(default=[], max_length=512)
    domain: tuple[float, float] | None = None
    left: dict[str, float] = {}
    right: dict[str, float] = {}
    geometry: Literal["slab", "cylinder", "sphere"] = "slab"
    centre: float = 0.0
    medium: Medium | None = None
    ends: dict[Literal["left", "right"], End] = {}
    inputs: dict[str, Heater] = {}
    verdict: Literal["accepted", "approximate", "ambiguous", "rejected"] | None = None
    method: Literal["fast", "cpinn"] = "fast"

    @field_validator("version", mode="before")
    @classmethod
    def _migrated(cls, version: object) -> object:
        """Version 1 is version 2 with the defaults of a uniform slab."""
        return 2 if version == 1 else version

    @model_validator(mode="after")
    def _conducts(self) -> Self:
        if not self.plain and not (self.transport and self.terms.keys() <= TRANSPORT):
            raise ValueError(
                "geometry, medium, ends and inputs need u_t = a positive u_xx, with any of u_x, "
                "u and 1."
            )
        return self

    @property
    def plain(self) -> bool:
        """Whether it is in a uniform slab, with no closed end and no measured input."""
        return self.geometry == "slab" and not (self.medium or self.ends or self.inputs)

    @property
    def transport(self) -> bool:
        """Whether it is a diffusion equation, with any further terms of lower order."""
        second = space_order(self.structure().terms) == 2 and "u_xt" not in self.terms
        # Beside u*u_xx, that of u_xx is the diffusivity at u = 0, which may be far from the data.
        diffuses = self.terms.get("u_xx", 0) > 0 or {"u_xx", "u*u_xx"} <= self.terms.keys()
        return self.lhs == "u_t" and second and diffuses

    @field_validator("terms", "uncertainty")
    @classmethod
    def _standard_names(cls, values: dict[str, float]) -> dict[str, float]:
        named = {Term.parse(name): value for name, value in values.items()}
        return {str(term): named[term] for term in sorted(named)}

    @field_validator("domain")
    @classmethod
    def _rising(cls, domain: tuple[float, float] | None) -> tuple[float, float] | None:
        if domain and domain[0] >= domain[1]:
            raise ValueError("give the left end, then the right end.")
        return domain

    def __str__(self) -> str:
        return formula(self.model_dump())

    def structure(self, source: SourceClass = NONE) -> Structure:
        """The left side and the terms, without coefficients, and with the given source class."""
        return Structure(LEFT_SIDES[self.lhs], tuple(map(Term.parse, self.terms)), source)

    def values(self) -> Array:
        """The coefficients, in the order of `terms`."""
        return np.array(list(self.terms.values()))

    def conditions(self) -> Conditions:
        """The boundary values, by (end, order of the derivative)."""
        return parse_conditions(self.left, self.right)

    def save(self, path: str | Path) -> None:
        """Write the model as JSON.

        Parameters
        ----------
        path : str or Path
            The file to write. One that exists is refused.
        """
        try:
            with Path(path).open("x", encoding="utf-8") as file:
                file.write(self.model_dump_json(indent=2) + "\n")
        except FileExistsError:
            raise InputError(f"{path} exists already. Remove it or choose another name.") from None

    @classmethod
    def load(cls, path: str | Path) -> "Equation":
        """Read a stored model.

        Parameters
        ----------
        path : str or Path
            A model file, or the folder that `svpen pde discover --out` wrote.
        """
        path = Path(path) / "model.json" if Path(path).is_dir() else Path(path)
        advice = "`svpen pde discover FILE --out DIR` writes one."
        if not path.is_file():
            raise InputError(f"There is no model {path}. {advice}")
        try:
            content = json.loads(read_text(path)) if path.stat().st_size < _MAX_BYTES else None
        except ValueError:
            content = None
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise InputError(f"{path} is not a PDE model. {advice}")
        return validate(cls, content, str(path))
