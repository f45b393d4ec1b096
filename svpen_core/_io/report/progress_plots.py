"""The figures of a search as it went on, and of a series of results."""

from math import ceil
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..._base.arrays import Array
from ..._spec.result import Result
from .panels import (
    ACCEPTED,
    FAINT,
    FIT,
    REJECTED,
    grid,
    legend_above,
    literal,
    log_if_wide,
    mark_failures,
    new_panels,
    whole_numbers,
)
from .records import with_unit
from .series import Series

# The most that are drawn: panels of a series, and names in a legend.
MAX_PANELS, MAX_NAMES = 24, 20


def search_figures(result: Result) -> dict[str, Figure]:
    found = {}
    if np.isfinite(result.history.errors).sum() > 1:
        found["Error against simulator calls"] = _progress(result)
    if any(result.trace.values()):
        found["The solver's iterations"] = _iterations(result)
    return found


def _progress(result: Result) -> Figure:
    figure, (panel,) = new_panels(1, 1, 3)
    calls, errors = result.history.calls, result.history.errors
    ran = np.isfinite(errors)
    panel.plot(calls[ran], errors[ran], ".", color=FAINT, label="each state tried")
    lowest = np.minimum.accumulate(errors[ran])
    panel.step(calls[ran], lowest, where="post", color=FIT, label="lowest so far")
    if not ran.all():
        mark_failures(panel, calls[~ran], 0.97, label="failed")
    if result.threshold is not None:
        panel.axhline(
            result.threshold, color=ACCEPTED, linestyle="--", linewidth=1, label="accepted below"
        )
    log_if_wide(panel, np.append(errors, result.threshold or np.nan))
    whole_numbers(panel, "simulator calls")
    panel.set_ylabel("error")
    legend_above(panel)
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
    figure, panels = grid(len(groups), 2.9)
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
            log_if_wide(panel, np.concatenate(list(group.values())))
            if len(group) > 1:
                panel.legend(lines, names, loc="upper right", fontsize="small")
        panel.set_ylabel(literal(title))
    for panel in panels[-2:]:
        whole_numbers(panel, "iteration")
    return figure


def series_figure(series: Series) -> Figure:
    """Each parameter, and the error, over the observations."""
    numbers, names = series.numbers(), series.names[:MAX_PANELS]
    rejected, places = numbers["rejected"] > 0, np.arange(1, series.count + 1)
    columns = 1 if len(names) < 5 else 2
    figure, panels = grid(len(names) + 1, 1.8, columns)
    size = 7 if series.count <= 100 else 3 if series.count <= 3000 else 1
    curves = [*numbers["states"][: len(names)], numbers["error"]]
    for panel, values in zip(panels, curves, strict=True):
        panel.plot(places[~rejected], values[~rejected], ".", color=FIT, markersize=size)
        marks = panel.plot(places[rejected], values[rejected], "x", color=REJECTED, markersize=5)
        # A rejection that has no state is marked on the lower edge.
        mark_failures(panel, places[~np.isfinite(values)], 0.03, markersize=5)
        whole_numbers(panel, "observation" if panel in panels[-columns:] else "")
        panel.set_xlim(0.5 - 0.01 * series.count, 1.01 * series.count + 0.5)
    for panel, name, values, sds in zip(panels, names, curves, numbers["sds"], strict=False):
        panel.set_ylabel(literal(with_unit(name, series.units.get(name, ""))))
        if series.count <= 500:
            low, high = (values - sds)[~rejected], (values + sds)[~rejected]
            panel.vlines(places[~rejected], low, high, color=FIT, linewidth=0.8, alpha=0.6)
    panels[-1].set_ylabel("error")
    log_if_wide(panels[-1], numbers["error"])
    if rejected.any():
        legend_above(panels[0], marks, ["rejected"])
    return figure
