"""The parts of a `Discovery` that describe a fitted rig, in the user's units."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.samples import Grid, Samples, Scale
from .._equations.terms import Array
from .._forward.validation import Validation, interpolation_weights
from .._rig.design import HIDDEN_SIGNALS, profile
from .._rig.fitting import RigFit
from .._rig.nonlinear import VARYING, name_of
from .._rig.reconstruction import Reconstruction
from .._rig.response import STATIC_SHAPES, source_rate
from .._rig.search import RigSearch
from .._spectral.mesh import legendre
from .result import CRITERIA, Residuals, profile_amplitudes
from .rig_units import Units

_DECIMALS = 5  # of a scaled error, so that a sensor that was taken as stated shows none
_NOTABLE = 0.7  # of the noise
_PARTS = {
    "u": "a loss",
    "u_x": "a flow",
    "1": "a constant source",
    "cylinder": "a cylindrical shape",
    "sphere": "a spherical shape",
    "graded": "a graded medium",
    **dict.fromkeys(VARYING, "a diffusivity that varies with u"),
    **dict.fromkeys(("2 layers", "3 layers"), "layers"),
    **dict.fromkeys(("static", *HIDDEN_SIGNALS), "a hidden source"),
}
_DISTURBANCES = {
    "ambient": (
        "The ambient level wanders, and moves the readings by {:.2g} RMS. The equation has its "
        "mean, and the error bars allow for the rest."
    ),
    "shared drift": (
        "All channels drift together by {:.2g} RMS. That was taken for the logger's error, such as "
        "a wandering cold junction, but a drifting room or a weak uniform source can look the same."
    ),
    "shared noise": "All channels share a further noise of {:.2g} RMS, which the fit took out.",
}


def field_and_source(
    view: Reconstruction, scale: Scale, domain: tuple[float, float]
) -> tuple[Grid, Grid, list[float]]:
    """Both on one grid, and the source's shape as `Equation.profile` holds it."""
    ends = [(end - scale.x0) / scale.length for end in domain]
    nodes, times = view.point.system.modes.nodes, view.record.table.t
    # Beyond the outermost sensor that this record has, the field would be amplified noise.
    present = view.record.present
    low, high = np.where(present[[0, -1]], nodes[[0, -1]], view.log.x[present][[0, -1]])
    x = np.linspace(max(ends[0], low), min(ends[1], high), 201)
    t = np.linspace(times[0], times[-1], 241)
    shape, signal = _source(view)
    field = scale.restore(Grid(x, t, view.field(x, t)))
    source = Grid(field.x, field.t, np.outer(signal(t), shape(x)) * scale.source_unit(1))
    if view.found.design.source in ("none", "uniform"):
        return field, source, []
    return field, source, profile_amplitudes(lambda s: shape(ends[0] + s * np.ptp(ends)))


def sensor_rows(view: Reconstruction, units: Units) -> list[dict[str, float]]:
    """Each sensor's stated x, and its fitted position, gain and offset."""
    x, (shifts, gains) = view.log.x, np.split(view.found.state.errors.round(_DECIMALS), 2)
    columns = units.x(x), units.x(x + shifts), 1 + gains, units.scale.std * view.offsets
    names = "x", "position", "gain", "offset"
    return [dict(zip(names, row, strict=True)) for row in np.column_stack(columns).tolist()]


def candidate_row(search: RigSearch, units: Units, found: RigFit) -> dict[str, Any]:
    settings, score, cost = units.settings(found.stepped()), search.score(found), found.design.cost
    values = score, score - cost, cost, found.aic, found.bic
    shown = ("lhs", "terms", "source", "geometry", "medium", "inputs")
    return {k: settings[k] for k in shown} | dict(zip(CRITERIA, map(float, values), strict=True))


def disturbance_notes(views: list[Reconstruction], noise: float, scale: Scale) -> list[str]:
    """On each disturbance whose effect on the readings stands out of their noise."""
    notes = []
    for kind, text in _DISTURBANCES.items():
        if (size := max(view.effect(kind) for view in views)) > _NOTABLE * noise:
            notes.append(text.format(size * scale.std))
    return notes


def ambient_notes(levels: list[float], noise: float) -> list[str]:
    """On experiments whose rooms differ by more than the noise."""
    if not levels or np.ptp(levels) <= noise:
        return []
    listed = ", ".join(f"{level:.4g}" for level in levels)
    return [f"The experiments' ambient levels are {listed}. The equation has their mean."]


