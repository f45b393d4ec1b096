"""Nuisance parameters: fixed ones that are often a little off, and what that does to the answer.

One call for each gives its effect on the output. The linearised fit is then solved again with all
of them free, under Gaussian priors. The state stays the one that the simulator has confirmed, and
its error bars are widened to reach that fit.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Array, Indices, Mask
from .._inference.analysis import Context, Finding
from .._inference.driver import Requests
from .._numerics.covariance import invert_information
from .._spec.solver import Ask, Search, Steps
from .laplace import LaplaceFit, prior_terms, widened

# They matter if freeing them moves a parameter by a deviation, or widens its bar by this factor.
WIDER = 1.1


@dataclass
class Effect:
    """Of freeing one nuisance parameter, on the free parameter that feels it most."""

    name: str
    value: float
    """Where it would go."""
    parameter: str
    deviations: float
    """How far that parameter would move."""
    factor: float
    """How many times wider its error bar would be."""

    def __str__(self) -> str:
        name, deviations = f"`{self.name}`", float(f"{self.deviations:.2g}")
        finding = f"{name} may be off, which widens {self.parameter}'s bar {self.factor:.2g} times."
        if deviations >= 1:
            finding = f"Freeing {name} moves {self.parameter} by {deviations:g} deviation"
            finding += "s" if deviations > 1 else ""
            finding += f", and itself to {self.value:.4g}."
        return f"{finding} The error bars include that."


@dataclass
class Nuisance:
    effects: list[Effect]
    """Of those that matter."""
    covariance: Array
    """What they add, in scaled coordinates."""
    changes: Array
    """Of the output, for one deviation of each."""
    shift: Array
    """If any matters: of the unknowns and of themselves, in deviations, when all are freed."""
    decrease: float = 0.0
    """By how much chi-square would fall if all were freed."""
    tested: bool = True
    """False if the simulator failed, or the budget ended, before their effect was known."""


class NuisanceEffects(dict[int, Nuisance], Finding):
    """By observation, for those that have any."""

    def __init__(self) -> None:
        self.information: dict[int, Array] = {}
        """Of the unknowns and the nuisance parameters together, where those were tested."""

    def fields(self, row: int) -> dict[str, Any]:
        effects = self[row].effects if row in self else []
        return {"nuisance": {effect.name: float(effect.value) for effect in effects}}

    def notes(self, row: int) -> list[str]:
        return [str(effect) for effect in self[row].effects] if row in self else []


def nuisance_effects(context: Context) -> Requests[NuisanceEffects | None]:
    """What it would do to the answer if the fixed parameters that have an `sd` were freed."""
    search, fit, found = context.search, context.finding(LaplaceFit), NuisanceEffects()
    if not search.space.nuisance or fit is None or not context.jacobians:
        return None
    rows = np.array([row for row, place in fit.places.items() if fit.known[place]], dtype=np.intp)
    changes = yield from context.run(_probes(search, rows))
    for index, row in enumerate(rows.tolist()):
        if changes is None or np.isnan(changes[index]).any():
            unknown = np.full((search.space.size,) * 2, np.nan)
            found[row] = Nuisance([], unknown, unknown[:0], unknown[0, :1], tested=False)
            continue
        usable = ~(fit.unresolved[fit.places[row]])
        freed = _Freed(search, row, context.jacobians[row], changes[index], usable)
        found[row], found.information[row] = freed.all(), freed.information
    return found


def _probes(search: Search, rows: Indices) -> Steps[Array]:
    """The change of the output for one deviation of each: (rows, parameters, outputs)."""
    changes = np.full((len(rows), len(search.space.nuisance), search.outputs.shape[1]), np.nan)
    for index, (name, (probe, sd)) in enumerate(search.space.nuisance.items()):
        value = search.space.fixed[name]
        for tried in (probe, 2 * value - probe):  # the other side, where the first fails
            if len(open_ := rows[lacking := np.isnan(changes[:, index, 0])]):
                tell = yield Ask(search.points[open_], open_, scored=False, fixed={name: tried})
                change = tell.outputs - search.outputs[open_]
                changes[lacking, index] = change * sd / (tried - value)
    return changes


class _Freed:
    """The linearised fit of one observation, with a choice of its nuisance parameters free."""

    def __init__(
        self, search: Search, row: int, jacobian: Array, changes: Array, usable: Mask
    ) -> None:
        objective, self.space, self.usable = search.objective, search.space, usable
        self.changes = changes
        design = objective.weighted_jacobian(np.vstack([jacobian, changes])[None], row)[0]
        residual = objective.working_residuals(search.outputs[[row]], row)[0]
        variance = 1.0
        if not objective.noise_stated:  # what is left once all are free is the noise
            left = residual - np.linalg.lstsq(design.T, residual)[0] @ design
            variance = max(left @ left / max(objective.dofs[row] - len(changes), 1), 1e-300)
        (priors,), (pull,) = prior_terms(search, search.points[[row]])
        size = self.space.size
        self.information = design @ design.T / variance + np.diag([0] * size + [1] * len(changes))
        self.information[:size, :size] += priors
        self.gradient = design @ residual / variance + np.append(pull, np.zeros(len(changes)))
        self.step, self.covariance = self._solved([])

    def _solved(self, freed: list[int]) -> tuple[Array, Array]:
        chosen = [*range(self.space.size), *(self.space.size + index for index in freed)]
        covariance = invert_information(self.information[np.ix_(chosen, chosen)]).covariance
        return -covariance @ self.gradient[chosen], covariance

    def _effect(self, index: int, name: str) -> Effect | None:
        (step, covariance), variances = self._solved([index]), self.covariance.diagonal()
        usable = self.usable & (variances > 0)
        deviations = np.where(usable, np.abs(step[:-1] - self.step) / np.sqrt(variances), 0)
        factors = np.where(usable, np.sqrt(covariance.diagonal()[:-1] / variances), 1)
        worst = int(np.argmax(deviations**2 + factors**2))
        if deviations[worst] < 1 and factors[worst] < WIDER:
            return None
        value = self.space.fixed[name] + step[-1] * self.space.nuisance[name][1]
        return Effect(name, value, self.space.names[worst], deviations[worst], factors[worst])

    def all(self) -> Nuisance:
        names, size = list(self.space.nuisance), self.space.size
        if not (effects := list(filter(None, map(self._effect, range(len(names)), names)))):
            return Nuisance([], np.zeros((size, size)), self.changes, np.zeros(size + len(names)))
        step, covariance = self._solved(list(range(len(names))))
        extra = covariance[:size, :size] - self.covariance
        decrease = self.step @ self.gradient[:size] - step @ self.gradient
        shift = step - np.pad(self.step, (0, len(names)))
        return Nuisance(effects, widened(extra, shift[:size]), self.changes, shift, float(decrease))
