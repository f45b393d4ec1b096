"""The figures of a result and of a series of results. They need no screen and no pyplot."""

from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from ..._base.arrays import Array, Indices
from ..._base.units import is_unit
from ..._spec.result import Result
from ..tables.header_units import split_unit
from .records import with_unit
from .series import Series

MEASURED, FIT, FAINT = "#39434e", "#1f77d0", "#9aa5b1"
ACCEPTED, REJECTED = "#1d7a46", "#c62f25"
# The most that are drawn: panels of a series, curves of a fit, bars, and names in a legend.
MAX_PANELS, MAX_CURVES, MAX_BARS, MAX_NAMES = 24, 6, 60, 20
MAX_LAG = 60
# The colours of a residual's image reach at least this many deviations.
LEAST_COLOUR_RANGE = 3


def figures(result: Result) -> dict[str, Figure]:
    """The core's figures for a result, and those of its model, by title."""
    from .corner import corner_figures  # it takes its style from here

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


def search_figures(result: Result) -> dict[str, Figure]:
    found = {}
    if np.isfinite(result.history.errors).sum() > 1:
        found["Error against simulator calls"] = _progress(result)
    if any(result.trace.values()):
        found["The solver's iterations"] = _iterations(result)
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


def literal(text: str) -> str:
    """Users' text, in which matplotlib must find no formula."""
    return text.replace("$", r"\$")[:60]


def _panels(rows: int, columns: int, height: float, **options: Any) -> tuple[Figure, list[Axes]]:
    # Fixed margins: a layout engine would draw every figure twice.
    figure = Figure(figsize=(9, height))
    figure.subplots_adjust(
        left=0.11, right=0.98, bottom=0.55 / height, top=1 - 0.25 / height, wspace=0.3, hspace=0.14
    )
    panels = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.ticklabel_format(useOffset=False, scilimits=(-4, 6))
        panel.locator_params(nbins=6)
    return figure, panels


def _log_if_wide(panel: Axes, values: Array) -> None:
    values = values[np.isfinite(values)]
    positive = values[values > 0]
    if len(positive) and values.min() >= 0 and positive.max() > 30 * positive.min():
        panel.set_yscale("log")
        panel.yaxis.set_major_locator(LogLocator(numticks=7))
        panel.yaxis.set_minor_locator(NullLocator())
        panel.yaxis.set_major_formatter("{x:g}")


def _whole_numbers(panel: Axes, label: str) -> None:
    panel.locator_params(axis="x", integer=True)
    panel.set_xlabel(label)


def _legend_above(panel: Axes, *entries: Any) -> None:
    place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 0.97), "borderaxespad": 0}
    panel.legend(*entries, ncols=4, frameon=False, **place)


def _mark_failures(panel: Axes, places: Indices, height: float, **style: Any) -> None:
    """Crosses for what has no value, at this share of the panel's height."""
    edge, heights = panel.get_xaxis_transform(), np.full(len(places), height)
    panel.plot(places, heights, "x", color=REJECTED, transform=edge, **style)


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
        _whole_numbers(panel, "point")
    order = np.argsort(axis, kind="stable")
    found = [series[order] for series in (axis, *curves)]
    if len(axis) > 100:  # no line is drawn across a range that was left out
        steps = np.diff(found[0])
        gaps = np.flatnonzero((steps > 0.02 * steps.sum()) & (steps > 20 * np.median(steps))) + 1
        found = [np.insert(series, gaps, np.nan) for series in found]
    return found


def _curves(result: Result, name: str, measured: Array, fit: Array) -> Figure:
    figure, (upper, lower) = _panels(2, 1, 4.8, sharex=True, height_ratios=[3, 1.2])
    axis, measured, fit = _along(lower, result, name, measured, fit)
    dotted = len(axis) <= 1000
    dots = {"marker": ".", "linestyle": "", "markersize": 7 if len(axis) < 60 else 3.5}
    style: dict[str, Any] = dots if dotted else {"linewidth": 0.6}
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
    _legend_above(upper)
    upper.set_ylabel(_described(result, name)[2])
    lower.axhline(0, color=FIT, linewidth=0.8, zorder=3)
    lower.plot(axis, measured - fit, color=MEASURED, **style)
    lower.set_ylabel("measured − fit")
    return figure


def _images(result: Result, name: str, measured: Array, fit: Array) -> Figure:
    figure, panels = _panels(1, 3, 3)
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
    figure, (left, right) = _panels(1, 2, 2.6, width_ratios=[2, 1])
    label = "(measured − fit) / noise"
    if residual.ndim > 1:
        reach = np.nanmax(np.abs(residual), initial=LEAST_COLOUR_RANGE)
        _image(left, residual, label, cmap="RdBu_r", vmin=-reach, vmax=reach)
        right.vlines(*_autocorrelation(residual, -0.12), color=MEASURED, label="rows")
        right.vlines(*_autocorrelation(residual.T, 0.12), color=FIT, label="columns")
        _legend_above(right)
    else:
        dots: dict[str, Any] = {"marker": ".", "linestyle": "", "markersize": 3.5}
        style = dots if len(residual) <= 1000 else {"linewidth": 0.6}
        left.plot(*_along(left, result, name, residual), color=MEASURED, **style)
        left.axhspan(-2, 2, color=FIT, alpha=0.15, linewidth=0)
        left.set_ylabel(label)
        right.vlines(*_autocorrelation(residual[None]), color=MEASURED)
    count = np.count_nonzero(np.isfinite(residual))
    band = 2 / np.sqrt(count or 1)
    right.axhspan(-band, band, color=FIT, alpha=0.15, linewidth=0)
    right.set(ylabel="autocorrelation", ylim=(-1, 1))
    _whole_numbers(right, "lag (points)")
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
    figure, (panel,) = _panels(1, 1, 1.1 + 0.26 * len(names))
    figure.subplots_adjust(left=min(0.4, 0.04 + 0.01 * max(map(len, names))))
    misses = 100 * (measured - fit) / np.where(measured == 0, np.nan, np.abs(measured))
    panel.barh(range(len(names)), misses, color=FIT, height=0.6)
    panel.set_yticks(range(len(names)), [*map(literal, names)])
    panel.invert_yaxis()
    panel.axvline(0, color=MEASURED, linewidth=0.8)
    panel.set_xlabel("measured − fit, in % of the measured value")
    return figure


