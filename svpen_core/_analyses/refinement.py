"""Teaches the emulator the posterior with real calls, until fresh draws confirm it.

Each round looks for other modes, draws from the emulator's posterior, and runs the draws that it
is least sure of. docs/methods/intervals.md has the rules.
"""

from collections.abc import Sequence

import numpy as np

from .._base.arrays import Array
from .._numerics.mixture import Mixture
from .._numerics.smc import Draws
from .._spec.solver import Steps
from .sampling import CAUTION, Emulated, Sampler, linearised_modes

# The most calls: so many, and so many more for each unknown.
MAX_CALLS, MAX_CALLS_EACH = 200, 25
# A round runs two draws, or this share of the unknowns, or this share of the calls so far.
BATCH_EACH, BATCH_SHARE = 0.5, 0.12
# The emulator is ready for the test if its variance over the draws has at most this mean, and at
# most the second value in all but this share of them.
MEAN_VARIANCE, TAIL_VARIANCE, TAIL = 0.15, 1.0, 0.02
# A point would be drawn if its density is above that of this share of the draws.
LIKELY = 0.1
# The emulator's variances are scaled by what the last calls have shown, within these limits.
CALIBRATION = 0.3, 30.0
# The test runs this many fresh draws. Their log-likelihoods must agree to this root mean square.
# The first few are enough if they agree to the second value.
TEST_DRAWS, AGREEMENT, FIRST_DRAWS, CLOSE_AGREEMENT = 7, 0.4, 4, 0.12

# Descents on the emulator start from this many draws of the prior, with this first trust radius.
STARTS, RADIUS = 24, 0.2
# A minimum may hold mass up to this rise of chi-square, besides two for each unknown.
RISE = 12.0
# A point is ruled out if its misfit is this many of the emulator's deviations beyond that.
RULED_OUT = 2.0
# The prior is explored, among so many draws, while more than this share of it is not ruled out,
# with at most so many calls over the square root of the unknowns.
CANDIDATES, UNEXPLORED, EXPLORING = 400, 0.05, 40

# A failed call within this many deviations is tried again this far beside it, up to so many times.
NEAR_FAILURE, BESIDE, RETRIES = 10.0, 1e-3, 3
# Draws whose log odds of failing are above this lie at the edge of a region of failures. It is
# refined while they are more than this share.
EDGE, EDGE_SHARE = -5.0, 0.03


