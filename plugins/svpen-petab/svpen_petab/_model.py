"""A PEtab problem as a forward model, with the parameters, data and noise that it brings.

The search is over the parameters that the simulation depends on. Those that enter only the
observables are fitted to each simulation as it is made (hierarchical optimisation), and those that
enter only the noise belong to the noise model. So one call is one simulation of all conditions.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from svpen_core import Array, ForwardModel, Input, InputError, InputFile, Setup

from ._files import Files, read_files
from ._noise import FormulaNoise
from ._scoring import Scoring
from ._simulator import Tolerances
from ._study import Study, study_of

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
    relative_tolerance: PositiveFloat = 1e-8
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

    @cached_property
    def noise_parameters(self) -> list[str]:
        """The estimated parameters that enter nothing but the noise."""
        study = self.study
        own = study.names(study.noise.places - study.observables.places) - study.dynamic
        return [name for name in study.unknowns if name in own]

    def problem_tables(self, written: Mapping[str, Any]) -> dict[str, Any]:
        study = self.study
        shared = study.names(study.noise.places).intersection(study.unknowns)
        if (
            shared - set(self.noise_parameters)
            or max(study.noise.places, default=0) >= study.predicted.stop
        ):
            raise InputError("A noise that depends on the simulation is not supported.")
        free = {n: u for n, u in study.unknowns.items() if n not in self.noise_parameters}
        read_out = study.names(study.observables.places) - study.dynamic
        searched = {n: u for n, u in free.items() if n not in read_out or u.prior}
        if not searched or written.get("posterior"):
            searched = free
        return {
            "parameters": {name: u.table(self.starts[name]) for name, u in searched.items()},
            "data": {
                "values": {name: study.measured[at].tolist() for name, at in study.rows.items()},
                "noise": FormulaNoise.of(study, self._noise_starts()),
                "correlated": False,
            },
        }

    def _noise_starts(self) -> dict[str, float]:
        """Without nominal values, the noise starts as wide as the data of its observables."""
        study, names = self.study, self.noise_parameters
        given = self.random_start is None and all(study.unknowns[n].nominal > 0 for n in names)
        values = np.concatenate([study.with_parameters(self.starts), study.measured])
        if names and not given:
            for rows in study.rows.values():
                values[study.predicted][rows] = study.measured[rows].mean()
            values = Scoring(study, names, simulated=False).fit(values, study.measured)
        return {name: float(values[study.places[name]]) for name in names}

    def inputs(self) -> dict[str, Input]:
        study = self.study
        noise = study.names(study.noise.places)
        return {
            name: Input(None, optional=True)
            if name in study.unknowns
            else Input(None, float(study.numbers[place]))
            for name, place in study.places.items()
            if name not in noise
        }

    def prepare(self, setup: Setup) -> None:
        study = self.study
        left = [n for n in study.unknowns if n not in setup.ranges]
        if missing := [name for name in left if name in study.dynamic]:
            raise InputError(f"The model needs the parameter {missing[0]}. Give bounds or a value.")
        self._profiled = [name for name in left if name not in self.noise_parameters]
        self._scoring = Scoring(study, left) if self._profiled else None

    def simulate(self, /, **state: float) -> dict[str, Array | float]:
        study = self.study
        values = study.simulate(self.starts | state, self.tolerances)
        if self._scoring:
            values = self._scoring.fit(values, study.measured)
        observables = {name: values[study.predicted][at] for name, at in study.rows.items()}
        return observables | {name: values[study.places[name]] for name in self._profiled}

    def first_guess(self, values: Array, noise: Array | None) -> dict[str, Array]:
        if self._profiled and not all(np.array_equal(row, self.study.measured) for row in values):
            raise InputError(
                f"{self._profiled[0]} is fitted to the measurements of the PEtab file. "
                "To fit other data, give it bounds under [parameters]."
            )
        return {}

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"files": self.files}
