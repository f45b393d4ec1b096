"""The search for a better place for a part of the model that the best fit hardly needs.

A descent leaves a weak peak or wave on the nearest ripple of the noise, where the fit may still
pass. Such a part shows in an amplitude that could be zero at little cost. The unknowns that this
amplitude carries are then searched, with the others held.
"""

import numpy as np

from svpen_core import Array, Ask, Indices, Mask, Search, Steps

from .restarts import LEAST_SCALE, Restarts
from .structure import is_exact, unexplained
from .template_bank import TemplateBank

# The highest of thousands of ripples in the noise explains fewer variances than this.
RIPPLE = 36
# A chi-square test overlooks a misfit of this many of its standard deviations.
OVERLOOKED = 3
# The probe gives the other unknowns this share of the effect that it gives to the faint ones.
# They interact if the Jacobian misses it by the second share.
OTHERS_MOVE, MISS = 1 / 3, 0.1
# An unknown is carried if the probe changes its effect by this factor.
CARRIED = 1.5
# Descents start from so many templates of a bank, if they could explain this many variances.
STARTS, PROMISING = 3, 5


class FaintParts:
    """Moves faint peaks, waves and the like to where the data have them.

    It keeps what it learns of the model, so one instance should serve all searches of a solver.
    """

    def __init__(self) -> None:
        # By the unknowns that are faint; None if these carry no others, as an offset near zero.
        self._banks: dict[bytes, TemplateBank | None] = {}

    def move(self, restarts: Restarts) -> Steps[None]:
        """Search on for as long as a best fit has a faint part, and that finds a better one.

        Parameters
        ----------
        restarts
            Makes the descents. Its `effects` tell which unknowns are faint.
        """
        search = restarts.search
        rows = (search.active & (search.objective.dofs > 0)).nonzero()[0]
        while len(rows):
            yield from restarts.finish()
            faint, limits = _faint(search, rows, restarts.effects[rows])
            if not (kinds := {*map(tuple, faint[faint.any(axis=1)].tolist())}):
                break
            improved = [rows[:0]]
            for kind in map(np.array, sorted(kinds)):
                alike = (faint == kind).all(axis=1) & search.active[rows]
                if not len(group := rows[alike]):
                    continue
                bank = yield from self._bank(restarts, group, kind, limits[alike][0])
                if bank is not None:
                    improved.append((yield from _try_bank(restarts, group, bank)))
            rows = np.sort(np.concatenate(improved))
        yield from restarts.finish()

    def _bank(
        self, restarts: Restarts, rows: Indices, faint: Mask, size: float
    ) -> Steps[TemplateBank | None]:
        if (key := faint.tobytes()) in self._banks:
            return self._banks[key]
        space, best = restarts.search.space, restarts.search.points[rows[0]].copy()
        probe, carried = yield from _carried(restarts, rows[:1], faint, size)
        known = (bank for bank in self._banks.values() if bank is not None)
        bank = next((bank for bank in known if (bank.varied == carried).all()), None)
        if bank is None and carried.any():
            low, high = space.values(np.array([space.lower, space.upper]))
            reversible = bool((faint & ~carried & (low < 0) & (high > 0)).any())
            bank = TemplateBank(np.where(faint, probe, best), carried, faint | carried, reversible)
        self._banks[key] = bank
        return bank


def _faint(search: Search, rows: Indices, effects: Array) -> tuple[Mask, Array]:
    """The unknowns that could be zero for less than a limit, and that limit where there are any.

    It is the weighted change of the output that noise may mimic, or that the misfit may hide.
    """
    space, objective, points = search.space, search.objective, search.points[rows]
    sizes = effects * np.abs(space.values(points) / space.dvalue_dx(points))
    residuals = objective.weighted(search.outputs[rows], rows)
    squares = np.vecdot(residuals, residuals)
    ripple = max(RIPPLE, OVERLOOKED * (2 * objective.dof) ** 0.5) * objective.variance(squares)
    limits = np.sqrt(ripple + squares)
    # That is the most that it can be, and most fits have no unknown below it.
    if len(at := (sizes < limits[:, None]).any(axis=1).nonzero()[0]):
        hidden = squares[at] * (unexplained(search, rows[at]) > 0)
        limits[at] = np.where(is_exact(search, rows[at]), 0, np.sqrt(ripple[at] + hidden))
    return sizes < limits[:, None], limits


