"""The live soft sensor: one row of readings in, one estimate out, in constant time and memory.

It runs the causal predictors of `predict` side by side, and uses the one that has done best so far
at sensors that it leaves out. All are linear in the modes and the drives, so a step is one decay
of the modes and two products with a matrix.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from svpen_core import InputError

from .._data.samples import placeholders
from .._equations.equation import End, Equation
from .._equations.terms import Array
from .._forward.validation import interpolation_weights
from .calibration import LAGS, MEMORIES, REFIT_GROWTH, Calibration, is_stale, on_means
from .health import OPENING, RECENT, DriftMonitor, JumpMonitor, StuckMonitor, opening_spikes
from .history import History, Regression
from .predict import by_merit, check_range, margins
from .segments import Segment, nearest_ends, outer_ends, sources, weights

MAX_SENSORS = MAX_TARGETS = 24
_REVIEW = 8  # readings between two choices of the predictor
_STAND_INS_A_SENSOR = 4  # regressions that are kept, for the patterns of faults seen last
_NORMAL_95 = 1.96


@dataclass(frozen=True)
class Estimate:
    """What `SoftSensor.update` gives.

    Attributes
    ----------
    t : float
        The time of the readings.
    u, low, high : ndarray
        The estimate at each wanted position, and its 95 % interval, which is infinite at first.
    faults : dict
        By position, each sensor that is not being used: "missing", "jumping" or "drifting".
    notes : list of str
        What has changed with this reading, such as a sensor that dropped out or came back.
    """

    t: float
    u: Array
    low: Array
    high: Array
    faults: dict[float, str]
    notes: list[str] = field(default_factory=list)


class _Row(NamedTuple):
    t: float
    readings: Array  # in order of position, with NaN for a missing one
    inputs: dict[str, float]
    reference: Array


class _Predictors:
    """`matrix` takes the modes and the drives to each predictor's value at each inner sensor, when
    that is left out, and then at each wanted position.
    """

    def __init__(self, equation: Equation, sensors: Array, at: Array, first: Array) -> None:
        count, inner = len(sensors), range(1, len(sensors) - 1)
        points, drives = np.r_[sensors[1:-1], at], count + 1 + len(sources(equation))
        near = [(i - 1, i + 1) for i in inner] + [nearest_ends(equation, sensors, x) for x in at]
        segments: list[Segment] = []
        places: list[tuple[int | End, int | End]] = []
        for ends in [outer_ends(equation, sensors, at), *near] if equation.transport else []:
            if ends not in places:
                places.append(ends)
                segments.append(Segment.of(equation, float(first.mean()), sensors, ends))
        self.rates = np.concatenate([[], *(s.modes.rates for s in segments)])
        self.loads = np.vstack([np.zeros((0, drives)), *(s.loads for s in segments)])
        self.start = np.concatenate([[], *(s.start @ first for s in segments)])

        def run(number: int, x: Array) -> Array:
            shapes, direct = segments[number].outputs(x)
            parts = [shapes if s is segments[number] else s.loads.T[:0] for s in segments]
            return np.hstack([block_diag(*parts), direct])

        readings = np.eye(count, len(self.rates) + drives, len(self.rates))
        rows, spread = {}, {}
        for kind in ("linear", "cubic"):
            left_out = [
                np.insert(interpolation_weights(np.delete(sensors, i), sensors[[i]], kind), i, 0)
                for i in inner
            ]
            spread[kind] = np.vstack([*left_out, interpolation_weights(sensors, at, kind)])
        if segments:
            nearest = [run(places.index(e), points[[i]]) for i, e in enumerate(near)]
            rows["pde-nearest+linear"], rows["pde-outer"] = np.vstack(nearest), run(0, points)
            missed = readings - run(0, sensors)
            rows |= {f"pde-outer+{k}": rows["pde-outer"] + w @ missed for k, w in spread.items()}
        rows |= {kind: matrix @ readings for kind, matrix in spread.items()}
        self.names, self.matrix = list(rows), np.array(list(rows.values()))


class SoftSensor:
    """Estimates u at fixed positions from readings as they come, and from no later ones.

    Parameters
    ----------
    model : Equation, str or Path
        The equation, or the file or folder that holds it.
    positions : array_like
        Where the 3 to 24 sensors are, in the order of their readings.
    at : array_like
        Up to 24 positions to estimate at.

    Attributes
    ----------
    predictor : str
        The one in use.
    """

    def __init__(self, model: Equation | str | Path, positions: ArrayLike, at: ArrayLike) -> None:
        self.equation = model if isinstance(model, Equation) else Equation.load(model)
        given, self.at = _numbers(positions, "positions"), _numbers(at, "at")
        self._order = np.argsort(given)
        self._x = x = given[self._order]
        if not 3 <= len(x) <= MAX_SENSORS or not (np.diff(x) > 0).all() or not np.isfinite(x).all():
            raise InputError(f"Give the different positions of 3 to {MAX_SENSORS} sensors.")
        if not 0 < len(self.at) <= MAX_TARGETS or not np.isfinite(self.at).all():
            raise InputError(f"Give 1 to {MAX_TARGETS} finite positions to estimate at.")
        check_range(self.equation, x, self.at)
        self._opening: list[_Row] | None = []  # the first rows, until they have been reviewed
        self._forget()

    def _forget(self) -> None:
        """Set all that is learnt from the readings to its start."""
        x = self._x
        self.predictor, self._time, self._count = "", -np.inf, 0
        self._sources = dict.fromkeys(sources(self.equation), 0.0)
        self._faults: dict[int, str] = {}
        self._drifts: dict[int, Array] = {}  # when it was found, now, and the reading then
        self._monitor = DriftMonitor(x)
        # Its rows hold 1, the running means and, for each sensor, `_bends` from the step before.
        self._history = History(1 + len(x) * (len(MEMORIES) + 1))
        self._bends = np.zeros(len(x))  # the run between its neighbours, less their straight line
        heated = bool(self._sources) or self.equation.source != "none"
        self._jumps = JumpMonitor(np.isin(x, x[[0, -1]]) | heated | (not self.equation.transport))
        self._pauses = StuckMonitor(len(x))
        self._calibrations: dict[int, Calibration] = {}
        self._stand_ins: dict[tuple[int, ...], Regression] = {}  # by sensor, and all faulty ones

    def update(
        self,
        t: float,
        readings: ArrayLike,
        inputs: Mapping[str, float] | None = None,
        reference: ArrayLike | None = None,
    ) -> Estimate:
        """Take one row of readings.

        Parameters
        ----------
        t : float
            Their time, in the equation's unit. It must be later than the last one.
        readings : array_like
            One for each sensor. NaN or None marks a missing one, as do -999 and its kin.
        inputs : dict, optional
            The measured inputs that the equation has as sources. One that is NaN stays as it was.
        reference : array_like, optional
            A temporary sensor's reading at each wanted position, or NaN. It calibrates later
            estimates, and not this one.

        Returns
        -------
        Estimate
        """
        raw = _numbers(readings, "The readings", len(self._x))[self._order]
        reference = np.full(len(self.at), np.nan) if reference is None else reference
        truth = _numbers(reference, "The reference", len(self.at))
        if not self._time < t < np.inf:
            raise InputError(f"The time {t} is not later than the last one, {self._time}.")
        measured = dict(self._sources)
        for name in measured:
            if name not in (inputs or {}):
                raise InputError(f"The equation needs the measured input {name}.")
            if inputs is not None and np.isfinite(inputs[name]):
                measured[name] = float(inputs[name])
        used = self._drives[: len(raw)] if self._count else raw
        raw[~np.isfinite(raw) | placeholders(raw, used)] = np.nan
        row, notes = _Row(t, raw, measured, truth), []
        if self._opening is not None and len(self._opening) == OPENING:
            notes, self._opening = self._relearnt(self._opening), None
        elif self._opening is not None:
            self._opening.append(row)
        found = self._step(row)
        return replace(found, notes=notes + found.notes)

    def _relearnt(self, opening: list[_Row]) -> list[str]:
        """Run the first rows again without their spikes, which would pass for normal ever after."""
        spiked = opening_spikes(np.array([row.readings for row in opening]))
        if not spiked.any():
            return []
        self._forget()
        for row, spikes in zip(opening, spiked, strict=True):
            self._step(row._replace(readings=np.where(spikes, np.nan, row.readings)))
        return [f"{spiked.sum()} of the first readings were spikes, and have been forgotten."]

    def _step(self, row: _Row) -> Estimate:
        t, raw, self._sources, truth = row
        used = self._drives[: len(raw)] if self._count else raw
        absent, before = np.isnan(raw), self._faults
        self._faults = (
            dict.fromkeys(self._jumps.jumping(raw, used), "jumping")
            | dict.fromkeys([*self._drifts, *self._pauses.stuck(raw)], "drifting")
            | dict.fromkeys(np.flatnonzero(absent).tolist(), "missing")
        )
        if len(self._faults) == len(raw):  # nothing is known, and the next step will be longer
            u, margin, notes = np.full(len(self.at), np.nan), np.array(np.inf), []
        else:
            notes = [] if self._count else self._begin(raw, absent)
            values, doubt = self._completed(raw)
            u, margin = self._estimate(t, values, truth)
            margin = np.hypot(margin, _NORMAL_95 * doubt)
            self._watch(raw, values)
        for sensor in sorted(before.keys() | self._faults.keys()):
            if (state := self._faults.get(sensor)) != before.get(sensor):
                what = f"is {state}, and the others stand in for it" if state else "is used again"
                notes.append(f"The sensor at {self._x[sensor]:g} {what}.")
        faults = {float(self._x[sensor]): state for sensor, state in self._faults.items()}
        return Estimate(t, u, u - margin, u + margin, faults, notes)

    def _begin(self, raw: Array, absent: Array) -> list[str]:
        first = np.interp(self._x, self._x[~absent], raw[~absent])
        self._predictors = predictors = _Predictors(self.equation, self._x, self.at, first)
        self._modes, self._level = predictors.start, first.mean()
        self._drives = np.concatenate([first, [1], list(self._sources.values())])
        self._means = np.tile(first - self._level, (len(MEMORIES), 1))
        self._lagged = np.tile(first - self._level, (LAGS[-1], 1))
        # The count, the sum and the sum of squares of each predictor's errors, and the recent ones.
        self._sums = np.zeros((3, len(predictors.names), len(first) - 2))
        self._recent = np.zeros(self._sums.shape[1:])
        if self.equation.transport:
            return []
        return ["Only a diffusion equation is run live. This one is replaced by interpolation."]

    def _completed(self, raw: Array) -> tuple[Array, float]:
        """With each faulty sensor regressed on the others, and the error that this may bring."""
        values, faulty, doubt = raw.copy(), sorted(self._faults), 0.0
        if faulty:
            count, sound = len(raw), np.delete(np.arange(len(raw)), faulty)
            values[faulty] = self._level
            row = np.r_[1, self._remembered(values).ravel(), self._bends]
            for sensor in faulty:
                found = self._stand_in(sensor, faulty, sound)
                estimate, error = found.predict(row, np.ptp(raw[sound]) / count)
                values[sensor], doubt = self._level + estimate, max(doubt, error)
        return values, doubt

    def _remembered(self, values: Array) -> Array:
        """The running means of each sensor, after these readings. The first is the reading."""
        return np.asarray(self._means + (values - self._level - self._means) / MEMORIES[:, None])

    def _stand_in(self, sensor: int, faulty: list[int], sound: Array) -> Regression:
        """It corrects the run between the neighbours, or without one of them a straight line."""
        key, x, history = (sensor, *faulty), self._x, self._history
        if key not in self._stand_ins or is_stale(self._stand_ins[key], history):
            guess, bend = np.zeros(1 + self._means.size + len(x)), 1 + self._means.size + sensor
            guess[bend] = not {sensor - 1, sensor + 1} & set(faulty)
            guess[1 + sound] = interpolation_weights(x[sound], x[[sensor]], "linear")
            entries = 1 + np.arange(self._means.size).reshape(self._means.shape)
            nearest = entries[:, sound[np.argsort(abs(x[sound] - x[sensor]))]]
            if len(self._stand_ins) > _STAND_INS_A_SENSOR * len(x):
                del self._stand_ins[next(iter(self._stand_ins))]
            self._stand_ins[key] = history.regress(1 + sensor, on_means(history, nearest, guess))
        return self._stand_ins[key]

    def _estimate(self, t: float, values: Array, truth: Array) -> tuple[Array, Array]:
        predictors, inner = self._predictors, len(values) - 2
        drives = np.concatenate([values, [1], list(self._sources.values())])
        if self._count:
            decay, old, new = weights(predictors.rates, t - self._time)
            pushed = old * (predictors.loads @ self._drives) + new * (predictors.loads @ drives)
            self._modes = decay * self._modes + pushed
        self._time, self._drives, self._means = t, drives, self._remembered(values)
        self._lagged = np.vstack([values - self._level, self._lagged[:-1]])
        runs = predictors.matrix @ np.concatenate([self._modes, drives])
        self._errors = errors = values[1:-1] - runs[:, :inner]
        learning = self._count >= LAGS[-1]  # before, the runs and the lags have yet to settle
        # Stand-ins are not learnt from, unless a fault lasts so long that nothing else would be.
        overdue = self._count > REFIT_GROWTH * self._history.count + LAGS[-1] + RECENT
        if learning and (not self._faults or overdue):
            self._history.add(np.r_[1, self._means.ravel(), self._bends])
        self._bends[1:-1] = (runs[0] - runs[predictors.names.index("linear")])[:inner]
        if not self._count:  # the runs start from all readings, so none is truly left out of them
            errors = np.broadcast_to(errors[predictors.names.index("linear")], errors.shape)
        self._sums += np.ones(errors.shape), errors, errors**2
        self._recent += (errors**2 - self._recent) / min(self._count + 1, RECENT)
        if self._count < _REVIEW or self._count % _REVIEW == 0:
            self._review()
        self._count += 1

        u, margin = runs[predictors.names.index(self.predictor), inner:].copy(), self._margin.copy()
        references = np.where(
            placeholders(truth, values) | (not learning), np.nan, truth - self._level
        )
        for place in np.flatnonzero(np.isfinite(references)).tolist():
            if place not in self._calibrations:
                self._calibrations[place] = Calibration(abs(self._x - self.at[place]), len(runs))
        for place, calibration in self._calibrations.items():
            past, own = np.vstack([self._means, self._lagged]), runs[:, inner + place] - self._level
            uncalibrated = u[place] - self._level, margin[place] / _NORMAL_95
            estimate, error = calibration.update(past, own, uncalibrated, references[place])
            u[place], margin[place] = self._level + estimate, _NORMAL_95 * error
        return u, margin

    def _review(self) -> None:
        """Choose the predictor, and size the interval, by the errors at the inner sensors."""
        names, (means, squares) = self._predictors.names, self._sums[1:] / self._sums[0]
        ordered = np.argsort(squares.mean(axis=1), kind="stable")
        self.predictor = by_merit({names[at]: squares[at] for at in ordered})[0]
        at = names.index(self.predictor)
        variances = np.maximum(np.maximum(squares[at], self._recent[at]) - means[at] ** 2, 0)
        folds = np.arange(1, len(self._x) - 1)
        self._margin = margins(self.at, self._x, folds, means[at], _NORMAL_95 * np.sqrt(variances))
        if not self._count:  # one reading shows no scatter
            self._margin = np.full(len(self.at), np.inf)

    def _watch(self, raw: Array, values: Array) -> None:
        """Set aside a sensor that has drifted, until half of its drift is gone."""
        for sensor, drift in list(self._drifts.items()):
            drift[1] += np.nan_to_num(raw[sensor] - values[sensor] - drift[1]) / RECENT
            stuck = raw[sensor] == drift[2]  # and so right only in passing
            if abs(drift[1]) < abs(drift[0]) / 2 and not stuck:
                del self._drifts[sensor]
        found = self._monitor.drifting(values - self._level, self._errors[0])
        if found and found[0] not in self._faults and len(values) - len(self._faults) > 3:
            self._drifts[found[0]] = np.array([found[1], 2 * found[1], raw[found[0]]])


def _numbers(given: ArrayLike, what: str, count: int | None = None) -> Array:
    try:
        values = np.array(given, dtype=float).ravel()
    except (TypeError, ValueError):
        raise InputError(f"{what} must be numbers.") from None
    if count not in (None, len(values)):
        raise InputError(f"{what} must be {count} numbers, not {len(values)}.")
    return values
