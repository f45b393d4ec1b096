"""Whether the linearised fit holds as far as its intervals reach.

A call that misses the tangent by m shifts the fit by the part of m that the parameters can absorb,
and changes chi-square by the rest. Its *harm* is what that does to an interval, as a share of its
half width. A valley that bends only across itself does none.
"""

from functools import cached_property

import numpy as np

from ..._base.arrays import Array, Indices, Mask
from ..._spec.solver import Ask, Steps
from .misfit import Misfit, unobserved

MAX_HARM = 0.1
# What nuisance parameters add to an interval does not bend, and dilutes a harm to at most this.
MOST_DILUTED = 1 / 3
# An output that was not observed may miss its tangent by this share of its half width.
MAX_OUTPUT_MISS = 0.25
# A remembered call can vouch for a parameter if it has gone this share of the way to the end of
# its interval, and misses by less than this share of its effect: the miss then grows as a square.
FAR_ENOUGH, QUADRATIC = 0.7, 0.25
# Its harm is taken to be at least this share of its miss, in units of the noise.
MISS_SHARE = 0.15
# So many of the nearest calls are asked, for each unknown.
WITNESSES = 8
# Intervals below this share of a parameter's scale are lost in rounding, and surely linear.
EXACT = 1e-6
# Data are few if they exceed the unknowns by no more than their number, or than this. So many of
# the latest calls, with at most so many numbers, then show whether the model bends.
FEW_SPARE, RECENT, RECENT_NUMBERS = 3, 100, 2**20
# Up to so many unknowns, other modes are sought.
MAX_EXPLORED = 6
# With more data, a call must miss the tangent by this share of its change, and the parameters and a
# gain must absorb all but the second share of that miss.
BENT, SAME_SHAPES = 0.01, 1e-3
# Of a batch, this many fits are checked first; then twice as many, while any of them is curved.
PILOTS = 6


