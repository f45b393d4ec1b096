"""The style that all figures share. They need no screen and no pyplot."""

from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from ..._base.arrays import Array, Indices

MEASURED, FIT, FAINT = "#39434e", "#1f77d0", "#9aa5b1"
ACCEPTED, REJECTED = "#1d7a46", "#c62f25"


def literal(text: str) -> str:
    """Users' text, in which matplotlib must find no formula."""
    return text.replace("$", r"\$")[:60]


def new_panels(rows: int, columns: int, height: float, **options: Any) -> tuple[Figure, list[Axes]]:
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


def log_if_wide(panel: Axes, values: Array) -> None:
    values = values[np.isfinite(values)]
    positive = values[values > 0]
    if len(positive) and values.min() >= 0 and positive.max() > 30 * positive.min():
        panel.set_yscale("log")
        panel.yaxis.set_major_locator(LogLocator(numticks=7))
        panel.yaxis.set_minor_locator(NullLocator())
        panel.yaxis.set_major_formatter("{x:g}")


def whole_numbers(panel: Axes, label: str) -> None:
    panel.locator_params(axis="x", integer=True)
    panel.set_xlabel(label)


def legend_above(panel: Axes, *entries: Any) -> None:
    place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 0.97), "borderaxespad": 0}
    panel.legend(*entries, ncols=4, frameon=False, **place)


def mark_failures(panel: Axes, places: Indices, height: float, **style: Any) -> None:
    """Crosses for what has no value, at this share of the panel's height."""
    edge, heights = panel.get_xaxis_transform(), np.full(len(places), height)
    panel.plot(places, heights, "x", color=REJECTED, transform=edge, **style)


def grid(count: int, height: float, columns: int = 2) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = ceil(count / columns)
    figure, panels = new_panels(rows, columns, 0.8 + height * rows)
    figure.subplots_adjust(hspace=0.25)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]
