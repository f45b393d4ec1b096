"""The course of a search: descents, until one is good enough or no more are worth their calls."""

from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
from pydantic import PrivateAttr
from threadpoolctl import ThreadpoolController

from svpen_core import Report, Search, SearchEnded, Solver, Steps, is_exact

from .local_search import LocalSearch
from .plateaux import leave_plateaux
from .polish import polish, report_jacobian
from .secondary_minimum import information, secondary_search
from .starts import first_calls, first_centre, restart
from .training_set import FIRST_ROW, SharedState, TrainingSet
from .tuning import TUNING


class Surrogate(Solver):
    """Learns the simulator's output from its calls, and minimises the exact error on that."""

    _shared: SharedState | None = PrivateAttr(None)

    def search(self, search: Search) -> Steps[Report]:
        self._shared = self._shared or SharedState(search.space)
        multistart = _Multistart(search, self._shared)
        with closing(multistart.run()) as steps:
            tell = None
            try:
                while True:
                    # Threads slow small matrices down, and results would depend on their number.
                    with _blas().limit(limits=1):
                        ask = next(steps) if tell is None else steps.send(tell)
                    tell = yield ask
            except StopIteration:
                pass
            except SearchEnded:
                if search.wants_jacobian and not search.active[0] and search.passed()[0]:
                    with _blas().limit(limits=1):
                        multistart.end_at_threshold()
        return multistart.report()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _Multistart:
    def __init__(self, search: Search, shared: SharedState) -> None:
        self.search, self.shared = search, shared
        self.best: LocalSearch | None = None
        self.found_again = False

    def report(self) -> Report:
        report = self.best.training.restarts.report() if self.best else Report()
        return replace(report, found_again={0}) if self.found_again else report

    def run(self) -> Steps[None]:
        search = self.search
        training = TrainingSet(search, self.shared, (yield from first_calls(search, self.shared)))
        if (centre := (yield from first_centre(training))) is None:
            return
        target = search.criterion.target
        best = self.best = LocalSearch(training, centre, target and training.scorer.merit(target))
        if search.origin is not None:
            yield from best.descend(TUNING.ftol_origin)
            yield from polish(best)
            return
        best = yield from self._descents(best)
        if not training.is_measured():
            yield from self._conclude(best)
        yield from _move_faint_parts(best)

    def _conclude(self, best: LocalSearch) -> Steps[None]:
        """Polish the best minimum, and a secondary one that may beat it."""
        search, training = self.search, best.training
        yield from best.run(np.array([training.points[training.order()[0]], search.points[0]]))
        yield from polish(best)
        if not search.passed()[0]:
            if training.least_squares and not (training.simulator_noise or training.is_measured()):
                # A rejection must not rest on the model's word that this is a minimum.
                training.differences.step = None
                yield from training.restarts.descend(FIRST_ROW, search.points)
            return
        if rival := (yield from secondary_search(best, thorough=True)):
            apart = best.distance(rival.point)
            yield from rival.descend(TUNING.ftol_leader)
            distinct = best.distance(rival.point) > apart / 3
            margin = TUNING.fold_variances * best.variance if distinct else 0
            if rival.merit < best.merit + margin:
                yield from polish(rival)

    def end_at_threshold(self) -> None:
        """If the model knows the Jacobian at the best state, no call need measure it."""
        if best := self.best:
            best.training.refresh()
            best.centre = best.training.row(self.search.points[0], self.search.outputs[0])
            report_jacobian(best)

    def _descents(self, best: LocalSearch) -> Steps[LocalSearch]:
        search, training, current = self.search, best.training, best
        minima: list[int] = []
        ends: list[int] = []  # of the descents from independent starts
        resumed, folded, screened, independent = None, None, None, True
        free, targeted = TUNING.ftol_squares if training.least_squares else TUNING.ftol_general
        ftol = free if best.target is None else targeted
        pulled = yield from leave_plateaux(best, TUNING.little[0])
        best = current = self.best = pulled or best
        while True:
            yield from current.descend(ftol)
            stuck = not pulled and current.merit <= best.merit and not _is_near_goal(current)
            if stuck and (pulled := (yield from leave_plateaux(current, TUNING.little[1]))):
                current = pulled
                continue
            descents = training.descents = training.descents + 1
            best = self.best = current if best.is_beaten_by(current.centre) else best
            ends += [current.centre] if independent else []
            if not any(_same_minimum(current, row) for row in minima):
                minima.append(current.centre)
            if _is_good_fit(best):
                return best
            # Descents are hasty, so the best is resumed in case it lies in a slow valley.
            near_goal, left = _is_near_goal(best), training.unexplained()
            due = near_goal or (descents % TUNING.resume_every == 0 and not training.is_scouting())
            # With no goal to tell by, the minimum nearest to a user's start is most likely meant.
            due |= bool(search.space.started.all()) and not best.goal and left < TUNING.little[0]
            if due and _has_left(best, resumed):
                yield from best.descend(TUNING.ftol_resumed)
                if training.unexplained():
                    best = self.best = yield from _move_faint_parts(best)
                resumed, left = best.centre, training.unexplained()
                if _is_good_fit(best):
                    return best
            explored = _is_explored(search, descents, len(minima))
            lost = screened is None and _is_lost(search, descents, left)
            if lost or (explored and _has_left(best, screened)):
                best = self.best = yield from _screen(best)
                screened = best.centre
                if _is_good_fit(best):
                    return best
            if explored:
                self.found_again = _is_found_again(best, ends, _unseen(descents, len(minima)))
                if self.found_again and _is_scattered(best, ends):
                    self.found_again = False
                    best = self.best = yield from _restart_on_simulator(best, confirm=True)
                return best
            rival = None
            if near_goal and folded != best.centre:
                rival, folded = (yield from secondary_search(best)), best.centre
            current = rival or (yield from restart(best))
            independent = not (rival or current.is_hop) and current.centre != best.centre


