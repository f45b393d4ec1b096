"""The temperature-entropy diagram of an engine that can run."""

import math

import numpy as np
from matplotlib.figure import Figure

from ._air import AIR, HOT_GAS, R
from ._cycle import Cycle, Jet

CORE, BYPASS, FAINT = "#c62f25", "#1f77d0", "#9aa5b1"

Point = tuple[float, float]


def entropy_paths(cycle: Cycle) -> tuple[dict[str, Point], dict[str, Point]]:
    """Entropy over ambient, in kJ/(kg K), and temperature at the core's and bypass's stations."""

    def step(start: tuple[float, float], end: tuple[float, float], cp: float) -> float:
        return (cp * math.log(end[0] / start[0]) - R * math.log(end[1] / start[1])) / 1e3

    def path(numbers: list[str], exit_number: str, jet: Jet) -> dict[str, Point]:
        states = {number: cycle.stations[number][1:] for number in numbers}
        states[exit_number] = jet.temperature, jet.pressure
        last, entropy, medium = (cycle.ambient.temperature, cycle.ambient.pressure), 0.0, AIR
        points = {"0": (entropy, last[0])}
        for number, state in states.items():
            medium = HOT_GAS if number == "4" else medium
            entropy += step(last, state, medium.cp)
            points[number], last = (entropy, state[0]), state
        return points

    core = path(["2", "21", "25", "3", "4", "45", "5"], "9", cycle.core)
    return core, path(["2", "13"], "19", cycle.bypass)


def entropy_diagram(cycle: Cycle) -> Figure:
    core, bypass = entropy_paths(cycle)
    figure = Figure(figsize=(9, 4.6))
    whole, cold = figure.subplots(
        1, 2, width_ratios=[5, 3], gridspec_kw={"left": 0.08, "right": 0.98, "top": 0.93}
    )
    front = {number: core[number] for number in ("0", "2", "21", "25")}
    for axes, shown, title in ((whole, core, "The whole cycle"), (cold, front, "The cold end")):
        for points, colour, name in ((shown, CORE, "core"), (bypass, BYPASS, "bypass")):
            axes.plot(*_curve(list(points.values())), color=colour, label=name)
            axes.plot(*np.transpose(list(points.values())), "o", color=colour, markersize=4)
        axes.set_xlabel("entropy over ambient (kJ/(kg K))")
        axes.set_title(title, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(0.1)
    whole.plot(*_isobar(cycle, core["9"]), ":", color=FAINT, label="ambient pressure")
    whole.set_ylabel("temperature (K)")
    whole.legend(frameon=False, loc="upper left")
    for axes, points in (
        (whole, {n: p for n, p in core.items() if n not in ("2", "21")}),
        (cold, {"13, 21" if n == "21" else n: p for n, p in front.items()} | {"19": bypass["19"]}),
    ):
        for number, point in points.items():
            side = -1 if number in ("0", "2", "13, 21", "25", "3") else 1
            axes.annotate(
                number, point, (6 * side, 4), textcoords="offset points",
                ha="right" if side < 0 else "left",
            )  # fmt: skip
    return figure


def _curve(points: list[Point]) -> tuple[np.ndarray, np.ndarray]:
    """Polytropic changes between the points: the logarithm of T is linear in entropy."""
    entropy, temperature = np.transpose(points)
    knots = np.arange(len(points))
    along = np.linspace(0, knots[-1], 20 * knots[-1] + 1)
    return np.interp(along, knots, entropy), np.exp(np.interp(along, knots, np.log(temperature)))


def _isobar(cycle: Cycle, jet: Point) -> tuple[np.ndarray, np.ndarray]:
    """From where the core jet reaches ambient pressure, back to the air that came in."""
    cooled = jet[1] * HOT_GAS.heating(cycle.ambient.pressure / cycle.core.pressure)
    return _curve([(jet[0], cooled), (0.0, cycle.ambient.temperature)])
