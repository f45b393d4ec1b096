"""The answer of a discovery, in the user's units."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.samples import Grid, Samples, Scale
from .._equations.equation import Equation, formula
from .._equations.structure import Conditions
from .._equations.terms import Term
from .._forward.validation import Validation, correlation
from .._selection.outcome import Candidate, Outcome
from .._spectral.mesh import legendre, quadrature

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN = 8  # candidates


def _in_units(candidate: Candidate, scale: Scale, values: Any) -> dict[str, float]:
    structure = candidate.structure
    values = values * scale.units(structure.order, structure.terms)
    return {str(term): float(value) for term, value in zip(structure.terms, values, strict=True)}


def _row(candidate: Candidate, scale: Scale) -> dict[str, Any]:
    row = {
        "lhs": candidate.structure.lhs,
        "terms": _in_units(candidate, scale, candidate.values),
        "source": candidate.structure.source.name,
    }
    scores = {name: getattr(candidate, name) for name in ("score", "evidence", "aic", "bic")}
    return row | {name: float(v) if np.isfinite(v) else None for name, v in scores.items()}


def row_formula(row: dict[str, Any]) -> str:
    return formula(row["lhs"], row["terms"], row["source"], {})


@dataclass(frozen=True)
class Discovery:
    """An equation with its verdict, its rivals, and what is needed to judge it."""

    equation: Equation
    verdict: str
    reason: str
    equivalents: list[dict[str, Any]]
    """Other equations that the data do not rule out."""
    candidates: list[dict[str, Any]] = field(repr=False)
    """The winner and the runners-up. Lower scores are better."""
    noise: float
    """The standard deviation of the noise, as estimated from the data."""
    offsets: dict[float, float]
    """The constant error of each sensor, by position, if any is larger than the noise."""
    notes: list[str]
    validation: Validation | None = field(repr=False)
    samples: Samples = field(repr=False)
    solution: Grid = field(repr=False)
    """The fitted field."""
    forcing: Grid = field(repr=False)
    """The source, on the same points."""

    @classmethod
    def of(
        cls, outcome: Outcome, scale: Scale, samples: Samples, conditions: Conditions, method: str
    ) -> "Discovery":
        verdict, reason = outcome.verdict()
        settings: dict[str, Any] = {"terms": {}, "source": "free" if outcome.doubts else "none"}
        x, t = np.linspace(0, 1, 201), np.linspace(0, 1, 241)
        forcing = np.outer(outcome.signal(t), outcome.profile(x))
        for winner in outcome.candidates[:1]:
            settings = {key: _row(winner, scale)[key] for key in ("lhs", "terms", "source")}
            settings["uncertainty"] = _in_units(winner, scale, winner.errors)
            forcing *= scale.source_unit(winner.structure.order)
            if settings["source"] not in ("none", "uniform"):
                points, weights = quadrature(96)
                profile = (outcome.profile(points) * weights) @ legendre(points, 48)
                settings["profile"] = (profile / (np.linalg.norm(profile) or 1)).round(8).tolist()
        for (end, dx), value in conditions.items():
            settings.setdefault(("left", "right")[end], {})[str(Term(((dx, 0),)))] = value
        settings |= {"domain": (scale.x0, scale.x0 + scale.length), "method": method}

        validation = outcome.validation
        if validation is not None:
            predictions = {
                k: scale.mean + scale.spread * v for k, v in validation.predictions.items()
            }
            validation = Validation(scale.restore(validation.held), predictions)
        offsets = {
            float(scale.x0 + scale.length * position): float(scale.spread * offset)
            for position, offset in outcome.offsets.items()
        }
        noise, fitted = scale.spread * outcome.noise, outcome.on_grid(x, t)
        x, t = scale.x0 + scale.length * x, scale.t0 + scale.duration * t
        rows = [_row(candidate, scale) for candidate in outcome.candidates]
        # A static source is fitted in two ways; the better one stands for both.
        firsts = {(r["lhs"], *r["terms"], r["source"]): r for r in reversed(rows)}.values()
        return cls(
            Equation.model_validate(settings | {"verdict": verdict}),
            verdict,
            reason,
            [_row(candidate, scale) for candidate in outcome.equivalents()[:SHOWN]],
            [row for row in rows if any(row is first for first in firsts)][:SHOWN],
            float(noise),
            offsets if any(abs(offset) > noise for offset in offsets.values()) else {},
            outcome.notes,
            validation,
            samples,
            Grid(x, t, scale.mean + scale.spread * fitted),
            Grid(x, t, forcing),
        )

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
        names, rows = ["score", "evidence", "aic", "bic"], []
        for row in self.candidates:
            pairs = [(row[name], self.candidates[0][name]) for name in names]
            gaps = ["-" if None in pair else f"{pair[0] - pair[1]:.1f}" for pair in pairs]
            rows.append([*gaps, f"{row_formula(row)}  [{row['source']}]"])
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
            lines += [f"Fits as well: {row_formula(row)}" for row in self.equivalents]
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
