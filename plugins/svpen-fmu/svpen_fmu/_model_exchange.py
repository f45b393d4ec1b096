"""Integrates an FMU that gives only its equations, with the CVODE that FMPy brings."""

import math
from bisect import bisect_right
from typing import Any

import numpy as np
from fmpy.fmi1 import FMICallException
from fmpy.fmi2 import fmi2Discard
from fmpy.sundials import NV_DATA_S, CVodeSolver

from svpen_core import CallFailed

from ._instance import LOOK_AHEAD, Instance
from ._schedule import SAME_TIME

# Between two times of the schedule. FMPy's default of 500 is too few for sparse data.
MAX_SOLVER_STEPS = 100_000
# An FMU may discard this many trial states in a run. More, and it is creeping up on a wall.
MAX_DISCARDS = 1000
# What a callback tells CVODE.
FINE, TRY_A_SHORTER_STEP, GIVE_UP = 0, 1, -1


def integrate(instance: Instance) -> list[list[float]]:
    """The outputs at each time that the schedule reads."""
    schedule = instance.experiment.schedule
    run, rows = _Run(instance), []
    jumps = [False, *schedule.jumps.tolist()]
    for place, (time, read) in enumerate(zip(run.times, schedule.read.tolist(), strict=True)):
        run.advance_to(time)
        if jumps[place]:
            run.jump(place)
        if read:
            rows.append(instance.outputs.get())
    return rows


class _Solver(CVodeSolver):
    """An exception in a C callback is only printed, so these tell CVODE what the FMU refuses."""

    discards = 0

    def f(self, t: float, y: Any, ydot: Any, user_data: Any) -> int:
        try:
            return super().f(t, y, ydot, user_data)
        except FMICallException as error:
            self.discards += 1
            again = error.status == fmi2Discard and self.discards <= MAX_DISCARDS
            return TRY_A_SHORTER_STEP if again else GIVE_UP

    def g(self, t: float, y: Any, gout: Any, user_data: Any) -> int:
        try:
            self.set_time(t)
            if not self.discrete:
                self.set_x(NV_DATA_S(y), self.nx)
            self.get_z(gout, self.nz)
        except FMICallException:
            return GIVE_UP
        return FINE


class _Run:
    """The FMU and its solver. Every evaluation sees the inputs as they are at its own time."""

    def __init__(self, instance: Instance) -> None:
        self.instance, self.fmu = instance, instance.fmu
        experiment, xml = instance.experiment, instance.description.xml
        schedule = experiment.schedule
        self.times = schedule.times.tolist()
        span = self.times[-1] - self.times[0]
        self._instant = SAME_TIME * span

        # Between events only inputs that vary continuously may be set.
        steps = np.diff(schedule.times)
        slopes = 2 * (schedule.midway - schedule.at[:-1]) / steps[:, None]
        sloping = np.flatnonzero(slopes.any(axis=0))
        self._sloping = instance.channel([experiment.inputs[at] for at in sloping])
        self._lines = np.stack([schedule.at[:-1, sloping], slopes[:, sloping]], axis=2).tolist()
        self._jumps = [*(np.flatnonzero(schedule.jumps[:-1]) + 1).tolist(), len(steps)]
        self._smooth = 0, self._jumps[0]
        """The steps from the last jump to the next. The solver must not see past them."""
        # A longer step could pass terminate a change of the inputs.
        longest = min(LOOK_AHEAD * span, np.median(steps) if len(sloping) else math.inf)

        self._next_event = self._settle()
        derivatives = "getDerivatives" if instance.version == 2 else "getContinuousStateDerivatives"
        self._solver = _Solver(
            nx=xml.numberOfContinuousStates,
            nz=xml.numberOfEventIndicators,
            get_x=self.fmu.getContinuousStates,
            set_x=self.fmu.setContinuousStates,
            get_dx=getattr(self.fmu, derivatives),
            get_z=self.fmu.getEventIndicators,
            get_nominals=self.fmu.getNominalsOfContinuousStates,
            set_time=self._set_time if len(sloping) else self.fmu.setTime,
            input=None,
            startTime=instance.time,
            maxStep=longest,
            relativeTolerance=experiment.tolerance,
            maxNumSteps=MAX_SOLVER_STEPS,
        )
        self._wants_steps = xml.modelExchange.needsCompletedIntegratorStep

    def advance_to(self, end: float) -> None:
        instance = self.instance
        while end - instance.time > self._instant:
            crossed, stop = False, min(end, self._next_event)
            if stop - instance.time > self._instant:
                try:
                    crossed, _, stop = self._solver.step(instance.time, stop)
                except RuntimeError as error:
                    cause = str(error).rpartition(": ")[2]
                    raise CallFailed(f"the solver could not go on: {cause}") from None
            instance.time = max(stop, instance.time)
            self._solver.set_time(instance.time)
            wants_event, terminate = (
                self.fmu.completedIntegratorStep() if self._wants_steps else (0, 0)
            )
            if terminate and instance.time < self.times[-1]:
                raise instance.ended_early()
            if crossed or wants_event or self._next_event - instance.time <= self._instant:
                self.fmu.enterEventMode()
                self._restart()

    def jump(self, place: int) -> None:
        """Give the inputs the values that they jump to at this place in the schedule."""
        self.fmu.enterEventMode()
        self.instance.inputs.forget()
        self._sloping.forget()
        self.instance.inputs.set(self.instance.experiment.schedule.at[place].tolist())
        if place < self._jumps[-1]:
            self._smooth = place, self._jumps[bisect_right(self._jumps, place)]
        self._restart()

    def _set_time(self, time: float) -> None:
        first, end = self._smooth
        step = bisect_right(self.times, time, first + 1, end) - 1
        passed = time - self.times[step]
        self.fmu.setTime(time)
        self._sloping.set([value + slope * passed for value, slope in self._lines[step]])

    def _restart(self) -> None:
        self._next_event = self._settle()
        self._solver.reset(self.instance.time)

    def _settle(self) -> float:
        """Let the FMU handle an event. It returns the time of the next that it has planned."""
        fmu, again = self.fmu, True
        update = fmu.newDiscreteStates if self.instance.version == 2 else fmu.updateDiscreteStates
        while again:
            again, terminate, _, _, planned, when = update()
            if terminate and self.instance.time < self.times[-1]:
                raise self.instance.ended_early()
        fmu.enterContinuousTimeMode()
        return when if planned else math.inf
