"""An interval for each parameter and each named output that was not observed.

It is that of the linearised fit where a check shows that to hold, and else that of the profile
likelihood. docs/methods/intervals.md has the formulas.
"""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base.arrays import Array, Indices
from ..._base.exceptions import abridged
from ..._base.parameters.space import Space
from ..._inference.analysis import Context, Finding
from ..._inference.driver import Requests
from ..answers.alternatives import OtherAnswers
from ..emulation.exchanges import Exchanges, Run
from ..goodness_of_fit import Residuals
from ..uncertainty.laplace import LaplaceFit
from ..uncertainty.nuisance import NuisanceEffects
from .linearity import Linearity
from .local_fits import SIDES, LocalFits, extent, within_tangent
from .misfit import Misfit, unobserved
from .prediction import states_at

if TYPE_CHECKING:
    from .profile_ends import Ends

# The most calls that one solve spends on finding out whether parameters can trade places, and
# the observations of a batch that may serve for that.
EXCHANGE_CALLS, EXCHANGE_PILOTS = 3, 3
# Beyond this many unknowns no profile is followed.
MAX_PROFILED = 60
# Up to so many values of outputs are looked up on the emulator, each at its own two ends.
MAX_EMULATED = 500
# An end within this share of the interval from a bound is that bound.
AT_BOUND = 2e-3
MAX_NAMED = 6

UNCHECKED = "The intervals are linear and not confirmed: {}."
NO_CALLS = "no calls were left to check them"
STEPPED = "the output changes in steps, whose width they span"
TOO_MANY = f"the model bends within them, but has more than {MAX_PROFILED} unknowns"
UNCONFIRMED = "The simulator has not confirmed both ends of the interval of {}."


