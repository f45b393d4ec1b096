"""How far each parameter can go, with all the others free, before the state stops passing.

States found from a few starts cover only a small part of what the data allow. Here every end of
every range is sought on purpose, on a linear model, and counts once the simulator confirms it.
"""

from copy import copy
from dataclasses import dataclass

import numpy as np

from .._base.arrays import Array
from .._numerics.nonsmooth import minimise
from .._spec.error import Candidates, ErrorComponent, Form
from .._spec.solver import Ask, Search, Steps
from .jacobian import measure_slopes

MOST_SWEEPS = 5
MOST_STEPS = 12
MOST_CORRECTIONS = 4
# As shares of a parameter's range: the longest step, and the gain that is not worth a call.
REACH = 0.5
SETTLED = 2e-3
# Steps use this share of the room between the best error and the highest that passes.
AIM = 0.96
# Weighs a step's squared length, so that parameters that do not help stay where they are.
INERTIA = 0.005


@dataclass
class _Place:
    """A state that ran, and the slopes that are believed there."""

    point: Array
    outputs: Array
    slopes: Array | None = None
    measured: bool = False


class _Pull(ErrorComponent):
    way: Array
    origin: Array

    def terms(self, candidates: Candidates) -> Array:
        step = candidates.points - self.origin
        return INERTIA * np.vecdot(step, step) - step @ self.way


class _Passing(ErrorComponent):
    """The error must lie no more than `room` above `floor`."""

    wishes: list[ErrorComponent]
    floor: float
    room: float
    required: bool = True

    def form(self) -> Form:
        return "excess"

    def terms(self, candidates: Candidates) -> Array:
        count = len(candidates.points)
        parts = (c.weight * c.value(c.terms(candidates).reshape(count, -1)) for c in self.wishes)
        excess = (sum(parts, np.zeros(count)) - self.floor) / self.room
        # Far outside, the root of a squared misfit is nearly linear, and so easy to follow.
        return np.where(excess > 1, 2 * np.sqrt(np.abs(excess)) - 2, excess - 1)


def push_ranges(search: Search, found: list[Search], level: float) -> Steps[None]:
    """Log the most extreme states whose error is at most `level`, from the best of `found`."""
    walk, axes = _Walk(search, found, level), np.eye(search.space.size)[search.space.bounded]
    ways = [sign * axis for axis in axes for sign in (-1, 1)]
    # Steps shrink on the way, and can stall short of an end. So each is tried until it holds.
    for _ in range(MOST_SWEEPS):
        moved = []
        for way in ways:
            before = walk.furthest(way).point @ way
            yield from walk.push(way)
            if walk.furthest(way).point @ way > before + 2 * SETTLED:
                moved.append(way)
        ways = moved
    search.converged[0] = not ways


class _Walk:
    """Moves among the passing states: a step outwards, then shortest steps back until it passes."""

    def __init__(self, search: Search, found: list[Search], level: float) -> None:
        self.search, self.level = search, level
        self.passing = [_Place(each.points[0], each.outputs[0]) for each in found]
        self.objective = copy(search.objective)
        self.limits = [c for c in search.objective.live if c.required]
        floor = min(float(each.errors[0]) for each in found)
        if wishes := [c for c in search.objective.live if not c.required]:
            room = AIM * (level - floor) or 1e-300
            self.limits.append(_Passing(wishes=wishes, floor=floor, room=room))

    def furthest(self, way: Array) -> _Place:
        return max(self.passing, key=lambda place: place.point @ way)

    def push(self, way: Array) -> Steps[None]:
        """Go along `way` until the bound is reached or no step gains."""
        here, reach, last = self.furthest(way), np.full(len(way), REACH), 0 * way
        for _ in range(MOST_STEPS):
            if here.point @ way >= max(way.sum(), 0) - 1e-9 or reach.max() < SETTLED:
                return
            if here.slopes is None:
                row, point = np.zeros(1, dtype=np.intp), here.point[None]
                slopes = yield from measure_slopes(self.search, row, point, here.outputs[None])
                here.slopes, here.measured = np.nan_to_num(slopes[0]), True
            target = self._proposal(here, way, reach)
            # A parameter that turns back has overshot: only its own steps need be shorter.
            if (turned := ((target - here.point) * last < 0) & (way == 0)).any():
                reach = np.where(turned, np.minimum(reach, np.abs(last)) / 2, reach)
                target = self._proposal(here, way, reach)
            step = target - here.point
            if step @ way < SETTLED and target @ way < max(way.sum(), 0):
                if here.measured:
                    return
                # Updated slopes are right only along the steps taken: measure before giving up.
                here.slopes, last = None, 0 * way
                continue
            landed = yield from self._land(here, target)
            if landed is None:
                reach, last = np.minimum(reach, np.abs(step).max()) / 2, 0 * way
                here.slopes = here.slopes if here.measured else None
                continue
            if (landed.point - here.point) @ way < 0.5 * step @ way:
                landed.slopes = None
            else:
                reach = np.minimum(1.5 * reach, REACH)
            here, last = landed, step * (np.abs(step) > SETTLED)

    def _land(self, here: _Place, target: Array) -> Steps[_Place | None]:
        for _ in range(MOST_CORRECTIONS + 1):
            tell = yield Ask(target[None])
            step = tell.points[0] - here.point
            if tell.errors[0] == np.inf or not step.any():
                break
            assert here.slopes is not None
            surprise = tell.outputs[0] - here.outputs - step @ here.slopes
            slopes = here.slopes + np.outer(step, surprise) / (step @ step)
            here = _Place(tell.points[0], tell.outputs[0], slopes)
            if tell.errors[0] <= self.level and tell.violations[0] == 0:
                self.passing.append(here)
                return here
            target = self._proposal(here, 0 * step, np.full(len(step), REACH), 0.1 * surprise)
        return None

    def _proposal(
        self, here: _Place, way: Array, reach: Array, doubt: Array | None = None
    ) -> Array:
        space, slopes = self.search.space, here.slopes
        assert slopes is not None
        pull = _Pull(way=way, origin=here.point)
        self.objective.live = [pull, *self.limits]
        return minimise(
            self.objective,
            lambda point: (here.outputs + (point - here.point) @ slopes, slopes),
            here.point,
            np.maximum(here.point - reach, space.lower),
            np.minimum(here.point + reach, space.upper),
            doubt=doubt,
            precision=1e-5,
        )
