"""The answer of a discovery, in the user's units."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.samples import Grid, Samples, Scale
from .._equations.boundary import ENDS, Conditions
from .._equations.equation import Equation, formula
from .._equations.terms import Array, Term
from .._forward.validation import Validation, correlation
from .._selection.verdict import Findings, ScoredEquation
from .._spectral.mesh import legendre, quadrature

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN = 8  # candidates
CRITERIA = ("score", "evidence", "prior", "aic", "bic")
_ZERO = 3.0  # deviations within which a term that only a shift of u's zero brought in is dropped


def _in_units(candidate: ScoredEquation, scale: Scale) -> dict[str, dict[str, float]]:
    """The coefficients and their errors. Powers of u less its mean are multiplied out."""
    structure, units = candidate.structure, scale.units(candidate.structure)
    sums: dict[Term, Array] = {}
    pairs = np.column_stack([candidate.values * units, candidate.errors * units])
    for term, (value, error) in zip(structure.terms, pairs, strict=True):
        for lower, factor in term.shifted(-scale.mean * scale.centred).items():
            sums[lower] = sums.get(lower, 0) + np.array([factor * value, (factor * error) ** 2])
    kept = [
        t for t in sorted(sums) if t in structure.terms or sums[t][0] ** 2 > _ZERO**2 * sums[t][1]
    ]
    return {
        "terms": {str(term): float(sums[term][0]) for term in kept},
        "uncertainty": {str(term): float(np.sqrt(sums[term][1])) for term in kept},
    }


def _row(candidate: ScoredEquation, scale: Scale) -> dict[str, Any]:
    row = {
        "lhs": candidate.structure.lhs,
        "terms": _in_units(candidate, scale)["terms"],
        "source": candidate.structure.source.name,
        "geometry": "slab",
    }
    values = candidate.score, candidate.minus_2_log_evidence, candidate.prior
    scores = zip(CRITERIA, (*values, candidate.aic, candidate.bic), strict=True)
    return row | {name: float(value) if np.isfinite(value) else None for name, value in scores}


@dataclass(frozen=True)
class Residuals:
    """The readings that were fitted, each with the number of its experiment."""

    x: Array
    t: Array
    measured: Array
    fitted: Array
    experiment: Array


@dataclass(frozen=True)
class Discovery:
    """An equation with its verdict, its rivals, and what is needed to judge it.

    Attributes
    ----------
    equation : Equation
        The winner, whose `lhs`, `terms`, `uncertainty`, `source` and `geometry` are also here.
    verdict, reason : str
        "accepted", "approximate", "ambiguous" or "rejected", and why.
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
        The readings, without those that spike or stick.
    solution, forcing : Grid
        The fitted field and the source: `u` has a row for each `t` and a column for each `x`.
    unexplained : float
        The RMS misfit beyond the noise, as a share of the readings' variation; 0 if none shows.
    residuals : Residuals or None
        `x`, `t`, `measured`, `fitted` and `experiment`. The weak form fits no readings.
    sensors : list of dict
        For a rig, each sensor's stated `x`, and its fitted `position`, `gain` and `offset`.
    ambient : list of float
        For a rig with a loss, the level that it leads to in each experiment.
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
    unexplained: float = 0.0
    residuals: Residuals | None = field(default=None, repr=False)
    sensors: list[dict[str, float]] = field(default_factory=list, repr=False)
    ambient: list[float] = field(default_factory=list, repr=False)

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

    @property
    def geometry(self) -> str:
        return self.equation.geometry

    def to_dict(self) -> dict[str, Any]:
        """What `svpen pde discover --json` prints."""
        keys = "lhs terms source verdict reason uncertainty equivalents candidates noise notes"
        keys += " unexplained sensors ambient"
        content = {key: getattr(self, key) for key in keys.split()}
        content |= self.equation.model_dump(
            include={"geometry", "centre", "medium", "ends", "inputs"}
        )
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
            pairs = [(row[name], self.candidates[0][name]) for name in CRITERIA]
            gaps = ["-" if None in pair else f"{pair[0] - pair[1]:.1f}" for pair in pairs]
            rows.append([*gaps, f"{formula(row)}  [{row['source']}]"])
        return ["score", "evidence", "prior", "AIC", "BIC", "equation"], rows

    def summary(self) -> list[str]:
        """The equation and what qualifies it, one statement a line."""
        lines = [f"Equation: {self.equation}", f"Source: {self.source}", *_rig(self.equation)]
        if units := ", ".join(f"{k} in {unit}" for k, unit in self.samples.units.items()):
            lines.append(f"Units: {units}")
        lines.append(f"Noise: {self.noise:.3g}, estimated from the data")
        if self.validation is not None:
            errors = ", ".join(f"{k} {v:.3g}" for k, v in self.validation.errors().items())
            lines.append(f"Held-out RMSE: {errors}")
        if self.offsets:
            offsets = ", ".join(f"{v:+.2g} at {x:.4g}" for x, v in self.offsets.items())
            lines.append(f"Sensor offsets: {offsets}")
        if any((s["position"], s["gain"]) != (s["x"], 1) for s in self.sensors):
            shifts = ", ".join(f"{s['position'] - s['x']:+.2g}" for s in self.sensors)
            gains = ", ".join(f"{s['gain']:.3f}" for s in self.sensors)
            lines.append(f"Sensors' positions are off by {shifts}; their gains are {gains}")
        if self.verdict != "rejected":
            lines += self._why() + [f"Fits as well: {formula(row)}" for row in self.equivalents]
        return lines + [f"Note: {note}" for note in self.notes]

    def _why(self) -> list[str]:
        """How the lead over the runner-up splits between the data and the prior."""
        if len(self.candidates) < 2 or self.equation.method == "cpinn":
            return []
        winner, second = self.candidates[:2]
        data, prior = (second[name] - winner[name] for name in ("evidence", "prior"))
        reasons = f"the data favour {_odds(data)}, and the prior {_odds(prior)}"
        if data + prior < 0:
            reasons += "; the simpler one is kept, as it fits about as well"
        return [f"Against the runner-up, {formula(second)}: {reasons}"]

    def plot(self) -> dict[str, "Figure"]:
        """Figures of the criteria, field, source, residuals and held-out readings, by title."""
        from .._plots import discovery_figures

        return discovery_figures(self)

    def __str__(self) -> str:
        lines = [f"{self.verdict}: {self.reason}", *self.summary()]
        if self.candidates:
            header, rows = self.table()
            lines += ["", "Candidates, against the winner (lower is better):"]
            lines += [
                "".join(f"{c:>10}" for c in row[:-1]) + "  " + row[-1] for row in (header, *rows)
            ]
        return "\n".join(lines)


