"""Rows that a logger repeats in all channels, because it has frozen or outpaces its sensors."""

import numpy as np

from .._equations.terms import Array

_MIN_REPEATS = 5  # of one row
_NEAR = 6  # rows before and after those, which show how the field moves
_BUSY = 1 / 3  # the share of the sensors that change in each row of a field that is moving
_SLOWING = 0.5  # of its speed: what a field that comes to rest keeps at most, within those rows
_MIN_STRIDES = 3  # sensors with large steps on both sides of a repeat, which then cannot be true
_MIN_HELD = 10  # such repeats, from which on the logger is taken to repeat rows as a habit
_CATCHING_UP = 8.0  # times its next steps: an inner sensor's jump, which diffusion cannot make


def frozen_times(times: list[Array], columns: list[Array], large: Array) -> Array:
    """When all sensors stand still although the field moves. `large` is a large step of each."""
    clock = np.unique(np.concatenate(times))
    steps = np.zeros((len(columns), len(clock) + 1))
    for own, t, u in zip(steps, times, columns, strict=True):
        own[np.searchsorted(clock, t[1:])] = abs(np.diff(u))
    changes = np.r_[0, np.flatnonzero(steps.any(axis=0)), len(clock)]
    repeats, strides = np.diff(changes) - 1, steps[:, changes] > large[:, None]
    frozen = (repeats > 0) & (np.sum(strides[:, :-1] & strides[:, 1:], axis=0) >= _MIN_STRIDES)
    if frozen.sum() >= _MIN_HELD:  # it does so in the quiet spells too
        frozen |= repeats <= np.quantile(repeats[frozen], 0.9)
    for at in np.flatnonzero(repeats >= _MIN_REPEATS):
        before, after = steps[:, : changes[at] + 1], steps[1:-1, changes[at + 1] : -1]
        frozen[at] |= _stops_dead(before[:, -_NEAR:]) or _catches_up(after[:, :_NEAR])
    rows = np.repeat(frozen, repeats + 1)
    rows[changes[:-1]] = False
    return clock[rows]


def _stops_dead(steps: Array) -> bool:
    if steps.shape[1] < _NEAR or np.mean(steps > 0) < _BUSY:
        return False
    earlier, later = (part.sum() for part in np.split(steps, 2, axis=1))
    return bool(later > _SLOWING * earlier)


def _catches_up(steps: Array) -> bool:
    moves = steps.sum(axis=0)
    return len(moves) == _NEAR and bool(moves[0] > _CATCHING_UP * moves[1:].max() > 0)
