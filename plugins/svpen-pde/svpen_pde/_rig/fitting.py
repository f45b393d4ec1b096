"""Fit one design, and find its evidence. docs/methods/pde.md has the formulas.

The hidden drives are integrated out at each frequency, and the linear unknowns over all of them.
Gauss-Newton moves the rest: the design's values, and the error of each sensor's position and gain.
Between its steps, the noise and the amplitudes of the priors move up the evidence.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from .._equations.terms import Array
from .design import Design, Values
from .log import Log
from .noise import Spectrum
from .response import WANDERING, Response, System

# The log-normal prior of each amplitude: its median in scaled units, and its logarithm's deviation.
AMPLITUDES = {
    "positions": (0.007, 0.9),
    "gains": (0.012, 0.9),
    "offsets": (0.02, 1.5),
    "start": (0.7, 1.5),
    "rest": (0.01, 2.0),
    "static": (0.5, 1.5),
    "source": (0.3, 1.5),
    "leak": (0.005, 2.0),
    "input": (0.3, 1.5),
    "level": (2.0, 1.5),
    "ambient": (0.03, 1.5),
    "shared drift": (0.003, 2.0),
    "shared noise": (0.2, 1.5),  # of the sensors' own
    "smoothness": (3.0, 0.6),  # the power of the frequency by which a wander's amplitude falls
}
# Sensors are taken to be no worse than this, or their errors would hide a wrong equation.
WORST_SENSORS = {"positions": 0.015, "gains": 0.04}
# Nor is a disturbance larger than this, or it would hide a source.
_LARGEST = WORST_SENSORS | {
    "ambient": 0.3,
    "shared drift": 0.07,
    "shared noise": 3.0,
    "smoothness": 8.0,
}
# A narrower prior would take the readings' mean for the room's level, and blame the offsets.
_SMALLEST = {"level": 2.0}
_WANDER_CYCLES = 2.0  # in a record: the corner of a wander's Matern spectrum
_MOVES = np.linspace(-1.5, 1.5, 61)  # of a log amplitude, that one update tries
_DIFFERENCE = 1e-5
_TOLERANCE = 0.4  # of minus twice the log evidence
_MAX_ITERATIONS = 20
_LEAST_RADIUS = 0.1  # of the reach of a step
_PATIENCE = 2.0  # a fit may yet gain this many times what its last step changed
_MAX_SHIFT = 0.05  # of a position or a gain, in one step


@dataclass(frozen=True)
class Start:
    values: Values
    errors: Array  # of each sensor's position, then of each one's gain
    spectrum: Spectrum
    amplitudes: dict[str, float] = field(default_factory=dict)  # logarithms, by group


@dataclass(frozen=True)
class Posterior:
    """Of a regression whose unknowns are scaled to unit priors, with the hidden drives gone."""

    mean: Array
    root: Array  # root.T @ root is the covariance
    misfit: float  # the sum of squares with its priors, and the hidden drives' log determinant
    log_determinant: float
    left: Array  # the whitened columns and the target, less what the hidden drives take
    taken: Array  # the hidden drives that each of them implies
    transfer: Array  # whitened
    inverse: Array  # the covariance of the hidden drives at each frequency

    @cached_property
    def residuals(self) -> Array:
        return np.asarray(self.left @ np.append(-self.mean, 1))

    @cached_property
    def hidden(self) -> Array:
        return np.asarray(self.taken @ np.append(-self.mean, 1))

    @cached_property
    def hidden_leverage(self) -> Array:
        return np.asarray(np.vecdot(self.transfer, self.transfer @ self.inverse).real)

    @cached_property
    def leverage(self) -> Array:
        flat = self.left[..., :-1].reshape(-1, len(self.mean))
        spread = np.concatenate([flat.real, flat.imag]) @ self.root.T
        own = np.vecdot(spread, spread).reshape(2, *self.left.shape[:2]).sum(axis=0)
        return np.asarray(np.minimum(self.hidden_leverage + own, 1))


def regress(counts: Array, transfer: Array, columns: Array, pull: Array | float = 0) -> Posterior:
    """The last of the whitened `columns` is the target. `pull` is half of a further gradient."""
    precision = transfer.conj().mT @ transfer + np.eye(transfer.shape[-1])
    inverse = np.linalg.inv(precision)
    taken = inverse @ transfer.conj().mT @ columns
    left = columns - transfer @ taken
    rows = np.concatenate([left, taken], axis=1) * np.sqrt(counts)[:, None, None]
    rows = np.concatenate([rows.real, rows.imag]).reshape(-1, columns.shape[-1])
    gram = rows.T @ rows
    factor, failed = lapack.dpotrf(gram[:-1, :-1] + np.eye(len(gram) - 1), lower=True)
    if failed or not np.isfinite(gram).all():
        raise np.linalg.LinAlgError("the regression is singular")
    root = lapack.dtrtri(factor, lower=True)[0]
    half = root @ (gram[:-1, -1] - pull)
    misfit = gram[-1, -1] - half @ half + counts @ np.linalg.slogdet(precision)[1]
    determinant = 2 * np.log(factor.diagonal()).sum()
    return Posterior(root.T @ half, root, misfit, determinant, left, taken, transfer, inverse)


class Point:
    """A design's responses at one vector of nonlinear unknowns."""

    def __init__(self, response: Response, names: list[str], vector: Array) -> None:
        self.response, self.names, self.vector = response, names, vector
        self.values = dict(zip(names, vector.tolist(), strict=False))
        shifts, gains = np.split(vector[len(names) :], 2)
        # A gain that all sensors share only changes the unit of u.
        self.x, self.gains = response.log.x + shifts, 1 + gains[:, None] - gains.mean()

    @cached_property
    def system(self) -> System:
        return self.response.system(self.values, self.x)

    def read(self, weights: Array, shift: float = 0) -> tuple[Array, Array]:
        responses, transfer = self.response.at(self.system, self.x + shift, weights)
        return responses * self.gains, transfer * self.gains

    @cached_property
    def linear(self) -> tuple[Array, Array, Array, Array]:
        """The columns, the transfer functions, their drives' deviations, and the target."""
        response, log = self.response, self.response.log
        columns, transfer = self.read(np.eye(len(response.mean)))
        target = log.u - columns @ response.mean
        columns = np.concatenate([columns, log.sensor_errors], axis=-1)
        return columns, transfer, response.spread(transfer), target


