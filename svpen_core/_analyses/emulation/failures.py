"""Which failed calls mark a region where the simulator fails, and which came by chance.

A failure is chance if a call just beside it runs. One simulator may have both kinds.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from ..._base.arrays import Array, Indices, Mask
from ..._numerics.classifier import Classifier
from ..._spec.solver import Steps
from .output_process import MAX_TRAINING

if TYPE_CHECKING:
    from .emulator import Emulator

# Where calls fail is taken to change over this many deviations.
LENGTH = 8.0
# From these log odds of failing, a point is deep in that region.
DEEP = 2.0
# A call is tried again beside itself, by this share of its distance from the nearest that ran.
BESIDE = 1e-3
# Of the earlier failures within so many deviations, the nearest few are tried again. Once any
# failure has proved to be chance, so many are, and the others no longer count.
NEAR, SAMPLED, REVIEWED = 10.0, 3, 8
# The loop gives up on a simulator that keeps failing. So for every so many calls in a row that may
# have failed, one is made where calls are known to run.
STREAK = 6
# Tries go on until chance explains their failing this many times worse than a region does. A
# region counts as at least this likely, and no point gets more tries than the last value.
SURE, LEAST_LIKELY, MAX_TRIES = 30.0, 5e-3, 10


class Failures:
    """Its numbers are those of the emulator's calls."""

    def __init__(self, emulator: "Emulator") -> None:
        self.emulator = emulator
        self.region: Classifier | None = None
        """Where calls fail for good, if they do anywhere."""
        self._settled: list[int] = []
        """The calls that were shown to have failed by chance, and all retries."""
        self._chance = 0
        """How many failures were shown to be chance."""
        self._lasting: list[int] = []
        """Those that were tried so often that chance cannot explain them."""
        self._reviewed = False
        self.retries = 0
        """The calls that were spent on telling the two kinds apart."""

    @property
    def in_doubt(self) -> bool:
        """Chance has shown itself, and the earlier failures have not been tried since."""
        return self._chance > 0 and not self._reviewed

    def refit(self) -> None:
        """Until one failure has proved to be chance, all count."""
        emulator, lengths = self.emulator, LENGTH * self.emulator.deviations
        marked = emulator.squares == np.inf
        ran, marked[self._settled] = ~marked, False
        if self._chance:
            marked &= np.isin(np.arange(len(marked)), self._lasting)
        self.region = None
        if marked.any():
            used = np.flatnonzero(ran | marked)
            distances = np.linalg.norm((emulator.points[used] - emulator.anchor) / lengths, axis=1)
            used = used[np.argsort(distances)[:MAX_TRAINING]]
            self.region = Classifier(emulator.points[used], marked[used], lengths)

    def rule_out(self, points: Array) -> Mask:
        """The points that lie so deep in the region that a call would be wasted."""
        return self.region.log_odds(points) > DEEP if self.region else np.zeros(len(points), bool)

    def review(self) -> Steps[bool]:
        """Try earlier failures again where that is due. Tells whether anything was learnt."""
        known = len(self._settled)
        if not known and len(near := self._nearest()):
            yield from self.retry(np.resize(near, SAMPLED))
        if due := self.in_doubt:
            self._reviewed, self.region = True, None
            if len(near := self._nearest()[:REVIEWED]):
                yield from self.retry(near)
        return due or len(self._settled) > known

    def _nearest(self) -> Indices:
        """The failures that are near enough to matter, and of neither kind yet."""
        emulator = self.emulator
        failed = np.setdiff1d(
            np.flatnonzero(emulator.squares == np.inf), self._settled + self._lasting
        )
        distances = np.abs((emulator.points[failed] - emulator.anchor) / emulator.deviations)
        return failed[np.argsort(far := distances.max(axis=1))][: np.sum(far < NEAR)]

    def retry(self, failed: Indices) -> Steps[Array]:
        """Give for each of these calls the output of one beside it, or NaN if they all fail."""
        emulator, points = self.emulator, self.emulator.points[failed]
        outputs, open_ = emulator.outputs[failed], np.arange(len(failed))
        # Until chance is known, the region was drawn around failures that may be nothing else.
        likely = np.full(len(failed), LEAST_LIKELY)
        if self.region and self._reviewed:
            likely = np.exp(self.region.log_odds(points).clip(math.log(LEAST_LIKELY), 0))
        for tries in range(2, MAX_TRIES + 1):
            outputs[open_] = yield from self._try(points[open_])
            still = np.isnan(outputs[open_, 0])
            self._settled += failed[open_[~still]].tolist()
            self._chance += (tries - 1) * int(np.sum(~still))
            if not self._chance:
                break
            rate = self._chance / (self._chance + np.sum(emulator.squares < np.inf))
            lasting = still & ((SURE * rate**tries < likely[open_]) | (tries == MAX_TRIES))
            self._lasting += failed[open_[lasting]].tolist()
            if not len(open_ := open_[still & ~lasting]):
                break
        return outputs

    def _try(self, points: Array) -> Steps[Array]:
        """Run a point beside each of these. What the budget leaves out is NaN."""
        emulator, space, first = self.emulator, self.emulator.space, len(self.emulator.points)
        ran = np.flatnonzero(emulator.squares < np.inf)
        # A search ends on the edge of a region of failures, and a retry must not cross that.
        apart = np.abs((points[:, None] - emulator.points[ran]) / emulator.deviations).max(axis=2)
        controls = (first - 1 - ran[-1] + len(points)) // STREAK
        origins = np.vstack([points, emulator.points[emulator.search.rng.choice(ran, controls)]])
        sizes = BESIDE * np.append(apart.min(axis=1).clip(max=1), np.ones(controls))
        steps = np.outer(sizes, emulator.deviations) * emulator.search.rng.normal(
            size=origins.shape
        )
        steps = np.where(space.clip(origins + steps) == origins + steps, steps, -steps)
        found = (yield from emulator.run_once(space.clip(origins + steps)))[: len(points)]
        self._settled += range(first, len(emulator.points))
        self.retries += len(emulator.points) - first
        return np.pad(found, [(0, len(points) - len(found)), (0, 0)], constant_values=np.nan)
