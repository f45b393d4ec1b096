"""Where the fit of a design starts."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._equations.terms import Array
from .design import Design
from .fitting import Fitter, RigFit, Start
from .log import Log
from .misfit import blamed, strained
from .noise import Spectrum

_POOR = 0.03  # a fit with a larger misfit is no guide to the diffusivity


def diffusivities(log: Log) -> Array:
    """Their logarithms, from one that hardly acts within the record to one that acts in a step."""
    return np.arange(-4.5, np.log(2 / log.steps.min()))


def cold_start(log: Log) -> Start:
    """Every value at the centre of its prior, and the sensors as stated."""
    return Start({}, np.zeros(2 * len(log.x)), Spectrum.start(log))


def start_from(design: Design, parent: RigFit) -> Start:
    """The parent's state, with the best of a few guesses for what has several optima."""
    log, start = parent.point.response.log, parent.state
    if design.parts == parent.design.parts and design.inputs == parent.design.inputs:
        return start
    fitter = Fitter(design, log)
    # Sensors that have moved to mimic a new part would hold it at zero.
    moved = not design.parts < parent.design.parts and (strained(parent) or blamed(parent))
    if poor := moved or start.spectrum.misfit > _POOR:
        start = Start(start.values, 0 * start.errors, start.spectrum.with_misfit(_POOR))
    for name in fitter.names:
        if name.startswith("centre") and name not in parent.state.values:
            start = best_guess(fitter, start, name, np.linspace(0.1, 0.9, 5))
        if name == "peclet" and name not in parent.state.values and poor:
            start = best_guess(fitter, start, name, np.linspace(-3, 3, 5))
    # Without its static source, a steady profile passes for a slower diffusion.
    steady = "static" in design.parts - parent.design.parts
    if poor or steady:
        guesses = start.values["diffusivity"] + np.arange(-2, 6 if steady else 2)
        start = best_guess(fitter, start, "diffusivity", guesses)
    for name in fitter.names:
        if name.startswith("face") and name not in parent.state.values:
            start = best_guess(fitter, start, name, np.array([-0.8, 0, 0.8]), stepped=True)
    return start


def best_guess(
    fitter: Fitter, start: Start, name: str, guesses: Array, stepped: bool = False
) -> Start:
    """With the guess for one value that has the best evidence."""
    trials = (replace(start, values=start.values | {name: guess}) for guess in guesses)
    return min(trials, key=partial(evidence_at, fitter, stepped=stepped))


def evidence_at(fitter: Fitter, start: Start, stepped: bool = False) -> float:
    """Of a start as it stands, or after one linearised step."""
    point, state = fitter.begin(start)
    try:
        found = fitter.solve(point, state)
        if stepped:
            found = fitter.solve(point, state, fitter.slopes(point, state, found))
    except np.linalg.LinAlgError:
        return np.inf
    return found.misfit + found.log_determinant
