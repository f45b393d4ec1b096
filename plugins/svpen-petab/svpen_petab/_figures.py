"""The measurements and the fit of each observable, by time and condition."""

import math

import numpy as np
from matplotlib.figure import Figure

from svpen_core import Array

from ._study import Study

MAX_PANELS, MAX_COLUMNS, MAX_NAMED = 18, 3, 10


def courses(study: Study, measured: Array, predicted: Array) -> Figure:
    shown = list(study.rows.items())[:MAX_PANELS]
    columns = min(len(shown), MAX_COLUMNS)
    lines = math.ceil(len(shown) / columns)
    figure = Figure(figsize=(9, 0.8 + 2.7 * lines), layout="constrained")
    times = study.measurement_table["time"].to_numpy(float)
    experiments = study.simulator.experiments
    labels = [
        e.name + (f" after {e.preequilibration}" if e.preequilibration else "") for e in experiments
    ]
    legend = {}
    for number, (name, at) in enumerate(shown, 1):
        panel = figure.add_subplot(lines, columns, number, title=name, xlabel="time")
        panel.spines[["top", "right"]].set_visible(False)
        own = {
            i: e.rows[(e.rows >= at.start) & (e.rows < at.stop)] for i, e in enumerate(experiments)
        }
        own = {index: rows[np.argsort(times[rows])] for index, rows in own.items() if len(rows)}
        # A dose response has one time for all conditions. Steady states are drawn last.
        by_condition = len(np.unique(times[at])) == 1
        last = 1.2 * times[at].max(initial=1e-300, where=np.isfinite(times[at]))
        for place, (index, rows) in enumerate(own.items()):
            x = np.full(len(rows), place) if by_condition else np.minimum(times[rows], last)
            colour = f"C{index}"
            (legend[labels[index]],) = panel.plot(
                x, measured[rows], "o", color=colour, markersize=4
            )
            panel.plot(x, predicted[rows], marker="_", markersize=9, color=colour, linewidth=1)
        if by_condition:
            panel.set(xlabel=f"conditions, at the time {times[at][0]:g}", xticks=[])
        elif np.isinf(times[at]).any():
            panel.set_xlabel("time, and then the steady state")
        if study.distributions.log[at.start]:
            panel.set_yscale("log")
    if 1 < len(legend) <= MAX_NAMED:
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=3, frameon=False)
    return figure
