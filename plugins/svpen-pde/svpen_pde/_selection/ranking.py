"""The forward fits made so far, and the score that ranks them. docs/methods/pde.md derives it.

Every number is in units of minus twice a log probability, so lower is better.
"""

from dataclasses import dataclass, field

import numpy as np

from .._equations.boundary import needed_conditions
from .._equations.structure import NONE, Structure
from .._equations.terms import LOSS, U_XX, stable
from .._forward.fitting import ForwardFit
from .._forward.response import FitSetup

_NEGLIGIBLE = 0.025  # of the left side: the prior allows no smaller part, which a mesh could fake
_BOUNDARY_COST = 2.0  # prior odds of e to 1 against a boundary value that changes in time
_MIN_COUPLING = 0.05  # with less, an equation is only separate curves in time
_SAME_FIT = 10.0  # the chi-square within which a simpler equation has explained as much
_MISFIT_DOF = 11  # about how many independent values a systematic residual has


def _prior_cost(found: ForwardFit, setup: FitSetup) -> float:
    """Minus twice the log of the prior odds; infinite for what the prior rules out."""
    terms, values, sizes = found.structure.terms, found.state.values, list(found.term_sizes)
    if found.structure.source != NONE:
        sizes.append(found.source_size)
    low, high = setup.level + np.quantile(setup.samples.u, (0.02, 0.98))
    if not np.min(sizes) > _NEGLIGIBLE or found.oscillator or not stable(terms, values, low, high):
        return np.inf
    needed = needed_conditions(terms, values, setup.level, setup.conditions)
    return found.structure.cost + _BOUNDARY_COST * len(set(needed) - set(setup.conditions))


def _is_simpler(smaller: Structure, larger: Structure) -> bool:
    """It has only some of the other's terms, or it is plain diffusion."""
    if len(smaller.terms) >= len(larger.terms) or smaller.source != larger.source:
        return False
    # Sensors' offsets can mimic a constant that is the only source, or the ambient level of a loss.
    if smaller.same_operator(larger) and (larger.source == NONE or LOSS in larger.terms):
        return False
    nested = smaller.order == larger.order and set(smaller.terms) < set(larger.terms)
    return nested or (smaller.order, smaller.terms) == (1, (U_XX,))


def _fits_as_well(simpler: ForwardFit, other: ForwardFit) -> bool:
    """A likelihood-ratio test that allows for the degrees of freedom of the hidden inputs."""
    extra = simpler.dof - other.dof
    loss = 2 * len(other.residuals) * np.log((simpler.rms + 1e-12) / (other.rms + 1e-12)) + extra
    limit = _SAME_FIT + 2 * np.sqrt(2 * max(extra, 0))
    return bool(simpler.coupling > _MIN_COUPLING and loss < limit)


@dataclass
class CandidateRanking:
    """The best fit of each structure on one mesh. `noise` is what a true equation leaves."""

    setup: FitSetup
    noise: float
    fits: dict[Structure, ForwardFit] = field(default_factory=dict)
    costs: dict[Structure, float] = field(default_factory=dict)

    def add(self, found: ForwardFit) -> None:
        best = self.fits.get(found.structure, found)
        cost = _prior_cost(found, self.setup)
        if cost < np.inf and found.minus_2_log_evidence <= best.minus_2_log_evidence:
            self.fits[found.structure], self.costs[found.structure] = found, cost

    @property
    def lack_of_fit(self) -> float:
        """The fraction of the best fit's residual variance that is clearly not noise."""
        least = min((found.state.noise for found in self.fits.values()), default=self.noise)
        uncertainty = 0.1 + 4 / len(self.setup.samples) ** 0.5  # of the two estimates of the noise
        return max(0.0, 1 - (self.noise / least) ** 2 - uncertainty)

    def overdispersion(self, count: int | None = None) -> float:
        """The quasi-likelihood's factor on variances, for `count` samples or the search's."""
        return 1 + self.lack_of_fit * (count or len(self.setup.samples)) / _MISFIT_DOF

    def cutoff(self, structure: Structure) -> float:
        """The largest value of minus twice the log evidence with which this structure can lead."""
        best = min(self._plain_scores().values(), default=np.inf)
        return self.overdispersion() * (best - structure.cost)

    def _plain_scores(self) -> dict[Structure, float]:
        factor = self.overdispersion()
        return {
            s: fit.minus_2_log_evidence / factor + self.costs[s] for s, fit in self.fits.items()
        }

    def scores(self) -> dict[Structure, float]:
        """Best first. An equation never leads one that is simpler and fits as well."""
        scores = self._plain_scores()
        for larger in sorted(scores, key=lambda s: len(s.terms)):
            for smaller, simpler in self.fits.items():
                if _is_simpler(smaller, larger) and _fits_as_well(simpler, self.fits[larger]):
                    behind = scores[smaller] + max(self.costs[larger] - self.costs[smaller], 1)
                    scores[larger] = max(scores[larger], behind)
        return dict(sorted(scores.items(), key=lambda item: item[1]))

    def best_first(self) -> list[ForwardFit]:
        return [self.fits[structure] for structure in self.scores()]
