"""Draws from the posterior, on the emulator or on the simulator itself."""

from collections.abc import Callable

import numpy as np

from ..._base.arrays import Array
from ..._numerics.mixture import Mixture
from ..._numerics.smc import Draws, LogDensity, sample
from ..._spec.solver import Ask, Steps
from ..emulation.emulator import Emulator
from ..intervals.local_fits import LocalFits
from .density import Density

# Particles while the proposal adapts: at least, and for each coordinate. And the draws at the end.
PARTICLES, PARTICLES_EACH, DRAWS = 600, 80, 4000
# The last draws move this many times as far as others.
THOROUGHNESS = 6
# Draws travel best along a thick valley. So they come by way of the density to this power.
WIDE = 0.2
# Before the last draws, passes are made until two in a row are this close, or at most so many.
STEADY, MAX_PASSES = 0.04, 6
# A Gaussian's tails are too light to propose with, so a share of each is this many times as wide.
TAILS, TAIL_SHARE = 6.0, 0.15
# The share of the proposal that stays on the linearised modes, so that none is lost for good.
DEFENSIVE = 0.15
# Their covariance is widened by this factor. There are at most so many, this many deviations apart.
WIDER, MAX_SEEDS, APART = 2.0, 12, 1.5
# This share of the emulator's variance is added to chi-square, so that draws grow outwards from
# what is known.
CAUTION = 0.3
# So many steps take the final draws onto an equality.
NEWTON_STEPS = 2
# The outputs that are worked on at once hold at most this many numbers.
MAX_NUMBERS = 2**21


def linearised_modes(fits: LocalFits, points: Array, jacobian: Array, others: Array) -> Mixture:
    """Gaussians at the first distinct points, with these deviations for further coordinates."""
    hessians = jacobian @ jacobian.mT
    covariances, kept = fits.covariance(np.zeros(len(points), dtype=np.intp), hessians), [0]
    precisions = np.linalg.inv(covariances)
    for index in range(1, len(points)):
        apart = points[index] - points[kept]
        distances = np.vecdot(apart, np.matvec(precisions[kept], apart))
        if len(kept) < MAX_SEEDS and (distances > APART**2).all():
            kept.append(index)
    size = points.shape[1]
    whole = np.tile(np.diag(np.append(np.zeros(size), others**2)), (len(kept), 1, 1))
    whole[:, :size, :size] = covariances[kept]
    means = np.pad(points[kept], [(0, 0), (0, len(others))])
    return Mixture(np.ones(len(kept)), means, WIDER * whole)


