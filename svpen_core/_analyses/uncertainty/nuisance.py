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
from ..._numerics.covariance import gram, pseudo_inverse
from ..._spec.solver import Search
from .laplace import LaplaceFit, widened
from .nuisance_probes import Changes, probes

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

INCLUDED = "The error bars include that."


class Effects(NamedTuple):
    """Of freeing one nuisance parameter alone, where that matters; those of a fit lie together."""

    ends: list[int]
    """Where those of each fit begin, and the end of the last."""
    names: list[str]
    values: list[float]
    """Where it would go."""
    notes: list[str]
    strengths: Array
    matter: Mask
    """The fits that have any."""


def _note(name: str, value: float, felt_by: str, deviations: float, factor: float) -> str:
    """How far the free parameter that feels it most would move, or how its error bar would grow."""
    if (deviations := float(f"{deviations:.2g}")) >= 1:
        move = f"{deviations:g} deviation{'s' if deviations > 1 else ''}"
        return f"Freeing `{name}` moves {felt_by} by {move}, and itself to {value:.4g}. {INCLUDED}"
    return f"`{name}` may be off, which widens {felt_by}'s bar {factor:.2g} times. {INCLUDED}"


@dataclass
class NuisanceEffects(Finding):
    """Every array has a row for each observation in `places`."""

    places: dict[int, int]
    """By observation, for those whose nuisance parameters were tried."""
    places_in_fit: Indices
    """The place of each in the `LaplaceFit`."""
    untested: list[int]
    """The simulator failed, or the budget ended, before their effect was known."""
    changes: Changes
    """Of the output, for one deviation of each."""
    information: Array
    """Of the unknowns and the nuisance parameters together, the latter in deviations."""
    gradient: Array
    """Of half the chi-square, in the same way."""
    extra: Array
    """What freeing them adds to the covariance of both, with the shift if that matters."""
    effects: Effects

    def added(self, fit: LaplaceFit) -> Array:
        """To the fit's covariances: nothing where none matters, and NaN where that is not known."""
        added, size = np.zeros(fit.covariance.shape), fit.covariance.shape[1]
        matter = self.effects.matter
        added[self.places_in_fit[matter]] = self.extra[matter, :size, :size]
        added[[fit.places[row] for row in self.untested]] = np.nan
        return added

    def _own(self, row: int) -> slice:
        """An observation's part of the effects."""
        place, ends = self.places.get(row), self.effects.ends
        return slice(0) if place is None else slice(ends[place], ends[place + 1])

    def fields(self, row: int) -> dict[str, Any]:
        effects, own = self.effects, self._own(row)
        return {"nuisance": dict(zip(effects.names[own], effects.values[own], strict=True))}

    def notes(self, row: int) -> list[str]:
        effects, own = self.effects, self._own(row)
        if len(notes := effects.notes[own]) <= MOST_NOTES:
            return notes
        strongest = effects.names[own][effects.strengths[own].argmax()]
        return [
            f"The error bars allow for {len(notes)} fixed parameters that may be off, which the "
            f"result lists under `nuisance`. `{strongest}` matters most."
        ]

    def suspects(self, row: int, excess: float, outwards: Array) -> list[int]:
        """The fewest that would take `excess` off chi-square if they were freed, by their places.

        The most telling are added one by one. Rivals of the last that do about as well follow it.
        They must do it within the bounds, where wider bounds or a longer search alone would not.
        `outwards` is 1 for an unknown on its upper bound, -1 on its lower, and 0 elsewhere.
        """
        if (place := self.places.get(row)) is None:
            return []
        information, gradient = self.information[place], self.gradient[place]
        size = len(gradient) - (count := self.changes.probed.shape[1])
        information = information - np.diag([0] * size + [1 - FAR_OFF**-2] * count)
        outwards = np.r_[outwards, np.zeros(count)]

        def step(chosen: Indices) -> Array:
            return -pseudo_inverse(information[np.ix_(chosen, chosen)]) @ gradient[chosen]

        def decrease(freed: list[int]) -> float:
            chosen = np.array([*range(size), *(size + index for index in freed)])
            chosen = chosen[step(chosen) * outwards[chosen] <= 0]
            return float(-gradient[chosen] @ step(chosen)) if len(chosen) else 0.0

        freed: list[int] = []
        unbounded = float(-gradient[:size] @ step(np.arange(size)))
        enough = unbounded + max((1 - CURVED) * (excess - unbounded), EVIDENT)
        if unbounded >= excess or decrease(list(range(count))) < enough:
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
    known = fit.known.nonzero()[0]
    rows = np.array([*fit.places])[known]
    if (changes := (yield from context.run(probes(search, rows, context.jacobians)))) is None:
        changes = Changes(np.full((len(rows), len(space.nuisance), 1), np.nan))
    if untested := rows[failed := changes.failed].tolist():
        rows, known, changes = rows[~failed], known[~failed], Changes(changes[~failed])
    if not len(rows):
        none = np.empty((0, *(space.size + len(space.nuisance),) * 2))
        effects = Effects([0], [], [], [], np.empty(0), np.empty(0, dtype=bool))
        return NuisanceEffects({}, known, untested, changes, none, none[:, 0], none, effects)
    step = max(CHUNK_NUMBERS // changes.probed[0].size, 1)
    chunks = [slice(first, first + step) for first in range(0, len(rows), step)]
    fits = [_at_best(search, fit, known[at], rows[at], changes[at]) for at in chunks]
    information, gradient = map(np.concatenate, zip(*fits, strict=True))
    freed = _Freed(space, information, gradient)
    effects = freed.effects(fit.unresolved[known])
    # A tied parameter may follow one of them directly, however little the free ones do.
    followed = any(space.tied.roots(name) & space.nuisance.keys() for name in space.tied)
    extra = freed.extra(effects.matter | followed)
    places = {row: place for place, row in enumerate(rows.tolist())}
    return NuisanceEffects(places, known, untested, changes, information, gradient, extra, effects)


def _at_best(
    search: Search, fit: LaplaceFit, places: Indices, rows: Indices, changes: Array
) -> tuple[Array, Array]:
    run = search.points[rows], fit.jacobian[places], fit.residuals[places]
    return joint_fit(search, rows, *run, changes)


def joint_fit(
    search: Search, rows: Indices, points: Array, jacobian: Array, residual: Array, changes: Array
) -> tuple[Array, Array]:
    """The information and the gradient of the unknowns and the nuisance parameters together."""
    objective, size, count = search.objective, search.space.size, len(search.space.nuisance)
    design = np.concatenate([jacobian, objective.weighted_jacobian(changes, rows)], axis=1)
    information, gradient = gram(design), np.matvec(design, residual)
    if not objective.noise_stated:  # what is left once all are free is the noise
        multiples = np.matvec(pseudo_inverse(information), gradient)
        left = residual - np.vecmat(multiples, design)
        spare = np.maximum(objective.dofs[rows] - count, 1)
        variance = np.maximum(np.vecdot(left, left) / spare, 1e-300)
        information /= variance[:, None, None]
        gradient /= variance[:, None]
    priors, pull = search.space.prior_terms(points)
    information[:, :size, :size] += priors
    information[:, size:, size:] += np.eye(count)
    gradient[:, :size] += pull
    return information, gradient


class _Freed:
    """Fits of the nuisance parameters, which the unknowns follow (the Schur complement)."""

    def __init__(self, space: Space, information: Array, gradient: Array) -> None:
        self.space, size, unit = space, space.size, np.eye(len(space.nuisance))
        covariance = pseudo_inverse(information[:, :size, :size])
        self.variances, coupling = covariance.diagonal(0, 1, 2), information[:, size:, :size]
        self.follow = -coupling @ covariance
        """The move of the unknowns for one deviation of each."""
        self.information = information[:, size:, size:] + self.follow @ coupling.mT
        # Rounding must not take away what the prior tells.
        self.information += unit * np.maximum(1 - self.information, 0)
        self.gradient = gradient[:, size:] + np.matvec(self.follow, gradient[:, :size])

    def effects(self, unresolved: Mask) -> Effects:
        space, precision = self.space, self.information.diagonal(0, 1, 2)
        usable, steps = ~unresolved & (self.variances > 0), -self.gradient / precision
        moves = np.abs(self.follow) / np.sqrt(np.where(usable, self.variances, np.inf))[:, None]
        deviations = (greatest := moves.max(axis=2)) * np.abs(steps)
        factors = np.sqrt(1 + greatest**2 / precision)
        sds = [sd for _, sd in space.nuisance.values()]
        values = [space.fixed[name] for name in space.nuisance] + steps * sds
        fits, which = at = ((deviations >= 1) | (factors >= WIDER)).nonzero()
        names = np.array([*space.nuisance], dtype=object)[which].tolist()
        felt_by = np.array(space.names, dtype=object)[moves[at].argmax(axis=1)].tolist()
        goals, sizes = values[at].tolist(), np.array([deviations[at], factors[at]])
        notes = [*map(_note, names, goals, felt_by, *sizes.tolist())]
        ends = fits.searchsorted(np.arange(len(steps) + 1))
        return Effects(ends.tolist(), names, goals, notes, np.hypot(*sizes), ends[1:] > ends[:-1])

    def extra(self, shifted: Mask) -> Array:
        """The covariance that freeing them all adds; with their shift in the `shifted` fits."""
        covariance = pseudo_inverse(self.information)
        unit = np.eye(covariance.shape[1])[None].repeat(len(covariance), axis=0)
        both = np.concatenate([self.follow, unit], axis=2)
        shift = -np.vecmat(np.matvec(covariance, self.gradient), both) * shifted[:, None]
        return widened(both.mT @ covariance @ both, shift)
