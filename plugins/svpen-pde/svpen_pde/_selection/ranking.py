"""The forward fits made so far, and how they rank."""

from dataclasses import dataclass, field

import numpy as np

from .._equations.structure import NONE, Structure, needed_conditions
from .._equations.terms import U_XX, Term, U
from .._forward.fitting import Fit
from .._forward.response import Setup

_SAME_FIT = 10.0  # chi-square within which a simpler equation has explained as much


def _implausibility(found: Fit, setup: Setup) -> float:
    """The prior cost of a fitted equation: that of its parts, and of five ways to overfit."""
    state = found.state
    # Coefficients that may as well be zero.
    cost = np.interp(abs(state.values) / (found.errors + 1e-300), (1.5, 3.5), (8, 0)).sum()
    # Parts so small that they could be a simulation's truncation error must cut the misfit.
    shares = [*found.shares, 1.0 if found.structure.source == NONE else found.source_share]
    cost += np.interp(shares, (0.015, 0.04), (0.2, 0)).sum() * len(setup.samples)
    # Separate curves in time, which no space derivative couples, can mimic much.
    cost += np.interp(found.coupling, (0.05, 0.2), (20, 0))
    # Where u stays near a large level, u*u_xx is u_xx under another name.
    terms = found.structure.terms
    disguised = (t for t in terms if not t.linear and U in t.factors)
    if abs(setup.level) > 5:
        cost += 12 * sum(Term(term.factors[-1:]) not in terms for term in disguised)
    # Each unknown boundary value is a hidden input, unlikely at an end that the user described.
    described = {end for end, _ in setup.conditions}
    needed = needed_conditions(terms, state.values, setup.level, setup.conditions)
    cost += sum(8 if c[0] in described else 2 for c in needed if c not in setup.conditions)
    return float(found.structure.cost + cost)


def _weighted(structure: Structure, cost: float, inputs: int, weight: float) -> float:
    """Extra weight goes by the number of an equation's parts more than by how rare they are."""
    parts = 8 * len(structure.terms) + 6 * (structure.source != NONE) + 3 * inputs
    return cost + (weight - 1) * (0.7 * parts + 0.3 * cost)


def _is_simpler(smaller: Structure, larger: Structure) -> bool:
    """It has only some of the other's terms, or it is plain diffusion."""
    if len(smaller.terms) >= len(larger.terms) or smaller.source != larger.source:
        return False
    part = smaller.order == larger.order and set(smaller.terms) < set(larger.terms)
    return part or (smaller.order, smaller.terms) == (1, (U_XX,))


def _fits_as_well(simpler: Fit, other: Fit) -> bool:
    extra = simpler.freedom - other.freedom
    loss = 2 * len(other.residuals) * np.log((simpler.rms + 1e-12) / (other.rms + 1e-12)) + extra
    return bool(simpler.coupling > 0.05 and loss < _SAME_FIT + 2 * np.sqrt(2 * max(extra, 0)))


@dataclass
class Board:
    """The best fit of each structure on one set-up. `noise` is what a true equation leaves."""

    setup: Setup
    noise: float
    fits: dict[Structure, Fit] = field(default_factory=dict)
    _costs: dict[Structure, float] = field(default_factory=dict)

    def add(self, found: Fit) -> None:
        best = self.fits.get(found.structure, found)
        usable = np.isfinite(found.shares).all() and not found.oscillator
        if usable and found.evidence <= best.evidence:
            self.fits[found.structure] = found
            self._costs[found.structure] = _implausibility(found, self.setup)

    @property
    def mismatch(self) -> float:
        """The share of the best fit's residual that is structure and not noise."""
        least = min((found.state.noise for found in self.fits.values()), default=self.noise)
        share = 1 - (self.noise / least) ** 2
        return max(0.0, share - 0.1 - 4 / len(self.setup.samples) ** 0.5)

    @property
    def weight(self) -> float:
        """Where nothing fits, each part of an equation must remove much of the misfit."""
        return 1 + self.mismatch * len(self.setup.samples) / 11

    def bar(self, structure: Structure) -> float:
        """The evidence that a fit of this structure needs at least, to lead."""
        weight = self.weight
        best = min((self._score(s, weight) for s in self.fits), default=np.inf)
        return best - _weighted(structure, structure.cost, 0, weight)

    def _score(self, structure: Structure, weight: float) -> float:
        found = self.fits[structure]
        return found.evidence + _weighted(structure, self._costs[structure], found.inputs, weight)

    def scores(self) -> dict[Structure, float]:
        """Best first. An equation never leads one that is simpler and fits as well."""
        weight = self.weight
        scores = {structure: self._score(structure, weight) for structure in self.fits}
        for larger in sorted(scores, key=lambda s: len(s.terms)):
            for smaller, simpler in self.fits.items():
                if _is_simpler(smaller, larger) and _fits_as_well(simpler, self.fits[larger]):
                    scores[larger] = max(scores[larger], scores[smaller] + 5)
        return dict(sorted(scores.items(), key=lambda item: item[1]))

    def ranking(self) -> list[Fit]:
        return [self.fits[structure] for structure in self.scores()]
