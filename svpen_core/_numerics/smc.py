"""Sequential Monte Carlo from a mixture q to a density p, which also gives p's integral.

The particles follow q^(1 - b) p^b as b rises from 0 to 1 (Del Moral, Doucet and Jasra, 2006). They
move by preconditioned Crank-Nicolson steps within one component of q, or by a fresh draw from it.
Both leave q unchanged, so that a step is accepted by the ratio p / q alone.
"""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np

from . import Array, Indices, Mask
from .mixture import Mixture

LogDensity = Callable[[Array], Generator[Any, Any, Array]]
"""A generator, so that it can ask for simulator calls."""

# Each stage keeps this share of the particles effective.
EFFECTIVE = 0.5
MAX_STAGES = 40
# The share of the moves that are fresh draws, and the acceptance that the others aim at.
FRESH, ACCEPTANCE = 0.3, 0.3
# A stage's moves end when they have together travelled this far, in squared deviations of q.
TRAVEL, MAX_MOVES = 0.7, 8
# The most that are drawn for each particle, to find enough inside the bounds.
MAX_OVERSAMPLING = 50


class Draws(NamedTuple):
    """Equally weighted."""

    points: Array
    log_densities: Array
    log_integral: float
    stages: int
    """One, if the mixture was already close."""


def sample(
    log_density: LogDensity,
    inside: Callable[[Array], Mask],
    proposal: Mixture,
    count: int,
    rng: np.random.Generator,
    thoroughness: int = 1,
) -> Generator[Any, Any, Draws | None]:
    """None if no point of the mixture has any density. It is only asked for points `inside`.

    The last stage moves `thoroughness` times as far as the others.
    """
    points, tried = proposal.means[:0], 0
    while len(points) < count and tried < MAX_OVERSAMPLING * count:
        drawn, tried = proposal.draw(count, rng), tried + count
        points = np.vstack([points, drawn[inside(drawn)]])
    if not len(points):
        return None
    log_integral, points = np.log(len(points) / tried), points[:count]
    particles = _Particles(log_density, inside, proposal, rng)
    yield from particles.start(points)
    if not np.isfinite(particles.ratios).any():
        return None
    power, stages = 0.0, 0
    while power < 1:
        stages, highest = stages + 1, particles.ratios.max()
        rise = 1 - power if stages == MAX_STAGES else _rise(particles.ratios - highest, 1 - power)
        weights = np.exp(rise * (particles.ratios - highest))
        log_integral += rise * highest + np.log(weights.mean())
        power = 1.0 if rise == 1 - power else power + rise
        places = (np.arange(count) + rng.random()) / count
        particles.keep(np.searchsorted(np.cumsum(weights[:-1]) / weights.sum(), places))
        yield from particles.move(power, thoroughness if power == 1 else 1)
    order = rng.permutation(count)
    densities = particles.ratios + proposal.shares(particles.points)[1]
    return Draws(particles.points[order], densities[order], float(log_integral), stages)


def _rise(ratios: Array, most: float) -> float:
    """Of the power, as far as keeps enough of the particles that have any weight."""
    ratios = ratios[np.isfinite(ratios)]
    while (weights := np.exp(most * ratios)).sum() ** 2 < EFFECTIVE * len(
        ratios
    ) * weights @ weights:
        most *= 0.8
    return most


class _Particles:
    """`ratios` are log p - log q, and `shares` those of q's components."""

    def __init__(
        self,
        log_density: LogDensity,
        inside: Callable[[Array], Mask],
        proposal: Mixture,
        rng: np.random.Generator,
    ) -> None:
        self.log_density, self.inside, self.proposal, self.rng = log_density, inside, proposal, rng
        self.size = 0.7
        """Of a step, from 0 to 1."""

    def start(self, points: Array) -> Generator[Any, Any, None]:
        self.points, (self.shares, self.ratios) = points, (yield from self._scored(points))

    def _scored(self, points: Array) -> Generator[Any, Any, tuple[Array, Array]]:
        shares, own = self.proposal.shares(points)
        ratios = (yield from self.log_density(points)) - own
        return shares, np.where(np.isnan(ratios), -np.inf, ratios)

    def keep(self, chosen: Indices) -> None:
        self.points, self.shares = self.points[chosen], self.shares[chosen]
        self.ratios = self.ratios[chosen]

    def move(self, power: float, thoroughness: int) -> Generator[Any, Any, None]:
        rng, count, proposal, travelled = self.rng, len(self.points), self.proposal, 0.0
        for _ in range(MAX_MOVES * thoroughness):
            fresh = rng.random(count) < FRESH
            chances = np.where(fresh[:, None], proposal.weights, self.shares).cumsum(axis=1)
            components = np.sum(chances[:, :-1] < rng.random((count, 1)), axis=1)
            sizes = np.where(fresh, 1, np.minimum(self.size * rng.lognormal(0, 0.7, count), 1))
            means = proposal.means[components]
            trials = means + np.sqrt(1 - sizes**2)[:, None] * (self.points - means)
            trials += sizes[:, None] * proposal.deviates(components, rng)
            moved = np.zeros(count, dtype=bool)
            if len(at := np.flatnonzero(self.inside(trials))):
                shares, ratios = yield from self._scored(trials[at])
                taken = np.log(rng.random(len(at))) < power * (ratios - self.ratios[at])
                at = at[taken]
                self.points[at], self.shares[at] = trials[at], shares[taken]
                self.ratios[at], moved[at] = ratios[taken], True
            self.size = min(self.size * np.exp(2 * (moved[~fresh].mean() - ACCEPTANCE)), 1)
            if (travelled := travelled + np.sum(sizes[moved] ** 2) / count) > TRAVEL * thoroughness:
                break