class Refinement:
    """`sampler` is ready for the final draws at any time, so that the budget may end."""

    def __init__(self, target: Emulated, seeds: Array) -> None:
        self.target, self.emulator = target, target.emulator
        self.space, self.rng = target.emulator.space, target.emulator.search.rng
        self.confirmed = False
        self.errors: Array = np.empty(0)
        """Of the log-likelihood, at the draws of the last test."""
        self.unexplored = 1.0
        """The share of the prior that the emulator cannot rule out, besides the modes."""
        self._seeds, self._others = seeds, target.density.deviations()
        self._calibration, self._retries = 1.0, 0
        self._exploring = 0
        modes, self._doubtful = self._find_modes()
        self.sampler = Sampler(target.log_density, target.density.inside, self.rng, modes)

    def refine(self) -> Steps[None]:
        emulator, size = self.emulator, self.space.size
        self.confirmed, self._exploring = False, int(EXPLORING / size**0.5)
        first = len(emulator.points)
        while (spent := len(emulator.points) - first) < MAX_CALLS + MAX_CALLS_EACH * size:
            batch = max(2, int(BATCH_EACH * size), int(BATCH_SHARE * spent), emulator.search.width)
            yield from self._retry_failures()
            if not (draws := (yield from self.sampler.draw())):
                return
            points = draws.points[:, :size]
            emulator.deviations = points.std(axis=0) + 1e-3 * emulator.deviations
            wanted = [*self._doubtful[:batch], *self._unexplored(batch), *self._edge(points)]
            if len(wanted := wanted + self._least_known(draws, batch)):
                yield from self._run(np.array(wanted))
            else:
                yield from self._test(draws.points)
            self.learn()
            if self.confirmed and not len(self._doubtful):
                return
            self.confirmed = False

    def learn(self, seeds: Sequence[Array] = ()) -> None:
        """From the calls since. Descents also start from these `seeds`."""
        self.emulator.refit()
        self.target.refresh()
        self._seeds = np.vstack([self._seeds, *seeds])
        self.sampler.modes, self._doubtful = self._find_modes()

    def _run(self, points: Array) -> Steps[Array]:
        """Also learn how far the emulator's variances can be trusted."""
        emulator = self.emulator
        components, variances = emulator.predict(points)
        outputs = yield from emulator.run(points)
        misses = emulator.weigh(outputs - emulator.outputs_of(components[: len(outputs)]))
        ratios = np.vecdot(misses, misses) / (variances[: len(outputs)] + 0.1 * MEAN_VARIANCE)
        if len(ratios := ratios[np.isfinite(ratios)]):
            self._calibration = np.clip((self._calibration * ratios.mean()) ** 0.5, *CALIBRATION)
        return outputs

    def _test(self, draws: Array) -> Steps[None]:
        """Run draws that were chosen by chance alone, and compare their likelihoods."""
        target, size, width = self.target, self.space.size, self.emulator.search.width
        draws = draws[np.sort(np.unique(draws[:, :size], axis=0, return_index=True)[1])]
        self.errors, failed = np.empty(0), 0
        first = max(FIRST_DRAWS, min(width, TEST_DRAWS))
        for part, limit in ((draws[:first], CLOSE_AGREEMENT), (draws[first:TEST_DRAWS], AGREEMENT)):
            if len(part):
                outputs = yield from self._run(part[:, :size])
                part, ran = part[: len(outputs)], ~np.isnan(outputs[:, 0])
                if ran.any():
                    ran[ran] = target.density.allowed(part[ran], outputs[ran])
                if ran.any():
                    true = target.density.log_likelihood(part[ran], outputs[ran])
                    true = target.density.tempered(part[ran], true, target.power)
                    self.errors = np.append(self.errors, true - target.log_likelihood(part[ran]))
                failed += 0 if self.emulator.scattered_failures else int(np.sum(~ran))
            enough = len(self.errors) >= FIRST_DRAWS and not failed
            if enough and np.sqrt(np.mean(self.errors**2)) <= limit:
                self.confirmed = True
                return

    def _least_known(self, draws: Draws, batch: int) -> list[Array]:
        """Draws of great variance that lie apart; none if the emulator is ready for the test.

        With them count those of the wide density that only their variance keeps out.
        """
        target, size, wide = self.target, self.space.size, self.sampler.wide
        caution = CAUTION * self.emulator.predict(wide[:, :size])[1] / 2
        bold = target.log_likelihood(wide) + target.density.log_prior(wide) + caution
        kept_out = (caution > 1) & (bold > np.quantile(draws.log_densities, LIKELY))
        points = np.vstack([draws.points, wide[kept_out]])[:, :size]
        variances = self._calibration * self.emulator.predict(points)[1]
        if variances.mean() <= MEAN_VARIANCE and np.quantile(variances, 1 - TAIL) <= TAIL_VARIANCE:
            return []
        folded = self.emulator.fold(points)
        return list(points[_spread_out(folded / (folded.std(axis=0) + 1e-300), variances, batch)])

    def _plausible(self, squares: Array, variances: Array) -> Array:
        """By how many of the emulator's deviations a point misses holding any mass."""
        rise = np.sqrt(np.maximum(squares - self.emulator.squares.min(), 0))
        reach = np.sqrt(RISE + 2 * self.space.size)
        return (rise - reach) / np.sqrt(self._calibration * variances + 1e-12)

    def _find_modes(self) -> tuple[Mixture, Array]:
        """The emulator's minima as a proposal, and those that may hold mass but are not known."""
        emulator, space = self.emulator, self.space
        best = emulator.points[emulator.squares.argmin()]
        starts = np.vstack([best, self._seeds, space.draw_prior(STARTS, self.rng)])
        minima, squares = emulator.descend(starts, RADIUS)
        variances = emulator.predict(minima)[1]
        misses, known = self._plausible(squares, variances), variances < TAIL_VARIANCE
        doubtful = np.flatnonzero(~known & (misses < RULED_OUT))
        if len(doubtful):
            folded = emulator.fold(minima[doubtful]) / emulator.deviations
            doubtful = doubtful[_spread_out(folded, np.exp(-misses[doubtful].clip(0)), STARTS)]
        good = np.flatnonzero(known & (misses <= 0))
        self._seeds = minima[good[np.argsort(squares[good])]]
        points = np.vstack([best, self._seeds])
        images = [space.clip(each.image(space, points)) for each in emulator.symmetries]
        points = np.stack([points, *images], axis=1).reshape(-1, space.size)
        jacobian = np.nan_to_num(emulator.linearise(points)[1])
        modes = linearised_modes(emulator.misfit.fits, points, jacobian, self._others)
        self._seeds = modes.means[:, : space.size]
        return modes, minima[doubtful]

    def _unexplored(self, batch: int) -> list[Array]:
        """Draws of the prior where the emulator knows too little to rule a mode out."""
        emulator, candidates = self.emulator, self.space.draw_prior(CANDIDATES, self.rng)
        residuals, variances = emulator.residuals(candidates), emulator.predict(candidates)[1]
        misses = self._plausible(np.vecdot(residuals, residuals), variances)
        open_ = np.flatnonzero((misses < RULED_OUT) & (variances > TAIL_VARIANCE))
        self.unexplored, count = len(open_) / CANDIDATES, min(batch, self._exploring)
        if self.unexplored <= UNEXPLORED or not count:
            return []
        scaled = emulator.fold(candidates[open_]) / candidates.std(axis=0)
        chosen = open_[_spread_out(scaled, RULED_OUT - misses[open_].clip(0), count)]
        self._exploring -= len(chosen)
        return list(candidates[chosen])

    def _edge(self, points: Array) -> list[Array]:
        """The draws that are nearest to failing, while many are near."""
        if not (failures := self.emulator.failures):
            return []
        odds = failures.log_odds(points)
        if np.mean(odds > EDGE) <= EDGE_SHARE:
            return []
        return list(
            points[_spread_out(points / self.emulator.deviations, odds.clip(EDGE) - EDGE, 2)]
        )

    def _retry_failures(self) -> Steps[None]:
        """Failures that a call beside them does not share are chance, and rule nothing out."""
        emulator = self.emulator
        failed = emulator.points[emulator.squares == np.inf]
        distances = np.abs((failed - emulator.anchor) / emulator.deviations).max(axis=1)
        near = failed[np.argsort(distances)][: np.count_nonzero(distances < NEAR_FAILURE)]
        if not len(near) or self._retries:
            return
        beside = np.resize(near, (RETRIES, self.space.size))
        beside += BESIDE * emulator.deviations * self.rng.normal(size=beside.shape)
        outputs = yield from emulator.run(self.space.clip(beside))
        self._retries = len(outputs)
        emulator.scattered_failures = bool(np.mean(np.isnan(outputs[:, 0])) < 0.5)
        self.learn()


def _spread_out(points: Array, scores: Array, most: int) -> list[int]:
    """The highest scores in turn. Each choice lowers those within about a deviation of it."""
    chosen: list[int] = []
    least = scores.max() / 20
    while len(chosen) < most and scores.max() > least:
        chosen.append(int(scores.argmax()))
        apart = np.mean((points - points[chosen[-1]]) ** 2, axis=1)
        scores = scores * -np.expm1(-apart)
    return chosen
