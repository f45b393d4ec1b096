"""The forward fits made so far, and the score that ranks them. docs/pde.md has the formulas.

Every number is in units of minus twice a log probability, so lower is better.
"""

from dataclasses import dataclass, field

import numpy as np

from .._equations.boundary import needed_conditions
from .._equations.structure import NONE, Structure
from .._equations.terms import U_XX, Term, U
from .._forward.fitting import ForwardFit
from .._forward.response import FitSetup

# A ramp is ((from, to), (cost, cost)): linear in between and constant beyond.
_INSIGNIFICANT = (1.5, 3.5), (8, 0)  # by a coefficient over its error
_NEGLIGIBLE = (0.015, 0.04), (0.2, 0)  # for each sample, by a part's size (truncation error)
_LARGE_LEVEL = 5.0  # where u's mean is this many standard deviations, u*u_xx is nearly u_xx,
_ALIAS_COST = 12.0  # and costs this much more without it
_BOUNDARY_COST = 2.0  # for each boundary value that is an unknown function of time
_TERM_SIZE, _SOURCE_SIZE, _INPUT_SIZE = 8.0, 6.0, 3.0  # charges for each unit of overdispersion
_MIN_COUPLING = 0.05  # with less, an equation is only separate curves in time
_SAME_FIT = 10.0  # the chi-square within which a simpler equation has explained as much,
_SIMPLER_LEAD = 5.0  # and by how much it then leads
_MISFIT_DOF = 11  # about how many independent values a systematic residual has


def _complexity_penalty(found: ForwardFit, setup: FitSetup) -> float:
    """The prior cost of the structure, plus a charge for each sign of overfitting."""
    terms, sizes = found.structure.terms, list(found.term_sizes)
    if found.structure.source != NONE:
        sizes.append(found.source_size)
    cost = np.interp(abs(found.state.values) / (found.errors + 1e-300), *_INSIGNIFICANT).sum()
    cost += np.interp(sizes, *_NEGLIGIBLE).sum() * len(setup.samples)
    if abs(setup.level) > _LARGE_LEVEL:
        products = [term for term in terms if not term.linear and U in term.factors]
        cost += sum(_ALIAS_COST for term in products if Term(term.factors[-1:]) not in terms)
    needed = needed_conditions(terms, found.state.values, setup.level, setup.conditions)
    cost += _BOUNDARY_COST * len(set(needed) - set(setup.conditions))
    return float(found.structure.cost + cost)


def _size(structure: Structure, hidden_inputs: int) -> float:
    """Where nothing fits, the number of an equation's parts matters more than their rarity."""
    size = _TERM_SIZE * len(structure.terms) + _INPUT_SIZE * hidden_inputs
    return size if structure.source == NONE else size + _SOURCE_SIZE


def _is_simpler(smaller: Structure, larger: Structure) -> bool:
    """It has only some of the other's terms, or it is plain diffusion."""
    if len(smaller.terms) >= len(larger.terms) or smaller.source != larger.source:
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
    _penalties: dict[Structure, float] = field(default_factory=dict)

    def add(self, found: ForwardFit) -> None:
        best = self.fits.get(found.structure, found)
        usable = np.isfinite(found.term_sizes).all() and not found.oscillator
        if usable and found.minus_2_log_evidence <= best.minus_2_log_evidence:
            self.fits[found.structure] = found
            self._penalties[found.structure] = _complexity_penalty(found, self.setup)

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
        return best - structure.cost - (self.overdispersion() - 1) * _size(structure, 0)

    def _plain_scores(self) -> dict[Structure, float]:
        excess = self.overdispersion() - 1
        return {
            s: fit.minus_2_log_evidence + self._penalties[s] + excess * _size(s, fit.hidden_inputs)
            for s, fit in self.fits.items()
        }

    def scores(self) -> dict[Structure, float]:
        """Best first. An equation never leads one that is simpler and fits as well."""
        scores = self._plain_scores()
        for larger in sorted(scores, key=lambda s: len(s.terms)):
            for smaller, simpler in self.fits.items():
                if _is_simpler(smaller, larger) and _fits_as_well(simpler, self.fits[larger]):
                    scores[larger] = max(scores[larger], scores[smaller] + _SIMPLER_LEAD)
        return dict(sorted(scores.items(), key=lambda item: item[1]))

    def best_first(self) -> list[ForwardFit]:
        return [self.fits[structure] for structure in self.scores()]
