"""Nuisance parameters: fixed ones that are often a little off, and what that does to the answer.

One call for each gives its effect on the output. The linearised fit is then solved again with all
of them free, under Gaussian priors. The state stays the one that the simulator has confirmed, and
its error bars are widened to reach that fit.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._base.arrays import Array, Indices, Mask
from ..._base.parameters.space import Space
from ..._inference.analysis import Context, Finding
from ..._inference.driver import Requests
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
# Nor can it rank two causes whose gains differ by less.
CURVED = 0.1
# What makes a fit fail is further off than usual, so suspects get this many times their deviation.
FAR_OFF = 10.0
# So many numbers of the changes are worked on at once, which keeps them in the processor's cache.
CHUNK_NUMBERS = 2**16


class Effect(NamedTuple):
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
class NuisanceEffects(Finding):
    """Every array has a row for each observation in `places`."""

    places: dict[int, int]
    """By observation, for those whose nuisance parameters were tried."""
    untested: list[int]
    """The simulator failed, or the budget ended, before their effect was known."""
    changes: Array
    """Of the output, for one deviation of each."""
    information: Array
    """Of the unknowns and the nuisance parameters together, the latter in deviations."""
    gradient: Array
    """Of half the chi-square, in the same way."""
    extra: Array
    """What freeing them adds to the covariance of both, with the shift if that matters."""
    effects: list[list[Effect]]
    """Of those that matter."""

    def added(self, fit: LaplaceFit) -> Array:
        """To the fit's covariances: nothing where none matters, and NaN where that is not known."""
        added, size = np.zeros(fit.covariance.shape), fit.covariance.shape[1]
        matter = [place for place, own in enumerate(self.effects) if own]
        added[self.places_in(fit)[matter]] = self.extra[matter, :size, :size]
        added[[fit.places[row] for row in self.untested]] = np.nan
        return added

    def places_in(self, fit: LaplaceFit) -> Indices:
        return np.array([fit.places[row] for row in self.places], dtype=np.intp)

    def _effects(self, row: int) -> list[Effect]:
        return self.effects[self.places[row]] if row in self.places else []

    def fields(self, row: int) -> dict[str, Any]:
        return {"nuisance": {effect.name: effect.value for effect in self._effects(row)}}

    def notes(self, row: int) -> list[str]:
        if len(effects := self._effects(row)) <= MOST_NOTES:
            return [*map(str, effects)]
        return [
            f"The error bars allow for {len(effects)} fixed parameters that may be off, which the "
            f"result lists under `nuisance`. `{max(effects, key=lambda e: e.strength).name}` "
            "matters most."
        ]

    def suspects(self, row: int, excess: float) -> list[int]:
        """The fewest that would take `excess` off chi-square if they were freed, by their places.

        The most telling are added one by one. Rivals of the last that do about as well follow it.
        """
        if (place := self.places.get(row)) is None:
            return []
        information, gradient = self.information[place], self.gradient[place]
        size = len(gradient) - (count := self.changes.shape[1])
        information = information - np.diag([0] * size + [1 - FAR_OFF**-2] * count)

        def decrease(freed: list[int]) -> float:
            chosen = [*range(size), *(size + index for index in freed)]
            covariance = invert_information(information[np.ix_(chosen, chosen)]).covariance
            return float(gradient[chosen] @ covariance @ gradient[chosen])

        freed: list[int] = []
        enough = decrease(freed) + max((1 - CURVED) * excess, EVIDENT)
        if decrease(list(range(count))) < enough:
            return []
        while gains := {at: decrease([*freed, at]) for at in range(count) if at not in freed}:
            ranked = sorted(gains, key=lambda at: -gains[at])
            if (best := gains[ranked[0]]) >= enough:
                close = max(CURVED * (best - (before := decrease(freed))), EVIDENT)
                least = max(best - close, (before + best) / 2)
                return freed + [at for at in ranked if gains[at] >= least]
            freed.append(ranked[0])
        return freed


