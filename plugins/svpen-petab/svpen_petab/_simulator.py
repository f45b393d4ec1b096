"""Runs the experiments of a problem on libroadrunner."""

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import roadrunner

from svpen_core import Array, CallFailed, Indices, InputError

from ._sbml import Sbml

# A steady state is sought at these times, each ten times the last...
SETTLING_TIMES = np.logspace(2, 13, 12).tolist()
# ...until no state has changed by more than this many times the integrator's tolerance.
SETTLED = 100

Condition = Mapping[str, int]
"""For each SBML ID that it sets: the place of its value in the vector of values."""


@dataclass(frozen=True)
class Experiment:
    """The measurements that one run of the model serves."""

    name: str
    preequilibration: str | None
    times: Array
    """Rising from 0, without repeats. The last may be infinite, for the steady state."""
    rows: Indices
    """The measurements."""
    moments: Indices
    """For each of them, the place of its time."""


@dataclass(frozen=True)
class Tolerances:
    relative: float
    absolute: float
    max_steps: int


@dataclass(frozen=True)
class Simulator:
    sbml: Sbml
    conditions: Mapping[str, Condition]
    experiments: Sequence[Experiment]
    selections: Sequence[str]
    """What the formulas read."""

    def run(self, values: Array, tolerances: Tolerances) -> Array:
        """The selections at every measurement, with the shape (selections, measurements)."""
        run = _Run(self, values.tolist(), tolerances)
        found = np.empty((len(self.selections), sum(len(e.rows) for e in self.experiments)))
        steady: dict[str | None, dict[str, float]] = {None: {}}
        for experiment in self.experiments:
            try:
                if (name := experiment.preequilibration) not in steady:
                    run.begin(self.conditions[str(name)], {})
                    run.settle(0.0)
                    steady[name] = dict(zip(self.sbml.states, run.state().tolist(), strict=True))
                name = experiment.name
                run.begin(self.conditions[name], steady[experiment.preequilibration])
                found[:, experiment.rows] = run.course(experiment.times)[experiment.moments].T
            except RuntimeError as error:
                cause = str(error).partition("; In ")[0]
                raise CallFailed(f"the condition {name} could not be simulated: {cause}") from None
        return found


class _Run:
    """The compiled model, at one vector of values."""

    def __init__(self, simulator: Simulator, values: list[float], tolerances: Tolerances) -> None:
        self.sbml, self.values, self.tolerances = simulator.sbml, values, tolerances
        self.runner = compiled(self.sbml.text, tolerances, threading.get_ident())
        self.runner.timeCourseSelections = ["time", *simulator.selections]
        self.model: Any = self.runner.model

    def begin(self, condition: Condition, kept: Mapping[str, float]) -> None:
        """Set everything anew, so that no earlier run leaves a trace."""
        self.model.reset(roadrunner.SelectionRecord.ALL)
        self.model.setTime(0.0)
        for name, (selection, value) in self.sbml.initial.items():
            if name in condition:
                selection, value = self.sbml.selections[name], self.values[condition[name]]
            elif name in kept:
                selection, value = self.sbml.selections[name], kept[name]
            elif isinstance(value, str):
                value = self.model.getValue(value)
            self.model.setValue(selection, value)
        # Before the time 0, triggers have their `initialValue`, so the events of that time fire.
        self.model.setTime(-np.inf)
        self.runner.integrator.restart(0.0)

    def state(self) -> Array:
        return np.array([self.model.getValue(self.sbml.selections[s]) for s in self.sbml.states])

    def course(self, times: Array) -> Array:
        """A row of selections for each time."""
        finite = times[np.isfinite(times)].tolist()
        if len(finite) > 1:
            rows = np.array(self.runner.simulate(times=finite))
        else:
            rows = np.array([self.runner.getSelectedValues()])
        if len(finite) < len(times):
            self.settle(finite[-1])
            rows = np.vstack([rows, self.runner.getSelectedValues()])
        return rows[:, 1:]

    def settle(self, start: float) -> None:
        """Integrate to a steady state. Newton's method might find one that is never reached."""
        before, now, tolerances = None, start, self.tolerances
        for duration in SETTLING_TIMES:
            now = self.runner.oneStep(now, start + duration - now, False)
            state = self.state()
            allowed = SETTLED * (tolerances.relative * np.abs(state) + tolerances.absolute)
            if before is not None and (np.abs(state - before) <= allowed).all():
                return
            before = state
        raise RuntimeError(f"it has no steady state by the time {now:.0e}.")


@lru_cache(maxsize=32)
def compiled(text: str, tolerances: Tolerances, thread: int) -> roadrunner.RoadRunner:
    """It holds the state of a run, so each thread has its own."""
    # Failures are expected in a search, and reported by the exception.
    roadrunner.Logger.disableLogging()
    for level in ("ERROR", "WARNING"):
        os.environ.setdefault(f"SUNLOGGER_{level}_FILENAME", os.devnull)
    try:
        runner = roadrunner.RoadRunner(text)
    except RuntimeError as error:
        raise InputError(f"libroadrunner does not support this SBML model: {error}") from None
    runner.integrator.relative_tolerance = tolerances.relative
    runner.integrator.absolute_tolerance = tolerances.absolute
    runner.integrator.maximum_num_steps = tolerances.max_steps
    return runner
