"""The solver for a joint fit whose data sets have many parameters of their own.

With the shared parameters held, the fit falls apart into a small problem for each data set. Those
are searched side by side, so that each call serves them all. The shared parameters move by
Gauss-Newton steps on the whole, whose Jacobian takes a call for each parameter of one set.
"""

import math
from contextlib import suppress

import numpy as np

from svpen_core import (
    Array,
    Ask,
    ForwardModel,
    Input,
    InputError,
    Mask,
    NestedSearch,
    Problem,
    Report,
    Restarts,
    Search,
    SearchEnded,
    Solver,
    Steps,
    unexplained,
)

# The latest calls, of which the best is the start, and which each set's search is handed.
REMEMBERED = 512
# The sets are searched again while that lowers chi-square by this much, up to this many times.
GAIN, MAX_SWEEPS = 4.0, 4
# No search can mend shared parameters that are held at wrong values, so it gets only this share
# of the calls that are left.
HELD_SHARE = 0.3
# While the fit is poor, so many of the worst sets search the shared parameters for themselves.
PILOTS = 2
# With no noise stated, a fit is poor that leaves this share of the variance of the data.
POOR = 0.2
# If it only leaves structure, a set of so many points looks for a state with this share of its
# residual, in at most so many calls for each unknown. The others follow only if it finds one.
LEAST_POINTS, TARGET_SHARE, PILOT_CALLS = 12, 0.5, 60
# The most descents of the whole from other starts, before it is rejected.
RESTARTS = 12
ONLY_ROW = np.zeros(1, np.intp)


class Blockwise(Solver):
    """Searches the data sets of a joint fit side by side, each as if it were alone."""

    def search(self, search: Search) -> Steps[Report]:
        if not (search.problem.sparsity and search.objective.least_squares):
            raise InputError("The solver 'blockwise' needs a joint fit with a least-squares error.")
        fit = _JointSearch(search)
        with suppress(SearchEnded):
            if search.origin is not None:
                yield from fit.descend(search.origin[0])
            else:
                yield from fit.run()
                yield from fit.confirm()
        return fit.restarts.report()


class _StandIn(ForwardModel):
    """Declares some parameters of the joint model. The outputs come from the joint calls."""

    declared: dict[str, Input]

    def inputs(self) -> dict[str, Input]:
        return self.declared


