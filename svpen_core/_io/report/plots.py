"""The figures of a result, and among them those of its fit."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from ..._base.arrays import Array
from ..._base.units import is_unit
from ..._spec.result import Result
from ..tables.header_units import split_unit
from .corner import corner_figures
from .panels import (
    FAINT,
    FIT,
    MEASURED,
    legend_above,
    literal,
    new_panels,
    whole_numbers,
)
from .progress_plots import search_figures
from .records import with_unit

# The most that are drawn: curves of a fit, and bars.
MAX_CURVES, MAX_BARS = 6, 60
# More points than this are drawn as a line.
MAX_DOTS = 1000
MAX_LAG = 60
# The colours of a residual's image reach at least this many deviations.
LEAST_COLOUR_RANGE = 3


def figures(result: Result) -> dict[str, Figure]:
    """The core's figures for a result, and those of its model, by title."""
    own = {} if result.output is None else result.problem.model.figures(result)
    return {**fit_figures(result), **corner_figures(result), **own, **search_figures(result)}


def fit_figures(result: Result) -> dict[str, Figure]:
    parts = compared(result)
    found = {}
    if len(single := {name: pair for name, pair in parts.items() if len(pair[0]) == 1}) > 1:
        found["How far each value is missed"] = _misses(single)
    for name in [name for name in parts if name not in single][:MAX_CURVES]:
        place, shape = _places(result)[name]
        measured, fit = (values.reshape(shape) for values in parts[name])
        draw = _images if fit.ndim > 1 else _curves
        found[titled("Measurement, fit and residual", name)] = draw(result, name, measured, fit)
        if result.problem.fits and result.standardised is not None:
            title = titled("Residual in units of the noise, and its autocorrelation", name)
            residual = result.standardised[place].reshape(shape)
            # A model may work on a falling function of the data, such as minus their logarithm.
            sign = np.sign(np.nansum(residual * (measured - fit)))
            found[title] = _whiteness(result, name, sign * residual)
    return found


def compared(result: Result) -> dict[str, tuple[Array, Array]]:
    """Measured and fitted values in the units of the data, by name or else under ""."""
    if result.observed is None or result.fit is None:
        return {}
    fitted, found = np.stack([result.observed, result.fit]), {}
    with np.errstate(all="ignore"):
        both = result.problem.model.to_measured(fitted)
        for name, (place, _) in _places(result).items():
            part = result.problem.data_sets.get(name)
            pair = part.model.to_measured(fitted[:, place]) if part else both[:, place]
            found[name] = pair[0], pair[1]
    return found


def _places(result: Result) -> dict[str, tuple[slice, tuple[int, ...]]]:
    """Where each observed output lies in the flat vector, and the shape to draw it in.

    A complex one counts as its two parts, and the planes of a volume lie one below the other.
    """
    outputs: Any = result.output
    if not isinstance(outputs, dict):
        outputs = {"": outputs}
    elif not result.observed_names:
        return {"": (slice(None), (-1,))}
    places: dict[str, tuple[slice, tuple[int, ...]]] = {}
    end = 0
    for name in result.observed_names or [""]:
        parts = ["real part", "imaginary part"] if np.iscomplexobj(outputs[name]) else [""]
        output = np.squeeze(outputs[name])
        shape = (-1, output.shape[-1]) if output.ndim > 1 else (-1,)
        for part in parts:
            places[f"{name} {part}".strip()] = slice(end, end := end + output.size), shape
    return places


def titled(title: str, name: str) -> str:
    return f"{title}: {name}" if name else title


def _bare(title: str, shown: tuple[str, str]) -> str:
    """A column's name without its unit, though with any other remark in brackets."""
    name, unit = split_unit(title)
    return name if unit in shown or is_unit(unit) else title


def _described(result: Result, name: str) -> tuple[Array | None, str, str]:
    """An output's axis, and the labels of that axis and of its values."""
    problem = result.problem
    whole = name.removesuffix("real part").removesuffix("imaginary part").strip()
    unit = problem.units.get(name, problem.units.get(whole, ""))
    if part := problem.data_sets.get(name, problem.data_sets.get(whole)):
        problem, unit = part, part.unit
    titles = zip(problem.model.titles(), problem.source.titles, ("axis", "value"), strict=True)
    shown = problem.axis_unit, unit
    across, up = (own or _bare(in_file, shown) or plain for own, in_file, plain in titles)
    up = with_unit(up if part or not name else name, unit)
    return problem.axis, literal(with_unit(across, problem.axis_unit)), literal(up)


def _along(panel: Axes, result: Result, name: str, *curves: Array) -> list[Array]:
    """The axis and these curves in the order to draw them in. The panel gets the axis's label."""
    axis, label, _ = _described(result, name)
    if axis is not None and axis.shape == curves[0].shape:
        panel.set_xlabel(label)
    else:
        axis = np.arange(len(curves[0]), dtype=np.float64)
        whole_numbers(panel, "point")
    order = np.argsort(axis, kind="stable")
    found = [series[order] for series in (axis, *curves)]
    if len(axis) > 100:  # no line is drawn across a range that was left out
        steps = np.diff(found[0])
        gaps = np.flatnonzero((steps > 0.02 * steps.sum()) & (steps > 20 * np.median(steps))) + 1
        found = [np.insert(series, gaps, np.nan) for series in found]
    return found


