"""The gas path linearised: how each cause would move each reading.

In logarithms, the readings of a row less those of the healthy engine are

    A x + U u + B b + noise

where x are the sizes of the causes, u the row's own unknowns, such as its throttle, and b the
model's error, which all rows share. Both u and b have Gaussian priors, and are integrated out.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np

from svpen_core import Array, InputError

# Finite differences take this share of a prior deviation.
STEP = 1e-3
# The noise of a sensor that a row lacks, as a share of the reading.
UNREAD = 1e4
# The linearisation is corrected at most this often, until it changes by this share of the noise.
CORRECTIONS, SETTLED = 6, 0.2
# A model that has errors also misjudges each sensor's response to a fault, by about this share.
RESPONSE_ERROR = 0.15
# Even where it expects no response, it may be wrong by a share of the sensors' rms response. That
# is largest for the spools' speeds, which rest wholly on generic speed lines.
STRAY_RESPONSE, STRAY_SPEED = 0.15, 0.4
SPEEDS = ("N1", "N2")
# A fault moves the other components over their maps, so each efficiency may follow by this share
# of that response. More would hide a real second fault.
KNOCK_ON = 0.15

Found = TypeVar("Found")
Run = Callable[[int, Mapping[str, float]], Mapping[str, float]]
"""The readings of a row, with some causes and unknowns moved from 0."""


@dataclass(frozen=True)
class Cause:
    """Something that may have changed."""

    name: str
    sd: float
    """How large a change is expected, if there is one."""
    unit: str = "%"
    component: str = ""
    """The part of the engine that it belongs to, if any."""
    sensor: str = ""
    """The sensor whose bias it is, if any."""
    wears: bool = False
    """It is far likelier to drop than to rise."""
    frequency: float = 1.0
    """How often it occurs, against most causes."""
    size_error: float = 0.0
    """The share by which the model may misjudge its size, which no readings can show."""


class ModelError(NamedTuple):
    """What is known of the model's error: for each sensor, a weighted sum of a row's features."""

    mean: Array
    """Of the weights, shape (sensors * features,)."""
    root: Array
    """A square root of their covariance."""


class Whitened(NamedTuple):
    """The linear model with independent noise of size 1, and causes in their prior deviations.

    The first two axes of each are the rows and the sensors.
    """

    readings: Array
    causes: Array
    errors: Array

    def normal_equations(self) -> tuple[Array, Array, float]:
        """With the model's error integrated out: A'A, A'y and y'y."""
        data = np.column_stack([flat(self.causes), self.readings.ravel()])
        gram = data.T @ (data - flat(self.errors) @ self.error_given(data)[0])
        return gram[:-1, :-1], gram[:-1, -1], float(gram[-1, -1])

    def error_given(self, residuals: Array) -> tuple[Array, Array]:
        """The posterior mean and information of the model's error, for flat residuals."""
        errors = flat(self.errors)
        information = np.eye(errors.shape[1]) + errors.T @ errors
        return np.asarray(np.linalg.solve(information, errors.T @ residuals), float), information


