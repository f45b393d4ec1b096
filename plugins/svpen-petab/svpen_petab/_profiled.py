"""Puts the parameters that the model fits to each simulation into the result, with error bars.

Such a parameter follows the searched ones with the gradient G, and is also uncertain while they are
held. So its variance is G C G' plus that conditional variance, where C is their covariance.
"""

import math
from typing import Any

import numpy as np
from scipy.special import stdtrit

from svpen_core import Context, Finding, InputError

from ._model import Petab
from ._parameters import Unknown

BY_PARAMETER = ("uncertainty", "doubts", "intervals")
UPPER_QUANTILE = 0.975
ONE_SIMULATION = (
    "The simulation depends on no free parameter, so it ran once. The formulas were evaluated "
    "{} times."
)


class Profiled(Finding):
    """The model `petab` asks for this analysis by itself."""

    def __init__(self, context: Context) -> None:
        if not isinstance(model := context.search.problem.model, Petab):
            raise InputError("The analysis 'petab' goes with the model 'petab'.")
        self.search, self.model = context.search, model
        self.jacobians = context.jacobians
        self.earlier = [context.fields(row) for row in range(len(self.search.points))]

    def fields(self, row: int) -> dict[str, Any]:
        search, earlier = self.search, self.earlier[row]
        if not self.model.profiled():
            return {"calls": 1, "failures": 0} if self.model.simulates_once else {}
        found = {name: {**value} for name, value in earlier.items() if name in BY_PARAMETER}
        found["state"] = search.space.named(search.space.states(search.points[row]).tolist())
        for name in self.model.profiled():
            place = search.objective.layout.slices.get(name)
            value = float(search.outputs[row, place][0]) if place else math.nan
            found["state"][name], found["uncertainty"][name] = value, None
            if not (place and self.jacobians and "covariance" in earlier):
                found["doubts"][name] = next(iter(earlier["doubts"].values()))
                continue
            unknown, (deviation, cause) = self.model.study.unknowns[name], self._spread(row, place)
            if "intervals" in found:
                found["intervals"][name] = self._interval(unknown, value, deviation)
            if doubt := cause or _doubt(unknown, value, deviation):
                found["doubts"][name] = doubt
            else:
                found["uncertainty"][name] = deviation
        return found

    def notes(self, row: int) -> list[str]:
        return [ONE_SIMULATION.format(self.search.calls[row])] if self.model.simulates_once else []

    def _spread(self, row: int, place: slice) -> tuple[float, str]:
        """The standard deviation; or infinity, and why."""
        search, space, point = self.search, self.search.space, self.search.points[row]
        objective, covariance = search.objective, self.earlier[row]["covariance"]
        variance = search.outputs[row, place][1] ** 2
        if not objective.noise_stated:  # the most likely noise is too small by this much
            variance *= objective.n_observed / max(objective.dof, 1)
        assert self.jacobians
        scaled_gradient = self.jacobians[row][:, place.start]
        gradient = scaled_gradient / space.dvalue_dx(point)
        variance += gradient @ np.nan_to_num(covariance) @ gradient
        unresolved = np.isnan(covariance.diagonal()) & ~space.on_bound(point)
        # What the data do not fix may lie anywhere in its bounds, which are 1 apart.
        if (effects := np.where(unresolved, scaled_gradient**2, 0)).max() > variance:
            return math.inf, f"follows from {space.names[effects.argmax()]}, which has no error bar"
        return math.sqrt(variance), ""

    def _interval(self, unknown: Unknown, value: float, deviation: float) -> tuple[float, float]:
        objective = self.search.objective
        dof = math.inf if objective.noise_stated else max(objective.dof, 1)
        reach = float(stdtrit(dof, UPPER_QUANTILE)) * deviation
        low, high = value - reach, value + reach
        if unknown.log and reach < value:
            low, high = value * math.exp(-reach / value), value * math.exp(reach / value)
        return max(low, unknown.low), min(high, unknown.high)


def _doubt(unknown: Unknown, value: float, deviation: float) -> str:
    for side, bound in (("lower", unknown.low), ("upper", unknown.high)):
        if math.isclose(value, bound):
            return f"on its {side} bound"
    return "" if deviation < unknown.high - unknown.low else "the data do not fix it on its own"
