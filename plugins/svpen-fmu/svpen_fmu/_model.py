"""An FMU as a forward model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from svpen_core import (
    Array,
    CallFailed,
    ForwardModel,
    Input,
    InputError,
    InputFile,
    Result,
    Setup,
    Table,
    convert,
    read_table,
    unknown_name,
)

from ._description import Description, Interface, Variable, describe
from ._instance import Experiment
from ._process import find_compiler, process_of
from ._schedule import SAME_TIME, Schedule, evenly_spaced, landmarks, subdivided
from ._signals import Signal, in_seconds, read_signal

# Finite differences need outputs that are smoother than the 1e-4 that exporters like to suggest.
LOOSEST_TOLERANCE = 1e-6
# By default a co-simulation takes about this many steps, or one for each row of a longer record.
STEPS = 500
# A run that starts after this many seconds, three years, is timed by dates.
DATED = 1e8
# Half the step may change the outputs by this much in all, in units of the noise. By Euler's
# method the whole error is twice that, and can move a parameter by one error bar.
STEP_EFFECT = 0.5
# A change by less than this share of an output's range is let pass, as for data with no noise.
NEGLIGIBLE = 1e-4


class FmuModel(ForwardModel):
    """A Functional Mock-up Unit of FMI 2 or 3, simulated over the times of the data.

    Its parameters are the FMU's own parameters, initial states and constant inputs, in the FMU's
    units and limits. Those that you leave out keep the FMU's values. An FMU holds code, which runs
    with your rights.
    """

    file: InputFile
    """The FMU, or a folder that it was unpacked into."""
    outputs: list[str] = []
    """The variables to read. By default the `outputs` under [data], or else all of the FMU's."""
    signals: Table | dict[str, Any] | InputFile | None = None
    """The inputs over time: a file, a table or arrays by name, with the time first. `inputs` under
    [data] sets this from the data file."""
    interpolation: dict[str, Literal["linear", "hold"]] = {}
    """How each input runs between its samples. By default it is held if it looks switched."""
    interface: Interface | None = None
    """By default co-simulation, if the FMU offers it."""
    start: float | None = None
    """The time on the data's axis at which the FMU starts. By default that of the first input, or
    with no inputs the FMU's own start time."""
    step: PositiveFloat | None = None
    """The longest step of a co-simulation, in seconds. By default 1/500 of the run, or the FMU's
    own step size if that is longer."""
    check_step: bool = True
    """Run each answer of a co-simulation once more at half the step, and reject it if that
    matters. Turn it off for an FMU that counts its steps, as a digital filter does."""
    tolerance: float | None = Field(default=None, gt=0, lt=1)
    """The solver's relative tolerance. By default the FMU's, but no more than 1e-6."""
    strings: dict[str, str] = {}
    """Values for parameters that are texts."""
    compile: bool = False
    """Build the FMU's C sources if it has no binary for this platform."""
    timeout: PositiveFloat = 600
    """Seconds after which a call is ended, as a failed one."""

    isolated = True

    _experiment: Experiment
    _finer: Experiment | None = None
    """The same at half the step, if that is to be tried."""
    _guessed_linear: list[str] = []
    _times: Array
    """Those of the data, by the FMU's clock."""
    _units: dict[str, str] = {}
    _plain_unit: str = ""
    """The unit of data that are one unnamed series."""
    _note: str = ""

    @property
    def precision(self) -> float:
        return self._experiment.tolerance

    @property
    def time_limit(self) -> float:
        return self.timeout

    def inputs(self) -> dict[str, Input]:
        variables = describe(self.file).variables.values()
        return {variable.name: _as_input(variable) for variable in variables if variable.settable}

    def problem_tables(self, written: Mapping[str, Any]) -> dict[str, Any]:
        sets = [written, *written.get("datasets", {}).values()]
        observed = [part.get("data", {}).get("outputs") for part in sets]
        named = (each for each in observed if isinstance(each, list | dict))
        names = [*dict.fromkeys(str(name) for each in named for name in each)]
        return {"model": {"outputs": names}} if names else {}

    def output_units(self) -> dict[str, str]:
        return self._units

    def titles(self) -> tuple[str, str]:
        return "time", self._experiment.outputs[0] if self._plain_unit else ""

    def notes(self) -> list[str]:
        return [self._note]

    def remarks(self, result: Result) -> list[str]:
        if result.cause not in ("model", "search") or not self._guessed_linear:
            return []
        held = ", ".join(f'"{name}" = "hold"' for name in self._guessed_linear)
        return [
            "If the inputs stayed level between samples, as those from a controller do, set "
            f"interpolation = {{ {held} }} under [model]."
        ]

    def objection(self, state: Mapping[str, float], size: Callable[[Any], float]) -> str:
        """Many FMUs take one step of Euler's method for each of ours. A fit hides that error."""
        if self._finer is None:
            return ""
        known = self.inputs()
        state = {name: value for name, value in state.items() if name in known}
        try:
            coarse, fine = (self._run(each, state) for each in (self._experiment, self._finer))
        except CallFailed:  # it may take no step but its own
            return ""
        if isinstance(coarse, dict):
            effect = size({name: _change(series, fine[name]) for name, series in coarse.items()})
        else:
            effect = size(_change(coarse, fine))
        if not effect > STEP_EFFECT:
            return ""
        step = np.diff(self._experiment.schedule.times).max()
        advice = f"Set step = {step * STEP_EFFECT / effect / 2:.1g}"
        if describe(self.file).interface("model-exchange"):
            advice += ' or interface = "model-exchange"'
        return (
            f"The answer depends on the FMU's step of {step:.3g} s: half of that could move it by "
            f"{effect:.2g} times its error bars. {advice} under [model]."
        )

    def input_files(self) -> list[Path]:
        return [self.file]

    def identity(self) -> dict[str, Any]:
        schedule = self._experiment.schedule
        driven = {
            "signals": (self._experiment.inputs, schedule.times, schedule.at, schedule.midway)
        }
        return super().identity() | driven | {"timeout": None, "check_step": None}

    def prepare(self, setup: Setup) -> None:
        fmu = describe(self.file)
        interface = fmu.choose(self.interface)
        if not (self.compile and fmu.has_sources):
            fmu.require_library(interface)
        elif fmu.library(interface) not in fmu.members:
            find_compiler()
        if setup.axis is None or setup.axis.ndim != 1:
            raise InputError('An FMU needs the times of the data. Set axis = "time" under [data].')
        outputs = self.outputs or [variable.name for variable in fmu.having("output")]
        self._check_names(fmu, outputs, setup)
        signals = self._read_signals(fmu, setup)
        times = in_seconds(setup.axis, setup.axis_unit)
        start = self._start(fmu, times, signals, setup)
        # An FMU's clock would lose its small steps in the seconds since 1970.
        shift = start - (fmu.default("startTime") or 0) if start > DATED else 0.0
        shifted = [replace(signal, times=signal.times - shift) for signal in signals.values()]
        self._times = times - shift
        stops = landmarks(start - shift, self._times, shifted)
        if interface == "co-simulation":
            stops = self._communication_points(fmu, stops)
        tolerance = self.tolerance or min(fmu.default("tolerance") or 1, LOOSEST_TOLERANCE)
        schedule = Schedule.of(stops, self._times, shifted)
        self._experiment = Experiment(
            interface, schedule, [*signals], outputs, self.strings, tolerance
        )
        self._finer = None
        if self.check_step and interface == "co-simulation" and not _has_one_step(fmu):
            halves = np.interp(np.arange(2 * len(stops) - 1) / 2, np.arange(len(stops)), stops)
            finer = Schedule.of(halves, self._times, shifted)
            self._finer = replace(self._experiment, schedule=finer)
        self._guessed_linear = [
            name for name, s in signals.items() if not s.held and name not in self.interpolation
        ]
        self._units = {name: unit for name in outputs if (unit := fmu.variables[name].data_unit)}
        self._plain_unit = setup.unit if len(outputs) == 1 else ""
        self._note = _summary(fmu, self._experiment, signals)
        self._as_measured({name: np.zeros(1) for name in outputs})  # a wrong unit shows at once

    def simulate(self, /, **state: Any) -> Array | dict[str, Array]:
        return self._run(self._experiment, state)

    def _run(self, experiment: Experiment, state: Mapping[str, float]) -> Any:
        process = process_of(self.file, experiment.interface)
        timeout = self.timeout * (2 if experiment is self._finer else 1)
        rows = process.call(experiment, state, timeout=timeout)
        read = experiment.schedule.times[experiment.schedule.read]
        series = [np.interp(self._times, read, column) for column in rows.T]
        return self._as_measured(dict(zip(experiment.outputs, series, strict=True)))

    def _as_measured(self, outputs: dict[str, Array]) -> Array | dict[str, Array]:
        if not self._plain_unit:
            return outputs
        ((name, values),) = outputs.items()
        return convert(values, self._units.get(name, self._plain_unit), self._plain_unit)

    def _check_names(self, fmu: Description, outputs: list[str], setup: Setup) -> None:
        if not outputs:
            raise InputError(f"{self.file.name} has no outputs. Name variables in [model] outputs.")
        inputs = [variable.name for variable in fmu.having("input")]
        for what, given, known in (
            ("variable", outputs, fmu.variables),
            ("text parameter", self.strings, fmu.strings),
            ("input", self.interpolation, inputs),
        ):
            if unknown := [name for name in given if name not in known]:
                raise unknown_name(what, unknown[0], known)
        for name in setup.free:
            if not fmu.variables[name].real:
                raise InputError(
                    f"'{name}' takes only whole values, so it cannot be fitted. Fix it."
                )

    def _read_signals(self, fmu: Description, setup: Setup) -> dict[str, Signal]:
        inputs = {variable.name: variable for variable in fmu.having("input")}
        if isinstance(self.signals, Path):  # a file may hold other columns too
            table = read_table(self.signals)
            driven = [name for name in inputs if name in table and name not in setup.ranges]
        else:
            table = self.signals if isinstance(self.signals, Table) else Table(self.signals or {})
            driven = table.names[1:]
        for name in driven:
            if name not in inputs:
                raise unknown_name("input", name, inputs)
            if name in setup.ranges:
                raise InputError(
                    f"The input '{name}' is both a parameter and a signal. Remove one."
                )
        if idle := [name for name in inputs if name not in driven and name not in setup.ranges]:
            raise InputError(
                f"Nothing drives the input '{idle[0]}' of {self.file.name}. Name its column under "
                f'[data], as in inputs = {{ "{idle[0]}" = "COLUMN" }}, or give it a constant value '
                "under [parameters]."
            )
        return {name: read_signal(table, inputs[name], self.interpolation) for name in driven}

    def _start(
        self, fmu: Description, times: Array, signals: dict[str, Signal], setup: Setup
    ) -> float:
        """When the run starts, in seconds on the data's axis."""
        own = fmu.default("startTime") or 0.0
        record = np.unique(np.concatenate([times, *(s.times for s in signals.values())]))
        spacing = np.median(np.diff(record)) if len(record) > 1 else 0.0
        if self.start is not None:
            start = float(in_seconds(np.array([self.start]), setup.axis_unit)[0])
        elif signals or not own <= record[0] < DATED:
            if setup.windows and not signals:
                raise InputError("With windows, set [model] start to the time of the first row.")
            # A logger may write its first row one interval after the start.
            start = own if 0 <= record[0] - own <= 1.01 * spacing else float(record[0])
        else:
            start = own
        slack = SAME_TIME * np.ptp(record)
        if times.min() < start - slack or times.max() <= start:
            raise InputError(
                f"The FMU starts at {start:g} s, and the data run from {times.min():g} to "
                f"{times.max():g} s. They must follow its start: change `start`, or set windows."
            )
        for name, signal in signals.items():
            if times.max() > signal.times[-1] + 0.1 * np.ptp(record) and not signal.held:
                raise InputError(
                    f"The signal '{name}' ends at {signal.times[-1]:g} s, long before the data at "
                    f"{times.max():g} s. Check the unit of its time, or add its last value."
                )
        return start

    def _communication_points(self, fmu: Description, stops: Array) -> Array:
        capabilities = fmu.xml.coSimulation
        fixed = float(capabilities.fixedInternalStepSize or 0)
        own = fixed or fmu.default("stepSize")
        longest = self.step or max(own or 0, float(np.ptp(stops)) / STEPS)
        if (
            capabilities.canHandleVariableCommunicationStepSize
            and not capabilities.fixedInternalStepSize
        ):
            return subdivided(stops, longest)
        usual = float(np.median(np.diff(stops)))
        step = fixed or self.step or own
        return evenly_spaced(stops, step or usual / np.ceil(usual / longest), longest)


