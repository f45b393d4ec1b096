"""Finding interference fringes in a residual.

A fringe is a peak of the periodogram that stands far above its neighbours, and that is there all
along the window. What a wrong gas leaves is neither: it sits at the lines, and its power is spread.
"""

from typing import NamedTuple

import numpy as np

from svpen_core import Array, Indices, Mask

_OVERSAMPLING = 4
# A peak is compared with the median at these distances, in cycles over the window.
_NEIGHBOURS = np.r_[-12:-1, 2:13]
# A fringe in this share of the residuals that are only noise. A search looks at many, and would be
# drawn to any state at which one more shows.
_FALSE_ALARMS = 1e-6
# In three of the window's four quarters, a fringe must have this share of its mean amplitude.
_QUARTERS, _STEADY = 4, 0.4
# The baseline takes up the middle of a fringe within this many cycles of its reach. What is left
# sits at the window's ends and raises the peak's neighbours, so it is judged after it is fitted.
_SLOW = 2.0
# It is tried from this many times the median power, and kept if it explains this much chi-square.
_WORTH_TRYING, _EXPLAINED = 8.0, 20.0
_TYPED = 0.05  # a frequency that the user gave may be off by this share

# The fringes that a search found hold while the residual stays within this share of what they left,
# in squares. Such a change sits at the lines, and so adds little to any one frequency.
_NEARBY = 0.25
_WORSE = 2.0  # a search that leaves this many times the squares does not replace an earlier one
_KEPT = 4  # searches for each observation
_KEY_POINTS = 8  # of an observation, by which its search is filed


def waves(turns: Array) -> tuple[Array, Array]:
    """The cosine and the sine to 2e-7, in single precision, which is ten times as fast."""
    angles = (turns - np.rint(turns)).astype(np.float32)
    angles *= 2 * np.pi
    return np.cos(angles), np.sin(angles)


