"""Finite differences of a costly function, whose noise, scales and failures are not known."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import Any, TypeVar

import numpy as np

from . import Array, Indices, Mask
from .finite_differences import WIDEST_STEP, step_for

T = TypeVar("T")
Probing = Generator[Any, Any, T]
"""It yields whatever `_run` does to have the function evaluated."""

# Differences are trusted if the simulator's own noise is below this share of them.
NOISE_SHARE = 1e-3
# A step is not worth measuring again unless it is this many times wider.
WIDER = 3
# If it then differs from the narrow one by this many times the noise, that noise was the curvature
# of a sharp feature, such as a resonance, and the narrow step stays.
CURVED = 30
# A probe has gone too far if it changes the output by this share of its size, and by this many
# times its step. It is then taken nearer, so many times at most, but to no less than this share of
# the value. If the two agree to the first share, the output is linear and the first is kept.
STEEP, STEEP_STEPS, NEARER_PROBES, NEAREST = 1e-3, 1e3, 5, 1e-13
# A probe that fails is tried again at these multiples of its last step: first on the other side,
# and then at other lengths, in case the failures are scattered.
RETRIES = (-1, *[-0.9] * 8)
# A reported Jacobian may miss a nearby call by these shares of one unknown's effect and of the
# effect of all, which leaves room for curvature.
OWN_MISS, JOINT_MISS = 0.3, 0.03
# A miss of this many times the noise is no chance.
NOISE_MARGIN = 3


class AdaptiveDifferences(ABC):
    """Forward differences that learn their step. `rows` label the points, and so their probes."""

    CHECK = 0.4
    """The probe that checks for noise takes this share of each other probe's step."""

    def __init__(
        self, unknowns: int, step: float | None, with_room: Callable[[Array, Array], Array]
    ) -> None:
        self.step = step
        self._with_room = with_room
        """Gives the nearest points from which these moves, or their opposites, can be made."""
        self.stepped: Mask = np.zeros((1, unknowns), dtype=bool)
        """In the latest Jacobian: the unknowns that act in steps, whose derivative is a secant."""

    @abstractmethod
    def moves(self, points: Array, step: float) -> Array:
        """The signed step along each coordinate."""

    @abstractmethod
    def _sizes(self, rows: Indices, outputs: Array) -> Array:
        """What a change of each output is large or small against: shape (points, 1)."""

    @abstractmethod
    def _run(self, probes: Array, rows: Indices) -> Probing[tuple[Array, Array]]:
        """The probes as they were run, and their outputs: NaN where the function fails."""

    @abstractmethod
    def _run_axes(
        self, probes: Array, rows: Indices, points: Array, outputs: Array
    ) -> Probing[tuple[Array, Array]]:
        """The same for probes that move each point along each axis in turn, and any further."""

    def _measure(
        self, rows: Indices, points: Array, outputs: Array, precision: float
    ) -> Probing[Array]:
        """The Jacobian at each point. `precision` sets the step until one has been learnt."""
        (count, size), step = points.shape, self.step or step_for(precision)
        moves = self.moves(points, step)
        inner = self._with_room(points, moves)
        if inner is not points and (moved := (inner != points).any(axis=1)).any():
            points, outputs = inner, outputs.copy()
            points[moved], outputs[moved] = yield from self._run(inner[moved], rows[moved])
            moves = self.moves(points, step)
        probes, owners = points.repeat(size, axis=0), rows.repeat(size)
        probes.reshape(count, -1)[:, :: size + 1] += moves
        if checking := not self.step and step < WIDEST_STEP:
            probes = np.concatenate([probes, points[:1] + self.CHECK * moves[:1]])
            owners = np.concatenate([owners, rows[:1]])
        probes, found = yield from self._run_axes(probes, owners, points, outputs)
        changes = found[: count * size].reshape(count, size, -1) - outputs[:, None]
        taken = probes[: count * size].reshape(count, -1)[:, :: size + 1] - points
        jacobian = changes / taken[..., None]
        usual = step * self._sizes(rows, outputs)
        steep = np.sqrt(np.vecdot(changes, changes)) > max(STEEP / step, STEEP_STEPS) * usual
        if steep.any():
            yield from self._probe_nearer(rows, points, outputs, moves, jacobian, steep, usual)
            if checking and 2 * np.count_nonzero(steep[0] & ~jacobian[0].any(axis=1)) > size:
                self.step = WIDEST_STEP  # jumps along most axes are noise
        elif checking and self._widens(step, outputs[0], changes[0], found[-1]):
            wide = yield from self._measure(rows, points, outputs, precision)
            misses = changes[0] - taken[0, :, None] * wide[0]
            noise = self.noise(changes[0], found[-1] - outputs[0])
            if not np.vecdot(misses, misses).max() > CURVED**2 * noise:
                return wide
            self.step = step
        strength = np.vecdot(jacobian, jacobian)
        self.stepped = (strength == 0) & (strength > 0).any(axis=1, keepdims=True)
        if not strength.min() > 0:
            yield from self._probe_again(rows, points, outputs, moves, jacobian)
            self.stepped &= jacobian.any(axis=2)
        return jacobian

    def noise(self, changes: Array, check: Array) -> float:
        """The variance of the simulator's noise, summed over the outputs, by a second difference.

        Parameters
        ----------
        changes
            Of the output at probes along some axes: shape (probes, outputs).
        check
            Its change at `CHECK` times the sum of their steps.
        """
        count, miss = len(changes), check - self.CHECK * changes.sum(axis=0)
        return float(miss @ miss) / (1 + count * self.CHECK**2 + (count * self.CHECK - 1) ** 2)

    def _widens(self, step: float, output: Array, changes: Array, checked: Array) -> bool:
        """Set the step by the noise, and say whether it must be wider than this one."""
        noise = self.noise(changes, checked - output)
        signal = np.vdot(changes, changes) / len(changes)
        wider = step_for(float(np.sqrt(noise / (output @ output))))
        if noise > NOISE_SHARE**2 * signal and wider > WIDER * step:
            self.step = wider
            return True
        if signal > 0 and noise >= 0:
            self.step = step
        return False

    def _probe_nearer(
        self,
        rows: Indices,
        points: Array,
        outputs: Array,
        moves: Array,
        jacobian: Array,
        steep: Mask,
        usual: Array,
    ) -> Probing[None]:
        """The unknown is far smaller than its scale. If no probe is near enough, it is a jump."""
        changes = np.linalg.norm(jacobian, axis=2) * np.abs(moves)
        for _ in range(NEARER_PROBES):
            lengths = np.maximum(np.abs(moves) * usual / changes, NEAREST * np.abs(points))
            shorter, moves = lengths < np.abs(moves), np.copysign(lengths, moves)
            before = jacobian[steep]
            found = yield from self._secants(rows, points, outputs, moves, steep)
            misses, sizes = np.linalg.norm([found - before, before], axis=2)
            linear = shorter[steep] & (misses < STEEP * sizes)
            jacobian[steep] = np.where(linear[:, None], before, found)
            changes, steep = np.linalg.norm(jacobian, axis=2) * np.abs(moves), steep.copy()
            steep[steep] = ~linear
            if not (steep := steep & (changes > STEEP_STEPS * usual)).any():
                return
        jacobian[steep] = 0

    def _probe_again(
        self, rows: Indices, points: Array, outputs: Array, moves: Array, jacobian: Array
    ) -> Probing[None]:
        """A probe that failed is tried at other steps, and one that changed nothing further."""
        widest = self.moves(points, WIDEST_STEP)
        narrow = np.abs(moves) < np.abs(widest)
        for factor in RETRIES:
            strength = np.vecdot(jacobian, jacobian)
            flat = (strength == 0) & narrow
            narrow &= ~flat
            if not (again := flat | np.isnan(strength)).any():
                return
            moves = np.where(flat, widest, np.where(again, factor * moves, moves))
            jacobian[again] = yield from self._secants(rows, points, outputs, moves, again)

    def _secants(
        self, rows: Indices, points: Array, outputs: Array, moves: Array, chosen: Mask
    ) -> Probing[Array]:
        """Over the chosen moves, each along its own axis."""
        state, axis = chosen.nonzero()
        probes = points[state]
        probes[np.arange(len(state)), axis] += moves[chosen]
        probes, found = yield from self._run(probes, rows[state])
        taken = (probes - points[state])[np.arange(len(state)), axis]
        return (found - outputs[state]) / taken[:, None]


def predicts(matrix: Array, moves: Array, changes: Array) -> bool:
    """Whether each row of a Jacobian is borne out by one of these moves and its change."""
    misses = np.linalg.norm(changes - moves @ matrix, axis=1, keepdims=True)
    effects = np.abs(moves) * np.linalg.norm(matrix, axis=1)
    allowed = OWN_MISS * effects + JOINT_MISS * effects.sum(axis=1, keepdims=True)
    agrees = (moves != 0) & (misses <= allowed)
    # A call that moved one unknown alone decides on it, unless the miss may be the simulator's
    # noise, which is no more than the miss of any call that agrees.
    noise = misses[agrees.any(axis=1)].min(initial=np.inf)
    alone = (moves != 0) & (np.count_nonzero(moves, axis=1, keepdims=True) == 1)
    refuted = (alone & (misses > NOISE_MARGIN * noise)).any(axis=0)
    return bool((agrees & (alone | ~refuted)).any(axis=0).all())
