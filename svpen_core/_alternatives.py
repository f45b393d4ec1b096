"""Other states that pass too: searching for them, and telling which are really distinct."""

import numpy as np

from ._arrays import Array
from ._evaluator import Evaluator
from ._judgement import Judgement
from ._referee import Requests, referee
from ._result import Result
from ._search import Search, Solver

# Two states are distinct if a parameter differs by this share of its range, and by this many
# of its standard deviations where it has one.
APART = 0.05
DEVIATIONS = 8.0
# A state that fits worse than the best by more than this, in variances, is ruled out by it.
CLOSE = 25.0


def find_alternatives(
    search: Search, solver: Solver, evaluator: Evaluator, tries: int, others: list[Search]
) -> Requests:
    """Descend from starts far from all that has passed, and add each descent to `others`."""
    if not search.passed()[0]:
        return
    space, seen = search.space, [search.points[0]]
    for attempt in range(tries):
        left = search.budget - int(search.calls[0])
        if left <= 0:
            return
        seed = (*search.seed, attempt + 1)
        other = Search(
            search.problem, search.objective, search.criterion, search.archive, left, seed
        )
        starts = space.sample(16, other.rng)
        origin = starts[np.linalg.norm(starts[:, None] - seen, axis=2).min(axis=1).argmax()]
        other.origin, other.width = origin, search.width
        yield from referee(solver.search(other), other, evaluator, _good_enough(search)[0])
        others.append(other)
        search.calls += other.calls
        search.failures += other.failures
        seen += [origin, other.points[0]] if other.errors[0] < np.inf else [origin]


def list_alternatives(results: list[Result], judgement: Judgement, others: list[Search]) -> None:
    """Add to each result the distinct states that passed, whether met by chance or on purpose."""
    search, space = judgement.search, judgement.search.space
    if not (search.objective.fits or others):
        return
    logs = [each.scored() for each in (search, *others)]
    rows, _, points, errors, violations = map(np.concatenate, zip(*logs, strict=True))
    passing = (violations == 0) & judgement.passed[rows] & (errors <= _good_enough(search)[rows])
    passing &= np.abs(points - search.points[rows]).max(axis=1) > APART
    for row in np.unique(rows[passing]).tolist():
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
        result = results[row]
        for values in space.states(np.array(kept))[1:].tolist():
            result.alternatives.append(dict(zip(space.names, values, strict=True), **space.given))
        if result.alternatives:
            result.notes.append(
                f"The answer is not unique: {len(result.alternatives)} other distinct "
                "state(s) also pass. They are listed as alternatives."
            )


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