@dataclass(frozen=True)
class Iterate:
    """One linearisation. `posterior` is over the linear unknowns, the sensors' offsets and gaps,
    and then a step in `point.vector`.
    """

    state: Start
    point: Point
    posterior: Posterior
    sd: Array  # the prior deviation of each unknown
    evidence: float  # minus twice its logarithm

    @cached_property
    def residual_power(self) -> tuple[Array, Array]:
        """The squared residuals, and the independent values that each holds."""
        log = self.point.response.log
        counts = log.counts[:, None] * log.present
        squares = abs(self.posterior.residuals) ** 2 * self.state.spectrum.variances(log)
        return counts * squares, counts * (1 - self.posterior.leverage)


@dataclass(frozen=True)
class RigFit:
    """The best `Iterate` without its responses, as a search holds a hundred of these."""

    design: Design
    state: Start
    point: Point
    weights: Array  # the linear unknowns
    root: Array  # root.T @ root is the covariance of those and of `point.vector`
    evidence: float  # minus twice its logarithm
    information: Array  # the eigenvalues of the data's precision over the prior's, for the values
    determined: Array  # the share of each unknown's prior variance that the data remove
    penalty: float  # of the values under their priors
    residual_power: tuple[Array, Array]
    step: Array  # the next one in `point.vector`, had the fit gone on
    spared: float = 0.0  # the part of its evidence that a known source gained by repeating a drive

    def stepped(self) -> "RigFit":
        """A fit that was given up early may have left a new part at zero. This is its estimate."""
        point = self.point
        return replace(self, point=Point(point.response, point.names, point.vector + self.step))

    @property
    def aic(self) -> float:
        deviance, dof, _ = self._goodness()
        return deviance + 2 * dof

    @property
    def bic(self) -> float:
        deviance, dof, count = self._goodness()
        return float(deviance + dof * np.log(count))

    def _goodness(self) -> tuple[float, float, float]:
        """The deviance, the effective number of fitted values, and the number of readings."""
        (squares, free), log = self.residual_power, self.point.response.log
        variances, counts = self.state.spectrum.variances(log), log.counts[:, None] * log.present
        deviance = np.sum(squares / variances + counts * np.log(variances))
        return float(deviance), float(np.sum(counts - free)), float(counts.sum())

    def gap(self, end: int) -> float:
        """How far that end lies beyond its sensor, if this was fitted; else zero."""
        return float(np.exp(self.state.values.get(f"gap {end}", -np.inf)))

    def occam(self, overdispersion: float = 1.0) -> float:
        """What the design's own values cost."""
        return self.penalty + float(np.log1p(self.information / overdispersion).sum())


