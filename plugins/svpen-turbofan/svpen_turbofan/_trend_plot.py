"""The figure of a series of tests."""

import math
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

if TYPE_CHECKING:
    from ._trend import Trend

TESTS, FITTED = "#1f77d0", "#c62f25"
TICKS = 7


def plot_history(trend: "Trend") -> Figure:
    count, places = max(len(trend.history), 1), np.arange(len(trend.tests))
    figure = Figure(figsize=(9, 0.9 + 1.9 * count), layout="constrained")
    panels = figure.subplots(count, 1, sharex=True, squeeze=False)[:, 0]
    for axes, (name, changes) in zip(panels, trend.history.items(), strict=False):
        amounts, deviations = np.transpose([(each.amount, each.deviation) for each in changes])
        axes.errorbar(
            places, amounts, deviations, fmt="o", color=TESTS, markersize=3, linewidth=0.7,
            label="each test, +/- 1 sd",
        )  # fmt: skip
        axes.plot(places, trend.fitted[name], color=FITTED, label="the events", zorder=3)
        axes.set_title(name, fontsize=10, loc="left")
        axes.set_ylabel(f"change ({changes[0].unit})")
        axes.spines[["top", "right"]].set_visible(False)
    ticks = places[:: math.ceil(len(places) / TICKS)]
    panels[-1].set_xticks(ticks, [trend.tests[at][:16] for at in ticks], parse_math=False)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False
    )
    return figure
