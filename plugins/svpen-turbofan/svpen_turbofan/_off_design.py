"""The forward model `huracan-off-design`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter

from svpen_core import CallFailed, Details, ForwardModel, Input, Result

from ._inputs import CURVES, DESIGN, OFF_DESIGN, SUSPECTS
from ._matching import Condition, Geometry
from ._outputs import OFF_DESIGN_UNITS, CannotRun, as_read, true_ambient
from ._points import Point
from ._stations import station_tables

SHOWN = ("thrust", "tsfc", "fuel_flow", "N1", "N2", "T4", "overall_pressure_ratio", "bypass_ratio")

# Here a suspect is exact unless the user gives it an `sd`.
INPUTS = DESIGN | CURVES | OFF_DESIGN | {name: replace(i, sd=None) for name, i in SUSPECTS.items()}


_design_of = itemgetter(*DESIGN)


@lru_cache(maxsize=1)
def _sized(design: tuple[float, ...]) -> Geometry:
    """Calls that change only the curves or the health share one geometry."""
    return Geometry(dict(zip(DESIGN, design, strict=True)))


class OffDesign(ForwardModel):
    """The engine of `huracan`, sized at its design point and then run at other operating points.

    The parameters of `huracan` give the design point, and its outputs are those of the healthy
    engine there. Each point adds the same outputs under its own name, as in `climb.fuel_flow`,
    and also `air_flow` (kg/s), `bypass_ratio` and the spool speeds `N1` and `N2` (%).

    Efficiencies follow generic curves of speed. There are no surge lines, bleeds or limits.
    """

    points: dict[str, Point] = {}
    """The operating points, by name."""

    @property
    def precision(self) -> float:
        return 1e-10

    def inputs(self) -> dict[str, Input]:
        return dict(INPUTS)

    def output_units(self) -> dict[str, str]:
        prefixes = ["", *(f"{name}." for name in self.points)]
        return {at + name: unit for at in prefixes for name, unit in OFF_DESIGN_UNITS.items()}

    def simulate(self, **state: float) -> dict[str, float]:
        state = dict(zip(state, map(float, state.values()), strict=True))
        try:
            geometry = _sized(_design_of(state))
            return geometry.outputs | {
                f"{point}.{name}": value
                for point, at in self.points.items()
                for name, value in readings_at(
                    geometry, state, at.condition(geometry, state)
                ).items()
            }
        except CannotRun as error:
            raise CallFailed(f"it found no engine. {error}") from None

    def notes(self) -> Sequence[str]:
        return ["Off design, efficiencies follow generic curves. There is no bleed or cooling air."]

    def details(self, result: Result) -> Sequence[Details]:
        if not isinstance(output := result.output, dict):
            return []
        rows: list[list[str | float]] = []
        for name in SHOWN:
            values = (output[f"{point}.{name}"] for point in self.points)
            rows.append(
                [name, *(float(f"{x:.4g}") for x in values), OFF_DESIGN_UNITS.get(name, "")]
            )
        points = [Details("Operating points", ["output", *self.points, "unit"], rows)]
        design = station_tables(Geometry(result.problem.space.fixed | result.state).cycle)
        tables = [replace(table, title=f"{table.title} at the design point") for table in design]
        return points + tables if self.points else tables


def readings_at(
    geometry: Geometry, state: Mapping[str, float], condition: Condition
) -> dict[str, float]:
    """What the sensors give, with the state's wear, biases and ambient errors."""
    true = Condition(true_ambient(condition.ambient, state), *condition[1:])
    return as_read(geometry.run(state, true).outputs, state)
