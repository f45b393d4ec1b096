"""How far each parameter can go, with all the others free, before the state stops passing.

States found from a few starts cover only a small part of what the data allow. Here every end of
every range is sought on purpose, on a linear model, and counts once the simulator confirms it.
"""

from dataclasses import dataclass

import numpy as np

from ..._base.arrays import Array
from ..._inference.jacobian import FiniteDifferences
from ..._numerics.nonsmooth import minimise
from ..._spec.error import Candidates, ErrorComponent, Form
from ..._spec.solver import Ask, Search, Steps

MAX_SWEEPS = 5
MAX_STEPS = 12
MAX_CORRECTIONS = 4
# As shares of a parameter's range: the longest step, and the gain that is not worth a call.
MAX_RADIUS = 0.5
SETTLED = 2e-3
# Steps use this share of the room between the best error and the highest that passes.
ROOM_USED = 0.96
# Weighs a step's squared length, so that parameters that do not help stay where they are.
DAMPING = 0.005
# A correction allows for this share of what the linear model has just missed by.
MISS_MARGIN = 0.1


@dataclass
class _Run:
    """A state that ran, and the Jacobian that is believed there."""

    point: Array
    outputs: Array
    jacobian: Array | None = None
    measured: bool = False


class _Pull(ErrorComponent):
    direction: Array
    origin: Array

    def terms(self, candidates: Candidates) -> Array:
        step = candidates.points - self.origin
        return DAMPING * np.vecdot(step, step) - step @ self.direction


class _Passing(ErrorComponent):
    """The error must lie no more than `room` above `floor`."""

    soft_terms: list[ErrorComponent]
    floor: float
    room: float
    required: bool = True

    def form(self) -> Form:
        return "excess"

    def terms(self, candidates: Candidates) -> Array:
        count = len(candidates.points)
        parts = (
            c.weight * c.value(c.terms(candidates).reshape(count, -1)) for c in self.soft_terms
        )
        excess = (sum(parts, np.zeros(count)) - self.floor) / self.room
        # Far outside, the root of a squared misfit is nearly linear, and so easy to follow.
        return np.where(excess > 1, 2 * np.sqrt(np.abs(excess)) - 2, excess - 1)


class ProfileSearch:
    """Moves among the passing states: a step outwards, then shortest steps back until it passes.

    The Jacobian is carried along by Broyden's update, and measured only when steps stall.
    """

    def __init__(
        self, search: Search, found: list[Search], level: float, step: float | None
    ) -> None:
        self.search, self.level = search, level
        self.differences = FiniteDifferences(search, step)
        self.passing = [_Run(each.points[0], each.outputs[0]) for each in found]
        self.limits = [c for c in search.objective.effective if c.required]
        floor = min(float(each.errors[0]) for each in found)
        if soft_terms := [c for c in search.objective.effective if not c.required]:
            room = ROOM_USED * (level - floor) or 1e-300
            self.limits.append(_Passing(soft_terms=soft_terms, floor=floor, room=room))

    def points(self) -> Array:
        """Every state that has passed so far."""
        return np.array([run.point for run in self.passing])

    def push_all(self) -> Steps[bool]:
        """Seek both ends of each bounded parameter. Returns whether all of them hold."""
        axes = np.eye(self.search.space.size)[self.search.space.bounded]
        directions = [sign * axis for axis in axes for sign in (-1, 1)]
        # Steps shrink on the way, and can stall short of an end. So each is tried until it holds.
        for _ in range(MAX_SWEEPS):
            moved = []
            for direction in directions:
                before = self.furthest(direction).point @ direction
                yield from self.push(direction)
                if self.furthest(direction).point @ direction > before + 2 * SETTLED:
                    moved.append(direction)
            directions = moved
        return not directions

    def furthest(self, direction: Array) -> _Run:
        return max(self.passing, key=lambda run: run.point @ direction)

    def push(self, direction: Array) -> Steps[None]:
        """Go along `direction` until the bound is reached or no step gains."""
        here, radius = self.furthest(direction), np.full(len(direction), MAX_RADIUS)
        last = no_step = np.zeros_like(direction)
        bound = 1.0 if direction.max() > 0 else 0.0  # as measured along `direction`
        for _ in range(MAX_STEPS):
            if here.point @ direction >= bound - 1e-9 or radius.max() < SETTLED:
                return
            if here.jacobian is None:
                row, point = np.zeros(1, dtype=np.intp), here.point[None]
                jacobian = yield from self.differences.jacobian(row, point, here.outputs[None])
                here.jacobian, here.measured = np.nan_to_num(jacobian[0]), True
            target = self._proposal(here, direction, radius)
            # A parameter that turns back has overshot: only its own steps need be shorter.
            if (turned := ((target - here.point) * last < 0) & (direction == 0)).any():
                radius = np.where(turned, np.minimum(radius, np.abs(last)) / 2, radius)
                target = self._proposal(here, direction, radius)
            step = target - here.point
            if step @ direction < SETTLED and target @ direction < bound:
                if here.measured:
                    return
                # An updated Jacobian is right only along the steps taken: measure before giving up.
                here.jacobian, last = None, no_step
                continue
            landed = yield from self._corrected(here, target)
            if landed is None:
                radius, last = np.minimum(radius, np.abs(step).max()) / 2, no_step
                here.jacobian = here.jacobian if here.measured else None
                continue
            if (landed.point - here.point) @ direction < 0.5 * step @ direction:
                landed.jacobian = None
            else:
                radius = np.minimum(1.5 * radius, MAX_RADIUS)
            here, last = landed, np.where(np.abs(step) > SETTLED, step, 0)

    def _corrected(self, here: _Run, target: Array) -> Steps[_Run | None]:
        """The run at `target` if it passes, or else one after the shortest steps back that does."""
        for _ in range(MAX_CORRECTIONS + 1):
            tell = yield Ask(target[None])
            step = tell.points[0] - here.point
            if tell.errors[0] == np.inf or not step.any():
                break
            assert here.jacobian is not None
            miss = tell.outputs[0] - here.outputs - step @ here.jacobian
            jacobian = here.jacobian + np.outer(step, miss) / (step @ step)
            here = _Run(tell.points[0], tell.outputs[0], jacobian)
            if tell.errors[0] <= self.level and tell.violations[0] == 0:
                self.passing.append(here)
                return here
            nowhere, radius = np.zeros_like(step), np.full(len(step), MAX_RADIUS)
            target = self._proposal(here, nowhere, radius, MISS_MARGIN * miss)
        return None

    def _proposal(
        self, here: _Run, direction: Array, radius: Array, margin: Array | None = None
    ) -> Array:
        space, jacobian = self.search.space, here.jacobian
        assert jacobian is not None
        pull = _Pull(direction=direction, origin=here.point)
        return minimise(
            self.search.objective,
            lambda point: (here.outputs + (point - here.point) @ jacobian, jacobian),
            here.point,
            np.maximum(here.point - radius, space.lower),
            np.minimum(here.point + radius, space.upper),
            margin=margin,
            ftol=1e-5,
            components=[pull, *self.limits],
        )
