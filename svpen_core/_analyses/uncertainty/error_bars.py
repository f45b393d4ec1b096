"""Each parameter's error bar in its own unit, from all earlier findings; or why it has none."""

from typing import Any

import numpy as np

from ..._base.arrays import Array
from ..._base.exceptions import abridged
from ..._inference.analysis import Context, Finding
from ..._spec.result import NOT_ASKED, NOT_FITTED
from ..answers.alternatives import OtherAnswers
from ..goodness_of_fit import Residuals
from .laplace import LaplaceFit, widened
from .nuisance import NuisanceEffects

# A rival widens the error bars if it is more than this many deviations away.
RIVAL_DEVIATIONS = 2.5
# A step of this many deviations is too long for the linearised simulator to say where the fit lies.
LONG_STEP = 3.0
# A parameter is named as part of a combination if its tie is this share of the strongest.
STRONG_TIE = 0.3
MAX_PARTNERS = 3

WIDENED = "A distant state fits nearly as well, and the error bars are widened to reach it."
VARYING = "The noise is not the same at all points. The error bars allow for that."
BARS_OF_A_REJECTION = "The error bars assume a model that fits, so do not rely on them."


class ErrorBars(Finding):
    """Standard deviations, from the Laplace fit with nuisance parameters and distant rivals."""

    def __init__(self, context: Context) -> None:
        self.context, self.search, self.fit = context, context.search, context.finding(LaplaceFit)
        self.nuisance = context.finding(NuisanceEffects)
        self.residuals = context.finding(Residuals)
        self.on_bound = self.search.space.on_bound(self.search.points)
        self.covariances: dict[int, Array] = {}
        """By observation, in the parameters' own units; NaN where there is no error bar."""
        self.reach_rivals: set[int] = set()
        space = self.search.space
        self._no_bars: dict[str, float | None] = dict.fromkeys(
            [*space.names, *space.given, *space.tied]
        )
        # Bars without the nuisance parameters could be far too small.
        untried = space.nuisance and "nuisance" not in context.findings
        if self.fit and self.search.wants_jacobian and not untried:
            self.covariances = dict(zip(self.fit.places, self._scaled(self.fit), strict=True))
            others = context.finding(OtherAnswers)
            for row, answers in others.items() if others else ():
                self._reach(row, answers.rivals + answers.freed)
            if not self.search.criterion.given:
                # No test has failed that would warn of these bars.
                for row in [row for row in self.covariances if self._is_far_off(self.fit, row)]:
                    del self.covariances[row]

    def fields(self, row: int) -> dict[str, Any]:
        space, uncertainty = self.search.space, self._no_bars.copy()
        if row not in self.covariances:
            return {
                "uncertainty": uncertainty,
                "doubts": dict.fromkeys(space.names, self._why(row)),
            }
        doubts = {}
        for index, deviation in enumerate(self._deviations(row)):
            if 0 < deviation < np.inf:
                uncertainty[space.names[index]] = deviation
            else:
                doubts[space.names[index]] = self._doubt(row, index)
        fields: dict[str, Any] = {"uncertainty": uncertainty, "doubts": doubts}
        if len(doubts) < space.size:
            fields["covariance"] = self.covariances[row]
            fields["noise"] = "stated" if self.search.objective.noise_stated else "estimated"
        if space.tied:
            self._add_ties(row, uncertainty, doubts)
        return fields

    def _add_ties(self, row: int, uncertainty: dict[str, Any], doubts: dict[str, str]) -> None:
        space = self.search.space
        on_bound = space.tied_bounds.reached(self.search.points[row])
        for name, deviation in self._propagated(row).items():
            if name in on_bound:
                doubts[name] = on_bound[name]
            elif 0 < deviation < np.inf:
                uncertainty[name] = deviation
            elif lacking := [k for k in space.names if k in space.tied.roots(name) and k in doubts]:
                doubts[name] = f"follows from {lacking[0]}, which has no error bar"

    def _propagated(self, row: int) -> dict[str, float]:
        """The deviations of the tied parameters, to first order."""
        space = self.search.space
        state = space.fixed | space.named(space.states(self.search.points[row]).tolist())
        covariance = np.diag([0.0] * space.size + [sd**2 for _, sd in space.nuisance.values()])
        covariance[: space.size, : space.size] = self.covariances[row]
        along, found = [*space.names, *space.nuisance], {}
        for name, slopes in space.tied.slopes(state, along).items():
            used = np.flatnonzero([key in space.tied.roots(name) for key in along])
            variance = slopes[used] @ covariance[np.ix_(used, used)] @ slopes[used]
            found[name] = np.nan if np.isnan(state[name]) else float(np.sqrt(variance))
        return found

    def notes(self, row: int) -> list[str]:
        residuals, fit = self.residuals, self.fit
        if row not in self.covariances or not (residuals and fit):
            return []
        notes = [VARYING] if fit.varying[fit.places[row]] else []
        if not residuals.passed[row]:
            notes.append(BARS_OF_A_REJECTION)
        if row in self.reach_rivals:
            notes.append(WIDENED)
        return notes if notes and any(0 < sd < np.inf for sd in self._deviations(row)) else []

    def _is_far_off(self, fit: LaplaceFit, row: int) -> bool:
        if self.context.converged[row]:
            return False
        objective, decrease = self.search.objective, fit.decrease[fit.places[row]]
        residual = objective.weighted(self.search.outputs[[row]], row)[0]
        return bool(decrease > LONG_STEP**2 * objective.variance(residual @ residual - decrease))

    def _deviations(self, row: int) -> list[float]:
        return [abs(variance) ** 0.5 for variance in self.covariances[row].diagonal().tolist()]

    def _scaled(self, fit: LaplaceFit) -> Array:
        rows = np.array(list(fit.places))
        scale = self.search.space.dvalue_dx(self.search.points[rows])
        scale[fit.unresolved | fit.pinned | self.on_bound[rows] | ~fit.known[:, None]] = np.nan
        covariance = fit.covariance + (self.nuisance.added(fit) if self.nuisance else 0)
        return covariance * scale[:, :, None] * scale[:, None, :]

    def _reach(self, row: int, rivals: list[Array]) -> None:
        space = self.search.space
        for rival in rivals:
            offset = space.states(rival) - space.states(self.search.points[row])
            if (offset**2 > RIVAL_DEVIATIONS**2 * self.covariances[row].diagonal()).any():
                self.covariances[row] = widened(self.covariances[row], offset / 2)
                self.reach_rivals.add(row)

    def _doubt(self, row: int, index: int) -> str:
        fit, space = self.fit, self.search.space
        assert fit
        place = fit.places[row]
        if self.nuisance and row in self.nuisance.untested:
            return "the nuisance parameters could not be tried; raise the budget, or set sd = 0"
        if fit.idle[place, index]:
            return "has no effect that the data can show"
        if self.on_bound[row, index]:
            return space.which_bound(self.search.points[row], index)
        if fit.pinned[place, index]:
            return "is set by a requirement"
        if fit.unresolved[place, index]:
            coupling = fit.coupling[place]
            ties = np.abs(coupling[index]) / np.sqrt(coupling.diagonal())
            ties[fit.idle[place]] = ties[index] = 0
            strongest = np.argsort(-ties.round(3), kind="stable")
            partners = [space.names[i] for i in strongest if ties[i] > STRONG_TIE * ties.max()]
            named = abridged(partners, MAX_PARTNERS) or "the linear terms"
            return f"fixed only in combination with {named}"
        return "the fit leaves no residual to estimate the noise from; state the noise"

    def _why(self, row: int) -> str:
        """Why no parameter of this observation has an error bar."""
        if not self.search.objective.fits:
            return NOT_FITTED
        if not self.search.wants_jacobian:
            return NOT_ASKED
        if not self.context.possible[row]:
            return "no usable state was found"
        if self.context.interrupted:
            return "the run was interrupted"
        if self.fit and row in self.fit.places:
            return "the search stopped short of a minimum"
        if self.search.calls[row] >= self.search.budget:
            return "no calls were left for error bars"
        return "the derivatives could not be measured here"