def nuisance_effects(context: Context) -> Requests[NuisanceEffects | None]:
    """What it would do to the answer if the fixed parameters that have an `sd` were freed."""
    search, fit, space = context.search, context.finding(LaplaceFit), context.search.space
    if not space.nuisance or fit is None or not context.jacobians or not fit.known.any():
        return None
    rows, unresolved = np.array([*fit.places])[fit.known], fit.unresolved[fit.known]
    jacobians = np.array([context.jacobians[row] for row in rows.tolist()])
    if (changes := (yield from context.run(probes(search, rows, jacobians)))) is None:
        changes = np.full((len(rows), len(space.nuisance), 1), np.nan)
    failed = np.isnan(changes[..., 0]).any(axis=1)
    untested = rows[failed].tolist()
    if failed.all():
        none = np.empty((0, *(space.size + len(space.nuisance),) * 2))
        return NuisanceEffects({}, untested, changes[:0], none, none[:, 0], none, [])
    if untested:
        rows, unresolved = rows[~failed], unresolved[~failed]
        jacobians, changes = jacobians[~failed], changes[~failed]
    step = max(CHUNK_NUMBERS // changes[0].size, 1)
    chunks = [slice(first, first + step) for first in range(0, len(rows), step)]
    fits = [_joint_fit(search, rows[at], jacobians[at], changes[at]) for at in chunks]
    information, gradient = map(np.concatenate, zip(*fits, strict=True))
    freed = _Freed(space, information, gradient)
    effects = freed.effects(unresolved)
    # A tied parameter may follow one of them directly, however little the free ones do.
    followed = any(space.tied.roots(name) & space.nuisance.keys() for name in space.tied)
    extra = freed.extra(np.array([bool(own) or followed for own in effects]))
    places = {row: place for place, row in enumerate(rows.tolist())}
    return NuisanceEffects(places, untested, changes, information, gradient, extra, effects)


def _joint_fit(
    search: Search, rows: Indices, jacobians: Array, changes: Array
) -> tuple[Array, Array]:
    """The information and the gradient of the unknowns and the nuisance parameters together."""
    objective, size, count = search.objective, search.space.size, len(search.space.nuisance)
    design = objective.weighted_jacobian(np.concatenate([jacobians, changes], axis=1), rows)
    residual = objective.working_residuals(search.outputs[rows], rows)
    information, gradient = design @ design.mT, np.matvec(design, residual)
    if not objective.noise_stated:  # what is left once all are free is the noise
        multiples = np.matvec(invert_information(information).covariance, gradient)
        left = residual - np.vecmat(multiples, design)
        spare = np.maximum(objective.dofs[rows] - count, 1)
        variance = np.maximum(np.vecdot(left, left) / spare, 1e-300)
        information /= variance[:, None, None]
        gradient /= variance[:, None]
    priors, pull = search.space.prior_terms(search.points[rows])
    information[:, :size, :size] += priors
    information[:, size:, size:] += np.eye(count)
    gradient[:, :size] += pull
    return information, gradient


class _Freed:
    """Fits of the nuisance parameters, which the unknowns follow (the Schur complement)."""

    def __init__(self, space: Space, information: Array, gradient: Array) -> None:
        self.space, size, unit = space, space.size, np.eye(len(space.nuisance))
        covariance = invert_information(information[:, :size, :size]).covariance
        self.variances, coupling = covariance.diagonal(0, 1, 2), information[:, size:, :size]
        self.follow = -coupling @ covariance
        """The move of the unknowns for one deviation of each."""
        self.information = information[:, size:, size:] + self.follow @ coupling.mT
        # Rounding must not take away what the prior tells.
        self.information += unit * np.maximum(1 - self.information, 0)
        self.gradient = gradient[:, size:] + np.matvec(self.follow, gradient[:, :size])

    def effects(self, unresolved: Mask) -> list[list[Effect]]:
        """For each fit, the effects of freeing each one alone, where that matters."""
        space, precision = self.space, self.information.diagonal(0, 1, 2)
        usable, steps = ~unresolved & (self.variances > 0), -self.gradient / precision
        moves = np.abs(self.follow) / np.sqrt(np.where(usable, self.variances, np.inf))[:, None]
        deviations = moves.max(axis=2) * np.abs(steps)
        factors = np.sqrt(1 + moves.max(axis=2) ** 2 / precision)
        names, sds = [*space.nuisance], [sd for _, sd in space.nuisance.values()]
        values = [space.fixed[name] for name in names] + steps * sds
        at = ((deviations >= 1) | (factors >= WIDER)).nonzero()
        columns = *at, values[at], moves.argmax(axis=2)[at], deviations[at], factors[at]
        found: list[list[Effect]] = [[] for _ in steps]
        for place, index, value, worst, *sizes in zip(*(c.tolist() for c in columns), strict=True):
            found[place].append(Effect(names[index], value, space.names[worst], *sizes))
        return found

    def extra(self, shifted: Mask) -> Array:
        """The covariance that freeing them all adds; with their shift in the `shifted` fits."""
        covariance = invert_information(self.information).covariance
        unit = np.broadcast_to(np.eye(covariance.shape[1]), covariance.shape)
        both = np.concatenate([self.follow, unit], axis=2)
        shift = -np.vecmat(np.matvec(covariance, self.gradient), both) * shifted[:, None]
        return widened(both.mT @ covariance @ both, shift)
