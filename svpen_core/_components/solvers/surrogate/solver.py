"""The course of a search: descents, until one is good enough or no more are worth their calls."""

from contextlib import closing
from functools import cache

import numpy as np
from pydantic import PrivateAttr
from threadpoolctl import ThreadpoolController

from svpen_core import Report, Search, SearchEnded, Solver, Steps

from .local_search import LocalSearch
from .polish import polish, report_jacobian
from .secondary_minimum import secondary_search
from .starts import first_calls, first_centre, restart
from .training_set import SharedState, TrainingSet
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
        training = multistart.best and multistart.best.training
        return Report(training.jacobians, training.differences.step) if training else Report()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _Multistart:
    def __init__(self, search: Search, shared: SharedState) -> None:
        self.search, self.shared = search, shared
        self.best: LocalSearch | None = None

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
        yield from best.run(np.array([training.points[training.order()[0]], search.points[0]]))
        yield from polish(best)
        if not (search.passed()[0] and search.space.bounded.all()):
            return
        if rival := (yield from secondary_search(best)):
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
        training, current = best.training, best
        minima: list[int] = []
        descents, resumed, folded = 0, None, None
        free, targeted = TUNING.ftol_squares if training.least_squares else TUNING.ftol_general
        while True:
            yield from current.descend(free if best.target is None else targeted)
            descents += 1
            best = self.best = current if best.is_beaten_by(current.centre) else best
            if not any(_same_minimum(current, row) for row in minima):
                minima.append(current.centre)
            if _is_good_fit(best):
                return best
            # Descents are hasty, so the best is resumed in case it lies in a slow valley.
            near_goal = _is_near_goal(best)
            due = near_goal or descents % TUNING.resume_every == 0
            if due and (resumed is None or not _same_minimum(best, resumed)):
                yield from best.descend(TUNING.ftol_resumed)
                resumed = best.centre
                if _is_good_fit(best):
                    return best
            if _is_explored(self.search, descents, len(minima)):
                return best
            rival = None
            if near_goal and folded != best.centre:
                rival, folded = (yield from secondary_search(best)), best.centre
            current = rival or (yield from restart(best, descents))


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
    search, objective, training = best.search, best.search.objective, best.training
    if not (search.passed()[0] and objective.fits):
        return False
    if search.criterion.limit is not None:
        test = search.criterion.test(search.points, search.outputs)
        return bool(test.p_value[0] > TUNING.fit_probability)
    exact = (1e-6 * training.data_norm) ** 2 if training.least_squares else 0
    if best.merit <= max(3 * best.error_noise, exact):
        return True
    residual, observed = objective.weighted(search.outputs)[0], objective.observations.values[0]
    squares, (enough, correlation) = residual @ residual, TUNING.white
    white = len(residual) >= enough and abs(residual[1:] @ residual[:-1]) < correlation * squares
    variation = np.sum((observed - observed.mean()) ** 2) + 1e-4 * (observed @ observed)
    # A user who gave every start means the nearest minimum, unless that is plainly no fit.
    unexplained = TUNING.unexplained[1 if search.space.started.all() else 0]
    return bool(white or squares <= unexplained * variation)


def _is_explored(search: Search, descents: int, minima: int) -> bool:
    """By Boender and Rinnooy Kan's (1987) estimate of the share of the box in unseen basins."""
    unseen = minima * (minima + 1) / max(descents * (descents - 1), 1e-9)
    after_pass, with_threshold, otherwise = TUNING.unseen
    if search.passed()[0]:
        most = TUNING.max_descents[0 if search.objective.fits else 1]
        return unseen < after_pass or descents >= most
    # Descents among remembered calls cost nothing, so the budget alone would not end them.
    if descents >= search.budget:
        return True
    if search.criterion.threshold is not None:
        return unseen < with_threshold
    return unseen < otherwise or search.calls[0] > search.budget / 2
