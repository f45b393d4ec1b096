"""The spectrum of what an equation leaves, fitted by Whittle's restricted likelihood.

    variance = level of the sensor * (white + coloured * AR1(time)) + misfit * power^exponent

The last part is no noise: it is how an equation that is only nearly right shows. The power is that
of the signal. An exponent below 1 lets the weak parts of a signal be missed by a larger share.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._data.samples import NOISE_FLOOR
from .._equations.terms import Array
from .log import Log

_WHITE, _COLOURED, _TIME, _MISFIT, _EXPONENT, _LEVELS = range(6)  # the places of their logarithms
_EXPONENTS, _EXPONENT_SD = (0.5, 1.0), 0.1
_LONGEST = 0.1  # of the record: the longest correlation time
_SLOW = 0.06  # noise with a longer one cannot be told from a misfit
_CORRELATED = 0.25
_USUAL_MISFIT = 1e-3  # the prior median, as a share of the signal
_LEVEL_SD = 0.4  # of the log variance, between sensors
_MAX_STEP = 2.0


@dataclass(frozen=True)
class Spectrum:
    logs: Array
    inflation: float = 1.0  # of the misfit's variance

    @classmethod
    def start(cls, log: Log) -> "Spectrum":
        logs = _prior(log)[0]
        logs[_MISFIT] = np.log(0.03**2)
        return cls(logs)

    def parts(self, log: Log) -> tuple[Array, Array, Array]:
        """The white noise, the coloured noise and the misfit, by frequency and sensor."""
        white, coloured, time, misfit = np.exp(self.logs[:_EXPONENT])
        levels, memory = np.exp(self.logs[_LEVELS:]), np.exp(-log.steps / time)
        shape = (1 - memory**2) / (1 + memory**2 - 2 * memory * log.cosines)
        flat = white * levels + NOISE_FLOOR**2
        flat = flat if log.noise is None else np.maximum(flat, log.noise)
        missed = misfit * log.peak * np.exp(np.exp(self.logs[_EXPONENT]) * log.log_power)
        return flat, np.outer(coloured * shape, levels), self.inflation * missed

    def variances(self, log: Log) -> Array:
        white, coloured, misfit = self.parts(log)
        return np.asarray(white + coloured + misfit)

    def correlated(self, log: Log) -> bool:
        """Whether neighbouring readings clearly share their noise."""
        white, coloured, time = np.exp(self.logs[:_MISFIT])
        memory = np.exp(-log.steps.min() / time)
        return bool(memory * coloured / (white + coloured + NOISE_FLOOR**2) > _CORRELATED)

    @property
    def slow(self) -> bool:
        return bool(self.logs[_TIME] > np.log(_SLOW) and self.logs[_COLOURED] > self.logs[_WHITE])

    @property
    def misfit(self) -> float:
        """As a share of the signal, where that is strongest."""
        return float(np.exp(self.logs[_MISFIT] / 2))

    def with_misfit(self, least: float) -> "Spectrum":
        logs = self.logs.copy()
        logs[_MISFIT] = 2 * np.log(max(least, self.misfit))
        return replace(self, logs=logs)

    def penalty(self, log: Log) -> float:
        mean, sd = _prior(log)
        return float(np.sum(((self.logs - mean) / sd) ** 2))

    def deviance(self, log: Log, squares: Array, dof: Array) -> float:
        variances = self.variances(log)
        return float(np.sum(dof * np.log(variances) + squares / variances)) + self.penalty(log)

    def refitted(
        self, log: Log, squares: Array, dof: Array, rounds: int = 4, exact: bool = False
    ) -> "Spectrum":
        """Fisher scoring on squared residuals that hold `dof` values. `exact` allows no misfit."""
        (mean, sd), best = _prior(log), self
        if exact:
            held = [_MISFIT, _EXPONENT]
            best = replace(self, logs=self.logs.copy())
            best.logs[held], sd[held] = mean[held], 1e-6
        value, (low, high) = best.deviance(log, squares, dof), np.outer([-1, 1], sd + np.inf)
        high[_TIME], (low[_EXPONENT], high[_EXPONENT]) = np.log(_LONGEST), np.log(_EXPONENTS)
        for _ in range(rounds):
            variances, slopes = best._log_slopes(log)
            gradient = (squares / variances - dof).ravel() @ slopes - 2 * (best.logs - mean) / sd**2
            fisher = slopes.T * dof.ravel() @ slopes + np.diag(2 / sd**2)
            pressed = np.flatnonzero(np.where(gradient > 0, best.logs >= high, best.logs <= low))
            fisher[pressed, pressed] = 1e12
            step = np.linalg.solve(fisher, gradient)
            if gradient @ step < 0.1:
                break
            for fraction in (1, 0.3, 0.1):
                logs = (best.logs + fraction * step.clip(-_MAX_STEP, _MAX_STEP)).clip(low, high)
                if (trial := replace(self, logs=logs).deviance(log, squares, dof)) < value:
                    best, value = replace(self, logs=logs), trial
                    break
            else:
                break
        return best

    def _log_slopes(self, log: Log) -> tuple[Array, Array]:
        """The variances, and the derivatives of their logarithms with respect to `logs`."""
        white, coloured, misfit = self.parts(log)
        white = np.where(white > (0 if log.noise is None else log.noise), white - NOISE_FLOOR**2, 0)
        steps = log.steps / np.exp(self.logs[_TIME])
        memory = np.exp(-steps)
        turn = (memory - log.cosines) / (1 + memory**2 - 2 * memory * log.cosines)
        slopes = np.empty((*coloured.shape, len(self.logs)))
        slopes[..., _WHITE], slopes[..., _COLOURED], slopes[..., _MISFIT] = white, coloured, misfit
        by_time = -2 * memory * steps * (memory / (1 - memory**2) + turn)
        slopes[..., _TIME] = coloured * by_time[:, None]
        slopes[..., _EXPONENT] = misfit * np.exp(self.logs[_EXPONENT]) * log.log_power
        slopes[..., _LEVELS:] = (white + coloured)[..., None] * np.eye(len(log.x))
        variances = self.variances(log)
        return variances, (slopes / variances[..., None]).reshape(-1, len(self.logs))


def _prior(log: Log) -> tuple[Array, Array]:
    """The means and the deviations of the logarithms."""
    white = np.mean([np.log(record.white) for record in log.records])
    time = np.log(min(4 * log.steps.min(), _SLOW / 2))
    mean = np.array([white, white - 1, time, np.log(_USUAL_MISFIT**2), 0, *[0] * len(log.x)])
    return mean, np.array([3, 3, 2, 3, _EXPONENT_SD, *[_LEVEL_SD] * len(log.x)])
