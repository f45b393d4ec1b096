"""An equation in the user's units, and its file."""

import json
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field, field_validator

from svpen_core import InputError, Settings, read_text, validate

from .boundary import Conditions, parse_conditions
from .structure import NONE, SourceClass, Structure
from .terms import LEFT_SIDES, Array, Term

FORMAT = "svpen-pde-model"
_MAX_BYTES = 1_000_000  # a larger file is no model, and is not read


def formula(lhs: str, terms: dict[str, float], source: str, errors: dict[str, float]) -> str:
    """The equation as one line of text."""
    if not terms:
        return "none"
    parts = []
    for name, value in terms.items():
        size = f"{abs(value):.5g}"
        size = f"({size} +/- {errors[name]:.2g})" if name in errors else size
        parts.append(f"{'-' if value < 0 else '+'} {size}{'' if name == '1' else ' ' + name}")
    shapes = {"none": "", "static": "g(x)", "uniform": "g(t)", "free": "g(x, t)"}
    if shape := shapes.get(source, "g(x) h(t)"):
        parts.append(f"+ {shape}")
    return f"{lhs} = {' '.join(parts).removeprefix('+ ')}"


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
    verdict, method : str, optional
        How `discover` judged the equation, and by which method it was found.
    """

    format: Literal["svpen-pde-model"] = "svpen-pde-model"
    """Marks a model file."""
    version: Literal[1] = 1
    """Of the file's format."""
    lhs: Literal["u_t", "u_tt"] = "u_t"
    terms: dict[str, float]
    uncertainty: dict[str, float] = {}
    source: Literal["none", "static", "uniform", "localised", "rank-one", "free"] = "none"
    profile: list[float] = Field(default=[], max_length=512)
    domain: tuple[float, float] | None = None
    left: dict[str, float] = {}
    right: dict[str, float] = {}
    verdict: Literal["accepted", "ambiguous", "rejected"] | None = None
    method: Literal["fast", "cpinn"] = "fast"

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
        return formula(self.lhs, self.terms, self.source, self.uncertainty)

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