class Linearity:
    """Sorts fits into those that are `curved`, those that are not, and the `unchecked`."""

    def __init__(self, misfit: Misfit, places: Indices) -> None:
        self.misfit, self.fits, self.search = misfit, misfit.fits, misfit.search
        deviations = np.sqrt(np.abs(self.fits.scatter[places].diagonal(0, 1, 2)))
        scale = self.search.space.x_scale(self.fits.points[places], 1e-3)
        wide = (deviations > EXACT * scale).any(axis=1) | (deviations == 0).all(axis=1)
        self.curved: Mask = misfit.near_requirement.copy()
        self._ranked = self._widest_first(places[wide], deviations[wide])
        self._open = np.zeros(len(self.curved), dtype=bool)
        self._open[self._ranked] = True

    @property
    def unchecked(self) -> Indices:
        return self._open.nonzero()[0]

    def checked(self, places: Indices) -> Indices:
        return places[~self._open[places]]

    @cached_property
    def _single(self) -> "_Tangent":
        """In a search of one observation."""
        return _Tangent(self.misfit, np.array([0]))

    def _widest_first(self, places: Indices, deviations: Array) -> Indices:
        """By their best rank in any parameter's deviation, as it is or over the value."""
        if len(places) <= PILOTS:
            return places
        space, points = self.search.space, self.fits.points[places]
        relative = deviations * np.abs(space.dvalue_dx(points) / space.values(points))
        ranks = (-np.hstack([deviations, relative])).argsort(axis=0).argsort(axis=0)
        return places[ranks.min(axis=1).argsort(kind="stable")]

    def check(self) -> Steps[None]:
        # Fits that leave a parameter open or on a bound rank widest, but are unlike the others:
        # a blank is linear beside a faint signal that is not.
        loose = self.misfit.fit.unresolved | self.search.space.on_bound(self.fits.points)
        ranked, apart = self._ranked, loose[self._ranked].any(axis=1)
        for kind in (ranked[~apart], ranked[apart]):
            yield from self._check_widest(kind)

    def _check_widest(self, ranked: Indices) -> Steps[None]:
        """Until a round shows none that is curved."""
        count = PILOTS
        while len(places := ranked[:count]):
            harms = yield from self._harms(places)
            spent = self.search.calls[self.fits.rows[places]] >= self.search.budget
            # A probe that fails has met something that the tangent knows nothing of.
            self.curved[places] |= (harms > MAX_HARM) | (np.isnan(harms) & ~spent)
            settled = places if self.curved[places].any() else ranked
            self._open[settled], self._open[places] = False, np.isnan(harms) & spent
            ranked, count = ranked[len(settled) :], 2 * count

    def may_have_twin(self) -> bool:
        """For a single fit: whether the model bends, and so few data could fit elsewhere too.

        Many data count as few if the output has hardly more shapes than there are unknowns, as for
        a phase, or for an amplitude that is a function of a parameter.
        """
        search, space = self.search, self.search.space
        if not (search.objective.dof >= 0 and space.size <= MAX_EXPLORED and space.proper.all()):
            return False
        if len(search.calls) > 1 or search.criterion.threshold is not None:
            return False
        tangent, archive = self._single, search.archive
        point, count = tangent.points, min(RECENT, 1 + RECENT_NUMBERS // tangent.outputs.size)
        points, outputs = archive.points[-count:], archive.outputs[-count:]
        # A logarithmic scale bends the model too, but never back.
        moves = (space.values(points) - space.values(point)) / space.dvalue_dx(point)
        changes, misses = outputs - tangent.outputs, tangent.misses(point + moves, outputs)[0]
        stacked = np.vstack([tangent.outputs, changes, misses])
        weighted = self.misfit.weigh(stacked[None], tangent.places)[0]
        own, misses = weighted[:1], weighted[1 + len(moves) :]
        change, miss = np.sqrt(np.vecdot(weighted, weighted))[1:].reshape(2, -1)
        if search.objective.dof <= max(space.size, FEW_SPARE):
            return bool((miss > np.maximum(QUADRATIC * change, 1)).any())
        if not (bent := miss > np.maximum(BENT * change, 1)).any():
            return False
        shapes = np.linalg.qr(np.vstack([tangent.weighted[0], own]).T)[0]
        absorbed = misses @ shapes
        return bool((bent & (np.vecdot(absorbed, absorbed) > (1 - SAME_SHAPES**2) * miss**2)).any())

    def _harms(self, places: Indices) -> Steps[Array]:
        single = len(self.search.calls) == 1
        tangent = self._single if single else _Tangent(self.misfit, places)
        probes = tangent.probes()
        skew = tangent.skew(probes)
        if single and max(skew[0], tangent.remembered_harm()) <= MAX_HARM:
            return skew
        rows, flat = self.fits.rows[places].repeat(2), probes.reshape(-1, probes.shape[2])
        tell = yield Ask(flat, rows, scored=False)
        misses = tangent.misses(probes, tell.outputs.reshape(len(places), 2, -1))
        harms = tangent.harms(misses, np.ones(1), tangent.own_share(probes))[0]
        return np.maximum(harms.max(axis=(1, 2)), skew)


class _Tangent:
    """The linearised simulator at some best states."""

    def __init__(self, misfit: Misfit, places: Indices) -> None:
        self.misfit, self.places, self.search = misfit, places, misfit.search
        fits, rows = misfit.fits, misfit.fits.rows[places]
        self.points, self.outputs = fits.points[places], self.search.outputs[rows]
        self.jacobian, self.covariance = misfit.jacobians(places), fits.covariance(places)
        self.weighted = misfit.fit.jacobian[places] / fits.units[places, None, None]
        self.residuals = misfit.at_best(places)
        self.rise = fits.rises(places, fits.axes(places)).mean(axis=1)[:, None]
        self.reach = np.sqrt(self.rise * self.covariance.diagonal(0, 1, 2))

    def probes(self) -> Array:
        """Both ends of the longest axis, each with some of all others: (places, 2, unknowns)."""
        scale = self.search.space.x_scale(self.points, 1e-3)
        variances, axes = np.linalg.eigh(self.covariance / scale[:, None] / scale[:, :, None])
        axes = (axes * np.sqrt(np.abs(self.rise * variances))[:, None]).mT * scale[:, None]
        signs = np.array([[1.0], [-1.0]]) ** np.arange(axes.shape[1] - 1)
        others = signs @ axes[:, :-1]
        others /= np.abs(others / self.reach[:, None]).max(axis=2, keepdims=True, initial=2**0.5)
        moves = np.array([[1], [-1]]) * axes[:, -1:] + others
        space = self.search.space
        return space.tied_bounds.projected(space.clip(self.points[:, None] + moves))

    def misses(self, points: Array, outputs: Array) -> Array:
        """Of the outputs of runs (places, any, ...)."""
        predicted = self.outputs[:, None] + (points - self.points[:, None]) @ self.jacobian
        return outputs - predicted

    def own_share(self, probes: Array) -> Array:
        """Of the variance of the parameters that each probe moves, the share that is the fit's."""
        variances = self.covariance.diagonal(0, 1, 2)
        shares = variances / (variances + np.maximum(self.misfit.fits.margins[self.places], 0))
        weights = ((probes - self.points[:, None]) / self.reach[:, None]) ** 2 + 1e-300
        return np.maximum(np.matvec(weights, shares) / weights.sum(axis=2), MOST_DILUTED)[..., None]

    def harms(
        self, misses: Array, factors: Array, share: Array | float = 1.0
    ) -> tuple[Array, Array]:
        """Of misses (places, calls, outputs) times factors (calls, any): (places, calls, any).

        It also gives the misses in units of the noise.
        """
        others, misses = self._output_harms(misses), self.misfit.weigh(misses, self.places)
        shifts = misses @ self.weighted.mT @ self.covariance
        left = misses - shifts @ self.weighted
        shift = np.abs(shifts / self.reach[:, None]).max(axis=2, keepdims=True)
        across = np.abs(np.matvec(left, self.residuals))[..., None]
        change = 2 * across * factors + np.vecdot(left, left)[..., None] * factors**2
        along = np.maximum(shift, others) * factors
        return np.maximum(along, share * change / (2 * self.rise[:, None])), misses

    def _output_harms(self, misses: Array) -> Array:
        harms = np.zeros((*misses.shape[:2], 1))
        for at in unobserved(self.search.objective).values():
            slopes = self.jacobian[..., at]
            variances = self.rise * np.sum(slopes * (self.covariance @ slopes), axis=1)
            least = EXACT * np.abs(self.outputs[:, at]) + 1e-300
            reach = np.max(np.sqrt(np.abs(variances)) + least, axis=1)[:, None, None]
            harms = np.maximum(harms, np.abs(misses[..., at]).max(axis=2, keepdims=True) / reach)
        return harms * MAX_HARM / MAX_OUTPUT_MISS

    def skew(self, probes: Array) -> Array:
        """The harm of a noise or a prior that is not Gaussian, even on a linear simulator."""
        misfit, objective = self.misfit, self.search.objective
        if objective.gaussian and not self.search.space.priors:
            return np.zeros(len(probes))
        moves = np.concatenate([0 * probes[:, :1], probes - self.points[:, None]], axis=1)
        outputs = (self.outputs[:, None] + moves @ self.jacobian).reshape(-1, self.outputs.shape[1])
        points = (self.points[:, None] + moves).reshape(-1, moves.shape[2])
        places = self.places.repeat(3)
        if objective.gaussian:  # a background follows to first order, as it does in `harms`
            data = (self.residuals[:, None] + moves @ self.weighted).reshape(len(points), -1)
        else:
            data = misfit.of_data(outputs, places)
        others = misfit.of_priors(points, places), misfit.of_requirements(points, outputs, places)
        squares = np.sum(np.hstack([data, *others]) ** 2, axis=1)
        rises = (squares.reshape(-1, 3) - squares[::3, None])[:, 1:]
        pull = 2 * misfit.fits.gradient[self.places, None]
        expected = np.vecdot(moves @ misfit.fits.hessian[self.places] + pull, moves)[:, 1:]
        return (np.abs(rises - expected) / (2 * np.maximum(expected, self.rise))).max(axis=1)

    def remembered_harm(self) -> float:
        """A bound from the calls so far, for one fit. Each parameter is blamed for a whole miss."""
        archive, point, reach = self.search.archive, self.points[0], self.reach[0]
        moves = np.abs(archive.points - point)
        useful = np.flatnonzero((moves >= FAR_ENOUGH * reach).any(axis=1))
        near = useful[np.argsort(np.vecdot(moves, moves)[useful])[: WITNESSES * len(point)]]
        if len(near) < 2:
            return np.inf
        moves, misses = moves[near], self.misses(archive.points[near], archive.outputs[near])
        factors = (reach / np.maximum(moves, FAR_ENOUGH * reach)) ** 2
        (harms,), (misses,) = self.harms(misses, factors)
        sizes = np.sqrt(np.vecdot(misses, misses))[:, None]
        # The curvatures of two parameters can cancel in a call's harm. They hardly do so in its
        # whole miss, and in another call too.
        harms = np.maximum(harms, MISS_SHARE * sizes * factors)
        small = sizes < QUADRATIC * moves * np.linalg.norm(self.weighted[0], axis=1)
        harms = np.where(small & (moves >= FAR_ENOUGH * reach), harms, np.inf)
        return float(np.partition(harms, 1, axis=0)[1].sum())
