"""Nuisance parameters: fixed ones that are often a little off, and what that does to the answer.

One call for each gives its effect on the output. The linearised fit is then solved again with all
of them free, under Gaussian priors. The state stays the one that the simulator has confirmed, and
its error bars are widened to reach that fit.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._base.arrays import Array, Indices
from ..._inference.analysis import Context, Finding
from ..._inference.driver import Requests
from ..._inference.jacobian import Jacobians
from ..._numerics.covariance import invert_information
from ..._spec.solver import Search
from .laplace import LaplaceFit, widened
from .nuisance_probes import probes

# They matter if freeing them moves a parameter by a deviation, or widens its bar by this factor.
WIDER = 1.1
# Up to this many that matter have a note each. More share one, which names the strongest.
MOST_NOTES = 3
# A fall in chi-square of this much is evidence: odds of 20 for a cause, or against its rival.
EVIDENT = 6.0
# A linearised fit can leave this share of a large misfit, for which nothing else is to blame.
CURVED = 0.02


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

    @property
    def strength(self) -> float:
        return self.deviations**2 + self.factor**2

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
    tested: bool = True
    """False if the simulator failed, or the budget ended, before their effect was known."""


class NuisanceEffects(dict[int, Nuisance], Finding):
    """By observation, for those that have any."""

    def __init__(self) -> None:
        self.information: dict[int, Array] = {}
        """Of the unknowns and the nuisance parameters together, where those were tested."""
        self.gradients: dict[int, Array] = {}
        """Of half the chi-square, in the same way."""

    def fields(self, row: int) -> dict[str, Any]:
        effects = self[row].effects if row in self else []
        return {"nuisance": {effect.name: float(effect.value) for effect in effects}}

    def notes(self, row: int) -> list[str]:
        effects = self[row].effects if row in self else []
        if len(effects) <= MOST_NOTES:
            return [str(effect) for effect in effects]
        return [
            f"The error bars allow for {len(effects)} fixed parameters that may be off, which the "
            f"result lists under `nuisance`. `{max(effects, key=lambda e: e.strength).name}` "
            "matters most."
        ]

    def suspects(self, row: int, excess: float) -> list[int]:
        """The fewest that would take `excess` off chi-square if they were freed, by their places.

        The most telling are added one by one. Rivals of the last that do about as well follow it.
        """
        if row not in self.information:
            return []
        information, gradient = self.information[row], self.gradients[row]
        size = len(gradient) - (count := len(self[row].changes))

        def decrease(freed: list[int]) -> float:
            chosen = [*range(size), *(size + index for index in freed)]
            covariance = invert_information(information[np.ix_(chosen, chosen)]).covariance
            return float(gradient[chosen] @ covariance @ gradient[chosen])

        freed: list[int] = []
        enough = decrease(freed) + max(excess, EVIDENT)
        if decrease(list(range(count))) < enough:
            return []
        enough -= CURVED * excess
        while gains := {at: decrease([*freed, at]) for at in range(count) if at not in freed}:
            ranked = sorted(gains, key=lambda at: -gains[at])
            if (best := gains[ranked[0]]) >= enough:
                return freed + [at for at in ranked if gains[at] >= max(enough, best - EVIDENT)]
            freed.append(ranked[0])
        return freed


def nuisance_effects(context: Context) -> Requests[NuisanceEffects | None]:
    """What it would do to the answer if the fixed parameters that have an `sd` were freed."""
    search, fit, found = context.search, context.finding(LaplaceFit), NuisanceEffects()
    if not search.space.nuisance or fit is None or not context.jacobians:
        return None
    rows = np.array([row for row, place in fit.places.items() if fit.known[place]], dtype=np.intp)
    changes = yield from context.run(probes(search, rows))
    tested = np.zeros(len(rows), bool) if changes is None else ~np.isnan(changes).any(axis=(1, 2))
    unknown = np.full((search.space.size,) * 2, np.nan)
    for row in rows[~tested].tolist():
        found[row] = Nuisance([], unknown, unknown[:0], unknown[0, :1], tested=False)
    if changes is not None and len(rows := rows[tested]):
        freed = _Freed(search, fit, context.jacobians, rows, changes[tested])
        found.update(zip(rows.tolist(), freed.all(), strict=True))
        found.information.update(zip(rows.tolist(), freed.information, strict=True))
        found.gradients.update(zip(rows.tolist(), freed.gradient, strict=True))
    return found


class _Freed:
    """The linearised fits, with a choice of their nuisance parameters free; a row for each."""

    def __init__(
        self, search: Search, fit: LaplaceFit, jacobians: Jacobians, rows: Indices, changes: Array
    ) -> None:
        objective, self.space, self.changes = search.objective, search.space, changes
        places, size = [fit.places[row] for row in rows.tolist()], search.space.size
        jacobian = np.array([jacobians[row] for row in rows.tolist()])
        design = objective.weighted_jacobian(np.concatenate([jacobian, changes], axis=1), rows)
        residual = objective.working_residuals(search.outputs[rows], rows)
        self.information, self.gradient = design @ design.mT, np.matvec(design, residual)
        if not objective.noise_stated:  # what is left once all are free is the noise
            multiples = np.matvec(invert_information(self.information).covariance, self.gradient)
            left = residual - np.vecmat(multiples, design)
            spare = np.maximum(objective.dofs[rows] - changes.shape[1], 1)
            variance = np.maximum(np.vecdot(left, left) / spare, 1e-300)
            self.information /= variance[:, None, None]
            self.gradient /= variance[:, None]
        priors, pull = search.space.prior_terms(search.points[rows])
        self.information[:, :size, :size] += priors
        self.information[:, size:, size:] += np.eye(changes.shape[1])
        self.gradient[:, :size] += pull
        self.step, self.covariance = self._solved([])
        self.usable = ~fit.unresolved[places] & (self.covariance.diagonal(0, 1, 2) > 0)

    def _solved(self, freed: list[int]) -> tuple[Array, Array]:
        chosen = [*range(self.space.size), *(self.space.size + index for index in freed)]
        covariance = invert_information(self.information[:, chosen][..., chosen]).covariance
        return -np.matvec(covariance, self.gradient[:, chosen]), covariance

    def _effects(self, index: int, name: str) -> list[Effect | None]:
        """Of freeing this one alone, where that matters."""
        (step, covariance), variances = self._solved([index]), self.covariance.diagonal(0, 1, 2)
        deviations = np.where(self.usable, np.abs(step[:, :-1] - self.step) / np.sqrt(variances), 0)
        factors = np.where(
            self.usable, np.sqrt(covariance.diagonal(0, 1, 2)[:, :-1] / variances), 1
        )
        at = np.arange(len(step)), np.argmax(deviations**2 + factors**2, axis=1)
        values = self.space.fixed[name] + step[:, -1] * self.space.nuisance[name][1]
        columns = (column.tolist() for column in (values, at[1], deviations[at], factors[at]))
        return [
            None
            if far < 1 and wide < WIDER
            else Effect(name, value, self.space.names[worst], far, wide)
            for value, worst, far, wide in zip(*columns, strict=True)
        ]

    def all(self) -> list[Nuisance]:
        names, size = list(self.space.nuisance), self.space.size
        singly = zip(*map(self._effects, range(len(names)), names), strict=True)
        effects = [list(filter(None, own)) for own in singly]
        shift, covariance = self._solved(list(range(len(names))))
        shift[:, :size] -= self.step
        extra = widened(covariance[:, :size, :size] - self.covariance, shift[:, :size])
        harmless = [not own for own in effects]
        shift[harmless] = extra[harmless] = 0
        return list(map(Nuisance, effects, extra, self.changes, shift))
