"""The two things to do with a PEtab file in Python."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from svpen_core import CallFailed, InputError, Problem, unknown_name, validate

from ._model import Petab


def load(file: str | Path, **settings: Any) -> Problem:
    """A PEtab problem with its data, ready for `svpen_core.solve`.

    Parameters
    ----------
    file
        The YAML file.
    **settings
        Those of the model `petab`, such as `random_start`, and those at the top of a problem file,
        such as `budget`.
    """
    own = {key: settings.pop(key) for key in Petab.model_fields if key in settings}
    return Problem.from_file(None, {"model": {"use": "petab", "file": file, **own}, **settings})


@dataclass(frozen=True)
class Simulation:
    """A PEtab problem at one set of parameters."""

    log_likelihood: float
    """Of the measurements, without the priors."""
    chi2: float
    """The sum of the squared residuals, on the observables' scales and in units of their noise."""
    table: pd.DataFrame
    """The measurement table, with the column `simulation` in place of `measurement`."""


def simulate(
    file: str | Path, parameters: Mapping[str, float] | None = None, **settings: Any
) -> Simulation:
    """Simulate all conditions of a PEtab problem, and compare them with its measurements.

    Parameters
    ----------
    file
        The YAML file.
    parameters
        Plain values by ID, whatever their scale. All others take their nominal value.
    **settings
        Those of the model `petab`, such as `relative_tolerance`.
    """
    model = validate(Petab, {"file": file, **settings}, "The model 'petab'")
    study, given = model.study, parameters or {}
    if unknown := [name for name in given if name not in study.places]:
        raise unknown_name("parameter", unknown[0], study.places)
    numbers = study.with_parameters(given)
    if missing := [name for name, place in study.places.items() if math.isnan(numbers[place])]:
        raise InputError(f"The parameter table has no nominalValue for {', '.join(missing)}.")
    with np.errstate(all="ignore"):
        try:
            values = study.values(given, study.run(given, model.tolerances))
        except CallFailed as error:
            raise InputError(f"At these values {error}") from None
        predicted, sigma = values[study.predicted], study.noise(values)
        z = study.distributions.difference(study.measured, predicted, least=0) / sigma
        densities = study.distributions.log_density(study.measured, predicted, sigma)
    return Simulation(float(densities.sum()), float(z @ z), study.simulation_table(predicted))
