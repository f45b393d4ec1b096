"""Other states that pass too: searching for them, and telling which are really distinct."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._base.arrays import Array, Indices
from ..._inference.analysis import Context, Finding, default_restarts
from ..._inference.driver import Requests
from ..._spec.objective import Objective
from ..._spec.solver import Ask, Search, Steps
from ..goodness_of_fit import Residuals
from ..uncertainty.laplace import LaplaceFit
from .nuisance_rivals import freed_rivals
from .steps import ends_of_steps

# Two states are distinct if a parameter differs by this share of its range, and by this many
# of its standard deviations where it has one.
APART = 0.05
DEVIATIONS = 8.0
# Without a Jacobian, a point on the way to the best state looks like another up to this share.
APART_WITHOUT_JACOBIAN = 0.3
# A state that fits worse than the best by more than this, in variances, is ruled out by it.
RULED_OUT = 25.0
# A run within this many variances of the best must lie within two standard deviations of it.
RIVAL = 4.0
# For an error that is no chi-square, another state is as good within this share of the best.
AS_GOOD = 0.01
CANDIDATE_STARTS = 16
MAX_LISTED = 8


@dataclass
class Answers:
    """What else is known of one observation, in scaled coordinates."""

    alternatives: list[Array] = field(default_factory=list)
    """Distinct states that the simulator also confirms."""
    rivals: list[Array] = field(default_factory=list)
    """States that fit so nearly as well that the error bars must reach them."""
    freed: list[Array] = field(default_factory=list)
    """States that do so only if the nuisance parameters are a little off."""
    ends_reached: bool | None = None
    """If the ends of the ranges were sought: whether all were found."""
    stepped: bool = False
    """Some unknown acts in steps that are wider than its error bar."""


class OtherAnswers(dict[int, Answers], Finding):
    """By observation, for those that have any."""

    def __init__(self, search: Search) -> None:
        self.search = search

    def fields(self, row: int) -> dict[str, Any]:
        if row not in self or not (points := self[row].alternatives):
            return {}
        space = self.search.space
        states = space.states(np.array(points)).tolist()
        return {"alternatives": [space.named(state) for state in states]}

    def notes(self, row: int) -> list[str]:
        if row not in self or not (answers := self[row]).alternatives:
            return []
        claim = "also pass" if self.search.criterion.given else "have about as low an error"
        note = (
            f"The answer is not unique: {len(answers.alternatives)} other distinct state(s) "
            f"{claim}. They are listed as alternatives."
        )
        if answers.ends_reached:
            note += " The ends of the ranges were sought, each with all other parameters free."
        elif answers.ends_reached is not None:
            note += " The ranges may be too narrow: not every end was reached."
            note += " A larger budget may help."
        elif self.search.objective.fits and self.search.objective.dof < 0:
            note += " They are only a sample: set alternatives = 3 to seek the full ranges."
        return [note]


def other_answers(context: Context) -> Requests[OtherAnswers | None]:
    """Other states that pass, whether they were met by chance or sought on purpose."""
    search, objective, fit = context.search, context.search.objective, context.finding(LaplaceFit)
    restarts = default_restarts(search.problem, context.options, objective.n_observed)
    if not (objective.fits or restarts):
        return None
    residuals = context.finding(Residuals)
    assert residuals
    passed, level = residuals.passed, _good_enough(search, residuals.limit)
    others, ends, answers = [], np.empty((0, search.space.size)), OtherAnswers(search)
    weighs_rivals = search.criterion.limit and objective.chi_square and objective.noise_stated
    if restarts and passed[0]:
        # A descent that stopped as soon as it passed would be a rival only by luck.
        has_bars = weighs_rivals and fit and not fit.unresolved.all()
        target = min(level[0], search.errors[0] + RIVAL) if has_bars else level[0]
        others = yield from _restart(context, restarts, float(target))
        if context.options.alternatives and _has_open_range(search, fit):
            from .ranges import ProfileSearch  # it imports scipy's optimisers

            found = [
                s for s in (search, *others) if s.errors[0] <= level[0] and not s.violations[0]
            ]
            profile = ProfileSearch(search, found, float(level[0]), context.step)
            reached = yield from context.run(profile.push_all())
            ends, answers[0] = profile.points(), Answers(ends_reached=bool(reached))

    logs = [each.scored() for each in (search, *others)]
    rows, _, points, errors, violations = map(np.concatenate, zip(*logs, strict=True))
    passing = (violations == 0) & passed[rows] & (errors <= level[rows])
    offsets = np.abs(points - search.points[rows]).max(axis=1)
    if fit and weighs_rivals:
        close = passing & (offsets > 0) & (errors <= search.errors[rows] + RIVAL)
        for index in np.flatnonzero(close):
            answers.setdefault(int(rows[index]), Answers()).rivals.append(points[index])
        for row, answer in answers.items():
            answer.rivals = yield from _distant_rivals(context, fit, row, answer.rivals)
        far = (violations == 0) & passed[rows] & (offsets > APART)
        descents = freed_rivals(context, rows[far], points[far], errors[far], RIVAL)
        for row, point in ((yield from context.run(descents)) or {}).items():
            answers.setdefault(row, Answers()).freed = [point]
    if fit and search.wants_jacobian and not search.problem.model.differentiable:
        steps = ends_of_steps(search, fit, np.array([*fit.places], np.intp)[passed[[*fit.places]]])
        for row, furthest in ((yield from context.run(steps)) or {}).items():
            answer = answers.setdefault(row, Answers())
            answer.rivals, answer.stepped = answer.rivals + furthest, bool(furthest)
    passing &= offsets > APART
    for row in {*rows[passing].tolist(), *([0] if len(ends) else [])}:
        own = np.flatnonzero(passing & (rows == row))
        candidates = np.vstack([points[own[np.argsort(errors[own])]], ends])
        distances = _least_distances(search, fit, row, searched=bool(others))
        kept = _distinct(
            search.points[row], candidates, distances, max(restarts, MAX_LISTED), len(ends)
        )
        confirmed = yield from context.run(_confirmed(search, kept, row, float(level[row])))
        kept = kept if confirmed is None else confirmed
        if kept and not others and objective.chi_square and search.criterion.threshold is None:
            separate = yield from context.run(_in_other_basins(search, row, kept, level[row]))
            kept = kept if separate is None else separate
        answers.setdefault(row, Answers()).alternatives = kept
    return answers


def _distant_rivals(
    context: Context, fit: LaplaceFit, row: int, rivals: list[Array]
) -> Requests[list[Array]]:
    """Those that the error bars miss. A remembered one may be out of date, so it is run again."""
    if row not in fit.places:
        return []
    search, variances = context.search, fit.covariance[fit.places[row]].diagonal()
    distant = [x for x in rivals if ((x - search.points[row]) ** 2 > RIVAL * variances).any()]
    level = search.errors[row] + RIVAL
    confirmed = yield from context.run(_confirmed(search, distant, row, level))
    return distant if confirmed is None else confirmed


def _restart(context: Context, count: int, level: float) -> Requests[list[Search]]:
    """Descend from starts that are far from all that has passed."""
    search, seen = context.search, [context.search.points[0]]
    others: list[Search] = []
    while len(others) < count and search.calls[0] < search.budget:
        starts = search.space.sample(CANDIDATE_STARTS, search.rng)
        origin = starts[np.linalg.norm(starts[:, None] - seen, axis=2).min(axis=1).argmax()]
        others.append(other := (yield from context.descend_from(origin, level)))
        seen += [origin, other.points[0]] if other.errors[0] < np.inf else [origin]
    return others


def _has_open_range(search: Search, fit: LaplaceFit | None) -> bool:
    """Whether some parameter has no error bar to say how far it can go."""
    if fit is None:
        return not search.objective.fits or search.objective.dof < 0
    return bool(fit.unresolved.any())


def _least_distances(search: Search, fit: LaplaceFit | None, row: int, searched: bool) -> Array:
    """By how much each parameter must differ to make a state distinct."""
    if fit is None or (place := fit.places.get(row)) is None:
        by_chance = not searched and search.objective.dof >= 0
        return np.full(search.space.size, APART_WITHOUT_JACOBIAN if by_chance else APART)
    deviations = np.where(fit.unresolved[place], 0, np.abs(fit.covariance[place].diagonal()) ** 0.5)
    return np.where(fit.idle[place], np.inf, np.maximum(DEVIATIONS * deviations, APART))


def _distinct(
    best: Array, candidates: Array, distances: Array, most: int, ends: int
) -> list[Array]:
    """The first that differ from the best and from each other; with `ends`, the extremes too."""
    kept = [best]
    for point in candidates:
        if len(kept) <= most and (np.abs(point - kept) > distances).any(axis=1).all():
            kept.append(point)
    if ends:
        every = np.vstack([kept, candidates])
        extremes: Indices = np.unique([every.argmin(axis=0), every.argmax(axis=0)])
        kept += list(every[extremes[extremes >= len(kept)]])
    return kept[1:]


def _confirmed(search: Search, points: list[Array], row: int, level: float) -> Steps[list[Array]]:
    """Without those that no longer pass. One that is remembered from another search costs a call.

    Those that the budget leaves no call for are kept, so that no range looks narrower than it is.
    """
    if not points:
        return []
    short_of_calls = search.calls[row] + len(points) > search.budget
    tell = yield Ask(np.array(points), np.full(len(points), row), fresh=True)
    not_run = np.isinf(tell.errors) & short_of_calls
    return list(tell.points[not_run | ((tell.errors <= level) & (tell.violations == 0))])


def _in_other_basins(
    search: Search, row: int, points: list[Array], level: float
) -> Steps[list[Array]]:
    """Without those that are clearly worse, and from which the error falls towards the best state.

    The solver passed them on its way down, and the intervals say how far that valley reaches.
    """
    best, rows = search.errors[row], np.full(len(points), row)
    tell = yield Ask(np.array(points), rows)
    worse = np.flatnonzero(tell.errors > best + (level - best) * RIVAL / RULED_OUT)
    if not len(worse):
        return points
    halfway = yield Ask((tell.points[worse] + search.points[row]) / 2, rows[worse])
    return list(np.delete(tell.points, worse[halfway.errors < tell.errors[worse]], axis=0))


def _good_enough(search: Search, limits: Array) -> Array:
    """The error at which another state is as good an answer as the best one.

    `limits` are those of the verdict's test, for each observation.
    """
    objective, criterion, best = search.objective, search.criterion, search.errors
    if criterion.threshold is not None:
        return np.full(len(best), criterion.threshold)
    if objective.chi_square and objective.noise_stated:
        return np.fmin(limits if criterion.tests_the_error else np.inf, best + RULED_OUT)
    if objective.chi_square:
        return best * (1 + RULED_OUT / max(objective.dof, RULED_OUT)) + rounding(objective)
    return best + AS_GOOD * np.abs(best) + 1e-9


def rounding(objective: Objective) -> Array:
    """The chi-square below which two fits to exact data count as equal, for each observation."""
    values = objective.observations.values
    return 0 * values[:, 0] if objective.noise_stated else 1e-12 * np.vecdot(values, values)