class Sampler:
    """Keeps the proposals that it has learnt from its last draws."""

    def __init__(
        self, log_density: LogDensity, inside: Callable, rng: np.random.Generator, modes: Mixture
    ) -> None:
        self.log_density, self.inside, self.rng = log_density, inside, rng
        self.modes = modes
        """Where to look. Its user may replace it."""
        self.wide: Array = modes.means[:0]
        """The last draws of the tempered density."""
        self.drift = np.inf
        """The distance between the last two passes before the final draws."""
        self.learnt: Mixture | None = None
        """The mixture that the final draws were proposed from."""

    def draw(self, count: int = 0, thoroughness: int = 1) -> Steps[Draws | None]:
        """None if no point has any density."""
        count = count or max(PARTICLES, PARTICLES_EACH * self.modes.means.shape[1])
        yield from self._spread(count, thoroughness)
        return (yield from self._sample(self.log_density, self.wide, count, thoroughness))

    def final(self, count: int = DRAWS) -> Steps[Draws | None]:
        half, earlier = (count // 2, THOROUGHNESS // 2), self.wide[:0]
        for _ in range(MAX_PASSES):
            if not (draws := (yield from self.draw(*half))):
                return None
            self.drift = _distance(earlier, draws.points) if len(earlier) else np.inf
            both, earlier = np.vstack([earlier, draws.points]), draws.points
            if self.drift < STEADY:
                break
        return (yield from self._sample(self.log_density, both, count, THOROUGHNESS))

    def _spread(self, count: int, thoroughness: int) -> Steps[None]:
        def tempered(points: Array) -> Steps[Array]:
            return WIDE * (yield from self.log_density(points))

        if draws := (yield from self._sample(tempered, self.wide, count, thoroughness)):
            self.wide = draws.points

    def _sample(
        self, log_density: LogDensity, like: Array, count: int, thoroughness: int
    ) -> Steps[Draws | None]:
        """From a proposal that is fitted to these earlier draws, if there are any."""
        if len(like):
            self.learnt = Mixture.fit(like, self.rng)
            proposal = self.learnt.with_tails(TAILS, TAIL_SHARE).joined(self.modes, DEFENSIVE)
        else:
            proposal = self.modes.with_tails(1 / WIDE, 1 / 2)
        return sample(log_density, self.inside, proposal, count, self.rng, thoroughness)


def _distance(first: Array, second: Array) -> float:
    """Kolmogorov and Smirnov's, between the marginals of as many draws, as a mean over them."""
    steps = np.where(np.vstack([first, second]).argsort(axis=0) < len(first), 1, -1)
    return float(np.abs(steps.cumsum(axis=0)).max(axis=0).mean() / len(first))


class Direct:
    """The posterior on the simulator's own outputs. Its likelihood is raised to a `power`."""

    def __init__(self, density: Density, power: float) -> None:
        self.density, self.power = density, power

    def outputs(self, draws: Array) -> Steps[Array]:
        return (yield Ask(draws[:, : self.density.space.size], scored=False)).outputs

    def log_density(self, draws: Array) -> Steps[Array]:
        density, found = self.density, []
        for part in self._in_parts(draws):
            outputs = yield from self.outputs(part)
            values, ran = np.full(len(part), -np.inf), ~np.isnan(outputs[:, 0])
            if ran.any():
                values[ran] = density.log_allowed(part[ran], outputs[ran])
            if (ran := values > -np.inf).any():
                values[ran] += density.log_likelihood(part[ran], outputs[ran])
            found.append(values)
        return density.tempered(draws, np.concatenate(found), self.power) + density.log_prior(draws)

    def onto_equalities(self, draws: Array) -> Steps[Array]:
        for _ in range(NEWTON_STEPS if self.density.equalities else 0):
            moved = []
            for part in self._in_parts(draws):
                moved.append(self.density.onto_equalities(part, (yield from self.outputs(part))))
            draws = np.vstack(moved)
        return draws

    def _in_parts(self, rows: np.ndarray) -> list[np.ndarray]:
        count = 1 + len(rows) * len(self.density.output) // MAX_NUMBERS
        return np.array_split(rows, min(len(rows), count))


class Emulated(Direct):
    """The posterior on an emulator's outputs. `refresh` it whenever that has learnt."""

    def __init__(self, density: Density, power: float, emulator: Emulator) -> None:
        super().__init__(density, power)
        self.emulator = emulator
        self.refresh()

    def refresh(self) -> None:
        basis = self.emulator.basis * self.density.misfit.fits.units[0]
        self._designs = self.density.designs(basis) if self.density.quadratic else []

    def outputs(self, draws: Array) -> Steps[Array]:
        yield from ()
        return self.emulator.outputs_at(draws[:, : self.density.space.size])

    def log_likelihood(self, draws: Array) -> Array:
        """As it is sampled, and minus infinity where a requirement is not met."""
        density, emulator = self.density, self.emulator
        components, variances = emulator.predict(draws[:, : density.space.size])
        values = np.zeros(len(draws))
        if density.quadratic:
            shifts = draws[:, density.space.size : density.physical]
            factors = np.hstack([components, shifts, np.ones((len(draws), 1))])
            parts = [factors @ design for design in self._designs]
            values = density.of_squares(draws, [np.vecdot(part, part) for part in parts])
        if density.misfit.requirements or not density.quadratic:
            for at in self._in_parts(np.arange(len(draws))):
                outputs = emulator.outputs_of(components[at])
                if not density.quadratic:
                    values[at] = density.log_likelihood(draws[at], outputs)
                values[at] += density.log_allowed(draws[at], outputs)
        return density.tempered(draws, values, self.power) - CAUTION * variances / 2

    def log_density(self, draws: Array) -> Steps[Array]:
        yield from ()
        values = self.log_likelihood(draws) + self.density.log_prior(draws)
        if region := self.emulator.failures.region:
            values[region.log_odds(draws[:, : self.density.space.size]) > 0] = -np.inf
        return values