class Fitter:
    """The unknowns of one design, their priors, and the steps of its fit."""

    def __init__(self, design: Design, log: Log) -> None:
        self.design, self.log, self.response = design, log, Response(design, log)
        priors, sensors = design.priors(log), len(log.x)
        self.names = list(priors)
        table = [*priors.values(), *[(0, 1, _MAX_SHIFT)] * (2 * sensors)]
        self.mean, sd, self.reach = np.transpose(table)
        gaps = log.sensor_errors.shape[-1] - sensors
        self.split = len(self.response.sd) + sensors + gaps  # where the nonlinear unknowns begin
        self.sd = np.concatenate([self.response.sd, np.ones(sensors + gaps), sd])
        groups = ["offsets"] * sensors + [""] * (gaps + len(priors))
        groups += ["positions"] * sensors + ["gains"] * sensors
        self.groups = np.concatenate([self.response.groups, groups])
        self._kinds, self._kind = np.unique(self.groups, return_inverse=True)
        self.hidden = np.array([self.response.drives[at].group for at in self.response.hidden], str)
        cycles = np.maximum(log.joined("bins"), 1)[:, None]
        fall = np.log((_WANDER_CYCLES**2 + 1) / (_WANDER_CYCLES**2 + cycles**2)) / 2
        # What a unit of smoothness adds to each hidden drive's log amplitude, by frequency.
        self._fall = fall * np.isin(self.hidden, WANDERING)
        self.learnt: dict[str, tuple[float, float]] = {
            str(name): (np.log(prior[0]), prior[1])
            for name in (*self._kinds, *self.hidden, "smoothness")
            if (prior := AMPLITUDES.get(name.rstrip(" 0123456789"))) and name not in log.tolerances
        }

    def begin(self, start: Start) -> tuple[Point, Start]:
        values = [start.values.get(*pair) for pair in zip(self.names, self.mean, strict=False)]
        amplitudes = {k: start.amplitudes.get(k, prior[0]) for k, prior in self.learnt.items()}
        point = Point(self.response, self.names, np.concatenate([values, start.errors]))
        return point, replace(start, amplitudes=amplitudes)

    def deviations(self, state: Start) -> tuple[Array, Array]:
        """The prior deviation of each unknown, and each hidden drive's amplitude by frequency."""
        sizes = self.log.tolerances | {k: np.exp(v) for k, v in state.amplitudes.items()}
        own = np.array([sizes.get(name, 1.0) for name in self._kinds])[self._kind]
        noise = np.sqrt(np.mean(sum(state.spectrum.parts(self.log)[:2]), axis=1, keepdims=True))
        units = np.where(
            self.hidden == "shared noise", noise, np.exp(self._fall * sizes["smoothness"])
        )
        return self.sd * own, units * [sizes.get(name, 1.0) for name in self.hidden]

    def solve(
        self, point: Point, state: Start, slopes: tuple[Array, Array] | None = None
    ) -> Posterior:
        """For the linear unknowns or, with `slopes`, for those and a step in the others."""
        columns, transfer, spread, target = point.linear
        sd, amplitudes = self.deviations(state)
        variances = state.spectrum.variances(self.log)
        whiten = (self.log.present / np.sqrt(variances))[..., None]
        distance, pull = (point.vector - self.mean) / sd[self.split :], np.zeros(self.split)
        parts = [columns, target[..., None]]
        if slopes is not None:
            parts.insert(1, slopes[0])
            pull = np.append(pull, distance + slopes[1] * sd[self.split :] / 2)
        columns = np.concatenate(parts, axis=-1) * (whiten * np.append(sd[: len(pull)], 1))
        transfer = transfer * (spread * amplitudes)[:, None] * whiten
        found = regress(self.log.counts, transfer, columns, pull)
        rest = distance @ distance + np.sum(
            self.log.counts @ (self.log.present * np.log(variances))
        )
        rest += state.spectrum.penalty(self.log)
        rest += sum(((state.amplitudes[k] - m) / s) ** 2 for k, (m, s) in self.learnt.items())
        return replace(found, misfit=found.misfit + rest)

    def weights(self, found: Posterior, state: Start) -> Array:
        weights = (found.mean * self.deviations(state)[0][: len(found.mean)])[: self.split]
        weights[: len(self.response.mean)] += self.response.mean
        return weights

    def slopes(self, point: Point, state: Start, found: Posterior) -> tuple[Array, Array]:
        """The Jacobian of the readings, and the gradient of what the hidden drives cost."""
        weights = self.weights(found, state)[: len(self.response.mean), None]
        columns, transfer, spread, _ = point.linear
        spread = spread * self.deviations(state)[1]
        drives, fitted = (found.hidden * spread)[..., None], columns[..., : len(weights)] @ weights
        whiten = self.log.present / np.sqrt(state.spectrum.variances(self.log))
        adjoint = (found.transfer @ found.inverse).conj() * spread[:, None] * whiten[..., None]
        # A drive's prior narrows as its effect on the sensors grows.
        slack = 1 - found.inverse.diagonal(axis1=1, axis2=2).real - abs(found.hidden) ** 2
        adjoint -= slack[:, None] * self.response.gauge(transfer)
        adjoint *= 2 * self.log.counts[:, None, None]

        def effect(response: Array, change: Array) -> tuple[Array, Array]:
            return (response + change @ drives)[..., 0], (adjoint * change).real.sum(axis=(0, 2))

        def difference(moved: tuple[Array, Array]) -> tuple[Array, Array]:
            return effect((moved[0] - fitted) / _DIFFERENCE, (moved[1] - transfer) / _DIFFERENCE)

        count, sensors = len(self.names), len(self.log.x)
        by_sensor = [difference(point.read(weights, _DIFFERENCE))]
        by_sensor.append(effect(fitted / point.gains, transfer / point.gains))
        jacobian = np.concatenate(
            [np.zeros((*fitted.shape[:2], count))]
            + [change[..., None] * np.eye(sensors) for change, _ in by_sensor],
            axis=-1,
        )
        gradient = np.concatenate([np.zeros(count), *(pair[1] for pair in by_sensor)])
        for part in (jacobian, gradient):
            part[..., -sensors:] -= part[..., -sensors:].mean(axis=-1, keepdims=True)
        # An outer sensor takes a free end with it, and a nonlinear term.
        moving = [end for end in (0, 1) if self.design.ends[end] == "free" or self.design.nonlinear]
        outer = [count + end * (sensors - 1) for end in moving]
        for at in (*range(count), *outer):
            vector = point.vector.copy()
            vector[at] += _DIFFERENCE
            change, rise = difference(Point(self.response, self.names, vector).read(weights))
            jacobian[..., at], gradient[at] = change, rise.sum()
        return jacobian, gradient

    def linearised(self, point: Point, state: Start) -> Iterate:
        here = self.solve(point, state)
        joint = self.solve(point, state, self.slopes(point, state, here))
        evidence = here.misfit + joint.log_determinant
        return Iterate(state, point, joint, self.deviations(state)[0], evidence)

    def retuned(self, found: Iterate, noise: bool) -> Start:
        """With the amplitudes moved up the evidence and, if asked, the noise that is left."""
        spectrum = found.state.spectrum
        if noise:
            spectrum = spectrum.refitted(self.log, *found.residual_power)
        return replace(found.state, amplitudes=self._amplitudes(found), spectrum=spectrum)

    def _amplitudes(self, found: Iterate) -> dict[str, float]:
        """MacKay's update of each amplitude, and then of the smoothness, under their priors."""
        posterior, counts = found.posterior, self.log.counts[:, None]
        sizes = posterior.mean.copy()
        sizes[self.split :] += (found.point.vector - self.mean) / found.sd[self.split :]
        # For each unknown, and each hidden drive at each frequency: its square in units of its
        # prior, and the share of it that the data determine.
        groups = np.append(self.groups, np.tile(self.hidden, len(counts)))
        squares = np.append(sizes**2, counts * abs(posterior.hidden) ** 2)
        known = counts * (1 - posterior.inverse.diagonal(axis1=1, axis2=2).real)
        known = np.append(1 - np.sum(posterior.root**2, axis=0), known)
        falls, amplitudes = np.append(0 * sizes, self._fall), {}
        for name, (mean, sd) in self.learnt.items():
            now = found.state.amplitudes[name]
            limits = np.log([_SMALLEST.get(name, 1e-300), _LARGEST.get(name, np.inf)])
            logs = np.clip(now + _MOVES, *limits)
            if name == "smoothness":
                own = falls < 0
                shifts = np.outer(np.exp(logs) - np.exp(now), falls[own])
            else:
                own, shifts = groups == name, (logs - now)[:, None]
            cost = np.sum(2 * known[own] * shifts + squares[own] * np.exp(-2 * shifts), axis=1)
            best = np.argmin(cost + ((logs - mean) / sd) ** 2)
            amplitudes[name] = float(logs[best])
            squares[own] *= np.exp(-2 * shifts[best])
        return amplitudes

    def loosened(self, point: Point, state: Start) -> Start:
        """With room for what a new design misses at its start, or the sensors would be blamed."""
        found, counts = self.solve(point, state), self.log.counts[:, None] * self.log.present
        excess = abs(found.residuals) ** 2 - (1 - found.hidden_leverage)
        missed = np.sum(counts * excess * state.spectrum.variances(self.log))
        share = np.sqrt(max(missed, 0) / np.sum(counts * self.log.power + 1e-300))
        return replace(state, spectrum=state.spectrum.with_misfit(share))

    def summary(self, found: Iterate) -> RigFit:
        point, root, count = found.point, found.posterior.root, len(self.names)
        own = slice(self.split, self.split + count)
        variances = np.linalg.eigvalsh(root[:, own].T @ root[:, own])
        return RigFit(
            self.design,
            replace(found.state, values=point.values, errors=point.vector[count:]),
            Point(self.response, self.names, point.vector),  # without what it has cached
            self.weights(found.posterior, found.state),
            root * found.sd,
            found.evidence,
            np.maximum(1 / variances - 1, 0),
            1 - np.sum(root**2, axis=0),
            float(np.sum(((point.vector - self.mean)[:count] / found.sd[own]) ** 2)),
            found.residual_power,
            _within_reach(found, self.reach),
        )


