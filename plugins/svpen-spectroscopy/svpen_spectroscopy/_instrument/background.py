"""The baseline, the detector's zero level and the fringes, fitted to each spectrum at each state.

Where the baseline multiplies, the data are source x (1 + fringes) x output + zero level. Elsewhere
they are output + baseline + fringes. The arithmetic is done in units of the noise: first the smooth
terms are projected out, then the fringes, and last the zero level, which has a prior.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from svpen_core import Array, Indices, Mask

from .fringes import Periodogram, Search, Searches, waves
from .zero_level import solved_with_zero, zero_terms

MOST_FRINGES = 4
"""No more are sought in one window."""
FRINGE_TERMS = 3
"""Its amplitude, and the first order in its phase and its frequency."""
_POINTS_PER_TERM = 8  # no further fringe is sought with fewer
# A frequency is refined in at most so many steps, between these lengths in cycles over the window.
_STEPS, _LONGEST_STEP, _SHORTEST_STEP = 6, 0.3, 0.01
_SLOW_WAVES = np.arange(0, 5, 0.5)  # in cycles over the window, beyond the smooth terms' reach
_RIDGE = 1e-11  # keeps terms apart that only black points, or none, tell apart
_DIMMEST = 0.05  # a rough source is at least this share of its greatest
_DENSE = 16  # a spline of more terms is kept as a sparse matrix


class Window:
    """What is fitted in one window of the axis."""

    def __init__(
        self,
        inside: Mask,
        wavenumber: Array,
        terms: Array,
        etalons: Sequence[float],
        seeks: bool,
        zero_level: bool,
    ) -> None:
        """`etalons` are in cycles per cm-1. If it `seeks`, it finds any others too."""
        self.at = slice(None) if inside.all() else np.flatnonzero(inside)
        self.span, self.zero_level = float(np.ptp(wavenumber)) or 1.0, zero_level
        place = (wavenumber - wavenumber.min()) / self.span
        self.place = place - 0.5
        self.terms: Any = terms
        if len(terms) > _DENSE and np.count_nonzero(terms) < terms.size / 4:
            from scipy.sparse import csr_array

            self.terms = csr_array(terms)
        self.typed = [frequency * self.span for frequency in etalons]
        room = (len(np.unique(wavenumber)) // _POINTS_PER_TERM - len(terms)) // FRINGE_TERMS
        self.most = max(min(room, MOST_FRINGES) if seeks else 0, len(etalons))
        # The smooth terms themselves follow about a quarter of a cycle each.
        self.reach = max(len(terms) / 4, 1)
        self.periodogram = Periodogram(place, self.reach) if self.most else None
        self.unknowns = len(terms) + FRINGE_TERMS * len(self.typed)

    def slow_waves(self) -> Array:
        """Cosines and sines in turn, just beyond the smooth terms, if fringes are sought here."""
        cycles = self.reach + _SLOW_WAVES if self.most > len(self.typed) else np.empty(0)
        return np.stack(waves(cycles[:, None] * self.place), axis=1).reshape(-1, len(self.place))


class _Smooth:
    """Least squares on the smooth terms, each times `weights` (states, points)."""

    def __init__(self, terms: Any, weights: Array) -> None:
        self.terms, self.weights = terms, weights
        if isinstance(terms, np.ndarray):
            gram = (terms * (weights**2)[:, None]) @ terms.T
        else:
            across = terms.T.tocsr()
            gram = np.array([(terms * row**2 @ across).toarray() for row in weights])
        ridge = _RIDGE * gram.max(axis=(1, 2), keepdims=True) + 1e-300
        self.inverse = np.linalg.inv(gram + ridge * np.eye(gram.shape[1]))

    def curves(self, rows: Array, states: Any = slice(None)) -> Array:
        """The sum of terms that fits each of `rows` (states, any, points), before the weights."""
        overlaps = (rows * self.weights[states, None]).reshape(-1, rows.shape[2]) @ self.terms.T
        multiples = overlaps.reshape(*rows.shape[:2], -1) @ self.inverse[states]
        return (multiples.reshape(overlaps.shape) @ self.terms).reshape(rows.shape)

    def left(self, rows: Array, states: Any = slice(None)) -> Array:
        fit = self.curves(rows, states)
        fit *= self.weights[states, None]
        return np.subtract(rows, fit, out=fit)


@dataclass
class _Further:
    """The fringes and the zero level of some states that have equally many fringes."""

    states: Indices
    frequencies: Array
    phases: Array
    """In turns."""
    multiples: Array
    """Of the fringes' terms: (states, fringes, terms)."""
    zero_multiples: Array
    ripple: Array
    """The sum of the fringes, as a share of the source."""
    terms: Array
    """(states, terms, points), less what the smooth ones explain."""
    absorbs: Array
    """They take up `change @ terms' @ absorbs' @ terms` of a change."""
    left: Array
    """The residual. Its sum of squares includes that of the zero level's prior."""

    def only(self, chosen: Mask) -> "_Further":
        return self if chosen.all() else _Further(*(part[chosen] for part in vars(self).values()))