class Periodogram:
    """For one window. Frequencies are in cycles over its length."""

    def __init__(self, place: Array, lowest: float) -> None:
        """`place` runs from 0 to 1; fringes are sought from the `lowest` frequency."""
        from scipy.fft import next_fast_len, rfft

        self._transform = rfft  # NumPy's is slow in single precision
        self.place, steps = place, np.diff(np.unique(place))
        cells = min(round(1 / np.median(steps)), 8 * len(place))
        self.length = next_fast_len(_OVERSAMPLING * cells, real=True)
        self.bin = cells / self.length
        self.first = min(int(np.ceil(lowest / self.bin)), self.length // 2 - 2)
        self.slow = lowest + _SLOW
        self.doubtful = lowest + _NEIGHBOURS.max()
        """A peak below this lacks neighbours on one side, and may be the misfit of broad lines."""
        self.neighbours = np.round(_NEIGHBOURS / self.bin).astype(np.intp)
        self.threshold = np.log(cells / _FALSE_ALARMS) / np.log(2)
        rank = np.argsort(np.argsort(place))
        self.quarters = np.eye(_QUARTERS)[rank * _QUARTERS // len(place)]
        self.binning = None
        if abs(place * cells - np.arange(len(place))).max() > 0.01:
            from scipy.sparse import csr_array

            left = np.floor(place * cells).astype(np.intp)
            share, points = place * cells - left, np.tile(np.arange(len(place)), 2)
            self.binning = csr_array((np.r_[1 - share, share], (np.r_[left, left + 1], points)))

    def strongest(self, residuals: Array, weights: Array) -> tuple[Array, Mask]:
        """In each row the likeliest frequency, and whether it may be that of a fringe.

        A `slow` one has yet to show that it `explains` enough.
        `weights` are the amplitude that a fringe would have at each point.
        """
        power = self._power(weighted := residuals * weights)
        frequency, top = self._peak(power, self.first, power.shape[1] - 1)
        floor, level = self._levels(power, frequency)
        found = top > np.where(frequency < self.slow, _WORTH_TRYING * floor, self.threshold * level)
        if len(rows := np.flatnonzero(found)):
            own = waves(frequency[rows, None] * self.place)
            along, across = ((weighted[rows] * wave) @ self.quarters for wave in own)
            parts, shares = along + 1j * across, weights[rows] ** 2 @ self.quarters
            mean = parts.sum(1, keepdims=True) / shares.sum(1, keepdims=True)
            found[rows] = ((parts / mean).real > _STEADY * shares).sum(1) >= _QUARTERS - 1
        return frequency, found

    def explains(self, fall: Array, frequency: Array, left: Array, weights: Array) -> Mask:
        """Whether each fringe's fall in the squares stands out from what it has `left` nearby."""
        weighted = left * weights
        level = self._levels(self._power(weighted), frequency)[1] * abs(weighted).max(axis=1) ** 2
        return fall * np.vecdot(weights, weights) * np.log(2) > _EXPLAINED * level

    def near(self, typed: float, residuals: Array, weights: Array) -> Array:
        """In each row the peak close to this frequency, or that itself if none stands out."""
        first, last = (round(typed * (1 + side * _TYPED) / self.bin) for side in (-1, 1))
        if (last - first) * self.bin < 1 or last >= self.length // 2:
            return np.full(len(residuals), typed)
        frequency, top = self._peak(power := self._power(residuals * weights), first, last)
        return np.where(top > self.threshold * self._levels(power, frequency)[1], frequency, typed)

    def _power(self, rows: Array) -> Array:
        even = rows if self.binning is None else (self.binning @ rows.T).T
        padded = np.zeros((len(rows), self.length), np.float32)
        padded[:, : even.shape[1]] = even / (abs(even).max(axis=1, keepdims=True) + 1e-300)
        transform = self._transform(padded)
        return transform.real**2 + transform.imag**2

    def _peak(self, power: Array, first: int, last: int) -> tuple[Array, Array]:
        peak, rows = first + power[:, first:last].argmax(axis=1), np.arange(len(power))[:, None]
        below, top, above = power[rows, peak[:, None] + [-1, 0, 1]].T.astype(float)
        between = (above - below) / (2 * np.maximum(2 * top - above - below, 1e-300))
        return (peak + between.clip(-0.5, 0.5)) * self.bin, top

    def _levels(self, power: Array, frequency: Array) -> tuple[Array, Array]:
        """The median power of all frequencies, and that or the neighbours' if it is higher."""
        peak, rows = np.rint(frequency / self.bin).astype(np.intp), np.arange(len(power))[:, None]
        # The baseline has taken the lowest frequencies, so neighbours there are mirrored upwards.
        around = peak[:, None] + self.neighbours
        outside = (around < self.first) | (around >= power.shape[1])
        around = np.where(outside, 2 * peak[:, None] - around, around).clip(0, power.shape[1] - 1)
        floor = _medians(power[:, :: 2 * _OVERSAMPLING])
        return floor, np.maximum(_medians(power[rows, around]), floor)


class Search(NamedTuple):
    """What was searched for fringes, the squares that they left, and what they are."""

    residual: Array
    squares: float
    frequencies: Array
    phases: Array
    withheld: bool
    """A further, doubtful one showed."""


class Searches:
    """The latest in each observation. Most steps of a fit leave the same fringes to be found."""

    def __init__(self) -> None:
        self._kept: dict[bytes, Search] = {}
        self._widest = 0

    def keys(self, observed: Array, admitted: Indices) -> list[bytes]:
        """Two observations may share one, as `recall` compares the residuals themselves."""
        self._widest = max(self._widest, len(observed))
        if len(self._kept) > _KEPT * self._widest:  # reweighting makes up new ones without end
            self._kept.clear()
        points = observed[:, :: observed.shape[1] // _KEY_POINTS + 1]
        return [row.tobytes() for row in np.column_stack([points, admitted])]

    def recall(self, keys: list[bytes], residuals: Array) -> dict[int, Search]:
        """By their places, the searches that hold for these residuals too."""
        known = {place: self._kept[key] for place, key in enumerate(keys) if key in self._kept}
        if not known:
            return {}
        changes = np.array([search.residual for search in known.values()])
        changes -= residuals if len(known) == len(keys) else residuals[[*known]]
        squares = zip(known.items(), np.vecdot(changes, changes).tolist(), strict=True)
        return {place: own for (place, own), change in squares if change < _NEARBY * own.squares}

    def keep(self, key: bytes, search: Search) -> None:
        if key not in self._kept or search.squares < _WORSE * self._kept[key].squares:
            self._kept[key] = search


def _medians(rows: Array) -> Array:
    """On short rows, several times as fast as `np.median`."""
    ordered, count = np.sort(rows, axis=1), rows.shape[1]
    return (ordered[:, (count - 1) // 2] + ordered[:, count // 2]) / 2