class GasPath:
    """Rows of readings, with the influence coefficients at each.

    `readings` and their relative `noise` have the shape (rows, sensors), and NaN where there is no
    reading. `unknowns` gives each row's prior deviations, and `free` counts those of all rows that
    only the readings fix. `features` has the shape (rows, any).
    """

    def __init__(
        self,
        run: Run,
        sensors: Sequence[str],
        readings: Array,
        noise: Array,
        causes: Sequence[Cause],
        unknowns: Mapping[str, Array],
        free: int,
        features: Array | None = None,
        error: ModelError | None = None,
    ) -> None:
        self._run, self.sensors, self.causes = run, list(sensors), list(causes)
        self._unknowns, self._read = unknowns, ~np.isnan(readings)
        self._measured, self._noise = np.log(readings), np.where(self._read, noise, UNREAD)
        self.used = np.flatnonzero(self._read.any(axis=0))
        self.dof = max(int(self._read.sum()) - free, 1)
        self._scales = np.array([cause.sd for cause in causes])

        rows, size = readings.shape
        healthy = np.array([self._logs(row, {}) for row in range(rows)])
        self.departures = self._measured - healthy
        """The logarithm of each reading over the healthy engine's."""
        self._effects = np.zeros((rows, size, len(causes)))
        self._own = np.zeros((rows, size, len(unknowns)))
        for row in range(rows):
            self._differentiate(row, healthy[row])

        features = np.empty((rows, 0)) if features is None else features
        shape = size, features.shape[1]
        self._error = error or ModelError(np.zeros(prod(shape)), np.eye(prod(shape)))
        self._expected = features @ self._error.mean.reshape(shape).T
        spread = self._error.root.reshape(*shape, len(self._error.root))[self.used]
        self._errors = self._level_errors = np.einsum("rf,sfw->rsw", features, spread)
        self._biases = np.array([bool(cause.sensor) for cause in causes], dtype=bool)
        self._responses = np.zeros((rows, len(self.used), len(causes)))
        self._residuals = np.nan_to_num(self.departures - self._expected)

    def whitened(self, extra: int | None = None) -> Whitened:
        """With `extra`, as if every row also had a sound sensor of that kind, which read 0."""
        used, split = self.used, 1 + len(self.causes)
        blocks = [self._residuals[:, used, None], self._effects[:, used], self._errors]
        data, noise, own = np.concatenate(blocks, axis=2), self._noise[:, used], self._own[:, used]
        if extra is not None:
            added = np.zeros((len(data), 1, data.shape[2]))
            added[:, 0, 1:split] = np.where(self._biases, 0, self._effects[:, extra])
            alike = [extra] if extra in used else used
            level = np.median(self._noise[:, alike][self._read[:, alike]])
            data, own = np.hstack([data, added]), np.hstack([own, self._own[:, [extra]]])
            noise = np.column_stack([noise, np.full(len(data), level)])
        data = np.linalg.solve(np.linalg.cholesky(_covariance(noise, own)), data)
        return Whitened(data[..., 0], data[..., 1:split], data[..., split:])

    def model_error(self) -> ModelError:
        """What these rows show of it, if they are those of the healthy engine."""
        whitened = self.whitened()
        mean, information = whitened.error_given(whitened.readings.ravel())
        root = self._error.root @ np.linalg.inv(np.linalg.cholesky(information)).T
        return ModelError(self._error.mean + self._error.root @ mean, root)

    def settle(self, explain: Callable[[Whitened], tuple[Found, Array]]) -> Found:
        """Explain the readings, and again once the engine itself has been run at that answer.

        `explain` gives its finding, and the sizes of the causes in each row. The residuals then
        become those of that run, carried back along the linear model, so that what the engine does
        beyond the first order is not taken for a further cause.
        """
        for _ in range(CORRECTIONS):
            found, sizes = explain(whitened := self.whitened())
            try:
                if self._correct(whitened, sizes) < SETTLED:
                    break
            except InputError:  # no engine runs like that, and the linear answer stands
                break
        return found

    def _correct(self, whitened: Whitened, sizes: Array) -> float:
        """Returns the largest change to any reading's terms, in units of its noise."""
        sizes = np.broadcast_to(sizes, (len(self._read), len(self.causes)))
        left = whitened.readings - np.matvec(whitened.causes, sizes)
        shared = self._errors @ whitened.error_given(left.ravel())[0]
        linear, used = np.matvec(self._effects, sizes), self.used
        left, own = (self._residuals - linear)[:, used] - shared, self._own[:, used]
        weights = np.linalg.solve(_covariance(self._noise[:, used], own), left[..., None])
        unknowns = (own.mT @ weights)[..., 0]

        names, simulated = [cause.name for cause in self.causes], np.empty(linear.shape)
        for row, values in enumerate(unknowns.tolist()):
            shifts = dict(zip(names, (sizes[row] * self._scales).tolist(), strict=True))
            for (name, sd), value in zip(self._unknowns.items(), values, strict=True):
                shifts[name] = shifts.get(name, 0) + float(sd[row]) * value
            simulated[row] = self._logs(row, shifts)
        linear += np.matvec(self._own, unknowns)
        before = self._residuals
        self._residuals = np.nan_to_num(self._measured - simulated + linear - self._expected)
        change = np.abs(self._residuals - before)[:, used]
        if self._level_errors.size:
            responses = self._effects[:, used] * np.where(self._biases, 0, sizes)[:, None]
            change += RESPONSE_ERROR * np.abs((responses - self._responses).sum(axis=2))
            self._responses = responses
            self._errors = np.dstack([self._level_errors, self._response_errors()])
        return float((change / self._noise[:, used]).max())

    def _response_errors(self) -> Array:
        """Further terms of the model's error, which grow with its response to the faults found."""
        used, responses = self.used, self._responses.sum(axis=2)
        # The errors that come with several faults are independent.
        rms = np.sqrt(np.mean(self._responses**2, axis=1).sum(axis=1))[:, None, None]
        stray = np.where(np.isin(self.sensors, SPEEDS), STRAY_SPEED, STRAY_RESPONSE)[used]
        efficiencies = [at for at, cause in enumerate(self.causes) if "efficiency" in cause.name]
        influences = (100 * self._effects[:, used] / self._scales)[..., efficiencies]
        each_sensor = RESPONSE_ERROR * responses[..., None] * np.eye(len(used))
        return np.dstack([each_sensor, rms * np.diag(stray), rms * KNOCK_ON * influences])

    def _logs(self, row: int, shifts: Mapping[str, float]) -> Array:
        outputs = self._run(row, shifts)
        return np.log([outputs[name] for name in self.sensors])

    def _differentiate(self, row: int, healthy: Array) -> None:
        derivatives: dict[str, Array] = {}

        def effect(name: str, sd: float) -> Array:
            if sd and name not in derivatives:
                derivatives[name] = (self._logs(row, {name: -STEP * sd}) - healthy) / (-STEP * sd)
            return sd * derivatives.get(name, np.zeros(len(healthy)))

        for at, cause in enumerate(self.causes):
            if cause.sensor:
                self._effects[row, self.sensors.index(cause.sensor), at] = cause.sd / 100
            else:
                self._effects[row, :, at] = effect(cause.name, cause.sd)
        for at, (name, sd) in enumerate(self._unknowns.items()):
            self._own[row, :, at] = effect(name, float(sd[row]))


def flat(columns: Array) -> Array:
    """With the rows and the sensors on one axis."""
    rows, sensors, count = columns.shape
    return columns.reshape(rows * sensors, count)


def _covariance(noise: Array, own: Array) -> Array:
    """Of each row's readings, from their noise and the row's own unknowns."""
    return own @ own.mT + noise[..., None] ** 2 * np.eye(noise.shape[1])
