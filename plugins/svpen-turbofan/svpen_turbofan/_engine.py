"""One engine: what is known of it, and the jobs that it can do."""

import tomllib
from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from svpen_core import (
    Array,
    InputError,
    Result,
    Settings,
    Space,
    convert,
    match_case,
    override,
    read_text,
    unknown_name,
    validate,
)

from ._calibration import ASSUMED, calibrate, is_complete
from ._comparison import Noise, compare
from ._diagnosis import Diagnosis, explain
from ._events import follow
from ._gas_path import GasPath, ModelError
from ._inputs import SUSPECTS
from ._matching import Geometry
from ._off_design import INPUTS, SHOWN, readings_at
from ._outputs import DESIGN_SENSORS, UNITS
from ._points import Point, amount_and_unit, point_of
from ._readings import Format, Readings, blamed_on, read
from ._trend import Trend

FIGURES = (*DESIGN_SENSORS, "tsfc", "overall_pressure_ratio")
FEWEST_TESTS = 3


class ReadingsTable(Format):
    healthy: str | list[dict[str, Any]] | None = None
    """Readings of the engine when healthy: a file, or rows."""
    noise: str | dict[str, float | str] | None = None
    """Of one reading: a share such as "0.1 %", or a level for each sensor and for `others`."""


class EngineFile(Settings):
    parameters: dict[str, Any] = {}
    """Those of the model `huracan-off-design`."""
    design: dict[str, float | str] = {}
    """Figures at the design point."""
    readings: ReadingsTable = ReadingsTable()
    """The healthy engine's readings, their noise, and how to read files."""


