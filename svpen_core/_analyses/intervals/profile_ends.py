"""Where the linearised fit does not hold: the ends of each parameter's profile likelihood.

A slow simulator is stood in for by an emulator, whose ends are run until it confirms them. One
that has derivatives, or is quick enough to solve many observations together, is followed directly.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..._base.arrays import Array, Mask
from ..._numerics.profiles import Profiles
from ..._spec.solver import SearchEnded, Steps
from ..emulation.emulator import Emulator
from .direct import Simulator
from .misfit import Misfit

# The most steps of a profile, and the first trust radius of a descent, as a share of the range.
PROFILE_STEPS, RADIUS = 30, 0.1
# A call confirms an end if it lies within this share of the interval from it, and its squares have
# risen by a share of the aim that lies between these. At a bound they may be lower.
NEAR, LOW, HIGH = 0.04, 0.6, 1.25
# The rounds of calls, and the calls: so many, and so many more for each unknown.
MAX_ROUNDS, MAX_CALLS, MAX_CALLS_EACH = 16, 30, 14
# A minimum of the emulator is run if it lies this many variances below every call.
LOWER = 0.3
# The Jacobians of the profiles that are followed together may hold this many numbers.
MAX_NUMBERS = 2**23
# A call that failed is not asked for again, but one this many deviations beside it.
JITTER = 1e-3
# In a joint fit, a call that is near an end in the parameters of one data set confirms it if the
# emulator's variance at the end is below this, in units of the noise.
SURE = 0.02


@dataclass
class Ends:
    """Of the profiles of one fit: first every lower end, and then every upper one."""

    points: Array
    confirmed: Mask
    inside: Array
    """States that the simulator has found within the rise."""
    outputs: Array
    """The output at the `points`."""
    emulated: Callable[[Array], Array] | None = None
    """Gives the output anywhere, if there is an emulator."""


def _directions(size: int) -> Array:
    return np.vstack([-np.eye(size), np.eye(size)])


class EmulatedProfiles:
    """`ends` is kept up to date, so that it holds when the budget ends."""

    def __init__(self, emulator: Emulator, seeds: Array) -> None:
        self.emulator, self.seeds, fits = emulator, seeds, emulator.misfit.fits
        places, self.rng = np.array([emulator.place]), emulator.search.rng
        self.directions = _directions(emulator.space.size)
        self.rises = np.tile(fits.rises(places, fits.axes(places))[0], 2)
        self.box = fits.lower[emulator.place], fits.upper[emulator.place]
        self._limits = np.concatenate([-self.box[0], self.box[1]])
        sparsity = emulator.search.problem.sparsity
        own = sparsity.own if sparsity else np.zeros((0, emulator.space.size), dtype=bool)
        self._own: Mask = np.tile(own.T @ own, (2, 1))
        """For the end of a parameter that one data set has for itself: all such of that set."""
        self._next = self._plan()

    def follow(self) -> Steps[None]:
        emulator = self.emulator
        most = len(emulator.points) + MAX_CALLS + MAX_CALLS_EACH * emulator.space.size
        for _ in range(MAX_ROUNDS):
            if (yield from emulator.failures.review()):
                emulator.refit()
                self._next = self._plan()
            if not len(points := self._next[: most - len(emulator.points)]):
                return
            if emulator.failures.region:
                jitter = JITTER * emulator.deviations * self.rng.normal(size=points.shape)
                points = np.clip(points + jitter, *self.box)
            yield from emulator.run(points)
            emulator.refit()
            self._next = self._plan()

    def _plan(self) -> Array:
        """Find the emulator's ends, and return what has to be run."""
        emulator, size = self.emulator, self.emulator.space.size
        calls, risen = self._calls()
        reaches, floor = calls @ self.directions.T, emulator.squares.min()
        seeds = np.vstack([calls[risen.argmin()], self.seeds])
        minima, squares = emulator.descend(seeds, RADIUS)
        modes = np.vstack([seeds[0], minima[1:][squares[1:] < floor + self.rises.min()]])
        known = np.where(risen[:, None] <= self.rises, reaches, -np.inf).argmax(axis=0)
        points = self._ends(np.vstack([calls[known], modes.repeat(2 * size, axis=0)]), floor)

        reach = np.vecdot(points, self.directions)
        widths = reach[:size] + reach[size:]
        tolerance = np.tile(NEAR * widths, 2)
        shares = risen[:, None] / self.rises
        walled = (self._limits - reach <= tolerance) | self._held(points, floor)
        near = (reach - reaches <= tolerance) & (shares <= HIGH) & ((shares >= LOW) | walled)
        inside = emulator.points[emulator.within(self.rises.max())]
        visited, confirmed = self._visited(points, NEAR * widths), near.any(axis=0)
        confirmed |= visited & (emulator.predict(points)[1] < SURE)
        outputs = emulator.outputs_at(points)
        self.ends = Ends(points, confirmed, inside, outputs, emulator.outputs_at)
        emulator.deviations = np.maximum(widths / 4, emulator.deviations / 4)

        wanted, open_ = [*minima[squares < floor - LOWER][:1]], ~confirmed
        # A call that fails would not tell which data set is at fault.
        if (
            together := open_ & ~visited & self._own.any(axis=1)
        ).any() and not emulator.failures.region:
            wanted += self._side_by_side(points[together], self._own[together])
            open_ &= ~together
        for index in np.flatnonzero(open_).tolist():
            if open_[index]:  # one call may serve the ends of several parameters
                wanted.append(points[index])
                images = self._with_images(points[[index]]) @ self.directions.T
                open_ &= reach - images.max(axis=0) > tolerance / 2
        return np.reshape(wanted, (-1, size))

    def _visited(self, points: Array, tolerance: Array) -> Mask:
        """The ends that some call is near, in all the own parameters of their data set."""
        calls = self.emulator.points[self.emulator.squares < np.inf]
        visited = np.zeros(len(points), dtype=bool)
        for index in np.flatnonzero(self._own.any(axis=1)).tolist():
            near = np.abs(calls - points[index]) <= tolerance
            visited[index] = near[:, self._own[index]].all(axis=1).any()
        return visited

    def _side_by_side(self, points: Array, own: Mask) -> list[Array]:
        """Calls that each take one end of every data set. The shared parameters stay."""
        calls: list[Array] = []
        taken = np.zeros(points.shape[1], dtype=np.intp)
        for point, moved in zip(points, own, strict=True):
            if (turn := taken[moved][0]) == len(calls):
                calls.append(self.emulator.anchor.copy())
            calls[turn][moved] = point[moved]
            taken[moved] += 1
        return calls

    def _held(self, points: Array, floor: float) -> Mask:
        """The ends that something steep holds short of the rise: a bound, a band or failures."""
        emulator, misfit = self.emulator, self.emulator.misfit
        outputs = emulator.outputs_at(points)
        places = emulator.places(points)
        own = np.hstack([misfit.of_data(outputs, places), misfit.of_priors(points, places)])
        return np.vecdot(own, own) - floor < LOW * self.rises

    def _calls(self) -> tuple[Array, Array]:
        """Those that fit nearly well enough and their images, with the rise of their squares."""
        emulator = self.emulator
        good = emulator.within(HIGH * self.rises.max())
        points, risen = emulator.points[good], emulator.squares[good] - emulator.squares.min()
        images = [points, *(each.image(emulator.space, points) for each in emulator.symmetries)]
        calls = np.vstack(images)
        # Priors need not be symmetric.
        priors = np.sum(emulator.misfit.of_priors(calls, emulator.places(calls)) ** 2, axis=1)
        risen = np.tile(risen - priors[: len(points)], len(images)) + priors
        kept = (np.clip(calls, *self.box) == calls).all(axis=1)
        kept[risen.argmin() if not kept.any() else []] = True
        return np.clip(calls[kept], *self.box), risen[kept]

    def _with_images(self, points: Array) -> Array:
        space, symmetries = self.emulator.space, self.emulator.symmetries
        images = np.vstack([points, *(each.image(space, points) for each in symmetries)])
        return images[(space.clip(images) == images).all(axis=1)]

    def far_ends(self, factor: float) -> Array:
        """On the emulator, for so many times the rise."""
        return self._ends(self.ends.points, self.emulator.squares.min(), factor)

    def _ends(self, starts: Array, floor: float, factor: float = 1.0) -> Array:
        """From several starts for each direction, the furthest."""
        count = len(starts) // len(self.directions)
        directions, rises = (
            np.tile(self.directions, (count, 1)),
            factor * np.tile(self.rises, count),
        )
        profiles = Profiles(
            np.clip(starts, *self.box), directions, np.full(len(starts), floor), rises, self.box,
            factor**0.5 * self.emulator.deviations,
        )  # fmt: skip
        for _ in range(PROFILE_STEPS):
            if len(profiles.open):
                profiles.tell(*self.emulator.linearise(profiles.trials))
        points = profiles.points.reshape(count, len(self.directions), -1)
        best = np.vecdot(points, self.directions).argmax(axis=0)
        return points[best, np.arange(len(best))]