def _within_reach(found: Iterate, reach: Array) -> Array:
    """The Gauss-Newton step, with each unknown that it takes too far held at its reach in turn."""
    own = slice(-len(reach), None)
    root = found.posterior.root[:, own] * found.sd[own]
    step, covariance = found.posterior.mean[own] * found.sd[own], root.T @ root
    for _ in step:
        worst = np.argmax(abs(step) / reach)
        if abs(step[worst]) <= 1.001 * reach[worst] or covariance[worst, worst] <= 0:
            break
        slopes = covariance[worst] / covariance[worst, worst]
        step = step - slopes * (step[worst] - np.sign(step[worst]) * reach[worst])
        covariance = covariance - np.outer(slopes, covariance[worst])
    return np.asarray(step.clip(-reach, reach))


def fit(
    design: Design,
    log: Log,
    start: Start,
    lead: float = np.inf,
    margin: float = 0.0,
    noise: bool = True,
) -> RigFit | None:
    """Fit from `start`, and give up once the evidence cannot come within `margin` of `lead`.

    Without `noise`, its spectrum is held. None means that the design could not be run.
    """
    fitter, best = Fitter(design, log), None
    point, state = fitter.begin(start)
    hope, last, radius, setbacks = np.inf, np.inf, 1.0, 0
    for iteration in range(_MAX_ITERATIONS):
        try:
            state = fitter.loosened(point, state) if noise and not iteration else state
            found = fitter.linearised(point, state)
        except np.linalg.LinAlgError:
            break
        before, hope = hope, found.posterior.misfit + found.posterior.log_determinant
        best = found if best is None or found.evidence < best.evidence else best
        tolerance = _TOLERANCE + max(hope - lead, 0) / 4  # a loser needs less precision
        steady = abs(before - hope) < tolerance and best.evidence - hope < tolerance
        if steady or hope - _PATIENCE * abs(before - hope) > lead + margin:
            break
        # One step up is let pass: the valleys curve, and the next step returns to their floor.
        stalled = iteration > 1 and found.evidence > min(last, best.evidence + 1) - _TOLERANCE / 4
        setbacks, last = setbacks + 1 if stalled else 0, found.evidence
        if setbacks == 2:
            found, radius, setbacks = best, radius / 4, 0
            if radius < _LEAST_RADIUS:
                break
        step = _within_reach(found, radius * fitter.reach) * radius**0.5
        point = Point(fitter.response, fitter.names, found.point.vector + step)
        state = fitter.retuned(found, noise)
    return None if best is None else fitter.summary(best)