class Engine:
    """A turbofan at any operating point, calibrated to what is known of it when first needed.

    Wherever readings are asked for, give a file, a list of rows by name, or columns by name.

    Parameters
    ----------
    parameters
        Those of the model `huracan-off-design`, as a `Problem` takes them. Any design parameter
        that is left out is fitted under a weak prior.
    design
        Figures at the design point, such as `thrust`, `fuel_flow` and `overall_pressure_ratio`.
    healthy
        Readings of the healthy engine. It is fitted to them, and a diagnosis is relative to them.
    noise
        Of one reading: a share such as "0.1 %", or a level for each sensor and for `others`.
    **reading
        How to read files: `columns`, `rpm`, and the options of `read_table`.
    """

    def __init__(
        self,
        parameters: Mapping[str, Any] | None = None,
        design: Mapping[str, Any] | None = None,
        healthy: Any = None,
        noise: Noise | None = None,
        **reading: Any,
    ) -> None:
        given = match_case(parameters or {}, INPUTS)
        if wrong := [name for name in given if name not in INPUTS]:
            raise unknown_name("parameter", wrong[0], INPUTS)
        self._parameters = {name: value for name, value in given.items() if name not in SUSPECTS}
        self._suspects = Space({n: value for n, value in given.items() if n in SUSPECTS}, SUSPECTS)
        if free := self._suspects.names:
            raise InputError(f"'{free[0]}' is found by a diagnosis. Give it a value, or an sd too.")
        self._design = {n: _figure(n, x) for n, x in match_case(design or {}, FIGURES).items()}
        self._noise, self._format = noise, validate(Format, reading, "[readings]")
        self.healthy = None if healthy is None else read(healthy, self._format, self._design)
        """The healthy readings, as they were read."""
        self._exact = is_complete(self._parameters) and not (self._design or self.healthy)
        if not (self._exact or self._design or self.healthy):
            raise InputError(
                "The engine has nothing to be fitted to. Give figures under [design] or healthy "
                "readings, or else fix every design parameter and the air_flow."
            )

    @staticmethod
    def from_file(
        path: str | PathLike[str], overrides: Mapping[str, Any] | None = None
    ) -> "Engine":
        """Read a TOML file with the tables `[parameters]`, `[design]` and `[readings]`.

        Parameters
        ----------
        path
            The file. The healthy readings that it names are relative to it.
        overrides
            Values for dotted keys, as with `--set`.
        """
        path = Path(path)
        try:
            table = tomllib.loads(read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{path} is not a valid engine file: {error}") from None
        override(table, overrides or {})
        file = validate(EngineFile, table, str(path))
        readings = dict(file.readings)
        if isinstance(readings["healthy"], str):
            readings["healthy"] = path.parent / Path(readings["healthy"]).expanduser()
        return Engine(file.parameters, file.design, **readings)

    @cached_property
    def calibration(self) -> Result | None:
        """The fit to the figures and the healthy readings; None if there are neither."""
        return None if self._exact else calibrate(self._parameters, self._design, self.healthy)

    @cached_property
    def state(self) -> dict[str, float]:
        """The value of every parameter."""
        if (fit := self.calibration) is None:
            return Space(ASSUMED | self._parameters, INPUTS).fixed | self._suspects.fixed
        return fit.problem.space.fixed | fit.state | self._suspects.fixed

    def run(self, **point: Any) -> dict[str, float]:
        """All outputs at one operating point.

        Parameters
        ----------
        **point
            One of `thrust`, `N1`, `fuel_flow` and `burner_temperature`; any of `altitude`, `mach`,
            `temperature_offset`, `ambient_pressure` and `ambient_temperature`; and any changes to
            simulate, such as `hpc_efficiency_change=-2` or `T25_bias=0.5`.
        """
        at, changes = _point_and_changes(point)
        state = self.state | changes
        return readings_at(self._geometry, state, at.condition(self._geometry, state))

    def predict(
        self, outputs: Sequence[str] = SHOWN, **point: Any
    ) -> dict[str, tuple[float, float, float]]:
        """For each output: its value at one operating point, and the ends of its 95 % interval.

        Parameters
        ----------
        outputs
            Their names.
        **point
            As for `run`.
        """
        (at, changes), best = _point_and_changes(point), self.run(**point)
        if wrong := [name for name in outputs if name not in best]:
            raise unknown_name("output", wrong[0], best)
        if (fit := self.calibration) is None:
            return {name: (best[name],) * 3 for name in outputs}
        if fit.verdict == "rejected":
            raise InputError(f"The calibration is rejected, so it predicts nothing. {fit.reason}")

        def values(**fitted: float) -> Array:
            state = self.state | {n: x for n, x in fitted.items() if n not in SUSPECTS} | changes
            geometry = Geometry(state)
            found = readings_at(geometry, state, at.condition(geometry, state))
            return np.array([found[name] for name in outputs])

        ends = zip(outputs, *fit.predict(values).interval, strict=True)
        return {name: (best[name], float(low), float(high)) for name, low, high in ends}

    def points(self, readings: Any) -> list[dict[str, float]]:
        """The operating point of each row, as `run` and `predict` take it.

        Parameters
        ----------
        readings
            They need hold no more than a throttle.
        """
        readings, inlet = self.read(readings), self.state["inlet_pressure_ratio"]
        return [point_of(readings.condition(row, inlet)) for row in range(len(readings))]

    def read(self, readings: Any) -> Readings:
        """Readings in the model's units, which any other method takes as they are.

        Parameters
        ----------
        readings
            Thrust and fuel flow in % are shares of those at the design point.
        """
        if isinstance(readings, Readings):
            return readings
        return read(readings, self._format, self._geometry.outputs | self._design)

    def diagnose(self, readings: Any) -> Diagnosis:
        """Weigh what may have changed in one test.

        Parameters
        ----------
        readings
            A row for each of its operating points.
        """
        readings = self.read(readings)
        if len(tests := readings.by_test()) > 1:
            raise InputError(f"These are {len(tests)} tests. Use diagnose_each or trend.")
        return next(iter(self.diagnose_each(readings).values()))

    def diagnose_each(self, readings: Any) -> dict[str, Diagnosis]:
        """The diagnosis of each test on its own, by its name.

        Parameters
        ----------
        readings
            With a column of tests, dates, cycles or hours.
        """
        readings, error = self.read(readings), self._model_error
        tests = readings.by_test().items()
        return {test: explain(self._compare(readings.take(rows), error)) for test, rows in tests}

    def trend(self, readings: Any) -> Trend:
        """Find the drifts and steps during a series of tests.

        Parameters
        ----------
        readings
            Without a column of tests, dates, cycles or hours, each row is a test.
        """
        readings = self.read(readings)
        tests = readings.by_test()
        if list(tests) == [""]:
            tests = {f"row {row + 1}": [row] for row in tests[""]}
        if len(tests) < FEWEST_TESTS:
            raise InputError(f"A trend needs {FEWEST_TESTS} tests or more, not {len(tests)}.")
        ordered = readings.take([row for rows in tests.values() for row in rows])
        starts = np.cumsum([0, *map(len, tests.values())])[:-1]
        times = ordered.times[starts]
        if not times[-1] > times[0]:
            times = np.arange(len(tests), dtype=float)
        # What was so before the first test is no event, so the model's error is left free.
        return follow(self._compare(ordered, None, exact=False), list(tests), starts, times)

    @cached_property
    def _geometry(self) -> Geometry:
        return Geometry(self.state)

    @cached_property
    def _model_error(self) -> ModelError | None:
        if self._exact:
            return None
        if self.healthy is None:
            raise InputError(
                "A diagnosis needs readings of this engine when healthy, under [readings] healthy: "
                "published figures do not fix its stations well enough. A trend needs none."
            )
        return self._compare(self.healthy, None, suspects={}).model_error()

    def _compare(
        self,
        readings: Readings,
        error: ModelError | None,
        exact: bool = True,
        suspects: Mapping[str, float] | None = None,
    ) -> GasPath:
        if self._noise is None:
            raise InputError(
                'State the noise of a reading under [readings], as in noise = "0.2 %".'
            )
        if suspects is None:
            suspects = {name: sd for name, (_, sd) in self._suspects.nuisance.items()}
        exact &= self._exact
        return compare(self._geometry, self.state, readings, self._noise, suspects, error, exact)


def _figure(name: str, written: Any) -> float:
    if name not in FIGURES:
        raise unknown_name("figure", name, FIGURES)
    with blamed_on(f"[design] {name}"):
        amount, unit = amount_and_unit(written)
        if not (amount := convert(amount, unit, UNITS.get(name, "")) if unit else amount) > 0:
            raise InputError("It must be above 0.")
    return amount


def _point_and_changes(written: Mapping[str, Any]) -> tuple[Point, dict[str, float]]:
    given = match_case(written, SUSPECTS)
    point = validate(Point, {n: x for n, x in given.items() if n not in SUSPECTS}, "The point")
    return point, Space({n: x for n, x in given.items() if n in SUSPECTS}, SUSPECTS).given