def hint_notes(part: str | None) -> list[str]:
    if part is None:
        return []
    name = _PARTS.get(part) or f"the term {name_of(part)}"
    return [f"The data hint at {name} as well, but too weakly to put it into the equation."]


def nonlinear_notes(
    found: RigFit, terms: dict[str, float], experiments: list[Samples]
) -> list[str]:
    """How to read a varying diffusivity, and powers of a u whose zero is arbitrary."""
    parts, notes = found.design.nonlinear, []
    low, high = min(one.u.min() for one in experiments), max(one.u.max() for one in experiments)
    if "u*u_xx" in terms:
        first, last = (terms["u_xx"] + terms["u*u_xx"] * u for u in (low, high))
        notes.append(
            f"The diffusivity varies with u, from {first:.3g} at {low:.4g} to {last:.3g} at "
            f"{high:.4g}. The coefficient of u_xx alone is that line's value at 0."
        )
    if "u^2" in parts and found.point.response.log.zero is None:
        notes.append(
            "The powers of u may stand in for another curve, such as that of radiation or natural "
            f"convection. They hold only from {low:.4g} to {high:.4g}."
        )
    return notes


def _source(view: Reconstruction) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
    """The hidden source's factors in x and in t."""
    point, design = view.point, view.found.design
    rate = source_rate(design.body(view.log, point.values, point.x), point.values)
    if design.source == "static":
        weights = view.weights[point.response.trend("static") :][:STATIC_SHAPES, 0]
        return lambda x: rate * legendre(x.clip(0, 1), STATIC_SHAPES) @ weights, np.ones_like
    signal = np.zeros_like if design.source == "none" else view.signal
    return lambda x: rate * profile(design.source, point.values, "source", x), signal


def held_out(view: Reconstruction, scale: Scale) -> Validation:
    """Each inner sensor in turn is kept from the hidden drives. The fitted numbers are held."""
    table, present, parts = view.record.table, np.flatnonzero(view.record.present), []
    for sensor in present[1:-1]:
        rows, others = table.measured[:, sensor], present[present != sensor]
        u, x = table.u[rows], view.log.x
        runs = {"equation": u[:, sensor] - view.residuals(sensor)[rows, sensor]}
        for kind in ("linear", "cubic"):
            runs[kind] = u[:, others] @ interpolation_weights(x[others], x[[sensor]], kind)[0]
        held = scale.restore(Samples(np.full(len(u), x[sensor]), table.t[rows], u[:, sensor]))
        parts.append(Validation(held, {k: scale.mean + scale.std * v for k, v in runs.items()}))
    return Validation.join(parts).without_offsets()


def user_residuals(
    views: list[Reconstruction],
    left: list[Array],
    origins: list[int],
    starts: list[float],
    scale: Scale,
) -> Residuals:
    columns = []
    for view, residuals, number in zip(views, left, origins, strict=True):
        table = view.record.table
        row, sensor = np.nonzero(table.measured)
        scaled = Samples(view.log.x[sensor], table.t[row], table.u[row, sensor])
        used = replace(scale, t0=starts[number]).restore(scaled)
        fitted = used.u - scale.std * residuals[row, sensor]
        columns.append((used.x, used.t, used.u, fitted, np.full(len(row), number)))
    return Residuals(*map(np.concatenate, zip(*columns, strict=True)))


def coverage_notes(
    experiments: list[Samples], found: RigFit, origins: list[int], scale: Scale
) -> list[str]:
    log, notes = found.point.response.log, []
    if (count := len(np.unique(np.concatenate([one.x for one in experiments])))) > len(log.x):
        notes.append(f"The fit used {len(log.x)} of the {count} positions.")
    if len(origins) > len(experiments):
        notes.append(
            f"Gaps or a change of rate split the readings into {len(origins)} runs, each with its "
            "own start. The field and the held-out readings are those of the largest."
        )
    covered = sum(r.duration for r in log.records) * scale.duration
    if (share := covered / sum(np.ptp(one.t) for one in experiments)) < 0.9:
        notes.append(f"The fit used {share:.0%} of the time that the readings span.")
    places = zip(experiments[0].inputs, found.design.inputs, strict=True)
    return notes + [f"The input {k} adds nothing to the fit." for k, p in places if p == "unused"]