def _style(count: int, size: float) -> dict[str, Any]:
    dots = {"marker": ".", "linestyle": "", "markersize": size}
    return dots if count <= MAX_DOTS else {"linewidth": 0.6}


def _curves(result: Result, name: str, measured: Array, fit: Array) -> Figure:
    figure, (upper, lower) = new_panels(2, 1, 4.8, sharex=True, height_ratios=[3, 1.2])
    axis, measured, fit = _along(lower, result, name, measured, fit)
    dotted, style = len(axis) <= MAX_DOTS, _style(len(axis), 7 if len(axis) < 60 else 3.5)
    upper.plot(axis, measured, color=MEASURED, label="measured", **style)
    upper.plot(axis, fit, color=FIT, linewidth=1.2 if dotted else 0.7, label="fit")
    if posterior := result.posterior:
        place = _places(result)[name][0]
        for band, label, alpha in (
            (posterior.predictive_band, "95 % of new data", 0.13),
            (posterior.fit_band, "95 % of the fit", 0.3),
        ):
            _, low, high = _along(lower, result, name, *band[:, place])
            shade: dict[str, Any] = {"color": FIT, "alpha": alpha, "linewidth": 0}
            upper.fill_between(axis, low, high, label=label, **shade)
            lower.fill_between(axis, low - fit, high - fit, **shade)
    legend_above(upper)
    upper.set_ylabel(_described(result, name)[2])
    lower.axhline(0, color=FIT, linewidth=0.8, zorder=3)
    lower.plot(axis, measured - fit, color=MEASURED, **style)
    lower.set_ylabel("measured − fit")
    return figure


def _images(result: Result, name: str, measured: Array, fit: Array) -> Figure:
    figure, panels = new_panels(1, 3, 3)
    figure.subplots_adjust(left=0.07, right=0.94, wspace=0.45)
    both, label = np.ma.masked_invalid([measured, fit]), _described(result, name)[2]
    for panel, title, values in zip(panels, ("measured", "fit"), both, strict=False):
        _image(panel, values, f"{title}: {label}", vmin=both.min(), vmax=both.max())
    _image(panels[2], measured - fit, "measured − fit", cmap="RdBu_r", norm=CenteredNorm())
    return figure


def _image(panel: Axes, values: Array, title: str, **colours: Any) -> None:
    """The panel's grey shows through at the gaps."""
    panel.figure.colorbar(panel.imshow(values, aspect="auto", **colours))
    panel.set(facecolor=FAINT, xlabel="column", ylabel="row")
    panel.set_title(title, fontsize="medium", pad=3)
    panel.locator_params(integer=True)


def _whiteness(result: Result, name: str, residual: Array) -> Figure:
    """White noise stays inside both shaded bands 95 % of the time."""
    figure, (left, right) = new_panels(1, 2, 2.6, width_ratios=[2, 1])
    label = "(measured − fit) / noise"
    if residual.ndim > 1:
        reach = np.nanmax(np.abs(residual), initial=LEAST_COLOUR_RANGE)
        _image(left, residual, label, cmap="RdBu_r", vmin=-reach, vmax=reach)
        right.vlines(*_autocorrelation(residual, -0.12), color=MEASURED, label="rows")
        right.vlines(*_autocorrelation(residual.T, 0.12), color=FIT, label="columns")
        legend_above(right)
    else:
        style = _style(len(residual), 3.5)
        left.plot(*_along(left, result, name, residual), color=MEASURED, **style)
        left.axhspan(-2, 2, color=FIT, alpha=0.15, linewidth=0)
        left.set_ylabel(label)
        right.vlines(*_autocorrelation(residual[None]), color=MEASURED)
    count = np.count_nonzero(np.isfinite(residual))
    band = 2 / np.sqrt(count or 1)
    right.axhspan(-band, band, color=FIT, alpha=0.15, linewidth=0)
    right.set(ylabel="autocorrelation", ylim=(-1, 1))
    whole_numbers(right, "lag (points)")
    return figure


def _autocorrelation(rows: Array, shift: float = 0) -> tuple[Array, float, Array]:
    """Within these rows, as the place, the foot and the top of a bar for each lag."""
    length = rows.shape[1]
    power = np.sum(np.abs(np.fft.rfft(np.nan_to_num(rows), 2 * length)) ** 2, axis=0)
    products = np.fft.irfft(power)[: min(max(length // 4, 1), MAX_LAG) + 1]
    return np.arange(1.0, len(products)) + shift, 0, products[1:] / (products[0] or 1)


def _misses(values: dict[str, tuple[Array, Array]]) -> Figure:
    names = list(values)[:MAX_BARS]
    measured, fit = np.array([values[name] for name in names])[:, :, 0].T
    figure, (panel,) = new_panels(1, 1, 1.1 + 0.26 * len(names))
    figure.subplots_adjust(left=min(0.4, 0.04 + 0.01 * max(map(len, names))))
    misses = 100 * (measured - fit) / np.where(measured == 0, np.nan, np.abs(measured))
    panel.barh(range(len(names)), misses, color=FIT, height=0.6)
    panel.set_yticks(range(len(names)), [*map(literal, names)])
    panel.invert_yaxis()
    panel.axvline(0, color=MEASURED, linewidth=0.8)
    panel.set_xlabel("measured − fit, in % of the measured value")
    return figure
