"""Intervals of parameters that the bounds limit, and not the data.

A profile is flat there, and its ends hold the truth nearly always. The share of the valley's volume
that lies beyond a point is what gives 95 %, so the ends move in to the quantiles of draws. Those
come from the emulator that the profiles have taught, at no further call.
"""

import numpy as np
from scipy.special import ndtri

from ..._base.arrays import Array, Mask
from ..._spec.solver import Steps
from ..emulation.emulator import Emulator
from ..posterior.credible import TAIL, credible
from ..posterior.sampling import Sampler, linearised_modes

# A valley is thickened to this share of the bounds, so that the draws can travel along it.
THICKNESS = 0.005
DRAWS = 1500


def trimmed(emulator: Emulator, inside: Array) -> Steps[Array | None]:
    """The lower and the upper ends. `inside` are states within the profiles."""
    space, fits = emulator.space, emulator.misfit.fits
    steepest = np.linalg.eigvalsh(fits.hessian[emulator.place])[-1]
    places = np.array([emulator.place])
    power = min(
        ndtri(1 - TAIL) ** 2 / fits.rises(places, fits.axes(places)).mean(),
        1 / (THICKNESS**2 * steepest),
    )

    def log_density(points: Array) -> Steps[Array]:
        yield from ()
        residuals = emulator.residuals(points)
        return -power * np.vecdot(residuals, residuals) / 2

    def within(points: Array) -> Mask:
        return np.asarray((space.clip(points) == points).all(axis=1))

    images = [space.clip(each.image(space, inside)) for each in emulator.symmetries]
    seeds = np.stack([inside, *images], axis=1).reshape(-1, space.size)
    jacobian = np.sqrt(power) * np.nan_to_num(emulator.linearise(seeds)[1])
    modes = linearised_modes(fits, seeds, jacobian, np.empty(0))
    draws = yield from Sampler(log_density, within, emulator.search.rng, modes).final(DRAWS)
    return credible(draws.points, fits.points[emulator.place], space) if draws else None
