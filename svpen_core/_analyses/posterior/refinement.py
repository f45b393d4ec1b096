"""Teaches the emulator the posterior with real calls, until fresh draws confirm it.

Each round looks for other modes, draws from the emulator's posterior, and runs the draws that it
is least sure of. docs/methods/intervals.md has the rules.
"""

from collections.abc import Sequence

import numpy as np

from ..._base.arrays import Array
from ..._numerics.mixture import Mixture
from ..._numerics.smc import Draws
from ..._spec.solver import Steps
from ..emulation.modes import RISE, ModeSearch, spread_out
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
# The test runs this many fresh draws. Their log-likelihoods must agree to this root mean square.
# The first few are enough if they agree to the second value.
TEST_DRAWS, AGREEMENT, FIRST_DRAWS, CLOSE_AGREEMENT = 7, 0.4, 4, 0.12
# The prior is explored with at most so many calls, over the square root of the unknowns.
EXPLORING = 40
# Over many decades an emulator never runs out of doubtful minima. They are given up when so many in
# a row, and so many more for each unknown, have held no mass, if at most this share of the prior is
# open. A note then says so.
IN_VAIN, IN_VAIN_EACH, MAX_OPEN = 30, 6, 0.25
# Before the test, so many calls go beyond the posterior's edge, two at a time, unless the
# emulator's variance there is below this.
SCOUTS, SURE = 4, 0.01

# Draws whose log odds of failing are above this lie at the edge of a region of failures. It is
# refined while they are more than this share. A ragged edge never gets there, and so has at most so
# many calls for each unknown.
EDGE, EDGE_SHARE, EDGE_CALLS_EACH = -5.0, 0.03, 25