class WindowFit:
    """One window's background, fitted to some outputs."""

    def __init__(
        self,
        window: Window,
        searches: Searches,
        multiplies: bool,
        admitted: Indices,
        outputs: Array,
        observed: Array,
        noise: Array,
    ) -> None:
        """`admitted` are the most doubtful fringes that each state may have."""
        self.window, self.weights, self._outputs = window, 1 / noise, outputs
        self.multiplies, self._admitted = multiplies, admitted
        self.withheld = np.zeros(len(outputs), dtype=bool)
        """Where one more of those shows."""
        self.noise = np.where(self.weights > 0, noise, 0)
        self.smooth = _Smooth(window.terms, self.weights * outputs if multiplies else self.weights)
        target = (observed if multiplies else observed - outputs) * self.weights
        first = self.smooth.curves(target[:, None])[:, 0]
        self._left = target - first * self.smooth.weights
        self._carrier = first * self.smooth.weights if multiplies else self.weights
        self._zero = self._zero_left = np.empty((len(outputs), 0, outputs.shape[1]))
        if window.zero_level:
            self._zero = zero_terms(first, outputs, observed, self.noise)
            self._zero_left = self.smooth.left(self._zero * self.weights[:, None])
        self.groups = self._fringes(searches, observed)
        self.values, ripple, self.dark = np.empty((3, *outputs.shape))
        self.group = np.empty((2, len(outputs)), np.intp)
        for number, group in enumerate(self.groups):
            at = group.states
            self.values[at], ripple[at] = observed[at] - group.left * self.noise[at], group.ripple
            self.dark[at] = np.vecmat(group.zero_multiples, self._zero[at])
            self.group[0, at], self.group[1, at] = number, np.arange(len(at))
        self.gain = np.ones(outputs.shape)
        if multiplies:
            rest = target - ripple * self._carrier - self.dark * self.weights
            self.gain = self.smooth.curves(rest[:, None])[:, 0] + ripple * first

    def _fringes(self, searches: Searches, observed: Array) -> list[_Further]:
        """Refine those of an earlier search where it still holds, and search anew elsewhere."""
        if not self.window.most:
            return self._searched(np.arange(len(observed)))
        keys = searches.keys(observed, self._admitted)
        known, groups = searches.recall(keys, self._left), []
        self.withheld[[*known]] = [search.withheld for search in known.values()]
        for count in {len(search.phases) for search in known.values()}:
            alike = {state: own[2:4] for state, own in known.items() if len(own.phases) == count}
            frequencies, phases = map(np.array, zip(*alike.values(), strict=True))
            groups.append(self._refined(self._solved(np.array([*alike]), frequencies, phases)))
        fresh = [state for state in range(len(keys)) if state not in known]
        for group in self._searched(np.array(fresh)) if fresh else ():
            squares = np.vecdot(group.left, group.left).tolist()
            left, withheld = self._left[group.states], self.withheld[group.states]
            found = left, squares, group.frequencies, group.phases, withheld
            for state, search in zip(group.states.tolist(), map(Search, *found), strict=True):
                searches.keep(keys[state], search)
            groups.append(group)
        return groups

    def _searched(self, states: Indices) -> list[_Further]:
        """Add one fringe at a time, for as long as one shows."""
        window, done, count = self.window, [], len(states)
        found = self._solved(states, *np.empty((2, count, 0)))
        for number in range(window.most):
            assert window.periodogram
            carrier = self._carrier[found.states]
            if number < len(window.typed):
                further = window.periodogram.near(window.typed[number], found.left, carrier)
                more = np.ones(count, dtype=bool)
            else:
                further, more = window.periodogram.strongest(found.left, carrier)
                more &= (abs(found.frequencies - further[:, None]) > 2 * _LONGEST_STEP).all(axis=1)
            if not more.any():
                break
            before = found.only(more)
            after = self._with_fringe(before, further[more])
            if number >= len(window.typed):
                real = self._is_real(before, after)
                self.withheld[after.states] = real & self._is_one_too_many(after)
                real &= ~self.withheld[after.states]
                if not real.any():
                    break
                more[more.copy()], after = real, after.only(real)
            if not more.all():
                done.append(found.only(~more))
            found = self._refined(after) if number + 1 >= len(window.typed) else after
        return [*done, found]

    def _with_fringe(self, found: _Further, frequency: Array) -> _Further:
        cosine, sine = waves(frequency[:, None] * self.window.place)
        weighted = found.left * self._carrier[found.states]
        phase = np.arctan2(np.vecdot(weighted, sine), np.vecdot(weighted, cosine)) / (2 * np.pi)
        frequencies = np.concatenate([found.frequencies, frequency[:, None]], axis=1)
        phases = np.concatenate([found.phases, phase[:, None]], axis=1)
        return self._solved(found.states, frequencies, phases)

    def _is_real(self, before: _Further, after: _Further) -> Mask:
        """Whether the fringe that was added is one."""
        periodogram, frequency = self.window.periodogram, after.frequencies[:, -1]
        assert periodogram
        fall = np.vecdot(before.left, before.left) - np.vecdot(after.left, after.left)
        real = self._beats_the_gas(before, fall)
        if (slow := real & (frequency < periodogram.slow)).any():
            carrier = self._carrier[after.states[slow]]
            real[slow] = periodogram.explains(
                fall[slow], frequency[slow], after.left[slow], carrier
            )
        return real

    def _is_one_too_many(self, found: _Further) -> Mask:
        """Whether the last fringe is doubtful, and makes more of those than are admitted."""
        assert self.window.periodogram
        doubtful = found.frequencies[:, len(self.window.typed) :] < self.window.periodogram.doubtful
        return np.asarray(doubtful[:, -1] & (doubtful.sum(axis=1) > self._admitted[found.states]))

    def _beats_the_gas(self, before: _Further, fall: Array) -> Mask:
        """Whether a new fringe explains more than deeper or shallower lines would.

        A few fringes can cancel a broad line, and would let the model keep gas that is not there.
        """
        states = before.states
        lines = self.smooth.left((self._carrier[states] * self._outputs[states])[:, None], states)
        lines = (lines - lines @ before.terms.mT @ before.absorbs.mT @ before.terms)[:, 0]
        return np.asarray(fall * np.vecdot(lines, lines) >= np.vecdot(lines, before.left) ** 2)

    def _refined(self, found: _Further) -> _Further:
        """After Gauss-Newton steps on the frequencies and phases."""
        for _ in range(_STEPS):
            size, across, drift = found.multiples.transpose(2, 0, 1)
            step = -drift * size / (2 * np.pi * (size**2 + across**2) + 1e-300)
            if not len(going := (abs(step) > _SHORTEST_STEP).any(axis=1).nonzero()[0]):
                break
            frequencies = found.frequencies + step.clip(-_LONGEST_STEP, _LONGEST_STEP)
            phases = found.phases + np.arctan2(across, size) / (2 * np.pi)
            better = self._solved(found.states[going], frequencies[going], phases[going])
            if len(going) == len(found.states):
                found = better
                continue
            for name, part in vars(better).items():
                getattr(found, name)[going] = part
        return found

    def _solved(self, states: Indices, frequencies: Array, phases: Array) -> _Further:
        place, (count, fringes) = self.window.place, frequencies.shape
        at, free = states if count < len(self._left) else slice(None), FRINGE_TERMS * fringes
        terms, shapes = self._zero_left[at], np.empty((count, free, len(place)))
        if fringes:
            cosine, sine = waves(frequencies[..., None] * place - phases[..., None])
            for term, shape in enumerate((cosine, sine, sine * place)):
                shapes[:, term::FRINGE_TERMS] = shape
            own = self.smooth.left(shapes * self._carrier[at, None], at)
            terms = np.concatenate([own, terms], axis=1)
        left = self._left[at]
        multiples, taken, absorbs = solved_with_zero(terms @ terms.mT, np.matvec(terms, left), free)
        return _Further(
            states, frequencies, phases, multiples[:, :free].reshape(count, fringes, FRINGE_TERMS),
            multiples[:, free:], np.vecmat(multiples[:, :free], shapes), terms, absorbs,
            left - np.vecmat(taken, terms),
        )  # fmt: skip

    def changes(self, changes: Array, states: Indices) -> Array:
        at = _run(states)
        left = changes * (self.gain[at] * self.weights[at])[:, None]
        if self.multiplies:  # smooth terms that add are among the linear ones, which the core fits
            left = self.smooth.left(left, at)
        numbers, places = self.group[:, at]
        for number, rows in _by_number(numbers):
            group, own = self.groups[number], _run(places[rows])
            terms = group.terms[own]
            left[rows] -= left[rows] @ terms.mT @ group.absorbs[own].mT @ terms
        left *= self.noise[at, None]
        return left

    def fringes(self, state: int) -> list[tuple[float, float]]:
        """The cycles per cm-1 and the amplitude of each."""
        group, place = self.groups[self.group[0, state]], self.group[1, state]
        amplitudes = np.hypot(*group.multiples[place].T[:2])
        return list(zip(group.frequencies[place] / self.window.span, amplitudes, strict=True))


