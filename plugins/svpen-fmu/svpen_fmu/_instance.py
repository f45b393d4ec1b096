"""One run of an FMU. This, and all that it calls, happens in the FMU's own process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from svpen_core import CallFailed

from ._channel import Channel
from ._description import Description, Interface
from ._schedule import Schedule

# A solver may look past the last time, by at most this share of the run.
LOOK_AHEAD = 0.02


@dataclass(frozen=True)
class Experiment:
    """All that the runs of one problem share."""

    interface: Interface
    schedule: Schedule
    inputs: list[str]
    outputs: list[str]
    strings: dict[str, str]
    tolerance: float


class Instance:
    """An instance of the FMU, with channels to the variables of an experiment."""

    def __init__(self, fmu: Any, description: Description, experiment: Experiment) -> None:
        self.fmu, self.description, self.experiment = fmu, description, experiment
        self.version = description.version
        self.time = float(experiment.schedule.times[0])
        """How far it has come, for messages."""
        self.inputs, self.outputs = map(self.channel, (experiment.inputs, experiment.outputs))

    def channel(self, names: Sequence[str]) -> Channel:
        return Channel(self.fmu, self.version, [self.description.variables[name] for name in names])

    def initialise(self, state: Mapping[str, float]) -> None:
        fmu, experiment = self.fmu, self.experiment
        start, end = experiment.schedule.times[[0, -1]].tolist()
        stop = end + LOOK_AHEAD * (end - start)
        options = {"tolerance": experiment.tolerance, "startTime": start, "stopTime": stop}
        if self.version == 2:
            fmu.setupExperiment(**options)
        for name, text in experiment.strings.items():
            fmu.setString([self.description.strings[name].valueReference], [text])
        self.channel([*state]).set([*state.values()])
        fmu.enterInitializationMode(**({} if self.version == 2 else options))
        self.inputs.set(experiment.schedule.at[0].tolist())
        fmu.exitInitializationMode()

    def ended_early(self) -> CallFailed:
        return CallFailed(f"the FMU ended the simulation itself, at about t = {self.time:.6g} s.")
