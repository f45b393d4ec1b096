"""The Jacobian of the simulator: the model's own, or by finite differences that suit its noise."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial

import numpy as np

from .._base.arrays import Array, Indices, Mask
from .._numerics.finite_differences import WIDEST_STEP, finite_difference_jacobian, step_for
from .._spec.likelihood import Rows
from .._spec.objective import Objective
from .._spec.solver import Ask, Jacobian, Report, Search, Steps
from .driver import Driver, Requests
from .probes import run_probes

# Steps of an unbounded parameter near zero are measured by this share of its start.
LEAST_SCALE = 1e-3
# Differences are trusted if the simulator's own noise is below this share of them.
NOISE_SHARE = 1e-3
# A step is not worth measuring again unless it is this many times wider.
WIDER = 3
# A probe has gone too far if it changes the output by this share of its size, and by this many
# times its step. It is then taken nearer, so many times at most, but to no less than this share of
# the value. If the two agree to the first share, the output is linear and the first is kept.
STEEP, STEEP_STEPS, NEARER_PROBES, NEAREST = 1e-3, 1e3, 5, 1e-13
# For terms of the error, which are exact.
TERMS_STEP = 1e-7
# A reported Jacobian may miss a nearby call by these shares of one unknown's effect and of the
# effect of all, which leaves room for curvature.
OWN_MISS, JOINT_MISS = 0.3, 0.03
# A miss of this many times the noise is no chance.
NOISE_MARGIN = 3
# So many reports of a group are checked, against so many of the nearest calls for each unknown.
CHECKED_REPORTS, CHECKED_CALLS = 3, 8


class FiniteDifferences:
    """Measures Jacobians for a solver or an analysis, and learns the step that they need.

    Parameters
    ----------
    search
        The search whose calls are spent.
    step
        As a share of each parameter's scale. By default it follows from the model's precision,
        and one further probe checks it against the simulator's noise.
    """

    CHECK = 0.4
    """The probe that checks for noise takes this share of each other probe's step."""

    def __init__(self, search: Search, step: float | None = None) -> None:
        self.search, self.step = search, step
        self.x_scale: Callable[[Array], Array] = partial(search.space.x_scale, least=LEAST_SCALE)
        """Gives what steps are shares of, at some points. A solver may know better."""
        self.stepped: Mask = np.zeros((1, search.space.size), dtype=bool)
        """In the latest Jacobian: the unknowns that act in steps, whose derivative is a secant."""

    def moves(self, points: Array, step: float) -> Array:
        """The step along each coordinate: forwards, or backwards at an upper bound."""
        space = self.search.space
        moves = step * self.x_scale(points)
        return np.where(points + moves > space.upper, -moves, moves) if space.has_limits else moves

    def jacobian(self, rows: Indices, points: Array, outputs: Array) -> Steps[Array]:
        """At these runs of these observations: shape (points, unknowns, outputs).

        It is NaN along a parameter where the simulator fails on both sides.
        """
        search, (count, size) = self.search, points.shape
        if search.problem.model.differentiable:
            tell = yield Ask(points, rows, jacobian=True, scored=False)
            assert tell.jacobian is not None
            return tell.jacobian
        step = self.step or step_for(search.precision if search.problem.model.repeatable else 1.0)
        moves = self.moves(points, step)
        probes, owners = points.repeat(size, axis=0), rows.repeat(size)
        probes.reshape(count, -1)[:, :: size + 1] += moves
        if checking := not self.step and step < WIDEST_STEP:
            probes = np.concatenate([probes, points[:1] + self.CHECK * moves[:1]])
            owners = np.concatenate([owners, rows[:1]])
        tell = yield from run_probes(search, probes, owners, points, outputs)
        changes = tell.outputs[: count * size].reshape(count, size, -1) - outputs[:, None]
        taken = tell.points[: count * size].reshape(count, -1)[:, :: size + 1] - points
        jacobian = changes / taken[..., None]
        usual = step * self._sizes(rows, outputs)
        steep = np.sqrt(np.vecdot(changes, changes)) > max(STEEP / step, STEEP_STEPS) * usual
        if steep.any():
            yield from self._probe_nearer(rows, points, outputs, moves, jacobian, steep, usual)
            if checking and 2 * np.count_nonzero(steep[0] & ~jacobian[0].any(axis=1)) > size:
                self.step = WIDEST_STEP  # jumps along most axes are noise
        elif checking and self._widens(step, outputs[0], changes[0], tell.outputs[-1]):
            return (yield from self.jacobian(rows, points, outputs))
        strength = np.vecdot(jacobian, jacobian)
        self.stepped = (strength == 0) & (strength > 0).any(axis=1, keepdims=True)
        if not strength.min() > 0:
            yield from self._probe_again(rows, points, outputs, moves, jacobian)
            self.stepped &= jacobian.any(axis=2)
        return jacobian

    def _sizes(self, rows: Indices, outputs: Array) -> Array:
        """Of the outputs or the data. Without data there is none, as the outputs may pass zero."""
        values = self.search.objective.observations.values[rows]
        data = np.vecdot(values, values)
        squares = np.where(data > 0, np.maximum(data, np.vecdot(outputs, outputs)), np.inf)
        return np.sqrt(squares)[:, None]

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
    ) -> Steps[None]:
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
    ) -> Steps[None]:
        """A probe that failed is tried on the other side; one that changed nothing, further."""
        widest = self.moves(points, WIDEST_STEP)
        for _ in range(2):
            strength = np.vecdot(jacobian, jacobian)
            flat = (strength == 0) & (np.abs(moves) < np.abs(widest))
            if not (again := flat | np.isnan(strength)).any():
                return
            moves = np.where(flat, widest, -moves)
            jacobian[again] = yield from self._secants(rows, points, outputs, moves, again)

    def _secants(
        self, rows: Indices, points: Array, outputs: Array, moves: Array, chosen: Mask
    ) -> Steps[Array]:
        """Over the chosen moves, each along its own axis."""
        state, axis = chosen.nonzero()
        probes = points[state]
        probes[np.arange(len(state)), axis] += moves[chosen]
        tell = yield Ask(probes, rows[state], scored=False)
        taken = (tell.points - points[state])[np.arange(len(state)), axis]
        return (tell.outputs - outputs[state]) / taken[:, None]