class Fit:
    """A `svpen_core.BackgroundFit` of all windows."""

    def __init__(self, windows: Sequence[WindowFit]) -> None:
        self.windows = windows
        self.values, self.gain = (self.joined(name) for name in ("values", "gain"))

    def joined(self, name: str) -> Array:
        return self._joined([getattr(fit, name) for fit in self.windows])

    def changes(self, changes: Array, states: Indices) -> Array:
        return self._joined([f.changes(changes[..., f.window.at], states) for f in self.windows])

    def _joined(self, parts: list[Array]) -> Array:
        if len(parts) == 1:
            return parts[0]
        whole = np.empty((*parts[0].shape[:-1], sum(part.shape[-1] for part in parts)))
        for fit, part in zip(self.windows, parts, strict=True):
            whole[..., fit.window.at] = part
        return whole


def _by_number(numbers: Indices) -> Iterator[tuple[int, Indices | slice]]:
    """Each number that occurs, with its places."""
    if len(distinct := set(numbers.tolist())) == 1:
        yield distinct.pop(), slice(None)
    for number in distinct:
        yield number, _run(np.flatnonzero(numbers == number))


def _run(places: Indices) -> Indices | slice:
    """A slice if they are consecutive, as that copies nothing."""
    listed = places.tolist()
    first, end = listed[0], listed[0] + len(listed)
    return slice(first, end) if listed == [*range(first, end)] else places