def _odds(lead: float) -> str:
    """A difference in minus twice a log probability, in words."""
    decades = abs(lead) / np.log(100)
    if decades < 0.05:
        return "neither"
    odds = f"{float(f'{10**decades:.2g}'):g}" if decades < 4 else f"10^{decades:.0f}"
    return f"the {'winner' if lead > 0 else 'runner-up'} by {odds} to 1"


def _rig(equation: Equation) -> list[str]:
    """The centre, the medium, the ends and the inputs, one statement a line."""
    lines = [] if equation.geometry == "slab" else [f"Centre: x = {equation.centre:.4g}"]
    if medium := equation.medium:
        pairs = zip(medium.diffusivity, medium.uncertainty, strict=True)
        values = ", ".join(f"{value:.4g} +/- {error:.2g}" for value, error in pairs)
        places = ", ".join(f"{x:.4g}" for x in medium.x)
        where = "in layers that meet at" if medium.kind == "layers" else "at"
        lines.append(f"Diffusivity: {values}, {where} x = {places}")
    for side, end in equation.ends.items():
        kind = f"convective, h/k = {end.transfer:.3g} toward {end.ambient:.4g}"
        lines.append(f"The {side} end, near {end.x:.3g}: {kind if end.transfer else 'no flux'}")
    for name, one in equation.inputs.items():
        kinds = {
            "uniform": "everywhere",
            "localised": f"at {one.centre:.3g}, width {one.width:.2g}",
        }
        place = kinds.get(one.place, f"on the {one.place} end")
        lines.append(f"{name} acts {place}, with the gain {one.gain:.4g} +/- {one.uncertainty:.2g}")
    return lines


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
    residuals = None
    if findings.residuals is not None:
        used, left = scale.restore(findings.residuals[0]), scale.std * findings.residuals[1]
        residuals = Residuals(used.x, used.t, used.u, used.u - left, np.zeros(len(used), int))
    return Discovery(
        Equation.model_validate(equation),
        verdict,
        reason,
        [_row(candidate, scale) for candidate in findings.equivalents()[:SHOWN]],
        list(rows.values())[:SHOWN],
        noise,
        offsets if any(abs(offset) > noise for offset in offsets.values()) else {},
        findings.notes,
        validation,
        samples,
        solution,
        Grid(solution.x, solution.t, forcing),
        findings.unexplained,
        residuals,
    )


def _equation(findings: Findings, scale: Scale, conditions: Conditions) -> dict[str, Any]:
    """The settings of the winner's `Equation`."""
    settings: dict[str, Any] = {"terms": {}, "source": "free" if findings.doubts else "none"}
    for winner in findings.candidates[:1]:
        settings = {"lhs": winner.structure.lhs, "source": winner.structure.source.name}
        settings |= _in_units(winner, scale)
        if settings["source"] not in ("none", "uniform"):
            settings["profile"] = profile_amplitudes(findings.profile)
    return settings | stated_ends(conditions) | {"domain": (scale.x0, scale.x0 + scale.length)}


def profile_amplitudes(profile: Callable[[Array], Array]) -> list[float]:
    """A source's shape on [0, 1], as `Equation.profile` holds it."""
    points, weights = quadrature(96)
    amplitudes = (profile(points) * weights) @ legendre(points, 48)
    return list((amplitudes / (np.linalg.norm(amplitudes) or 1)).round(8).tolist())


def stated_ends(conditions: Conditions) -> dict[str, Any]:
    """`left` and `right` of an `Equation`."""
    settings: dict[str, Any] = {}
    for (end, dx), value in conditions.items():
        settings.setdefault(ENDS[end], {})[str(Term(((dx, 0),)))] = value
    return settings