class _JointSearch:
    def __init__(self, search: Search) -> None:
        assert search.problem.sparsity
        self.search, self.sparsity = search, search.problem.sparsity
        self.restarts = Restarts(search)
        objective, self._inputs = search.objective, search.problem.model.inputs() or {}
        self._values = objective.observations.values[0]
        self._sd = np.broadcast_to(objective.whitening.sd(0)[0], self._values.shape)
        owners = self.sparsity.owners(objective.observations.layout)
        sets = range(len(self.sparsity.labels))
        self._places = [np.flatnonzero((owners == number) & (self._sd > 0)) for number in sets]
        self._has_shared = not self.sparsity.own.any(axis=0).all()

    def run(self) -> Steps[None]:
        search = self.search
        yield from self._first_calls()
        if not self._has_shared:
            point = yield from self._side_by_side(search.points[0].copy(), self.sparsity.own)
            if not search.objective.chi_square:
                yield from self.descend(point)
            return
        point = yield from self.descend(search.points[0].copy())
        # A poor fit may have led the shared parameters astray, so the pilots then go first.
        if not self._is_poor():
            yield from self._alternate(point)
        for number in np.argsort(-self._misfits(search.outputs))[:PILOTS]:
            if (promising := (yield from self._pilot(number))) is not None:
                point = yield from self._side_by_side(promising, self.sparsity.own)
                yield from self._alternate((yield from self.descend(point)))

    def descend(self, start: Array) -> Steps[Array]:
        return (yield from self.restarts.descend(ONLY_ROW, start[None]))[0]

    def confirm(self) -> Steps[None]:
        """Before a rejection, see whether other starts find the same minimum, or a better one."""
        if not self.search.passed()[0]:
            yield from self.descend(self.search.points[0].copy())
            yield from self.restarts.search_on(RESTARTS)

    def _pilot(self, number: int) -> Steps[Array | None]:
        """Have one set search the shared parameters too. Returns a point worth following."""
        search, free = self.search, np.zeros_like(self.sparsity.uses)
        free[number], start = self.sparsity.uses[number], search.points[0].copy()
        if self._is_poor():
            return (yield from self._side_by_side(start, free))
        if len(self._places[number]) < LEAST_POINTS or not unexplained(search, ONLY_ROW)[0]:
            return None
        target = TARGET_SHARE * self._misfits(search.outputs)[number] ** 0.5
        point = yield from self._side_by_side(start, free, target)
        reached = self._misfits((yield Ask(point[None])).outputs)[number] ** 0.5
        return point if reached < target else None

    def _first_calls(self) -> Steps[None]:
        """The best of the remembered calls, or else the start, or else any state that runs."""
        search, archive = self.search, self.search.archive
        points, outputs = archive.points[-REMEMBERED:], archive.outputs[-REMEMBERED:]
        if len(points) and (ran := ~np.isnan(outputs[:, 0])).any():
            yield Ask(points[ran][[search.objective.errors(points[ran], outputs[ran]).argmin()]])
        point = search.space.start[None]
        while search.errors[0] == np.inf:
            yield Ask(point)
            point = search.space.sample(1, search.rng)

    def _alternate(self, point: Array) -> Steps[None]:
        """From a minimum: let each set look for a better one, and the whole follow, in turn."""
        for _ in range(MAX_SWEEPS):
            found = yield from self._side_by_side(point, self.sparsity.own)
            before, after = (yield Ask(np.array([point, found]))).errors
            point = yield from self.descend(self.search.points[0].copy())
            if not before - after > GAIN * self.search.objective.variance(after):
                return

    def _misfits(self, outputs: Array) -> Array:
        """Of each set in one run: the mean square of its weighted residuals."""
        (residuals,) = self._weighted(outputs)
        return np.array([np.mean(residuals[place] ** 2) for place in self._places])

    def _is_poor(self) -> bool:
        if self.search.criterion.given:
            return not self.search.passed()[0]
        variances = [np.var(self._values[at]) / np.mean(self._sd[at] ** 2) for at in self._places]
        return bool(np.median(self._misfits(self.search.outputs) / variances) > POOR)

    def _side_by_side(self, start: Array, free: Mask, target: float | None = None) -> Steps[Array]:
        """Have each set search the parameters in its row of `free`. Returns all their best.

        A `target` is a root mean square of the weighted residuals, which stands in for the noise.
        """
        search, point = self.search, start.copy()
        (output,) = (yield Ask(start[None])).outputs
        if np.isnan(output[0]):
            return start
        sets = np.flatnonzero(free.any(axis=1)).tolist()
        searches = {k: self._nested(k, free[k], start, output, target) for k in sets}
        # The last call is kept for putting their best points together.
        while search.calls[0] + search.width < search.budget:
            wanted = {k: s.wanted for k, s in searches.items() if s.wanted is not None}
            if not wanted:
                break
            calls = np.array_split(list(wanted), min(search.width, len(wanted)))
            while calls:
                points = np.tile(point, (len(calls), 1))
                for trial, numbers in zip(points, calls, strict=True):
                    for number in numbers:
                        trial[free[number]] = wanted[number]
                outputs, failed = (yield Ask(points)).outputs, []
                for numbers, found in zip(calls, self._weighted(outputs), strict=True):
                    if np.isnan(found).all() and len(numbers) > 1:
                        failed += np.array_split(numbers, 2)  # halving finds the set at fault
                        continue
                    for number in numbers:
                        searches[number].tell(self._seen_by(number, found))
                calls = failed
            for number, nested in searches.items():
                point[free[number]] = nested.search.points[0]
        yield Ask(point[None])
        return point

    def _nested(
        self, number: int, free: Mask, start: Array, output: Array, target: float | None
    ) -> NestedSearch:
        """The search of one set, which knows every call that held its other parameters there."""
        search, place = self.search, self._places[number]
        names = [name for name, chosen in zip(search.space.names, free, strict=True) if chosen]
        model = _StandIn(declared={name: self._inputs.get(name, Input(None)) for name in names})
        weighed = target or search.objective.noise_stated or search.space.priors.keys() & names
        axis = search.problem.data_sets[self.sparsity.labels[number]].axis
        problem = Problem(
            model,
            {name: search.problem.parameters[name] for name in names},
            {"use": "gaussian", "sd": self._sd[place] * (target or 1)} if weighed else None,
            axis=axis if axis is not None and axis.shape == place.shape else None,
        )
        held = self.sparsity.uses[number] & ~free
        points, outputs = search.archive.points[-REMEMBERED:], search.archive.outputs[-REMEMBERED:]
        alike = (points[:, held] == start[held]).all(axis=1) & ~np.isnan(outputs[:, 0])
        points, outputs = np.vstack([start, points[alike]]), np.vstack([output, outputs[alike]])
        firsts = np.sort(np.unique(points[:, free], axis=0, return_index=True)[1])
        known = points[firsts][:, free], self._seen_by(number, self._weighted(outputs[firsts]))
        budget, seed = search.budget - int(search.calls[0]), search.rng.integers(2**32)
        if target:
            budget = min(budget, PILOT_CALLS * len(names))
        elif held.any():
            budget = math.ceil(HELD_SHARE * budget)
        return NestedSearch(problem, self._values[place], known, budget, (int(seed),))

    def _weighted(self, outputs: Array) -> Array:
        """The residuals of joint outputs in units of the noise; NaN for a call that failed."""
        weighted = np.full((len(outputs), len(self._values)), np.nan)
        if (ran := ~np.isnan(outputs[:, 0])).any():
            weighted[ran] = self.search.objective.weighted(outputs[ran])
        return weighted

    def _seen_by(self, number: int, weighted: Array) -> Array:
        """Outputs with these residuals, so that a set's search needs no noise model of its own."""
        place = self._places[number]
        return self._values[place] + self._sd[place] * weighted[..., place]