def _change(before: Array, after: Array) -> Array:
    change = after - before
    return change if np.abs(change).max() > NEGLIGIBLE * np.ptp(before) else np.zeros_like(change)


def _has_one_step(fmu: Description) -> bool:
    """Whether its maker has fixed the step, which is then part of the model."""
    capabilities = fmu.xml.coSimulation
    stated = fmu.default("stepSize") and not capabilities.canHandleVariableCommunicationStepSize
    return bool(capabilities.fixedInternalStepSize or stated)


def _as_input(variable: Variable) -> Input:
    relative = _convert_difference if variable.attribute("relativeQuantity") else None
    summary = variable.whole.description or ""
    return Input(variable.unit or None, None, variable.limits, summary, True, convert=relative)


def _convert_difference(value: float, source: str, target: str, difference: bool = False) -> float:
    return convert(value, source, target, difference=True)


def _summary(fmu: Description, experiment: Experiment, signals: dict[str, Signal]) -> str:
    """What was run, with the choices that were made for the user."""
    times = experiment.schedule.times
    text = f"{fmu.file.name} ran by {experiment.interface} from t = {times[0]:g} s"
    if experiment.interface == "co-simulation":
        text += f", in steps of up to {np.diff(times).max():.3g} s"
    for held, how in ((True, "held"), (False, "interpolated linearly")):
        if names := [name for name, signal in signals.items() if signal.held == held]:
            verb = "was" if len(names) == 1 else "were"
            text += f"; {', '.join(names)} {verb} {how} between samples"
    return f"{text}."
