"""A PEtab problem as a forward model, with the parameters, data and noise that it brings.

The search is over the parameters that the simulation depends on. Those that enter only the
observables are fitted to each simulation as it is made (hierarchical optimisation), and those that
enter only the noise belong to the noise model. So one call is one simulation of all conditions.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from svpen_core import Array, CallFailed, ForwardModel, Input, InputError, InputFile, Result, Setup

from ._files import Files, read_files
from ._noise import FormulaNoise
from ._scoring import Scoring
from ._simulator import Tolerances
from ._study import Study, study_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The error of a whole integration, in units of the tolerance of one step.
ACCUMULATED_ERROR = 10


class Petab(ForwardModel):
    """A PEtab problem. It brings its parameters, data and noise, so `[model]` is all it needs."""

    file: InputFile
    """The YAML file."""
    parameter_file: InputFile | None = None
    """A parameter table in place of the one that it names, such as that of an earlier fit."""
    random_start: NonNegativeInt | None = None
    """Draw the start from the initialization priors with this seed. By default the search starts
    at the nominal values."""
    relative_tolerance: PositiveFloat = 1e-9
    """Of the integrator, CVODE."""
    absolute_tolerance: PositiveFloat = 1e-16
    """Likewise."""
    max_steps: PositiveInt = 20_000
    """The most steps from one measured time to the next, after which a call has failed."""

    @cached_property
    def files(self) -> Files:
        return read_files(self.file, self.parameter_file)

    @cached_property
    def study(self) -> Study:
        return study_of(self.files)

    @property
    def tolerances(self) -> Tolerances:
        return Tolerances(self.relative_tolerance, self.absolute_tolerance, self.max_steps)

    @property
    def precision(self) -> float:
        return ACCUMULATED_ERROR * self.relative_tolerance

    @cached_property
    def starts(self) -> dict[str, float]:
        """Of all parameters that are estimated."""
        unknowns, rng = self.study.unknowns.items(), np.random.default_rng(self.random_start)
        drawn = self.random_start is not None
        return {name: unknown.start(rng.random() if drawn else None) for name, unknown in unknowns}

    def problem_tables(self, written: Mapping[str, Any]) -> dict[str, Any]:
        study = self.study
        noise = FormulaNoise.of(study, nominal=self.random_start is None)
        if named := study.names(study.noise.places).intersection(written.get("parameters", ())):
            raise InputError(f"{min(named)} enters the noise. Change it in the parameter table.")
        free = {name: u for name, u in study.unknowns.items() if name not in noise.fitted}
        if not (free or written.get("parameters")):
            raise InputError(
                "The parameter table estimates nothing that the observables depend on."
            )
        # The error holds the prior of a searched parameter only, and a posterior only its draws.
        read_out = study.names(study.observables.places) - study.dynamic
        searched = {name: u for name, u in free.items() if name not in read_out or u.prior}
        if written.get("posterior") or not self._moves(searched, written.get("parameters", {})):
            searched = free
        return {
            "parameters": {name: u.table(self.starts[name]) for name, u in searched.items()},
            "data": {
                "values": {name: study.measured[at].tolist() for name, at in study.rows.items()},
                "noise": noise,
                "correlated": False,
            },
        }

    def analyses(self) -> list[str]:
        return ["petab"]

    @staticmethod
    def _moves(searched: Mapping[str, Any], written: Mapping[str, Any]) -> bool:
        """Whether any of these is left to search for, beside what the problem file fixes."""
        return any(isinstance(written.get(name, ()), Mapping | list | tuple) for name in searched)

    def inputs(self) -> dict[str, Input]:
        study = self.study
        noise = study.names(study.noise.places)
        nominal = dict(zip(study.places, study.numbers.tolist(), strict=False))
        return {
            name: Input(None, None if name in study.unknowns else value, optional=True)
            for name, value in nominal.items()
            if name not in noise
        }

    def prepare(self, setup: Setup) -> None:
        study = self.study
        left = [name for name in study.unknowns if name not in setup.ranges]
        if missing := [name for name in left if name in study.dynamic]:
            raise InputError(f"The model needs the parameter {missing[0]}. Give bounds or a value.")
        self._profiled = [name for name in left if name in study.names(study.observables.places)]
        self._scoring = Scoring(study, left)
        self._simulated = None
        ranges = {name: setup.ranges[name] for name in study.dynamic if name in setup.ranges}
        if setup.free and all(low == high for low, high in ranges.values()):
            try:
                fixed = {name: low for name, (low, _) in ranges.items()}
                self._simulated = study.run(fixed, self.tolerances)
            except CallFailed as error:
                raise InputError(f"At the fixed values {error}") from None

    @property
    def simulates_once(self) -> bool:
        """Whether nothing that is free changes the simulation."""
        return self._simulated is not None

    def profiled(self) -> list[str]:
        return self._profiled

    def simulate(self, /, **state: float) -> dict[str, Array]:
        """The observables, and the value and conditional deviation of each profiled parameter."""
        study, simulated, fitted = self.study, self._simulated, {}
        if simulated is None:
            simulated = study.run(state, self.tolerances)
        values = study.values(self.starts | state, simulated)
        if self._profiled:
            values = self._scoring.fit(values, study.measured)
            deviations = self._scoring.deviations(values, study.measured)
            fitted = {n: np.array([values[study.places[n]], deviations[n]]) for n in self._profiled}
        return {name: values[study.predicted][at] for name, at in study.rows.items()} | fitted

    def first_guess(self, values: Array, noise: Array | None) -> dict[str, Array]:
        if self._profiled and not all(np.array_equal(row, self.study.measured) for row in values):
            raise InputError(
                f"{self._profiled[0]} is fitted to the measurements of the PEtab file. "
                "To fit other data, give it bounds under [parameters]."
            )
        return {}

    def remarks(self, result: Result) -> list[str]:
        found = result.log_likelihood
        return [] if found is None else [f"The log-likelihood is {found:.4f}."]

    def figures(self, result: Result) -> dict[str, "Figure"]:
        from ._figures import courses

        if result.observed is None or result.observed_names != tuple(self.study.rows):
            return {}
        figure = courses(self.study, result.observed, self._predicted(result))
        return {"Measurements (dots) and fit (lines), by condition": figure}

    def exports(self, result: Result) -> dict[str, str]:
        tables = {
            "parameters.tsv": self.study.fitted_table(result.state | result.noise_parameters),
            "simulations.tsv": self.study.simulation_table(self._predicted(result)),
        }
        return {
            name: table.to_csv(sep="\t", index=False, lineterminator="\n")
            for name, table in tables.items()
        }

    def _predicted(self, result: Result) -> Array:
        assert isinstance(result.output, dict)
        return np.hstack([result.output[name] for name in self.study.rows])

    def identity(self) -> dict[str, Any]:
        # The start changes no output, unless the model itself fits some parameters from there.
        starts = {name: self.starts[name] for name in self._profiled}
        return {"files": self.files, "tolerances": self.tolerances, "starts": starts}
