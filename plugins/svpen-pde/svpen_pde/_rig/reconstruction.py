"""What a fitted rig says beyond its evidence: fields in time, and tests of what it leaves out."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.polynomial.hermite_e import hermeval
from scipy import fft
from scipy.interpolate import CubicSpline

from .._equations.terms import Array
from .fitting import Fitter, RigFit
from .log import Log
from .nonlinear import CONDUCTIVITY
from .records import TRENDS

# Nonlinear terms as derivatives of powers of u: the power, and the order in x.
_POWERS = {"u^2": (2, 0), "u^3": (3, 0), "u*u_x": (2, 1), CONDUCTIVITY: (2, 2)}
_NODES_AT_ONCE = 4  # each takes as much memory as a sensor's whole record


class Reconstruction:
    """One record of a fit at all of its frequencies, and not only those that were fitted."""

    def __init__(self, found: RigFit, number: int, whole: Log) -> None:
        fitted, self.found = found.point.response, found
        self.record = replace(whole.records[number], fitted=fitted.log.records[number].fitted)
        self.log = log = replace(fitted.log, records=[self.record])
        count = len(fitted.mean)
        own = fitted.absolute(found.weights)[number * fitted.width : (number + 1) * fitted.width]
        gains = found.weights[fitted.width * len(whole.records) : count]
        self.weights = np.concatenate([own, gains])[:, None]
        self.offsets = found.weights[count : count + len(log.x)]

        errors = np.tile(self.offsets, (self.record.rows, 1))
        first = count + len(log.x) + sum(len(r.gaps) for r in fitted.log.records[:number])
        gaps = fitted.log.records[number].gaps
        for (sensor, shape, _), weight in zip(gaps, found.weights[first:], strict=False):
            errors[:, sensor] += weight * shape

        fitter = Fitter(found.design, log)
        self.point, state = fitter.begin(found.state)
        known, self.transfer = self.point.read(self.weights)
        self.spread = fitter.response.spread(self.transfer) * fitter.deviations(state)[1]
        self.target = log.u - fft.rfft(errors, axis=0, norm="ortho") - known[..., 0]
        self.noise = np.sqrt(state.spectrum.variances(log))

    def _hidden(self, used: Array) -> Array:
        """The periodic part of each hidden drive, as the sensors in `used` show it."""
        whiten = (used / self.noise)[..., None]
        transfer = self.transfer * self.spread[:, None] * whiten
        precision = transfer.conj().mT @ transfer + np.eye(transfer.shape[-1])
        moment = transfer.conj().mT @ (self.target[..., None] * whiten)
        return np.asarray(np.linalg.solve(precision, moment) * self.spread[..., None])

    def in_time(self, spectra: Array) -> Array:
        return np.asarray(fft.irfft(spectra, self.record.rows, axis=0, norm="ortho"))

    @cached_property
    def hidden(self) -> Array:
        return self._hidden(self.record.present)

    def residuals(self, without: int | None = None) -> Array:
        """By time and sensor. One sensor can be kept from informing the hidden drives."""
        hidden = self._hidden(self.record.present & (np.arange(len(self.log.x)) != without))
        return self.in_time(self.target - (self.transfer @ hidden)[..., 0])

    def effect(self, kind: str) -> float:
        """The RMS of what the hidden drives of one kind do to the readings."""
        response, weights = self.point.response, np.zeros(self.weights.shape)
        own = response.groups == kind
        weights[own] = self.weights[own]
        hidden = self.hidden * [[response.drives[at].kind == kind] for at in response.hidden]
        spectra = self.point.read(weights)[0] + self.transfer @ hidden
        return float(np.sqrt(np.mean(self.in_time(spectra[..., 0]) ** 2)))

    def field(self, x: Array, t: Array) -> Array:
        system, at_nodes = self.point.response.body_alone(self.point.system), []
        for first in range(0, len(system.modes.nodes), _NODES_AT_ONCE):
            nodes = system.modes.nodes[first : first + _NODES_AT_ONCE]
            known, transfer = self.point.response.at(system, nodes, self.weights)
            series = self.in_time((known + transfer @ self.hidden)[..., 0]).T
            at_nodes += [np.interp(t, self.record.table.t, values) for values in series]
        return np.asarray(np.transpose(at_nodes) @ system.modes.interpolation(x).T)

    def signal(self, t: Array) -> Array:
        """The hidden source's factor in time."""
        response, times = self.point.response, self.record.table.t
        column = [response.drives[at].kind for at in response.hidden].index("source")
        trends = TRENDS @ self.weights[response.trend("source") :][:3, 0]
        spectrum = self.hidden[:, column, 0] + self.record.powers_of_time @ trends
        return np.asarray(np.interp(t, times, self.in_time(spectrum)))


def nonlinearity(found: RigFit) -> tuple[str, float, float]:
    """Rao's score test: the nonlinear term that would lower the deviance most, by how much, and
    the share of the signal that it would explain.

    The terms are taken on a spline through the sensors, and act as a known source.
    """
    point, log = found.point, found.point.response.log
    posterior = Fitter(found.design, log).linearised(point, found.state).posterior
    modes = point.system.modes
    outputs = modes.interpolation(point.x) @ modes.shapes
    splines = [CubicSpline(log.x[r.present], np.eye(len(log.x))[r.present]) for r in log.records]
    inside = (modes.nodes >= 0) & (modes.nodes <= 1)
    kernel = 1 / (1j * (log.joined("angles") / log.steps)[:, None] + modes.rates + 1)
    columns = []
    for power, order in _POWERS.values():
        # A plain cube would hold the noise of the readings, and so explain it.
        loads = [
            fft.rfft(hermeval(r.table.u, np.eye(4)[power]), axis=0, norm="ortho")[r.bins]
            @ (modes.project @ (spline(modes.nodes, order) * inside[:, None])).T
            for r, spline in zip(log.records, splines, strict=True)
        ]
        columns.append(np.concatenate(loads) * kernel @ outputs.T)
    variances = found.state.spectrum.variances(log)
    whiten = log.present / np.sqrt(variances)
    added = np.stack(columns, axis=-1) * whiten[..., None]
    taken = posterior.inverse @ posterior.transfer.conj().mT @ added
    new = np.concatenate([added - posterior.transfer @ taken, taken], axis=1)
    old = np.concatenate([posterior.left, posterior.taken], axis=1)
    counted = new.conj() * log.counts[:, None, None]
    cross = np.tensordot(counted, old, ((0, 1), (0, 1))).real
    norms = np.sum(counted * new, axis=(0, 1)).real
    rest = norms - np.sum((cross[:, :-1] @ posterior.root.T) ** 2, axis=1)
    scores = cross @ np.append(-posterior.mean, 1)
    values = scores / (rest + 1e-9 * norms + 1e-300)
    best = int(np.argmax(values * scores))
    effect = abs(values[best] * new[:, : len(log.x), best]) ** 2 * variances
    unique = rest[best] / norms[best]  # the part of it that no fitted number could mimic
    share = np.sqrt(np.sum(log.counts @ effect) / np.sum(log.counts @ log.power) * unique)
    return list(_POWERS)[best], float(values[best] * scores[best]), float(np.nan_to_num(share))
