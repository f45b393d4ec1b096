"""Gas-path diagnosis from a fit of the design-point model, at one operating point."""

from collections.abc import Mapping

import numpy as np

from svpen_core import Result

from ._cycle import design_ambient, run_cycle
from ._diagnosis import Change, Diagnosis, causes_of, explain
from ._gas_path import Cause, GasPath
from ._inputs import AMBIENT_ERRORS, BIASES, FAULT_SIZE
from ._outputs import DESIGN_SENSORS, CannotRun, as_read, outputs_of, true_ambient, why_not

__all__ = ["Change", "Diagnosis", "diagnose"]

SUSPECTS = {f"{name}_bias": BIASES[f"{name}_bias"] for name in DESIGN_SENSORS} | AMBIENT_ERRORS
# This model takes these as given, but in a real engine they move.
FLOWS = ("air_flow", "bypass_ratio")


def design_readings(state: Mapping[str, float]) -> dict[str, float]:
    """What the sensors give at the design point, with any biases and ambient errors."""
    return as_read(outputs_of(run_cycle(state, true_ambient(design_ambient(state), state))), state)


def diagnose(result: Result, healthy: Mapping[str, float]) -> Diagnosis:
    """Compare a fit with the healthy values of some of its free parameters.

    Its rivals are a bias of each sensor, an error in the ambient air, a change of the flows, and
    every other nuisance parameter of the problem.
    """
    unknown = [name for name in healthy if not result.uncertainty.get(name)]
    if unknown or result.noise != "stated" or result.observed is None:
        return Diagnosis(unknown=unknown or list(healthy))
    problem, names = result.problem, result.observed_names
    space, observed = problem.space, dict(zip(names, result.observed.tolist(), strict=True))
    start = dict.fromkeys(SUSPECTS, 0.0) | space.fixed | result.state | dict(healthy)
    # Changes of these are shares of their values.
    relative = [*healthy, *(n for n in FLOWS if n in space.fixed and n not in space.nuisance)]

    def run(_: int, shifts: Mapping[str, float]) -> dict[str, float]:
        moved = {
            n: start[n] + x * (start[n] / 100 if n in relative else 1) for n, x in shifts.items()
        }
        outputs = design_readings(start | moved)
        if reason := why_not(outputs):
            raise CannotRun(reason)
        return outputs

    deviations = {n: i.sd for n, i in SUSPECTS.items() if i.sd and n not in space.units}
    deviations |= {name: sd for name, (_, sd) in space.nuisance.items()}
    causes = [
        Cause(n, FAULT_SIZE, component=n if n in healthy else "", wears=n.endswith("efficiency"))
        for n in relative
    ]
    causes += causes_of({n: sd for n, sd in deviations.items() if n in SUSPECTS}, names)
    causes += [Cause(n, sd, space.units[n]) for n, sd in deviations.items() if n not in SUSPECTS]
    unknowns = {
        name: np.array([np.ptp(space.ranges[name])]) for name in space.names if name not in healthy
    }
    sensors = list(dict.fromkeys([*names, *DESIGN_SENSORS]))
    readings, noise = np.full((2, 1, len(sensors)), np.nan)
    readings[0, : len(names)] = result.observed
    noise[0, : len(names)] = np.asarray(problem.observe([observed]).noise).ravel() / result.observed
    try:
        return explain(GasPath(run, sensors, readings, noise, causes, unknowns, len(unknowns)))
    except CannotRun:
        return Diagnosis()
