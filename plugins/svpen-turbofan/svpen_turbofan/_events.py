"""The search for the events in a series of tests.

An event is one cause with one course in time. Every cause is tried with every course and every
time, given the events found so far; the likeliest is added while the odds on it are high, and each
is then chosen afresh given all the others. Sums over the tests make that linear in their number.
Where something drifts, the search is made again beside general wear, and the two are weighed.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import chdtri, expit, logsumexp

from svpen_core import Array, Indices

from ._diagnosis import FALSE_ALARMS, Explanation, change_of
from ._gas_path import GasPath, Whitened, flat
from ._rivals import COVERED, ODDS, WIDTHS, evidence, most_of
from ._trend import COURSES, DRIFT, MOST_EVENTS, STEP, Course, Trend

if TYPE_CHECKING:
    pass

# An event is reported if the odds on it are above this.
REPORTED = 100.0
# The prior chance that a drift runs through the whole series, and does not begin later.
FROM_THE_START = 0.5
# The share of the probability that the range of an event's time holds.
TIME_COVERAGE = 0.95


class _Event(NamedTuple):
    course: int
    test: int
    cause: int
    width: float = WIDTHS[-1]
    """Of its prior while it is fitted beside others."""


class _Fit(NamedTuple):
    """The model's error and some events, fitted to the readings."""

    sizes: Array
    deviations: Array
    residuals: Array
    basis: Array
    """Such that the fit to any column c is basis basis' c."""
    misfit: float