class Refinement:
    """`sampler` is ready for the final draws at any time, so that the budget may end."""

    def __init__(self, target: Emulated, seeds: Array) -> None:
        self.target, self.emulator = target, target.emulator
        self.space, self.rng = target.emulator.space, target.emulator.search.rng
        self.confirmed, self._scouted = False, 0
        self.errors: Array = np.empty(0)
        """Of the log-likelihood, at the draws of the last test."""
        self.modes, self._others = ModeSearch(self.emulator), target.density.deviations()
        self._in_vain, self._edge_calls = 0, EDGE_CALLS_EACH * self.space.size
        self.sampler = Sampler(
            target.log_density, target.density.inside, self.rng, self._near(seeds)
        )

    def refine(self) -> Steps[None]:
        emulator, size = self.emulator, self.space.size
        self.confirmed, exploring = False, int(EXPLORING / size**0.5)
        first = self._calls()
        while (spent := self._calls() - first) < MAX_CALLS + MAX_CALLS_EACH * size:
            batch = max(2, int(BATCH_EACH * size), int(BATCH_SHARE * spent), emulator.search.width)
            if (yield from emulator.failures.review()):
                self.learn()
            if not (draws := (yield from self.sampler.draw())):
                return
            points = draws.points[:, :size]
            emulator.deviations = points.std(axis=0) + 1e-3 * emulator.deviations
            exploring -= len(unknown := self.modes.open_points(min(batch, exploring)))
            doubtful, known = self._doubtful()[:batch], len(emulator.points)
            wanted = [*doubtful, *unknown, *self._edge(points)]
            wanted += self._least_known(draws, batch)
            if wanted := wanted or self._scouts():
                yield from self.modes.run(np.array(wanted))
                found = emulator.within(RISE + 2 * size)[known : known + len(doubtful)].any()
                self._in_vain = 0 if found else self._in_vain + len(doubtful)
            else:
                yield from self._test(draws.points)
            self.learn()
            if self.confirmed and not (len(self._doubtful()) or emulator.failures.in_doubt):
                return
            self.confirmed = False

    def _calls(self) -> int:
        """Those that have taught the emulator anything new."""
        return len(self.emulator.points) - self.emulator.failures.retries

    def _doubtful(self) -> Array:
        """The minima that are still to be run."""
        modes, enough = self.modes, IN_VAIN + IN_VAIN_EACH * self.space.size
        given_up = self._in_vain >= enough and modes.unexplored <= MAX_OPEN
        return modes.doubtful[:0] if given_up else modes.doubtful

    def learn(self, seeds: Sequence[Array] = ()) -> None:
        """From the calls since. Descents also start from these `seeds`."""
        self.emulator.refit()
        self.target.refresh()
        self.sampler.modes = self._near([*self.sampler.modes.means[:, : self.space.size], *seeds])

    def _near(self, seeds: Sequence[Array] | Array) -> Mixture:
        """The emulator's minima and their images, as a proposal."""
        emulator, space = self.emulator, self.space
        self.modes.descend(seeds)
        points = self.modes.minima
        images = [space.clip(each.image(space, points)) for each in emulator.symmetries]
        points = np.stack([points, *images], axis=1).reshape(-1, space.size)
        jacobian = np.nan_to_num(emulator.linearise(points)[1])
        return linearised_modes(emulator.misfit.fits, points, jacobian, self._others)

    def _test(self, draws: Array) -> Steps[None]:
        """Run draws that were chosen by chance alone, and compare their likelihoods."""
        target, size, width = self.target, self.space.size, self.emulator.search.width
        draws = draws[np.sort(np.unique(draws[:, :size], axis=0, return_index=True)[1])]
        self.errors, failed = np.empty(0), 0
        first = max(FIRST_DRAWS, min(width, TEST_DRAWS))
        for part, limit in ((draws[:first], CLOSE_AGREEMENT), (draws[first:TEST_DRAWS], AGREEMENT)):
            if len(part):
                outputs = yield from self.modes.run(part[:, :size])
                part, ran = part[: len(outputs)], ~np.isnan(outputs[:, 0])
                allowed = np.full(len(part), -np.inf)
                if ran.any():
                    allowed[ran] = target.density.log_allowed(part[ran], outputs[ran])
                if (ran := allowed > -np.inf).any():
                    true = allowed[ran] + target.density.log_likelihood(part[ran], outputs[ran])
                    true = target.density.tempered(part[ran], true, target.power)
                    self.errors = np.append(self.errors, true - target.log_likelihood(part[ran]))
                failed += int(np.sum(~ran))
            enough = len(self.errors) >= FIRST_DRAWS and not failed
            if enough and np.sqrt(np.mean(self.errors**2)) <= limit:
                self.confirmed = True
                return

    def _least_known(self, draws: Draws, batch: int) -> list[Array]:
        """Draws of great variance that lie apart; none if the emulator is ready for the test.

        With them count those of the wide density that only their variance keeps out.
        """
        target, size = self.target, self.space.size
        wide = self.sampler.wide if len(self.sampler.wide) else draws.points
        caution = CAUTION * self.emulator.predict(wide[:, :size])[1] / 2
        bold = target.log_likelihood(wide) + target.density.log_prior(wide) + caution
        kept_out = (caution > 1) & (bold > np.quantile(draws.log_densities, LIKELY))
        points = np.vstack([draws.points, wide[kept_out]])[:, :size]
        variances = self.modes.calibration * self.emulator.predict(points)[1]
        if variances.mean() <= MEAN_VARIANCE and np.quantile(variances, 1 - TAIL) <= TAIL_VARIANCE:
            return []
        folded = self.emulator.fold(points)
        return list(points[spread_out(folded / (folded.std(axis=0) + 1e-300), variances, batch)])

    def _scouts(self) -> list[Array]:
        """Draws of the wide density where the emulator knows least.

        The test runs only where the emulator sees mass, so it cannot show a mode just beyond.
        """
        emulator, wide = self.emulator, self.sampler.wide[:, : self.space.size]
        if self._scouted >= SCOUTS or not len(wide):
            return []
        variances = self.modes.calibration * emulator.predict(wide)[1]
        if variances.max() < SURE:
            return []
        folded = emulator.fold(wide)
        chosen = spread_out(folded / (folded.std(axis=0) + 1e-300), variances, 2)
        self._scouted += len(chosen)
        return list(wide[chosen])

    def _edge(self, points: Array) -> list[Array]:
        """The draws that are nearest to failing, while many are near."""
        if not (region := self.emulator.failures.region) or self._edge_calls <= 0:
            return []
        odds = region.log_odds(points)
        if np.mean(odds > EDGE) <= EDGE_SHARE:
            return []
        chosen = spread_out(points / self.emulator.deviations, odds.clip(EDGE) - EDGE, 2)
        self._edge_calls -= len(chosen)
        return list(points[chosen])