def _carried(
    restarts: Restarts, rows: Indices, faint: Mask, size: float
) -> Steps[tuple[Array, Mask]]:
    """A point where the faint unknowns are larger by `size`, and those whose effect that changes.

    Most faint unknowns are offsets near zero, which the first call shows.
    """
    search, row = restarts.search, int(rows[0])
    space, objective, best = search.space, search.objective, search.points[row].copy()
    output = search.outputs[row].copy()
    yield from restarts.measure(rows)
    jacobian = restarts.jacobians[row].matrix
    effects = np.linalg.norm(objective.weighted_jacobian(jacobian[None], row)[0], axis=1)
    moves = size * np.where(faint, 1, OTHERS_MOVE) / (effects + 1e-300)
    moves = np.copysign(np.fmin(moves, space.natural_scale(best, LEAST_SCALE)), space.values(best))
    outward, inward = space.clip(best + np.array([moves, -moves]))
    probe = np.where(np.abs(outward - best) > np.abs(inward - best) / 2, outward, inward)
    tell = yield Ask(probe[None], rows, scored=False)
    miss = tell.outputs - output - (tell.points - best) @ jacobian
    interact = np.linalg.norm(objective.weigh(miss[:, objective.observed], row)) > MISS * size
    alone = np.where(np.diag(faint)[faint], probe, best)
    if not (interact and (yield from _any_linear(search, row, jacobian, alone))):
        return probe, np.zeros(space.size, dtype=bool)
    there = yield from restarts.differences.jacobian(rows, tell.points, tell.outputs)
    found = np.linalg.norm(objective.weighted_jacobian(there, row)[0], axis=1)
    # Effects are compared for a change of the value, as a logarithm has more where that is large.
    found *= space.dvalue_dx(best) / space.dvalue_dx(probe)
    return probe, (found > CARRIED * effects) | (effects > CARRIED * found)


def _any_linear(search: Search, row: int, jacobian: Array, points: Array) -> Steps[bool]:
    """Whether the output is linear from the best state to one of these, as in an amplitude."""
    space, best, output = search.space, search.points[row].copy(), search.outputs[row].copy()
    for point in points:
        (found,) = (yield Ask(point[None], np.array([row]), scored=False)).outputs
        tangent = (space.values(point) - space.values(best)) / space.dvalue_dx(best) @ jacobian
        if np.linalg.norm(found - output - tangent) < MISS * np.linalg.norm(tangent):
            return True
    return False


def _try_bank(restarts: Restarts, rows: Indices, bank: TemplateBank) -> Steps[Indices]:
    """Fill the bank, and descend from its best templates. Returns the rows that have improved.

    A template that stands above any ripple is tried at once, which may spare the other rounds.
    """
    search, improved = restarts.search, rows[:0]
    yield from restarts.measure(rows)
    while not bank.full and len(rows):
        known = len(bank)
        yield from bank.grow(search, rows, restarts.jacobians[rows[0]].matrix)
        if len(bank) == known:
            break
        better = yield from _descend(restarts, rows, bank, RIPPLE, 1, known)
        improved, rows = np.r_[improved, rows[better]], rows[~better]
    better = yield from _descend(restarts, rows, bank, PROMISING, STARTS)
    return np.r_[improved, rows[better]]


def _descend(
    restarts: Restarts, rows: Indices, bank: TemplateBank, least: float, most: int, first: int = 0
) -> Steps[Mask]:
    """From `TemplateBank.starts`. Returns whether each observation has found a better minimum."""
    search, jacobians = restarts.search, restarts.jacobians
    starts = [bank.starts(search, row, jacobians[row].matrix, least, most, first) for row in rows]
    better = np.zeros(len(rows), dtype=bool)
    for rank in range(most):
        due = [place for place, own in enumerate(starts) if rank < len(own)]
        if due := [place for place in due if search.active[rows[place]]]:
            points = np.array([starts[place][rank] for place in due])
            better[due] |= yield from restarts.try_from(rows[due], points)
    return better
