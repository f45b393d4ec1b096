"""Figures of a discovery and of a prediction."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ._data.samples import Grid, even_indices
from ._equations.terms import Array

if TYPE_CHECKING:
    from ._discovery.result import Discovery, Residuals
    from ._forward.validation import Validation
    from ._sensor.predict import Prediction

_PANELS, _MAX_DOTS = 4, 8000


def _figure(height: float) -> Figure:
    return Figure(figsize=(9, height), layout="constrained")


def _label(axes: Axes, units: dict[str, str], across: str, up: str) -> None:
    for setter, name in ((axes.set_xlabel, across), (axes.set_ylabel, up)):
        setter(f"{name} [{units[name]}]" if name in units else name, parse_math=False)


def _criteria(found: "Discovery") -> Figure:
    rows = found.candidates
    figure = _figure(1.2 + 0.45 * len(rows))
    axes = figure.subplots()
    for shift, name in zip(
        (-0.3, -0.1, 0.1, 0.3), ("score", "evidence", "prior", "aic"), strict=True
    ):
        values = np.array([row[name] for row in rows], dtype=float)
        label = name.upper() if name.endswith("ic") else name
        axes.barh(np.arange(len(rows)) + shift, values - values[0], 0.2, label=label)
    names = []
    for row in rows:
        medium = row.get("medium") or {"kind": None}
        count = f"{len(medium['diffusivity'])} " if medium["kind"] == "layers" else ""
        kinds = row["geometry"], row["source"], medium["kind"] and count + medium["kind"]
        rest = ", ".join(kind for kind in kinds if kind not in ("slab", "none", None))
        names.append(f"{row['lhs']}: {', '.join(row['terms'])}{rest and f' [{rest}]'}")
    axes.set_yticks(range(len(rows)), names)
    axes.invert_yaxis()
    axes.set_xscale("symlog", linthresh=10)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel("against the winner; lower is better")
    figure.legend(loc="outside upper right", ncols=4)
    return figure


def _image(grid: Grid, units: dict[str, str], name: str, centred: bool) -> Figure:
    figure = _figure(3.4)
    axes = figure.subplots()
    largest = abs(grid.u).max()
    image = axes.imshow(
        grid.u.T,
        "RdBu_r" if centred else "viridis",
        aspect="auto",
        origin="lower",
        extent=(grid.t[0], grid.t[-1], grid.x[0], grid.x[-1]),
        vmin=-largest if centred else None,
        vmax=largest if centred else None,
    )
    unit = units.get("u", "") if name == "u" else ""
    figure.colorbar(image).set_label(f"{name} [{unit}]" if unit else name, parse_math=False)
    _label(axes, units, "t", "x")
    return figure


def _series(units: dict[str, str], positions: Array) -> tuple[Figure, list[Axes]]:
    figure = _figure(0.8 + 1.9 * len(positions))
    panels = list(figure.subplots(len(positions), squeeze=False, sharex=True)[:, 0])
    for axes, position in zip(panels, positions, strict=True):
        axes.set_title(
            f"x = {position:.4g} {units.get('x', '')}",
            loc="left",
            fontsize="medium",
            parse_math=False,
        )
        _label(axes, units, "t", "u")
        axes.label_outer()
    return figure, panels


def _held_out(validation: "Validation", units: dict[str, str]) -> Figure:
    held, errors = validation.held, validation.errors()
    labels = {name: f"{name}, RMSE {error:.3g}" for name, error in errors.items()}
    if held.sensors is not None and len(held.sensors[0]) <= 32:
        positions = held.sensors[0][even_indices(len(held.sensors[0]), _PANELS)]
        figure, panels = _series(units, positions)
        for axes, position in zip(panels, positions, strict=True):
            rows = np.flatnonzero(held.x == position)
            rows = rows[np.argsort(held.t[rows])]
            axes.plot(held.t[rows], held.u[rows], ".", color="0.3", markersize=4, label="held out")
            for name, values in validation.predictions.items():
                style = {"linewidth": 2, "zorder": 3} if name == "equation" else {"linewidth": 0.8}
                axes.plot(held.t[rows], values[rows], label=labels[name], **style)
    else:
        figure = _figure(3.6)
        panels = [figure.subplots()]
        for depth, (name, values) in enumerate(validation.predictions.items()):
            panels[0].plot(held.u, values - held.u, ".", ms=3, label=labels[name], zorder=5 - depth)
        _label(panels[0], units, "u", "predicted less held out")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=4)
    return figure


def _residuals(residuals: "Residuals", units: dict[str, str]) -> Figure:
    """Over time, one panel for each experiment, in the colour of the position."""
    experiments, left = np.unique(residuals.experiment), residuals.measured - residuals.fitted
    figure = _figure(1 + 2.2 * len(experiments))
    panels = figure.subplots(len(experiments), squeeze=False, sharey=True)[:, 0]
    limits = {"vmin": residuals.x.min(), "vmax": residuals.x.max()}
    for axes, number in zip(panels, experiments, strict=True):
        own = np.flatnonzero(residuals.experiment == number)
        rows = np.random.default_rng(0).permutation(own)[:_MAX_DOTS]
        dots = axes.scatter(
            residuals.t[rows], left[rows], 5, residuals.x[rows], rasterized=True, **limits
        )
        axes.axhline(0, color="black", linewidth=0.8)
        _label(
            axes,
            units | ({"measured less fitted": units["u"]} if "u" in units else {}),
            "t",
            "measured less fitted",
        )
    label = f"x [{units['x']}]" if "x" in units else "x"
    figure.colorbar(dots, ax=list(panels)).set_label(label, parse_math=False)
    return figure


def discovery_figures(found: "Discovery") -> dict[str, Figure]:
    units, figures = found.samples.units, {}
    if found.candidates:
        figures["Criteria"] = _criteria(found)
    figures["Field"] = field = _image(found.solution, units, "u", centred=False)
    if len(found.samples) <= 3000:
        field.axes[0].autoscale(False)
        field.axes[0].plot(found.samples.t, found.samples.x, ".", color="white", markersize=2)
    if found.forcing.u.any():
        figures["Source"] = _image(found.forcing, units, "g", centred=True)
    if found.residuals is not None:
        figures["Residuals"] = _residuals(found.residuals, units)
    if found.validation is not None:
        figures["Held-out readings"] = _held_out(found.validation, units)
    return figures


def prediction_figures(prediction: "Prediction") -> dict[str, Figure]:
    shown, t = even_indices(len(prediction.x), _PANELS), prediction.t
    figure, panels = _series(prediction.units, prediction.x[shown])
    for axes, column in zip(panels, shown, strict=True):
        u, margin = prediction.u[:, column], prediction.margin[column]
        axes.fill_between(t, u - margin, u + margin, alpha=0.3, label="95 % interval")
        axes.plot(t, u, linewidth=1, label=prediction.predictor, zorder=3)
        axes.plot(t, prediction.measured[:, column], ".", color="0.3", ms=2, label="unused sensor")
    count = 3 if prediction.checks else 2
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles[:count], labels[:count], loc="outside upper right", ncols=3)
    return {"Prediction": figure}