class Background:
    """A `svpen_core.SeekingBackground`. A baseline that adds is among the linear terms too."""

    def __init__(self, windows: Sequence[Window], multiplies: bool) -> None:
        self.windows, self.multiplies = windows, multiplies
        self._searches = [Searches() for _ in windows]
        self.unknowns = sum(
            w.unknowns if multiplies else FRINGE_TERMS * len(w.typed) for w in windows
        )

    def fit(self, outputs: Array, observed: Array, noise: Array) -> Fit:
        return self.fit_up_to(np.full(len(outputs), MOST_FRINGES), outputs, observed, noise)[0]

    def fit_up_to(
        self, admitted: Indices, outputs: Array, observed: Array, noise: Array
    ) -> tuple[Fit, Mask]:
        arrays = outputs, observed, noise
        fits = [
            WindowFit(w, searches, self.multiplies, admitted, *(part[:, w.at] for part in arrays))
            for w, searches in zip(self.windows, self._searches, strict=True)
        ]
        return Fit(fits), np.logical_or.reduce([fit.withheld for fit in fits])

    def removed(self, observed: Array) -> Array:
        return observed / self.sources(observed) if self.multiplies else observed

    def sources(self, observed: Array) -> Array:
        """Roughly, as the smooth terms that fit the light with its lines; always above zero."""
        found = np.empty(observed.shape)
        for window in self.windows:
            light = observed[:, window.at]
            source = _Smooth(window.terms, np.ones((1, light.shape[1]))).curves(light[None])[0]
            least = _DIMMEST * abs(source).max(axis=1, keepdims=True) + 1e-300
            found[:, window.at] = np.maximum(source, least)
        return found