class Intervals(Finding):
    """It starts with the linear ones, which the ends of profiles replace."""

    def __init__(self, context: Context, fits: LocalFits, places: Indices) -> None:
        self.context, self.search, self.fits, self.places = context, context.search, fits, places
        self.remarks: dict[int, list[str]] = {}
        self.outputs = unobserved(context.search.objective)
        self._ends: dict[int, Ends] = {}
        self._lower, self._upper = fits.lower.copy(), fits.upper.copy()
        self._indices = {row: index for index, row in enumerate(fits.rows[places].tolist())}

    def remark(self, places: Any, text: str) -> None:
        for row in self.fits.rows[places].tolist():
            self.remarks.setdefault(row, []).append(text)

    def take(self, place: int, ends: "Ends") -> None:
        """The ends of a profile become the box in which everything else is linearised."""
        fits, space = self.fits, self.search.space
        places, point = np.array([place]), fits.points[place]
        found = np.vstack([ends.points, point])
        if not ends.confirmed.all():  # such an end is no nearer than the linear one
            steps = fits.steps(places, fits.axes(places))[0].diagonal(0, 1, 2)
            found = np.vstack([found, point + np.where(ends.confirmed.reshape(2, -1), 0, steps)])
        fits.lower[place], fits.upper[place] = found.min(axis=0), found.max(axis=0)
        fits.free[place], fits.ends[place], self._ends[place] = False, ends.points, ends
        if not (confirmed := ends.confirmed.reshape(2, -1).all(axis=0)).all():
            names = [space.names[index] for index in np.flatnonzero(~confirmed)]
            self.remark([place], UNCONFIRMED.format(abridged(names, MAX_NAMED)))

    def finish(self) -> "Intervals":
        space, both = self.search.space, self._of_parameters()
        self._names = [*space.names, *(tied := varying_ties(space))]
        if tied:
            both = np.concatenate([both, self._of_ties(tied)], axis=2)
        self._pairs, self._output_pairs = both.mT, self._of_outputs() if self.outputs else ()
        return self

    def _of_parameters(self) -> Array:
        """In their own units: shape (places, 2, unknowns)."""
        fits, places, space = self.fits, self.places, self.search.space
        points, lower, upper = fits.points[places], self._lower[places], self._upper[places]
        reach = np.stack([points - fits.lower[places], fits.upper[places] - points], axis=1)
        if linear := [at for at, place in enumerate(places.tolist()) if place not in self._ends]:
            steps = fits.steps(places[linear], fits.axes(places[linear]))
            reach[linear] = np.abs(steps.diagonal(0, 2, 3))
        # Where no profile was followed, a distant state that fits as well must still be reached.
        beyond = np.zeros(reach.shape)
        for row, answers in (self.context.finding(OtherAnswers) or {}).items():
            index = self._indices.get(row)
            if answers.rivals and index is not None and places[index] not in self._ends:
                reach[index] += extent(np.array(answers.rivals) - points[index])
            if answers.freed and index is not None:  # no profile leads there
                beyond[index] = extent(np.array(answers.freed) - points[index])
        for index, place in enumerate(places.tolist() if fits.constraints else ()):
            axes = np.eye(space.size)  # a profile ends a little beyond a requirement
            reach[index] *= fits.share_allowed(
                place, axes, (SIDES * reach[index])[..., None] * axes
            )
        margins = fits.quantiles[places] ** 2 * np.maximum(fits.margins[places], 0)
        down, up = np.maximum(np.sqrt(reach**2 + margins[:, None]), beyond).swapaxes(0, 1)
        slack = AT_BOUND * (down + up)
        low = np.where(points - down <= lower + slack, space.lower, points - down)
        high = np.where(points + up >= upper - slack, space.upper, points + up)
        return limits(space, np.stack([low, high], axis=1))

    def _of_ties(self, names: list[str]) -> Array:
        space = self.search.space

        def values(points: Array) -> Array:
            states = states_at(space, points)
            return np.column_stack([states[name] for name in names])

        low, high = np.array([(space.tied[name].low, space.tied[name].high) for name in names]).T
        return np.clip(self.fits.spread(self.places, values), low, high)

    def _of_outputs(self) -> Array:
        """Shape (places, 2, values)."""
        fits, places, jacobians = self.fits, self.places, self.context.jacobians
        assert jacobians
        columns, rows = np.r_[*self.outputs.values()], fits.rows[places].tolist()
        values = self.search.outputs[rows][:, columns]
        slopes = directions = np.array([jacobians[row][:, columns].T for row in rows])
        if nuisance := self.context.finding(NuisanceEffects):
            direct = nuisance.changes[[nuisance.places[row] for row in rows]][..., columns].mT
            slopes = np.concatenate([directions, direct], axis=2)
        steps, size = fits.steps(places, directions), self.search.space.size
        reach = np.abs(np.vecdot(steps, directions[:, None]))
        for index in np.flatnonzero(np.isin(places, [*self._ends])).tolist():
            ends = self._ends[places[index]]
            if ends.emulated and len(columns) <= MAX_EMULATED:
                # A tangent can overshoot on the side where an output flattens.
                changes = ends.emulated(fits.points[places[index]] + steps[index].reshape(-1, size))
                changes = changes[:, columns].reshape(2, len(columns), -1).diagonal(0, 1, 2)
                reach[index] = np.abs(within_tangent(changes - values[index], SIDES * reach[index]))
            reach[index] = np.maximum(
                reach[index], extent(ends.outputs[:, columns] - values[index])
            )
        return values[:, None] + fits.with_extra(places, slopes, reach)

    def fields(self, row: int) -> dict[str, Any]:
        if (index := self._indices.get(row)) is None:
            return {}
        intervals = dict(zip(self._names, map(tuple, self._pairs[index].tolist()), strict=True))
        if self.outputs:
            intervals.update(by_name(self.outputs, *self._output_pairs[index]))
        own = partial(LocalFits.predict, self.fits, self.places.item(index))
        return {"intervals": intervals, "_predict": own}

    def notes(self, row: int) -> list[str]:
        return self.remarks.get(row, [])


