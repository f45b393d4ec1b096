"""The answer of a discovery, in the user's units."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.samples import Grid, Samples, Scale
from .._equations.boundary import ENDS, Conditions
from .._equations.equation import Equation, formula
from .._equations.terms import Term
from .._forward.validation import Validation, correlation
from .._selection.verdict import Findings, ScoredEquation
from .._spectral.mesh import legendre, quadrature

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN = 8  # candidates
_CRITERIA = ("score", "evidence", "aic", "bic")


def _in_units(candidate: ScoredEquation, scale: Scale, values: Any) -> dict[str, float]:
    structure = candidate.structure
    values = values * scale.units(structure)
    return {str(term): float(value) for term, value in zip(structure.terms, values, strict=True)}


def _row(candidate: ScoredEquation, scale: Scale) -> dict[str, Any]:
    row = {
        "lhs": candidate.structure.lhs,
        "terms": _in_units(candidate, scale, candidate.values),
        "source": candidate.structure.source.name,
    }
    values = candidate.score, candidate.minus_2_log_evidence, candidate.aic, candidate.bic
    scores = zip(_CRITERIA, values, strict=True)
    return row | {name: float(value) if np.isfinite(value) else None for name, value in scores}


def _row_formula(row: dict[str, Any]) -> str:
    return formula(row["lhs"], row["terms"], row["source"], {})


@dataclass(frozen=True)
class Discovery:
    """An equation with its verdict, its rivals, and what is needed to judge it.

    Attributes
    ----------
    equation : Equation
        The winner, whose `lhs`, `terms`, `uncertainty` and `source` can also be read here.
    verdict, reason : str
        "accepted", "ambiguous" or "rejected", and why.
    equivalents : list of dict
        Other equations that the data do not rule out.
    candidates : list of dict
        The winner and the runners-up. Lower scores are better.
    noise : float
        The standard deviation of the noise, as estimated from the data.
    offsets : dict
        The constant error of each sensor, by position, if any is larger than the noise.
    notes : list of str
        What was done to the data, such as leaving out spikes.
    validation : Validation or None
        Held-out readings (`held`), and the `predictions` of the equation and of interpolation.
    samples : Samples
        The readings, without their spikes.
    solution, forcing : Grid
        The fitted field and the source: `u` has a row for each `t` and a column for each `x`.
    """

    equation: Equation
    verdict: str
    reason: str
    equivalents: list[dict[str, Any]]
    candidates: list[dict[str, Any]] = field(repr=False)
    noise: float
    offsets: dict[float, float]
    notes: list[str]
    validation: Validation | None = field(repr=False)
    samples: Samples = field(repr=False)
    solution: Grid = field(repr=False)
    forcing: Grid = field(repr=False)

    @property
    def lhs(self) -> str:
        return self.equation.lhs

    @property
    def terms(self) -> dict[str, float]:
        return self.equation.terms

    @property
    def uncertainty(self) -> dict[str, float]:
        return self.equation.uncertainty

    @property
    def source(self) -> str:
        return self.equation.source

    def to_dict(self) -> dict[str, Any]:
        """What `svpen pde discover --json` prints."""
        keys = "lhs terms source verdict reason uncertainty equivalents candidates noise notes"
        content = {key: getattr(self, key) for key in keys.split()}
        content["offsets"] = [{"x": x, "offset": offset} for x, offset in self.offsets.items()]
        content["validation"] = self.validation and {
            "rmse": self.validation.errors(),
            "correlation": correlation(
                self.validation.held.u, self.validation.predictions["equation"]
            ),
        }
        return content | {"method": self.equation.method, "units": self.samples.units}

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The candidates' criteria, each less the winner's."""
        rows = []
        for row in self.candidates:
            pairs = [(row[name], self.candidates[0][name]) for name in _CRITERIA]
            gaps = ["-" if None in pair else f"{pair[0] - pair[1]:.1f}" for pair in pairs]
            rows.append([*gaps, f"{_row_formula(row)}  [{row['source']}]"])
        return ["score", "evidence", "AIC", "BIC", "equation"], rows

    def summary(self) -> list[str]:
        """The equation and what qualifies it, one statement a line."""
        lines = [f"Equation: {self.equation}", f"Source: {self.source}"]
        if units := ", ".join(f"{k} in {unit}" for k, unit in self.samples.units.items()):
            lines.append(f"Units: {units}")
        lines.append(f"Noise: {self.noise:.3g}, estimated from the data")
        if self.validation is not None:
            errors = ", ".join(f"{k} {v:.3g}" for k, v in self.validation.errors().items())
            lines.append(f"Held-out RMSE: {errors}")
        if self.offsets:
            offsets = ", ".join(f"{v:+.2g} at {x:.4g}" for x, v in self.offsets.items())
            lines.append(f"Sensor offsets: {offsets}")
        if self.verdict != "rejected":
            lines += [f"Fits as well: {_row_formula(row)}" for row in self.equivalents]
        return lines + [f"Note: {note}" for note in self.notes]

    def plot(self) -> dict[str, "Figure"]:
        """Figures of the criteria, the field, the source and the held-out readings, by title."""
        from .._plots import discovery_figures

        return discovery_figures(self)

    def __str__(self) -> str:
        lines = [f"{self.verdict}: {self.reason}", *self.summary()]
        if self.candidates:
            header, rows = self.table()
            lines += ["", "Candidates, against the winner (lower is better):"]
            lines += [
                "".join(f"{c:>10}" for c in row[:4]) + "  " + row[4] for row in (header, *rows)
            ]
        return "\n".join(lines)


