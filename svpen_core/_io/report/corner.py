"""The corner plot of a posterior: each marginal, and below them each pair."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from ..._base.arrays import Array
from ..._spec.given_units import InGivenUnits
from ..._spec.result import Result
from .panels import FIT, MEASURED, literal
from .records import with_unit

# Of more parameters than this, those that are most strongly correlated with another are shown.
MAX_PARAMETERS = 8
BINS = 36
# The contours hold these shares of the draws.
SHARES = 0.95, 0.68


def corner_figures(result: Result) -> dict[str, Figure]:
    """Nothing, if the result has no draws."""
    result, space = InGivenUnits(result), result.problem.space
    samples = {name: values for name, values in result.samples.items() if np.ptp(values) > 0}
    names = [name for name in samples if name not in space.tied]
    if not names:
        return {}
    title, columns = "Posterior", np.array([samples[name] for name in names])
    logs = [name in space.names and space.unknowns[name].log for name in names]
    logs &= np.all(columns > 0, axis=1)  # a temperature may be shown in degrees Celsius
    columns[logs] = np.log10(columns[logs])
    labels = [
        literal(with_unit(f"log10 {name}" if log else name, result.units.get(name, "")))
        for name, log in zip(names, logs, strict=True)
    ]
    shown = np.arange(len(names))
    if len(names) > MAX_PARAMETERS:
        strongest = np.abs(np.corrcoef(columns) - np.eye(len(names))).max(axis=1)
        shown = np.sort(np.argsort(-strongest)[:MAX_PARAMETERS])
        title += f": the {MAX_PARAMETERS} most correlated of {len(names)} parameters"

    side = min(1.4 + 1.9 * len(shown), 9)
    figure = Figure(figsize=(side, side))
    figure.subplots_adjust(0.95 / side, 0.9 / side, 0.98, 0.98, 0.08, 0.08)
    grid, edges = figure.add_gridspec(len(shown), len(shown)), [*map(_edges, columns)]
    for down, second in enumerate(shown):
        for across, first in enumerate(shown[: down + 1]):
            panel = figure.add_subplot(grid[down, across])
            if across == down:
                panel.stairs(*np.histogram(columns[first], edges[first]), color=FIT, fill=True)
                panel.spines["left"].set_visible(False)
            else:
                _pair(panel, columns[[first, second]], [edges[first], edges[second]])
            last, left = down == len(shown) - 1, across == 0 and down > 0
            _frame(panel, labels[first] if last else "", labels[second] if left else "")
            panel.set_xlim(*edges[first][[0, -1]])
    return {title: figure}


def _edges(values: Array) -> Array:
    low, high = np.quantile(values, [0.0005, 0.9995])
    return np.linspace(low, high, BINS + 1)


def _pair(panel: Axes, values: Array, edges: list[Array]) -> None:
    counts = gaussian_filter(np.histogram2d(values[0], values[1], edges)[0], 0.8)
    ordered = np.sort(counts.ravel())[::-1]
    levels = ordered[np.searchsorted(np.cumsum(ordered) / ordered.sum(), SHARES)]
    across, up = ((each[1:] + each[:-1]) / 2 for each in edges)
    levels = np.unique([*levels, 2 * counts.max()])
    panel.contourf(across, up, counts.T, levels, colors=[(FIT, 0.3), FIT][: len(levels) - 1])
    panel.set_ylim(*edges[1][[0, -1]])


def _frame(panel: Axes, below: str, beside: str) -> None:
    """Only the outer panels have ticks."""
    panel.spines[["top", "right"]].set_visible(False)
    panel.ticklabel_format(useOffset=False, scilimits=(-4, 6))
    panel.locator_params(nbins=3)
    panel.tick_params(labelsize="small", color=MEASURED)
    panel.tick_params(axis="x", labelrotation=45)
    panel.set(xlabel=below, ylabel=beside)
    if not below:
        panel.set_xticks([])
    if not beside:
        panel.set_yticks([])
