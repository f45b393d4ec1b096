"""The Fourier coefficients that a rig's sensors read, in terms of all that drives it.

Each drive is a polynomial trend plus a periodic function. The periodic part passes through the
transfer function, frequency by frequency. The trends and the initial state give sums of powers
and exponentials of time, whose discrete transforms are known exactly. So nothing leaks, although
the record does not repeat (Pintelon and Schoukens' transient term).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._equations.terms import Array
from .._spectral.elements import Body, Modes
from .._spectral.mesh import legendre
from .design import CLOSED, HIDDEN_SIGNALS, INSIDE, SIDES, Design, Values, profile
from .log import Log
from .nonlinear import POINTS, PROJECT, closed_loop, loads_of_shapes, order_of
from .records import TRENDS, Record

_START_SHAPES = 18  # polynomials in the initial state
_PROFILE_SHAPES = 2  # of those, after the constant, that hold most of a steady profile
STATIC_SHAPES = 6  # polynomials in a static source
_WIDE = 3.0  # the prior deviation of a drive that could explain all of the scaled data
_KNOWN = 1e-5
_MISSED = 3e-3  # the prior deviation of what an input's readings miss of its trends
_SLOWEST = 5e-3  # a slower mode is given this rate: the trends' formulas divide by its cube
# What the logger adds to all channels alike. It does not act on the body.
SHARED = ("shared drift", "shared noise")
WANDERING = ("ambient", "shared drift")  # slow, and about a mean of zero


class Drive(NamedTuple):
    """Something that moves the readings. Its first `trends` polynomials in time are unknown."""

    kind: str  # end, leak, level, ambient, constant, static, source, input, or one of SHARED
    number: int = 0  # of the end, the polynomial or the input
    trends: int = 0
    hidden: bool = False  # so is its periodic part
    mean: float = 0.0
    sd: float = _WIDE

    @property
    def group(self) -> str:
        """The name of the amplitude of its periodic part."""
        return f"{self.kind} {self.number}" if self.kind in ("end", "leak", "input") else self.kind

    @property
    def trend_group(self) -> str:
        """The name of the amplitude of its trends, or none if their prior is fixed."""
        return self.kind if self.kind in ("level", "static", *WANDERING) else ""

    @property
    def degrees(self) -> range:
        return range(self.kind in WANDERING, self.trends)


def _drives(design: Design, log: Log) -> list[Drive]:
    drives = []
    for end, kind in enumerate(design.ends):
        if kind == "free":
            drives.append(Drive("end", end, 3, True))
        elif kind == "stated":
            _, order, value = log.stated[end]
            drives.append(Drive("end", end, 1, mean=value * (2 * end - 1) ** order, sd=_KNOWN))
        elif kind == "convective":
            drives.append(Drive("end", end, 1))
        if kind in CLOSED:  # an end that is only nearly closed must not bend the equation
            drives.append(Drive("leak", end, 0, True))
    if "u" in design.terms:  # the room's mean level, and its wander about that
        drives += [Drive("level", 0, 1, sd=1), Drive("ambient", 0, 3, True, sd=1)]
    if "1" in design.terms:
        drives.append(Drive("constant", 0, 1))
    drives += [Drive("shared drift", 0, 3, True, sd=1), Drive("shared noise", 0, 0, True)]
    if design.source == "static":
        drives += [Drive("static", n, 1, sd=1 / (1 + n / 3)) for n in range(STATIC_SHAPES)]
    if design.source in HIDDEN_SIGNALS:
        drives.append(Drive("source", 0, 3, True))
    # The hidden part of a measured input is what it did between its readings.
    placed = [index for index, place in enumerate(design.inputs) if place != "unused"]
    return drives + [Drive("input", index, 3, True, sd=_MISSED) for index in placed]


def _start_priors(design: Design, log: Log) -> list[tuple[float, float, str]]:
    """The mean, deviation and amplitude group of each polynomial of an initial state.

    Several records pay for a steady profile each time, and the sensors' offsets would only once. So
    their first polynomials keep a wide prior, which no offsets can narrow.
    """
    group = "rest" if design.from_rest else "start"
    wide = _PROFILE_SHAPES if len(log.records) > 1 and not design.from_rest else 0
    shapes = [
        (0.0, (1 + n / 3) ** -1.5, group if n > wide else "") for n in range(1, _START_SHAPES)
    ]
    return [(0.0, _WIDE, ""), *shapes]


def source_rate(body: Body, values: Values) -> float:
    """The unit of sources: one of this size changes u by about 1."""
    return float(1 + 10 * np.exp(values["diffusivity"]) + body.loss)


@dataclass(frozen=True)
class System:
    """The modes at one set of values, and how the drives and the initial state enter them."""

    modes: Modes
    loads: Array  # mode, drive
    held: Array  # node, drive
    starts: Array  # mode, shape
    delay: float
    points: Array  # where nonlinear parts are evaluated: they move with the outer sensors
    nonlinear: dict[str, Array]  # mode, polynomial: the load of each such part, at its size


class Response:
    """The linear unknowns are, for each record, its initial state and trends, and then for each
    measured input its gain and its lag, and last, in a nonlinear equation, a 1 for its known
    source. `mean`, `sd` and `groups` give their priors.
    """

    def __init__(self, design: Design, log: Log) -> None:
        self.design, self.log, self.drives = design, log, _drives(design, log)
        self.hidden = [at for at, drive in enumerate(self.drives) if drive.hidden]
        self.measured = [at for at, drive in enumerate(self.drives) if drive.kind == "input"]
        self.trends = [(at, n) for at, drive in enumerate(self.drives) for n in drive.degrees]
        self._powers = np.zeros((3, len(self.drives), len(self.trends)))
        priors = _start_priors(design, log)
        for column, (at, degree) in enumerate(self.trends):
            drive = self.drives[at]
            self._powers[:, at, column] = TRENDS[:, degree]
            priors.append((drive.mean, drive.sd, drive.trend_group))
        self.width = len(priors)  # for each record
        priors = priors * len(log.records) + [(0.0, _WIDE, "")] * (2 * len(self.measured))
        priors += [(1.0, _KNOWN, "")] * bool(design.nonlinear)
        # The later runs of an experiment have its first run's room, but for a wander.
        experiments, self._levels = [record.experiment for record in log.records], {}
        for number, first in enumerate(map(experiments.index, experiments)):
            if "u" in design.terms and number != first:
                own, shared = (self.trend("level") + self.width * n for n in (number, first))
                self._levels[own], priors[own] = shared, (0.0, 1.0, "ambient")
        self.mean, self.sd, self.groups = map(np.array, zip(*priors, strict=True))

    def absolute(self, weights: Array) -> Array:
        """With each run's own level, in place of its difference from that of the first run."""
        weights = weights.copy()
        weights[list(self._levels)] += weights[list(self._levels.values())]
        return weights

    def trend(self, kind: str, index: int = 0) -> int:
        """Where the first record's constant for that drive stands among the linear unknowns."""
        kinds = [self.drives[at][:2] for at, _ in self.trends]
        return _START_SHAPES + kinds.index((kind, index))

    def gain(self, index: int) -> int:
        """Where the gain of that measured input stands."""
        order = [self.drives[at].number for at in self.measured].index(index)
        return self.width * len(self.log.records) + 2 * order

    def system(self, values: Values, sensors: Array) -> System:
        design, body = self.design, self.design.body(self.log, values, sensors)
        modes, rate = Modes(body), source_rate(body, values)
        x = modes.nodes
        loads = np.zeros((len(modes.rates), len(self.drives)))
        held = np.zeros((len(x), len(self.drives)))
        for at, (kind, index, *_) in enumerate(self.drives):
            place = design.inputs[index] if kind == "input" else ""
            if kind == "end" or place in SIDES:
                end = SIDES.index(place) if place else index
                size = 1 + body.transfer[end] if np.isfinite(body.transfer[end]) else 1
                loads[:, at], held[:, at] = size * modes.loads[:, end], modes.held[:, end]
            elif kind == "leak":
                loads[:, at] = modes.interpolation(np.array([float(index)]))[0] @ modes.shapes
            elif kind in SHARED:
                held[:, at] = 1
            elif kind in ("level", "ambient"):
                loads[:, at] = body.loss * modes.project.sum(axis=1)
                if kind == "ambient":  # a convective end has its own mean level, in the same room
                    exposed = np.where(np.equal(design.ends, "convective"), body.transfer, 0)
                    loads[:, at] += modes.loads[:, :2] @ exposed
            elif kind == "static":
                loads[:, at] = (
                    rate * modes.project @ legendre(x.clip(0, 1), STATIC_SHAPES)[:, index]
                )
            else:
                shape = design.source if kind == "source" else place
                name = index if place in INSIDE else "source"
                loads[:, at] = rate * modes.project @ profile(shape, values, name, x)
        angles = np.arccos(2 * (x - x[0]) / (x[-1] - x[0]) - 1)
        chebyshev = np.cos(np.outer(angles, np.arange(_START_SHAPES)))
        starts = modes.project @ chebyshev
        delay = float(np.exp(values.get("delay", -np.inf)))
        (first, last), nonlinear = sensors[[0, -1]], {}
        if parts := [part for part in design.nonlinear if values[part]]:
            unit = rate * loads_of_shapes(modes, first, last)
            for part in parts:
                nonlinear[part] = values[part] / (last - first) ** order_of(part) * unit
        return System(modes, loads, held, starts, delay, first + (last - first) * POINTS, nonlinear)

    def body_alone(self, system: System) -> System:
        """Without what the logger adds."""
        acts = [drive.kind not in SHARED for drive in self.drives]
        return replace(system, held=system.held * acts)

    def at(self, system: System, x: Array, weights: Array) -> tuple[Array, Array]:
        """By frequency and position: the response to each column of linear `weights`, and the
        transfer function of each hidden drive.
        """
        rows = system.modes.interpolation(x)
        outputs, direct = rows @ system.modes.shapes, rows @ system.held
        if system.nonlinear:
            rows = PROJECT @ system.modes.interpolation(system.points)
            outputs = np.vstack([outputs, rows @ system.modes.shapes])
            direct = np.vstack([direct, rows @ self.body_alone(system).held])
        rates = np.maximum(system.modes.rates, _SLOWEST)
        paths = outputs.T[:, :, None] * system.loads[:, None, self.hidden]
        weights = self.absolute(weights)
        gains = weights[self.width * len(self.log.records) :]
        responses, transfers = [], []
        for number, record in enumerate(self.log.records):
            kernel = 1 / (1j * record.angles[:, None] / record.table.step + rates)
            transfer = _through(kernel, paths) + direct[:, self.hidden]
            own = weights[number * self.width : (number + 1) * self.width]
            for order, at in enumerate(self.measured):
                index = self.drives[at].number
                sizes = np.outer(record.input_trends[:, index], gains[2 * order])
                own[self.trend("input", index) :][: len(sizes)] += sizes
            response = self._transient(system, record, rates, outputs, direct, own)
            for order, at in enumerate(self.measured):
                gain, lag = gains[2 * order : 2 * order + 2]
                signal = record.inputs[:, self.drives[at].number, None]
                signal = signal * (gain - 1j * record.angles[:, None] * lag)
                response += transfer[:, :, self.hidden.index(at), None] * signal[:, None]
            if system.nonlinear:
                slope, load = self._nonlinear_loads(system, number)
                response += (_from_rest(load, record, rates) @ outputs.T)[..., None] * weights[-1]
                feedback = _through(kernel, outputs.T[:, :, None] * slope[:, None])
                response, transfer = closed_loop(feedback, response, transfer)
            responses.append(response)
            transfers.append(transfer)
        return np.concatenate(responses), np.concatenate(transfers)

    def _nonlinear_loads(self, system: System, number: int) -> tuple[Array, Array]:
        """In one record: that of the feedback (mode, polynomial), and that of the known source."""
        pairs = [(load, self.log.linearised(k)[number]) for k, load in system.nonlinear.items()]
        slope = np.sum([load @ part.slope for load, part in pairs], axis=0)
        return slope, np.sum([part.rest @ load.T for load, part in pairs], axis=0)

    def _transient(
        self,
        system: System,
        record: Record,
        rates: Array,
        outputs: Array,
        direct: Array,
        own: Array,
    ) -> Array:
        """The response to the initial state and to the trends."""
        drives = self._powers @ own[_START_SHAPES:]  # power of time, drive, column
        # A polynomial drive has a polynomial solution, and each mode decays toward that.
        steady, decay = system.loads @ drives / rates[:, None], rates[:, None] * record.duration
        steady[1] -= 2 * steady[2] / decay
        steady[0] -= steady[1] / decay
        start = system.starts @ own[:_START_SHAPES] - steady[0]
        start *= np.exp(-rates * system.delay)[:, None] * -np.expm1(-decay) / record.rows**0.5
        ratios = np.outer(np.exp(-1j * record.angles), np.exp(-rates * record.table.step))
        decaying = _through(1 / (1 - ratios), outputs.T[:, :, None] * start[:, None])
        return decaying + _through(record.powers_of_time, outputs @ steady + direct @ drives)

    def gauge(self, transfer: Array) -> Array:
        """The weights on the sensors that give a hidden drive back from its effect on them.

        A drive is sized by what the sensors read of it: an end by its nearest, a source or a leak
        by all. Otherwise a gain or a coefficient would move just to shrink the drive's prior.
        """
        seen = np.zeros(transfer.shape)
        for column, at in enumerate(self.hidden):
            kind, index, *_ = self.drives[at]
            if kind == "end":
                seen[np.arange(len(seen)), self.log.outermost[:, index], column] = 1
            elif kind in ("leak", "source"):
                seen[..., column] = self.log.present
        effect = np.sum(seen * abs(transfer) ** 2, axis=1, keepdims=True)
        return np.asarray(seen * transfer.conj() / (effect + 1e-200))

    def spread(self, transfer: Array) -> Array:
        """The prior deviation of each hidden drive at each frequency, before its amplitude."""
        log, columns = self.log, []
        per_reading = np.sum(abs(self.gauge(transfer)) ** 2, axis=1)
        for column, at in enumerate(self.hidden):
            kind, index, *_ = self.drives[at]
            if kind == "input":  # a switch may fall anywhere within its step
                jitter = [np.mean(np.diff(r.table.inputs[:, index]) ** 2) / 12 for r in log.records]
                power = log.by_frequency(jitter) * (log.joined("bins") > 0)
            elif kind in WANDERING:
                rows = log.by_frequency([float(r.rows) for r in log.records])
                power = rows / 2 * (log.joined("bins") > 0)
            elif kind == "shared noise":  # `Fitter` gives it the spectrum of the sensors' own
                power = np.ones(len(transfer))
            elif kind == "source":
                power = log.periodic_power[:, 1:-1].sum(axis=1) * per_reading[:, column]
            else:
                power = log.end_power[:, index] * per_reading[:, column]
            columns.append(np.sqrt(power))
        return np.reshape(columns, (len(columns), len(transfer))).T


def _from_rest(load: Array, record: Record, rates: Array) -> Array:
    """The spectrum of each mode under a load (frequency, mode). The response to its mean starts
    from zero, or a slow mode would need a huge initial state to cancel it.
    """
    periodic = load / (1j * record.angles[:, None] / record.table.step + rates)
    ratios = np.outer(np.exp(-1j * record.angles), np.exp(-rates * record.table.step))
    decaying = -np.expm1(-rates * record.duration) / (1 - ratios) / record.rows
    return np.asarray(periodic - periodic[0] * decaying)


def _through(kernel: Array, paths: Array) -> Array:
    """Sum a complex kernel (frequency, mode) over real paths (mode, position, column)."""
    both = np.concatenate([kernel.real, kernel.imag]) @ paths.reshape(len(paths), -1)
    return (both[: len(kernel)] + 1j * both[len(kernel) :]).reshape(len(kernel), *paths.shape[1:])
