"""A spectrum's own figures, on the user's axis and in the data's unit."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from svpen_core import Array, Result

from .._instrument.axis import is_wavelength
from .fitted import background_of

if TYPE_CHECKING:
    from .._models.spectrum import Spectrum

_MEASURED, _FIT, _BASELINE = "#39434e", "#1f77d0", "#d9822b"
_FAINTEST = 0.003  # of the spectrum's range, by which a line must stand out to get a close-up
_WIDTHS, _LEAST_POINTS = 3, 12  # a close-up has so many full widths, and points, on each side
_LABEL = 24  # characters that fit beside a close-up
_DOTS = 1000  # more points are drawn as a line


def spectrum_figures(
    model: "Spectrum", result: Result, wavenumber: Array, grid: Array, depths: Mapping[str, Array]
) -> dict[str, Figure]:
    """`wavenumber` is the data's axis in cm-1, and the `depths` of the gases lie on `grid`."""
    problem, found = result.problem, {}
    assert problem.axis is not None
    across, up = model.titles()
    across, up = _labelled(across, problem.axis_unit or "cm-1"), _labelled(up, problem.unit)
    if result.observed is not None and result.fit is not None and result.residual is not None:
        order = np.argsort(problem.axis, kind="stable")
        axis, gas = problem.axis[order], np.asarray(result.output)[order]
        observed, fit = result.observed[order], result.fit[order]
        measured, fitted = model.to_measured(np.array([observed, fit]))
        if (baseline := _baseline(model, result)) is not None:
            gain, level = (part[order] for part in baseline)
            no_gas = model.to_measured(gain + level if model.multiplies else level)
            found["Baseline"] = _curves(axis, measured, no_gas, across, up, "baseline")
            bare = "transmittance" if model.multiplies else up
            bare = "absorption coefficient (1/cm)" if model.quantity == "ringdown" else bare
            figure = _curves(axis, (observed - level) / gain, gas, across, bare, "fit")
            found["The spectrum without its baseline"] = figure
        lines = -gas if model.quantity in ("transmittance", "intensity") else gas
        sizes = result.residual if result.standardised is None else result.standardised
        views = dict(_views(lines, np.nan_to_num(sizes[order])))
        found["Close-ups"] = _close_ups(axis, measured, fitted, views, across, up)
    if depths:
        power = -1 if is_wavelength(problem.axis_unit) else 1
        on_axis = grid**power * np.median(problem.axis / wavenumber**power)
        found["Optical depth of each gas"] = _depths(on_axis, depths, across)
    return found


def _baseline(model: "Spectrum", result: Result) -> tuple[Array, Array] | None:
    """The fit is the first of these times the output, plus the second."""
    assert result.fit is not None
    if model.multiplies and (fit := background_of(model.background(), result)):
        return fit.gain[0], result.fit - fit.gain[0] * result.output
    if result.problem.linear_basis is None:
        return None
    return np.ones(len(result.fit)), result.fit - np.asarray(result.output)


def _views(lines: Array, residual: Array) -> Iterator[tuple[str, slice]]:
    """Around the highest peaks, and around the worst residual."""
    from scipy.signal import find_peaks

    # A line counts by how far it stands out, so that a stronger one's wing is none.
    peaks, sizes = find_peaks(lines, prominence=_FAINTEST * np.ptp(lines), width=0)
    titles, reach = ["strongest line", "next strongest"], _LEAST_POINTS
    open_ = np.ones(len(lines), dtype=bool)
    for number in np.argsort(-sizes["prominences"]).tolist():
        if titles and open_[peak := peaks[number]]:
            reach = max(round(_WIDTHS * sizes["widths"][number]), _LEAST_POINTS)
            open_[view := slice(max(peak - reach, 0), peak + reach + 1)] = False
            yield titles.pop(0), view
    worst = int(abs(residual).argmax())
    yield "worst residual", slice(max(worst - reach, 0), worst + reach + 1)


def _labelled(name: str, unit: str) -> str:
    return (f"{name} ({unit})" if unit else name).replace("$", r"\$")


def _panels(height: float, *shape: int, **options: Any) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(9, height), layout="constrained")
    panels = figure.subplots(*shape, squeeze=False, **options)
    for panel in panels.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.ticklabel_format(useOffset=False, scilimits=(-4, 10))
        panel.locator_params(axis="x", nbins=6 if panels.shape[1] == 1 else 3)
    return figure, panels


def _draw(panel: Any, axis: Array, values: Array, colour: str, label: str = "") -> None:
    """The measurement as dots, unless they are many. No line crosses a range that was left out."""
    steps = np.diff(axis)
    gaps = 1 + np.flatnonzero(steps > max(0.02 * steps.sum(), 20 * np.median(np.r_[steps, 0])))
    style = "." if colour == _MEASURED and len(axis) <= _DOTS else "-"
    axis, values = np.insert(axis, gaps, np.nan), np.insert(values, gaps, np.nan)
    panel.plot(axis, values, style, color=colour, label=label, linewidth=0.8, markersize=3.5)


def _curves(axis: Array, measured: Array, curve: Array, across: str, up: str, name: str) -> Figure:
    figure, ((panel,),) = _panels(3.2)
    _draw(panel, axis, measured, _MEASURED, "measured")
    _draw(panel, axis, curve, _BASELINE if name == "baseline" else _FIT, name)
    panel.set(xlabel=across, ylabel=up)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


def _close_ups(
    axis: Array, measured: Array, fit: Array, views: Mapping[str, slice], across: str, up: str
) -> Figure:
    figure, panels = _panels(3.8, 2, len(views), sharex="col", height_ratios=[2.5, 1])
    for (upper, lower), (title, view) in zip(panels.T, views.items(), strict=True):
        _draw(upper, axis[view], measured[view], _MEASURED)
        _draw(upper, axis[view], fit[view], _FIT)
        _draw(lower, axis[view], (measured - fit)[view], _MEASURED)
        lower.axhline(0, color=_FIT, linewidth=0.8)
        upper.set_title(title, fontsize="medium")
        lower.set_xlabel(across)
    panels[0, 0].set_ylabel(textwrap.fill(up, _LABEL))
    panels[1, 0].set_ylabel("residual")
    figure.align_ylabels()
    return figure


def _depths(axis: Array, depths: Mapping[str, Array], across: str) -> Figure:
    """A panel for each gas, since a cold layer or a trace gas is often far weaker than the rest."""
    figure, panels = _panels(1 + 1.6 * len(depths), len(depths), sharex=True)
    for (panel,), (name, depth) in zip(panels, depths.items(), strict=True):
        panel.plot(axis, depth, linewidth=0.7)
        panel.set_ylabel(name)
    panels[-1, 0].set_xlabel(across)
    return figure