def _has_left(best: LocalSearch, row: int | None) -> bool:
    return row is None or not _same_minimum(best, row)


def _is_lost(search: Search, descents: int, left: float) -> bool:
    """Whether the model's restarts are no help. Without bounds it has no region to choose from."""
    if search.space.bounded.all():
        return left > TUNING.little[0] and descents >= TUNING.screen_after
    return left > TUNING.little[1]


def _screen(best: LocalSearch) -> Steps[LocalSearch]:
    """Search on without the model, which cannot see a narrow feature or a wrong scale."""
    search = best.search
    left, space = best.training.unexplained(), search.space
    unsure = space.relative.any() or space.on_bound(search.points[0]).any()
    # The model's descents all miss a small feature alike, so they alone cannot justify a rejection.
    unsure = unsure or not search.passed()[0] or (left > 0 and _is_degenerate(best))
    if left <= (0 if unsure else TUNING.worth_screening):
        return best
    return (yield from _restart_on_simulator(best, confirm=False))


def _is_degenerate(best: LocalSearch) -> bool:
    """Whether some direction has no effect, as at the saddle where two terms of a sum merge."""
    if (known := information(best)) is None:
        return False
    x_scale = best.training.x_scale(best.point)
    return bool(np.linalg.eigvalsh(known * np.outer(x_scale, x_scale))[0] < TUNING.degenerate**-2)


def _restart_on_simulator(best: LocalSearch, confirm: bool) -> Steps[LocalSearch]:
    training, search = best.training, best.search
    if not training.simulator_noise:
        training.differences.step = None
    yield from training.restarts.descend(FIRST_ROW, search.points, "first")
    yield from training.restarts.search_on(TUNING.max_descents[0], confirm)
    return _at_best_call(best)