def residual_jacobian(
    objective: Objective, points: Array, outputs: Array, jacobian: Array, rows: Rows = 0
) -> Array:
    """The Jacobian of `objective.residuals`: shape (states, unknowns, residuals).

    Parameters
    ----------
    objective
        A least-squares error.
    points, outputs
        The runs.
    jacobian
        Of their outputs.
    rows
        The observation of each run.
    """
    if objective.chi_square and objective.gaussian:
        return objective.chi_square_jacobian(points, outputs, jacobian, rows)
    count, size = points.shape
    owners = np.repeat(rows, size + 1) if np.ndim(rows) else rows

    def linearised(probes: Array) -> Array:
        moves = probes.reshape(count, size + 1, size) - points[:, None]
        predicted = (outputs[:, None] + moves @ jacobian).reshape(len(probes), -1)
        return objective.residuals(probes, predicted, owners)

    return finite_difference_jacobian(linearised, points, TERMS_STEP)[1]


class Jacobians(dict[int, Array]):
    """Of the output at the best state, by observation. Those that are not finite are left out."""

    def __init__(self, objective: Objective, found: Mapping[int, Array]) -> None:
        rows, stacked = np.array([*found], dtype=np.intp), np.array([*found.values()])
        if found and not (finite := np.isfinite(stacked.sum(axis=(1, 2)))).all():
            rows, stacked = rows[finite], stacked[finite]
        super().__init__(zip(rows.tolist(), stacked, strict=True))
        self._objective, self.rows, self.stacked = objective, rows, stacked

    @cached_property
    def weighted(self) -> Array:
        """The same in units of the noise, which several analyses need."""
        return self._objective.weighted_jacobian(self.stacked, self.rows)


def _credible(search: Search, reported: Mapping[int, Jacobian]) -> dict[int, Array]:
    """The reported matrices at the best states, or none if the remembered calls do not agree."""
    best, shape = search.points.tolist(), (search.space.size, search.outputs.shape[1])
    matrices = {
        row: np.asarray(matrix)
        for row, (point, matrix) in reported.items()
        if np.asarray(point).tolist() == best[row] and np.shape(matrix) == shape
    }
    # The calls of those that finished last are the surest to be remembered still.
    sample = sorted(matrices, key=search.calls.tolist().__getitem__)[-CHECKED_REPORTS:]
    agreed = [row for row in sample if _predicts_calls(search, row, matrices[row])]
    return matrices if 2 * len(agreed) > len(sample) else {}


def _predicts_calls(search: Search, row: int, matrix: Array) -> bool:
    """Whether each unknown's derivative is borne out by some call near the best state."""
    moves = search.archive.points - search.points[row]
    near = np.argsort(np.vecdot(moves, moves))[: CHECKED_CALLS * len(matrix)]
    if not len(near):
        return False
    moves, changes = moves[near], search.archive.outputs[near] - search.outputs[row]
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


def jacobians_at_best(
    driver: Driver,
    report: Report,
    known: Mapping[int, Array] | None = None,
    needed: Mask | bool = False,
) -> Requests[Jacobians]:
    """Those that are at hand, and any more that error bars or the cause of a rejection need."""
    search = driver.search
    points, found = search.points, {**(known or {}), **driver.progress.jacobians}
    found |= _credible(search, {row: j for row, j in report.jacobians.items() if row not in found})
    wanted = search.errors < np.inf
    if not search.wants_jacobian:
        wanted &= needed | ~search.passed()
    rows = np.array([row for row in wanted.nonzero()[0].tolist() if row not in found])
    if len(rows) and not driver.outdated:
        differences = FiniteDifferences(search, report.step)
        steps = differences.jacobian(rows, points[rows], search.outputs[rows])
        if (measured := (yield from driver.analyse(steps))) is not None:
            found.update(zip(rows.tolist(), measured, strict=True))
    return Jacobians(search.objective, found)
