"""What a fit leaves: whether that is a misfit, how much it counts, and whether sensors hide one."""

from dataclasses import replace

import numpy as np

from .fitting import WORST_SENSORS, RigFit, fit

NEGLIGIBLE = 0.003  # a smaller misfit is that of the elements and of the sampling
_MISFIT_GAIN = 10.0  # of the deviance: from here on, the residuals show a misfit
_IMPLAUSIBLE = 4.0  # standard deviations
_SMALL = 0.06  # a larger misfit is more than gains and a slow noise can be


def shows_misfit(found: RigFit) -> bool:
    """A likelihood-ratio test for residuals that follow the spectrum of the signal."""
    spectrum, log = found.state.spectrum, found.point.response.log
    if spectrum.misfit < NEGLIGIBLE:
        return False
    power = found.residual_power
    exact = spectrum.refitted(log, *power, rounds=12, exact=True)
    if exact.deviance(log, *power) - spectrum.deviance(log, *power) <= _MISFIT_GAIN:
        return False
    # Those residuals were fitted with the misfit, and so favour it.
    start = replace(found.state, spectrum=exact)
    rival = fit(found.design, log, start, found.evidence, _MISFIT_GAIN, noise=False)
    return rival is None or rival.evidence > found.evidence + _MISFIT_GAIN


def without_misfit(found: RigFit) -> RigFit | None:
    """As good a fit without it, if a small misfit only stood in for gains and a slow noise.

    While the misfit is allowed for, those errors hardly show, so no step of a fit leaves it.
    """
    spectrum, log = found.state.spectrum, found.point.response.log
    if spectrum.misfit > _SMALL:
        return None
    exact = spectrum.refitted(log, *found.residual_power, rounds=12, exact=True)
    held = fit(found.design, log, replace(found.state, spectrum=exact, amplitudes={}), noise=False)
    free = held and fit(found.design, log, held.state, found.evidence, _MISFIT_GAIN)
    as_good = free and free.evidence < found.evidence + _MISFIT_GAIN and not shows_misfit(free)
    return free if as_good else None


def overdispersion(found: RigFit) -> float:
    """How many residuals share each independent value of the misfit: its design effect.

    A wrong transfer function errs by one amplitude and one phase at each inner sensor.
    """
    if not shows_misfit(found):
        return 1.0
    log, spectrum = found.point.response.log, found.state.spectrum
    affected = np.sum(found.residual_power[1] * spectrum.parts(log)[2] / spectrum.variances(log))
    return max(1.0, float(affected) / (2 * max(len(log.x) - 2, 1)))


def blamed(found: RigFit) -> bool:
    """Whether the fit needs sensors that are further off than the worst that is assumed, or needs
    them at their worst and several parts besides: all that is enough to fit a wrong equation.
    """
    groups = zip(WORST_SENSORS.items(), np.split(found.state.errors, 2), strict=True)
    return (strained(found) and len(found.design.parts) > 1) or any(
        name in found.state.amplitudes and abs(errors).max() > _IMPLAUSIBLE * worst
        for (name, worst), errors in groups
    )


def strained(found: RigFit) -> bool:
    """Whether the positions or the gains are taken to be as bad as they may be."""
    amplitudes = found.state.amplitudes
    return any(amplitudes.get(k, -np.inf) >= np.log(worst) for k, worst in WORST_SENSORS.items())