class _Series:
    def __init__(self, path: GasPath, data: Whitened, starts: Indices, times: Array) -> None:
        self.path, self.data, self.starts, self.times = path, data, starts, times
        self.tests = np.searchsorted(starts, np.arange(len(data.readings)), side="right") - 1
        self.strength = np.add.reduceat(np.sum(data.causes**2, axis=1), starts)
        self.variance = 1.0
        parts = [at for at, cause in enumerate(path.causes) if cause.component]
        self.wear = [_Event(COURSES.index(DRIFT), 0, at, WIDTHS[0]) for at in parts]
        """General wear: every component drifts through the whole series, each at its own rate."""
        self._priors = np.full((len(COURSES), *self.strength.shape), 1 / len(times))
        step, drift, outlier = self._priors
        drift *= 1 - FROM_THE_START
        drift[0] = FROM_THE_START
        # A step at the first test changes nothing, and at either end these courses are one.
        step[0] = drift[-2:] = outlier[0] = outlier[-1] = 0
        self._priors *= [ODDS * cause.frequency for cause in path.causes]

    def shape(self, event: _Event) -> Array:
        """The event's size in each test, as a share of its whole."""
        at, kind = np.arange(len(self.times)), COURSES[event.course]
        if kind == DRIFT:
            return (self.times - self.times[event.test]).clip(0) / (1 - self.times[event.test])
        return np.where(at >= event.test if kind == STEP else at == event.test, 1.0, 0.0)

    def fit(self, events: Sequence[_Event]) -> _Fit:
        readings, _, errors = self.data
        widths = np.array([event.width for event in events])
        columns = flat(np.dstack([errors, widths * self._columns(events)]))
        lower = cholesky(columns.T @ columns + self.variance * np.eye(columns.shape[1]), lower=True)
        basis = solve_triangular(lower, columns.T, lower=True).T
        weights = readings.ravel() @ basis
        residuals = readings - (basis @ weights).reshape(readings.shape)
        sizes = widths * solve_triangular(lower.T, weights)[errors.shape[2] :]
        inverse = solve_triangular(lower, np.eye(len(lower))[:, errors.shape[2] :], lower=True)
        deviations = widths * np.sqrt(self.variance * np.sum(inverse**2, axis=0))
        misfit = float(np.vdot(residuals, readings))
        return _Fit(sizes, deviations, residuals, basis.reshape(*readings.shape, -1), misfit)

    def rescale(self, fit: _Fit) -> None:
        """Take the noise from the scatter, if that is clearly more than was stated."""
        excessive = fit.misfit > chdtri(self.path.dof, FALSE_ALARMS)
        self.variance = fit.misfit / self.path.dof if excessive else 1.0

    def scan(self, fit: _Fit) -> tuple[Array, Array, Array]:
        """The log odds of one more event, its size and its deviation: (courses, tests, causes)."""
        causes = self.data.causes
        score = self._summed(np.add.reduceat(np.vecmat(fit.residuals, causes), self.starts))
        shared = self._summed(np.add.reduceat(causes.mT @ fit.basis, self.starts))
        strength, time = self.strength, self.times[:, None]
        squares = _onward(time**2 * strength) - 2 * time * _onward(time * strength)
        squares = (squares + time**2 * _onward(strength)) / self._remaining[:, None] ** 2
        information = np.array([_onward(strength), squares, strength]) - np.vecdot(shared, shared)
        wears = np.array([cause.wears for cause in self.path.causes])
        information, score = information.clip(0) / self.variance, score / self.variance
        logs, sizes, deviations = evidence(
            information[..., None, None], score[..., None], wears[:, None]
        )
        with np.errstate(divide="ignore"):
            return logs + np.log(self._priors), sizes[..., 0], deviations[..., 0]

    def _columns(self, events: Sequence[_Event]) -> Array:
        shapes = np.reshape([self.shape(event) for event in events], (len(events), len(self.times)))
        return self.data.causes[..., [event.cause for event in events]] * shapes.T[self.tests, None]

    @property
    def _remaining(self) -> Array:
        return np.where(self.times < 1, 1 - self.times, 1)

    def _summed(self, by_test: Array) -> Array:
        """Over the tests, weighted by each course from each test."""
        column = (slice(None), *[None] * (by_test.ndim - 1))
        time, onward = self.times[column], _onward(by_test)
        drift = (_onward(time * by_test) - time * onward) / self._remaining[column]
        return np.array([onward, drift, by_test])

    def likeliest(self, others: Sequence[_Event]) -> _Event | None:
        logs = self.scan(self.fit(others))[0]
        if logsumexp(logs) < np.log(REPORTED):
            return None
        course, cause = np.unravel_index(logsumexp(logs, axis=1).argmax(), logs.shape[::2])
        return _Event(int(course), int(logs[course, :, cause].argmax()), int(cause))

    def search(self, background: Sequence[_Event], start: Sequence[_Event]) -> list[_Event]:
        """The events beside a background, which stays. Those of `start` are tried first."""
        events = list(start)
        for _ in range(2 * MOST_EVENTS):
            self.rescale(self.fit([*background, *events]))
            for old in list(events):
                events.remove(old)
                if again := self.likeliest([*background, *events]):
                    events.append(again)
            if len(events) == MOST_EVENTS or not (new := self.likeliest([*background, *events])):
                break
            events.append(new)
        return sorted(events, key=lambda event: event.test)

    def best(self, start: Sequence[_Event]) -> list[_Event]:
        """A drift that steps back, as at a wash, shows only with that step: one event at a time
        misses it. So the search is repeated from a drift of each cause that comes up twice."""
        events = self.search([], start)
        causes = Counter(event.cause for event in events)
        for cause in [cause for cause, count in causes.items() if count > 1]:
            if (drift := _Event(COURSES.index(DRIFT), 0, cause)) not in events:
                others = self.search([], [drift, *self.search([drift], [])])
                events = others if self.preference(others, events) > 0 else events
        self.rescale(self.fit(events))
        return events

    def preference(self, these: Sequence[_Event], those: Sequence[_Event]) -> float:
        """The log odds of these events against those, at the noise that the better leave."""
        self.rescale(min(self.fit(these), self.fit(those), key=lambda fit: fit.misfit))
        return self._log_odds(these) - self._log_odds(those)

    def _log_odds(self, events: Sequence[_Event]) -> float:
        """Of all these events against none. General wear counts as one."""
        if not events:
            return 0.0
        data = self.data._replace(causes=self._columns(events))
        information, score, _ = data.normal_equations()
        wears = np.array([self.path.causes[event.cause].wears for event in events])
        logs = evidence(information[None] / self.variance, score[None] / self.variance, wears)[0]
        priors = [self._priors[e[:3]] for e in events if e not in self.wear]
        priors += [ODDS] if self.wear[0] in events else []
        return float(logs[0] + np.log(priors).sum())

    def sizes(self, events: Sequence[_Event]) -> Array:
        """Of each cause in each test."""
        sizes = np.zeros(self.strength.shape)
        for event, size in zip(events, self.fit(events).sizes, strict=True):
            sizes[:, event.cause] += size * self.shape(event)
        return sizes

    def rivals(self, others: Sequence[_Event], names: Sequence[str]) -> list[Course]:
        logs, sizes, deviations = self.scan(self.fit(others))
        shares, found = np.exp(logs - logsumexp(logs)), []
        for at in most_of(shares.sum(axis=1).ravel()):
            course, cause = divmod(at, shares.shape[2])
            when = shares[course, :, cause]
            test, weights = int(when.argmax()), when / when.sum()
            tails = (1 - TIME_COVERAGE) / 2, (1 + TIME_COVERAGE) / 2
            first, last = np.searchsorted(np.cumsum(weights), tails)
            size = sizes[course, test, cause]
            variance = deviations[course, :, cause] ** 2 + (sizes[course, :, cause] - size) ** 2
            change = change_of(self.path.causes[cause], size, np.sqrt(weights @ variance))
            between = names[min(first, test)], names[max(last, test)]
            found.append(Course(change, COURSES[course], names[test], between, float(when.sum())))
        return found


