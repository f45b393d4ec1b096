"""What a pipeline has found, in scaled units, and the verdict on it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from .._data.samples import Samples
from .._equations.structure import Structure
from .._equations.terms import ONE, U_T, Array
from .._forward.validation import Validation

TIE = 11.0  # a different equation within this score of the winner has not been ruled out
_NESTED_TIE = 4.0  # the same for one that only adds terms, and so loses by about their cost
_MISFIT_TIE = 6.0  # nor has one that is about as simple, and within this of the winner's misfit
MIN_Z_SCORE = 3.0  # of each coefficient of an accepted equation
NO_FIT = "No well-posed equation could be made of the candidate terms."
TIES = (
    "Other equations fit as well. Known boundary conditions, fewer candidates or an experiment "
    "that starts from another state would tell them apart."
)


def undetermined(terms: list[str]) -> str:
    return f"The data hardly determine the coefficient of {', '.join(terms)}."


def verdict(
    faults: list[str], doubts: list[str], unexplained: float, whole: str = "the readings' variation"
) -> tuple[str, str]:
    """From the reasons to reject, those not to accept, and the share that is left beyond noise."""
    if faults:
        return "rejected", " ".join(faults)
    share = f"{100 * unexplained:.2g} % of {whole}"
    if doubts:
        left = [f"It leaves {share} beyond the noise."] if unexplained else []
        return "ambiguous", " ".join(doubts + left)
    if unexplained:
        return "approximate", (
            f"It holds to within {share}, which is more than the noise. No other equation does "
            "clearly better, and the error bars allow for the misfit."
        )
    return "accepted", (
        "It fits to within the noise, no other equation comes close, and run forward it "
        "predicts held-out readings."
    )


@dataclass(frozen=True)
class ScoredEquation:
    structure: Structure
    values: Array
    errors: Array
    score: float  # what ranks it: lower is better
    minus_2_log_evidence: float
    deviance: float  # n log(mean squared residual)
    dof: float  # the effective number of fitted values
    aic_parameters: int
    count: float  # n
    prior: float = 0.0  # the part of the score that was fixed before the data were seen

    @property
    def aic(self) -> float:
        return self.deviance + 2 * self.aic_parameters

    @property
    def bic(self) -> float:
        return float(self.deviance + self.dof * np.log(self.count))

    @property
    def misfit(self) -> float:
        return self.deviance + 2 * self.dof

    def widened(self, error: Array) -> "ScoredEquation":
        """With the gap to a second estimate added in quadrature to the error bars."""
        return replace(self, errors=np.hypot(self.errors, error))

    def ties_with(self, winner: "ScoredEquation") -> bool:
        """Whether this is another operator that the data do not tell from the winner."""
        mine, theirs = self.structure, winner.structure
        if mine.same_operator(theirs):
            return False
        # A damped wave only adds u_tt to the equation for u_t with the same terms.
        damped = mine.order > theirs.order and U_T in mine.terms
        nested = (damped or mine.order == theirs.order) and {ONE, *mine.terms} > {
            ONE,
            *theirs.terms,
        }
        as_simple = mine.cost <= theirs.cost + 4 and mine.source.cost <= theirs.source.cost + 2
        close = self.score - winner.score < (_NESTED_TIE if nested else TIE)
        return close or (as_simple and self.misfit < winner.misfit + _MISFIT_TIE)


@dataclass
class Findings:
    candidates: list[ScoredEquation]  # best first; none if no equation could be fitted
    on_grid: Callable[[Array, Array], Array]  # the field
    noise: float
    profile: Callable[[Array], Array] = np.zeros_like  # the source is profile(x) * signal(t)
    signal: Callable[[Array], Array] = np.zeros_like
    validation: Validation | None = None
    offsets: dict[float, float] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)  # each is a reason to reject
    doubts: list[str] = field(default_factory=list)  # each is a reason not to accept
    notes: list[str] = field(default_factory=list)
    unexplained: float = 0.0  # the RMS of the misfit beyond the noise, if there is one
    residuals: tuple[Samples, Array] | None = None  # readings, and what the fit leaves of them
    ties: list[ScoredEquation] | None = None  # if they were judged on other fits than `candidates`

    def equivalents(self) -> list[ScoredEquation]:
        """The best fit of each operator that ties with the winner."""
        if self.ties is not None:
            return self.ties
        found: list[ScoredEquation] = []
        for other in self.candidates[1:]:
            new = not any(other.structure.same_operator(seen.structure) for seen in found)
            if new and other.ties_with(self.candidates[0]):
                found.append(other)
        return found

    def verdict(self) -> tuple[str, str]:
        faults, doubts = list(self.faults), list(self.doubts)
        if self.validation and not self.validation.passes(self.noise):
            faults.append("Run forward, it predicts held-out readings worse than interpolation.")
        if self.equivalents():
            doubts.append(TIES)
        for winner in self.candidates[:1]:
            uncertain = abs(winner.values) < MIN_Z_SCORE * winner.errors
            if vague := [str(term) for term in compress(winner.structure.terms, uncertain)]:
                doubts.append(undetermined(vague))
        return verdict(faults, doubts, self.unexplained)