def in_user_units(
    findings: Findings, scale: Scale, samples: Samples, conditions: Conditions, method: str
) -> Discovery:
    verdict, reason = findings.verdict()
    equation = _equation(findings, scale, conditions) | {"verdict": verdict, "method": method}
    rows: dict[str, dict[str, Any]] = {}
    for candidate in findings.candidates:  # a static source is fitted in two ways: keep the better
        rows.setdefault(str(candidate.structure), _row(candidate, scale))
    noise = float(scale.std * findings.noise)
    offsets = {
        float(scale.x0 + scale.length * position): float(scale.std * offset)
        for position, offset in findings.offsets.items()
    }
    if validation := findings.validation:
        predictions = {k: scale.mean + scale.std * v for k, v in validation.predictions.items()}
        validation = Validation(scale.restore(validation.held), predictions)
    x, t = np.linspace(0, 1, 201), np.linspace(0, 1, 241)
    solution = scale.restore(Grid(x, t, findings.on_grid(x, t)))
    forcing = np.outer(findings.signal(t), findings.profile(x))
    if findings.candidates:
        forcing *= scale.source_unit(findings.candidates[0].structure.order)
    return Discovery(
        Equation.model_validate(equation),
        verdict,
        reason,
        [_row(candidate, scale) for candidate in findings.equivalents()[:_SHOWN]],
        list(rows.values())[:_SHOWN],
        noise,
        offsets if any(abs(offset) > noise for offset in offsets.values()) else {},
        findings.notes,
        validation,
        samples,
        solution,
        Grid(solution.x, solution.t, forcing),
    )


def _equation(findings: Findings, scale: Scale, conditions: Conditions) -> dict[str, Any]:
    """The settings of the winner's `Equation`."""
    settings: dict[str, Any] = {"terms": {}, "source": "free" if findings.doubts else "none"}
    for winner in findings.candidates[:1]:
        settings = {key: _row(winner, scale)[key] for key in ("lhs", "terms", "source")}
        settings["uncertainty"] = _in_units(winner, scale, winner.errors)
        if settings["source"] not in ("none", "uniform"):
            points, weights = quadrature(96)
            profile = (findings.profile(points) * weights) @ legendre(points, 48)
            settings["profile"] = (profile / (np.linalg.norm(profile) or 1)).round(8).tolist()
    for (end, dx), value in conditions.items():
        settings.setdefault(ENDS[end], {})[str(Term(((dx, 0),)))] = value
    return settings | {"domain": (scale.x0, scale.x0 + scale.length)}