def varying_ties(space: Space) -> list[str]:
    """The tied parameters that follow from any that is uncertain."""
    return [name for name in space.tied if space.tied.roots(name) & {*space.names, *space.nuisance}]


def by_name(outputs: dict[str, slice], low: Array, high: Array) -> dict[str, tuple[Any, Any]]:
    """The intervals of these outputs, whose values lie side by side."""
    found, end = {}, 0
    for name, at in outputs.items():
        own = slice(end, end := end + at.stop - at.start)
        single = own.stop - own.start == 1
        found[name] = (low[own].item(), high[own].item()) if single else (low[own], high[own])
    return found


def limits(space: Space, points: Array) -> Array:
    """Scaled points as states, with exactly the bound that one lies on, even if that is endless."""
    low, high = np.array([(u.low, u.high) for u in space.unknowns.values()]).T
    low = np.where(space.log, np.maximum(low, 0), low)
    states = np.where(points >= space.upper, high, space.states(points))
    return np.where(points <= space.lower, low, states)


def local_fits(context: Context) -> tuple[LocalFits, Indices] | None:
    """With the places of those whose noise and nuisance parameters are known."""
    if not (fit := context.finding(LaplaceFit)) or not context.search.wants_jacobian:
        return None
    fits = LocalFits.of(context.search, fit, context.finding(NuisanceEffects))
    sound = np.isfinite(fits.margins.sum(axis=1) + fits.hessian.sum(axis=(1, 2)))
    return (fits, places) if len(places := np.flatnonzero(fit.known & sound)) else None


def intervals(context: Context) -> Requests[Intervals | None]:
    """Each parameter's 95 % interval. A fit that is rejected gets the linear one, at no cost."""
    if context.options.posterior and context.fields(0).get("samples"):
        return None  # the draws have given them
    if not (local := local_fits(context)):
        return None
    (fits, places), residuals = local, context.finding(Residuals)
    assert residuals
    found, places = Intervals(context, fits, places), places[residuals.passed[fits.rows[places]]]
    others = context.finding(OtherAnswers) or OtherAnswers(context.search)
    stepped = np.isin(fits.rows[places], [row for row, own in others.items() if own.stepped])
    found.remark(places[stepped], UNCHECKED.format(STEPPED))
    if not len(places := places[~stepped]):
        return found.finish()
    misfit, exchanges = Misfit(context, fits), Exchanges.of(context)
    linearity = Linearity(misfit, places)
    yield from context.run(linearity.check())
    found.remark(linearity.unchecked, UNCHECKED.format(NO_CALLS))
    thorough = bool(linearity.curved.any())
    runs = [Run.best(misfit, place) for place in places[:EXCHANGE_PILOTS].tolist()]
    yield from context.run(exchanges.test(misfit, runs, EXCHANGE_CALLS, thorough))
    places = linearity.checked(places)
    seeds = other_states(context, fits, places)
    curved = {place: seeds.get(place, []) for place in places[linearity.curved[places]].tolist()}
    curved |= seeds
    if context.search.space.size > MAX_PROFILED:
        found.remark([*curved], UNCHECKED.format(TOO_MANY))
    elif (few := len(places) == 1 and linearity.may_have_twin()) or curved or exchanges.names():
        from .curved import follow

        left = yield from follow(found, misfit, places, curved, few)
        found.remark(left, UNCHECKED.format(NO_CALLS))
    return found.finish()


def other_states(context: Context, fits: LocalFits, places: Indices) -> dict[int, list[Array]]:
    """By place, the distant states that are known to fit."""
    if not (others := context.finding(OtherAnswers)):
        return {}
    answers = {place: others.get(int(fits.rows[place])) for place in places.tolist()}
    known = {place: own.rivals + own.alternatives for place, own in answers.items() if own}
    return {place: states for place, states in known.items() if states}