def _progress(result: Result) -> Figure:
    figure, (panel,) = _panels(1, 1, 3)
    calls, errors = result.history.calls, result.history.errors
    ran = np.isfinite(errors)
    panel.plot(calls[ran], errors[ran], ".", color=FAINT, label="each state tried")
    lowest = np.minimum.accumulate(errors[ran])
    panel.step(calls[ran], lowest, where="post", color=FIT, label="lowest so far")
    if not ran.all():
        _mark_failures(panel, calls[~ran], 0.97, label="failed")
    if result.threshold is not None:
        panel.axhline(
            result.threshold, color=ACCEPTED, linestyle="--", linewidth=1, label="accepted below"
        )
    _log_if_wide(panel, np.append(errors, result.threshold or np.nan))
    _whole_numbers(panel, "simulator calls")
    panel.set_ylabel("error")
    _legend_above(panel)
    return figure


def _iterations(result: Result) -> Figure:
    """A panel for the states, one for the errors, and one for each other series, such as a loss."""
    groups: dict[str, dict[str, Array]] = {"state, 0 to 1 over its range": {}, "error": {}}
    states, errors = groups.values()
    for key, series in result.trace.items():
        values, name = np.array(series, dtype=np.float64), key.removeprefix("state.")
        if name in result.problem.space.names and (
            name != key or f"state.{key}" not in result.trace
        ):
            low, high = result.problem.space.ranges[name]
            if not np.isfinite(high - low):
                low, high = np.nanmin(values), np.nanmax(values)
            states[name] = (values - low) / (high - low or 1)
        elif key.endswith("error"):
            errors["true error" if key == "error" else key.replace("_", " ")] = values
        else:
            groups[key.replace("_", " ")] = {key: values}
    groups = {title: group for title, group in groups.items() if group}
    figure, panels = _grid(len(groups), 2.9)
    for panel, (title, group) in zip(panels, groups.items(), strict=True):
        for at, values in enumerate(group.values()):
            dashed = at // 10 % 2  # the ten colours have come round again
            panel.plot(np.arange(1, len(values) + 1), values, "--" if dashed else "-", linewidth=1)
        lines, names = panel.lines[:MAX_NAMES], [*map(literal, group)][:MAX_NAMES]
        if group is states:
            room = 0.25 + 0.2 * ceil(len(names) / 4)
            figure.subplots_adjust(top=1 - room / figure.get_figheight())
            place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (0.1, 1)}
            figure.legend(lines, names, ncols=4, fontsize="small", frameon=False, **place)
        else:
            _log_if_wide(panel, np.concatenate(list(group.values())))
            if len(group) > 1:
                panel.legend(lines, names, loc="upper right", fontsize="small")
        panel.set_ylabel(literal(title))
    for panel in panels[-2:]:
        _whole_numbers(panel, "iteration")
    return figure


def _grid(count: int, height: float, columns: int = 2) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = ceil(count / columns)
    figure, panels = _panels(rows, columns, 0.8 + height * rows)
    figure.subplots_adjust(hspace=0.25)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def series_figure(series: Series) -> Figure:
    """Each parameter, and the error, over the observations."""
    numbers, names = series.numbers(), series.names[:MAX_PANELS]
    rejected, places = numbers["rejected"] > 0, np.arange(1, series.count + 1)
    columns = 1 if len(names) < 5 else 2
    figure, panels = _grid(len(names) + 1, 1.8, columns)
    size = 7 if series.count <= 100 else 3 if series.count <= 3000 else 1
    curves = [*numbers["states"][: len(names)], numbers["error"]]
    for panel, values in zip(panels, curves, strict=True):
        panel.plot(places[~rejected], values[~rejected], ".", color=FIT, markersize=size)
        marks = panel.plot(places[rejected], values[rejected], "x", color=REJECTED, markersize=5)
        # A rejection that has no state is marked on the lower edge.
        _mark_failures(panel, places[~np.isfinite(values)], 0.03, markersize=5)
        _whole_numbers(panel, "observation" if panel in panels[-columns:] else "")
        panel.set_xlim(0.5 - 0.01 * series.count, 1.01 * series.count + 0.5)
    for panel, name, values, sds in zip(panels, names, curves, numbers["sds"], strict=False):
        panel.set_ylabel(literal(with_unit(name, series.units.get(name, ""))))
        if series.count <= 500:
            low, high = (values - sds)[~rejected], (values + sds)[~rejected]
            panel.vlines(places[~rejected], low, high, color=FIT, linewidth=0.8, alpha=0.6)
    panels[-1].set_ylabel("error")
    _log_if_wide(panels[-1], numbers["error"])
    if rejected.any():
        _legend_above(panels[0], marks, ["rejected"])
    return figure
