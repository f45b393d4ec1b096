"""Descents on the simulator itself, to the nearest minimum of a least-squares error.

Steps are Gauss-Newton steps in a trust region, measured by each unknown's own size. Where that
stalls, the size may be what misleads, so they are measured by each unknown's effect instead
(Moré, 1978). Unknowns that act in steps are left to implicit filtering.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from svpen_core import (
    Array,
    Ask,
    FiniteDifferences,
    Indices,
    Jacobian,
    Mask,
    Steps,
    Tell,
    residual_jacobian,
    trust_regions,
)

from .implicit_filtering import filter_steps

MAX_ITERATIONS = 2000
# A hasty descent stops at this many times the usual tolerance.
HASTY_TOLERANCE = 300
# A descent crawls if so many steps gain less than this share of the squares, with no speeding up.
CRAWL_STEPS, CRAWL_SHARE = 6, 0.02
# The first trust-region radius: half the range if any unknown has one, and else its whole size.
BOUNDED_RADIUS, UNBOUNDED_RADIUS = 0.5, 1.0
# An unknown near zero is measured by the move that changes the residual this many times over, up
# to this share of its start or range.
REACHES, LEAST_SCALE = 10, 0.1
# Steps that are measured by effect are given up below this radius, which takes three failures.
LEAST_RADIUS = 0.02
# An unknown that moves by a share of its value between these may be moved by a factor instead.
FACTORS = (0.2, 10)
# Below this radius, a secant says nothing of an unknown that acts in steps.
STEPPED_RADIUS = 1e-3
# Such unknowns and the others take turns so often at most.
STEPPED_ROUNDS = 4
# The scale of an unknown that is to stay where it is, and the radius of a step that nothing limits.
HELD, UNLIMITED = 1e-30, 1e6

Effort = Literal["full", "first", "hasty"]
"""All but a full descent end when they crawl, and a hasty one also once its minimum is plain."""


def descend(
    differences: FiniteDifferences, rows: Indices, starts: Array
) -> Steps[tuple[Array, dict[int, Jacobian]]]:
    """Take each start to its nearest minimum by trust-region Gauss-Newton steps.

    Parameters
    ----------
    differences
        Holds the search, and measures Jacobians for a model that declares none.
    rows
        The observation of each start.
    starts
        Scaled points.

    Returns
    -------
    tuple
        Where each descent ended, and by observation the Jacobians of those that ended at its best
        state.
    """
    return Descents(differences, rows, starts, "full").run()


class Descents:
    """Those of `descend`. Every array has a row for each start, and `which` picks some."""

    def __init__(
        self, differences: FiniteDifferences, rows: Indices, starts: Array, effort: Effort
    ) -> None:
        self.differences, self.search, self.rows = differences, differences.search, rows
        self.space, self.objective, self.effort = self.search.space, self.search.objective, effort
        self.radius = BOUNDED_RADIUS if self.space.bounded.any() else UNBOUNDED_RADIUS
        self.slack = HASTY_TOLERANCE if effort == "hasty" else 1
        self.regions = trust_regions(self.space, self.space.clip(starts), self.radius)
        self.stepped = np.zeros(starts.shape, dtype=bool)
        self.unfinished = np.full(len(rows), effort == "hasty")

    def run(
        self, linear: Mask | None = None, waiting: Mask | None = None
    ) -> Steps[tuple[Array, dict[int, Jacobian]]]:
        """Unknowns that the output is `linear` in are fitted first, and those `waiting` last."""
        search, rows, points = self.search, self.rows, self.regions.points
        tell = yield from self._at_starts()
        if not len(ran := (tell.errors < np.inf).nonzero()[0]):
            return points, {}
        self.jacobians = np.empty((*points.shape, tell.outputs.shape[1]))
        yield from self.linearise(np.arange(len(rows)), tell, tell.errors < np.inf)
        if waiting is not None:
            yield from self.without(ran, waiting)
        elif linear is not None and linear.any():
            yield from self.fit_linear(ran, linear)
        yield from self.by_size(ran)
        if self.space.relative.any():
            yield from self.by_effect(ran)
        # A step may lie further off than any probe has gone.
        held = self.stepped.copy()
        if not search.problem.model.differentiable:
            held[ran] |= ~self.jacobians[ran].any(axis=2)
        if held.any():
            yield from self.around_steps(np.flatnonzero(held.any(axis=1)), held)
        best = (points == search.points[rows]).all(axis=1).nonzero()[0].tolist()
        return points, {int(rows[i]): Jacobian(points[i], self.jacobians[i]) for i in best}

    def _at_starts(self) -> Steps[Tell]:
        """A first guess may have been run with its derivatives already."""
        search, rows, points = self.search, self.rows, self.regions.points.copy()
        if (points == search.points[rows]).all() and (known := search.jacobians).keys() >= {*rows}:
            outputs, jacobian = search.outputs[rows], np.array([known[row] for row in rows])
            return Tell(points, outputs, jacobian, search.errors[rows], search.violations[rows])
        return (yield Ask(points, rows, jacobian=search.problem.model.differentiable))

    def by_size(self, which: Indices) -> Steps[None]:
        return self._steps(which, self._sizes, self.radius, self.slack)

    def by_effect(self, which: Indices) -> Steps[None]:
        """For an unknown that is far too small, and so seems to have no effect."""

        def scale(which: Indices) -> Array:
            return np.where(self.space.relative, self._reaches(which), self._sizes(which))

        before = self.regions.squares[which]
        yield from self._steps(which, scale, 1.0, HASTY_TOLERANCE, LEAST_RADIUS)
        yield from self.by_size(which[self.regions.squares[which] < before])

    def fit_linear(self, which: Indices, linear: Mask) -> Steps[None]:
        """While an amplitude is far off, so are the derivatives of all that it multiplies."""

        def scale(which: Indices) -> Array:
            return self._reaches(which) * np.where(linear, 1, HELD)

        return self._steps(which, scale, UNLIMITED, self.slack, iterations=1)

    def without(self, which: Indices, held: Mask) -> Steps[None]:
        """Fit all unknowns but these."""

        def scale(which: Indices) -> Array:
            return self._sizes(which) * np.where(held[which], HELD, 1)

        return self._steps(which, scale, self.radius, self.slack, 0.0)

    def around_steps(self, which: Indices, held: Mask) -> Steps[None]:
        """In turn, the unknowns with no derivative by implicit filtering, and the others."""
        for turn in range(STEPPED_ROUNDS):
            moved = yield from self._filter(which, held)
            if not len(which := which[moved | (self.stepped[which].any(axis=1) & (turn == 0))]):
                return
            yield from self.without(which, held)

    def _filter(self, which: Indices, axes: Mask) -> Steps[Mask]:
        """Returns which have moved."""
        regions, starts = self.regions, self.regions.points[which]
        scales = self._sizes(which) * axes[which]
        ends = yield from filter_steps(self.search, self.rows[which], starts, scales)
        if (moved := (ends != starts).any(axis=1)).any():
            tell = yield Ask(ends[moved], self.rows[which[moved]])
            regions.points[which[moved]] = tell.points
            yield from self.linearise(which[moved], tell, tell.errors < np.inf)
        return moved

    def _reaches(self, which: Indices) -> Array:
        """The move of each unknown that changes the output by as much as the residual."""
        effects = self.regions.sensitivities(which)
        reaches = np.sqrt(self.regions.squares[which, None] + 1e-300) / effects
        return np.where(effects > 0, reaches, LEAST_SCALE)

    def _sizes(self, which: Indices) -> Array:
        least = np.minimum(REACHES * self._reaches(which), LEAST_SCALE)
        return self.space.natural_scale(self.regions.points[which], least)

    def _steps(
        self,
        which: Indices,
        scale: Callable[[Indices], Array],
        radius: float,
        slack: float,
        least_radius: float | None = None,
        iterations: int = MAX_ITERATIONS,
    ) -> Steps[None]:
        regions, objective = self.regions, self.objective
        regions.radii[which], regions.converged[which] = radius, False
        marks = [regions.squares.copy()] * 2
        for iteration in range(1, iterations + 1):
            least: Array | float = least_radius or 0.0
            if least_radius is None and np.count_nonzero(self.stepped):
                least = np.where(self.stepped[which].any(axis=1), STEPPED_RADIUS, 0)
            going = ~regions.converged[which] & (regions.radii[which] > least)
            if not len(which := which[going & self.search.active[self.rows[which]]]):
                return
            tolerance = slack * objective.tolerance(regions.squares[which])
            which, trials = regions.propose(which, tolerance, scale(which))
            if not len(which):
                return
            rows = self.rows[which]
            tell = yield Ask(trials, rows, jacobian=self.search.problem.model.differentiable)
            residuals = objective.residuals(tell.points, tell.outputs, rows)
            if tell.jacobian is None:
                tell = yield from self._try_factors(which, tell, residuals)
            better = regions.judge(which, tell.points, residuals)
            yield from self.linearise(which, tell, better, residuals)
            if iteration % CRAWL_STEPS == 0 and self.effort != "full":
                marks = [*marks[-2:], regions.squares.copy()]
                earlier, latest = -np.diff(marks, axis=0)[:, which]
                crawling = (latest < CRAWL_SHARE * marks[-1][which]) & (latest < 2 * earlier)
                self.unfinished[which[crawling]], which = True, which[~crawling]

    def _try_factors(self, which: Indices, tell: Tell, residuals: Array) -> Steps[Tell]:
        """Take a step that fell short in the logarithms, where many a valley is straight.

        Where that is better, it replaces the step, also in `residuals`.
        """
        space, starts = self.space, self.regions.points[which]
        values = space.values(starts)
        shares = space.values(tell.points) / values - 1
        scaled = ~space.log & (FACTORS[0] < np.abs(shares)) & (np.abs(shares) < FACTORS[1])
        tried = scaled.any(axis=1) & self.regions.fall_short(which, residuals)
        if not len(tried := tried.nonzero()[0]):
            return tell
        points = np.where(scaled, space.points(values * np.exp(shares)), tell.points)
        again = yield Ask(points[tried], rows := self.rows[which[tried]])
        found = self.objective.residuals(again.points, again.outputs, rows)
        lower = np.vecdot(found, found) < np.vecdot(residuals[tried], residuals[tried])
        tell = replace(tell, points=tell.points.copy(), outputs=tell.outputs.copy())
        for kept, new in zip(
            (tell.points, tell.outputs, residuals),
            (again.points, again.outputs, found),
            strict=True,
        ):
            kept[tried[lower]] = new[lower]
        return tell

    def linearise(
        self, which: Indices, tell: Tell, moved: Mask, residuals: Array | None = None
    ) -> Steps[None]:
        """Take in the runs of those that have moved, and find the Jacobians there."""
        if not len(which := which[moved]):
            return
        rows, points, outputs = self.rows[which], tell.points[moved], tell.outputs[moved]
        if tell.jacobian is None:
            found = yield from self.differences.jacobian(rows, points, outputs)
            self.stepped[which] = self.differences.stepped
        else:
            found = tell.jacobian[moved]
        self.jacobians[which] = found
        jacobian = residual_jacobian(self.objective, points, outputs, found, rows)
        # Where the simulator fails on both sides, that parameter sits this step out.
        if math.isnan(np.vdot(jacobian, jacobian)):
            jacobian = np.nan_to_num(jacobian)
        if residuals is None:
            self.regions.linearise(which, self.objective.residuals(points, outputs, rows), jacobian)
        else:
            self.regions.linearise(which, residuals[moved], jacobian)