class DirectProfiles:
    """Of many fits together. `ends` has those that are finished, by place."""

    def __init__(self, misfit: Misfit, seeds: dict[int, Array]) -> None:
        self.misfit, self.fits, self.search, self.seeds = misfit, misfit.fits, misfit.search, seeds
        self.simulator = Simulator(misfit)
        self.ends: dict[int, Ends] = {}

    def follow(self) -> Steps[None]:
        numbers = 2 * self.search.space.size**2 * self.search.outputs.shape[1]
        chunk = max(MAX_NUMBERS // (numbers * (1 + max(map(len, self.seeds.values())))), 1)
        places = list(self.seeds)
        for first in range(0, len(places), chunk):
            if self.search.active.any():
                yield from self._follow(places[first : first + chunk])

    def _follow(self, places: list[int]) -> Steps[None]:
        fits, size = self.fits, self.search.space.size
        owners = np.repeat(places, [1 + len(self.seeds[place]) for place in places])
        seeds = np.vstack([np.vstack([fits.points[place], self.seeds[place]]) for place in places])
        minima, squares = yield from self.simulator.descend(seeds, owners, RADIUS)
        floors = np.full(len(fits.rows), np.inf)
        np.minimum.at(floors, owners, squares)
        rises = fits.rises(owners, fits.axes(owners))
        good = squares < floors[owners] + rises.min(axis=1)
        modes, each = owners[good], owners[good].repeat(2 * size)
        directions = np.tile(_directions(size), (len(modes), 1))
        profiles = Profiles(
            minima[good].repeat(2 * size, axis=0), directions, floors[each],
            np.tile(rises[good], 2).ravel(), (fits.lower[each], fits.upper[each]),
            np.sqrt(fits.covariance(modes).diagonal(0, 1, 2)).repeat(2 * size, axis=0),
        )  # fmt: skip
        outputs = np.full((len(each), self.search.outputs.shape[1]), np.nan)
        with suppress(SearchEnded):
            for _ in range(PROFILE_STEPS):
                if len(at := profiles.open):
                    trials = profiles.trials.copy()
                    found, residuals, jacobian = yield from self.simulator.linearise(
                        trials, each[at]
                    )
                    profiles.tell(residuals, jacobian)
                    taken = (profiles.points[at] == trials).all(axis=1)
                    outputs[at[taken]] = found[taken]
        reached = self.search.calls[fits.rows[each]] < self.search.budget
        reached[profiles.open] = False
        reach = np.vecdot(profiles.points, directions)
        for place in np.unique(modes).tolist():
            own = np.arange(*each.searchsorted([place, place + 1])).reshape(-1, 2 * size)
            best = own[reach[own].argmax(axis=0), np.arange(2 * size)]
            points = profiles.points[best]
            self.ends[place] = Ends(points, reached[best], points, outputs[best])
