"""What either route hands to the verdict, in scaled units."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from .._equations.structure import Structure
from .._equations.terms import ONE, Array
from .._forward.validation import Validation

_RIVAL = 11.0  # a different equation within this score of the winner has not been ruled out
_LARGER_RIVAL = 4.0  # the same for one that only adds terms, whose cost is all that it loses by


@dataclass(frozen=True)
class Candidate:
    structure: Structure
    values: Array
    errors: Array
    score: float  # what ranks it: lower is better
    evidence: float
    aic: float
    bic: float
    misfit: float  # chi-square plus twice the effective number of fitted values

    @classmethod
    def of(
        cls,
        structure: Structure,
        values: Array,
        errors: Array,
        scores: tuple[float, float],
        fit: tuple[float, float, float],
    ) -> "Candidate":
        """From the (score, evidence) and the (count, mean squared error, freedom) of a fit."""
        count, variance, freedom = fit
        deviance = count * np.log(variance)
        aic, bic = deviance + 2 * len(structure.terms), deviance + freedom * np.log(count)
        return cls(structure, values, errors, *scores, aic, bic, deviance + 2 * freedom)

    def rivals(self, winner: "Candidate") -> bool:
        """Whether this is another operator that the data do not tell from the winner."""
        mine, theirs = self.structure, winner.structure
        if mine.same_operator(theirs):
            return False
        larger = mine.order == theirs.order and {ONE, *mine.terms} > {ONE, *theirs.terms}
        as_simple = mine.cost <= theirs.cost + 4 and mine.source.cost <= theirs.source.cost + 2
        close = self.score - winner.score < (_LARGER_RIVAL if larger else _RIVAL)
        return close or (as_simple and self.misfit < winner.misfit + 6)


@dataclass
class Outcome:
    candidates: list[Candidate]  # best first; none if no equation could be fitted
    on_grid: Callable[[Array, Array], Array]  # the field
    noise: float
    profile: Callable[[Array], Array] = np.zeros_like  # the source is profile(x) * signal(t)
    signal: Callable[[Array], Array] = np.zeros_like
    validation: Validation | None = None
    offsets: dict[float, float] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)  # each is a reason to reject
    doubts: list[str] = field(default_factory=list)  # each is a reason not to accept
    notes: list[str] = field(default_factory=list)
    ties: list[Candidate] | None = None  # if they were judged on other fits than `candidates`

    def equivalents(self) -> list[Candidate]:
        """The best fit of each operator that ties with the winner."""
        if self.ties is not None:
            return self.ties
        found: list[Candidate] = []
        for other in self.candidates[1:]:
            new = not any(other.structure.same_operator(seen.structure) for seen in found)
            if new and other.rivals(self.candidates[0]):
                found.append(other)
        return found

    def verdict(self) -> tuple[str, str]:
        faults, doubts = list(self.faults), list(self.doubts)
        if self.validation and not self.validation.passes(self.noise):
            faults.append("Run forward, it predicts held-out readings worse than interpolation.")
        if faults:
            return "rejected", " ".join(faults)
        if self.equivalents():
            doubts.append(
                "Other equations fit as well. Known boundary conditions, fewer candidate terms "
                "or an experiment that starts from another state would tell them apart."
            )
        for winner in self.candidates[:1]:
            terms = zip(winner.structure.terms, winner.values, winner.errors, strict=True)
            if vague := [str(term) for term, value, error in terms if abs(value) < 3 * error]:
                doubts.append(f"The data hardly determine the coefficient of {', '.join(vague)}.")
        if doubts:
            return "ambiguous", " ".join(doubts)
        return "accepted", (
            "It fits to within the noise, no other equation comes close, and run forward it "
            "predicts held-out readings."
        )
