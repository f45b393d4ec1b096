"""The forward model `huracan`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from pydantic import field_validator

from svpen_core import (
    Band,
    Details,
    ErrorComponent,
    ForwardModel,
    Input,
    InputError,
    Result,
    Setup,
    quantity,
    unknown_name,
)

from ._cycle import Cycle, design_ambient, run_cycle
from ._inputs import DESIGN
from ._outputs import MARGINS, UNITS, outputs_of, true_ambient, why_not
from ._stations import station_tables
from .diagnosis import SUSPECTS, Diagnosis, design_readings, diagnose

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The notes, the tables and the printed line of a result all ask for its diagnosis.
_DIAGNOSES: WeakKeyDictionary[Result, Diagnosis] = WeakKeyDictionary()


class Turbofan(ForwardModel):
    """A two-spool separate-flow turbofan at its design point, built from Huracan's components.

    Another altitude or air flow gives another engine: `huracan-off-design` runs the same one
    elsewhere. Air and hot gas each have a constant specific heat, and there is no bleed.

    Outputs: `thrust` (kN), `tsfc` (g/(kN s)) and `fuel_flow` (kg/s); total temperatures (K) and
    pressures (kPa) at the fan face (`T2`, `P2`) and after the fan (`T13`, `P13`), low-pressure
    compressor (`T25`, `P25`), high-pressure compressor (`T3`, `P3`), burner (`T4`, `P4`),
    high-pressure turbine (`T45`, `P45`) and low-pressure turbine (`T5`, `P5`);
    `core_jet_speed` and `bypass_jet_speed` (gross thrust over mass flow, m/s);
    `jet_speed_ratio` (bypass over core) and `overall_pressure_ratio`.

    A design can run only if `burner_margin`, `core_nozzle_margin`, `bypass_nozzle_margin` and
    `thrust_margin` are not negative. No other design is accepted.
    """

    healthy: dict[str, float | str] = {}
    """For diagnosis: the values that some free parameters had in the healthy engine. Results
    then say whether one of them has changed, or else a sensor or the ambient air. This adds the
    nuisance parameters `NAME_bias` (%) for each sensor, `ambient_temperature_error` (K),
    `ambient_pressure_error` (%) and `mach_error` (%)."""

    _watched: dict[str, float] = {}

    @field_validator("healthy")
    @classmethod
    def _possible(cls, healthy: dict[str, float | str]) -> dict[str, float]:
        values = {}
        for written, amount in healthy.items():
            if (name := written.lower()) not in DESIGN:
                raise unknown_name("parameter", written, DESIGN)
            values[name] = quantity(amount, DESIGN[name].unit or "")
            low, high = DESIGN[name].limits
            if not low <= values[name] <= high or not values[name]:
                raise InputError(f"{name} must lie between {low:g} and {high:g}, and not be 0.")
        return values

    def prepare(self, setup: Setup) -> None:
        self._watched = {n: float(value) for n, value in self.healthy.items() if n in setup.free}
        if self.healthy and setup.free and not self._watched:
            raise InputError(
                "No parameter under [model.healthy] is free, so no change could be found. "
                "Give them bounds under [parameters]."
            )

    def inputs(self) -> dict[str, Input]:
        return DESIGN | SUSPECTS if self.healthy else dict(DESIGN)

    def output_units(self) -> dict[str, str]:
        return dict(UNITS)

    def requirements(self) -> Sequence[ErrorComponent]:
        return [Band(of=name, min=0, label=label) for name, label in MARGINS.items()]

    def simulate(self, **state: float) -> dict[str, float]:
        return design_readings({name: float(value) for name, value in state.items()})

    def notes(self) -> Sequence[str]:
        return ["This is a design-point model: it has no component maps and no cooling air."]

    def remarks(self, result: Result) -> Sequence[str]:
        return [str(diagnosis)] if (diagnosis := self._diagnosis(result)) else []

    def _diagnosis(self, result: Result) -> Diagnosis | None:
        if not self._watched:
            return None
        if result not in _DIAGNOSES:
            _DIAGNOSES[result] = diagnose(result, self._watched)
        # A faulty sensor can be why the fit is rejected. Otherwise its own reason says enough.
        found = _DIAGNOSES[result]
        return found if result.verdict != "rejected" or found.explanations else None

    def details(self, result: Result) -> Sequence[Details]:
        if not (cycle := _running(result)):
            return []
        outputs = outputs_of(cycle)
        shown = ("thrust", "tsfc", "fuel_flow", "overall_pressure_ratio", "jet_speed_ratio")
        rows: list[list[str | float]] = [[n, outputs[n], UNITS.get(n, "")] for n in shown]
        tables = [Details("Performance", ["output", "value", "unit"], rows), *station_tables(cycle)]
        if (diagnosis := self._diagnosis(result)) and diagnosis.explanations:
            rows = [
                [c.name, self._watched[c.name], round(c.percent, 2), round(c.deviation, 2)]
                for c in diagnosis.changes
            ]
            heads = ["parameter", "healthy", "change (%)", "+/- 1 sd (%)"]
            tables.append(Details("Change from the healthy engine, all free to move", heads, rows))
            tables.append(diagnosis.table())
        return tables

    def figures(self, result: Result) -> Mapping[str, "Figure"]:
        from ._entropy import entropy_diagram

        cycle = _running(result)
        return {"T-s diagram": entropy_diagram(cycle)} if cycle else {}


def _running(result: Result) -> Cycle | None:
    """The result's engine, unless it cannot run."""
    if result.output is None:
        return None
    state = result.problem.space.fixed | result.state
    cycle = run_cycle(state, true_ambient(design_ambient(state), state))
    return None if why_not(outputs_of(cycle)) else cycle
