"""The search for other modes: calls wherever the emulator cannot rule one out."""

from collections.abc import Sequence

import numpy as np

from ..._base.arrays import Array
from ..._spec.solver import Steps
from .emulator import Emulator

# Descents on the emulator start from this many draws of the prior, with this first trust radius.
STARTS, RADIUS = 24, 0.2
# A minimum may hold mass up to this rise of chi-square, besides two for each unknown.
RISE = 12.0
# A point is ruled out if its misfit is this many of the emulator's deviations beyond that.
RULED_OUT = 2.0
# The emulator knows a point up to this variance, in units of the noise.
KNOWN = 1.0
# The prior is explored, among so many draws, while more than this share of it is not ruled out.
CANDIDATES, UNEXPLORED = 400, 0.05
# The emulator's variances are scaled by what the last calls have shown, within these limits.
# Misses below the last value say nothing of that.
CALIBRATION, SLIGHT = (0.3, 30.0), 0.015


class ModeSearch:
    """Call `descend` whenever the emulator has learnt."""

    def __init__(self, emulator: Emulator) -> None:
        self.emulator, self.space, self.rng = emulator, emulator.space, emulator.search.rng
        self.minima: Array = emulator.points[:0]
        """Those that are known and may hold mass, best first."""
        self.doubtful: Array = emulator.points[:0]
        """Those that may hold mass, but that the emulator is not sure of."""
        self.unexplored = 1.0
        """The share of the prior that the emulator cannot rule out, besides the modes."""
        self.calibration = 1.0

    def run(self, points: Array) -> Steps[Array]:
        """Give the outputs, and learn how far the emulator's variances can be trusted."""
        emulator = self.emulator
        components, variances = emulator.predict(points)
        outputs = yield from emulator.run(points)
        misses = emulator.weigh(outputs - emulator.outputs_of(components[: len(outputs)]))
        ratios = np.vecdot(misses, misses) / (variances[: len(outputs)] + SLIGHT)
        if len(ratios := ratios[np.isfinite(ratios)]):
            self.calibration = np.clip((self.calibration * ratios.mean()) ** 0.5, *CALIBRATION)
        return outputs

    def descend(self, seeds: Sequence[Array] | Array, starts: int = STARTS) -> None:
        """From the best call, these seeds and so many draws of the prior."""
        emulator = self.emulator
        best = emulator.points[[emulator.squares.argmin()]]
        origins = np.vstack([best, *seeds, self.space.draw_prior(STARTS, self.rng)[:starts]])
        minima, squares = emulator.descend(origins, RADIUS)
        variances = emulator.predict(minima)[1]
        misses, known = self._misses(minima, squares, variances), variances < KNOWN
        if len(doubtful := np.flatnonzero(~known & (misses < RULED_OUT))):
            folded = emulator.fold(minima[doubtful]) / emulator.deviations
            doubtful = doubtful[spread_out(folded, np.exp(-misses[doubtful].clip(0)), STARTS)]
        good = np.flatnonzero(known & (misses <= 0))
        self.minima = np.vstack([best, minima[good[np.argsort(squares[good])]]])
        self.doubtful = minima[doubtful]

    def open_points(self, most: int) -> list[Array]:
        """Draws of the prior where the emulator knows too little to rule a mode out."""
        emulator, candidates = self.emulator, self.space.draw_prior(CANDIDATES, self.rng)
        residuals, variances = emulator.residuals(candidates), emulator.predict(candidates)[1]
        misses = self._misses(candidates, np.vecdot(residuals, residuals), variances)
        open_ = np.flatnonzero((misses < RULED_OUT) & (variances > KNOWN))
        self.unexplored = len(open_) / CANDIDATES
        if self.unexplored <= UNEXPLORED:
            return []
        scaled = emulator.fold(candidates[open_]) / candidates.std(axis=0)
        return list(candidates[open_[spread_out(scaled, RULED_OUT - misses[open_].clip(0), most)]])

    def explore(self, seeds: Array, calls: int, everywhere: bool) -> Steps[None]:
        """Settle the minima that the seeds lead to, and perhaps those of the whole prior."""
        while True:
            self.descend([*seeds, *self.doubtful], STARTS if everywhere else 0)
            wanted = [*self.doubtful[:2], *(self.open_points(2) if everywhere else ())][:calls]
            if not wanted:
                return
            yield from self.run(np.array(wanted))
            self.emulator.refit()
            calls -= len(wanted)

    def _misses(self, points: Array, squares: Array, variances: Array) -> Array:
        """By how many of the emulator's deviations a point misses holding any mass."""
        rise = np.sqrt(np.maximum(squares - self.emulator.squares.min(), 0))
        reach = np.sqrt(RISE + 2 * self.space.size)
        misses = (rise - reach) / np.sqrt(self.calibration * variances + 1e-12)
        return np.where(self.emulator.failures.rule_out(points), np.inf, misses)


def spread_out(points: Array, scores: Array, most: int) -> list[int]:
    """The highest scores in turn. Each choice lowers those within about 1 of it."""
    chosen: list[int] = []
    least = scores.max() / 20
    while len(chosen) < most and scores.max() > least:
        chosen.append(int(scores.argmax()))
        apart = np.mean((points - points[chosen[-1]]) ** 2, axis=1)
        scores = scores * -np.expm1(-apart)
    return chosen
