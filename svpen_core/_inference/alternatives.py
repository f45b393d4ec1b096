"""Other states that pass too: searching for them, and telling which are really distinct."""

import numpy as np

from .._base.arrays import Array
from .._execution.evaluator import Evaluator
from .._spec.result import Result
from .._spec.solver import Search, Solver, Steps
from .driver import Requests, referee
from .results import Judgement
from .uncertainty import linearise

# Two states are distinct if a parameter differs by this share of its range, and by this many
# of its standard deviations where it has one.
APART = 0.05
DEVIATIONS = 8.0
# A state that fits worse than the best by more than this, in variances, is ruled out by it.
CLOSE = 25.0
WIDENED = "A distant state fits nearly as well, and the error bars are widened to reach it."


def find_alternatives(
    search: Search, solver: Solver, evaluator: Evaluator, tries: int, others: list[Search],
    ranges: bool = False,
) -> Requests:  # fmt: skip
    """Descend from starts far from all that has passed, and add each descent to `others`.

    With `ranges`, a last search then seeks the ends of whatever the data leave open.
    """
    if not search.passed()[0]:
        return
    space, seen = search.space, [search.points[0]]
    level = float(_good_enough(search)[0])
    for _ in range(tries):
        other = _branch(search, others)
        starts = space.sample(16, other.rng)
        origin = starts[np.linalg.norm(starts[:, None] - seen, axis=2).min(axis=1).argmax()]
        other.origin = origin
        yield from _charged(search, other, solver.search(other), evaluator, level)
        seen += [origin, other.points[0]] if other.errors[0] < np.inf else [origin]
        if search.calls[0] >= search.budget:
            break
    if ranges and _loose(search):
        from .ranges import push_ranges

        found = [s for s in (search, *others) if s.errors[0] <= level and s.violations[0] == 0]
        other = _branch(search, others)
        yield from _charged(search, other, push_ranges(other, found, level), evaluator, None)


def _branch(search: Search, others: list[Search]) -> Search:
    """A further search, with what is left of the budget."""
    left, seed = search.budget - int(search.calls[0]), (*search.seed, len(others) + 1)
    other = Search(search.problem, search.objective, search.criterion, search.archive, left, seed)
    other.width, other.step = search.width, search.step
    other.active &= left > 0
    others.append(other)
    return other


def _charged(
    search: Search, other: Search, steps: Steps[None], evaluator: Evaluator, stop: float | None
) -> Requests:
    yield from referee(steps, other, evaluator, stop)
    search.calls += other.calls
    search.failures += other.failures
    search.timeouts += other.timeouts


def _loose(search: Search) -> bool:
    """Whether some parameter has no error bar to say how far it can go."""
    slopes = search.slopes.get(0)
    if not search.objective.fits or slopes is None or not np.isfinite(slopes).all():
        return not search.objective.fits or search.objective.freedom < 0
    return bool(linearise(search, np.arange(1), slopes[None]).unresolved.any())


def list_alternatives(results: list[Result], judgement: Judgement, others: list[Search]) -> None:
    """Add to each result the distinct states that passed, whether met by chance or on purpose."""
    search, space = judgement.search, judgement.search.space
    if not (search.objective.fits or others):
        return
    logs = [each.scored() for each in (search, *others)]
    merged = map(np.concatenate, zip(*logs, strict=True)) if others else logs[0]
    rows, _, points, errors, violations = merged
    passing = (violations == 0) & judgement.passed[rows] & (errors <= _good_enough(search)[rows])
    if search.criterion.limit and search.objective.chi_square:
        rivals = passing & (errors <= search.errors[rows] + 4)
        _reach_rivals(results, search, rows[rivals], points[rivals])
    passing &= np.abs(points - search.points[rows]).max(axis=1) > APART
    # Only the search for the ends of the ranges has no origin.
    pushed = others[-1] if others and others[-1].origin is None else None
    for row in set(rows[passing].tolist()):
        gaps = np.full(space.size, APART)
        if judgement.spread and (place := judgement.places.get(row)) is not None:
            deviations = np.sqrt(np.abs(np.diag(judgement.spread.covariance[place])))
            resolved = ~judgement.spread.unresolved[place]
            gaps = np.maximum(gaps, DEVIATIONS * deviations * resolved)
            gaps[judgement.spread.idle[place]] = np.inf
        elif not others and search.objective.freedom >= 0:
            # Without slopes, a point on the way to the best state cannot be told from another.
            gaps *= 6
        kept = [search.points[row]]
        mine = np.flatnonzero(passing & (rows == row))
        for point in points[mine[np.argsort(errors[mine])]]:
            if (np.abs(point - kept) > gaps).any(axis=1).all() and len(kept) <= max(len(others), 8):
                kept.append(point)
        if pushed:
            every = np.vstack([kept, points[mine]])
            ends = np.unique([every.argmin(axis=0), every.argmax(axis=0)])
            kept += list(every[ends[ends >= len(kept)]])
        result = results[row]
        for values in space.states(np.array(kept))[1:].tolist():
            result.alternatives.append(dict(zip(space.names, values, strict=True), **space.given))
        if result.alternatives:
            result.notes.append(
                f"The answer is not unique: {len(result.alternatives)} other distinct "
                "state(s) also pass. They are listed as alternatives." + _coverage(search, pushed)
            )


def _reach_rivals(results: list[Result], search: Search, rows: np.ndarray, points: Array) -> None:
    """Widen bars that a twin minimum, or a bent valley, shows to be far too short.

    These runs are within 4 of the best chi-square, so two deviations should reach them.
    """
    moved = (points != search.points[rows]).any(axis=1)
    if not np.count_nonzero(moved):
        return
    rows, space = rows[moved], search.space
    halves = (space.states(points[moved]) - space.states(search.points[rows])) / 2
    for row, half in zip(rows.tolist(), halves, strict=True):
        result = results[row]
        if (
            result.covariance is None
            or not (half**2 > 1.25**2 * result.covariance.diagonal()).any()
        ):
            continue
        result.covariance = result.covariance + np.outer(half, half)
        for name, variance in zip(space.names, result.covariance.diagonal().tolist(), strict=True):
            result.uncertainty[name] = result.uncertainty[name] and variance**0.5
        if WIDENED not in result.notes:
            result.notes.append(WIDENED)


def _coverage(search: Search, pushed: Search | None) -> str:
    """How much of what passes the ranges can be trusted to span."""
    if pushed is None:
        few = search.objective.fits and search.objective.freedom < 0
        return " They are only a sample: set alternatives = 3 to seek the full ranges." * few
    if not pushed.converged[0]:
        return " The ranges may be too narrow: not every end was reached. A larger budget may help."
    return " The ends of the ranges were sought, each with all other parameters free."


def _good_enough(search: Search) -> Array:
    """The error at which another state is as good an answer as the best one."""
    objective, criterion, best = search.objective, search.criterion, search.errors
    if criterion.threshold is not None:
        return np.full(len(best), criterion.threshold)
    if objective.chi_square and criterion.limit:
        return np.minimum(criterion.limit, best + CLOSE)
    if objective.chi_square:
        rounding = 1e-12 * np.vecdot(objective.observations.values, objective.observations.values)
        return best * (1 + CLOSE / max(objective.freedom, CLOSE)) + rounding
    return best + 0.01 * np.abs(best) + 1e-9