def _move_faint_parts(best: LocalSearch) -> Steps[LocalSearch]:
    """The model tells which unknowns are faint, so that a fit with none costs no call."""
    best, training = _at_best_call(best), best.training
    if training.least_squares and (model := best.model or training.model_around(best.centre)):
        training.restarts.effects[0] = model.sensitivities(best.point) / model.process.x_scale
        yield from training.shared.faint_parts.move(training.restarts)
    return _at_best_call(best)


def _at_best_call(best: LocalSearch) -> LocalSearch:
    training, search = best.training, best.search
    training.refresh()
    row = training.row(search.points[0], search.outputs[0])
    return LocalSearch(training, row, best.target) if best.is_beaten_by(row) else best


def _is_found_again(best: LocalSearch, ends: list[int], unseen: float) -> bool:
    """Twice, and unless the box is explored, once more for every two that end elsewhere."""
    if best.training.unexplained() > TUNING.little[0]:
        return False  # descents that find nothing end alike too
    same = [row for row in ends if _same_minimum(best, row)]
    if not best.space.bounded.all():
        # So do all along a valley that has no end.
        same = [row for row in same if best.distance(best.training.points[row]) < TUNING.basin[1]]
    return len(same) > 2 + (0 if unseen < TUNING.unseen[2] else (len(ends) - len(same)) // 2)


def _is_scattered(best: LocalSearch, ends: list[int]) -> bool:
    """Whether a failed fit came back mostly at other states, as when a wave misses each time."""
    search, points = best.search, best.training.points
    if search.criterion.limit is None or search.passed()[0] or not best.training.unexplained():
        return False
    near = [
        best.distance(points[row]) < TUNING.basin[1] for row in ends if _same_minimum(best, row)
    ]
    return bool(2 * sum(near) <= len(near))


def _is_near_goal(best: LocalSearch) -> bool:
    objective = best.search.objective
    margin = TUNING.near_goal if objective.noise_stated and objective.chi_square else 0
    return bool(best.goal) and best.gap < best.goal + margin


def _same_minimum(local: LocalSearch, row: int) -> bool:
    """Whether a descent has ended at the minimum that this call marks, or at its like."""
    training, (of_residuals, of_merits) = local.training, TUNING.same_minimum
    if training.least_squares:
        apart = training.features[local.centre] - training.features[row]
        return bool(np.sum(apart**2) < of_residuals * local.gap)
    return abs(local.merit - training.merit(row)) <= of_merits * local.gap


def _is_good_fit(best: LocalSearch) -> bool:
    """Whether the best state passes, and fits so well that no other basin is likely to beat it."""
    search = best.search
    if not (search.passed()[0] and search.objective.fits):
        return False
    if search.criterion.limit is None and best.merit <= 3 * best.error_noise:
        return True
    if best.training.unexplained():
        return False
    # A bound may hold a false minimum, unless there is nothing left to gain.
    return not search.space.on_bound(search.points[0]).any() or bool(is_exact(search, FIRST_ROW))


def _unseen(descents: int, minima: int) -> float:
    """Boender and Rinnooy Kan's (1987) estimate of the share of the box in unseen basins."""
    return minima * (minima + 1) / max(descents * (descents - 1), 1e-9)


def _is_unlikely(search: Search) -> bool:
    """Whether chi-square is so high that the state passes only by the benefit of the doubt."""
    if search.criterion.limit is None:
        return False
    return bool(search.criterion.test(search.points, search.outputs).p_value[0] < TUNING.unlikely)


def _is_explored(search: Search, descents: int, minima: int) -> bool:
    unseen = _unseen(descents, minima)
    after_pass, with_threshold, otherwise = TUNING.unseen
    if search.passed()[0] and not _is_unlikely(search):
        most = TUNING.max_descents[0 if search.objective.fits else 1]
        return unseen < after_pass or descents >= most
    # Descents among remembered calls cost nothing, so the budget alone would not end them.
    if descents >= search.budget:
        return True
    if search.criterion.threshold is not None:
        return unseen < with_threshold
    return unseen < otherwise or search.calls[0] > TUNING.budget_share * search.budget