def _onward(by_test: Array) -> Array:
    """The sum from each test to the last."""
    return np.cumsum(by_test[::-1], axis=0)[::-1]


def follow(path: GasPath, names: list[str], starts: Indices, times: Array) -> Trend:
    """The rows are in the order of their tests, each of which has a first row and a time."""
    times = (times - times[0]) / (times[-1] - times[0])

    plain: list[_Event] = []
    worn: list[_Event] = []

    def search(whitened: Whitened) -> tuple[tuple[_Series, float], Array]:
        series, chance_of_wear = _Series(path, whitened, starts, times), 0.0
        plain[:] = series.best(plain)
        if series.wear and any(COURSES[event.course] == DRIFT for event in plain):
            worn[:] = series.search(series.wear, worn)
            chance_of_wear = expit(series.preference(series.wear + worn, plain))
        likelier = series.wear + worn if chance_of_wear > 0.5 else plain
        return (series, float(chance_of_wear)), series.sizes(likelier)[series.tests]

    series, chance_of_wear = path.settle(search)
    background, events = (series.wear, worn) if chance_of_wear > 0.5 else ([], plain)
    wear = None
    if chance_of_wear > 1 - COVERED:
        fit = series.fit(series.wear + worn)
        parts = [path.causes[event.cause] for event in series.wear]
        wear = Explanation(list(map(change_of, parts, fit.sizes, fit.deviations)), chance_of_wear)
    fitted, residuals = series.sizes(background + events), series.fit(background + events).residuals
    strength = series.strength.clip(WIDTHS[-1] ** -2)
    each = fitted + np.add.reduceat(np.vecmat(residuals, series.data.causes), starts) / strength
    deviations = np.sqrt(series.variance / strength)
    efficiencies = [at for at, c in enumerate(path.causes) if "efficiency" in c.name]
    history, lines = {}, {}
    shown = [event.cause for event in events]
    for at in efficiencies + shown if background or not events else shown:
        cause = replace(path.causes[at], size_error=0.0)  # that is the same in every test
        changes = [
            change_of(cause, *pair) for pair in zip(each[:, at], deviations[:, at], strict=True)
        ]
        history[changes[0].name] = changes
        lines[changes[0].name] = (cause.sd * fitted[:, at]).tolist()
    rivals = [
        series.rivals(background + events[:at] + events[at + 1 :], names)
        for at in range(len(events))
    ]
    return Trend(rivals, wear, names, history, lines, float(np.sqrt(series.variance)))
